"""Another library's model, described in the terms that all conversions share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles


@dataclass(kw_only=True)
class Foreign:
    """The trees as treelite read them, and all that treelite leaves out.

    A *code* is the number that the other library's trees see in place of a category's level.
    """

    ensemble: Any  # A treelite.Model.
    n_rounds: int
    link: str
    classes: NDArray[Any] | None
    names: list[str] | None
    levels: dict[int, dict[int, Any]]  # For each category column, the level of each code.
    # For thresholds of the other library, those at which float64 `<=` decides the same.
    thresholds: Callable[[Doubles], Doubles]
    # The library's own raw predictions for rows of numbers and codes, to check the result with.
    predict_raw: Callable[[Doubles], Any]
    takes_nan: bool = True
    takes_sparse: bool = True  # Whether the library reads an absent entry as 0, as gbdt does.
    cover: str = "data_count"  # The treelite field that the library's SHAP values weigh by.
    leaf_scale: float | list[float] = 1.0  # One factor for all trees, or one for each.
    baseline: Doubles | None = None  # Where treelite's differs from the library's own.
    is_forest: bool = False  # Whether the rounds are averaged, by way of `leaf_scale`.
    columns: NDArray[np.intp] | None = None  # The input column of each feature, if they differ.


def refusal(what: str, reason: str) -> ValueError:
    return ValueError(f"Cannot convert a model with {what}: {reason}")


def check_one_kind(categories: set[int], numbers: set[int]) -> None:
    if mixed := categories & numbers:
        raise refusal(
            f"column {min(mixed)} as both a number and a category",
            "a column has one kind in gbdt. Declare the same category columns when continuing.",
        )


def pandas_levels(X: Any) -> dict[int, list[Any]]:
    """The categories of each pandas category column of ``X``, in the order of their codes."""
    dtypes = enumerate(getattr(X, "dtypes", ()))
    return {j: list(dtype.categories) for j, dtype in dtypes if str(dtype) == "category"}


def float32_at_most(thresholds: Doubles) -> Doubles:
    """For each threshold ``t``, the largest float64 ``x`` such that ``float32(x) <= t``."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        low = np.where(nearest <= thresholds, nearest, np.nextafter(nearest, np.float32(-np.inf)))
        high = np.nextafter(low, np.float32(np.inf))
        # Rounding turns at the midpoint, and treats infinity as if it were 2^128.
        middle = np.clip(np.array([low, high], np.float64), -(2.0**128), 2.0**128).mean(axis=0)
        last = np.where(middle.astype(np.float32) == low, middle, np.nextafter(middle, -np.inf))
    return np.where(thresholds == np.inf, np.inf, last)


def float32_below(thresholds: Doubles) -> Doubles:
    """For each float32 threshold ``t``, the largest float64 ``x`` such that ``float32(x) < t``."""
    return float32_at_most(np.nextafter(thresholds, -np.inf))
