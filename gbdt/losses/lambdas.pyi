import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles
from gbdt.runtime.thread_pool import ThreadPool

def lambdas(
    starts: NDArray[np.int64],
    gain: Doubles,
    raw: Doubles,
    top: int,
    grad: Doubles,
    hess: Doubles,
    threads: ThreadPool,
) -> None: ...
def dcg(
    starts: NDArray[np.int64], gain: Doubles, raw: Doubles, top: int, threads: ThreadPool
) -> Doubles: ...
