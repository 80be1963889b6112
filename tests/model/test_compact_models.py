"""Packed lists, and splits that share nested sets of levels."""

import base64
import json
import pickle
import random
import zlib
from dataclasses import replace

import numpy as np
import pytest
from fuzzing import damage
from numpy.testing import assert_allclose, assert_array_equal
from random_trees import random_model, random_rows
from runtimes import open_onnx, run_treelite

import gbdt
from gbdt.model.packing import as_text, pack, unpack
from gbdt.schema.schema import Schema
from gbdt.trees import NODE, Tree, Trees

N_LEVELS = 400


def read_as_documented(packed):
    size, content = int(packed["type"][-1]), zlib.decompress(base64.b64decode(packed["data"]))
    count = len(content) // size
    items = np.frombuffer(b"".join(content[i::count] for i in range(count)), packed["type"])
    return read_as_documented(packed["table"])[items] if "table" in packed else items


@pytest.mark.parametrize(
    "values",
    [
        *([-128, 127], [128], [-129], [-(2**15), 2**15], [-(2**31), 2**31 - 1], []),
        [0.1, -0.0, np.inf, 5e-324],
        [0.0, -0.0, -np.inf] * 9,
        np.arange(1000) % 200 / 3,
    ],
)
def test_packing_keeps_every_bit(values):
    values = np.array(values)
    packed = pack(values)
    text = json.loads(json.dumps(as_text(packed)))
    for found in (unpack(packed), unpack(text), read_as_documented(text)):
        assert found.astype(values.dtype).tobytes() == values.tobytes()


def test_a_damaged_file_is_refused_or_works(tmp_path):
    rng, path, n_refused = np.random.default_rng(0), tmp_path / "model.json", 0
    random_model(rng, n_rounds=20)[0].save(path)
    text, X = path.read_text(), random_rows(rng, 30)
    for seed in range(300):
        path.write_text(damage(text, random.Random(seed)))
        try:
            assert len(gbdt.load(path).predict(X)) == len(X)
        except ValueError:
            n_refused += 1
    assert n_refused > 150


def stumps(n_sets):
    """Stumps that list the first few of one of two lists, and the same with a copy for each."""
    rng, shared, copied = np.random.default_rng(n_sets), [], []
    levels = np.concatenate([rng.permutation(N_LEVELS), rng.permutation(N_LEVELS)]).astype(np.int32)
    for first in (0, N_LEVELS):
        for size in np.tile(rng.choice(np.arange(1, N_LEVELS), n_sets, replace=False), 3):
            nodes = np.zeros(3, NODE)
            nodes["column"], nodes["weight"] = [0, -1, -1], [3, 1, 2]
            nodes["value"][1:] = rng.normal(size=2)
            nodes["left"][0], nodes["missing_left"][0], nodes["n_levels"][0] = (
                1,
                rng.integers(2),
                size,
            )
            copied.append(Tree(nodes.copy(), np.sort(levels[first:][:size]), 0))
            nodes["first_level"][0] = first
            shared.append(Tree(nodes, levels[:0], 0))
    return replace(Trees.join(shared), levels=levels), copied


def model_of(trees):
    schema = Schema.learn(np.arange(N_LEVELS)[:, None], categorical_features=[0])[0]
    fixed = {"link": "identity", "trees_per_round": 1, "parameters": {}, "history": {}}
    return gbdt.Model(schema=schema, trees=trees, baseline=np.zeros(1), **fixed)


@pytest.mark.parametrize("n_sets", [1, 6, 7, 127, 128, 300])
def test_nested_sets_route_as_their_copies(n_sets, tmp_path):
    shared, copied = stumps(n_sets)
    model, X = model_of(shared), np.append(np.arange(N_LEVELS), np.nan)[:, None]
    expected = np.zeros(len(X))
    for nodes, levels, *_ in copied:
        goes_left = np.isin(X[:, 0], levels) != nodes["missing_left"][0]
        expected += np.where(goes_left, *nodes["value"][1:])
    assert_array_equal(model.predict(X), expected)
    assert_array_equal([model.predict(row[None])[0] for row in X], expected)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)
    assert_allclose(model.shap_values(X)[:, 0] + model.expected_value, expected, atol=1e-10)
    assert_allclose(run_treelite(model, X), expected, atol=1e-10)
    (raw,) = open_onnx(model, tmp_path).run(["raw"], {"X": model.encode(X)})
    assert_allclose(raw, expected, atol=1e-10)
    assert (tmp_path / "model.onnx").stat().st_size < 30_000 + 100 * len(shared)


def test_target_statistics_take_room_for_their_levels_and_not_their_splits():
    rng = np.random.default_rng(0)
    X = rng.integers(N_LEVELS, size=(6000, 1))
    y = rng.normal(size=N_LEVELS)[X[:, 0]] + rng.normal(size=len(X))
    trees = gbdt.train(X, y, categorical_features=[0], n_jobs=1).trees
    assert trees.nodes["n_levels"].sum() > 200 * N_LEVELS
    assert len(trees.levels) < 20 * N_LEVELS
