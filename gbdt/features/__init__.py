"""Derived columns: saved functions of input columns, which trees split on like any other."""

from gbdt.features.base import Derived
from gbdt.features.calendar import Calendar
from gbdt.features.codes import Codes
from gbdt.features.text import TextScores

BY_KIND: dict[str, type[Derived]] = {cls.kind: cls for cls in (Calendar, Codes, TextScores)}

__all__ = ["BY_KIND", "Calendar", "Codes", "Derived", "TextScores"]
