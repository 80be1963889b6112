"""Pair columns: each is a saved function of the encoded values of two input columns, or of more."""

import math
import sys
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles, Floats, Indices


@dataclass(frozen=True, eq=False)
class Pair(ABC):
    """One column computed from the input columns at the positions ``sources``.

    Each value is first clipped to its source's low and high, so that one beyond the training range
    counts as the nearest within it. Pairs of format version 2, except sums, have no such range.
    """

    kind: ClassVar[str]  # Names the class in a model file.
    source_kinds: ClassVar[tuple[str, ...]] = ("number", "duration")
    names: ClassVar[tuple[str, ...]] = ("pair",)  # One for each column, as in `Derived`.

    sources: tuple[int, ...]
    lows: tuple[float, ...] = field(default=(), kw_only=True)
    highs: tuple[float, ...] = field(default=(), kw_only=True)

    def compute(self, columns: Sequence[Floats]) -> Floats:
        """The column, from the encoded columns of ``sources``."""
        columns = [np.asarray(column, np.float64) for column in columns]
        if self.lows:
            columns = [*map(np.clip, columns, self.lows, self.highs)]
        with np.errstate(all="ignore"):
            return self._compute(columns)

    def compute_row(self, values: Sequence[float]) -> float:
        """Exactly what `compute` gives one row."""
        if self.lows:
            values = [
                low if value < low else high if value > high else value
                for value, low, high in zip(values, self.lows, self.highs, strict=True)
            ]
        return self._compute_row(values)

    @abstractmethod
    def _compute(self, columns: Sequence[Floats]) -> Floats: ...

    @abstractmethod
    def _compute_row(self, values: Sequence[float]) -> float: ...

    @abstractmethod
    def label(self, names: Sequence[str]) -> str:
        """The column's name, from those of its sources."""

    @classmethod
    def from_json(cls, sources: tuple[int, ...], data: dict[str, Any]) -> Self:
        """Invert `to_json`, raising ValueError for anything that it could not have written."""
        pair = cls._from_json(sources, {k: data[k] for k in data.keys() - {"lows", "highs"}})
        if "lows" not in data and "highs" not in data:
            return pair
        lows, highs = (_read_numbers(data.get(name), len(sources)) for name in ("lows", "highs"))
        if np.greater(lows, highs).any():
            raise ValueError("A pair column in the schema has a low above its high.")
        return replace(pair, lows=lows, highs=highs)

    @classmethod
    @abstractmethod
    def _from_json(cls, sources: tuple[int, ...], data: dict[str, Any]) -> Self: ...

    def to_json(self) -> dict[str, Any]:
        """The members that a file holds beside ``kind`` and ``sources``."""
        members = {member.name: getattr(self, member.name) for member in fields(self)[1:]}
        return {name: list(values) for name, values in members.items() if len(values)}

    @property
    def levels(self) -> NDArray[Any] | None:
        """The levels, if this is a column of categories."""
        return None


@dataclass(frozen=True, eq=False)
class Ratio(Pair):
    """The first source over the second. A divisor of 0 counts as the least positive number.

    Without a range, as in format version 2, such a divisor gives a missing value.
    """

    kind = "ratio"

    def _compute(self, columns: Sequence[Floats]) -> Floats:
        return columns[0] / np.where(columns[1] == 0, self._for_zero, columns[1])

    def _compute_row(self, values: Sequence[float]) -> float:
        return values[0] / (values[1] or self._for_zero)

    @property
    def _for_zero(self) -> float:
        return sys.float_info.min if self.lows else math.nan

    def label(self, names: Sequence[str]) -> str:
        return " / ".join(names)

    @classmethod
    def _from_json(cls, sources: tuple[int, ...], data: dict[str, Any]) -> Self:
        if data or len(sources) != 2:
            raise ValueError("A ratio in the schema needs two sources, and nothing else.")
        return cls(sources)


@dataclass(frozen=True, eq=False)
class Product(Pair):
    """The product of two sources, each less its centre."""

    kind = "product"

    centres: tuple[float, ...]

    def _compute(self, columns: Sequence[Floats]) -> Floats:
        return (columns[0] - self.centres[0]) * (columns[1] - self.centres[1])

    def _compute_row(self, values: Sequence[float]) -> float:
        return (values[0] - self.centres[0]) * (values[1] - self.centres[1])

    def label(self, names: Sequence[str]) -> str:
        return " * ".join(
            f"({name} {'+' if centre < 0 else '-'} {abs(centre):.6g})" if centre else name
            for name, centre in zip(names, self.centres, strict=True)
        )

    @classmethod
    def _from_json(cls, sources: tuple[int, ...], data: dict[str, Any]) -> Self:
        if data.keys() != {"centres"} or len(sources) != 2:
            raise ValueError("A product in the schema needs two sources, and their centres.")
        return cls(sources, _read_numbers(data["centres"], 2))


