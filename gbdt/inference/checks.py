"""What kernels take for granted about trees. Every model passes through here once."""

import reprlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.schema.schema import Schema
from gbdt.trees import ALL_OUTPUTS, Trees

MOST_OVERLAP = 2**24  # Lists that overlap are each read in full, which would take quadratic time.
# Each derived column is computed for every row. A fit keeps few that no split reads: a calendar's
# parts, a column's codes, and a text's length beside each set of scores in use.
MOST_UNREAD = 128


def check_trees(trees: Trees, schema: Schema, n_outputs: int) -> None:
    """Raise ``ValueError`` unless every row is sure to reach a finite leaf in every tree.

    The arrays are then made read-only, so that this stays true.
    """
    check_sizes(trees)
    nodes = trees.nodes
    strays = np.flatnonzero((trees.outputs < ALL_OUTPUTS) | (trees.outputs >= n_outputs))
    if strays.size:
        raise ValueError(f"Tree {strays[0]} adds to an output outside the model's {n_outputs}.")

    column, weight = nodes["column"], nodes["weight"]
    _require(trees, (column >= -1) & (column < schema.n_encoded), "uses an unknown column")
    _require(trees, np.isfinite(nodes["value"]), "has a value that is not finite")
    _require(trees, np.isfinite(weight) & (weight >= 0), "has a negative or infinite weight")
    _require(trees, ~np.isnan(nodes["threshold"]), "has NaN for a threshold")
    _require(trees, ~np.isnan(nodes["gain"]), "has NaN for a gain")
    _require(trees, (nodes["missing_left"] >> 1) == 0, "has a missing_left other than 0 or 1")
    _check_children(trees)
    _check_levels(trees, schema)
    if ALL_OUTPUTS in trees.outputs:
        _check_vectors(trees, n_outputs)
    _check_derived(trees, schema)
    freeze(*vars(trees).values(), *schema.levels.values(), *schema.encoded_levels.values())


def freeze(*arrays: NDArray[Any] | None) -> None:
    for array in arrays:
        if array is not None:
            array.flags.writeable = False


def check_sizes(trees: Trees) -> None:
    starts, sizes = trees.starts, np.diff(trees.starts)
    covers_nodes = starts[0] == 0 and starts[-1] == len(trees.nodes)
    if len(sizes) != len(trees) or not covers_nodes or (sizes < 1).any():
        raise ValueError("Each tree needs an output and a root, and each node needs a tree.")


def round_ends(n_trees: int, trees_per_round: int | Sequence[int]) -> NDArray[np.int64]:
    """Where each round ends, given one size for all rounds or a size for each."""
    sizes = np.array(trees_per_round, np.int64)
    if sizes.ndim == 0:
        sizes = np.full(max(n_trees // (sizes or 1), 0), sizes)
    if np.any(np.less(trees_per_round, 1)) or sizes.sum() != n_trees:
        raise ValueError(f"{n_trees} trees do not make rounds of {reprlib.repr(trees_per_round)}.")
    return sizes.cumsum()


def _check_children(trees: Trees) -> None:
    sizes, n_nodes = np.diff(trees.starts), len(trees.nodes)
    is_split = trees.nodes["column"] >= 0
    left = np.repeat(trees.starts[:-1], sizes) + trees.nodes["left"]
    # Children come after their parent, which rules out cycles.
    in_range = (left > np.arange(n_nodes)) & (left + 1 < np.repeat(trees.starts[1:], sizes))
    _require(trees, in_range | ~is_split, "has children that do not follow it in its tree")
    reached = np.concatenate([trees.starts[:-1], left[is_split], left[is_split] + 1])
    _require(trees, np.bincount(reached, minlength=n_nodes) == 1, "needs exactly one parent")


def _check_vectors(trees: Trees, n_outputs: int) -> None:
    if trees.vectors.shape[1:] != (n_outputs,):
        raise ValueError(f"Vector leaves need a value for each of the {n_outputs} output(s).")
    rows, holds = trees.nodes["left"], ~trees.has_vector
    _require(trees, holds | ((rows >= 0) & (rows < len(trees.vectors))), "has no vector")
    holds[~holds] = np.isfinite(trees.vectors[rows[~holds]]).all(axis=1)
    _require(trees, holds, "has a value that is not finite")


def _check_levels(trees: Trees, schema: Schema) -> None:
    count, first = trees.nodes["n_levels"], trees.nodes["first_level"]
    in_range = (count > 0) & (first >= 0) & (first <= len(trees.levels) - count.astype(np.int64))
    _require(trees, in_range | (count == 0), "has levels outside the list of levels")

    lists = trees.level_lists()
    if lists.sizes.sum(dtype=np.int64) > len(trees.levels) + MOST_OVERLAP:
        raise ValueError(f"Lists of levels may overlap by at most {MOST_OVERLAP:,} levels in all.")
    bounds = np.column_stack([lists.firsts, lists.firsts + lists.sizes]).ravel()
    # Without its sign, a negative level is too high as well.
    unsigned = np.append(trees.levels.astype(np.uint32), np.uint32(0))
    highest = np.maximum.reduceat(unsigned, bounds)[::2]
    known = [len(schema.encoded_levels.get(column, ())) for column in lists.columns.tolist()]
    holds = np.ones(len(count), bool)
    holds[lists.splits] = (highest < known)[lists.used]
    _require(trees, holds, "has a level that its column lacks")


def _check_derived(trees: Trees, schema: Schema) -> None:
    columns, excess = trees.nodes["column"], Counter[int]()
    read, position = set(np.unique(columns[columns >= schema.n_columns]).tolist()), schema.n_columns
    for each in schema.derived:
        own = range(position, position := position + len(each.names))
        if not each.is_pair:
            excess[each.sources[0]] += len(own) - 2 * len(read.intersection(own))
    for source, count in excess.items():
        if count > MOST_UNREAD:
            raise ValueError(
                f"Of the columns derived from {schema.key(source)!r}, those that no tree reads may "
                f"outnumber the rest by {MOST_UNREAD}, but do by {count:,}. Take them out."
            )


def _require(trees: Trees, holds: NDArray[np.bool_], fault: str) -> None:
    if not holds.all():
        node = holds.argmin()
        tree = trees.starts.searchsorted(node, side="right") - 1
        raise ValueError(f"Node {node - trees.starts[tree]} of tree {tree} {fault}.")
