"""Trees that are built and not grown: gates on which rows a tree serves, and staircases.

They are ordinary trees, so all that predicts, explains or exports takes them as they are.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles, Indices
from gbdt.trees import ALL_OUTPUTS, NODE, Tree, Trees


class Gate(NamedTuple):
    """Which rows are *known*: those with one of ``levels``, or else those up to ``threshold``."""

    column: int
    levels: Indices | None = None
    threshold: float = 0.0

    def guard(self, trees: Trees, *, for_known: bool, unknown_weight: float = 0) -> Trees:
        """The same trees for one kind of row, and 0 for the other.

        The trees' own training rows count as known, and ``unknown_weight`` is that of any others.
        """
        sizes, old = np.diff(trees.starts), trees.nodes
        starts = np.append(0, (sizes + 2).cumsum())
        roots, old_roots = starts[:-1], trees.starts[:-1]
        kept, blank = (roots + 1, roots + 2) if for_known else (roots + 2, roots + 1)
        places = np.arange(len(old)) + (roots + 2 - old_roots).repeat(sizes)
        places[old_roots] = kept
        nodes = np.zeros(starts[-1], NODE)
        nodes[places] = old
        nodes["left"][places] += 2 * (old["column"] >= 0)
        nodes[roots], nodes["column"][blank] = self._question(len(trees.levels)), -1
        nodes["weight"][roots] = nodes["weight"][roots + 1] = old["weight"][old_roots]
        nodes["weight"][roots + 2] = unknown_weight
        nodes["weight"][roots] += unknown_weight
        vectors = trees.vectors
        if ALL_OUTPUTS in trees.outputs:
            nodes["left"][blank] = len(vectors) * (trees.outputs == ALL_OUTPUTS)
            vectors = np.vstack([vectors, np.zeros(vectors.shape[1])])
        levels = np.append(trees.levels, [] if self.levels is None else self.levels)
        levels = levels.astype(np.int32)
        return replace(trees, nodes=nodes, levels=levels, starts=starts, vectors=vectors)

    def _question(self, first_level: int) -> NDArray[np.void]:
        node = np.zeros((), NODE)
        node["column"], node["left"] = self.column, 1
        if self.levels is None:
            node["threshold"], node["missing_left"] = self.threshold, 1
        else:
            node["n_levels"], node["first_level"] = len(self.levels), first_level
        return node


def staircase(column: int, thresholds: Doubles, values: Doubles, output: int) -> Tree:
    """A full tree whose leaves have the ``values`` in order. Their number is a power of two."""
    n_splits = len(thresholds)
    nodes = np.zeros(2 * n_splits + 1, NODE)  # As in a binary heap.
    widths = len(values) // 2 ** np.log2(np.arange(1, n_splits + 1)).astype(np.intp)
    middles = np.arange(1, n_splits + 1) * widths - len(values) + widths // 2
    splits, leaves = nodes[:n_splits], nodes[n_splits:]
    splits["column"], splits["threshold"] = column, thresholds[middles - 1]
    splits["left"], leaves["column"], leaves["value"] = 2 * np.arange(n_splits) + 1, -1, values
    return Tree(nodes, np.empty(0, np.int32), output)
