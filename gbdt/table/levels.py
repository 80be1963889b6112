"""Single values in one canonical form, so that equal values match whatever held them."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property
from numbers import Complex, Real
from typing import Any, NamedTuple, Self, TypeAlias
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# No word has a run like this. It covers every code point that is, or turns into, combining marks.
_LONGEST_RUN = 256
_RUN = re.compile(rf"([\W\uff9e\uff9f]{{{_LONGEST_RUN}}})")
# What pandas reads as missing, so that no reading may depend on telling these from a gap.
GAPS = {
    *("", "NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
}
_NUMBER = re.compile(r"(?ai)[-+]?(?:(?:\d{1,99}(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?)")


class Time(NamedTuple):
    """A ``"datetime"`` counted from 1970 UTC, or a ``"duration"``."""

    kind: str
    nanoseconds: int

    def __float__(self) -> float:
        """Seconds, rounded exactly as a whole column of times is."""
        whole, rest = divmod(self.nanoseconds, 10**9)
        return whole + rest / 10**9

    def __str__(self) -> str:
        microseconds = self.nanoseconds // 1000
        if self.kind == "duration":
            return str(timedelta(microseconds=microseconds))
        return str(np.datetime_as_string(np.datetime64(microseconds, "us"), unit="auto"))


Level: TypeAlias = str | bytes | int | float | Time


class LevelCodes(dict[Level, float]):
    """Each level's code. Indexing gives NaN for an unseen level.

    A fractional number also matches its own float32 rounding, whichever of the two is the level.
    Whole numbers never do, since neighbouring ids round alike.
    """

    @classmethod
    def number(cls, levels: NDArray[Any]) -> Self:
        return cls(zip(levels.tolist(), range(len(levels)), strict=True))

    def __missing__(self, value: Level) -> float:
        if not isinstance(value, float) or (single := _single(value)).is_integer():
            return math.nan
        return (self._by_single if single == value else self).get(single, math.nan)

    def resembles(self, value: Level) -> bool:
        return not math.isnan(self[value])

    @cached_property
    def _by_single(self) -> dict[Level, float]:
        return self._by_form(float, _single)

    def _by_form(self, kind: type, form: Callable[[Any], Level]) -> dict[Level, float]:
        """The codes of the levels of that type, by another form of each."""
        codes: dict[Level, float] = {}
        for level, code in self.items():
            if isinstance(level, kind):
                key = form(level)
                codes[key] = math.nan if key in codes else code  # It could be either.
        return codes


class LooseCodes(LevelCodes):
    """An unseen value also matches the one text level that `fold` makes equal to it."""

    def __missing__(self, value: Level) -> float:
        if isinstance(value, str | int):
            return self._by_folded.get(fold(str(value)), math.nan)
        return super().__missing__(value)

    @cached_property
    def _by_folded(self) -> dict[Level, float]:
        return self._by_form(str, fold)


class RetypedCodes(LooseCodes):
    """A number also matches the text level that a CSV reader would have turned into it."""

    def __missing__(self, value: Level) -> float:
        if is_gap(value):
            return math.nan
        if kind_of(value) != "number" or not (found := self._spellings.get(str(value))):
            return super().__missing__(value)
        if len(found) > 1:
            raise ValueError(
                f"The value {value!s} could be the level {found[0]!r} or {found[1]!r}. Read the "
                "column as text, as with dtype=str in pandas."
            )
        return self[found[0]]

    def resembles(self, value: Level) -> bool:
        number = number_in(value) if isinstance(value, str) else value
        return str(number) in self._spellings or super().resembles(value)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for level in self:
            if isinstance(level, str) and (number := number_in(level)) is not None:
                found.setdefault(str(number), []).append(level)
        return found


def is_gap(value: Level) -> bool:
    return isinstance(value, str) and value.strip() in GAPS


def number_in(text: str) -> Level | None:
    """The number or boolean that a CSV reader makes of a text that is alone in its column."""
    if not _NUMBER.fullmatch(text := text.strip()):
        return {"true": True, "false": False}.get(text[:6].lower())
    return int(text) if text.lstrip("+-").isdecimal() else canonical(float(text))


def fold(text: str) -> str:
    """The text without its case, its surrounding spaces and its choice of Unicode form."""
    if text.isascii():
        return text.strip().lower()
    return nfkc(nfkc(text).casefold()).strip()


def nfkc(text: str) -> str:
    """Unicode's NFKC form. Sorting marks takes quadratic time, so long runs are done in pieces."""
    if len(text) < _LONGEST_RUN or text.isascii():
        return unicodedata.normalize("NFKC", text)
    return "".join(unicodedata.normalize("NFKC", piece) for piece in _RUN.split(text))


def _single(value: float) -> float:
    """The nearest float32, or 0 outside the range in which float32 has fractions."""
    return float(np.float32(value)) if 1e-37 < abs(value) < 2**24 else 0.0


