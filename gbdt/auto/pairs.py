"""Give a problem the pair columns that lower a pilot model's out-of-fold loss on a sample."""

from dataclasses import replace
from functools import cache, cached_property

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
from gbdt.auto.pilot import Pilot, sure_gain, take_sample
from gbdt.fit.constraints import read_directions
from gbdt.fit.folds import Folds, hold_out, hold_out_latest
from gbdt.fit.learned.linear import LinearScore
from gbdt.fit.prepared import Binned
from gbdt.fit.problem import Problem
from gbdt.fit.settings import Settings
from gbdt.runtime.arrays import Doubles, Floats
from gbdt.runtime.context import Context
from gbdt.runtime.draws import uniform
from gbdt.schema.derived import Derived
from gbdt.schema.derived.grammar import AMOUNTS
from gbdt.schema.derived.stand_ins import make_stand_ins
from gbdt.table.table import DenseTable, Table

FEWEST_ROWS, MOST_ROWS, MOST_VALUES = 1000, 30_000, 600_000  # Of the sample, if there are more.
FEWEST_UNITS = 16
MOST_CELLS = 2**18  # Of a cross, in the whole table.
N_FOLDS = 2
LEAST_GAIN, STANDARD_ERRORS = 0.01, 2.5  # The loss must fall by this share, and by more than luck.
N_SHUFFLES = 4  # Of a source, to tell whether a pilot needs it.
LEAST_IMPORTANCE = 0.005  # The share of the pilot's gain that a new column needs to stay.

Proposal = Derived | LinearScore


