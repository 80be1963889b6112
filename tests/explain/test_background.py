"""SHAP values against a background, by their definition and beside shap's."""

from dataclasses import replace
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from random_trees import CATEGORY_COLUMN, model_of, random_model, random_rows, random_tree
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor

import gbdt
from gbdt.schema.derived.builders import cross, product, ratio, weighted_sum, within
from gbdt.schema.schema import Schema
from gbdt.trees import ALL_OUTPUTS, NODE, Tree, Trees


def brute_force(model, X, background):
    """Shapley values from the model's predictions for every mixture of the rows."""
    X, background = pd.DataFrame(X), pd.DataFrame(background)
    n_rows, n = X.shape
    ours = X.iloc[np.repeat(range(n_rows), len(background))].reset_index(drop=True)
    theirs = pd.concat([background] * n_rows, ignore_index=True)
    values = np.zeros((n_rows, n, model.n_outputs))
    for size in range(n + 1):
        for known in combinations(range(n), size):
            mixed = pd.DataFrame({c: (ours if j in known else theirs)[c] for j, c in enumerate(X)})
            worth = model.predict_raw(mixed).reshape(n_rows, len(background), -1).mean(axis=1)
            for j in range(n):
                values[:, j] += (
                    worth / n / (comb(n - 1, size - 1) if j in known else -comb(n - 1, size))
                )
    return values if model.n_outputs > 1 else values[..., 0]


@pytest.mark.parametrize(("seed", "n_background"), [(0, 1), (1, 9), (2, 40), (3, 1030)])
def test_matches_the_definition(seed, n_background):
    rng = np.random.default_rng(seed)
    trees = [random_tree(rng, size, output) for output, size in enumerate([1, 2, 7, 60])]
    model = model_of(trees, n_outputs=4, categories=[CATEGORY_COLUMN])
    X, background = random_rows(rng, 11), random_rows(rng, n_background)
    expected = brute_force(model, X, background)
    assert_allclose(model.shap_values(X, background=background), expected, atol=1e-12)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_derived_columns_count_as_their_source(strategy):
    rng = np.random.default_rng(0)
    days = pd.to_datetime(rng.integers(19000, 19400, 400), unit="D")
    X = pd.DataFrame({"day": days, "city": rng.choice([*"abc"], 400), "x": rng.normal(size=400)})
    y = (days.day_of_week > 4) * (1 + (X["city"] == "a")) * (X["x"] > -1)
    model = gbdt.train(X, y, loss="log_loss", n_estimators=4, multi_strategy=strategy, n_jobs=1)
    assert (model.trees.nodes["column"] >= 3).any()
    expected = brute_force(model, X[:9], X[9:30])
    assert_allclose(model.shap_values(X[:9], background=X[9:30]), expected, atol=1e-12)


def paired_model(rng, extra=()):
    """Random trees on five numbers, and on pairs that share them."""
    cells = np.array([[0.0, 0], [0, 1], [1, 1], [2, 0]])
    pairs = [
        within(ratio((0, 1)), (-2, 0), (2, 2)),
        product((1, 2), (0.1, 0.0)),
        weighted_sum((2, 0), (1, -1), (0, 0), (1, 1)),
        cross((0, 3), ((-0.5, 0.5), (0.0,)), cells),
        cross((4,), ((-1.0, 0.0, 1.0),), np.arange(4.0)[:, None]),
        *extra,
    ]
    schema, trees = Schema(5, None, {}).with_derived(pairs), []
    for output in [0, 1, ALL_OUTPUTS] * 3:
        nodes = np.zeros(31, NODE)
        nodes["column"], nodes["weight"] = -1, 1
        nodes["column"][:15] = rng.integers(schema.n_encoded, size=15)
        nodes["left"][:15], nodes["value"][15:] = range(1, 31, 2), rng.normal(size=16)
        nodes["missing_left"][:15] = rng.integers(2, size=15)
        are_sets = np.isin(nodes["column"], list(schema.encoded_levels))
        nodes["n_levels"] = 2 * are_sets
        nodes["threshold"][:15] = rng.normal(size=15) / 2 * ~are_sets[:15]
        trees.append(Tree(nodes, np.array([0, 2], np.int32), output))
        if output == ALL_OUTPUTS:
            nodes["left"][15:] = range(16)
            trees[-1] = trees[-1]._replace(vectors=rng.normal(size=(16, 2)))
    members = {"link": "identity", "trees_per_round": 3, "parameters": {}, "history": {}}
    return gbdt.Model(schema=schema, trees=Trees.join(trees), baseline=np.zeros(2), **members)


