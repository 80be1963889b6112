"""Choose validation rows that tell the truth about new ones. Start at `units.py`."""
