"""Targets, class labels, weights and offsets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles


def read_numbers(values: Any, name: str, n_rows: int) -> Doubles:
    numbers = np.ascontiguousarray(values, np.float64)
    if len(numbers) != n_rows or not np.isfinite(numbers).all():
        raise ValueError(f"{name} must hold a finite number for each of the {n_rows} rows.")
    return numbers[:, 0] if numbers.shape[1:] == (1,) else numbers


def read_weights(values: Any, n_rows: int, name: str = "sample_weight") -> Doubles:
    weights = read_numbers(values, name, n_rows)
    if weights.min() < 0 or not weights.any():
        raise ValueError(f"{name} must not be negative or all zero.")
    return weights


def read_labels(y: Any, n_rows: int) -> tuple[NDArray[Any], NDArray[np.intp]]:
    return np.unique(np.asarray(y).reshape(n_rows), return_inverse=True)


def encode_labels(y: Any, classes: NDArray[Any], name: str, n_rows: int) -> NDArray[np.intp]:
    if not np.isin(y, classes).all():
        raise ValueError(f"{name} holds a label that was not seen in training.")
    return np.searchsorted(classes, np.asarray(y).reshape(n_rows))


def labels_to_json(classes: NDArray[Any]) -> dict[str, Any]:
    return {"dtype": classes.dtype.str, "values": classes.tolist()}


def labels_from_json(data: Any) -> NDArray[Any]:
    return np.array(data["values"], data["dtype"])
