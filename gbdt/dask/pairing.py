"""Pair each partition of ``X`` with the same rows of ``y`` and the other arguments, or refuse.

Dask optimises each collection apart. For ``frame[inputs]`` and ``frame[target]`` it reads files in
different batches, and runs each shuffle (in ``groupby``, ``merge``, ``set_index``...) once for
each. A shuffle leaves rows in order of arrival, so two runs disagree. Hence collections that must
line up are computed as written, which makes their common steps the very same tasks.

That cannot help where Dask has optimised already, as it does to make an array of a frame and in
``persist``. So rows pair by position only if they come out of the same runs of the same shuffles.
Otherwise an index must identify them.
"""

import re
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

import dask
import distributed
import numpy as np
from dask.delayed import Delayed

from gbdt.dask.fusion import map_fused

# In the names of the tasks that deal a frame's rows to new partitions. Arrays keep their order.
_SHUFFLE = re.compile("(shuffle|hash-join)-transfer|(disk|task|simple)shuffle|broadcastjoin")


def is_array(collection: Any) -> bool:
    return hasattr(collection, "numblocks")


def pair(arguments: dict[str, Any], where: str = "") -> list[Delayed]:
    """Return, for each partition, a delayed dict of ``X`` and the other arguments.

    Column names and numbers are the same in each. ``where`` prefixes argument names in errors.
    """
    X = arguments["X"]
    given = {name: each for name, each in arguments.items() if name == "y" or each is not None}
    constants = {name: each for name, each in given.items() if name != "X" and is_constant(each)}
    collections = {"X": X} | {name: each for name, each in given.items() if name not in constants}
    blocks = {
        name: _row_blocks(each, X, where + name, optimize=len(collections) == 1)
        for name, each in collections.items()
    }
    for name, own in blocks.items():
        if len(own) != len(blocks["X"]):
            raise ValueError(
                f"{where}{name} must be partitioned as {where}X is, but they have {len(own)} and "
                f"{len(blocks['X'])} partitions. {_remedy(name)}"
            )
    shuffles = {name: _shuffles(each) for name, each in collections.items() if len(blocks) > 1}
    shuffled_apart = [name for name in shuffles if shuffles[name] != shuffles["X"]]
    if shuffled_apart and any(map(is_array, collections.values())):  # Arrays have no index.
        raise _shuffled_apart(shuffled_apart[0], where)
    bundle = partial(_bundle, list(blocks), constants, shuffled_apart, where)
    if shuffles.get("X") and not shuffled_apart:
        return map_fused(bundle, list(blocks.values()))
    # Each block is an argument of its own: in a list, Dask would optimise it and drop its futures.
    return list(map(dask.delayed(bundle), *blocks.values()))


def is_constant(argument: Any) -> bool:
    """Whether it is a number, or names one or more columns of ``X``."""
    if isinstance(argument, list | tuple):
        return all(isinstance(each, str) for each in argument)
    return np.isscalar(argument)


def _row_blocks(collection: Any, X: Any, name: str, optimize: bool) -> list[Delayed]:
    """Return a delayed block of whole rows for each partition, cut as ``X`` is where possible."""
    if not (dask.is_dask_collection(collection) and hasattr(collection, "to_delayed")):
        raise TypeError(
            f"{name} must be a Dask array, DataFrame or Series, but it is a "
            f"{type(collection).__name__}. Use dask.array.from_array or dask.dataframe.from_pandas."
        )
    if not is_array(collection):
        return list(collection.to_delayed(optimize_graph=optimize))
    if is_array(X) and X.shape[0] == collection.shape[0]:
        collection = collection.rechunk({0: X.chunks[0]})
    if any(n_blocks > 1 for n_blocks in collection.numblocks[1:]):
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(collection.to_delayed(optimize_graph=optimize).ravel())


def _shuffles(collection: Any) -> set[str]:
    """Name the runs of shuffles that decide the order of the collection's rows.

    One that has run already goes by the name of its persisted result: it would not run alike again.
    """
    graph = dict(collection.__dask_graph__())
    shuffles = set(filter(_SHUFFLE.search, _task_names(graph)))
    if futures := distributed.futures_of(graph):
        shuffles |= _task_names(_after_shuffles(futures))
    return shuffles


def _task_names(keys: Iterable[Any]) -> set[str]:
    return {str(key[0] if isinstance(key, tuple) else key) for key in keys}


def _after_shuffles(futures: list[Any]) -> set[Any]:
    """The keys of the futures that descend from a shuffle, which only the scheduler remembers."""

    # Nested, and so pickled by value: the scheduler need not have gbdt.
    def knows(keys: list[Any], dask_scheduler: Any) -> bool:
        return all(key in dask_scheduler.tasks for key in keys)

    def search(keys: list[Any], pattern: re.Pattern[str], dask_scheduler: Any) -> list[Any]:
        def reach(tasks: set[Any], direction: str) -> set[Any]:
            waiting = list(tasks)
            while waiting:
                new = getattr(waiting.pop(), direction) - tasks
                tasks |= new
                waiting += new
            return tasks

        persisted = {dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks}
        ancestors = reach(set(persisted), "dependencies")
        shuffles = {task for task in ancestors if pattern.search(str(task.key))}
        return [task.key for task in reach(shuffles, "dependents") & persisted]

    ask = futures[0].client.run_on_scheduler
    while not ask(knows, [future.key for future in futures if not future.done()]):
        time.sleep(0.01)  # `persist` returns before the scheduler has its graph.
    return set(ask(search, [future.key for future in futures], _SHUFFLE))


def _bundle(
    names: list[str],
    constants: dict[str, Any],
    shuffled_apart: list[str],
    where: str,
    *same_rows: Any,
) -> dict[str, Any]:
    blocks = dict(zip(names, same_rows, strict=True))
    X = blocks["X"]
    for name, block in blocks.items():
        if block.shape[0] != X.shape[0]:
            raise ValueError(
                f"{where}{name} must be partitioned as {where}X is, but one partition has "
                f"{block.shape[0]} rows of it and {X.shape[0]} of X. {_remedy(name)}"
            )
        if not (X.shape[0] and hasattr(X, "index") and hasattr(block, "index")):
            continue
        if not X.index.equals(block.index):
            raise ValueError(
                f"{where}X and {name} must have the same index, but in one partition its labels "
                f"or their order differ, so rows could get other rows' values. {_remedy(name)}"
            )
        # An index without a name may only count positions, as it does after a merge.
        if name in shuffled_apart and (None in X.index.names or not X.index.is_unique):
            raise _shuffled_apart(name, where)
    return blocks | constants


def _shuffled_apart(name: str, where: str) -> ValueError:
    return ValueError(
        f"{where}X and {name} come from separate runs of a shuffle (as in groupby, merge or "
        "set_index), so rows could get other rows' values. Dask repeats the shuffle for each array "
        f"that is made of a frame, and for each collection that is persisted. {_remedy(name)}"
    )


def _remedy(name: str) -> str:
    return f"Pass one frame as X, and the name of its column as {name}."
