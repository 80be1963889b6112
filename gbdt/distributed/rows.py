"""Where one process's rows lie among all rows."""

import operator
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Indices
from gbdt.runtime.communicator import Communicator
from gbdt.runtime.rows import Rows, join


class DistributedRows(Rows):
    """All rows form partitions of the given ``sizes``, of which those ``held`` are here."""

    def __init__(self, communicator: Communicator, sizes: list[int], held: list[int]) -> None:
        super().__init__(sum(sizes))
        self.communicator, self.sizes, self.held = communicator, sizes, held
        self.ends = np.cumsum([sizes[k] for k in held], dtype=np.intp)

    def spans(self) -> list[tuple[int, int]]:
        firsts = list(accumulate(self.sizes, initial=0))
        return [(firsts[k], self.sizes[k]) for k in self.held] or [(0, 0)]

    def take(self, kept: Indices) -> "DistributedRows":
        """No row may leave its partition."""
        sizes, places = np.zeros(len(self.sizes), np.intp), self.ends.searchsorted(kept, "right")
        sizes[self.held] = np.bincount(places, minlength=len(self.held))
        return DistributedRows(self.communicator, self.communicator.sum(sizes).tolist(), self.held)

    def every(self, step: int) -> tuple[Indices, "DistributedRows"]:
        """Find the rows numbered by multiples of ``step``, and `take` them. Nothing travels."""
        found, n_before = [], 0
        for first, size in self.spans():
            found.append(n_before + np.arange(-first % step, size, step))
            n_before += size
        sizes = np.diff((np.cumsum([0, *self.sizes]) + step - 1) // step)
        return join(found), DistributedRows(self.communicator, sizes.tolist(), self.held)

    def chain(self, other: Self) -> "DistributedRows":
        held = [*self.held, *(len(self.sizes) + part for part in other.held)]
        return DistributedRows(self.communicator, self.sizes + other.sizes, held)

    def collect(self, values: NDArray[Any]) -> NDArray[Any]:
        own = dict(zip(self.held, np.split(values, self.ends), strict=False))
        by_partition = self.communicator.reduce(own, operator.or_)
        return join([by_partition[k] for k in sorted(by_partition)])
