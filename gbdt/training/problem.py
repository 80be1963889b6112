"""Turn the user's arguments into a checked problem: rows, targets and an objective."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.data.dataset import Dataset, check_size, read_dataset, tidy
from gbdt.data.roles import split_roles
from gbdt.data.schema import Schema
from gbdt.data.table import Doubles, Table
from gbdt.losses import BY_NAME, Loss
from gbdt.losses.base import CLASS_LINKS
from gbdt.losses.objectives import Objective
from gbdt.losses.regression import Quantile, Quantiles
from gbdt.model.model import Model
from gbdt.model.predict import add_trees
from gbdt.runtime.communicator import Communicator
from gbdt.runtime.rows import Rows
from gbdt.training.constraints import check_inherited
from gbdt.training.parameters import Parameters


@dataclass(frozen=True)
class Problem:
    schema: Schema
    classes: NDArray[Any] | None
    objective: Objective
    dataset: Dataset
    validation: Dataset | None
    earlier: Model | None  # The model to continue.

    def starting_raw(
        self, dataset: Dataset, baseline: Doubles, n_jobs: int, n_rounds: int | None = None
    ) -> Doubles:
        """The raw predictions after the earlier model's rounds, or its first ``n_rounds``."""
        raw = np.repeat(baseline[None], dataset.n_rows, axis=0)
        if dataset.offset is not None:
            raw += dataset.offset.T
        if self.earlier:
            n_trees = self.earlier.round_ends[:n_rounds].max(initial=0)
            add_trees(self.earlier.trees.between(0, n_trees), dataset.table, raw, n_jobs)
        return np.ascontiguousarray(raw.T)


def read_problem(
    given: Parameters,
    data: dict[str, Any],
    eval_set: dict[str, Any] | None,
    communicator: Communicator,
) -> Problem:
    """Each dict has ``X`` and the per-row arguments; and ``rows``, if they are not all here."""
    loss = _choose_loss(given)
    earlier = given.init if isinstance(given.init, Model) else None
    X, rows, per_row = _unpack(data, loss, "")
    if earlier:
        schema, table = _extend_schema(earlier.schema, X, given, communicator)
    else:
        schema, table = _learn_schema(X, given, communicator)
    classes, dataset = _read(loss, table, rows, per_row, earlier.classes if earlier else None, "")
    if classes is not None and not earlier:
        _check_not_a_quantity(classes, (rows or Rows(table.n_rows)).total)
        classes, dataset = _keep_present_classes(classes, dataset)
    make = loss.make_forest_objective if given.ensemble == "forest" else loss.make_objective
    objective = make(dataset, 0 if classes is None else len(classes))
    _check_offset(dataset, objective)
    if earlier:
        _check_continuation(earlier, dataset, objective)
        check_inherited(earlier, given.monotonic_cst, given.interaction_cst)

    validation = None
    if eval_set is not None:
        X, rows, per_row = _unpack(eval_set, loss, "eval_set's ")
        _, validation = _read(loss, schema.encode(X), rows, per_row, classes, "eval_set's ")
        _check_alike(dataset, validation)
        _check_offset(validation, objective)
    return Problem(schema, classes, objective, dataset, validation, earlier)


def _choose_loss(given: Parameters) -> Loss:
    if given.quantile is not None:
        levels = np.atleast_1d(given.quantile).tolist()
        return Quantile(*levels) if len(levels) == 1 else Quantiles(levels=tuple(levels))
    return BY_NAME[given.loss]() if isinstance(given.loss, str) else given.loss


def _unpack(
    data: dict[str, Any], loss: Loss, where: str
) -> tuple[Any, Rows | None, dict[str, Any]]:
    per_row = {name: values for name, values in data.items() if name not in ("X", "rows")}
    X, per_row = split_roles(data["X"], per_row, has_classes=loss.link in CLASS_LINKS, where=where)
    return X, data.get("rows"), per_row


