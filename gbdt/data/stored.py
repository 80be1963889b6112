"""Tables on disk, and queries: rows that can be read again and again, in the same order."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from gbdt.data.frames import is_a
from gbdt.runtime.extras import require

MOST_HELD_VALUES = 2**25  # A table with no more is read whole, like any frame.
_READERS = {
    **dict.fromkeys([".csv", ".txt"], "pandas.read_csv(path) or polars.scan_csv(path)"),
    **dict.fromkeys([".xls", ".xlsx"], "pandas.read_excel(path)"),
    **dict.fromkeys([".arrow", ".feather"], "pandas.read_feather(path) or polars.scan_ipc(path)"),
    **dict.fromkeys([".jsonl", ".ndjson"], "pandas.read_json(path, lines=True)"),
    **dict.fromkeys([".libsvm", ".svm"], "sklearn.datasets.load_svmlight_file(path)[0]"),
    ".tsv": "pandas.read_table(path)",
    ".json": "pandas.read_json(path)",
    ".npy": "numpy.load(path)",
}


class Stored(Protocol):
    """What it reads are frames."""

    n_rows: int
    head: Any  # All columns, without rows.

    def read(self, names: Sequence[str]) -> Any: ...

    def batches(self, names: Sequence[str], size: int) -> Iterator[Any]:
        """All rows in order, about ``size`` at a time."""


def is_stored(X: Any) -> bool:
    return type(X) is not dict and (  # One row is predicted in a few microseconds.
        isinstance(X, str | os.PathLike)
        or is_a(X, "polars", "LazyFrame")
        or is_a(X, "pyarrow.dataset", "Dataset")
    )


def open_stored(X: Any) -> tuple[Any, Stored | None]:
    """Return a small table as a frame and None, or a large one's head and the means to read it."""
    stored: Stored
    if is_a(X, "polars", "LazyFrame"):
        with _explaining("the lazy frame", sys.modules["polars"].exceptions.PolarsError):
            most_rows = MOST_HELD_VALUES // max(len(X.collect_schema()), 1)
            if len(frame := X.head(most_rows + 1).collect()) <= most_rows:
                return frame, None
            del frame
            stored = _QueryResult(X)
    else:
        stored = _ArrowDataset(X)
        if stored.n_rows * stored.head.num_columns <= MOST_HELD_VALUES:
            return stored.read(stored.head.column_names), None
    return stored.head, stored


