"""Take all of a partition's arguments from their common rows in one task.

When a worker is lost, Dask recomputes what it needs and keeps the rest. Were ``X`` and ``y`` cut
from shuffled rows by separate tasks, one could be kept while the other came from a new shuffle.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
from dask.core import get_deps
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph


def map_fused(function: Callable[..., Any], blocks: list[list[Delayed]]) -> list[Delayed]:
    """Like ``map(delayed(function), *blocks)``, but each task cuts its own blocks too."""
    graphs = [dict(own[0].__dask_graph__()) for own in blocks]
    common = set(graphs[0]).intersection(*graphs)
    graph = {key: task for own in graphs for key, task in own.items()}
    dependencies, dependents = get_deps(graph)
    movable = {key for key in graph.keys() - common if set() < dependencies[key] <= graph.keys()}
    layer = f"gbdt-rows-{dask.base.tokenize([own[0].key for own in blocks])}"
    whole = HighLevelGraph.from_collections(layer, graph)
    partitions = []
    for same in zip(*blocks, strict=True):
        outputs = [block.key for block in same]
        tasks: dict[Any, Any] = {}  # Those that serve this partition alone.
        waiting = list(outputs)
        while waiting:
            key = waiting.pop()
            if key in movable and key not in tasks and dependents[key] <= tasks.keys():
                tasks[key] = graph[key]
                waiting += dependencies[key]
        inputs = list(set(outputs).union(*map(dependencies.get, tasks)) - tasks.keys())
        run = dask.delayed(partial(_run, function, tasks, inputs, outputs))
        partitions.append(run(*(Delayed(key, whole, layer=layer) for key in inputs)))
    return partitions


def _run(
    function: Callable[..., Any],
    tasks: dict[Any, Any],
    inputs: list[Any],
    outputs: list[Any],
    *values: Any,
) -> Any:
    known = {key: (dask.core.literal(value),) for key, value in zip(inputs, values, strict=True)}
    return function(*dask.core.get(tasks | known, outputs))
