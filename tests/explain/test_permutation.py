"""Permutation importance, beside shuffles of the raw frame and scikit-learn's."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import paired_table
from scipy import sparse
from sklearn import metrics
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import permutation_importance

import gbdt

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "x": rng.choice([1, 2, 3, np.nan], 300),
        "city": rng.choice([*"abc"], 300),
        "day": pd.to_datetime(rng.integers(19000, 19400, 300), unit="D"),
        "note": [" ".join(rng.choice(["good", "bad", "so", "very", "it"], 4)) for _ in range(300)],
        "constant": 1.0,
    }
)
Y = X["x"].fillna(0) + 2 * (X["city"] == "a") + 2 * (X["day"].dt.day_of_week > 4)
Y = (Y + X["note"].str.count("good")).to_numpy()
WEIGHT = rng.uniform(0.1, 3, 300)
SETTINGS = {"n_estimators": 6, "n_jobs": 1, "column_kinds": {"note": "text"}, "max_depth": 2}


def by_shuffling(frame, cost):
    rng = np.random.default_rng(0)
    orders = [rng.permutation(len(frame)) for _ in range(2)]
    costs = [[cost(frame.assign(**{c: frame[c].array[o]})) for o in orders] for c in frame]
    return np.array(costs) - cost(frame)


@pytest.mark.parametrize("weight", [None, WEIGHT])
@pytest.mark.parametrize(
    ("settings", "y", "metric", "oracle", "sign"),
    [
        ({}, Y, "rmse", metrics.root_mean_squared_error, 1),
        ({}, np.c_[Y, -Y], "mae", metrics.mean_absolute_error, 1),
        ({}, Y, metrics.r2_score, metrics.r2_score, -1),
        ({"loss": "quantile", "quantile": 0.5}, Y, None, metrics.mean_pinball_loss, 1),
        ({"loss": "log_loss", "ensemble": "forest"}, Y > 3, "log_loss", metrics.log_loss, 1),
        ({"loss": "log_loss"}, Y > 3, "auc", metrics.roc_auc_score, -1),
        ({"loss": "log_loss", "ensemble": "forest"}, Y > 3, None, metrics.brier_score_loss, 0.5),
        ({"loss": "log_loss"}, Y.clip(2, 4), None, metrics.log_loss, 1),
        (
            {"loss": "log_loss", "multi_strategy": "multi_output_tree"},
            Y.clip(2, 4),
            None,
            metrics.log_loss,
            1,
        ),
    ],
)
def test_matches_shuffling_the_frame(settings, y, metric, oracle, sign, weight):
    model = gbdt.train(X, y, **SETTINGS, **settings)

    def cost(frame):
        found = model.predict(frame) if model.classes is None else model.predict_proba(frame)
        return sign * oracle(y, found[:, 1] if y.dtype == bool else found, sample_weight=weight)

    found = model.permutation_importance(
        X, y, sample_weight=weight, eval_metric=metric, n_repeats=2
    )
    assert found.columns == list(X)
    assert_allclose(found.importances, by_shuffling(X, cost), atol=1e-12)


def test_pair_columns_are_computed_again():
    frame, y = paired_table(0)
    model = gbdt.train(frame, y, column_pairs=True, n_estimators=10, n_jobs=1)
    assert model.schema.pairs
    expected = by_shuffling(frame, lambda rows: np.abs(model.predict(rows) - y).mean())
    found = model.permutation_importance(frame, y, eval_metric="mae", n_repeats=2)
    assert_allclose(found.importances, expected, atol=1e-12)


def test_agrees_with_scikit_learn():
    estimator = gbdt.GBDTRegressor(**SETTINGS, learning_rate=0.5).fit(X, Y)
    theirs = permutation_importance(estimator, X, Y, n_repeats=20, random_state=0)
    ours = estimator.permutation_importance(X, Y, eval_metric=metrics.r2_score, n_repeats=20)
    assert_allclose(ours.importances_mean, theirs.importances_mean, rtol=0.1, atol=0.005)
    assert ours.score == pytest.approx(estimator.score(X, Y))


def test_named_columns_offsets_and_rows_without_weight():
    frame = X.assign(y=Y, base=WEIGHT, w=np.arange(300) % 3)
    roles = {"offset": "base", "sample_weight": "w"}
    model = pickle.loads(pickle.dumps(gbdt.train(frame, "y", **roles, **SETTINGS)))
    found = model.permutation_importance(frame, "y", **roles, eval_metric="mae", n_repeats=2)
    kept = frame[frame["w"] > 0]

    def cost(rows):
        return np.average(abs(model.predict(rows, offset=kept["base"]) - kept["y"]), 0, kept["w"])

    assert_allclose(found.importances, by_shuffling(kept[list(X)], cost), atol=1e-12)
    with pytest.raises(ValueError, match="needs offset"):
        model.permutation_importance(X, Y)


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "huber"},
        {"loss": gbdt.losses.Tweedie(1.2)},
        {"loss": "quantile", "quantile": [0.1, 0.9]},
        {"loss": "lambdarank"},
    ],
)
def test_the_default_metric_finds_the_signal_in_dense_and_sparse_rows(settings):
    rows = np.random.default_rng(1).integers(4, size=(300, 3)).astype(float)
    y, group = rows[:, 1], np.arange(300) % 20
    model = gbdt.train(rows, y, group=group, n_estimators=5, n_jobs=1, **settings)
    found = model.permutation_importance(rows, y, group=group)
    assert found.importances_mean[1] > 10 * abs(found.importances_mean[[0, 2]]).max()
    model.n_jobs = 2
    again = model.permutation_importance(sparse.csr_array(rows), y, group=group)
    assert_array_equal(again.importances, found.importances)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        ("cox", np.c_[Y + WEIGHT, WEIGHT > 0.5]),
        ("aft", np.c_[Y + WEIGHT, WEIGHT > 0.5]),
        ("cross_entropy", Y / Y.max()),
        ("cross_entropy", np.c_[Y > 2, Y > 4]),
    ],
)
def test_the_score_is_that_of_an_eval_set(loss, y):
    model = gbdt.train(X, y, loss=loss, eval_set=(X, y), early_stopping=False, **SETTINGS)
    found = model.permutation_importance(X, y)
    assert found.score == pytest.approx(model.history[f"validation_{found.metric}"][-1])
    assert found.importances_mean[0] > 0


def test_threads_may_share_rows_in_place_of_columns(monkeypatch):
    model = gbdt.train(X, Y, **SETTINGS | {"n_jobs": 2})
    expected = model.permutation_importance(X, Y).importances
    monkeypatch.setattr("gbdt.explain.permutation._MOST_COLUMN_WORK", 0)
    assert_array_equal(model.permutation_importance(X, Y).importances, expected)


def test_errors_name_the_remedy():
    rows = np.c_[Y, WEIGHT]
    model = gbdt.convert(RandomForestRegressor(2, random_state=0).fit(rows, Y))
    assert model.permutation_importance(rows, Y, eval_metric="rmse").importances_mean[0] > 1
    for y, arguments, message in [
        (Y, {}, "Pass eval_metric"),
        (Y, {"eval_metric": "auc"}, "does not suit"),
        (Y, {"eval_metric": "rsme"}, "Choose from"),
        (Y, {"n_repeats": 0}, "n_repeats"),
        (rows, {"eval_metric": "rmse"}, "targets as at fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.permutation_importance(rows, y, **arguments)


@pytest.mark.parametrize("metric", [None, "auc"])
def test_a_multi_label_target_is_scored_label_by_label(metric):
    table = np.random.default_rng(0).normal(size=(300, 3))
    flags = (table[:, :2] > 0).astype(int)
    model = gbdt.train(table, flags, loss="log_loss", n_estimators=3, max_depth=1)
    found = model.permutation_importance(table, flags, eval_metric=metric)
    oracle = metrics.roc_auc_score if metric else metrics.log_loss
    expected = np.mean(list(map(oracle, flags.T, model.predict_proba(table).T)))
    assert found.score == pytest.approx(expected)
    assert_array_equal(found.importances_mean > 0, [True, True, False])
