from typing import Any

from numpy.typing import NDArray

from gbdt.data.table import Doubles
from gbdt.runtime.context import Context

class Leaves:
    n_leaves: int
    def __init__(
        self,
        n_rows: int,
        weight: Doubles | None,
        context: Context | None = None,
        max_leaves: int = 1,
    ) -> None: ...
    def sum(self, values: NDArray[Any]) -> Doubles: ...
    def mean(self, values: NDArray[Any]) -> Doubles: ...
    def total_weight(self) -> Doubles: ...
    def quantile(self, values: NDArray[Any], level: float) -> Doubles: ...
    def add(self, leaf_values: Doubles, out: Doubles) -> None: ...
