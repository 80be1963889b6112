"""Raw frames: every library gives the same table, and later frames are matched by value."""

import json
import pickle
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gbdt.schema.schema import Schema

NAN = np.nan
# Name: values, kind, encoded values.
COLUMNS = {
    "float": ([0.1, None, np.inf], "number", [0.1, NAN, np.inf]),
    "int": ([1700000001, None, 1700000000], "number", [1700000001, NAN, 1700000000]),
    "bool": ([True, None, False], "number", [1, NAN, 0]),
    "decimal": ([Decimal("1.10"), None, Decimal("0.35")], "number", [1.1, NAN, 0.35]),
    '名 "<b>"': (["é", None, "a\0"], "category", [1, NAN, 0]),
    "bytes": ([b"\xff", None, b"a"], "category", [1, NAN, 0]),
    "date": ([date(1970, 1, 2), None, date(1969, 12, 31)], "datetime", [86400, NAN, -86400]),
    "instant": (
        [datetime(1970, 1, 1, 0, 0, 1, 5000, UTC), None, None],
        "datetime",
        [1.005, NAN, NAN],
    ),
    "span": ([timedelta(seconds=1.5), None, timedelta(-1)], "duration", [1.5, NAN, -86400]),
    "clock": ([time(1), None, time(0, 1)], "duration", [3600, NAN, 60]),
    "null": ([None, None, None], "empty", [NAN, NAN, NAN]),
}
RAW = {name: values for name, (values, _, _) in COLUMNS.items()}
CALENDAR = [[4, NAN, 2], [2, NAN, 31], [1, NAN, 12], [2, NAN, 365]]  # Of the dates.
ENCODED = np.array([encoded for _, _, encoded in COLUMNS.values()] + CALENDAR)
CONTAINERS = {
    "dict": dict,
    "records": lambda raw: pa.table(raw).to_pylist(),
    "pandas": pd.DataFrame,
    "pandas objects": lambda raw: pd.DataFrame(raw, dtype=object),
    # pandas 2 casts infinity to an integer on the way, which NumPy warns of.
    "pandas nullable": np.errstate(invalid="ignore")(
        lambda raw: pd.DataFrame(raw).convert_dtypes()
    ),
    "pandas arrow": lambda raw: pa.table(raw).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars to arrow": lambda raw: pl.DataFrame(raw).to_arrow(),
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "arrow chunks": lambda raw: pa.concat_tables([pa.table(raw)[:1], pa.table(raw)[1:]]),
    "narwhals": lambda raw: narwhals.from_native(pl.DataFrame(raw)),
}


@pytest.fixture(params=CONTAINERS)
def frame(request):
    return CONTAINERS[request.param]


def test_every_container_gives_the_same_schema_and_table(frame):
    schema, table = Schema.learn(frame(RAW))
    assert schema.names == tuple(COLUMNS)
    assert schema.kinds == tuple(kind for _, kind, _ in COLUMNS.values())
    assert schema.to_json() == Schema.learn(RAW)[0].to_json()
    assert_array_equal(table.columns, ENCODED)


@pytest.mark.parametrize("categorical", [None, list(COLUMNS)])
def test_saved_schema_matches_reordered_and_extra_columns(frame, categorical):
    schema, table = Schema.learn(RAW, categorical)
    later = frame({"extra": [[1], [2], [3]]} | dict(reversed(RAW.items())))
    saved = json.loads(json.dumps(schema.to_json(), allow_nan=False))
    for copy in Schema.from_json(saved), pickle.loads(pickle.dumps(schema)):
        assert_array_equal(copy.encode(later).columns, table.columns)


@pytest.mark.parametrize("row", range(3))
def test_one_row_as_a_dict(row):
    table = Schema.learn(RAW)[0].encode({name: values[row] for name, values in RAW.items()})
    assert_array_equal(table.columns, ENCODED[:, [row]])


@pytest.mark.parametrize("n_rows", [1, 19, 20])
def test_few_records_and_many_give_the_same_rows(n_rows):
    rows = np.arange(n_rows) % 3
    records = [{name: values[row] for name, values in RAW.items()} for row in rows]
    assert_array_equal(Schema.learn(RAW)[0].encode(records).columns, ENCODED[:, rows])


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_no_rows_at_predict(container):
    assert np.shape(Schema.learn(RAW)[0].encode(container(RAW)[:0]).columns) == (len(ENCODED), 0)


