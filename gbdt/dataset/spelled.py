"""Targets, weights and offsets that a CSV file spells in its own way, as in ``1.204,50 €``."""

from dataclasses import replace
from typing import Any

import numpy as np

from gbdt._warnings import warn
from gbdt.runtime.arrays import Doubles
from gbdt.schema.kinds import MOST_STRAY_WORDS
from gbdt.schema.learning import ALONE
from gbdt.schema.spelling import best_formats
from gbdt.table.sources import Source
from gbdt.table.vectors import Coded, Plain, Vector

LEAST_TERMS = 3


def with_numbers(values: Any) -> Any:
    """Columns of a CSV file with their text parsed. Other containers can say what is a number."""
    if not isinstance(values, Source) or values.text is None:
        return values

    def read(position: int) -> Vector:
        vector, name = values.read(position), values.text.column_names[position]
        if isinstance(vector, Coded):
            vector = _parsed(vector, name)
        if isinstance(vector, Plain) and _ends_in_total(vector.floats().astype(np.float64)):
            raise ValueError(f"The last row of the column {name!r} is its total. Delete that row.")
        return vector

    return replace(values, read=read, text=None)


def _parsed(vector: Coded, name: str) -> Vector:
    best = best_formats(vector.levels, "number", MOST_STRAY_WORDS, ALONE)
    if not best:
        return vector
    if best[0].failures:
        raise ValueError(
            f"The column {name!r} must hold numbers, but holds {min(best[0].failures)[:60]!r}. "
            "Mend or drop such rows, or fit a classifier if these are class labels."
        )
    if len(best) > 1:
        warn(
            f"The column {name!r} is read in the format {best[0].format!r}, but could be "
            f"{best[1].format!r}. If that is wrong, save it without thousands separators."
        )
    return Plain(vector.spread(best[0].numbers))


def _ends_in_total(numbers: Doubles) -> bool:
    """Only a sum that dwarfs each of its terms is no coincidence."""
    is_far = len(numbers) > 1 and abs(numbers[-1]) > LEAST_TERMS * np.abs(numbers[:-1]).max()
    return bool(is_far and np.isclose(numbers[-1], numbers[:-1].sum(), rtol=1e-4, atol=0))
