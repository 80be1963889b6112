"""Losses for the time to an event. ``y`` holds the times, and then 1 where the event was seen."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset
from gbdt.dataset.targets import read_lifetimes
from gbdt.learner.leaves import Leaves
from gbdt.losses.base import CompiledLoss, refuse_targets
from gbdt.losses.curves import BaselineHazard, LogLogistic
from gbdt.losses.derivatives import logistic, logistic_loss
from gbdt.losses.lifetimes import Lifetimes
from gbdt.losses.objectives import Objective
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.communicator import Communicator
from gbdt.runtime.rows import Rows

MOST_STEPS = 1000  # Of a saved baseline hazard.
LEAST_SCALE, MOST_SCALE = 1e-3, 1e3  # A perfect fit would have a scale of 0.


class SurvivalLoss(CompiledLoss):
    link = "exp"
    max_step = 3.0
    target_width = 2
    has_lifetimes = True

    def read_target(
        self, y: Any, name: str, n_rows: int, rows: Rows, classes: NDArray[Any] | None
    ) -> tuple[None, Doubles]:
        return None, read_lifetimes(y, name, n_rows, rows)


class Survival(Objective):
    """One output, from which a survival curve follows."""

    def __init__(self, loss: SurvivalLoss, dataset: Dataset) -> None:
        super().__init__([loss], loss.link)
        if not dataset.rows.communicator.max(dataset.y[1].any()):
            raise ValueError(
                "None of these rows has both an event and a positive sample_weight. "
                "Add rows, or give weight to some event."
            )

    def best_predictions(self, y: Doubles) -> Doubles:
        time = y[:, :1]
        return time if self.loss.risk_sign < 0 else 1 / (1 + time / (time.mean() or 1))


@dataclass(frozen=True)
class Cox(SurvivalLoss):
    """Proportional hazards, by the partial likelihood with Breslow's ties. Predicts relative risk.

    The mean loss is the negative log-likelihood, shifted so that equal scores cost 1 an event.
    """

    name = "cox"
    risk_sign = 1

    def value(self, y: Doubles, raw: Doubles) -> Doubles:
        return Lifetimes(y).cox_losses(raw, None)

    def derivatives(self, y: Doubles, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        _cox_derivatives(Lifetimes(y), raw, None, grad, hess)

    def baseline(self, y: Doubles, offset: Doubles, rows: Leaves) -> float:
        return 0.0

    def make_objective(self, dataset: Dataset, n_classes: int) -> Objective:
        return ProportionalHazards(self, dataset)


def _cox_derivatives(
    lifetimes: Lifetimes, raw: Doubles, weight: Doubles | None, grad: Doubles, hess: Doubles
) -> None:
    """The hessian holds the baseline hazard fixed, which bounds the true one from above."""
    hess[:] = lifetimes.expected_events(raw, weight)
    np.subtract(hess, lifetimes.event, out=grad)


class ProportionalHazards(Survival):
    """Risk sets hold only the rows that are trained on, or only those that are scored."""

    training_weight: Doubles | None = None

    def adapt(self, dataset: Dataset, raw: Doubles, rows: Leaves) -> Self:
        adapted = copy.copy(self)
        adapted.training_weight = rows.row_weights()
        return adapted

    def derivatives(self, dataset: Dataset, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        lifetimes = dataset.cached(Lifetimes.of)
        _cox_derivatives(lifetimes, raw[0], self.training_weight, grad[0], hess[0])

    def value(self, dataset: Dataset, raw: Doubles) -> Doubles:
        return dataset.cached(Lifetimes.of).cox_losses(raw[0], dataset.weight)[None]

    def curve(self, dataset: Dataset, raw: Doubles) -> BaselineHazard:
        times, log_hazards = dataset.cached(Lifetimes.of).baseline_hazard(raw[0], dataset.weight)
        kept = np.linspace(0, len(times) - 1, min(len(times), MOST_STEPS)).round().astype(np.intp)
        return BaselineHazard(times[kept].tolist(), log_hazards[kept].tolist())


@dataclass(frozen=True)
class AFT(SurvivalLoss):
    """Accelerated failure time: ``log(time)`` is ``raw`` plus logistic noise. Predicts the median.

    Without ``scale``, the noise has whichever scale is likeliest for the rows at hand.
    """

    scale: float | None = None

    name = "aft"

    def __post_init__(self) -> None:
        if self.scale is not None and not LEAST_SCALE <= self.scale <= MOST_SCALE:
            raise ValueError(
                f"AFT's scale must be None or from {LEAST_SCALE} to {MOST_SCALE:g}, "
                f"but it is {self.scale!r}."
            )

    def check(self, y: Doubles) -> None:
        remedy = "Put half of your unit of time in place of 0, or use loss='cox'."
        refuse_targets(self, y[0], y[0] <= 0, "times above 0", remedy)

    def value(self, y: Doubles, raw: Doubles) -> Doubles:
        residual = Lifetimes(y).log_time - raw
        return self._losses(residual, y[1], self._scale(residual, y[1], Communicator().mean))

    def derivatives(self, y: Doubles, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        residual = Lifetimes(y).log_time - raw
        scale = self._scale(residual, y[1], Communicator().mean)
        slope, curvature = self._by_z(residual / scale, y[1])
        grad[:], hess[:] = -slope / scale, curvature / scale**2

    def baseline(self, y: Doubles, offset: Doubles, rows: Leaves) -> float:
        """Improve the scale and the constant in turn."""
        residual = Lifetimes(y).log_time - offset
        constant = float(rows.mean(residual)[0])
        for _ in range(20):
            scale = self._scale(residual - constant, y[1], lambda values: rows.mean(values)[0])
            before = constant
            constant = replace(self, scale=scale)._descend(y, offset, rows, before)
            if abs(constant - before) < 1e-3 * scale:
                break
        return constant

    def make_objective(self, dataset: Dataset, n_classes: int) -> Objective:
        return AcceleratedFailure(self, dataset)

    def _losses(self, residual: Doubles, event: Doubles, scale: float) -> Doubles:
        """With ``z = residual / scale``, a row costs ``(1 + event) softplus(z) - event z``."""
        losses = logistic_loss(event / 2, residual / scale, self._threads)
        return (1 + event) * losses + event * math.log(scale)

    def _by_z(self, z: Doubles, event: Doubles) -> tuple[Doubles, Doubles]:
        """The first and second derivatives of that cost."""
        slope, curvature, factor = np.empty_like(z), np.empty_like(z), 1 + event
        logistic(event / 2, z, slope, curvature, self._threads)
        slope *= factor
        curvature *= factor
        return slope, curvature

    def _scale(self, residual: Doubles, event: Doubles, mean: Callable[[Doubles], float]) -> float:
        """The loss is convex in ``1 / scale``, so take Newton's steps in that."""
        if self.scale is not None:
            return self.scale
        if not (event_share := mean(event)):
            return 1.0
        scale = max(mean(np.abs(residual) * event) / event_share / math.log(4), LEAST_SCALE)
        for _ in range(50):
            z = residual / scale
            slope, curvature = self._by_z(z, event)
            step = (event_share - mean(slope * z)) / (event_share + mean(curvature * z * z))
            before, scale = scale, min(max(scale / max(1 + step, 0.25), LEAST_SCALE), MOST_SCALE)
            if abs(scale - before) < 0.01 * scale:  # The next step would be about its square.
                break
        return float(scale)


