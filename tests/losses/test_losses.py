"""Losses against numerical derivatives and a scalar minimiser."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import TEXTBOOK
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, softmax

import gbdt
from gbdt.losses import (
    AbsoluteError,
    Exponential,
    Huber,
    Leaves,
    LogLoss,
    Loss,
    Quantile,
    SquaredError,
)
from gbdt.losses.derivatives import softmax_loss
from gbdt.runtime.thread_pool import ThreadPool

LOSSES = [SquaredError(), AbsoluteError(), Quantile(0.2), Huber(0.7), LogLoss(), Exponential()]
STUMPS = TEXTBOOK | {"n_estimators": 1, "learning_rate": 1.0, "max_leaf_nodes": 4}


def make_data(loss, n=301):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2))
    y = X[:, 0] + rng.standard_t(3, n) + 0.5
    y = y if loss.link == "identity" else (y > 0).astype(float)
    return X, y, rng.lognormal(size=n), rng.normal(size=n)


def derivatives(loss, y, raw):
    grad, hess = np.empty_like(raw), np.ones_like(raw)
    loss.derivatives(y, raw, grad, hess)
    return grad, hess


def assert_minimises(step, loss, y, raw, weight):
    def cost(constant):
        return np.average(loss.value(y, raw + constant), weights=weight)

    assert cost(step) <= minimize_scalar(cost, tol=1e-12).fun + 1e-11


def lower_quantile(values, level, weight):
    return np.quantile(values, level, weights=weight, method="inverted_cdf")


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_derivatives_match_differences(loss):
    _, y, _, raw = make_data(loss)
    grad, hess = derivatives(loss, y, raw)
    up, down = raw + 1e-6, raw - 1e-6
    assert_allclose(grad, (loss.value(y, up) - loss.value(y, down)) / 2e-6, atol=1e-7)
    if isinstance(loss, SquaredError) or not loss.unit_hessian:
        slope = (derivatives(loss, y, up)[0] - derivatives(loss, y, down)[0]) / 2e-6
        assert_allclose(hess, slope, atol=1e-7)


def test_log_loss_keeps_its_digits_at_extreme_scores():
    raw = np.tile(np.append(np.linspace(-30, 30, 241), [-1e300, -800, 800, 1e300]), 2)
    y = np.repeat([0.0, 1.0], len(raw) // 2)
    grad, hess = derivatives(LogLoss(), y, raw)
    assert_allclose(grad, np.where(y, -expit(-raw), expit(raw)), rtol=1e-12, atol=1e-15)
    assert_allclose(hess, expit(raw) * expit(-raw), rtol=1e-12, atol=1e-15)
    assert_allclose(
        LogLoss().value(y, raw), np.logaddexp(0, (1 - 2 * y) * raw), rtol=1e-12, atol=1e-300
    )


@pytest.mark.parametrize("loss", [AbsoluteError(), Quantile(0.9)], ids=repr)
def test_an_exact_fit_has_no_gradient(loss):
    assert not derivatives(loss, np.arange(5.0), np.arange(5.0))[0].any()


@pytest.mark.parametrize("shift", [None, 0.0, 25.0])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_baseline_minimises_the_loss(loss, weighted, shift):
    X, y, weight, raw = make_data(loss)
    weight, offset = weight if weighted else None, None if shift is None else raw + shift
    model = gbdt.train(X, y, loss=loss, sample_weight=weight, offset=offset, n_estimators=1)
    assert_minimises(model.baseline[0], loss, y, 0 * y if offset is None else offset, weight)


@pytest.mark.parametrize("criterion", ["newton", "gradient"])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_leaf_values(loss, criterion):
    X, y, weight, offset = make_data(loss)
    settings = STUMPS | {"criterion": criterion, "init": "zero", "min_samples_leaf": 20}
    model = gbdt.train(X, y, loss=loss, sample_weight=weight, offset=offset, **settings)
    leaf_of_row = model.apply(X)[:, 0]
    assert len(set(leaf_of_row)) == 4
    for leaf in set(leaf_of_row):
        step, rows = model.trees.nodes["value"][leaf], leaf_of_row == leaf
        if isinstance(loss, Huber):
            residual = (y - offset)[rows]
            median = lower_quantile(residual, 0.5, weight[rows])
            pull = np.average(np.clip(residual - median, -0.7, 0.7), weights=weight[rows])
            assert step == pytest.approx(median + pull)
        elif loss.unit_hessian:
            assert_minimises(step, loss, y[rows], offset[rows], weight[rows])
        else:
            grad, hess = derivatives(loss, y[rows], offset[rows])
            assert step == pytest.approx(-(grad @ weight[rows]) / (hess @ weight[rows]))


def test_softmax_starts_at_the_class_shares_and_takes_newton_steps():
    X, y, weight, _ = make_data(SquaredError())
    y, offset = np.digitize(y, [0, 2]), np.random.default_rng(1).normal(size=(len(y), 3))
    model = gbdt.train(X, y, loss="log_loss", sample_weight=weight, offset=offset, **STUMPS)
    shares = softmax(offset + model.baseline, axis=1)
    # Friedman's factor, classes / (classes - 1), allows for all outputs stepping at once.
    grad, hess = shares - np.eye(3)[y], 3 / 2 * shares * (1 - shares)
    assert_allclose(weight @ grad, 0, atol=1e-6)
    steps = model.predict_raw(X, offset=offset) - offset - model.baseline
    for k, leaves in enumerate(model.apply(X).T):
        same_leaf = (leaves[:, None] == leaves) * weight
        assert_allclose(steps[:, k], -(same_leaf @ grad[:, k]) / (same_leaf @ hess[:, k]))


@pytest.mark.parametrize("n", [1, 2, 10, 20_000])
@pytest.mark.parametrize("kind", ["none", "whole", "real"])
def test_leaves_statistics_match_numpy(kind, n):
    rng = np.random.default_rng(n)
    values = rng.normal(size=n).round(2)
    whole = np.append(1.0, rng.integers(4, size=n - 1))
    weight = {"none": np.ones(n), "whole": whole, "real": rng.lognormal(size=n)}[kind]
    leaves = Leaves(n, None if kind == "none" else weight)
    assert_allclose(leaves.total_weight(), weight.sum())
    assert_allclose(leaves.sum(values), values @ weight, atol=1e-7)
    assert_allclose(leaves.mean(values), np.average(values, weights=weight), atol=1e-10)
    for level in (0.001, 0.25, 0.5, 0.875):
        assert leaves.quantile(values, level) == lower_quantile(values, level, weight)
    out = values.copy()
    leaves.add(np.array([2.0]), out)
    assert_array_equal(out, values + 2 * (weight > 0))


def test_leaves_refuse_wrong_lengths_and_nan():
    with pytest.raises(ValueError, match="3 rows"):
        Leaves(3, None).sum(np.ones(4))
    with pytest.raises(ValueError, match="finite"):
        Leaves(3, None).quantile(np.array([1, np.nan, 2]), 0.5)


def test_a_users_loss_trains_like_the_built_in_one():
    class Squares(Loss):
        def value(self, y, raw):
            return (y - raw) ** 2 / 2

        def derivatives(self, y, raw, grad, hess):
            grad[:], hess[:] = raw - y, 1

    X, y, weight, _ = make_data(SquaredError())
    ours, theirs = (
        gbdt.train(X, y + 1000, loss=loss, sample_weight=weight, n_estimators=5).predict(X)
        for loss in (SquaredError(), Squares())
    )
    assert_allclose(theirs, ours, rtol=1e-10)


@pytest.mark.parametrize("make", [lambda: Quantile(1), lambda: Huber(0), lambda: Huber(inliers=0)])
def test_bad_loss_settings_are_refused(make):
    with pytest.raises(ValueError, match="must"):
        make()


@pytest.mark.parametrize("n_classes", [3, 40])
def test_softmax_loss_matches_scipy(n_classes):
    rng = np.random.default_rng(0)
    raw = rng.normal(size=(n_classes, 5000)) * rng.choice([0, 0.01, 1, 500], 5000)
    y = rng.integers(n_classes, size=5000)
    expected = -log_softmax(raw, axis=0)[y, np.arange(5000)]
    assert_allclose(softmax_loss(y * 1.0, raw, ThreadPool(1))[0], expected, rtol=1e-12, atol=1e-15)


def test_a_model_recalls_a_loss_with_an_infinite_setting():
    X = np.arange(40.0)[:, None]
    model = gbdt.train(X, X[:, 0], loss=Huber(delta=np.inf), n_estimators=2)
    errors = model.predict(X) - X[:, 0]
    assert model.permutation_importance(X, X[:, 0]).score == pytest.approx(np.mean(errors**2) / 2)
