"""Losses for class labels, which arrive as their positions among the sorted classes."""

from dataclasses import dataclass

import numpy as np

from gbdt.data.table import Doubles
from gbdt.kernels.derivatives import logistic, logistic_loss
from gbdt.kernels.leaves import Leaves
from gbdt.losses.base import Loss


def log_odds(positive: float, negative: float) -> float:
    """Finite even if a class has no weight."""
    least = 1e-15 * (positive + negative)
    return float(np.log(max(positive, least) / max(negative, least)))


@dataclass(frozen=True)
class LogLoss(Loss):
    """The negative log-likelihood. ``raw`` is the log-odds; more classes get a softmax."""

    name = "log_loss"
    link = "logistic"

    def value(self, y: Doubles, raw: Doubles) -> Doubles:
        return logistic_loss(y, raw)

    def derivatives(self, y: Doubles, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        logistic(y, raw, grad, hess)

    def baseline(self, y: Doubles, offset: Doubles, rows: Leaves) -> float:
        start = log_odds(rows.sum(y)[0], rows.sum(1 - y)[0])
        if not rows.sum(np.abs(offset))[0]:
            return start
        return self._descend(y, offset, rows, start - rows.mean(offset)[0])


@dataclass(frozen=True)
class Exponential(Loss):
    """AdaBoost's loss, for two classes. ``raw`` is half the log-odds."""

    name = "exponential"
    link = "half_logistic"

    def value(self, y: Doubles, raw: Doubles) -> Doubles:
        return np.exp(np.minimum((1 - 2 * y) * raw, 600))

    def derivatives(self, y: Doubles, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        hess[:] = self.value(y, raw)
        np.multiply(1 - 2 * y, hess, out=grad)

    def baseline(self, y: Doubles, offset: Doubles, rows: Leaves) -> float:
        centre = float(rows.mean(offset)[0])
        costs = self.value(y, offset - centre)
        return 0.5 * log_odds(rows.sum(costs * y)[0], rows.sum(costs * (1 - y))[0]) - centre
