import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles, Floats
from gbdt.table.table import Table
from gbdt.trees import Trees

BLOCK_ROWS: int

class Predictor:
    def __init__(self, trees: Trees) -> None: ...
    def predict_row(self, encoded: Floats, baseline: Doubles) -> Doubles: ...
    def add(self, table: Table, raw: Doubles, start: int, stop: int) -> None: ...
    def apply(self, table: Table, leaves: NDArray[np.int32], start: int, stop: int) -> None: ...
