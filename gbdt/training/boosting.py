"""Boosting: each round fits a tree for each output to the loss's derivatives."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from itertools import count

import numpy as np

from gbdt._tree import Grower
from gbdt.data.table import Doubles
from gbdt.kernels.layout import Layout
from gbdt.kernels.routing import Router
from gbdt.kernels.team import Team, current_team
from gbdt.losses import Leaves
from gbdt.model.trees import Tree
from gbdt.peers.group import current_peers
from gbdt.training.objectives import Objective
from gbdt.training.plan import Plan, TreeLimits
from gbdt.training.samples import Sample

# Below this many cells to fill, threads do better with an output each than by sharing a tree.
SMALL_TREE_WORK = 1e6


class Booster:
    """Keeps ``raw``, the predictions for the training rows, up to date with the trees it grows."""

    def __init__(
        self,
        sample: Sample,
        raw: Doubles,
        objective: Objective,
        layout: Layout,
        limits: TreeLimits,
        plan: Plan,
    ) -> None:
        self.sample, self.raw, self.objective = sample, raw, objective
        self.layout, self.limits, self.plan = layout, limits, plan
        self.first_residuals = self.unexplained = np.ones(len(sample.y))  # By target.
        self.draws_mask = sample.weight is None and plan.ensemble == "boosting"
        self.all_rows = Leaves(sample.n_rows, sample.weight)
        self.grad, self.hess = np.empty_like(raw), np.empty_like(raw)
        # The threads go either to the growers, one each, or all to a single grower.
        is_shared = current_peers().size > 1 or self._shares_one_tree()
        self.team = Team(1) if is_shared else current_team()
        with nullcontext() if is_shared else Team(1):
            self.growers = [Grower(layout, limits) for _ in range(self.team.size)]
            self.routers = [Router(sample.table) for _ in self.growers if plan.subsample < 1]

    def _shares_one_tree(self) -> bool:
        is_small = self.sample.n_rows * self.layout.cells_per_row < SMALL_TREE_WORK
        return self.objective.n_outputs == 1 or not is_small

    def rounds(self, first_round: int) -> Iterator[list[Tree]]:
        peers = current_peers()
        for number in count():
            seed = self._seed(first_round + number)
            objective = self.objective.adapt(self.sample, self.raw, self.all_rows)
            objective.derivatives(self.sample, self.raw, self.grad, self.hess)
            if self.limits.significance and number % 8 == 0:
                self._relax_significance(is_first=number == 0)
            if trees := peers.recall():  # An interrupted attempt has grown this round already.
                for tree in trees:
                    Router(self.sample.table).add(tree, self.raw[tree.output])
            else:
                boost = partial(self._boost, objective, self._draw(seed), seed)
                trees = self.team.map(boost, objective.n_outputs)
                peers.record(trees)
            yield trees

    def _relax_significance(self, *, is_first: bool) -> None:
        """The more of the target the trees explain, the less of the rest is likely to be noise."""
        by_target = np.split(np.abs(self.grad), len(self.sample.y))
        residuals = np.array([self.all_rows.sum(grad.sum(axis=0))[0] for grad in by_target])
        if is_first:
            self.first_residuals = np.where(residuals > 0, residuals, 1)
        self.unexplained = np.minimum(residuals / self.first_residuals, 1) ** 2

    def _seed(self, round_number: int) -> int:
        """Leaves room to add the output, and depends on nothing but the round."""
        return (self.plan.random_state * 2**44 + round_number * 2**20) % (2**63 - 25)

    def _draw(self, seed: int) -> Doubles | None:
        """Return the rows' weights in one round."""
        weight = self.sample.weight
        if self.plan.subsample == 1:
            return weight
        drawn = self.sample.spread.bernoulli(seed, self.plan.subsample)
        return drawn if weight is None else drawn * weight

    def _boost(
        self, objective: Objective, weight: Doubles | None, seed: int, output: int, thread: int
    ) -> Tree:
        grower = self.growers[thread]
        tree = self._grow_tree(grower, objective, output, weight, seed)
        grower.leaves.add(grower.values, self.raw[output])
        if self.plan.subsample < 1:
            self.routers[thread].add(tree, self.raw[output], skipped=weight)
        return tree

    def _grow_tree(
        self, grower: Grower, objective: Objective, output: int, weight: Doubles | None, seed: int
    ) -> Tree:
        grad, leaves = self.grad[output], grower.leaves
        hess = None if objective.loss.unit_hessian else self.hess[output]
        is_newton = self.plan.criterion == "newton"
        unexplained = self.unexplained[output % len(self.unexplained)]
        grower.significance = self.limits.significance * unexplained
        grower.grow(grad, hess if is_newton else None, weight, seed + output, self.draws_mask)
        steps = objective.leaf_values(self.sample, self.raw, output, leaves)
        if steps is None and hess is not None and not is_newton:
            steps = self._newton_steps(leaves.sum(grad), leaves.sum(hess))
        if steps is not None:
            grower.set_values(steps)
        grower.values *= self.plan.learning_rate
        return Tree(*grower.export(self.sample.weight_scale), output)

    def _newton_steps(self, grad: Doubles, hess: Doubles) -> Doubles:
        shrunk = np.sign(grad) * np.maximum(np.abs(grad) - self.limits.l1, 0)
        curvature = hess + self.limits.l2
        steps = np.divide(-shrunk, curvature, out=np.zeros_like(grad), where=curvature > 0)
        clipped: Doubles = steps.clip(-self.objective.loss.max_step, self.objective.loss.max_step)
        return clipped
