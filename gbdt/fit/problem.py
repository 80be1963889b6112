"""Turn the user's arguments into a checked problem: rows, targets and an objective."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.auto.class_weights import class_factors, weigh
from gbdt.auto.parameters import Parameters, model_to_continue
from gbdt.dataset.dataset import Dataset, check_size, read_dataset, tidy
from gbdt.dataset.roles import split_roles
from gbdt.fit.constraints import check_inherited, read_directions
from gbdt.fit.units import Units, find_units
from gbdt.inference.predict import add_trees
from gbdt.learner.leaves import Leaves
from gbdt.losses import BY_NAME, Loss
from gbdt.losses.objectives import Objective
from gbdt.losses.regression import Quantile, Quantiles
from gbdt.model.model import Model
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.communicator import Communicator
from gbdt.runtime.context import Context
from gbdt.runtime.rows import Rows
from gbdt.schema.schema import Schema
from gbdt.schema.streaming import learn_schema, stream_table
from gbdt.table.sources import is_streamed, open_once
from gbdt.table.table import Table
from gbdt.table.vectors import Coded

PROBED_ROWS = 1000  # The plan looks at these to choose its settings.


@dataclass(frozen=True)
class Problem:
    schema: Schema
    classes: NDArray[Any] | None
    objective: Objective
    dataset: Dataset
    validation: Dataset | None
    earlier: Model | None  # The model to continue.
    times: Doubles | None  # Of the data set's rows.
    units: Callable[[], Units]  # Found at the first call, since a plain fit needs none.

    @property
    def model_classes(self) -> NDArray[Any] | None:
        """The classes, or the positions of a multi-label target's columns."""
        return np.arange(self.objective.n_outputs) if self.objective.is_multilabel else self.classes

    def with_validation_rows(self) -> "Problem":
        """The problem of training on the rows of ``eval_set`` too."""
        if self.validation is None:
            return self
        dataset = self.dataset.chain(self.validation)
        units = cache(partial(find_units, dataset, self.schema, None))
        return replace(self, dataset=dataset, validation=None, times=None, units=units)

    def starting_raw(
        self, dataset: Dataset, baseline: Doubles, n_jobs: int, n_rounds: int | None = None
    ) -> Doubles:
        """The raw predictions after the earlier model's rounds, or its first ``n_rounds``."""
        raw = dataset.start_from(baseline)
        if self.earlier:
            n_trees = self.earlier.round_ends[:n_rounds].max(initial=0)
            add_trees(self.earlier.trees.between(0, n_trees), dataset.table, raw, n_jobs)
        return np.ascontiguousarray(raw.T)

    def derivatives(
        self, weight: Doubles | None, raw: Doubles, context: Context
    ) -> tuple[Doubles, Doubles]:
        """The gradients and hessians at ``raw``, for a fit on the rows of positive ``weight``."""
        dataset, grad, hess = self.dataset, np.empty_like(raw), np.empty_like(raw)
        objective = self.objective.adapt(dataset, raw, Leaves(dataset.n_rows, weight, context))
        objective.derivatives(dataset, raw, grad, hess)
        return grad, np.ones_like(raw) if objective.loss.unit_hessian else hess


@dataclass(frozen=True)
class Inputs:
    """The user's rows as numbers: all of them, in their order, and with their own weights."""

    X: Any  # The input columns.
    schema: Schema
    classes: NDArray[Any] | None
    dataset: Dataset


def read_rows(given: Parameters, data: dict[str, Any], communicator: Communicator) -> Inputs:
    """``data`` has ``X`` and the per-row arguments; and ``rows``, if they are not all here."""
    loss = choose_loss(given)
    earlier = model_to_continue(given)
    X, rows, per_row = _unpack(data, loss, "")
    schema, table = _read_table(X, given, earlier, communicator)
    classes = target_classes(earlier) if earlier else None
    classes, dataset = _read(loss, table, schema.documents(X), rows, per_row, classes, "")
    if classes is not None and not earlier:
        _check_not_a_quantity(classes, dataset.rows.total)
    return Inputs(X, schema, classes, dataset)


