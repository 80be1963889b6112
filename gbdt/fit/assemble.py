"""Make one ordinary model of a run's fold models."""

from typing import Any

import numpy as np

from gbdt.fit.continuation import after_earlier
from gbdt.fit.pruning import prune_derived, prune_levels
from gbdt.fit.run import Run
from gbdt.model.model import Model
from gbdt.runtime.arrays import Indices
from gbdt.trees import ALL_OUTPUTS, Trees


def assemble(
    run: Run, kept_rounds: Indices, history: dict[str, list[float]], **members: Any
) -> Model:
    """The mean of the fold models, each cut at ``kept_rounds``. ``members`` go to `Model`."""
    problem, objective = run.prepared.problem, run.prepared.problem.objective
    trees, sizes = _average(run.trees(kept_rounds), kept_rounds, objective.link == "softmax")
    rounds: dict[str, Any] = {
        "trees": trees,
        "trees_per_round": sizes,
        "n_averaged_rounds": len(sizes) if run.settings.ensemble == "forest" else 0,
        "history": history,
    }
    rounds = after_earlier(problem.earlier, **rounds) if problem.earlier else rounds
    schema, trees = prune_levels(
        run.prepared.binned.schema, rounds["trees"], run.prepared.level_counts
    )
    schema, rounds["trees"] = prune_derived(schema, trees)
    return Model(
        **rounds,
        **members,
        schema=schema,
        baseline=run.prepared.baseline,
        link=objective.link,
        classes=np.arange(objective.n_outputs) if objective.is_multilabel else problem.classes,
        needs_offset=problem.dataset.offset is not None,
    )


def _average(
    forests: list[Trees], kept_rounds: Indices, is_softmax: bool
) -> tuple[Trees, list[int]]:
    """The mean of the forests, round by round; and each round's size."""
    n_models, n_rounds = len(forests), int(kept_rounds.max())
    if not n_rounds:
        return Trees.join([]), []
    trees = Trees.chain(forests)
    trees.scale(1 / n_models)
    if n_models > 1 and is_softmax:
        trees.round_vectors()  # Folds differ from each other by far more than this loses.
    by_round = np.arange(len(trees)).reshape(n_models, n_rounds, -1).swapaxes(0, 1)
    ends = n_rounds if ALL_OUTPUTS in trees.outputs else kept_rounds
    is_kept = np.broadcast_to(np.arange(n_rounds)[:, None, None] < ends, by_round.shape)
    return trees.take(by_round[is_kept]), is_kept.sum(axis=(1, 2)).tolist()
