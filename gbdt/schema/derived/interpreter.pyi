from collections.abc import Sequence
from typing import Any

from gbdt.runtime.arrays import Doubles, Floats
from gbdt.table.zones import Zone

class Program:
    def __init__(
        self, steps: list[tuple[str, int, int, Any]], sources: tuple[int, ...], zone: Zone
    ) -> None: ...
    def run(self, given: Sequence[Floats], dtype: type) -> list[Floats]: ...
    def extend(self, encoded: Doubles, end: int) -> int: ...
