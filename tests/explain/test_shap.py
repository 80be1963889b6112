import pickle
from itertools import combinations
from math import factorial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_trees import CATEGORY_COLUMN, model_of, random_rows, random_tree

from gbdt.explain.values import explain
from gbdt.table.table import DenseTable
from gbdt.trees import NODE, Tree


def worth(tree, X, known, position=0):
    """Each row's mean value, following the known columns and averaging over the others."""
    node = tree.nodes[position]
    if node["column"] < 0:
        return np.full(len(X), node["value"])
    x = X[:, node["column"]]
    if node["column"] not in known:
        weights = tree.nodes["weight"][node["left"] :][:2]
        left = weights[0] / weights.sum() if weights.any() else 0.5
    elif node["n_levels"]:
        listed = np.isin(x, tree.levels[node["first_level"] :][: node["n_levels"]])
        left = listed != node["missing_left"]
    else:
        left = np.where(np.isnan(x), node["missing_left"], x <= node["threshold"])
    below = [worth(tree, X, known, node["left"] + side) for side in (0, 1)]
    return left * below[0] + (1 - left) * below[1]


def brute_force(tree, X):
    """The mean, the Shapley values and the interactions, from their definitions."""
    n = X.shape[1]
    subsets = [frozenset(s) for size in range(n + 1) for s in combinations(range(n), size)]
    v = {known: worth(tree, X, known) for known in subsets}
    values, pairs = np.zeros((len(X), n)), np.zeros((len(X), n, n))
    for s in subsets:
        for i in set(range(n)) - s:
            gain = v[s | {i}] - v[s]
            values[:, i] += gain * factorial(len(s)) * factorial(n - len(s) - 1) / factorial(n)
            for j in set(range(n)) - s - {i}:
                weight = factorial(len(s)) * factorial(n - len(s) - 2) / factorial(n - 1) / 2
                pairs[:, i, j] += weight * (v[s | {i, j}] - v[s | {j}] - gain)
    pairs[:, range(n), range(n)] = values - pairs.sum(axis=2)
    return v[frozenset()][0], values, pairs


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("empty_share", [0, 0.4])
def test_matches_the_definition(seed, empty_share):
    rng = np.random.default_rng(seed)
    trees = [random_tree(rng, size, output) for output, size in enumerate([1, 2, 7, 40])]
    for tree in trees:
        tree.nodes["weight"] *= rng.random(len(tree.nodes)) >= empty_share
    model, X = model_of(trees, n_outputs=4, categories=[CATEGORY_COLUMN]), random_rows(rng, 37)
    means, values, pairs = zip(*(brute_force(tree, X) for tree in trees), strict=True)
    table = DenseTable(X.T, len(X))

    assert_allclose(model.expected_value, model.baseline + means, atol=1e-13)
    for wants_pairs, expected in [(False, values), (True, pairs)]:
        found = explain(model, model._explainer, table, pairs=wants_pairs)
        assert_allclose(found, np.stack(expected, axis=-1), atol=1e-13)


@pytest.mark.parametrize("method", ["shap_values", "shap_interaction_values"])
def test_a_row_gets_the_same_bits_however_it_arrives(method):
    sparse = pytest.importorskip("scipy.sparse")
    rng = np.random.default_rng(0)
    model = model_of([random_tree(rng, 300) for _ in range(30)], categories=[CATEGORY_COLUMN])
    X, explain_rows = random_rows(rng, 150), getattr(model, method)
    whole = explain_rows(X)
    assert_array_equal(explain_rows(X[77:78]), whole[77:78])
    assert_array_equal(explain_rows(X[5:]), whole[5:])
    assert_array_equal(explain_rows(sparse.csr_array(X)), whole)
    assert explain_rows(X[:0]).shape == (0, *whole.shape[1:])
    restored = pickle.loads(pickle.dumps(model))
    restored.n_jobs = 1
    assert_array_equal(getattr(restored, method)(X), whole)


@pytest.mark.parametrize("n_trees", [0, 3])
def test_values_add_up_to_the_prediction_less_its_offset(n_trees):
    rng = np.random.default_rng(1)
    trees = [random_tree(rng, 9, categories=False) for _ in range(n_trees)]
    model, X, offset = model_of(trees, needs_offset=True), random_rows(rng, 9), rng.normal(size=9)
    values = model.shap_values(X, offset=offset)
    total = values.sum(axis=1) + model.expected_value + offset
    assert_allclose(total, model.predict_raw(X, offset=offset), atol=1e-13)
    assert_array_equal(model.shap_values(X), values)


@pytest.mark.parametrize("depth", [41, 300])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.999])
def test_a_long_path_of_like_columns_shares_its_leaf_evenly(depth, share):
    nodes = np.zeros(2 * depth + 1, NODE)
    nodes["column"], nodes["weight"], nodes["value"][-1] = -1, 1 - share, 1
    nodes["weight"][::2] = share
    chain = nodes[:-1:2]
    chain["column"], chain["left"] = range(depth), range(1, 2 * depth, 2)
    model = model_of([Tree(nodes, np.empty(0, np.int32), 0)], depth)
    values = model.shap_values([[1.0] * depth, [-1.0] * depth])
    assert_allclose(values[0], (1 - share**depth) / depth, rtol=1e-9)
    assert_allclose(values[1], -(share**depth) / depth, atol=1e-14)


def test_a_tree_of_50_000_leaves_adds_up():
    rng = np.random.default_rng(2)
    model, X = model_of([random_tree(rng, 50_000, categories=False)]), random_rows(rng, 8)
    total = model.shap_values(X).sum(axis=1) + model.expected_value
    assert_allclose(total, model.predict_raw(X), atol=1e-11)


def from_lightgbm(root):
    queue, nodes = [root], []
    for node in queue:
        if "leaf_value" in node:
            nodes.append((0, node["leaf_value"], node["leaf_count"], 0, -1, 0, 0, 0, 0))
            continue
        way = (node["split_feature"], len(queue), node["default_left"])
        nodes.append((node["threshold"], 0, node["internal_count"], 0, *way, 0, 0))
        queue += [node["left_child"], node["right_child"]]
    return Tree(np.array(nodes, NODE), np.empty(0, np.int32), 0)


def test_matches_lightgbm():
    lightgbm = pytest.importorskip("lightgbm")
    rng = np.random.default_rng(3)
    X = rng.normal(size=(600, 12))
    y = X[:, :6].prod(axis=1) + X.sum(axis=1)
    X[rng.random(X.shape) < 0.1] = np.nan
    parameters = {"min_data_in_leaf": 3, "num_threads": 1, "verbosity": -1}
    theirs = lightgbm.train(parameters, lightgbm.Dataset(X, y), 10)
    trees = [from_lightgbm(tree["tree_structure"]) for tree in theirs.dump_model()["tree_info"]]
    model, expected = model_of(trees, 12), theirs.predict(X, pred_contrib=True)
    assert_allclose(model.shap_values(X), expected[:, :-1], atol=1e-12)
    assert_allclose(model.expected_value - model.baseline, expected[0, -1], atol=1e-12)
