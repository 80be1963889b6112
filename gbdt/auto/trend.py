"""Carry a trend past the last period, where trees alone would forecast flat.

A slope is that of a model's own raw predictions over its latest training rows, so it suits every
loss and link. It is 0 within the training range, and so changes nothing that was learned there.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from gbdt.auto.evidence import shares_gained, sure_gain
from gbdt.auto.parameters import Parameters
from gbdt.fit.assemble import Rounds
from gbdt.fit.constraints import read_directions
from gbdt.fit.gates import Gate, staircase
from gbdt.fit.problem import Problem
from gbdt.fit.run import Run
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.trees import Trees

N_STEPS, N_SLOPES = 128, 16  # A model holds a trend as stairs, and levels share so many slopes.
N_PERIODS = 24


@dataclass(frozen=True)
class Trend:
    """Slopes over the latest ``share`` of the time, for each level of a ``column`` or for all."""

    share: float
    column: int | None

    def slopes(self, problem: Problem, raw: Doubles, is_used: np.ndarray) -> Doubles:
        """``(n_outputs, n_levels + 1)``, with the slope of all levels last.

        They are shrunk as far as the slopes of earlier stretches failed to foretell the next ones.
        """
        collect, n_levels = problem.dataset.rows.collect, self._count_levels(problem)
        is_used = collect(is_used)
        raw = raw if problem.dataset.offset is None else raw - problem.dataset.offset
        codes, raw = collect(self._codes(problem))[is_used], collect(raw.T)[is_used].T
        times = _times(problem)[is_used]
        times -= times.max()

        def between(start: float, end: float) -> Doubles:
            rows = (times >= start * times.min()) & (times <= end * times.min())
            return _fit_lines(times[rows], raw[:, rows], codes[rows], n_levels)

        n_stretches = max(round(1 / self.share), 2)
        past = [between((k + 1) / n_stretches, k / n_stretches) for k in range(n_stretches)]
        later, earlier = np.array(past[:-1]), np.array(past[1:])
        counts = np.bincount(codes, minlength=n_levels + 1)
        agreed, size = (
            (counts * each).sum(axis=(0, 2))
            for each in (2 * earlier * later, earlier**2 + later**2)
        )
        persistence = np.divide(agreed, size, out=np.ones_like(size), where=size > 0).clip(min=0)
        return np.asarray(between(self.share, 0) * persistence[:, None])

    def on_held_out(self, run: Run) -> Doubles:
        """What each fold's own trend adds to the rows that it holds out."""
        problem, folds = run.prepared.problem, run.prepared.folds
        assert folds
        assert problem.times is not None
        added, codes = [], self._codes(problem)
        for raw, trains in zip(run.training_raws(), folds.trains, strict=True):
            seen = _times(problem)[problem.dataset.rows.collect(trains)]
            ahead = (problem.times - seen.max()).clip(0, np.ptp(seen))
            added.append(self.slopes(problem, raw, trains)[:, codes] * ahead)
        return folds.out_of_fold(
            [a.take(t, axis=1) for a, t in zip(added, folds.tests, strict=True)]
        )

    def rounds(self, run: Run) -> Rounds:
        """The trend of a run on all rows. It goes only as far ahead as the rows go back."""
        problem, times = run.prepared.problem, _times(run.prepared.problem)
        raw = np.mean(run.training_raws(), axis=0)
        # Stairs start one period wide, and widen if there are too few to go all the way.
        steps, period = np.arange(N_STEPS), np.ptp(times) / (len(np.unique(times)) - 1)
        left = max(np.ptp(times) - steps[-1] * period, 0)
        ahead = steps * period + (steps / steps[-1]) ** 3 * left
        thresholds, parts = times.max() + (ahead[1:] + ahead[:-1]) / 2, []
        (time,) = problem.time_positions

        def stairs(slope: float, output: int, n_rows: int) -> Trees:
            tree = staircase(time, thresholds, slope * ahead.clip(max=np.ptp(times)), output)
            tree.nodes["weight"][0] = n_rows
            return Gate(time, threshold=times.max()).guard(Trees.join([tree]), for_known=False)

        slopes = self.slopes(problem, raw, np.ones(raw.shape[1], bool))
        for output, (*own, overall) in enumerate(slopes):
            parts.append(stairs(overall, output, len(times)))
            for levels in np.array_split(np.argsort(own), min(N_SLOPES, len(own))) if own else ():
                assert self.column is not None
                n_rows = run.prepared.level_counts[self.column][levels].sum()
                extra = stairs(np.take(own, levels).mean() - overall, output, n_rows)
                gate = Gate(self.column, np.sort(levels))
                parts.append(gate.guard(extra, for_known=True, unknown_weight=len(times) - n_rows))
        return Rounds(Trees.chain(parts), np.zeros(len(parts), np.intp))

    def describe(self, problem: Problem) -> str:
        by = "" if self.column is None else f", by {problem.schema.encoded_label(self.column)}"
        return f"at most that of the last {self.share:.0%} of the time{by}"

    def _count_levels(self, problem: Problem) -> int:
        return 0 if self.column is None else len(problem.schema.encoded_levels[self.column])

    def _codes(self, problem: Problem) -> Indices:
        if self.column is None:
            return np.zeros(problem.dataset.n_rows, np.intp)
        values = problem.dataset.table.column(self.column)
        return np.where(values == values, values, self._count_levels(problem)).astype(np.intp)