def make_problem(given: Parameters, inputs: Inputs, eval_set: dict[str, Any] | None) -> Problem:
    """``eval_set`` has the keys of `read_rows`'s ``data``."""
    loss, schema, classes, factors = choose_loss(given), inputs.schema, inputs.classes, None
    earlier = model_to_continue(given)
    if given.class_weight is not None:
        factors = class_factors(given.class_weight, classes, inputs.dataset)
    dataset = tidy(weigh(inputs.dataset, factors, ""), loss.needs_queries)
    if classes is not None and not earlier:
        present, dataset = _keep_present_classes(len(classes), dataset)
        classes, factors = classes[present], None if factors is None else factors[present]
    objective = make_objective(given, dataset, classes)
    _check_offset(dataset, objective)
    if earlier:
        _check_continuation(earlier, dataset, objective)
        check_inherited(earlier, given.monotonic_cst, given.interaction_cst)

    validation = None
    if eval_set is not None:
        X, rows, per_row = _unpack(eval_set, loss, "eval_set's ")
        table, documents = schema.encode(X), schema.documents(X)
        _, validation = _read(loss, table, documents, rows, per_row, classes, "eval_set's ")
        validation = tidy(weigh(validation, factors, "eval_set's "), loss.needs_queries)
        _check_alike(dataset, validation)
        _check_offset(validation, objective)
    times = None if given.time_column is None else read_times(given.time_column, schema, dataset)
    units = cache(partial(find_units, dataset, schema, times))
    return Problem(schema, classes, objective, dataset, validation, earlier, times, units)


def make_objective(given: Parameters, dataset: Dataset, classes: NDArray[Any] | None) -> Objective:
    loss = choose_loss(given)
    make = loss.make_forest_objective if given.ensemble == "forest" else loss.make_objective
    return make(dataset, 0 if classes is None else len(classes))


def read_held_out(model: Model, loss: Loss, data: dict[str, Any]) -> Dataset:
    """Rows on which to score a fitted model. ``data`` has ``X`` and the per-row arguments."""
    X, rows, per_row = _unpack(data, loss, "")
    offset = per_row.pop("offset")
    table, start = model._start(X, offset)
    per_row["offset"] = None if offset is None else start - model.baseline
    _, dataset = _read(loss, table, {}, rows, per_row, target_classes(model), "")
    return tidy(dataset, loss.needs_queries)


def target_classes(model: Model) -> NDArray[Any] | None:
    """The labels that the model's ``y`` holds. A multi-label target holds flags instead."""
    return None if model.is_multilabel else model.classes


def read_times(column: str | int, schema: Schema, dataset: Dataset) -> Doubles:
    (position,) = schema.positions([column], "time_column")
    kind, times = schema.column(position).kind, dataset.table.column(position)
    if position in schema.encoded_levels or kind in ("text", "id", "ignore"):
        raise ValueError(
            f"time_column {column!r} must hold times or numbers, but its kind is {kind!r}. "
            "Convert it, or give its format in column_kinds."
        )
    if n_missing := dataset.rows.sum(np.count_nonzero(np.isnan(times))):
        raise ValueError(
            f"Every row needs a time, but time_column {column!r} is missing in {n_missing:,}. "
            "Drop or mend those rows."
        )
    return times.astype(np.float64)


def choose_loss(given: Parameters) -> Loss:
    if given.quantile is not None:
        levels = np.atleast_1d(given.quantile).tolist()
        return Quantile(*levels) if len(levels) == 1 else Quantiles(levels=tuple(levels))
    return BY_NAME[given.loss]() if isinstance(given.loss, str) else given.loss


