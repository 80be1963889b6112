"""Arrays, lists, sparse matrices, column references and saved schemas."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gbdt.schema.schema import Schema

X = np.random.default_rng(0).integers(2, size=(6, 3)).astype(float)


def densify(table):
    rows = sparse.csr_array(
        (table.values, table.columns, table.row_starts), (table.n_rows, table.n_columns)
    )
    assert rows.has_canonical_format
    return rows.toarray()


@pytest.mark.parametrize(
    "given",
    [
        *(X.astype(dtype) for dtype in ["?", "u1", ">i4", "u8", "f2", ">f4", ">f8", "g", "O"]),
        np.repeat(X, 2, axis=0)[::2],
        np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
        np.rec.fromarrays(X.T.astype("f8"), formats="i1,f8,f4"),
        X.view(np.matrix),
        np.ma.array(X),
        X.tolist(),
        list(X),
    ],
)
def test_any_layout_gives_clean_floats(given):
    for table in Schema.learn(given)[1], Schema.learn(X)[0].encode(given):
        assert_array_equal(table.columns, X.T)
        assert all(c.dtype in (np.float32, np.float64) and c.flags.aligned for c in table.columns)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_are_not_copied(dtype):
    given = X.astype(dtype)
    schema, table = Schema.learn(given)
    assert np.shares_memory(table.columns, given)
    assert np.shares_memory(schema.encode(given).columns, given)


@pytest.mark.parametrize("dtype", ["f8", "i8", "O"])
def test_masked_values_are_missing_and_stay_untouched(dtype):
    given = np.ma.array(X.astype(dtype), mask=X == 1)
    assert_array_equal(Schema.learn(given)[1].columns, np.where(X == 1, np.nan, X).T)
    assert_array_equal(given.data, X)


def test_lists_keep_numbers_beside_text():
    schema, table = Schema.learn([[1.5, "b"], [None, "a"]])
    assert schema.kinds == ("number", "category")
    assert_array_equal(table.columns, [[1.5, np.nan], [1, 0]])
    with pytest.raises(ValueError, match=r"column 1.*codes"):
        schema.encode(np.zeros((1, 2)))


@pytest.mark.parametrize("container", [np.array, list, sparse.csr_array])
def test_large_integers(container):
    with pytest.raises(ValueError, match=r"column 1.*cannot tell"):
        Schema.learn(container([[0, 2**53], [0, 2**53 + 1]]))
    table = Schema.learn(container([[1700000000, 2**60], [1700000001, 2**61]]))[1]
    values = densify(table).T if container is sparse.csr_array else table.columns
    assert_array_equal(values, [[1700000000, 1700000001], [2**60, 2**61]])


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csr_matrix])
@pytest.mark.parametrize("categorical", [None, [0, 2]])
def test_sparse_equals_dense(form, container, categorical):
    dense = np.array([[0, 2.5, 7], [-3, 0, 9], [0, np.nan, 7]])
    schema, table = Schema.learn(container(dense).asformat(form), categorical)
    assert_array_equal(densify(table).T, Schema.learn(dense, categorical)[1].columns)
    later = np.array([[5, 0, 0], [0, 1, 9]])
    assert_array_equal(densify(schema.encode(container(later))).T, schema.encode(later).columns)


def test_unsorted_and_duplicate_entries_are_summed_in_a_copy():
    given = sparse.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3]), shape=(1, 3))
    assert_array_equal(densify(Schema.learn(given)[1]), [[2, 0, 5]])
    assert given.indices.tolist() == [2, 0, 2]


def test_sparse_input_stays_sparse():
    given = sparse.coo_array(([1.0], ([5], [7])), shape=(10**6, 10**6))
    assert Schema.learn(given)[1].values.tolist() == [1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (None, "must be a table"),
        (np.ones((0, 3)), r"0 sample\(s\)"),
        (np.ones((3, 0)), r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1 is required."),
        (X + 1j, "Complex data not supported"),
        (sparse.csr_array(X + 1j), "Complex data not supported"),
        ([[1, 2], [3]], "same length"),
        ([["a", 2], [3]], "same length"),
        ({"a": [1, 2], "b": [3]}, "same length"),
        ([[10**400]], "too large"),
    ],
)
def test_bad_tables(given, message):
    with pytest.raises(ValueError, match=message):
        Schema.learn(given)


def test_wrong_width():
    with pytest.raises(ValueError, match=r"X has 2 features, but .* is expecting 3 features"):
        Schema.learn(X)[0].encode(X[:, :2])


def test_positions():
    schema = Schema(2, ("age", "town"), {})
    assert schema.positions(["town", np.int64(0)], "p") == [1, 0]
    for columns, message in [(["twn"], "'town'"), ([2], "0 to 1"), ([-1], "0 to 1")]:
        with pytest.raises(ValueError, match=message):
            schema.positions(columns, "p")
    for columns in "age", [True, False], [0.5]:
        with pytest.raises(TypeError, match=r"^p "):
            schema.positions(columns, "p")


@pytest.mark.parametrize(
    "edit",
    [
        {"n_columns": True},
        {"n_columns": 0},
        {"names": ["a", "a"]},
        {"names": ["a", []]},
        {"columns": None},
        {"columns": [3]},
        {"columns": [{"position": 2, "kind": "empty"}]},
        {"columns": [{"position": 0, "kind": "empty"}] * 2},
        {"columns": [{"position": 0, "kind": "colour"}]},
        *(
            {"columns": [{"position": 0, "kind": "category", "levels": levels}]}
            for levels in ["ab", ["a", "a"], [None], [[1]], [np.nan], [{"int": "x"}]]
        ),
    ],
)
def test_edited_json_is_refused(edit):
    with pytest.raises(ValueError, match=r"schema|level|literal"):
        Schema.from_json(Schema(2, ("a", "b"), {}).to_json() | edit)


def test_arrays_and_dicts_need_no_frame_library():
    script = (
        "import sys; from gbdt.schema.schema import Schema;"
        "Schema.learn([[1, 'a']])[0].encode({'x0': 2, 'x1': 'a'});"
        "print({'narwhals', 'pandas', 'polars', 'pyarrow', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize("value", [2**24 - 1, 2**24, 2**24 + 1, -(2**24) - 1])
def test_integers_at_the_edge_of_float32_are_exact(value):
    assert Schema.learn(np.array([[value]]))[1].columns[0].tolist() == [value]


def test_lists_keep_numbers_beside_durations():
    assert Schema.learn([[np.timedelta64(1, "s"), 2]])[0].kinds == ("duration", "number")


def test_rounding_matches_no_id_and_no_ambiguous_level():
    schema, _ = Schema.learn([[0.1], [0.1 + 1e-12], [0.7], [2**24], [2**25 + 1]], [0])
    later = [[float(np.float32(0.1))], [0.7 + 1e-12], [2**24 + 1], [2**25], [1e300], [np.inf]]
    assert np.isnan(schema.encode(later).columns).all()


def test_times_are_refused_only_if_a_narrow_range_mostly_merges():
    start, ticks = np.datetime64("2024-01-01", "ns"), np.arange(300).astype("m8[ns]")
    for merging in (ticks, ticks[:2]):
        with pytest.raises(ValueError, match=r"column 't'.*Subtract"):
            Schema.learn({"t": start + merging})
    bursts = start + ticks + (np.arange(300) // 3).astype("m8[s]")
    for times, n_kept in [(bursts, 100), (start + 1000 * ticks, 300), (ticks, 300)]:
        assert len(np.unique(Schema.learn({"t": times})[1].columns[0])) == n_kept
