"""Losses for counts and costs, whose predicted mean is ``exp(raw)``."""

from dataclasses import dataclass, field

import numpy as np

from gbdt.learner.leaves import Leaves
from gbdt.losses.base import CompiledLoss, refuse_targets
from gbdt.losses.derivatives import tweedie
from gbdt.runtime.arrays import Doubles


@dataclass(frozen=True)
class Tweedie(CompiledLoss):
    """Half the deviance of a target whose variance grows as ``mean ** power``, from 1 to 2."""

    power: float = 1.5

    name = "tweedie"
    link = "exp"
    max_step = 3.0

    def __post_init__(self) -> None:
        if not 1 <= self.power <= 2:
            raise ValueError(f"Tweedie's power must be from 1 to 2, but it is {self.power!r}.")

    def check(self, y: Doubles) -> None:
        if self.power == 2:
            refuse_targets(self, y, y <= 0, "y > 0", "Use loss='tweedie' if y can be 0.")
        refuse_targets(self, y, y < 0, "y >= 0", "Use loss='squared_error' if y can be negative.")

    def value(self, y: Doubles, raw: Doubles) -> Doubles:
        below, above = 1 - self.power, 2 - self.power
        deviance: Doubles
        if below == 0:
            deviance = np.exp(raw) - y + y * (np.log(y + (y == 0)) - raw)
        elif above == 0:
            deviance = y * np.exp(-raw) - 1 + raw - np.log(y)
        else:
            deviance = np.exp(above * raw) / above - y * np.exp(below * raw) / below
            deviance += y**above / (below * above)
        return deviance

    def derivatives(self, y: Doubles, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        tweedie(y, raw, grad, hess, self.power, self._threads)

    def baseline(self, y: Doubles, offset: Doubles, rows: Leaves) -> float:
        top = rows.quantile(offset, 1.0)[0]
        observed = rows.sum(y * np.exp((1 - self.power) * (offset - top)))[0]
        expected = rows.sum(np.exp((2 - self.power) * (offset - top)))[0]
        if observed == 0:
            raise ValueError(f"loss={self.name!r} needs some y above 0, but all training y are 0.")
        return float(np.log(observed / expected) - top)

    def hessian_unit(self, y: Doubles, rows: Leaves) -> float:
        typical_event = rows.sum(y)[0] / max(rows.sum(y > 0)[0], 1e-300)
        return float(typical_event ** (2 - self.power))


@dataclass(frozen=True)
class Poisson(Tweedie):
    """For counts. Pass the logarithm of each row's exposure as ``offset``."""

    power: float = field(default=1.0, init=False, repr=False)

    name = "poisson"


@dataclass(frozen=True)
class Gamma(Tweedie):
    """For positive amounts whose spread is proportional to their mean."""

    power: float = field(default=2.0, init=False, repr=False)

    name = "gamma"
