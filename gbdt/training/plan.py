"""Decide what each "auto" becomes, from the data's size and the other parameters."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.losses import AbsoluteError, LambdaRank, Leaves, Quantile
from gbdt.model.model import Model
from gbdt.training.constraints import read_directions, read_groups
from gbdt.training.parameters import Parameters
from gbdt.training.problem import Problem

LEAST_LEVEL_ROWS = 15  # A category with fewer rows in a leaf is pooled with the missing values.
FEWEST_ROWS_TO_HOLD_OUT = 50
MOST_ROWS_FOR_FOLDS = 400_000
HISTOGRAM_BYTES = 2**28  # Beyond this, waiting leaves give up their histograms.
MOST_SCORED_OUTPUTS = 10  # Target statistics add a column for each output.


class Plan(Parameters):
    """Parameters with a value in place of each "auto"."""

    n_estimators: int
    learning_rate: float
    max_bins: int
    max_leaf_nodes: int | None
    min_samples_leaf: int
    min_child_weight: float
    min_split_significance: float
    n_folds: int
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
    significance: float
    l1: float
    l2: float
    max_step: float
    max_features: float
    insists: bool  # Draws more columns for a leaf that the first ones cannot split.
    min_level_rows: int
    histogram_bytes: int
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
    values["random_state"] = draw_seed(given.random_state)
    plan = Plan(**values)
    _check_against_data(given, plan, problem)
    return plan


def _check_against_data(given: Parameters, plan: Plan, problem: Problem) -> None:
    for name in ("n_folds", "validation_fraction"):
        if problem.validation is not None and getattr(given, name) != "auto":
            raise ValueError(f"{name} has no effect with an eval_set. Remove one of them.")
    if plan.n_folds * plan.validation_fraction > 1 + 1e-9:
        raise ValueError(
            f"{plan.n_folds} folds cannot each hold out a different {plan.validation_fraction} of "
            "the rows. Lower n_folds or validation_fraction."
        )
    is_quantile = isinstance(problem.objective.loss, Quantile) and len(problem.sample.y) == 1
    if plan.calibrate and not is_quantile:
        raise ValueError("calibrate=True needs loss='quantile' and a single target.")
    if plan.calibrate and isinstance(plan.init, Model) and problem.validation is None:
        raise ValueError(
            "calibrate=True needs rows that the init model has not seen. Pass them as eval_set."
        )


def _textbook_choices(given: Parameters, problem: Problem) -> dict[str, Any]:
    n_rows, unit = problem.sample.total_rows, _hessian_unit(given, problem)
    may_hold_out = bool(given.early_stopping) and not isinstance(given.init, Model)
    may_validate = problem.validation is not None or may_hold_out
    return {
        "learning_rate": 0.1,
        "max_bins": min(255, max(64, round(math.sqrt(n_rows) / 4))),
        "max_leaf_nodes": 31,
        "min_samples_leaf": min(20, max(1, n_rows // 50)),
        "min_child_weight": 1e-3 * unit,
        "l2_regularization": unit,
        "min_split_significance": 0.0,
        "target_statistics": False,
        "n_folds": 1,
        "subsample": 1.0,
        "max_features": 1.0,
        "early_stopping": given.n_iter_no_change != "auto"
        or given.n_folds not in ("auto", 1)
        or (given.validation_fraction != "auto" and given.calibrate is not True),
        "validation_fraction": 0.15 if given.n_folds in ("auto", 1) else 1 / int(given.n_folds),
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
        "min_samples_leaf": min(20, max(1, problem.sample.total_rows // 50)) if is_quantile else 1,
        "min_child_weight": 0.0,
        "l2_regularization": 0.0,
        "max_features": 0.5 if problem.classes is None else problem.schema.n_columns**-0.5,
    }


def _tuned_choices(given: Parameters, problem: Problem) -> dict[str, Any]:
    n_rows, loss = problem.sample.total_rows, problem.objective.loss
    n_units = n_rows if problem.sample.group is None else problem.sample.count_queries()
    if n_units < FEWEST_ROWS_TO_HOLD_OUT and problem.validation is None:
        return {"n_estimators": 100, "max_leaf_nodes": 4}
    rate = 0.08 if n_rows < MOST_ROWS_FOR_FOLDS else 0.15
    rate = rate if given.learning_rate == "auto" else given.learning_rate
    # These losses' gradients keep their size as the fit improves, so they cannot show its noise.
    is_rough = isinstance(loss, AbsoluteError | LambdaRank | Quantile)
    is_small = n_rows <= 10_000
    patience = 2.5 if is_rough or not is_small else 1.6
    n_folds = _count_folds(given, problem)
    return {
        "n_estimators": math.ceil(min((160 if given.early_stopping else 16) / rate, 20_000)),
        "learning_rate": rate,
        "max_leaf_nodes": round(min(255, max(8, math.sqrt(n_rows) / 3))),
        "min_samples_leaf": min(20, n_rows // 20 + 1)
        if is_rough
        else round(n_rows**0.25 / 3 + 0.5),
        "min_split_significance": 3.0 if is_rough else 12.0,
        "l2_regularization": _hessian_unit(given, problem) * (1 if problem.classes is None else 2),
        # Sampling trades bias for variance, which pays less the more rows there are.
        "subsample": 0.8 if is_small else 1.0,
        "max_features": min(
            1.0, max(0.3, min(0.8, math.sqrt(n_rows) / 500), 3 / problem.schema.n_columns)
        ),
        "target_statistics": problem.objective.n_outputs <= MOST_SCORED_OUTPUTS,
        "early_stopping": True,
        "n_folds": n_folds,
        "validation_fraction": 1 / n_folds if n_folds > 1 else min(0.15, 100_000 / n_rows),
        "n_iter_no_change": math.ceil(min(max(10, patience / rate), 500)),
    }


def _count_folds(given: Parameters, problem: Problem) -> int:
    """Averaging folds pays most on small data, where it also costs least."""
    if given.n_folds != "auto":
        return given.n_folds
    size = problem.sample.total_rows * max(1, problem.objective.n_outputs // 4)
    is_free = problem.validation is None and given.validation_fraction == "auto"
    if not (is_free and given.early_stopping) or size >= MOST_ROWS_FOR_FOLDS:
        return 1
    return 6 if size < 10_000 else 4


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, int):
        return random_state
    source = np.random.default_rng() if random_state is None else random_state
    return int.from_bytes(source.bytes(4))


def _hessian_unit(given: Parameters, problem: Problem) -> float:
    """Follows the scale of the weights, yet is 1 for weights that count a few repeats."""
    sample, unit = problem.sample, problem.sample.weight_scale
    if given.criterion == "newton":
        # With several targets the smallest decides, so that none is regularised out of the fit.
        rows = Leaves(sample.n_rows, sample.weight)
        unit *= min(problem.objective.loss.hessian_unit(y, rows) for y in sample.y)
    if sample.weight is not None:
        unit *= sample.typical_weight()
    return unit


def tree_limits(plan: Plan, problem: Problem, sources: NDArray[np.int32]) -> TreeLimits:
    """``sources`` holds the user's column behind each column that trees are grown on."""
    sample, objective = problem.sample, problem.objective
    return TreeLimits(
        max_leaves=plan.max_leaf_nodes,
        max_depth=plan.max_depth,
        min_rows=min(plan.min_samples_leaf, sample.total_rows),
        min_hess=plan.min_child_weight / sample.weight_scale,
        min_gain=plan.min_split_gain / sample.weight_scale,
        significance=plan.min_split_significance,
        l1=plan.l1_regularization / sample.weight_scale,
        l2=plan.l2_regularization / sample.weight_scale,
        max_step=objective.loss.max_step if plan.criterion == "newton" else math.inf,
        max_features=plan.max_features,
        insists=plan.ensemble == "forest",
        min_level_rows=min(LEAST_LEVEL_ROWS, plan.min_samples_leaf),
        histogram_bytes=HISTOGRAM_BYTES,
        directions=read_directions(
            plan.monotonic_cst,
            problem.schema,
            objective.n_outputs > 2 and problem.classes is not None,
        )[sources],
        groups=read_groups(plan.interaction_cst, problem.schema).take(sources, axis=1),
    )