def test_missing_and_duplicated_names_are_refused():
    schema, _ = Schema.learn({"age": [1], "town": ["a"]})
    for X in pd.DataFrame({"Age": [1], "town": ["a"]}), {"Age": 1, "town": "a"}:
        with pytest.raises(ValueError, match=r"missing.*'age'.*'Age'"):
            schema.encode(X)
    for read in Schema.learn, schema.encode:
        with pytest.raises(ValueError, match="'age' is duplicated"):
            read(pd.DataFrame([[1, 2, "a"]], columns=["age", "age", "town"]))
    with pytest.raises(ValueError, match=r"'age'.*Row 1 lacks"):
        schema.encode([{"age": 1, "town": "a"}, {"town": "a"}])


def test_integer_column_names_are_matched_too():
    X = pd.DataFrame([[1.0, 2.0]])
    assert_array_equal(Schema.learn(X)[0].encode(X[[1, 0]]).columns, [[1], [2]])


def dictionary(codes, values):
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.uint8()), values)


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(["ж", "new", None, "b"], ["unused", "ж", "new", "b"], ordered=True),
        pd.array(["ж", "new", None, "b"], "string[python]"),
        pl.Series(["ж", "new", None, "b"], dtype=pl.Categorical),
        pl.Series(["ж", "new", None, "b"], dtype=pl.Enum(["unused", "ж", "new", "b"])),
        pa.array(["ж", "new", None, "b"], pa.string_view()),
        pa.chunked_array([dictionary([0, 1], ["ж", "new"]), dictionary([None, 0], ["b"])]),
        dictionary([0, 1, 2, 3], ["ж", "new", None, "b"]),
        np.array(["ж", "new", None, "b"], np.dtypes.StringDType(na_object=None)),
        np.ma.array(["ж", "new", "a", "b"], mask=[0, 0, 1, 0]),
    ],
)
def test_levels_match_by_value_and_unseen_ones_are_missing(column):
    schema, _ = Schema.learn({"c": ["b", "a", "ж"]})
    assert_array_equal(schema.encode({"c": column}).columns, [[2, NAN, NAN, 1]])
    assert Schema.learn({"c": column}, ["c"])[0].levels[0].tolist() == ["b", "new", "ж"]


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([10_000_000, -1, 2**62 + 1, 2**62]),
        pd.Categorical([0.5, np.inf, 2]),
        pd.Categorical([1, "1", (1, 2)]),
        pd.Categorical(pd.to_datetime([1, 2], utc=True)),
        pd.Categorical(pd.period_range("2020", periods=2, freq="M")),
        pd.cut([1, 5, 9], 3),
    ],
)
def test_levels_of_any_type_survive_json_and_a_change_of_container(column):
    schema, table = Schema.learn(pd.DataFrame({"c": column}), ["c"])
    assert sorted(table.columns[0]) == list(range(len(column)))
    saved = Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False)))
    assert_array_equal(saved.encode(pd.DataFrame({"c": list(column)})).columns, table.columns)


def test_many_levels():
    order = np.random.default_rng(0).permutation(100_000)
    _, table = Schema.learn(pl.DataFrame({"id": [f"{i:06}" for i in order]}), ["id"])
    assert_array_equal(table.columns[0], order)


@pytest.mark.parametrize("fitted", ["int", "date", "span", "bytes"])
@pytest.mark.parametrize("given", ["int", "date", "span", '名 "<b>"'])
def test_a_change_of_kind_is_refused(fitted, given):
    schema, _ = Schema.learn({"c": RAW[fitted]})
    assert np.isnan(schema.encode(pd.DataFrame({"c": pd.array([None], "Float64")})).columns).all()
    if fitted != given:
        for X in pl.DataFrame({"c": RAW[given]}), {"c": RAW[given][0]}:
            with pytest.raises(ValueError, match=r"column 'c'.*(at fit, but now|cannot be read)"):
                schema.encode(X)


def test_a_column_that_was_all_missing_accepts_any_kind():
    schema, _ = Schema.learn(pd.DataFrame({"c": [NAN]}))
    assert np.isnan(schema.encode({"c": "text"}).columns).all()


