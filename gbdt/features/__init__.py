"""Derived columns: functions of the input columns, which trees split like any other."""
