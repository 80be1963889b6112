"""A loss applied to all of a model's outputs. Arrays are shaped ``(n_outputs, n_rows)``."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from gbdt.dataset.dataset import Dataset
    from gbdt.learner.leaves import Leaves
    from gbdt.losses.base import Loss
    from gbdt.losses.curves import SurvivalCurve
    from gbdt.runtime.arrays import Doubles
    from gbdt.runtime.thread_pool import ThreadPool


class Objective:
    """Each output has a loss of its own, on its own target or on the only one."""

    def __init__(self, losses: Sequence[Loss], link: str) -> None:
        self.losses, self.link, self.n_outputs = losses, link, len(losses)

    @property
    def loss(self) -> Loss:
        """The first, whose traits all share."""
        return self.losses[0]

    @property
    def is_multilabel(self) -> bool:
        return self.loss.has_classes and self.link == "logistic" and self.n_outputs > 1

    def best_predictions(self, y: Doubles) -> Doubles:
        """What a perfect model of numbers would predict. Here rows come first."""
        return y[:, np.arange(self.n_outputs) % y.shape[1]]

    def curve(self, dataset: Dataset, raw: Doubles) -> SurvivalCurve | None:
        """For lifetimes, learn from these predictions what turns one into a survival curve."""
        return None

    def targets(self, dataset: Dataset) -> list[Doubles]:
        width = self.loss.target_width
        return list(dataset.y) if width == 1 else np.split(dataset.y, len(dataset.y) // width)

    def with_threads(self, threads: ThreadPool) -> Self:
        return self._with_losses([loss.with_threads(threads) for loss in self.losses])

    def _with_losses(self, losses: Sequence[Loss]) -> Self:
        if all(new is old for new, old in zip(losses, self.losses, strict=True)):
            return self
        changed = copy.copy(self)
        changed.losses = losses
        return changed

    def _target(self, dataset: Dataset, output: int) -> Doubles:
        width = self.loss.target_width
        first = output * width % len(dataset.y)
        y: Doubles = dataset.y[first] if width == 1 else dataset.y[first : first + width]
        return y

    def _each(self, dataset: Dataset) -> list[tuple[int, Loss, Doubles]]:
        return [(k, loss, self._target(dataset, k)) for k, loss in enumerate(self.losses)]

    def baseline(self, dataset: Dataset, offset: Doubles, rows: Leaves) -> Doubles:
        return np.array([loss.baseline(y, offset[k], rows) for k, loss, y in self._each(dataset)])

    def adapt(self, dataset: Dataset, raw: Doubles, rows: Leaves) -> Self:
        adapted = [loss.adapt(y, raw[k], rows) for k, loss, y in self._each(dataset)]
        return self._with_losses(adapted)

    def derivatives(self, dataset: Dataset, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        for k, loss, y in self._each(dataset):
            loss.derivatives(y, raw[k], grad[k], hess[k])

    def leaf_values(
        self, dataset: Dataset, raw: Doubles, output: int, leaves: Leaves
    ) -> Doubles | None:
        return self.losses[output].leaf_values(self._target(dataset, output), raw[output], leaves)

    def value(self, dataset: Dataset, raw: Doubles) -> Doubles:
        """Return the losses, shaped ``(n_targets, n_rows)``."""
        values = [loss.value(y, raw[k]) for k, loss, y in self._each(dataset)]
        if len(values) == 1:
            return values[0][None]
        has_one_target = len(dataset.y) == self.loss.target_width
        return np.mean(values, axis=0, keepdims=True) if has_one_target else np.stack(values)
