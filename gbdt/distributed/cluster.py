"""The communicator of a process that shares a fit. A transport supplies its `reduce`."""

import numpy as np

from gbdt.distributed.histograms import add_low_cells
from gbdt.distributed.ranks import outline, select
from gbdt.distributed.suspects import SharedScanner
from gbdt.fit.boosting import Booster
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.communicator import Communicator
from gbdt.trees import Tree


class Cluster(Communicator):
    """``journal`` holds the finished rounds, so that a fit can resume after a process is lost."""

    scanner_type = SharedScanner
    # What kernels ask for in place of sorting values that are not all here.
    outline, select = outline, select

    def __init__(self, rank: int, size: int, journal: list[list[Tree]]) -> None:
        self.rank, self.size = rank, size
        self.journal, self.n_rounds = list(journal), 0
        self.cells = np.empty((0, 4))  # Kept, since a Dask worker's fresh memory is slow to touch.

    def add_cells(self, pieces: list[Doubles], is_low: bool) -> None:
        """Replace these pieces of a histogram by their sums over all processes."""
        n_cells = sum(map(len, pieces))
        if len(self.cells) != n_cells:
            self.cells = np.empty((n_cells, 4))
        sums = np.concatenate(pieces, out=self.cells)
        if is_low:
            add_low_cells(self, sums)
        else:
            self.sum_in_place(sums)
        for piece in pieces:
            piece[:], sums = sums[: len(piece)], sums[len(piece) :]

    def next_round(self, ensemble: Booster) -> list[Tree]:
        if self.n_rounds < len(self.journal):
            ensemble.add_round(self.journal[self.n_rounds])
        else:
            self.journal.append(ensemble.grow_round())
        self.n_rounds += 1
        return self.journal[self.n_rounds - 1]
