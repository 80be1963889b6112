"""Set training rows aside for validation."""

from dataclasses import replace

import numpy as np

from gbdt.kernels.sampling import uniform
from gbdt.training.problem import Problem


def hold_out(problem: Problem, share: float, seed: int) -> Problem:
    """Hold out that share of each class, or of all rows. Every class keeps a training row."""
    sample = problem.sample
    strata = np.zeros(sample.n_rows) if problem.classes is None else sample.y[0]
    order = np.argsort(strata + uniform(seed, sample.n_rows))
    sizes = np.bincount(strata.astype(np.intp))
    # Rounding the running total spreads the remainders over the classes.
    quotas = np.minimum(np.diff(np.ceil(share * sizes.cumsum() - 1e-9), prepend=0), sizes - 1)
    rank = np.arange(sample.n_rows) - np.repeat(sizes.cumsum() - sizes, sizes)
    is_held = np.empty(sample.n_rows, bool)
    is_held[order] = rank < np.repeat(quotas, sizes)
    if not is_held.any():
        raise ValueError(
            f"Early stopping cannot hold out any of these {sample.n_rows} samples. "
            "Pass an eval_set, or set early_stopping=False."
        )
    return replace(
        problem,
        sample=sample.take(np.flatnonzero(~is_held)),
        validation=sample.take(np.flatnonzero(is_held)),
    )
