"""A model's trees as a table with one row per node. docs/explaining.md describes its columns."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.inference.ensemble import Ensemble
from gbdt.schema.derived import Derived
from gbdt.schema.schema import Schema
from gbdt.table.levels import object_array
from gbdt.trees import Trees

Columns = dict[str, NDArray[Any]]


def tree_table(model: Ensemble) -> Columns:
    trees, nodes = model.trees, model.trees.nodes
    tree = trees.by_node(np.arange(len(trees)))
    is_split, root = nodes["column"] >= 0, trees.starts[tree]
    left, missing_right = nodes["left"], 1 - nodes["missing_left"]
    yes_right = yes_is_right(trees, model.schema)
    parent, depth = parents_and_depths(trees)
    return {
        "round": model.round_ends.searchsorted(tree, side="right"),
        "tree": tree,
        "node": np.arange(len(nodes)) - root,
        "depth": depth,
        "parent": parent,
        **questions(trees, model.schema),
        "yes": np.where(is_split, left + yes_right, -1),
        "no": np.where(is_split, left + ~yes_right, -1),
        "missing": np.where(is_split, left + missing_right, -1),
        "weight": nodes["weight"].copy(),
        "gain": np.where(is_split, nodes["gain"], np.nan),
        **_values(model, tree),
    }


def parents_and_depths(trees: Trees) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """By node. A parent is counted from its root, whose own is -1."""
    splits = np.flatnonzero(trees.nodes["column"] >= 0)
    roots = trees.by_node(trees.starts[:-1])
    left = (roots + trees.nodes["left"])[splits]
    above = roots.copy()
    above[left] = above[left + 1] = splits
    # Each node is `steps` below `above`, and each pass doubles that until it reaches the root.
    steps = (above != np.arange(len(above))).astype(np.int64)
    parents = np.where(steps, above - roots, -1)
    while (above != roots).any():
        steps, above = steps + steps[above], above[above]
    return parents, steps


def yes_is_right(trees: Trees, schema: Schema) -> NDArray[np.bool_]:
    """By node. A split of categories asks about the levels that go opposite to missing values."""
    is_category = np.isin(trees.nodes["column"], list(schema.encoded_levels))
    return np.where(is_category, trees.nodes["missing_left"] == 1, False)


def questions(trees: Trees, schema: Schema) -> Columns:
    """By node, the table's ``column``, ``feature``, ``threshold`` and ``levels``."""
    nodes = trees.nodes
    used, which = np.unique(nodes["column"], return_inverse=True)
    inputs = [None if j < 0 else _inputs(schema, j) for j in used.tolist()]
    labels = [None if j < 0 else schema.encoded_label(j) for j in used.tolist()]
    has_threshold = (nodes["column"] >= 0) & (nodes["n_levels"] == 0)
    threshold = np.where(has_threshold, nodes["threshold"], np.nan)

    # Splits that ask about the same levels share one tuple.
    levels = np.full(len(nodes), None)
    at = np.flatnonzero(nodes["n_levels"])
    lists = np.column_stack([nodes[field][at] for field in ("column", "first_level", "n_levels")])
    lists, asked = np.unique(lists, axis=0, return_inverse=True)
    named = [
        named_levels(schema, j, trees.levels[first : first + n]) for j, first, n in lists.tolist()
    ]
    levels[at] = object_array(named)[asked.ravel()]
    # A threshold cuts a category by position: an ordered one, or one with no level to list.
    known, yes_right = schema.levels | schema.encoded_levels, yes_is_right(trees, schema)
    at = np.flatnonzero(np.isin(nodes["column"], list(known)) & has_threshold)

    @cache
    def cut(j: int, highest_left: float, is_right: bool) -> tuple[Any, ...]:
        codes = np.flatnonzero((np.arange(len(known[j])) > highest_left) == is_right)
        return named_levels(schema, j, codes) if j in schema.encoded_levels else (*known[j][codes],)

    cuts = nodes["column"][at].tolist(), threshold[at].tolist(), yes_right[at].tolist()
    levels[at], threshold[at] = object_array(list(map(cut, *cuts))), np.nan
    return {
        "column": object_array(inputs)[which],
        "feature": object_array(labels)[which],
        "threshold": threshold,
        "levels": levels,
    }


def _inputs(schema: Schema, column: int) -> Any:
    """The input column behind an encoded one, or a tuple of them if there are several."""
    keys = tuple(map(schema.key, schema.inputs_of(column)))
    return keys if len(keys) > 1 else keys[0]


def named_levels(schema: Schema, column: int, codes: NDArray[np.integer]) -> tuple[Any, ...]:
    """The user's levels for an encoded column's codes, in the order of the codes' values."""
    found = schema.encoded_levels[column][np.sort(codes)].tolist()
    if cross := schema.pairs.get(column):
        return tuple(_cell(schema, cross, cell) for cell in found)
    source = schema.column(int(schema.sources[column]))
    if source.levels is not None and source.reading.is_ordered:
        # Codes derived from an ordered category are positions among its levels.
        return tuple(level if isinstance(level, str) else source.levels[level] for level in found)
    return tuple(found)


def _cell(schema: Schema, cross: Derived, cell: list[float]) -> Any:
    """A level of a cross: for each source its level, or the bounds of its bin, ``(low, high]``."""
    parts: list[Any] = []
    for k, (j, value) in enumerate(zip(cross.sources, map(int, cell), strict=True)):
        if edges := cross.along(k).get("edges"):
            parts.append((-np.inf, *edges, np.inf)[value : value + 2])
        else:
            parts.append(schema.levels[j][value] if j in schema.levels else value)
    return tuple(parts) if len(parts) > 1 else parts[0]


def _values(model: Ensemble, tree: NDArray[np.intp]) -> Columns:
    trees, nodes, has_vector = model.trees, model.trees.nodes, model.trees.has_vector
    # A classifier's only output is about its second class.
    names = np.arange(model.n_outputs) if model.classes is None else model.classes
    outputs = names[-model.n_outputs :].tolist()
    columns = {
        "output": object_array([*outputs, None])[trees.outputs[tree]],  # ALL_OUTPUTS is -1.
        "value": np.where((nodes["column"] < 0) & ~has_vector, nodes["value"], np.nan),
    }
    if has_vector.any():
        vectors = np.full((model.n_outputs, len(nodes)), np.nan)
        vectors[:, has_vector] = trees.vectors[nodes["left"][has_vector]].T
        columns |= {f"value ({name})": each for name, each in zip(outputs, vectors, strict=True)}
    return columns
