"""Turn a statistic of the rows held here into that of all rows."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.sums import exact_mean

Value = TypeVar("Value")


class Communicator:
    """A process that holds all rows, so `reduce` has nothing to do. See `gbdt.distributed`."""

    rank, size = 0, 1
    scanner_type: type | None = None  # Replaces the splitter's `Scanner`.

    def reduce(self, value: Value, merge: Callable[[Value, Value], Value]) -> Value:
        """Merge all processes' values, in some order. Each gets the same bits."""
        return value

    def next_round(self, ensemble: Any) -> Any:
        """Return the trees of a `Booster`'s next round."""
        return ensemble.grow_round()

    def sum(self, value: Value) -> Value:
        return self.reduce(value, operator.add)

    def sum_in_place(self, values: NDArray[Any]) -> None:
        values[:] = self.reduce(values, partial(np.add, out=values))

    def min(self, value: Any) -> Any:
        return self.reduce(value, np.minimum)

    def max(self, value: Any) -> Any:
        return self.reduce(value, np.maximum)

    def gather(self, value: Value) -> list[Value]:
        """Return each process's value, by rank."""
        by_rank = self.reduce({self.rank: value}, operator.or_)
        return [by_rank[rank] for rank in range(self.size)]

    def union(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the distinct values of all processes, ascending."""
        return self.reduce(np.unique(values), np.union1d)

    def mean(self, values: NDArray[Any]) -> float:
        """The mean of all processes' values, summed on a grid so that their order cannot matter."""
        return exact_mean(values, self)
