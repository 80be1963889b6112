"""Column names: checking them, and suggesting one for a typo."""

import difflib
from collections import Counter
from collections.abc import Sequence


def check_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        [(name, count)] = Counter(names).most_common(1)
        raise ValueError(
            f"Columns are matched by name, but {name!r} is duplicated: X has {count} such "
            "columns. Rename or drop all but one."
        )


def suggest(name: str, candidates: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, candidates, n=1)
    return f"Did you mean the column {close[0]!r}?" if close else ""
