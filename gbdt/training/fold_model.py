"""One ensemble in the making, on the rows that its fold does not hold out."""

from functools import partial

import numpy as np

from gbdt.binning.binning import bin_table
from gbdt.binning.layout import Layout
from gbdt.data.table import DenseTable, Doubles, Indices
from gbdt.features.level_scores import N_FOLDS, LevelScore, score_levels, translate
from gbdt.inference.router import Router
from gbdt.learner.leaves import Leaves
from gbdt.model.trees import ALL_OUTPUTS, Tree, Trees
from gbdt.runtime.context import Context
from gbdt.training.boosting import Booster
from gbdt.training.forest import Forest
from gbdt.training.problem import Problem
from gbdt.training.tree_limits import TreeLimits
from gbdt.training.vector_leaves import VectorBooster


class FoldModel:
    """Grows rounds on the rows of positive ``weight``, and keeps `validation_raw` up to date.

    All fold models share ``layout``. Only the scores of the ``scored`` category columns, given
    with their level counts, are its own.
    """

    def __init__(
        self,
        problem: Problem,
        weight: Doubles | None,
        baseline: Doubles,
        layout: Layout,
        scored: dict[int, int],
        limits: TreeLimits,
        context: Context,
    ) -> None:
        dataset, plan, n_jobs = problem.dataset, limits.plan, context.threads.size
        raw_after = partial(problem.starting_raw, dataset, baseline, n_jobs)
        self.context, self.n_columns = context, dataset.table.n_columns
        raw = raw_after(None)
        self.scores: list[LevelScore] = []
        if scored:
            grad, hess = derivatives(problem, weight, raw, context)
            fold = problem.units().inner_folds(dataset, N_FOLDS, plan.random_state)
            self.scores = score_levels(dataset, scored, grad, hess, weight, fold)
            limits = limits.with_derived([score.source for score in self.scores])
        own = [score.by_row for score in self.scores]
        if own:
            table = DenseTable(own, dataset.n_rows)
            layout = bin_table(
                table,
                dataset.rows,
                limits,
                context,
                n_levels={},
                first_position=self.n_columns,
                base=layout,
            )
        booster = VectorBooster if plan.multi_strategy == "multi_output_tree" else Booster
        self.booster = (Forest if plan.ensemble == "forest" else booster)(
            dataset, weight, raw, problem.objective, layout, own, limits, context
        )
        if problem.earlier:
            self.booster.resume(problem.earlier.n_rounds, raw_after)
        self.rounds: list[list[Tree]] = []
        self.router: Router | None = None
        self.validation_raw = self.booster.raw
        if validation := problem.validation:
            own = [score.apply(validation.table) for score in self.scores]
            self.router = Router(validation.table, context.threads, own)
            self.validation_raw = problem.starting_raw(validation, baseline, n_jobs)

    def grow_round(self) -> None:
        self.rounds.append(self.context.communicator.next_round(self.booster))
        if self.router:
            for tree in self.rounds[-1]:
                self.router.add(tree, self.validation_raw)

    def trees(self, kept_rounds: Indices) -> Trees:
        """The trees up to the last kept round. Vector leaves hold 0 for an output past its own."""
        trees = Trees.join(
            [
                tree._replace(vectors=tree.vectors * (number < kept_rounds))
                if tree.output == ALL_OUTPUTS and number >= kept_rounds.min()
                else tree
                for number in range(kept_rounds.max())
                for tree in self.rounds[number]
            ]
        )
        return translate(trees, self.scores, self.n_columns) if self.scores else trees


def derivatives(
    problem: Problem, weight: Doubles | None, raw: Doubles, context: Context
) -> tuple[Doubles, Doubles]:
    dataset, grad, hess = problem.dataset, np.empty_like(raw), np.empty_like(raw)
    objective = problem.objective.adapt(dataset, raw, Leaves(dataset.n_rows, weight, context))
    objective.derivatives(dataset, raw, grad, hess)
    return grad, np.ones_like(raw) if objective.loss.unit_hessian else hess
