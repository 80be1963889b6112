"""Dates and durations written as text, in seconds. A parser gives NaN for what it cannot read.

The grammar here reads shapes, in which every digit is 0: see `gbdt.schema.shapes`. A timestamp is
a clock with its zone, anywhere in the text, and the tokens that are left must spell a day.
"""

import math
import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gbdt.schema.shapes import Notes, Parser, TimePlan, parse_levels
from gbdt.table.levels import Level, is_missing
from gbdt.table.vectors import Coded, Plain
from gbdt.table.zones import DAY, Zone, zone_names, zone_of

# Every format reads the dates that can mean only one thing, and the first reads no others.
ISO, MONTH_FIRST, DAY_FIRST, YEAR_FIRST = FORMATS = (
    "iso",
    "month first",
    "day first",
    "year first",
)
CLOCK, MINUTES = DURATION_FORMATS = ("h:mm:ss", "m:ss")  # They differ in what 59:30 is.
FIRST_YEAR = 1969  # Of those written with two digits, as strptime has it.
VERSION_2 = ", version 2"  # Ends the formats of files up to that version. See `_as_version_2`.


class Field(NamedTuple):
    """As `TimePlan` takes it. Without digits, it is the constant ``scale``."""

    role: str
    start: int = 0
    n_digits: int = 0
    scale: int = 1
    low: int = 0
    high: int = 10**9


_OPTION = re.compile(rf"(?:, years from ([12][0-9]{{3}})|{VERSION_2})\Z")
_ORDERS = {MONTH_FIRST: "mdy", DAY_FIRST: "dmy", YEAR_FIRST: "ymd"}
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, len(name))
}

# Hours ahead of UTC, and the abbreviations for that.
_STANDARD: dict[float, str] = {
    **{-10: "hst", -9: "akst", -8: "pst", -7: "mst", -6: "cst", -5: "est", -4: "ast", -3.5: "nst"},
    **{-3: "brt art", 0: "z ut utc gmt wet", 1: "cet met mez wat", 2: "eet sast cat"},
    **{3: "msk eat", 5: "pkt", 5.5: "ist", 7: "wib ict", 8: "hkt sgt pht awst", 9: "jst kst"},
    **{9.5: "acst", 10: "aest", 12: "nzst"},
}
# Summer time also tells whose rules the calendar follows.
_SUMMER = {
    "akdt": (-8, "America/Anchorage"),
    "pdt": (-7, "America/Los_Angeles"),
    "mdt": (-6, "America/Denver"),
    "cdt": (-5, "America/Chicago"),
    "edt": (-4, "America/New_York"),
    "adt": (-3, "America/Halifax"),
    "ndt": (-2.5, "America/St_Johns"),
    "bst": (1, "Europe/London"),
    "west": (1, "Europe/Lisbon"),
    **dict.fromkeys(["cest", "mest", "mesz"], (2, "Europe/Berlin")),
    "eest": (3, "Europe/Athens"),
    "acdt": (10.5, "Australia/Adelaide"),
    "aedt": (11, "Australia/Sydney"),
    "nzdt": (13, "Pacific/Auckland"),
}
_HOURS = {name: hours for hours, names in _STANDARD.items() for name in names.split()}
_HOURS |= {name: hours for name, (hours, _) in _SUMMER.items()}
ABBREVIATIONS = frozenset(_HOURS)
# These stand for several zones, unless the column has the summer time that goes with one.
_UNCLEAR = {"cst": "cdt", "ast": "adt", "ist": "idt"}

