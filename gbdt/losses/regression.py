"""Losses on the residual, ``y - raw``."""

from dataclasses import dataclass, replace

import numpy as np

from gbdt.dataset.dataset import Dataset
from gbdt.learner.leaves import Leaves
from gbdt.losses.base import CompiledLoss, Loss, check_share
from gbdt.losses.derivatives import squared
from gbdt.losses.objectives import Objective
from gbdt.runtime.arrays import Doubles


@dataclass(frozen=True)
class SquaredError(CompiledLoss):
    """Half the squared residual. Predicts the mean."""

    name = "squared_error"
    unit_hessian = True

    def value(self, y: Doubles, raw: Doubles) -> Doubles:
        return 0.5 * np.square(y - raw)

    def derivatives(self, y: Doubles, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        squared(y, raw, grad, hess, self._threads)

    def baseline(self, y: Doubles, offset: Doubles, rows: Leaves) -> float:
        # The second pass recovers the digits that a large common shift hides from the first.
        residual = y - offset
        rough = rows.mean(residual)[0]
        return float(rough + rows.mean(residual - rough)[0])


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss. Predicts the value that a share ``level`` of targets do not exceed."""

    level: float = 0.5

    name = "quantile"
    unit_hessian = is_rough = predicts_quantile = True

    def __post_init__(self) -> None:
        check_share("A quantile", self.level)

    def value(self, y: Doubles, raw: Doubles) -> Doubles:
        residual = y - raw
        return np.maximum(self.level * residual, (self.level - 1) * residual)

    def derivatives(self, y: Doubles, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        # A row that is fitted exactly gets 0. Were it counted with either side, a target made
        # mostly of one value would show no signal at all.
        np.multiply(raw > y, 1 - self.level, out=grad)
        grad -= (raw < y) * self.level

    def leaf_values(self, y: Doubles, raw: Doubles, leaves: Leaves) -> Doubles:
        return leaves.quantile(y - raw, self.level)

    def baseline(self, y: Doubles, offset: Doubles, rows: Leaves) -> float:
        return float(self.leaf_values(y, offset, rows)[0])


@dataclass(frozen=True)
class Quantiles(Quantile):
    """Several levels of one target, in a joint model whose outputs never cross."""

    levels: tuple[float, ...] = ()

    def make_objective(self, dataset: Dataset, n_classes: int) -> Objective:
        if list(self.levels) != (ascending := sorted(set(self.levels))):
            raise ValueError(f"quantile must ascend without repeats. Use {ascending}.")
        if len(dataset.y) > 1:
            raise ValueError("Several quantiles need a single target. Fit a model for each target.")
        return Objective([Quantile(level) for level in self.levels], "sorted")


@dataclass(frozen=True)
class AbsoluteError(Loss):
    """The absolute residual. Predicts the median."""

    name = "absolute_error"
    unit_hessian = is_rough = True

    def value(self, y: Doubles, raw: Doubles) -> Doubles:
        return np.abs(y - raw)

    def derivatives(self, y: Doubles, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        np.subtract(raw > y, raw < y, out=grad, dtype=np.float64)

    def leaf_values(self, y: Doubles, raw: Doubles, leaves: Leaves) -> Doubles:
        return leaves.quantile(y - raw, 0.5)

    def baseline(self, y: Doubles, offset: Doubles, rows: Leaves) -> float:
        return float(self.leaf_values(y, offset, rows)[0])


@dataclass(frozen=True)
class Huber(Loss):
    """Squared up to a residual of ``delta``, and linear beyond, so outliers pull less.

    Without ``delta``, each round sets it so that a share ``inliers`` of the rows is within it.
    """

    delta: float | None = None
    inliers: float = 0.9

    name = "huber"
    unit_hessian = True

    def __post_init__(self) -> None:
        check_share("Huber's inliers", self.inliers)
        if self.delta is not None and not self.delta > 0:
            raise ValueError(f"Huber's delta must be positive or None, but it is {self.delta!r}.")

    def adapt(self, y: Doubles, raw: Doubles, rows: Leaves) -> Loss:
        if self.delta is not None:
            return self
        distance = np.abs(y - raw)
        # Where nearly every row is fitted exactly, a delta of 0 would hide all the others.
        delta = rows.quantile(distance, self.inliers)[0] or rows.mean(distance)[0] or 1.0
        return replace(self, delta=float(delta))

    def _clip(self, residual: Doubles) -> Doubles:
        if self.delta is None:
            raise ValueError("This Huber loss has no delta yet. Give it one, or call adapt().")
        return np.clip(residual, -self.delta, self.delta)

    def value(self, y: Doubles, raw: Doubles) -> Doubles:
        clipped = self._clip(y - raw)
        return clipped * (y - raw - 0.5 * clipped)

    def derivatives(self, y: Doubles, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        grad[:] = self._clip(raw - y)

    def leaf_values(self, y: Doubles, raw: Doubles, leaves: Leaves) -> Doubles:
        """Friedman's step: the median, plus the mean of the clipped deviations from it."""
        residual = y - raw
        medians = leaves.quantile(residual, 0.5)
        leaves.add(-medians, residual)
        return medians + leaves.mean(self._clip(residual))

    def baseline(self, y: Doubles, offset: Doubles, rows: Leaves) -> float:
        median = AbsoluteError().baseline(y, offset, rows)
        return median if self.delta is None else self._descend(y, offset, rows, start=median)
