"""A random column of each kind that the kernels store or search in a way of its own."""

import numpy as np


def with_gaps(rng, x):
    return np.where(rng.random(len(x)) < rng.uniform(0.02, 0.6), np.nan, x)


def mostly_zero(rng, x):
    return x * (rng.random(len(x)) < rng.uniform(0.01, 0.16))  # Sparse below one in eight.


def skewed_levels(rng, n):
    return np.floor(rng.choice([3, 9, 40, 200]) * rng.random(n) ** 2)


KINDS = {
    "binary": lambda rng, n: rng.random(n) < rng.uniform(0.1, 0.9),
    "few values": lambda rng, n: rng.integers(rng.choice([3, 5, 12, 39, 40, 41]), size=n) - 1,
    "continuous": lambda rng, n: rng.normal(size=n),
    "mostly zero": lambda rng, n: mostly_zero(rng, rng.normal(size=n)),
    "counts": lambda rng, n: mostly_zero(rng, 1 + rng.poisson(1, n)),
    "gappy": lambda rng, n: with_gaps(rng, rng.normal(size=n).round(rng.choice([0, 1, 9]))),
    "gappy zeros": lambda rng, n: np.where(
        mostly_zero(rng, np.ones(n)), with_gaps(rng, rng.normal(size=n)), 0
    ),
    "category": skewed_levels,
    "gappy category": lambda rng, n: with_gaps(rng, skewed_levels(rng, n)),
}
