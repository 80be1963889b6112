"""Each limit in docs/limits.md is refused, before memory is spent on it."""

import base64
import json
import pickle
import tracemalloc
import zlib
from contextlib import contextmanager

import numpy as np
import pytest
from scipy import sparse

import gbdt
from gbdt.model.packing import pack, unpack
from gbdt.schema.schema import Schema
from gbdt.trees import NODE, Tree, Trees


@contextmanager
def refused_cheaply(message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def chain(depth, n_columns):
    """One tree, in which every right child but the last splits again."""
    nodes = np.zeros(2 * depth + 1, NODE)
    nodes["column"], nodes["weight"] = -1, 1
    splits = nodes[:-1:2]
    splits["column"], splits["left"] = np.arange(depth) % n_columns, np.arange(1, 2 * depth, 2)
    nodes["value"][-1] = 1
    return gbdt.Model(
        schema=Schema(n_columns, None, {}),
        trees=Trees.join([Tree(nodes, np.empty(0, np.int32), 0)]),
        baseline=[0.0],
        link="identity",
        trees_per_round=1,
        parameters={},
        history={},
    )


def test_too_many_rows():
    y = np.broadcast_to(np.float32(0), 2**30 + 1)
    with refused_cheaply("1,073,741,824 rows"):
        gbdt.train(y[:, None], y)


def test_too_many_columns():
    with refused_cheaply(r"fewer than 2\*\*31"):
        gbdt.train(sparse.csr_array((2, 2**31)), [0, 1])


@pytest.mark.parametrize("label_type", [int, str])
@pytest.mark.parametrize("interface", ["train", "estimator"])
def test_too_many_classes(label_type, interface):
    X, y = np.zeros((50_000, 1)), np.arange(50_000).astype(label_type)
    classifier = gbdt.GBDTClassifier(class_weight="balanced")
    with refused_cheaply("at most 10,000 classes, but y holds 50,000"):
        gbdt.train(X, y, loss="log_loss") if interface == "train" else classifier.fit(X, y)


def test_too_deep_to_explain():
    model, row = chain(1001, 1001), np.ones((1, 1001))
    assert model.predict(row) == 1
    with refused_cheaply("the depth is 1,001 with 1,001 columns"):
        model.shap_values(row)


def test_a_deep_tree_on_few_columns_is_explained():
    model = chain(20_000, 2)
    assert model.shap_values(np.ones((1, 2))).sum() + model.expected_value == pytest.approx(1)


@pytest.mark.parametrize("depth", [100, 100_000])
def test_too_much_nesting_in_a_file(depth, tmp_path):
    path = tmp_path / "model.json"
    chain(1, 1).save(path)
    nested = '"metadata":{"a":' + "[" * depth + "]" * depth + "}"
    path.write_text(path.read_text().replace('"metadata":{}', nested))
    with refused_cheaply("nest at most 100|recursion|Stack overflow"):
        gbdt.load(path)


def test_what_is_too_nested_to_load_is_not_saved(tmp_path):
    model, path = chain(1, 1), tmp_path / "model.json"
    model.metadata = {"a": json.loads("[" * 99 + "]" * 99)}
    model.save(path)
    assert gbdt.load(path).metadata == model.metadata
    model.metadata = {"b": model.metadata}
    with refused_cheaply("nest at most 100"):
        model.save(path)


def test_a_small_file_that_claims_many_columns_stays_small(tmp_path):
    path = tmp_path / "model.json"
    chain(1, 1).save(path)
    document = json.loads(path.read_text())
    columns = [{"position": 1, "kind": "datetime"}]
    document["schema"] |= {"n_columns": 5_000_000, "columns": columns}
    path.write_text(json.dumps(document))
    with refused_cheaply("expecting 5000000 features"):
        model = gbdt.load(path)
        model.save(path)
        model.predict({"x0": 1.0})


def edited(tmp_path, member, changes):
    path = tmp_path / "model.json"
    chain(1, 3).save(path)
    document = json.loads(path.read_text())
    document[member] |= changes
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("name", ["sizes", "column", "levels", "vectors"])
def test_a_list_that_expands_too_far(name, tmp_path):
    data = base64.b64encode(zlib.compress(bytes(2**25))).decode()
    path = edited(tmp_path, "trees", {name: {"type": "<i1", "data": data}})
    with refused_cheaply(f"'{name}' .* more than 32 times its size"):
        gbdt.load(path)


@pytest.mark.parametrize("n_items", [2**16, *range(76_000, 84_000, 997), 3_000_000])
def test_a_list_of_one_number_is_packed_within_that_limit(n_items):
    packed = pack(np.full(n_items, 7))
    assert unpack(packed).tobytes() == np.full(n_items, 7, np.int32).tobytes()
    assert zlib.decompress(packed["data"]) == b"\x07" * n_items
    assert len(packed["data"]) < n_items / 30


def text_scores(n_terms, n_scores):
    terms, ones = [f"w{k}" for k in range(n_terms)], [1] * n_terms
    return [{"op": "text", "of": [2], "terms": terms, "table": [ones] * (1 + n_scores)}]


@pytest.mark.parametrize(
    ("make", "most", "message"),
    [
        (lambda n: text_scores(n, 1), 32_768, "32,768 terms"),
        (lambda n: text_scores(1, n), 64, "64 scores"),
        (lambda n: [{"op": "product", "of": [0, 1]}] * n, 256, "256 pair columns"),
    ],
)
def test_too_many_terms_scores_or_pairs_in_a_file(make, most, message, tmp_path):
    def load(n):
        members = {"columns": [{"position": 2, "kind": "text"}], "derived": make(n)}
        return gbdt.load(edited(tmp_path, "schema", members))

    model = pickle.loads(pickle.dumps(load(most)))
    assert model.encode([[1.0, 1.0, "w0"]])[0, -1] == 1
    with refused_cheaply(message):
        load(most + 1)


def test_a_text_counts_up_to_its_limit_at_fit_and_at_predict():
    words = ["good", "bad"] * 20
    for n_before, is_read in [(100_000 - len("good"), True), (100_000, False)]:
        X, y = {"x": [" " * n_before + word for word in words] * 3}, [1.0, 0.0] * 60
        model = gbdt.train(X, y, column_kinds={"x": "text"}, n_estimators=9, learning_rate=0.5)
        assert model.predict(X)[:2] == pytest.approx([1, 0] if is_read else [0.5, 0.5], abs=0.1)


def test_lists_of_levels_that_overlap_too_much(tmp_path):
    n = 5000
    schema = {"columns": [{"position": 0, "kind": "category", "levels": list(range(2 * n))}]}
    lists = {"sizes": [3], "outputs": [0], "column": [0, -1, -1], "weight": [2, 1, 1], "left": [1]}
    lists |= {"threshold": [0], "missing_left": [0], "n_levels": [n], "gain": [1], "value": [0, 1]}
    path = edited(tmp_path, "schema", schema)
    document = json.loads(path.read_text()) | {"trees_per_round": [n]}
    document["trees"] |= {name: items * n for name, items in lists.items()}
    document["trees"] |= {"first_level": list(range(n)), "levels": list(range(2 * n))}
    path.write_text(json.dumps(document))
    with refused_cheaply("overlap by at most 16,777,216"):
        gbdt.load(path)
