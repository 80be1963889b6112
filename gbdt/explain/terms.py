"""An additive model as curves and tables. Each round is one *term*, with a leaf for each cell."""

from calendar import day_abbr, month_abbr
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.explain.tree_table import named_levels
from gbdt.inference.ensemble import Ensemble
from gbdt.inference.predict import add_trees
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.schema.schema import Schema
from gbdt.table.levels import object_array
from gbdt.table.table import DenseTable
from gbdt.trees import Trees

_CALENDAR = {
    "(weekday)": dict(enumerate(day_abbr)),
    "(month)": dict(enumerate(month_abbr[1:], 1)),
}
_TIME_TYPES = {"datetime": "datetime64[us]", "duration": "timedelta64[us]"}


class Cells(NamedTuple):
    """What some trees tell apart along an encoded column. The last cell is for all other values.

    ``points`` ascend. They are levels' codes, or else the upper ends of ranges, up to infinity.
    """

    column: int
    points: Doubles
    are_levels: bool

    @classmethod
    def of(cls, trees: Trees, column: int, schema: Schema) -> "Cells":
        splits = trees.nodes[trees.nodes["column"] == column]
        if column in schema.encoded_levels:
            lists = np.unique(np.column_stack([splits["first_level"], splits["n_levels"]]), axis=0)
            listed = [trees.levels[first:][:n] for first, n in dict(lists.tolist()).items()]
            return cls(column, np.unique(np.concatenate(listed)).astype(np.float64), True)
        ends = splits["threshold"]
        if ranked := _ranked_levels(schema, column):
            ends = np.array([*ranked][:-1]) + 0.5
        return cls(column, np.union1d(ends, [np.inf]), False)

    @property
    def size(self) -> int:
        return len(self.points) + 1

    @property
    def examples(self) -> Doubles:
        """A value in each cell."""
        return np.append(self.points, np.nan)

    def find(self, values: Floats) -> Indices:
        cells = self.points.searchsorted(values)
        is_other = self.are_levels & (self.examples[cells] != values)
        return np.where(is_other, len(self.points), cells)


def tabulate(trees: Trees, axes: Sequence[Cells], n_outputs: int) -> Doubles:
    """The sums of trees that read only these ascending columns: by cell, and then by output."""
    grid = np.meshgrid(*(axis.examples for axis in axes), indexing="ij")
    nodes, sums = trees.nodes.copy(), np.zeros((grid[0].size, n_outputs))
    nodes["column"] = np.where(nodes["column"] < 0, -1, nodes["column"] > axes[0].column)
    table = DenseTable([each.ravel() for each in grid], len(sums))
    add_trees(replace(trees, nodes=nodes), table, sums, 1)
    return sums.reshape(*grid[0].shape, n_outputs)


@dataclass(frozen=True, eq=False)
class Axis:
    """A column's cells in a term. After them comes one for missing values and all other levels.

    A category has a cell for each of its ``levels``. Otherwise cell ``k`` holds the values above
    ``edges[k - 1]`` and up to ``edges[k]``, and there is one more cell above the last edge.
    ``position`` is the column's place in `Model.encode`.
    """

    name: str
    position: int
    levels: NDArray[Any] | None
    edges: NDArray[Any] | None

    @property
    def labels(self) -> list[str]:
        """Each cell in words. Unlike ``edges``, they are rounded."""
        if self.edges is None:
            return [*map(str, () if self.levels is None else self.levels), "missing or other"]
        ends = spell_edges(self.edges, 7)
        ranges = [f"({low}, {high}]" for low, high in pairwise(ends)]
        return [*([f"<= {ends[0]}", *ranges, f"> {ends[-1]}"] if ends else ["any"]), "missing"]


