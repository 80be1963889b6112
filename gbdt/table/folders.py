"""Files as one Arrow dataset: which they are, their order, and the types of their columns."""

import os
import posixpath
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from gbdt.runtime.extras import require
from gbdt.table.frames import index_columns

_READERS = {
    **dict.fromkeys([".xls", ".xlsx"], "pandas.read_excel(path)"),
    **dict.fromkeys([".arrow", ".feather"], "pandas.read_feather(path) or polars.scan_ipc(path)"),
    **dict.fromkeys([".jsonl", ".ndjson"], "pandas.read_json(path, lines=True)"),
    **dict.fromkeys([".libsvm", ".svm"], "sklearn.datasets.load_svmlight_file(path)[0]"),
    ".json": "pandas.read_json(path)",
    ".npy": "numpy.load(path)",
}
# By the ending of a path that only such a table has.
_LOGS = {
    "/_delta_log": ("a Delta", "deltalake.DeltaTable(path).to_pyarrow_dataset()"),
    "/.hoodie": ("a Hudi", "the Arrow table that the hudi package reads from it"),
    ".metadata.json": ("an Iceberg", "polars.scan_iceberg(table)"),
}


def list_files(path: str) -> tuple[Any, str, list[str]]:
    """The file system, the path within it, and the data files: ``part.2`` before ``part.10``."""
    ds, fs = require("pyarrow.dataset", "Reading Parquet"), require("pyarrow.fs", "Reading Parquet")
    location = path if re.match(r"\w\w+:/", path) else Path(path).expanduser().absolute()
    system, root = fs.FileSystem.from_uri(location)
    files = ds.dataset(root, sys.modules["pyarrow"].schema([]), filesystem=system).files
    return system, root, sorted(sorted(files), key=_padded)


def open_path(path: str) -> Any:
    suffix = Path(path.lower().removesuffix(".gz").removesuffix(".zip")).suffix
    if suffix in _READERS and os.path.isfile(path):
        raise ValueError(
            f"A path must lead to Parquet or CSV, but {path!r} is a {suffix} file. "
            f"Pass {_READERS[suffix]} in its place, or save it as one of those."
        )
    system, root, files = list_files(path)
    if not files:
        raise ValueError(f"There are no files in {path!r}. Check the path.")
    if files != [root]:
        _refuse_logs(system, {root, *map(posixpath.dirname, files)})
    ds = sys.modules["pyarrow.dataset"]
    # Spark's timestamps reach the year 9999. As nanoseconds they would wrap around after 2262.
    parquet = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us")
    keys = _key_schema([file[len(root) :] for file in files], parquet.inspect(files[0], system))
    partitioning = ds.HivePartitioning.discover(schema=keys) if keys else None
    return ds.dataset(files, None, parquet, system, partitioning, partition_base_dir=root)


