"""Several quantiles in one model, and calibrated intervals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gbdt
from gbdt.inference.intervals import interval, learn_margins

LEVELS = [0.05, 0.5, 0.95]


def make_data(n, seed=0):
    """The noise grows with the second column."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, 3))
    return X, 4 * X[:, 0] + (0.2 + 2 * X[:, 1]) * rng.normal(size=n)


def is_covered(bounds, y):
    return (bounds[:, 0] <= y) & (y <= bounds[:, 1])


def test_joint_quantiles_are_the_single_ones_put_in_order():
    (X, y), levels = make_data(300), [0.45, 0.5, 0.55]
    settings = {"loss": "quantile", "n_estimators": 15, "learning_rate": 0.5}
    singles = np.column_stack([gbdt.train(X, y, quantile=q, **settings).predict(X) for q in levels])
    assert (np.diff(singles) < 0).any()
    model = gbdt.train(X, y, quantile=levels, **settings)
    assert_array_equal(model.predict(X), np.sort(singles))
    assert all((np.diff(stage) >= 0).all() for stage in model.staged_predict(3 * X - 1))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_estimators": 40, "learning_rate": 0.5, "calibrate": True},
        {"n_estimators": 40, "early_stopping": True, "split_search": "histogram"},
        {"n_estimators": 40, "eval_set": make_data(2000, seed=2)},
        {"n_estimators": 10, "ensemble": "forest", "calibrate": True},
    ],
    ids=["defaults", "overfitted", "early stopping", "eval_set", "forest"],
)
def test_intervals_cover_new_rows_and_follow_the_noise(settings):
    model = gbdt.train(*make_data(8000), loss="quantile", quantile=LEVELS, **settings)
    X, y = make_data(10_000, seed=1)
    for coverage in (0.5, 0.8, 0.9):
        share = is_covered(model.predict_interval(X, coverage), y).mean()
        assert share == pytest.approx(coverage, abs=0.12 * np.sqrt(coverage * (1 - coverage)))
    width = np.diff(model.predict_interval(X))
    assert width[X[:, 1] > 0.8].mean() > 1.5 * width[X[:, 1] < 0.2].mean()


@pytest.mark.parametrize(("n", "coverage", "rank"), [(19, 0.9, 18), (99, 0.5, 50), (30, 0.9, 28)])
def test_the_margin_is_the_conformal_order_statistic(n, coverage, rank):
    misses = np.random.default_rng(0).permutation(n) + 1.0
    band = np.tile([-1.0, 1.0], (n, 1))
    margins = learn_margins(band, (1 + misses) * (-1) ** misses, None)
    assert_allclose(interval(band[:1], margins, coverage), [[-1 - rank, 1 + rank]])


def test_margins_follow_the_weights():
    y, band = np.arange(1000.0), np.zeros((1000, 2))
    margins = learn_margins(band, y, np.where(y < 500, 9.0, 1.0))
    assert interval(band[:1], margins, 0.9)[0, 1] == pytest.approx(500, abs=5)


@pytest.mark.parametrize("low", [0.31, 1.29, 3.9, 1e6])
def test_rounding_never_drops_a_target_that_many_rows_share(low):
    y, band = np.full(50, 0.1), np.tile([low, low + 1], (50, 1))
    assert is_covered(interval(band, learn_margins(band, y, None), 0.9), y).all()


def test_intervals_move_with_the_offset_and_survive_saving(tmp_path):
    (X, y), offset = make_data(400), np.arange(400.0)
    settings = {"loss": "quantile", "quantile": LEVELS, "n_estimators": 5, "calibrate": True}
    regressor = gbdt.GBDTRegressor(**settings).fit(X, y + offset, offset=offset)
    bounds = regressor.predict_interval(X, offset=offset)
    assert 0.8 < is_covered(bounds, y + offset).mean() < 0.99
    regressor.save(tmp_path / "model.json")
    assert_array_equal(
        gbdt.load(tmp_path / "model.json").predict_interval(X, offset=offset), bounds
    )


def test_what_cannot_be_vouched_for_is_refused():
    X, y = make_data(100)
    settings = {"loss": "quantile", "quantile": LEVELS, "n_estimators": 2}
    with pytest.raises(ValueError, match="calibrated"):
        gbdt.train(X, y, calibrate=False, **settings).predict_interval(X)
    model = gbdt.train(X, y, calibrate=True, **settings)
    for coverage in (0, 0.999, 90, np.nan):
        with pytest.raises(ValueError, match="coverage must"):
            model.predict_interval(X, coverage)
    with pytest.raises(ValueError, match="needs loss='quantile'"):
        gbdt.train(X, y, calibrate=True)
    with pytest.raises(ValueError, match="ascend"):
        gbdt.train(X, y, loss="quantile", quantile=[0.9, 0.1])
