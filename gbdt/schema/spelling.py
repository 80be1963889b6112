"""Numbers, dates and durations that a column spells as text, and which format it uses."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gbdt.runtime.arrays import Doubles
from gbdt.runtime.communicator import Communicator
from gbdt.schema import amounts, dates
from gbdt.table.levels import Level

# By kind. The first format of each reads only what can have no other meaning.
FORMATS: dict[str, tuple[str, ...]] = {
    "number": amounts.FORMATS,
    "datetime": dates.FORMATS,
    "duration": (dates.CLOCK,),
}

# How people and spreadsheets write a missing value, in lower case.
MARKERS = {
    *("", "?", "??", "-", "--", "---", "\u2013", "\u2014", ".", "..", "\\n"),
    *("na", "n/a", "n.a", "n.a.", "<na>", "nan", "nat", "null", "none", "nil"),
    *("missing", "unknown", "#n/a", "#na", "#value!", "#div/0!", "#null!", "#num!", "#ref!"),
}

_CHUNK = 256  # Values parsed between looks at how many have failed.


class Parsed(NamedTuple):
    """A column's distinct values under one format."""

    format: str
    numbers: Doubles
    failures: set[str]  # The texts that are no marker, yet gave no number.


def is_marker(text: str) -> bool:
    return text.strip().lower() in MARKERS


def kind_of_format(form: str) -> str | None:
    for kind, formats in FORMATS.items():
        if form in formats:
            return kind
    return "datetime" if "%" in form else None


def parser(form: str, *, in_bulk: bool = False) -> Callable[[str], float]:
    if form in amounts.PARSERS:
        return amounts.PARSERS[form]
    return dates.parse_duration if form == dates.CLOCK else dates.date_parser(form, in_bulk=in_bulk)


def parse_all(levels: Sequence[Level], form: str, most_failures: float = math.inf) -> Parsed:
    """Parse the texts, and convert the other levels. Gives up after too many failures."""
    parse = parser(form, in_bulk=True)
    numbers, failures = np.full(len(levels), np.nan), set[str]()
    for start in range(0, len(levels), _CHUNK):
        chunk: Sequence[Any] = levels[start : start + _CHUNK]
        found = numbers[start : start + _CHUNK]
        found[:] = [parse(level) if type(level) is str else float(level) for level in chunk]
        unread = map(chunk.__getitem__, np.flatnonzero(np.isnan(found)).tolist())
        failures.update(text for text in unread if not is_marker(text))
        if len(failures) > most_failures:
            break
    return Parsed(form, numbers, failures)


def best_formats(
    levels: Sequence[Level], kind: str, most_failures: int, communicator: Communicator
) -> list[Parsed]:
    """The formats that fail on the fewest distinct values, likeliest first, if any are good enough.

    Several are returned only if they disagree. Their ``failures`` are those of the whole table.
    """
    best: list[Parsed] = []
    for form in FORMATS[kind]:
        is_clear = bool(best) and best[0].format == FORMATS[kind][0]
        if is_clear and not _may_differ(levels, best[0], form, communicator):
            continue
        parsed = parse_all(levels, form, most_failures)
        failures = communicator.reduce(parsed.failures, operator.or_)
        if len(failures) > most_failures:
            continue
        if not best or len(failures) < most_failures:
            best, most_failures = [parsed._replace(failures=failures)], len(failures)
        elif communicator.reduce(
            not np.array_equal(parsed.numbers, best[0].numbers, True), operator.or_
        ):
            best.append(parsed._replace(failures=failures))
    if kind == "datetime" and len(best) > 1 and _have_points(levels, communicator, within=6):
        best.sort(key=lambda parsed: parsed.format != dates.DAY_FIRST)  # As in 31.12.2020.
    return best


def _may_differ(
    levels: Sequence[Level], first: Parsed, form: str, communicator: Communicator
) -> bool:
    """Other formats only add to what a kind's first reads, except for a point among digits."""
    if not all(map(math.isnan, map(parser(form), first.failures))):
        return True
    return form == amounts.DECIMAL_COMMA and _have_points(levels, communicator)


def _have_points(
    levels: Sequence[Level], communicator: Communicator, within: int | None = None
) -> bool:
    found = any("." in level[:within] for level in levels if isinstance(level, str))
    return communicator.reduce(found, operator.or_)
