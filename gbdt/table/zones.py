"""Time zones, in a form that a model file can hold."""

import os
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo, available_timezones

Zone: TypeAlias = str | int  # A name in the IANA database, or seconds ahead of UTC.

DAY = 86_400
# Python's dates span the years 1 to 9999. Beyond, a zone keeps its nearest offset.
_FIRST, _LAST = -719_160 * DAY, 2_932_890 * DAY
_OFFSET = re.compile(r"([+-])(\d\d):?(\d\d)?")
_NAMES: dict[tuple[str, int, int], Zone] = {}  # Of the zones that came without one.


def zone_of(given: tzinfo | str | None) -> Zone | None:
    """Read a zone as Python, pandas, polars or Arrow states it."""
    if given is None:
        return None
    if isinstance(given, str):
        if offset := _OFFSET.fullmatch(given):
            return int(f"{offset[1]}1") * (int(offset[2]) * 3600 + int(offset[3] or 0) * 60)
        return 0 if given.upper() == "UTC" else given
    if (fixed := given.utcoffset(None)) is not None:
        return fixed // timedelta(seconds=1)
    # Where zoneinfo, pytz and dateutil keep the name.
    name = getattr(given, "key", None) or getattr(given, "zone", None)
    return name or getattr(given, "_filename", "").partition("zoneinfo/")[2] or _name_of(given)


def _name_of(clocks: tzinfo) -> Zone:
    """The named zone whose clocks have agreed with these for longest, back from the year 2030."""

    def offset(day: int) -> int:
        shown = datetime.fromtimestamp(day * DAY, UTC).astimezone(clocks)
        return (shown.utcoffset() or timedelta()) // timedelta(seconds=1)

    days = range(60 * 365, 0, -7)
    key = (repr(clocks), offset(days[0]), offset(days[26]))  # Such zones need not hash.
    if key not in _NAMES:
        names = everywhere = sorted(zone_names().values())
        for day in days:
            ahead = offset(day)
            names = [name for name in names if offset_at(name, day * DAY) == ahead] or names
        own = os.environ.get("TZ")
        _NAMES[key] = key[1] if names is everywhere else own if own in names else names[0]
    return _NAMES[key]


@cache
def zone_names() -> dict[str, str]:
    """The names such as Europe/Paris, by their lower case."""
    return {name.lower(): name for name in available_timezones() if "/" in name}


def choose_zone(zones: Iterable[Zone | None]) -> Zone:
    """One zone for a column: a name if it has any, or else its least offset other than 0."""
    return min(filter(None, zones), key=lambda zone: (isinstance(zone, int), zone), default=0)


def check_zone(zone: Any) -> Zone:
    if type(zone) is int and abs(zone) < DAY:
        return zone
    try:
        return str(ZoneInfo(zone).key)
    except (KeyError, OSError, TypeError, ValueError):
        raise ValueError(
            f"The time zone {zone!r} is not known here. Install or upgrade the package tzdata."
        ) from None


def offset_at(zone: Zone, instant: int) -> int:
    """How many seconds the zone is ahead of UTC at an instant."""
    if isinstance(zone, int):
        return zone
    clocks = ZoneInfo(zone)
    moment = datetime(1970, 1, 1, tzinfo=clocks) + timedelta(0, min(max(instant, _FIRST), _LAST))
    return (clocks.fromutc(moment) - moment) // timedelta(seconds=1)


def offset_on_clocks(zone: str, shown: int) -> int:
    """The zone's offset when its clocks show that time, or first do if they show it twice."""
    moment = datetime(1970, 1, 1) + timedelta(0, min(max(shown, _FIRST), _LAST))
    return (ZoneInfo(zone).utcoffset(moment) or timedelta()) // timedelta(seconds=1)
