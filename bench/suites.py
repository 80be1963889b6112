"""Every named case. To add a suite, list it here, in `plan.py` and in `figures.py`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import additive
import cluster
import cross_validation
import defaults
import dependent
import explaining
import exports
import large
import messy
import raw
import reading
import scaling
import serving
import sparse_columns
import streamed
import survival
from contenders import (
    EXACT,
    HISTOGRAM,
    HISTOGRAM_LOW,
    HISTOGRAM_PEERS,
    LIGHTGBM,
    XGBOOST_EXACT,
    YDF,
    beside_busy_process,
    on_one_thread,
)
from generated import categories, continuous, sparse_text
from protocol import Case, Settings
from real import read_tables
from toolkit import toolkit

TABLES = read_tables("tables.csv")
DEPTH_5 = Settings(depth=5, leaves=32)
CONTINUOUS = {
    "20k": partial(continuous, 20_000),
    "100k": partial(continuous, 100_000),
    "150k": partial(continuous, 150_000),
    "1m": partial(continuous, 1_000_000),
}


def real_tables() -> Iterator[Case]:
    for table in TABLES:
        yield Case(f"tables/{table.name}", table.as_arrays, (EXACT,), HISTOGRAM_PEERS)
    for table in TABLES:
        yield Case(f"frames/{table.name}", table.as_frames, (EXACT,), LIGHTGBM)


def continuous_data() -> Iterator[Case]:
    ours = (EXACT, HISTOGRAM, HISTOGRAM_LOW)
    for size in ("20k", "150k", "1m"):
        yield Case(f"continuous/{size}", CONTINUOUS[size], ours, HISTOGRAM_PEERS)
    yield Case("depth5/100k", CONTINUOUS["100k"], (EXACT,), (XGBOOST_EXACT, YDF), DEPTH_5)


def hard_to_prune() -> Iterator[Case]:
    data = CONTINUOUS["100k"]
    yield Case("hard/1000-trees", data, (EXACT,), LIGHTGBM, Settings(trees=1000))
    yield Case("hard/noise", partial(data, noise=True), (EXACT,), LIGHTGBM)
    yield Case("hard/255-leaves", data, (EXACT,), LIGHTGBM, Settings(leaves=255))


def shapes() -> Iterator[Case]:
    yield Case("shapes/wide", partial(continuous, 5_000, 2_000), (EXACT,), LIGHTGBM)
    yield Case("shapes/sparse", sparse_text, (EXACT,), LIGHTGBM)
    yield Case("shapes/categories", categories, (EXACT,), LIGHTGBM)


def busy() -> Iterator[Case]:
    for mode, ours in [("exact", EXACT), ("histogram", HISTOGRAM)]:
        busy, quiet = beside_busy_process(ours), on_one_thread(ours)
        yield Case(f"busy/{mode}", CONTINUOUS["20k"], (busy,), (quiet,))


def default_settings() -> Iterator[Case]:
    """`held-out` shows whether the defaults carry over to other tables: never tune on it."""
    for table in read_tables("held_out.csv"):
        load = partial(defaults.with_our_folds, table.as_frames)
        peers = (*defaults.PEERS, defaults.BAGGED_LIGHTGBM)
        yield Case(f"held-out/{table.name}", load, (defaults.OURS,), peers)
        ours, peers = (defaults.OURS, *defaults.EFFORTS), (defaults.BAGGED_CATBOOST,)
        yield Case(f"effort/{table.name}", lambda load=load: load()[:1], ours, peers)


SUITES = (
    real_tables,
    continuous_data,
    hard_to_prune,
    shapes,
    busy,
    default_settings,
    partial(large.cases, TABLES),
    partial(scaling.cases, TABLES),
    additive.cases,
    dependent.cases,
    toolkit,
    cross_validation.cases,
    survival.cases,
    serving.predictions,
    serving.conversions,
    serving.tree_tables,
    serving.explanations,
    explaining.cases,
    reading.cases,
    messy.cases,
    sparse_columns.cases,
    streamed.cases,
    cluster.cases,
)


def all_cases(raw_folder: Path | None) -> dict[str, Case]:
    suites = [*SUITES, partial(serving.default_models, raw_folder)]
    suites += [partial(exports.cases, raw_folder)]
    suites += [partial(raw.cases, raw_folder)] if raw_folder else []
    return {case.name: case for suite in suites for case in suite()}
