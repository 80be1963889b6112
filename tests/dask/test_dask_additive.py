"""An additive model on a cluster is the one that a single machine gives."""

import numpy as np
import pytest
from additive_oracle import flats
from numpy.testing import assert_array_equal

import gbdt

dd = pytest.importorskip("dask.dataframe")


def test_a_cluster_gives_the_same_terms(client):
    X, y = flats(400)
    frame = X.assign(y=y, w=np.random.default_rng(0).exponential(size=len(y)))
    options = {"ensemble": "additive", "sample_weight": "w", "n_estimators": 2, "n_folds": 2}
    ours = gbdt.dask.train(client, dd.from_pandas(frame, npartitions=3), "y", **options)
    expected = gbdt.train(frame, "y", **options)
    assert "area & town" in [term.name for term in ours.terms()]
    assert_array_equal(ours.predict(X), expected.predict(X))
    assert_array_equal(ours.leaf_errors, expected.leaf_errors)
