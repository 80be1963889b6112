"""CSV files. Every line becomes a row or an error, and every cell is read as it was written."""

import glob
import os
import re
from collections.abc import Container
from typing import Any

import numpy as np

from gbdt._warnings import warn
from gbdt.runtime.extras import require
from gbdt.table.levels import GAPS, number_in

# DuckDB finds the delimiter. Left to find the rest too, it would drop rows that start with "#",
# join those between two apostrophes, and skip all that come before a row with a field too many.
_DIALECT = {"header": False, "skiprows": 0, "comment": "", "quotechar": '"', "escapechar": '"'}
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_HEADER = "The first line must name the columns, so delete any title above it."
_RULES = (
    "A CSV file must be UTF-8, close every quote, double a quote within quotes, and have one kind "
    "of line ending and no line break in a column's name."
)
_FAULTS = {
    "INVALID ENCODING": "is not UTF-8. Save the file in that encoding ('CSV UTF-8' in Excel).",
    "MISSING COLUMNS": "has fewer fields than the first. Complete it, or delete it.",
    "TOO MANY COLUMNS": f"has more fields than the first. {_HEADER} Quote text that holds commas.",
    "UNQUOTED VALUE": 'has a stray quote. Close it, and write a quote within quotes as "".',
}
_INTEGER = r"-?(0|[1-9]\d{0,17})"
# A column takes the first type whose pattern all its values fit. Codes such as 007 fit none.
_TYPES = {
    _INTEGER: "int64",
    r"-?(0|[1-9]\d{0,2}(\.\d{3})?)": None,  # The point in 1.234 may group thousands.
    rf"({_INTEGER}(\.\d*)?|-?\.\d+)(e[-+]?\d+)?|-?inf": "float64",
    "true|false": "bool",
}
_FIRST_ROWS = 100  # These rule out most types.
_FORMULA, _SIGNED_NUMBER = r"^(\s*[-+=@]|[\t\r])", r"^ *[-+][\d.,]*([eE][-+]?\d+)?%?$"


def is_csv(X: Any) -> bool:
    if not isinstance(X, str | os.PathLike) or os.path.isdir(X):  # Spark names folders so.
        return False
    return bool(re.search(r"(?i)\.(csv|tsv|txt)(\.gz)?$", os.fspath(X)))


def read_csv(path: str, keep: Container[str]) -> Any:
    """An Arrow table of text and nulls. Names lose their outer spaces, unless ``keep`` has them."""
    lines = _read_lines(path)
    if not len(lines):
        raise ValueError(f"{path!r} is empty. It needs a line of column names, and then the rows.")
    # A delimiter at the end of each line makes no column.
    used = [j for j, column in enumerate(lines.columns) if column.null_count < len(lines)]
    names = [lines.column(j)[0].as_py() for j in used]
    if 2 * names[1:].count(None) >= len(names):  # A saved index comes first, and has no name.
        raise ValueError(f"Cannot read {path!r}: most of its first line is empty. {_HEADER}")
    if len(names) == 1 and re.search("[,;\t]", names[0]):  # DuckDB's last resort.
        raise ValueError(f"Cannot split the lines of {path!r} into columns. {_RULES}")
    names = [name if not name or name in keep else name.strip() for name in names]
    names = [name or f"Unnamed: {j}" for j, name in zip(used, names, strict=True)]
    if None not in map(number_in, names) and names != list(map(str, used)):
        warn(f"The first line of {path!r} holds only numbers, yet is read as the columns' names.")
    table = lines.select(used).slice(1).rename_columns(names)
    if all(column.null_count for column in table.columns):
        is_empty = np.all([column.is_null() for column in table.columns], axis=0)
        if n_empty := is_empty.sum():
            warn(f"{path!r} has {n_empty:,} empty row(s). Each is a row of missing values.")
    return table


def _read_lines(path: str) -> Any:
    duckdb, _ = require("duckdb", "Reading CSV"), require("pyarrow", "Reading CSV")
    file = os.path.abspath(os.path.expanduser(path))
    with open(file, "rb"), duckdb.connect(config=_OFFLINE) as connection:
        connection.execute("SET enable_progress_bar = false")
        try:
            lines = connection.read_csv(
                glob.escape(file),
                compression="gzip" if file.lower().endswith(".gz") else "none",
                all_varchar=True,
                hive_partitioning=False,
                store_rejects=True,
                rejects_limit=100,  # A wrong header makes every line a fault.
                **_DIALECT,
            ).to_arrow_table()
        except (duckdb.Error, RuntimeError) as error:
            if str(error) == "Query interrupted":  # What DuckDB makes of Ctrl-C.
                raise KeyboardInterrupt from None
            reason = str(error).partition("\n")[0]
            raise ValueError(f"Cannot read {path!r}. {_RULES} DuckDB says: {reason}") from error
        faults = "SELECT line, error_type FROM reject_errors ORDER BY ALL LIMIT 1"
        for line, fault in connection.execute(faults).fetchall():
            cause = _FAULTS.get(fault, f"has the fault {fault.lower()!r}. {_RULES}")
            raise ValueError(f"Cannot read {path!r}: line {line} {cause}")
    return lines


def typed(text: Any) -> Any:
    """A column as numbers or booleans, if it can mean nothing else. A schema reads other text."""
    pa, pc = require("pyarrow", "Reading CSV"), require("pyarrow.compute", "Reading CSV")

    def values(cells: Any) -> Any:
        cells = pc.ascii_trim_whitespace(cells)
        return pc.if_else(pc.is_in(cells, pa.array(GAPS)), None, cells)

    def fit(cells: Any, pattern: str) -> bool:
        matches = pc.match_substring_regex(cells, f"(?i)^(?:{pattern})$")
        return bool(pc.all(matches, min_count=0).as_py())

    first = values(text[:_FIRST_ROWS])
    for pattern, dtype in _TYPES.items():
        if fit(first, pattern) and fit(cells := values(text), pattern):
            return cells.cast(dtype) if dtype else text
    return text


def write_csv(table: Any, file: Any) -> None:
    """Write an Arrow table. Text that a spreadsheet would run as a formula gets an apostrophe."""
    pa, pc = require("pyarrow", "Writing CSV"), require("pyarrow.compute", "Writing CSV")

    def inert(column: Any) -> Any:
        if pa.types.is_primitive(column.type):
            return column
        text = column.cast(pa.string())
        marked = pc.replace_substring_regex(text, _FORMULA, r"'\1", max_replacements=1)
        return pc.if_else(pc.match_substring_regex(text, _SIGNED_NUMBER), text, marked)

    names = inert(pa.array(table.column_names)).to_pylist()
    table = pa.table(list(map(inert, table.columns)), names)
    require("pyarrow.csv", "Writing CSV").write_csv(table, file)
