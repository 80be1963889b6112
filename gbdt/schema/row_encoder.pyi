from typing import Any

from gbdt.runtime.arrays import Floats
from gbdt.schema.columns import Column
from gbdt.schema.schema import Schema

class RowEncoder:
    def __init__(self, schema: Schema, columns: dict[int, Column], recoded: list[int]) -> None: ...
    def encode(self, X: Any) -> Floats | None: ...
