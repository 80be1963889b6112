"""Multiply each row's weight by a factor for its class."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset
from gbdt.runtime.arrays import Doubles
from gbdt.table.levels import canonical


def class_factors(class_weight: Any, classes: NDArray[Any] | None, dataset: Dataset) -> Doubles:
    if classes is None:
        raise ValueError(
            "class_weight needs a loss for classes, such as loss='log_loss', and one column of y. "
            "For other targets, use sample_weight."
        )
    if isinstance(class_weight, Mapping):
        return _look_up(class_weight, classes)
    shares = np.array([dataset.mean(1.0 * (dataset.y[0] == k)) for k in range(len(classes))])
    factors, is_present = np.zeros(len(classes)), shares > 0
    factors[is_present] = shares[is_present].mean() / shares[is_present]
    return factors


def weigh(dataset: Dataset, factors: Doubles | None, where: str) -> Dataset:
    """``dataset`` must still have the user's own weights."""
    if factors is None:
        return dataset
    weight = factors[dataset.y[0].astype(np.intp)]
    if dataset.weight is not None:
        weight *= dataset.weight
    if not dataset.rows.communicator.max(weight.any()):
        raise ValueError(f"class_weight gives every row of {where}y the weight 0. Raise a factor.")
    return replace(dataset, weight=weight)


def with_text_keys(class_weight: Mapping[Any, float], classes: Any) -> dict[str, float]:
    """The same weights for JSON, which has only text for keys."""
    levels = {level: level for level in map(canonical, classes)}  # True and 1 are one key.
    keys = [str(levels.get(level, level)) for level in map(canonical, class_weight)]
    return dict(zip(keys, class_weight.values(), strict=True))


def _look_up(class_weight: Mapping[Any, Any], classes: NDArray[Any]) -> Doubles:
    """A label may also be written as text, as it is in a model's ``parameters``."""
    levels = list(map(canonical, classes))
    place_of = {key: k for keys in (map(str, levels), levels) for k, key in enumerate(keys)}
    factors, strays = np.full(len(classes), np.nan), []
    for label, factor in class_weight.items():
        if not (isinstance(factor, Real) and 0 <= float(factor) < math.inf):
            raise ValueError(
                f"class_weight[{label!r}] must be a finite number from 0 up, but it is {factor!r}."
            )
        if canonical(label) in place_of:
            factors[place_of[canonical(label)]] = factor
        else:
            strays.append(label)
    # A fold may lack a rare class. If every class has its factor, a spare label is no typo.
    if strays and np.isnan(factors).any():
        raise ValueError(
            f"class_weight names {strays[0]!r}, which is not in y. Use the labels {classes}."
        )
    return np.where(np.isnan(factors), 1.0, factors)
