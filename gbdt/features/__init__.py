"""Derived columns: saved functions of input columns, which trees split on like any other."""

from gbdt.features.base import Derived
from gbdt.features.calendar import Calendar
from gbdt.features.codes import Codes
from gbdt.features.pairs import Cross, Pair, Product, Ratio, Sum
from gbdt.features.text import TextScores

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
    "TextScores",
]