def gappy_rows(rng, n_rows):
    return np.where(rng.random((n_rows, 5)) < 0.1, np.nan, rng.normal(size=(n_rows, 5)))


def relative_error(found, expected):
    return np.abs(found - expected).sum() / np.abs(expected).sum()


SCORE = weighted_sum((0, 1, 2, 3, 4), (1, -1, 0.5, 2, 1), (0,) * 5, (1,) * 5)


@pytest.mark.parametrize("n_background", [1, 63, 64, 65, 130])
def test_pairs_of_two_sources_match_the_definition(n_background):
    rng = np.random.default_rng(n_background)
    model, X, background = paired_model(rng), gappy_rows(rng, 19), gappy_rows(rng, n_background)
    expected = brute_force(model, X, background)
    assert_allclose(model.shap_values(X, background=background), expected, atol=1e-12)


@pytest.mark.parametrize("n_background", [1, 100, 11_000])
def test_a_linear_score_is_near_the_definition_and_adds_up(n_background):
    rng = np.random.default_rng(n_background)
    model, X = paired_model(rng, [SCORE]), gappy_rows(rng, 4)
    background = gappy_rows(rng, n_background)
    found, expected = model.shap_values(X, background=background), brute_force(model, X, background)
    assert relative_error(found, expected) < 0.05
    assert_allclose(found.sum(axis=1), expected.sum(axis=1), atol=1e-11)


@pytest.mark.parametrize("most_ordered", [3, 4])
def test_minor_columns_that_share_a_step_stay_near_the_definition(most_ordered, monkeypatch):
    monkeypatch.setattr("gbdt.explain.mixing.MOST_ORDERED", most_ordered)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 6))
    y = X[:, :3].sum(axis=1) + np.abs(X[:, 3:]).sum(axis=1) / 3
    model = gbdt.train(X, y, n_folds=1, learning_rate=0.25, n_jobs=1)
    assert (0, 1, 2) in [pair.sources for pair in model.schema.pairs.values()]
    found, expected = model.shap_values(X[:9], background=X[:50]), brute_force(model, X[:9], X[:50])
    assert relative_error(found, expected) < 0.05
    assert_allclose(found.sum(axis=1), expected.sum(axis=1), atol=1e-11)
    assert_array_equal(model.shap_values(X[4:5], background=X[:50]), found[4:5])


@pytest.mark.parametrize("extra", [[], [SCORE]])
@pytest.mark.parametrize("has_background", [False, True])
def test_with_pairs_a_row_gets_the_same_bits_however_it_arrives(extra, has_background):
    rng = np.random.default_rng(0)
    model, X = paired_model(rng, extra), gappy_rows(rng, 30)
    background = X[:9] if has_background else None
    whole, model.n_jobs = model.shap_values(X, background=background), 1
    for rows in (slice(17, 18), slice(5, None), slice(0)):
        assert_array_equal(model.shap_values(X[rows], background=background), whole[rows])
    assert_array_equal(model.shap_values(sparse.csr_array(X), background=background), whole)


