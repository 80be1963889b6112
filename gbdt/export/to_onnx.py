"""A `Model` as an ONNX graph that computes in float64 throughout."""

import json
import os
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from gbdt.export.compiler import Columns, features, labels, results
from gbdt.export.onnx_graph import Graph
from gbdt.export.values import apply, in_order
from gbdt.inference.ensemble import Ensemble
from gbdt.runtime.extras import require
from gbdt.runtime.files import write_atomically
from gbdt.trees import NODE, Tree, Trees

# The first versions with TreeEnsemble, the only tree operator that sums in float64.
_IR_VERSION, _OPSETS = 10, {"": 21, "ai.onnx.ml": 5}
_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6
_READS = {"number": float, "flag": float, "text": object}


def to_onnx(model: Ensemble, path: str | os.PathLike[str], inputs: str) -> None:
    if inputs not in ("encoded", "columns"):
        raise ValueError(f"inputs must be 'encoded' or 'columns', but it is {inputs!r}.")
    onnx = require("onnx", "to_onnx")
    graph, n_outputs = Graph(onnx), model.n_outputs
    matrix, trees = (_read_matrix if inputs == "encoded" else _read_columns)(graph, model)
    start = graph.constant(model.baseline)
    if model.needs_offset:
        start = graph.add("Add", start, graph.input("offset", float, n_outputs))
    attributes = _tree_attributes(_without_bare_leaves(trees.unrolled()))
    attributes["n_targets"] = n_outputs
    total = graph.add("TreeEnsemble", matrix, domain="ai.onnx.ml", **attributes)
    sums = graph.add("Add", start, total)
    raw = [graph.column(sums, k) for k in range(n_outputs)]
    prediction, probabilities = results(model, raw)
    if model.is_multilabel:
        flags = graph.cast(graph.stack(prediction), np.int64)
        graph.output("prediction", flags, np.int64, n_outputs)
    elif model.classes is not None:
        names, best = labels(model.classes), graph.cast(graph.write(prediction[0]), np.int64)
        graph.output("prediction", graph.add("Gather", graph.constant(names), best), names.dtype)
    main = ("prediction", prediction) if model.classes is None else ("probabilities", probabilities)
    for name, values in main, ("raw", raw):
        if len(values) > 1:
            graph.output(name, graph.stack(values), float, len(values))
        else:  # As in `Model`, one number per row is a vector.
            graph.output(name, graph.write(values[0]), float)

    document = onnx.helper.make_model(
        onnx.helper.make_graph(graph.needed_nodes(), "gbdt", graph.inputs, graph.outputs),
        producer_name="gbdt",
        ir_version=_IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid(*opset) for opset in _OPSETS.items()],
    )
    onnx.helper.set_model_props(document, {"gbdt.schema": json.dumps(model.schema.to_json())})
    write_atomically(Path(path), document.SerializeToString())


def _read_matrix(graph: Graph, model: Ensemble) -> tuple[str, Trees]:
    """The trees read ``X`` itself, and any other features after it."""
    width = model.schema.n_encoded
    matrix = graph.input("X", float, width)
    used, trees = features(model, lambda j: graph.column(matrix, j))
    others = [value for value in used if value.op != "given column"]
    after = count(width)
    places = np.array([x.constant[1] if x.op == "given column" else next(after) for x in used], int)
    columns = trees.nodes["column"]
    columns[columns >= 0] = places[columns[columns >= 0]]
    return graph.add("Concat", matrix, graph.stack(others), axis=1) if others else matrix, trees


def _read_columns(graph: Graph, model: Ensemble) -> tuple[str, Trees]:
    columns = Columns(model, "onnx")
    used, trees = features(model, columns.encoded)
    used = used or [columns.encoded(0)]  # A constant model still has to count the rows.
    doubts = columns.inputs.doubts
    read = {x.operands[0].constant: x.op for x in in_order(used + doubts) if x.op in _READS}
    for name in filter(read.__contains__, map(model.schema.label, range(model.schema.n_columns))):
        graph.input(name, _READS[read[name]])
    for doubt in doubts:
        name = next(x.constant for x in in_order([doubt]) if x.op == "column")
        message = f"The column {name!r} has a value that this graph cannot read as gbdt does"
        used[0] += apply("fail", doubt, constant=message)
    return graph.stack(used), trees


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
