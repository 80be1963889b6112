"""Learning to rank. ``y`` grades each row's relevance to its query, from 0 up."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles
from gbdt.kernels.leaves import Leaves
from gbdt.kernels.ranking import dcg, lambdas
from gbdt.losses.base import Loss, refuse_targets


class Queries:
    """Graded rows, sorted by query. Query ``q`` is the rows ``starts[q]:starts[q + 1]``."""

    def __init__(self, y: Doubles, starts: NDArray[np.int64] | None = None) -> None:
        self.starts = np.array([0, len(y)]) if starts is None else starts
        self._gain = np.exp2(y) - 1
        self._shares: dict[int, Doubles] = {}

    def gain_shares(self, top: int) -> Doubles:
        """Each row's gain, as a share of the best that its query's first places can total."""
        if top not in self._shares:
            best = dcg(self.starts, self._gain, self._gain, top)
            self._shares[top] = self._gain / np.repeat(best + (best == 0), np.diff(self.starts))
        return self._shares[top]

    def ndcg(self, raw: Doubles, top: int) -> Doubles:
        """Return each query's NDCG. One with nothing relevant cannot be misranked, and gets 1."""
        is_void = np.add.reduceat(self._gain, self.starts[:-1]) == 0
        return np.where(is_void, 1.0, dcg(self.starts, self.gain_shares(top), raw, top))


@dataclass(frozen=True)
class LambdaRank(Loss):
    """LambdaMART: raises each query's NDCG over its first ``top`` places.

    Without ``queries``, the methods treat all rows as one query.
    """

    top: int = 30

    name = "lambdarank"

    def __post_init__(self) -> None:
        if not (isinstance(self.top, int) and 1 <= self.top < 2**31):
            raise ValueError(f"LambdaRank's top must be a whole number from 1, not {self.top!r}.")

    def check(self, y: Doubles) -> None:
        refuse_targets(self, y, (y < 0) | (y > 100), "0 <= y <= 100", "Map y to a few grades.")

    def value(self, y: Doubles, raw: Doubles, queries: Queries | None = None) -> Doubles:
        queries = queries or Queries(y)
        return np.repeat(1 - queries.ndcg(raw, self.top), np.diff(queries.starts))

    def derivatives(
        self, y: Doubles, raw: Doubles, grad: Doubles, hess: Doubles, queries: Queries | None = None
    ) -> None:
        queries = queries or Queries(y)
        if not len(y) == len(raw) == len(grad) == len(hess):
            raise ValueError("y, raw, grad and hess must be equally long.")
        lambdas(queries.starts, queries.gain_shares(self.top), raw, self.top, grad, hess)

    def baseline(self, y: Doubles, offset: Doubles, rows: Leaves) -> float:
        return 0.0
