"""Numbers, dates and durations that a column spells as text, and which format it uses."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gbdt.runtime.arrays import Doubles
from gbdt.runtime.communicator import Communicator
from gbdt.schema import amounts, dates
from gbdt.schema.shapes import Notes, parse_levels
from gbdt.table.levels import Level
from gbdt.table.zones import Zone

# By kind. The first format of each reads only what can have no other meaning.
FORMATS: dict[str, tuple[str, ...]] = {
    "number": amounts.FORMATS,
    "datetime": dates.FORMATS,
    "duration": dates.DURATION_FORMATS,
}

# The usual spellings of a missing value, in lower case.
MARKERS = {
    *("", "?", "??", "-", "--", "---", "\u2013", "\u2014", ".", "..", "\\n"),
    *("na", "n/a", "n.a", "n.a.", "<na>", "nan", "nat", "null", "none", "nil"),
    *("missing", "unknown", "#n/a", "#na", "#value!", "#div/0!", "#null!", "#num!", "#ref!"),
    *("#name?", "#spill!", "#calc!", "#error!", "-nan", "+nan", "nan(ind)", "-nan(ind)"),
}

_SEASON = re.compile(r"\s*\d\d(\d\d)[-/](\d\d)\s*")
_LATEST_YEAR = 30  # Fixed, so that a fit repeats. Few tables have dates a decade after 2030.


class Parsed(NamedTuple):
    """A column's distinct values under one format."""

    format: str
    numbers: Doubles
    failures: set[str]  # The texts that are no marker, yet gave no number.
    short_years: frozenset[int] = frozenset()  # The years that were written with two digits.
    zones: frozenset[Zone | None] = frozenset()  # As `dates.written_zones`, with abbreviations.
    units: frozenset[str] = frozenset()  # The currencies and percent signs beside numbers.


def is_marker(text: str) -> bool:
    return text.strip().lower() in MARKERS


def kind_of_format(form: str) -> str | None:
    if "%" in form or dates.plain_format(form) in dates.FORMATS:
        return "datetime"
    return next((kind for kind, formats in FORMATS.items() if form in formats), None)


def parser(form: str, units: tuple[str, ...] = ()) -> Callable[[str], float]:
    return amounts.parser(form, units) if form in amounts.FORMATS else dates.parser(form)


def parse_all(
    levels: Sequence[Level], form: str, most_failures: float = math.inf, units: tuple[str, ...] = ()
) -> Parsed:
    """Parse the texts, and convert the other levels. Gives up after too many failures."""
    notes = Notes()
    numbers, failures = parse_levels(parser(form, units), levels, is_marker, most_failures, notes)
    years, zones = frozenset(notes.short_years), frozenset(notes.zones)
    return Parsed(form, numbers, failures, years, zones, frozenset(notes.units))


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
    if kind == "duration" and len(best) > 1:
        return _hours_or_minutes(best[0], best[1], communicator)
    if kind != "datetime" or not best:
        return best
    if communicator.reduce(all(_may_be_season(x, best[0]) for x in levels), operator.and_):
        return []
    if len(best) > 1 and _have_points(levels, communicator, within=6):
        best.sort(key=lambda parsed: parsed.format != dates.DAY_FIRST)  # As in 31.12.2020.
    years = [communicator.reduce(parsed.short_years, operator.or_) for parsed in best]
    best = [each for each, own in zip(best, years, strict=True) if not _are_days(own, years)]
    chosen, *others = with_century(levels, best[0], communicator)
    return [chosen, *best[1:], *others]


def with_century(
    levels: Sequence[Level], parsed: Parsed, communicator: Communicator
) -> list[Parsed]:
    """The likeliest reading of two-digit years, and another if the column does not decide.

    Such years lie on a circle, and the column's start after the widest gap in it. That is clear
    if they run on through the usual cut, from 68 to 69.
    """
    years = sorted(communicator.reduce(parsed.short_years, operator.or_))
    cut = dates.FIRST_YEAR % 100
    if dates.plain_format(parsed.format) != parsed.format or not any(
        _LATEST_YEAR + 10 < year < cut for year in years
    ):
        return [parsed]
    gaps = {year: (year - years[k - 1] - 1) % 100 for k, year in enumerate(years) if year < cut}
    start = max(gaps, key=lambda year: (gaps[year], -abs(year - _LATEST_YEAR)))
    past, usual = (
        parse_all(levels, dates.from_year(parsed.format, first))._replace(failures=parsed.failures)
        for first in (1900 + start - gaps[start] // 4, dates.FIRST_YEAR)
    )
    if years[-1] < cut:
        return [past, usual] if start > _LATEST_YEAR else [usual, past]
    at_cut = min(year for year in years if year >= cut) - max(gaps) - 1
    if at_cut > gaps[start]:
        return [usual, past]
    return [past] if at_cut < 5 <= gaps[start] else [past, usual]


def _are_days(years: frozenset[int], readings: list[frozenset[int]]) -> bool:
    """Whether one reading's years fill a month, as another's do not, in dates like 23/03/15."""
    fills = len(years) >= 20 and _LATEST_YEAR <= max(years) <= 31
    return fills and any(
        2 * len(other) <= len(years) or max(other) < _LATEST_YEAR - 1 for other in readings
    )


def _may_be_season(level: Level, parsed: Parsed) -> bool:
    """A column with nothing but 2010-11, 2011-12 and so on holds no months."""
    if not isinstance(level, str):
        return False
    found = _SEASON.fullmatch(level)
    if found is None:
        return level in parsed.failures or is_marker(level)
    return (int(found[1]) + 1) % 100 == int(found[2])


def _hours_or_minutes(hours: Parsed, minutes: Parsed, communicator: Communicator) -> list[Parsed]:
    """What 59:30 counts. A time of day stays within 24:00, and a stopwatch goes on to 1:00:00."""
    is_short, is_full = hours.numbers > minutes.numbers, hours.numbers == minutes.numbers
    own = [np.max(hours.numbers, initial=0, where=which) for which in (is_short, is_full)]
    short, full = communicator.reduce(np.array(own) / 3600, np.maximum)
    if 25 <= short < 60:
        return [minutes] if 0 < full < short / 2 else [minutes, hours]
    if 0 < full < short / 2:
        return [minutes, hours]
    return [hours] if short < 25 else [hours, minutes]


def _may_differ(
    levels: Sequence[Level], first: Parsed, form: str, communicator: Communicator
) -> bool:
    """Other formats only add to what a kind's first reads, except for 1.234 and 59:30."""
    if form == dates.MINUTES:
        return True
    if not all(map(math.isnan, map(parser(form), first.failures))):
        return True
    return form == amounts.DECIMAL_COMMA and _have_points(levels, communicator)


def _have_points(
    levels: Sequence[Level], communicator: Communicator, within: int | None = None
) -> bool:
    found = any("." in level[:within] for level in levels if isinstance(level, str))
    return communicator.reduce(found, operator.or_)