def spell_edges(edges: NDArray[Any], n_digits: int) -> list[str]:
    """Numbers get more digits only if it takes more to tell them apart."""
    if edges.dtype.kind != "f":
        return [str(x).removesuffix(" 00:00:00") for x in edges.tolist()]
    tries = ([float(f"{x:.{n}g}") for x in edges.tolist()] for n in range(n_digits, 18))
    rounded = next(each for each in tries if len(set(each)) == len(each))
    return [repr(x).removesuffix(".0") for x in rounded]


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """What one column, or two together, add to the raw prediction.

    The arrays have a dimension for each of the ``axes``. With several outputs, ``values`` and
    ``errors`` have a last one for those. ``errors`` are standard errors, or None if the fit had
    no folds to compare. ``weights`` are those of each cell's training rows.
    """

    axes: tuple[Axis, ...]
    values: Doubles
    errors: Doubles | None
    weights: Doubles

    @property
    def name(self) -> str:
        return " & ".join(axis.name for axis in self.axes)

    def __repr__(self) -> str:
        return f"<gbdt term {self.name!r} of {self.weights.size:,} cells>"


def split_terms(model: Ensemble) -> Iterator[tuple[Trees, list[Cells]]]:
    """Each term's trees, and its axes."""
    if model.parameters.get("ensemble") != "additive":
        raise ValueError(
            "Only a model fitted with ensemble='additive' is a sum of terms. For others, use "
            "shap_values or gbdt.plot.partial_dependence."
        )
    for first, end in pairwise([0, *model.round_ends.tolist()]):
        trees = model.trees.between(first, end)
        columns = np.setdiff1d(trees.nodes["column"], [-1]).tolist()
        axes = [Cells.of(trees, j, model.schema) for j in columns]
        if len(axes) not in (1, 2) or np.prod([axis.size for axis in axes]) > len(trees.nodes):
            raise ValueError(f"Tree {first} is no curve or table, so this model is not additive.")
        yield trees, axes


def read_terms(model: Ensemble) -> list[Term]:
    terms, errors = [], model.leaf_errors
    for trees, axes in split_terms(model):
        is_leaf = trees.nodes["column"] < 0
        own, errors = np.split(errors, [is_leaf.sum()])
        by_cell = partial(_tabulate_leaves, trees, axes, model.n_outputs)
        output = 0 if model.n_outputs == 1 else slice(None)
        terms.append(
            Term(
                axes=tuple(_name_cells(axis, model.schema) for axis in axes),
                values=by_cell(trees.nodes["value"][is_leaf])[..., output],
                errors=by_cell(own)[..., output] if len(own) else None,
                weights=by_cell(trees.nodes["weight"][is_leaf])[..., 0],
            )
        )
    return terms


def _tabulate_leaves(trees: Trees, axes: list[Cells], n_outputs: int, leaves: Doubles) -> Doubles:
    nodes = trees.nodes.copy()
    nodes["value"][nodes["column"] < 0] = leaves
    return tabulate(replace(trees, nodes=nodes), axes, n_outputs)


def _ranked_levels(schema: Schema, column: int) -> dict[int, Any]:
    """By the number that stands for it, each level of an ordered category, weekday or month."""
    if column < schema.n_columns or schema.kinds[schema.sources[column]] != "datetime":
        return dict(enumerate(schema.levels.get(column, ())))
    return _CALENDAR.get(schema.encoded_label(column).rpartition(" ")[2], {})


def _name_cells(cells: Cells, schema: Schema) -> Axis:
    j, name = cells.column, schema.encoded_label(cells.column)
    if cells.are_levels:
        return Axis(name, j, object_array(named_levels(schema, j, cells.points.astype(int))), None)
    if ranked := _ranked_levels(schema, j):
        return Axis(name, j, object_array([*ranked.values()]), None)
    edges: NDArray[Any] = cells.points[:-1]
    if j < schema.n_columns and (kind := _TIME_TYPES.get(schema.kinds[j])):
        edges = np.floor(1e6 * edges).clip(-9e18, 9e18).astype(np.int64).astype(kind)
    return Axis(name, j, None, edges)
