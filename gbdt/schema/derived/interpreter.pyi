from typing import Any

from gbdt.runtime.arrays import Floats
from gbdt.table.zones import Zone

class Program:
    def __init__(
        self, steps: list[tuple[str, int, int, Any]], sources: tuple[int, ...], zone: Zone
    ) -> None: ...
    def run(self, columns: list[Floats], dtype: type) -> Floats: ...
    def extend(self, row: list[float]) -> None: ...