def _unpack(
    data: dict[str, Any], loss: Loss, where: str
) -> tuple[Any, Rows | None, dict[str, Any]]:
    per_row = {name: values for name, values in data.items() if name not in ("X", "rows")}
    X, per_row = split_roles(data["X"], per_row, has_classes=loss.has_classes, where=where)
    return open_once(X), data.get("rows"), per_row


def _read(
    loss: Loss,
    table: Table,
    documents: dict[int, Coded],
    rows: Rows | None,
    per_row: dict[str, Any],
    classes: NDArray[Any] | None,
    where: str,
) -> tuple[NDArray[Any] | None, Dataset]:
    rows = rows or Rows(table.n_rows)
    check_size(table, rows, where)
    classes, y = loss.read_target(per_row["y"], f"{where}y", table.n_rows, rows, classes)
    dataset = read_dataset(table, rows, **per_row | {"y": y}, where=where)
    for target in Objective([loss], loss.link).targets(dataset):
        loss.check(target)
    if loss.needs_queries and dataset.group is None:
        raise ValueError(f"loss={loss.name!r} needs {where}group, with a query id for each row.")
    return classes, replace(dataset, documents=documents)


def _read_table(
    X: Any, given: Parameters, earlier: Model | None, communicator: Communicator
) -> tuple[Schema, Table]:
    arguments = (X, given.categorical_features, given.column_kinds, communicator.reduce)
    table: Table
    if is_streamed(X):
        schema = (
            earlier.schema.extended(*arguments)
            if earlier
            else learn_schema(*arguments[:3], given.verbose)
        )
        table = stream_table(schema, X, warns=False).noting(Rows(X.n_rows).spread(PROBED_ROWS))
    elif earlier:
        schema = earlier.schema.extended(*arguments)
        table = schema.encode(X, warns=False)
    else:
        schema, table = Schema.learn(*arguments)
    # A derived column would not rise and fall with its source.
    monotone = np.flatnonzero(read_directions(given.monotonic_cst, schema, False))
    return schema.without_derived(set(monotone.tolist()), table)


def _check_not_a_quantity(classes: NDArray[Any], n_rows: int) -> None:
    if classes.dtype.kind in "iuf" and len(classes) > max(40, n_rows / 2):
        raise ValueError(
            f"y holds {len(classes):,} different numbers in {n_rows:,} rows, so most classes would "
            "have a single row. Fit a regressor if y is a quantity, or convert the labels to text."
        )


def _check_continuation(earlier: Model, dataset: Dataset, objective: Objective) -> None:
    if (earlier.link, earlier.n_outputs) != (objective.link, objective.n_outputs):
        raise ValueError(
            f"init has {earlier.n_outputs} output(s) under the link {earlier.link!r}, but this "
            f"fit has {objective.n_outputs} under {objective.link!r}. A fit does not inherit its "
            f"loss, so pass the same kind: loss={earlier.parameters.get('loss', '...')!r}."
        )
    if earlier.survival and earlier.survival.loss != objective.loss.name:
        raise ValueError(
            f"init was fitted with loss={earlier.survival.loss!r}. Continue with that."
        )
    if earlier.needs_offset != (dataset.offset is not None):
        raise ValueError("Pass offset= if, and only if, the init model was fitted with one.")


def _keep_present_classes(n_classes: int, dataset: Dataset) -> tuple[Indices, Dataset]:
    """Return the classes that have rows, and the data set with only those numbered."""
    counts = dataset.rows.sum(np.bincount(dataset.y[0].astype(np.intp), minlength=n_classes))
    present = np.flatnonzero(counts)
    if len(present) == n_classes:
        return present, dataset
    if len(present) < 2:
        raise ValueError(
            "Only one class has training rows with a positive sample_weight and class_weight. "
            "Give rows or weight to another class."
        )
    codes = present.searchsorted(dataset.y[0])
    return present, replace(dataset, y=codes[None].astype(np.float64))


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
