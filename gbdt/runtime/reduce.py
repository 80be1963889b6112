"""How what is learned from some of a table's rows is combined with the rest."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Protocol, TypeVar

Value = TypeVar("Value")


class Reduce(Protocol):
    def __call__(self, value: Value, merge: Callable[[Value, Value], Value], /) -> Value:
        """Merge the values of all parts of a table. Each part must make the same calls."""


def whole(value: Value, merge: Callable[[Value, Value], Value], /) -> Value:
    """The `Reduce` of a table in one part."""
    return value


def count_distinct(distinct: Iterable[object], most: int, reduce: Reduce) -> int:
    """Count the distinct values of all parts, up to ``most``. Each part's own must not repeat."""
    found = reduce(set(islice(distinct, most)), lambda a, b: set(islice(a | b, most)))
    return len(found)


def add_counts(ours: dict[Value, int], theirs: dict[Value, int]) -> dict[Value, int]:
    return ours | {key: ours.get(key, 0) + count for key, count in theirs.items()}
