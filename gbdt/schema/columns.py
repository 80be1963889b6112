"""One input column as a model remembers it, and how its later values become numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Floats
from gbdt.schema.dates import zone_doubt
from gbdt.schema.spelling import FORMATS, Parsed, is_marker, parse_all, parser
from gbdt.table.levels import (
    Level,
    LevelCodes,
    LooseCodes,
    RetypedCodes,
    Time,
    is_gap,
    kind_of,
    kinds_of,
)
from gbdt.table.vectors import Coded, Plain, Vector

# A batch gets a warning if so many of a column's values are unseen.
FEWEST_UNSEEN_ROWS, UNSEEN_SHARE = 20, 0.9


class Reading(NamedTuple):
    """What was decided at fit about a column's values, beyond their kind."""

    # Numbers, datetimes and durations:
    format: str | None = None  # How their text is parsed. None if the fit saw no text.
    is_lenient: bool = False  # Other text is no error: they had words among them, or may be codes.
    is_guess: bool = False  # Another format fitted as well, with other results.
    # Categories:
    holds: tuple[str, ...] = ()  # The kinds of value at fit, whichever levels the model has kept.
    is_loose: bool = False  # Levels also match in another case, spacing or Unicode form.
    is_ordered: bool = False  # The levels ascend, and trees compare their positions as numbers.
    is_open: bool = False  # Unknown levels are the rule, and no cause for a warning.
    has_gaps: bool = False  # The fit had several spellings of a gap, such as "None" beside a null.
    # Categories, text and ids:
    is_retyped: bool = False  # Text may come as a CSV reader types it: as a number, or as a gap.
    # Datetimes:
    is_naive: bool = False  # None stated a zone.
    is_local: bool = False  # All stated a zone, and some another than UTC.
    # Numbers:
    units: tuple[str, ...] = ()  # The currencies and percent signs. If any, no other can be read.


AS_IT_IS = Reading()


