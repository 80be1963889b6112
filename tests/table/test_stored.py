"""Folders and queries keep each row with its own values, whether they are held or streamed."""

import os
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import gbdt
from gbdt.table import sources, stored

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*may be a leak")
QUICK = {"n_estimators": 3, "learning_rate": 1.0, "split_search": "histogram", "n_jobs": 1}
N_ROWS = 240


@pytest.fixture(autouse=True, params=["held", "streamed"])
def _size(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(stored, "MOST_HELD_VALUES", 100)
        monkeypatch.setattr(sources, "BATCH_VALUES", 1)
        monkeypatch.setattr(sources, "FEWEST_BATCH_ROWS", 70)


@pytest.fixture
def frame():
    x = np.random.default_rng(0).normal(size=N_ROWS)
    return pd.DataFrame({"x": x, "y": 2 * x})


def fit(X, y="y", **arguments):
    return gbdt.train(X, y, **QUICK | arguments)


def write(folder, *parts):
    folder.mkdir(parents=True, exist_ok=True)
    for k, part in enumerate(parts):
        part.to_parquet(folder / f"{k}.parquet")
    return folder


@pytest.mark.parametrize(
    "step",
    [
        lambda q: q.group_by("x").agg(pl.col("y").mean()),
        lambda q: q.unique(),
        lambda q: q.join(q.select("x"), on="x"),
        lambda q: q.sort(pl.col("x") > 0),
        lambda q: q.select(pl.all().shuffle()),
        lambda q: pl.concat([q, q.unique()]),
    ],
)
def test_a_query_that_may_reorder_takes_no_separate_target(step, frame):
    query = step(pl.from_pandas(frame).lazy())
    with pytest.raises(ValueError, match=r"y is paired.*column's name"):
        fit(query.drop("y"), frame.y)
    assert fit(query).schema.names == ("x",)


def test_every_separate_argument_is_refused_beside_such_a_query(frame):
    query, values = pl.from_pandas(frame).lazy().unique(), np.ones(N_ROWS)
    model = gbdt.GBDTRegressor(**QUICK).fit(frame, "y", offset=values)
    for call in (
        lambda: fit(query, sample_weight=values),
        lambda: fit(query, offset=values),
        lambda: fit(query, group=list(values)),
        lambda: fit(query, ["a", "b"] * (N_ROWS // 2), loss="log_loss"),
        lambda: fit(frame, eval_set=(query, values)),
        lambda: gbdt.cross_validate(query, values),
        lambda: model.predict(query, offset=values),
        lambda: model.explain(query, offset=values),
        lambda: model.score(query, values, offset=0),
        lambda: model.permutation_importance(query, values, offset=0),
        lambda: gbdt.plot.partial_dependence(model, query, "x", offset=values),
    ):
        with pytest.raises(ValueError, match="anew at each run"):
            call()
    assert model.score(query, "y", offset=1) > 0.9


def test_a_query_that_keeps_its_order_takes_a_separate_target(frame, tmp_path):
    query = pl.scan_parquet(write(tmp_path, frame) / "0.parquet").filter(pl.col("x") > -1)
    query = query.unique(maintain_order=True).with_columns(
        m=pl.col("x").max().over(pl.col("x") > 0)
    )
    rows = query.collect()
    assert_array_equal(fit(query.drop("y"), rows["y"]).predict(query), fit(rows).predict(rows))


def test_a_query_that_may_reorder_keeps_its_types_and_may_be_empty():
    size = pl.Series(["S", "L"] * 120, dtype=pl.Enum(["S", "L"]))
    rows = pl.DataFrame({"size": size, "y": np.arange(N_ROWS)})
    model = fit(query := rows.lazy().sort("y"))
    assert model.schema.to_json() == fit(rows).schema.to_json()
    assert model.predict(query.filter(pl.col("y") < 0)).shape == (0,)


def test_plots_read_one_run_of_a_query():
    rows = pl.DataFrame({"plan": ["basic", "pro"] * 120, "y": [0.0, 8.0] * 120, "o": 0.0})
    model, rng = fit(rows, offset="o"), np.random.default_rng(0)
    query = rows.lazy().map_batches(lambda all_rows: all_rows[rng.permutation(len(all_rows))])
    ax = gbdt.plot.shap(model, query, ax=Figure().add_subplot())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["plan", "= pro", "= basic"]
    assert np.asarray(ax.collections[1].get_offsets())[:, 0] == pytest.approx(4, abs=0.01)
    ax = gbdt.plot.partial_dependence(model, query, "plan", offset="o", ax=Figure().add_subplot())
    assert ax.lines[0].get_xdata() == pytest.approx([8, 0], abs=0.01)


@pytest.mark.parametrize("name", ["part.{}.parquet", "{}/a.parquet", "month={}/a.parquet"])
def test_files_come_in_the_order_of_their_numbers(name, frame, tmp_path):
    for k in range(12):
        (path := tmp_path / name.format(k)).parent.mkdir(exist_ok=True)
        frame[20 * k : 20 * k + 20].to_parquet(path)
    model = fit(frame)
    assert_array_equal(model.predict(tmp_path), model.predict(frame))
    assert not pd.read_parquet(tmp_path).x.equals(frame.x)
    with pytest.warns(UserWarning, match="as Dask does"):
        fit(tmp_path, frame.y)


def test_hexadecimal_names_keep_their_order(frame, tmp_path):
    for k in range(20):
        frame[12 * k : 12 * k + 12].to_parquet(tmp_path / f"{k:08x}.parquet")
    assert_array_equal(fit(tmp_path, frame.y).encode(tmp_path)[:, 0], frame.x)


def write_without_metadata(table, folder, keys):
    ds.write_dataset(table, folder, format="parquet", partitioning=keys, partitioning_flavor="hive")


WRITERS = {
    "polars": lambda table, folder, keys: pl.from_arrow(table).write_parquet(
        folder, partition_by=keys
    ),
    "pandas": lambda table, folder, keys: table.to_pandas().to_parquet(folder, partition_cols=keys),
    "pyarrow": write_without_metadata,
}
KEYS = {
    "integers": [2, 10, -3],
    "long integers": [2**40, 2**41, 5],
    "null integers": [1, None, 3],
    "padded": ["01", "1", "001"],
    "codes": ["01", "12", "2A"],
    "escaped": ["a/b", "é =%20", None],
    "fractions": [0.5, 2.0, 10.25],
    "booleans": [True, False, None],
    "dates": [date(2024, 1, day) for day in (1, 2, 30)],
    "times": [datetime(2024, 1, 1, hour, 30) for hour in (1, 2, 13)],
    "instants": [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (1, 2, 13)],
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("keys", KEYS)
def test_partition_keys_keep_their_values(writer, keys, tmp_path):
    table = pa.table({"outer": ["a"] * N_ROWS, "key": KEYS[keys] * 80, "y": [0.0, 1.0, 5.0] * 80})
    folder, later = tmp_path / "above=1 %41#", tmp_path / "later"
    WRITERS[writer](table, folder, ["outer", "key"])
    WRITERS[writer](table[:1], later, ["outer", "key"])
    for name in ("_SUCCESS", "_metadata", "._SUCCESS.crc"):
        (folder / name).touch()
    for model in (fit(folder), fit(table)):
        assert model.schema.names == ("outer", "key")
        assert model.predict(table[:3]) == pytest.approx([0, 1, 5], abs=0.01)
        assert np.sort(model.predict(folder))[::80] == pytest.approx([0, 1, 5], abs=0.01)
        assert model.predict(later) == pytest.approx([0], abs=0.01)


def test_a_key_that_pandas_wrote_from_text_stays_text(tmp_path):
    rows = pd.DataFrame({"key": ["a", "b", "12"] * 80, "y": [0.0, 1.0, 5.0] * 80})
    rows[rows.key == "12"].to_parquet(tmp_path, partition_cols=["key"])
    assert fit(rows).predict(tmp_path) == pytest.approx(5, abs=0.01)


def test_int96_timestamps_reach_the_year_9999(tmp_path):
    table = pa.table({"end": [datetime(9999, 12, 31), datetime(2020, 1, 1)] * 99, "y": [1, 0] * 99})
    path = tmp_path / "rows.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert_array_equal(fit(path).encode(path), fit(table).encode(table))


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
@pytest.mark.parametrize("opened", ["", "table", "table/data", "table/data/year=2024"])
def test_a_table_with_a_log_is_refused(log, kind, opened, frame, tmp_path):
    files = write(tmp_path / "table/data/year=2024", frame)
    (path := tmp_path / "table" / log).parent.mkdir()
    path.write_text("{}")
    with pytest.raises(ValueError, match=f"{kind} table.*Pass"):
        fit(tmp_path / opened)
    fit(files / "0.parquet")
    fit(ds.dataset(files))


def test_the_dataset_of_a_log_may_have_columns_that_older_files_lack(frame, tmp_path):
    files = ds.dataset(write(tmp_path, frame.assign(z=1.0), frame))
    X = ds.FileSystemDataset([*files.get_fragments()], files.schema, files.format, files.filesystem)
    assert_array_equal(fit(X).encode(X)[:, 1], np.repeat([1, np.nan], N_ROWS))


def test_a_folder_that_is_merely_called_metadata_is_no_log(frame, tmp_path):
    write(tmp_path / "metadata", frame)
    fit(write(tmp_path / "data", frame))


def test_a_filter_and_keys_survive_widening(frame, tmp_path):
    write(tmp_path / "k=1", frame.astype("f4"))
    write(tmp_path / "k=2", frame)
    X = ds.dataset(tmp_path, partitioning="hive").filter((ds.field("x") > 0) & (ds.field("k") == 2))
    assert_array_equal(fit(X).encode(X), frame.assign(k=2)[frame.x > 0][["x", "k"]])


def test_a_schema_chooses_the_columns_but_a_path_needs_them_alike(frame, tmp_path):
    write(tmp_path, frame, frame.assign(z=1.0))
    for names in (("x",), ("x", "z")):
        schema = pa.schema(dict.fromkeys([*names, "y"], "f8"))
        assert fit(ds.dataset(tmp_path, schema=schema)).schema.names == names
    with pytest.raises(ValueError, match="has 'z'"):
        fit(tmp_path)


@pytest.mark.parametrize("order", [1, -1])
def test_files_may_differ_in_index_and_in_categories(order, frame, tmp_path):
    first = frame.assign(s=pd.Categorical(["a", "b"] * 120))
    parts = [first, frame.assign(s="c").sample(frac=1, random_state=0).rename_axis("row")][::order]
    rows, model = pd.concat(parts), fit(write(tmp_path, *parts))
    assert_array_equal(model.encode(tmp_path), fit(rows).encode(rows))


def test_an_unnamed_index_is_no_input_through_polars(frame, tmp_path):
    path = write(tmp_path, frame.sample(frac=1, random_state=0)) / "0.parquet"
    for X in (pl.scan_parquet(path), pl.read_parquet(path), pl.read_parquet(path).to_arrow()):
        assert fit(X).schema.names == ("x",)


@pytest.mark.parametrize(
    ("orders", "expected"),
    [(["SL", "SML"], "SML"), (["ML", "SM"], "SML"), (["SL", "SM"], None), (["SML", "LMS"], None)],
)
def test_ordered_levels_take_the_one_order_that_fits_every_file(orders, expected, tmp_path):
    columns = [pd.Categorical(list(order) * 50, list(order), ordered=True) for order in orders]
    parts = [pd.DataFrame({"size": column, "y": column.codes}) for column in columns]
    column = fit(write(tmp_path, *parts)).schema.column(0)
    assert ("".join(column.levels) if column.reading.is_ordered else None) == expected


@pytest.mark.parametrize("opener", [str, ds.dataset])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_file_that_is_replaced_is_refused(opener, in_place, frame, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "MOST_HELD_VALUES", 100)
    monkeypatch.setattr(sources, "BATCH_VALUES", 1)
    frame.to_parquet(path := tmp_path / "rows.parquet", compression=None)
    os.utime(path, (0, 0))

    class RewritingWeights:  # They are read after y, and before the bins.
        def __array__(self, dtype=None, copy=None):
            new = path if in_place else tmp_path / "new"
            frame[::-1].reset_index(drop=True).to_parquet(new, compression=None)
            if not in_place:
                os.utime(new, (0, 0))
                new.replace(path)
            return np.ones(N_ROWS)

    with pytest.raises(ValueError, match=r"rows\.parquet' changed"):
        fit(opener(path), sample_weight=RewritingWeights())
