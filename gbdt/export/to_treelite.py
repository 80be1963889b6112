"""A `Model` as a treelite model."""

from typing import Any

import numpy as np

from gbdt.inference.ensemble import Ensemble
from gbdt.runtime.extras import require
from gbdt.schema.schema import Schema
from gbdt.trees import Trees

# treelite's name for each link, and the slope of its sigmoid.
_POSTPROCESSORS = {
    "identity": ("identity", 1.0),
    "exp": ("exponential", 1.0),
    "logistic": ("sigmoid", 1.0),
    "half_logistic": ("sigmoid", 2.0),
    "softmax": ("softmax", 1.0),
}


def to_treelite(model: Ensemble, raw: bool, encoded: bool) -> Any:
    api = require("treelite.model_builder", "to_treelite")
    postprocessor, slope = _POSTPROCESSORS["identity" if raw else _link(model)]
    if not encoded and (recoded := _recoded(model.schema)):
        raise ValueError(
            f"This model reads {model.schema.encoded_label(recoded[0])!r}, which the plain table "
            "does not hold in that form, so treelite would predict wrongly from it. "
            "Call to_treelite(encoded=True), and give treelite model.encode(X)."
        )
    n_outputs, trees = model.n_outputs, model.trees.unrolled()
    by_class = (
        n_outputs > 1
        and not model.is_multilabel
        and (model.classes is not None or postprocessor == "softmax")
    )
    task = "kRegressor" if model.classes is None else "kBinaryClf"
    outputs = trees.outputs.tolist() or [0]  # treelite needs a tree, so it may get an empty one.
    zeros = [0] * len(outputs)
    builder = api.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=api.Metadata(
            num_feature=model.schema.n_encoded,
            task_type="kMultiClf" if by_class else task,
            average_tree_output=False,
            num_target=1 if by_class else n_outputs,
            num_class=[n_outputs] if by_class else [1] * n_outputs,
            leaf_vector_shape=(1, 1),
        ),
        tree_annotation=api.TreeAnnotation(
            num_tree=len(outputs),
            target_id=zeros if by_class else outputs,
            class_id=outputs if by_class else zeros,
        ),
        postprocessor=api.PostProcessorFunc(postprocessor, sigmoid_alpha=slope),
        base_scores=model.baseline.tolist(),
    )
    for position in range(len(outputs)):
        builder.start_tree()
        _add_nodes(builder, trees, position)
        builder.end_tree()
    return builder.commit()


def _recoded(schema: Schema) -> list[int]:
    """The encoded columns that treelite would misread in a plain table, where it refuses text."""
    renumbered = [
        j
        for j, levels in schema.levels.items()
        if any(level != k and not isinstance(level, str) for k, level in enumerate(levels))
    ]
    return [*range(schema.n_columns, schema.n_encoded), *renumbered]


def _link(model: Ensemble) -> str:
    remedy = "Use to_onnx, or export the raw prediction with to_treelite(raw=True)."
    if model.needs_offset:
        raise ValueError(f"This model needs an offset, which treelite cannot take. {remedy}")
    if model.link == "shares" and _is_a_probability(model):
        return "identity"
    if model.link not in _POSTPROCESSORS:
        raise ValueError(f"treelite has nothing like this model's link, {model.link!r}. {remedy}")
    return model.link


def _is_a_probability(model: Ensemble) -> bool:
    """Whether the model has one raw share, which no row could push outside [0, 1]."""
    trees = model.trees.unrolled()
    nodes, roots = trees.nodes, trees.starts[:-1]
    values = np.where(nodes["column"] < 0, nodes["value"], np.nan)
    low = model.baseline[0] + np.fmin.reduceat(values, roots).sum()
    high = model.baseline[0] + np.fmax.reduceat(values, roots).sum()
    return bool(model.n_outputs == 1 and low > -1e-9 and high < 1 + 1e-9)


def _add_nodes(builder: Any, trees: Trees, position: int) -> None:
    if not len(trees):
        builder.start_node(0)
        builder.leaf(0.0)
        builder.end_node()
        return
    for key, node in enumerate(trees.nodes[trees.starts[position] : trees.starts[position + 1]]):
        column, left, missing_left = int(node["column"]), int(node["left"]), node["missing_left"]
        ways = {"default_left": missing_left, "left_child_key": left, "right_child_key": left + 1}
        builder.start_node(key)
        if column < 0:
            builder.leaf(node["value"])
        elif node["n_levels"]:
            listed = np.sort(trees.levels[node["first_level"] :][: node["n_levels"]]).tolist()
            builder.categorical_test(
                column, category_list=listed, category_list_right_child=missing_left, **ways
            )
        else:
            builder.numerical_test(column, node["threshold"], opname="<=", **ways)
        if column >= 0:
            builder.gain(node["gain"])
        builder.sum_hess(node["weight"])
        builder.end_node()
