"""Linear scores: ridge regressions of the first derivatives on some columns of numbers.

Every matrix product here is of whole numbers, and so is exact in whatever order it is summed.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gbdt.fit.learned import OUTSIDE, LearnedColumn
from gbdt.fit.problem import Problem
from gbdt.runtime.arrays import Doubles, Floats, Indices, dots
from gbdt.runtime.context import Context
from gbdt.runtime.rows import in_pieces
from gbdt.schema.derived import Derived
from gbdt.schema.derived.builders import weighted_sum, within
from gbdt.table.table import renumber

MOST_ROWS = 30_000  # That a regression is fitted on.
GRID = 2**10  # Values and derivatives are rounded to this many steps.


class Scale(NamedTuple):
    """Where a column's finite values lie."""

    low: float
    centre: float
    high: float
    spread: float

    def centred(self, values: Floats) -> Doubles:
        """Within the range, and with 0 for the centre and for missing values."""
        shifted = values.astype(np.float64)
        shifted.clip(self.low, self.high, out=shifted)
        shifted -= self.centre
        shifted[shifted != shifted] = 0
        return shifted

    def steps(self, values: Floats) -> Doubles:
        """Whole numbers, `GRID` to four spreads."""
        return (self.centred(values) * (GRID / 4 / self.spread)).round()


class Regression:
    """Of weighted derivatives on ``steps``, which has a row for each column, and on a constant."""

    def __init__(self, steps: list[Doubles], grad: Doubles, hess: Doubles) -> None:
        self.x = np.array([np.full(len(grad), GRID / 4), *steps])
        self.target, self.hess = on_grid(-grad), on_grid(hess)
        self.unit = float(np.abs(grad).max() / (hess.max() or 1))  # Of the solutions.

    def system(self, rows: Indices | slice = slice(None)) -> Doubles:
        """The normal equations of some rows, with their right side as the last column."""
        x = self.x[:, rows]
        return dots(x, np.vstack([x * self.hess[rows], self.target[rows]]))

    def clear_terms(self, standard_errors: float) -> tuple[list[int], Doubles]:
        """Drop the least significant column until all are clear. Return those, and their weights.

        Standard errors are robust ones, from the errors of the regression on all the columns.
        """
        system, x = self.system(), self.x
        squares = np.square(self.target - self.hess * (solve_ridge(system) * x).sum(axis=0))
        noise = dots(x * on_grid(squares), x) * (squares.max() / GRID)
        kept = list(range(len(x)))
        while len(kept) > 1:
            solved = solve_ridge(np.hstack([system[np.ix_(kept, [*kept, -1])], np.eye(len(kept))]))
            weights, inverse = solved[1:, 0], solved[1:, 1:]
            spread = (inverse[:, :, None] * noise[np.ix_(kept, kept)]).sum(axis=1) * inverse
            strengths = np.square(weights) / np.maximum(spread.sum(axis=1), 1e-100)
            if strengths.min() > standard_errors**2:
                return [k - 1 for k in kept[1:]], weights * self.unit
            del kept[1 + strengths.argmin()]
        return [], np.empty(0)


@dataclass(frozen=True)
class LinearScore:
    """``weights`` are by spreads, for the derivatives of one ``output``."""

    sources: tuple[int, ...]
    scales: tuple[Scale, ...]
    output: int
    weights: Doubles

    @property
    def functions(self) -> list[Derived]:
        low, centre, high, spread = zip(*self.scales, strict=True)
        weights = tuple(self._factors(self.weights).tolist())
        return [within(weighted_sum(self.sources, weights, centre, spread), low, high)]

    def learn(
        self, problem: Problem, folds: list[Indices], context: Context
    ) -> list[list[LearnedColumn]]:
        dataset, (grad, hess) = problem.dataset, problem.derivatives(context)
        kept = dataset.rows.spread(MOST_ROWS)
        collect, weight = dataset.rows.take(kept).collect, dataset.row_weights()[kept]
        # A streamed table is read twice, so that only one of its columns is held at a time.
        scales, column = dict(zip(self.sources, self.scales, strict=True)), dataset.table.column
        regression = Regression(
            [collect(scale.steps(column(j)[kept])) for j, scale in scales.items()],
            collect(grad[self.output, kept] * weight),
            collect(np.maximum(hess[self.output, kept], 0) * weight),
        )
        weights = _solve_by_fold(regression, np.array([collect(fold[kept]) for fold in folds]))
        factors, totals = self._factors(weights), np.zeros((len(folds), dataset.n_rows))
        del grad, hess

        def add(k: int, values: Floats, rows: slice) -> None:
            term = self.scales[k].centred(values[rows])
            for total, fold, by_inner in zip(totals, folds, factors[..., k], strict=True):
                total[rows] += term * by_inner.take(fold[rows])

        for k, j in enumerate(self.sources):
            in_pieces(context.threads, dataset.n_rows, partial(add, k, column(j)))
        return [[LearnedColumn(self.sources[0], total)] for total in totals]

    def _factors(self, weights: Doubles) -> Doubles:
        """What the centred values are multiplied by. The largest term has a spread of about 1."""
        return np.asarray(weights / np.abs(self.weights).max() / [s.spread for s in self.scales])


def _solve_by_fold(regression: Regression, folds: Indices) -> Doubles:
    """The weights, shaped ``(n_folds, n_inner + 1, n_columns)``, without each inner fold."""
    cell: Indices = np.zeros(folds.shape[1], np.intp)  # Rows that every fold treats alike.
    for fold in folds:
        cell = renumber(cell * (OUTSIDE + 1) + fold)
    members = [np.flatnonzero(cell == k) for k in range(cell.max() + 1)]
    inner = folds[:, None, [rows[0] for rows in members]]
    is_used = (inner != OUTSIDE) & (inner != np.arange(OUTSIDE + 1)[:, None])
    systems = np.einsum("flc,cij->flij", 1.0 * is_used, [*map(regression.system, members)])
    return solve_ridge(systems)[..., 1:, 0] * regression.unit


def on_grid(values: Doubles) -> Doubles:
    steps: Doubles = (values / (np.abs(values).max() or 1) * GRID).round()
    return steps


def solve_ridge(system: Doubles) -> Doubles:
    """Solve normal equations along the last two axes, with their right sides as the last columns.

    LAPACK's rounding would depend on the CPU.
    """
    size = system.shape[-2]
    system = system + np.eye(*system.shape[-2:]) * (1 + system[..., :1, :1] / 1000)
    for k in range(size):
        row = system[..., k, :] / system[..., k, k, None]
        system -= system[..., :, k, None] * row[..., None, :]
        system[..., k, :] = row
    return system[..., size:]
