"""The interface of a loss. A loss knows nothing about trees or weights."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles
from gbdt.kernels.leaves import Leaves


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
    """

    name: ClassVar[str] = "custom"
    link: ClassVar[str] = "identity"
    max_step: ClassVar[float] = math.inf
    unit_hessian: ClassVar[bool] = False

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

    def _descend(self, y: Doubles, offset: Doubles, rows: Leaves, start: float) -> float:
        """Find where the summed gradient changes sign, by Newton steps kept inside a bracket."""
        grad, hess = np.empty_like(y), np.ones_like(y)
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


def refuse_targets(
    loss: Loss, y: Doubles, is_outside: NDArray[np.bool_], rule: str, remedy: str
) -> None:
    if is_outside.any():
        row = is_outside.argmax()
        raise ValueError(f"loss={loss.name!r} needs {rule}, but y[{row}] is {y[row]:g}. {remedy}")


def check_share(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, but it is {value!r}.")
