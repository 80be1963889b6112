"""One round of boosting: a tree for each output, fitted to the loss's derivatives."""

from typing import Any

import numpy as np

from gbdt._tree import Grower
from gbdt.data.table import Doubles
from gbdt.kernels.histogram import Layout
from gbdt.kernels.sampling import uniform
from gbdt.losses import Leaves
from gbdt.model.predict import add_tree
from gbdt.model.trees import Tree
from gbdt.training.objectives import Objective
from gbdt.training.plan import TreeLimits
from gbdt.training.samples import Sample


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
        self.grower = Grower(layout, limits)
        self.all_rows = Leaves(sample.n_rows, sample.weight)
        self.grad, self.hess = np.empty_like(raw), np.empty_like(raw)

    def grow_round(self, seed: int) -> list[Tree]:
        objective = self.objective.adapt(self.sample, self.raw, self.all_rows)
        objective.derivatives(self.sample, self.raw, self.grad, self.hess)
        weight = self._draw_rows(seed)
        return [
            self._grow_tree(objective, output, weight, seed + output)
            for output in range(objective.n_outputs)
        ]

    def _draw_rows(self, seed: int) -> Doubles | None:
        weight = self.sample.weight
        if self.plan.subsample == 1:
            return weight
        drawn: Doubles = (uniform(seed, self.sample.n_rows) < self.plan.subsample).astype(float)
        return drawn if weight is None else drawn * weight

    def _grow_tree(
        self, objective: Objective, output: int, weight: Doubles | None, seed: int
    ) -> Tree:
        grad, raw, leaves = self.grad[output], self.raw[output], self.grower.leaves
        hess = None if objective.loss.unit_hessian else self.hess[output]
        is_newton = self.plan.criterion == "newton"
        steps = self.grower.grow(grad, hess if is_newton else None, weight, seed)
        searched = objective.leaf_values(self.sample, self.raw, output, leaves)
        if searched is not None:
            steps = searched
        elif hess is not None and not is_newton:
            steps = self._newton_steps(leaves.sum(grad), leaves.sum(hess))
        values = self.plan.learning_rate * steps
        tree = Tree(*self.grower.export(values, self.sample.weight_scale), output)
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
