"""What must hold of any model, however it was put together."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from runtimes import open_onnx, run_treelite

import gbdt


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def assert_ordinary(model, X, folder):
    """``X`` is a frame of a few rows."""
    raw = model.predict_raw(X)
    close = {"rtol": 1e-9, "atol": 1e-9}
    model.save(file := io.BytesIO())
    for copy in (gbdt.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_raw(X), raw)
        assert repr(copy.summary()) == repr(model.summary())
    assert_array_equal([model.predict_raw(X[i : i + 1])[0] for i in range(len(X))], raw)

    assert_allclose(model.shap_values(X).sum(axis=1) + model.expected_value, raw, **close)
    values = model.shap_values(X, background=X[:3])
    assert_allclose(values.sum(axis=1) + raw[:3].mean(axis=0), raw, **close)
    assert_allclose(model.feature_importances().sum(), 1)

    stages = list(model.staged_predict(X))
    assert len(stages) == model.n_rounds
    assert_array_equal(stages[-1], model.predict(X))
    assert_allclose(add_leaves(model, X).reshape(raw.shape), raw, **close)
    table = pd.DataFrame(model.tree_table())
    assert len(table) == len(model.trees.nodes)

    assert_allclose(open_onnx(model, folder).run(["raw"], {"X": model.encode(X)})[0], raw, **close)
    assert_allclose(run_treelite(model, X, raw=True, encoded=True), raw, **close)


def add_leaves(model, X):
    trees, raw = model.trees, np.tile(model.baseline, (len(X), 1))
    for leaves, start, output in zip(model.apply(X).T, trees.starts, trees.outputs, strict=False):
        nodes = trees.nodes[start + leaves]
        assert (nodes["column"] < 0).all()
        if output < 0:
            raw += trees.vectors[nodes["left"]]
        else:
            raw[:, output] += nodes["value"]
    return raw


def assert_replays(model, X, y, **data):
    again = gbdt.train(X, y, **data, **model.parameters)
    assert again.parameters == model.parameters
    assert_array_equal(again.baseline, model.baseline)
    for field in ("column", "threshold", "value"):
        assert_array_equal(again.trees.nodes[field], model.trees.nodes[field])


def fit(X, y, **settings):
    """A default fit, but with long steps to be quick."""
    return gbdt.train(X, y, **{"learning_rate": 0.4, "n_jobs": 1} | settings)


TASKS = ["numbers", "weights", "two classes", "vector leaves", "two targets"]


def pose(task, y):
    """The target, the data by row and the parameters that make such a task of a number."""
    classes, vectors = {"loss": "log_loss"}, {"multi_strategy": "multi_output_tree"}
    return {
        "numbers": (y, {}, {}),
        "weights": (y, {"sample_weight": np.arange(len(y)) % 7}, {}),
        "two classes": (y > np.median(y), {}, classes),
        "vector leaves": (np.digitize(y, np.quantile(y, [0.3, 0.7])), {}, classes | vectors),
        "two targets": (np.c_[y, np.random.default_rng(7).normal(y, y.std())], {}, {}),
        "quantiles": (y, {}, {"loss": "quantile", "quantile": [0.2, 0.8]}),
    }[task]


def interrupt_last_round(X, y, **settings):
    """The model that Ctrl-C leaves, if it comes as the last round of all is scored."""

    def metric(y, prediction):
        nonlocal n_calls
        if (n_calls := n_calls + 1) == last:
            raise KeyboardInterrupt
        return 0.0

    metric.greater_is_better, n_calls, last = False, 0, None
    fit(X, y, eval_metric=["loss", metric], **settings)
    n_calls, last = 0, n_calls
    with pytest.raises(KeyboardInterrupt) as caught:
        fit(X, y, eval_metric=["loss", metric], **settings)
    return caught.value.model
