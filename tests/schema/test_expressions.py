"""Each operation against plain Python, in a batch and in one row; and what a file may hold."""

import json
import math
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gbdt.model.migrations import from_version_2
from gbdt.schema.derived import Derived
from gbdt.schema.derived.builders import cross, product, ratio, weighted_sum, within
from gbdt.schema.derived.expression import PARTS
from gbdt.schema.derived.grammar import MOST_OPERANDS
from gbdt.schema.schema import Schema
from gbdt.table.table import as_matrix

NAN = math.nan


def assert_gives(expression, columns, expected):
    """``expected`` has a row for each row."""
    assert_array_equal(np.transpose(expression.evaluate(columns)), expected)
    schema = Schema(len(columns), None, {}).with_derived([expression])
    for row, results in zip(np.column_stack(columns), expected, strict=True):
        assert_array_equal(schema.row_encoder.encode(row[None])[0, len(columns) :], results)


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        (ratio((0, 1)), [0.5, NAN, NAN, 0.4, 1.8]),
        (within(ratio((0, 1)), (2, 1), (8, 4)), [1, 4, NAN, 0.5, 2]),
        (within(ratio((0, 1)), (0, 0), (0, 0)), [0, 0, NAN, 0, 0]),
        (product((0, 1), (1, 2)), [0, -6, NAN, 3, 24]),
        (within(weighted_sum((0, 1), (2, -1), (1, 0), (1, 1)), (0, 1), (5, 9)), [-2, 5, -3, -3, 3]),
        (cross((0, 1), ((), (2.0,)), np.array([[1.0, 0], [2, 1], [4, 0]])), [0, 2, NAN, 1, NAN]),
    ],
)
def test_each_pair_computes_its_formula_and_is_saved(pair, expected):
    columns = [np.array([1, 4, NAN, 2, 9]), np.array([2, 0, 3, 5, 5], np.float32)]
    saved = json.dumps(Schema(2, None, {}).with_derived([pair]).to_json())
    for each in (pair, *Schema.from_json(json.loads(saved)).derived):
        assert_gives(each, columns, np.array(expected)[:, None])


@pytest.mark.parametrize("n_cells", [0, 1, 2, 7, 30])
def test_a_cross_finds_cells_as_a_dict_does(n_cells):
    rng, edges = np.random.default_rng(n_cells), (1.0, 2.5, 4.0)
    cells = np.unique(rng.integers([8, 4], size=(n_cells, 2)), axis=0).astype(float)
    code_of = {tuple(cell): code for code, cell in enumerate(cells.tolist())}
    X = rng.choice([*range(-1, 9), 0.5, NAN, np.inf], (700, 2))
    keys = [(a, sum(edge < b for edge in edges) if b == b else None) for a, b in X.tolist()]
    assert_gives(cross((0, 1), ((), edges), cells), [*X.T], [[code_of.get(k, NAN)] for k in keys])


@pytest.mark.parametrize("zone", [0, -12_600, "America/New_York", "Australia/Lord_Howe"])
def test_calendar_parts_are_those_of_datetime(zone):
    rng, epoch = np.random.default_rng(0), datetime(1970, 1, 1, tzinfo=UTC)
    clocks = ZoneInfo(zone) if isinstance(zone, str) else timezone(timedelta(seconds=zone))
    # Around the end of February in years that leap and years that do not, and two clock changes.
    days = [(year, 3, 1) for year in (1900, 2000, 2023, 2024)] + [(2024, 3, 10), (2024, 10, 6)]
    near = [datetime(*day, tzinfo=UTC).timestamp() + 1800 * np.arange(-99, 99) for day in days]
    seconds, expected = np.concatenate([*near, rng.uniform(-6e10, 2e11, 1500)]), []
    for instant in seconds.tolist():
        t = (epoch + timedelta(seconds=math.floor(instant))).astimezone(clocks).timetuple()
        expected.append([t.tm_hour, t.tm_wday, t.tm_mday, t.tm_mon, t.tm_yday])
    calendar = Derived("calendar", (0,), {"parts": PARTS, "zone": zone})
    assert_gives(calendar, [np.append(seconds, [NAN, np.inf])], [*expected, *[[NAN] * 5] * 2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_of_floats_is_encoded_as_in_its_table(dtype):
    X = np.random.default_rng(0).choice([0.1, 1, 2, 7, NAN], (40, 3))
    schema = Schema.learn(X[X[:, 2] != 7], categorical_features=[2])[0]
    cells = np.array([[1.0, 0], [2, 1]])
    schema = schema.with_derived([ratio((0, 1)), cross((0, 2), ((), ()), cells)])
    rows = [schema.row_encoder.encode(row[None])[0] for row in X.astype(dtype)]
    assert_array_equal(rows, as_matrix(schema.encode(X.astype(dtype))))


def schema_with(entry):
    columns = [{"position": 2, "kind": "category", "levels": ["a", "b"]}]
    return {"n_columns": 2 * MOST_OPERANDS, "names": None, "columns": columns, "derived": [entry]}


def clip(operand, low=0, high=1):
    return {"op": "clip", "of": [operand], "low": low, "high": high}


def sum_of(n):
    return {"op": "sum", "of": [*range(3, 3 + n)], "weights": [1] * n, "spreads": [1] * n}


@pytest.mark.parametrize(
    "entry",
    [
        *(None, 0, clip(0), {"op": [], "of": [0]}, sum_of(0), sum_of(MOST_OPERANDS + 1)),
        *({"op": "product", "of": [0, x]} for x in (0, 2, -1, 10**9, True, 1.0, clip(0))),
        *({"op": "product", "of": [0, x]} for x in (clip(1, 2), clip(1, "0"), clip(clip(1)))),
        {"op": "product", "of": [0, sum_of(2)]},
        {"op": "product", "of": [0, 1, 3]},
        {"op": "product", "of": [0, 1], "other": 0},
        {"op": "ratio", "of": [0, 1]},
        sum_of(2) | {"weights": [1]},
        sum_of(2) | {"spreads": [0, 0]},
        {"op": "cross", "of": [0, 2], "levels": [[0], [2]]},
        {"op": "cross", "of": [0, 2], "levels": [[1, 0], [0, 0]]},
        {"op": "cross", "of": [0, 2], "levels": [[0, 1], [0]]},
        {"op": "cross", "of": [{"op": "bucket", "of": [0], "edges": [2, 1]}], "levels": [[0]]},
        {"op": "cross", "of": [{"op": "bucket", "of": [0], "edges": [1]}], "levels": [[2]]},
        {"op": "calendar", "of": [0], "parts": ["hour"], "zone": 0},
    ],
)
def test_loading_refuses_an_invalid_expression(entry):
    assert Schema.from_json(schema_with(sum_of(MOST_OPERANDS))).pairs
    with pytest.raises(ValueError, match="schema"):
        Schema.from_json(schema_with(entry))


@pytest.mark.parametrize(
    "entry",
    [
        None,
        {"op": "product", "of": [0, 1]},
        {"kind": "ratio", "sources": [0, 1], "lows": [0, 0]},
        {"kind": "product", "sources": [0, 1], "centres": [1]},
        {"kind": "product", "sources": 0, "centres": [1]},
        {"kind": "sum", "sources": [0, 1], "weights": [1, 1]},
        {"kind": "cross", "sources": [0], "edges": [0], "cells": [[0]]},
    ],
)
def test_loading_refuses_an_invalid_entry_of_version_2(entry):
    with pytest.raises(ValueError, match="schema"):
        Schema.from_json(from_version_2({"schema": schema_with(entry)})["schema"])
