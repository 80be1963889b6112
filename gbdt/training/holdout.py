"""Set training rows aside for validation. Classes are spread evenly, and queries stay whole."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles, Indices
from gbdt.kernels.sampling import uniform
from gbdt.training.problem import Problem


class Fold(NamedTuple):
    problem: Problem
    held_rows: Indices  # Where its validation rows are in the whole sample.


def hold_out(problem: Problem, n_folds: int, share: float, seed: int) -> list[Fold]:
    """Return folds that each validate on that share of the rows, and never on the same row."""
    sample = problem.sample
    if sample.group is None:
        strata = np.zeros(sample.n_rows) if problem.classes is None else sample.y[0]
        fold_of_row = _deal(strata, share, seed)
    else:
        sizes = np.diff(sample.queries.starts)
        fold_of_row = np.repeat(_deal(np.zeros(len(sizes)), share, seed), sizes)
    folds = []
    for fold in range(n_folds):
        held, kept = np.flatnonzero(fold_of_row == fold), np.flatnonzero(fold_of_row != fold)
        if not (len(held) and len(kept)):
            raise ValueError(
                f"These {sample.n_rows} samples are too few to hold some out for validation. "
                "Pass an eval_set, or set early_stopping=False."
            )
        folds.append(
            Fold(replace(problem, sample=sample.take(kept), validation=sample.take(held)), held)
        )
    return folds


def _deal(strata: Doubles, share: float, seed: int) -> NDArray[np.intp]:
    """Deal each stratum's shuffled rows to folds of that share. A stratum of one row gets -1."""
    order = np.argsort(strata + uniform(seed % 2**63, len(strata)))
    fold = np.empty(len(strata), np.intp)
    fold[order] = (np.arange(len(strata)) + 0.5) * share % 1 / share
    sizes = np.bincount(strata.astype(np.intp))
    return np.where(sizes[strata.astype(np.intp)] > 1, fold, -1)
