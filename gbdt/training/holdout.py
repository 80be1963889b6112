"""Set training rows aside for validation."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles
from gbdt.kernels.sampling import uniform
from gbdt.training.problem import Problem


def hold_out(problem: Problem, share: float, seed: int) -> Problem:
    """Hold out that share of each class, of the queries, or of all rows."""
    sample = problem.sample
    if sample.group is None:
        strata = np.zeros(sample.n_rows) if problem.classes is None else sample.y[0]
        is_held = _choose(strata, share, seed)
    else:
        sizes = np.diff(sample.queries.starts)
        is_held = np.repeat(_choose(np.zeros(len(sizes)), share, seed), sizes)
    if not is_held.any():
        raise ValueError(
            f"None of these {sample.n_rows} samples can be held out for validation. "
            "Pass an eval_set, or set early_stopping=False."
        )
    return replace(
        problem,
        sample=sample.take(np.flatnonzero(~is_held)),
        validation=sample.take(np.flatnonzero(is_held)),
    )


def _choose(strata: Doubles, share: float, seed: int) -> NDArray[np.bool_]:
    """Pick that share of each stratum at random, but never all of one."""
    order = np.argsort(strata + uniform(seed, len(strata)))
    sizes = np.bincount(strata.astype(np.intp))
    # Rounding the running total spreads the remainders over the strata.
    quotas = np.minimum(np.diff(np.ceil(share * sizes.cumsum() - 1e-9), prepend=0), sizes - 1)
    rank = np.arange(len(strata)) - np.repeat(sizes.cumsum() - sizes, sizes)
    is_chosen = np.empty(len(strata), bool)
    is_chosen[order] = rank < np.repeat(quotas, sizes)
    return is_chosen
