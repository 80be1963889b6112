"""Check that two platforms fit the same models, to the bit.

Run `same_models.py record FILE` on one, and `same_models.py check FILE` on the other.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import gbdt


def make_cases():
    """The arguments of `gbdt.train`, by name. Both platforms use those that the first made."""
    rng, n = np.random.default_rng(0), 1200
    X = rng.normal(size=(n, 6))
    X[:, 4], X[:, 5] = rng.integers(40, size=n), np.where(rng.random(n) < 0.2, np.nan, X[:, 5])
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 4] % 3 + rng.normal(size=n)
    classes = np.digitize(y, np.quantile(y, np.arange(1, 9) / 9))
    words = rng.integers(60, size=(n, 8)) + 5 * classes[:, None]
    texts = np.array([" ".join(f"mot{word}é" for word in row) for row in words], object)
    few = {"X": X, "y": y, "n_estimators": 20, "categorical_features": [4]}
    counts = rng.poisson(np.exp(y / 3))
    return {
        "defaults": {"X": X, "y": y, "categorical_features": [4]},
        "default log loss": {"X": X, "y": y > 1, "loss": "log_loss"},
        "default vector leaves": {"X": X[:400], "y": classes[:400], "loss": "log_loss"},
        "default text": {"X": np.column_stack([texts, X[:, 3]])[:600], "y": y[:600]},
        "exact": few | {"sample_weight": rng.random(n)},
        "low precision": few | {"gradient_precision": "low", "split_search": "refined"},
        "gradient sampling": few | {"sampling": "gradient", "subsample": 0.4},
        "three classes": few | {"y": classes // 3, "loss": "log_loss"},
        "forest": few | {"ensemble": "forest", "n_estimators": 4},
        "monotone": few | {"monotonic_cst": {2: 1}},
        "huber": few | {"loss": "huber"},
        "quantiles": few | {"loss": "quantile", "quantile": [0.1, 0.9]},
        "poisson": few | {"y": counts, "loss": "poisson"},
        "tweedie": few | {"y": counts, "loss": "tweedie", "offset": X[:, 3] / 4},
        "exponential": few | {"y": y > 1, "loss": "exponential"},
        "ranking": few | {"y": classes // 3, "loss": "lambdarank", "group": np.arange(n) // 20},
    }


def outcome(case):
    model = gbdt.train(**case, n_jobs=2)
    raw = model.predict_raw(case["X"], offset=case.get("offset"))
    nodes = model.trees.nodes
    return {field: nodes[field] for field in nodes.dtype.names} | {"predictions": raw}


def check(recorded):
    n_different = 0
    for name, (case, expected) in recorded.items():
        found = outcome(case)
        fields = [f for f in expected if not np.array_equal(found[f], expected[f], equal_nan=True)]
        gap = np.abs(found["predictions"] - expected["predictions"]).max()
        print(f"{name}:", f"{fields} differ, predictions by {gap:.1e}" if fields else "same")
        n_different += bool(fields)
    return n_different


if __name__ == "__main__":
    action, path = sys.argv[1], Path(sys.argv[2])
    if action == "record":
        path.write_bytes(pickle.dumps({k: (c, outcome(c)) for k, c in make_cases().items()}))
    else:
        sys.exit(check(pickle.loads(path.read_bytes())))
