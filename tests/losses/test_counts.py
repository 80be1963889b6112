"""Poisson, gamma and Tweedie losses, and offsets."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import TEXTBOOK
from scipy.optimize import minimize_scalar
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_tweedie_deviance

import gbdt
from gbdt.losses import Gamma, Poisson, Tweedie

each_loss = pytest.mark.parametrize(
    "loss", [Poisson(), Tweedie(1.2), Tweedie(), Tweedie(1.99), Gamma()], ids=repr
)


def make_data(loss, n=600):
    """Columns have few values, so that histogram libraries see every threshold too."""
    rng = np.random.default_rng(0)
    X, offset = rng.integers(12, size=(n, 3)) / 12, rng.normal(scale=0.5, size=n)
    mean = np.exp(X[:, 0] - X[:, 1] * X[:, 2] + offset)
    y = mean * rng.gamma(3, 1 / 3, n) if loss.power == 2 else rng.poisson(mean) * 1.0
    return X, y, rng.uniform(0.5, 2, n), offset


def derivatives(loss, y, raw):
    grad, hess = np.empty_like(raw), np.empty_like(raw)
    loss.derivatives(y, raw, grad, hess)
    return grad, hess


@each_loss
def test_value_is_half_the_deviance_and_derivatives_match_differences(loss):
    _, y, _, raw = make_data(loss)
    deviance = mean_tweedie_deviance(y, np.exp(raw), power=loss.power)
    assert loss.value(y, raw).mean() == pytest.approx(deviance / 2)
    (grad, hess), up, down = derivatives(loss, y, raw), raw + 1e-5, raw - 1e-5
    assert_allclose(grad, (loss.value(y, up) - loss.value(y, down)) / 2e-5, atol=1e-7)
    slope = (derivatives(loss, y, up)[0] - derivatives(loss, y, down)[0]) / 2e-5
    assert_allclose(hess, slope, atol=1e-7)


@each_loss
@pytest.mark.parametrize("criterion", ["newton", "gradient"])
def test_baseline_and_converged_leaves_minimise_the_deviance(loss, criterion):
    X, y, weight, offset = make_data(loss)
    is_high, offset = X[:, :1] > 0.5, offset + 20

    def best_constant(rows):
        def cost(constant):
            mean = np.exp(offset[rows] + constant)
            return mean_tweedie_deviance(
                y[rows], mean, sample_weight=weight[rows], power=loss.power
            )

        return pytest.approx(minimize_scalar(cost, (-21, -19), tol=1e-10).x, abs=1e-5)

    rules = TEXTBOOK | {"n_estimators": 30, "criterion": criterion}
    model = gbdt.train(is_high, y, loss=loss, sample_weight=weight, offset=offset, **rules)
    assert model.baseline[0] == best_constant(...)
    low, high = model.predict_raw([[0], [1]], offset=[0, 0])
    assert (low, high) == (best_constant(~is_high[:, 0]), best_constant(is_high[:, 0]))


@pytest.mark.parametrize("search", ["exact", "histogram"])
def test_known_rates_are_recovered_from_exposures(search):
    rng = np.random.default_rng(0)
    rates, kind = np.array([0.02, 0.3, 5.0]), rng.integers(3, size=6000)
    years = rng.uniform(1, 20, len(kind)) / (1 + 3 * kind)  # Misleads a fit without the offset.
    claims, X = rng.poisson(rates[kind] * years), {"kind": np.array(list("abc"))[kind]}
    settings = {"loss": "poisson", "n_estimators": 150, "split_search": search}
    model = gbdt.train(X, claims, offset=np.log(years), **settings)
    predicted = model.predict({"kind": list("abc")}, offset=np.log([2, 2, 2])) / 2
    assert_allclose(predicted, np.bincount(kind, claims) / np.bincount(kind, years), rtol=1e-3)
    assert_allclose(predicted, rates, rtol=0.1)


@pytest.mark.parametrize("loss", [Poisson(), Gamma()], ids=repr)
def test_predictions_match_scikit_learn(loss):
    X, y, _, _ = make_data(loss)
    shared = {"loss": loss.name, "learning_rate": 0.2, "max_leaf_nodes": 6, "min_samples_leaf": 20}
    peer = HistGradientBoostingRegressor(max_iter=8, **shared).fit(X, y)
    model = gbdt.train(X, y, n_estimators=8, **TEXTBOOK | shared)
    assert_allclose(model.predict(X), peer.predict(X), rtol=1e-5)


@pytest.mark.parametrize("loss", [Poisson(), Tweedie(), Gamma()], ids=repr)
def test_offset_predictions_match_lightgbm(loss):
    X, y, weight, offset = make_data(loss)
    theirs = {"objective": loss.name, "num_leaves": 5, "learning_rate": 0.5, "min_data_in_leaf": 0}
    theirs |= {"poisson_max_delta_step": 1e-12, "min_sum_hessian_in_leaf": 20}
    data = lightgbm.Dataset(X, y, weight=weight, init_score=offset)
    peer = lightgbm.train(theirs | {"num_threads": 1, "verbosity": -1}, data, 6)
    ours = TEXTBOOK | {"max_leaf_nodes": 5, "min_child_weight": 20, "init": "zero"}
    model = gbdt.train(X, y, loss=loss, sample_weight=weight, offset=offset, n_estimators=6, **ours)
    assert_allclose(model.predict(X, offset=offset), peer.predict(X) * np.exp(offset), rtol=1e-5)


@each_loss
@pytest.mark.parametrize("scale", [1e-10, 1e30])
def test_a_rescaled_target_or_exposure_gives_the_same_fit(loss, scale):
    X, y, _, offset = make_data(loss)

    def fit(y, offset):
        return gbdt.train(X, y, loss=loss, offset=offset, n_estimators=5).predict(X, offset=offset)

    expected = fit(y, offset)
    assert_allclose(fit(scale * y, offset), scale * expected, rtol=1e-8)
    assert_allclose(fit(y, offset + np.log(scale)), expected, rtol=1e-8)


@each_loss
def test_validation_uses_its_own_offset_and_weights(loss):
    X, y, weight, offset = make_data(loss)
    held = {"X": X[400:], "y": y[400:], "offset": offset[400:], "sample_weight": weight[400:]}
    settings = {"loss": loss, "offset": offset[:400], "eval_set": held, "n_estimators": 4}
    model = gbdt.train(X[:400], y[:400], **settings)
    expected = [
        mean_tweedie_deviance(y[400:], mean, sample_weight=weight[400:], power=loss.power) / 2
        for mean in model.staged_predict(X[400:], offset=offset[400:])
    ]
    assert_allclose(model.history["validation_loss"], expected)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_a_region_of_zeros_and_a_huge_count_stay_finite(loss):
    x = np.arange(200.0)
    y = np.where(x == 199, 1e9, x >= 100)
    predicted = gbdt.train(x[:, None], y, loss=loss, n_estimators=80, **TEXTBOOK).predict(
        x[:, None]
    )
    assert_allclose(predicted, y, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("poisson", [1, -1, 2], r"y\[1\] is -1"),
        ("tweedie", [1, 0, -2], r"y\[2\] is -2"),
        ("gamma", [1, 0, 2], r"y\[1\] is 0"),
        ("poisson", [0, 0, 0], "some y above 0"),
    ],
)
def test_targets_outside_the_range_are_refused(loss, y, message):
    with pytest.raises(ValueError, match=message):
        gbdt.train(np.eye(3), y, loss=loss)
