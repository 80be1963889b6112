"""Random trees and rows, and the plain Python walk that predictions are compared with."""

import math

import numpy as np

from gbdt.model.model import Model
from gbdt.schema.schema import Schema
from gbdt.trees import NODE, Tree, Trees

# Rows and thresholds are drawn from these, so rows often sit on a threshold or right beside it.
EDGES = np.array(
    [
        *(-np.inf, -1e300, -1.0, -1e-300, -0.0, 0.0, 5e-324, 0.1, float(np.float32(0.1))),
        *(1.0, np.nextafter(1.0, 2), 1700000000.0, 1700000001.0, 1e300, np.inf),
    ]
)
N_COLUMNS, CATEGORY_COLUMN, N_LEVELS = 6, 2, 120


def random_tree(rng, n_leaves, output=0, categories=True):
    nodes, levels, leaves = np.zeros(2 * n_leaves - 1, NODE), [], [0]
    nodes["column"], nodes["weight"] = -1, rng.uniform(1, 9, len(nodes))
    for left in range(1, len(nodes), 2):
        node = nodes[leaves.pop(rng.integers(len(leaves)))]
        leaves += [left, left + 1]
        node["column"] = rng.integers(N_COLUMNS - 1)  # The last column stays unused.
        node["left"], node["missing_left"], node["gain"] = left, rng.integers(2), rng.random()
        if categories and node["column"] == CATEGORY_COLUMN:
            node["first_level"], node["n_levels"] = len(levels), rng.choice([1, 2, 20, 70])
            levels += sorted(rng.choice(N_LEVELS, node["n_levels"], replace=False))
        else:
            node["threshold"] = rng.choice(EDGES) if rng.random() < 0.5 else rng.normal()
    nodes["value"][leaves] = rng.normal(size=n_leaves)
    return Tree(nodes, np.array(levels, np.int32), output)


def random_rows(rng, n_rows, dtype=np.float64):
    shape = (n_rows, N_COLUMNS)
    X = np.where(rng.random(shape) < 0.5, rng.choice(EDGES, shape), rng.normal(size=shape))
    X[:, CATEGORY_COLUMN] = rng.integers(N_LEVELS, size=n_rows)
    X[rng.random(shape) < 0.1] = np.nan
    X[rng.random(shape) < 0.2] = 0
    with np.errstate(over="ignore"):
        return X.astype(dtype)


def random_model(rng, n_rounds=5, n_outputs=1, **settings):
    """A model of numeric columns, and its trees."""
    trees = [random_tree(rng, 8, t % n_outputs, False) for t in range(n_rounds * n_outputs)]
    defaults = {
        "schema": Schema.learn(np.zeros((1, N_COLUMNS)))[0],
        "trees": Trees.join(trees),
        "baseline": rng.normal(size=n_outputs),
        "link": "identity",
        "trees_per_round": n_outputs,
        "parameters": {},
        "history": {},
    }
    return Model(**defaults | settings), trees


def find_leaves(tree, X):
    nodes = [dict(zip(NODE.names, node, strict=True)) for node in tree.nodes.tolist()]
    levels, leaves = tree.levels.tolist(), []
    for row in X.tolist():
        position = 0
        while (node := nodes[position])["column"] >= 0:
            x = row[node["column"]]
            if math.isnan(x):
                goes_left = node["missing_left"]
            elif node["n_levels"]:
                is_listed = x in levels[node["first_level"] :][: node["n_levels"]]
                goes_left = is_listed != node["missing_left"]
            else:
                goes_left = x <= node["threshold"]
            position = node["left"] + (not goes_left)
        leaves.append(position)
    return np.array(leaves, int)


def sum_trees(trees, X, start):
    """``start``, one number for each output or for each row and output, plus the trees."""
    raw = np.zeros((len(X), np.shape(start)[-1])) + start
    for tree in trees:
        raw[:, tree.output] += tree.nodes["value"][find_leaves(tree, X)]
    return raw


def model_of(trees, n_columns=N_COLUMNS, n_outputs=1, categories=None, **settings):
    X = np.zeros((N_LEVELS, n_columns)) + np.arange(N_LEVELS)[:, None]
    return Model(
        schema=Schema.learn(X, categorical_features=categories)[0],
        trees=Trees.join(trees),
        baseline=np.arange(n_outputs) + 0.5,
        link="identity",
        trees_per_round=1,
        parameters={},
        history={},
        **settings,
    )
