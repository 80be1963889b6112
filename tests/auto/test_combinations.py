"""What must hold for any combination of features, on combinations drawn at random."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import (
    FOREST_KINDS,
    KINDS,
    assert_same_after_loading,
    branch_columns,
    make_task,
    steps_along,
)
from scipy import sparse

import gbdt

OPTIONS = [
    {"split_search": "histogram", "max_bins": 16},
    {"criterion": "gradient"},
    {"categorical_features": [3]},
    {"early_stopping": True, "n_iter_no_change": 2},
    {"subsample": 0.6},
    {"max_features": 0.5},
    {"max_depth": 3},
    {"max_leaf_nodes": None, "min_samples_leaf": 1},
    {"l1_regularization": 0.1},
    {"interaction_cst": [[0, 1], [0, 3]]},
    {"monotonic_cst": {0: 1}},
]


def draw_problem(seed):
    """Return X, the other arguments of `fit`, and the parameters."""
    rng = np.random.default_rng(seed)
    kind, n = KINDS[seed % len(KINDS)], rng.choice([40, 150, 500])
    X = np.column_stack([rng.normal(size=(n, 3)), rng.integers(6, size=n)])
    X[:, 1:3] *= rng.random((n, 2)) < [0.5, 0.1]
    parameters = make_task(kind, X[:, 0] + X[:, 1] * (X[:, 3] % 2), rng) | {"n_estimators": 5}
    X[rng.random(X.shape) < rng.choice([0, 0.15])] = np.nan
    data = {name: parameters.pop(name) for name in ("y", "group") if name in parameters}
    for option in OPTIONS:
        if rng.random() < 0.4 and not (kind == "three classes" and "monotonic_cst" in option):
            parameters |= option
    if rng.random() < 0.5:
        data["sample_weight"] = rng.lognormal(size=n) * (rng.random(n) < 0.9)
    if kind in FOREST_KINDS and rng.random() < 0.3:
        parameters["ensemble"] = "forest"
    elif rng.random() < 0.3:
        data["offset"] = rng.normal(size=(n, 3) if kind == "three classes" else n) / 3
    return X, data, parameters


def estimator_for(loss="squared_error", **_):
    if loss in ("log_loss", "exponential"):
        return gbdt.GBDTClassifier
    return gbdt.GBDTRanker if loss == "lambdarank" else gbdt.GBDTRegressor


@pytest.mark.parametrize("seed", range(10 * len(KINDS)))
def test_any_combination(seed, tmp_path):
    X, data, parameters = draw_problem(seed)
    offset = data.get("offset")
    model = gbdt.train(X, **data, **parameters, n_jobs=1)
    raw, predicted = model.predict_raw(X, offset=offset), model.predict(X, offset=offset)
    assert np.isfinite(raw).all()
    assert_array_equal(list(model.staged_predict(X, offset=offset))[-1], predicted)

    # Another interface, storage and thread count give the same model, and so does its file.
    estimator = estimator_for(**parameters)(**parameters, n_jobs=2)
    estimator.fit(sparse.csr_array(X), **data).save(tmp_path / "model.json")
    loaded = type(estimator).load(tmp_path / "model.json")
    assert_same_after_loading(loaded.model_, model)
    assert_array_equal(loaded.predict(sparse.csr_array(X), offset=offset), predicted)

    explained = (model.shap_values(X).sum(axis=1) + model.expected_value).reshape(len(X), -1)
    explained += 0 if offset is None else offset.reshape(len(X), -1)
    assert_allclose(explained, raw.reshape(len(X), -1), atol=1e-8)
    if "monotonic_cst" in parameters:
        assert (steps_along(model, X[:20], 0) >= 0).all()
    if "interaction_cst" in parameters:
        assert all(
            used <= {0, 1} or used <= {0, 3} or used == {2} for used in branch_columns(model)
        )
    if model.link == "sorted":
        assert (np.diff(predicted) >= 0).all()
    if model.classes is not None and not model.is_multilabel:
        assert_allclose(model.predict_proba(X, offset=offset).sum(axis=1), 1)
