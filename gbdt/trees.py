"""Trees as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A missing value goes left if `missing_left`. A number goes left if it is <= `threshold`.
# A category goes the other way from missing values if the node lists its level, else with them.
NODE = np.dtype(
    [
        ("threshold", np.float64),  # 0 in leaves and category splits.
        ("value", np.float64),  # What a leaf adds to the raw prediction; 0 in splits.
        ("weight", np.float64),  # Training weight that reached the node.
        ("gain", np.float64),  # 0 in leaves.
        ("column", np.int32),  # -1 in leaves.
        # Counted from the root, and after this node. Right is left + 1. See `Tree` for leaves.
        ("left", np.int32),
        ("missing_left", np.int32),
        ("n_levels", np.int32),  # Positive exactly in category splits.
        ("first_level", np.longlong),  # The node lists levels[first_level:][:n_levels].
    ],
    align=True,
)


ALL_OUTPUTS = -1  # The output of a tree with vector leaves.
_NO_VECTORS, _NO_BYTES = np.empty((0, 0)), np.empty(0, np.uint8)


class Tree(NamedTuple):
    """One tree, root first, and the output that it adds to. Each list of levels ascends.

    A tree with *vector leaves* adds to every output. It is ``Tree(nodes, levels, ALL_OUTPUTS,
    vectors)``, where ``vectors`` is float64 and shaped ``(n_leaves, n_outputs)``. Each leaf's
    ``left`` is its row of ``vectors``, and its ``value`` is not read.
    """

    nodes: NDArray[np.void]
    levels: NDArray[np.int32]
    output: int
    vectors: NDArray[np.float64] = _NO_VECTORS


class LevelLists(NamedTuple):
    """The lists of levels that splits use, sorted by column, each as far as any split reads it."""

    columns: NDArray[np.int64]
    firsts: NDArray[np.int64]
    sizes: NDArray[np.int32]
    splits: NDArray[np.intp]  # The nodes with category splits.
    used: NDArray[np.intp]  # For each of those, its list.


@dataclass(frozen=True)
class Trees:
    """Many trees end to end: tree ``t`` is ``nodes[starts[t]:starts[t + 1]]``.

    Trees with scalar and vector leaves may be mixed. All share ``levels`` and ``vectors``.
    Splits may list the first few of one list's levels, so nested sets take the room of the largest.
    """

    nodes: NDArray[np.void]
    levels: NDArray[np.int32]
    starts: NDArray[np.int64]
    outputs: NDArray[np.int32]
    vectors: NDArray[np.float64] = field(default_factory=_NO_VECTORS.copy)

    @classmethod
    def join(cls, trees: Sequence[Tree]) -> "Trees":
        sizes, outputs = [len(tree.nodes) for tree in trees], [tree.output for tree in trees]
        return cls._gather(trees, np.array(sizes, np.int64), np.array(outputs, np.int32))

    @classmethod
    def chain(cls, parts: Sequence["Trees"]) -> "Trees":
        """Put several sets of trees end to end."""
        sizes = np.concatenate([np.diff(part.starts) for part in parts])
        return cls._gather(parts, sizes, np.concatenate([part.outputs for part in parts]))

    @classmethod
    def _gather(
        cls, parts: Sequence["Tree | Trees"], sizes: NDArray[np.int64], outputs: NDArray[np.int32]
    ) -> "Trees":
        def count_before(arrays: list[NDArray[Any]]) -> NDArray[np.int64]:
            counts = np.array(list(map(len, arrays)), np.int64)
            return np.repeat(counts.cumsum() - counts, [len(part.nodes) for part in parts])

        # Joining bytes skips NumPy's slow comparison of structured types.
        as_bytes = [part.nodes.view(np.uint8) for part in parts]
        nodes = np.concatenate([_NO_BYTES, *as_bytes]).view(NODE)
        levels, vectors = [part.levels for part in parts], [part.vectors for part in parts]
        if any(map(len, levels[:-1])):
            nodes["first_level"] += count_before(levels)
        starts = np.concatenate([[0], sizes.cumsum()])
        trees = cls(nodes, np.concatenate([np.empty(0, np.int32), *levels]), starts, outputs)
        if ALL_OUTPUTS not in outputs:
            return trees
        nodes["left"] += count_before(vectors) * trees.has_vector
        return replace(trees, vectors=np.concatenate([each for each in vectors if len(each)]))

    def __len__(self) -> int:
        return len(self.outputs)

    def by_node(self, by_tree: NDArray[Any]) -> NDArray[Any]:
        """Repeat each tree's item for each of its nodes."""
        return np.repeat(by_tree, np.diff(self.starts))

    @property
    def has_vector(self) -> NDArray[np.bool_]:
        """For each node, whether it is a vector leaf."""
        return np.asarray(self.by_node(self.outputs == ALL_OUTPUTS) & (self.nodes["column"] < 0))

    def level_lists(self) -> LevelLists:
        splits, span = np.flatnonzero(self.nodes["n_levels"]), len(self.levels) + 1
        keys = self.nodes["column"][splits] * np.int64(span) + self.nodes["first_level"][splits]
        keys, used = np.unique(keys, return_inverse=True)
        sizes = np.zeros(len(keys), np.int32)
        np.maximum.at(sizes, used, self.nodes["n_levels"][splits])
        return LevelLists(keys // span, keys % span, sizes, splits, used)

    def take(self, order: NDArray[np.intp]) -> "Trees":
        """Copy the trees in the given order, and their vectors in the order of their leaves."""
        trees = self._take_nodes(order)
        if not len(self.vectors):
            return trees
        rows, leaves = trees.nodes["left"], trees.has_vector
        vectors = self.vectors[rows[leaves]]
        rows[leaves] = np.arange(len(vectors))
        return replace(trees, vectors=vectors)

    def _take_nodes(self, order: NDArray[np.intp]) -> "Trees":
        sizes = np.diff(self.starts)[order]
        starts = np.concatenate([[0], sizes.cumsum()])
        nodes = np.repeat(self.starts[order] - starts[:-1], sizes) + np.arange(starts[-1])
        return Trees(self.nodes.take(nodes), self.levels, starts, self.outputs[order], self.vectors)

    def between(self, start: int, stop: int) -> "Trees":
        """A view of trees ``start`` to ``stop - 1``. It keeps all the levels and vectors."""
        starts = self.starts[start : stop + 1]
        nodes = self.nodes[starts[0] : starts[-1]]
        return Trees(nodes, self.levels, starts - starts[0], self.outputs[start:stop], self.vectors)

    def scale(self, factor: float) -> None:
        """Multiply every leaf's value or vector, in place."""
        self.nodes["value"] *= factor
        self.vectors[...] *= factor

    def round_vectors(self) -> None:
        """Keep 13 significant bits of each vector's items, in place, so that 3 bytes hold each."""
        bits, dropped = self.vectors.view(np.uint64), 40
        bits += 1 << dropped - 1
        bits >>= dropped
        bits <<= dropped

    def unrolled(self) -> "Trees":
        """The same sums from scalar leaves alone: a vector tree becomes a tree for each output."""
        if ALL_OUTPUTS not in self.outputs:
            return self
        n_copies = np.where(self.outputs == ALL_OUTPUTS, self.vectors.shape[1], 1)
        trees = self._take_nodes(np.repeat(np.arange(len(self)), n_copies))
        copy = np.arange(len(trees)) - np.repeat(n_copies.cumsum() - n_copies, n_copies)
        outputs = np.where(trees.outputs == ALL_OUTPUTS, copy, trees.outputs).astype(np.int32)
        nodes, leaves = trees.nodes, trees.has_vector
        columns = trees.by_node(outputs)[leaves]
        nodes["value"][leaves] = self.vectors[nodes["left"][leaves], columns]
        nodes["left"][leaves] = 0
        return Trees(nodes, self.levels, trees.starts, outputs)
