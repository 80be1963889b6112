"""The runs of one fit: to calibrate intervals, in earnest, and to refit on all rows."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from gbdt.auto.plan import Plan
from gbdt.fit.assemble import assemble
from gbdt.fit.continuation import warn_of_seen_rows
from gbdt.fit.folds import Folds
from gbdt.fit.monitor import Callback, Progress, Stopwatch
from gbdt.fit.prepared import Binned, bin_problem, prepare
from gbdt.fit.run import Run
from gbdt.fit.settings import Settings
from gbdt.inference.intervals import learn_margins
from gbdt.losses.curves import SurvivalCurve
from gbdt.model.model import Model
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.context import Context
from gbdt.runtime.progress import ProgressBar

INTERRUPTED, AT_THE_CAP, BY_A_CALLBACK = "interrupted", "reached the cap", "stopped by a callback"
NO_HELP = "no new round clearly helped"


class Fitting:
    """Can give a model at any moment, which is what callbacks and Ctrl-C get."""

    def __init__(
        self, plan: Plan, parameters: dict[str, Any], context: Context, stopwatch: Stopwatch
    ) -> None:
        self.plan, self.parameters, self.context = plan, parameters, context
        self.stopwatch, self.ending = stopwatch, INTERRUPTED
        self.judge: Run | None = None  # The run that chooses the rounds.
        self.refitted: tuple[Run, Indices] | None = None  # With the rounds of each output.
        self.margins: list[list[float]] | None = None

    def run(self, binned: Binned, folds: Folds | None, callbacks: Sequence[Callback]) -> Run:
        """Return the run that chose the rounds."""
        settings = self.plan.settings
        self.judge = judge = self._start(binned, folds, settings)
        if binned.problem.earlier and folds:
            warn_of_seen_rows(binned.problem.earlier, judge.scoreboard)
        if folds and not settings.early_stopping:
            # Rows are held out only to calibrate intervals, so the model can have them all.
            self._advance(judge, ())
            self.margins = self._calibrate(judge)
            self.judge = judge = self._start(binned, None, settings)
        is_stopped = self._advance(judge, callbacks)
        self.ending = BY_A_CALLBACK if is_stopped else _describe_end(judge)
        is_checked = binned.problem.earlier and settings.early_stopping
        if is_checked and not judge.scoreboard.has_surely_improved():
            self.ending = NO_HELP
        self.margins = self.margins or self._calibrate(judge)
        if self.plan.refit:
            self._refit(judge)
        return judge

    def model(self, *, is_whole: bool = True) -> Model:
        """Unless ``is_whole``, other processes may be gone, and nothing is asked of them."""
        judge = self.judge
        assert judge
        run, rounds = self.refitted or (judge, self._kept_rounds(judge))
        return assemble(
            run,
            rounds,
            judge.history,
            parameters=dict(self.parameters),
            validation=self._describe_validation(judge),
            margins=self.margins or (self._calibrate(judge) if is_whole else None),
            survival=self._survival(judge) if is_whole else None,
            n_jobs=self.parameters["n_jobs"],
        )

    def model_so_far(self) -> Model:
        return self.model(is_whole=self.context.is_alone)

    def _start(self, binned: Binned, folds: Folds | None, settings: Settings) -> Run:
        with self.stopwatch.phase("presort"):
            return Run(prepare(binned, folds, self.context), settings, self.context)

    def _advance(self, run: Run, callbacks: Sequence[Callback]) -> bool:
        """Return whether a callback stopped the run."""
        is_stopped = False

        def watch(scores: dict[str, float]) -> bool:
            nonlocal is_stopped
            bar.show(run.n_rounds, scores)
            progress = Progress(run.n_rounds, scores, self.model_so_far)
            is_stopped = any([callback(progress) for callback in callbacks])  # noqa: C419  (call all)
            return is_stopped

        with closing(ProgressBar(run.settings.verbose, run.settings.n_estimators)) as bar:
            run.advance(None, watch, self.stopwatch)
        return is_stopped

    def _refit(self, judge: Run) -> None:
        """Train the chosen rounds on all rows. More rows bear more rounds."""
        binned, settings, rows = (
            judge.prepared.binned,
            judge.settings,
            judge.prepared.problem.dataset.rows,
        )
        folds = judge.prepared.folds
        n_trained = (
            rows.communicator.sum(np.sum(folds.trains)) / folds.n_folds if folds else rows.total
        )
        if binned.problem.validation:
            # Its rows are new to the learned columns, and so need no cross-fitting.
            problem = binned.problem.with_columns(*binned.cross_fitted(self.context))
            binned = bin_problem(problem.with_validation_rows(), settings, self.context)
        is_forest = settings.ensemble == "forest"
        growth = 1 if is_forest else math.sqrt(binned.problem.dataset.rows.total / n_trained)
        rounds = np.ceil(self._kept_rounds(judge) * growth).clip(max=settings.n_estimators)
        n_rounds = int(rounds.max())
        settings = replace(
            settings,
            n_estimators=n_rounds,
            learning_rate=1 / n_rounds if is_forest else settings.learning_rate,
            early_stopping=False,
            eval_metric=None,
            train_metrics=False,
        )
        self._advance(run := self._start(binned, None, settings), ())
        self.refitted = run, rounds.astype(np.intp)

    def _kept_rounds(self, judge: Run) -> Indices:
        return judge.kept_rounds * (self.ending != NO_HELP)

    def _held_out(self, judge: Run) -> Doubles:
        return judge.held_out() if self._kept_rounds(judge).any() else judge.scoreboard.start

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
        return problem.objective.curve(problem.dataset, judge.training_raw())

    def _describe_validation(self, judge: Run) -> dict[str, str]:
        problem, folds = judge.prepared.problem, judge.prepared.folds
        scheme = folds.description if folds else "eval_set" if problem.validation else "none"
        facts = {"scheme": scheme + ", then refitted" * self.plan.refit, "ending": self.ending}
        if self.refitted:  # The model's own rounds are then more.
            n_earlier = problem.earlier.n_rounds if problem.earlier else 0
            facts["best round"] = str(n_earlier + max(judge.scoreboard.lowest_rounds))
        return facts


def _describe_end(run: Run) -> str:
    patience = run.settings.n_iter_no_change
    if run.has_stalled:
        return f"{patience} rounds brought no improvement"
    if run.settings.early_stopping and run.n_rounds - max(run.scoreboard.lowest_rounds) < patience:
        return f"{AT_THE_CAP} of {run.n_rounds:,} rounds while still improving"
    return f"ran all {run.n_rounds:,} rounds"
