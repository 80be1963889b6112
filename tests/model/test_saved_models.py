"""Files of each format version keep their meaning, and no damage to one gets past the loader."""

import json
import pickle
import random
import re

import numpy as np
import pytest
from fuzzing import damage
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import FOLDER, FOLDER_2, FOLDER_3, PATHS, make_table, results, table_for

import gbdt
from gbdt.losses.links import LINKS
from gbdt.schema.derived.grammar import OPERATIONS

EXPECTED = json.loads((FOLDER.parent / "version_1_results.json").read_text())
RECORDED = json.loads((FOLDER.parent / "version_2_results.json").read_text())
RECORDED_3 = json.loads((FOLDER.parent / "version_3_results.json").read_text())


def assert_results(model, X, recorded):
    found = results(model, X)
    for method, expected in recorded.items():
        if (
            model.schema.pairs
            and not model.schema.stand_ins
            and method in ("shap_values", "importances")
        ):
            continue  # Release 0.2.0 halved a pair's credit.
        if method in ("encode", "predict_raw", "labels"):
            assert_array_equal(found[method], expected, method, strict=True)
        else:  # The last bit of exp depends on the platform.
            assert_allclose(found[method], expected, rtol=1e-13, atol=1e-13, err_msg=method)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_saved_model_predicts_as_it_did(name):
    model = gbdt.load(FOLDER / f"{name}.json")
    assert_results(model, table_for(model, 6), EXPECTED[name])


@pytest.mark.parametrize("name", ["squared_error", "forest", "intervals", "poisson", "huber"])
def test_the_parameters_of_a_saved_model_fit_another(name):
    parameters, table = gbdt.load(FOLDER / f"{name}.json").parameters, make_table(200)
    model = gbdt.train(table, np.arange(200) % 3 + 1, **parameters)
    assert model.parameters.items() >= parameters.items()


@pytest.mark.parametrize(
    ("names", "expected"), [(None, "x0"), (["size"], "size"), (["0"], "0")], ids=str
)
def test_a_constraint_that_was_saved_by_position_gets_its_columns_name(names, expected, tmp_path):
    document = json.loads((FOLDER / "squared_error.json").read_text())
    document["parameters"]["monotonic_cst"] = {"0": 1}
    document["schema"] = {"n_columns": 3, "names": names and [*names, "b", "c"], "columns": []}
    document["trees"] = {name: [] for name in document["trees"]}
    (tmp_path / "model.json").write_text(json.dumps(document))
    assert gbdt.load(tmp_path / "model.json").parameters["monotonic_cst"] == {expected: 1}


def test_a_saved_estimator_keeps_its_settings():
    classifier = gbdt.GBDTClassifier.load(FOLDER / "estimator.json")
    assert classifier.max_leaf_nodes == 4
    assert classifier.predict(make_table(6)).tolist() == EXPECTED["estimator"]["labels"]


@pytest.mark.filterwarnings("ignore:Trying to unpickle")  # From another scikit-learn.
def test_pickles_of_the_first_release_load_whole():
    loaded = pickle.loads((FOLDER / "models.pickle").read_bytes())
    assert loaded["estimator"].get_params()["max_leaf_nodes"] == 4
    loaded["estimator"] = loaded["estimator"].model_
    for name, model in loaded.items():
        expected = gbdt.load(FOLDER / f"{name}.json")
        for each in (model, pickle.loads(pickle.dumps(model))):
            assert_results(each, table_for(each, 6), EXPECTED[name])
            assert (each.history, each.parameters) == (expected.history, expected.parameters)
            assert each.n_averaged_rounds == (each.n_rounds if name == "forest" else 0)


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
@pytest.mark.parametrize("name", RECORDED)
def test_files_and_pickles_of_version_2_load_whole(name):
    path = FOLDER_2 / f"{name}.json"
    saved, pickled = gbdt.load(path), pickle.loads((FOLDER_2 / "models.pickle").read_bytes())[name]
    if name.startswith("GBDT"):
        assert getattr(gbdt, name).load(path).get_params() == pickled.get_params()
        assert pickled.max_leaf_nodes == 4
        pickled = pickled.model_
    document = json.loads(path.read_text())
    for model in (saved, pickled, pickle.loads(pickle.dumps(saved))):  # The last is of version 3.
        assert_results(model, RECORDED[name]["rows"], RECORDED[name]["results"])
        assert (model.validation, model.margins) == (document["validation"], document["margins"])
        for metric, scores in document["history"].items():
            assert_array_equal(model.history[metric], np.array(scores, float))