@dataclass(frozen=True, eq=False)
class Sum(Pair):
    """The sum of ``weight * (value - centre)``, in the order of the sources.

    A missing value adds nothing. A source's spread is its typical distance from the centre.
    """

    kind = "sum"

    weights: tuple[float, ...]
    centres: tuple[float, ...]
    spreads: tuple[float, ...]

    def _compute(self, columns: Sequence[Floats]) -> Floats:
        total = np.zeros(len(columns[0]))
        for column, weight, centre in zip(columns, self.weights, self.centres, strict=True):
            term = (column - centre) * weight
            total += np.where(term == term, term, 0.0)
        return total

    def _compute_row(self, values: Sequence[float]) -> float:
        total = 0.0
        for value, weight, centre in zip(values, self.weights, self.centres, strict=True):
            term = (value - centre) * weight
            total += term if term == term else 0.0
        return total

    def label(self, names: Sequence[str]) -> str:
        if len(names) > 2:
            return f"a weighted sum of {len(names)} columns"
        terms = [
            ("- " if weight < 0 else "+ ") + (f"{abs(weight):.3g} " * (abs(weight) != 1)) + name
            for name, weight in zip(names, self.weights, strict=True)
        ]
        return f"{' '.join(terms).removeprefix('+ ')}, centred"

    @classmethod
    def _from_json(cls, sources: tuple[int, ...], data: dict[str, Any]) -> Self:
        names = ["weights", "centres", "spreads"]
        if data.keys() == set(names):
            found = cls(sources, *(_read_numbers(data[name], len(sources)) for name in names))
            sizes = [abs(w) * s for w, s in zip(found.weights, found.spreads, strict=True)]
            if min(sizes) >= 0 and 0 < max(sizes) < math.inf:
                return found
        raise ValueError(f"A sum in the schema needs valid {', '.join(names)}.")


@dataclass(frozen=True, eq=False)
class Cross(Pair):
    """A category with a level for each of ``cells``: the sources' values that occur together.

    A source with ``edges`` counts by its bin. The cross of a single source reads ids as levels.
    """

    kind = "cross"
    source_kinds = (*Pair.source_kinds, "category")

    edges: tuple[tuple[float, ...], ...]
    cells: Doubles  # (n_cells, n_sources), finite, distinct and in lexical order.

    def binned(self, columns: Sequence[Floats]) -> list[Floats]:
        return [
            np.where(np.isnan(column), np.nan, np.searchsorted(edges, column)) if edges else column
            for column, edges in zip(columns, self.edges, strict=True)
        ]

    def _compute(self, columns: Sequence[Floats]) -> Floats:
        if not len(self.cells):
            return np.full(len(columns[0]), np.nan, np.float32)
        (axes, cell_keys), keys, is_known = self._grid, np.zeros(len(columns[0]), np.intp), True
        for axis, column in zip(axes, self.binned(columns), strict=True):
            places = axis.searchsorted(column).clip(max=len(axis) - 1)
            keys, is_known = keys * len(axis) + places, is_known & (axis[places] == column)
        codes = cell_keys.searchsorted(keys).clip(max=len(cell_keys) - 1)
        return np.where(is_known & (cell_keys[codes] == keys), codes, np.nan).astype(np.float32)

    def _compute_row(self, values: Sequence[float]) -> float:
        cell = tuple(
            bisect_left(edges, value) if edges and value == value else value
            for value, edges in zip(values, self.edges, strict=True)
        )
        return self._code_of.get(cell, math.nan)

    def label(self, names: Sequence[str]) -> str:
        return " & ".join(names) if len(names) > 1 else f"{names[0]} as categories"

    @property
    def levels(self) -> NDArray[Any]:
        return self.cells

    def with_levels(self, levels: NDArray[Any]) -> Self:
        return replace(self, cells=levels)

    def to_json(self) -> dict[str, Any]:
        cells = [[int(value) for value in axis] for axis in self.cells.T.tolist()]
        return super().to_json() | {"edges": list(map(list, self.edges)), "cells": cells}

    @classmethod
    def _from_json(cls, sources: tuple[int, ...], data: dict[str, Any]) -> Self:
        match data:
            case {"edges": list(edges), "cells": [list(first), *_] as axes} if len(data) == 2:
                if len(edges) == len(axes) == len(sources) <= 2:
                    edges = [_read_numbers(each) for each in edges]
                    cells = np.array([_read_numbers(axis, len(first)) for axis in axes]).T
                    do_ascend = all(
                        a < b for each in (*edges, cells.tolist()) for a, b in pairwise(each)
                    )
                    if do_ascend and (cells == cells.round()).all():
                        return cls(sources, tuple(edges), cells)
        raise ValueError("A cross in the schema needs ascending edges and cells for each source.")

    @cached_property
    def _grid(self) -> tuple[list[Doubles], Indices]:
        """Each source's values, and the cells' ascending places in the grid that these span."""
        axes, keys = [], np.zeros(len(self.cells), np.intp)
        for values in self.cells.T:
            axis, places = np.unique(values, return_inverse=True)
            axes.append(axis)
            keys = keys * len(axis) + places
        return axes, keys

    @cached_property
    def _code_of(self) -> dict[tuple[float, ...], float]:
        return {tuple(cell): float(code) for code, cell in enumerate(self.cells.tolist())}


def _read_numbers(values: Any, length: int | None = None) -> tuple[float, ...]:
    is_list = type(values) is list and length in (None, len(values))
    if is_list and all(type(x) in (int, float) and abs(x) <= 1e308 for x in values):
        return tuple(map(float, values))
    raise ValueError("A pair column in the schema needs lists of finite numbers, of one length.")
