import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles, Indices
from gbdt.trees import Trees

class BackgroundExplainer:
    columns: NDArray[np.int32]
    chunk_rows: int
    def __init__(
        self, trees: Trees, sources: Indices, depth: int, columns: Indices, background: Doubles
    ) -> None: ...
    def add(self, x: Doubles, out: Doubles) -> None: ...
