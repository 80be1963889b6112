"""Give a problem the pair columns that lower a pilot model's out-of-fold loss on a sample."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from gbdt.auto.evidence import luck, shares_gained, sure_gain
from gbdt.auto.pair_search import (
    Residuals,
    Search,
    find_cells,
    find_range,
    with_cells,
    with_ranges,
)
from gbdt.auto.pilot import Pilot, take_sample
from gbdt.fit.constraints import read_directions
from gbdt.fit.learned.linear import LinearScore
from gbdt.fit.prepared import Binned
from gbdt.fit.problem import Problem
from gbdt.fit.settings import Settings
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.context import Context
from gbdt.schema.derived import Derived
from gbdt.schema.derived.grammar import AMOUNTS
from gbdt.schema.derived.stand_ins import make_stand_ins

MOST_ROWS, MOST_COLUMNS = 20_000, 300  # That are searched, at an effort of 1.
MOST_CELLS = 2**18  # Of a cross, in the whole table.
MOST_STAND_INS = 100  # Columns, besides the sources. The cost is cubic.
N_FOLDS, N_TRIALS = 2, 2
LEAST_SHARE = 0.005  # Of the loss that a trial must save, and of its gain that a column must have.

Proposal = Derived | LinearScore


def with_pairs(binned: Binned, settings: Settings, effort: float, context: Context) -> Binned:
    """Every process searches the same sample by itself, and so comes to the same columns."""
    rows, n_columns = binned.problem.dataset.rows, binned.problem.schema.n_encoded
    most_rows = round(MOST_ROWS * effort**0.5 / max(1, min(n_columns, MOST_COLUMNS) / 30))
    sample = take_sample(binned, rows.spread(most_rows), settings, context)
    chosen, importances = _choose(sample, settings, Context(context.threads))
    if not chosen:
        return binned
    widened, table = _add(binned, chosen, context), sample.problem.dataset.table
    # In the model, text scores come after the pairs that are not learned.
    shift = widened.problem.schema.n_encoded - n_columns
    leading = np.argsort(-importances, kind="stable")[:MOST_STAND_INS].tolist()
    kept = sorted({*leading, *(j for each in chosen for j in each.sources)})
    made = make_stand_ins([*map(table.column, kept)])
    stand_ins = {j + shift * (j >= n_columns): made[k] for k, j in enumerate(kept)}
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

    def beats(self, other: Pilot) -> bool:
        gains = shares_gained(other.losses, self.losses)
        return gains.mean() > LEAST_SHARE and sure_gain(gains) > 0

    def keep(self, proposals: list[Proposal]) -> list[Proposal]:
        """The columns that are of use, as is each of their sources.

        An id's gain can be small beside a formula's. A score's sources have had their own test.
        """
        in_order = sorted(proposals, key=lambda each: isinstance(each, LinearScore))
        shares = zip(in_order, self.run.gains()[-len(proposals) :], strict=True)
        used = [each for each, share in shares if share > LEAST_SHARE or len(each.sources) == 1]
        sources = sorted({j for each in used if isinstance(each, Derived) for j in each.sources})
        shuffled = self.losses_with([partial(self._shuffle, j) for j in sources])
        needed = {j for j, losses in zip(sources, shuffled, strict=True) if self._is_harmed(losses)}
        return [each for each in used if isinstance(each, LinearScore) or needed >= {*each.sources}]

    def _is_harmed(self, losses: Doubles) -> bool:
        """Whether the loss of some target is clearly higher there."""
        n_tried = self.sample.schema.n_encoded
        return any(sure_gain(harm, n_tried=n_tried) > 0 for harm in losses - self.losses)

    def _shuffle(self, source: int, before: list[Floats], order: Indices) -> list[Floats]:
        schema = self.sample.schema
        after = [
            c[order] if j == source else c for c, j in zip(before, schema.sources, strict=True)
        ]
        for position, pair in schema.pairs.items():
            if source in pair.sources:
                after[position] = pair.compute([after[j] for j in pair.sources])
                if pair.kind == "sum":  # A fold has its own weights, so only add the change.
                    old = pair.compute([before[j] for j in pair.sources])
                    after[position] = before[position] - old + after[position]
        return after


def _residuals(problem: Problem, raw: Doubles | None, counts: np.ndarray | int) -> Residuals:
    grad, hess = problem.derivatives(Context(), raw)
    weight = problem.dataset.row_weights() * counts
    return Residuals(grad * weight, np.maximum(hess, 0) * weight)


def _choose(sample: Binned, settings: Settings, context: Context) -> tuple[list[Proposal], Doubles]:
    """Try all that explains the errors. What then stands out was drowned before, so try again.

    The columns' importances without any pair come second.
    """
    problem = sample.problem
    if problem.schema.n_columns < 2 or problem.units().count(problem.dataset) < 8 * N_FOLDS:
        return [], np.empty(0)
    folds = problem.hold_out(N_FOLDS, 1 / N_FOLDS, settings.random_state)
    best, chosen = Trial(sample, folds, settings, context), list[Proposal]()
    importances = best.run.gains()
    search = _make_search(problem, importances, context)
    for number in range(N_TRIALS):
        ids = [each.sources[0] for each in chosen if len(each.sources) == 1]
        found: list[Proposal] = []
        if settings.target_statistics:
            found += search.ids(best.residuals)
            found += search.crosses(best.residuals, importances, ids)
        if not number:
            formulas = search.formulas(best.residuals, importances, ids)
            scores = search.linear_scores(_residuals(problem, None, 1), importances, ids)
            rated = (search.significance(best.residuals, each.functions[0]) for each in scores)
            found += formulas
            found += scores if formulas or max(rated, default=0) > luck(8) else []
        crossed = {
            each.sources for each in chosen if isinstance(each, Derived) and each.kind == "cross"
        }
        if not (found := [each for each in found if each.sources not in crossed]):
            break
        trial = Trial(_add(sample, chosen + found, context), folds, settings, context)
        if not trial.beats(best):
            break
        best, chosen = trial, trial.keep(chosen + found)
    return chosen, importances


def _make_search(sample: Problem, importances: Doubles, context: Context) -> Search:
    """A pair column would not rise and fall with a monotone source."""
    schema, table = sample.schema, sample.dataset.table
    is_free = read_directions(sample.monotonic_cst, schema, False) == 0
    free = np.flatnonzero(is_free)
    leading = np.sort(free[np.argsort(-importances[free], kind="stable")[:MOST_COLUMNS]]).tolist()
    return Search(
        {j: table.column(j) for j in leading},
        [j for j in leading if schema.kinds[j] == "category"],
        [j for j in leading if schema.kinds[j] in AMOUNTS],
        sample.time_positions,
        context.threads,
    )


def _add(binned: Binned, proposals: list[Proposal], context: Context) -> Binned:
    """Each pair learns its sources' ranges, and a cross its cells, from all the rows."""
    schema, dataset = binned.problem.schema, binned.problem.dataset
    communicator = dataset.rows.communicator
    pairs = [each for each in proposals if isinstance(each, Derived)]

    def fit(k: int, _thread: int) -> Derived | None:
        columns = [*map(dataset.table.column, (pair := pairs[k]).sources)]
        ranges = communicator.reduce(np.array([*map(find_range, columns)]), np.maximum)
        ranges[[j in schema.levels for j in pair.sources]] = np.inf  # Levels have no nearest one.
        if pair.kind == "cross":
            cells = communicator.reduce(find_cells(pair, columns), np.union1d)
            if len(cells) > MOST_CELLS:
                return None
            pair = with_cells(pair, cells)
        return with_ranges(pair, ranges)

    fitted = [pair for pair in binned.problem.column_threads(context).map(fit, len(pairs)) if pair]
    binned = binned.with_learners(*(each for each in proposals if isinstance(each, LinearScore)))
    return binned.widen_to(binned.problem.with_pairs(fitted, context), context)
