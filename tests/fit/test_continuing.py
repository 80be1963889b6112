"""Continuing a model adds to it, and never ruins it. A model's parameters replay its fit."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_same_trees
from sklearn.metrics import log_loss

import gbdt
from gbdt.losses import Huber, Tweedie

rng = np.random.default_rng(0)
X = rng.normal(size=(9000, 6))
X[:, 5] = rng.integers(30, size=9000)
SIGNAL = X[:, 0] + 0.7 * X[:, 1] - 0.5 * X[:, 2] * X[:, 3] + np.sin(X[:, 5])
LABELS = SIGNAL + rng.logistic(size=9000) > 0
OLD, TEST = slice(1500), slice(4000, None)


@pytest.fixture(scope="module")
def first():
    return gbdt.train(X[OLD], LABELS[OLD], loss="log_loss")


def loss_of(model):
    return log_loss(LABELS[TEST], model.predict_proba(X[TEST]))


def test_rounds_and_history_add_up(first, tmp_path):
    settings = {"loss": "log_loss", "n_estimators": 5, "eval_metric": ["loss", "auc"]}
    more = gbdt.train(X[OLD], LABELS[OLD], init=first, eval_set=(X[TEST], LABELS[TEST]), **settings)
    more.save(tmp_path / "model.json")
    more, n = gbdt.load(tmp_path / "model.json"), first.n_rounds
    stages = list(more.staged_predict_proba(X[:50]))
    assert more.n_rounds == len(stages) == n + 5
    assert_array_equal(stages[n - 1], first.predict_proba(X[:50]))
    assert more.history["validation_loss"][:n] == first.history["validation_loss"][:n]
    assert_allclose(more.history["validation_loss"][n + 4], loss_of(more))
    assert np.isnan(more.history["validation_auc"]).tolist() == [True] * n + [False] * 5


@pytest.mark.parametrize("n_first", [5, 16, 21])
def test_two_fits_equal_one_under_significance_and_sampling(n_first):
    settings = {"min_split_significance": 12, "subsample": 0.8}
    data = {"X": X[OLD], "y": SIGNAL[OLD], "categorical_features": [5], **settings}
    more = gbdt.train(
        **data, n_estimators=30 - n_first, init=gbdt.train(**data, n_estimators=n_first)
    )
    assert_array_equal(more.predict(X), gbdt.train(**data, n_estimators=30).predict(X))


def test_a_continued_forest_keeps_its_averaged_stages():
    forest = gbdt.train(X[OLD], SIGNAL[OLD], ensemble="forest", n_estimators=4)
    more = gbdt.train(X[OLD], SIGNAL[OLD], init=forest, n_estimators=2)
    assert_array_equal(list(more.staged_predict(X[:9]))[:4], list(forest.staged_predict(X[:9])))


@pytest.mark.filterwarnings("ignore:The init model may")  # Few rows can look easy by chance.
@pytest.mark.parametrize("n_rows", [8, 20, 49, 50, 300])
def test_a_small_batch_does_no_harm(first, n_rows):
    for start in range(1500, 3600, 300):
        rows = slice(start, start + n_rows)
        more = gbdt.train(X[rows], LABELS[rows], loss="log_loss", init=first)
        assert loss_of(more) < 1.02 * loss_of(first)


def test_a_small_batch_that_differs_is_learned(first):
    rows = slice(1500, 1549)
    more = gbdt.train(X[rows], ~LABELS[rows], loss="log_loss", init=first)
    assert more.n_rounds > first.n_rounds


def test_seen_rows_are_told_from_new_ones(first):
    with pytest.warns(UserWarning, match="eval_set"):
        more = gbdt.train(X[OLD], LABELS[OLD], loss="log_loss", init=first)
    assert loss_of(more) < 1.01 * loss_of(first)
    with warnings.catch_warnings(action="error"):
        more = gbdt.train(X[1500:4000], LABELS[1500:4000], loss="log_loss", init=first)
    assert loss_of(more) < 1.01 * loss_of(first)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_estimators": 5, "random_state": None, "subsample": 0.5},
        {"split_search": "histogram", "monotonic_cst": {0: 1}, "categorical_features": [5]},
        {"ensemble": "forest", "n_estimators": 3},
        {"loss": Huber(delta=np.float64(0.5)), "early_stopping": False},
        {"loss": Tweedie(1.2), "interaction_cst": [[0, 1]], "eval_metric": ["mae", "loss"]},
        {"loss": "quantile", "quantile": [0.1, 0.9], "n_estimators": 5},
    ],
)
@pytest.mark.parametrize("n_rows", [30, 400])
@pytest.mark.parametrize("eval_set", [None, (X[-100:], np.exp(SIGNAL[-100:]))])
def test_parameters_replay_a_fit(settings, n_rows, eval_set, tmp_path):
    data = {"X": X[:n_rows], "y": np.exp(SIGNAL[:n_rows]), "eval_set": eval_set}
    model = gbdt.train(**data, **settings)
    model.save(tmp_path / "model.json")
    again = gbdt.train(**data, **gbdt.load(tmp_path / "model.json").parameters)
    assert_same_trees(again, model)
    assert (again.parameters, again.margins) == (model.parameters, model.margins)


def test_code_among_the_parameters_is_not_mistaken_for_a_name():
    def rmse(y, prediction):
        return np.abs(y - prediction).max()

    model = gbdt.train(X[:99], SIGNAL[:99], n_estimators=1, eval_metric=rmse)
    with pytest.raises(ValueError, match=r"eval_metric must be .* '<rmse>'"):
        gbdt.train(X[:99], SIGNAL[:99], **model.parameters)
