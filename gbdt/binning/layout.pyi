from gbdt.binning.presort import BinnedColumns
from gbdt.runtime.context import Context

class Layout:
    cells_per_row: float
    def __init__(self, binned: BinnedColumns, context: Context, base: Layout | None) -> None: ...
