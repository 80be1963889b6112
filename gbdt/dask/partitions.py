"""Dask collections as aligned partitions of rows, and which worker trains on which."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import numpy as np

from gbdt.data.sparse import is_sparse
from gbdt.peers.spread import Shard, Spread


def is_array(collection: Any) -> bool:
    return hasattr(collection, "numblocks")


def row_partitions(collection: Any, name: str) -> list[Any]:
    """Return a delayed block of whole rows for each partition."""
    if not (dask.is_dask_collection(collection) and hasattr(collection, "to_delayed")):
        raise TypeError(
            f"{name} must be a Dask array, DataFrame or Series, but it is a "
            f"{type(collection).__name__}. Use dask.array.from_array or dask.dataframe.from_pandas."
        )
    if not is_array(collection):
        return list(collection.to_delayed())
    return list(whole_rows(collection).to_delayed().ravel())


def whole_rows(array: Any) -> Any:
    if all(n_blocks == 1 for n_blocks in array.numblocks[1:]):
        return array
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def align(collections: dict[str, Any], where: str) -> list[Any]:
    """Return, for each partition, a delayed dict of ``X``, ``y`` and the other arguments."""
    X, blocks = collections["X"], {}
    for name, collection in collections.items():
        if collection is None and name != "y":
            continue
        if is_array(X) and is_array(collection) and X.shape[0] == collection.shape[0]:
            collection = collection.rechunk({0: X.chunks[0]})
        blocks[name] = row_partitions(collection, where + name)
        if len(blocks[name]) != len(blocks["X"]):
            raise ValueError(
                f"{where}{name} must be partitioned as {where}X is, but they have "
                f"{len(blocks[name])} and {len(blocks['X'])} partitions. Take both from one frame."
            )
    return [
        dask.delayed(_bundle)(where, **dict(zip(blocks, same, strict=True)))
        for same in zip(*blocks.values(), strict=True)
    ]


def _bundle(where: str, **blocks: Any) -> dict[str, Any]:
    if is_sparse(blocks["X"]):
        raise TypeError(
            f"gbdt.dask.train does not support sparse partitions, which {where}X has. "
            "Make them dense, or use gbdt.train on one machine."
        )
    for name, block in blocks.items():
        if len(block) != len(blocks["X"]):
            raise ValueError(
                f"{where}{name} must be partitioned as {where}X is, but one partition has "
                f"{len(block)} rows of it and {len(blocks['X'])} of X. Take both from one frame."
            )
    return blocks


class Summary(NamedTuple):
    """What the client needs to know of a partition."""

    n_rows: int
    no_rows: dict[str, Any]  # The same columns, for a worker that gets no partition.
    queries: tuple[Any, Any] | None  # The least and the greatest id.


def summarise(partition: dict[str, Any]) -> Summary:
    no_rows = {name: getattr(block, "iloc", block)[:0].copy() for name, block in partition.items()}
    ids = np.unique(partition.get("group", ()))
    return Summary(len(partition["X"]), no_rows, (ids[0], ids[-1]) if len(ids) else None)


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

    spread: Spread
    no_rows: dict[str, Any]

    def join(self, partitions: list[dict[str, Any]]) -> dict[str, Any]:
        """Return the arguments for `gbdt.train`."""
        partitions = partitions or [self.no_rows]
        joined = {name: _concatenate([each[name] for each in partitions]) for name in self.no_rows}
        return joined | {"X": Shard(joined["X"], self.spread)}


def _concatenate(blocks: list[Any]) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    if any(map(np.ma.isMaskedArray, blocks)):
        masked: Any = np.ma  # Untyped in older NumPy.
        return masked.concatenate(blocks)
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    from dask.dataframe.dispatch import concat  # Needs pandas, which arrays do not.

    return concat(blocks, ignore_index=True, ignore_order=True)