class _QueryResult:
    """A polars query runs once, into a file: another run could give its rows in another order."""

    def __init__(self, query: Any) -> None:
        self.pl, folder = sys.modules["polars"], tempfile.mkdtemp(prefix="gbdt-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        path = os.path.join(folder, "rows.parquet")
        query.sink_parquet(path, compression="lz4", statistics=False)
        self.rows = self.pl.scan_parquet(path, glob=False)
        self.head: Any = self.rows.head(0).collect()
        self.n_rows: int = self.rows.select(self.pl.len()).collect().item()

    def read(self, names: Sequence[str]) -> Any:
        return self._select(names).collect()

    def batches(self, names: Sequence[str], size: int) -> Iterator[Any]:
        rows = self._select(names)
        return (rows.slice(start, size).collect() for start in range(0, self.n_rows, size))

    def _select(self, names: Sequence[str]) -> Any:
        # By position, since polars would take some names for patterns.
        return self.rows.select(self.pl.nth(list(map(self.head.get_column_index, names))))


class _ArrowDataset:
    """An Arrow dataset, or the path of a Parquet file or folder."""

    def __init__(self, X: Any) -> None:
        if isinstance(X, str | os.PathLike):
            _refuse_other_formats(os.fspath(X))
        ds = require("pyarrow.dataset", "Reading Parquet")
        self.pa, is_path = sys.modules["pyarrow"], isinstance(X, str | os.PathLike)
        self.name = repr(os.fspath(X)) if is_path else "the Arrow dataset"
        # Arrow would otherwise read far ahead of the batch in hand.
        self.options: dict[str, Any] = {"batch_readahead": 0, "fragment_readahead": 0}
        with self._reading():
            if is_path:
                folders = ds.HivePartitioning.discover(infer_dictionary=True)
                X = ds.dataset(X, partitioning=None if os.path.isfile(X) else folders)
            if isinstance(X, ds.FileSystemDataset):
                X = self._with_common_types(X)
                if isinstance(X.format, ds.ParquetFileFormat):
                    scan = ds.ParquetFragmentScanOptions(pre_buffer=False)
                    self.options["fragment_scan_options"] = scan
            self.dataset = X
            self.head: Any = X.schema.empty_table()
            self.n_rows: int = X.count_rows()

    def read(self, names: Sequence[str]) -> Any:
        with self._reading():
            table = self.dataset.to_table(columns=list(names))
        self._check_rows(len(table) == self.n_rows)
        return table

    def batches(self, names: Sequence[str], size: int) -> Iterator[Any]:
        waiting, n_given, n_read = [], 0, 0  # Files may have tiny row groups.
        with self._reading():
            for batch in self.dataset.to_batches(list(names), batch_size=size, **self.options):
                waiting.append(batch)
                n_read += len(batch)
                self._check_rows(n_read <= self.n_rows)
                if n_read > n_given and n_read >= min(n_given + size, self.n_rows):
                    yield self.pa.Table.from_batches(waiting)
                    waiting, n_given = [], n_read
        self._check_rows(n_read == self.n_rows)

    def _with_common_types(self, dataset: Any) -> Any:
        """Arrow would force each file into the first one's columns, and say nothing of it."""
        if not (paths := dataset.files):
            raise ValueError(f"There are no files in {self.name}. Check the path.")
        schemas = [dataset.format.inspect(path, dataset.filesystem) for path in paths]
        first = common = schemas[0]
        for path, schema in zip(paths, schemas, strict=True):
            if odd := sorted(set(schema.names) ^ set(first.names)):
                raise ValueError(
                    f"All files must have the same columns, but only one of {paths[0]!r} and "
                    f"{path!r} has {odd[0]!r}. Rewrite that file, or leave it out."
                )
            try:
                if schema != first:
                    common = self.pa.unify_schemas([common, schema], promote_options="permissive")
            except self.pa.ArrowException as error:
                raise ValueError(
                    f"A column must hold the same kind of values in all files, but {path!r} "
                    f"differs from those before it. {error}. Rewrite that file, or leave it out."
                ) from None
        if common == first:
            return dataset
        fields = [common.field(f.name) if f in list(first) else f for f in dataset.schema]
        schema = self.pa.schema(fields, dataset.schema.metadata)
        return type(dataset)([*dataset.get_fragments()], schema, dataset.format, dataset.filesystem)

    def _reading(self) -> Any:
        return _explaining(self.name, self.pa.ArrowException)

    def _check_rows(self, are_as_counted: bool) -> None:
        if not are_as_counted:
            raise ValueError(
                f"While it was being read, {self.name} ceased to have {self.n_rows:,} rows. "
                "Let whatever writes to it finish first."
            )


def _refuse_other_formats(path: str) -> None:
    suffix = Path(path.lower().removesuffix(".gz").removesuffix(".zip")).suffix
    if suffix in _READERS and os.path.isfile(path):
        raise ValueError(
            f"A path must lead to Parquet, but {path!r} is a {suffix} file. "
            f"Pass {_READERS[suffix]} in its place."
        )


@contextmanager
def _explaining(name: str, library_error: type[Exception]) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"A file of {name} does not exist: {error}. Check the path."
        ) from None
    except (MemoryError, PermissionError):
        raise
    except (library_error, OSError) as error:
        raise ValueError(
            f"Cannot read {name}. {str(error).strip().rstrip('.')}. If a file is cut short or "
            "damaged, write or copy it again. A path must lead to Parquet: open other formats "
            "with polars or pyarrow.dataset."
        ) from error
