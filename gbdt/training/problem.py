"""Turn the user's arguments into a checked problem: rows, targets and an objective."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.data.schema import Schema
from gbdt.data.targets import read_labels
from gbdt.losses import BY_NAME, Loss
from gbdt.model.links import LINKS, class_count
from gbdt.training.objectives import Objective, make_objective
from gbdt.training.parameters import Parameters
from gbdt.training.samples import Sample, read_sample, unpack_eval_set, without_weightless_rows


@dataclass(frozen=True)
class Problem:
    schema: Schema
    classes: NDArray[Any] | None
    objective: Objective
    sample: Sample
    validation: Sample | None


def read_problem(given: Parameters, X: Any, y: Any, eval_set: Any, **per_row: Any) -> Problem:
    loss = given.loss if isinstance(given.loss, Loss) else BY_NAME[given.loss]()
    if loss.link not in LINKS:
        raise ValueError(f"A loss's link must be one of {list(LINKS)}, not {loss.link!r}.")
    schema, table = Schema.learn(X, given.categorical_features)
    classes, codes = read_labels(y, table.n_rows) if class_count(loss.link, 1) else (None, y)
    sample = without_weightless_rows(read_sample(table, None, codes, **per_row))
    if classes is not None and sample.n_rows < table.n_rows:
        classes, sample = _keep_present_classes(classes, sample)
    n_classes = 0 if classes is None else len(classes)
    objective = make_objective(loss, given.quantile, len(sample.y), n_classes)
    _check_sample(sample, objective)

    validation = None
    if eval_set is not None:
        parts = unpack_eval_set(eval_set)
        validation = without_weightless_rows(
            read_sample(schema.encode(parts.pop("X")), classes, **parts, where="eval_set's ")
        )
        _check_alike(sample, validation)
        _check_sample(validation, objective)
    return Problem(schema, classes, objective, sample, validation)


def _keep_present_classes(classes: NDArray[Any], sample: Sample) -> tuple[NDArray[Any], Sample]:
    present, codes = np.unique(sample.y[0], return_inverse=True)
    if len(present) < 2:
        raise ValueError(
            "Only one class has rows with a positive sample_weight. Give weight to another class."
        )
    return classes[present.astype(np.intp)], replace(sample, y=codes[None].astype(np.float64))


def _check_sample(sample: Sample, objective: Objective) -> None:
    for y in sample.y:
        objective.loss.check(y)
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
