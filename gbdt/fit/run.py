"""The training loop, which can pause. Pilots, refits and the main fit are all runs."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gbdt.fit.fold_model import FoldModel
from gbdt.fit.monitor import Stopwatch
from gbdt.fit.prepared import Prepared
from gbdt.fit.scoreboard import Measured, Scoreboard
from gbdt.fit.scoring import TrainingScores, make_scoreboard
from gbdt.fit.settings import Settings
from gbdt.learner.leaves import Leaves
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.context import Context
from gbdt.table.table import Table
from gbdt.trees import Trees

GIL_SECONDS = 4e-5  # What a round costs the other folds. More threads than fit in would queue.
FEWEST_SHARED_VALUES = 50_000  # Rounds with fewer predictions are scored quicker on one thread.
THREAD_WORK = 20_000  # What each thread adds to a round that they share, in values.
MOST_AHEAD, MOST_VALUES_AHEAD = 32, 2**19  # Rounds that await their scores, and their predictions.
SEED_STEP = 7919  # Between fold models, which should draw different rows and columns.


class Run:
    """Grows an ensemble for each fold, and scores each round."""

    def __init__(
        self, prepared: Prepared, settings: Settings, context: Context, trend: Doubles | None = None
    ) -> None:
        """``trend`` is added to the raw predictions of the held-out rows."""
        self.prepared, self.settings, self.context = prepared, settings, context
        self.n_rounds, self._trend = 0, trend
        self._scoreboard: Scoreboard | None = None
        self._training_scores: TrainingScores | None = None
        if self.is_validated or settings.eval_metric is not None or settings.train_metrics:
            self._make_scorers()
        self._make_fold_models()

    def advance(
        self,
        n_rounds: int | None = None,
        *,
        is_patient: bool = False,
        watch: Callable[[dict[str, float]], bool] = lambda scores: False,
        may_pause: bool = False,
        stopwatch: Stopwatch | None = None,
    ) -> "Run":
        """Grow so many more rounds, or all, and stop early unless ``is_patient``.

        ``watch`` gets each round's scores. If it ``may_pause``, it does so by returning True.
        """
        cap, stopwatch = self.settings.n_estimators, stopwatch or Stopwatch()
        last = cap if n_rounds is None else min(self.n_rounds + n_rounds, cap)
        while self.n_rounds < last and (is_patient or not self.is_over):
            n_ahead = 1 if may_pause else self._count_sure_rounds(last, is_patient)
            with stopwatch.phase("grow trees"):
                raws = self._grow(n_ahead)
            with stopwatch.phase("score"):
                pauses = [watch(scores) for scores in self._score(raws, n_ahead)]
            if any(pauses):
                break
        return self

    @property
    def is_validated(self) -> bool:
        return bool(self.prepared.folds or self.prepared.problem.validation)

    @property
    def scoreboard(self) -> Scoreboard:
        """Of a run that is validated."""
        assert self._scoreboard
        return self._scoreboard

    def has_stalled(self, n_idle: int = 0) -> bool:
        """Here and below, ``n_idle`` further rounds that gain nothing are counted in."""
        if not self.settings.early_stopping:
            return False
        n_stale = self.n_rounds + n_idle - int(self.scoreboard.best_rounds.max())
        return n_stale >= self.settings.n_iter_no_change

    def is_too_dear(self, n_idle: int = 0) -> bool:
        price, patience = self.settings.round_price, self.settings.n_iter_no_change
        return bool(price) and self.scoreboard.gains_less_than(price, patience, n_idle)

    @property
    def is_over(self) -> bool:
        is_at_cap = self.n_rounds >= self.settings.n_estimators
        return is_at_cap or self.has_stalled() or self.is_too_dear()

    @property
    def kept_rounds(self) -> Indices:
        """For each output, or one for all."""
        is_cut = self.settings.early_stopping
        return self.scoreboard.best_rounds if is_cut else np.array([self.n_rounds])

    @property
    def history(self) -> dict[str, list[float]]:
        scorers = [each for each in (self._scoreboard, self._training_scores) if each]
        return {name: list(scores) for each in scorers for name, scores in each.history.items()}

    def held_out(self) -> Doubles:
        """The raw predictions of the scoreboard's rows, at the kept rounds."""
        return (
            self.scoreboard.best_raw if self.settings.early_stopping else self.scoreboard.last_raw
        )

    def training_raws(self) -> list[Doubles]:
        """Each fold model's raw predictions of all the training rows, after the last round."""
        return [model.booster.raw for model in self._models]

    def gains(self) -> Doubles:
        """Each encoded column's share of the gain, in the kept rounds."""
        nodes = np.concatenate(
            [each.nodes[["column", "gain"]] for each in self.trees(self.kept_rounds)]
        )
        gains = np.bincount(
            nodes["column"] + 1, nodes["gain"], self.prepared.binned.schema.n_encoded + 1
        )
        return np.asarray(gains[1:] / (gains[1:].sum() or 1))

    def trees(self, kept_rounds: Indices) -> list[Trees]:
        """Each fold's trees. They read the columns of the model's schema."""
        forests = self._threads.map(
            lambda k, _: self._models[k].trees(kept_rounds), len(self._models)
        )
        for trees in forests if (stretch := self._stretch(int(kept_rounds.max()))) != 1 else ():
            trees.scale(stretch)
        return forests

    def table(self, fold: int, rows: Indices) -> Table:
        """Some training rows as that fold's trees read them."""
        table = self.prepared.problem.dataset.table.take(rows)
        added: list[Floats] = [column[rows] for column in self._models[fold].saved_columns]
        return table.with_columns([*range(table.n_columns)], added)

    def _make_scorers(self) -> None:
        prepared, problem, context = self.prepared, self.prepared.problem, self.context
        dataset, weights = problem.dataset, [fold.weight for fold in prepared.by_fold]
        start = problem.starting_raw(dataset, prepared.baseline, context.threads.size)
        rows = Leaves(dataset.n_rows, weights[0] if len(weights) == 1 else dataset.weight, context)
        # A loss that follows the fit is frozen, so that scores compare across rounds.
        frozen = problem.objective.adapt(dataset, start, rows).with_threads(context.threads)
        del start, rows
        self._scoreboard = make_scoreboard(prepared, self.settings, frozen, context)
        if self.is_validated and self.settings.train_metrics:
            self._training_scores = TrainingScores(prepared, self.settings, frozen, context)

    def _make_fold_models(self) -> None:
        """Each fold model gets a team of as many threads as its trees can use."""
        context, dataset, folds = self.context, self.prepared.problem.dataset, self.prepared.by_fold
        work = dataset.rows.total * (4 + dataset.table.n_columns)
        most_each = math.isqrt(len(self.prepared.baseline) * work // THREAD_WORK)
        if self.settings.ensemble == "forest":  # Its threads take whole trees.
            most_each = context.threads.size
        self._threads, teams = context.share_out(len(folds), most_each)
        self._round_seconds = 1e-9 * work  # Until some are timed. It never changes the model.

        def make(k: int, _thread: int) -> FoldModel:
            settings = replace(
                self.settings, random_state=self.settings.random_state + SEED_STEP * k
            )
            return FoldModel(self.prepared, folds[k], settings, teams[k])

        self._models = self._threads.map(make, len(folds))

    def _count_sure_rounds(self, last: int, is_patient: bool) -> int:
        """How many rounds may grow before any is scored: the run would not stop among them."""
        if self._scoreboard is None or self._training_scores or not self.context.is_alone:
            return 1
        most = min(
            last - self.n_rounds, MOST_AHEAD, MOST_VALUES_AHEAD // self._scoreboard.start.size
        )
        stops = (n for n in range(1, most) if self.has_stalled(n) or self.is_too_dear(n))
        return max(most if is_patient else next(stops, most), 1)

    def _grow(self, n_rounds: int) -> list[list[Doubles]]:
        """Return each fold model's raw predictions of the rows that score it, after each round."""
        raws, folds = [list[Doubles]() for _ in self._models], self.prepared.folds
        n_threads = min(max(int(self._round_seconds / GIL_SECONDS), 1), self._threads.size)
        seconds = list[float]()
        # Long turns keep a fold in one core's cache. This many can fill all threads evenly.
        last, turn = self.n_rounds + n_rounds, math.ceil(n_rounds / n_threads)

        def step(k: int) -> bool:
            model = self._models[k]
            for _ in range(min(turn, last - len(model.rounds))):
                start = time.perf_counter()
                model.grow_round()
                seconds.append(time.perf_counter() - start)
                if self._scoreboard:
                    raw = model.validation_raw
                    raws[k].append(raw.take(folds.tests[k], axis=1) if folds else raw.copy())
            return len(model.rounds) < last

        self._threads.take_turns(step, len(self._models), n_threads)
        self._round_seconds = min(seconds)
        return raws

    def _score(self, raws: list[list[Doubles]], n_rounds: int) -> Iterator[dict[str, float]]:
        board, folds, first = self._scoreboard, self.prepared.folds, self.n_rounds + 1
        if board is None:
            self.n_rounds += 1
            yield {}
            return

        def measure(k: int, _thread: int) -> Measured:
            raw = folds.out_of_fold([each[k] for each in raws]) if folds else raws[0][k]
            raw = raw if self._trend is None else raw + self._trend
            return board.measure(raw, self._stretch(first + k))

        threads = self.context if board.start.size > FEWEST_SHARED_VALUES else self.context.single()
        for measured in threads.threads.map(measure, n_rounds):
            self.n_rounds += 1
            scores = board.record(measured)
            if self._training_scores:
                scores |= self._training_scores.record(self.training_raws(), self._stretch(first))
            yield scores

    def _stretch(self, n_rounds: int) -> float:
        """What a fold model's trees must be multiplied by, if it ends after these rounds."""
        is_forest = self.settings.ensemble == "forest"
        return self.settings.n_estimators / max(n_rounds, 1) if is_forest else 1
