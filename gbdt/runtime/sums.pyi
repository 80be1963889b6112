from typing import Any

from numpy.typing import NDArray

from gbdt.runtime.communicator import Communicator

def exact_mean(values: NDArray[Any], communicator: Communicator) -> float: ...
