"""A target to suit each loss, and probes of a fitted model."""

from functools import cache

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

import gbdt
from gbdt.losses import BY_NAME

KINDS = [*BY_NAME, "three classes", "three quantiles", "two targets", "two labels"]
FOREST_KINDS = [
    kind
    for kind in KINDS
    if kind not in ("poisson", "gamma", "tweedie", "exponential", "lambdarank")
    and kind not in ("cox", "aft", "cross_entropy", "two labels")
]


def make_task(kind, signal, rng):
    """Return the arguments of `gbdt.train`, other than X, for a noisy function of ``signal``."""
    y = signal + rng.normal(size=len(signal))
    match kind:
        case "poisson" | "tweedie":
            return {"loss": kind, "y": rng.poisson(np.exp(y / 3))}
        case "gamma":
            return {"loss": kind, "y": np.exp(y / 3)}
        case "log_loss" | "exponential":
            return {"loss": kind, "y": np.where(y > np.median(y), "yes", "no")}
        case "three classes":
            return {"loss": "log_loss", "y": np.digitize(y, np.quantile(y, [0.3, 0.7]))}
        case "lambdarank":
            group = rng.integers(len(y) // 10, size=len(y))
            return {"loss": kind, "y": np.digitize(y, [0, 1, 2]), "group": group}
        case "quantile":
            return {"loss": kind, "y": y, "quantile": 0.8}
        case "three quantiles":
            return {"loss": "quantile", "y": y, "quantile": [0.1, 0.5, 0.9]}
        case "cox" | "aft":
            time = np.exp(y / 3 if kind == "aft" else -y / 3)
            return {"loss": kind, "y": np.column_stack([time, rng.random(len(y)) < 0.7])}
        case "cross_entropy":
            return {"loss": kind, "y": 1 / (1 + np.exp(-y))}
        case "two labels":
            return {"loss": "log_loss", "y": np.column_stack([y > np.median(y), signal > 0])}
        case "two targets":
            return {"y": np.column_stack([y, signal**2])}
    return {"loss": kind, "y": y}


def steps_along(model, X, column):
    """How each row's raw prediction changes as one column crosses each of its thresholds."""
    nodes = model.trees.nodes
    grid = np.unique(np.append(nodes["threshold"][nodes["column"] == column], np.inf))
    probes = np.repeat(X, len(grid), axis=0)
    probes[:, column] = np.tile(grid, len(X))
    offset = np.zeros((len(probes), model.n_outputs)) if model.needs_offset else None
    return np.diff(model.predict_raw(probes, offset=offset).reshape(len(X), len(grid), -1), axis=1)


def branch_columns(model):
    """Yield the set of columns on the way to each leaf."""
    for nodes in np.split(model.trees.nodes, model.trees.starts[1:-1]):
        above = {0: set()}
        for index, (column, left) in enumerate(nodes[["column", "left"]].tolist()):
            if column < 0:
                yield above[index]
            else:
                above[left] = above[left + 1] = above[index] | {column}


def assert_same_after_loading(model, other):
    """A file keeps every field of a node but ``first_level``, where that has no meaning."""
    for field in set(model.trees.nodes.dtype.names) - {"first_level"}:
        assert_array_equal(model.trees.nodes[field], other.trees.nodes[field], field)
    assert_array_equal(model.trees.levels, other.trees.levels)
    assert_array_equal(model.baseline, other.baseline)


def reviews(n_rows, seed=0):
    """Documents of 5 to 24 words, and the sum of their words' effects, with a variance of 4."""
    rng = np.random.default_rng(seed)
    frequency = 1 / np.arange(5, 305)
    effect = rng.normal(size=300) * (rng.random(300) < 0.3)
    drawn = rng.choice(300, (n_rows, 24), p=frequency / frequency.sum())
    words = [row[:n] for row, n in zip(drawn, rng.integers(5, 25, n_rows), strict=True)]
    signal = np.array([effect[np.unique(row)].sum() for row in words])
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    return np.array(texts, object), 2 * (signal - signal.mean()) / signal.std()


def paired_table(seed, n=3000):
    """A ratio, a slant, an integer id, and two categories that only act together."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(99)
    a, b = rng.integers(12, size=(2, n))
    shop = rng.integers(150, size=n)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["u", "v", "w"])
    X = X.assign(top=rng.lognormal(size=n), bottom=rng.lognormal(size=n), shop=shop * 7 + 1000)
    X = X.assign(a=[f"a{k}" for k in a], b=[f"b{k}" for k in b])
    y = 2 * np.sin(X.u + X.v - X.w) + 2 * (X.top > 2 * X.bottom) + 2 * (X.u + X.v - X.w)
    y += effects.normal(size=150)[shop] + 1.5 * effects.normal(size=(12, 12))[a, b]
    return X, y.to_numpy() + 0.2 * rng.normal(size=n)


@cache
def paired_model():
    return gbdt.train(*paired_table(0), n_folds=1, learning_rate=0.25, n_jobs=1)
