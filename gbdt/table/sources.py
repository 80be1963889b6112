"""Any container of rows, opened as columns that are read only on demand."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from os import fspath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Indices
from gbdt.table.csv import is_csv, read_csv, typed
from gbdt.table.frames import open_frame, read_series
from gbdt.table.sparse import dense_column, is_sparse, tidy_rows
from gbdt.table.stored import Stored, is_stored, open_stored
from gbdt.table.vectors import FLOAT64_EXACT, Plain, Vector, read_array, read_objects

BATCH_VALUES, FEWEST_BATCH_ROWS = 2**21, 2**12


@dataclass
class Source:
    """``matrix`` or ``sparse`` is set when the input is one block of numbers.

    ``stored`` is set when it is too large to hold. Each ``read`` then goes to the disk.
    ``origin`` is the path, dataset or query that it was opened from, whatever its size.
    ``text`` has a CSV file's cells as they were written, in an Arrow table.
    """

    n_rows: int
    n_columns: int
    read: Callable[[int], Vector]
    names: tuple[str, ...] | None = None
    matrix: NDArray[Any] | None = None
    sparse: Any = None
    is_dict: bool = False
    has_text_names: bool = True
    stored: Stored | None = None
    origin: Any = None
    text: Any = None

    def select(self, positions: list[int]) -> "Source":
        """Some columns of a source with names."""
        assert self.names is not None
        return replace(
            self,
            n_columns=len(positions),
            read=lambda position: self.read(positions[position]),
            names=tuple(self.names[position] for position in positions),
            text=None if self.text is None else self.text.select(positions),
        )

    def as_written(self) -> "Source":
        """A CSV file with text in every column, even where these rows alone look like numbers."""
        if self.text is None:
            return self
        return replace(self, read=lambda j: read_columns(self.text.column(j), "X")[0])

    def take(self, rows: Indices) -> "Source":
        """Some rows, in memory."""
        if self.matrix is not None or self.sparse is not None:
            block = open_table((self.sparse if self.matrix is None else self.matrix)[rows])
            return replace(block, names=self.names, has_text_names=self.has_text_names)
        if self.text is not None:
            return _open_text(self.text.take(rows))
        return replace(self, n_rows=len(rows), read=lambda j: self.read(j).take(rows), stored=None)

    def batches(self, size: int | None = None) -> Iterator["Source"]:
        """The rows of a stored source, about ``size`` at a time."""
        assert self.stored
        assert self.names is not None
        if self.n_rows * self.n_columns <= BATCH_VALUES:
            yield replace(self, stored=None)
            return
        size = size or max(BATCH_VALUES // self.n_columns, FEWEST_BATCH_ROWS)
        for frame in self.stored.batches(self.names, size):
            yield open_table(frame, keep=self.names)


def open_table(X: Any, name: str = "X", keep: Container[str] = ()) -> Source:
    """Columns that hold a pandas index are left out, unless ``keep`` has their names."""
    if isinstance(X, Source):
        return X
    if is_sparse(X):
        _check_two_dimensions(X.shape, name)
        rows = tidy_rows(X)
        return Source(X.shape[0], X.shape[1], lambda j: Plain(dense_column(rows, j)), sparse=rows)
    if is_stored(X):
        return _open_stored(X, keep)
    if isinstance(X, Mapping):
        return replace(_open_dict(X), is_dict=True)
    if isinstance(X, list | tuple):
        if X and all(issubclass(row_type, Mapping) for row_type in set(map(type, X))):
            return _open_records(X)
    elif not isinstance(X, np.ndarray) and (frame := open_frame(X, keep)):
        names, read = frame
        has_text = any(isinstance(label, str) for label in names)
        return Source(len(X), len(names), read, tuple(map(str, names)), has_text_names=has_text)
    return _open_array(_as_array(X, name), name)


def open_once(X: Any, keep: Container[str] = ()) -> Any:
    """Open files or a query, which would be dear to open again. Leave anything else as it is."""
    return open_table(X, keep=keep) if is_stored(X) else X


def is_streamed(X: Any) -> bool:
    return isinstance(X, Source) and X.stored is not None


def read_columns(values: Any, name: str) -> list[Vector]:
    """Read a vector as one column, or a table as several."""
    if (series := read_series(values)) is not None:
        return [series]
    if is_sparse(values):
        raise TypeError(f"{name} must not be sparse. Pass {name}.toarray().")
    is_table = isinstance(values, Source)
    if not is_table and (isinstance(values, np.ndarray | Sequence) or not open_frame(values)):
        values = _as_array(values, name)
        if values.ndim == 1:
            return [read_array(values)]
        if values.ndim != 2:
            raise ValueError(f"{name} must hold a value per row, but its shape is {values.shape}.")
    source = open_table(values, name)
    return [source.read(position) for position in range(source.n_columns)]


def is_column(value: Any) -> bool:
    """Whether a dict's value is a whole column rather than one cell."""
    is_sized = hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)
    return is_sized and getattr(value, "ndim", 1) > 0


