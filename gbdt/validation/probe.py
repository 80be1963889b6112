"""A bounded sample of a table, in which to look for rows that depend on each other."""

from typing import NamedTuple

import numpy as np

from gbdt.data.dataset import Dataset
from gbdt.data.table import Doubles, Floats, Indices, SparseTable, Table, as_matrix

N_WINDOWS, WINDOW_ROWS = 30, 200
MOST_COLUMNS = 128
_FAR = 1e300  # Stands in for missing and infinite values, so that distances stay finite.


class Probe(NamedTuple):
    """Evenly spaced windows of neighbouring rows, end to end. A small table is there whole."""

    columns: Indices  # Their positions in the table.
    X: Doubles  # (n_columns, n_rows)
    y: Doubles


def take_probe(dataset: Dataset, n_inputs: int) -> Probe:
    """Of the first ``n_inputs`` columns, take those with the fewest zeros."""
    rows = dataset.rows
    pitch = max(rows.total // N_WINDOWS, WINDOW_ROWS)
    chosen = np.flatnonzero(rows.numbers() % pitch < WINDOW_ROWS)
    columns = np.arange(min(n_inputs, MOST_COLUMNS))
    if n_inputs > MOST_COLUMNS:
        counts = rows.sum(_count_nonzero(dataset.table, chosen))[:n_inputs]
        columns = np.union1d(columns, np.flatnonzero(counts))  # Millions may be empty.
        columns = np.sort(columns[np.argsort(-counts[columns], kind="stable")[:MOST_COLUMNS]])
    own = np.column_stack(
        [as_matrix(dataset.table.select(columns).take(chosen)), dataset.y[0, chosen]]
    )
    values = np.ascontiguousarray(finite(rows.take(chosen).collect(own)).T)
    return Probe(columns, values[:-1], values[-1])


def finite(values: Floats) -> Doubles:
    return np.fmin(values, _FAR, dtype=np.float64).clip(-_FAR)


def _count_nonzero(table: Table, rows: Indices) -> Indices:
    part = table.take(rows)
    if isinstance(part, SparseTable):
        return np.bincount(part.columns[part.values != 0], minlength=table.n_columns)
    return np.array([np.count_nonzero(part.column(j)) for j in range(part.n_columns)])
