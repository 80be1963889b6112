"""Targets, weights, offsets and groups that name a column, or come with a pandas index."""

import narwhals.stable.v1 as narwhals_v1
import narwhals.stable.v2 as narwhals_v2
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import gbdt

QUICK = {"n_estimators": 3, "n_jobs": 1}
CONTAINERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "narwhals v1": narwhals_v1.from_native,
    "narwhals v2": narwhals_v2.from_native,
    "dict": lambda frame: frame.to_dict("list"),
    "records": lambda frame: frame.to_dict("records"),
}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", "b", "shift"])
    frame = frame.assign(y=frame.a + frame.b, weight=rng.uniform(1, 2, 300))
    return frame[frame.b > -1]  # Leaves an index that Arrow stores as a column.


@pytest.mark.parametrize("wrap", CONTAINERS.values(), ids=CONTAINERS)
def test_named_columns_act_as_their_values_and_are_no_input(frame, wrap):
    X = frame[["a", "b"]]
    values = {"y": frame.y, "sample_weight": frame.weight, "offset": frame["shift"]}
    names = {"y": "y", "sample_weight": "weight", "offset": "shift"}
    expected = gbdt.train(X, **values, eval_set={"X": X, **values}, **QUICK)
    model = gbdt.train(wrap(frame), **names, eval_set={"X": wrap(frame), **names}, **QUICK)
    assert model.schema.names == ("a", "b")
    assert model.history == expected.history
    assert_array_equal(
        model.predict(wrap(frame), offset="shift"), expected.predict(X, offset=frame["shift"])
    )


def test_a_list_of_names_is_several_targets_unless_it_could_be_labels(frame):
    model = gbdt.train(frame, ["y", "weight"], **QUICK)
    expected = gbdt.train(frame[["a", "b", "shift"]], frame[["y", "weight"]], **QUICK)
    assert_array_equal(model.predict(frame), expected.predict(frame))
    assert list(gbdt.train(frame[:2], ["a", "b"], loss="log_loss", **QUICK).classes) == ["a", "b"]


@pytest.mark.parametrize(
    ("estimator", "more"),
    [
        (gbdt.GBDTRegressor(**QUICK), {}),
        (gbdt.GBDTClassifier(class_weight="balanced", **QUICK), {}),
        (gbdt.GBDTRanker(**QUICK), {"group": "query"}),
    ],
)
def test_estimators_fit_and_score_named_columns(frame, estimator, more):
    frame = frame.assign(y=(frame.y > 1) * 1, query=np.arange(len(frame)) % 9)
    names = {"y": "y", "sample_weight": "weight", "offset": "shift"} | more
    values = {argument: frame[name] for argument, name in names.items()}
    X = frame.drop(columns=list(names.values()))
    estimator.fit(X, **values, eval_set={"X": X, **values})
    expected = estimator.score(X, **values), estimator.history, list(X)
    estimator.fit(frame, **names, eval_set={"X": frame, **names})
    assert (
        estimator.score(frame, **names),
        estimator.history,
        list(estimator.schema.names),
    ) == expected


def test_an_unknown_name_is_refused(frame):
    with pytest.raises(
        ValueError, match=r"sample_weight names .* 'wieght'. Did you mean .*'weight'"
    ):
        gbdt.train(frame, "y", sample_weight="wieght")
    with pytest.raises(ValueError, match="y names the unknown column 'z'"):
        gbdt.train(frame, ["y", "z"])
    with pytest.raises(ValueError, match="X has no column names"):
        gbdt.train(frame.to_numpy(), "y")


def test_an_index_stored_by_arrow_is_read_only_where_it_is_named(frame):
    table = pa.table(frame.set_index("y"))
    assert gbdt.train(table, "y", **QUICK).schema.names == ("a", "b", "shift", "weight")
    model = gbdt.train(frame, "a", **QUICK)
    assert_array_equal(model.predict(table), model.predict(frame))


@pytest.mark.parametrize("argument", ["y", "sample_weight", "offset"])
def test_the_same_index_in_another_order_warns(frame, argument):
    given = {"y": frame.y, argument: frame.weight[::-1]}
    with pytest.warns(UserWarning, match=f"X and {argument} have the same pandas index labels"):
        gbdt.train(frame[["a"]], **given, **QUICK)


@pytest.mark.filterwarnings("error")
def test_another_index_is_paired_by_position(frame):
    model = gbdt.train(frame[["a"]], frame.y.reset_index(drop=True), **QUICK)
    expected = gbdt.train(frame[["a"]], frame.y, **QUICK)
    assert_array_equal(model.predict(frame), expected.predict(frame))
