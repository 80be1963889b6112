from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles
from gbdt.table.table import Table
from gbdt.trees import Trees

BLOCK_ROWS: int

class Predictor:
    def __init__(
        self, trees: Trees, row_width: int = -1, row_codes: dict[int, dict[Any, int]] | None = None
    ) -> None: ...
    def predict_row(self, X: Any, baseline: Doubles) -> Doubles | None: ...
    def add(self, table: Table, raw: Doubles, start: int, stop: int) -> None: ...
    def apply(self, table: Table, leaves: NDArray[np.int32], start: int, stop: int) -> None: ...
