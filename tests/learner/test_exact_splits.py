"""Split search against brute force, and the settings that must never change a model."""

import os
import subprocess
import sys
from importlib.util import find_spec
from itertools import product

import numpy as np
import pytest
from oracle import TEXTBOOK, assert_same_trees, check_model, gains, tree_nodes
from scipy import sparse

import gbdt
from gbdt.binning import binning
from gbdt.runtime.cpu import supported_levels

COLUMNS = {
    "smooth": lambda rng, n: rng.normal(size=n),
    "float32": lambda rng, n: rng.normal(size=n).astype(np.float32),
    "ties": lambda rng, n: rng.integers(-30, 30, n) / 4,
    "few values": lambda rng, n: rng.integers(3, size=n),
    "missing": lambda rng, n: np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)),
    "infinite": lambda rng, n: (
        rng.normal(size=n) + rng.choice([0, 0, 0, np.inf, -np.inf, np.nan], n)
    ),
    "signed zeros": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.6),
    "mostly zero": lambda rng, n: rng.normal(size=n) * rng.choice([0] * 20 + [1, 1, np.nan], n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n) ** 9,
    "low bits": lambda rng, n: rng.choice([-1, 1], n) * (1 + rng.integers(300, size=n) * 2.0**-52),
}
RULES = {
    "plain": {},
    "l1": {"l1_regularization": 2.0},
    "l2": {"l2_regularization": 30.0},
    "l1 and l2": {"l1_regularization": 0.7, "l2_regularization": 3.0},
    "min rows": {"min_samples_leaf": 37},
    "min hessian": {"min_child_weight": 11.3},
    "min gain": {"min_split_gain": 6.0, "max_leaf_nodes": None},
    "depth": {"max_depth": 3, "max_leaf_nodes": None},
    "depth and leaves": {"max_depth": 4, "max_leaf_nodes": 7},
    "gradient": {"criterion": "gradient", "l2_regularization": 1.0, "l1_regularization": 0.1},
}


