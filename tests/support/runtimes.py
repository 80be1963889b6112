"""Run an exported model in ONNX Runtime, in a database, or in treelite's own predictor."""

import math
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import psycopg
import pytest
import treelite
from numpy.testing import assert_allclose, assert_array_equal

import gbdt
from gbdt.fit.gates import staircase
from gbdt.schema.schema import Schema
from gbdt.trees import NODE, Tree, Trees

DIALECTS = ["duckdb", "postgres", "sqlite"]
in_sql = pytest.mark.parametrize("engine", DIALECTS, indirect=True)
in_duckdb = pytest.mark.parametrize("engine", ["duckdb"], indirect=True)
with_booleans = pytest.mark.parametrize("engine", ["duckdb", "postgres"], indirect=True)


def open_onnx(model, folder, **settings):
    model.to_onnx(folder / "model.onnx", **settings)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


def onnx_inputs(session, frame):
    """The frame's columns as a caller without gbdt would pass them."""

    def convert(column, is_text):
        if is_text:
            return column.astype(object).map(str).where(column.notna(), "").to_numpy(object)
        if column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        return column.to_numpy(float, na_value=math.nan)

    ports = [port for port in session.get_inputs() if len(port.shape) == 1]
    return {x.name: convert(frame[x.name], x.type == "tensor(string)") for x in ports}


@contextmanager
def connect(dialect):
    """An empty database. PostgreSQL gets a server of its own, on a socket in a new folder."""
    if dialect != "postgres":
        engine = sqlite3 if dialect == "sqlite" else duckdb
        with closing(engine.connect(":memory:")) as connection:
            yield connection
        return
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if not found[0] or os.name != "posix":
        pytest.skip("PostgreSQL is not installed.")
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [Path(found[0]).with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        run("initdb", "--no-sync", "--auth=trust", "--username=test", "-E", "UTF8", "--locale=C")
        options = f"-k {folder} -c listen_addresses='' -c fsync=off"
        run("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "-o", options)
        try:
            with psycopg.connect(host=folder, user="test", dbname="postgres") as own:
                # A prepared statement would outlive the table whose types it has.
                own.autocommit, own.prepare_threshold = True, None
                yield own
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def store(connection, frame, table="t"):
    """Make a table of the frame, with the types that its loader would choose."""
    connection.execute(f"DROP TABLE IF EXISTS {quoted(table)}")
    if isinstance(connection, duckdb.DuckDBPyConnection):
        connection.register("frame", frame)
        connection.execute(f"CREATE TABLE {quoted(table)} AS FROM frame")
        return
    is_sqlite = isinstance(connection, sqlite3.Connection)
    types = {"f": "FLOAT8", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP", "m": "INTERVAL"}
    declared, columns = [], []
    for name, column in frame.items():
        kind, values = column.dtype.kind, column.astype(object)
        has_zone = getattr(column.dtype, "tz", None) is not None
        own = "REAL" if column.dtype == "float32" else types.get(kind, "TEXT")
        declared.append(f"{quoted(name)} {own}{'TZ' * has_zone}")
        if is_sqlite and kind in "Mm":
            values = values.map(str) if kind == "M" else column.dt.total_seconds()
        columns.append([x if ok else None for x, ok in zip(values, column.notna(), strict=True)])
    connection.execute(f"CREATE TABLE {quoted(table)} ({', '.join(declared)})")
    marks = ", ".join(["?" if is_sqlite else "%s"] * len(columns))
    insert = f"INSERT INTO {quoted(table)} VALUES ({marks})"
    connection.cursor().executemany(insert, list(zip(*columns, strict=True)))


def fetch(connection, query):
    cursor = connection.execute(query)
    return pd.DataFrame(cursor.fetchall(), columns=[each[0] for each in cursor.description])


def run_treelite(model, X, **options):
    return treelite.gtil.predict(model.to_treelite(**options), model.encode(X), nthread=1).squeeze()


def check(engine, model, frame, X=None, **offset):
    found, X = engine.run(model, frame), frame if X is None else X
    close = {"rtol": 1e-11, "atol": 1e-11}
    assert_allclose(found["raw"].astype(float), model.predict_raw(X, **offset), **close)
    if model.classes is None:
        assert_allclose(found["prediction"].astype(float), model.predict(X, **offset), **close)
    else:
        assert_array_equal(found["prediction"], model.predict(X, **offset))
        assert_allclose(found["probabilities"], model.predict_proba(X, **offset), **close)


def model_with(schema, trees, link="identity", n_outputs=1, **settings):
    baseline = np.linspace(0.1, 0.5, n_outputs)
    return gbdt.Model(
        **{"schema": schema, "trees": trees, "baseline": baseline, "link": link},
        **{"trees_per_round": 1, "parameters": {}, "history": {}} | settings,
    )


def revealing(schema, frame):
    """A model whose prediction changes if any encoded value of these rows moves by a bit."""
    rng, trees = np.random.default_rng(0), []
    for j, column in enumerate(model_with(schema, Trees.join([])).encode(frame).T):
        if j < schema.n_columns and schema.kinds[j] == "text":
            continue
        seen = np.unique(column[~np.isnan(column)])
        if j in schema.encoded_levels:
            codes = np.arange(len(schema.encoded_levels[j]), dtype=np.int32)
            for bit in range(len(codes).bit_length()):
                nodes, listed = np.zeros(3, NODE), codes[(codes + 1) >> bit & 1 > 0]
                nodes["column"], nodes["value"] = [j, -1, -1], [0, rng.normal(), 0]
                nodes["left"][0], nodes["n_levels"][0] = 1, len(listed)
                trees.append(Tree(nodes, listed, 0))
        else:
            with np.errstate(under="ignore"):
                edges = np.union1d(seen, [*np.nextafter(seen, -np.inf), np.inf])
            size = 2 ** len(edges).bit_length()
            edges = np.append(edges, [np.inf] * (size - 1 - len(edges)))
            trees.append(staircase(j, edges, rng.normal(size=size), 0))
    return model_with(schema, Trees.join(trees))


def check_reading(engine, training, later=None, derived=(), **kinds):
    frame = pd.DataFrame({"x": training}) if isinstance(training, list) else training
    schema = Schema.learn(frame, column_kinds=kinds)[0].with_derived(derived)
    frame = frame if later is None else pd.DataFrame({"x": later})
    check(engine, model := revealing(schema, frame), frame)
    return model
