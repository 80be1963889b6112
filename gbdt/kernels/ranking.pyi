import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles

def lambdas(
    starts: NDArray[np.int64], gain: Doubles, raw: Doubles, top: int, grad: Doubles, hess: Doubles
) -> None: ...
def dcg(starts: NDArray[np.int64], gain: Doubles, raw: Doubles, top: int) -> Doubles: ...
