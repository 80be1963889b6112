"""A fitted model in other formats."""
