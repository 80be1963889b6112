"""The rows of a data set: how many there are, their numbers and their random draws."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.communicator import Communicator
from gbdt.runtime.draws import uniform
from gbdt.runtime.thread_pool import ThreadPool

PIECE_ROWS = 2**16


class Rows:
    """All ``total`` rows, held here. Decisions depend on this count, never on an array's length.

    The `communicator` turns a statistic of the arrays at hand into that of all rows.
    """

    communicator = Communicator()

    def __init__(self, total: int) -> None:
        self.total = total

    def spans(self) -> list[tuple[int, int]]:
        """The first row and the size of each stretch of rows that is held here."""
        return [(0, self.total)]

    def take(self, kept: Indices) -> "Rows":
        return Rows(len(kept))

    def chain(self, other: Self) -> "Rows":
        return Rows(self.total + other.total)

    def collect(self, values: NDArray[Any]) -> NDArray[Any]:
        """All rows' values in order, for what is no sum over rows. Use it sparingly."""
        return values

    def own(self, values: NDArray[Any]) -> NDArray[Any]:
        """Invert `collect`."""
        return join([values[first : first + size] for first, size in self.spans()])

    def numbers(self) -> Indices:
        """Each row's place among all rows."""
        return join([np.arange(first, first + size) for first, size in self.spans()])

    def spread(self, n_chosen: int) -> Indices:
        """Choose a row at random from each of so many stretches, and find those held here."""
        n_chosen = min(n_chosen, self.total)
        starts = np.arange(n_chosen + 1) * self.total // n_chosen
        chosen = starts[:-1] + (uniform(0, n_chosen) * np.diff(starts)).astype(np.intp)
        found, n_before = [], 0
        for first, size in self.spans():
            found.append(chosen[(chosen >= first) & (chosen < first + size)] - first + n_before)
            n_before += size
        return join(found)

    def uniform(self, seed: int) -> Doubles:
        """A number in [0, 1) for each row, which depends only on the seed and the row's place."""
        return join([uniform(seed, size, first) for first, size in self.spans()])

    def bytes(self, seed: int) -> NDArray[np.uint8]:
        """`uniform` in 256 steps, made a few rows at a time to spare memory."""
        pieces = [
            (uniform(seed, min(size - done, PIECE_ROWS), first + done) * 256).astype(np.uint8)
            for first, size in self.spans()
            for done in range(0, max(size, 1), PIECE_ROWS)
        ]
        return join(pieces)


def in_pieces(threads: ThreadPool, n_rows: int, function: Callable[[slice], object]) -> None:
    """Share out NumPy's work on some rows, in pieces that stay in a core's cache."""
    threads.map(
        lambda k, _: function(slice(k * PIECE_ROWS, (k + 1) * PIECE_ROWS)), -(-n_rows // PIECE_ROWS)
    )


def join(pieces: list[NDArray[Any]]) -> NDArray[Any]:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
