"""Dates and durations written as text, in seconds. A parser gives NaN for what it cannot read."""

import math
import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime
from functools import cache, partial

from gbdt.table.zones import DAY, Zone, zone_of

# Every format reads the dates that can mean only one thing, and the first reads no others.
ISO, MONTH_FIRST, DAY_FIRST, YEAR_FIRST = FORMATS = (
    "iso",
    "month first",
    "day first",
    "year first",
)
CLOCK = "h:mm:ss"

_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, len(name))
}

_WEEKDAY = re.compile(r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_DAY, _NAME, _YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<m>[a-z]{3,9})\.?", r"(?P<y>\d{4})"
_ANY_YEAR = r"(?P<y>\d{4}|\d\d)"
_CLEAR_DAYS = [
    rf"{_YEAR}([-/.])(?P<m>\d\d?|[a-z]{{3,9}})\2(?P<d>\d\d?)",
    rf"{_YEAR}[年년] ?(?P<m>\d\d?)[月월](?: ?(?P<d>\d\d?)[日일])?",
    rf"{_DAY}[-/ ]?{_NAME},?[-/ ]?{_ANY_YEAR}",
    rf"{_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_ANY_YEAR}",
    rf"{_NAME},?[-/ ]{_YEAR}",
    r"(?P<y>(?:19|20)\d\d)[-/](?P<m>\d\d)",
    r"(?P<m>\d\d?)[-/](?P<y>(?:19|20)\d\d)",
]
# Short years need slashes or padding, or version numbers such as 1.2.10 would be dates.
_IN_ORDER = [
    r"(?P<{0}>\d\d?)([-/.]) ?(?P<{1}>\d\d?)\2 ?(?P<y>\d\d\d\d)",
    r"(?P<{0}>\d\d?)/(?P<{1}>\d\d?)/(?P<y>\d\d)",
    r"(?P<{0}>\d\d)([-.])(?P<{1}>\d\d)\2(?P<y>\d\d)",
]
_DAYS = {
    ISO: _CLEAR_DAYS,
    MONTH_FIRST: [pattern.format("m", "d") for pattern in _IN_ORDER] + _CLEAR_DAYS,
    DAY_FIRST: [pattern.format("d", "m") for pattern in _IN_ORDER] + _CLEAR_DAYS,
    YEAR_FIRST: [r"(?P<y>\d\d)-(?P<m>\d\d)-(?P<d>\d\d)", *_CLEAR_DAYS],
}
_TIME = r"(\d{1,9}):([0-5]\d)(?::([0-5]\d)(?:[.,](\d{1,9}))?)?(?:\s?([ap])\.?m\.?)?"
_TIME_OF_DAY = re.compile(rf"[ t]?{_TIME} ?(?:z|utc|gmt)?([+-][01]\d(?::?[0-5]\d)?)?")
_DURATION = re.compile(rf"(?:(-?\d{{1,9}}) days?(?:,? \+?|$))?(?:{_TIME})?")
_LAST_OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?(?:UTC|GMT)?([+-][01]\d(?::?[0-5]\d)?) *\n")


def date_parser(form: str, *, in_bulk: bool) -> Callable[[str], float]:
    """``form`` is one of `FORMATS`, or a format of ``strptime``."""
    if form not in FORMATS:
        return partial(_parse_by_format, form)
    read_day: Callable[[str], float] = partial(_parse_day, form)
    read_time: Callable[[str], tuple[float, float]] = _parse_time_of_day
    if in_bulk:  # However many timestamps there are, their days and their times are few.
        read_day, read_time = cache(read_day), cache(read_time)

    def parse(text: str) -> float:
        if text[4:8:3] == "--":
            try:
                return _seconds(datetime.fromisoformat(text))
            except ValueError:
                pass
        hour = text.find(":") - 2
        if hour < 0:
            return read_day(text)
        whole, fraction = read_time(text[hour:])
        return read_day(text[:hour]) + whole + fraction

    return parse


def parse_duration(text: str) -> float:
    """Read a time of day, or a duration as Python and pandas print it."""
    text = text.strip().lower()
    found = _DURATION.fullmatch(text)
    if not text or found is None:
        return math.nan
    days, *time = found.groups()
    whole, fraction = _count_seconds(*time) if time[0] else (0, 0)
    return int(days or 0) * DAY + whole + fraction


def written_zones(texts: Iterable[str]) -> set[Zone]:
    """The offsets from UTC that timestamps end in."""
    return set(map(zone_of, set(_LAST_OFFSET.findall("\n".join(texts) + "\n"))))


def check_format(form: str) -> None:
    """Raise ValueError unless ``strptime`` can read what the format writes."""
    try:
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(form), form)
    except (ValueError, re.error) as error:
        raise ValueError(f"{form!r} is not a format that strptime takes: {error}.") from None


def _seconds(moment: datetime) -> float:
    # Rounds exactly as a column of timestamps does.
    span = moment - (_EPOCH if moment.tzinfo is None else _EPOCH_UTC)
    return span.days * DAY + span.seconds + span.microseconds / 1e6


def _parse_by_format(form: str, text: str) -> float:
    try:
        return _seconds(datetime.strptime(text.strip(), form))
    except ValueError:
        return math.nan


def _parse_day(form: str, text: str) -> float:
    text = text.strip().lower().removesuffix(" at").rstrip(", ")
    text = text.removesuffix("t")  # Parts the day from the time. No day ends in that letter.
    if weekday := _WEEKDAY.match(text):
        text = text[weekday.end() :]
    found = next(filter(None, (re.fullmatch(pattern, text) for pattern in _DAYS[form])), None)
    if found is None:
        return math.nan
    year, month, day = found["y"], found["m"], found.groupdict().get("d") or 1
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # As strptime has it.
    try:
        parsed = date(century + int(year), _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return math.nan
    return float((parsed - _EPOCH.date()).days * DAY)


def _parse_time_of_day(text: str) -> tuple[float, float]:
    found = _TIME_OF_DAY.fullmatch(text.rstrip().lower())
    if found is None or int(found[1]) > 24:
        return math.nan, 0
    *time, offset = found.groups()
    whole, fraction = _count_seconds(*time)
    return whole - int(zone_of(offset)), fraction


def _count_seconds(*time: str) -> tuple[float, float]:
    """Whole seconds, and the fraction."""
    hours, minutes, seconds, decimals, half = time
    hour = int(hours)
    if half:
        if hour > 12:
            return math.nan, 0
        hour = hour % 12 + 12 * (half == "p")
    fraction = int(decimals) / 10 ** len(decimals) if decimals else 0
    return hour * 3600 + int(minutes) * 60 + int(seconds or 0), fraction
