"""The interface of a loss. A loss knows nothing about trees or weights."""

import copy
import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.targets import encode_labels, read_labels, read_numbers
from gbdt.learner.leaves import Leaves
from gbdt.losses.objectives import Objective
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.rows import Rows
from gbdt.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from gbdt.dataset.dataset import Dataset

CLASS_LINKS = ["logistic", "half_logistic"]
LOSS_LINKS = ["identity", "exp", *CLASS_LINKS]  # The others join several outputs.


class Loss(ABC):
    """The cost of a raw prediction. Subclasses define `value` and `derivatives`.

    Every array holds one float64 per row, and only ``grad`` and ``hess`` may be written to.
    Training applies the sample weights.

    Attributes
    ----------
    name : labels the loss in a model's parameters and history.
    link : turns raw predictions into `Model.predict`'s: "identity", "exp" or "logistic". With
        "logistic" the model is a two-class classifier, and ``y`` arrives as 0 or 1.
    max_step : the largest leaf value, before shrinkage, for losses whose Newton steps overshoot.
    unit_hessian : True if the hessian is always 1. `derivatives` then need not write it.
    is_rough : True if gradients keep their size as the fit improves, and so cannot show its noise.
    predicts_quantile : True if leaves need rows on both sides, and intervals can be calibrated.
    needs_queries : True if rows compete within their ``group``.
    has_lifetimes : True if ``y`` is a time, and whether the event was seen then.
    risk_sign : for those, 1 if a higher prediction means an earlier event, and -1 if a later one.
    least_loss : the share of the starting loss below which smaller gains stop counting.
    target_width : the columns of ``y`` that make one target. Several arrive as ``(width, n_rows)``.
    default_metric : what decides early stopping, unless ``eval_metric`` is given.
    """

    name: ClassVar[str] = "custom"
    link: ClassVar[str] = "identity"
    max_step: ClassVar[float] = math.inf
    unit_hessian: ClassVar[bool] = False
    is_rough: ClassVar[bool] = False
    predicts_quantile: ClassVar[bool] = False
    needs_queries: ClassVar[bool] = False
    has_lifetimes: ClassVar[bool] = False
    risk_sign: ClassVar[int] = -1
    least_loss: ClassVar[float] = 0.0
    target_width: ClassVar[int] = 1
    default_metric: ClassVar[str] = "loss"

    @property
    def has_classes(self) -> bool:
        """Whether ``y`` holds labels."""
        return self.link in CLASS_LINKS

    @abstractmethod
    def value(self, y: Doubles, raw: Doubles) -> Doubles:
        """Return each row's loss."""

    @abstractmethod
    def derivatives(self, y: Doubles, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        """Overwrite ``grad`` and ``hess`` with the first and second derivatives by ``raw``."""

    def check(self, y: Doubles) -> None:  # noqa: B027  (most losses take any finite target)
        """Raise ValueError if a target is outside the loss's range."""

    def adapt(self, y: Doubles, raw: Doubles, rows: Leaves) -> "Loss":
        """Return the loss for one round, if a setting follows the fit. ``rows`` is one leaf."""
        return self

    def leaf_values(self, y: Doubles, raw: Doubles, leaves: Leaves) -> Doubles | None:
        """Return the step that minimises the loss in each leaf, or None to take Newton's."""
        return None

    def hessian_unit(self, y: Doubles, rows: Leaves) -> float:
        """Return the hessian of one informative row, which scales the "auto" regularisation."""
        return 1.0

    def baseline(self, y: Doubles, offset: Doubles, rows: Leaves) -> float:
        """Return the constant that minimises the loss when added to ``offset``."""
        return self._descend(y, offset, rows, start=0.0)

    def read_target(
        self, y: Any, name: str, n_rows: int, rows: Rows, classes: NDArray[Any] | None
    ) -> tuple[NDArray[Any] | None, NDArray[Any]]:
        """Return the classes, if any, and ``y`` as numbers. ``classes`` may be known already."""
        if classes is not None:
            return classes, encode_labels(y, classes, name, n_rows)
        if self.has_classes:
            return read_labels(y, n_rows, rows)
        return None, read_numbers(y, name, n_rows)

    def make_objective(self, dataset: "Dataset", n_classes: int) -> Objective:
        """Apply the loss to all of a model's outputs: by default, one for each target."""
        if self.link not in LOSS_LINKS:
            raise ValueError(f"A loss's link must be one of {LOSS_LINKS}, not {self.link!r}.")
        if n_classes > 2:
            raise ValueError(
                f"Only binary classification is supported by loss={self.name!r}, but y has "
                f"{n_classes} classes. Use loss='log_loss'."
            )
        return Objective([self] * (len(dataset.y) // self.target_width), self.link)

    def make_forest_objective(self, dataset: "Dataset", n_classes: int) -> Objective:
        if not (self.link == "identity" and self.unit_hessian):
            raise ValueError(
                f"A forest averages on the target's own scale, which loss={self.name!r} does not "
                "allow here. Use a loss on residuals, log_loss without offset, or "
                "ensemble='boosting'."
            )
        return self.make_objective(dataset, n_classes)

    def with_threads(self, threads: ThreadPool) -> Self:
        """Return this loss for use on a fit's threads."""
        return self

    def _descend(self, y: Doubles, offset: Doubles, rows: Leaves, start: float) -> float:
        """Find where the summed gradient changes sign, by Newton steps kept inside a bracket."""
        grad, hess = np.empty_like(offset), np.ones_like(offset)
        low, high, constant = -math.inf, math.inf, start
        for _ in range(200):
            self.derivatives(y, offset + constant, grad, hess)
            slope, curvature = float(rows.sum(grad)[0]), float(rows.sum(hess)[0])
            if abs(slope) <= 1e-12 * rows.sum(np.abs(grad))[0]:
                break
            low, high = (low, constant) if slope > 0 else (constant, high)
            reach = min(self.max_step, 1.0 if self.link != "identity" else 1 + 10 * abs(constant))
            step = min(abs(slope) / curvature, reach) if curvature > 0 else reach
            proposal = constant - math.copysign(step, slope)
            if not low < proposal < high:
                proposal = (low + high) / 2
            if not low < proposal < high:
                break
            constant = proposal
        return constant


class CompiledLoss(Loss):
    """A loss whose kernels share their rows among threads."""

    _threads = ThreadPool(1)

    def with_threads(self, threads: ThreadPool) -> Self:
        bound = copy.copy(self)
        vars(bound)["_threads"] = threads
        return bound


def refuse_targets(
    loss: Loss, y: Doubles, is_outside: NDArray[np.bool_], rule: str, remedy: str
) -> None:
    if is_outside.any():
        row = is_outside.argmax()
        raise ValueError(f"loss={loss.name!r} needs {rule}, but y[{row}] is {y[row]:g}. {remedy}")


def check_share(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, but it is {value!r}.")
