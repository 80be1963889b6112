"""The processes that share a fit, and what they can work out together."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gbdt.kernels.sums import exact_mean

Value = TypeVar("Value")


class Peers:
    """A process on its own. A cluster overrides `reduce`, and keeps a journal of the rounds."""

    rank, size = 0, 1

    def reduce(self, value: Value, merge: Callable[[Value, Value], Value]) -> Value:
        """Merge all peers' values, in some order. Every peer gets the same bits."""
        return value

    def recall(self) -> Any:
        """Return the next round's trees if an interrupted attempt grew them, or else None."""
        return None

    def record(self, trees: Any) -> None:
        """Keep a new round's trees for `recall`."""

    def sum(self, value: Value) -> Value:
        return self.reduce(value, operator.add)

    def sum_in_place(self, values: NDArray[Any]) -> None:
        values[:] = self.reduce(values, partial(np.add, out=values))

    def min(self, value: Any) -> Any:
        return self.reduce(value, np.minimum)

    def max(self, value: Any) -> Any:
        return self.reduce(value, np.maximum)

    def gather(self, value: Value) -> list[Value]:
        """Return each peer's value, by rank."""
        by_rank = self.reduce({self.rank: value}, operator.or_)
        return [by_rank[rank] for rank in range(self.size)]

    def union(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the distinct values of all peers, ascending."""
        return self.reduce(np.unique(values), np.union1d)

    def mean(self, values: NDArray[Any]) -> float:
        """The mean of all peers' values, summed on a grid so that their order cannot matter."""
        return exact_mean(values, self)

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Make these the `current_peers`."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_ALONE = Peers()
_current: ContextVar[Peers] = ContextVar("peers", default=_ALONE)


def current_peers() -> Peers:
    return _current.get()


def other_peers() -> Peers | None:
    """For kernels, which should not take the GIL just to hear that they are alone."""
    return _current.get() if _current.get().size > 1 else None
