"""Rows that compete in a ranking, and how well scores order them."""

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset
from gbdt.losses.lambdas import dcg
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.thread_pool import ThreadPool


class Queries:
    """Graded rows, sorted by query. Query ``q`` is the rows ``starts[q]:starts[q + 1]``."""

    def __init__(self, y: Doubles, starts: NDArray[np.int64] | None = None) -> None:
        self.starts = np.array([0, len(y)]) if starts is None else starts
        self._gain = np.exp2(y) - 1
        self._shares: dict[int, Doubles] = {}

    @classmethod
    def of(cls, dataset: Dataset) -> "Queries":
        assert dataset.group is not None
        return cls(dataset.y[0], np.flatnonzero(np.diff(dataset.group, prepend=-1, append=-2)))

    def gain_shares(self, top: int, threads: ThreadPool) -> Doubles:
        """Each row's gain, as a share of the best that its query's first places can total."""
        if top not in self._shares:
            best = dcg(self.starts, self._gain, self._gain, top, threads)
            self._shares[top] = self._gain / np.repeat(best + (best == 0), np.diff(self.starts))
        return self._shares[top]

    def ndcg(self, raw: Doubles, top: int, threads: ThreadPool) -> Doubles:
        """Return each query's NDCG. One with nothing relevant cannot be misranked, and gets 1."""
        is_void = np.add.reduceat(self._gain, self.starts[:-1]) == 0
        scores = dcg(self.starts, self.gain_shares(top, threads), raw, top, threads)
        return np.where(is_void, 1.0, scores)
