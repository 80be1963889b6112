"""Tables on both sides of each size at which a kernel changes path, against brute force."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import (
    TEXTBOOK,
    assert_same_trees,
    check_model,
    check_tree,
    node_sends_left,
    number_levels,
    tree_nodes,
)
from random_columns import KINDS, skewed_levels, with_gaps
from scipy import sparse
from scipy.special import softmax

import gbdt
from gbdt.binning import binning, bundles
from gbdt.fit import settings as fit_settings

CONTAINERS = [np.asarray, np.asfortranarray, sparse.csr_array]
EXACT_FIT = TEXTBOOK | {"n_estimators": 1, "learning_rate": 1.0, "n_jobs": 1}


def random_table(rng, n_rows, n_columns, mostly=None):
    """Return a random mix of all kinds of column, and the positions of its categories."""
    shares = rng.dirichlet(np.ones(len(KINDS))) * n_columns
    shares += 9 * n_columns * np.array([kind == mostly for kind in KINDS])
    shares[-2:] = np.minimum(shares[-2:], 30)  # Brute force takes categories one by one.
    kinds = rng.choice(list(KINDS), n_columns, p=shares / shares.sum())
    X = np.array([KINDS[kind](rng, n_rows) for kind in kinds], float).T.copy()
    return X, [j for j, kind in enumerate(kinds) if "category" in kind]


def random_cut(rng, x, is_category=False):
    """Which rows some split of this column sends left."""
    values = np.unique(x[~np.isnan(x)])
    if is_category:
        left = np.isin(x, rng.permutation(values)[: len(values) // 2])
    else:
        left = x <= rng.choice(values[:-1] if len(values) > 1 else [np.inf])
    return left | np.isnan(x) & (rng.random() < 0.5)


def noisy_target(rng, X, categories=()):
    columns = [*rng.integers(X.shape[1], size=10), *categories[:2]]
    effects = [rng.normal() * random_cut(rng, X[:, j], j in categories) for j in columns]
    return sum(effects) + rng.normal(size=len(X)) / 3


def shrink_limits(monkeypatch, rng):
    monkeypatch.setattr(bundles, "BLOCK_CELLS", int(rng.choice([1, 300, 5000])))
    monkeypatch.setattr(binning, "MOST_BINS", int(rng.choice([2, 7, 50])))
    monkeypatch.setattr(fit_settings, "HISTOGRAM_BYTES", 0)


def fit_and_check(X, y, weight=None, categories=None, **settings):
    """Compare a fit with brute force, and with the same fit on several threads."""
    rules = TEXTBOOK | {"n_estimators": 1, "categorical_features": categories or None} | settings
    model = gbdt.train(X, y, sample_weight=weight, n_jobs=1, **rules)
    assert_array_equal(model.predict_raw(X), check_model(model, X, y, weight, rules))
    for n_jobs in (2, 5):
        assert_same_trees(gbdt.train(X, y, sample_weight=weight, n_jobs=n_jobs, **rules), model)
    return model


def assert_finds_cuts(X, columns, categories=(), container=np.asarray, **settings):
    """A target for each column is a step in that column, so a stump must fit it exactly.

    Brute force only vouches for the columns that win. This makes each of them win.
    """
    rng = np.random.default_rng(0)
    Y = np.column_stack([random_cut(rng, X[:, j], j in categories) for j in columns]) * 1.0
    settings = EXACT_FIT | {"max_depth": 1, "categorical_features": categories or None} | settings
    model = gbdt.train(container(X), Y if len(columns) > 1 else Y[:, 0], **settings)
    assert np.abs(model.predict(X).reshape(Y.shape) - Y).max() < 1e-9


SHAPES = [(60, 3000), (450, 2000), (900, 700), (2500, 150), (4500, 60), (13_000, 20), (700, 5)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("n_rows", "n_columns"), SHAPES)
def test_random_mixes_match_brute_force(n_rows, n_columns, seed, monkeypatch):
    rng = np.random.default_rng([n_rows, seed])
    X, categories = random_table(rng, n_rows, n_columns)
    y, weight = noisy_target(rng, X, categories), rng.uniform(0.5, 2, n_rows)
    rules = {
        "max_leaf_nodes": 10 if n_columns > 500 else 20,
        "min_samples_leaf": int(rng.choice([1, 4, 20])),
        "l2_regularization": rng.choice([0.0, 3.0]),
    }
    if seed % 2:
        y, rules = y > np.median(y), rules | {"loss": "log_loss"}
    model = fit_and_check(X, y, weight, categories, **rules)
    rules = TEXTBOOK | rules | {"n_estimators": 1, "categorical_features": categories or None}
    for container, n_jobs in zip(CONTAINERS, rng.permutation([1, 2, 7]).tolist(), strict=True):
        shrink_limits(monkeypatch, rng)
        shrunk = gbdt.train(container(X), y, sample_weight=weight, n_jobs=n_jobs, **rules)
        assert_same_trees(shrunk, model)


@pytest.mark.parametrize("mostly", ["binary", "continuous", "mostly zero", "gappy zeros"])
def test_a_wide_mix_that_one_kind_dominates(mostly):
    X, categories = random_table(np.random.default_rng(0), 2500, 2500, mostly)
    rarely_zero = np.flatnonzero((X != 0).mean(axis=0) > 0.2)
    assert_finds_cuts(X, [*rarely_zero[:40], *range(10)], categories, n_jobs=2)


@pytest.mark.parametrize("is_shrunk", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_jobs"), [(1200, 1500, 1), (1000, 300, 3), (9000, 50, 4)]
)
def test_every_column_of_a_mix_can_win(n_rows, n_columns, n_jobs, is_shrunk, monkeypatch):
    rng = np.random.default_rng([n_columns, is_shrunk])
    X, categories = random_table(rng, n_rows, n_columns)
    if is_shrunk:
        shrink_limits(monkeypatch, rng)
    columns = rng.permutation(n_columns)[:150]
    assert_finds_cuts(X, columns, categories, CONTAINERS[2 * is_shrunk], n_jobs=n_jobs)


SETTINGS = {
    "defaults": {"callbacks": [lambda progress: progress.round >= 3]},
    "sampled": {"n_estimators": 3, "subsample": 0.6, "max_features": 0.2, "max_leaf_nodes": 300},
    "forest": {"n_estimators": 2, "ensemble": "forest", "max_features": 0.02},
    "median": {"n_estimators": 2, "loss": "absolute_error", "l1_regularization": 1.0},
    "constrained": {"n_estimators": 2, "interaction_cst": [range(70), range(50, 120)]},
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(SETTINGS)))
def test_limits_and_threads_never_change_the_model(seed, name, monkeypatch):
    rng = np.random.default_rng(seed)
    X, categories = random_table(rng, 4200, 120)
    y, settings = noisy_target(rng, X, categories), dict(SETTINGS[name])
    if name == "constrained":
        settings["monotonic_cst"] = {j: j % 3 - 1 for j in range(120) if j not in categories}

    def fit(n_jobs):
        return gbdt.train(X, y, categorical_features=categories, n_jobs=n_jobs, **settings)

    expected, most_bins = fit(1), binning.MOST_BINS
    shrink_limits(monkeypatch, rng)
    assert_same_trees(fit(3), fit(1))
    # Columns are drawn in the order of storage, in which a category beyond this limit comes later.
    monkeypatch.setattr(binning, "MOST_BINS", most_bins)
    assert_same_trees(fit(2), expected)


@pytest.mark.parametrize("n_bytes", [0, 100_000])
def test_leaves_that_lose_their_histograms(n_bytes, monkeypatch):
    monkeypatch.setattr(fit_settings, "HISTOGRAM_BYTES", n_bytes)
    rng = np.random.default_rng(0)
    X = np.column_stack([make(rng, 12_000) for make in KINDS.values()]).round(1)
    y = np.nan_to_num(X[:, :7] / np.nanstd(X[:, :7], axis=0)).sum(axis=1)
    fit_and_check(X, y + noisy_target(rng, X, [7, 8]), None, [7, 8], max_leaf_nodes=50)


def test_a_hundred_waiting_leaves_compete_for_histograms(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.integers(12, size=(60_000, 3)) * 1.0
    fit = partial(gbdt.train, X, X.sum(axis=1), **EXACT_FIT | {"max_leaf_nodes": 200})
    expected = fit()
    monkeypatch.setattr(fit_settings, "HISTOGRAM_BYTES", 0)
    assert_same_trees(fit(), expected)


@pytest.mark.parametrize("most_bins", [7, 65_000])  # Levels beyond it are stored as sparse.
@pytest.mark.parametrize("min_rows", [1, 3])
@pytest.mark.parametrize(("n_rows", "n_copies"), [(300, 12), (1500, 1)])
def test_small_leaves_of_sparse_columns_and_many_levels(
    n_rows, n_copies, min_rows, most_bins, monkeypatch
):
    monkeypatch.setattr(binning, "MOST_BINS", most_bins)
    rng = np.random.default_rng([n_rows, min_rows])
    kinds = ["mostly zero", "counts", "gappy zeros"] * n_copies
    levels = with_gaps(rng, np.floor(n_rows / 3 * rng.random(n_rows) ** 3))
    X = np.column_stack([levels, *(KINDS[kind](rng, n_rows) for kind in kinds)])
    y = noisy_target(rng, X, [0])
    model = fit_and_check(X, y, None, [0], max_leaf_nodes=None, min_samples_leaf=min_rows)
    assert len(model.trees.nodes) > n_rows / 10


@pytest.mark.parametrize("split_search", ["exact", "histogram"])
@pytest.mark.parametrize("share", [0.01, 0.1, 0.5])
@pytest.mark.parametrize("n_columns", [63, 64, 65, 2300])
def test_drawn_columns_give_one_tree_by_every_route(n_columns, share, split_search):
    """One group of all columns changes nothing, and many threads keep to whole histograms."""
    rng = np.random.default_rng(n_columns)
    X, categories = random_table(rng, 1000, n_columns, "mostly zero")
    settings = EXACT_FIT | {"max_features": share, "split_search": split_search, "n_estimators": 3}
    y = noisy_target(rng, X, categories)
    fit = partial(gbdt.train, X, y, **settings, categorical_features=categories or None)
    assert_same_trees(fit(), fit(interaction_cst=[range(n_columns)], n_jobs=16))


@pytest.mark.parametrize("n_entries", [999, 1000])
def test_short_and_long_sparse_columns(n_entries):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 3)) * (rng.random((9000, 3)).argsort(axis=0) < n_entries)
    fit_and_check(X, noisy_target(rng, X), min_samples_leaf=20)


@pytest.mark.parametrize("n_rows", [7, 8, 9, 49, 2047, 2048, 3999, 4000, 4096, 4097, 8193])
def test_row_counts(n_rows):
    rng = np.random.default_rng(n_rows)
    X = np.column_stack([make(rng, n_rows) for make in KINDS.values()])
    y, weight = noisy_target(rng, X, [7, 8]), rng.uniform(0.5, 2, n_rows)
    settings = {"loss": "log_loss", "n_estimators": 2, "max_leaf_nodes": 4}
    fit_and_check(X, y > np.median(y), weight, [7, 8], **settings)


def test_three_classes_beyond_a_chunk_of_rows():
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(4100, 2)), rng.uniform(0.5, 2, 4100)
    y, rules = np.digitize(X[:, 0] + rng.normal(size=4100), [-1, 1]), TEXTBOOK | {"max_depth": 2}
    model = gbdt.train(X, y, sample_weight=weight, loss="log_loss", n_estimators=2, **rules)
    raw = np.tile(model.baseline, (len(y), 1))
    for trees in (tree_nodes(model)[:3], tree_nodes(model)[3:]):
        for k, (nodes, share) in enumerate(zip(trees, softmax(raw, axis=1).T, strict=True)):
            grad, hess = share - (y == k), 3 / 2 * share * (1 - share)
            raw[:, k] += check_tree(nodes, X, grad, hess, weight, rules)
    assert_array_equal(model.predict_raw(X), raw)


@pytest.mark.parametrize(("n_rows", "n_columns"), [(2**18, 14), (2**20 + 1, 2)])
def test_very_tall_tables(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(n_rows, n_columns)).astype(float)
    X[:, 0], X[:, 1] = 1 + rng.permutation(n_rows) * 2.0**-52, rng.integers(3, size=n_rows)
    assert_finds_cuts(X, range(n_columns), n_jobs=3)


@pytest.mark.parametrize("n_rows", [255, 256, 265, 2**16 - 1, 2**16, 2**16 + 9, 2**24 + 9])
def test_each_width_of_row_number(n_rows, monkeypatch):
    """The cut lies inside a bin, among the table's last rows."""
    monkeypatch.setattr(binning, "MOST_BINS", 7)
    x, n_values = np.zeros(n_rows, np.float32), min(n_rows, 2**21 + 9)
    x[-n_values:] = np.roll(np.arange(n_values), n_values // 2) + 1
    y = x > x[-5]
    model = gbdt.train(x[:, None], y, **EXACT_FIT | {"max_depth": 1, "loss": "squared_error"})
    assert model.trees.nodes["threshold"][0] == x[-5] + 0.5


@pytest.mark.parametrize("most_bins", [255, 256, 510, 511, 2500])
def test_coarse_codes_give_the_same_trees(most_bins, monkeypatch):
    rng = np.random.default_rng(most_bins)
    X = np.column_stack([make(rng, 3000) for make in KINDS.values()] + [rng.normal(size=3000)])
    X[:, -1] = with_gaps(rng, X[:, -1] * (rng.random(3000) < 0.7))
    y = noisy_target(rng, X, [7, 8]) + np.nan_to_num(X[:, -1], nan=9)
    sampled = {"n_estimators": 3, "subsample": 0.5, "max_leaf_nodes": 200, "learning_rate": 0.3}
    fit = partial(gbdt.train, X, y, categorical_features=[7, 8], **EXACT_FIT | sampled)
    expected = fit()
    monkeypatch.setattr(binning, "LARGE_TABLE_VALUES", X.size)
    monkeypatch.setattr(binning, "BINS_PER_ROOT", 100)
    monkeypatch.setattr(binning, "MOST_BINS", most_bins)
    assert_same_trees(fit(), expected)
    fit_and_check(X, y, None, [7, 8], max_leaf_nodes=20)


@pytest.mark.parametrize("n_columns", [*range(1, 18), 20, 23, 26, 29, 31, 32])
def test_each_width_of_block(n_columns):
    n_rows = 50_001 if n_columns > 16 else 500  # Only tall tables get blocks wider than 16.
    X = np.random.default_rng(0).integers(35, size=(n_rows, n_columns)).astype(np.float32)
    assert_finds_cuts(X, range(n_columns))


@pytest.mark.parametrize("n_leaves", [255, 256, 257])
def test_leaf_numbers_beyond_a_byte(n_leaves):
    rng = np.random.default_rng(n_leaves)
    X = np.column_stack([KINDS[kind](rng, 1200) for kind in ("continuous", "mostly zero")])
    model = fit_and_check(X, rng.normal(size=1200) + 9 * X[:, 0], max_leaf_nodes=n_leaves)
    assert len(model.trees.nodes) == 2 * n_leaves - 1


@pytest.mark.parametrize("n_leaves", [255, 256, 257])
def test_rows_left_out_of_a_tree_belong_to_no_leaf(n_leaves):
    """Each round must halve every row's error, whether or not the row was drawn."""
    y = np.tile(np.arange(n_leaves) - (n_leaves - 1) / 2, 40)
    settings = TEXTBOOK | {"max_leaf_nodes": n_leaves, "subsample": 0.7}
    model = gbdt.train(y[:, None], y, n_estimators=3, **settings)
    assert_allclose(model.predict(y[:, None]), y * 7 / 8, atol=1e-8)


def test_leaf_numbers_beyond_16_bits():
    y = np.random.default_rng(0).permutation(70_000) * 1.0
    X, settings = y[:, None], EXACT_FIT | {"max_leaf_nodes": None}
    model = gbdt.train(X, y, **settings | {"n_estimators": 2, "learning_rate": 0.5})
    assert_allclose(model.predict(X), y - (y - y.mean()) / 4, atol=1e-4)
    assert len(np.unique(model.apply(X)[:, 0])) == len(y)


@pytest.mark.parametrize("n_values", [65_000, 65_001, 70_000])
def test_bins_up_to_16_bits(n_values):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.permutation(70_000) % n_values - 9.0 for _ in range(3)])
    X[:, 2] = X[:, 2] > 30_000
    # Beyond the limit some neighbours share a bin, but none near the top, where bins are narrowest.
    y = (X[:, :2] > n_values - 300) @ [1.0, 2.0] + X[:, 2]
    model = gbdt.train(X, y, split_search="histogram", max_bins=65_000, **EXACT_FIT)
    assert_allclose(model.predict(X), y, atol=1e-9)


