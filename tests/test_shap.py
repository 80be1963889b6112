from itertools import combinations
from math import factorial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_trees import CATEGORY_COLUMN, N_COLUMNS, N_LEVELS, random_rows, random_tree

import gbdt
from gbdt.data.schema import Schema
from gbdt.data.table import DenseTable
from gbdt.model.explain import explain
from gbdt.model.trees import Trees


def model_of(trees, n_columns=N_COLUMNS, n_outputs=1, categories=None, **settings):
    X = np.zeros((N_LEVELS, n_columns)) + np.arange(N_LEVELS)[:, None]
    return gbdt.Model(
        schema=Schema.learn(X, categorical_features=categories)[0],
        trees=Trees.join(trees),
        baseline=np.arange(n_outputs) + 0.5,
        link="identity",
        trees_per_round=1,
        parameters={},
        history={},
        **settings,
    )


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
