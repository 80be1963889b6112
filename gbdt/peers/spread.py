"""Where one peer's rows lie among all rows."""

import operator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles, Indices
from gbdt.kernels.sampling import bernoulli, uniform
from gbdt.peers.group import current_peers


@dataclass(frozen=True)
class Spread:
    """All rows form a sequence of partitions, and this peer holds some of those, in order."""

    sizes: tuple[int, ...]  # Of every partition.
    held: tuple[int, ...]

    @classmethod
    def whole(cls, n_rows: int) -> "Spread":
        return cls((n_rows,), (0,))

    @classmethod
    def chain(cls, spreads: list["Spread"]) -> "Spread":
        """For the rows of several spreads, one after another."""
        sizes: tuple[int, ...] = ()
        held: tuple[int, ...] = ()
        for spread in spreads:
            held += tuple(len(sizes) + part for part in spread.held)
            sizes += spread.sizes
        return cls(sizes, held)

    @property
    def total_rows(self) -> int:
        return sum(self.sizes)

    def _runs(self) -> list[tuple[int, int]]:
        """The first row and the size of each partition held."""
        firsts = list(accumulate(self.sizes, initial=0))
        return [(firsts[part], self.sizes[part]) for part in self.held] or [(0, 0)]

    def _ends(self) -> Indices:
        return np.cumsum([self.sizes[part] for part in self.held], dtype=np.intp)

    def row_numbers(self) -> Indices:
        """Each held row's place among all rows."""
        return _join([np.arange(first, first + size) for first, size in self._runs()])

    def uniform(self, seed: int) -> Doubles:
        """A number in [0, 1) for each held row, whichever peer holds it."""
        return _join([uniform(seed, size, first) for first, size in self._runs()])

    def bernoulli(self, seed: int, share: float) -> Doubles:
        """1 for about that share of the rows, and 0 for the others."""
        return _join([bernoulli(seed, share, size, first) for first, size in self._runs()])

    def take(self, rows: Indices) -> "Spread":
        """The spread once each peer keeps only its ``rows``. None may leave its partition."""
        if len(self.sizes) == 1 and current_peers().size == 1:
            return Spread.whole(len(rows))
        sizes = np.zeros(len(self.sizes), np.intp)
        parts = self._ends().searchsorted(rows, "right")
        sizes[list(self.held)] = np.bincount(parts, minlength=len(self.held))
        return Spread(tuple(current_peers().sum(sizes).tolist()), self.held)

    def collect(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return all rows' values in order. Every peer gets them all, so use this sparingly."""
        own = dict(zip(self.held, np.split(values, self._ends()), strict=False))
        by_part = current_peers().reduce(own, operator.or_)
        return _join([by_part[part] for part in sorted(by_part)])

    def own(self, values: NDArray[Any]) -> NDArray[Any]:
        """Invert `collect`."""
        return _join([values[first : first + size] for first, size in self._runs()])


class Shard(NamedTuple):
    """Stands in for a table ``X`` of which this peer holds only some rows."""

    rows: Any
    spread: Spread


def _join(pieces: list[NDArray[Any]]) -> NDArray[Any]:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