@pytest.mark.parametrize("is_ratio", [False, True])
def test_without_a_background_pairs_are_explained_against_the_training_rows(is_ratio):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 4)) * [1, 0.5, 1, 1] + rng.normal(size=(2000, 1)) / 3
    y = X[:, 0] > X[:, 1] if is_ratio else X @ [3, -2, 2, 1]
    X = np.exp(X) if is_ratio else X
    model = gbdt.train(X, 1.0 * y, n_folds=1, learning_rate=0.25, n_jobs=1)
    assert model.schema.pairs
    assert relative_error(model.shap_values(X[:12]), brute_force(model, X[:12], X)) < 0.05
    assert model.feature_importances()[0] > 1.5 * model.feature_importances()[1]


@pytest.mark.parametrize("extra", [[], [SCORE]])
@pytest.mark.parametrize(("n_copies", "n_hands"), [(1, 1), (64, 8)])
def test_only_trees_that_repeat_each_other_share_the_stand_ins(extra, n_copies, n_hands):
    rng = np.random.default_rng(0)
    once, X = paired_model(rng, extra), gappy_rows(rng, 6)
    rows = rng.normal(size=(128, 5))
    schema = replace(once.schema, stand_ins=dict(enumerate(rows.T)))
    trees = once.trees.take(np.arange(len(once.trees)).repeat(n_copies))
    members = {"link": "identity", "trees_per_round": 1, "parameters": {}, "history": {}}
    model = gbdt.Model(schema=schema, trees=trees, baseline=np.zeros(2), **members)

    found = model.shap_values(X)

    assert len(model._mixer.parts) == n_hands
    assert_allclose(found.sum(axis=1) + model.expected_value, model.predict_raw(X), atol=1e-9)
    expected = n_copies * brute_force(once, X, rows)
    # All rows are shifted alike, to start from the expected value.
    assert relative_error(found - found[0], expected - expected[0]) < (0.06 if extra else 1e-9)


def test_matches_shap():
    rng = np.random.default_rng(0)
    X = rng.integers(9, size=(400, 15)).astype(float)  # Exact in shap's float32.
    forest = RandomForestRegressor(5, random_state=0).fit(X, X[:, :4].prod(axis=1) / 999 + X[:, 9])
    expected = shap.TreeExplainer(forest, X[:50]).shap_values(X[50:90])
    assert_allclose(
        gbdt.convert(forest).shap_values(X[50:90], background=X[:50]), expected, atol=1e-5
    )


def test_a_row_gets_the_same_bits_however_it_arrives():
    rng = np.random.default_rng(0)
    model = model_of([random_tree(rng, 80) for _ in range(4)], categories=[CATEGORY_COLUMN])
    X, background = random_rows(rng, 2100), random_rows(rng, 30)
    whole = model.shap_values(X, background=background)
    model.n_jobs = 1
    for rows in (slice(77, 78), slice(5, None), slice(0)):
        assert_array_equal(model.shap_values(X[rows], background=background), whole[rows])
    found = model.shap_values(sparse.csr_array(X), background=sparse.csr_array(background))
    assert_array_equal(found, whole)


def test_a_long_path_of_like_columns_shares_its_leaf_evenly():
    depth = 300
    nodes = np.zeros(2 * depth + 1, NODE)
    nodes["column"], nodes["weight"], nodes["value"][-1] = -1, 1, 1
    nodes[:-1:2]["column"], nodes[:-1:2]["left"] = range(depth), range(1, 2 * depth, 2)
    model = model_of([Tree(nodes, np.empty(0, np.int32), 0)], depth)
    X = np.ones((2, depth)) * [[1], [-1]]
    assert_allclose(model.shap_values(X, background=X), X / depth / 2)


def test_a_model_without_trees_and_bad_backgrounds():
    rng = np.random.default_rng(0)
    model, X = random_model(rng, n_rounds=0)[0], random_rows(rng, 3)
    assert_array_equal(model.shap_values(X, background=X), np.zeros(X.shape))
    with pytest.raises(ValueError, match="background has no rows"):
        model.shap_values(X, background=X[:0])
    with pytest.raises(ValueError, match="about background"):
        model.shap_values(X, background=X[:, :2])
