"""A fitted model's predictions beside the true targets, ready for any metric."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gbdt.dataset.dataset import Dataset
from gbdt.inference.ensemble import Ensemble
from gbdt.inference.predict import add_trees
from gbdt.learner.leaves import Leaves
from gbdt.losses import (
    BY_NAME,
    CrossEntropy,
    Exponential,
    LambdaRank,
    LogLoss,
    Loss,
    Poisson,
    SquaredError,
)
from gbdt.losses.classification import Softmax
from gbdt.losses.metrics import OF_LABELS, make_metric
from gbdt.losses.naming import choose_loss, parse_loss
from gbdt.losses.objectives import Objective
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.context import Context


def own_loss(model: Ensemble) -> Loss | None:
    """A converted model has none, and a file cannot hold the user's."""
    saved = model.parameters.get("loss")
    loss = parse_loss(saved) if isinstance(saved, str) else ""
    is_built_in = isinstance(loss, Loss) or loss in BY_NAME
    return choose_loss(loss, model.parameters.get("quantile")) if is_built_in else None


def stand_in_loss(model: Ensemble, is_ranking: bool) -> Loss:
    """It reads the targets. Its link is the model's, since a metric may be its name."""
    if model.classes is not None:
        return Exponential() if model.link == "half_logistic" else LogLoss()
    if model.link in ("exp", "logistic"):
        return Poisson() if model.link == "exp" else CrossEntropy()
    return LambdaRank() if is_ranking else SquaredError()


@dataclass(frozen=True)
class Judged:
    model: Ensemble
    objective: Objective
    dataset: Dataset
    raw: Doubles  # (n_rows, n_outputs)
    has_threshold: bool  # Whether labels follow the model's threshold, and not the likelier class.

    @classmethod
    def of(cls, model: Ensemble, loss: Loss, dataset: Dataset) -> "Judged":
        make = loss.make_forest_objective if model.link == "shares" else loss.make_objective
        classes = model._labels
        objective = copy.copy(make(dataset, 0 if classes is None else len(classes)))
        if model.link == "softmax":  # Another library may give two classes an output each.
            objective = Softmax(LogLoss(), model.n_outputs)
        if objective.n_outputs != model.n_outputs and classes is None:
            raise ValueError(
                f"y has {len(dataset.y)} column(s), but the model has {model.n_outputs} output(s). "
                "Pass the targets as at fit."
            )
        objective.link, raw = model.link, dataset.start_from(model.baseline)
        add_trees(model.trees, dataset.table, raw, model.n_jobs)
        rows = Leaves(dataset.n_rows, dataset.weight, Context())
        objective = objective.adapt(dataset, raw.T.copy(), rows)
        return cls(model, objective, dataset, raw, model.threshold not in (None, 0.5))

    def take(self, rows: Indices, **replaced: Any) -> "Judged":
        """Some rows, without their table. ``replaced`` are members of their data set."""
        dataset = replace(self.dataset.take(rows, with_table=False), **replaced)
        return replace(self, dataset=dataset, raw=self.raw[rows])

    def metric(self, choice: Any) -> tuple[str, int, Callable[[Doubles], float]]:
        """Its name, -1 if greater is better or else 1, and its function of raw rows."""
        model, dataset, objective = self.model, self.dataset, self.objective
        choice = objective.loss.default_metric if choice is None else choice
        metric = make_metric(choice, dataset, objective, model._labels, Context())
        is_decided = self.has_threshold and isinstance(choice, str) and choice in OF_LABELS

        def score(raw: Doubles) -> float:
            raw = np.ascontiguousarray((_decided(model, raw) if is_decided else raw).T)
            if metric.score:
                return metric.score(raw)
            return dataset.mean(objective.value(dataset, raw))

        return metric.name, -1 if metric.greater_is_better else 1, score


def _decided(model: Ensemble, raw: Doubles) -> Doubles:
    """Raw predictions whose likelier class is the one that the model's threshold gives."""
    assert model.classes is not None
    decided = np.zeros_like(raw)
    decided[:, -1] = np.where(model._predictions(raw) == model.classes[1], 1, -1)
    return decided
