"""Merge the small trees of an additive run into one balanced tree for each term and output."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from gbdt.explain.terms import Cells, tabulate
from gbdt.fit.assemble import Member, make_model
from gbdt.fit.constraints import read_directions
from gbdt.fit.prepared import Prepared
from gbdt.fit.pruning import COMMON_SHARE
from gbdt.model.model import Model
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.communicator import Communicator
from gbdt.trees import NODE, Tree, Trees

PURIFYING_SWEEPS = 20
WEIGHT_GRID = 2**20  # Weights on a grid add up alike in any order.


class Grid:
    """A term in the making. ``values`` are by cell, then by fold, and then by output."""

    def __init__(
        self, axes: list[Cells], values: Doubles, prepared: Prepared, communicator: Communicator
    ) -> None:
        dataset, n_held = prepared.problem.dataset, prepared.problem.schema.n_encoded
        learned, shape = prepared.by_fold[0].learned, values.shape[:-2]
        cells = [
            axis.find(dataset.table.column(j) if j < n_held else learned[j - n_held].by_row)
            for axis in axes
            for j in [axis.column]
        ]
        weight = np.round(dataset.row_weights() * WEIGHT_GRID)
        sums = np.bincount(np.ravel_multi_index(cells, shape), weight, np.prod(shape))
        self.axes, self.values = axes, values
        self.weights = communicator.sum(sums.astype(np.float64)).reshape(shape) / WEIGHT_GRID

    def remove_mean(self, axis: int | None = None) -> Doubles:
        """Subtract the mean over the training rows, or that along one axis, and return it."""
        # Where a whole line of cells has no rows, they count alike.
        weights = (self.weights + 1e-20 / WEIGHT_GRID)[..., None, None]
        over = tuple(range(len(self.axes))) if axis is None else axis
        mean: Doubles = (self.values * weights).sum(over) / weights.sum(over)
        self.values -= np.expand_dims(mean, over)
        return mean

    @property
    def importance(self) -> float:
        return float((np.abs(self.values.mean(axis=-2)).sum(axis=-1) * self.weights).sum())


def assemble_terms(member: Member, is_whole: bool, baseline: Doubles, **members: Any) -> Model:
    """Centred terms, the largest first. Unless ``is_whole``, only the rows held here weigh them."""
    prepared, forests = member.run.prepared, member.run.trees(member.kept_rounds)
    problem, folds = prepared.problem, prepared.folds
    if problem.earlier:
        forests = [Trees.chain([problem.earlier.trees, trees]) for trees in forests]
    communicator = problem.dataset.rows.communicator if is_whole else Communicator()
    grids, constant = _make_grids(forests, prepared, communicator)
    directions = read_directions(problem.monotonic_cst, problem.schema, False)
    for columns, table in grids.items():
        if len(columns) == 2:
            is_free = directions[problem.schema.sources[list(columns)]] == 0
            _purify(table, {k: grids[j,] for k, j in enumerate(columns) if is_free[k]})
    constant += sum(grid.remove_mean() for grid in grids.values())
    trees, errors = list[Tree](), list[Doubles]()
    for grid in sorted(grids.values(), key=lambda grid: -grid.importance):
        grown, cells = _grow_balanced(grid, problem.dataset.weight_scale)
        trees += grown
        if folds and len(forests) > 1 and not problem.earlier:
            # As in a jackknife: the more rows the folds share, the less they differ.
            share = folds.validation.rows.total / problem.dataset.rows.total / len(forests)
            spreads = grid.values.std(axis=-2, ddof=1).reshape(-1, len(baseline))[cells]
            errors.append(spreads.T.ravel() * np.sqrt((1 - share) / share))
    digits, exponents = np.frexp(np.concatenate([[], *errors]))  # Few digits make a small file.
    return make_model(
        prepared,
        prepared.binned.schema,
        trees=Trees.join(trees),
        trees_per_round=len(baseline),
        baseline=baseline + constant.mean(axis=0),
        leaf_errors=np.ldexp(np.round(digits * 64) / 64, exponents),
        **members,
    )


def _make_grids(
    forests: list[Trees], prepared: Prepared, communicator: Communicator
) -> tuple[dict[tuple[int, ...], Grid], Doubles]:
    """The terms by their columns, and what the trees without splits add, by fold and output."""
    shape = len(forests), len(prepared.baseline)
    trees = Trees.chain(
        [replace(each, outputs=each.outputs + k * shape[1]) for k, each in enumerate(forests)]
    )
    columns, roots = trees.nodes["column"], trees.starts[:-1]
    lowest = np.minimum.reduceat(columns.astype(np.uint32), roots).astype(np.int32)
    by_term = defaultdict[tuple[int, ...], list[int]](list)
    ends = np.column_stack([lowest, np.maximum.reduceat(columns, roots)])
    for number, (low, high) in enumerate(ends.tolist()):
        by_term[(low,) if low == high else (low, high)].append(number)
    leaves = np.array(by_term.pop((-1,), []), np.intp)
    constant = np.bincount(
        trees.outputs[leaves], trees.nodes["value"][roots[leaves]], np.prod(shape)
    )
    # A curve takes over part of each table of its column, and so needs their cuts too.
    readers = defaultdict[tuple[int, ...], list[int]](list)
    for term, numbers in sorted(by_term.items()):
        for key in sorted({term, term[:1], term[-1:]}):
            readers[key] += numbers
    grids = {}
    for term, numbers in readers.items():
        axes = [_cells(trees.take(np.array(numbers)), j, prepared) for j in term]
        values = tabulate(trees.take(np.array(by_term[term], np.intp)), axes, int(np.prod(shape)))
        grids[term] = Grid(axes, values.reshape(*values.shape[:-1], *shape), prepared, communicator)
    return grids, constant.astype(np.float64).reshape(shape)


def _cells(trees: Trees, column: int, prepared: Prepared) -> Cells:
    """A common level gets a cell of its own, even if every split sent it with missing values."""
    cells = Cells.of(trees, column, prepared.binned.schema)
    if not cells.are_levels:
        return cells
    rows = prepared.level_counts[column]
    common = np.flatnonzero(rows >= max(2, COMMON_SHARE * rows.sum()))
    return cells._replace(points=np.union1d(cells.points, common))


def _purify(table: Grid, curves: dict[int, Grid]) -> None:
    """Move to the curves of these axes what their columns do alone. The sum stays as it is.

    A monotone column must be left out, or neither its curve nor the table would keep its order.
    """
    for _ in range(PURIFYING_SWEEPS):
        for k, curve in curves.items():
            curve.values += table.remove_mean(1 - k)[table.axes[k].find(curve.axes[0].examples)]


def _grow_balanced(grid: Grid, weight_scale: float) -> tuple[list[Tree], Indices]:
    """A tree for each output that halves the grid down to its cells, and each leaf's cell."""
    low, high, axis, layers = _halve(grid.weights.shape)
    nodes, splits = np.zeros(len(low), NODE), np.flatnonzero(axis >= 0)
    nodes["column"], nodes["left"][splits] = -1, 1 + 2 * np.arange(len(splits))
    levels = list[float]()
    for k, each in enumerate(grid.axes):
        at: Indices = np.flatnonzero(axis == k)
        first, middle = low[at, k], high[nodes["left"][at], k]
        nodes["column"][at] = each.column
        if each.are_levels:
            nodes["first_level"][at], nodes["n_levels"][at] = len(levels) + first, middle - first
            levels += each.points.tolist()
        else:
            nodes["threshold"][at] = each.points[middle - 1]
    cells = np.ravel_multi_index(tuple(low.T), grid.weights.shape)
    values = grid.values.mean(axis=-2).reshape(grid.weights.size, -1)[cells]
    weights, means, gains = grid.weights.ravel()[cells], values.copy(), np.zeros_like(values)
    for at in reversed(layers):  # A split's gain is the part of the term's variance that it parts.
        left, right = nodes["left"][at], nodes["left"][at] + 1
        weights[at] = weights[left] + weights[right]
        share = (weights[right] / weights[at].clip(1e-300))[:, None]
        step = means[right] - means[left]
        means[at], gains[at] = means[left] + share * step, weights[left, None] * share * step**2
    nodes["weight"], values[splits], trees = weights * weight_scale, 0, []
    for output in range(values.shape[1]):
        nodes["value"], nodes["gain"] = values[:, output], gains[:, output] * weight_scale
        trees.append(Tree(nodes.copy(), np.array(levels, np.int32), output))
    return trees, cells[axis < 0]


def _halve(shape: tuple[int, ...]) -> tuple[Indices, Indices, Indices, list[Indices]]:
    """Nodes, layer by layer: the corners of each one's box of cells, and the axis that it is
    halved along, or -1. Also the splits of each layer."""
    low, high = np.zeros((1, len(shape)), np.intp), np.array([shape])
    found, layers, n_nodes = [], list[Indices](), 0
    while len(low):
        axis = np.where((high - low).max(axis=1) > 1, (high - low).argmax(axis=1), -1)
        found.append((low, high, axis))
        at = np.flatnonzero(axis >= 0)
        layers.append(n_nodes + at)
        n_nodes, along, left = n_nodes + len(low), axis[at], 2 * np.arange(len(at))
        middle = (low[at, along] + high[at, along]) // 2
        low, high = low[at].repeat(2, axis=0), high[at].repeat(2, axis=0)
        high[left, along] = low[left + 1, along] = middle
    low, high, axis = map(np.concatenate, zip(*found, strict=True))
    return low, high, axis, layers
