"""Rows with their targets, read and checked once for training and validation alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.targets import read_groups, read_numbers, read_weights
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.rows import Rows
from gbdt.table.table import DenseTable, Table, chain_tables
from gbdt.table.vectors import Coded

MOST_ROWS = 2**30  # Row and node numbers are 32-bit.
MOST_REPEATS = 1000  # Whole weights up to this mean act exactly as repeated rows.

Made = TypeVar("Made")


@dataclass(frozen=True)
class Dataset:
    """Rows to train or validate on. Arrays with several outputs have the rows last."""

    table: Table
    y: Doubles  # (n_columns, n_rows), as the loss read it.
    weight: Doubles | None  # None if all are equal.
    weight_scale: float  # The user's weights are these times `weight`.
    offset: Doubles | None
    group: Indices | None  # Numbered from 0 up. For ranking, it ascends.
    rows: Rows
    given: Callable[[int], Coded] | None = None  # Reads an input column as the user gave it.

    @property
    def n_rows(self) -> int:
        """The length of the arrays. Decisions depend on ``rows.total`` instead."""
        return self.table.n_rows

    def collect(self, predictions: Doubles) -> tuple[Doubles, Doubles, Doubles | None]:
        """All predictions, targets and weights, rows first, for what is no sum over rows."""
        collect = self.rows.collect
        weight = None if self.weight is None else collect(self.weight)
        return collect(predictions), collect(self.y.T), weight

    def mean(self, values: NDArray[Any]) -> float:
        """The weighted mean over rows, which come last, and over any outputs."""
        mean, weight = self.rows.communicator.mean, self.weight
        return mean(values) if weight is None else mean(values * weight) / mean(weight)

    def row_weights(self) -> Doubles:
        """`weight`, even if all are equal. Never write to it."""
        return np.ones(self.n_rows) if self.weight is None else self.weight

    def start_from(self, baseline: Doubles) -> Doubles:
        """The raw predictions before any tree, rows first."""
        raw = np.full((self.n_rows, len(baseline)), baseline)
        if self.offset is not None:
            raw += self.offset.T
        return raw

    def typical_weight(self) -> float:
        """The least weight, unless that is far below the mean."""
        if self.weight is None:
            return 1.0
        least = float(self.rows.communicator.min(self.weight.min(initial=np.inf)))
        return max(least, self.rows.communicator.mean(self.weight) / 4)

    def cached(self, make: Callable[["Dataset"], Made]) -> Made:
        """``make(self)``, which a loss would otherwise work out again in every round."""
        if make not in self._made:
            self._made[make] = make(self)
        made: Made = self._made[make]
        return made

    @cached_property
    def _made(self) -> dict[Any, Any]:
        return {}

    def as_given(self, position: int) -> Coded:
        assert self.given
        return self.given(position)

    def take(self, kept: Indices, *, with_table: bool = True) -> "Dataset":
        given = self.given if with_table else None
        return replace(
            self,
            table=self.table.take(kept) if with_table else DenseTable([], len(kept)),
            y=self.y.take(kept, axis=1),
            weight=None if self.weight is None else self.weight[kept],
            offset=None if self.offset is None else self.offset.take(kept, axis=1),
            group=None if self.group is None else self.group[kept],
            rows=self.rows.take(kept),
            given=given and (lambda position: given(position).take(kept)),
        )

    def gathered(self) -> "Dataset":
        """All processes' rows, held here in a dense table. `given` stays behind."""

        def collect(values: Any) -> Any:
            return None if values is None else np.ascontiguousarray(self.rows.collect(values.T).T)

        columns = [collect(self.table.column(j)) for j in range(self.table.n_columns)]
        y, weight, offset, group = map(collect, (self.y, self.weight, self.offset, self.group))
        table = DenseTable(columns, self.rows.total)
        return Dataset(table, y, weight, self.weight_scale, offset, group, Rows(table.n_rows))

    def widened(self, added: list[Floats]) -> "Dataset":
        """With further columns after the table's own."""
        if not added:
            return self
        return replace(self, table=self.table.with_columns([*range(self.table.n_columns)], added))

    def chain(self, other: "Dataset") -> "Dataset":
        """These rows and then the other's, whose groups all differ. `given` stays behind."""
        weight, group = None, None
        scale = other.weight_scale / self.weight_scale
        if self.weight is not None or other.weight is not None or scale != 1:
            weight = np.append(self.row_weights(), scale * other.row_weights())
        if self.group is not None:
            others = other.rows.numbers() if other.group is None else other.group
            last = self.rows.communicator.max(self.group.max(initial=0))
            group = np.append(self.group, others + 1 + last)
        offset = None
        if self.offset is not None and other.offset is not None:
            n_outputs = max(len(self.offset), len(other.offset))
            offsets = (self.offset, other.offset)
            offset = np.hstack([each.repeat(n_outputs // len(each), 0) for each in offsets])
        table, y = chain_tables(self.table, other.table), np.hstack([self.y, other.y])
        rows = self.rows.chain(other.rows)
        return Dataset(table, y, weight, self.weight_scale, offset, group, rows)


def check_size(table: Table, rows: Rows, where: str) -> None:
    if not rows.total or table.n_rows > MOST_ROWS:
        raise ValueError(f"{where}X must have from 1 to {MOST_ROWS:,} rows, not {table.n_rows:,}.")


def read_dataset(
    table: Table,
    rows: Rows,
    y: NDArray[Any],
    sample_weight: Any = None,
    offset: Any = None,
    group: Any = None,
    where: str = "",
) -> Dataset:
    """``y`` has been read already. ``where`` prefixes the other arguments' names in errors."""
    n_rows = table.n_rows
    if offset is not None:
        offset = _rows_last(read_numbers(offset, f"{where}offset", n_rows))
    if group is not None:
        group = read_groups(group, f"{where}group", n_rows, rows)
    if sample_weight is not None:
        sample_weight = read_weights(sample_weight, n_rows, f"{where}sample_weight", rows)
    return Dataset(table, _rows_last(y), sample_weight, 1.0, offset, group, rows)


def tidy(dataset: Dataset, has_queries: bool) -> Dataset:
    """Bring each query's rows together, drop rows of weight 0, and rescale the other weights."""
    communicator, group = dataset.rows.communicator, dataset.group
    if has_queries and group is not None and communicator.max((np.diff(group) < 0).any()):
        dataset = dataset.take(np.argsort(group, kind="stable"))
    if dataset.weight is None:
        return dataset
    weight = dataset.weight[dataset.weight > 0]
    if communicator.sum(len(weight)) < dataset.rows.total:
        dataset = dataset.take(np.flatnonzero(dataset.weight))
    heaviest = float(communicator.max(weight.max(initial=0)))
    if communicator.min(weight.min(initial=np.inf)) == heaviest:
        return replace(dataset, weight=None, weight_scale=heaviest)
    mean = heaviest * communicator.mean(weight / heaviest)
    if mean <= MOST_REPEATS and communicator.min((weight == np.rint(weight)).all()):
        return dataset
    return replace(dataset, weight=weight / mean, weight_scale=mean)


def unpack_eval_set(eval_set: Any) -> dict[str, Any]:
    keys = ("X", "y", "sample_weight", "offset", "group")
    if isinstance(eval_set, Mapping):
        if {"X", "y"} <= set(eval_set) <= set(keys):
            return dict(eval_set)
        raise ValueError(
            f"eval_set needs the keys 'X' and 'y' and may have {keys[2:]}, "
            f"but it has {list(eval_set)}."
        )
    if isinstance(eval_set, tuple | list) and len(eval_set) == 2:
        is_two_sets = all(isinstance(part, tuple) and len(part) == 2 for part in eval_set)
        if not is_two_sets:
            return {"X": eval_set[0], "y": eval_set[1]}
    raise TypeError("eval_set must be one pair (X, y) or a dict, and not a list of pairs.")


def _rows_last(values: NDArray[Any]) -> Doubles:
    return np.ascontiguousarray(np.atleast_2d(values.T), np.float64)
