"""Tables on disk, and queries: rows that can be read again and again, in the same order."""

import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from gbdt._warnings import warn
from gbdt.runtime.extras import require
from gbdt.table.csv import is_csv
from gbdt.table.folders import list_files, open_path, with_common_types
from gbdt.table.frames import is_a

MOST_HELD_VALUES = 2**25  # A table with no more is read whole, like any frame.
# The steps of a polars plan that promise no order of rows. A sort promises none among ties.
_REORDERING = re.compile(
    r"^ *(AGGREGATE|UNIQUE|SORT BY|UNPIVOT|(?!ASOF)\w+ JOIN|UNION(?=.*maintain_order: false))"
    r"(?!.*maintain_order: true)"
    r"|\.(shuffle|sample\w*|unique|value_counts|mode|top_k\w*|bottom_k\w*)\(",
    re.MULTILINE,
)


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
            most_rows = MOST_HELD_VALUES // max(len(names := X.collect_schema().names()), 1)
            # A query that reorders must run in full to give its head, so it would run twice.
            # Before 1.25, a sink refuses windows, and files come back with rows or levels mixed up.
            if tuple(map(int, sys.modules["polars"].__version__.split(".")[:2])) < (1, 25):
                return X.collect(), None
            if not _reordering_step(X):
                if len(frame := X.head(most_rows + 1).collect()) <= most_rows:
                    return frame, None
                del frame
            stored = _QueryResult(X)
    else:
        stored = _ArrowDataset(X)
        names = stored.head.column_names
    if stored.n_rows * len(names) <= MOST_HELD_VALUES:
        return stored.read(names), None
    return stored.head, stored


def check_positions(X: Any, where: str, argument: str) -> None:
    """``argument`` comes from elsewhere, and is about to be paired with ``X`` by position."""
    if is_a(X, "polars", "LazyFrame"):
        if step := _reordering_step(X):
            raise ValueError(
                f"{where}{argument} is paired with X by position, but {where}X is a lazy query "
                f"whose step {step!r} may order the rows anew at each run. Keep "
                f"{argument} in the query and pass its column's name, or collect the query once "
                "and take both from the result."
            )
    elif isinstance(X, str | os.PathLike) and not is_csv(X):
        files = list_files(os.fspath(X))[2]
        for ours, theirs in zip(files, sorted(files), strict=True):
            if ours != theirs:
                warn(
                    f"{where}{argument} is paired with X by position. gbdt reads {ours!r} before "
                    f"{theirs!r}, as Dask does, but pandas, polars and pyarrow do not. If one of "
                    f"those read {argument}, pass its column's name instead."
                )
                return


def _reordering_step(query: Any) -> str | None:
    with _explaining("the lazy frame", sys.modules["polars"].exceptions.PolarsError):
        step = _REORDERING.search(query.explain(optimized=False))
    return step[1] or step[2] if step else None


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
        ds = require("pyarrow.dataset", "Reading Parquet")
        self.pa, is_path = sys.modules["pyarrow"], isinstance(X, str | os.PathLike)
        self.name = repr(os.fspath(X)) if is_path else "the Arrow dataset"
        # Arrow would otherwise read far ahead of the batch in hand.
        self.options: dict[str, Any] = {"batch_readahead": 0, "fragment_readahead": 0}
        self.versions: dict[str, Any] = {}
        with self._reading():
            self.dataset = X = open_path(os.fspath(X)) if is_path else X
            if isinstance(X, ds.FileSystemDataset):
                self.versions = {path: self._version(path) for path in X.files}
                self.dataset = X = with_common_types(X, is_whole=is_path)
                if isinstance(X.format, ds.ParquetFileFormat):
                    scan = ds.ParquetFragmentScanOptions(pre_buffer=False)
                    self.options["fragment_scan_options"] = scan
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

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Each column is a read of its own, so all reads must see the same files."""
        with _explaining(self.name, self.pa.ArrowException):
            try:
                yield
            except Exception:
                self._check_versions()  # A file that was replaced can look damaged.
                raise
            self._check_versions()

    def _version(self, path: str) -> tuple[int, ...]:
        if self.dataset.filesystem.type_name == "local":  # A copy may keep the size and the time.
            status = os.stat(path)
            return status.st_size, status.st_mtime_ns, status.st_ino
        entry = self.dataset.filesystem.get_file_info(path)
        return entry.size, entry.mtime_ns

    def _check_versions(self) -> None:
        for path, version in self.versions.items():
            if self._version(path) != version:
                raise ValueError(
                    f"The file {path!r} changed while it was being read, so its columns may no "
                    "longer match. Let whatever writes to it finish first, or read a copy."
                )

    def _check_rows(self, are_as_counted: bool) -> None:
        if not are_as_counted:
            raise ValueError(
                f"While it was being read, {self.name} ceased to have {self.n_rows:,} rows. "
                "Let whatever writes to it finish first."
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
            "damaged, write or copy it again. A path must lead to Parquet, or to a file whose "
            "name ends in .csv: open other formats with polars or pyarrow.dataset."
        ) from error