def _as_array(values: Any, name: str) -> Any:
    if not isinstance(values, list | tuple):
        return np.asanyarray(values)
    types = set(map(type, values))
    if np.ma.MaskedArray in types:
        return np.ma.stack(values)
    if types <= {list, tuple}:
        types = set(map(type, chain.from_iterable(values)))
    # Left to itself, NumPy would turn numbers beside text into text, and round large integers.
    are_numbers = all(issubclass(t, int | float | np.number) for t in types)
    are_numbers &= np.timedelta64 not in types  # NumPy counts it as an integer.
    try:
        array = np.array(values, None if are_numbers or types == {np.ndarray} else object)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must all have the same length.") from error
    if array.dtype.kind == "f" and (np.abs(array) >= np.float64(FLOAT64_EXACT)).any():
        return np.array(values, object)
    if array.ndim == 1 and len(array) and is_column(array[0]):
        raise ValueError(f"The rows of {name} must all have the same length.")
    return array


def _open_array(X: NDArray[Any], name: str) -> Source:
    if (fields := X.dtype.names) and X.ndim == 1:
        return Source(len(X), len(fields), lambda j: read_array(X[fields[j]]), fields)
    _check_two_dimensions(X.shape, name)
    mask = np.ma.getmask(X)
    array = np.ma.array(np.asarray(X), mask=mask) if mask.any() else np.asarray(X)
    matrix = array if array.dtype.kind in "biuf" and type(array) is np.ndarray else None
    return Source(len(X), X.shape[1], lambda j: read_array(array[:, j]), matrix=matrix)


def _open_text(text: Any) -> Source:
    def read(position: int) -> Vector:
        return read_columns(typed(text.column(position)), "X")[0]

    return Source(len(text), text.num_columns, read, tuple(text.column_names), text=text)


def _open_stored(X: Any, keep: Container[str]) -> Source:
    if is_csv(X):
        return _open_text(read_csv(fspath(X), keep))
    frame, stored = open_stored(X)
    source = replace(open_table(frame, keep=keep), origin=X)
    if stored is None:
        return source
    # Starting to read takes time for every column there is, so short ones are read together.
    names, width = source.names or (), max(BATCH_VALUES // stored.n_rows, 1)

    @lru_cache(maxsize=int(width > 1))
    def read_group(group: int) -> Source:
        return open_table(stored.read(names[group * width : (group + 1) * width]), keep=names)

    def read(position: int) -> Vector:
        return read_group(position // width).read(position % width)

    return replace(source, n_rows=stored.n_rows, read=read, stored=stored)


def _open_dict(X: Mapping[Any, Any]) -> Source:
    columns = list(X.values())
    if not all(map(is_column, columns)):
        return _open_records([X])
    for key, column in X.items():
        if len(column) != len(columns[0]):
            raise ValueError(
                f"The columns of X must have the same length, but {key!r} has {len(column)} "
                f"rows and the first has {len(columns[0])}."
            )

    def read(position: int) -> Vector:
        vectors = read_columns(columns[position], "A column")
        if len(vectors) != 1:
            raise ValueError("A column must hold one value per row. Unpack it into several.")
        return vectors[0]

    return Source(len(columns[0]) if columns else 1, len(columns), read, tuple(map(str, X)))


def _open_records(rows: Sequence[Mapping[Any, Any]]) -> Source:
    keys = list(dict.fromkeys(chain.from_iterable(rows)))
    are_full = min(map(len, rows)) == len(keys)

    def read(position: int) -> Vector:
        key = keys[position]
        if not are_full and not all(has_key := [key in row for row in rows]):
            raise ValueError(f"Row {has_key.index(False)} lacks it. Use None for a missing value.")
        return read_objects(list(map(itemgetter(key), rows)))

    return Source(len(rows), len(keys), read, tuple(map(str, keys)))


def _check_two_dimensions(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be a table of rows and columns, but its shape is {shape}. Reshape your "
            "data: reshape(-1, 1) makes one column, and reshape(1, -1) makes one row. Of a pandas "
            "frame, X.iloc[[0]] is one row."
        )
