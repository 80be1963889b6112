"""Choose the rows and the metrics that a fit scores after each round."""

import math
from typing import Any

import numpy as np

from gbdt.dataset.dataset import Dataset
from gbdt.fit.prepared import Prepared
from gbdt.fit.scoreboard import Scoreboard
from gbdt.fit.settings import Settings
from gbdt.losses.metrics import Metric, make_metric, name_metrics
from gbdt.losses.objectives import Objective
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.context import Context

# A held-out row has the say of at most 10 rows, or of one in 400 of all if that is more.
MOST_VOTES, FEWEST_VOTERS = 10, 400


class Scorer:
    """Any rows' scores under ``eval_metric``, from their raw predictions."""

    def __init__(
        self,
        eval_metric: Any,
        dataset: Dataset,
        objective: Objective,
        classes: Any,
        context: Context,
    ) -> None:
        choices = eval_metric or objective.loss.default_metric
        self.dataset, self.objective = dataset, objective
        self.metrics: list[Metric] = [
            make_metric(choice, dataset, objective, classes, context)
            for choice in (choices if isinstance(choices, list) else [choices])
        ]

    def score(self, raw: Doubles, prefix: str = "") -> dict[str, float]:
        scores = [
            each.score(raw)
            if each.score
            else self.dataset.mean(self.objective.value(self.dataset, raw))
            for each in self.metrics
        ]
        return dict(zip(name_metrics(self.metrics, prefix), scores, strict=True))


def make_scoreboard(
    prepared: Prepared, settings: Settings, objective: Objective, context: Context
) -> Scoreboard:
    """Scores the held-out rows, or else those of ``eval_set``, or else the training rows."""
    problem, folds, baseline = prepared.problem, prepared.folds, prepared.baseline
    scored = problem.validation or problem.dataset
    start, heaviest = problem.starting_raw(scored, baseline, context.threads.size), math.inf
    if folds:
        scored, start = folds.validation, start.take(folds.held, axis=1)
        if scored.weight is not None:
            # Weights that balance classes must not let a few held-out rows decide for all.
            most_rows = max(MOST_VOTES, scored.rows.total / FEWEST_VOTERS)
            heaviest = scored.rows.communicator.mean(scored.weight) * most_rows
    return Scoreboard(
        "train" if scored is problem.dataset else "validation",
        scored,
        start,
        objective,
        Scorer(settings.eval_metric, scored, objective, problem.classes, context).metrics,
        heaviest,
        by_target=settings.ensemble == "boosting",
        slack=folds.slack if folds else 0,
    )


class TrainingScores:
    """The history of the fold models' mean score, each on the rows that it trains on."""

    def __init__(
        self, prepared: Prepared, settings: Settings, objective: Objective, context: Context
    ) -> None:
        problem, dataset = prepared.problem, prepared.problem.dataset
        weights = [fold.weight for fold in prepared.by_fold]
        self.start = problem.starting_raw(dataset, prepared.baseline, context.threads.size)
        self.rows = [np.arange(dataset.n_rows) if w is None else np.flatnonzero(w) for w in weights]
        parts = [dataset.take(rows, with_table=False) for rows in self.rows]
        self.scorers = [
            Scorer(settings.eval_metric, part, objective, problem.classes, context)
            for part in parts
        ]
        self.history: dict[str, list[float]] = {}

    def record(self, raws: list[Doubles], stretch: float) -> dict[str, float]:
        """As `Scoreboard.record`, with each fold model's raw predictions of all rows."""
        by_fold = [
            scorer.score((self.start + stretch * (raw - self.start)).take(rows, axis=1), "train_")
            for scorer, raw, rows in zip(self.scorers, raws, self.rows, strict=True)
        ]
        means = {name: float(np.mean([fold[name] for fold in by_fold])) for name in by_fold[0]}
        for name, mean in means.items():
            self.history.setdefault(name, []).append(mean)
        return means
