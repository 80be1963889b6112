"""The processes that share a fit, and what they can work out together."""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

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
        terms = np.abs(values, dtype=np.float64)
        magnitude, count = self.sum(np.array([terms.sum(), terms.size]))
        if not math.isfinite(magnitude):
            return float(self.sum(values.sum()))
        # As `grid_scale` in the kernels, but with the range of a 64-bit integer.
        scale = math.ldexp(1, min(61 - math.frexp(magnitude * 0.987654321)[1], 1000))
        np.rint(np.multiply(values, scale, out=terms), out=terms)
        return float(self.sum(terms.sum(dtype=np.int64)) / scale / count)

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
