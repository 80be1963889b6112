"""Pair columns: each is a saved function of the encoded values of two input columns, or of more."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles, Floats, Indices

# Where a sum's square is below this share of its variance, its terms' ratios to it are unstable.
NEAR_ZERO = 0.05


@dataclass(frozen=True, eq=False)
class Pair(ABC):
    """One column computed from the input columns at the positions ``sources``."""

    kind: ClassVar[str]  # Names the class in a model file.
    source_kinds: ClassVar[tuple[str, ...]] = ("number", "duration")
    names: ClassVar[tuple[str, ...]] = ("pair",)  # One for each column, as in `Derived`.

    sources: tuple[int, ...]

    @abstractmethod
    def compute(self, columns: Sequence[Floats]) -> Floats:
        """The column, from the encoded columns of ``sources``."""

    @abstractmethod
    def compute_row(self, values: Sequence[float]) -> float:
        """Exactly what `compute` gives one row."""

    @abstractmethod
    def label(self, names: Sequence[str]) -> str:
        """The column's name, from those of its sources."""

    @classmethod
    @abstractmethod
    def from_json(cls, sources: tuple[int, ...], data: dict[str, Any]) -> Self:
        """Invert `to_json`, raising ValueError for anything that it could not have written."""

    def to_json(self) -> dict[str, Any]:
        """The members that a file holds beside ``kind`` and ``sources``."""
        return {member.name: list(getattr(self, member.name)) for member in fields(self)[1:]}

    @property
    def levels(self) -> NDArray[Any] | None:
        """The levels, if this is a column of categories."""
        return None

    @property
    def shares(self) -> Doubles:
        """Each source's part in the column's importance. They add up to 1."""
        return np.full(len(self.sources), 1 / len(self.sources))

    def row_shares(self, columns: Sequence[Floats]) -> Doubles:
        """Likewise for each row's SHAP value, shaped ``(n_rows, n_sources)``."""
        return np.tile(self.shares, (len(columns[0]), 1))

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out any cached look-up tables.
        return type(self), tuple(getattr(self, member.name) for member in fields(self))


@dataclass(frozen=True, eq=False)
class Ratio(Pair):
    """The first source over the second, or missing where that is 0."""

    kind = "ratio"

    def compute(self, columns: Sequence[Floats]) -> Floats:
        with np.errstate(all="ignore"):
            ratios = np.divide(columns[0], columns[1], dtype=np.float64)
        ratios[columns[1] == 0] = np.nan
        return ratios

    def compute_row(self, values: Sequence[float]) -> float:
        return values[0] / values[1] if values[1] else math.nan

    def label(self, names: Sequence[str]) -> str:
        return " / ".join(names)

    @classmethod
    def from_json(cls, sources: tuple[int, ...], data: dict[str, Any]) -> Self:
        if data or len(sources) != 2:
            raise ValueError("A ratio in the schema needs two sources, and nothing else.")
        return cls(sources)


@dataclass(frozen=True, eq=False)
class Product(Pair):
    """The product of two sources, each less its centre."""

    kind = "product"

    centres: tuple[float, ...]

    def compute(self, columns: Sequence[Floats]) -> Floats:
        with np.errstate(all="ignore"):
            first, second = (
                np.subtract(column, centre, dtype=np.float64)
                for column, centre in zip(columns, self.centres, strict=True)
            )
            product: Floats = first * second
        return product

    def compute_row(self, values: Sequence[float]) -> float:
        return (values[0] - self.centres[0]) * (values[1] - self.centres[1])

    def label(self, names: Sequence[str]) -> str:
        return " * ".join(
            f"({name} {'+' if centre < 0 else '-'} {abs(centre):.6g})" if centre else name
            for name, centre in zip(names, self.centres, strict=True)
        )

    @classmethod
    def from_json(cls, sources: tuple[int, ...], data: dict[str, Any]) -> Self:
        if data.keys() != {"centres"} or len(sources) != 2:
            raise ValueError("A product in the schema needs two sources, and their centres.")
        return cls(sources, _read_numbers(data["centres"], 2))


