"""Give a problem the pair columns that lower a pilot model's out-of-fold loss on a sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gbdt.auto.defaults import MOST_SCORED_OUTPUTS
from gbdt.auto.pair_search import (
    LEAST_SIGNIFICANCE,
    Residuals,
    Search,
    find_cells,
    find_range,
    with_cells,
    with_ranges,
)
from gbdt.auto.parameters import Parameters
from gbdt.auto.plan import Plan, resolve
from gbdt.dataset.dataset import Dataset
from gbdt.fit.constraints import read_directions
from gbdt.fit.folds import Folds, hold_out, hold_out_latest
from gbdt.fit.monitor import Stopwatch
from gbdt.fit.problem import Problem
from gbdt.fit.trainer import Trainer
from gbdt.inference.predict import add_trees
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.communicator import Communicator
from gbdt.runtime.context import Context
from gbdt.runtime.draws import uniform
from gbdt.runtime.rows import Rows
from gbdt.schema.derived.pairs import Cross, Pair, Sum
from gbdt.schema.derived.stand_ins import make_stand_ins
from gbdt.table.table import DenseTable, renumber

FEWEST_ROWS, MOST_ROWS, MOST_VALUES = 1000, 30_000, 600_000  # Of the sample, if there are more.
FEWEST_UNITS = 16
MOST_CELLS = 2**18  # Of a cross, in the whole table.
N_SCORE_FOLDS = 8  # A linear score is fitted once without each.
N_PILOT_FOLDS, PILOT_BINS = 2, 64
PILOT_RATE, PILOT_ROUNDS, PILOT_PATIENCE = 0.3, 80, 4
LEAST_GAIN, STANDARD_ERRORS = 0.01, 2.5  # The loss must fall by this share, and by more than luck.
N_SHUFFLES = 4  # Of a column, to tell whether a pilot needs it.
LEAST_IMPORTANCE = 0.005  # The share of the pilot's gain that a new column needs to stay.


class Proposal(NamedTuple):
    """A pair column. If it was fitted to the target, also the same without each fold's rows."""

    pair: Pair
    without_fold: Sequence[Pair] = ()


@dataclass(frozen=True)
class Pilot:
    """What a quick cross-validated fit found."""

    losses: Doubles  # Of each held-out row.
    start: Residuals
    residuals: Residuals
    importances: Doubles  # Of each encoded column.
    needs: Callable[[int], bool]  # Whether shuffling that input column clearly raises the loss.

    @classmethod
    def fit(cls, problem: Problem, folds: Folds, plan: Plan, context: Context) -> "Pilot":
        trainer = Trainer(problem, folds, plan, context)
        trainer.run((), Stopwatch())
        board, dataset = trainer.scoreboard, problem.dataset
        assert board is not None
        weight = dataset.row_weights()
        raw = problem.starting_raw(dataset, trainer.baseline, 1)
        grad, hess = problem.derivatives(dataset.weight, raw, context)
        start = Residuals(grad * weight, np.maximum(hess, 0) * weight)
        raw[:, folds.held] = board.best_raw
        grad, hess = problem.derivatives(dataset.weight, raw, context)
        weight = weight * np.bincount(folds.held, minlength=dataset.n_rows)
        gains = np.zeros(problem.schema.n_encoded)
        forests = [model.trees(trainer.kept_rounds) for model in trainer.fold_models]
        for trees in forests:
            gains += np.bincount(trees.nodes["column"] + 1, trees.nodes["gain"], len(gains) + 1)[1:]

        def losses(raw: Doubles) -> Doubles:
            each = board.objective.value(board.dataset, raw) / np.array(board.units)[:, None]
            return np.asarray(each * weight[folds.held])

        @cache
        def shuffled_losses(source: int | None, seed: int = 0) -> Doubles:
            sums = np.zeros(board.start.shape[::-1])
            for trees, places in zip(forests, folds.places, strict=True):
                table = _shuffled(problem, folds.held[places], source, seed)
                add_trees(trees, table, part := sums[places], context.threads.size)
                sums[places] = part
            return losses(board.start + sums.T)

        def needs(source: int) -> bool:
            shuffled = [shuffled_losses(source, seed) for seed in range(N_SHUFFLES)]
            harm = np.mean(shuffled, axis=0) - shuffled_losses(None)
            luck = LEAST_SIGNIFICANCE * harm.std(axis=1) / np.sqrt(harm.shape[1])
            return bool((harm.mean(axis=1) > luck).any())  # One target's need is enough.

        return cls(
            losses(board.best_raw),
            start,
            Residuals(grad * weight, np.maximum(hess, 0) * weight),
            gains / (gains.sum() or 1),
            needs,
        )

    def keeps(self, proposal: Proposal, share: float) -> bool:
        """Whether a column with that share of the gain is of use, and so is each of its sources.

        An id's gain can be small beside a formula's. A score's sources have had their own test.
        """
        sources = proposal.pair.sources
        is_used = share > LEAST_IMPORTANCE or len(sources) == 1
        return is_used and (bool(proposal.without_fold) or all(map(self.needs, sources)))

    def beats(self, other: "Pilot", clearly: bool) -> bool:
        # A target counts by the share of its loss that goes, so that noisy ones drown no other.
        left = np.abs(other.losses).mean(axis=1, keepdims=True)
        gains = ((other.losses - self.losses) / np.where(left > 0, left, 1)).mean(axis=0)
        luck = STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
        bar = max(luck, LEAST_GAIN) if clearly else 0
        return bool(gains.mean() > bar)


