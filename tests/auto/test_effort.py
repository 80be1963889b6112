"""One knob for the work of a fit, and the blends and random cuts that it buys."""

import numpy as np
import pandas as pd
import pytest
from dependent_rows import independent, sales
from numpy.testing import assert_allclose, assert_array_equal
from ordinary import TASKS, assert_ordinary, assert_replays, fit, interrupt_last_round, pose, rmse
from scipy import sparse
from sklearn.base import clone

import gbdt


def waves(n_rows, seed=0):
    """A smooth target, on which random cuts are sure to help."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, size=(n_rows, 3)), columns=[*"abc"])
    return X, (X.a + np.sin(2 * X.b) + X.c**2).to_numpy() + 0.1 * rng.normal(size=n_rows)


X, Y = waves(200)
TEST = waves(1000, seed=1)
QUICK = {"column_pairs": False, "n_folds": 3, "n_estimators": 40}


@pytest.mark.parametrize("effort", [0, -1, 101, np.nan, np.inf, "high", None, True])
def test_an_effort_out_of_range_is_refused(effort):
    with pytest.raises(ValueError, match=r"effort must be a number from 0\.01 to 100"):
        fit(X, Y, effort=effort)


@pytest.mark.parametrize("settings", [{"n_estimators": 10}, {"ensemble": "forest"}])
def test_an_effort_without_effect_is_refused(settings):
    with pytest.raises(ValueError, match="effort has no effect"):
        gbdt.train(X, Y, effort=2, **settings)


def test_more_effort_buys_a_larger_and_better_model():
    low, usual, high = (fit(X, Y, effort=effort) for effort in (0.2, 1, 10))
    assert len(low.trees) == low.n_rounds
    assert ["blend" in each.validation for each in (low, usual, high)] == [False, False, True]
    assert rmse(high, *TEST) < rmse(usual, *TEST) < rmse(low, *TEST)


@pytest.mark.parametrize("effort", [0.2, 1, 10])
def test_parameters_and_any_thread_count_repeat_the_fit(effort):
    X, y = independent(2100)  # Enough for the folds to get threads.
    settings = {"effort": effort, "n_estimators": 4, "early_stopping": True}
    model = fit(X, y, **settings)
    assert_replays(model, X, y)
    assert_array_equal(fit(X, y, n_jobs=2, **settings).predict(X), model.predict(X))


@pytest.mark.parametrize(("n_rows", "settings"), [(5, {}), (200, {"early_stopping": False})])
def test_parameters_repeat_a_fit_that_did_not_stop_early(n_rows, settings):
    rows = X[:n_rows], Y[:n_rows]
    assert_replays(fit(*rows, effort=0.2, **settings), *rows)


def test_parameters_repeat_a_fit_that_draws_every_column():
    assert_replays(fit(X[["a", "b"]], Y), X[["a", "b"]], Y)


@pytest.mark.parametrize("task", [*TASKS, "quantiles"])
def test_a_blend_is_an_ordinary_model(task, tmp_path):
    y, data, settings = pose(task, Y)
    model = fit(X, y, effort=10, **data, **settings, **QUICK)
    assert "blend" in model.validation
    assert_ordinary(model, TEST[0][:4], tmp_path)


def test_a_blend_keeps_constraints():
    y = Y + X.a * X.b
    model = fit(X, y, effort=10, monotonic_cst={"b": 1}, interaction_cst=[["a"], ["b"]], **QUICK)
    assert "blend" in model.validation
    grid = pd.MultiIndex.from_product([np.linspace(-2, 2, 30)] * 2 + [[0.0]], names=[*"abc"])
    by_b = np.diff(model.predict(grid.to_frame()).reshape(30, 30), axis=1)
    assert by_b.min() >= 0
    assert_allclose(np.diff(by_b, axis=0), 0, atol=1e-12)


def test_a_blend_leaves_given_parameters_alone():
    model = fit(X, Y, effort=10, max_leaf_nodes=3, **QUICK)
    assert "blend" in model.validation
    assert np.diff(model.trees.starts).max() == 5


def test_a_blend_can_be_continued():
    blend, (X_new, y_new) = fit(X, Y, effort=10, **QUICK), waves(200, seed=2)
    stages = list(fit(X_new, y_new + 1, init=blend, n_estimators=9).staged_predict(TEST[0]))
    assert_array_equal(stages[blend.n_rounds - 1], blend.predict(TEST[0]))
    assert np.mean(stages[-1] - TEST[1]) == pytest.approx(1, abs=0.1)


def test_ctrl_c_during_a_blend_gives_the_members_so_far(tmp_path):
    model = interrupt_last_round(X, Y, effort=10, **QUICK)
    assert "blend" in model.validation
    assert rmse(model, *TEST) < rmse(fit(X, Y, **QUICK), *TEST)
    assert_ordinary(model, X[:2], tmp_path)


def test_a_callback_that_stops_the_first_member_stops_the_fit():
    seen = []

    def stop(progress):
        seen.append(progress.model())
        return progress.round == 5

    model = fit(X, Y, effort=10, callbacks=[stop], **QUICK)
    assert len(seen) == model.n_rounds == 5
    assert_array_equal(model.predict(X), seen[-1].predict(X))


def test_a_callback_can_stop_a_blend():
    rounds = []

    def stop(progress):
        rounds.append(progress.round)
        return len(rounds) == 90

    model = fit(X, Y, effort=10, callbacks=[stop], **QUICK)
    assert rounds == list(range(1, 91))
    assert model.validation["ending"] == "stopped by a callback"
    assert rmse(model, *TEST) < rmse(fit(X, Y, **QUICK), *TEST)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
def test_the_estimators_take_effort_and_trend(loss):
    X, y = sales([0.05])
    kind, y = (gbdt.GBDTClassifier, y > 2) if loss == "log_loss" else (gbdt.GBDTRegressor, y)
    settings = {"effort": 0.2, "trend": True, "time_column": "day", "n_estimators": 20}
    settings |= {"early_stopping": True}
    estimator = clone(kind(learning_rate=0.4, n_jobs=1, **settings)).fit(X, y)
    later = X.assign(day=X.day + 30)
    assert_array_equal(estimator.predict(later), fit(X, y, loss=loss, **settings).predict(later))


def random_cuts(X, y, **settings):
    return fit(X, y, split_search="random", **{"n_estimators": 60} | settings)


def test_random_cuts_fall_at_random_rows():
    x = np.random.default_rng(0).exponential(size=(200, 1))
    model = random_cuts(x, x[:, 0], n_estimators=300, max_depth=1, learning_rate=1e-6)
    shares = (x <= model.trees.nodes["threshold"][model.trees.nodes["column"] == 0]).mean(axis=0)
    assert_allclose(np.quantile(shares, [0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.08)


def test_random_cuts_learn_missing_values_and_levels():
    level, is_missing = np.arange(200) % 5, np.arange(200) % 7 == 0
    X_gaps = pd.DataFrame({"a": X.a.mask(is_missing), "level": pd.Categorical(level)})
    y = np.where(is_missing, 5, X.a) + 2 * (level % 2)
    assert rmse(random_cuts(X_gaps, y), X_gaps, y) < 0.1


def test_a_random_cuts_leaves_are_the_means_of_their_rows():
    rows = X.mask(np.random.default_rng(0).random(X.shape) < 0.2).round(1)
    model = random_cuts(rows, Y, n_estimators=1, learning_rate=1, l2_regularization=0)
    by_leaf = pd.Series(Y).groupby(model.apply(rows)[:, 0])
    assert by_leaf.size().min() >= model.parameters["min_samples_leaf"]
    assert_allclose(model.predict(rows), by_leaf.transform("mean"))


def test_random_cuts_are_the_same_for_sparse_input():
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(600, 20)) * (rng.random((600, 20)) < np.geomspace(0.01, 0.9, 20))
    y = dense.sum(axis=1)
    models = [random_cuts(each, y, n_estimators=10) for each in (dense, sparse.csr_array(dense))]
    assert_array_equal(*(model.predict(dense) for model in models))


@pytest.mark.parametrize("direction", [-1, 1])
def test_random_cuts_keep_a_monotone_constraint(direction):
    model = random_cuts(X, Y, monotonic_cst={"c": direction})
    curves = [model.predict(X.assign(c=c)) for c in np.linspace(-2, 2, 20)]
    steps = direction * np.diff(curves, axis=0)
    assert steps.min() >= 0 < steps.max()


def test_a_long_fit_ends_once_its_rounds_gain_too_little_for_the_effort():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(15_000, 2))
    y = np.sin(4 * rows[:, 0]) + np.sin(4 * rows[:, 1]) + rng.normal(size=len(rows))
    settings = {"max_leaf_nodes": 2, "n_folds": 3, "learning_rate": 0.5, "n_iter_no_change": 30}
    short, long = (fit(rows, y, effort=effort, **settings) for effort in (0.5, 1))
    assert "too little" in short.validation["ending"]
    curve = short.history["validation_loss"]
    assert 0 < 1 - min(curve) / curve[len(curve) * 3 // 4 - 1] < 0.05
    assert short.n_rounds < long.n_rounds
    assert_replays(short, rows, y)