def make_data(seed, kinds=tuple(COLUMNS), n=600, loss="squared_error"):
    """The target has a step, a narrow spike that fits inside one bin, and heavy-tailed noise."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([COLUMNS[kind](rng, n) for kind in kinds])
    ranks = X.argsort(axis=0, kind="stable").argsort(axis=0) / n
    y = rng.standard_t(2.5, n)
    for rank in ranks.T:
        y += rng.normal() * (rank > rng.random())
        y += 6 * rng.normal() * (np.abs(rank - rng.random()) < 0.005)
    weight = [None, rng.lognormal(size=n), rng.integers(1, 5, n).astype(float)][seed % 3]
    return X, (y > np.median(y)).astype(float) if loss == "log_loss" else y, weight


def assert_matches_brute_force(X, y, weight, loss="squared_error", n_estimators=3, **rules):
    rules = TEXTBOOK | rules
    model = gbdt.train(X, y, sample_weight=weight, loss=loss, n_estimators=n_estimators, **rules)
    assert len(model.trees) == n_estimators
    np.testing.assert_array_equal(model.predict_raw(X), check_model(model, X, y, weight, rules))


@pytest.fixture(params=[0.25, 1.5], ids=["wide bins", "narrow bins"])
def _few_bins(request, monkeypatch):
    monkeypatch.setattr(binning, "BINS_PER_ROOT", request.param)


@pytest.mark.usefixtures("_few_bins")
class TestAgainstBruteForce:
    @pytest.mark.parametrize("seed", range(3))
    @pytest.mark.parametrize("kind", COLUMNS)
    def test_each_kind_of_column(self, kind, seed):
        assert_matches_brute_force(*make_data(seed, [kind] * 3))

    @pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
    @pytest.mark.parametrize(("seed", "name"), list(enumerate(RULES)))
    def test_each_rule(self, seed, name, loss):
        assert_matches_brute_force(*make_data(seed, loss=loss), loss, **RULES[name])

    def test_a_tree_without_limits(self):
        assert_matches_brute_force(*make_data(1, n=90), n_estimators=1, max_leaf_nodes=None)

    def test_late_rounds(self):
        data = make_data(0, ["smooth", "missing"], loss="log_loss")
        assert_matches_brute_force(*data, "log_loss", 25, l2_regularization=1.0, max_leaf_nodes=6)

    def test_many_rows_on_several_threads(self):
        data = make_data(1, ["smooth", "missing", "mostly zero"], n=20_000)
        assert_matches_brute_force(*data, n_estimators=1, n_jobs=3)

    def test_ties_go_to_the_lowest_column_then_the_lowest_threshold(self):
        x = np.arange(400.0)
        y = np.where((x < 53) | (x >= 347), 1.0, 0.0)
        rules = TEXTBOOK | {"max_depth": 1}
        model = gbdt.train(np.column_stack([0 * x, -x, x, x]), y, n_estimators=1, **rules)
        assert model.trees.nodes[["column", "threshold"]][0].tolist() == (1, -346.5)


@pytest.fixture(scope="module", params=["squared_error", "log_loss", "huber"])
def large_fit(request):
    X, y, weight = make_data(len(request.param), n=24_000, loss=request.param)
    settings = {"loss": request.param, "n_estimators": 4, "sample_weight": weight, "n_jobs": 1}
    if request.param == "huber":
        settings |= {"subsample": 0.8, "max_features": 0.7}

    def fit(container=np.asarray, **changes):
        return gbdt.train(container(X), y, **settings | changes)

    return fit, fit()


@pytest.mark.parametrize("bins_per_root", [0.02, 0.3, 12])
def test_bin_count_never_changes_the_model(large_fit, bins_per_root, monkeypatch):
    fit, expected = large_fit
    monkeypatch.setattr(binning, "BINS_PER_ROOT", bins_per_root)
    assert_same_trees(fit(), expected)


@pytest.mark.parametrize("n_jobs", [2, 3, 7])
def test_thread_count_never_changes_the_model(large_fit, n_jobs):
    fit, expected = large_fit
    assert_same_trees(fit(n_jobs=n_jobs), expected)


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix, np.asfortranarray])
def test_storage_never_changes_the_model(large_fit, container):
    fit, expected = large_fit
    assert_same_trees(fit(container), expected)


def test_recorded_gain_is_in_the_unit_of_min_split_gain():
    X, y, weight = make_data(1)
    settings = TEXTBOOK | {"n_estimators": 1, "max_depth": 1, "sample_weight": 10 * weight}
    gain = gbdt.train(X, y, **settings).trees.nodes["gain"][0]
    for factor, n_nodes in [(0.99, 3), (1.01, 1)]:
        model = gbdt.train(X, y, **settings | {"min_split_gain": factor * gain})
        assert len(model.trees.nodes) == n_nodes


FIT_IN_CHILD = """
import sys, numpy as np, gbdt
X, y = np.load(sys.argv[1]).values()
gbdt.train(X, y, loss="log_loss", n_estimators=5, subsample=0.8).save(sys.argv[2])
gbdt.train(X, np.arange(len(y)) % 2 + y, loss="log_loss", n_estimators=5).save(sys.argv[3])
"""


@pytest.mark.parametrize(
    "level", [level for level in supported_levels() if find_spec(f"gbdt._splitter_{level}")]
)
def test_cpu_level_never_changes_the_model(level, tmp_path):
    X, y, _ = make_data(0, n=3000, loss="log_loss")
    paths = [tmp_path / name for name in ("data.npz", "two.json", "three.json")]
    np.savez(paths[0], X, y)
    command = [sys.executable, "-P", "-c", FIT_IN_CHILD, *paths]
    subprocess.run(command, env=os.environ | {"GBDT_CPU_LEVEL": level}, check=True)
    two = gbdt.train(X, y, loss="log_loss", n_estimators=5, subsample=0.8)
    three = gbdt.train(X, np.arange(len(y)) % 2 + y, loss="log_loss", n_estimators=5)
    assert_same_trees(gbdt.load(paths[1]), two)
    assert_same_trees(gbdt.load(paths[2]), three)


@pytest.mark.parametrize("seed", range(3))
def test_histogram_search_is_exact_with_a_bin_for_each_value(seed):
    X, y, weight = make_data(seed)
    settings = {"n_estimators": 4, "sample_weight": weight}
    model = gbdt.train(X, y, split_search="histogram", max_bins=5000, **settings)
    assert_same_trees(model, gbdt.train(X, y, **settings))


@pytest.mark.parametrize("kind", ["smooth", "ties", "missing", "infinite", "mostly zero"])
def test_histogram_search_takes_the_best_bin_edge(kind):
    X, y, weight = make_data(1, [kind] * 3)
    search = {"split_search": "histogram", "max_bins": 8}
    # A full tree on one column's ranks cuts at each of its bin edges.
    usable = []
    for x in X.T:
        rules = TEXTBOOK | search | {"max_leaf_nodes": None}
        nodes = gbdt.train(x[:, None], x.argsort().argsort(), n_estimators=1, **rules).trees.nodes
        usable.append(np.unique(nodes["threshold"][nodes["column"] == 0]))
        assert 2 <= len(usable[-1]) <= 8 + 2
    model = gbdt.train(X, y, sample_weight=weight, n_estimators=3, **TEXTBOOK, **search)
    check_model(model, X, y, weight, TEXTBOOK, usable)


@pytest.mark.parametrize("seed", range(12))
def test_category_splits_match_exhaustive_subsets(seed):
    rng = np.random.default_rng(seed)
    n_levels = 3 + seed % 5
    level = rng.permutation(np.repeat(np.arange(n_levels), rng.integers(300, 600, n_levels)))
    y = rng.normal(size=n_levels)[level] + rng.normal(size=len(level))
    x = np.where((level == 0) & (seed % 2 == 1), np.nan, level * 7.0)[:, None]
    rules = TEXTBOOK | {"max_leaf_nodes": 3}
    model = gbdt.train(x, y, categorical_features=[0], n_estimators=1, **rules)
    (nodes,) = tree_nodes(model)
    sums = np.column_stack([np.bincount(level, v) for v in (y.mean() - y, None, None)])
    leaf_of_level = model.apply(x).ravel()[np.unique(level, return_index=True)[1]]

    def check(index):
        """Return the levels that reach a node."""
        if nodes["column"][index] < 0:
            return np.flatnonzero(leaf_of_level == index)
        left, right = check(nodes["left"][index]), check(nodes["left"][index] + 1)
        levels = np.append(left, right)
        subsets = np.array(list(product([0, 1], repeat=len(levels))))
        total = sums[levels].sum(axis=0)
        best = gains(subsets @ sums[levels], total, rules).max()
        assert nodes["gain"][index] == pytest.approx(best)
        assert gains(sums[left].sum(axis=0)[None], total, rules)[0] == pytest.approx(best)
        return levels

    assert len(nodes) == 5
    assert len(check(0)) == n_levels
