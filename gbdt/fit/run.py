"""The training loop, which can pause. Pilots, refits and the main fit are all runs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gbdt.fit.fold_model import FoldModel
from gbdt.fit.monitor import Stopwatch
from gbdt.fit.prepared import Prepared
from gbdt.fit.scoreboard import Scoreboard
from gbdt.fit.scoring import TrainingScores, make_scoreboard
from gbdt.fit.settings import Settings
from gbdt.learner.leaves import Leaves
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.context import Context
from gbdt.table.table import Table
from gbdt.trees import Trees

# Below this many values a tree grows so fast that threads would only queue for the GIL.
TINY_TREE_WORK = 20_000
ROWS_PER_THREAD = 20_000  # With fewer, a thread adds little to a shared tree.
SEED_STEP = 7919  # Between fold models, which should draw different rows and columns.


class Run:
    """Grows an ensemble for each fold, in step, and scores each round."""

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
        stopwatch: Stopwatch | None = None,
    ) -> "Run":
        """Grow so many more rounds, or all, and stop early unless ``is_patient``.

        ``watch`` gets each round's scores, and returns True to pause.
        """
        cap, models, stopwatch = self.settings.n_estimators, self._models, stopwatch or Stopwatch()
        last = cap if n_rounds is None else min(self.n_rounds + n_rounds, cap)
        while self.n_rounds < last and (is_patient or not self.is_over):
            with stopwatch.phase("grow trees"):
                self._threads.map(lambda k, _: models[k].grow_round(), len(models))
                self.n_rounds += 1
            with stopwatch.phase("score"):
                scores = self._score_round()
            if watch(scores):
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

    @property
    def has_stalled(self) -> bool:
        return bool(self.n_rounds - self.kept_rounds.max() >= self.settings.n_iter_no_change)

    @property
    def is_too_dear(self) -> bool:
        price, patience = self.settings.round_price, self.settings.n_iter_no_change
        return bool(price) and self.scoreboard.gains_less_than(price, patience)

    @property
    def is_over(self) -> bool:
        return self.n_rounds >= self.settings.n_estimators or self.has_stalled or self.is_too_dear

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
        forests = [model.trees(kept_rounds) for model in self._models]
        for trees in forests:
            trees.scale(self._stretch(int(kept_rounds.max())))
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
        """Each fold model gets a thread, or else all threads in turn."""
        context, dataset, folds = self.context, self.prepared.problem.dataset, self.prepared.by_fold
        n_busy_on_one_tree = min(context.threads.size, dataset.rows.total // ROWS_PER_THREAD)
        threads, own = context.share_out(len(folds), 1 if n_busy_on_one_tree <= len(folds) else None)
        is_tiny = dataset.n_rows * (4 + dataset.table.n_columns) < TINY_TREE_WORK
        self._threads = context.single().threads if is_tiny else threads

        def make(k: int, _thread: int) -> FoldModel:
            settings = replace(
                self.settings, random_state=self.settings.random_state + SEED_STEP * k
            )
            return FoldModel(self.prepared, folds[k], settings, own[k])

        self._models = self._threads.map(make, len(folds))

    def _score_round(self) -> dict[str, float]:
        if self._scoreboard is None:
            return {}
        raws, folds = [model.validation_raw for model in self._models], self.prepared.folds
        stretch = self._stretch(self.n_rounds)
        raw = folds.out_of_fold(raws) if folds else raws[0].copy()
        scores = self._scoreboard.record(raw if self._trend is None else raw + self._trend, stretch)
        if self._training_scores:
            scores |= self._training_scores.record(self.training_raws(), stretch)
        return scores

    def _stretch(self, n_rounds: int) -> float:
        """What a fold model's trees must be multiplied by, if it ends after these rounds."""
        is_forest = self.settings.ensemble == "forest"
        return self.settings.n_estimators / max(n_rounds, 1) if is_forest else 1
