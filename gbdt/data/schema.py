"""What a model remembers about its input columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import DenseTable, Table


@dataclass(frozen=True, eq=False)
class Schema:
    """Column names, kinds and levels: learned at fit, applied to every later table."""

    n_columns: int
    names: tuple[str, ...] | None
    levels: dict[int, NDArray[Any]]

    @property
    def kinds(self) -> tuple[str, ...]:
        return ("number",) * self.n_columns

    @classmethod
    def learn(
        cls, X: Any, categorical_features: Iterable[str | int] | None = None
    ) -> tuple["Schema", Table]:
        schema = cls(np.shape(X)[1], None, {})
        return schema, schema.encode(X)

    def encode(self, X: Any) -> Table:
        X = np.asarray(X)
        if X.ndim != 2 or X.shape[1] != self.n_columns:
            raise ValueError(f"X must have {self.n_columns} columns, but its shape is {X.shape}.")
        X = np.require(X, np.float32 if X.dtype == np.float32 else np.float64, "A")
        return DenseTable(X.T, len(X))

    def positions(self, columns: Iterable[str | int], parameter: str) -> list[int]:
        return [range(self.n_columns)[int(column)] for column in columns]

    def label(self, position: int) -> str:
        return f"x{position}" if self.names is None else self.names[position]

    def to_json(self) -> dict[str, Any]:
        return {"n_columns": self.n_columns}

    @classmethod
    def from_json(cls, data: Any) -> "Schema":
        return cls(data["n_columns"], None, {})
