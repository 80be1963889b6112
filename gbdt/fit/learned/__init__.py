"""Columns that are learned from the target."""
