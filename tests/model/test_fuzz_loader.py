"""Any file gives a ValueError, or a model that predicts, explains and exports."""

import base64
import json
import pickle
import random
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from fuzzing import damage, each_seed, garble
from numpy.testing import assert_allclose, assert_array_equal
from random_trees import find_leaves, random_tree

import gbdt
from gbdt.model.packing import as_text, pack, unpack
from gbdt.schema.derived.builders import cross, product, ratio, text_scores, weighted_sum, within
from gbdt.schema.schema import Schema
from gbdt.trees import ALL_OUTPUTS, Tree, Trees

pytestmark = pytest.mark.filterwarnings("ignore:In the column", "ignore:This model also reads")

ROW = np.arange(40)
TABLE = {
    "size": np.where(ROW % 7 == 3, np.nan, ROW / 9 - 2),
    "count": ROW % 5,
    "city": [f"city {k}" for k in ROW % 12],
    "code": [f"{k:03}" for k in ROW % 9],
    "when": [f"{13 + k % 15}/{1 + k % 12}/2024 {k % 24}:30+01:00" for k in ROW],
    "stamp": [f"202401{1 + k % 28:02}" for k in ROW],
    "note": [["very good", "not good 猫", None][k % 3] for k in ROW],
}
ODD_INTEGERS = [-(2**31), -129, -2, -1, 0, 1, 2, 3, 127, 128, 255, 256, 2**15, 2**31 - 1]
ODD_FLOATS = [np.nan, np.inf, -np.inf, -1.0, -0.0, 0.0, 5e-324, 0.5, 1.7e308, -1.7e308]


def make_schema():
    """Has every kind of derived column."""
    schema = Schema.learn(TABLE, column_kinds={"note": "text", "stamp": "%Y%m%d"})[0]
    scores = np.array([[10, 5, -3], [6, -9, 2], [10, 0, 7]], np.int16)
    return schema.with_derived(
        [
            text_scores(6, ("good", "not good", "猫"), scores),
            ratio((0, 1)),
            product((0, 1), (0.5, 2.0)),
            within(weighted_sum((0, 1), (1.0, -2.0), (0.0, 2.0), (1.0, 1.5)), (-1, 0), (1, 4)),
            cross((0, 2), ((0.0,), ()), np.array([[0.0, 1], [0, 4], [1, 1], [1, 7]])),
        ]
    )


def make_model(rng, n_outputs):
    """Scalar and vector trees on all columns. A column's category splits share one list."""
    schema, trees, levels, firsts = make_schema(), [], [], {}
    for column, known in schema.encoded_levels.items():
        firsts[column] = len(levels)
        levels += rng.permutation(len(known)).tolist()
    for output in [0, ALL_OUTPUTS, n_outputs - 1, ALL_OUTPUTS]:
        nodes = random_tree(rng, 14, categories=False).nodes
        leaves = np.flatnonzero(nodes["column"] < 0)
        for index in np.flatnonzero(nodes["column"] >= 0):
            node = nodes[index]
            node["column"] = column = rng.choice([rng.integers(schema.n_encoded), 2])
            if column in firsts:
                node["first_level"], node["threshold"] = firsts[column], 0
                node["n_levels"] = rng.integers(len(schema.encoded_levels[column])) + 1
        tree = Tree(nodes, np.empty(0, np.int32), output)
        if output == ALL_OUTPUTS:
            nodes["left"][leaves], nodes["value"] = range(len(leaves)), 0
            tree = tree._replace(vectors=rng.normal(size=(len(leaves), n_outputs)))
        trees.append(tree)
    return gbdt.Model(
        schema=schema,
        trees=replace(Trees.join(trees), levels=np.array(levels, np.int32)),
        baseline=rng.normal(size=n_outputs),
        link="softmax" if n_outputs > 1 else "identity",
        classes=np.arange(n_outputs) if n_outputs > 1 else None,
        trees_per_round=2,
        parameters={"loss": "log_loss"},
        history={"loss": [1.0, 0.5]},
    )


def change_items(document, rng):
    """Edit a list and pack it again, so that its checksum holds."""
    name = rng.choice(list(document["trees"]))
    items = unpack(document["trees"][name])
    at, other = rng.randrange(len(items)), rng.randrange(len(items))
    match rng.randrange(6):
        case 0:
            items = rng.choice([items[:at], np.delete(items, at), np.append(items, items[at])])
        case 1:
            items[[at, other]] = items[[other, at]]
        case 2:
            items[at] += rng.choice([-1, 1])
        case 3:
            items[:] = rng.choice(ODD_FLOATS if items.dtype.kind == "f" else ODD_INTEGERS)
        case _:
            items[at] = rng.choice(ODD_FLOATS if items.dtype.kind == "f" else ODD_INTEGERS)
    document["trees"][name] = as_text(pack(items))


