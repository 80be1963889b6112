import copy
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_trees import N_COLUMNS, find_leaves, random_model, random_rows, sum_trees

import gbdt
from gbdt.inference import predict
from gbdt.losses.links import probabilities

CLASSIFIERS = [("logistic", 1, 2), ("half_logistic", 1, 2), ("softmax", 11, 11)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(predict, "_CHUNK_WORK", 1)


@pytest.mark.parametrize(
    ("link", "n_outputs", "function"),
    [("identity", 1, np.copy), ("exp", 1, np.exp), ("sorted", 3, np.sort)],
)
def test_regression_applies_the_link_to_the_sum(rng, link, n_outputs, function):
    (model, trees), X = random_model(rng, 4, n_outputs, link=link), random_rows(rng, 50)
    raw = sum_trees(trees, X, model.baseline).squeeze()
    assert_array_equal(model.predict_raw(X), raw, strict=True)
    assert_array_equal(model.predict(X), function(raw), strict=True)
    for method in (model.predict_proba, model.staged_predict_proba):
        with pytest.raises(ValueError, match="not a classifier"):
            method(X)


@pytest.mark.parametrize(("link", "n_outputs", "n_classes"), CLASSIFIERS)
def test_classifiers_give_probabilities_and_labels(rng, link, n_outputs, n_classes):
    classes, X = np.array(list("abcdefghijk"[:n_classes])), random_rows(rng, 50)
    model, trees = random_model(rng, 4, n_outputs, link=link, classes=classes)
    odds = np.exp(sum_trees(trees, X, model.baseline) * (2 if link == "half_logistic" else 1))
    if n_outputs == 1:
        odds = np.hstack([np.ones_like(odds), odds])
    proba = model.predict_proba(X)
    assert_allclose(proba, odds / odds.sum(axis=1, keepdims=True), rtol=1e-12)
    assert_array_equal(model.predict(X), classes[odds.argmax(axis=1)])
    assert_array_equal(list(model.staged_predict_proba(X))[-1], proba)
    assert_array_equal([model.predict_proba(row[None])[0] for row in X], proba)
    assert model.predict_proba(X[:0]).shape == (0, n_classes)
    assert model.predict(X[:0]).shape == (0,)


def test_extreme_raw_predictions_keep_their_digits():
    raw = np.array([[-1e4], [50.0], [1e4]])
    assert_allclose(probabilities("logistic", raw), [[1, 0], [np.exp(-50), 1], [0, 1]])
    assert_array_equal(probabilities("softmax", np.array([[1e4, 0, 1e4]])), [[0.5, 0, 0.5]])


def test_stages_are_the_models_cut_at_each_round(rng):
    (model, trees), X = random_model(rng, 4, 2), random_rows(rng, 30)
    expected = [sum_trees(trees[:stop], X, model.baseline) for stop in (2, 4, 6, 8)]
    assert model.n_rounds == 4
    assert_array_equal(list(model.staged_predict(X)), expected)


@pytest.mark.parametrize("shape", [(30,), (30, 2)])
def test_the_offset_is_added_before_the_trees(rng, shape):
    (model, trees), X = random_model(rng, 4, 2, needs_offset=True), random_rows(rng, 30)
    offset = rng.normal(size=shape)
    expected = sum_trees(trees, X, model.baseline + offset.reshape(30, -1))
    assert_array_equal(model.predict(X, offset=offset), expected)
    assert_array_equal(list(model.staged_predict(X, offset=offset))[-1], expected)
    assert_array_equal(model.apply(X, offset=offset), model.apply(X))


def test_one_row_takes_a_plain_number_for_its_offset(rng):
    model, X = random_model(rng, needs_offset=True)[0], random_rows(rng, 1)
    assert model.predict(X, offset=0.5) == model.predict(X, offset=[0.5])


@pytest.mark.parametrize("method", ["predict", "predict_raw", "predict_proba", "staged_predict"])
@pytest.mark.parametrize(
    ("needs_offset", "offset"),
    [
        (True, None),
        (False, np.zeros((4, 3))),
        (True, np.zeros(4)),
        (True, np.zeros((4, 2))),
        (True, np.zeros((5, 3))),
        (True, np.full((4, 3), np.nan)),
    ],
)
def test_a_wrong_offset_is_refused(rng, method, needs_offset, offset):
    model, _ = random_model(
        rng, 2, 3, link="softmax", classes=np.arange(3), needs_offset=needs_offset
    )
    with pytest.raises(ValueError, match="offset"):
        getattr(model, method)(random_rows(rng, 4), offset=offset)


@pytest.mark.parametrize("n_rows", [0, 1, 40])
def test_a_model_without_trees_predicts_its_baseline(rng, n_rows):
    model, X = random_model(rng, 0)[0], random_rows(rng, n_rows)
    assert_array_equal(model.predict(X), np.repeat(model.baseline, n_rows))
    assert model.apply(X).shape == (n_rows, 0)
    assert list(model.staged_predict(X)) == []
    assert_array_equal(model.feature_importances(), np.zeros(N_COLUMNS), strict=True)


@pytest.mark.parametrize("kind", ["gain", "split"])
def test_importances_are_shares_by_column(rng, kind):
    (model, trees), totals = random_model(rng), np.zeros(N_COLUMNS)
    for node in (node for tree in trees for node in tree.nodes if node["column"] >= 0):
        totals[node["column"]] += node["gain"] if kind == "gain" else 1
    assert_allclose(model.feature_importances(kind), totals / totals.sum())
    with pytest.raises(ValueError, match="'gain' or 'split'"):
        model.feature_importances("cover")


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("n_jobs", [1, 3, None])
def test_many_threads_can_share_a_model(rng, n_jobs):
    (model, trees), X = random_model(rng, n_jobs=n_jobs), random_rows(rng, 1030)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.predict, [X] * 8))
    assert_array_equal(results, [sum_trees(trees, X, model.baseline)[:, 0]] * 8)
    assert_array_equal(model.apply(X).T, [find_leaves(tree, X) for tree in trees])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.usefixtures("small_chunks")
