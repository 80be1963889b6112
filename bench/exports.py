"""Exports of default models: DuckDB against `predict`, and ONNX from columns against encoded."""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import raw
from protocol import Case, Contender, Fitted, Sample, Settings, Split, settle
from real import read_tables

SQL_ROWS, ONNX_ROWS = 100_000, 10_000
TABLES = ("vote2016", "gss_wages", "vietnam_pharmacy", "credit", "college", "hpc_jobs")
FITTED: dict[Any, Any] = {}  # Each table's model, which all contenders share.


def resampled(load: Callable[[], list[Split]], n_rows: int) -> list[Split]:
    split = load()[0]
    rows = np.random.default_rng(0).integers(len(split.y_test), size=n_rows)
    X_test = split.X_test.iloc[rows].reset_index(drop=True)
    return [replace(split, X_test=X_test, y_test=split.y_test[rows])]


def scored_rows(split: Split) -> pd.DataFrame:
    """A warm-up's are an array."""
    return pd.DataFrame(split.X_test, columns=split.X.columns)


def train(split: Split, settings: Settings, **parameters: Any) -> Any:
    import gbdt

    loss = "log_loss" if split.n_classes else "squared_error"
    return gbdt.train(split.X, split.y, loss=loss, n_jobs=settings.threads, **parameters)


def default_model(table: str, split: Split, settings: Settings) -> Any:
    if (key := (table, split.X.shape)) not in FITTED:  # A warm-up has other rows.
        FITTED[key] = train(split, settings)
    return FITTED[key]


def in_gbdt(table: str, split: Split, settings: Settings) -> Fitted:
    model = default_model(table, split, settings)
    predict = model.predict_proba if split.n_classes else model.predict
    predict(scored_rows(split)[:1])
    return Fitted(predict)


def in_duckdb(table: str, split: Split, settings: Settings) -> Fitted:
    """The rows are in a table beforehand. Parsing, planning and fetching are on the clock."""
    import duckdb

    query = default_model(table, split, settings).to_sql("rows")
    connection = duckdb.connect(config={"threads": settings.threads})
    connection.from_df(scored_rows(split)).create("rows")
    start = "probability" if split.n_classes else "prediction"

    def predict(_: Any) -> np.ndarray:
        found = connection.execute(query).fetchnumpy()
        return np.column_stack([x for name, x in found.items() if name.startswith(start)]).squeeze()

    quick = train(split, settings, effort=0.2).to_sql("rows")  # For its size alone.
    sizes = {"SQL MB": query, "quick MB": quick}
    return Fitted(predict, {name: len(text.encode()) / 1e6 for name, text in sizes.items()})


def in_onnx(table: str, split: Split, settings: Settings, inputs: str) -> Fitted:
    """Either graph's inputs are made beforehand, so `encode` is off the clock."""
    import onnxruntime

    model, options = default_model(table, split, settings), onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    with tempfile.TemporaryDirectory() as folder:
        model.to_onnx(path := Path(folder, "model.onnx"), inputs=inputs)
        session = onnxruntime.InferenceSession(path, options)
    feed = {"X": model.encode(scored_rows(split))}
    if inputs == "columns":
        numbers = dict(zip(model.schema.names, feed["X"].T, strict=False))
        feed = {
            x.name: strings(scored_rows(split)[x.name])
            if "string" in x.type
            else numbers[x.name].copy()
            for x in session.get_inputs()
        }
    output = "probabilities" if split.n_classes else "prediction"
    return Fitted(lambda _: session.run([output], feed)[0])


def strings(column: pd.Series) -> np.ndarray:
    return column.astype(object).map(str).where(column.notna(), "").to_numpy(object)


def time_prediction(contender: Contender, split: Split, settings: Settings) -> Sample:
    """A contender gives its further figures in place of phases."""
    fitted = contender.fit(split, settings)
    settle()
    start = time.perf_counter()
    predicted = fitted.predict(split.X_test)
    seconds = time.perf_counter() - start
    return Sample(seconds, split.loss(predicted), {}, figures=fitted.phases)


def cases(raw_folder: Path | None = None) -> Iterator[Case]:
    """The suite `exports`; and `raw-exports`, for the folder's tables of the kind `classic`."""
    loads: dict[str, tuple[Callable[[], list[Split]], Path | None]] = {
        f"exports/{x.name}": (x.as_frames, None)
        for x in read_tables("tables.csv")
        if x.name in TABLES
    }
    for case in raw.cases(raw_folder) if raw_folder else ():
        if case.name.startswith("raw/classic/"):
            loads[case.name.replace("raw/classic", "raw-exports")] = case.load, raw_folder
    for table, (load, folder) in loads.items():
        duckdb = Contender("duckdb", "duckdb", partial(in_duckdb, table))
        own = Contender("gbdt predict", "gbdt", partial(in_gbdt, table))
        columns, encoded = (
            Contender(f"onnx {inputs}", "onnxruntime", partial(in_onnx, table, inputs=inputs))
            for inputs in ("columns", "encoded")
        )
        for form, n_rows, ours, peer in [
            ("sql", SQL_ROWS, duckdb, own),
            ("onnx", ONNX_ROWS, columns, encoded),
        ]:
            name, rows = table.replace("/", f"/{form}/"), partial(resampled, load, n_rows)
            yield Case(name, rows, (ours,), (peer,), measure=time_prediction, folder=folder)
