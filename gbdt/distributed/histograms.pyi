from gbdt.runtime.arrays import Doubles
from gbdt.runtime.communicator import Communicator

def add_low_cells(cluster: Communicator, sums: Doubles) -> None: ...
