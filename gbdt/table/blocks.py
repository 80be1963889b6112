"""Arrays and sparse matrices, whose columns of plain numbers are converted in one go."""

from collections.abc import Iterable

import numpy as np

from gbdt.runtime.arrays import Floats
from gbdt.table.sources import Source
from gbdt.table.sparse import sparse_table
from gbdt.table.table import DenseTable, HeldTable
from gbdt.table.vectors import FLOAT32_EXACT, FLOAT64_EXACT, are_within, to_floats


def is_block(source: Source) -> bool:
    """Whether the numbers can be converted in one go, without a needless float64 copy."""
    matrix = source.matrix
    if matrix is None:
        return source.sparse is not None
    return matrix.dtype.kind == "f" or are_within(matrix, FLOAT32_EXACT - 1)


def columns_to_learn(source: Source, declared: set[int]) -> Iterable[int]:
    """All columns; or, in a block, just those that might not be ordinary numbers."""
    if not is_block(source):
        return range(source.n_columns)
    if source.matrix is not None:
        suspects = np.flatnonzero(np.isnan(source.matrix[0]))
    else:
        values = source.sparse.data
        if values.dtype.kind == "f" or are_within(values, FLOAT64_EXACT):
            return sorted(declared)
        suspects = source.sparse.indices[np.abs(values.astype(np.float64)) >= FLOAT64_EXACT]
    return sorted(declared.union(suspects.tolist()))


def assemble(source: Source, encoded: dict[int, Floats]) -> HeldTable:
    """Join the encoded columns with those of the source's block, if any are left."""
    table: HeldTable
    if source.sparse is not None:
        table = sparse_table(source.sparse, encoded)
    elif source.matrix is None or len(encoded) == source.n_columns:
        table = DenseTable(list(encoded.values()), source.n_rows)
    else:
        block = to_floats(source.matrix).T
        columns = [encoded.get(j, column) for j, column in enumerate(block)] if encoded else block
        table = DenseTable(columns, source.n_rows)
    return table


def widen(table: HeldTable, derived: list[Floats]) -> HeldTable:
    return table.with_columns(list(range(table.n_columns)), derived) if derived else table
