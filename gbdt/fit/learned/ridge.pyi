import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles, Indices

class Ridge:
    coefficients: NDArray[np.float32]
    def __init__(
        self,
        starts: Indices,
        terms: Indices,
        weight: Indices,
        fold: Indices,
        grad: Doubles,
        hess: Doubles,
    ) -> None: ...
    def sweep(self, order: Indices, penalty: float) -> float: ...
    def out_of_fold(self) -> Doubles: ...