def test_a_forked_child_can_predict(rng):
    model, X = random_model(rng, n_jobs=2)[0], random_rows(rng, 1000)
    expected = model.predict(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(model.predict, [X]).get(60), expected)


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
def test_copies_predict_the_same_bits(rng, protocol):
    model, X = random_model(rng, metadata={"a": [1]}, n_jobs=2)[0], random_rows(rng, 50)
    twin = pickle.loads(pickle.dumps(model, protocol)) if protocol else copy.deepcopy(model)
    assert_array_equal(twin.predict(X), model.predict(X))
    assert (twin.metadata, twin.n_jobs) == ({"a": [1]}, 2)


def test_repr_summarises_the_model(rng):
    model, _ = random_model(rng, link="logistic", classes=np.arange(2), parameters={"loss": "x"})
    assert repr(model) == (
        "<gbdt.Model loss='x' link='logistic' classes=2 columns=6 rounds=5 trees=5 leaves=40>"
    )


@pytest.mark.parametrize(("fitted", "later"), [("f8", "f4"), ("f4", "f8")])
def test_fractional_levels_match_in_either_precision(fitted, later):
    X, y = np.array([[0.1], [0.2], [0.3]] * 20), [1, 5, 9] * 20
    model = gbdt.train(X.astype(fitted), y, categorical_features=[0], n_estimators=5)
    rows, expected = X[:3].astype(later), model.predict(X[:3].astype(fitted))
    assert len(set(expected)) == 3
    assert_array_equal(model.predict(rows), expected)
    for row, value in zip(rows, expected, strict=True):
        assert model.predict(row[None]) == model.predict({"x0": row.item()}) == value


def test_one_offset_serves_every_row(rng):
    model, X = random_model(rng, needs_offset=True)[0], random_rows(rng, 4)
    assert_array_equal(model.predict(X, offset=0.5), model.predict(X, offset=[0.5] * 4))
    model, _ = random_model(rng, 2, 3, link="softmax", classes=np.arange(3), needs_offset=True)
    assert_array_equal(
        model.predict_raw(X, offset=0), model.predict_raw(X, offset=np.zeros((4, 3)))
    )
