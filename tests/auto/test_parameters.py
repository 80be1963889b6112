"""Class weights, metrics by name, and the hints for arguments that another library would take."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.utils.class_weight import compute_sample_weight

import gbdt
from gbdt.auto import hints
from gbdt.auto.parameters import _DECLARED

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3))
Y = 5 + X[:, 0] + RNG.normal(size=300) / 2
LABELS = np.digitize(Y, [5, 6])


@pytest.mark.parametrize(
    ("y", "class_weight"), [(LABELS, "balanced"), (LABELS, {2: 3.5}), (Y > 6, {0: 1, 1: 4})]
)
def test_class_weight_acts_as_sample_weight_and_replays_from_a_file(y, class_weight, tmp_path):
    settings = {"loss": "log_loss", "n_estimators": 5}
    weight = compute_sample_weight(class_weight, y)
    expected = gbdt.train(X, y, sample_weight=weight, **settings).predict_proba(X)
    gbdt.train(X, y, class_weight=class_weight, **settings).save(tmp_path / "model.json")
    model = gbdt.load(tmp_path / "model.json")
    assert_allclose(model.predict_proba(X), expected)
    assert_array_equal(gbdt.train(X, y, **model.parameters).predict_raw(X), model.predict_raw(X))


def test_class_weight_needs_classes_and_a_positive_factor():
    with pytest.raises(ValueError, match="needs a loss for classes"):
        gbdt.train(X, Y, class_weight="balanced")
    with pytest.raises(ValueError, match="every row of y the weight 0"):
        gbdt.train(X, Y > 5, loss="log_loss", class_weight={False: 0, True: 0})


@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_a_loss_can_score_a_model_of_another(loss):
    oracles = {
        "squared_error": lambda y, p: metrics.mean_squared_error(y, p) / 2,
        "absolute_error": metrics.mean_absolute_error,
        "quantile": metrics.mean_pinball_loss,
        "poisson": lambda y, p: metrics.mean_poisson_deviance(y, p) / 2,
        "gamma": lambda y, p: metrics.mean_gamma_deviance(y, p) / 2,
        "tweedie": lambda y, p: metrics.mean_tweedie_deviance(y, p, power=1.5) / 2,
    }
    model = gbdt.train(X, Y, loss=loss, n_estimators=4, eval_metric=[*oracles, "huber"])
    for name, oracle in oracles.items():
        expected = [oracle(Y, each) for each in model.staged_predict(X)]
        assert_allclose(model.history[f"train_{name}"], expected)
    assert (np.diff(model.history["train_huber"]) < 0).all()


def test_losses_for_classes_score_any_classifier():
    y = Y > 5
    model = gbdt.train(X, y, loss="exponential", n_estimators=3, eval_metric="log_loss")
    expected = metrics.log_loss(y, model.predict_proba(X))
    assert model.history["train_log_loss"][-1] == pytest.approx(expected)
    model = gbdt.train(X, y, loss="log_loss", n_estimators=3, eval_metric="exponential")
    expected = np.exp(np.where(y, -0.5, 0.5) * model.predict_raw(X)).mean()
    assert model.history["train_exponential"][-1] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["log_loss", "lambdarank", "poisson"])
def test_a_loss_that_does_not_suit_the_target_is_no_metric(name):
    with pytest.raises(ValueError, match=f"eval_metric='{name}' does not suit"):
        gbdt.train(X, -Y, n_estimators=2, eval_metric=name)


@pytest.mark.parametrize("ensemble", ["boosting", "forest"])
@pytest.mark.parametrize("eval_set", [None, (X[:50], -Y[:50])])
def test_train_metrics_score_the_training_rows(ensemble, eval_set):
    settings = {"n_estimators": 5, "ensemble": ensemble, "eval_set": eval_set}
    model = gbdt.train(X, Y, train_metrics=True, **settings)
    expected = [np.mean(np.square(Y - each)) / 2 for each in model.staged_predict(X)]
    assert_allclose(model.history.pop("train_loss"), expected)
    assert model.history == gbdt.train(X, Y, **settings).history


def test_train_metrics_leave_out_the_held_out_rows():
    y = np.where(X[:, 1] > np.quantile(X[:, 1], 0.85), 100, Y)
    settings = {"n_estimators": 5, "time_column": 1, "validation_fraction": 0.15, "refit": False}
    model = gbdt.train(X, y, train_metrics=True, eval_metric="rmse", **settings)
    expected = metrics.root_mean_squared_error(y[y < 100], model.predict(X[y < 100]))
    assert model.history["train_rmse"][model.n_rounds - 1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("text_features", "'column_kinds'"),
        ("scale_pos_weight", "'class_weight'"),
        ("learning_rte", "'learning_rate'"),
        ("num_leafes", "'max_leaf_nodes'"),
        ("base_margin", "Pass 'offset'"),
        ("num_class", "Leave it out"),
        *((name, "lists those") for name in ["max_delta_step", "min_samples_split", "cat_l2"]),
        *((name, "lists those") for name in ["embedding_features", "random_strength", "tol"]),
    ],
)
def test_only_a_near_name_or_a_known_one_is_suggested(name, expected):
    with pytest.raises(TypeError, match=expected):
        gbdt.train(X, Y, **{name: 1})


def test_hints_lead_to_names_that_exist():
    arguments = {"y", "sample_weight", "offset", "group", "eval_set"}
    assert hints._THEIR_NAMES.keys() - _DECLARED.keys() == arguments
    assert _DECLARED.keys().isdisjoint(hints._OURS | hints._HINTS)


@pytest.mark.parametrize(("name", "reader"), [("a.JSON.gz", "read_json"), ("a.xls", "read_excel")])
def test_a_file_of_another_format_is_told_its_reader(name, reader, tmp_path):
    (tmp_path / name).write_text("a,y\n1,2\n")
    with pytest.raises(ValueError, match=f"Pass pandas.{reader}"):
        gbdt.train(str(tmp_path / name), "y")