def _shuffled(problem: Problem, rows: Indices, source: int | None, seed: int) -> DenseTable:
    """Some rows, with one input column shuffled among them, and its pair columns made anew."""
    schema, table = problem.schema, problem.dataset.table
    others = rows[uniform(seed, len(rows)).argsort(kind="stable")]
    columns = [
        table.column(j)[others if each == source else rows] for j, each in enumerate(schema.sources)
    ]
    for position, pair in schema.pairs.items():
        # A linear score has seen these rows' targets, so it keeps its out-of-fold values.
        if source in pair.sources:
            before = pair.compute([table.column(j)[rows] for j in pair.sources])
            after = pair.compute([columns[j] for j in pair.sources])
            is_sum = isinstance(pair, Sum)
            columns[position] = columns[position] - before + after if is_sum else after
    return DenseTable(columns, len(rows))


def with_pairs(problem: Problem, plan: Plan, context: Context) -> Problem:
    """Every process searches the same sample by itself, and so comes to the same columns."""
    dataset, n_columns = problem.dataset, problem.schema.n_encoded
    most_rows = min(max(MOST_VALUES // n_columns, FEWEST_ROWS), MOST_ROWS)
    kept = dataset.rows.spread(min(dataset.rows.total, most_rows))
    fold = problem.units().inner_folds(dataset, N_SCORE_FOLDS, plan.random_state)
    sample = _sample(problem, kept)
    if sample.units().count(sample.dataset) < FEWEST_UNITS:
        return problem
    sample_fold = dataset.rows.take(kept).collect(fold[kept])
    chosen = _choose(sample, sample_fold, plan, Context(context.threads, Communicator()))
    if not chosen:
        return problem
    stand_ins = make_stand_ins([*map(sample.dataset.table.column, range(n_columns))])
    return _add(replace(problem, schema=replace(problem.schema, stand_ins=stand_ins)), chosen, fold)


def _sample(problem: Problem, kept: Indices) -> Problem:
    """The problem of some rows, all of which every process then holds."""
    part, units = problem.dataset.take(kept), problem.units()
    collect, n_rows = part.rows.collect, part.rows.total
    dataset = Dataset(
        DenseTable([collect(part.table.column(j)) for j in range(part.table.n_columns)], n_rows),
        np.ascontiguousarray(collect(part.y.T).T),
        None if part.weight is None else collect(part.weight),
        part.weight_scale,
        None if part.offset is None else np.ascontiguousarray(collect(part.offset.T).T),
        None,
        Rows(n_rows),
    )
    if units.of_row is not None:
        of_row = units.of_row[collect(problem.dataset.rows.numbers()[kept])]
        units = replace(units, of_row=renumber(of_row), are_copies=False)
    times = None if problem.times is None else collect(problem.times[kept])
    return replace(problem, dataset=dataset, validation=None, times=times, units=lambda: units)


def _choose(sample: Problem, fold: Indices, plan: Plan, context: Context) -> list[Proposal]:
    """Try ids, then formulas, then crosses, each on top of whatever has helped so far."""
    search, folds = _make_search(sample, plan), _pilot_folds(sample, plan.random_state)
    if len(search.numbers) + len(search.categories) < 2:
        return []
    pilot_plan, n_before = _pilot_plan(sample, plan, context), sample.schema.n_encoded
    best, chosen = Pilot.fit(sample, folds, pilot_plan, context), list[Proposal]()

    def consider(proposals: list[Proposal], clearly: bool = True) -> None:
        nonlocal best, chosen
        if not proposals:
            return
        widened = _add(sample, chosen + proposals, fold)
        trial = Pilot.fit(widened, folds, pilot_plan, context)
        if trial.beats(best, clearly):
            shares = zip(chosen + proposals, trial.importances[n_before:], strict=True)
            best, chosen = trial, [each for each, share in shares if trial.keeps(each, share)]

    importances, has_levels = best.importances, plan.target_statistics
    if has_levels:
        consider([*map(Proposal, search.ids(best.residuals))])
    ids = [each.pair.sources[0] for each in chosen]
    formulas = [*map(Proposal, search.formulas(best.residuals, importances, ids))]
    if len(best.start.grad) <= MOST_SCORED_OUTPUTS:
        scores = search.linear_scores(best.start, importances, ids, fold)
        if formulas or any(
            search.significance(best.residuals, each[0]) > LEAST_SIGNIFICANCE for each in scores
        ):
            formulas += [Proposal(whole, others) for whole, *others in scores]
    consider(formulas)
    if has_levels and chosen and not ids:  # What the formulas explain may have drowned an id.
        consider([*map(Proposal, search.ids(best.residuals))])
        ids = [each.pair.sources[0] for each in chosen if isinstance(each.pair, Cross)]
    if has_levels:  # Cells fill up with rows, so a pilot understates what a cross will gain.
        consider([*map(Proposal, search.crosses(best.residuals, importances, ids))], clearly=False)
    return chosen


def _make_search(sample: Problem, plan: Plan) -> Search:
    """A pair column would not rise and fall with a monotone source, nor last beyond a time."""
    schema, table = sample.schema, sample.dataset.table
    is_free = read_directions(plan.monotonic_cst, schema, False) == 0
    if plan.time_column is not None:
        is_free[schema.positions([plan.time_column], "time_column")] = False
    free = np.flatnonzero(is_free).tolist()
    return Search(
        [table.column(j) for j in range(schema.n_columns)],
        [j for j in free if schema.kinds[j] == "category"],
        [j for j in free if schema.kinds[j] in Pair.source_kinds],
    )


def _pilot_folds(sample: Problem, seed: int) -> Folds:
    dataset, share = sample.dataset, 1 / N_PILOT_FOLDS
    if sample.times is not None and np.ptp(sample.times):
        return hold_out_latest(dataset, sample.times, N_PILOT_FOLDS, share / 2)
    return hold_out(dataset, sample.units(), N_PILOT_FOLDS, share, seed, sample.classes is not None)


def _pilot_plan(sample: Problem, plan: Plan, context: Context) -> Plan:
    given = Parameters(
        criterion=plan.criterion,
        learning_rate=PILOT_RATE,
        n_iter_no_change=PILOT_PATIENCE,
        monotonic_cst=plan.monotonic_cst,
        target_statistics=plan.target_statistics,
        max_bins=PILOT_BINS,
        split_search="histogram",
        random_state=plan.random_state,
        verbose=False,
    )
    return resolve(given, sample, context).changed(n_estimators=PILOT_ROUNDS)


def _add(problem: Problem, proposals: list[Proposal], fold: Indices) -> Problem:
    """Training rows get a fitted column's values from the version that did not see them."""
    dataset, validation, pairs, added = problem.dataset, problem.validation, [], []
    for pair, without_fold in proposals:
        columns = [dataset.table.column(j) for j in pair.sources]
        ranges = dataset.rows.reduce(np.array([*map(find_range, columns)]), np.maximum)
        # Levels have no order, and so no nearest one.
        ranges[[j in problem.schema.levels for j in pair.sources]] = np.inf
        pair = with_ranges(pair, ranges)
        if isinstance(pair, Cross):
            cells = dataset.rows.reduce(find_cells(pair, columns), np.union1d)
            if len(cells) > MOST_CELLS:
                continue
            pair = with_cells(pair, cells)
        values = pair.compute(columns)
        for k, version in enumerate(without_fold):
            rows = np.flatnonzero(fold == k)
            values[rows] = version.compute([column[rows] for column in columns])
        pairs.append(pair)
        added.append(values)
    if validation:
        column = validation.table.column
        validation = validation.widened([p.compute([*map(column, p.sources)]) for p in pairs])
    schema = problem.schema.with_derived(pairs)
    return replace(problem, schema=schema, dataset=dataset.widened(added), validation=validation)
