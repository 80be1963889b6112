"""Derived columns: saved functions of input columns, which trees split on like any other."""

from gbdt.schema.derived.expression import Derived

__all__ = ["Derived"]
