"""Learning to rank. ``y`` grades each row's relevance to its query, from 0 up."""

from dataclasses import dataclass

import numpy as np

from gbdt.dataset.dataset import Dataset
from gbdt.learner.leaves import Leaves
from gbdt.losses.base import CompiledLoss, refuse_targets
from gbdt.losses.lambdas import lambdas
from gbdt.losses.objectives import Objective
from gbdt.losses.queries import Queries
from gbdt.runtime.arrays import Doubles


@dataclass(frozen=True)
class LambdaRank(CompiledLoss):
    """LambdaMART: raises each query's NDCG over its first ``top`` places.

    Without ``queries``, the methods treat all rows as one query.
    """

    top: int = 30

    name = "lambdarank"
    is_rough = needs_queries = True
    default_metric = "ndcg@10"

    def __post_init__(self) -> None:
        if not (isinstance(self.top, int) and 1 <= self.top < 2**31):
            raise ValueError(f"LambdaRank's top must be a whole number from 1, not {self.top!r}.")

    def check(self, y: Doubles) -> None:
        refuse_targets(self, y, (y < 0) | (y > 100), "0 <= y <= 100", "Map y to a few grades.")

    def value(self, y: Doubles, raw: Doubles, queries: Queries | None = None) -> Doubles:
        queries = queries or Queries(y)
        return np.repeat(1 - queries.ndcg(raw, self.top, self._threads), np.diff(queries.starts))

    def derivatives(
        self, y: Doubles, raw: Doubles, grad: Doubles, hess: Doubles, queries: Queries | None = None
    ) -> None:
        queries = queries or Queries(y)
        if not len(y) == len(raw) == len(grad) == len(hess):
            raise ValueError("y, raw, grad and hess must be equally long.")
        gain = queries.gain_shares(self.top, self._threads)
        lambdas(queries.starts, gain, raw, self.top, grad, hess, self._threads)

    def baseline(self, y: Doubles, offset: Doubles, rows: Leaves) -> float:
        return 0.0

    def make_objective(self, dataset: Dataset, n_classes: int) -> Objective:
        if len(dataset.y) > 1:
            raise ValueError(
                f"Ranking needs one grade per row, but y has {len(dataset.y)} columns."
            )
        changes = np.flatnonzero(np.diff(dataset.y[0])) + 1
        starts, communicator = dataset.cached(Queries.of).starts, dataset.rows.communicator
        is_rankable = communicator.max(not np.isin(changes, starts).all())
        if not is_rankable and len(communicator.union(dataset.y[0])) > 1:
            raise ValueError(
                "Ranking learns from rows of one query, but no query has two different grades. "
                "Give the rows that compete the same id in group."
            )
        return Ranking([self], "identity")


class Ranking(Objective):
    """One output, whose loss needs to know the queries."""

    loss: LambdaRank

    def derivatives(self, dataset: Dataset, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        self.loss.derivatives(dataset.y[0], raw[0], grad[0], hess[0], dataset.cached(Queries.of))

    def value(self, dataset: Dataset, raw: Doubles) -> Doubles:
        return self.loss.value(dataset.y[0], raw[0], dataset.cached(Queries.of))[None]