def change_packing(document, rng):
    packed, other = rng.sample(list(document["trees"].values()), 2)
    packed = rng.choice([packed, packed.get("table", packed)])
    data = bytearray(base64.b64decode(packed["data"]))
    at = rng.randrange(len(data))
    match rng.randrange(6):
        case 0:
            data[at] ^= 1 << rng.randrange(8)
        case 1:
            data[at:] = rng.randbytes(rng.choice([0, 1, 40]))
        case 2:
            data = base64.b64decode(other["data"])
        case 3:
            packed["type"] = rng.choice(["<i1", "<i2", "<i4", "<f8", "<i8", "O"])
        case 4:
            packed["table"] = other
    text = base64.b64encode(data).decode()
    packed["data"] = garble(text, rng) if rng.random() < 0.2 else text


def change_schema(document, rng):
    entries = document["schema"][rng.choice(["columns", "derived", "derived"])]
    at = rng.randrange(len(entries))
    texts = [name for name, value in entries[at].items() if isinstance(value, str)]
    if rng.random() < 0.15:
        name = rng.choice(texts)
        entries[at][name] = garble(entries[at][name], rng)
        return
    with suppress(json.JSONDecodeError):
        wrapped = json.dumps({"trees": entries[at], "schema": entries[at - 1]})
        entries[at] = json.loads(damage(wrapped, rng)).get("trees")


def change_anything(document, rng):
    with suppress(json.JSONDecodeError):
        document.update(json.loads(damage(json.dumps(document), rng)))


def walk(model, encoded):
    raw, trees = np.tile(model.baseline, (len(encoded), 1)), model.trees
    for nodes, output in zip(np.split(trees.nodes, trees.starts[1:-1]), trees.outputs, strict=True):
        leaves = nodes[find_leaves(Tree(nodes, trees.levels, output), encoded)]
        if output == ALL_OUTPUTS:
            raw += trees.vectors[leaves["left"]]
        else:
            raw[:, output] += leaves["value"]
    return raw


def use(model, rng, folder):
    assert "rounds" in repr(model.summary())
    n_rows = rng.choice([3, 40])
    X = {name: column[:n_rows] for name, column in TABLE.items()}
    try:
        encoded = model.encode(X)
    except (TypeError, ValueError):  # The schema now describes another table.
        return
    offset = {"offset": 0} if model.needs_offset else {}
    raw = model.predict_raw(X, **offset)
    assert_array_equal(raw.reshape(len(raw), -1), walk(model, encoded))
    assert_array_equal(model.encode({name: column[1] for name, column in X.items()})[0], encoded[1])
    assert len(list(model.staged_predict(X, **offset))) == model.n_rounds
    values, pairs = model.shap_values(X), model.shap_interaction_values(X)
    trees = model.trees
    size = np.abs([*trees.nodes["value"], *trees.vectors.flat, *model.baseline]).max()
    if size < 1e300:
        assert_allclose(values.sum(axis=1) + model.expected_value, raw, atol=1e-8 * size)
        assert_allclose(pairs.sum(axis=2), values, atol=1e-8 * size)
    if rng.random() < 0.3:
        model.to_onnx(folder / "model.onnx")
        assert model.to_treelite(raw=True, encoded=True).num_feature == encoded.shape[1]


@each_seed
@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("change", [change_items, change_packing, change_schema, change_anything])
def test_a_damaged_file_is_refused_or_works(change, n_outputs, seed, tmp_path):
    rng, path = random.Random(f"{change.__name__} {n_outputs} {seed}"), tmp_path / "model.json"
    make_model(np.random.default_rng(seed), n_outputs).save(path)
    text, n_loaded = path.read_text(), 0
    for _ in range(100):
        document = json.loads(text)
        change(document, rng)
        path.write_text(json.dumps(document))  # After a failure, this is the culprit.
        try:
            model = gbdt.load(path)
        except ValueError:
            continue
        n_loaded += 1
        with np.errstate(all="ignore"):  # Huge leaves may overflow.
            use(pickle.loads(pickle.dumps(model)), rng, tmp_path)
    assert 0 < n_loaded < 90
