"""Derived columns: saved functions of input columns, which trees split on like any other."""

from gbdt.schema.derived.base import Derived
from gbdt.schema.derived.calendar import Calendar
from gbdt.schema.derived.codes import Codes
from gbdt.schema.derived.pairs import Cross, Pair, Product, Ratio, Sum
from gbdt.schema.derived.text import TextScores

BY_KIND: dict[str, type[Derived]] = {cls.kind: cls for cls in (Calendar, Codes, TextScores)}
PAIRS_BY_KIND: dict[str, type[Pair]] = {cls.kind: cls for cls in (Cross, Product, Ratio, Sum)}

__all__ = [
    "BY_KIND",
    "PAIRS_BY_KIND",
    "Calendar",
    "Codes",
    "Cross",
    "Derived",
    "Pair",
    "Sum",
    "TextScores",
]
