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

    def followed_by(self, later: "Trees") -> "Trees":
        nodes = np.frombuffer(bytearray(self.nodes.tobytes() + later.nodes.tobytes()), NODE)
        nodes["first_level"][len(self.nodes) :] += len(self.levels)
        return Trees(
            nodes,
            np.concatenate([self.levels, later.levels]),
            np.concatenate([self.starts, len(self.nodes) + later.starts[1:]]),
            np.concatenate([self.outputs, later.outputs]),
        )

    def between(self, start: int, stop: int) -> "Trees":
        """A view of trees ``start`` to ``stop - 1``. It keeps the whole array of levels."""
        starts = self.starts[start : stop + 1]
        nodes = self.nodes[starts[0] : starts[-1]]
        return Trees(nodes, self.levels, starts - starts[0], self.outputs[start:stop])
