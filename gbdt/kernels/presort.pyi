import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Floats
from gbdt.peers.spread import Spread

class Presorter:
    def __init__(
        self,
        n_rows: int,
        n_columns: int,
        *,
        total_rows: int,
        exact: bool,
        bins_per_root: float,
        max_bins: int,
        most_codes: int,
        min_rows: int,
        min_level_rows: int,
    ) -> None: ...
    def add_dense(
        self, first_position: int, vectors: list[Floats], n_levels: NDArray[np.int64]
    ) -> None: ...
    def add_sparse(
        self,
        first_position: int,
        starts: NDArray[np.int64],
        rows: NDArray[np.uint32],
        entries: Floats,
        n_levels: NDArray[np.int64],
    ) -> None: ...

class Columns:
    n_rows: int
    n_columns: int
    def __init__(self, n_rows: int, spread: Spread, presorters: list[Presorter]) -> None: ...