@pytest.mark.parametrize("n_levels", [65_000, 65_001, 70_000])
def test_levels_beyond_16_bits(n_levels):
    rng = np.random.default_rng(0)
    level = rng.permutation(np.append(np.repeat(np.arange(n_levels), 2), [n_levels] * 99))
    X = np.column_stack([np.where(level < n_levels, level, np.nan), rng.random(len(level)) < 0.5])
    y = rng.normal(size=n_levels + 1)[level] + X[:, 1] / 9
    model = fit_and_check(X, y, None, [0], max_depth=2)
    assert model.trees.nodes["column"][0] == 0
    assert_serves_as_it_walks(model, X[np.argsort(level)[-5000:]])


@pytest.mark.parametrize("n_jobs", [1, 2, 7])
def test_flags_beside_more_than_16_bits_of_dense_and_sparse_bins(n_jobs):
    rng, n = np.random.default_rng(0), 10_000
    amounts = (rng.random((n, 600)) < 0.1) * rng.exponential(size=(n, 600))
    X = np.column_stack([rng.integers(2, size=(n, 60)), rng.normal(size=(n, 160)), amounts])
    assert_finds_cuts(X, [*range(60), *range(60, 820, 40)], n_jobs=n_jobs)


def test_flags_beside_more_than_16_bits_of_sparse_bins():
    rng, n = np.random.default_rng(0), 4000
    amounts = (rng.random((n, 1400)) < 0.1) * rng.exponential(size=(n, 1400))
    X = np.column_stack([rng.normal(size=n), rng.integers(2, size=(n, 2)), amounts])
    y = X[:, 1:3] @ [5.0, 3.0] + rng.normal(size=n)
    fit_and_check(X, y, max_depth=2)


