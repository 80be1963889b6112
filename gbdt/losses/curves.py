"""What turns a survival model's raw prediction into the chance of outliving each time."""

import math
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np

from gbdt.dataset.targets import read_numbers
from gbdt.losses.links import logistic
from gbdt.runtime.arrays import Doubles


@dataclass(frozen=True)
class BaselineHazard:
    """From each of ``times`` on, the log of the cumulative hazard at a raw prediction of 0."""

    times: list[float]
    log_hazards: list[float]

    loss: ClassVar[str] = "cox"

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            if type(values) is not list or not all(map(_is_finite, values)):
                raise ValueError(f"survival's {name} must be a list of finite numbers.")
            if values != sorted(values):
                raise ValueError(f"survival's {name} must ascend.")
        if not 0 < len(self.times) == len(self.log_hazards) or self.times[0] < 0:
            raise ValueError("survival needs times from 0 up, and a log hazard for each.")

    def chances(self, raw: Doubles, times: Doubles) -> Doubles:
        steps = np.searchsorted(np.array(self.times, np.float64), times, "right")
        log_hazards = np.array([-np.inf, *self.log_hazards], np.float64)[steps]
        chances: Doubles = np.exp(-np.exp(np.minimum(raw + log_hazards, 700)))
        return chances


@dataclass(frozen=True)
class LogLogistic:
    """The log of the time is the raw prediction, plus logistic noise of this ``scale``."""

    scale: float

    loss: ClassVar[str] = "aft"

    def __post_init__(self) -> None:
        if not (_is_finite(self.scale) and self.scale > 0):
            raise ValueError("survival's scale must be a finite number above 0.")

    def chances(self, raw: Doubles, times: Doubles) -> Doubles:
        with np.errstate(divide="ignore", over="ignore"):
            return logistic((raw - np.log(times)) / self.scale)


SurvivalCurve = BaselineHazard | LogLogistic


def read_times(times: Any) -> Doubles:
    times = [times] if np.ndim(times) == 0 else times
    numbers = read_numbers(times, "times", len(times))
    if numbers.ndim != 1 or (numbers < 0).any():
        raise ValueError("times must be one number or a list of them, and none below 0.")
    return numbers


def curve_to_json(curve: SurvivalCurve | None) -> dict[str, Any] | None:
    return None if curve is None else {"loss": curve.loss, **asdict(curve)}


def curve_from_json(data: Any) -> SurvivalCurve | None:
    match data:
        case None:
            return None
        case {"loss": "cox", "times": times, "log_hazards": log_hazards} if len(data) == 3:
            return BaselineHazard(times, log_hazards)
        case {"loss": "aft", "scale": scale} if len(data) == 2:
            return LogLogistic(scale)
    raise ValueError("'survival' holds neither Cox's baseline hazard nor an AFT scale.")


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
