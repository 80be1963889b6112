"""The training loop."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from gbdt.data.table import Doubles
from gbdt.losses import Leaves
from gbdt.model.model import Model
from gbdt.model.predict import add_tree
from gbdt.model.trees import Tree, Trees
from gbdt.training.binning import presort
from gbdt.training.boosting import Booster
from gbdt.training.metrics import make_metric
from gbdt.training.monitor import Callback, Progress, ProgressBar, Scoreboard
from gbdt.training.parameters import describe
from gbdt.training.plan import tree_limits
from gbdt.training.problem import Problem
from gbdt.training.samples import Sample

SEEDS_PER_ROUND = 2**20


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start


class Fit:
    """Rounds grown on one problem under one plan."""

    def __init__(self, problem: Problem, plan: Any, stopwatch: Stopwatch) -> None:
        self.problem, self.plan, self.stopwatch = problem, plan, stopwatch
        self.rounds: list[list[Tree]] = []
        sample, objective = problem.sample, problem.objective
        self.baseline = np.zeros(objective.n_outputs)
        rows = Leaves(sample.n_rows, sample.weight)
        if plan.init == "auto":
            self.baseline = objective.baseline(sample, self._start(sample), rows)
        self.raw = self._start(sample)
        self.scoreboard = self._make_scoreboard(rows)

    def _start(self, sample: Sample) -> Doubles:
        raw = np.repeat(self.baseline[:, None], sample.n_rows, axis=1)
        return raw if sample.offset is None else raw + sample.offset

    def _make_scoreboard(self, rows: Leaves) -> Scoreboard | None:
        problem, choices = self.problem, self.plan.eval_metric or "loss"
        if problem.validation is None and self.plan.eval_metric is None:
            return None
        # A loss that follows the fit is frozen, so that scores compare across rounds.
        objective = problem.objective.adapt(problem.sample, self.raw, rows)
        metrics = [
            make_metric(choice, objective, problem.classes)
            for choice in (choices if isinstance(choices, list) else [choices])
        ]
        if problem.validation is None:
            return Scoreboard("train", problem.sample, self.raw, metrics)
        return Scoreboard(
            "validation", problem.validation, self._start(problem.validation), metrics
        )

    def run(self, callbacks: Sequence[Callback]) -> None:
        plan = self.plan
        with self.stopwatch.phase("presort"):
            booster = self._make_booster()
        with closing(ProgressBar(plan.verbose, plan.n_estimators)) as bar:
            while len(self.rounds) < plan.n_estimators and not self._has_stalled():
                seed = (plan.random_state * 2**44 + len(self.rounds) * SEEDS_PER_ROUND) % 2**63
                with self.stopwatch.phase("grow trees"):
                    self.rounds.append(booster.grow_round(seed))
                scores = self._score_round()
                bar.show(len(self.rounds), scores)
                progress = Progress(len(self.rounds), scores, self.model)
                if any([callback(progress) for callback in callbacks]):  # noqa: C419  (call all)
                    break

    def _make_booster(self) -> Booster:
        schema, sample, plan = self.problem.schema, self.problem.sample, self.plan
        limits = tree_limits(plan, schema, sample, self.problem.objective)
        n_levels = np.zeros(schema.n_columns, np.int64)
        n_levels[list(schema.levels)] = [len(levels) for levels in schema.levels.values()]
        max_bins = plan.max_bins if plan.split_search == "histogram" else None
        layout = presort(sample.table, n_levels, max_bins, limits)
        return Booster(sample, self.raw, self.problem.objective, layout, limits, plan)

    def _score_round(self) -> dict[str, float]:
        if self.scoreboard is None:
            return {}
        with self.stopwatch.phase("score"):
            if self.problem.validation is not None:
                for tree in self.rounds[-1]:
                    add_tree(tree, self.problem.validation.table, self.scoreboard.raw[tree.output])
            return self.scoreboard.record()

    def _has_stalled(self) -> bool:
        return bool(len(self.rounds) - self.n_kept_rounds >= self.plan.n_iter_no_change)

    @property
    def n_kept_rounds(self) -> int:
        if self.plan.early_stopping and self.scoreboard:
            return self.scoreboard.best_round
        return len(self.rounds)

    def model(self) -> Model:
        """The model of the rounds so far, cut at the best one if stopping early."""
        problem = self.problem
        history = self.scoreboard.history if self.scoreboard else {}
        return Model(
            schema=problem.schema,
            trees=Trees.join(
                [tree for trees in self.rounds[: self.n_kept_rounds] for tree in trees]
            ),
            baseline=self.baseline,
            link=problem.objective.link,
            trees_per_round=problem.objective.n_outputs,
            classes=problem.classes,
            needs_offset=problem.sample.offset is not None,
            parameters=describe(self.plan),
            history={name: list(scores) for name, scores in history.items()},
            n_jobs=self.plan.n_jobs,
        )
