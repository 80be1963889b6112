"""SciPy sparse input. SciPy is used only when the caller has already imported it."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Floats
from gbdt.table.table import SparseTable
from gbdt.table.vectors import to_floats


def is_sparse(X: Any) -> bool:
    scipy_sparse = sys.modules.get("scipy.sparse")
    return scipy_sparse is not None and bool(scipy_sparse.issparse(X))


def tidy_rows(X: Any) -> Any:
    """Return ``X`` as compressed rows, each sorted and without repeats. ``X`` is not changed."""
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported. Use the real and imaginary parts.")
    if X.shape[1] > np.iinfo(np.int32).max:
        raise ValueError(f"X has {X.shape[1]} columns, but fewer than 2**31 are supported.")
    if X.format not in ("csr", "csc"):
        X = X.tocsr()
    # A new wrapper forgets SciPy's cached flags, which editing the arrays leaves stale.
    X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
    X.check_format()
    rows = X.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def dense_column(rows: Any, position: int) -> NDArray[Any]:
    column: NDArray[Any] = rows[:, position : position + 1].toarray().ravel()
    return column


def sparse_table(rows: Any, replacements: dict[int, Floats]) -> SparseTable:
    """Convert the result of `tidy_rows`, with new values for some columns."""
    values = to_floats(rows.data)
    if replacements:
        entries = rows.tocoo()
        kept = ~np.isin(entries.col, list(replacements))
        parts = [(values[kept], entries.row[kept], entries.col[kept])]
        for position, column in replacements.items():
            stored = np.flatnonzero(column)
            parts.append((column[stored], stored, np.full(len(stored), position)))
        values, row, col = map(np.concatenate, zip(*parts, strict=True))
        rows = tidy_rows(type(rows)((values, (row, col)), shape=rows.shape))
        values = rows.data
    return SparseTable(
        np.ascontiguousarray(rows.indptr, np.int64),
        np.ascontiguousarray(rows.indices, np.int32),
        np.ascontiguousarray(values),
        rows.shape[1],
    )
