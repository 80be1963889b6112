"""Decide what each "auto" becomes, from the data's size and the other parameters."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.losses import Leaves, Quantile
from gbdt.training.constraints import read_directions, read_groups
from gbdt.training.parameters import Parameters
from gbdt.training.problem import Problem

LEAST_LEVEL_ROWS = 15  # A category with fewer rows in a leaf is pooled with the missing values.


class Plan(Parameters):
    """Parameters with a value in place of each "auto"."""

    n_estimators: int
    learning_rate: float
    max_bins: int
    max_leaf_nodes: int | None
    min_samples_leaf: int
    min_child_weight: float
    l2_regularization: float
    subsample: float
    max_features: float
    validation_fraction: float
    n_iter_no_change: int
    random_state: int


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
    insists: bool  # Draws more columns for a leaf that the first ones cannot split.
    min_level_rows: int
    directions: NDArray[np.int8]
    groups: NDArray[np.uint8]


def resolve(given: Parameters, problem: Problem) -> Plan:
    choices = _textbook_choices(given, problem)
    if given.ensemble == "forest":
        choices |= _forest_choices(given, problem)
    elif given.n_estimators == "auto":
        choices |= _tuned_choices(given, problem)
    values = {field.name: getattr(given, field.name) for field in fields(given)}
    values |= {name: value for name, value in choices.items() if values[name] == "auto"}
    values["random_state"] = _seed(given.random_state)
    return Plan(**values)


def _textbook_choices(given: Parameters, problem: Problem) -> dict[str, Any]:
    n_rows, unit = problem.sample.n_rows, _hessian_unit(given, problem)
    may_validate = problem.validation is not None or bool(given.early_stopping)
    return {
        "learning_rate": 0.1,
        "max_bins": min(255, max(64, round(math.sqrt(n_rows) / 4))),
        "max_leaf_nodes": 31,
        "min_samples_leaf": min(20, max(1, n_rows // 50)),
        "min_child_weight": 1e-3 * unit,
        "l2_regularization": unit,
        "subsample": 1.0,
        "max_features": 1.0,
        "early_stopping": given.n_iter_no_change != "auto"
        or (given.validation_fraction != "auto" and given.calibrate is not True),
        "validation_fraction": 0.15,
        "n_iter_no_change": 20,
        "calibrate": problem.objective.link == "sorted" and may_validate and n_rows >= 20,
    }


def _forest_choices(given: Parameters, problem: Problem) -> dict[str, Any]:
    n_trees = 100 if given.n_estimators == "auto" else given.n_estimators
    # A leaf's quantile needs enough rows to have some beyond it.
    is_quantile = isinstance(problem.objective.loss, Quantile)
    return {
        "n_estimators": n_trees,
        "learning_rate": 1 / n_trees,
        "max_leaf_nodes": None,
        "min_samples_leaf": min(20, max(1, problem.sample.n_rows // 50)) if is_quantile else 1,
        "min_child_weight": 0.0,
        "l2_regularization": 0.0,
        "max_features": 0.5 if problem.classes is None else problem.schema.n_columns**-0.5,
    }


def _tuned_choices(given: Parameters, problem: Problem) -> dict[str, Any]:
    n_rows = problem.sample.n_rows
    return {
        "n_estimators": 1000 if n_rows >= 100 else 100,
        "early_stopping": problem.validation is not None or n_rows >= 100,
    }


def _seed(random_state: Any) -> int:
    if isinstance(random_state, int):
        return random_state
    source = np.random.default_rng() if random_state is None else random_state
    return int.from_bytes(source.bytes(4))


def _hessian_unit(given: Parameters, problem: Problem) -> float:
    """Follows the scale of the weights, yet is 1 for weights that count a few repeats."""
    sample, unit = problem.sample, problem.sample.weight_scale
    if given.criterion == "newton":
        unit *= problem.objective.loss.hessian_unit(
            sample.y[0], Leaves(sample.n_rows, sample.weight)
        )
    if sample.weight is not None:
        unit *= float(max(sample.weight.min(), sample.weight.mean() / 4))
    return unit


def tree_limits(plan: Plan, problem: Problem) -> TreeLimits:
    sample, objective = problem.sample, problem.objective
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
        insists=plan.ensemble == "forest",
        min_level_rows=min(LEAST_LEVEL_ROWS, plan.min_samples_leaf),
        directions=read_directions(
            plan.monotonic_cst,
            problem.schema,
            objective.n_outputs > 2 and problem.classes is not None,
        ),
        groups=read_groups(plan.interaction_cst, problem.schema),
    )
