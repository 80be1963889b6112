"""What every kind of derived column offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from numpy.typing import NDArray

from gbdt.runtime.arrays import Floats
from gbdt.runtime.reduce import Reduce
from gbdt.table.levels import Level
from gbdt.table.vectors import Vector


@dataclass(frozen=True, eq=False)
class Derived(ABC):
    """One or more columns computed from the input column at the position ``source``.

    An encoded table has the input columns, and then the columns of each of ``Schema.derived``.
    Importances, SHAP values and constraints count them as their source.
    """

    kind: ClassVar[str]  # Names the class in a model file.
    source_kinds: ClassVar[tuple[str, ...]]  # The kinds of input column that it can read.

    source: int

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.source,)

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """A word or two for each column, which plots show beside the source's name."""

    @abstractmethod
    def compute(self, vector: Vector, values: Floats) -> list[Floats]:
        """The columns, from the source as it was given and as it is encoded.

        A text column's ``vector`` is a `Coded` of strings, unless all of it is missing.
        """

    @abstractmethod
    def compute_row(self, level: Level | None, value: float) -> list[float]:
        """Exactly what `compute` gives one row. ``level`` is None if the value is missing."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """The members that a file holds beside ``kind`` and ``source``, in strict JSON."""

    @classmethod
    @abstractmethod
    def from_json(cls, source: int, data: dict[str, Any]) -> Self:
        """Invert `to_json`, raising ValueError for anything that it could not have written."""

    def describe(self) -> str:
        """What a summary adds to the source's reading."""
        return f"with its {', '.join(self.names)}"

    @property
    def levels(self) -> NDArray[Any] | None:
        """The levels, if this is a single column of categories."""
        return None

    def with_levels(self, levels: NDArray[Any]) -> Self:
        """The same column of categories, with other levels."""
        raise TypeError(f"A {self.kind} column has no levels.")

    def extended(self, vector: Vector, values: Floats, reduce: Reduce) -> Self:
        """The function for a fit that continues on these rows. Earlier trees must still hold."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out any cached look-up tables.
        return type(self), tuple(getattr(self, member.name) for member in fields(self))
