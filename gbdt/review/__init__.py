"""Whether to trust a model: its metrics on new rows, and how those rows differ."""
