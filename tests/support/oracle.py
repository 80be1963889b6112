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
# How category splits are regularised: see docs/how-it-works.md.
LEAST_LEVEL_ROWS, PRIOR_ROWS, LUCK_PER_LEVEL, CHANCE_ROWS = 15, 10, 1.5, 2048


class Cut(NamedTuple):
    gain: float  # Of a category, after the discount for luck.
    column: int
    threshold: float  # Of a category, the place in the order of its levels.
    missing_left: bool
    left_rows: np.ndarray | None = None  # Only for a category.

    def sends_left(self, X):
        if self.left_rows is not None:
            return self.left_rows
        return goes_left(X[:, self.column], self.threshold, self.missing_left)


class Categories(NamedTuple):
    """What one tree's category splits depend on."""

    columns: list[int]
    listed: np.ndarray  # The model's array of listed levels.
    least_rows: int
    prior: float
    luck_per_level: float


NO_CATEGORIES = Categories([], np.empty(0), 0, 0, 0)


def tree_nodes(model):
    return np.split(model.trees.nodes, model.trees.starts[1:-1])


def assert_same_trees(model, other):
    for field in model.trees.nodes.dtype.names:
        np.testing.assert_array_equal(model.trees.nodes[field], other.trees.nodes[field], field)
    np.testing.assert_array_equal(model.trees.levels, other.trees.levels)
    np.testing.assert_array_equal(model.baseline, other.baseline)


def goes_left(x, threshold, missing_left):
    return np.where(np.isnan(x), bool(missing_left), x <= threshold)


def node_sends_left(node, x, listed):
    if not node["n_levels"]:
        return goes_left(x, node["threshold"], node["missing_left"])
    return np.isin(x, listed[node["first_level"] :][: node["n_levels"]]) != node["missing_left"]


def shrink(grad, rules):
    return np.sign(grad) * np.maximum(np.abs(grad) - rules["l1_regularization"], 0)


def score(sums, rules):
    return shrink(sums[..., 0], rules) ** 2 / (sums[..., 1] + rules["l2_regularization"])