def with_common_types(dataset: Any, *, is_whole: bool) -> Any:
    """Arrow would force each file into the first one's columns, and say nothing of it.

    Unless ``is_whole``, the dataset's schema may add columns to the first file's, or omit some.
    """
    if not (paths := dataset.files):
        raise ValueError("There are no files in the Arrow dataset. Check its path.")
    pa = sys.modules["pyarrow"]
    schemas = [dataset.format.inspect(path, dataset.filesystem) for path in paths]
    # A dataset that was put together by hand, as a Delta reader does, has no partitioning. Its
    # schema is no guess from the first file, and may have columns that older files lack.
    first, wanted = schemas[0], set(dataset.schema.names if dataset.partitioning else ())
    # A type that differs from the first file's is the user's choice.
    types = dict(zip(first.names, first.types, strict=True))
    common = {field.name: field for field in dataset.schema if field.type == types.get(field.name)}
    for path, schema in zip(paths, schemas, strict=True):
        if schema == first:
            continue
        ours, theirs = set(first.names), set(schema.names)
        odd = ours ^ theirs if is_whole else (ours & wanted) - theirs
        if odd := odd - index_columns(first) - index_columns(schema):
            raise ValueError(
                f"All files must have the same columns, but only one of {paths[0]!r} and "
                f"{path!r} has {min(odd)!r}. Rewrite that file, or leave it out."
            )
        try:
            common |= {
                f.name: _widest(common[f.name], f) for f in schema if common.get(f.name, f) != f
            }
        except pa.ArrowException as error:
            raise ValueError(
                f"A column must hold the same kind of values in all files, but {path!r} "
                f"differs from those before it. {error}. Rewrite that file, or leave it out."
            ) from None
    schema = pa.schema([common.get(f.name, f) for f in dataset.schema], dataset.schema.metadata)
    if schema == dataset.schema:
        return dataset
    # Arrow has no public way to read a dataset's filter, or to list the fragments under one.
    unfiltered = dataset.replace_schema(dataset.schema)
    unfiltered._scan_options = {}
    fragments = list(unfiltered.get_fragments())
    widened = type(dataset)(fragments, schema, dataset.format, dataset.filesystem)
    widened._scan_options = dataset._scan_options
    return widened


def _widest(*fields: Any) -> Any:
    pa = sys.modules["pyarrow"]
    if len({getattr(f.type, "ordered", None) for f in fields if f.type != pa.null()}) > 1:
        # A category beside plain values, or beside a category of the other sort, is its values.
        fields = tuple(
            f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in fields
        )
    return pa.unify_schemas([pa.schema([f]) for f in fields], promote_options="permissive")[0]


def _padded(path: str) -> str:
    """Keys of text sort as text. A long hexadecimal number, as in a UUID, is one number."""
    parts = r"(=[^/]*[^/0-9][^/]*/)|[0-9a-f]{8,}|[0-9]+"
    return re.sub(parts, lambda part: part[1] or part[0].zfill(32), path)


def _key_schema(paths: list[str], inside: Any) -> Any:
    """The columns that only folder names hold. Arrow's own guess would read ``01`` as 1.

    Keys stay text unless they are plainly integers or booleans, since a schema reads the numbers
    and dates that text spells.
    """
    pa, spellings = sys.modules["pyarrow"], dict[str, set[str]]()
    for path in paths:
        for name, value in re.findall(r"([^/=]+)=([^/]*)/", path):
            spellings.setdefault(unquote(name), set()).add(value)
    written = (inside.pandas_metadata or {}).get("columns", ())
    texts = {column["name"] for column in written if column["pandas_type"] in ("unicode", "object")}

    def key_type(name: str) -> Any:
        values = spellings[name] - {"__HIVE_DEFAULT_PARTITION__"}
        if values and name not in texts:
            if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", value) for value in values):
                return pa.int64()
            if {value.lower() for value in values} <= {"true", "false"}:
                return pa.bool_()
        return pa.string()

    return pa.schema({name: key_type(name) for name in spellings if name not in inside.names})


def _refuse_logs(system: Any, folders: Iterable[str]) -> None:
    """Looks above partitions and Iceberg's ``data`` too, since the log covers those."""
    fs = sys.modules["pyarrow.fs"]
    tables = {re.sub(r"(/[^/]*=[^/]*)*/?$", "", folder) for folder in folders}
    for table in sorted(tables | {table.removesuffix("/data") for table in tables}):
        found = system.get_file_info([table + log for log in _LOGS if log[0] == "/"])
        if system.get_file_info(f"{table}/metadata").type == fs.FileType.Directory:
            found += system.get_file_info(fs.FileSelector(f"{table}/metadata"))
        present = [entry.path for entry in found if entry.type != fs.FileType.NotFound]
        for log, (kind, reader) in _LOGS.items():
            if any(path.endswith(log) for path in present):
                raise ValueError(
                    f"A folder is read whole, but {table!r} is {kind} table, which keeps deleted "
                    f"and replaced rows in its files. Pass {reader} in its place."
                )
