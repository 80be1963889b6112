"""Columns of pandas, polars and Arrow tables. No library is imported before its data arrives.

These three are read natively, since a wrapper for each column would cost more than the
conversion itself on a wide table. narwhals brings every other frame here by way of Arrow.
"""

import re
import sys
from collections.abc import Callable, Container
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.table.cells import factorize
from gbdt.table.levels import object_array, unsupported
from gbdt.table.vectors import (
    FLOAT64_EXACT,
    Coded,
    Plain,
    Vector,
    read_array,
    read_codes,
    read_objects,
)
from gbdt.table.zones import zone_of

_SAMPLE_ROWS = 2048
_FEW_ROWS = 1024  # A library takes longer to start on these than Python takes to hash their texts.
_UNNAMED_INDEX = re.compile(r"__(index_level_\d+|null_dask_index)__")


def open_frame(
    X: Any, keep: Container[str] = ()
) -> tuple[list[Any], Callable[[int], Vector]] | None:
    """Return the column names and a reader of one column, or None if ``X`` is no frame.

    Arrow stores a pandas index as columns. They are left out, unless ``keep`` has their names.
    """
    if is_a(X, "pandas", "DataFrame"):
        # pandas' own accessor is private, but several times quicker than making a Series.
        column = getattr(X, "_get_column_array", lambda position: X.iloc[:, position].array)
        return X.columns.tolist(), lambda position: _read_pandas(column(position))
    if is_a(X, "polars", "DataFrame"):
        # polars drops the metadata that marks an index, so only the name can tell.
        names = [name for name in X.columns if name in keep or not _UNNAMED_INDEX.fullmatch(name)]
        return names, lambda position: _read_polars(X.get_column(names[position]))
    if is_a(X, "pyarrow", "Table", "RecordBatch"):
        names, index = X.schema.names, index_columns(X.schema)
        kept = [j for j, name in enumerate(names) if name not in index or name in keep]
        return [names[j] for j in kept], lambda position: _read_arrow(X.column(kept[position]))

    import narwhals

    frame = narwhals.from_native(X, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        raise TypeError(
            "This lazy frame holds no rows yet. Collect one query with X and the targets together, "
            "since two runs may order their rows differently. Or pass a target's column name."
        )
    if not isinstance(frame, narwhals.DataFrame):
        return None
    return open_frame(
        frame.to_native() if isinstance(X, narwhals.DataFrame) else frame.to_arrow(), keep
    )


def index_columns(schema: Any) -> set[str]:
    """The columns of an Arrow schema that hold a pandas index."""
    marked = (schema.pandas_metadata or {}).get("index_columns", ())
    return {name for name in schema.names if name in marked or _UNNAMED_INDEX.fullmatch(name)}


def row_labels(values: Any) -> Any:
    """The index of a pandas frame or series, or None for anything else."""
    if is_a(values, "narwhals", "DataFrame", "Series"):
        values = values.to_native()
    return values.index if is_a(values, "pandas", "DataFrame", "Series") else None


def read_series(values: Any) -> Vector | None:
    """Read one column of a frame library, or return None if ``values`` is something else."""
    if is_a(values, "pandas", "Series", "Index"):
        return _read_pandas(values.array)
    if is_a(values, "pandas.api.extensions", "ExtensionArray"):
        return _read_pandas(values)
    if is_a(values, "polars", "Series"):
        return _read_polars(values)
    if is_a(values, "pyarrow", "Array", "ChunkedArray"):
        return _read_arrow(values)
    if is_a(values, "narwhals", "Series"):
        return read_series(values.to_native())
    return None


def is_a(value: Any, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return isinstance(value, tuple(getattr(library, name, ()) for name in classes))


def _read_pandas(array: Any) -> Vector:
    dtype = array.dtype
    if isinstance(dtype, np.dtype):
        return (_read_pandas_objects if dtype.kind == "O" else read_array)(np.asarray(array))
    if getattr(dtype, "storage", None) == "python":
        return _read_pandas_objects(np.asarray(array))
    if dtype.name == "category":
        levels = array.categories.to_numpy()
        coded = read_codes(levels, array.codes, is_category=True)
        return coded.ordered(levels) if dtype.ordered else coded
    if getattr(dtype, "storage", None) == "pyarrow":
        return _read_arrow(array.__arrow_array__())
    if dtype.kind == "M" and hasattr(dtype, "tz"):
        return Plain(np.asarray(array.tz_convert(None)), zone=zone_of(dtype.tz))
    if dtype.name.startswith("period"):
        return Plain(np.asarray(array.to_timestamp()))
    if dtype.kind in "biuf" and is_a(dtype, "pandas.core.dtypes.dtypes", "BaseMaskedDtype"):
        return Plain(array.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0)), array.isna())
    return read_array(np.asarray(array))


