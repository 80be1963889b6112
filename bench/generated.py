"""Seeded synthetic problems. Each has two classes and a fixed number of test rows."""

from typing import Any

import numpy as np

from protocol import Split

TEST_ROWS = 20_000


def continuous(
    n_rows: int, n_columns: int = 28, *, noise: bool = False, seed: int = 0
) -> list[Split]:
    """Normal columns with linear effects of fading strength, curves and interactions.

    With `noise`, labels are coin flips: every split is nearly as good as the best, which is the
    worst case for pruning.
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows + TEST_ROWS, n_columns), dtype=np.float32)
    x = X.T
    score = sum(x[j] * (-0.85) ** j for j in range(20))
    score = score + x[0] * x[1] + np.sin(2 * x[2]) + np.abs(x[3]) * x[4] + (x[5] ** 2 - 1) / 2
    return _classify(X, score * (not noise), rng)


def sparse_text(n_rows: int = 50_000, n_columns: int = 50_000, words: int = 60) -> list[Split]:
    """Word counts with Zipf frequencies, in a CSR matrix about 0.1% filled."""
    from scipy import sparse

    rng = np.random.default_rng(0)
    n_rows += TEST_ROWS
    frequency = 1 / np.arange(3, n_columns + 3)
    columns = rng.choice(n_columns, size=n_rows * words, p=frequency / frequency.sum())
    rows = np.repeat(np.arange(n_rows), words)
    ones = np.ones(len(rows), dtype=np.float32)
    X = sparse.csr_matrix((ones, (rows, columns)), shape=(n_rows, n_columns))
    score = X @ (rng.normal(size=n_columns) * (rng.random(n_columns) < 0.2))
    return _classify(X, score - np.median(score), rng)


def categories(n_rows: int = 100_000) -> list[Split]:
    """Twelve unordered columns of 4 to 1,000 unevenly used levels, and four numeric ones."""
    rng = np.random.default_rng(0)
    n_levels = 2 * [4, 12, 30, 100, 250, 1000]
    X = rng.standard_normal((n_rows + TEST_ROWS, len(n_levels) + 4), dtype=np.float32)
    score = X[:, -1] + X[:, -2] * X[:, -3]
    for column, n in enumerate(n_levels):
        codes = rng.choice(n, size=len(X), p=rng.dirichlet(np.ones(n)))
        X[:, column] = codes
        score += rng.normal(scale=0.5, size=n)[codes]
    return _classify(X, score, rng, categorical=tuple(range(len(n_levels))))


def _classify(
    X: Any, log_odds: np.ndarray, rng: np.random.Generator, categorical: tuple[int, ...] = ()
) -> list[Split]:
    y = (log_odds > rng.logistic(size=len(log_odds))).astype(np.int64)
    n = len(y) - TEST_ROWS
    return [Split(X[:n], y[:n], X[n:], y[n:], n_classes=2, categorical=categorical)]
