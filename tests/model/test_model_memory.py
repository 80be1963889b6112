"""A model takes memory in proportion to its file, and its arrays cannot be edited."""

import io
import json
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_trees import CATEGORY_COLUMN, N_COLUMNS, N_LEVELS, random_rows, random_tree, sum_trees
from scipy import sparse

import gbdt
from gbdt.inference import bitsets
from gbdt.inference.checks import MOST_UNREAD
from gbdt.schema.derived.builders import text_scores
from gbdt.schema.schema import Schema
from gbdt.table.levels import object_array
from gbdt.trees import NODE, Trees


def model_of(schema, trees):
    fixed = {"link": "identity", "trees_per_round": 1, "parameters": {}, "history": {}}
    return gbdt.Model(schema=schema, trees=trees, baseline=[0.0], **fixed)


def saved(model):
    model.save(file := io.BytesIO())
    return file.getvalue()


def stumps(columns, firsts=0, sizes=0, levels=()):
    """Each adds 1 to the rows whose level it lists."""
    nodes = np.zeros((len(columns), 3), NODE)
    nodes["column"], nodes["weight"], nodes["value"] = -1, [2, 1, 1], [0, 1, 0]
    roots = nodes[:, 0]
    roots["column"], roots["left"] = columns, 1
    roots["first_level"], roots["n_levels"] = firsts, sizes
    starts, outputs = 3 * np.arange(len(nodes) + 1), np.zeros(len(nodes), np.int32)
    return Trees(nodes.ravel(), np.array(levels, np.int32), starts, outputs)


def test_many_sets_among_many_levels():
    n = 50_000  # A table for every seven sets would take 357 MB.
    trees = stumps([0] * (n + 1), [0, *range(n, 2 * n)], [n] + [1] * n, [*range(n)] * 2)
    content = saved(model_of(Schema(1, None, {0: object_array(range(n))}), trees))
    X = np.append(np.linspace(0, n - 1, 24).round(), np.nan)[:, None]
    tracemalloc.start()
    try:
        model = gbdt.load(io.BytesIO(content))
        assert tracemalloc.get_traced_memory()[1] < 100e6
        assert_array_equal(model.predict(X), [2] * 24 + [0])
        assert_allclose(model.shap_values(X)[:, 0] + model.expected_value, model.predict(X))
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


@pytest.fixture(params=[0, 200, 1000])
def shrink_tables(request, monkeypatch):
    """Leaves room for no table, for one, or for several."""

    def shrink():
        monkeypatch.setattr(bitsets, "TABLE_ALLOWANCE", request.param)
        monkeypatch.setattr(bitsets, "TABLE_BYTES_PER_ITEM", 0)

    return shrink


def test_sets_without_a_table_route_as_a_plain_walk(shrink_tables):
    rng = np.random.default_rng(0)
    trees = [random_tree(rng, size) for size in [2, 8, 20] * 20 + [300]]
    schema = Schema(N_COLUMNS, None, {CATEGORY_COLUMN: object_array(range(N_LEVELS))})
    X, roomy = random_rows(rng, 300), model_of(schema, Trees.join(trees))
    shap = [roomy.shap_values(X[:40], background=rows) for rows in (None, X[-9:])]
    shrink_tables()
    model, expected = model_of(schema, roomy.trees), sum_trees(trees, X, [0.0])[:, 0]
    for n_rows in (1, 19, 30, 300):
        assert_array_equal(model.predict(X[:n_rows]), expected[:n_rows])
    assert_array_equal(model.predict(sparse.csr_array(X)), expected)
    assert_array_equal(model.apply(X), roomy.apply(X))
    assert_array_equal([model.shap_values(X[:40], background=b) for b in (None, X[-9:])], shap)


def test_nested_sets_of_several_columns_without_a_table(shrink_tables):
    rng, n = np.random.default_rng(0), 150
    levels = np.concatenate([rng.permutation(n), rng.permutation(n)])
    columns, firsts = rng.integers(2, size=2000), rng.choice([0, n], 2000)
    sizes, X = rng.integers(1, n + 1, 2000), rng.integers(n, size=(200, 2))
    shrink_tables()
    schema = Schema(2, None, dict.fromkeys([0, 1], object_array(range(n))))
    model = model_of(schema, stumps(columns, firsts, sizes, levels))
    splits = zip(columns, firsts, sizes, strict=True)
    expected = sum(np.isin(X[:, j], levels[first:][:size]) for j, first, size in splits)
    assert_array_equal(model.predict(X), expected)


def test_derived_columns_that_no_tree_reads_are_limited():
    schema = Schema(1, ("note",), {}, {0: "text"})
    lengths = [text_scores(0)] * (MOST_UNREAD + 2 * 200)
    document = json.loads(saved(model_of(schema.with_derived(lengths), stumps(range(1, 201)))))
    document["schema"]["derived"] += document["schema"]["derived"][:1]
    with pytest.raises(ValueError, match=f"'note'.*no tree reads.*{MOST_UNREAD + 1}"):
        gbdt.load(io.BytesIO(json.dumps(document).encode()))


def test_arrays_are_read_only_however_the_model_came():
    X = {"city": [*"abc"] * 20, "size": np.arange(60.0)}
    settings = {"n_estimators": 2, "multi_strategy": "multi_output_tree", "loss": "log_loss"}
    fitted = gbdt.train(X, X["city"], **settings)
    built = model_of(Schema(1, None, {0: object_array([0])}), stumps([0]))
    copies = gbdt.load(io.BytesIO(saved(fitted))), pickle.loads(pickle.dumps(fitted))
    for model in (fitted, built, *copies):
        trees = model.trees
        for array in (*vars(trees).values(), trees.nodes["value"], model.schema.levels[0]):
            with pytest.raises(ValueError, match="read-only"):
                array[...] = 0
        with pytest.raises(ValueError, match="read-only"):
            trees.nodes[0]["left"] = 99
