from gbdt.kernels.presort import Columns
from gbdt.kernels.team import Team

class Layout:
    cells_per_row: float
    def __init__(self, columns: Columns, team: Team) -> None: ...