def gains(left, total, rules):
    """Sums are (gradient, hessian, rows). A forbidden cut gains -inf."""
    least = np.minimum(left, total - left)
    allowed = (least[..., 2] >= rules["min_samples_leaf"]) & (
        least[..., 1] >= rules["min_child_weight"]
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


def level_cuts(x, stats, rules, categories):
    """The discounted gain of each cut in the order of a leaf's levels, and each row's place."""
    _, level, counts = np.unique(x, return_inverse=True, return_counts=True)
    is_pooled = np.isnan(x) | (counts[level] < categories.least_rows)
    level = np.unique(np.where(is_pooled, -1, level), return_inverse=True)[1]
    sums = np.column_stack([np.bincount(level, terms) for terms in stats.T.astype(float)])
    total = sums.sum(axis=0)
    step = -shrink(total[0], rules) / (total[1] + rules["l2_regularization"])
    order = np.argsort((sums[:, 0] + step * sums[:, 1]) / (sums[:, 1] + categories.prior))
    gain = gains(sums[order].cumsum(axis=0)[:-1], total, rules)
    luck = categories.luck_per_level * (len(sums) - 2)
    gain[gain > 0] *= gain[gain > 0] / (gain[gain > 0] + luck)
    return gain, order.argsort()[level]


def top_gains(X, stats, rules):
    """Each column's best gain, for many columns at once but only in double precision."""
    order = np.argsort(X.T, axis=1)
    x, stats = np.take_along_axis(X.T, order, axis=1), stats.astype(float)
    column, rank = np.nonzero((x[:, :-1] != x[:, 1:]) & ~np.isnan(x[:, :-1]))
    left = np.array([terms[order].cumsum(axis=1)[column, rank] for terms in stats.T]).T
    missing, top = np.isnan(X.T) @ stats, np.full(len(x), -np.inf)
    np.maximum.at(top, column, gains(left, stats.sum(axis=0), rules))
    has_gaps = missing[column, 2] > 0
    column, left = column[has_gaps], left[has_gaps]
    np.maximum.at(top, column, gains(left + missing[column], stats.sum(axis=0), rules))
    return top


def contenders(X, stats, rules, tolerance, numeric):
    """The numeric columns whose best cut is anywhere near the best of all."""
    parts = np.array_split(numeric, 1 + X.size // 100_000)
    top = np.concatenate([top_gains(X[:, part], stats, rules) for part in parts])
    return numeric[top >= top.max(initial=0) * (1 - 1e-9) - 1e4 * tolerance]


def best_cuts(X, stats, rules, tolerance, usable=None, categories=NO_CATEGORIES):
    """The cuts within ``tolerance`` of the best, in the order of the tie rule."""
    numeric = np.setdiff1d(np.arange(X.shape[1]), categories.columns)
    if not usable and len(numeric) > 10:
        numeric = contenders(X, stats, rules, tolerance, numeric)
    of_numbers = {j: column_cuts(X[:, j], stats, rules, usable and usable[j]) for j in numeric}
    of_levels = {j: level_cuts(X[:, j], stats, rules, categories) for j in categories.columns}
    top = max((gain.max(initial=0) for gain, *_ in (of_numbers | of_levels).values()), default=0)
    if top <= rules["min_split_gain"]:
        return []
    cuts = [
        Cut(gain[i], j, thresholds[i], sides[i])
        for j, (gain, thresholds, sides) in of_numbers.items()
        for i in np.flatnonzero(gain >= top - tolerance)
    ] + [
        Cut(gain[i], j, i, (places[np.isnan(X[:, j])] <= i).any(), places <= i)
        for j, (gain, places) in of_levels.items()
        for i in np.flatnonzero(gain >= top - tolerance)
    ]
    return sorted(cuts, key=lambda cut: cut[1:4])


def check_split(node, left, cuts, X, stats, weight, is_exact):
    """Require that the node, which sends the rows ``left`` to the left, is the first best cut."""
    assert cuts, "The library split a leaf that has no allowed cut."

    def is_certain_tie(cut):
        """Cuts that part the same multisets of gradients tie, whatever the rounding."""
        other = cut.sends_left(X)
        return np.array_equal(left, other) or sorted(stats[left].tolist()) in (
            sorted(stats[other].tolist()),
            sorted(stats[~other].tolist()),
        )

    first = next(filter(is_certain_tie, cuts), None)
    assert first is not None, f"{node} is none of {cuts}"
    assert node["column"] == first.column
    is_number = first.left_rows is None
    if is_exact and is_number:
        assert node["threshold"] == first.threshold
    lead = weight[left].sum() - weight[~left].sum()
    if np.isnan(X[:, first.column]).any():
        assert not is_exact or node["missing_left"] == first.missing_left
    elif abs(lead) > 1e-9 and is_number:
        assert node["missing_left"] == (lead > 0)


def describe_categories(model, stats, rules):
    sampled = stats[:: len(stats) // CHANCE_ROWS + 1].astype(float)
    return Categories(
        columns=list(model.schema.levels),
        listed=model.trees.levels,
        least_rows=min(LEAST_LEVEL_ROWS, rules["min_samples_leaf"]),
        prior=PRIOR_ROWS * float(stats[:, 1].mean()),
        luck_per_level=LUCK_PER_LEVEL * (sampled[:, 0] ** 2).sum() / sampled[:, 1].sum(),
    )


def check_tree(nodes, X, grad, hess, weight, rules, usable=None, model=None):
    """Check each split, their order and each leaf. Return what the tree adds to each row.

    Categories need the ``model``, and ``X`` as `number_levels` gives it.
    """
    curvature = hess if rules["criterion"] == "newton" else np.ones_like(hess)
    stats = np.column_stack([grad * weight, curvature * weight, np.ones_like(grad)])
    stats = stats.astype(np.longdouble)
    tolerance = 1e-11 * float((weight * grad**2 / curvature).sum())
    categories = describe_categories(model, stats, rules) if model else NO_CATEGORIES

    def open_leaf(rows, depth):
        if depth == rules["max_depth"]:
            return rows, depth, []
        return rows, depth, best_cuts(X[rows], stats[rows], rules, tolerance, usable, categories)

    # Bring the recorded weights and gains to the unit of the caller's weights.
    nodes, unit = nodes.copy(), weight.sum() / nodes["weight"][0]
    nodes["weight"] *= unit
    nodes["gain"] *= unit
    leaves, regret = {0: open_leaf(np.arange(len(X)), 0)}, 0.0
    splits = np.flatnonzero(nodes["column"] >= 0)
    for index in splits[np.argsort(nodes["left"][splits])]:
        node = nodes[index]
        top = max((cut.gain for _, _, cuts in leaves.values() for cut in cuts), default=0)
        rows, depth, cuts = leaves.pop(index)
        left = node_sends_left(node, X[rows, node["column"]], categories.listed)
        check_split(node, left, cuts, X[rows], stats[rows], weight[rows], not usable)
        regret = max(regret, top - max(cut.gain for cut in cuts))
        gain = gains(stats[rows[left]].sum(axis=0), stats[rows].sum(axis=0), rules)
        assert node["gain"] == pytest.approx(float(gain), abs=tolerance, rel=0)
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


def number_levels(model, X):
    """A float64 copy of ``X``, with each level's position in the model in place of the level."""
    X = X.astype(np.float64)
    for j, levels in model.schema.levels.items():
        positions = {level: position for position, level in enumerate(levels.tolist())}
        # A model keeps only the levels that its trees list. The others are numbered after those.
        column = X[:, j].tolist()
        X[:, j] = [x if x != x else positions.setdefault(x, len(positions)) for x in column]
    return X


def check_model(model, X, y, weight, rules, usable=None):
    """Check every round of a model of squared error or binary log loss. Return its raw scores."""
    X, raw = number_levels(model, X), np.full(len(y), model.baseline[0])
    weight = np.ones(len(y)) if weight is None else weight
    for nodes in tree_nodes(model):
        grad, hess = raw - y, np.ones(len(y))
        if model.classes is not None:
            share = 1 / (1 + np.exp(-raw))
            grad, hess = share - y, share * (1 - share)
        raw = raw + check_tree(nodes, X, grad, hess, weight, rules, usable, model)
    return raw