def _read_pandas_objects(values: NDArray[Any]) -> Vector:
    """Group rows by address first: most readers make one object for each distinct text.

    Hashing addresses is several times quicker than hashing objects, and never visits them.
    """
    sample = values[:_SAMPLE_ROWS].tolist()
    if len(values) < _SAMPLE_ROWS or len(set(map(id, sample))) > 0.9 * _SAMPLE_ROWS:
        return read_array(values)
    addresses = np.frombuffer(np.ascontiguousarray(values).data, np.intp)
    codes, distinct = sys.modules["pandas"].factorize(addresses, size_hint=16 * _SAMPLE_ROWS)
    a_row_of = np.empty(len(distinct), np.min_scalar_type(len(codes)))
    a_row_of[codes] = np.arange(len(codes), dtype=a_row_of.dtype)
    return read_codes(values[a_row_of], codes, all_used=True)


def _read_polars(series: Any) -> Vector:
    pl, dtype = sys.modules["polars"], series.dtype
    if dtype == pl.String and len(series) < _FEW_ROWS:
        return Coded(*factorize(series.to_list()))
    if dtype.is_float():
        return Plain(series.to_numpy())
    if dtype.is_decimal() or str(dtype).endswith("Int128"):
        # Parsing the digits rounds correctly; dividing by the scale does not.
        return _read_wide(series.cast(pl.String).cast(pl.Float64).to_numpy(), series.to_list)
    if dtype.is_integer() or dtype == pl.Boolean:
        if not series.null_count():
            return Plain(series.to_numpy())
        return Plain(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())
    if dtype == pl.Time:
        return Plain(series.cast(pl.Duration("ns")).to_numpy())
    if dtype.is_temporal():
        return Plain(series.to_numpy(), zone=zone_of(getattr(dtype, "time_zone", None)))
    if dtype == pl.Enum:
        return _read_polars_text(series).ordered(dtype.categories.to_numpy())
    if dtype in (pl.String, pl.Categorical):
        return _read_polars_text(series)
    if dtype.is_nested():
        raise unsupported(dtype)
    return read_objects(series.to_list())


def _read_polars_text(series: Any) -> Coded:
    pl = sys.modules["polars"]
    is_category = series.dtype != pl.String
    if not is_category and hasattr(pl, "Categories"):
        # A private dictionary takes one pass, and leaves the user's global one alone.
        categories = pl.Categories.random()
        series = series.cast(pl.Categorical(categories))
        dictionary = categories.to_series()
    else:
        dictionary = series.unique().drop_nulls().cast(pl.String)
        series = series.cast(pl.String).cast(pl.Enum(dictionary))
    codes = series.to_physical()
    if codes.null_count():
        codes = codes.cast(pl.Int64).fill_null(-1)
    return read_codes(dictionary.to_numpy(), codes.to_numpy(), is_category, all_used=True)


