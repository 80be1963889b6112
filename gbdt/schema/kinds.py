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
from gbdt.schema.derived.builders import calendar, codes, with_new_codes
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
from gbdt.table.levels import Level, kind_of, object_array, sort_key, sort_levels
from gbdt.table.vectors import Coded, Plain, Vector
from gbdt.table.zones import choose_zone

VALUES_PER_WORD = 10  # A column of numbers or dates may have one stray word among so many values.
MOST_STRAY_WORDS = 1000
FEWEST_IDS, DISTINCT_ID_SHARE, MOST_ID_ROWS = 50, 0.95, 3
FEWEST_MIXED_VALUES = 20  # Fewer may fit several formats by chance.
MOST_ORDERED_LEVELS = 16  # Beyond, thresholds alone take too many splits to single levels out.
# Free text has this many words a row on average, and more distinct values than labels would have.
PHRASE_WORDS, FEWEST_PHRASES, DISTINCT_PHRASE_SHARE = 2.5, 20, 0.3
SENTENCE_WORDS, FEWEST_SENTENCES = 8, 100

_MOST_DIGITS = 15  # What float64 always holds.
_FEWEST_TIME_STEPS = 2**16  # Of float64: about 16 ms for present-day timestamps.
# Thai, Lao, Burmese, Khmer, kana and Chinese characters: about two make a word.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+")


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
        return learned._replace(derived_values=tuple(column for part in parts for column in part))

    def _decide(self) -> Learned:
        kinds, declared = self.contents.kinds, self.declared
        if not kinds:
            return self._as(Column("empty"))
        if declared == "category":
            return self._category()
        if declared == "text":
            self._require("text")
            return self._as(Column("text"))
        if declared is not None:
            return self._as_declared(declared)
        if self.contents.is_category:
            return self._ordered() if self.contents.order else self._labels()
        if "text" in kinds and (learned := self._spelled()):
            return learned
        if len(kinds) > 1:
            raise self._mixture()
        if kinds == {"text"} and self._is_free_text():
            return self._as(Column("text"))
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
        levels = object_array(order) if order else sort_levels(self._counts)
        kinds = self.contents.kinds
        # From a batch without the few other labels, a CSV reader makes numbers of these.
        if 2 * sum(isinstance(x, str) and x.isdecimal() for x in levels.tolist()) >= len(levels):
            kinds |= {"number"}
        holds = tuple(sorted(kinds))
        reading = Reading(holds=holds, is_loose="text" in holds, is_ordered=bool(order))
        return self._as(Column("category", levels, reading))

    def _ordered(self) -> Learned:
        learned = self._category(self.contents.order)
        is_long = len(self.contents.order or ()) > MOST_ORDERED_LEVELS
        return self._with_codes(learned, has_numbers=True) if is_long else learned

    def _labels(self) -> Learned:
        return self._as(Column("id")) if self._are_ids() else self._category()

    def _are_ids(self) -> bool:
        """Whether hardly any value repeats, so that none could tell anything of a new row."""
        counts = self._counts.values()
        fewest = max(FEWEST_IDS, DISTINCT_ID_SHARE * sum(counts))
        return len(counts) >= fewest and max(counts) <= MOST_ID_ROWS

    def _is_free_text(self) -> bool:
        # Half words are whole numbers, and so sum alike in any order.
        halves = sum(map(operator.mul, map(_count_half_words, self._texts), self._own_counts))
        n_rows = sum(n for x, n in zip(self._texts, self._own_counts, strict=True) if x.strip())
        halves, n_rows = self.communicator.reduce(np.array([halves, n_rows]), operator.add).tolist()
        n_words = halves / 2 / max(n_rows, 1)
        if n_words >= SENTENCE_WORDS and self._count_texts(FEWEST_SENTENCES) == FEWEST_SENTENCES:
            return True
        fewest = max(FEWEST_PHRASES, DISTINCT_PHRASE_SHARE * n_rows)
        return bool(n_words >= PHRASE_WORDS and len(self._counts) >= fewest)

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
        """Read text as numbers, dates or durations, if nearly all of it spells one of these."""
        others = self.contents.kinds - {"text"}
        n_texts = self._count_texts(MOST_STRAY_WORDS * VALUES_PER_WORD)
        for kind in FORMATS:
            if not others <= {kind}:
                continue
            n_values = max(n_texts, self._count_others() if others else 0)
            best = best_formats(self._levels, kind, n_values // VALUES_PER_WORD, self.communicator)
            has_values = bool(best) and not np.isnan(best[0].numbers).all()
            if self.communicator.reduce(has_values, operator.or_):
                learned = self._parsed(kind, best, is_lenient=bool(best[0].failures))
                is_number = kind == "number"
                found = (
                    self._amounts(learned) if is_number else self._with_calendar(learned, best[0])
                )
                if found is not None:
                    self._warn_if_ambiguous(best)
                    self._warn_of_words(kind, best[0].failures)
                return found
        self._warn_if_formats_mix()
        return None

    def _count_others(self) -> int:
        others = {level for level in self._levels if not isinstance(level, str)}
        return self._count_distinct(others, MOST_STRAY_WORDS * VALUES_PER_WORD)

    def _parsed(self, kind: str, best: list[Parsed], is_lenient: bool) -> Learned:
        column = Column(kind, None, Reading(best[0].format, is_lenient, is_guess=len(best) > 1))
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
        if is_padded and not has_amounts and (self._are_ids() or self._padding_matters()):
            return None
        # A marker explains why amounts were kept as text. Without one, they may be labels.
        is_lenient = learned.column.reading.is_lenient
        is_uniform = len(widths) == 1 and min(widths) > 2
        may_be_codes = not has_amounts and (is_padded or is_uniform or is_lenient or not has_words)
        may_be_codes = may_be_codes and len(self._counts) > 2 and not self._are_ids()
        if may_be_codes:  # Then text that is no number is just an unseen code.
            reading = learned.column.reading._replace(is_lenient=True)
            learned = learned._replace(column=Column("number", None, reading))
        return self._with_codes(learned, may_be_codes) if may_be_codes or is_lenient else learned

    def _padding_matters(self) -> bool:
        digits = {text for level in self._counts if (text := str(level).strip()).isdecimal()}
        return len({text.lstrip("0") for text in digits}) < len(digits)

    def _with_codes(self, learned: Learned, has_numbers: bool) -> Learned:
        empty = codes(self.position, has_numbers)
        found = with_new_codes(empty, self.vector, learned.values, self.communicator)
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
            fate = "a level of its own" if kind == "number" else "missing"
            self._warn(
                f"is read as {kind} values, but {len(words)} of its distinct values are not, such "
                f"as {min(words)[:60]!r}. Each counts as {fate}. Mend them, or pass "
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


def _count_half_words(text: str) -> int:
    if text.isascii():
        return 2 * len(text.split())
    spaced = _UNSPACED.sub("", text)
    return 2 * len(spaced.split()) + len(text) - len(spaced)
