"""Targets, weights and class labels."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gbdt.dataset.targets import (
    encode_labels,
    read_labels,
    read_numbers,
    read_weights,
)
from gbdt.model.labels_json import labels_from_json, labels_to_json

CONTAINERS = [
    list,
    tuple,
    np.array,
    pd.Series,
    pd.array,
    pd.Categorical,
    pl.Series,
    pa.array,
    lambda values: np.array(values, object)[:, None],
    lambda values: pl.DataFrame({"y": values}),
]


@pytest.mark.parametrize("container", CONTAINERS)
def test_numbers_from_any_container(container):
    numbers = read_numbers(container([3, 1, 2]), "y", 3)
    assert numbers.dtype == np.float64
    assert numbers.tolist() == [3, 1, 2]
    with pytest.raises(ValueError, match=r"y\[1\] is NaN"):
        read_numbers(container([3, None, 2]), "y", 3)


@pytest.mark.parametrize("container", [list, np.array, pd.DataFrame])
def test_several_targets(container):
    assert read_numbers(container([[1, 2], [3, 4]]), "y", 2).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], r"sample_weight\[1\] is -1"),
        ([0, 0], "weight.*zero"),
        ([1, np.inf], "infinite"),
        (np.ma.array([1, 2], mask=[0, 1]), "missing"),
        (["1", "2"], "text"),
        ([1j, 2], "Complex data not supported"),
        ([1], "inconsistent"),
        (np.ones((2, 2)), "one number per row"),
        (1.0, "per row"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        read_weights(weights, 2)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "pair", [("no", "да"), (False, True), (-1, 2**60 + 1), (0.0, 2.0), (date.min, date.max)]
)
def test_labels_from_any_container(container, pair):
    y = container([pair[1], pair[0], pair[1]])
    classes, codes = read_labels(y, 3)
    assert tuple(classes.tolist()) == pair
    assert type(classes.tolist()[0]) is type(pair[0])
    assert codes.tolist() == encode_labels(y, classes, "y", 3).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "y",
    [
        ["a", "a\0"],
        [b"\xff", b"a"],
        [1, "1"],
        [2**70, -1],
        [True, False],
        [Decimal(1), Decimal(2)],
        [date.min, date.max],
        [timedelta(1), timedelta(2)],
        [datetime(2020, 1, 1, tzinfo=UTC), datetime(2021, 1, 1, tzinfo=UTC)],
        pd.Categorical([0.5, 1.5]),
        *(np.array([1, 2]).astype(t) for t in ["u1", ">i4", "f4", "g", "U", "M8[ns]", "m8[D]"]),
    ],
)
def test_labels_survive_json(y):
    classes, codes = read_labels(y, 2)
    loaded = labels_from_json(json.loads(json.dumps(labels_to_json(classes), allow_nan=False)))
    assert_array_equal(loaded, classes, strict=True)
    assert list(loaded[codes]) == list(y)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed, but the target y is None"),
        (["a", "a"], "one class"),
        (["a", np.nan], r"y\[1\] is NaN"),
        ([0.5, 1], "Unknown label type: continuous"),
        ([np.inf, 1], "inf"),
        (np.eye(2), "y should be a 1d array"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        read_labels(y, 2)


def test_later_labels_match_by_value():
    assert encode_labels([2.0, 1.0], np.array([1, 2]), "y", 2).tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"y\[1\] is '1'.*not seen"):
        encode_labels([2, "1"], np.array([1, 2]), "y", 2)


@pytest.mark.parametrize(
    "data",
    [
        None,
        {"dtype": "<i8"},
        {"dtype": "nonsense", "values": [1, 2]},
        {"dtype": "<i8", "values": [1, 1]},
        {"dtype": "<i8", "values": [1, 2.5]},
        {"dtype": "|u1", "values": [1, 300]},
        {"dtype": "<U1", "values": "ab"},
        {"dtype": "|O", "values": [[1], [2]]},
    ],
)
def test_edited_labels_are_refused(data):
    with pytest.raises(ValueError, match="not valid"):
        labels_from_json(data)
