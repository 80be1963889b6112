"""Exported models run in ONNX Runtime and in treelite's own predictor."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_trees import CATEGORY_COLUMN, N_COLUMNS, N_LEVELS, random_rows, random_tree
from runtimes import open_onnx, run_treelite
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier

import gbdt
from gbdt.losses.links import LINKS, class_count
from gbdt.schema.schema import Schema
from gbdt.table.levels import object_array
from gbdt.trees import Trees

ROWS = random_rows(np.random.default_rng(0), 2000)
SHAPES = [(link, 1) for link in LINKS if link != "softmax"]
SHAPES += [(link, 3) for link in LINKS]


def make_model(link="identity", n_outputs=1, sizes=(1, 2, 3, 3, 8, 30), seed=0, **settings):
    rng = np.random.default_rng(seed)
    trees = [random_tree(rng, size, k) for size in sizes for k in range(n_outputs)]
    n_classes = class_count(link, n_outputs)
    return gbdt.Model(
        schema=Schema(N_COLUMNS, None, {CATEGORY_COLUMN: object_array(range(N_LEVELS))}),
        trees=Trees.join(trees),
        baseline=rng.normal(size=n_outputs),
        link=link,
        trees_per_round=n_outputs,
        parameters={},
        history={},
        **{"classes": n_classes and 10 * np.arange(n_classes)} | settings,
    )


def test_treelite_must_be_asked_by_name_where_levels_are_not_their_positions():
    X = np.array([[10.0], [20], [30]] * 30)
    model = gbdt.train(X, X[:, 0] % 20, categorical_features=[0], n_estimators=3, n_jobs=1)
    with pytest.raises(ValueError, match="encoded=True"):
        model.to_treelite()


def test_no_export_takes_the_plain_table_for_one_with_derived_columns(tmp_path):
    days = pd.date_range("2020-01-01", periods=300)
    X = pd.DataFrame({"day": days})
    model = gbdt.train(X, 1.0 * (days.day_of_week > 4), n_estimators=3, n_jobs=1)
    with pytest.raises(ValueError, match=r"'day \(.*encoded=True"):
        model.to_treelite()
    assert_allclose(run_treelite(model, X, encoded=True), model.predict(X))
    with pytest.raises(Exception, match="invalid dimensions"):
        open_onnx(model, tmp_path).run(None, {"X": model.encode(X)[:, :1]})


@pytest.mark.parametrize(("link", "n_outputs"), SHAPES)
def test_onnx_computes_each_link(link, n_outputs, tmp_path):
    model = make_model(link, n_outputs)
    outputs = open_onnx(model, tmp_path).run(None, {"X": model.encode(ROWS)})
    methods = [model.predict, model.predict_proba, model.predict_raw]
    for output, method in zip(outputs, methods[:: 2 if model.classes is None else 1], strict=True):
        assert_allclose(output, method(ROWS), rtol=1e-12, atol=1e-13, strict=True)


@pytest.mark.parametrize("sizes", [(), (1,), (3,) * 20, (200,) * 5])
@pytest.mark.parametrize("seed", range(3))
def test_any_shape_of_tree_exports(sizes, seed, tmp_path):
    model = make_model(sizes=sizes, seed=seed)
    [raw] = open_onnx(model, tmp_path).run(["raw"], {"X": model.encode(ROWS)})
    assert_allclose(raw, model.predict_raw(ROWS), atol=1e-12)
    assert_allclose(run_treelite(model, ROWS), model.predict_raw(ROWS), atol=1e-12)


@pytest.mark.parametrize("labels", [["no", "sí"], [False, True], [0.0, 2.0], np.uint8([1, 2])])
def test_onnx_keeps_labels_and_takes_an_offset(labels, tmp_path):
    model = make_model("logistic", classes=np.array(labels), needs_offset=True)
    offset = np.linspace(-5, 5, len(ROWS))
    inputs = {"X": model.encode(ROWS), "offset": offset[:, None]}
    [found] = open_onnx(model, tmp_path).run(["prediction"], inputs)
    assert_array_equal(found, model.predict(ROWS, offset=offset))


@pytest.mark.parametrize("n_levels", [3, 40, 2000])
def test_a_raw_frame_reaches_both_exports(n_levels, tmp_path):
    rng = np.random.default_rng(0)
    codes, seconds = rng.integers(n_levels, size=6000), rng.integers(2, size=6000)
    frame = pd.DataFrame(
        {"city": codes.astype(str), "when": pd.to_datetime(1700000000 + seconds, unit="s")}
    )
    y = rng.normal(size=n_levels)[codes] + seconds
    estimator = gbdt.GBDTRegressor(n_estimators=8, min_samples_leaf=1, n_jobs=1).fit(frame, y)
    frame.loc[:9, "city"], frame.loc[10:19, "city"] = None, "unseen"
    frame = frame[["when", "city"]]

    session = open_onnx(estimator, tmp_path)
    [found] = session.run(["prediction"], {"X": estimator.encode(frame)})
    assert_allclose(found, estimator.predict(frame), atol=1e-12)
    assert_allclose(
        run_treelite(estimator, frame, encoded=True), estimator.predict(frame), atol=1e-12
    )
    schema = json.loads(session.get_modelmeta().custom_metadata_map["gbdt.schema"])
    assert schema["names"] == ["city", "when"]


def test_encode_fills_in_sparse_rows():
    model = make_model()
    assert_array_equal(model.encode(sparse.csr_array(ROWS)), ROWS)


@pytest.mark.parametrize(("link", "n_outputs"), SHAPES)
def test_treelite_computes_each_link_or_refuses_it(link, n_outputs):
    model = make_model(link, n_outputs)
    assert_allclose(run_treelite(model, ROWS, raw=True), model.predict_raw(ROWS), atol=1e-12)
    if link in ("sorted", "shares"):
        with pytest.raises(ValueError, match=link):
            model.to_treelite()
    else:
        expected = LINKS[link](model.predict_raw(ROWS).reshape(len(ROWS), -1)).squeeze()
        assert_allclose(run_treelite(model, ROWS), expected, rtol=1e-6)


def test_treelite_takes_a_forest_of_two_classes():
    X = np.random.default_rng(0).normal(size=(100, 3))
    model = gbdt.convert(RandomForestClassifier(5, random_state=0).fit(X, X[:, 0] > X[:, 1]))
    assert_allclose(run_treelite(model, X), model.predict_proba(X)[:, 1], atol=1e-12)


@pytest.mark.parametrize(("link", "n_outputs"), [("logistic", 1), ("shares", 1), ("softmax", 2)])
def test_the_threshold_reaches_onnx(link, n_outputs, tmp_path):
    model = make_model(link, n_outputs, threshold=0.8)
    [found] = open_onnx(model, tmp_path).run(["prediction"], {"X": model.encode(ROWS)})
    assert_array_equal(found, 10 * (model.predict_proba(ROWS)[:, 1] >= 0.8))


def test_treelite_refuses_an_offset():
    with pytest.raises(ValueError, match="offset"):
        make_model(needs_offset=True).to_treelite()
