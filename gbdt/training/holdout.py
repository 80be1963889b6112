"""Set training rows aside for validation. Classes are spread evenly, and queries stay whole."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles, Indices
from gbdt.kernels.sampling import uniform
from gbdt.peers.spread import Spread
from gbdt.training.problem import Problem
from gbdt.training.samples import Sample


class Fold(NamedTuple):
    problem: Problem
    held_rows: Indices  # Where its validation rows are in the whole sample.


def hold_out(problem: Problem, n_folds: int, share: float, seed: int) -> list[Fold]:
    """Return folds that each validate on that share of the rows, and never on the same row."""
    sample, spread = problem.sample, problem.sample.spread
    # The deal depends on all rows, so every peer makes all of it and keeps its own part.
    if sample.group is not None:
        query = spread.collect(np.diff(sample.group, prepend=-1) > 0).cumsum() - 1
        dealt = _deal(np.zeros(query[-1] + 1), share, seed)[query]
    elif problem.classes is not None:
        dealt = _deal(spread.collect(sample.y[0]), share, seed)
    else:
        dealt = _deal(np.zeros(sample.total_rows), share, seed)
    fold_of_row = spread.own(dealt)
    folds = []
    for fold in range(n_folds):
        held, kept = np.flatnonzero(fold_of_row == fold), np.flatnonzero(fold_of_row != fold)
        if not 0 < np.count_nonzero(dealt == fold) < len(dealt):
            raise ValueError(
                f"These {sample.total_rows} samples are too few to hold some out for validation. "
                "Pass an eval_set, or set early_stopping=False."
            )
        folds.append(
            Fold(replace(problem, sample=sample.take(kept), validation=sample.take(held)), held)
        )
    return folds


def all_held_out(problem: Problem, folds: list[Fold]) -> Sample:
    """The folds' validation rows, one fold after another."""
    sample = problem.sample.take(np.concatenate([fold.held_rows for fold in folds]))
    spreads = [problem.sample.spread.take(fold.held_rows) for fold in folds]
    return replace(sample, spread=Spread.chain(spreads))


def _deal(strata: Doubles, share: float, seed: int) -> NDArray[np.intp]:
    """Deal each stratum's shuffled rows to folds of that share. A stratum of one row gets -1."""
    order = np.argsort(strata + uniform(seed % 2**63, len(strata)))
    fold = np.empty(len(strata), np.intp)
    fold[order] = (np.arange(len(strata)) + 0.5) * share % 1 / share
    sizes = np.bincount(strata.astype(np.intp))
    return np.where(sizes[strata.astype(np.intp)] > 1, fold, -1)