_HALF = r"(?:\s?(?P<half>[ap])\.?m\b\.?)"
_FRACTION = r"(?:(?:[.,]|:(?=000))(?P<f>0{1,9})0*)?"
_ZONE = (
    rf" *(?P<name>(?:{'|'.join(_HOURS)})(?![a-z]))?"
    r"(?: ?(?P<sign>[-+\u2212])(?P<oh>00?)(?::?(?P<om>00)(?::?(?P<os>00))?)?(?!0))?"
    r"(?: ?\[?(?P<place>[a-z]+(?:/[a-z_-]+)+)\]?|(?(sign) (?:\([^()0]*\)|[a-z]{3,5}$)|(?!)))?"
)
_CLOCKS = [
    re.compile(rf"(?=(?P<all>{clock}{_ZONE}))")  # Looks ahead, so that matches may overlap.
    for clock in (
        r"(?<=^0000-00-00)(?=[-+]00:00$| ?[a-z]+$)",  # A day in a zone, as XML Schema has it.
        rf"(?P<h>00?):(?P<m>00)(?::(?P<s>00){_FRACTION})?(?!0)(?:\s?(?P<half>[ap])\.?m(?![a-z]+/)\.?)?",
        rf"(?<=0[-t_ ])(?P<h>00)(?P<gap>[-._]?)(?P<m>00)(?P=gap)(?P<s>00){_FRACTION}{_HALF}?",
        rf"(?<=^0{{8}})(?P<h>00)(?P<m>00)(?P<s>00){_FRACTION}",
        rf"(?<=[0,][t ])(?P<h>00|0(?= ?[ap]))(?P<m>00)?{_HALF}?(?=$|[-+ a-z])(?! 0)",
    )
]
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_FILLER = re.compile(r"(?<=0)(?:st|nd|rd|th)|\b(?:at|of)\b|(?<![a-z])t$")
_TOKEN = re.compile(r"0+|[a-z]+")
_NAMED_DAY = re.compile(r"[-/., 0]*[a-z]+[-/., 0]*")
# Short years need slashes or padding, or version numbers such as 1.2.10 would be dates.
_NUMERIC_DAY = re.compile(
    r"(?P<ymd>0000([-/.:]) ?00?\2 ?00?\.?|0000[年년] ?00?[月월](?: ?00?[日일])?)"
    r"|(?P<long>00?([-/.]) ?00?\4 ?0000)|(?P<short>00?/00?/00?|00([-.])00\6(?:00))"
    r"|(?P<month>0000[-/]00|00?[-/]0000)|(?P<compact>0{8})"
)
_DAYS = r"(?:(?P<minus>-)?(?P<d>0{1,9}) days?(?:,? \+?|$))?"
_DURATIONS = {
    CLOCK: rf"{_DAYS}(?:(?P<h>0{{1,9}}):(?P<m>00)(?::(?P<s>00){_FRACTION})?{_HALF}?)?",
    MINUTES: rf"(?P<m>0{{1,9}}):(?P<s>00){_FRACTION}",
    ISO: r"(?P<negative>-)?p(?:(?P<w>0{1,9})w)?(?:(?P<minus>-)?(?P<d>0{1,9})d)?"
    rf"(?:t(?:(?P<h>0{{1,9}})h)?(?:(?P<m>0{{1,9}})m)?(?:(?P<s>0{{1,9}}){_FRACTION}s)?)?",
}
_SECONDS = {"w": 7 * DAY, "d": DAY, "h": 3600, "m": 60, "s": 1}
_ANY = 10**9
_LONGEST = 128  # Characters of a timestamp.


def plain_format(form: str) -> str:
    """The format without its century or version."""
    return _OPTION.sub("", form)


def from_year(form: str, first_year: int) -> str:
    """The format in which two digits stand for one of the hundred years from that one on."""
    return f"{form}, years from {first_year}"


@lru_cache(maxsize=64)
def parser(form: str) -> Callable[[str], float]:
    """``form`` is one of this module's formats, or one of ``strptime``."""
    plain, option = plain_format(form), _OPTION.search(form)
    if form in DURATION_FORMATS:
        return Parser(partial(_duration_plan, form), most_letters=8)
    if plain not in FORMATS:
        # As a number, 01022024 loses its zero, and strptime would cut the rest in other places.
        is_digits = re.fullmatch("(?:%[dmyjHMS])(?:%[dmyYjHMS])*", form)
        width = len(datetime(2001, 2, 3).strftime(form)) if is_digits else 0
        return partial(_parse_by_format, form.removesuffix(VERSION_2), width)
    if form.endswith(VERSION_2):
        return partial(_as_version_2, parser(plain))
    first_year = int(option[1]) if option else FIRST_YEAR
    return Parser(partial(_timestamp_plan, plain, first_year), most_letters=64)


def written_zones(texts: Sequence[Level], abbreviations: bool = False) -> set[Zone | None]:
    """The zones that timestamps state, with None for those that state none.

    With ``abbreviations``, those that they use come too.
    """
    notes = Notes()
    parse_levels(_ZONES, texts, lambda _: True, math.inf, notes)
    return notes.zones if abbreviations else notes.zones - ABBREVIATIONS


