"""Each kind of threaded work gives what one thread does. `tests/sanitize --threads` runs these."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import assert_same_trees
from problems import make_task, paired_table, reviews
from random_columns import KINDS
from scipy import sparse

import gbdt

N_ROWS = 13_000  # Several chunks, and a shard for each thread.
FITS = {
    "exact": ("squared_error", {"max_leaf_nodes": 300, "min_samples_leaf": 2}),
    "histogram": ("log_loss", {"split_search": "histogram", "subsample": 0.6}),
    "rough": ("poisson", {"gradient_precision": "low", "sampling": "gradient", "subsample": 0.3}),
    "refined": ("huber", {"split_search": "refined", "monotonic_cst": {2: 1}}),
    "drawn columns": ("absolute_error", {"max_features": 0.4, "target_statistics": True}),
    "classes": ("three classes", {"early_stopping": True}),
    "vectors": ("three classes", {"multi_strategy": "multi_output_tree"}),
    "ranking": ("lambdarank", {}),
    "forest": ("two targets", {"ensemble": "forest", "max_depth": 6}),
}


def mixed_table():
    rng = np.random.default_rng(0)
    X = np.column_stack([make(rng, N_ROWS) for make in [*KINDS.values()] * 2])
    return X, np.nan_to_num(X[:, :7] / np.nanstd(X[:, :7], axis=0)).sum(axis=1).clip(-6, 6)


def assert_threads_agree(X, **task):
    alone, shared = (gbdt.train(X, **task, n_jobs=n_jobs) for n_jobs in (1, 3))
    assert_same_trees(shared, alone)
    assert_array_equal(shared.predict_raw(X), alone.predict_raw(X))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", FITS)
def test_each_kind_of_fit(name, container):
    (X, signal), (kind, settings) = mixed_table(), FITS[name]
    task = make_task(kind, signal, np.random.default_rng(1)) | settings
    assert_threads_agree(container(X), **task, n_estimators=3, categorical_features=[7, 8])


def test_a_default_fit_with_folds_text_and_pairs():
    (X, y), (texts, signal) = paired_table(0, 1500), reviews(1500)
    assert_threads_agree(X.assign(review=texts), y=y + signal, learning_rate=0.5)


@pytest.mark.parametrize("method", ["predict", "apply", "shap_values"])
def test_callers_share_a_fresh_model(method):
    X, y = mixed_table()
    model = gbdt.train(X, y, n_estimators=20, categorical_features=[7, 8], n_jobs=2)
    batches = [X[:1], X[:10], X[:3000], X[1:2], X[:2000]] * 2
    with ThreadPoolExecutor(4) as callers:
        found = list(callers.map(getattr(model, method), batches))
    for batch, values in zip(batches, found, strict=True):
        assert_array_equal(values, getattr(model, method)(batch))
