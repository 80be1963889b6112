import numpy as np
from numpy.typing import NDArray

from gbdt.binning.binning import BinRules
from gbdt.runtime.arrays import Floats
from gbdt.runtime.context import Context
from gbdt.runtime.rows import Rows

class ColumnList: ...

class Presorter(ColumnList):
    def __init__(
        self,
        n_rows: int,
        n_columns: int,
        context: Context,
        total_rows: int,
        rules: BinRules,
    ) -> None: ...
    def add_dense(
        self, positions: NDArray[np.int64], vectors: list[Floats], n_levels: NDArray[np.int64]
    ) -> None: ...
    def add_sparse(
        self,
        positions: NDArray[np.int64],
        starts: NDArray[np.int64],
        ends: NDArray[np.int64],
        rows: NDArray[np.uint32],
        entries: Floats,
        n_levels: NDArray[np.int64],
    ) -> None: ...

class BinnedColumns(ColumnList):
    def __init__(self, n_rows: int, rows: Rows, parts: list[ColumnList]) -> None: ...
