"""Repeated use gives back what it takes, from Python's allocator and from C's."""

import ctypes
import gc
import os
import sys
import threading

import numpy as np
import pytest
from scipy import sparse

import gbdt

# GBDT_LEAK_ROUNDS=1000 makes each test a thousand fits or a million predictions.
ROUNDS = int(os.environ.get("GBDT_LEAK_ROUNDS", "60"))

rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=(300, 3)), rng.integers(8, size=300)])
Y = X[:, 0] + X[:, 3] % 2


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def bytes_in_use():
    mallinfo2 = getattr(ctypes.CDLL(None), "mallinfo2", None) if sys.platform == "linux" else None
    if mallinfo2 is None:
        pytest.skip("Needs glibc 2.33")
    mallinfo2.restype = MallocInfo
    counts = mallinfo2().counts
    return counts[4] + counts[7]  # Mapped, and allocated from the heap.


def assert_no_leak(work):
    """A leak grows in every stretch. A cache that is filling up leaves some stretch flat."""
    usage, repeats = [], ROUNDS // 4
    for _ in range(5):
        for _ in range(repeats):
            work()
        gc.collect()
        # Python's method cache keeps the names that were looked up, and takes long to fill.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        usage.append([bytes_in_use(), sys.getallocatedblocks(), threading.active_count()])
    n_bytes, n_objects, n_threads = np.diff(usage, axis=0).min(axis=0) / repeats
    assert n_bytes < 200
    assert n_objects < 1
    assert n_threads <= 0


@pytest.mark.parametrize(
    "settings",
    [
        {"y": Y, "categorical_features": [3], "subsample": 0.7, "n_jobs": 2},
        {"y": X[:, 3], "loss": "log_loss", "split_search": "histogram"},
        {"y": Y, "loss": "absolute_error", "X": sparse.csr_array(np.maximum(X, 0))},
        {"y": X[:, 3], "loss": "lambdarank", "group": np.arange(300) // 10},
    ],
)
def test_fitting_and_explaining_leak_nothing(settings):
    assert_no_leak(lambda: gbdt.train(**{"X": X} | settings, n_estimators=2).shap_values(X[:2]))


def test_predicting_leaks_nothing():
    model = gbdt.train(X, Y > 0, loss="log_loss", n_estimators=5, categorical_features=[3])
    row, record = X[:1], {f"x{j}": value for j, value in enumerate(X[0].tolist())}

    def work():
        for _ in range(500):
            model.predict_proba(row)
            model.predict(record)
        model.predict(X)
        model.apply(sparse.csr_array(X))

    assert_no_leak(work)
