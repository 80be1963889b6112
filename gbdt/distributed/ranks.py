"""Order statistics of values that are spread over processes, without sending them all."""

import math

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles
from gbdt.runtime.communicator import Communicator

PROPOSALS = 128  # By all processes together, in each step of a selection.


def outline(
    cluster: Communicator, ascending: Doubles, wanted: Doubles, n_values: int, most_distinct: int
) -> tuple[Doubles, NDArray[np.int64]]:
    """Describe all processes' sorted values as runs: each one's value and its size.

    The run at each ``wanted`` rank is true, and all are if there are ``most_distinct`` or fewer.
    Elsewhere a run may stand for several of one sign, and its value is then just above the run
    before it. About ``sqrt(n_values * len(wanted))`` values travel.
    """
    stride = math.isqrt(n_values // (len(wanted) + 1)) + 1
    is_new = np.concatenate([[True], ascending[1:] != ascending[:-1]])[: len(ascending)]
    least = ascending[np.flatnonzero(is_new)[: most_distinct + 1]]
    pivots = cluster.union(np.concatenate([least, ascending[::stride], ascending[-1:], [0.0]]))
    # Stretch 2k holds the values equal to pivot k, and stretch 2k + 1 those up to the next one.
    bounds = np.column_stack([ascending.searchsorted(pivots, s) for s in ("left", "right")]).ravel()
    sizes = cluster.sum(np.diff(bounds))
    with np.errstate(over="ignore", under="ignore"):
        values = np.column_stack([pivots, np.nextafter(pivots, np.inf)]).ravel()[:-1]

    is_opened = np.zeros(len(sizes) + 1, bool)
    is_opened[sizes.cumsum().searchsorted(wanted, "right")] = True
    is_opened[::2] = False
    inside = ascending[np.repeat(is_opened[:-1], np.diff(bounds))]
    inner, inner_sizes = np.unique(np.concatenate(cluster.gather(inside)), return_counts=True)
    is_kept = ~is_opened[:-1] & (sizes > 0)
    places = values[is_kept].searchsorted(inner)
    return np.insert(values[is_kept], places, inner), np.insert(sizes[is_kept], places, inner_sizes)


class _Selection:
    """One process's part in finding the least key with enough weight at or below it."""

    def __init__(self, keys: Doubles, weights: NDArray[np.int64]) -> None:
        order = keys.argsort()
        self.keys = keys[order]
        self.weight_before = np.concatenate([[0], weights[order].cumsum()])
        self.start, self.end = 0, len(keys)  # The keys that may yet beat `best`.
        self.best = 0.0

    def propose(self, n: int) -> Doubles:
        return self.keys[self.start : self.end : (self.end - self.start) // n + 1]

    def weigh(self, pivots: Doubles) -> NDArray[np.int64]:
        weights: NDArray[np.int64] = self.weight_before[self.keys.searchsorted(pivots, "right")]
        return weights

    def narrow(self, pivots: Doubles, n_short: int) -> None:
        """The first ``n_short`` pivots have too little weight, and the others enough."""
        if n_short:
            self.start = int(self.keys.searchsorted(pivots[n_short - 1], "right"))
        if n_short < len(pivots):
            self.best = pivots[n_short]
            self.end = int(self.keys.searchsorted(self.best, "left"))


def select(
    cluster: Communicator, groups: list[tuple[Doubles, NDArray[np.int64]]], needed: Doubles
) -> Doubles:
    """For each group of keys and weights, the least key with ``needed`` weight at or below it."""
    selections = [_Selection(keys, weights) for keys, weights in groups]
    while True:
        proposals = cluster.gather([s.propose(PROPOSALS // cluster.size + 2) for s in selections])
        pivots = [np.unique(np.concatenate(group)) for group in zip(*proposals, strict=True)]
        ends = np.cumsum(list(map(len, pivots)))
        if not ends[-1]:
            return np.array([selection.best for selection in selections])
        weights = cluster.sum(np.concatenate(list(map(_Selection.weigh, selections, pivots))))
        for group, weight in enumerate(np.split(weights, ends[:-1])):
            selections[group].narrow(pivots[group], int((weight < needed[group]).sum()))
