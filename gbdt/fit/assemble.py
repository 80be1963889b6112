"""Make one ordinary model of the fold models of one run, or of several."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gbdt.fit.continuation import after_earlier
from gbdt.fit.gates import Gate
from gbdt.fit.prepared import Prepared
from gbdt.fit.pruning import prune_derived, prune_levels
from gbdt.fit.run import Run
from gbdt.model.model import Model
from gbdt.runtime.arrays import Indices
from gbdt.schema.schema import Schema
from gbdt.trees import ALL_OUTPUTS, Trees


class Rounds(NamedTuple):
    """Trees that add up, and the round of each, from 0."""

    trees: Trees
    numbers: Indices

    def where(self, is_kept: Any) -> "Rounds":
        return Rounds(self.trees.take(np.flatnonzero(is_kept)), self.numbers[is_kept])

    def behind(self, gate: Gate, *, for_known: bool) -> "Rounds":
        return self._replace(trees=gate.guard(self.trees, for_known=for_known))


class Member(NamedTuple):
    """A run's part in a model: the mean of its fold models, cut at ``kept_rounds``."""

    run: Run
    kept_rounds: Indices  # For each output, or one for all.
    weight: float = 1.0

    def rounds(self) -> Rounds:
        n_rounds = int(self.kept_rounds.max())
        forests = self.run.trees(self.kept_rounds)
        trees = Trees.chain(forests)
        trees.scale(self.weight / len(forests))
        if len(forests) > 1 and self.run.prepared.problem.objective.link == "softmax":
            trees.round_vectors()  # Folds differ from each other by far more than this loses.
        per_round = len(forests[0]) // max(n_rounds, 1)
        rounds = Rounds(trees, np.tile(np.arange(n_rounds).repeat(per_round), len(forests)))
        if len(self.kept_rounds) == 1 or ALL_OUTPUTS in trees.outputs:
            return rounds
        return rounds.where(rounds.numbers < self.kept_rounds[trees.outputs])


def assemble(
    prepared: Prepared,
    parts: Sequence[Rounds],
    schema: Schema,
    is_forest: bool,
    history: dict[str, list[float]],
    **members: Any,
) -> Model:
    """The sum of the ``parts``, round by round. ``members`` go to `Model`."""
    problem = prepared.problem
    numbers = np.concatenate([part.numbers for part in parts])
    trees = Trees.chain([part.trees for part in parts]).take(numbers.argsort(kind="stable"))
    sizes = np.bincount(numbers).tolist()
    rounds: dict[str, Any] = {
        "trees": trees,
        "trees_per_round": sizes,
        "n_averaged_rounds": len(sizes) * is_forest,
        "history": history,
    }
    rounds = after_earlier(problem.earlier, **rounds) if problem.earlier else rounds
    return make_model(prepared, schema, **rounds, **members)


def make_model(prepared: Prepared, schema: Schema, trees: Trees, **members: Any) -> Model:
    problem, objective = prepared.problem, prepared.problem.objective
    schema, trees = prune_derived(*prune_levels(schema, trees, prepared.level_counts))
    return Model(
        **members,
        trees=trees,
        schema=schema,
        link=objective.link,
        classes=np.arange(objective.n_outputs) if objective.is_multilabel else problem.classes,
        needs_offset=problem.dataset.offset is not None,
    )
