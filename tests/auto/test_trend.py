"""A trend carries a series past its last period."""

import numpy as np
import pandas as pd
import pytest
from dependent_rows import sales
from numpy.testing import assert_allclose, assert_array_equal
from ordinary import TASKS, assert_ordinary, assert_replays, fit, interrupt_last_round, pose

import gbdt

X, Y = sales()
TIMED = {"time_column": "day", "n_estimators": 40, "early_stopping": True}


def at(day, shops="abc"):
    return pd.DataFrame({"day": day, "shop": [*shops], "x": 0.0})


def slopes(model, shops="abc", last=59):
    return (model.predict_raw(at(last + 20, shops)) - model.predict_raw(at(last, shops))) / 20


@pytest.fixture(scope="module")
def model():
    return fit(X, Y, **TIMED)


def test_each_level_has_its_slope_and_an_unseen_one_the_mean(model):
    assert_allclose(slopes(model, "abcz"), [0.1, 0.3, -0.2, 0.2 / 3], atol=0.02)
    assert_replays(model, X, Y)


def test_a_trend_ends_as_far_ahead_as_the_rows_go_back(model):
    assert_allclose(model.predict(at(118)) - model.predict(at(59)), 59 * slopes(model))
    assert_array_equal(model.predict(at(np.inf)), model.predict(at(118)))


def test_a_trend_changes_nothing_at_known_or_missing_times(model):
    flat, rows = fit(X, Y, trend=False, **TIMED), pd.concat([X, at(np.nan)])
    assert_array_equal(slopes(flat), 0)
    assert_allclose(model.predict(rows), flat.predict(rows), atol=1e-12)


def test_only_trend_true_keeps_a_trend_that_the_latest_rows_deny():
    y = X.x + 0.2 * X.day.clip(upper=30)
    assert_array_equal(slopes(fit(X, y, **TIMED)), 0)
    assert "trend" in fit(X, y, trend=True, **TIMED).validation


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_growth_under_a_log_link_is_a_rate(loss):
    X, y = sales([0.1])
    assert_allclose(slopes(fit(X, np.exp(y / 2), loss=loss, **TIMED), "a"), 0.05, rtol=0.15)


def test_an_offset_is_no_part_of_the_trend():
    model = fit(X, Y + X.day, offset=X.day, **TIMED)
    gained = model.predict(at(79), offset=0) - model.predict(at(59), offset=0)
    assert_allclose(gained / 20, [0.1, 0.3, -0.2], atol=0.02)


def test_a_long_series_of_dates_rises_from_its_first_day_ahead():
    X, y = sales([0.1], n_days=1000, n_each=1)

    def dates(days):
        return pd.DataFrame({"day": pd.to_datetime(days, unit="D")})

    model, ahead = fit(dates(X.day), y - X.x, **TIMED), np.array([0, 1, 2, 7, 30, 900])
    found = model.predict(dates(999 + ahead))
    assert_allclose(found - found[0], 0.1 * ahead, rtol=0.2)


@pytest.mark.parametrize("task", [*TASKS, "quantiles"])
def test_a_model_with_a_trend_is_an_ordinary_model(task, tmp_path):
    y, data, settings = pose(task, Y)
    model = fit(X, y, trend=True, **data, **settings, **TIMED | {"n_estimators": 15})
    assert slopes(model).any()
    assert_ordinary(model, at([3, 60, 90, 70, np.nan], "abcza"), tmp_path)


def test_shap_gives_the_day_the_trend_of_the_mean_row():
    X, y = sales([0.3, 0.3, 0.3, 0.3, -0.3], n_each=1)
    X["shop"] = X.shop.replace(["b", "c", "d"], "a")
    model = fit(X, y, column_pairs=False, **TIMED)
    own = 20 * slopes(model, "ae")
    gained = model.shap_values(at(79, "ae")) - model.shap_values(at(59, "ae"))
    # Of two players, the shop gains nothing if it comes first, and else what sets it apart.
    assert_allclose(gained[:, 1], (own - own @ [0.8, 0.2]) / 2)


@pytest.mark.parametrize(
    "limit", [{"max_depth": 1}, {"max_leaf_nodes": 2}, {"interaction_cst": [["day"], ["shop"]]}]
)
def test_columns_that_must_not_interact_share_one_slope(limit):
    found = slopes(fit(X, Y, trend=True, **limit, **TIMED))
    assert found[0] > 0
    assert np.ptp(found) < 1e-12


def test_no_trend_goes_against_a_monotone_time():
    assert slopes(fit(X, Y, monotonic_cst={"day": 1}, **TIMED)).min() >= 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time_column": None}, "needs a time_column"),
        ({"trend": "linear"}, "trend must be"),
        ({"monotonic_cst": {"day": 1}}, "monotonic_cst"),
        ({"eval_set": (X, Y)}, "eval_set"),
        ({"n_estimators": 10}, "Set early_stopping=True and refit=True"),
        ({"ensemble": "forest", "refit": True}, "forest"),
    ],
)
def test_a_trend_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        gbdt.train(X, Y, **{"time_column": "day", "trend": True, "n_jobs": 1} | settings)


@pytest.mark.filterwarnings("ignore:The init model")
def test_a_model_continued_with_its_own_parameters_keeps_its_trend():
    first = fit(X, Y, trend=True, **TIMED)
    model = gbdt.train(X, Y + X.x, **first.parameters | {"init": first})
    assert model.n_rounds > first.n_rounds
    assert_allclose(slopes(model), slopes(first))


def test_ctrl_c_during_a_blend_keeps_the_trend():
    model = interrupt_last_round(X, Y, effort=4, **TIMED)
    assert_allclose(slopes(model), [0.1, 0.3, -0.2], atol=0.02)


def test_a_slope_that_has_always_turned_is_not_carried_on():
    day = np.arange(400)
    y = np.abs(day % 200 - 100) + np.random.default_rng(0).normal(size=400)
    model = fit({"day": day}, y, **TIMED, trend=True)
    assert np.ptp(model.predict({"day": [399, 450]})) < 5  # The last slope would give 51.


def test_the_time_is_never_read_as_levels():
    rng = np.random.default_rng(0)
    year, shop = rng.integers(20, size=3000), rng.integers(8, size=3000)
    X = {"year": year, "shop": np.array([*"abcdefgh"])[shop]}
    y = rng.normal(size=(20, 8))[year, shop] + rng.normal(size=3000)
    assert "cross" in [each.kind for each in fit(X, y).schema.derived]
    assert "cross" not in [each.kind for each in fit(X, y, time_column="year").schema.derived]


def test_the_rows_of_one_event_do_not_vouch_for_each_other():
    rng = np.random.default_rng(0)
    event = np.arange(2400) // 4
    X = pd.DataFrame(rng.normal(size=(600, 3))[event], columns=[*"abc"])
    X = X.assign(time=event, own=rng.normal(size=2400))
    y = X.own + rng.normal(size=600)[event]
    model = fit(X[:1600], y[:1600], time_column="time")
    assert np.std(model.predict(X[1600:]) - X.own[1600:]) < 0.3


def test_an_exposure_without_its_logarithm_is_refused():
    exposure = np.linspace(1, 500, len(Y))
    with pytest.raises(ValueError, match=r"offset reaches 500.*pass its logarithm"):
        gbdt.train(X, np.abs(Y), loss="poisson", offset=exposure)
