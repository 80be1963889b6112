"""One ensemble in the making, on the rows that its fold does not hold out."""

from functools import partial

import numpy as np

from gbdt.auto.plan import Plan
from gbdt.binning.binning import bin_table
from gbdt.fit.boosting import Booster
from gbdt.fit.forest import Forest
from gbdt.fit.learned.level_scores import N_FOLDS, LevelScore, score_levels, translate
from gbdt.fit.problem import Problem
from gbdt.fit.shared_bins import SharedBins
from gbdt.fit.vector_leaves import VectorBooster
from gbdt.learner.router import Router
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.context import Context
from gbdt.table.table import DenseTable
from gbdt.trees import ALL_OUTPUTS, Tree, Trees


class FoldModel:
    """Grows rounds on the rows of positive ``weight``, and keeps `validation_raw` up to date.

    All fold models share ``bins``. Only the target statistics are its own.
    """

    def __init__(
        self,
        problem: Problem,
        weight: Doubles | None,
        baseline: Doubles,
        bins: SharedBins,
        context: Context,
    ) -> None:
        layout, limits, scored = bins
        dataset, plan, n_jobs = problem.dataset, limits.plan, context.threads.size
        raw_after = partial(problem.starting_raw, dataset, baseline, n_jobs)
        self.context, self.n_columns = context, dataset.table.n_columns
        raw = raw_after(None)
        self.scores: list[LevelScore] = []
        if scored:
            grad, hess = problem.derivatives(weight, raw, context)
            fold = problem.units().inner_folds(dataset, N_FOLDS, plan.random_state)
            self.scores = score_levels(dataset, scored, grad, hess, weight, fold)
            limits = limits.with_derived([score.source for score in self.scores])
        own = [score.by_row for score in self.scores]
        if own:
            table, rows, first = DenseTable(own, dataset.n_rows), dataset.rows, self.n_columns
            layout = bin_table(
                table, rows, limits, context, n_levels={}, first_position=first, base=layout
            )
        self.booster = _booster_type(plan)(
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


def _booster_type(plan: Plan) -> type[Booster]:
    if plan.ensemble == "forest":
        return Forest
    return VectorBooster if plan.multi_strategy == "multi_output_tree" else Booster


def average_trees(
    models: list[FoldModel], kept_rounds: Indices, stretch: float, is_softmax: bool
) -> tuple[Trees, list[int]]:
    """The mean of the fold models times ``stretch``, round by round; and each round's size."""
    n_models, n_rounds = len(models), int(kept_rounds.max())
    if not (n_models and n_rounds):
        return Trees.join([]), []
    trees = Trees.chain([model.trees(kept_rounds) for model in models])
    trees.scale(1 / n_models * stretch)
    if n_models > 1 and is_softmax:
        trees.round_vectors()  # Folds differ from each other by far more than this loses.
    by_round = np.arange(len(trees)).reshape(n_models, n_rounds, -1).swapaxes(0, 1)
    ends = n_rounds if ALL_OUTPUTS in trees.outputs else kept_rounds
    is_kept = np.broadcast_to(np.arange(n_rounds)[:, None, None] < ends, by_round.shape)
    return trees.take(by_round[is_kept]), is_kept.sum(axis=(1, 2)).tolist()
