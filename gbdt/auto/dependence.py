"""Measure whether validation on random rows misleads about new entities or later rows.

Random rows are right for a future of rows like the known ones, and no table says whether that is
its future. So nothing here changes a model. It only tells the user when the choice matters.
"""

from dataclasses import dataclass, replace

import numpy as np

from gbdt.auto.pilot import Pilot, sure_gain, take_sample
from gbdt.fit.copies import finite
from gbdt.fit.folds import Folds
from gbdt.fit.prepared import Binned
from gbdt.fit.problem import Problem
from gbdt.fit.run import Run
from gbdt.fit.units import Units
from gbdt.model.model import Model
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.table.table import renumber

N_KEYS = 8  # A model can tell neighbours apart only by columns that it splits a good deal.
MOST_ROWS, N_BLOCKS, N_FOLDS = 10_000, 36, 3
BLOCKS_PER_RUN = 3  # A fold holds out runs this long, since a drift leaks across their ends.
KNOWN_SHARE = 0.4  # Of the rows, each held out in a fold that trains on its block.
MATTERS, STANDARD_ERRORS = 0.1, 2  # A share of the loss, and what luck could do.


@dataclass(frozen=True)
class Key:
    """Some rows in the order of one column, or of the table, where neighbours have like targets."""

    column: int | None
    rows: Indices  # Those held here.
    values: Doubles  # Of all processes' rows.
    strength: float  # How much more alike neighbours are than distant rows, beyond luck.
    is_gradual: bool  # Whether neighbours are alike even if their values differ, as in time.


def find_dependence(run: Run, model: Model) -> str:
    """A warning, if a hint would make the model clearly better on new rows."""
    problem, context = run.prepared.problem, run.context
    dataset, importances = problem.dataset, model.feature_importances()
    leading = [j for j in np.argsort(-importances, kind="stable")[:N_KEYS] if importances[j]]
    grad, _ = problem.derivatives(context)
    eligible, units = np.arange(dataset.n_rows), problem.units()
    if units.of_row is not None:  # Copies are neighbours too, but are held out together already.
        firsts = np.unique(units.of_row, return_index=True)[1]
        eligible = np.flatnonzero(np.isin(dataset.rows.numbers(), firsts))
    keys = [_try_key(problem, grad, eligible, j) for j in (*map(int, leading), None)]
    least = max(MATTERS, *(key.strength for key in keys)) / 2
    if not leading or not (keys := [key for key in keys if key.strength > least]):
        return ""
    # Of keys that tell much the same, name the one that is likeliest to be an id or a date.
    named = problem.schema.levels.keys() | problem.schema.other_kinds.keys()
    key = max(keys, key=lambda key: (key.column in named, key.column is not None, key.strength))
    blocks = np.sort(key.values).searchsorted(key.values) * N_BLOCKS // len(key.values)
    sample = take_sample(run.prepared.binned, key.rows, run.settings, context)
    losses = _measure(sample, blocks, run, bool(model.margins))
    return _describe(problem, key, *losses) if losses else ""