def test_word_counts_in_more_than_16_bits_of_columns():
    rng, n, length, n_words = np.random.default_rng(0), 4000, 150, 100_000
    words = n_words - np.exp(rng.uniform(0, np.log(n_words), n * length)).astype(int)
    X = sparse.csr_array((np.ones(n * length), (np.repeat(np.arange(n), length), words)))
    y = (X[:, [n_words - 20, n_words - 50, n_words - 300]].toarray() > 0) @ [4.0, 2.0, 1.0]
    for n_jobs in (1, 3):
        model = gbdt.train(X, y, **EXACT_FIT | {"n_jobs": n_jobs})
        assert_allclose(model.predict(X), y, atol=1e-9)
    explained = model.shap_values(X[:33])
    assert_allclose(explained.sum(axis=1) + model.expected_value, y[:33], atol=1e-9)
    assert (n_words - np.flatnonzero(explained.any(axis=0))).tolist() == [300, 50, 20]


def walk(model, X):
    """Each row's leaf in each tree."""
    X, leaves = number_levels(model, X), np.zeros((len(model.trees), len(X)), int)
    for places, nodes in zip(leaves, tree_nodes(model), strict=True):
        for index in np.flatnonzero(nodes["column"] >= 0):
            node, rows = nodes[index], np.flatnonzero(places == index)
            left = node_sends_left(node, X[rows, node["column"]], model.trees.levels)
            places[rows] = node["left"] + ~left
    return leaves.T


