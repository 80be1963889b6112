"""The runs of one fit, in order, and the model that they make."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gbdt.auto.blend import other_members, weigh
from gbdt.auto.calibration import baseline_shift
from gbdt.auto.defaults import FOLDS, count_folds
from gbdt.auto.evidence import shares_gained, sure_gain
from gbdt.auto.futures import (
    LaterRows,
    NewEntities,
    check_later_rows,
    fit_new_entities,
    is_entity,
    is_time,
    rounds_for_all_rows,
    rounds_for_later_rows,
)
from gbdt.auto.keys import Key, find_keys
from gbdt.auto.plan import Plan
from gbdt.auto.trend import Trend, choose_trend
from gbdt.fit.assemble import Member, Rounds, assemble
from gbdt.fit.constraints import read_directions
from gbdt.fit.folds import Folds
from gbdt.fit.monitor import Callback, Progress, Stopwatch
from gbdt.fit.prepared import Binned, bin_problem, prepare
from gbdt.fit.run import Run
from gbdt.fit.settings import Settings
from gbdt.fit.terms import assemble_terms
from gbdt.inference.intervals import learn_margins
from gbdt.losses.curves import SurvivalCurve
from gbdt.model.model import Model
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.context import Context
from gbdt.runtime.progress import ProgressBar

INTERRUPTED, AT_THE_CAP, BY_A_CALLBACK = "interrupted", "reached the cap", "stopped by a callback"


class Fitting:
    """Can give the best model so far at any moment, which is what callbacks and Ctrl-C get."""

    def __init__(
        self, plan: Plan, parameters: dict[str, Any], context: Context, stopwatch: Stopwatch
    ) -> None:
        self.plan, self.parameters, self.context = plan, parameters, context
        self.stopwatch, self.facts = stopwatch, {"ending": INTERRUPTED}
        self.judge: Run | None = None  # The run whose scores are the history.
        self.members: list[Member] = []  # Until there are any, the judge makes the model.
        self.held_out: Doubles | None = None  # The members' predictions of the judge's rows.
        self.margins: list[list[float]] | None = None
        self.shift: Doubles | float = 0.0  # Of the baseline.
        self.n_watched = 0  # The rounds that callbacks have seen, of all members.
        self.trend: Rounds | None = None
        self.new_entities: NewEntities | None = None
        self.later_rows: LaterRows | None = None

    def run(self, binned: Binned, folds: Folds | None, callbacks: Sequence[Callback]) -> Run:
        """Return the judge."""
        plan, settings, problem = self.plan, self.plan.settings, binned.problem
        self.judge = judge = self._start(binned, folds, settings)
        if folds and not settings.early_stopping:
            # Rows are held out only to calibrate intervals, so the model can have them all.
            self._advance(judge)
            self.margins = self._calibrate(judge)
            self.judge = judge = self._start(binned, None, settings)
        is_stopped = self._advance(judge, callbacks)
        self.facts["ending"] = BY_A_CALLBACK if is_stopped else _describe_end(judge)
        if problem.earlier and settings.early_stopping and not _has_helped(judge):
            self.facts["ending"] = "no new round clearly helped"
            self.members, self.held_out = [Member(judge, np.zeros(1, int))], judge.scoreboard.start
            return judge
        is_free = plan.is_tuned and settings.early_stopping and not (is_stopped or problem.earlier)
        trend = self._find_trend(judge) if plan.trend and judge.prepared.folds else None
        self.judge = judge = trend[1] if trend else judge
        main = self._refit(judge, is_free) if plan.refit else Member(judge, judge.kept_rounds)
        self.members = [main]
        if trend:
            self.trend = trend[0].rounds(main.run)
            self.facts["trend"] = trend[0].describe(problem)
        is_uncut = main.kept_rounds.max() == main.run.kept_rounds.max()
        if is_free and main.run.is_validated and is_uncut:
            self._blend(main.run, callbacks)
        return judge

    def serve_both_futures(self, importances: Doubles) -> list[Key]:
        """After a fit on random folds. Return the keys that no gate takes care of."""
        assert self.judge
        main, problem = self.judge, self.judge.prepared.problem
        keys = find_keys(problem, importances, self.context)
        if not self.plan.may_gate or self.plan.refit or self.plan.calibrate:
            return keys
        # A gate would break a monotone column's order, and reads numbers through a pair column.
        directions = read_directions(problem.monotonic_cst, problem.schema, False)
        free = [key for key in keys if key.column is not None and not directions[key.column]]
        listed = [k for k in free if self.plan.column_pairs or k.column in problem.schema.levels]
        by_entity = sorted(listed, key=lambda key: -key.as_entity)
        entity = next((key.column for key in by_entity if is_entity(problem, key)), None)
        time = next((k.column for k in free if k.column != entity and is_time(problem, k)), None)
        if entity is not None and (found := fit_new_entities(main, entity)):
            self.facts["new entities"] = f"own trees for an unseen {problem.schema.label(entity)!r}"
            self.new_entities = found
        if time is not None and (later := check_later_rows(main, time)):
            name = problem.schema.label(time)
            self.facts["later rows"] = f"only {later.n_rounds:,} rounds after the last {name!r}"
            self.later_rows = later
        is_only_time = time is not None and all(key.as_time >= key.as_entity for key in keys)
        return [] if entity is not None or is_only_time else keys

    def model(self, *, is_whole: bool = True) -> Model:
        """Unless ``is_whole``, other processes may be gone, and nothing is asked of them."""
        judge = self.judge
        assert judge
        members = self.members or [Member(judge, judge.kept_rounds)]
        prepared = members[0].run.prepared
        make = partial(assemble_terms, members[0], is_whole)
        if (kind := judge.settings.ensemble) != "additive":
            schema = self.new_entities.schema if self.new_entities else prepared.binned.schema
            make = partial(assemble, prepared, self._parts(members), schema, kind == "forest")
        return make(
            history=judge.history,
            baseline=prepared.baseline + self.shift,
            parameters=dict(self.parameters),
            validation=self._describe_validation(judge, members),
            margins=self.margins or (self._calibrate(judge) if is_whole else None),
            survival=self._survival(judge) if is_whole else None,
            n_jobs=self.parameters["n_jobs"],
        )

    def model_so_far(self) -> Model:
        return self.model(is_whole=self.context.is_alone)

    def _parts(self, members: list[Member]) -> list[Rounds]:
        parts = [member.rounds() for member in members if member.weight]
        if later := self.later_rows:
            late = [part.where(part.numbers >= later.n_rounds) for part in parts]
            parts = [part.where(part.numbers < later.n_rounds) for part in parts]
            parts += [part.behind(later.gate, for_known=True) for part in late]
        if new := self.new_entities:
            parts = [part.behind(new.gate, for_known=True) for part in parts]
            parts.append(new.member.rounds().behind(new.gate, for_known=False))
        return [*parts, self.trend] if self.trend else parts

    def _start(self, binned: Binned, folds: Folds | None, settings: Settings) -> Run:
        with self.stopwatch.phase("presort"):
            return Run(prepare(binned, folds, self.context), settings, self.context)

    def _advance(self, run: Run, callbacks: Sequence[Callback] = ()) -> bool:
        """Return whether a callback stopped the run."""
        is_stopped = False

        def watch(scores: dict[str, float]) -> bool:
            nonlocal is_stopped
            bar.show(run.n_rounds, scores)
            self.n_watched += bool(callbacks)
            progress = Progress(self.n_watched, scores, self.model_so_far)
            is_stopped = any([callback(progress) for callback in callbacks])  # noqa: C419  (call all)
            return is_stopped

        with closing(ProgressBar(run.settings.verbose, run.settings.n_estimators)) as bar:
            run.advance(watch=watch, may_pause=bool(callbacks), stopwatch=self.stopwatch)
        return is_stopped

    def _find_trend(self, judge: Run) -> tuple[Trend, Run] | None:
        """A trend, and a judge whose scores count it in."""
        with self.stopwatch.phase("trend"):
            if not (trend := choose_trend(judge, insists=self.plan.trend != "auto")):
                return None
            again = Run(judge.prepared, judge.settings, self.context, trend.on_held_out(judge))
            again.advance(None if judge.is_over else judge.n_rounds)
            if self.facts["ending"] != BY_A_CALLBACK:
                self.facts["ending"] = _describe_end(again)
            return trend, again

    def _refit(self, judge: Run, is_free: bool) -> Member:
        """Train on the validation rows too."""
        binned, settings, problem = judge.prepared.binned, judge.settings, judge.prepared.problem
        if is_free and problem.times is not None and self.plan.n_folds > 1:
            # The very fit that would be made with no hint, unless the latest rows object to it.
            n_units = problem.units().count(problem.dataset)
            n_folds = min(count_folds(self.plan.budget), n_units)
            share = 1 / max(n_folds, min(FOLDS, n_units))
            folds = problem.hold_out(n_folds, share, settings.random_state)
            main = self._start(binned, folds, replace(settings, train_metrics=False))
            with self.stopwatch.phase("grow trees"):
                rounds = rounds_for_later_rows(judge, main)
                return Member(main, main.advance().kept_rounds if rounds is None else rounds)
        if problem.validation:
            # Its rows are new to the learned columns, and so need no cross-fitting.
            problem = problem.with_columns(*binned.cross_fitted(self.context))
            binned = bin_problem(problem.with_validation_rows(), settings, self.context)
        rounds = rounds_for_all_rows(judge, binned.problem.dataset.rows.total)
        n_rounds = int(rounds.max())
        settings = replace(
            settings,
            n_estimators=n_rounds,
            learning_rate=1 / n_rounds if settings.ensemble == "forest" else settings.learning_rate,
            early_stopping=False,
            round_price=0.0,
            eval_metric=None,
            train_metrics=False,
        )
        self._advance(run := self._start(binned, None, settings))
        return Member(run, rounds)

    def _blend(self, first: Run, callbacks: Sequence[Callback]) -> None:
        """Add what members the budget pays for, and calibrate the result."""
        runs, names, weights = [first], ["the first"], np.ones(1)
        for name, run in self._other_runs(first, callbacks):
            weights = weigh([*runs, run])
            if not weights[-1]:
                weights = weigh(runs)
                continue
            runs, names = [*runs, run], [*names, name]
            self.members = [Member(r, r.kept_rounds, w) for r, w in zip(runs, weights, strict=True)]
            shares = (f"{name} {w:.0%}" for name, w in zip(names, weights, strict=True) if w)
            self.facts["blend"] = ", ".join(shares)
        held_out = np.asarray(sum(w * run.held_out() for run, w in zip(runs, weights, strict=True)))
        self.held_out = held_out if first is self.judge else None
        if self.plan.shifts_baseline and first.prepared.folds:
            self.shift = baseline_shift(first, held_out)

    def _other_runs(self, first: Run, callbacks: Sequence[Callback]) -> Iterator[tuple[str, Run]]:
        """As many grow at once as have a thread for each fold. Callbacks see one at a time."""
        members = [*other_members(self.plan.settings, self.plan.spare, self.plan.free)]
        n_threads = self.context.in_step().threads.size
        n_at_once = 1 if callbacks else max(n_threads // len(first.prepared.by_fold), 1)

        def grow(batch: list[tuple[str, Settings]], teams: list[Context], k: int, _: int) -> Run:
            run = Run(first.prepared, batch[k][1], teams[k])
            if k:  # The first shows the progress.
                run.advance()
            elif self._advance(run, callbacks):
                self.facts["ending"] = BY_A_CALLBACK
            return run

        while members and self.facts["ending"] != BY_A_CALLBACK:
            batch, members = members[:n_at_once], members[n_at_once:]
            threads, teams = self.context.share_out(len(batch))
            runs = threads.map(partial(grow, batch, teams), len(batch))
            yield from zip([name for name, _ in batch], runs, strict=True)

    def _held_out(self, judge: Run) -> Doubles:
        return judge.held_out() if self.held_out is None else self.held_out

    def _calibrate(self, judge: Run) -> list[list[float]] | None:
        if not (self.plan.calibrate and judge.is_validated):
            return None
        quantiles, y, weight = judge.scoreboard.dataset.collect(np.sort(self._held_out(judge).T))
        return learn_margins(quantiles, y[:, 0], weight)

    def _survival(self, judge: Run) -> SurvivalCurve | None:
        """Learn survival curves from the validation rows, or else from the training rows."""
        problem = judge.prepared.problem
        if not problem.objective.loss.has_lifetimes:
            return None
        if judge.is_validated and (held := judge.scoreboard.dataset).mean(held.y[1]):
            return problem.objective.curve(held, self._held_out(judge))
        return problem.objective.curve(problem.dataset, np.mean(judge.training_raws(), axis=0))

    def _describe_validation(self, judge: Run, members: list[Member]) -> dict[str, str]:
        problem, folds = judge.prepared.problem, judge.prepared.folds
        scheme = folds.description if folds else "eval_set" if problem.validation else "none"
        facts = {"scheme": scheme + ", then refitted" * self.plan.refit} | self.facts
        if judge.settings.ensemble == "additive":  # The model's own rounds are its terms.
            facts["best round"] = str(judge.kept_rounds.max())
        elif len(members) > 1 or members[0].run is not judge or self.new_entities:
            n_earlier = problem.earlier.n_rounds if problem.earlier else 0
            facts["best round"] = str(n_earlier + max(judge.scoreboard.lowest_rounds))
        return facts


def _describe_end(run: Run) -> str:
    patience = run.settings.n_iter_no_change
    if run.has_stalled():
        return f"{patience} rounds brought no improvement"
    if run.is_too_dear():
        return "further rounds gained too little for this effort"
    if run.settings.early_stopping and run.n_rounds - max(run.scoreboard.lowest_rounds) < patience:
        return f"{AT_THE_CAP} of {run.n_rounds:,} rounds while still improving"
    return f"ran all {run.n_rounds:,} rounds"


def _has_helped(run: Run) -> bool:
    board = run.scoreboard
    gains = shares_gained(board.row_losses(board.start), board.row_losses(run.held_out()))
    return sure_gain(gains, n_tried=2) > 0  # The best of many rounds, which differ little.
