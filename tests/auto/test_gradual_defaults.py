"""A cap on the rounds, a few rows more or a rare class must not cost a default fit much."""

import numpy as np
import pytest
from dependent_rows import independent
from numpy.testing import assert_allclose, assert_array_equal
from ordinary import fit, rmse

import gbdt


def test_a_cap_that_is_not_reached_changes_nothing():
    X, y = independent(300)
    free, capped = fit(X, y), fit(X, y, n_estimators=5000, early_stopping=True)
    assert capped.parameters == free.parameters | {"n_estimators": 5000}
    assert_array_equal(capped.predict(X), free.predict(X))


@pytest.mark.parametrize(
    ("n_rows", "settings"), [(30, {}), (300, {"effort": 10}), (300, {"time_column": 5})]
)
def test_no_member_or_refit_passes_the_cap(n_rows, settings):
    X, _ = independent(n_rows)
    model = fit(X, X[:, 0], n_estimators=3, early_stopping=True, **settings)
    assert model.n_rounds == 3


@pytest.mark.filterwarnings("ignore:The fit kept only")
@pytest.mark.parametrize("n_rows", [12, 30, 49, 50])
def test_a_tiny_table_of_noise_is_hardly_fitted(n_rows):
    spreads = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(n_rows + 200, 5)), rng.normal(size=n_rows)
        spreads.append(gbdt.train(X[:n_rows], y, n_jobs=1).predict(X[n_rows:]).var())
    assert np.mean(spreads) < 0.15  # A full fit of the noise has about 0.5.


@pytest.mark.parametrize("n_rows", [30, 49, 50])
def test_a_tiny_table_with_a_signal_is_learned(n_rows):
    X, _ = independent(n_rows + 300)
    y = 3 * X[:, 0] + np.random.default_rng(1).normal(scale=0.3, size=len(X))
    assert rmse(fit(X[:n_rows], y[:n_rows]), X[n_rows:], y[n_rows:]) < 0.5 * y.std()


@pytest.mark.parametrize("n_classes", [2, 7, 10])
def test_three_rows_of_another_class_cost_little(n_classes):
    rng = np.random.default_rng(0)
    y = np.arange(2600) % n_classes
    X = 2 * rng.normal(size=(n_classes, 5))[y] + rng.normal(size=(2600, 5))
    accuracies = [
        np.mean(fit(X[:600], labels, loss="log_loss").predict(X[600:]) == y[600:])
        for labels in (y[:600], np.r_[[n_classes] * 3, y[3:600]])
    ]
    assert accuracies[1] > accuracies[0] - 0.03


@pytest.mark.parametrize("n_rare", [1, 2])
def test_rare_classes_get_their_share_of_the_probability(n_rare):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 4))
    y = (rng.gumbel(size=(len(X), n_rare + 1)) + np.c_[0 * X[:, 0], X[:, :n_rare] - 4.5]).argmax(1)
    model = fit(X[:6000], y[:6000], loss="log_loss", learning_rate=0.2)
    assert_allclose(model.predict_proba(X[6000:]).mean(axis=0), np.bincount(y[:6000]) / 6000, 0.1)


def test_calibration_follows_class_weights():
    X, y = independent(1000)
    y = y > 2
    model = fit(X, y, loss="log_loss", class_weight="balanced")
    chances = model.predict_proba(independent(5000, seed=1)[0])[:, 1]
    assert chances.mean() > 1.5 * y.mean()
