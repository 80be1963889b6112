"""One ensemble in the making, on the rows that its fold does not hold out."""

from functools import partial

from gbdt.fit.additive import AdditiveBooster
from gbdt.fit.boosting import Booster
from gbdt.fit.forest import Forest
from gbdt.fit.learned.level_scores import look_up, translate
from gbdt.fit.prepared import Fold, Prepared
from gbdt.fit.problem import derive
from gbdt.fit.settings import Settings
from gbdt.fit.vector_leaves import VectorBooster
from gbdt.learner.router import Router
from gbdt.runtime.arrays import Floats, Indices
from gbdt.runtime.context import Context
from gbdt.trees import ALL_OUTPUTS, Tree, Trees


class FoldModel:
    """Grows rounds, and keeps `validation_raw` up to date."""

    def __init__(
        self, prepared: Prepared, fold: Fold, settings: Settings, context: Context
    ) -> None:
        problem, baseline, n_jobs = prepared.problem, prepared.baseline, context.threads.size
        raw_after = partial(problem.starting_raw, problem.dataset, baseline, n_jobs)
        self.fold, self.context, self.n_columns = fold, context, problem.schema.n_encoded
        kind = VectorBooster if settings.multi_strategy == "multi_output_tree" else Booster
        kind = {"forest": Forest, "additive": AdditiveBooster}.get(settings.ensemble, kind)
        self.booster = kind(prepared, fold, raw_after(None), settings, context)
        if problem.earlier:
            self.booster.resume(problem.earlier.n_rounds, raw_after)
        self.rounds: list[list[Tree]] = []
        self.router: Router | None = None
        self.validation_raw = self.booster.raw
        if validation := problem.validation:
            functions = [f for each in prepared.binned.learners for f in each.functions]
            own = [column for function in functions for column in derive(function, validation)]
            own += [look_up(column, validation.table) for column in fold.learned[len(own) :]]
            self.router = Router(validation.table, context.threads, own)
            self.validation_raw = problem.starting_raw(validation, baseline, n_jobs)

    def grow_round(self) -> None:
        self.rounds.append(self.context.communicator.next_round(self.booster))
        if self.router:
            for tree in self.rounds[-1]:
                self.router.add(tree, self.validation_raw)

    @property
    def saved_columns(self) -> list[Floats]:
        """This fold's values of the learned columns that `trees` read."""
        return [column.by_row for column in self.fold.learned if column.by_level is None]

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
        return translate(trees, self.fold.learned, self.n_columns)
