from gbdt.binning.presort import BinnedColumns, ColumnList
from gbdt.runtime.arrays import Floats
from gbdt.runtime.context import Context

def sampled_positions(sample: BinnedColumns) -> list[int]: ...

class Coder(ColumnList):
    misjudged: list[int]
    def __init__(
        self, sample: BinnedColumns, first: int, vectors: list[Floats], context: Context
    ) -> None: ...
