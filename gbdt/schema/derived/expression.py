"""A derived column is an expression. docs/model-format.md specifies its operations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta, timezone
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Floats
from gbdt.schema.derived.interpreter import Program
from gbdt.schema.derived.readers import READERS, Reader, distinct
from gbdt.table.vectors import Vector

PARTS = ("hour", "weekday", "day of month", "month", "day of year")


@dataclass(frozen=True, eq=False)
class Derived:
    """The operation ``kind`` on ``operands``: expressions, or the positions of input columns.

    Each operand has one source, and no two have the same. An encoded table has the input columns,
    and then the columns of each of ``Schema.derived``.
    """

    kind: str
    operands: tuple["Derived | int", ...]
    constants: dict[str, Any]

    @cached_property
    def sources(self) -> tuple[int, ...]:
        return tuple(x.sources[0] if isinstance(x, Derived) else x for x in self.operands)

    @cached_property
    def is_pair(self) -> bool:
        """If not, importances, SHAP values and constraints count its columns as their source."""
        return self.kind != "calendar" and self.kind not in READERS

    @property
    def is_scores(self) -> bool:
        return self.kind in ("text", "words")

    @property
    def levels(self) -> NDArray[Any] | None:
        """The levels, if this is a single column of categories."""
        return self.constants.get("levels")

    @property
    def names(self) -> tuple[str, ...]:
        """A word or two for each column, which plots show beside the source's name."""
        match self.constants:
            case {"parts": parts}:
                return tuple(parts)
            case {"has_numbers": has_numbers}:
                return ("code" if has_numbers else "word",)
            case {"part": part}:
                return (part if isinstance(part, str) else f"piece {part + 1}",)
            case {"place": None, "units": units}:
                return (f"number in {min(units)}" if len(units) == 1 else "quantity",)
            case {"place": place}:
                return (f"number {place + 1}",)
            case {"tokens": tokens}:
                return ("count", *(f"has {token}" for token in tokens))
            case {"table": table}:
                return ("length", *(f"score {k}" for k in range(1, table.shape[1])))
        return ("pair",)

    def along(self, k: int) -> dict[str, Any]:
        """The constants of all that is done to the kth source alone, such as its ``centre``."""
        operand = self.operands[k]
        return operand.along(0) | operand.constants if isinstance(operand, Derived) else {}

    def having(self, **constants: Any) -> "Derived":
        return replace(self, constants=self.constants | constants)

    def evaluate(self, columns: Sequence[Floats], vector: Vector | None = None) -> list[Floats]:
        """The columns, from the encoded ones of `sources`. A reader needs its source as given."""
        if self.kind in READERS:
            assert vector is not None
            given, numbers, which = distinct(vector, columns[0], self.kind != "codes")
            return list(self.reader(given, numbers).take(which, axis=1))
        dtype = np.float32 if self.kind in ("calendar", "cross") else np.float64
        return self.program.run(columns, dtype)

    def compute(self, columns: Sequence[Floats]) -> Floats:
        """The only column of a pair."""
        return self.evaluate(columns)[0]

    def label(self, names: Sequence[str]) -> str:
        """A pair column's name, from those of its sources."""
        if self.kind == "cross":
            return " & ".join(names) if len(names) > 1 else f"{names[0]} as categories"
        if self.kind != "sum":
            centres = [self.along(k).get("centre") for k in range(len(names))]
            return (" / " if self.kind == "ratio" else " * ").join(
                f"({name} {'+' if centre < 0 else '-'} {abs(centre):.6g})" if centre else name
                for name, centre in zip(names, centres, strict=True)
            )
        if len(names) > 2:
            return f"a weighted sum of {len(names)} columns"
        terms = [
            ("- " if weight < 0 else "+ ") + (f"{abs(weight):.3g} " * (abs(weight) != 1)) + name
            for name, weight in zip(names, self.constants["weights"], strict=True)
        ]
        return f"{' '.join(terms).removeprefix('+ ')}, centred"

    def describe(self) -> str:
        """What a summary adds to the reading of the source, if this is no pair."""
        if self.kind == "codes":
            return "also as categories" if self.names == ("code",) else "its words are categories"
        if self.is_scores or self.kind == "tokens":
            return "by its words" if self.is_scores else "as a list of tokens"
        zone = self.constants.get("zone", 0)
        shown = zone if isinstance(zone, str) else timezone(timedelta(seconds=zone))
        return f"with its {', '.join(self.names)}" + (f" in {shown}" if zone else "")

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out the program and the reader's look-up tables.
        return Derived, (self.kind, self.operands, self.constants)

    @cached_property
    def reader(self) -> Reader:
        return READERS[self.kind](**self.constants)

    @cached_property
    def program(self) -> Program:
        return Program(list(self._steps()), self.sources, self.constants.get("zone", 0))

    def _steps(self) -> Iterator[tuple[str, int, int, Any]]:
        for operand in self.operands:
            yield from operand._steps() if isinstance(operand, Derived) else [("input", 0, 1, ())]
        # The interpreter reads the constants end to end, so their order counts. None becomes NaN.
        constants: Any = self.constants.values()
        if self.kind == "calendar":
            constants = map(PARTS.index, self.names)
        numbers = np.concatenate([[], *(np.array(each, float).ravel() for each in constants)])
        yield self.kind, len(self.operands), len(self.names), numbers