def assert_serves_as_it_walks(model, X):
    """Return the raw predictions, which batches of each size and SHAP values must agree with."""
    leaves = walk(model, X)
    raw = model.baseline + model.trees.nodes["value"][model.trees.starts[:-1] + leaves].sum(axis=1)
    for container in (np.asarray, sparse.csr_array):
        for n in (1, 19, 20, 257, len(X)):
            assert_array_equal(model.apply(container(X[:n])), leaves[:n])
            assert_allclose(model.predict_raw(container(X[:n])), raw[:n], atol=1e-11)
        explained = model.shap_values(container(X[:33])).sum(axis=1) + model.expected_value
        assert_allclose(explained, raw[:33], atol=1e-11)
    return raw


@pytest.mark.parametrize(("n_columns", "container"), [(4, np.asarray), (400, sparse.csr_array)])
def test_many_trees_serve_and_validate_as_they_walk(n_columns, container):
    rng = np.random.default_rng(2)
    X, categories = random_table(rng, 4200, n_columns)
    X[:, 0], categories = skewed_levels(rng, len(X)), sorted({0, *categories})
    y = noisy_target(rng, X, categories)
    fitted = slice(600)
    for j in categories:
        X[~np.isin(X[:, j], X[fitted, j]), j] = np.nan
    model = gbdt.train(
        container(X[fitted]),
        y[fitted],
        eval_set=(container(X), y),
        eval_metric="rmse",
        categorical_features=categories,
        n_estimators=260,
        learning_rate=0.05,
        max_leaf_nodes=10,
        max_features=0.3,
        n_jobs=2,
    )
    error = np.sqrt(np.mean((assert_serves_as_it_walks(model, X) - y) ** 2))
    assert model.history["validation_rmse"][-1] == pytest.approx(error, rel=1e-12)
