"""At textbook settings, training reproduces scikit-learn's and XGBoost's exact boosters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import TEXTBOOK
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

import gbdt

SHARED = {"n_estimators": 15, "learning_rate": 0.2, "max_depth": 3, "min_samples_leaf": 5}
OURS = TEXTBOOK | SHARED | {"criterion": "gradient", "max_leaf_nodes": None}
# Left alone, scikit-learn splits a node of equal gradients on rounding noise. With a robust loss
# such nodes are common, and the line search then gives the two halves different values.
ROBUST = SHARED | {"alpha": 0.9, "min_impurity_decrease": 1e-12}


def make_data(n=800, seed=0):
    """The peers hold float32, and scikit-learn joins values that are closer than 1e-7."""
    rng = np.random.default_rng(seed)
    X = (rng.integers(-(2**15), 2**15, (n, 4)) / 2**14).astype(np.float32)
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.5 * rng.standard_t(4, n)
    return X, y, rng.uniform(0.3, 3, n)


def to_classes(y, n_classes):
    return np.digitize(y, np.quantile(y, np.linspace(0.1, 1, n_classes + 1)[1:-1]))


def test_four_ages_round_by_round():
    X, ages = [[0, 0], [0, 1], [1, 0], [1, 1]], [14, 16, 24, 26]
    settings = TEXTBOOK | {"n_estimators": 2, "max_depth": 1, "learning_rate": 1.0}
    for init in ("auto", "zero"):
        first, second = gbdt.train(X, ages, init=init, **settings).staged_predict(X)
        assert first.tolist() == [15, 15, 25, 25]
        assert (second - first).tolist() == [-1, 1, -1, 1]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("limits", [{}, {"max_leaf_nodes": 9, "max_depth": 6}, {"init": "zero"}])
def test_squared_error_matches_scikit_learn(limits, weighted):
    X, y, weight = make_data()
    weight = weight if weighted else None
    peer = GradientBoostingRegressor(**SHARED | limits, random_state=0).fit(X, y, weight)
    model = gbdt.train(X, y, sample_weight=weight, **OURS | limits)
    assert_allclose(model.predict(X), peer.predict(X), rtol=0, atol=1e-7)


@pytest.mark.parametrize("loss", ["log_loss", "exponential"])
def test_two_classes_match_scikit_learn(loss):
    X, y, weight = make_data()
    y = to_classes(y, 2)
    peer = GradientBoostingClassifier(loss=loss, **SHARED, random_state=0).fit(X, y, weight)
    model = gbdt.train(X, y, sample_weight=weight, loss=loss, **OURS)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), rtol=0, atol=1e-7)


def test_many_classes_match_scikit_learn():
    X, y, weight = make_data()
    y = to_classes(y, 4)
    peer = GradientBoostingClassifier(**SHARED, random_state=0).fit(X, y, weight)
    model = gbdt.train(X, y, sample_weight=weight, loss="log_loss", **OURS)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), rtol=0, atol=1e-7)


@pytest.mark.parametrize("loss", ["absolute_error", "quantile", "huber"])
def test_robust_losses_match_scikit_learn(loss):
    # Random weights rule out tied gains, and quantiles that fall between two rows. Starting from
    # zero leaves no residual of exactly 0, which scikit-learn counts with one side.
    X, y, weight = make_data()
    peer = GradientBoostingRegressor(loss=loss, init="zero", **ROBUST, random_state=0)
    level = {"quantile": 0.9} if loss == "quantile" else {}
    model = gbdt.train(X, y, sample_weight=weight, loss=loss, init="zero", **OURS, **level)
    assert_allclose(model.predict(X), peer.fit(X, y, weight).predict(X), rtol=0, atol=1e-7)


def test_huber_from_the_median_matches_scikit_learn():
    # Of an even number of rows, scikit-learn starts between the middle two, and we at the lower.
    X, y, _ = make_data(n=801)
    peer = GradientBoostingRegressor(loss="huber", **ROBUST, random_state=0).fit(X, y)
    model = gbdt.train(X, y, loss="huber", **OURS)
    assert_allclose(model.predict(X), peer.predict(X), rtol=0, atol=1e-7)


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize(("l1", "l2"), [(0.0, 1.0), (0.5, 5.0)])
@pytest.mark.parametrize(
    ("loss", "objective"), [("squared_error", "reg:squarederror"), ("log_loss", "binary:logistic")]
)
def test_newton_matches_xgboost_exact(loss, objective, l1, l2, missing):
    xgboost = pytest.importorskip("xgboost")
    X, y, weight = make_data()
    y = to_classes(y, 2) if loss == "log_loss" else y
    if missing:
        X[np.random.default_rng(1).random(X.shape) < 0.15] = np.nan
    shared = {"learning_rate": 0.3, "max_depth": 4, "min_child_weight": 2.0}
    theirs = {"objective": objective, "tree_method": "exact", "alpha": l1, "lambda": l2}
    rows = xgboost.DMatrix(X, y, weight=weight, base_margin=np.zeros(len(y)), nthread=1)
    peer = xgboost.train(shared | theirs | {"nthread": 1}, rows, 15)
    ours = {"l1_regularization": l1, "l2_regularization": l2, "max_leaf_nodes": None}
    settings = TEXTBOOK | shared | ours | {"n_estimators": 15, "init": "zero"}
    model = gbdt.train(X, y, sample_weight=weight, loss=loss, **settings)
    assert_allclose(model.predict_raw(X), peer.predict(rows, output_margin=True), atol=1e-4)
