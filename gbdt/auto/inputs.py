"""Turn the user's arguments into a checked problem: rows, targets and an objective."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.auto.class_weights import class_factors, weigh
from gbdt.auto.leaks import describe_left_out, saved_indexes, sorting_counters
from gbdt.auto.parameters import Parameters, is_tuned, loss_of, model_to_continue
from gbdt.dataset.dataset import Dataset, tidy
from gbdt.fit.constraints import check_inherited, read_directions
from gbdt.fit.problem import Problem
from gbdt.fit.units import find_units
from gbdt.losses.objectives import Objective
from gbdt.losses.reading import open_data, read_data
from gbdt.model.model import Model
from gbdt.review.profile import PROBED_ROWS
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.communicator import Communicator
from gbdt.runtime.rows import Rows
from gbdt.schema.schema import Schema
from gbdt.schema.streaming import learn_schema, stream_table
from gbdt.table.sources import is_streamed, open_table
from gbdt.table.table import Table

WIDEST_LOG_OFFSET = 100  # No two exposures differ by so many powers of e.


@dataclass(frozen=True)
class Inputs:
    """The user's rows as numbers: all of them, in their order, and with their own weights."""

    X: Any  # The input columns.
    schema: Schema
    classes: NDArray[Any] | None
    dataset: Dataset
    warning: str = ""  # Of a column that was left out.


def read_rows(given: Parameters, data: dict[str, Any], communicator: Communicator) -> Inputs:
    """``data`` has ``X`` and the per-row arguments; and ``rows``, if they are not all here."""
    loss, earlier = loss_of(given), model_to_continue(given)
    X, opened = open_data(data, loss)
    source = open_table(X)
    kinds = given if earlier else _ignoring(given, saved_indexes(source, given, communicator))
    schema, table = _read_table(source, kinds, earlier, communicator)
    classes, dataset = read_data(table, opened, loss, earlier._labels if earlier else None)
    dataset = replace(dataset, given=schema.given(X))
    if classes is not None and not earlier:
        _check_not_a_quantity(classes, dataset.rows.total)
    may_leave_out = is_tuned(given) and not earlier
    if may_leave_out and (found := sorting_counters(given, schema, dataset, classes is not None)):
        names = list(map(schema.key, found))
        del table, dataset
        inputs = read_rows(_ignoring(given, names), opened | {"X": X}, communicator)
        return replace(inputs, warning=describe_left_out(names[0]))
    return Inputs(X, schema, classes, dataset)


def _ignoring(given: Parameters, columns: Sequence[str | int]) -> Parameters:
    ignored = dict.fromkeys(columns, "ignore")
    return (
        replace(given, column_kinds={**(given.column_kinds or {}), **ignored}) if ignored else given
    )


def make_problem(given: Parameters, inputs: Inputs, eval_set: dict[str, Any] | None) -> Problem:
    """``eval_set`` has the keys of `read_rows`'s ``data``."""
    loss, schema, classes, factors = loss_of(given), inputs.schema, inputs.classes, None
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
        X, opened = open_data(eval_set, loss, "eval_set's ")
        _, validation = read_data(schema.encode(X), opened, loss, classes, "eval_set's ")
        validation = replace(validation, given=schema.given(X))
        validation = tidy(weigh(validation, factors, "eval_set's "), loss.needs_queries)
        _check_alike(dataset, validation)
        _check_offset(validation, objective)
    times = None if given.time_column is None else read_times(given.time_column, schema, dataset)
    return Problem(
        schema=schema,
        classes=classes,
        objective=objective,
        dataset=dataset,
        validation=validation,
        earlier=earlier,
        times=times,
        units=cache(partial(find_units, dataset, schema, times)),
        starts_from_zero=given.init == "zero",
        monotonic_cst=given.monotonic_cst,
        interaction_cst=given.interaction_cst,
        time_column=given.time_column,
    )


def make_objective(given: Parameters, dataset: Dataset, classes: NDArray[Any] | None) -> Objective:
    loss = loss_of(given)
    make = loss.make_forest_objective if given.ensemble == "forest" else loss.make_objective
    return make(dataset, 0 if classes is None else len(classes))


def read_times(column: str | int, schema: Schema, dataset: Dataset) -> Doubles:
    (position,) = schema.positions([column], "time_column")
    kind, times = schema.column(position).kind, dataset.table.column(position)
    if position in schema.encoded_levels or kind in ("text", "id", "ignore"):
        raise ValueError(
            f"time_column {column!r} must hold times or numbers, but its kind is {kind!r}. "
            "Convert it, or give its format in column_kinds."
        )
    if n_missing := dataset.rows.communicator.sum(np.count_nonzero(np.isnan(times))):
        raise ValueError(
            f"Every row needs a time, but time_column {column!r} is missing in {n_missing:,}. "
            "Drop or mend those rows."
        )
    return times.astype(np.float64)


def _read_table(
    X: Any, given: Parameters, earlier: Model | None, communicator: Communicator
) -> tuple[Schema, Table]:
    arguments = (X, given.categorical_features, given.column_kinds, communicator)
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
    counts = dataset.rows.communicator.sum(
        np.bincount(dataset.y[0].astype(np.intp), minlength=n_classes)
    )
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
        above, communicator = dataset.offset.clip(min=0), dataset.rows.communicator
        largest = communicator.max(above.max(initial=0))
        span = largest - communicator.min(above.min(initial=np.inf))
        if objective.link == "exp" and span > WIDEST_LOG_OFFSET:
            raise ValueError(
                f"offset reaches {largest:g}, but this loss adds it to the logarithm of the "
                "prediction. If it is an exposure, pass its logarithm."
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
