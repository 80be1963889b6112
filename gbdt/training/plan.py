"""Decide what each "auto" becomes, from the data's size and the other parameters."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.data.schema import Schema
from gbdt.training.objectives import Objective
from gbdt.training.parameters import Parameters
from gbdt.training.samples import Sample


@dataclass(frozen=True)
class TreeLimits:
    """What the grower obeys. Sums are in units of the sample's own weights."""

    max_leaves: int | None
    max_depth: int | None
    min_rows: int
    min_hess: float
    min_gain: float
    l1: float
    l2: float
    max_step: float
    max_features: float
    min_level_rows: int
    directions: NDArray[np.int8]  # By column: 1 if the prediction must rise with it, -1 if fall.
    groups: NDArray[np.uint8]  # (n_groups, n_columns): a branch's columns must share a group.


def resolve(given: Parameters, sample: Sample, has_eval_set: bool) -> Any:
    """Return the parameters with a value in place of each "auto"."""
    n_rows = sample.n_rows
    is_automatic = given.n_estimators == "auto"
    asks_to_stop = (given.validation_fraction, given.n_iter_no_change) != ("auto", "auto")
    choices = {
        "n_estimators": 1000 if n_rows >= 100 else 100,
        "learning_rate": 0.1,
        "max_bins": min(255, max(64, round(math.sqrt(n_rows) / 4))),
        "max_leaf_nodes": 31,
        "min_samples_leaf": min(20, max(1, n_rows // 50)),
        "min_child_weight": 1e-3 * _typical_weight(sample),
        "l2_regularization": _typical_weight(sample),
        "subsample": 1.0,
        "max_features": 1.0,
        "early_stopping": asks_to_stop or (is_automatic and (has_eval_set or n_rows >= 100)),
        "validation_fraction": 0.15,
        "n_iter_no_change": 20,
    }
    chosen: Any = {name: value for name, value in choices.items() if getattr(given, name) == "auto"}
    return replace(given, **chosen, random_state=_seed(given.random_state))


def _seed(random_state: Any) -> int:
    if isinstance(random_state, int):
        return random_state
    source = np.random.default_rng() if random_state is None else random_state
    return int.from_bytes(source.bytes(4))


def _typical_weight(sample: Sample) -> float:
    """Follows the weights' scale, yet is 1 for weights that count a few repeats."""
    if sample.weight is None:
        return sample.weight_scale
    return sample.weight_scale * float(max(sample.weight.min(), sample.weight.mean() / 4))


def tree_limits(plan: Any, schema: Schema, sample: Sample, objective: Objective) -> TreeLimits:
    return TreeLimits(
        max_leaves=plan.max_leaf_nodes,
        max_depth=plan.max_depth,
        min_rows=min(plan.min_samples_leaf, sample.n_rows),
        min_hess=plan.min_child_weight / sample.weight_scale,
        min_gain=plan.min_split_gain / sample.weight_scale,
        l1=plan.l1_regularization / sample.weight_scale,
        l2=plan.l2_regularization / sample.weight_scale,
        max_step=objective.loss.max_step if plan.criterion == "newton" else math.inf,
        max_features=plan.max_features,
        min_level_rows=min(15, plan.min_samples_leaf),
        directions=np.zeros(schema.n_columns, np.int8),
        groups=np.zeros((0, schema.n_columns), np.uint8),
    )
