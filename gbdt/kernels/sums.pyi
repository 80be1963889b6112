from typing import Any

from numpy.typing import NDArray

from gbdt.peers.group import Peers

def exact_mean(values: NDArray[Any], peers: Peers) -> float: ...
