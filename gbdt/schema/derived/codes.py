"""A column that is read as numbers, again as categories, since its values may be mere codes."""

import math
import operator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Floats
from gbdt.runtime.reduce import Reduce
from gbdt.schema.derived.base import Derived
from gbdt.schema.spelling import is_marker
from gbdt.table.levels import (
    Level,
    LevelCodes,
    levels_from_json,
    levels_to_json,
    object_array,
    sort_levels,
)
from gbdt.table.vectors import Coded, Plain, Vector


@dataclass(frozen=True, eq=False)
class Codes(Derived):
    """A row's level is its encoded number or, if it has none, its text.

    Without ``has_numbers``, only the words among the numbers become levels.
    """

    kind = "codes"
    source_kinds = ("number", "category")

    known: NDArray[Any]
    has_numbers: bool

    @property
    def names(self) -> tuple[str, ...]:
        return ("code" if self.has_numbers else "word",)

    @property
    def levels(self) -> NDArray[Any]:
        return self.known

    def describe(self) -> str:
        return "also as categories" if self.has_numbers else "its words are categories"

    def with_levels(self, levels: NDArray[Any]) -> Self:
        return replace(self, known=levels)

    def extended(self, vector: Vector, values: Floats, reduce: Reduce) -> Self:
        found: set[Level] = {
            word for word in _words(vector, values).values() if not is_marker(word)
        }
        if self.has_numbers:
            found.update(Plain(values).coded().levels)
        unseen = [level for level in reduce(found, operator.or_) if level not in self._code_of]
        return self.with_levels(object_array([*self.known, *sort_levels(unseen)]))

    def compute(self, vector: Vector, values: Floats) -> list[Floats]:
        codes = np.full(len(values), np.nan)
        if self.has_numbers:
            numbers = Plain(values).coded()
            codes[:] = numbers.spread([self._code_of.get(x, math.nan) for x in numbers.objects])
        if isinstance(vector, Coded) and (words := _words(vector, values)):
            by_object = np.full(len(vector.objects) + 1, np.nan)
            by_object[list(words)] = [self._code_of.get(word, math.nan) for word in words.values()]
            codes = np.where(np.isnan(values), by_object[vector.codes], codes)
        return [codes]

    def compute_row(self, level: Level | None, value: float) -> list[float]:
        if math.isnan(value):
            return [self._code_of.get(level, math.nan) if isinstance(level, str) else math.nan]
        return [self._code_of.get(value, math.nan) if self.has_numbers else math.nan]

    def to_json(self) -> dict[str, Any]:
        return {"levels": levels_to_json(self.known), "has_numbers": self.has_numbers}

    @classmethod
    def from_json(cls, source: int, data: dict[str, Any]) -> Self:
        match data:
            case {"levels": list(levels), "has_numbers": bool(has_numbers)} if len(data) == 2:
                return cls(source, levels_from_json(levels), has_numbers)
        raise ValueError("Codes in the schema need levels and has_numbers.")

    @cached_property
    def _code_of(self) -> LevelCodes:
        return LevelCodes.number(self.known)


def _words(vector: Vector, values: Floats) -> dict[int, str]:
    """The texts that gave no number, by their positions among the vector's objects."""
    if not isinstance(vector, Coded):
        return {}
    unread = np.unique(vector.codes[np.isnan(values) & ~vector.missing()]).tolist()
    return {code: level for code in unread if isinstance(level := vector.levels[code], str)}
