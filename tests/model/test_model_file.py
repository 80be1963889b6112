import json
import os
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from random_trees import (
    CATEGORY_COLUMN,
    N_COLUMNS,
    N_LEVELS,
    random_model,
    random_rows,
    random_tree,
)

from gbdt.model.file import load
from gbdt.schema.schema import Schema
from gbdt.trees import Trees

# A file as the first release wrote it. It must load for ever.
VERSION_1 = """{
"format":"gbdt", "version":1, "link":"identity", "baseline":[20.0], "trees_per_round":1,
"needs_offset":false, "margins":[],
"classes":null, "parameters":{}, "metadata":{}, "history":{"loss":[1.0,0.0]},
"schema":{"n_columns":2, "names":["x","city"],
  "columns":[{"position":1, "kind":"category", "levels":["a","b","c"]}]},
"trees":{"sizes":[5,3], "outputs":[0,0], "column":[0,-1,0,-1,-1,1,-1,-1],
  "weight":[4,2,2,1,1,4,2,2], "left":[1,3,1], "threshold":[0.5,"inf",0.0], "missing_left":[0,0,1],
  "n_levels":[0,0,2], "gain":[9.0,1.0,4.0], "value":[-5.0,5.0,7.0,-1.0,1.0], "levels":[0,2]}
}"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture
def model():
    """A model that uses every member of the format."""
    rng = np.random.default_rng(0)
    X = np.zeros((N_LEVELS, N_COLUMNS))
    X[:, CATEGORY_COLUMN] = range(N_LEVELS)
    return random_model(
        rng,
        n_outputs=3,
        schema=Schema.learn(X, [CATEGORY_COLUMN])[0],
        trees=Trees.join([random_tree(rng, 1 + 9 * t, t % 3) for t in range(6)]),
        link="softmax",
        classes=np.array(["NaN", 'ü"\n', "猫"]),
        needs_offset=True,
        parameters={"loss": "log_loss", "max_depth": np.int64(3)},
        history={"loss": [0.1, np.inf, np.nan]},
        metadata={"estimator": {"seen": [1, None]}},
    )[0]


def test_a_round_trip_keeps_every_bit(model, path):
    model.save(path)
    json.loads(path.read_bytes().decode("ascii"), parse_constant=pytest.fail)
    loaded, rng = load(str(path)), np.random.default_rng(1)
    X, offset = random_rows(rng, 100), rng.normal(size=(100, 3))
    for method in ("predict", "predict_raw", "apply"):
        expected = getattr(model, method)(X, offset=offset)
        assert_array_equal(getattr(loaded, method)(X, offset=offset), expected, strict=True)
    for field in ("threshold", "value", "weight", "gain"):
        assert loaded.trees.nodes[field].tobytes() == model.trees.nodes[field].tobytes()
    assert (loaded.parameters, loaded.metadata) == (model.parameters, model.metadata)
    np.testing.assert_equal(loaded.history, model.history)
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first


def test_a_model_without_trees_round_trips(path):
    model, _ = random_model(np.random.default_rng(0), 0)
    model.save(path)
    assert load(path).predict(np.zeros((1, N_COLUMNS))) == model.baseline


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_version_1_loads_however_an_editor_saved_it(path, encoding, newline):
    text = json.dumps(json.loads(VERSION_1), indent=2, sort_keys=True)
    path.write_text(text, encoding, newline=newline)
    X = {"x": [0.5, np.inf, np.nan], "city": ["a", "b", "unseen"]}
    assert_array_equal(load(path).predict(X), [16, 24, 26])


def test_a_file_cut_short_is_refused(path):
    for length in range(0, len(VERSION_1), 7):
        path.write_text(VERSION_1[:length])
        with pytest.raises(ValueError, match="cut short"):
            load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":4', "Upgrade gbdt"),
        ('"version":1', '"version":true', "wrong type"),
        ('"version":1', '"version":1, "version":1', "twice"),
        ('"version":1', '"version":1, "scale":2', "not part of the format"),
        ('"gbdt"', '"other"', "not a gbdt model"),
        ('"metadata":{},', "", "'metadata' is missing"),
        ('"identity"', '"os.system"', "link must be"),
        ("[20.0]", "[NaN]", "not valid JSON"),
        ("[20.0]", "[1e999]", "finite"),
        ("[20.0]", "[]", "baseline"),
        ("[20.0]", '["20"]', "list of numbers"),
        ('"trees_per_round":1', '"trees_per_round":3', "rounds of 3"),
        ('"classes":null', '"classes":{"dtype":"<i8", "values":[0,1]}', "probabilities"),
        ("[5,3]", "[5,2000000000]", "root"),
        ("[5,3]", "[9,-1]", "root"),
        ('"outputs":[0,0]', '"outputs":[0,1]', "output"),
        ('"column":[0', '"column":[2', "Node 0 of tree 0 uses an unknown column"),
        ('"column":[0', '"column":[4294967296', "32 bits"),
        ("[1,3,1]", "[1,1,1]", "Node 2 of tree 0 has children"),
        ("[1,3,1]", "[1,4,1]", "children"),
        ("[1,3,1]", "[1,3,-4]", "children"),
        ("[1,3,1]", "[2,3,1]", "one parent"),
        ("[1,3,1]", "[1,3,1.5]", "whole numbers"),
        ("[1,3,1]", "[1]", "each split"),
        ('"inf"', '"nan"', "threshold"),
        ("-5.0", '"inf"', "not finite"),
        ("[4,2,", "[-4,2,", "weight"),
        ("[0,0,1]", "[0,0,2]", "missing_left"),
        ("[0,0,2]", "[0,0,2000000000]", "adds up"),
        ("[0,0,2]", "[-1,0,3]", "adds up"),
        ("[0,0,2]", "[-2,0,2]", "not there"),
        ("[0,0,2]", "[2,0,0]", "column lacks"),
        ("[0,2]", "[0,3]", "column lacks"),
    ],
)
def test_an_edited_file_is_refused(path, old, new, message):
    assert old in VERSION_1
    path.write_text(VERSION_1.replace(old, new))
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.parametrize("content", [b"[]", b"\x80\x04K\x01.", b"[" * 100_000], ids=len)
def test_other_files_are_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"Cannot load .*model\.json"):
        load(path)


def places(container):
    for key in list(container) if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from places(container[key])


@pytest.mark.parametrize("junk", [None, True, -1, 1, 3, 2**31 - 1, 10**400, "x", [], [[1]], {}])
def test_any_one_change_gives_a_value_error_or_a_working_model(path, junk):
    document, n_refused = json.loads(VERSION_1), 0
    for container, key in places(document):
        original, container[key] = container[key], junk
        path.write_text(json.dumps(document))
        container[key] = original
        try:
            model = load(path)
            raw = model.predict_raw({"x": [1.0] * 30, "city": ["c"] * 30})
        except ValueError:
            n_refused += 1
        else:
            assert np.isfinite(raw).all()
    assert n_refused > 20


def test_memory_follows_the_file_and_not_the_numbers_in_it(path):
    document = json.loads(VERSION_1)
    document["schema"] |= {"n_columns": 2**31 - 1, "names": None}
    document["trees"]["column"][0] = 2**31 - 2
    path.write_text(json.dumps(document))
    tracemalloc.start()
    try:
        load(path)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_a_failed_save_leaves_the_earlier_file(model, path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*model\.json"):
        model.save(path)
    model.metadata["callback"] = print
    with pytest.raises(ValueError, match="metadata"):
        model.save(path)
    assert path.read_text() == "earlier"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_saving_again_keeps_links_and_permissions(model, path):
    path.touch(0o600)
    link = path.with_name("latest.json")
    link.symlink_to(path)
    model.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert load(path).n_rounds == 2