@dataclass(frozen=True, eq=False)
class Column:
    kind: str
    levels: NDArray[Any] | None = None
    reading: Reading = AS_IT_IS

    def encode(self, vector: Vector) -> Floats:
        if self.kind == "number" and type(vector) is Plain and vector.values.dtype.kind in "biuf":
            return vector.floats()
        kinds = vector.kinds
        if self.kind == "id":
            if "text" in kinds and self.reading.is_retyped:
                return vector.coded().spread([*map(self.encode_value, vector.coded().levels)])
            return np.where(vector.missing(), np.float32(np.nan), np.float32(1))
        if not kinds or (self.kind == "empty" and kinds != {"number"}):
            return blank(len(vector))
        if self.kind != "empty" and not kinds <= self.accepted:
            raise self._changed(kinds - self.accepted)
        if self.kind == "text":
            return blank(len(vector))
        if self.kind == "category":
            coded = vector.coded()
            look_up = self.code_of.__getitem__ if kinds <= self.holds else self._look_up
            return coded.spread(list(map(look_up, coded.levels)))
        if kinds == {self.kind} or self.kind == "empty":
            return vector.floats()
        coded = vector.coded()
        levels: list[Any] = coded.levels
        if self.kind == "datetime" and "number" in kinds:  # Such as 20240131.
            levels = [level if isinstance(level, Time) else str(level) for level in levels]
        return self.spread(coded, levels, parse_all(levels, self._format, units=self.reading.units))

    def spread(self, vector: Coded, levels: list[Level], parsed: Parsed) -> Floats:
        """Give each row the number that its level was parsed to."""
        numbers = parsed.numbers
        for position in np.flatnonzero(np.isnan(numbers)).tolist():
            numbers[position] = self._read_text(str(levels[position]))
        return vector.spread(numbers)

    def encode_value(self, level: Level) -> float:
        """What `encode` gives one value that is not missing."""
        if self.kind == "id":
            return math.nan if self.reading.is_retyped and is_gap(level) else 1.0
        kind = kind_of(level)
        if self.kind == "empty":
            return float(level) if kind == "number" else math.nan
        if kind not in self.accepted:
            raise self._changed({kind})
        if self.kind == "category":
            return self._look_up(level)
        if self.kind == "text":
            return math.nan
        return float(level) if kind == self.kind else self._read_text(str(level))

    def unseen(self, vector: Vector, values: Floats) -> set[Level]:
        """The new levels among a category's values, which `encode` turned into ``values``."""
        coded = vector.coded()
        unknown = np.unique(coded.codes[np.isnan(values) & ~coded.missing()]).tolist()
        found = (coded.levels[k] for k in unknown)
        return {x for x in found if kind_of(x) in self.holds and not is_gap(x)}

    def resembles(self, level: Level) -> bool:
        """Whether a level that the column lacks could be taken for one that it has."""
        return self.code_of.resembles(level)

    def doubt(self, vector: Vector, values: Floats) -> str | None:
        """Say so if nearly all of a batch was given, and yet became missing."""
        if self.kind == "datetime" and (doubt := zone_doubt(vector, *self.zoning)):
            return doubt
        if not (self.reading.is_lenient or (self.levels is not None and not self.reading.is_open)):
            return None
        if np.count_nonzero(np.isnan(values)) < FEWEST_UNSEEN_ROWS:
            return None
        is_given = ~vector.missing()
        is_lost = np.isnan(values) & is_given
        n_given, n_lost = np.count_nonzero(is_given), np.count_nonzero(is_lost)
        if n_lost < max(FEWEST_UNSEEN_ROWS, UNSEEN_SHARE * n_given):
            return None
        coded = vector.coded()
        example = coded.levels[coded.codes[is_lost.argmax()]]
        if is_gap(example) or (self.levels is None and is_marker(str(example))):
            return None
        known = "" if self.levels is None else f" Its levels include {self.levels[:3].tolist()}."
        return (
            f"{n_lost:,} of {n_given:,} values are unseen by the model, such as {example!r}, and "
            f"count as missing.{known} Check that the column is spelled as it was at fit."
        )

    @cached_property
    def zoning(self) -> tuple[bool, bool]:
        return self.reading.is_naive, self.reading.is_local

    @cached_property
    def holds(self) -> set[str]:
        """The kinds of value that the column held at fit."""
        if self.levels is None:
            return {self.kind}
        return set(self.reading.holds) or kinds_of(self.levels.tolist())

    @cached_property
    def accepted(self) -> set[str]:
        """Text may spell any other kind, and a number a date such as 20240131."""
        if self.kind == "text":  # A reader may have taken a lone comment for anything.
            return {"text", *FORMATS}
        accepted = self.holds | ({"text"} if self.holds & FORMATS.keys() else set())
        return accepted | {"number"} if "%" in (self.reading.format or "") else accepted

    @cached_property
    def code_of(self) -> LevelCodes:
        assert self.levels is not None
        if self.reading.is_retyped:
            return RetypedCodes.number(self.levels)
        return (LooseCodes if self.reading.is_loose else LevelCodes).number(self.levels)

    @cached_property
    def _spelled_kind(self) -> str:
        return min(self.holds & FORMATS.keys())

    @cached_property
    def _format(self) -> str:
        return self.reading.format or FORMATS[self._spelled_kind][0]

    @cached_property
    def _parsers(self) -> list[Callable[[str], float]]:
        """A request may use the standard spelling, whatever the training table used."""
        forms = dict.fromkeys([self._format, FORMATS[self._spelled_kind][0]])
        return [parser(form, self.reading.units) for form in forms]

    def _read_text(self, text: str) -> float:
        for parse in self._parsers:
            if not math.isnan(number := parse(text)):
                return number
        if self.reading.is_lenient or is_marker(text):
            return math.nan
        units = f" in {' or '.join(self.reading.units)}" if self.reading.units else ""
        raise ValueError(
            f"It holds {self._spelled_kind} values{units}, but the text {text[:60]!r} cannot be "
            f"read as one in the format {self._format!r}. Mend that value, or make it missing."
        )

    def _look_up(self, level: Level) -> float:
        if isinstance(level, str) and "text" not in self.holds:
            number = self._read_text(level)
            if math.isnan(number):
                return number
            if self._spelled_kind != "number":
                level = Time(self._spelled_kind, round(number * 1e6) * 1000)
            else:  # Long ids keep all their digits.
                level = int(level) if level.strip().isdecimal() else number
        return self.code_of[level]

    def _changed(self, kinds: set[str]) -> ValueError:
        return ValueError(
            f"It held {' and '.join(sorted(self.holds))} values at fit, but now holds "
            f"{' and '.join(sorted(kinds))} values. Pass the same kind of values "
            "as at fit, and a category's levels rather than their codes."
        )


NUMBER = Column("number")


def blank(n_rows: int) -> Floats:
    return np.full(n_rows, np.nan, np.float32)
