"""The parts of a timestamp that repeat: its hour, and its day in the week, month and year."""

import math
from dataclasses import dataclass
from datetime import date, timedelta, timezone
from typing import Any, Self

import numpy as np

from gbdt.runtime.arrays import Floats
from gbdt.runtime.reduce import Reduce
from gbdt.schema.derived.base import Derived
from gbdt.table.levels import Level
from gbdt.table.vectors import Vector
from gbdt.table.zones import DAY, Zone, check_zone, offset_at, offsets_at

PARTS = ("hour", "weekday", "day of month", "month", "day of year")
_EPOCH_ORDINAL, _EPOCH_WEEKDAY = date(1970, 1, 1).toordinal(), date(1970, 1, 1).weekday()


@dataclass(frozen=True, eq=False)
class Calendar(Derived):
    """Some of `PARTS`, by the clocks of ``zone``. Hours and weekdays (Monday) start at 0."""

    kind = "calendar"
    source_kinds = ("datetime",)

    parts: tuple[str, ...]
    zone: Zone

    @classmethod
    def learn(cls, source: int, seconds: Floats, zone: Zone, reduce: Reduce) -> Self | None:
        """Keep the parts that vary, if any do."""
        columns = cls(source, PARTS, zone)._columns(seconds)
        ends = [[np.fmax.reduce(sign * column) for column in columns] for sign in (1, -1)]
        highest, negated_lowest = reduce(np.array(ends), np.fmax)
        parts = tuple(np.compress(highest > -negated_lowest, PARTS).tolist())
        return cls(source, parts, zone) if parts else None

    @property
    def names(self) -> tuple[str, ...]:
        return self.parts

    def describe(self) -> str:
        zone = self.zone if isinstance(self.zone, str) else timezone(timedelta(seconds=self.zone))
        return super().describe() + (f" in {zone}" if self.zone else "")

    def compute(self, vector: Vector, values: Floats) -> list[Floats]:
        return self._columns(values)

    def compute_row(self, level: Level | None, value: float) -> list[float]:
        if math.isnan(value):
            return [math.nan] * len(self.parts)
        instant = math.floor(value)
        days, seconds = divmod(instant + offset_at(self.zone, instant), DAY)
        day = date.fromordinal(days + _EPOCH_ORDINAL).timetuple()
        found = (seconds // 3600, day.tm_wday, day.tm_mday, day.tm_mon, day.tm_yday)
        return [found[PARTS.index(part)] for part in self.parts]

    def to_json(self) -> dict[str, Any]:
        return {"parts": list(self.parts), "zone": self.zone}

    @classmethod
    def from_json(cls, source: int, data: dict[str, Any]) -> Self:
        match data:
            case {"parts": [_, *_] as parts, "zone": zone} if len(data) == 2:
                if parts == [part for part in PARTS if part in parts]:
                    return cls(source, tuple(parts), check_zone(zone))
        raise ValueError(f"A calendar in the schema needs a zone, and parts out of {PARTS}.")

    def _columns(self, seconds: Floats) -> list[Floats]:
        is_missing = np.isnan(seconds)
        instants = np.floor(np.where(is_missing, 0, seconds)).astype(np.int64)
        local = instants + offsets_at(self.zone, instants)
        days = local // DAY
        dates = days.view("M8[D]")
        months = dates.astype("M8[M]")
        found = (
            (local - days * DAY) // 3600,
            (days + _EPOCH_WEEKDAY) % 7,
            (dates - months).view(np.int64) + 1,
            months.view(np.int64) % 12 + 1,
            (dates - months.astype("M8[Y]")).view(np.int64) + 1,
        )
        columns: list[Floats] = [found[PARTS.index(part)].astype(np.float32) for part in self.parts]
        for column in columns:
            column[is_missing] = np.nan
        return columns
