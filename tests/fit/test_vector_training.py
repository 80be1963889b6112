"""Training one tree a round for all outputs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.metrics import log_loss

import gbdt

ONE_TREE = {"multi_strategy": "multi_output_tree"}


def blobs(n_rows, n_classes, seed=0):
    centres = np.random.default_rng(0).normal(size=(n_classes, 5)) * 1.5
    y = np.arange(n_rows) % n_classes
    return (centres[y] + np.random.default_rng(seed + 1).normal(size=(n_rows, 5))).astype("f4"), y


def rows_by_leaf(model, number, X):
    """Each leaf's vector and rows, by walking the nodes."""
    nodes, waiting = model.trees.between(number, number + 1).nodes, [(0, np.arange(len(X)))]
    while waiting:
        index, rows = waiting.pop()
        node = nodes[index]
        if node["column"] < 0:
            yield model.trees.vectors[node["left"]], rows
        else:
            left = X[rows, node["column"]] <= node["threshold"]
            waiting += [(node["left"], rows[left]), (node["left"] + 1, rows[~left])]


@pytest.mark.parametrize(
    ("n_rows", "settings"),
    [
        (300, {}),
        (300, {"criterion": "gradient"}),
        (9000, {"max_leaf_nodes": 300, "min_samples_leaf": 5}),
        (9000, {"sampling": "gradient", "subsample": 0.3, "gradient_precision": "low"}),
    ],
)
def test_each_leaf_takes_the_newton_step_of_every_class(n_rows, settings):
    X, y = blobs(n_rows, 5)
    weight = np.random.default_rng(0).uniform(0.5, 2, n_rows)
    penalties = {"l1_regularization": 0.1, "l2_regularization": 20}
    model = gbdt.train(
        X,
        y,
        sample_weight=weight,
        loss="log_loss",
        n_estimators=3,
        **ONE_TREE | penalties | settings,
    )
    raw = np.tile(model.baseline, (n_rows, 1))
    assert len(model.trees) == 3
    for number in range(3):
        p = softmax(raw, axis=1)
        grad, hess = p - np.eye(5)[y], 5 / 4 * p * (1 - p)
        for vector, rows in rows_by_leaf(model, number, X):
            G, H = weight[rows] @ grad[rows], weight[rows] @ hess[rows]
            assert_allclose(vector, -0.1 * (G - G.clip(-0.1, 0.1)) / (H + 20), atol=1e-9)
            raw[rows] += vector
    assert_allclose(model.predict_proba(X), softmax(raw, axis=1), atol=1e-6)


def test_each_leaf_steps_to_every_quantile():
    X, _ = blobs(400, 3)
    y, levels = X[:, 0] + np.random.default_rng(0).normal(size=400), [0.1, 0.5, 0.9]
    model = gbdt.train(X, y, loss="quantile", quantile=levels, n_estimators=1, **ONE_TREE)
    for vector, rows in rows_by_leaf(model, 0, X):
        quantiles = np.quantile(y[rows], levels, method="inverted_cdf")
        assert_allclose(vector, 0.1 * (quantiles - model.baseline), atol=1e-6)


def test_no_target_drowns_another_and_each_stops_at_its_own_round():
    X, _ = blobs(600, 3)
    y = np.column_stack([1e-6 * X[:, 0], 1e6 * np.random.default_rng(5).normal(size=600)])
    model = gbdt.train(X[:400], y[:400], eval_set=(X[400:], y[400:]), **ONE_TREE)
    errors = np.mean((model.predict(X[400:]) - y[400:]) ** 2, axis=0) / y[400:].var(axis=0)
    assert errors[0] < 0.05
    assert errors[1] < 1.05
    assert_array_equal(model.trees.vectors[-1] != 0, [True, False])


def test_the_history_scores_what_the_model_predicts():
    X, y = blobs(900, 9)
    X = pd.DataFrame(X).assign(level=[f"level {k}" for k in (y + 9 * (np.arange(900) % 4))])
    X.loc[::3, "level"] = None
    model = gbdt.train(X[:600], y[:600], loss="log_loss", eval_set=(X[600:], y[600:]))
    reported = model.history["validation_loss"][model.n_rounds - 1]
    assert reported == pytest.approx(log_loss(y[600:], model.predict_proba(X[600:])), rel=1e-5)


def test_threads_and_continuing_do_not_change_the_model():
    X, y = blobs(30_000, 6)
    settings = {"loss": "log_loss", "subsample": 0.7, **ONE_TREE}
    whole = gbdt.train(X, y, n_estimators=4, n_jobs=1, **settings).predict_proba(X)
    assert_array_equal(
        gbdt.train(X, y, n_estimators=4, n_jobs=3, **settings).predict_proba(X), whole
    )
    first = gbdt.train(X, y, n_estimators=2, **settings)
    assert_allclose(
        gbdt.train(X, y, n_estimators=2, init=first, **settings).predict_proba(X), whole
    )


@pytest.mark.parametrize(
    ("n_classes", "n_estimators", "n_trees"), [(7, "auto", 7), (8, "auto", 1), (8, 2, 8)]
)
def test_automatic_rounds_give_many_classes_one_tree(n_classes, n_estimators, n_trees):
    model = gbdt.train(*blobs(200, n_classes), loss="log_loss", n_estimators=n_estimators)
    assert len(model.trees) == model.n_rounds * model.parameters["n_folds"] * n_trees


def test_one_tree_beats_a_tree_for_each_of_many_classes():
    train, (X, y) = blobs(500, 16), blobs(3000, 16, seed=1)
    one = gbdt.train(*train, loss="log_loss")
    each = gbdt.train(*train, loss="log_loss", multi_strategy="one_output_per_tree")
    assert log_loss(y, one.predict_proba(X)) < log_loss(y, each.predict_proba(X))


def test_a_single_output_is_fitted_as_ever():
    X, y = blobs(200, 2)
    plain, asked = (gbdt.train(X, y, n_estimators=3, **more) for more in ({}, ONE_TREE))
    assert_array_equal(asked.predict(X), plain.predict(X))


@pytest.mark.parametrize("settings", [{"ensemble": "forest"}, {"monotonic_cst": {0: 1}}])
def test_what_needs_a_tree_for_each_output_is_refused(settings):
    X, _ = blobs(100, 3)
    with pytest.raises(ValueError, match="Remove multi_strategy"):
        gbdt.train(X, X[:, :2], **ONE_TREE | settings)


def test_many_rows_of_many_classes_are_learned():
    n_rows = 7000
    X = np.random.default_rng(0).uniform(size=(n_rows, 2))
    y = (X[:, 0] * 50).astype(int)
    stop = [lambda progress: progress.round == 20]
    model = gbdt.train(X, y, loss="log_loss", callbacks=stop)
    assert np.mean(model.predict(X) == y) > 0.9