def _fit_lines(times: Doubles, raw: Doubles, codes: Indices, n_levels: int) -> Doubles:
    def by_level(values: Doubles | None) -> Doubles:
        return np.bincount(codes, values, n_levels + 1).astype(np.float64)

    times = times - (by_level(times) / np.maximum(by_level(None), 1))[codes]
    xx, xy = by_level(times * times), np.array([by_level(times * each) for each in raw])
    overall = xy.sum(axis=1, keepdims=True) / (xx.sum() or 1)
    # As if each level had one more row, on the overall line.
    prior = (xx.sum() or 1) / max(len(times), 1)
    slopes: Doubles = (xy + prior * overall) / (xx + prior)
    slopes[:, -1:] = overall
    return slopes


def why_no_trend(given: Parameters, problem: Problem) -> str:
    """What rules out a trend, if anything does."""
    if problem.time_column is None:
        return "there is no time_column"
    directions = read_directions(problem.monotonic_cst, problem.schema, False)
    is_monotone = directions[problem.time_positions].any()
    reasons = {
        "a trend is tested on the latest rows, and not on an eval_set": problem.validation,
        "a continued model keeps the trend that it has": problem.earlier,
        "a forest only averages its trees": given.ensemble == "forest",
        "a ranking compares rows of one query": problem.objective.loss.needs_queries,
        "a trend might go against the time's monotonic_cst": is_monotone,
        "some times are infinite": not np.isfinite(_times(problem)).all(),
    }
    return next((reason for reason, applies in reasons.items() if applies), "")


def choose_trend(run: Run, insists: bool) -> Trend | None:
    """The best trend on the latest rows, if they confirm it."""
    problem, board = run.prepared.problem, run.scoreboard
    gains = run.gains()
    has_stumps = run.settings.max_depth == 1 or run.settings.max_leaf_nodes == 2
    may_interact = not (has_stumps or problem.interaction_cst)
    levelled = [j for j in problem.schema.encoded_levels if may_interact and gains[j]]
    columns = [None, *sorted(levelled, key=lambda j: -gains[j])[:1]]
    trends = [Trend(*each) for each in product((1, 0.5, 0.25), columns)]
    before = board.row_losses(run.held_out())
    gained = [
        shares_gained(before, board.row_losses(run.held_out() + each.on_held_out(run)))
        for each in trends
    ]
    best = int(np.argmax([each.mean() for each in gained]))
    return trends[best] if insists or latest_rows_confirm(run, gained[best], len(trends)) else None


def latest_rows_confirm(run: Run, gains: Doubles, n_tried: int = 1) -> bool:
    """Whether the held-out rows' gains are sure, and there in every fold.

    One event can move a whole fold, and neighbours in time move together.
    """
    problem, folds = run.prepared.problem, run.prepared.folds
    assert folds
    assert problem.times is not None
    collect, fold = folds.validation.rows.collect, np.zeros(len(folds.held), np.intp)
    for k, places in enumerate(folds.places):
        fold[places] = k
    times = collect(problem.times[folds.held])
    periods = np.sort(times).searchsorted(times) * N_PERIODS // len(times)
    return sure_gain(gains, periods, n_tried) > 0 and np.bincount(collect(fold), gains).min() > 0


def _times(problem: Problem) -> Doubles:
    assert problem.times is not None
    return problem.dataset.rows.collect(problem.times)
