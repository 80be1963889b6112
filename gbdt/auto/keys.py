"""Find the columns along which rows depend on each other: ids of entities, and times."""

from dataclasses import dataclass

import numpy as np

from gbdt.auto.evidence import sure_gain
from gbdt.fit.copies import finite
from gbdt.fit.problem import Problem
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.context import Context

N_COLUMNS = 8  # A model can tell neighbours apart only by columns that it splits a good deal.
MOST_ROWS, N_BLOCKS = 10_000, 36
MATTERS = 0.05  # A share of the distance between two targets, or of a loss.


@dataclass(frozen=True)
class Key:
    """Some rows in the order of one column, or of the table, and how alike their targets are.

    Likeness is by how much nearer two targets are than those of distant rows, beyond luck.
    """

    column: int | None
    rows: Indices  # Those held here.
    blocks: Indices  # Of neighbours, for all processes' rows.
    as_entity: float  # The likeness of rows that share a value, beyond that of the next value's.
    as_time: float  # That of rows with neighbouring values.

    @property
    def likeness(self) -> float:
        return max(self.as_entity, 0) + max(self.as_time, 0)


def find_keys(problem: Problem, importances: Doubles, context: Context) -> list[Key]:
    """Those whose likeness matters, the strongest first."""
    dataset, units = problem.dataset, problem.units()
    leading = [j for j in np.argsort(-importances, kind="stable")[:N_COLUMNS] if importances[j]]
    grad, eligible = problem.derivatives(context)[0], np.arange(dataset.n_rows)
    if units.of_row is not None:  # Copies are neighbours too, but are held out together already.
        firsts = np.unique(units.of_row, return_index=True)[1]
        eligible = np.flatnonzero(np.isin(dataset.rows.numbers(), firsts))
    tried = [*map(int, leading), None] if leading else []
    keys = problem.column_threads(context).map(
        lambda k, _: _try_key(problem, grad, eligible, tried[k]), len(tried)
    )
    return sorted((key for key in keys if key.likeness > MATTERS), key=lambda key: -key.likeness)


def _try_key(problem: Problem, grad: Doubles, eligible: Indices, column: int | None) -> Key:
    dataset = problem.dataset
    values = (dataset.rows.numbers() if column is None else dataset.table.column(column))[eligible]
    if (rows := dataset.rows.take(eligible)).total > MOST_ROWS:
        # A random sample would part neighbours, so take a range of values.
        some = rows.spread(MOST_ROWS)
        ascending = np.sort(rows.take(some).collect(values[some]))
        first = int(np.count_nonzero(ascending == ascending)) // 3
        low, high = ascending[[first, min(first + MOST_ROWS**2 // rows.total, MOST_ROWS - 1)]]
        within: Indices = np.flatnonzero((values >= low) & ~(values > high))
        inside = rows.take(within)
        within = within[inside.spread(2 * MOST_ROWS)] if inside.total else some
        eligible, values, rows = eligible[within], values[within], rows.take(within)
    values, grad = finite(rows.collect(values)), rows.collect(grad.T[eligible])
    shuffled = np.random.default_rng(0).permutation(len(values))
    order = shuffled[np.argsort(values[shuffled], kind="stable")]

    def distances(order: Indices, lag: int) -> Doubles:
        return np.asarray(np.abs(grad[order] - np.roll(grad[order], lag, axis=0)).sum(axis=1))

    near, far = distances(order, 1), distances(order, len(order) // N_BLOCKS)
    likeness = sure_gain(far - near) / (distances(shuffled, 1).mean() or 1)
    is_new_value = np.diff(values[order], prepend=-np.inf) > 0
    if np.count_nonzero(near) <= N_BLOCKS + grad.shape[1]:  # The rows are only sorted by class.
        likeness = 0
    gradual = (far.mean() - near[is_new_value].mean()) / ((far.mean() - near.mean()) or 1)
    kind = "datetime" if column is None else problem.schema.kinds[column]
    gradual = {"datetime": 1, "category": 0}.get(kind, np.clip(gradual, 0, 1))
    blocks = values[order].searchsorted(values) * N_BLOCKS // len(values)
    return Key(column, eligible, blocks, likeness * (1 - gradual), likeness * gradual)