def unclear_zone(zones: set[Zone | None]) -> str | None:
    """Say how an abbreviation is read, if it stands for several zones."""
    for name, summer in _UNCLEAR.items():
        if name in zones and summer not in zones:
            return f"{name.upper()}, which names several zones, and is read as UTC{_HOURS[name]:+g}"
    return None


def zone_doubt(given: Any, was_naive: bool, was_local: bool) -> str | None:
    """Say so if a vector, or one value, has a zone where the fit had none, or the reverse."""
    if not (was_naive or was_local):
        return None
    if isinstance(given, str):
        if bool(_ZONES(given)) == was_local:  # It gives minus the offset.
            return None
        _ZONES(given, notes := Notes())
        zones = notes.zones - ABBREVIATIONS
    elif isinstance(given, Coded):
        zones = given.zones | written_zones(given.levels)
    elif isinstance(given, Plain):
        zones = given.zones if given.kinds else set()
    elif isinstance(given, date | np.datetime64) and not is_missing(given):
        zones = {zone_of(getattr(given, "tzinfo", None))}
    else:
        return None
    if not (any(zones) if was_naive else None in zones):
        return None
    now, then = ("a", "none") if was_naive else ("no", "one")
    return (
        f"timestamps have {now} time zone, but had {then} at fit. Those without count as UTC, "
        "which shifts their hours if they are local. Give both a zone, or neither."
    )


def check_format(form: str) -> None:
    """Raise ValueError unless ``strptime`` can read what the format writes."""
    try:
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(form), form)
    except (ValueError, re.error) as error:
        raise ValueError(f"{form!r} is not a format that strptime takes: {error}.") from None


def _seconds(moment: datetime) -> float:
    # Rounds exactly as a column of timestamps does.
    span = moment - datetime(1970, 1, 1, tzinfo=moment.tzinfo and UTC)
    return span.days * DAY + span.seconds + span.microseconds / 1e6


def _parse_by_format(form: str, width: int, text: str) -> float:
    text = text.strip()
    try:
        return _seconds(datetime.strptime(text.zfill(width) if text.isdecimal() else text, form))
    except ValueError:
        return math.nan


def _as_version_2(parse: Callable[[str], float], text: str) -> float:
    """Python drops nanoseconds, and takes the sign in 2024-03-01+01:00 for a T."""
    if text[4:8:3] == "--":
        try:
            return _seconds(datetime.fromisoformat(text))
        except ValueError:
            pass
    return parse(text)


def _tidy(shape: str) -> str:
    shape = " ".join(shape.lower().split())
    return shape[1:-1] if shape[:1] + shape[-1:] == "[]" else shape


def _timestamp_plan(form: str, first_year: int, shape: str) -> TimePlan | None:
    if not (found := _split(form, first_year, _tidy(shape))):
        return None
    day, clock = found
    if not clock:
        return TimePlan(day, (None,))
    return _in_zone(clock, day + _time_fields(clock, most_hours=24))


def _split(
    form: str, first_year: int, shape: str
) -> tuple[list[Field], re.Match[str] | None] | None:
    """The day, and the first clock whose removal leaves one."""
    if not 3 <= shape.count("0") <= len(shape) <= _LONGEST:
        return None
    shape = _WEEKDAY.sub("", shape)
    if shape[0] != "0" and shape[:3] not in _MONTHS:
        return None
    if day := _day_fields(form, first_year, shape):
        return day, None
    for clock in (found for pattern in _CLOCKS for found in pattern.finditer(shape)):
        start, end = clock.span("all")
        before = shape[:start].rstrip("-_:,@ ")
        rest = _WEEKDAY.sub("", f"{before} {shape[end:]}".strip(", "))
        if day := _day_fields(form, first_year, rest):
            n_before, n_clock = before.count("0"), clock["all"].count("0")
            return [x._replace(start=x.start + n_clock * (x.start >= n_before)) for x in day], clock
    return None


