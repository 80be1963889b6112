"""The training loop."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np

from gbdt.data.table import Doubles
from gbdt.losses import Leaves
from gbdt.model.model import Model
from gbdt.model.predict import add_trees
from gbdt.model.trees import Tree, Trees
from gbdt.training.binning import presort
from gbdt.training.boosting import Booster
from gbdt.training.forest import Forest
from gbdt.training.metrics import make_metric
from gbdt.training.monitor import Callback, Progress, ProgressBar, Scoreboard
from gbdt.training.parameters import describe
from gbdt.training.plan import Plan, tree_limits
from gbdt.training.problem import Problem
from gbdt.training.samples import Sample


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

    def __init__(self, problem: Problem, plan: Plan, stopwatch: Stopwatch) -> None:
        self.problem, self.plan, self.stopwatch = problem, plan, stopwatch
        self.earlier = plan.init if isinstance(plan.init, Model) else None
        self.rounds: list[list[Tree]] = []
        sample, objective = problem.sample, problem.objective
        self.baseline = self.earlier.baseline if self.earlier else np.zeros(objective.n_outputs)
        rows = Leaves(sample.n_rows, sample.weight)
        if plan.init == "auto":
            self.baseline = objective.baseline(sample, self._start(sample), rows)
        self.raw = self._start(sample)
        self.scoreboard = self._make_scoreboard(rows)

    def _start(self, sample: Sample) -> Doubles:
        """The raw predictions before this fit's first round, added up as a model would."""
        raw = np.repeat(self.baseline[None], sample.n_rows, axis=0)
        if sample.offset is not None:
            raw += sample.offset.T
        if self.earlier:
            add_trees(self.earlier.trees, sample.table, raw, self.plan.n_jobs)
        return np.ascontiguousarray(raw.T)

    def _make_scoreboard(self, rows: Leaves) -> Scoreboard | None:
        problem, plan = self.problem, self.plan
        if problem.validation is None and plan.eval_metric is None:
            return None
        choices = plan.eval_metric or ("loss" if problem.sample.group is None else "ndcg@10")
        # A loss that follows the fit is frozen, so that scores compare across rounds.
        objective = problem.objective.adapt(problem.sample, self.raw, rows)
        metrics = [
            make_metric(choice, objective, problem.classes)
            for choice in (choices if isinstance(choices, list) else [choices])
        ]
        sample = problem.validation or problem.sample
        name = "validation" if problem.validation else "train"
        return Scoreboard(name, sample, self._start(sample), metrics)

    def run(self, callbacks: Sequence[Callback]) -> None:
        plan = self.plan
        with self.stopwatch.phase("presort"):
            rounds = self._make_ensemble().rounds(self.earlier.n_rounds if self.earlier else 0)
        with closing(ProgressBar(plan.verbose, plan.n_estimators)) as bar:
            while len(self.rounds) < plan.n_estimators and not self._has_stalled():
                with self.stopwatch.phase("grow trees"):
                    self.rounds.append(next(rounds))
                scores = self._score_round()
                bar.show(len(self.rounds), scores)
                progress = Progress(len(self.rounds), scores, self.model)
                if any([callback(progress) for callback in callbacks]):  # noqa: C419  (call all)
                    break

    def _make_ensemble(self) -> Booster:
        schema, sample, plan = self.problem.schema, self.problem.sample, self.plan
        limits = tree_limits(plan, self.problem)
        n_levels = np.zeros(schema.n_columns, np.int64)
        n_levels[list(schema.levels)] = [len(levels) for levels in schema.levels.values()]
        max_bins = plan.max_bins if plan.split_search == "histogram" else None
        layout = presort(sample.table, n_levels, max_bins, limits)
        ensemble = Forest if plan.ensemble == "forest" else Booster
        return ensemble(sample, self.raw, self.problem.objective, layout, limits, plan)

    def _score_round(self) -> dict[str, float]:
        if self.scoreboard is None:
            return {}
        with self.stopwatch.phase("score"):
            return self.scoreboard.record(self.rounds[-1], self._stretch(len(self.rounds)))

    def _stretch(self, n_rounds: int) -> float:
        """What the trees' values must be multiplied by, if the model ends after these rounds."""
        return self.plan.n_estimators / max(n_rounds, 1) if self.plan.ensemble == "forest" else 1

    def _has_stalled(self) -> bool:
        return len(self.rounds) - self.n_kept_rounds >= self.plan.n_iter_no_change

    @property
    def n_kept_rounds(self) -> int:
        if self.plan.early_stopping and self.scoreboard:
            return self.scoreboard.best_round
        return len(self.rounds)

    def _kept_trees(self) -> Trees:
        trees = Trees.join([tree for trees in self.rounds[: self.n_kept_rounds] for tree in trees])
        trees.nodes["value"] *= self._stretch(self.n_kept_rounds)
        return trees

    def predict(self, sample: Sample) -> Doubles:
        """The raw predictions of `model`, shaped ``(n_outputs, n_rows)``."""
        raw = np.ascontiguousarray(self._start(sample).T)
        add_trees(self._kept_trees(), sample.table, raw, self.plan.n_jobs)
        return np.ascontiguousarray(raw.T)

    def model(self) -> Model:
        """The model of the rounds so far, cut at the best one if stopping early."""
        problem, trees = self.problem, self._kept_trees()
        history = self.scoreboard.history if self.scoreboard else {}
        return Model(
            schema=problem.schema,
            trees=self.earlier.trees.followed_by(trees) if self.earlier else trees,
            baseline=self.baseline,
            link=problem.objective.link,
            trees_per_round=problem.objective.n_outputs,
            classes=problem.classes,
            needs_offset=problem.sample.offset is not None,
            parameters=describe(self.plan),
            history={name: list(scores) for name, scores in history.items()},
            n_jobs=self.plan.n_jobs,
        )
