"""The training loop."""

import math
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from gbdt.auto.plan import Plan, report
from gbdt.fit.continuation import after_earlier, warn_of_seen_rows
from gbdt.fit.fold_model import FoldModel, average_trees
from gbdt.fit.folds import Folds
from gbdt.fit.monitor import Callback, Progress, Stopwatch
from gbdt.fit.problem import Problem
from gbdt.fit.pruning import count_levels, prune_derived, prune_levels
from gbdt.fit.scoreboard import Scoreboard
from gbdt.fit.scoring import TrainingScores, make_scoreboard
from gbdt.fit.shared_bins import bin_problem
from gbdt.fit.tree_limits import tree_limits
from gbdt.inference.intervals import learn_margins
from gbdt.learner.leaves import Leaves
from gbdt.losses.curves import SurvivalCurve
from gbdt.model.model import Model
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.context import Context
from gbdt.runtime.progress import ProgressBar

# Below this many values a tree grows so fast that threads would only queue for the GIL.
TINY_TREE_WORK = 20_000
ROWS_PER_THREAD = 20_000  # With fewer, a thread adds little to a shared tree.
SEED_STEP = 7919  # Between fold models, which should draw different rows and columns.
INTERRUPTED, AT_THE_CAP, BY_A_CALLBACK = "interrupted", "reached the cap", "stopped by a callback"