def with_pairs(binned: Binned, settings: Settings, context: Context) -> Binned:
    """Every process searches the same sample by itself, and so comes to the same columns."""
    rows, n_columns = binned.problem.dataset.rows, binned.problem.schema.n_encoded
    most_rows = min(max(MOST_VALUES // n_columns, FEWEST_ROWS), MOST_ROWS)
    sample = take_sample(binned, rows.spread(min(rows.total, most_rows)), settings, context)
    if not (chosen := _choose(sample, settings, Context(context.threads))):
        return binned
    widened, table = _add(binned, chosen, context), sample.problem.dataset.table
    # In the model, text scores come after the pairs that are not learned.
    shift = widened.problem.schema.n_encoded - n_columns
    made = make_stand_ins([*map(table.column, range(table.n_columns))])
    stand_ins = {j + shift * (j >= n_columns): values for j, values in made.items()}
    schema = replace(widened.problem.schema, stand_ins=stand_ins)
    return replace(widened, problem=replace(widened.problem, schema=schema))


class Trial(Pilot):
    """A pilot that is asked which pair columns to try, and which to keep."""

    @cached_property
    def residuals(self) -> Residuals:
        """At the out-of-fold predictions. Rows that were never held out do not count."""
        problem = self.sample.problem
        raw = problem.starting_raw(problem.dataset, self.run.prepared.baseline, 1)
        raw[:, self.folds.held] = self.run.held_out()
        return _residuals(problem, raw, np.bincount(self.folds.held, minlength=raw.shape[1]))

    def beats(self, other: Pilot, clearly: bool) -> bool:
        # A target counts by the share of its loss that goes, so that noisy ones drown no other.
        left = np.abs(other.losses).mean(axis=1, keepdims=True)
        gains = ((other.losses - self.losses) / np.where(left > 0, left, 1)).mean(axis=0)
        if not clearly:
            return bool(gains.mean() > 0)
        return gains.mean() > LEAST_GAIN and sure_gain(gains, STANDARD_ERRORS) > 0

    def keep(self, proposals: list[Proposal]) -> list[Proposal]:
        """The columns that are of use, as is each of their sources.

        An id's gain can be small beside a formula's. A score's sources have had their own test.
        """
        needs, kept = cache(self._needs), []
        in_order = sorted(proposals, key=lambda each: isinstance(each, LinearScore))
        for each, share in zip(in_order, self.importances[-len(proposals) :], strict=True):
            is_used = share > LEAST_IMPORTANCE or len(each.sources) == 1
            if is_used and (isinstance(each, LinearScore) or all(map(needs, each.sources))):
                kept.append(each)
        return kept

    def _needs(self, source: int) -> bool:
        """Whether shuffling an input column clearly raises the loss of some target."""
        shuffled = [self._losses_with(source, seed) for seed in range(N_SHUFFLES)]
        harms = np.mean(shuffled, axis=0) - self.losses
        return any(sure_gain(harm, LEAST_SIGNIFICANCE) > 0 for harm in harms)

    def _losses_with(self, shuffled: int, seed: int) -> Doubles:
        schema, tables = self.sample.schema, list[Table]()
        for table in self._tables:
            order = uniform(seed, table.n_rows).argsort(kind="stable")
            before = [*map(table.column, range(table.n_columns))]
            after = [
                c[order] if j == shuffled else c
                for c, j in zip(before, schema.sources, strict=True)
            ]
            for position, pair in schema.pairs.items():
                if shuffled in pair.sources:
                    after[position] = pair.compute([after[j] for j in pair.sources])
                    if pair.kind == "sum":  # A fold has its own weights, so only add the change.
                        old = pair.compute([before[j] for j in pair.sources])
                        after[position] = before[position] - old + after[position]
            tables.append(DenseTable(after, table.n_rows))
        return self.row_losses(self.predict(self.folds.tests, tables).take(self.folds.held, axis=1))

    @cached_property
    def _tables(self) -> list[Table]:
        return [self.run.table(k, rows) for k, rows in enumerate(self.folds.tests)]


def _residuals(problem: Problem, raw: Doubles | None, counts: np.ndarray | int) -> Residuals:
    (grad, hess), weight = (
        problem.derivatives(Context(), raw),
        problem.dataset.row_weights() * counts,
    )
    return Residuals(grad * weight, np.maximum(hess, 0) * weight)


def _choose(sample: Binned, settings: Settings, context: Context) -> list[Proposal]:
    """Try ids, then formulas, then crosses, each on top of whatever has helped so far."""
    problem, search = sample.problem, _make_search(sample.problem)
    if (
        len(search.numbers + search.categories) < 2
        or problem.units().count(problem.dataset) < FEWEST_UNITS
    ):
        return []
    folds = _pilot_folds(problem, settings.random_state)
    best, chosen = Trial(sample, folds, settings, context), list[Proposal]()

    def consider(proposals: list[Derived] | list[Proposal], clearly: bool = True) -> None:
        nonlocal best, chosen
        if proposals:
            tried = [*chosen, *proposals]
            trial = Trial(_add(sample, tried, context), folds, settings, context)
            if trial.beats(best, clearly):
                best, chosen = trial, trial.keep(tried)

    importances, has_levels = best.importances, settings.target_statistics
    if has_levels:
        consider(search.ids(best.residuals))
    ids = [each.sources[0] for each in chosen]
    formulas: list[Proposal] = [*search.formulas(best.residuals, importances, ids)]
    if problem.objective.n_outputs <= MOST_SCORED_OUTPUTS:
        scores = search.linear_scores(_residuals(problem, None, 1), importances, ids)
        rated = (search.significance(best.residuals, each.functions[0]) for each in scores)
        formulas += scores if formulas or max(rated, default=0) > LEAST_SIGNIFICANCE else []
    consider(formulas)
    if has_levels and chosen and not ids:  # What the formulas explain may have drowned an id.
        consider(search.ids(best.residuals))
        ids = [
            each.sources[0] for each in chosen if isinstance(each, Derived) and each.kind == "cross"
        ]
    if has_levels:  # Cells fill up with rows, so a pilot understates what a cross will gain.
        consider(search.crosses(best.residuals, importances, ids), clearly=False)
    return chosen


def _make_search(sample: Problem) -> Search:
    """A pair column would not rise and fall with a monotone source, nor last beyond a time."""
    schema, table = sample.schema, sample.dataset.table
    is_free = read_directions(sample.monotonic_cst, schema, False) == 0
    if sample.time_column is not None:
        is_free[schema.positions([sample.time_column], "time_column")] = False
    free = np.flatnonzero(is_free).tolist()
    return Search(
        [table.column(j) for j in range(schema.n_columns)],
        [j for j in free if schema.kinds[j] == "category"],
        [j for j in free if schema.kinds[j] in AMOUNTS],
    )


def _pilot_folds(sample: Problem, seed: int) -> Folds:
    dataset, share = sample.dataset, 1 / N_FOLDS
    if sample.times is not None and np.ptp(sample.times):
        return hold_out_latest(dataset, sample.times, N_FOLDS, share / 2)
    return hold_out(dataset, sample.units(), N_FOLDS, share, seed, sample.classes is not None)


def _add(binned: Binned, proposals: list[Proposal], context: Context) -> Binned:
    """Each pair learns its sources' ranges, and a cross its cells, from all the rows."""
    schema, dataset = binned.problem.schema, binned.problem.dataset
    pairs, values = list[Derived](), list[Floats]()
    for pair in proposals:
        if isinstance(pair, LinearScore):
            binned = binned.with_learners(pair)
            continue
        columns = [dataset.table.column(j) for j in pair.sources]
        ranges = dataset.rows.communicator.reduce(np.array([*map(find_range, columns)]), np.maximum)
        ranges[[j in schema.levels for j in pair.sources]] = np.inf  # Levels have no nearest one.
        if pair.kind == "cross":
            cells = dataset.rows.communicator.reduce(find_cells(pair, columns), np.union1d)
            if len(cells) > MOST_CELLS:
                continue
            pair = with_cells(pair, cells)
        pairs.append(pair := with_ranges(pair, ranges))
        values.append(pair.compute(columns))
    return binned.with_columns(pairs, values, context)
