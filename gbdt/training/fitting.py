"""The training loop."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from gbdt.data.table import Doubles
from gbdt.kernels.team import Team, current_team
from gbdt.losses import Leaves
from gbdt.model.intervals import learn_margins
from gbdt.model.model import Model
from gbdt.model.predict import add_trees
from gbdt.model.trees import Trees
from gbdt.peers.group import current_peers
from gbdt.training.holdout import Fold, all_held_out
from gbdt.training.member import Member, starting_raw
from gbdt.training.metrics import make_metric
from gbdt.training.monitor import Callback, Progress, ProgressBar
from gbdt.training.parameters import describe
from gbdt.training.plan import Plan
from gbdt.training.problem import Problem
from gbdt.training.scoreboard import Scoreboard

# Below this many values a tree grows so fast that threads would only queue for the GIL.
TINY_TREE_WORK = 20_000
ROWS_PER_THREAD = 20_000  # With fewer, a thread adds little to a shared tree.


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start


class Fit:
    """Grows one member, or one for each fold in step. The model is their average."""

    def __init__(
        self, problem: Problem, folds: list[Fold], plan: Plan, stopwatch: Stopwatch
    ) -> None:
        self.problem, self.plan, self.stopwatch = problem, plan, stopwatch
        self.earlier = plan.init if isinstance(plan.init, Model) else None
        self.n_rounds = 0
        self.parts = [fold.problem for fold in folds] or [problem]
        # A single fold's held-out rows must not shape even the baseline.
        self.baseline = self._baseline(self.parts[0] if len(folds) == 1 else problem)
        watched = [part.validation for part in self.parts]
        self.watched = watched[0] if len(folds) <= 1 else all_held_out(problem, folds)
        if self.watched is None and plan.eval_metric is not None:
            self.watched = watched[0] = problem.sample
        self.scoreboard = self._make_scoreboard()
        in_parallel = self._gives_each_member_a_thread()
        is_tiny = problem.sample.n_rows * (4 + problem.schema.n_columns) < TINY_TREE_WORK
        self.team = current_team() if in_parallel and not is_tiny else Team(1)
        with stopwatch.phase("presort"), Team(1) if in_parallel else nullcontext():
            self.members = [
                Member(part, _for_member(plan, index), self.baseline, watched[index])
                for index, part in enumerate(self.parts)
            ]

    def _gives_each_member_a_thread(self) -> bool:
        """Otherwise the members take turns, and all threads share each tree."""
        n_members = len(self.parts)
        n_busy_on_one_tree = min(current_team().size, self.problem.sample.n_rows // ROWS_PER_THREAD)
        return n_members > 1 and current_peers().size == 1 and n_busy_on_one_tree <= n_members

    def _baseline(self, problem: Problem) -> Doubles:
        sample, zeros = problem.sample, np.zeros(problem.objective.n_outputs)
        if self.plan.init != "auto":
            return self.earlier.baseline if self.earlier else zeros
        offset = starting_raw(sample, zeros, self.plan)
        return problem.objective.baseline(sample, offset, Leaves(sample.n_rows, sample.weight))

    def _make_scoreboard(self) -> Scoreboard | None:
        if self.watched is None:
            return None
        problem, sample = self.parts[0], self.parts[0].sample
        choices = self.plan.eval_metric or ("loss" if sample.group is None else "ndcg@10")
        # A loss that follows the fit is frozen, so that scores compare across rounds.
        raw = starting_raw(sample, self.baseline, self.plan)
        objective = problem.objective.adapt(sample, raw, Leaves(sample.n_rows, sample.weight))
        metrics = [
            make_metric(choice, objective, problem.classes)
            for choice in (choices if isinstance(choices, list) else [choices])
        ]
        name = "validation" if problem.validation else "train"
        start = starting_raw(self.watched, self.baseline, self.plan)
        return Scoreboard(name, self.watched, start, objective, metrics)

    def run(self, callbacks: Sequence[Callback]) -> None:
        plan = self.plan
        with closing(ProgressBar(plan.verbose, plan.n_estimators)) as bar:
            while self.n_rounds < plan.n_estimators and not self._has_stalled():
                with self.stopwatch.phase("grow trees"):
                    self._grow_round()
                scores = self._score_round()
                bar.show(self.n_rounds, scores)
                progress = Progress(self.n_rounds, scores, self.model)
                if any([callback(progress) for callback in callbacks]):  # noqa: C419  (call all)
                    break

    def _grow_round(self) -> None:
        self.team.map(lambda index, _: self.members[index].grow_round(), len(self.members))
        self.n_rounds += 1

    def _score_round(self) -> dict[str, float]:
        if self.scoreboard is None:
            return {}
        with self.stopwatch.phase("score"):
            raw = np.concatenate([member.watched_raw for member in self.members], axis=1)
            return self.scoreboard.record(raw, self._stretch(self.n_rounds))

    def _stretch(self, n_rounds: int) -> float:
        """What a member's trees must be multiplied by, if it ends after these rounds."""
        return self.plan.n_estimators / max(n_rounds, 1) if self.plan.ensemble == "forest" else 1

    def _has_stalled(self) -> bool:
        return self.n_rounds - self.n_kept_rounds >= self.plan.n_iter_no_change

    @property
    def n_kept_rounds(self) -> int:
        if self.plan.early_stopping and self.scoreboard:
            return self.scoreboard.best_round
        return self.n_rounds

    def _kept_trees(self, member: Member, share: float) -> Trees:
        trees = member.trees(self.n_kept_rounds)
        trees.nodes["value"] *= share * self._stretch(self.n_kept_rounds)
        return trees

    def _margins(self) -> list[list[float]]:
        """Calibrate intervals on the `watched` rows, each predicted by the member that it tests."""
        assert self.watched is not None
        raws = []
        for member, part in zip(self.members, self.parts, strict=True):
            assert part.validation is not None
            raws.append(starting_raw(part.validation, self.baseline, self.plan).T.copy())
            add_trees(
                self._kept_trees(member, 1), part.validation.table, raws[-1], self.plan.n_jobs
            )
        quantiles, y, weight = self.watched.collect(np.sort(np.concatenate(raws), axis=1))
        return learn_margins(quantiles, y[:, 0], weight)

    def model(self, *, calibrated: bool = False) -> Model:
        """The model of the rounds so far, cut at the best one if stopping early."""
        problem, n_members = self.problem, len(self.members)
        n_outputs = problem.objective.n_outputs
        trees = Trees.chain([self._kept_trees(member, 1 / n_members) for member in self.members])
        by_member = np.arange(len(trees)).reshape(n_members, -1, n_outputs)
        trees = trees.take(by_member.swapaxes(0, 1).ravel())
        history = self.scoreboard.history if self.scoreboard else {}
        calibrated &= bool(self.plan.calibrate) and self.parts[0].validation is not None
        return Model(
            schema=problem.schema,
            trees=Trees.chain([self.earlier.trees, trees]) if self.earlier else trees,
            baseline=self.baseline,
            link=problem.objective.link,
            trees_per_round=n_outputs * (1 if self.earlier else n_members),
            n_averaged_rounds=self.n_kept_rounds * (self.plan.ensemble == "forest"),
            classes=problem.classes,
            needs_offset=problem.sample.offset is not None,
            parameters=describe(self.plan),
            history={name: list(scores) for name, scores in history.items()},
            margins=self._margins() if calibrated else None,
            n_jobs=self.plan.n_jobs,
        )


def _for_member(plan: Plan, index: int) -> Plan:
    """Members draw different rows and columns."""
    return replace(plan, random_state=plan.random_state + 7919 * index)
