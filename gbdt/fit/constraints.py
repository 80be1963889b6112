"""Read the monotone and interaction constraints into arrays by column."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.model.model import Model
from gbdt.schema.schema import Schema


def read_directions(monotonic_cst: Any, schema: Schema, is_multiclass: bool) -> NDArray[np.int8]:
    """Return 1 for each column that the prediction must rise with, -1 for fall, and else 0."""
    directions = np.zeros(schema.n_columns, np.int8)
    if monotonic_cst is None:
        return directions
    if not isinstance(monotonic_cst, Mapping):
        if len(monotonic_cst) != schema.n_columns:
            raise ValueError(
                f"monotonic_cst has {len(monotonic_cst)} entries for {schema.n_columns} columns. "
                "Give one for each column, or a dict from columns to directions."
            )
        monotonic_cst = {schema.label(j): entry for j, entry in enumerate(monotonic_cst)}
    named = set()
    for column, direction in monotonic_cst.items():
        (position,) = schema.positions([column], "monotonic_cst")
        if position in named:
            raise ValueError(f"monotonic_cst names {schema.label(position)!r} twice. Remove one.")
        named.add(position)
        if direction not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst[{column!r}] must be -1, 0 or 1, not {direction!r}.")
        is_labels = position in schema.encoded_levels or schema.kinds[position] in ("text", "id")
        if direction and is_labels:
            raise ValueError(
                f"monotonic_cst names {schema.label(position)!r}, whose categories have no order. "
                "Make it numbers, or an ordered category outside categorical_features and "
                "column_kinds; or drop its constraint."
            )
        directions[position] = direction
    if is_multiclass and directions.any():
        raise ValueError(
            "monotonic_cst needs at most two classes: all probabilities cannot rise at once."
        )
    return directions


def read_interactions(interaction_cst: Any, schema: Schema) -> NDArray[np.uint8]:
    """Return a row for each group of columns that may share a branch. None means no limit."""
    groups = []
    for group in interaction_cst or ():
        if not isinstance(group, list):
            raise ValueError(f"interaction_cst must hold lists of columns, but holds {group!r}.")
        groups.append(schema.positions(group, "interaction_cst"))
    membership = np.zeros((len(groups) + bool(groups), schema.n_columns), np.uint8)
    for row, positions in enumerate(groups):
        membership[row, positions] = True
    if groups:  # As in scikit-learn, the columns that are not named form one more group.
        membership[-1] = ~membership.any(axis=0)
    return membership


def check_inherited(earlier: Model, monotonic_cst: Any, interaction_cst: Any) -> None:
    """Refuse a constraint that the trees of a model to be continued need not obey."""
    schema, saved = earlier.schema, earlier.parameters.get("monotonic_cst")
    wanted, held = (read_directions(each, schema, False) for each in (monotonic_cst, saved))
    remedy = "New rounds cannot undo its trees. Drop the constraint, or fit without init."
    if (broken := np.flatnonzero((wanted != 0) & (wanted != held))).size:
        raise ValueError(
            f"monotonic_cst constrains {schema.label(broken[0])!r}, but the init model was not "
            f"fitted under that constraint. {remedy}"
        )
    groups = read_interactions(interaction_cst, schema)
    # One empty group leaves all columns in the group of those that are not named.
    used = read_interactions(earlier.parameters.get("interaction_cst") or [[]], schema)
    if len(groups) and not all((group <= groups).all(axis=1).any() for group in used):
        raise ValueError(
            f"interaction_cst separates columns that the init model was free to combine. {remedy}"
        )
