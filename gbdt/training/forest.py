"""Bagging: deep trees on bootstrap samples, each fitted to the target and then averaged."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from gbdt.data.table import Doubles
from gbdt.model.trees import Tree
from gbdt.peers.group import current_peers
from gbdt.training.boosting import Booster


class Forest(Booster):
    """Every tree takes the first step of boosting, so all can grow at once."""

    def _shares_one_tree(self) -> bool:
        return False

    def rounds(self, first_round: int) -> Iterator[list[Tree]]:
        objective = self.objective.adapt(self.sample, self.raw, self.all_rows)
        objective.derivatives(self.sample, self.raw, self.grad, self.hess)
        n_outputs = objective.n_outputs

        def grow(index: int, thread: int) -> Tree:
            seed, output = self._seed(start + index // n_outputs), index % n_outputs
            return self._grow_tree(self.growers[thread], objective, output, self._draw(seed), seed)

        peers = current_peers()
        while trees := peers.recall():  # From an interrupted attempt.
            first_round += 1
            yield trees
        batch = 2 * self.team.size
        for start in count(first_round, batch):
            trees = self.team.map(grow, min(batch, self.plan.n_estimators - start) * n_outputs)
            for first in range(0, len(trees), n_outputs):
                peers.record(trees[first : first + n_outputs])
                yield trees[first : first + n_outputs]

    def _draw(self, seed: int) -> Doubles:
        """A Poisson count of each row: the bootstrap, without the rows having to agree."""
        rate = self.plan.subsample
        chances = np.exp(-rate) * np.cumprod([1, *(rate / np.arange(1, 12))])
        counts: Doubles = chances.cumsum().searchsorted(self.sample.spread.uniform(seed)) * 1.0
        return counts if self.sample.weight is None else counts * self.sample.weight
