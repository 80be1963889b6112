"""Losses for class labels, which arrive as their positions among the sorted classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset
from gbdt.dataset.targets import has_several_columns, read_label_flags, read_numbers
from gbdt.learner.leaves import Leaves
from gbdt.losses.base import CompiledLoss, Loss, refuse_targets
from gbdt.losses.derivatives import logistic, logistic_loss, softmax, softmax_loss
from gbdt.losses.objectives import Objective
from gbdt.losses.probabilities import class_shares
from gbdt.losses.regression import SquaredError
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.rows import Rows


def log_odds(positive: float, negative: float) -> float:
    """Finite even if a class has no weight."""
    least = 1e-15 * (positive + negative)
    return float(np.log(max(positive, least) / max(negative, least)))


@dataclass(frozen=True)
class LogLoss(CompiledLoss):
    """The negative log-likelihood. ``raw`` is the log-odds; more classes get a softmax.

    Several columns of 0 and 1 are labels that a row may have at once, and each gets an output.
    """

    name = "log_loss"
    link = "logistic"
    least_loss = 0.5  # Classes that are cleanly apart would improve for ever.

    def value(self, y: Doubles, raw: Doubles) -> Doubles:
        return logistic_loss(y, raw, self._threads)

    def derivatives(self, y: Doubles, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        logistic(y, raw, grad, hess, self._threads)

    def baseline(self, y: Doubles, offset: Doubles, rows: Leaves) -> float:
        start = log_odds(rows.sum(y)[0], rows.sum(1 - y)[0])
        if not rows.sum(np.abs(offset))[0]:
            return start
        return self._descend(y, offset, rows, start - rows.mean(offset)[0])

    def read_target(
        self, y: Any, name: str, n_rows: int, rows: Rows, classes: NDArray[Any] | None
    ) -> tuple[NDArray[Any] | None, NDArray[Any]]:
        if classes is None and has_several_columns(y):
            return None, read_label_flags(y, name, n_rows)
        return super().read_target(y, name, n_rows, rows, classes)

    def make_objective(self, dataset: Dataset, n_classes: int) -> Objective:
        if n_classes > 2 and type(self) is LogLoss:  # A softmax would ignore a subclass's methods.
            return Softmax(self, n_classes)
        return super().make_objective(dataset, n_classes)

    def make_forest_objective(self, dataset: Dataset, n_classes: int) -> Objective:
        if len(dataset.y) > 1:
            raise ValueError("A forest takes a single column of y. Use ensemble='boosting'.")
        if type(self) is LogLoss and dataset.offset is None:
            return Shares([SquaredError()] * (1 if n_classes == 2 else n_classes), "shares")
        return super().make_forest_objective(dataset, n_classes)


@dataclass(frozen=True)
class CrossEntropy(LogLoss):
    """Log loss for a ``y`` of probabilities, such as soft labels or rates. Predicts one."""

    name = "cross_entropy"
    has_classes = False

    def read_target(
        self, y: Any, name: str, n_rows: int, rows: Rows, classes: NDArray[Any] | None
    ) -> tuple[None, Doubles]:
        return None, read_numbers(y, name, n_rows)

    def check(self, y: Doubles) -> None:
        refuse_targets(self, y, (y < 0) | (y > 1), "0 <= y <= 1", "Divide percentages by 100.")


class Shares(Objective):
    """A forest fits each class's share of the rows. A single output is the second class's."""

    def _target(self, dataset: Dataset, output: int) -> Doubles:
        return np.where(dataset.y[0] == output + (self.n_outputs == 1), 1.0, 0.0)


class Softmax(Objective):
    """Log loss for more than two classes, with an output for each."""

    loss: LogLoss

    def __init__(self, loss: LogLoss, n_classes: int) -> None:
        super().__init__([loss], "softmax")
        self.n_outputs = n_classes

    def baseline(self, dataset: Dataset, offset: Doubles, rows: Leaves) -> Doubles:
        """Rescale the classes until each one's expected share is its true share."""
        shares = np.array([rows.mean(dataset.y[0] == k)[0] for k in range(self.n_outputs)])
        log_shares = np.log(np.maximum(shares, 1e-15))
        baseline = log_shares.copy()
        for _ in range(0 if dataset.offset is None else 200):
            raw = offset + baseline[:, None]
            expected = [rows.mean(share)[0] for share in class_shares(raw.T).T]
            step = log_shares - np.log(np.maximum(expected, 1e-15))
            baseline += step
            if np.abs(step).max() < 1e-10:
                break
        centred: Doubles = baseline - baseline.mean()
        return centred

    def derivatives(self, dataset: Dataset, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        softmax(dataset.y[0], raw, grad, hess, self.loss._threads)

    def leaf_values(self, dataset: Dataset, raw: Doubles, output: int, leaves: Leaves) -> None:
        return None

    def value(self, dataset: Dataset, raw: Doubles) -> Doubles:
        return softmax_loss(dataset.y[0], raw, self.loss._threads)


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
