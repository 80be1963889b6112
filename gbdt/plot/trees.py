"""One tree, drawn from left to right so that long names have room."""

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gbdt.explain.explanation import output_names
from gbdt.explain.summary import shorten
from gbdt.explain.tree_table import questions, yes_is_right
from gbdt.model.model import Model
from gbdt.plot.common import VERBATIM, axes, check_count, check_position, model_of
from gbdt.table.levels import Time
from gbdt.trees import ALL_OUTPUTS, Trees

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED_LEVELS, _LINE_LENGTH = 4, 22
_INCHES_PER_DEPTH, _INCHES_PER_END = 2.3, 0.5
_NAMED_OUTPUTS = 2


@dataclass
class _Box:
    node: int
    depth: int
    children: tuple["_Box", ...] = ()  # Where "yes" leads, then "no".
    y: float = 0.0


def tree(model: Any, index: int = 0, *, max_depth: int = 3, ax: "Axes | None" = None) -> "Axes":
    """Tree number ``index``, down to ``max_depth`` questions.

    Each leaf shows what it adds to the raw prediction and its share of the training weight.
    A vector leaf shows the two outputs that it moves most.
    """
    model = model_of(model)
    if not len(model.trees):
        raise ValueError("This model has no trees: it predicts a constant.")
    check_position(index, "index", len(model.trees))
    check_count(max_depth, "max_depth")
    drawn = model.trees.between(index, index + 1)
    nodes = drawn.nodes
    asked, yes_right = questions(drawn, model.schema), yes_is_right(drawn, model.schema)
    boxes = _lay_out(nodes, yes_right, max_depth)
    depth, height = max(box.depth for box in boxes), max(box.y for box in boxes)

    ax = axes(ax, _INCHES_PER_DEPTH * (depth + 1), 0.5 + _INCHES_PER_END * (height + 1.4))
    for box in boxes:
        text, colour = _describe(model, drawn, box, asked["levels"][box.node])
        frame = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": "gray"}
        ax.text(box.depth, box.y, text, ha="center", va="center", size=8, bbox=frame, **VERBATIM)
        _draw_branches(ax, nodes["missing_left"][box.node] != yes_right[box.node], box)
    ax.set(xlim=(-0.5, depth + 0.5), ylim=(height + 0.7, -0.7))
    ax.set_axis_off()
    is_plain = drawn.outputs[0] == ALL_OUTPUTS or (model.classes is None and model.n_outputs == 1)
    about = "" if is_plain else f", for {output_names(model)[model.trees.outputs[index]]}"
    ax.set_title(f"Tree {index}{about}", loc="left", size=10, **VERBATIM)
    return ax


def _lay_out(nodes: Any, yes_right: Any, max_depth: int) -> list[_Box]:
    """The boxes, depth first. Ends are one unit apart, and a question is between its answers."""
    boxes, pending, n_ends = [], [_Box(0, 0)], 0
    while pending:
        boxes.append(box := pending.pop())
        node = nodes[box.node]
        if node["column"] >= 0 and box.depth < max_depth:
            sides = (1, 0) if yes_right[box.node] else (0, 1)
            box.children = tuple(_Box(node["left"] + side, box.depth + 1) for side in sides)
            pending += reversed(box.children)
        else:
            box.y, n_ends = n_ends, n_ends + 1
    for box in reversed(boxes):
        if box.children:
            box.y = (box.children[0].y + box.children[1].y) / 2
    return boxes


def _draw_branches(ax: "Axes", is_missing_yes: bool, box: _Box) -> None:
    missing_says = "yes" if is_missing_yes else "no"
    for answer, child in zip(("yes", "no"), box.children, strict=False):
        bend = box.depth + 0.38
        x, y = [box.depth, bend, bend, child.depth], [box.y, box.y, child.y, child.y]
        ax.plot(x, y, color="darkgray", linewidth=1, zorder=0)
        label = f"{answer}, missing" if answer == missing_says else answer
        side = "bottom" if answer == "yes" else "top"
        shift = (0, 1 if answer == "yes" else -2)
        ax.annotate(
            label, (bend, child.y), shift, textcoords="offset points", va=side, size=7, alpha=0.7
        )


def _describe(model: Model, drawn: Trees, box: _Box, levels: Any) -> tuple[str, Any]:
    """A box's text and colour."""
    nodes, node = drawn.nodes, drawn.nodes[box.node]
    if box.children:
        return textwrap.fill(_question(model, node, levels), _LINE_LENGTH), "white"
    share = f"{node['weight'] / (nodes['weight'][0] or 1):.1%}"
    if node["column"] >= 0:
        return f"{_count_leaves(nodes, box.node)} leaves\n{share}", "whitesmoke"
    if drawn.outputs[0] == ALL_OUTPUTS:
        vector, names = drawn.vectors[node["left"]], output_names(model)
        largest = np.sort(np.argsort(-np.abs(vector), kind="stable")[:_NAMED_OUTPUTS])
        lines = [f"{shorten(names[k])}: {vector[k]:+.3g}" for k in largest]
        return "\n".join([*lines, share]), "white"
    strength = abs(node["value"]) / (np.abs(nodes["value"]).max() or 1)
    hue = np.array([0.95, 0.5, 0.4] if node["value"] > 0 else [0.45, 0.65, 0.95])
    return f"{node['value']:+.3g}\n{share}", tuple(1 - strength * (1 - hue))


def _question(model: Model, node: Any, levels: Any) -> str:
    column, threshold = int(node["column"]), float(node["threshold"])
    schema, source = model.schema, int(model.schema.sources[column])
    name = shorten(schema.encoded_label(column))
    kind = schema.kinds[source] if column < schema.n_columns else ""
    # Trees see an ordered category as positions among its levels.
    order = schema.levels[source] if schema.column(source).reading.is_ordered else None
    if column in schema.encoded_levels:
        count, found = len(levels), levels[:_NAMED_LEVELS]
        if pair := schema.pairs.get(column):
            found = tuple(_cell_label(cell if len(pair.sources) > 1 else [cell]) for cell in found)
        listed = ", ".join(map(shorten, found)) or "none of its levels"
        more = f" or {count - _NAMED_LEVELS} more" if count > _NAMED_LEVELS else ""
        return f"{name} is {listed}{more}"
    if threshold == np.inf and not node["missing_left"]:
        return f"{name} is present"
    if order is not None and 0 <= threshold < len(order):
        return f"{name} ≤ {shorten(order[int(threshold)])}"
    if kind in ("datetime", "duration") and np.isfinite(threshold):
        return f"{name} ≤ {Time(kind, round(threshold * 1e6) * 1000)}"
    # Large numbers keep all their digits: 1700000000.5 is not 1.7e+09.
    return f"{name} ≤ {threshold:.{15 if abs(threshold) >= 1e5 else 6}g}"


def _cell_label(parts: Any) -> str:
    return " & ".join(
        f"({part[0]:g}, {part[1]:g}]" if type(part) is tuple else str(part) for part in parts
    )


def _count_leaves(nodes: Any, root: int) -> int:
    below = [root]
    for node in below:
        if nodes[node]["column"] >= 0:
            below += nodes[node]["left"], nodes[node]["left"] + 1
    return (len(below) + 1) // 2
