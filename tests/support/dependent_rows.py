"""Tables whose rows are independent, belong to people, or follow each other in time."""

import numpy as np
from scipy.signal import lfilter


def independent(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6))
    return X, X[:, 0] + 0.7 * X[:, 1] - 0.5 * X[:, 2] * X[:, 3] + rng.logistic(size=n_rows)


def people(n_people, seed=0):
    """Five rows each, with lasting traits and a lasting quirk."""
    X, y = (values.repeat(5, axis=0) for values in independent(n_people, seed))
    noise = np.random.default_rng(seed + 100).normal(size=(len(y), 2))
    return np.c_[X, noise[:, 0]], y + 0.3 * noise[:, 1], np.arange(len(y)) // 5


def series(seed, n_rows=3000):
    rng = np.random.default_rng(seed)
    slow = lfilter([0.2], [1, -0.98], rng.normal(size=(n_rows, 6)), axis=0)
    x, drift = rng.normal(size=n_rows), lfilter([0.25], [1, -0.97], rng.normal(size=n_rows))
    return np.c_[x, slow, np.arange(n_rows)], x + drift + 0.3 * rng.normal(size=n_rows)
