"""Warn where validation on random rows misleads, and no gate can serve both futures."""

from dataclasses import replace

import numpy as np

from gbdt.auto.evidence import sure_gain
from gbdt.auto.keys import MATTERS, Key
from gbdt.auto.pilot import Pilot, take_sample
from gbdt.fit.folds import Folds
from gbdt.fit.prepared import Binned
from gbdt.fit.problem import Problem
from gbdt.fit.run import Run
from gbdt.fit.units import Units
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.table.table import renumber

N_FOLDS = 3
BLOCKS_PER_RUN = 3  # A fold holds out runs this long, since a drift leaks across their ends.
KNOWN_SHARE = 0.4  # Of the rows, each held out in a fold that trains on its block.


def find_dependence(run: Run, keys: list[Key], has_intervals: bool) -> str:
    """A warning, if a hint would make the model clearly better on new rows."""
    problem = run.prepared.problem
    # Of keys that tell much the same, name the one that is likeliest to be an id or a date.
    named = problem.schema.levels.keys() | problem.schema.other_kinds.keys()
    alike = [key for key in keys if key.likeness > keys[0].likeness / 2]
    key = max(alike, key=lambda key: (key.column in named, key.column is not None))
    sample = take_sample(run.prepared.binned, key.rows, run.settings, run.context)
    losses = _measure(sample, key.blocks, run, has_intervals)
    return _describe(problem, key, *losses) if losses else ""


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
        gains = losses - others
        return sure_gain(gains, blocks) > 0 and gains.mean() > 2 * MATTERS * abs(np.mean(others))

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
    elif key.as_time > key.as_entity:
        name = repr(problem.schema.key(key.column))
        rows = f"Rows that are close in column {name}"
        remedy = f"for later rows, pass time_column={name}"
        remedy += f"; {group}" * (problem.schema.kinds[key.column] != "datetime")
    else:
        rows = f"Rows that share a value of column {problem.schema.key(key.column)!r}"
        remedy = group
    return (
        f"{rows} depend on each other, and this fit was validated on random rows. A trial scored "
        f"{'an RMSE' if is_squared else 'a loss'} of {known} on rows like the known ones, but "
        f"{new} on new ones; with a hint, that became {hinted}. To predict {remedy}. For more "
        "rows like the known ones, the model is right as it is."
    )
