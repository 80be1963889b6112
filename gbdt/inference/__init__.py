"""Apply finished trees to rows."""
