"""A `Model` as an ONNX graph that computes in float64 throughout."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.inference.ensemble import Ensemble
from gbdt.runtime.extras import require
from gbdt.runtime.files import write_atomically
from gbdt.trees import NODE, Tree, Trees

# The first versions with TreeEnsemble, the only tree operator that sums in float64.
_IR_VERSION, _OPSETS = 10, {"": 21, "ai.onnx.ml": 5}
_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6
_FEWEST_RANKED = 256  # Fewer levels in all take less room than the operators of a look-up.


class _Graph:
    """Collects operators. Each method returns the name of the value that it made."""

    def __init__(self, onnx: Any) -> None:
        self.onnx = onnx
        self.nodes: list[Any] = []

    def add(self, operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator}_{len(self.nodes)}"
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = self.onnx.numpy_helper.from_array(value)
        outputs = [name, f"{name}_positions"] if operator == "TopK" else [name]
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, outputs, **attributes))
        return name

    def constant(self, value: Any) -> str:
        return self.add("Constant", value=np.asarray(value))

    def port(self, name: str, dtype: Any, *width: int) -> Any:
        """Declare an input or output that has any number of rows."""
        element = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(name, element, ["rows", *width])


def to_onnx(model: Ensemble, path: str | os.PathLike[str]) -> None:
    onnx = require("onnx", "to_onnx")
    graph, n_outputs = _Graph(onnx), model.n_outputs
    inputs = [graph.port("X", float, model.schema.n_encoded)]
    start = graph.constant(model.baseline)
    if model.needs_offset:
        inputs.append(graph.port("offset", float, n_outputs))
        start = graph.add("Add", start, "offset")
    features, ranked = _rank_levels(graph, model)
    trees = _tree_attributes(_without_bare_leaves(ranked.unrolled()))
    total = graph.add("TreeEnsemble", features, domain="ai.onnx.ml", n_targets=n_outputs, **trees)
    raw = graph.add("Add", start, total)

    if model.classes is None:
        outputs = [_output(graph, "prediction", _link(graph, model, raw), n_outputs)]
    elif model.is_multilabel:
        outputs = _flag_labels(graph, model, raw)
    else:
        outputs = _classify(graph, model, raw, _labels(model.classes))
    outputs.append(_output(graph, "raw", raw, n_outputs))

    document = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "gbdt", inputs, outputs),
        producer_name="gbdt",
        ir_version=_IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid(*opset) for opset in _OPSETS.items()],
    )
    onnx.helper.set_model_props(document, {"gbdt.schema": json.dumps(model.schema.to_json())})
    write_atomically(Path(path), document.SerializeToString())


def _output(graph: _Graph, name: str, value: str, width: int) -> Any:
    """Publish ``value``. As in `Model`, one number per row is a vector."""
    if width > 1:
        return graph.port(graph.add("Identity", value, name=name), float, width)
    return graph.port(graph.add("Squeeze", value, graph.constant([1]), name=name), float)


def _link(graph: _Graph, model: Ensemble, raw: str) -> str:
    match model.link:
        case "identity":
            return raw
        case "exp":
            return graph.add("Exp", raw)
        case "logistic" | "half_logistic":
            # Runtimes approximate Sigmoid, which loses small probabilities.
            slope = graph.constant(-1.0 if model.link == "logistic" else -2.0)
            odds, one = graph.add("Exp", graph.add("Mul", raw, slope)), graph.constant(1.0)
            return graph.add("Div", one, graph.add("Add", one, odds))
        case "softmax":
            return graph.add("Softmax", raw, axis=1)
        case "sorted":
            return graph.add("TopK", raw, graph.constant([model.n_outputs]), axis=1, largest=0)
        case "shares":
            return _shares(graph, raw, model.n_outputs)
    raise ValueError(f"The link {model.link!r} cannot be written as ONNX.")


def _shares(graph: _Graph, raw: str, n_outputs: int) -> str:
    shares = graph.add("Clip", raw, graph.constant(1e-15), graph.constant(1 - 1e-15))
    if n_outputs == 1:
        return shares
    return graph.add("Div", shares, graph.add("ReduceSum", shares, graph.constant([1])))


def _flag_labels(graph: _Graph, model: Ensemble, raw: str) -> list[Any]:
    is_set = graph.add("Greater", raw, graph.constant(0.0))
    graph.add("Where", is_set, graph.constant([1]), graph.constant([0]), name="prediction")
    probabilities = _output(graph, "probabilities", _link(graph, model, raw), model.n_outputs)
    return [graph.port("prediction", np.int64, model.n_outputs), probabilities]


def _classify(graph: _Graph, model: Ensemble, raw: str, labels: NDArray[Any]) -> list[Any]:
    if model.n_outputs == 1:  # Give the first class a score too. It wins a tie.
        mirror = graph.constant(1.0 if model.link == "shares" else 0.0)
        raw = graph.add("Concat", graph.add("Sub", mirror, raw), raw, axis=1)
    best = graph.add("ArgMax", raw, axis=1, keepdims=0)
    graph.add("Gather", graph.constant(labels), best, name="prediction")
    probabilities = _output(graph, "probabilities", _link(graph, model, raw), len(labels))
    return [graph.port("prediction", labels.dtype), probabilities]


def _labels(classes: NDArray[Any]) -> NDArray[Any]:
    """Numbers and booleans as they are, and any other label as its text."""
    if classes.dtype.kind == "O" and set(map(type, classes)) in ({int}, {float}, {bool}):
        classes = np.array(classes.tolist())
    if classes.dtype.kind in "biuf":
        return classes.astype({"b": "?", "i": "i8", "u": "u8", "f": "f8"}[classes.dtype.kind])
    return np.array(list(map(str, classes)), object)


def _rank_levels(graph: _Graph, model: Ensemble) -> tuple[str, Trees]:
    """The features, and trees that read them. The operator would repeat a list for every split.

    So a much-used list becomes a feature, the level's rank, which splits compare with a threshold.
    """
    trees, features, n_features = model.trees, ["X"], model.schema.n_encoded
    nodes, lists = trees.nodes.copy(), trees.level_lists()
    n_written = np.bincount(lists.used, nodes["n_levels"][lists.splits])
    for column in np.unique(lists.columns).tolist():
        n_levels = len(model.schema.encoded_levels[column])
        is_ranked = (lists.columns == column) & (n_written >= max(_FEWEST_RANKED, 2 * n_levels))
        tables: list[NDArray[Any]] = []
        for k in np.flatnonzero(is_ranked):
            splits = lists.splits[lists.used == k]
            sizes, which = np.unique(nodes["n_levels"][splits], return_inverse=True)
            # A rank counts the sets that lack the level. The last is for missing values.
            ranks = np.full(n_levels + 1, len(sizes))
            listed = trees.levels[lists.firsts[k] :][: sizes[-1]]
            np.minimum.at(ranks, listed, sizes.searchsorted(np.arange(sizes[-1]), side="right"))
            # Listed levels go right if missing values go left, so those splits read minus the rank.
            goes_right = nodes["missing_left"][splits] == 1
            for sign, uses in ((1, ~goes_right), (-1, goes_right)):
                if uses.any():
                    nodes["threshold"][splits[uses]] = sign * (which[uses] + 0.5)
                    nodes["column"][splits[uses]] = n_features + len(tables)
                    tables.append(sign * ranks)
            nodes["n_levels"][splits] = 0
        if tables:
            features.append(_look_up(graph, column, np.column_stack(tables)))
            n_features += len(tables)
    return graph.add("Concat", *features, axis=1), replace(trees, nodes=nodes)


def _look_up(graph: _Graph, column: int, table: NDArray[Any]) -> str:
    """The row of ``table`` for each level in a column of ``X``, or else its last row."""
    types, last = graph.onnx.TensorProto, graph.constant(len(table) - 1.0)
    level = graph.add("Gather", "X", graph.constant(column), axis=1)
    is_low = graph.add("Less", level, last)
    is_known = graph.add("And", is_low, graph.add("GreaterOrEqual", level, graph.constant(0.0)))
    row = graph.add("Cast", graph.add("Where", is_known, level, last), to=types.INT64)
    narrow = graph.constant(table.astype(np.min_scalar_type(-1 - np.abs(table).max())))
    return graph.add("Cast", graph.add("Gather", narrow, row), to=types.DOUBLE)


def _without_bare_leaves(trees: Trees) -> Trees:
    """The operator needs a tree, and a split in each. A bare leaf becomes a stump of two."""
    stump = np.zeros(3, NODE)
    stump["column"], stump["left"][0] = [0, -1, -1], 1
    no_levels = np.empty(0, np.int32)
    rebuilt = []
    for start, stop, output in zip(trees.starts, trees.starts[1:], trees.outputs, strict=False):
        nodes = trees.nodes[start:stop]
        if len(nodes) == 1:
            nodes, value = stump.copy(), nodes["value"][0]
            nodes["value"][1:] = value
        rebuilt.append(Tree(nodes, no_levels, output))
    joined = Trees.join(rebuilt or [Tree(stump, no_levels, 0)])
    return Trees(joined.nodes, trees.levels, joined.starts, joined.outputs)


def _tree_attributes(trees: Trees) -> dict[str, Any]:
    """The operator numbers splits and leaves separately, across all trees."""
    nodes, roots, sizes = trees.nodes, trees.starts[:-1], np.diff(trees.starts)
    is_leaf = nodes["column"] < 0
    splits = nodes[~is_leaf]
    left = (np.repeat(roots, sizes) + nodes["left"])[~is_leaf]
    # A test of levels is true for the listed ones, which go the other way from missing values.
    by_level, missing_left = splits["n_levels"] > 0, splits["missing_left"] == 1
    true_is_right = by_level & missing_left
    if_true, if_false = left + true_is_right, left + ~true_is_right

    number = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    # Some releases of ONNX Runtime take a root for a leaf if its children, a leaf and a split,
    # have the same number. Unused leaves in front make all such numbers differ.
    first = roots + nodes["left"][roots]
    gaps = (number[first] - number[first + 1]) * np.where(is_leaf[first], -1, 1)
    n_unused = min(set(range(len(roots) + 1)) - set(gaps.tolist()))
    number[is_leaf] += n_unused

    attributes = {
        "tree_roots": number[roots].tolist(),
        "nodes_featureids": splits["column"].tolist(),
        "nodes_modes": np.where(by_level, _BRANCH_MEMBER, _BRANCH_LEQ).astype(np.uint8),
        "nodes_splits": splits["threshold"],
        "nodes_missing_value_tracks_true": (missing_left & ~by_level).astype(int).tolist(),
        "nodes_truenodeids": number[if_true].tolist(),
        "nodes_trueleafs": is_leaf[if_true].astype(int).tolist(),
        "nodes_falsenodeids": number[if_false].tolist(),
        "nodes_falseleafs": is_leaf[if_false].astype(int).tolist(),
        "leaf_targetids": [0] * n_unused + np.repeat(trees.outputs, sizes)[is_leaf].tolist(),
        "leaf_weights": np.append(np.zeros(n_unused), nodes["value"][is_leaf]),
    }
    if by_level.any():
        lists = splits[by_level][["first_level", "n_levels"]].tolist()
        members = [np.append(trees.levels[at : at + count], np.nan) for at, count in lists]
        attributes["membership_values"] = np.concatenate(members)  # NaN ends each list.
    return attributes
