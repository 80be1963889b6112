"""What the partitions hold, and which worker trains on which."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gbdt.dask.pairing import is_constant
from gbdt.distributed.rows import DistributedRows
from gbdt.runtime.communicator import Communicator
from gbdt.table.sparse import is_sparse


class Summary(NamedTuple):
    """What the client needs to know of a partition."""

    n_rows: int
    no_rows: dict[str, Any]  # The same columns, for a worker that gets no partition.
    queries: tuple[Any, Any] | None  # The least and the greatest id.


def summarise(partition: dict[str, Any], where: str, has_queries: bool) -> Summary:
    X, group = partition["X"], partition.get("group", ()) if has_queries else ()
    if is_sparse(X):
        raise TypeError(
            f"gbdt.dask.train does not support sparse partitions, which {where}X has. "
            "Make them dense, or use gbdt.train on one machine."
        )
    no_rows = {
        name: block if is_constant(block) else getattr(block, "iloc", block)[:0].copy()
        for name, block in partition.items()
    }
    if isinstance(group, str):  # Training reports a name that is unknown.
        group = X.loc[:, X.columns.map(str) == group] if hasattr(X, "columns") else ()
    ids = np.unique(group)
    return Summary(len(X), no_rows, (ids[0], ids[-1]) if len(ids) else None)


def check_summaries(summaries: list[Summary], where: str) -> None:
    if not any(summary.n_rows for summary in summaries):
        raise ValueError(f"{where}X must have at least 1 row, but all its partitions are empty.")
    spans = [summary.queries for summary in summaries if summary.queries]
    for (_, last), (first, _) in pairwise(spans):
        if not last < first:
            raise ValueError(
                f"Ranking on a cluster needs whole queries in ascending partitions, but {where}"
                f"group has {last} in one partition and {first} in a later one. Index the frame "
                "by query id first, with set_index."
            )


def assign(holders: list[list[str]], sizes: list[int], workers: list[str]) -> dict[str, list[int]]:
    """Give each partition with rows to a worker that holds it already, or else the least busy."""
    load: Counter[str] = Counter()
    held: dict[str, list[int]] = {worker: [] for worker in workers}
    for part in np.flatnonzero(sizes).tolist():
        worker = min([w for w in holders[part] if w in held] or workers, key=load.__getitem__)
        held[worker].append(part)
        load[worker] += sizes[part]
    return held


@dataclass(frozen=True)
class Share:
    """One worker's share of a table."""

    sizes: list[int]  # Of every partition.
    held: list[int]
    no_rows: dict[str, Any]

    def join(self, partitions: list[dict[str, Any]], cluster: Communicator) -> dict[str, Any]:
        """Return the data for a fit."""
        partitions = partitions or [self.no_rows]
        joined = {name: _concatenate([each[name] for each in partitions]) for name in self.no_rows}
        return joined | {"rows": DistributedRows(cluster, self.sizes, self.held)}


def _concatenate(blocks: list[Any]) -> Any:
    if len(blocks) == 1 or is_constant(blocks[0]):
        return blocks[0]
    if any(map(np.ma.isMaskedArray, blocks)):
        masked: Any = np.ma  # Untyped in older NumPy.
        return masked.concatenate(blocks)
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    from dask.dataframe.dispatch import concat  # Needs pandas, which arrays do not.

    joined = concat(blocks, ignore_index=True, ignore_order=True)
    for position, dtype in enumerate(blocks[0].dtypes if joined.ndim == 2 else ()):
        is_ordered = getattr(dtype, "ordered", False)
        if is_ordered and all(block.dtypes.iloc[position] == dtype for block in blocks):
            joined.isetitem(position, joined.iloc[:, position].astype(dtype))
    return joined
