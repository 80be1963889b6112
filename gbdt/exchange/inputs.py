"""The matrix that an exported model reads."""

import numpy as np

from gbdt.data.table import DenseTable, Doubles, Table


def as_matrix(table: Table) -> Doubles:
    """Copy an encoded table into contiguous float64 rows."""
    matrix = np.zeros((table.n_rows, table.n_columns))
    if isinstance(table, DenseTable):
        for position, column in enumerate(table.columns):
            matrix[:, position] = column
    else:
        rows = np.repeat(np.arange(table.n_rows), np.diff(table.row_starts))
        matrix[rows, table.columns] = table.values
    return matrix
