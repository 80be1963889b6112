from gbdt.kernels.presort import Columns
from gbdt.kernels.team import Team

class Layout:
    def __init__(self, columns: Columns, team: Team) -> None: ...