def _read_arrow(array: Any) -> Vector:
    pa, dtype = sys.modules["pyarrow"], array.type
    types = pa.types
    is_text = types.is_large_string(dtype) or types.is_string(dtype)
    if is_text and len(array) < _FEW_ROWS:
        return Coded(*factorize(array.to_numpy(zero_copy_only=False).tolist()))
    if getattr(dtype, "extension_name", None) in ("pandas.period", "pandas.interval"):
        return _read_pandas(dtype.to_pandas_dtype().__from_arrow__(array))
    if types.is_floating(dtype) or types.is_timestamp(dtype) or types.is_duration(dtype):
        return Plain(np.asarray(array), zone=zone_of(getattr(dtype, "tz", None)))
    if types.is_integer(dtype) or types.is_boolean(dtype):
        if not array.null_count:
            return Plain(np.asarray(array))
        filled = array.fill_null(False if types.is_boolean(dtype) else 0)
        return Plain(np.asarray(filled), np.asarray(array.is_null()))
    if types.is_date(dtype):
        return Plain(np.asarray(array))
    if types.is_time(dtype):
        return _read_arrow(array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns")))
    if types.is_decimal(dtype):
        return _read_wide(np.asarray(array.cast(pa.string()).cast(pa.float64())), array.to_pylist)
    if types.is_dictionary(dtype):
        return _read_arrow_dictionary(array, is_category=True)
    if is_text:
        if _hardly_repeats(array):  # Then finding the distinct texts costs more than it saves.
            texts = array.drop_null().to_numpy(zero_copy_only=False).tolist()
            is_given = np.asarray(array.is_valid())
            return Coded(texts, np.where(is_given, np.cumsum(is_given) - 1, -1))
        return _read_arrow_dictionary(array.dictionary_encode(), is_category=False)
    if types.is_nested(dtype) and not types.is_run_end_encoded(dtype):
        raise unsupported(dtype)
    return read_objects(array.to_pylist())


def _hardly_repeats(array: Any) -> bool:
    """Of k rows drawn from n, about k^2 / 2n pairs are equal for each copy that a row has."""
    if len(array) < 32 * _SAMPLE_ROWS:
        return False
    n_drawn = int(8 * len(array) ** 0.5)
    drawn = array.take(np.random.default_rng(0).choice(len(array), n_drawn, replace=False))
    return bool(n_drawn - drawn.null_count - len(drawn.drop_null().unique()) < 8)


def _read_arrow_dictionary(array: Any, is_category: bool) -> Vector:
    dictionaries, codes, start = [], [], 0
    previous = None
    # Each chunk may bring its own dictionary, so they are laid end to end.
    for chunk in getattr(array, "chunks", [array]):
        if previous is None or not chunk.dictionary.equals(previous):
            start += 0 if previous is None else len(previous)
            previous = chunk.dictionary
            dictionaries.append(previous.to_pylist())
        indices = chunk.indices.cast("int64")
        local = np.asarray(indices.fill_null(-1 - start) if indices.null_count else indices)
        codes.append(local + start if start else local)
    if not codes:
        return read_objects([])
    joined = codes[0] if len(codes) == 1 else np.concatenate(codes)
    levels = np.fromiter(chain.from_iterable(dictionaries), object)
    coded = read_codes(levels, joined, is_category)
    order = _only_order(dictionaries) if array.type.ordered else None
    return coded.ordered(object_array(order)) if order else coded


def _only_order(dictionaries: list[list[Any]]) -> list[Any] | None:
    """The order of levels that agrees with every dictionary, if there is exactly one."""
    steps = {step for levels in dictionaries for step in pairwise(dict.fromkeys(levels))}
    sorter = TopologicalSorter[Any]({level: () for levels in dictionaries for level in levels})
    for low, high in steps:
        sorter.add(high, low)
    try:
        order = list(sorter.static_order())
    except CycleError:
        return None
    return order if steps.issuperset(pairwise(order)) else None


def _read_wide(rounded: Any, exact: Callable[[], list[Any]]) -> Vector:
    """Read decimals or 128-bit integers, exactly if rounding could merge whole numbers."""
    return read_objects(exact()) if (np.abs(rounded) >= FLOAT64_EXACT).any() else Plain(rounded)
