"""Boosting: each round fits a tree for each output to the loss's derivatives."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gbdt._tree import Grower
from gbdt.binning.layout import Layout
from gbdt.fit.prepared import Fold, Prepared
from gbdt.fit.sampling import GradientSampler, UniformSampler
from gbdt.fit.settings import Settings
from gbdt.learner.leaves import Leaves
from gbdt.learner.router import Router
from gbdt.losses.objectives import Objective
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.context import Context
from gbdt.runtime.rows import in_pieces
from gbdt.trees import Tree

# Below this many cells to fill, threads do better with an output each than by sharing a tree.
SMALL_TREE_WORK = 1e6
ROUNDS_PER_NOISE_CHECK = 8


class Round(NamedTuple):
    """What the trees of one round share."""

    objective: Objective
    raw: Doubles  # Where the derivatives were taken.
    weight: Doubles | None  # 0 for the rows that were not drawn.
    seed: int


class Booster:
    """Grows trees on a fold's training rows, and keeps ``raw`` up to date for all rows."""

    def __init__(
        self, prepared: Prepared, fold: Fold, raw: Doubles, settings: Settings, context: Context
    ) -> None:
        problem, (weight, learned, layout) = prepared.problem, fold
        dataset, objective = problem.dataset, problem.objective
        self.dataset, self.weight, self.raw, self.settings = dataset, weight, raw, settings
        self.objective, self.context = objective.with_threads(context.threads), context
        self.n_rounds = 0
        self.first_residuals = self.unexplained = np.ones(len(objective.targets(dataset)))
        self.all_rows = Leaves(dataset.n_rows, weight, context)
        self.grad, self.hess = np.empty_like(raw), np.empty_like(raw)
        self.sampler, self.sure_rows = self._make_sampler(), prepared.binned.sure_rows
        self.by_gradient = isinstance(self.sampler, GradientSampler)
        # The threads go either to the growers, one each, or all to a single grower.
        n_at_once = 1 if self._shares_one_tree(layout) else context.threads.size
        self.threads, teams = context.share_out(n_at_once)
        n_growers = len(prepared.by_fold) * self.threads.size
        spec = settings.tree_spec(problem, learned, n_growers)
        self.growers = [Grower(layout, spec, team) for team in teams[: self.threads.size]]
        own = [column.by_row for column in learned]
        self.routers = [
            Router(dataset.table, t.threads, own, layout) for t in teams[: self.threads.size]
        ]

    @property
    def _varying_hess(self) -> Doubles | None:
        """None if all are 1, as kernels take that."""
        return None if self.objective.loss.unit_hessian else self.hess

    def _make_sampler(self) -> UniformSampler | None:
        if self.settings.subsample >= 1:
            return None
        kind = GradientSampler if self.settings.sampling == "gradient" else UniformSampler
        return kind(self.dataset.rows, self.weight, self.settings.subsample, self.context.threads)

    def _shares_one_tree(self, layout: Layout) -> bool:
        is_small = self.dataset.n_rows * layout.cells_per_row < SMALL_TREE_WORK
        return self.objective.n_outputs == 1 or not is_small

    def resume(self, n_rounds: int, raw_after: Callable[[int], Doubles]) -> None:
        """Go on as if this booster had grown the rounds that are in ``raw`` already."""
        if self.settings.min_split_significance:  # Repeat the first noise check, and the last.
            for checked in sorted({0, n_rounds - n_rounds % ROUNDS_PER_NOISE_CHECK}):
                self.n_rounds = checked
                self._derive(raw_after(checked))
        self.n_rounds = n_rounds

    def grow_round(self) -> list[Tree]:
        trees = self.threads.map(partial(self._boost, self._start_round()), len(self.raw))
        self.n_rounds += 1
        return trees

    def add_round(self, trees: list[Tree]) -> None:
        """Take these trees in place of growing them."""
        self._derive(self.raw)
        for tree in trees:
            self.routers[0].add(tree, self.raw)
        self.n_rounds += 1

    def _start_round(self) -> Round:
        objective, seed = self._derive(self.raw), self._seed(self.n_rounds)
        return Round(objective, self.raw, self._draw(seed), seed)

    def _derive(self, raw: Doubles) -> Objective:
        """Fill `grad` and `hess`, and return this round's objective."""
        objective = self.objective.adapt(self.dataset, raw, self.all_rows)
        objective.derivatives(self.dataset, raw, self.grad, self.hess)
        if self.settings.min_split_significance and self.n_rounds % ROUNDS_PER_NOISE_CHECK == 0:
            self._check_noise()
        return objective

    def _check_noise(self) -> None:
        """The more of the target the trees explain, the less of the rest is likely to be noise."""
        by_target = np.split(self.grad, len(self.unexplained))
        residuals = np.array([self._sum_magnitudes(grads) for grads in by_target])
        if self.n_rounds == 0:
            self.first_residuals = np.where(residuals > 0, residuals, 1)
        self.unexplained = np.minimum(residuals / self.first_residuals, 1) ** 2

    def _sum_magnitudes(self, grads: Doubles) -> float:
        # The last round's draw is spent, so its memory can serve.
        sizes = self.sampler.drawn if self.sampler else np.empty(grads.shape[1])

        def add_up(rows: slice) -> None:
            np.abs(grads[:, rows]).sum(axis=0, out=sizes[rows])

        in_pieces(self.context.threads, len(sizes), add_up)
        return float(self.all_rows.sum(sizes)[0])

    def _seed(self, round_number: int) -> int:
        """Leaves room to add the output, and depends on nothing but the round."""
        seed: int = self.settings.random_state * 2**44 + round_number * 2**20
        return seed % (2**63 - 25)

    def _draw(self, seed: int) -> Doubles | None:
        """Return the rows' weights in one round."""
        if not self.sampler:
            return self.weight
        drawn, sure = self.sampler.draw(seed, self.grad, self._varying_hess), self.sure_rows
        if sure is not None:
            drawn[sure] = 1 if self.weight is None else self.weight[sure]
        return drawn

    def _boost(self, this: Round, output: int, thread: int) -> Tree:
        tree, grower = self._grow_tree(this, output, thread), self.growers[thread]
        grower.leaves.add(grower.values, self.raw[output])
        return tree

    def _grow_tree(self, this: Round, output: int, thread: int) -> Tree:
        """Find the splits, put every row in its leaf, and then set the leaves' values."""
        grower, grad = self.growers[thread], self.grad[output]
        hess = None if self._varying_hess is None else self.hess[output]
        unexplained = self.unexplained[output % len(self.unexplained)]
        grower.significance = self.settings.min_split_significance * unexplained
        self._search(grower, grad, hess, this.weight, this.seed + output)
        line_search = this.objective.leaf_values(self.dataset, this.raw, output, grower.leaves)
        tree = Tree(*grower.export(self.dataset.weight_scale), output)
        self._place_other_rows(this, tree, thread)
        if line_search is not None:
            grower.set_values(line_search)
        elif not self._search_gave_steps(grower):
            grower.set_values(grower.newton_steps(grad, hess, self._step_weight(this)))
        grower.values *= self.settings.learning_rate
        grower.write_values(tree.nodes)
        return tree

    def _place_other_rows(self, this: Round, numbered: Tree, thread: int) -> None:
        """Put the rows that the tree was not grown on in its leaves."""
        if this.weight is not self.dataset.weight:
            self.routers[thread].place(numbered, self.growers[thread].leaves)

    def _draws_masks(self) -> bool:
        """Whether every row that `_draw` gives a weight gets 1."""
        return self.dataset.weight is None and not self.by_gradient

    def _search(
        self, grower: Grower, grad: Doubles, hess: Doubles | None, weight: Doubles | None, seed: int
    ) -> None:
        searched_hess = hess if self.settings.criterion == "newton" else None
        grower.grow(grad, searched_hess, weight, seed, self._draws_masks())

    def _search_gave_steps(self, grower: Grower) -> bool:
        """Whether the search saw the true derivatives, so that its values are Newton's steps."""
        saw_hess = self._varying_hess is None or self.settings.criterion == "newton"
        return saw_hess and not (self.by_gradient or grower.was_rounded)

    def _step_weight(self, this: Round) -> Doubles | None:
        """A sample that is drawn by gradient chooses only the splits. All rows set the steps."""
        return self.weight if self.by_gradient else this.weight