class AcceleratedFailure(Survival):
    """Training and scored rows each get their own scale, since overfitting shrinks the first."""

    loss: AFT
    training_scale = 1.0

    def adapt(self, dataset: Dataset, raw: Doubles, rows: Leaves) -> Self:
        adapted, residual = copy.copy(self), dataset.cached(Lifetimes.of).log_time - raw[0]
        adapted.training_scale = self.loss._scale(residual, dataset.y[1], lambda v: rows.mean(v)[0])
        return adapted

    def derivatives(self, dataset: Dataset, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        """Times the squared scale, so that regularisation means the same at any scale."""
        z = (dataset.cached(Lifetimes.of).log_time - raw[0]) / self.training_scale
        slope, curvature = self.loss._by_z(z, dataset.y[1])
        np.multiply(slope, -self.training_scale, out=grad[0])
        # The tails are straight, so there Newton's step would go far past the row's own time.
        np.maximum(curvature, np.abs(slope) / (np.abs(z) + 3), out=hess[0])

    def value(self, dataset: Dataset, raw: Doubles) -> Doubles:
        residual = dataset.cached(Lifetimes.of).log_time - raw[0]
        return self.loss._losses(residual, dataset.y[1], self.curve(dataset, raw).scale)[None]

    def curve(self, dataset: Dataset, raw: Doubles) -> LogLogistic:
        residual = dataset.cached(Lifetimes.of).log_time - raw[0]
        return LogLogistic(float(self.loss._scale(residual, dataset.y[1], dataset.mean)))
