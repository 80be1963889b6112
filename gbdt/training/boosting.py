"""One round of boosting: a tree for each output, fitted to the loss's derivatives."""

from typing import Any

import numpy as np

from gbdt._tree import Grower
from gbdt.data.table import Doubles
from gbdt.kernels.layout import Layout
from gbdt.kernels.sampling import uniform
from gbdt.kernels.team import Team, current_team
from gbdt.losses import Leaves
from gbdt.model.predict import add_tree
from gbdt.model.trees import Tree
from gbdt.training.objectives import Objective
from gbdt.training.plan import TreeLimits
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
        plan: Any,
    ) -> None:
        self.sample, self.raw, self.objective = sample, raw, objective
        self.limits, self.plan = limits, plan
        self.team = current_team()
        is_small = sample.n_rows * layout.cells_per_row < SMALL_TREE_WORK
        if is_small and objective.n_outputs > 1:
            with Team(1):
                self.growers = [Grower(layout, limits) for _ in range(self.team.size)]
        else:
            self.growers, self.team = [Grower(layout, limits)], Team(1)
        self.all_rows = Leaves(sample.n_rows, sample.weight)
        self.grad, self.hess = np.empty_like(raw), np.empty_like(raw)

    def grow_round(self, seed: int) -> list[Tree]:
        objective = self.objective.adapt(self.sample, self.raw, self.all_rows)
        objective.derivatives(self.sample, self.raw, self.grad, self.hess)
        weight = self._draw_rows(seed)
        return self.team.map(
            lambda k, thread: self._grow_tree(self.growers[thread], objective, k, weight, seed + k),
            objective.n_outputs,
        )

    def _draw_rows(self, seed: int) -> Doubles | None:
        weight = self.sample.weight
        if self.plan.subsample == 1:
            return weight
        drawn: Doubles = (uniform(seed, self.sample.n_rows) < self.plan.subsample).astype(float)
        return drawn if weight is None else drawn * weight

    def _grow_tree(
        self, grower: Grower, objective: Objective, output: int, weight: Doubles | None, seed: int
    ) -> Tree:
        grad, raw, leaves = self.grad[output], self.raw[output], grower.leaves
        hess = None if objective.loss.unit_hessian else self.hess[output]
        is_newton = self.plan.criterion == "newton"
        steps = grower.grow(grad, hess if is_newton else None, weight, seed)
        searched = objective.leaf_values(self.sample, self.raw, output, leaves)
        if searched is not None:
            steps = searched
        elif hess is not None and not is_newton:
            steps = self._newton_steps(leaves.sum(grad), leaves.sum(hess))
        values = self.plan.learning_rate * steps
        tree = Tree(*grower.export(values, self.sample.weight_scale), output)
        if self.plan.subsample == 1:
            leaves.add(values, raw)
        else:
            add_tree(tree, self.sample.table, raw)
        return tree

    def _newton_steps(self, grad: Doubles, hess: Doubles) -> Doubles:
        shrunk = np.sign(grad) * np.maximum(np.abs(grad) - self.limits.l1, 0)
        curvature = hess + self.limits.l2
        steps = np.divide(-shrunk, curvature, out=np.zeros_like(grad), where=curvature > 0)
        return np.clip(steps, -self.objective.loss.max_step, self.objective.loss.max_step)
