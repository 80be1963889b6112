"""Another library's model, described in the terms that all conversions share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles
from gbdt.table.sources import Source, open_table
from gbdt.trees import Trees


@dataclass(kw_only=True)
class Foreign(ABC):
    """What a model means, and a way to read its trees.

    A *code* is the number that the other library's trees see in place of a category's level.
    """

    n_columns: int
    n_rounds: int
    link: str
    classes: NDArray[Any] | None
    names: list[str] | None = None
    levels: dict[int, dict[int, Any]]  # For each category column, the level of each code.
    # The library's own raw predictions for rows of numbers and codes, to check the result with.
    predict_raw: Callable[[Doubles], Any]
    ignored: Sequence[int] = ()  # Columns of which the model knows nothing but the position.
    takes_nan: bool = True
    takes_sparse: bool = True  # Whether the library reads an absent entry as 0, as gbdt does.
    is_forest: bool = False  # Whether the rounds are averaged, by way of their leaves' values.

    @abstractmethod
    def read_trees(self) -> tuple[Trees, Doubles]:
        """The trees and the baseline. Levels count in the order of ``levels``."""


def open_training_table(X: Any, n_columns: int, names: Sequence[str] | None) -> Source:
    """``X``, checked to have the model's columns in the model's order."""
    table = open_table(X)
    if table.n_columns != n_columns:
        raise ValueError(f"X has {table.n_columns} columns, but the model has {n_columns}.")
    labels = X.columns if hasattr(X, "iloc") else table.names or ()
    for given, label, known in zip(table.names or (), labels, names or (), strict=False):
        # LightGBM replaces spaces, and XGBoost joins the parts of a MultiIndex's labels.
        joined = " ".join(map(str, label)) if isinstance(label, tuple) else given
        if known not in (given, given.replace(" ", "_"), joined, str(label)):
            raise ValueError(
                f"X has the column {given!r} where the model has {known!r}. "
                "Pass the columns in the order of training."
            )
    return table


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
