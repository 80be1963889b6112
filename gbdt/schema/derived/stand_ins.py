"""Synthetic rows that summarise a table: its columns' quantiles, in an order that correlates alike.

This is Iman and Conover's method. Which values share a row depends on the table only through its
rank correlations, so no row of it is kept.
"""

from statistics import NormalDist

import numpy as np

from gbdt.runtime.arrays import Doubles, Floats, Indices, dots
from gbdt.runtime.draws import uniform

N_STAND_INS = 128
MIDDLES = (np.arange(N_STAND_INS) + 0.5) / N_STAND_INS
NORMAL = np.array([round(NormalDist().inv_cdf(p) * 256) / 256 for p in MIDDLES])  # Sums are exact.


def make_stand_ins(columns: list[Floats]) -> dict[int, Doubles]:
    """`N_STAND_INS` values for each column. Missing ones rank last."""
    n_rows, quantiles, scores = len(columns[0]), [], []
    for column in columns:
        _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranks = (2 * counts.cumsum() - counts) * N_STAND_INS // (2 * n_rows)
        scores.append(NORMAL[ranks][which])
        chosen = np.sort(column)[(MIDDLES * n_rows).astype(np.intp)]
        quantiles.append(chosen.astype(np.float64).clip(-1e308, 1e308))
    totals = np.sum(scores, axis=1)
    covariance = dots(np.array(scores), np.array(scores)) - np.outer(totals, totals) / n_rows
    ranked = _correlated(covariance).argsort(kind="stable").argsort()
    return {j: values[ranked[j]] for j, values in enumerate(quantiles)}


def shuffled_ranks(seed: int, size: int = N_STAND_INS) -> Indices:
    return uniform(seed, size).argsort(kind="stable")


def _correlated(covariance: Doubles) -> Doubles:
    """Normal scores with that covariance, by a Cholesky factor that no CPU rounds differently."""
    noise = np.array([NORMAL[shuffled_ranks(j)] for j in range(len(covariance))])
    scores, left = np.zeros(noise.shape), covariance + np.eye(len(covariance))
    for k, row in enumerate(noise):
        row /= np.sqrt(np.square(row).sum())
        later = noise[k + 1 : N_STAND_INS // 2]  # So few rows leave no room for more right angles.
        later -= np.outer((later * row).sum(axis=1), row)
        factor = left[k] / np.sqrt(left[k, k])
        scores += np.outer(factor, row)
        left -= np.outer(factor, factor)
    return scores
