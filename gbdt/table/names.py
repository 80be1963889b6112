"""Columns by name or position: in parameters, and in later tables."""

import difflib
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gbdt.table.sources import Source


@dataclass(frozen=True, eq=False)
class Header:
    """A table's columns, without their contents."""

    n_columns: int
    names: tuple[str, ...] | None

    def label(self, position: int) -> str:
        return f"x{position}" if self.names is None else self.names[position]

    def positions(self, columns: Iterable[str | int], parameter: str) -> list[int]:
        """Resolve the column names or positions that the user gave for ``parameter``."""
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            raise TypeError(f"{parameter} must be a list of columns, such as [{columns!r}].")
        return [self._position(column, parameter) for column in columns]

    def key(self, position: int) -> str | int:
        """What a parameter would call the column."""
        return position if self.names is None else self.names[position]

    def blame(self, position: int, error: Exception) -> Exception:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        return error_type(f"Cannot read column {self.key(position)!r} of X. {error}")

    @cached_property
    def _position_of(self) -> dict[str, int]:
        return {self.label(position): position for position in range(self.n_columns)}

    def _position(self, column: Any, parameter: str) -> int:
        if isinstance(column, str):
            if column in self._position_of:
                return self._position_of[column]
            remedy = "X has no column names, so use positions."
            if self.names is not None:
                remedy = suggest(column, self.names) or (
                    "Check it against the columns of X. An index is no input, and nor is a column "
                    "that y, sample_weight, offset or group names."
                )
            raise ValueError(f"{parameter} names the unknown column {column!r}. {remedy}")
        if isinstance(column, bool) or not isinstance(column, int | np.integer):
            raise TypeError(f"{parameter} takes column names or positions, but got {column!r}.")
        if self._position_of.get(str(column), column) != column:
            other = f", or {self.label(int(column))!r}" if 0 <= column < self.n_columns else ""
            raise ValueError(
                f"{parameter} holds {column}, which is read as a position, but is also the label "
                f"of the column at position {self._position_of[str(column)]}. Give the label of "
                f"the column that you mean as text: '{column}'{other}."
            )
        if not 0 <= column < self.n_columns:
            raise ValueError(
                f"{parameter} holds position {column}, but the columns of X run from 0 to "
                f"{self.n_columns - 1}."
            )
        return int(column)

    def match(self, source: Source, optional: Container[int] = ()) -> Sequence[int]:
        """Where ``source`` keeps each of these columns. An absent ``optional`` one is at -1."""
        if source.names is not None and source.names == self.names:
            return range(self.n_columns)
        # Making up names for more columns than X has could take far more memory than X does.
        is_narrow = source.n_columns < self.n_columns
        if source.names is None or (self.names is None and (is_narrow or not source.is_dict)):
            if source.n_columns != self.n_columns:
                raise ValueError(
                    f"X has {source.n_columns} features, but the model is expecting "
                    f"{self.n_columns} features as input. Pass the columns that it was fitted on."
                )
            return range(self.n_columns)
        check_distinct(source.names)
        found_at = {name: position for position, name in enumerate(source.names)}
        needed = (name for name, j in self._position_of.items() if j not in optional)
        if absent := [name for name in needed if name not in found_at]:
            extra = [name for name in found_at if name not in self._position_of]
            listed = ", ".join(map(repr, absent[:5])) + (", ..." if len(absent) > 5 else "")
            remedy = suggest(absent[0], extra) or "Add them, with nulls where values are unknown."
            if absent[0] in (name.replace(" ", "_") for name in extra):
                remedy += (
                    " LightGBM replaces the spaces in names: if this model came from there, "
                    "gbdt.convert(other, X) restores them."
                )
            elif " " in absent[0] and any(name.startswith("(") for name in extra):
                remedy += (
                    " XGBoost joins the parts of a MultiIndex's names: if this model came from "
                    "there, gbdt.convert(other, X) restores them."
                )
            raise ValueError(f"X is missing columns that were present at fit: {listed}. {remedy}")
        return [found_at.get(name, -1) for name in self._position_of]


def check_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        [(name, count)] = Counter(names).most_common(1)
        raise ValueError(
            f"Columns are matched by name, but {name!r} is duplicated: X has {count} such "
            "columns. Rename or drop all but one."
        )


def suggest(name: str, candidates: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, candidates, n=1)
    return f"Did you mean the column {close[0]!r}?" if close else ""