class Trainer:
    """Grows one ensemble, or one for each fold in step. The model is their average."""

    def __init__(self, problem: Problem, folds: Folds | None, plan: Plan, context: Context) -> None:
        self.problem, self.folds, self.plan, self.context = problem, folds, plan, context
        self.n_rounds, self.ending = 0, INTERRUPTED
        # For each output, or one for all. Set to cut the model at these rounds.
        self.chosen_rounds: Indices | None = None
        self.fold_models: list[FoldModel] = []
        self.level_counts = count_levels(problem.schema, problem.dataset)
        self.weights = [problem.dataset.weight]
        if folds:
            self.weights = [folds.training_weight(fold) for fold in range(folds.n_folds)]
        # A single fold's held-out rows must not shape even the baseline.
        weight = self.weights[0] if len(self.weights) == 1 else problem.dataset.weight
        rows = Leaves(problem.dataset.n_rows, weight, context)
        self.baseline = self._baseline(rows)
        self.scoreboard: Scoreboard | None = None
        self.training_scores: TrainingScores | None = None
        is_validated = folds or problem.validation
        if is_validated or plan.eval_metric is not None or plan.train_metrics:
            start = problem.starting_raw(problem.dataset, self.baseline, context.threads.size)
            # A loss that follows the fit is frozen, so that scores compare across rounds.
            frozen = problem.objective.adapt(problem.dataset, start, rows)
            del start
            settings = (plan, frozen.with_threads(context.threads), self.baseline, context)
            self.scoreboard = make_scoreboard(problem, folds, *settings)
            if is_validated and plan.train_metrics:
                self.training_scores = TrainingScores(problem, self.weights, *settings)

    def _baseline(self, rows: Leaves) -> Doubles:
        problem, zeros = self.problem, np.zeros(self.problem.objective.n_outputs)
        if self.plan.init != "auto":
            return problem.earlier.baseline if problem.earlier else zeros
        offset = problem.starting_raw(problem.dataset, zeros, 1)
        return problem.objective.baseline(problem.dataset, offset, rows)

    def run(self, callbacks: Sequence[Callback], stopwatch: Stopwatch) -> None:
        plan, earlier = self.plan, self.problem.earlier
        if earlier and self.folds and self.scoreboard:
            warn_of_seen_rows(earlier, self.scoreboard)
        with stopwatch.phase("presort"):
            self._make_fold_models()
        models = self.fold_models
        with closing(ProgressBar(plan.verbose, plan.n_estimators)) as bar:
            while self.n_rounds < plan.n_estimators and not self.has_stalled():
                with stopwatch.phase("grow trees"):
                    self.threads.map(lambda k, _: models[k].grow_round(), len(models))
                    self.n_rounds += 1
                with stopwatch.phase("score"):
                    scores = self._score_round()
                bar.show(self.n_rounds, scores)
                progress = Progress(self.n_rounds, scores, self.model)
                if any([callback(progress) for callback in callbacks]):  # noqa: C419  (call all)
                    self.ending = BY_A_CALLBACK
                    break
            else:
                self.ending = self._describe_end()
        board = self.scoreboard
        if earlier and plan.early_stopping and board and not board.has_surely_improved():
            self.chosen_rounds, self.ending = np.zeros(1, np.intp), "no new round clearly helped"

    def _describe_end(self) -> str:
        if self.has_stalled():
            return f"{self.plan.n_iter_no_change} rounds brought no improvement"
        lowest = max(self.scoreboard.lowest_rounds) if self.scoreboard else 0
        if self.plan.early_stopping and self.n_rounds - lowest < self.plan.n_iter_no_change:
            return f"{AT_THE_CAP} of {self.n_rounds:,} rounds while still improving"
        return f"ran all {self.n_rounds:,} rounds"

    def _make_fold_models(self) -> None:
        """Each fold model gets a thread, or else all threads in turn."""
        problem, context, dataset = self.problem, self.context, self.problem.dataset
        n_models = len(self.weights)
        limits = tree_limits(self.plan, problem).shared_by(n_models)
        bins = bin_problem(problem, self.baseline, limits, context)
        n_busy_on_one_tree = min(context.threads.size, dataset.rows.total // ROWS_PER_THREAD)
        in_parallel = n_models > 1 and context.is_alone and n_busy_on_one_tree <= n_models
        is_tiny = dataset.n_rows * (4 + dataset.table.n_columns) < TINY_TREE_WORK
        self.threads = (context if in_parallel and not is_tiny else context.single()).threads

        def make(fold: int, _thread: int) -> FoldModel:
            seed = self.plan.random_state + SEED_STEP * fold
            own_bins = bins._replace(limits=bins.limits.seeded(seed))
            own_context = context.single() if in_parallel else context
            return FoldModel(problem, self.weights[fold], self.baseline, own_bins, own_context)

        self.fold_models = self.threads.map(make, n_models)

    def _score_round(self) -> dict[str, float]:
        if self.scoreboard is None:
            return {}
        raws = [model.validation_raw for model in self.fold_models]
        raw = self.folds.out_of_fold(raws) if self.folds else raws[0].copy()
        stretch = self._stretch(self.n_rounds)
        scores = self.scoreboard.record(raw, stretch)
        if self.training_scores:
            raws = [model.booster.raw for model in self.fold_models]
            scores |= self.training_scores.record(raws, stretch)
        return scores

    def _stretch(self, n_rounds: int) -> float:
        """What a fold model's trees must be multiplied by, if it ends after these rounds."""
        return self.plan.n_estimators / max(n_rounds, 1) if self.plan.ensemble == "forest" else 1

    def has_stalled(self) -> bool:
        return bool(self.n_rounds - self.n_kept_rounds >= self.plan.n_iter_no_change)

    @property
    def kept_rounds(self) -> Indices:
        """For each output, or one for all."""
        if self.chosen_rounds is not None:
            return np.minimum(self.chosen_rounds, self.n_rounds)
        if self.plan.early_stopping and self.scoreboard:
            return self.scoreboard.best_rounds
        return np.array([self.n_rounds])

    @property
    def n_kept_rounds(self) -> int:
        return int(self.kept_rounds.max())

    @property
    def history(self) -> dict[str, list[float]]:
        history = self.scoreboard.history if self.scoreboard else {}
        return history | (self.training_scores.history if self.training_scores else {})

    def describe_validation(self) -> dict[str, str]:
        scheme = "eval_set" if self.problem.validation else "none"
        scheme = self.folds.description if self.folds else scheme
        facts = {"scheme": scheme + ", then refitted" * self.plan.refit, "ending": self.ending}
        if self.plan.refit and self.scoreboard:  # The model's own rounds are then more.
            n_earlier = self.problem.earlier.n_rounds if self.problem.earlier else 0
            facts["best round"] = str(n_earlier + max(self.scoreboard.lowest_rounds))
        return facts

    def refitter(self) -> "Trainer":
        """A trainer of the chosen rounds on all rows. More rows bear more rounds."""
        problem = self.problem.with_validation_rows()
        dataset = self.problem.dataset
        trained = [dataset.n_rows if w is None else np.count_nonzero(w) for w in self.weights]
        growth = problem.dataset.rows.total * len(trained) / problem.dataset.rows.sum(sum(trained))
        factor = math.sqrt(growth) if self.plan.ensemble == "boosting" else 1
        rounds = np.ceil(self.kept_rounds * factor)
        n_rounds = min(int(rounds.max()), self.plan.n_estimators)
        plan = self.plan.changed(
            n_estimators=n_rounds, early_stopping=False, eval_metric=None, train_metrics=False
        )
        if plan.ensemble == "forest":
            plan = plan.changed(learning_rate=1 / n_rounds)
        trainer = Trainer(problem, None, plan, self.context)
        trainer.chosen_rounds = rounds.astype(np.intp)
        return trainer

    def margins(self) -> list[list[float]] | None:
        """Calibrate intervals on the validation rows, if the plan asks for it."""
        board = self.scoreboard
        if not (self.plan.calibrate and board and (self.folds or self.problem.validation)):
            return None
        quantiles, y, weight = board.dataset.collect(np.sort(self._kept_raw(board).T))
        return learn_margins(quantiles, y[:, 0], weight)

    def _kept_raw(self, board: Scoreboard) -> Doubles:
        raw = board.best_raw if self.plan.early_stopping else board.last_raw
        return raw if self.n_kept_rounds else board.start

    def survival(self) -> SurvivalCurve | None:
        """Learn survival curves from the validation rows, or else from the training rows."""
        problem, board = self.problem, self.scoreboard
        if not problem.objective.loss.has_lifetimes:
            return None
        if board and board.dataset.mean(board.dataset.y[1]):
            return problem.objective.curve(board.dataset, self._kept_raw(board))
        raws = [model.booster.raw for model in self.fold_models]
        return problem.objective.curve(problem.dataset, np.mean(raws, axis=0)) if raws else None

    def model(
        self, margins: list[list[float]] | None = None, judge: "Trainer | None" = None
    ) -> Model:
        """The model of the rounds so far, cut at the best one if stopping early.

        ``judge`` is the trainer that chose the rounds, if this one refits.
        """
        problem, n_rounds, judge = self.problem, self.n_kept_rounds, judge or self
        stretch, is_softmax = self._stretch(n_rounds), problem.objective.link == "softmax"
        trees, sizes = average_trees(self.fold_models, self.kept_rounds, stretch, is_softmax)
        rounds: dict[str, Any] = {
            "trees": trees,
            "trees_per_round": sizes,
            "n_averaged_rounds": n_rounds if self.plan.ensemble == "forest" else 0,
            "history": {name: list(scores) for name, scores in judge.history.items()},
        }
        rounds = after_earlier(problem.earlier, **rounds) if problem.earlier else rounds
        schema, rounds["trees"] = prune_levels(problem.schema, rounds["trees"], self.level_counts)
        schema, rounds["trees"] = prune_derived(schema, rounds["trees"])
        # Only a fit that has ended is sure to have every process here.
        is_whole = self.context.is_alone or self.ending != INTERRUPTED
        return Model(
            **rounds,
            schema=schema,
            baseline=self.baseline,
            link=problem.objective.link,
            classes=problem.model_classes,
            needs_offset=problem.dataset.offset is not None,
            parameters=report(judge.plan, judge.problem),
            validation=judge.describe_validation(),
            margins=margins,
            survival=judge.survival() if is_whole else None,
            n_jobs=self.plan.n_jobs,
        )
