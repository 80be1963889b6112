"""Time zones, in a form that a model file can hold."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta, tzinfo
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

Zone: TypeAlias = str | int  # A name in the IANA database, or seconds ahead of UTC.

DAY = 86_400
# Python's dates span the years 1 to 9999. Beyond, a zone keeps its nearest offset.
_FIRST, _LAST = -719_160 * DAY, 2_932_890 * DAY
_OFFSET = re.compile(r"([+-])(\d\d):?(\d\d)?")


def zone_of(given: tzinfo | str | None) -> Zone:
    """Read a zone as Python, pandas, polars or Arrow states it. No zone is UTC."""
    if given is None:
        return 0
    if isinstance(given, str):
        if offset := _OFFSET.fullmatch(given):
            return int(f"{offset[1]}1") * (int(offset[2]) * 3600 + int(offset[3] or 0) * 60)
        return 0 if given.upper() == "UTC" else given
    if (fixed := given.utcoffset(None)) is not None:
        return fixed // timedelta(seconds=1)
    # Where zoneinfo, pytz and dateutil keep the name.
    name = getattr(given, "key", None) or getattr(given, "zone", None)
    return name or getattr(given, "_filename", "").partition("zoneinfo/")[2] or 0


def choose_zone(zones: Iterable[Zone]) -> Zone:
    """One zone for a column: a name if it has any, or else its least offset other than 0."""
    return min(set(zones) - {0}, key=lambda zone: (isinstance(zone, int), zone), default=0)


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