def test_time_unit_and_zone_do_not_matter():
    ticks = np.random.default_rng(0).integers(-(2**41), 2**41, 200)
    times = pd.Series(ticks.astype("M8[ms]")).dt.tz_localize("UTC")
    schema, table = Schema.learn(times.to_frame("t"))
    for unit in "ms", "us", "ns":
        X = times.dt.as_unit(unit).dt.tz_convert("Asia/Tokyo").to_frame("t")
        for later in X, X.astype(object), pl.from_pandas(X), pa.table(X):
            assert_array_equal(schema.encode(later).columns, table.columns)


def test_object_columns_are_read_by_content():
    values = [1, 2.5, Decimal(3), np.int8(4), True, None, pd.NA, pd.NaT, NAN, np.ma.masked]
    schema, table = Schema.learn({"c": values})
    assert schema.kinds == ("number",)
    assert_array_equal(table.columns[0], [1, 2.5, 3, 4, 1] + [NAN] * 5)
    with pytest.raises(ValueError, match=r"'c'.*1.5 and 'high'.*categorical_features"):
        Schema.learn({"c": [1.5, "high"]})


@pytest.mark.parametrize("number", [int, Decimal])
def test_integers_are_never_merged(frame, number):
    X = frame({"id": [number(2**60), None, number(2**60 + 1)], "x": [1, 2, 3]})
    if isinstance(X, pd.DataFrame) and number is int:
        X["id"] = pd.array([2**60, None, 2**60 + 1])  # pandas itself would round them.
    with pytest.raises(ValueError, match=r"'id'.*cannot tell"):
        Schema.learn(X)
    assert_array_equal(Schema.learn(X, ["id"])[1].columns[0], [0, NAN, 1])


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_floats_are_shared_and_small_integers_are_narrow(container):
    X = container({"f": np.array([0.1, 0.2]), "i": np.array([1, 2])})
    floats, integers = Schema.learn(X)[1].columns
    assert np.shares_memory(floats, X["f"].to_numpy())
    assert integers.dtype == np.float32


def test_nested_values_and_other_lazy_frames_are_refused():
    with pytest.raises(TypeError, match=r"'c'.*not supported"):
        Schema.learn(pl.DataFrame({"c": [[1], [2]]}))
    with pytest.raises(TypeError, match="Collect"):
        Schema.learn(narwhals.from_native(pl.LazyFrame({"c": [1]})))


@pytest.mark.parametrize("pool", [["b", None, "a", "a\0b", "a\0c"], [1, 1.0, NAN, 2.5, pd.NA]])
def test_long_object_columns_that_repeat_their_objects(pool):
    values = np.random.default_rng(0).choice(np.array(pool, object), 10_000)[::2]
    schema, table = Schema.learn(pd.DataFrame({"c": values}, dtype=object))
    expected_schema, expected = Schema.learn({"c": list(values)})
    assert schema.to_json() == expected_schema.to_json()
    assert_array_equal(table.columns, expected.columns)


@pytest.mark.parametrize("n_rows", [1, 1023, 1024])
@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_short_and_long_columns_of_text_are_read_alike(container, n_rows):
    schema = Schema.learn({"x": ["a", "b", "é"] * 9})[0]
    codes = {"é": 2, None: np.nan, "a": 0, "unseen": np.nan, "b": 1}
    texts = [*codes] * n_rows
    found = schema.encode(container({"x": texts[:n_rows]})).column(0)
    assert_array_equal(found, [codes[text] for text in texts[:n_rows]])


def test_the_repeated_hour_is_two_instants():
    times = [
        datetime(2023, 11, 5, 1, 30, tzinfo=ZoneInfo("America/New_York"), fold=k) for k in (0, 1)
    ]
    _, table = Schema.learn([{"time": value} for value in times])
    assert table.column(0).tolist() == [value.timestamp() for value in times]


def test_periods_and_intervals_come_through_arrow():
    frame = pd.DataFrame({"month": pd.period_range("2020-01", periods=4, freq="M")})
    frame["span"] = pd.interval_range(0, 4)
    schema, table = Schema.learn(frame)
    assert_array_equal(schema.encode(pa.table(frame)).columns, table.columns)
