"""One column, freed from its container: either plain values or codes into distinct objects."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Floats, Indices
from gbdt.table.cells import factorize, narrow
from gbdt.table.levels import (
    Level,
    canonical,
    count_ticks,
    is_missing,
    kinds_of,
    object_array,
    unsupported,
)
from gbdt.table.zones import Zone, zone_of

# Up to these magnitudes, float32 and float64 hold every integer.
FLOAT32_EXACT = 2**24
FLOAT64_EXACT = 2**53

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_PLAIN_KINDS = dict.fromkeys("biuf", "number") | {"M": "datetime", "m": "duration"}


@dataclass
class Plain:
    """NumPy numbers, dates or durations. NaN, NaT and the rows in ``mask`` are missing."""

    values: NDArray[Any]
    mask: NDArray[np.bool_] | None = None
    zone: Zone | None = None  # Dates are held in UTC, whatever zone their container showed them in.

    def __len__(self) -> int:
        return len(self.values)

    @property
    def kinds(self) -> set[str]:
        """The kinds of the values present: none if all are missing."""
        values = self.values
        starts_present = self.mask is None and len(values) and values[0] == values[0]
        if starts_present or not self.missing().all():
            return {_PLAIN_KINDS[values.dtype.kind]}
        return set()

    @property
    def zones(self) -> set[Zone | None]:
        return {self.zone}

    def missing(self) -> NDArray[np.bool_]:
        missing: NDArray[np.bool_] = self.values != self.values
        return missing if self.mask is None else missing | self.mask

    def take(self, rows: Indices) -> "Plain":
        return Plain(self.values[rows], None if self.mask is None else self.mask[rows], self.zone)

    def floats(self) -> Floats:
        """Numbers as they are, times in seconds, and NaN where missing."""
        floats = to_floats(self.values)
        return floats if self.mask is None else np.where(self.mask, np.nan, floats)

    def coded(self) -> "Coded":
        present = ~self.missing()
        codes = np.full(len(self), -1)
        distinct, codes[present] = np.unique(self.values[present], return_inverse=True)
        return Coded(_scalars(distinct), codes)

    def large_integers(self) -> list[int]:
        """The distinct integers that float64 may have to round."""
        values = self.values
        if values.dtype.kind not in "iu" or are_within(values, FLOAT64_EXACT):
            return []
        large = (values >= FLOAT64_EXACT) | (values <= -FLOAT64_EXACT)
        return list(np.unique(values[large & ~self.missing()]).tolist())


@dataclass
class Coded:
    """Row ``i`` holds ``objects[codes[i]]``, or is missing if its code is -1.

    Every object occurs in some row and none marks a missing value, but two may be equal.
    ``is_category`` says that the container itself called the column categorical.
    """

    objects: list[Any]
    codes: Indices
    is_category: bool = False
    order: tuple[Level, ...] | None = None  # All levels of an ordered category, used or not.

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def levels(self) -> list[Level]:
        objects = self.objects
        levels: list[Any] = objects if _are_text(objects) else list(map(canonical, objects))
        return levels

    @cached_property
    def kinds(self) -> set[str]:
        return {"text"} if self.objects and self.levels is self.objects else kinds_of(self.levels)

    @property
    def zones(self) -> set[Zone | None]:
        if self.levels is self.objects:  # They are text.
            return set()
        days = (value for value in self.objects if isinstance(value, date | np.datetime64))
        clocks = (getattr(value, "tzinfo", None) for value in days)
        return set(map(zone_of, {id(each): each for each in clocks}.values()))  # Some do not hash.

    def missing(self) -> NDArray[np.bool_]:
        return self.codes < 0

    def take(self, rows: Indices) -> "Coded":
        return read_codes(object_array(self.objects), self.codes[rows], self.is_category)

    def floats(self) -> Floats:
        return self.spread(list(map(float, self.levels)))

    def spread(self, numbers: list[float] | Floats) -> Floats:
        """Give each row the number of its object, or NaN."""
        padded = np.empty(len(numbers) + 1)
        padded[:-1], padded[-1] = numbers, np.nan
        return narrow(padded).take(self.codes)

    def coded(self) -> "Coded":
        return self

    def ordered(self, ascending: NDArray[Any]) -> "Coded":
        levels = dict.fromkeys(map(canonical, _scalars(ascending)))
        return replace(self, order=tuple(level for level in levels if level is not None))

    def large_integers(self) -> list[int]:
        return sorted({x for x in self.levels if isinstance(x, int) and abs(x) >= FLOAT64_EXACT})


Vector: TypeAlias = Plain | Coded


def read_array(values: NDArray[Any]) -> Vector:
    """Read a NumPy vector of any dtype, masked or not."""
    mask = None
    if type(values) is not np.ndarray:
        mask = np.ma.getmaskarray(values) if np.ma.isMaskedArray(values) else None
        values = np.asarray(values)
    if values.ndim != 1 or values.dtype.kind == "V":
        raise unsupported("array")
    if values.dtype.kind in _PLAIN_KINDS:
        return Plain(values, mask)
    if mask is not None:
        values = np.where(mask, np.array(None), values.astype(object))
    return read_objects(values.tolist())


def read_objects(values: list[Any]) -> Vector:
    """Read Python objects by what they hold. The loops over rows all run in C."""
    types = set(map(type, values))
    if types in ({int}, {bool}) and (numbers := np.array(values)).dtype.kind in "biu":
        return Plain(numbers)
    if types <= {int, float, np.float64, np.float32, type(None)}:
        with suppress(OverflowError):
            doubles = np.array(values, np.float64)
            if int not in types or not (np.abs(doubles) >= FLOAT64_EXACT).any():
                return Plain(narrow(doubles))
    if type(np.ma.masked) in types:  # The one missing marker that cannot be hashed.
        values = [None if value is np.ma.masked else value for value in values]
    for value_type in types - {type(np.ma.masked)}:
        if value_type.__hash__ is None:
            raise unsupported(value_type.__name__)
    if any(issubclass(value_type, datetime) for value_type in types):
        # Python calls the two readings of a repeated hour equal, though they are an hour apart.
        values = [value.astimezone(UTC) if _is_repeated(value) else value for value in values]
    objects, codes = factorize(values)
    if _are_text(objects):
        return Coded(objects, codes)
    return read_codes(object_array(objects), codes, all_used=True)


def read_codes(
    dictionary: NDArray[Any], codes: Indices, is_category: bool = False, all_used: bool = False
) -> Coded:
    """Read ``dictionary[codes]``, dropping the entries that are unused or mark a missing value."""
    codes = codes.astype(np.intp, copy=False)
    is_used = np.full(len(dictionary) + 1, all_used)  # Code -1 lands in the spare slot.
    if not all_used:
        is_used[codes] = True
    kept = np.flatnonzero(is_used[:-1])
    objects = _scalars(dictionary[kept])
    if not _are_text(objects):
        kept = kept[[not is_missing(value) for value in objects]]
        objects = _scalars(dictionary[kept])
    if len(kept) < len(dictionary):
        renumbered = np.full(len(is_used), -1)
        renumbered[kept] = np.arange(len(kept))
        codes = renumbered[codes]
    return Coded(objects, codes, is_category)


def to_floats(values: NDArray[Any]) -> Floats:
    """Convert plain values of any shape. Native, aligned floats are not copied."""
    dtype = values.dtype
    if dtype.kind == "f":
        floats: Floats = values.astype(_SINGLE if dtype.itemsize <= 4 else _DOUBLE, copy=False)
        return floats if floats.flags.aligned else floats.copy()
    if dtype.kind in "biu" and values.ndim == 1:
        return narrow(values.astype(_DOUBLE), FLOAT32_EXACT - 1)
    if dtype.kind in "biu":
        # Rounding keeps order, so a result strictly inside the exact range was not rounded.
        singles = values.astype(np.float32)
        return singles if are_within(singles, FLOAT32_EXACT - 1) else values.astype(np.float64)
    # Whole seconds and the fraction are each the same number in every unit, so their sum is too.
    ticks, per_second = count_ticks(values)
    whole = ticks // per_second
    seconds = whole + (ticks - whole * per_second) / per_second
    seconds[np.isnat(values)] = np.nan
    return narrow(seconds)


def are_within(integers: NDArray[Any], limit: int) -> bool:
    if 256**integers.itemsize <= limit or not integers.size:
        return True
    return -limit <= int(integers.min()) and int(integers.max()) <= limit


def _scalars(values: NDArray[Any]) -> list[Any]:
    # `tolist` would turn nanosecond times into bare integers.
    return list(values if values.dtype.kind in "mM" else values.tolist())


def _is_repeated(value: Any) -> bool:
    return isinstance(value, datetime) and value.tzinfo is not None and value.fold == 1


def _are_text(objects: list[Any]) -> bool:
    return set(map(type, objects)) <= {str}
