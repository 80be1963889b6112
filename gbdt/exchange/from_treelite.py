"""treelite's trees as ours."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.exchange.foreign import Foreign
from gbdt.runtime.arrays import Doubles
from gbdt.trees import NODE, Tree, Trees

_NUMBER_TEST, _CATEGORY_TEST = 1, 2  # In treelite's `node_type`.


@dataclasses.dataclass(kw_only=True)
class ViaTreelite(Foreign):
    """The trees as treelite read them, and what treelite leaves out."""

    ensemble: Any  # A treelite.Model.
    n_columns: int = dataclasses.field(init=False)
    # For thresholds of the other library, those at which float64 `<=` decides the same.
    thresholds: Callable[[Doubles], Doubles]
    cover: str = "data_count"  # The treelite field that the library's SHAP values weigh by.
    leaf_scale: float | list[float] = 1.0  # One factor for all trees, or one for each.
    baseline: Doubles | None = None  # Where treelite's differs from the library's own.
    columns: NDArray[np.intp] | None = None  # The input column of each feature, if they differ.

    def __post_init__(self) -> None:
        self.n_columns = self.ensemble.num_feature

    def read_trees(self) -> tuple[Trees, Doubles]:
        header = self.ensemble.get_header_accessor().get_field
        n_outputs = int(header("num_target")[0] * header("num_class")[0])
        baseline = header("base_scores") if self.baseline is None else self.baseline
        baseline = baseline[:n_outputs].astype(np.float64)
        # A model has several targets or several classes, never both. -1 stands for all of them.
        outputs = header("target_id" if header("num_target")[0] > 1 else "class_id").tolist()
        codes = {column: np.array(list(levels), int) for column, levels in self.levels.items()}
        scales = np.broadcast_to(self.leaf_scale, len(outputs))
        trees = [
            tree
            for position, output in enumerate(outputs)
            for tree in _read_tree(self, position, output, scales[position], codes)
        ]
        if self.link == "shares" and n_outputs == 2:  # The second share says it all.
            return Trees.join([tree._replace(output=0) for tree in trees[1::2]]), baseline[1:]
        return Trees.join(trees), baseline


def listed_codes(ensemble: Any) -> dict[int, set[int]]:
    """For each feature that has category splits, the codes that they list."""
    listed: dict[int, set[int]] = {}
    for field in _tree_fields(ensemble):
        for node in np.flatnonzero(field("node_type") == _CATEGORY_TEST).tolist():
            codes = listed.setdefault(int(field("split_index")[node]), set())
            codes.update(_category_list(field, node).tolist())
    return listed


def features_with_thresholds(ensemble: Any) -> set[int]:
    return {
        feature
        for field in _tree_fields(ensemble)
        for feature in field("split_index")[field("node_type") == _NUMBER_TEST].tolist()
    }


def _tree_fields(ensemble: Any) -> Iterator[Any]:
    return (ensemble.get_tree_accessor(k).get_field for k in range(ensemble.num_tree))


def _read_tree(
    foreign: ViaTreelite, position: int, output: int, scale: float, codes: dict[int, NDArray[Any]]
) -> Iterator[Tree]:
    """One tree, or one for each output if its leaves hold vectors."""
    field = foreign.ensemble.get_tree_accessor(position).get_field
    order = _breadth_first(field("cleft").tolist(), field("cright").tolist())
    is_split = field("cleft")[order] >= 0
    splits, leaves = order[is_split], order[~is_split]

    nodes = np.zeros(len(order), NODE)
    features = field("split_index")[splits]
    nodes["column"] = -1
    nodes["column"][is_split] = features if foreign.columns is None else foreign.columns[features]
    nodes["left"][is_split] = 1 + 2 * np.arange(len(splits))
    nodes["missing_left"][is_split] = field("default_left")[splits]
    nodes["threshold"][is_split] = foreign.thresholds(field("threshold")[splits].astype(np.float64))
    nodes["weight"] = field(foreign.cover)[order] if len(field(foreign.cover)) else 1.0
    if len(splits):
        nodes["gain"][is_split] = field("gain")[splits]

    levels: list[int] = []
    for at in np.flatnonzero(np.isin(nodes["column"], list(codes))):
        node = nodes[at]
        goes_left = _levels_going_left(field, order[at], codes[node["column"]], node["threshold"])
        listed = np.flatnonzero(goes_left != node["missing_left"]).tolist()
        node["first_level"], node["n_levels"] = len(levels), len(listed)
        # A split that lists no level stays a test of numbers, which all go with missing values.
        node["threshold"] = 0.0 if listed else np.inf if node["missing_left"] else -np.inf
        levels += listed

    values = field("leaf_value")[leaves, None]
    if len(vectors := field("leaf_vector")):
        starts, stops = field("leaf_vector_begin")[leaves], field("leaf_vector_end")[leaves]
        values = vectors[starts.astype(int)[:, None] + np.arange(int(stops[0] - starts[0]))]
    for k, column in enumerate(values.astype(np.float64).T, start=max(output, 0)):
        nodes["value"][~is_split] = scale * column
        yield Tree(nodes.copy(), np.array(levels, np.int32), k)


def _breadth_first(left: list[int], right: list[int]) -> NDArray[np.intp]:
    """An order in which siblings are neighbours. It drops the nodes that pruning cut off."""
    order = [0]
    for node in order:
        if left[node] >= 0:
            order += left[node], right[node]
    return np.array(order)


def _levels_going_left(field: Any, node: int, codes: NDArray[Any], threshold: float) -> Any:
    if field("node_type")[node] != _CATEGORY_TEST:  # LightGBM cuts ordered categories by code.
        return codes <= threshold
    is_listed = np.isin(codes, _category_list(field, node))
    return is_listed != bool(field("category_list_right_child")[node])


def _category_list(field: Any, node: int) -> Any:
    start, stop = field("category_list_begin")[node], field("category_list_end")[node]
    return field("category_list")[start:stop]
