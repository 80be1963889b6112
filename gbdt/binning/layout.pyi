from gbdt.binning.presort import BinnedColumns
from gbdt.runtime.context import Context

class Layout:
    cells_per_row: float
    has_rows: bool
    def __init__(
        self, binned: BinnedColumns, context: Context, base: Layout | None, has_rows: bool
    ) -> None: ...