def _try_key(problem: Problem, grad: Doubles, eligible: Indices, column: int | None) -> Key:
    dataset = problem.dataset
    rows = dataset.rows.take(eligible)
    values = (dataset.rows.numbers() if column is None else dataset.table.column(column))[eligible]
    if rows.total > MOST_ROWS:  # A random sample would part neighbours, so take a range of values.
        some = rows.spread(MOST_ROWS)
        ascending = np.sort(rows.take(some).collect(values[some]))
        first = int(np.count_nonzero(ascending == ascending)) // 3
        low, high = ascending[[first, min(first + MOST_ROWS**2 // rows.total, MOST_ROWS - 1)]]
        within: Indices = np.flatnonzero((values >= low) & ~(values > high))
        inside = rows.take(within)
        within = within[inside.spread(min(inside.total, 2 * MOST_ROWS))] if inside.total else some
        eligible, values, rows = eligible[within], values[within], rows.take(within)
    values, grad = finite(rows.collect(values)), rows.collect(grad.T[eligible])
    shuffled = np.random.default_rng(0).permutation(len(values))
    order = shuffled[np.argsort(values[shuffled], kind="stable")]

    def distances(order: Indices, lag: int) -> Doubles:
        return np.asarray(np.abs(grad[order] - grad[np.roll(order, lag)]).sum(axis=1))

    near, far = distances(order, 1), distances(order, len(order) // N_BLOCKS)
    strength = sure_gain(far - near, STANDARD_ERRORS) / (distances(shuffled, 1).mean() or 1)
    if np.count_nonzero(near) <= N_BLOCKS + grad.shape[1]:  # The rows are only sorted by class.
        strength = 0
    across = near[np.diff(values[order], prepend=-np.inf) > 0].mean()
    return Key(column, eligible, values, strength, bool(across < (near.mean() + far.mean()) / 2))


def _measure(
    sample: Binned, blocks: Indices, run: Run, has_intervals: bool
) -> tuple[float, float, float] | None:
    """A pilot's loss on known rows and on new blocks; and on those, that of one that has the hint.

    Both pilots train on the same rows. None means that the hint changes little.
    """
    dataset = sample.problem.dataset
    new, blocks = renumber(blocks // BLOCKS_PER_RUN) % N_FOLDS, renumber(blocks)
    draws = dataset.rows.uniform(0) / KNOWN_SHARE
    known = np.where(draws < 1, (new + 1 + (draws * (N_FOLDS - 1)).astype(np.intp)) % N_FOLDS, -1)
    trains = [(new != k) & (known != k) for k in range(N_FOLDS)]
    if blocks.max() < N_FOLDS * BLOCKS_PER_RUN or not np.isin(range(N_FOLDS), known).all():
        return None

    def pilot(binned: Binned, of_row: Indices) -> tuple[float, Doubles]:
        found = Pilot(
            binned, Folds(dataset, of_row, N_FOLDS, "", trains), run.settings, run.context
        )
        board, weight = found.run.scoreboard, dataset.row_weights()
        raw = found.predict([np.flatnonzero(new == k) for k in range(N_FOLDS)])
        losses = board.objective.value(dataset, raw).mean(axis=0) * weight / weight.mean()
        return board.dataset.mean(board.objective.value(board.dataset, board.best_raw)), losses

    def is_worse(losses: Doubles, others: Doubles | float) -> bool:
        by_block = np.bincount(blocks, losses - others) * (blocks.max() + 1) / len(blocks)
        return sure_gain(by_block, STANDARD_ERRORS) > 0 and by_block.mean() > MATTERS * abs(
            np.mean(others)
        )

    on_known, unhinted = pilot(sample, known)
    if not is_worse(unhinted, on_known):
        return None
    problem = replace(sample.problem, units=lambda: Units("blocks", blocks))
    _, hinted = pilot(replace(sample, problem=problem), new)
    # Intervals are as wide as the validation loss says, so there the gap itself misleads.
    matters = has_intervals or is_worse(unhinted, hinted)
    return (on_known, unhinted.mean(), hinted.mean()) if matters else None


def _describe(problem: Problem, key: Key, *losses: float) -> str:
    is_squared = problem.objective.loss.name == "squared_error"
    known, new, hinted = (f"{np.sqrt(2 * loss) if is_squared else loss:.3g}" for loss in losses)
    group = "for new entities, pass group= with an id for each row"
    if key.column is None:
        rows, remedy = "Neighbouring rows", f"{group}; for later rows, pass time_column="
    elif key.is_gradual and key.column not in problem.schema.levels:
        name = repr(problem.schema.key(key.column))
        rows, remedy = (
            f"Rows that are close in column {name}",
            f"for later rows, pass time_column={name}",
        )
        remedy += f"; {group}" * (problem.schema.kinds[key.column] != "datetime")
    else:
        rows, remedy = (
            f"Rows that share a value of column {problem.schema.key(key.column)!r}",
            group,
        )
    return (
        f"{rows} depend on each other, and this fit was validated on random rows. A trial scored "
        f"{'an RMSE' if is_squared else 'a loss'} of {known} on rows like the known ones, but "
        f"{new} on new ones; with a hint, that became {hinted}. To predict {remedy}. For more "
        "rows like the known ones, the model is right as it is."
    )
