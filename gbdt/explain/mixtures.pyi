import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles
from gbdt.trees import Trees

BACKGROUND_ROWS: int

class MixtureExplainer:
    def __init__(
        self, trees: Trees, depth: int, columns: NDArray[np.int32], inputs: NDArray[np.int32]
    ) -> None: ...
    def add(self, x: Doubles, background: Doubles, mixed: Doubles, out: Doubles) -> None: ...
