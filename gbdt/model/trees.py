"""Trees as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
        ("left", np.int32),  # Counted from the root, and after this node. Right is left + 1.
        ("missing_left", np.int32),
        ("n_levels", np.int32),  # Positive exactly in category splits.
        ("first_level", np.longlong),  # levels[first_level:][:n_levels] ascends.
    ],
    align=True,
)


class Tree(NamedTuple):
    """One tree, root first, and the output that it adds to."""

    nodes: NDArray[np.void]
    levels: NDArray[np.int32]
    output: int


@dataclass(frozen=True)
class Trees:
    """Many trees end to end: tree ``t`` is ``nodes[starts[t]:starts[t + 1]]``."""

    nodes: NDArray[np.void]
    levels: NDArray[np.int32]
    starts: NDArray[np.int64]
    outputs: NDArray[np.int32]

    @classmethod
    def join(cls, trees: Sequence[Tree]) -> "Trees":
        sizes = np.array([len(tree.nodes) for tree in trees], np.int64)
        n_levels = np.array([len(tree.levels) for tree in trees], np.int64)
        # Joining bytes skips NumPy's slow comparison of structured types.
        nodes = np.frombuffer(bytearray().join(tree.nodes.tobytes() for tree in trees), NODE)
        nodes["first_level"] += np.repeat(np.cumsum(n_levels) - n_levels, sizes)
        return cls(
            nodes,
            np.concatenate([np.empty(0, np.int32), *(tree.levels for tree in trees)]),
            np.concatenate([[0], np.cumsum(sizes)]),
            np.array([tree.output for tree in trees], np.int32),
        )

    def __len__(self) -> int:
        return len(self.outputs)

    @classmethod
    def chain(cls, parts: Sequence["Trees"]) -> "Trees":
        """Put several sets of trees end to end."""
        sizes = np.array([len(part.nodes) for part in parts])
        n_levels = np.array([len(part.levels) for part in parts])
        nodes = np.frombuffer(bytearray().join(part.nodes.tobytes() for part in parts), NODE)
        nodes["first_level"] += np.repeat(np.cumsum(n_levels) - n_levels, sizes)
        return cls(
            nodes,
            np.concatenate([part.levels for part in parts]),
            np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum(),
            np.concatenate([part.outputs for part in parts]),
        )

    def take(self, order: NDArray[np.intp]) -> "Trees":
        """Copy the trees in the given order."""
        sizes = np.diff(self.starts)[order]
        starts = np.concatenate([[0], sizes.cumsum()])
        nodes = np.repeat(self.starts[order] - starts[:-1], sizes) + np.arange(starts[-1])
        return Trees(self.nodes.take(nodes), self.levels, starts, self.outputs[order])

    def between(self, start: int, stop: int) -> "Trees":
        """A view of trees ``start`` to ``stop - 1``. It keeps the whole array of levels."""
        starts = self.starts[start : stop + 1]
        nodes = self.nodes[starts[0] : starts[-1]]
        return Trees(nodes, self.levels, starts - starts[0], self.outputs[start:stop])
