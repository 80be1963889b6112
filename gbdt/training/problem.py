"""Turn the user's arguments into a checked problem: rows, targets and an objective."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.data.roles import split_roles
from gbdt.data.schema import Schema
from gbdt.data.table import Table
from gbdt.data.targets import read_labels
from gbdt.losses import BY_NAME, LambdaRank, Loss
from gbdt.model.links import class_count
from gbdt.model.model import Model
from gbdt.peers.group import current_peers
from gbdt.peers.spread import Shard, Spread
from gbdt.training.constraints import check_inherited
from gbdt.training.objectives import Objective, make_objective
from gbdt.training.parameters import Parameters
from gbdt.training.samples import Sample, read_sample, tidy, unpack_eval_set


@dataclass(frozen=True)
class Problem:
    schema: Schema
    classes: NDArray[Any] | None
    objective: Objective
    sample: Sample
    validation: Sample | None


def read_problem(given: Parameters, X: Any, y: Any, eval_set: Any, **per_row: Any) -> Problem:
    loss = given.loss if isinstance(given.loss, Loss) else BY_NAME[given.loss]()
    earlier = given.init if isinstance(given.init, Model) else None
    has_classes = class_count(loss.link, 1) is not None
    X, spread = _unpack(X)
    X, per_row = split_roles(X, {"y": y, **per_row}, has_classes=has_classes)
    y = per_row.pop("y")
    if earlier is not None:
        schema, table = _extend_schema(earlier.schema, X, given)
        classes, sample = earlier.classes, read_sample(table, spread, earlier.classes, y, **per_row)
    else:
        schema, table = _learn_schema(X, given)
        classes, codes = read_labels(y, table.n_rows) if has_classes else (None, y)
        sample = read_sample(table, spread, None, codes, **per_row)
        _check_not_a_quantity(classes, sample.total_rows)
    n_given, sample = sample.total_rows, _checked(sample, loss)
    if classes is not None and earlier is None and sample.total_rows < n_given:
        classes, sample = _keep_present_classes(classes, sample)
    objective = make_objective(
        loss, sample, 0 if classes is None else len(classes), given.quantile, given.ensemble
    )
    _check_offset(sample, objective)
    if earlier is not None:
        _check_continuation(earlier, sample, objective)
        check_inherited(earlier, given.monotonic_cst, given.interaction_cst)

    validation = None
    if eval_set is not None:
        parts = unpack_eval_set(eval_set)
        X, spread = _unpack(parts.pop("X"))
        X, parts = split_roles(X, parts, has_classes=has_classes, where="eval_set's ")
        validation = read_sample(schema.encode(X), spread, classes, **parts, where="eval_set's ")
        validation = _checked(validation, loss)
        _check_alike(sample, validation)
        _check_offset(validation, objective)
    return Problem(schema, classes, objective, sample, validation)


def _unpack(X: Any) -> tuple[Any, Spread | None]:
    return X if isinstance(X, Shard) else (X, None)


def _learn_schema(X: Any, given: Parameters) -> tuple[Schema, Table]:
    own, table = Schema.learn(X, given.categorical_features)
    schema = current_peers().reduce(own, Schema.merge)
    return schema, table if schema is own else schema.encode(X)


def _extend_schema(known: Schema, X: Any, given: Parameters) -> tuple[Schema, Table]:
    declared = known.positions(given.categorical_features or (), "categorical_features")
    for position in declared:
        if known.kinds[position] not in ("category", "empty"):
            raise ValueError(
                f"categorical_features names {known.label(position)!r}, which is not "
                "categorical in the init model. A continued model keeps its columns' kinds."
            )
    table = known.encode(X)  # Refuses a change of kind, which would otherwise pass as new levels.
    if {"category", "empty"}.isdisjoint(known.kinds):
        return known, table
    schema = known.extended(current_peers().reduce(known.survey(X, declared), Schema.merge))
    return schema, schema.encode(X)


def _check_not_a_quantity(classes: NDArray[Any] | None, n_rows: int) -> None:
    if classes is not None and classes.dtype.kind in "iuf" and len(classes) > max(40, n_rows / 2):
        raise ValueError(
            f"y holds {len(classes):,} different numbers in {n_rows:,} rows, so most classes would "
            "have a single row. Fit a regressor if y is a quantity, or convert the labels to text."
        )


def _checked(sample: Sample, loss: Loss) -> Sample:
    """Check before tidying, while errors can still give the user's row numbers."""
    for y in sample.y:
        loss.check(y)
    if isinstance(loss, LambdaRank) != (sample.group is not None):
        raise ValueError(
            "loss='lambdarank' and group, one query id per row, go together: pass both or "
            "neither, in eval_set too."
        )
    return tidy(sample)


def _check_continuation(earlier: Model, sample: Sample, objective: Objective) -> None:
    ours = (objective.link, objective.n_outputs, 0)
    if (earlier.link, earlier.n_outputs, len(earlier.trees) % earlier.n_outputs) != ours:
        raise ValueError(
            f"init has {earlier.n_outputs} output(s) under the link {earlier.link!r}, but this "
            f"fit has {objective.n_outputs} under {objective.link!r}. Use the same kind of loss."
        )
    if earlier.needs_offset != (sample.offset is not None):
        raise ValueError("Pass offset= if, and only if, the init model was fitted with one.")


def _keep_present_classes(classes: NDArray[Any], sample: Sample) -> tuple[NDArray[Any], Sample]:
    present = current_peers().union(sample.y[0])
    codes = present.searchsorted(sample.y[0])
    if len(present) < 2:
        raise ValueError(
            "Only one class has rows with a positive sample_weight. Give weight to another class."
        )
    return classes[present.astype(np.intp)], replace(sample, y=codes[None].astype(np.float64))


def _check_offset(sample: Sample, objective: Objective) -> None:
    if sample.offset is not None:
        allowed = {objective.n_outputs} if objective.link == "softmax" else {objective.n_outputs, 1}
        if len(sample.offset) not in allowed:
            raise ValueError(
                f"offset must have a column for each of the model's {objective.n_outputs} "
                f"outputs, but it has {len(sample.offset)}."
            )


def _check_alike(sample: Sample, validation: Sample) -> None:
    if len(validation.y) != len(sample.y):
        raise ValueError(
            f"y has {len(sample.y)} targets, but eval_set's y has {len(validation.y)}."
        )
    if (validation.offset is None) != (sample.offset is None):
        raise ValueError(
            "Give an offset for both the training rows and eval_set, or for neither: "
            "eval_set={'X': ..., 'y': ..., 'offset': ...}."
        )
