"""Boosting with one tree a round, whose leaves hold a value for every output.

The splits are searched on a *sketch*: the sum of the outputs' gradients, each with a random sign.
On average, a split gains as much on the sketch as on all outputs together. The signs change every
round, so that what one tree overlooks the next can see. Leaves step by the true derivatives.
"""

from functools import cached_property

import numpy as np

from gbdt.binning.layout import Layout
from gbdt.fit.boosting import Booster
from gbdt.learner.sketch import project
from gbdt.losses.objectives import Objective
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.rows import Rows
from gbdt.trees import ALL_OUTPUTS, Tree


class VectorBooster(Booster):
    def _shares_one_tree(self, layout: Layout) -> bool:
        return True

    def grow_round(self) -> list[Tree]:
        this, grower, hess = self._start_round(), self.growers[0], self._varying_hess
        sketch = self._sketch(self._direction(this.objective, this.seed), hess)
        grower.significance = self.settings.min_split_significance * self.unexplained.mean()
        self._search(grower, *sketch, this.weight, this.seed)
        line_searches = [
            this.objective.leaf_values(self.dataset, self.raw, output, grower.leaves)
            for output in range(len(self.raw))
        ]
        numbered = Tree(*grower.export(self.dataset.weight_scale), ALL_OUTPUTS)
        self._place_other_rows(this, numbered, 0)
        if line_searches[0] is None:
            steps = grower.newton_steps(self.grad, hess, self._step_weight(this))
        else:
            steps = np.array(line_searches, np.float64)
        steps *= self.settings.learning_rate
        grower.leaves.add(steps, self.raw)
        self.n_rounds += 1
        return [with_vectors(numbered, steps)]

    def _direction(self, objective: Objective, seed: int) -> Doubles:
        """What each output's gradient is multiplied by."""
        draws = Rows(objective.n_outputs).uniform(seed + 1)
        if objective.link == "softmax":  # Its gradients sum to 0, so equal signs would cancel.
            return np.where(draws > np.median(draws), 1.0, -1.0)
        # No target may drown the others by its units.
        sizes = np.array([self.all_rows.sum(np.abs(grad))[0] for grad in self.grad])
        factors: Doubles = np.divide(sizes.max(), sizes, out=np.zeros_like(sizes), where=sizes > 0)
        factors[draws < 0.5] *= -1
        return factors

    def _sketch(self, direction: Doubles, hess: Doubles | None) -> tuple[Doubles, Doubles | None]:
        (grad_sum, hess_sum), threads = self._sketched, self.context.threads
        project(direction, self.grad, grad_sum, threads)
        if hess is None:
            return grad_sum, None
        project(np.ones_like(direction), hess, hess_sum, threads)
        return grad_sum, hess_sum

    @cached_property
    def _sketched(self) -> Doubles:
        return np.empty((2, self.dataset.n_rows))


def with_vectors(numbered: Tree, steps: Doubles) -> Tree:
    """Replace each leaf's number by that column of ``steps``. Vectors go in the nodes' order."""
    nodes = numbered.nodes
    is_leaf = nodes["column"] < 0
    vectors = steps.T.take(nodes["value"][is_leaf].astype(np.intp), axis=0)
    nodes["left"][is_leaf], nodes["value"] = np.arange(len(vectors)), 0
    return Tree(nodes, numbered.levels, ALL_OUTPUTS, vectors)
