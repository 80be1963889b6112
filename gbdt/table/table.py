"""The numeric tables that kernels read.

Every value is a native, aligned float32 or float64. NaN is missing, and a category is the
position of its level in the schema. Tables may share memory with the user's data: never write.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles, Floats, Indices


@dataclass(frozen=True)
class DenseTable:
    """Columns with any strides: a list of vectors, or a matrix shaped ``(n_columns, n_rows)``."""

    columns: Floats | list[Floats]
    n_rows: int

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    def take(self, rows: Indices) -> "DenseTable":
        """Copy the given rows."""
        if isinstance(self.columns, list):
            return DenseTable([column[rows] for column in self.columns], len(rows))
        return DenseTable(self.columns.T[rows].T, len(rows))

    def select(self, positions: Indices) -> "DenseTable":
        """The columns at these ascending positions."""
        return DenseTable([self.columns[position] for position in positions], self.n_rows)

    def column(self, position: int) -> Floats:
        values: Floats = self.columns[position]
        return values

    def with_columns(self, kept: list[int], added: list[Floats]) -> "DenseTable":
        """The columns at the ascending positions ``kept``, and then the ``added`` ones."""
        return DenseTable([*map(self.column, kept), *added], self.n_rows)


@dataclass(frozen=True)
class SparseTable:
    """Compressed rows. Within a row, columns ascend without repeats; an absent entry is 0."""

    row_starts: NDArray[np.int64]
    columns: NDArray[np.int32]
    values: Floats
    n_columns: int

    @property
    def n_rows(self) -> int:
        return len(self.row_starts) - 1

    def take(self, rows: Indices) -> "SparseTable":
        """Copy the given rows."""
        lengths = np.diff(self.row_starts)[rows]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.repeat(self.row_starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
        return SparseTable(starts, self.columns[entries], self.values[entries], self.n_columns)

    def select(self, positions: Indices) -> "SparseTable":
        """The columns at these ascending positions."""
        kept = np.flatnonzero(np.isin(self.columns, positions))
        columns = positions.searchsorted(self.columns[kept]).astype(np.int32)
        return SparseTable(
            kept.searchsorted(self.row_starts), columns, self.values[kept], len(positions)
        )

    def column(self, position: int) -> Floats:
        entries = np.flatnonzero(self.columns == position)
        values = np.zeros(self.n_rows, self.values.dtype)
        values[self.row_starts.searchsorted(entries, "right") - 1] = self.values[entries]
        return values

    def with_columns(self, kept: list[int], added: list[Floats]) -> "SparseTable":
        """The columns at the ascending positions ``kept``, and then the ``added`` ones."""
        position = np.full(self.n_columns, -1, np.int32)
        position[kept] = np.arange(len(kept))
        entries = np.flatnonzero(position[self.columns] >= 0)
        starts, n_columns = entries.searchsorted(self.row_starts), len(kept) + len(added)
        row_ends = starts[1:].repeat(len(added))
        values = self.values[entries].astype(np.result_type(self.values, *added), copy=False)
        new_columns = np.tile(np.arange(len(kept), n_columns), self.n_rows)
        return SparseTable(
            starts + len(added) * np.arange(len(starts)),
            np.insert(position[self.columns[entries]], row_ends, new_columns),
            np.insert(values, row_ends, np.array(added).T.ravel()),
            n_columns,
        )


HeldTable: TypeAlias = DenseTable | SparseTable
Batch: TypeAlias = tuple[Indices, HeldTable]  # Some rows' numbers, and those rows.


@dataclass(frozen=True)
class StreamedTable:
    """Holds no values, but reads a ``column``, or all rows in ``batches``, whenever it is asked.

    Kernels cannot read it. The tables that its methods return are streamed too.
    """

    n_rows: int
    n_columns: int
    column: Callable[[int], Floats]
    batches: Callable[[], Iterator[Batch]]
    _held: dict[tuple[int, ...], SparseTable] = field(default_factory=dict)
    _noted: tuple[Indices, dict[int, Floats]] | None = None

    def noting(self, rows: Indices) -> "StreamedTable":
        """The same table. It keeps these rows of each column that is read, for a later `take`."""
        noted: dict[int, Floats] = {}

        def column(j: int) -> Floats:
            values = self.column(j)
            noted[j] = values[rows]
            return values

        return StreamedTable(self.n_rows, self.n_columns, column, self.batches, {}, (rows, noted))

    def take(self, rows: Indices) -> "StreamedTable":
        """The given rows, none of them twice."""
        noted = self._noted[1] if self._noted and np.array_equal(rows, self._noted[0]) else {}

        def column(j: int) -> Floats:
            return noted[j] if j in noted else self.column(j)[rows]

        def batches() -> Iterator[Batch]:
            place = np.full(self.n_rows, -1, np.int32)
            place[rows] = np.arange(len(rows))
            for numbers, batch in self.batches():
                kept = np.flatnonzero(place[numbers] >= 0)
                yield place[numbers[kept]], batch.take(kept)

        return StreamedTable(len(rows), self.n_columns, column, batches)

    def select(self, positions: Indices) -> "StreamedTable":
        return self.with_columns(positions.tolist(), [])

    def with_columns(self, kept: list[int], added: list[Floats]) -> "StreamedTable":
        def column(j: int) -> Floats:
            return self.column(kept[j]) if j < len(kept) else added[j - len(kept)]

        def batches() -> Iterator[Batch]:
            for numbers, batch in self.batches():
                yield numbers, batch.with_columns(kept, [values[numbers] for values in added])

        return StreamedTable(self.n_rows, len(kept) + len(added), column, batches)

    def with_computed(
        self, compute: Callable[[list[Floats]], Floats], sources: Sequence[int]
    ) -> "StreamedTable":
        """With one more column, which is computed from its sources whenever it is asked for."""

        def column(j: int) -> Floats:
            return self.column(j) if j < self.n_columns else compute([*map(self.column, sources)])

        def batches() -> Iterator[Batch]:
            for numbers, batch in self.batches():
                added = compute([*map(batch.column, sources)])
                yield numbers, batch.with_columns([*range(self.n_columns)], [added])

        return StreamedTable(self.n_rows, self.n_columns + 1, column, batches)

    def chain(self, other: "Table") -> "StreamedTable":
        def column(j: int) -> Floats:
            return np.append(self.column(j), other.column(j))

        def batches() -> Iterator[Batch]:
            yield from self.batches()
            numbers = self.n_rows + np.arange(other.n_rows)
            yield numbers, DenseTable(as_matrix(other).T, other.n_rows)

        return StreamedTable(self.n_rows + other.n_rows, self.n_columns, column, batches)

    def holding(self, positions: tuple[int, ...]) -> SparseTable:
        """The table in memory, but with zeros outside the columns at these ascending positions."""
        if positions not in self._held:
            rows, values = [np.empty(0, np.intp)], [np.empty(0, np.float32)]
            for column in map(self.column, positions):
                rows.append(np.flatnonzero(column))
                values.append(column[rows[-1]])
            columns = np.repeat(np.array(positions, np.int32), list(map(len, rows[1:])))
            order = np.argsort(entry_rows := np.concatenate(rows), kind="stable")
            starts = np.zeros(self.n_rows + 1, np.int64)  # Takes no memory until it is written.
            if positions:
                np.bincount(entry_rows, minlength=self.n_rows).cumsum(out=starts[1:])
            self._held[positions] = SparseTable(
                starts, columns[order], np.concatenate(values)[order], self.n_columns
            )
        return self._held[positions]


Table: TypeAlias = HeldTable | StreamedTable


def renumber(values: NDArray[Any]) -> NDArray[np.intp]:
    """Each value's place among the distinct ones, in ascending order."""
    is_small = values.min(initial=0) >= 0 and values.max(initial=0) <= 8 * len(values)
    if not (is_small and ((whole := values.astype(np.intp, copy=False)) == values).all()):
        return np.unique(values, return_inverse=True)[1]
    is_present = np.zeros(whole.max(initial=0) + 1, bool)  # Much quicker than sorting.
    is_present[whole] = True
    return np.take(np.cumsum(is_present, dtype=np.intp) - 1, whole)


def as_matrix(table: Table) -> Doubles:
    """Copy an encoded table into contiguous float64 rows."""
    matrix = np.zeros((table.n_rows, table.n_columns))
    if isinstance(table, SparseTable):
        rows = np.repeat(np.arange(table.n_rows), np.diff(table.row_starts))
        matrix[rows, table.columns] = table.values
    else:
        for position in range(table.n_columns):
            matrix[:, position] = table.column(position)
    return matrix


def chain_tables(first: Table, second: Table) -> Table:
    """Copy the rows of one table and then the other's. The result is sparse if both are."""
    if isinstance(first, StreamedTable):
        return first.chain(second)
    if isinstance(first, SparseTable) and isinstance(second, SparseTable):
        return SparseTable(
            np.append(first.row_starts, first.row_starts[-1] + second.row_starts[1:]),
            np.append(first.columns, second.columns),
            np.append(first.values, second.values),
            first.n_columns,
        )
    parts = [t.columns if isinstance(t, DenseTable) else as_matrix(t).T for t in (first, second)]
    return DenseTable(list(map(np.append, *parts)), first.n_rows + second.n_rows)