def test_the_files_of_version_2_use_every_part_of_the_format():
    links, kinds, split_kinds, has_shared_levels = set(), set(), set(), False
    for name in RECORDED:
        model = gbdt.load(FOLDER_2 / f"{name}.json")
        schema, nodes = model.schema, model.trees.nodes
        links.add(model.link)
        kinds.update(schema.kinds)
        if (nodes["column"] >= schema.n_columns).any():
            split_kinds.update(each.kind for each in schema.derived)
        has_shared_levels |= nodes["n_levels"].sum() > len(model.trees.levels)
    assert links == set(LINKS)
    assert kinds == {"number", "category", "datetime", "duration", "text", "id", "ignore", "empty"}
    assert split_kinds == {"calendar", "codes", "text", "cross", "product", "ratio", "sum"}
    assert has_shared_levels


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
@pytest.mark.parametrize("name", RECORDED_3)
def test_files_and_pickles_of_version_3_load_whole(name):
    path = FOLDER_3 / f"{name}.json"
    pickled = pickle.loads((FOLDER_3 / "models.pickle").read_bytes())[name]
    document = json.loads(path.read_text())
    for model in (gbdt.load(path), getattr(pickled, "model_", pickled)):
        assert_results(model, RECORDED_3[name]["rows"], RECORDED_3[name]["results"])
        assert (model.threshold, model.validation) == (
            document["threshold"],
            document["validation"],
        )
        if not name.startswith("resaved"):  # From version 2, which has no profile.
            assert [*map(list, model.profile.columns)] == document["profile"]["columns"]
        assert model.leaf_errors.any() == (name == "additive")


def test_the_files_of_version_3_use_every_operation():
    text = "".join(path.read_text() for path in FOLDER_3.glob("*.json"))
    assert set(re.findall(r'"op": ?"(\w+)"', text)) == set(OPERATIONS)


def use(model, rng):
    n_rows = rng.choice([1, 5, 70])
    X = table_for(model, n_rows)
    offset = np.zeros((n_rows, model.n_outputs)) if model.needs_offset else None
    try:
        model.encode(X)
    except (TypeError, ValueError):  # The schema now describes another table.
        return
    raw = model.predict_raw(X, offset=offset)
    assert len(model.predict(X, offset=offset)) == n_rows
    assert len(list(model.staged_predict(X, offset=offset))) == model.n_rounds
    leaves = model.trees.nodes[model.apply(X) + model.trees.starts[:-1]]
    assert (leaves["column"] == -1).all()
    values, pairs = model.shap_values(X), model.shap_interaction_values(X)
    size = np.abs(np.append(model.trees.nodes["value"], model.baseline)).max()
    if size < 1e300:
        assert_allclose(values.sum(axis=1) + model.expected_value, raw, atol=1e-9 * size)
        assert_allclose(pairs.sum(axis=2), values, atol=1e-9 * size)


@pytest.mark.parametrize("original", PATHS, ids=lambda path: path.stem)
def test_a_damaged_file_is_refused_or_works(original, tmp_path):
    rng, path, text = random.Random(original.stem), tmp_path / "model.json", original.read_text()
    load = gbdt.GBDTClassifier.load if original.stem == "estimator" else gbdt.load
    n_loaded = 0
    for _ in range(200):
        path.write_text(damage(text, rng))
        try:
            loaded = load(path)
        except ValueError:
            continue
        n_loaded += 1
        with np.errstate(all="ignore"):  # Huge leaves may overflow.
            use(pickle.loads(pickle.dumps(getattr(loaded, "model_", loaded))), rng)
    assert 10 < n_loaded < 190
