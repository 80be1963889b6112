"""A tree table is checked by predicting from it alone."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import paired_model, paired_table

import gbdt
from gbdt.schema.schema import Schema
from gbdt.trees import NODE, Tree, Trees

rng = np.random.default_rng(0)
SIZES = ["small", "medium", "large", "huge"]
X = pd.DataFrame(
    {
        "the age": np.where(rng.random(300) < 0.1, np.nan, rng.normal(size=300)),
        "city": rng.choice(["Lima", "Oslo", "Köln", "Pune", None], 300),
        "size": pd.Categorical(rng.choice([*SIZES, None], 300), SIZES, ordered=True),
        "when": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(20_000, size=300), "h"),
    }
)
Y = (
    X["the age"].fillna(2)
    + 2 * X["city"].isin(["Köln", "Lima"])
    + X["size"].cat.codes
    + 2 * (X["when"].dt.hour < 9)
).to_numpy()
WORDS = np.array(["low", "mid", "high"])[np.digitize(Y, [2, 4])]
FITS = {
    "numbers": (Y, {}),
    "two classes": (Y > 3, {"loss": "log_loss"}),
    "three classes": (WORDS, {"loss": "log_loss"}),
    "vector leaves": (WORDS, {"loss": "log_loss", "multi_strategy": "multi_output_tree"}),
    "targets": (np.c_[Y, -Y], {}),
    "forest": (Y, {"ensemble": "forest"}),
}


def leaf_of(row, nodes):
    node = nodes[0]
    while node["column"] is not None:
        value = row[node["feature"]]
        if pd.isna(value):
            node = nodes[node["missing"]]
        else:
            holds = (
                value <= node["threshold"] if node["levels"] is None else value in node["levels"]
            )
            node = nodes[node["yes" if holds else "no"]]
    return node


def trees_in(table):
    trees = {}
    for cells in zip(*table.values(), strict=True):
        node = dict(zip(table, cells, strict=True))
        trees.setdefault(node["tree"], {})[node["node"]] = node
    return list(trees.values())


def features_of(model):
    """The raw rows, with the time in seconds and the columns that the model derives from it."""
    labels = map(model.schema.encoded_label, range(model.schema.n_encoded))
    encoded = pd.DataFrame(model.encode(X), columns=list(labels))
    return encoded.assign(**X.drop(columns="when")).to_dict("records")


@pytest.mark.parametrize("fit", FITS)
def test_the_table_predicts_as_the_model_does(fit):
    y, settings = FITS[fit]
    model = gbdt.train(X, y, n_estimators=4, min_samples_leaf=5, n_jobs=1, **settings)
    table, raw = model.tree_table(), np.tile(model.baseline, (len(X), 1))
    names = range(model.n_outputs) if model.classes is None else model.classes[-model.n_outputs :]
    leaves = [[leaf_of(row, nodes) for nodes in trees_in(table)] for row in features_of(model)[:60]]
    for sums, reached in zip(raw, leaves, strict=False):
        for leaf in reached:
            if leaf["output"] is None:
                sums += [leaf[f"value ({name})"] for name in names]
            else:
                sums[list(names).index(leaf["output"])] += leaf["value"]
    assert_allclose(raw[:60].squeeze(), model.predict_raw(X[:60]), atol=1e-12)
    assert_array_equal([[leaf["node"] for leaf in row] for row in leaves], model.apply(X[:60]))
    assert set(table["column"]) == {*X.columns, None}
    assert set(table["column"][table["feature"] == "when (hour)"]) == {"when"}
    assert set(table["round"]) == {0, 1, 2, 3}


def test_pair_columns_speak_of_their_inputs():
    model, rows = paired_model(), paired_table(1, 20)[0]
    table, schema = model.tree_table(), model.schema
    labels = map(schema.encoded_label, range(schema.n_encoded))
    features = pd.DataFrame(model.encode(rows), columns=list(labels)).assign(**rows)
    features["shop as categories"] = rows["shop"]
    features["a & b"] = list(zip(rows["a"], rows["b"], strict=True))
    assert set(table["column"][table["feature"] == "a & b"]) == {("a", "b")}
    trees = trees_in(table)
    leaves = [[leaf_of(row, tree)["node"] for tree in trees] for row in features.to_dict("records")]
    assert_array_equal(leaves, model.apply(rows))


def test_parents_depths_and_weights_fit_together():
    table = gbdt.train(X, Y, n_estimators=3, min_samples_leaf=5).tree_table()
    for nodes in trees_in(table):
        assert (nodes[0]["parent"], nodes[0]["depth"], nodes[0]["weight"]) == (-1, 0, 300)
        for node in nodes.values():
            assert np.isnan(node["value"]) == (node["yes"] >= 0) == (node["gain"] > 0)
            if node["yes"] >= 0:
                yes, no = nodes[node["yes"]], nodes[node["no"]]
                assert yes["parent"] == no["parent"] == node["node"]
                assert yes["depth"] == no["depth"] == node["depth"] + 1
                assert yes["weight"] + no["weight"] == node["weight"]


def test_columns_without_names_and_a_model_without_splits():
    table = gbdt.train(np.c_[0 * Y, Y], Y, n_estimators=1, max_depth=1).tree_table()
    assert table["column"].tolist() == [1, None, None]
    constant = gbdt.train(X, np.ones(300))
    assert pd.DataFrame(constant.tree_table()).shape == (len(constant.trees), len(table))


@pytest.mark.parametrize("missing_left", [0, 1])
@pytest.mark.parametrize("threshold", [-np.inf, 0.5, 1.0, np.inf])
@pytest.mark.parametrize("name", ["city", "size"])
def test_a_threshold_on_a_category_reads_as_levels(name, threshold, missing_left):
    nodes = np.zeros(3, NODE)
    nodes["column"], nodes["left"][0] = [0, -1, -1], 1
    nodes["threshold"][0], nodes["missing_left"][0] = threshold, missing_left
    trees = Trees.join([Tree(nodes, np.empty(0, np.int32), 0)])
    fixed = {"link": "identity", "trees_per_round": 1, "parameters": {}, "history": {}}
    model = gbdt.Model(schema=Schema.learn(X[[name]])[0], trees=trees, baseline=[0.0], **fixed)
    (tree,) = trees_in(model.tree_table())
    assert np.isnan(tree[0]["threshold"])
    leaves = [leaf_of({name: level}, tree)["node"] for level in X[name]]
    assert_array_equal(leaves, model.apply(X)[:, 0])
