import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles, Indices
from gbdt.trees import Trees

BLOCK_ROWS: int

class Explainer:
    columns: NDArray[np.int32]
    means: Doubles
    def __init__(self, trees: Trees, sources: Indices, n_outputs: int) -> None: ...
    def add(self, x: Doubles, out: Doubles, wants_pairs: bool) -> None: ...
