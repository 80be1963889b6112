"""Decide how a training column is read: its kind, its format and the columns derived from it.

Each decision rests on values merged from all processes, so no division of the rows can change it.
"""

import math
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from gbdt._warnings import warn
from gbdt.runtime.arrays import Floats
from gbdt.runtime.communicator import Communicator
from gbdt.schema.columns import Column, Reading
from gbdt.schema.dates import ABBREVIATIONS, unclear_zone, written_zones
from gbdt.schema.derived import Derived
from gbdt.schema.derived.builders import calendar, codes, with_new_levels
from gbdt.schema.spelling import (
    FORMATS,
    Parsed,
    best_formats,
    is_marker,
    kind_of_format,
    parse_all,
    parser,
    with_century,
)
from gbdt.table.levels import (
    GAPS,
    Level,
    is_gap,
    kind_of,
    number_in,
    object_array,
    sort_key,
    sort_levels,
)
from gbdt.table.vectors import Coded, Plain, Vector
from gbdt.table.zones import choose_zone

VALUES_PER_WORD = 10  # Words among dates are lost, so there may be only one among so many values.
MOST_STRAY_WORDS = 1000
FEWEST_SINGLES = 50  # Fewer values that do not repeat cost nothing as levels.
FEWEST_MIXED_VALUES = 20  # Fewer may fit several formats by chance.
MOST_ORDERED_LEVELS = 16  # Beyond, thresholds alone take too many splits to single levels out.

_MOST_DIGITS = 15  # What float64 always holds.
_FEWEST_TIME_STEPS = 2**16  # Of float64: about 16 ms for present-day timestamps.
# One ASCII word with no decimals and no separator of a list, or a word and a whole number.
_PLAIN_ID = re.compile(r"(?!.*(?<![\d.])\d+\.\d+(?![\d.]))[\w\-.:/@#=?{}]*|\w+ \d+", re.A)
_LONGEST_ID = 200
_RETYPED = Reading(is_retyped=True)


class Contents(NamedTuple):
    """What a column holds, as far as its container tells."""

    kinds: frozenset[str] = frozenset({"number"})
    is_category: bool = False
    order: tuple[Level, ...] | None = None

    @classmethod
    def of(cls, vector: Vector) -> "Contents":
        if isinstance(vector, Coded):
            return cls(frozenset(vector.kinds), vector.is_category, vector.order)
        return cls(frozenset(vector.kinds))

    def merge(self, other: "Contents") -> "Contents":
        if not self.kinds or not other.kinds:
            return self if self.kinds else other
        order = self.order if self.order == other.order else None
        return Contents(self.kinds | other.kinds, self.is_category or other.is_category, order)


class Learned(NamedTuple):
    column: Column
    values: Floats
    derived: tuple[Derived, ...] = ()
    derived_values: tuple[Floats, ...] = ()
    has_name: bool = False  # Among its values.


