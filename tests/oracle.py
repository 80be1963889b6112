"""Brute-force tree growth in NumPy, sharing no code with the library.

Two cuts can be equally good, and rounding then decides between them. So `check_tree` searches
every open leaf at every step, requires the library's choice to be a best one, and follows it.
"""

from typing import NamedTuple

import numpy as np
import pytest

TEXTBOOK = {
    "learning_rate": 0.5,
    "criterion": "newton",
    "max_leaf_nodes": 12,
    "max_depth": None,
    "min_samples_leaf": 1,
    "min_child_weight": 0.0,
    "min_split_gain": 0.0,
    "l1_regularization": 0.0,
    "l2_regularization": 0.0,
    "subsample": 1.0,
    "max_features": 1.0,
    "early_stopping": False,
}


class Cut(NamedTuple):
    gain: float
    column: int
    threshold: float
    missing_left: bool


def tree_nodes(model):
    return np.split(model.trees.nodes, model.trees.starts[1:-1])


def assert_same_trees(model, other):
    for field in model.trees.nodes.dtype.names:
        np.testing.assert_array_equal(model.trees.nodes[field], other.trees.nodes[field], field)
    np.testing.assert_array_equal(model.trees.levels, other.trees.levels)
    np.testing.assert_array_equal(model.baseline, other.baseline)


def goes_left(x, threshold, missing_left):
    return np.where(np.isnan(x), bool(missing_left), x <= threshold)


def shrink(grad, rules):
    return np.sign(grad) * np.maximum(np.abs(grad) - rules["l1_regularization"], 0)


def score(sums, rules):
    return shrink(sums[..., 0], rules) ** 2 / (sums[..., 1] + rules["l2_regularization"])


def gains(left, total, rules):
    """Sums are (gradient, hessian, rows). A forbidden cut gains -inf."""
    least = np.minimum(left, total - left)
    allowed = (least[:, 2] >= rules["min_samples_leaf"]) & (
        least[:, 1] >= rules["min_child_weight"]
    )
    with np.errstate(all="ignore"):
        gain = score(left, rules) + score(total - left, rules) - score(total, rules)
    return np.where(allowed, gain, -np.inf).astype(float)


def midpoints(low, high):
    with np.errstate(invalid="ignore"):
        middle = low / 2 + high / 2
    return np.where((low <= middle) & (middle < high), middle, low)


def column_cuts(x, stats, rules, usable=None):
    """Every cut's gain, threshold and missing side. ``usable`` replaces the midpoints."""
    missing = np.isnan(x)
    order = np.argsort(x)[: (~missing).sum()]
    if usable is None:
        values = np.unique(x[~missing])
        usable = midpoints(values[:-1], values[1:])
    running = np.vstack([np.zeros(3), stats[order].cumsum(axis=0)])
    thresholds = np.append(usable, np.inf)
    left = running[np.searchsorted(x[order], thresholds, side="right")]
    sides = np.zeros(len(thresholds), bool)
    if missing.any():
        left = np.vstack([left, left + stats[missing].sum(axis=0)])
        thresholds, sides = np.tile(thresholds, 2), np.append(sides, ~sides)
    return gains(left, stats.sum(axis=0), rules), thresholds, sides


def best_cuts(X, stats, rules, tolerance, usable=None):
    """The cuts within ``tolerance`` of the best, in the order of the tie rule."""
    columns = [column_cuts(x, stats, rules, usable and usable[j]) for j, x in enumerate(X.T)]
    top = max(gain.max() for gain, _, _ in columns)
    if top <= rules["min_split_gain"]:
        return []
    cuts = [
        Cut(gain[i], j, thresholds[i], sides[i])
        for j, (gain, thresholds, sides) in enumerate(columns)
        for i in np.flatnonzero(gain >= top - tolerance)
    ]
    return sorted(cuts, key=lambda cut: cut[1:])