@dataclass(frozen=True, eq=False)
class Sum(Pair):
    """The sum of ``weight * (value - centre)``, in the order of the sources.

    Each value is first clipped to its low and high, and a missing one adds nothing. A source's
    spread is the typical distance of its values from the centre.
    """

    kind = "sum"

    weights: tuple[float, ...]
    centres: tuple[float, ...]
    spreads: tuple[float, ...]
    lows: tuple[float, ...]
    highs: tuple[float, ...]

    def terms(self, columns: Sequence[Floats]) -> Doubles:
        """Shaped ``(n_sources, n_rows)``."""
        weights, centres, lows, highs = np.array(
            [self.weights, self.centres, self.lows, self.highs]
        )[:, :, None]
        terms = np.array(columns, np.float64)
        with np.errstate(all="ignore"):
            terms.clip(lows, highs, out=terms)
            terms -= centres
            terms *= weights
        terms[np.isnan(terms)] = 0
        return terms

    def compute(self, columns: Sequence[Floats]) -> Floats:
        total = np.zeros(len(columns[0]))
        with np.errstate(all="ignore"):
            for term in self.terms(columns):
                total += term
        return total

    def compute_row(self, values: Sequence[float]) -> float:
        total = 0.0
        for value, weight, centre, low, high in zip(
            values, self.weights, self.centres, self.lows, self.highs, strict=True
        ):
            term = ((low if value < low else high if value > high else value) - centre) * weight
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

    @property
    def shares(self) -> Doubles:
        sizes = np.abs(self.weights) * self.spreads
        variances: Doubles = np.square(sizes / sizes.max())
        return variances / float(variances.sum())

    def row_shares(self, columns: Sequence[Floats]) -> Doubles:
        """Each term over the sum, giving way to `shares` where the sum is near 0."""
        with np.errstate(all="ignore"):
            terms = self.terms(columns).T / math.hypot(*np.multiply(self.weights, self.spreads))
            total = terms.sum(axis=1, keepdims=True)
            shares = (terms * total + NEAR_ZERO * self.shares) / (total * total + NEAR_ZERO)
        return np.where(np.isfinite(shares).all(axis=1, keepdims=True), shares, self.shares)

    @classmethod
    def from_json(cls, sources: tuple[int, ...], data: dict[str, Any]) -> Self:
        names = [member.name for member in fields(cls)[1:]]
        if data.keys() == set(names):
            found = cls(sources, *(_read_numbers(data[name], len(sources)) for name in names))
            sizes = [abs(w) * s for w, s in zip(found.weights, found.spreads, strict=True)]
            are_ordered = np.less_equal(found.lows, found.highs).all()
            if are_ordered and min(sizes) >= 0 and 0 < max(sizes) < math.inf:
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

    def compute(self, columns: Sequence[Floats]) -> Floats:
        if not len(self.cells):
            return np.full(len(columns[0]), np.nan, np.float32)
        (axes, cell_keys), keys, is_known = self._grid, np.zeros(len(columns[0]), np.intp), True
        for axis, column in zip(axes, self.binned(columns), strict=True):
            places = axis.searchsorted(column).clip(max=len(axis) - 1)
            keys, is_known = keys * len(axis) + places, is_known & (axis[places] == column)
        codes = cell_keys.searchsorted(keys).clip(max=len(cell_keys) - 1)
        return np.where(is_known & (cell_keys[codes] == keys), codes, np.nan).astype(np.float32)

    def compute_row(self, values: Sequence[float]) -> float:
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
        return {"edges": list(map(list, self.edges)), "cells": cells}

    @classmethod
    def from_json(cls, sources: tuple[int, ...], data: dict[str, Any]) -> Self:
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
