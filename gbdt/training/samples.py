"""Rows with their targets, read and checked once for training and validation alike."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles, Indices, Table
from gbdt.data.targets import encode_labels, read_groups, read_numbers, read_weights
from gbdt.losses.ranking import Queries
from gbdt.peers.group import current_peers
from gbdt.peers.spread import Spread

MOST_ROWS = 2**30  # Row and node numbers are 32-bit.


@dataclass(frozen=True)
class Sample:
    """Rows to train or validate on. Arrays with several outputs have the rows last."""

    table: Table
    y: Doubles  # (n_targets, n_rows). A class is its position among the classes.
    weight: Doubles | None  # None if all are equal.
    weight_scale: float  # The user's weights are these times `weight`.
    offset: Doubles | None
    group: Indices | None  # Each row's query. Ascends once the sample is tidy.
    spread: Spread  # On a cluster, the arrays hold only this worker's share of the rows.

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    @property
    def total_rows(self) -> int:
        """With those of other peers. Decisions depend on this count, and never on `n_rows`."""
        return self.spread.total_rows

    def collect(self, predictions: Doubles) -> tuple[Doubles, Doubles, Doubles | None]:
        """All peers' predictions, targets and weights, rows first, for what is no sum over rows."""
        collect = self.spread.collect
        weight = None if self.weight is None else collect(self.weight)
        return collect(predictions), collect(self.y.T), weight

    def count_queries(self) -> int:
        return current_peers().sum(len(self.queries.starts) - 1)

    def typical_weight(self) -> float:
        """The least weight, unless that is far below the mean."""
        assert self.weight is not None
        peers = current_peers()
        return max(float(peers.min(self.weight.min(initial=np.inf))), peers.mean(self.weight) / 4)

    @cached_property
    def queries(self) -> Queries:
        assert self.group is not None
        return Queries(self.y[0], np.flatnonzero(np.diff(self.group, prepend=-1, append=-2)))

    def take(self, rows: Indices) -> "Sample":
        return replace(
            self,
            table=self.table.take(rows),
            y=self.y.take(rows, axis=1),
            weight=None if self.weight is None else self.weight[rows],
            offset=None if self.offset is None else self.offset.take(rows, axis=1),
            group=None if self.group is None else self.group[rows],
            spread=self.spread.take(rows),
        )


def read_sample(
    table: Table,
    spread: Spread | None,
    classes: NDArray[Any] | None,
    y: Any,
    sample_weight: Any = None,
    offset: Any = None,
    group: Any = None,
    where: str = "",
) -> Sample:
    """``where`` prefixes the argument names in errors."""
    n_rows = table.n_rows
    spread = spread or Spread.whole(n_rows)
    if not spread.total_rows or n_rows > MOST_ROWS:
        raise ValueError(f"{where}X must have from 1 to {MOST_ROWS:,} rows, not {n_rows:,}.")
    if classes is None:
        targets = _rows_last(read_numbers(y, f"{where}y", n_rows))
    else:
        targets = _rows_last(encode_labels(y, classes, f"{where}y", n_rows))
    if offset is not None:
        offset = _rows_last(read_numbers(offset, f"{where}offset", n_rows))
    if group is not None:
        group = read_groups(group, f"{where}group", n_rows)
    sample = Sample(table, targets, None, 1.0, offset, group, spread)
    if sample_weight is None:
        return sample
    weight = read_weights(sample_weight, n_rows, f"{where}sample_weight")
    return replace(sample, weight=np.ascontiguousarray(weight))


def tidy(sample: Sample) -> Sample:
    """Bring each query's rows together, drop rows of weight 0, and rescale the other weights."""
    peers = current_peers()
    if sample.group is not None and peers.max((np.diff(sample.group) < 0).any()):
        sample = sample.take(np.argsort(sample.group, kind="stable"))
    if sample.weight is None:
        return sample
    weight = sample.weight[sample.weight > 0]
    if peers.sum(len(weight)) < sample.total_rows:
        sample = sample.take(np.flatnonzero(sample.weight))
    heaviest = float(peers.max(weight.max(initial=0)))
    if peers.min(weight.min(initial=np.inf)) == heaviest:
        return replace(sample, weight=None, weight_scale=heaviest)
    mean = heaviest * peers.mean(weight / heaviest)
    if mean <= 1000 and peers.min((weight == np.rint(weight)).all()):
        return sample  # Whole weights stay whole, and so act exactly as repeated rows.
    return replace(sample, weight=weight / mean, weight_scale=mean)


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