def check_split(node, cuts, X, stats, weight, tolerance, is_exact):
    """Return which of the node's rows go left."""
    assert cuts, "The library split a leaf that has no allowed cut."
    assert node["gain"] == pytest.approx(max(cut.gain for cut in cuts), abs=tolerance, rel=0)
    x = X[:, node["column"]]
    left = goes_left(x, node["threshold"], node["missing_left"])

    def is_certain_tie(cut):
        """Cuts that part the same multisets of gradients tie, whatever the rounding."""
        other = goes_left(X[:, cut.column], cut.threshold, cut.missing_left)
        ours = sorted(stats[left].tolist())
        return ours in (sorted(stats[other].tolist()), sorted(stats[~other].tolist()))

    first = next(filter(is_certain_tie, cuts), None)
    assert first is not None, f"{node} is none of {cuts}"
    assert node["column"] == first.column
    if is_exact:
        assert node["threshold"] == first.threshold
    lead = weight[left].sum() - weight[~left].sum()
    if np.isnan(x).any():
        assert not is_exact or node["missing_left"] == first.missing_left
    elif abs(lead) > 1e-9:
        assert node["missing_left"] == (lead > 0)
    return left


def check_tree(nodes, X, grad, hess, weight, rules, usable=None):
    """Check each split, their order and each leaf. Return what the tree adds to each row."""
    curvature = hess if rules["criterion"] == "newton" else np.ones_like(hess)
    stats = np.column_stack([grad * weight, curvature * weight, np.ones_like(grad)])
    stats = stats.astype(np.longdouble)
    tolerance = 1e-11 * float((weight * grad**2 / curvature).sum())

    def open_leaf(rows, depth):
        if depth == rules["max_depth"]:
            return rows, depth, []
        return rows, depth, best_cuts(X[rows], stats[rows], rules, tolerance, usable)

    # Bring the recorded weights and gains to the unit of the caller's weights.
    nodes, unit = nodes.copy(), weight.sum() / nodes["weight"][0]
    nodes["weight"] *= unit
    nodes["gain"] *= unit
    leaves, regret = {0: open_leaf(np.arange(len(X)), 0)}, 0.0
    splits = np.flatnonzero(nodes["column"] >= 0)
    for index in splits[np.argsort(nodes["left"][splits])]:
        node = nodes[index]
        top = max((cut.gain for _, _, cuts in leaves.values() for cut in cuts), default=0)
        regret = max(regret, top - node["gain"])
        rows, depth, cuts = leaves.pop(index)
        left = check_split(node, cuts, X[rows], stats[rows], weight[rows], tolerance, not usable)
        assert node["weight"] == pytest.approx(weight[rows].sum())
        leaves[node["left"]] = open_leaf(rows[left], depth + 1)
        leaves[node["left"] + 1] = open_leaf(rows[~left], depth + 1)

    assert len(leaves) <= (rules["max_leaf_nodes"] or len(X))
    # Order matters only if the leaf limit left a split undone.
    if any(cut.gain > 2 * tolerance for _, _, cuts in leaves.values() for cut in cuts):
        assert len(leaves) == rules["max_leaf_nodes"]
        assert regret <= tolerance

    added = np.empty(len(X))
    for index, (rows, _, _) in leaves.items():
        step = -shrink(grad[rows] @ weight[rows], rules) / (
            hess[rows] @ weight[rows] + rules["l2_regularization"]
        )
        expected = pytest.approx(rules["learning_rate"] * step, rel=1e-8, abs=1e-9)
        assert nodes["value"][index] == expected
        added[rows] = nodes["value"][index]
    return added


def check_model(model, X, y, weight, rules, usable=None):
    """Check every round of a model of squared error or binary log loss. Return its raw scores."""
    X, raw = X.astype(np.float64), np.full(len(y), model.baseline[0])
    weight = np.ones(len(y)) if weight is None else weight
    for nodes in tree_nodes(model):
        grad, hess = raw - y, np.ones(len(y))
        if model.classes is not None:
            share = 1 / (1 + np.exp(-raw))
            grad, hess = share - y, share * (1 - share)
        raw = raw + check_tree(nodes, X, grad, hess, weight, rules, usable)
    return raw