def canonical(value: Any) -> Level | None:
    """Return the level that ``value`` stands for, or None if it marks a missing value."""
    if value is None or type(value) in (str, int, bool, bytes):
        return value  # type: ignore[no-any-return]
    if is_missing(value):
        return None
    if isinstance(value, Enum):
        return canonical(value.value)
    if isinstance(value, date | time | timedelta | np.datetime64 | np.timedelta64):
        return _time(value)
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, Real | Decimal):
        number: Any = value
        is_whole = abs(number) != math.inf and number == int(number)
        return int(number) if is_whole else float(number)
    if isinstance(value, bytes):
        return bytes(value)
    if isinstance(value, str | UUID):
        return str(value)
    return _compound(value)


def _compound(value: Any) -> Level | None:
    if type(value).__name__ == "Period":
        return canonical(value.start_time)
    if type(value).__name__ == "Interval":  # What pandas.cut gives.
        opening, closing = "(["[value.closed_left], ")]"[value.closed_right]
        return f"{opening}{canonical(value.left)!s}, {canonical(value.right)!s}{closing}"
    if isinstance(value, tuple):
        return repr(tuple(map(canonical, value)))
    if isinstance(value, Complex):
        raise ValueError("Complex data not supported. Use the real and imaginary parts.")
    raise unsupported(type(value).__name__)


def unsupported(what: object) -> TypeError:
    return TypeError(
        f"Values of type {what} are not supported: each argument must be a string, a number, a "
        "boolean, a date or a duration. Convert them, or unpack them into several columns."
    )


def is_missing(value: Any) -> bool:
    if isinstance(value, Decimal):
        return value.is_nan()
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def _time(value: Any) -> Time:
    if hasattr(value, "to_numpy"):  # pandas scalars carry nanoseconds.
        value = value.to_numpy()
    if isinstance(value, np.generic):
        ticks, per_second = count_ticks(value)
        kind = "datetime" if value.dtype.kind == "M" else "duration"
        return Time(kind, int(ticks) * (10**9 // per_second))
    if isinstance(value, time):
        value = datetime.combine(_EPOCH, value, value.tzinfo or UTC) - _EPOCH
    if isinstance(value, timedelta):
        return Time("duration", value // timedelta.resolution * 1000)
    if not isinstance(value, datetime):
        value = datetime.combine(value, time())
    if value.tzinfo is None:
        value = value.replace(tzinfo=UTC)
    return Time("datetime", (value - _EPOCH) // timedelta.resolution * 1000)


def count_ticks(times: Any) -> tuple[Any, int]:
    """Return NumPy dates or durations as integers, and how many of those make a second."""
    unit, _ = np.datetime_data(times.dtype)
    if unit not in TICKS_PER_SECOND:
        unit = "ns" if unit in ("ps", "fs", "as") else "s"
    ticks = times.astype(f"{times.dtype.kind}8[{unit}]", copy=False).view(np.int64)
    return ticks, TICKS_PER_SECOND[unit]


def kind_of(level: Level) -> str:
    """Return ``"text"``, ``"bytes"``, ``"number"``, ``"datetime"`` or ``"duration"``."""
    if isinstance(level, str):
        return "text"
    if isinstance(level, Time):
        return level.kind
    return "bytes" if isinstance(level, bytes) else "number"


def kinds_of(levels: list[Level]) -> set[str]:
    return {"text"} if set(map(type, levels)) == {str} else set(map(kind_of, levels))


def sort_key(level: Level) -> tuple[str, Level]:
    return kind_of(level), level


def sort_levels(levels: Iterable[Level]) -> NDArray[Any]:
    """Return the distinct levels by kind, then by value; text goes by code point."""
    distinct: list[Any] = list(set(levels))
    distinct.sort(key=sort_key if len(kinds_of(distinct)) > 1 else None)
    return object_array(distinct)


def object_array(values: Any) -> NDArray[Any]:
    """Unlike ``np.array``, never unpack, pad or convert an item."""
    return np.fromiter(values, object, len(values))


def levels_to_json(levels: NDArray[Any]) -> list[Any]:
    return list(map(level_to_json, levels.tolist()))


def levels_from_json(data: list[Any]) -> NDArray[Any]:
    levels = object_array(list(map(level_from_json, data)))
    if len(set(levels)) != len(levels):
        raise ValueError("A column of the schema repeats a level.")
    return levels


def level_to_json(level: Level) -> Any:
    if isinstance(level, Time):
        return {level.kind: str(level.nanoseconds)}
    if isinstance(level, bytes):
        return {"bytes": level.hex()}
    # Strict JSON has no infinity, and many of its readers round large integers.
    if not isinstance(level, str) and abs(level) > 2**53:
        return {"int" if isinstance(level, int) else "float": str(level)}
    return level


def level_from_json(data: Any) -> Level:
    match data:
        case str() | int():
            return data
        case float() if math.isfinite(data):
            return data
        case {"int": str(text)}:
            return int(text)
        case {"float": str(text)} if not math.isnan(float(text)):
            return float(text)
        case {"bytes": str(text)}:
            return bytes.fromhex(text)
        case {"datetime": str(text)}:
            return Time("datetime", int(text))
        case {"duration": str(text)}:
            return Time("duration", int(text))
    raise ValueError(f"{data!r} is not a saved level.")
