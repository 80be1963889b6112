"""Shift a classifier's baseline, so that its probabilities add up to the classes' counts.

Trees hand a rare class's probability to the rows that they saw it in, which leaves too little for
new rows. Averaging the folds' log odds takes more away.
"""

from dataclasses import replace

import numpy as np

from gbdt.fit.run import Run
from gbdt.learner.leaves import Leaves
from gbdt.losses.links import probabilities
from gbdt.runtime.arrays import Doubles


def baseline_shift(run: Run, held_out: Doubles) -> Doubles:
    """``held_out`` has the out-of-fold raw predictions."""
    problem, held = run.prepared.problem, run.scoreboard.dataset
    objective, dataset = problem.objective, problem.dataset
    counts = np.bincount(held.y[0].astype(np.intp), minlength=max(objective.n_outputs, 2))
    # A class without held-out rows cannot be judged, and a few heavy rows must not judge for all.
    is_heavy = held.row_weights() > run.scoreboard.judged.row_weights()
    communicator = held.rows.communicator
    if not communicator.sum(counts).all() or communicator.max(is_heavy.any()):
        return np.zeros(objective.n_outputs)
    shift = objective.baseline(
        replace(held, offset=held_out), held_out, Leaves(held.n_rows, held.weight, run.context)
    )

    def shares(raw: Doubles) -> Doubles:
        return np.array([*map(dataset.mean, probabilities(objective.link, raw.T).T)])

    if len(raws := run.training_raws()) > 1:
        lost = np.log(np.mean([*map(shares, raws)], axis=0) / shares(np.mean(raws, axis=0)))
        shift += lost if objective.n_outputs > 1 else lost[1] - lost[0]
    return shift
