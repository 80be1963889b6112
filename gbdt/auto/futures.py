"""Serve both futures with one model, where a column says which kind of row is asked about.

Random folds choose well for rows like the known ones. A row with a key that the model has not seen,
or with a time after its training range, needs stricter folds. Gates send each kind to its trees.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gbdt.auto.defaults import FEWEST_UNITS, HELD_OUT_SHARE, N_TIME_FOLDS
from gbdt.auto.evidence import shares_gained, sure_gain
from gbdt.auto.keys import MATTERS, Key
from gbdt.auto.trend import latest_rows_confirm
from gbdt.fit.assemble import Member
from gbdt.fit.folds import Folds, hold_out_latest
from gbdt.fit.gates import Gate
from gbdt.fit.prepared import prepare
from gbdt.fit.problem import Problem
from gbdt.fit.run import Run
from gbdt.fit.units import TINY, Units
from gbdt.runtime.arrays import Indices, is_whole
from gbdt.schema.derived import builders
from gbdt.schema.schema import Schema
from gbdt.table.table import renumber

MOST_ENTITIES = 2**18  # A gate lists them all.
JUDGED_DISTANCE = 30  # Rounds times the rate. A judge that has not objected by then will not.


class NewEntities(NamedTuple):
    """The trees for a key that the gate does not know, and the schema that the gate reads."""

    gate: Gate
    member: Member
    schema: Schema


class LaterRows(NamedTuple):
    """A time that the gate does not know gets only the first ``n_rounds``."""

    gate: Gate
    n_rounds: int


def is_entity(problem: Problem, key: Key) -> bool:
    """Whether the key's values repeat and can be listed, and nearly every row has one."""
    if key.column is None or problem.schema.kinds[key.column] not in ("number", "category"):
        return False
    values = problem.dataset.table.column(key.column)
    communicator = problem.dataset.rows.communicator
    is_listable = communicator.mean(is_whole(values)) > 0.99
    most = min(problem.dataset.rows.total / 1.2, MOST_ENTITIES)
    return is_listable and 4 * FEWEST_UNITS <= len(communicator.union(values)) <= most


def is_time(problem: Problem, key: Key) -> bool:
    if key.column is None or key.as_time <= max(key.as_entity, 2 * MATTERS):
        return False
    values = problem.dataset.table.column(key.column)
    return bool(problem.dataset.rows.communicator.min(np.isfinite(values).all()))


def fit_new_entities(main: Run, column: int) -> NewEntities | None:
    """Fit on folds of whole entities. None if the main fit would serve new ones as well."""
    binned, problem, folds = main.prepared.binned, main.prepared.problem, main.prepared.folds
    assert folds
    dataset, settings = problem.dataset, main.settings
    values = dataset.rows.collect(dataset.table.column(column))
    units = Units("whole entities", entity := renumber(values))
    # A new label tells nothing, but a new number has neighbours.
    barred = column if column in problem.schema.levels else None
    binned = replace(binned, problem=replace(problem, units=lambda: units, barred=barred))
    n_folds = min(folds.n_folds, 4)
    share = 1 / n_folds if n_folds > 3 else max(HELD_OUT_SHARE, 1 / units.count(dataset))
    strict = binned.problem.hold_out(n_folds, share, settings.random_state)
    prepared = replace(prepare(binned, strict, main.context), baseline=main.prepared.baseline)
    run = Run(prepared, replace(settings, train_metrics=False), main.context).advance()

    def by_row(run: Run, folds: Folds) -> np.ndarray:
        losses = np.full((len(dataset.y), dataset.rows.total), np.nan)
        rows = folds.validation.rows.collect(dataset.rows.numbers()[folds.held])
        losses[:, rows] = run.scoreboard.row_losses(run.held_out()).mean(axis=0)
        return losses

    def gained(rows: np.ndarray) -> np.ndarray:
        return shares_gained(ours[:, rows], theirs[:, rows])

    ours, theirs = by_row(run, strict), by_row(main, folds)
    in_both = ~np.isnan(ours[0] + theirs[0])
    # Either it gains little from knowing an entity, or it does no worse on those of one row.
    if in_both.any() and gained(in_both).mean() < MATTERS:
        return None
    is_new = in_both & (np.bincount(entity) == 1)[entity]
    if is_new.sum() >= TINY and gained(is_new).mean() > 2 * MATTERS:
        return None
    # A gate cannot tell a missing key from a new one, and so must not hide what a gap means.
    is_gap = in_both & np.isnan(values)
    if is_gap.any() and sure_gain(gained(is_gap)) > 0:
        return None
    schema, known = binned.schema, np.unique(values[is_whole(values)])
    if column in schema.encoded_levels:
        gate, key = Gate(column, known.astype(np.int32)), schema.column(column)
        if key.levels is not None:  # New levels are expected, and get no warning.
            reading = key.reading._replace(is_open=True)
            schema = schema.with_columns({column: replace(key, reading=reading)})
    else:
        gate = Gate(schema.n_encoded, np.arange(len(known)))
        schema = schema.with_derived(
            [builders.cross((column,), [()], known.astype(np.float64)[:, None])]
        )
    return NewEntities(gate, Member(run, run.kept_rounds), schema)


def check_later_rows(main: Run, column: int) -> LaterRows | None:
    """Validate on the latest rows. None if they do not speak against any of the rounds."""
    binned, problem, folds = main.prepared.binned, main.prepared.problem, main.prepared.folds
    assert folds
    dataset, times = problem.dataset, problem.dataset.table.column(column).astype(np.float64)
    binned = replace(binned, problem=replace(problem, times=times))
    latest = hold_out_latest(dataset, times, min(folds.n_folds, N_TIME_FOLDS), HELD_OUT_SHARE)
    settings = replace(main.settings, train_metrics=False, n_estimators=main.n_rounds)
    judge = Run(prepare(binned, latest, main.context), settings, main.context).advance()
    if (n_rounds := rounds_for_later_rows(judge, main)) is None:
        return None
    last = dataset.rows.communicator.max(times.max(initial=-np.inf))
    return LaterRows(Gate(column, threshold=last), int(n_rounds.max()))


def rounds_for_later_rows(judge: Run, main: Run) -> Indices | None:
    """Advance a run on random folds for as long as the judge, on the latest rows, does not object.

    A few periods are weak evidence, and stopping too soon costs far more than stopping too late.
    So the judge's own rounds are returned only if its loss surely rises after them.
    """
    board = judge.scoreboard
    while judge.n_rounds * judge.settings.learning_rate < JUDGED_DISTANCE:
        main.advance(max(2 * judge.n_rounds - main.n_rounds, 0))
        if (n_more := min(int(main.kept_rounds.max()) - judge.n_rounds, judge.n_rounds)) <= 0:
            return None
        judge.advance(n_more, is_patient=True)
        gains = shares_gained(board.row_losses(board.last_raw), board.row_losses(judge.held_out()))
        if latest_rows_confirm(judge, gains):
            return np.minimum(rounds_for_all_rows(judge), main.kept_rounds)
    return None


def rounds_for_all_rows(judge: Run, n_rows: int | None = None) -> Indices:
    """More rows than the judge trained on bear more rounds."""
    dataset, folds = judge.prepared.problem.dataset, judge.prepared.folds
    trained = np.mean([dataset.mean(trains) for trains in folds.trains]) if folds else 1
    growth = math.sqrt((n_rows or dataset.rows.total) / dataset.rows.total / trained)
    rounds = judge.kept_rounds * (1 if judge.settings.ensemble == "forest" else growth)
    return np.asarray(np.ceil(rounds).clip(max=judge.settings.n_estimators), np.intp)
