"""Bagging: deep trees on bootstrap samples, each fitted to the target and then averaged."""

from functools import cached_property

import numpy as np

from gbdt.binning.layout import Layout
from gbdt.fit.boosting import Booster, Round
from gbdt.losses.objectives import Objective
from gbdt.runtime.arrays import Doubles
from gbdt.trees import Tree

ROUNDS_PER_THREAD = 2  # In one batch.
MOST_COPIES = 12  # Of a row in one bootstrap sample. More have a chance below one in a billion.


class Forest(Booster):
    """Every tree takes the first step of boosting, so all can grow at once."""

    waiting: tuple[Tree, ...] = ()  # Grown ahead of their rounds.

    def _make_sampler(self) -> None:
        """`_draw` needs none."""

    def _draws_masks(self) -> bool:
        return False

    def _place_other_rows(self, this: Round, numbered: Tree, thread: int) -> None:
        """No later tree depends on them."""

    def _shares_one_tree(self, layout: Layout) -> bool:
        return False

    @cached_property
    def _start(self) -> tuple[Doubles, Objective]:
        return self.raw.copy(), self._derive(self.raw)

    def grow_round(self) -> list[Tree]:
        (raw, objective), first = self._start, self.n_rounds
        n_outputs = objective.n_outputs

        def grow(index: int, thread: int) -> Tree:
            seed, output = self._seed(first + index // n_outputs), index % n_outputs
            return self._grow_tree(Round(objective, raw, self._draw(seed), seed), output, thread)

        if not self.waiting:
            n_rounds = min(
                ROUNDS_PER_THREAD * self.threads.size, self.settings.n_estimators - first
            )
            self.waiting = tuple(self.threads.map(grow, n_rounds * n_outputs))
        trees, self.waiting = list(self.waiting[:n_outputs]), self.waiting[n_outputs:]
        self.add_round(trees)
        return trees

    def add_round(self, trees: list[Tree]) -> None:
        """`raw` is kept up to date only if it is scored."""
        _ = self._start  # It must be taken before `raw` changes.
        is_scored = self.settings.eval_metric is not None or self.settings.train_metrics
        if is_scored or self.weight is not self.dataset.weight:
            for tree in trees:
                self.routers[0].add(tree, self.raw)
        self.n_rounds += 1

    def _draw(self, seed: int) -> Doubles:
        """A Poisson count of each row: the bootstrap, without the rows having to agree."""
        rate = self.settings.subsample
        chances = np.exp(-rate) * np.cumprod([1, *(rate / np.arange(1, MOST_COPIES))])
        counts: Doubles = chances.cumsum().searchsorted(self.dataset.rows.uniform(seed)) * 1.0
        return counts if self.weight is None else counts * self.weight