def _read(
    loss: Loss,
    table: Table,
    rows: Rows | None,
    per_row: dict[str, Any],
    classes: NDArray[Any] | None,
    where: str,
) -> tuple[NDArray[Any] | None, Dataset]:
    rows = rows or Rows(table.n_rows)
    check_size(table, rows, where)
    classes, y = loss.read_target(per_row["y"], f"{where}y", table.n_rows, rows, classes)
    dataset = read_dataset(table, rows, **per_row | {"y": y}, where=where)
    # Before tidying, while errors can still give the user's row numbers.
    for target in Objective([loss], loss.link).targets(dataset):
        loss.check(target)
    if loss.needs_queries != (dataset.group is not None):
        raise ValueError(
            "loss='lambdarank' and group, one query id per row, go together: pass both or "
            "neither, in eval_set too."
        )
    return classes, tidy(dataset)


def _learn_schema(X: Any, given: Parameters, communicator: Communicator) -> tuple[Schema, Table]:
    own, table = Schema.learn(X, given.categorical_features)
    schema = communicator.reduce(own, Schema.merge)
    return schema, table if schema is own else schema.encode(X)


def _extend_schema(
    known: Schema, X: Any, given: Parameters, communicator: Communicator
) -> tuple[Schema, Table]:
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
    schema = known.extended(communicator.reduce(known.survey(X, declared), Schema.merge))
    return schema, schema.encode(X)


def _check_not_a_quantity(classes: NDArray[Any], n_rows: int) -> None:
    if classes.dtype.kind in "iuf" and len(classes) > max(40, n_rows / 2):
        raise ValueError(
            f"y holds {len(classes):,} different numbers in {n_rows:,} rows, so most classes would "
            "have a single row. Fit a regressor if y is a quantity, or convert the labels to text."
        )


def _check_continuation(earlier: Model, dataset: Dataset, objective: Objective) -> None:
    ours = (objective.link, objective.n_outputs, 0)
    if (earlier.link, earlier.n_outputs, len(earlier.trees) % earlier.n_outputs) != ours:
        raise ValueError(
            f"init has {earlier.n_outputs} output(s) under the link {earlier.link!r}, but this "
            f"fit has {objective.n_outputs} under {objective.link!r}. Use the same kind of loss."
        )
    if earlier.needs_offset != (dataset.offset is not None):
        raise ValueError("Pass offset= if, and only if, the init model was fitted with one.")


def _keep_present_classes(classes: NDArray[Any], dataset: Dataset) -> tuple[NDArray[Any], Dataset]:
    """Drop the classes whose rows all had weight 0."""
    counts = dataset.rows.sum(np.bincount(dataset.y[0].astype(np.intp), minlength=len(classes)))
    present = np.flatnonzero(counts)
    if len(present) == len(classes):
        return classes, dataset
    codes = present.searchsorted(dataset.y[0])
    if len(present) < 2:
        raise ValueError(
            "Only one class has rows with a positive sample_weight. Give weight to another class."
        )
    return classes[present], replace(dataset, y=codes[None].astype(np.float64))


def _check_offset(dataset: Dataset, objective: Objective) -> None:
    if dataset.offset is not None:
        allowed = {objective.n_outputs} if objective.link == "softmax" else {objective.n_outputs, 1}
        if len(dataset.offset) not in allowed:
            raise ValueError(
                f"offset must have a column for each of the model's {objective.n_outputs} "
                f"outputs, but it has {len(dataset.offset)}."
            )


def _check_alike(dataset: Dataset, validation: Dataset) -> None:
    if len(validation.y) != len(dataset.y):
        raise ValueError(
            f"y has {len(dataset.y)} targets, but eval_set's y has {len(validation.y)}."
        )
    if (validation.offset is None) != (dataset.offset is None):
        raise ValueError(
            "Give an offset for both the training rows and eval_set, or for neither: "
            "eval_set={'X': ..., 'y': ..., 'offset': ...}."
        )