@dataclass
class Survey:
    """A training column. ``declared`` is its entry in ``column_kinds``, if it has one."""

    position: int
    name: str | int
    vector: Vector
    contents: Contents
    declared: str | None
    communicator: Communicator
    _merged_counts: dict[Level, int] | None = None

    def learn(self) -> Learned:
        learned = self._decide()
        parts = [derived.evaluate([learned.values], self.vector) for derived in learned.derived]
        values = tuple(column for part in parts for column in part)
        has_name = "text" in self.contents.kinds and self.communicator.reduce(
            isinstance(self.vector, Coded) and self.name in self._levels, operator.or_
        )
        return learned._replace(derived_values=values, has_name=has_name)

    def _decide(self) -> Learned:
        kinds, declared = self.contents.kinds, self.declared
        if not kinds:
            return self._as(Column("empty"))
        if declared == "category":
            return self._category()
        if declared == "text":
            self._require("text")
            return self._as(Column("text", None, _RETYPED))
        if declared is not None:
            return self._as_declared(declared)
        if self.contents.is_category and self.contents.order:
            return self._ordered()
        if self.contents.is_category and kinds not in ({"text"}, {"datetime"}, {"duration"}):
            return self._labels()
        if "text" in kinds and (learned := self._spelled()):
            return learned
        if len(kinds) > 1:
            raise self._mixture()
        return self._labels() if kinds <= {"text", "bytes"} else self._native(min(kinds))

    @cached_property
    def _levels(self) -> list[Level]:
        return self._coded.levels

    @cached_property
    def _coded(self) -> Coded:
        return self.vector.coded()

    @cached_property
    def _texts(self) -> list[str]:
        levels: list[Any] = self._levels
        return levels if self._coded.kinds == {"text"} else [x for x in levels if type(x) is str]

    @cached_property
    def _own_counts(self) -> list[int]:
        counts: list[int] = np.bincount(self._coded.codes + 1)[1:].tolist()
        return counts

    @property
    def _counts(self) -> dict[Level, int]:
        """Each level's rows in the whole table."""
        # In Python 3.11 a cached_property holds a lock, which another part's thread may need.
        if self._merged_counts is None:
            counts = dict(zip(self._levels, self._own_counts, strict=True))
            if len(counts) < len(self._levels):  # Several objects stand for one level.
                counts = dict.fromkeys(counts, 0)
                for level, count in zip(self._levels, self._own_counts, strict=True):
                    counts[level] += count
            self._merged_counts = self.communicator.reduce(counts, _add_counts)
        return self._merged_counts

    def _count_texts(self, most: int) -> int:
        seen: set[str] = set()
        for text in self._texts:
            seen.add(text)
            if len(seen) == most:
                break
        return self._count_distinct(seen, most)

    def _count_distinct(self, own: Iterable[Level], most: int) -> int:
        """Count the distinct values of all parts, up to ``most``. ``own`` must not repeat."""
        some = set(islice(own, most))
        return len(self.communicator.reduce(some, lambda a, b: set(islice(a | b, most))))

    def _as(self, column: Column) -> Learned:
        return Learned(column, column.encode(self.vector))

    def _category(self, order: tuple[Level, ...] | None = None) -> Learned:
        kinds, is_text = self.contents.kinds, "text" in self.contents.kinds
        gaps = set(filter(is_gap, self._counts)) if is_text and not order else set()
        levels = object_array(order) if order else sort_levels(self._counts.keys() - gaps)
        if not len(levels):
            return self._as(Column("empty"))
        # From a batch without the other labels, a CSV reader makes numbers of these.
        if any(isinstance(x, str) and number_in(x) is not None for x in levels.tolist()):
            kinds |= {"number"}
        spellings = {str(gap).strip() for gap in gaps}
        n_missing = self.communicator.reduce(int(self.vector.missing().sum()), operator.add)
        if gaps and n_missing:
            spellings.add("")
        reading = Reading(holds=tuple(sorted(kinds)), is_ordered=bool(order), is_loose=is_text)
        reading = reading._replace(is_retyped=is_text, has_gaps=len(spellings) > 1)
        return self._as(Column("category", levels, reading))

    def _ordered(self) -> Learned:
        learned = self._category(self.contents.order)
        is_long = len(self.contents.order or ()) > MOST_ORDERED_LEVELS
        return self._with_codes(learned) if is_long else learned

    def _labels(self) -> Learned:
        if not self._are_single():
            return self._category()
        texts = (x for x in self._counts if isinstance(x, str))
        is_text = 2 * sum(not is_plain_id(text) for text in texts) > len(self._counts)
        return self._as(Column("text" if is_text else "id", None, _RETYPED))

    def _are_single(self) -> bool:
        """Whether most rows have a value of their own, so that a new row's is likely unseen."""
        counts = [*self._counts.values()]
        n_rows = sum(counts) - sum(self._counts.get(gap, 0) for gap in GAPS)
        return counts.count(1) >= max(FEWEST_SINGLES, n_rows / 2)

    def _native(self, kind: str) -> Learned:
        """A column whose container knows that it holds numbers, datetimes or durations."""
        values = read_exactly(self.vector)
        if kind != "number":
            _check_resolved(self.vector, values)
        return self._with_calendar(Learned(Column(kind), values))

    def _as_declared(self, declared: str) -> Learned:
        kinds, kind = self.contents.kinds, kind_of_format(declared) or declared
        if declared == "number" and kinds in ({"datetime"}, {"duration"}):
            return self._native(min(kinds))._replace(derived=())
        if kinds == {kind}:
            return self._native(kind)
        self._require(kind, "text", *(["number"] if "%" in declared else []))
        if declared in FORMATS["datetime"]:
            best = with_century(self._levels, parse_all(self._levels, declared), self.communicator)
            self._warn_if_ambiguous(best)
            return self._with_calendar(self._as(Column(kind, None, Reading(best[0].format))))
        if declared in FORMATS["number"]:
            return self._parsed(kind, [parse_all(self._levels, declared)], is_lenient=False)
        if declared != kind:
            return self._with_calendar(self._as(Column(kind, None, Reading(declared))))
        best = best_formats(self._levels, kind, MOST_STRAY_WORDS, self.communicator)
        if kind == "number" and kinds == {"text"} and (not best or best[0].failures):
            for other in "datetime", "duration":  # Then it means what it does for timestamps.
                if times := best_formats(self._levels, other, 0, self.communicator):
                    self._warn_if_ambiguous(times)
                    return self._parsed(other, times, is_lenient=False)
        if not best:
            return self._as(Column(kind))  # Raises, and shows a value that cannot be read.
        best = best[:1] if kind == "number" else best  # Declared numbers have a decimal point.
        self._warn_if_ambiguous(best)
        return self._with_calendar(self._parsed(kind, best, is_lenient=False))

    def _spelled(self) -> Learned | None:
        """Read text as numbers if most rows spell one, or as times if nearly all values do."""
        others = self.contents.kinds - {"text"}
        n_texts = self._count_texts(MOST_STRAY_WORDS * VALUES_PER_WORD)
        for kind in FORMATS:
            if not others <= {kind}:
                continue
            n_values = max(n_texts, self._count_others() if others else 0)
            most = MOST_STRAY_WORDS if kind == "number" else n_values // VALUES_PER_WORD
            best = best_formats(self._levels, kind, most, self.communicator)
            if best and self._is_mostly_read(best[0]):
                learned = self._parsed(kind, best, is_lenient=bool(best[0].failures))
                is_number = kind == "number"
                found = (
                    self._amounts(learned) if is_number else self._with_calendar(learned, best[0])
                )
                if found is not None:
                    self._warn_if_ambiguous(best)
                    if not (kind == "number" and found.derived):  # Else they are codes too.
                        self._warn_of_words(kind, best[0].failures - {self.name})
                return found
        self._warn_if_formats_mix()
        return None

    def _is_mostly_read(self, parsed: Parsed) -> bool:
        """Markers count for neither side."""
        counts, is_read = np.bincount(self._coded.codes + 1)[1:], ~np.isnan(parsed.numbers)
        words = [k for k in np.flatnonzero(~is_read).tolist() if self._levels[k] in parsed.failures]
        excess = int(counts[is_read].sum() - counts[words].sum())
        return self.communicator.reduce(excess, operator.add) > 0

    def _count_others(self) -> int:
        others = {level for level in self._levels if not isinstance(level, str)}
        return self._count_distinct(others, MOST_STRAY_WORDS * VALUES_PER_WORD)

    def _parsed(self, kind: str, best: list[Parsed], is_lenient: bool) -> Learned:
        units = tuple(sorted(self.communicator.reduce(best[0].units, operator.or_)))
        reading = Reading(best[0].format, is_lenient, is_guess=len(best) > 1, units=units)
        column = Column(kind, None, reading)
        return Learned(column, column.spread(self._coded, self._levels, best[0]))

    def _amounts(self, learned: Learned) -> Learned | None:
        """Add codes where the numbers may be such. None if they can be nothing else."""
        digits = list(filter(str.isdecimal, map(str.strip, self._texts)))
        n_read = np.count_nonzero(~np.isnan(learned.values))
        is_digits = [str(level).strip().isdecimal() for level in self._levels] if digits else []
        own = [
            n_read > sum(n for n, ok in zip(self._own_counts, is_digits, strict=False) if ok),
            any(text[0] == "0" and len(text) > 1 for text in digits),
            n_read < np.count_nonzero(~self._coded.missing()),
        ]
        has_amounts, is_padded, has_words = self.communicator.reduce(
            np.array(own), np.logical_or
        ).tolist()
        widths = self.communicator.reduce(set(map(len, digits)), operator.or_)
        if max(widths, default=0) > _MOST_DIGITS and not has_amounts:
            return None
        if is_padded and not has_amounts and (self._are_single() or self._padding_matters()):
            return None
        # A marker explains why amounts were kept as text. Without one, they may be labels.
        is_lenient = learned.column.reading.is_lenient
        is_uniform = len(widths) == 1 and min(widths) > 2
        may_be_codes = not has_amounts and (is_padded or is_uniform or is_lenient or not has_words)
        may_be_codes = may_be_codes and len(self._counts) > 2 and not self._are_single()
        if may_be_codes:  # Then text that is no number is just an unseen code.
            reading = learned.column.reading._replace(is_lenient=True)
            learned = learned._replace(column=Column("number", None, reading))
        return self._with_codes(learned) if may_be_codes else learned

    def _padding_matters(self) -> bool:
        digits = {text for level in self._counts if (text := str(level).strip()).isdecimal()}
        return len({text.lstrip("0") for text in digits}) < len(digits)

    def _with_codes(self, learned: Learned) -> Learned:
        empty = codes(self.position, has_numbers=True)
        found = with_new_levels(empty, self.vector, learned.values, self.communicator)
        return learned._replace(derived=(found,))

    def _with_calendar(self, learned: Learned, parsed: Parsed | None = None) -> Learned:
        if learned.column.kind != "datetime":
            return learned
        zones = self.vector.zones
        if isinstance(self.vector, Coded):
            zones |= parsed.zones if parsed else written_zones(self._texts, abbreviations=True)
        zones = self.communicator.reduce(zones, operator.or_)
        if doubt := unclear_zone(zones):
            self._warn(f"has times in {doubt}. If that is wrong, write offsets, as in +08:00.")
        zone, column = choose_zone(zones - ABBREVIATIONS), learned.column
        reading = column.reading._replace(
            is_naive=zones == {None}, is_local=bool(zone) and None not in zones
        )
        learned = learned._replace(column=Column(column.kind, None, reading))
        found = calendar(self.position, learned.values, zone, self.communicator)
        return learned._replace(derived=found)

    def _require(self, *kinds: str) -> None:
        if others := self.contents.kinds - set(kinds):
            raise ValueError(
                f"column_kinds calls it {self.declared!r}, but it holds {min(others)} values. "
                "Convert it, or give a format such as '%Y%m%d' for dates kept as numbers."
            )

    def _mixture(self) -> ValueError:
        shown = [
            level for level in self._levels if not (isinstance(level, str) and is_marker(level))
        ]
        examples = self.communicator.reduce(
            {kind_of(level): level for level in shown}, operator.or_
        )
        found = " and ".join(f"{level!r}" for level in sorted(examples.values(), key=sort_key))
        return ValueError(
            f"It mixes {' and '.join(sorted(self.contents.kinds))} values, such as {found}. "
            "Convert it to one kind, or list it in categorical_features to make each value a level."
        )

    def _warn(self, message: str) -> None:
        warn(f"The column {self.name!r} {message}")

    def _warn_if_ambiguous(self, best: list[Parsed]) -> None:
        if len(best) > 1:
            chosen, other = best[:2]
            differ = np.flatnonzero(np.abs(chosen.numbers - other.numbers) > 0)
            example = f", as in {self._levels[differ[0]]!r}" if len(differ) else ""
            self._warn(
                f"is ambiguous{example}. It is read in the format {chosen.format!r}, but could be "
                f"{other.format!r}. State which with column_kinds={{{self.name!r}: "
                f"{chosen.format!r}}} or {{{self.name!r}: {other.format!r}}}."
            )

    def _warn_of_words(self, kind: str, words: set[str]) -> None:
        if words:
            fate = "is read by its fields" if kind == "number" else "counts as missing"
            self._warn(
                f"is read as {kind} values, but {len(words)} of its distinct values are not, such "
                f"as {min(words)[:60]!r}. Each {fate}. Mend them, or pass "
                f"column_kinds={{{self.name!r}: 'category'}}."
            )

    def _warn_if_formats_mix(self) -> None:
        sample = self._texts[:: len(self._texts) // 100 + 1]
        for kind in ("number", "datetime") if len(sample) >= FEWEST_MIXED_VALUES else ():
            parsers = list(map(parser, FORMATS[kind]))
            is_read = [[not math.isnan(parse(text)) for parse in parsers] for text in sample]
            if np.any(is_read, axis=1).mean() >= 0.9 > np.mean(is_read, axis=0).max():
                self._warn(
                    f"looks like {kind} values, but mixes formats, so it is read as labels. "
                    f"Bring it to one format, or pass column_kinds={{{self.name!r}: 'category'}}."
                )


def is_plain_id(text: str) -> bool:
    return len(text) <= _LONGEST_ID and bool(_PLAIN_ID.fullmatch(text.strip()))


def read_exactly(vector: Vector) -> Floats:
    """Convert numbers or times, unless that would merge two whole numbers."""
    floats = vector.floats()
    # Plain integers narrow to float32 only when they are small, so they need no second look.
    are_small = isinstance(vector, Plain) and floats.dtype == np.float32
    for low, high in pairwise(() if are_small else vector.large_integers()):
        if float(low) == float(high):
            raise ValueError(
                f"Numbers compare as float64, which cannot tell {low} from {high}. Subtract a "
                "constant from the column, or list it in categorical_features if it holds ids."
            )
    return floats


def _check_resolved(times: Vector, seconds: Floats) -> None:
    """Refuse times that float64 mostly merges. In a wide range, only close neighbours merge."""
    low, high = float(np.fmin.reduce(seconds)), float(np.fmax.reduce(seconds))
    step = math.ulp(max(abs(low), abs(high)))
    if high - low < _FEWEST_TIME_STEPS * step:
        n_given, n_kept = len(set(times.coded().levels)), len(np.unique(seconds[seconds >= low]))
        if 2 * n_kept <= n_given:
            raise ValueError(
                f"Times compare as float64 seconds, here in steps of {step:.2g}, which merges its "
                f"{n_given} distinct times into {n_kept}. Subtract a fixed start time from it."
            )


def _add_counts(ours: dict[Level, int], theirs: dict[Level, int]) -> dict[Level, int]:
    return ours | {key: ours.get(key, 0) + count for key, count in theirs.items()}
