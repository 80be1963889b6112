"""Histogram search on tables tall enough to take their bins from a sample."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gbdt
from gbdt.binning import binning
from gbdt.runtime.rows import Rows

N_ROWS = 100_003
ONE_TREE = {
    "n_estimators": 1,
    "learning_rate": 1.0,
    "l2_regularization": 0.0,
    "min_samples_leaf": 1,
    "split_search": "histogram",
    "max_bins": 64,
    "n_jobs": 1,
}
UNSAMPLED = np.setdiff1d(np.arange(N_ROWS), Rows(N_ROWS).spread(binning.FEWEST_SAMPLED_ROWS))[:5]


def awkward_table(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)).astype(np.float32)
    X[:, 0].sort()
    X[:, 1] = X[:, 1].round()  # Has zeros of both signs.
    X[rng.random(n_rows) < 0.3, 2] = np.nan
    X[rng.random(n_rows) < 0.95, 3] = 0
    X[rng.random(n_rows) < 0.5, 4] = 0
    X[:, 5] = np.exp(9 * X[:, 5])
    y = np.tanh(np.nan_to_num(X[:, [0, 1, 2, 3, 4, 5, -1]], nan=2)).sum(axis=1, dtype=float)
    X[:40, 5], X[-40:, 5] = np.inf, -np.inf
    return X, y


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "max_bins"),
    [(99_999, 7, 64), (N_ROWS, 35, 64), (204_000, 7, 255), (240_000, 7, 300)],
)
def test_each_leaf_is_the_mean_of_the_rows_that_its_thresholds_admit(n_rows, n_columns, max_bins):
    X, y = awkward_table(n_rows, n_columns)
    model = gbdt.train(X, y, **ONE_TREE | {"max_bins": max_bins, "max_leaf_nodes": 300})
    values, leaf = np.unique(model.predict(X), return_inverse=True)
    assert len(values) == 300
    assert_allclose(values, np.bincount(leaf, y) / np.bincount(leaf), atol=1e-6)
    assert np.var(y - values[leaf]) < 0.2 * np.var(y)


def test_threads_and_containers_give_one_model():
    X, y = awkward_table(N_ROWS, 7)
    expected = gbdt.train(X, y, **ONE_TREE).trees.nodes
    for table, n_jobs in [(X.astype(float, order="F"), 3), (sparse.csr_array(X), 2)]:
        nodes = gbdt.train(table, y, **ONE_TREE | {"n_jobs": n_jobs}).trees.nodes
        assert_array_equal(nodes, expected)


@pytest.mark.parametrize(
    ("usual", "rare"),
    [
        ([0], 1),
        ([7], 1),
        ([np.nan], 1),
        ([1, 3, 5], 2),
        ([1, 3, 5], 9),
        (np.append(np.zeros(500), np.arange(500)), -1),
        (np.arange(1, 500), np.nan),
    ],
)
def test_a_value_that_the_sample_lacks_can_be_split_off(usual, rare):
    x = np.random.default_rng(0).choice(usual, N_ROWS).astype(float)
    x[UNSAMPLED] = rare
    y = np.isin(np.arange(N_ROWS), UNSAMPLED).astype(float)
    assert_allclose(gbdt.train(x[:, None], y, **ONE_TREE).predict(x[:, None]), y, atol=1e-6)


def test_a_threshold_lies_midway_between_values_of_the_whole_table():
    x = np.random.default_rng(0).normal(size=N_ROWS)
    nodes = gbdt.train(x[:, None], x, **ONE_TREE).trees.nodes
    thresholds, x = nodes["threshold"][nodes["column"] >= 0], np.sort(x)
    above = x.searchsorted(thresholds)
    assert len(thresholds) == 30
    assert_allclose(thresholds, (x[above - 1] + x[above]) / 2, rtol=1e-12)