def _day_fields(form: str, first_year: int, shape: str) -> list[Field] | None:
    shape = _FILLER.sub("", shape).strip(", ")
    tokens = _TOKEN.findall(shape)
    widths = [len(token) for token in tokens if token[0] == "0"]
    fields: list[Field] = []
    years = (1, 9999)
    if found := _NUMERIC_DAY.fullmatch(shape):
        order = "ymd"
        if found["compact"]:
            widths, years = [4, 2, 2], (1900, 2099)
        elif found["month"]:
            order, years = "ym" if widths[0] == 4 else "my", (1900, 2099)
        elif not found["ymd"]:
            order = _ORDERS.get(form, "")
    elif _NAMED_DAY.fullmatch(shape) and (widths == [4] or len(widths) == 2):
        month = _MONTHS.get(max(tokens))
        if month is None:
            return None
        order = "yd" if widths[0] == 4 else "dy"
        fields.append(Field("month", scale=month))
    else:
        return None
    order, start = order[: len(widths)], 0
    for part, width in zip(order, widths, strict=False):
        if part == "y" and width == 4:
            fields.append(Field("year", start, 4, 1, *years))
        elif part == "y" and width == 2:
            fields.append(Field("short year", start, 2, first_year, 0, 99))
        elif part == "y" or width > 2:
            return None
        else:
            role, high = ("month", 12) if part == "m" else ("day", 31)
            fields.append(Field(role, start, width, 1, 1, high))
        start += width
    if "d" not in order:
        fields.append(Field("day"))
    return fields if order else None


def _field(found: re.Match[str], group: str, role: str, scale: int, high: int) -> list[Field]:
    """The field that a group of digits spells, if the match has that group."""
    if not (digits := found.groupdict().get(group)):
        return []
    start = found.string.count("0", 0, found.start(group))
    return [Field(role, start, len(digits), scale, 0, high)]


def _time_fields(found: re.Match[str], most_hours: int) -> list[Field]:
    parts = found.groupdict()
    sign, fields = -1 if parts.get("negative") else 1, list[Field]()
    for unit, seconds in _SECONDS.items():
        is_sixtieth = unit in "ms" and not found.string.startswith(("p", "-p"))
        high = 59 if is_sixtieth and (unit == "s" or parts.get("h")) else _ANY
        role = "seconds"
        if unit == "h":
            role, high = ("hour of 12", 12) if parts.get("half") else (role, most_hours)
        scale = -seconds if unit == "d" and parts.get("minus") else seconds
        fields += _field(found, unit, role, sign * scale, high)
    if parts.get("half") == "p":
        fields.append(Field("seconds", scale=DAY // 2))
    return fields + _field(
        found, "f", "fraction", sign * 10 ** (9 - len(parts.get("f") or "")), _ANY
    )


def _in_zone(clock: re.Match[str], fields: list[Field]) -> TimePlan | None:
    name, place = clock["name"], clock["place"]
    if place and not (place := zone_names().get(place)):
        return None
    zones: tuple[Zone | None, ...] = (place,) if place else ()
    if clock["sign"]:  # It overrules a name, as in GMT+1.
        sign = 1 if clock["sign"] == "+" else -1
        for group, seconds, high in ("oh", 3600, 23), ("om", 60, 59), ("os", 1, 59):
            fields += _field(clock, group, "offset", sign * seconds, high)
        return TimePlan(fields, zones)
    if name:
        fields.append(Field("offset", scale=int(_HOURS[name] * 3600)))
        return TimePlan(fields, (*zones, name, *(_SUMMER[name][1:] if name in _SUMMER else ())))
    return TimePlan(fields, (place,), place)


def _zone_plan(shape: str) -> TimePlan | None:
    """Finds a clock's zone whatever the order of the day, and in formats of ``strptime`` too."""
    shape = _tidy(shape)
    if len(shape) > _LONGEST:
        return None
    splits = filter(None, (_split(form, FIRST_YEAR, shape) for form in _ORDERS))
    day, clock = next(splits, None) or (None, _CLOCKS[1].search(shape))
    return _in_zone(clock, []) if clock else TimePlan([], (None,)) if day else None


def _duration_plan(form: str, shape: str) -> TimePlan | None:
    shape = shape.strip().lower()
    for each in (form, CLOCK, ISO) if "0" in shape else ():
        if found := re.fullmatch(_DURATIONS[each], shape):
            is_time_of_day = form == MINUTES and found.groupdict().get("half")
            return None if is_time_of_day else TimePlan(_time_fields(found, _ANY))
    return None


_ZONES = Parser(_zone_plan, most_letters=64)
