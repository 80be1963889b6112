"""Decide what each "auto" becomes, from the data's size and the other parameters."""

import math
from collections.abc import Mapping
from dataclasses import fields
from types import SimpleNamespace
from typing import Any

import numpy as np

from gbdt.data.table import SparseTable, StreamedTable, as_matrix
from gbdt.learner.leaves import Leaves
from gbdt.model.model import Model
from gbdt.runtime.context import Context
from gbdt.training.class_weights import with_text_keys
from gbdt.training.parameters import Parameters, describe
from gbdt.training.problem import PROBED_ROWS, Problem

# Sizes, in rows, at which the rules change. docs/parameters.md gives the results.
FEWEST_ROWS_TO_HOLD_OUT = 50
FEWEST_GROUPS, FEWEST_QUERIES = 4, 16  # Likewise. A query gives a single, noisy score.
FEWEST_ROWS_TO_CALIBRATE = 20
SMALL_ROWS = 10_000
MEDIUM_VALUES = 750_000
LARGE_ROWS = 150_000
LARGE_VALUES, FEWEST_LARGE_ROWS = 2_500_000, 40_000  # A wide table is large with fewer rows.
MOST_FOLDED_ROWS = 400_000  # Times a quarter of the outputs.
MOST_FOLDED_CLASS_ROWS = 350_000  # Rows times classes.
MOST_HELD_OUT_ROWS = 100_000

N_TIME_FOLDS, LATEST_SHARE = 3, 0.45  # With a time column: periods, and the rows in all of them.
MOST_SCORED_OUTPUTS = 10  # Target statistics add a column for each output.
FEWEST_CLASSES_IN_ONE_TREE = 8
MOST_ROUNDS = 20_000
# Rounds times the learning rate: how far a fit may go, and how long it waits for an improvement.
STOPPED_DISTANCE, LARGE_DISTANCE, UNCHECKED_DISTANCE = 160, 450, 16
ROWS_PER_CONTINUED_DISTANCE = 25  # A lucky batch of few rows must not move a good model far.
SHORT_PATIENCE, LONG_PATIENCE = 1.6, 2.5


class Plan(SimpleNamespace):
    """The `Parameters`, with a value in place of each "auto"."""


def resolve(given: Parameters, problem: Problem, context: Context) -> Plan:
    unit = _hessian_unit(given, problem, context)
    choices = _textbook_choices(given, problem, unit)
    if given.ensemble == "forest":
        choices |= _forest_choices(given, problem)
    elif given.n_estimators == "auto":
        choices |= _tuned_choices(given, problem, unit)
        if _has_many_classes(given, problem):
            choices |= _many_class_choices(given, problem, unit)
    if isinstance(problem.dataset.table, StreamedTable):  # Exact search would hold every value.
        choices["split_search"] = "refined"
    values = {field.name: getattr(given, field.name) for field in fields(given)}
    values |= {name: value for name, value in choices.items() if values[name] == "auto"}
    if values["refit"] == "auto":
        is_timed = given.time_column is not None and problem.validation is None
        values["refit"] = is_timed and bool(values["early_stopping"])
    if problem.objective.n_outputs == 1:
        values["multi_strategy"] = "one_output_per_tree"
    plan = Plan(**values | {"random_state": draw_seed(given.random_state)})
    _check_against_data(given, plan, problem)
    return plan


def report(plan: Plan, problem: Problem) -> dict[str, Any]:
    """A model's ``parameters``, which replay its fit. Those without effect stay "auto"."""
    holds_out = problem.validation is None and (plan.early_stopping or plan.calibrate)
    has_effect = {
        "max_bins": plan.split_search != "exact",
        "learning_rate": plan.ensemble == "boosting",
        "n_iter_no_change": plan.early_stopping,
        "validation_fraction": holds_out,
    }
    values = {name: v if has_effect.get(name, True) else "auto" for name, v in vars(plan).items()}
    for name in ("monotonic_cst", "column_kinds"):
        if isinstance(by_column := values[name], Mapping):  # JSON has only text for keys.
            labels = map(problem.schema.label, problem.schema.positions(by_column, name))
            values[name] = dict(zip(labels, by_column.values(), strict=True))
    if isinstance(plan.class_weight, Mapping):
        values["class_weight"] = with_text_keys(plan.class_weight, problem.classes)
    return {name: describe(value) for name, value in values.items()}


def _check_against_data(given: Parameters, plan: Plan, problem: Problem) -> None:
    for name in ("n_folds", "validation_fraction"):
        if problem.validation is not None and getattr(given, name) not in ("auto", 1):
            raise ValueError(f"{name} has no effect with an eval_set. Remove one of them.")
    if plan.n_folds * plan.validation_fraction > 1 + 1e-9:
        raise ValueError(
            f"{plan.n_folds} folds cannot each hold out a different {plan.validation_fraction} of "
            "the rows. Lower n_folds or validation_fraction."
        )
    is_quantile = problem.objective.loss.predicts_quantile and len(problem.dataset.y) == 1
    if plan.calibrate and not is_quantile:
        raise ValueError("calibrate=True needs loss='quantile' and a single target.")
    if plan.calibrate and problem.earlier and problem.validation is None:
        raise ValueError(
            "calibrate=True needs rows that the init model has not seen. Pass them as eval_set."
        )


def _textbook_choices(given: Parameters, problem: Problem, unit: float) -> dict[str, Any]:
    n_rows = problem.dataset.rows.total
    n_folds = 1 if given.n_folds == "auto" else given.n_folds
    may_hold_out = bool(given.early_stopping) and not isinstance(given.init, Model)
    may_calibrate = problem.validation is not None or may_hold_out
    return {
        "learning_rate": 0.1,
        "multi_strategy": "one_output_per_tree",
        "split_search": "exact" if given.max_bins == "auto" else "refined",
        "gradient_precision": "full",
        "max_bins": round(_clip(math.sqrt(n_rows) / 4, 64, 255)),
        "max_leaf_nodes": 31,
        "min_samples_leaf": _textbook_leaf_rows(n_rows),
        "min_child_weight": 1e-3 * unit,
        "l2_regularization": unit,
        "min_split_significance": 0.0,
        "target_statistics": False,
        "column_pairs": False,
        "n_folds": 1,
        "subsample": 1.0,
        "sampling": "uniform",
        "max_features": 1.0,
        "early_stopping": given.n_iter_no_change != "auto"
        or given.refit not in ("auto", False)
        or given.n_folds not in ("auto", 1)
        or (given.validation_fraction != "auto" and given.calibrate is not True),
        "validation_fraction": 0.15 if n_folds == 1 else _share_of_all_folds(given) / n_folds,
        "n_iter_no_change": 20,
        "calibrate": problem.objective.link == "sorted"
        and may_calibrate
        and n_rows >= FEWEST_ROWS_TO_CALIBRATE,
    }


def _textbook_leaf_rows(n_rows: int) -> int:
    return int(_clip(n_rows // 50, 1, 20))


def _forest_choices(given: Parameters, problem: Problem) -> dict[str, Any]:
    n_trees = 100 if given.n_estimators == "auto" else given.n_estimators
    is_quantile = problem.objective.loss.predicts_quantile
    return {
        "n_estimators": n_trees,
        "learning_rate": 1 / n_trees,
        "max_leaf_nodes": None,
        "min_samples_leaf": _textbook_leaf_rows(problem.dataset.rows.total) if is_quantile else 1,
        "min_child_weight": 0.0,
        "l2_regularization": 0.0,
        "max_features": 0.5 if problem.classes is None else problem.schema.n_columns**-0.5,
    }


def _tuned_choices(given: Parameters, problem: Problem, unit: float) -> dict[str, Any]:
    dataset, is_rough = problem.dataset, problem.objective.loss.is_rough
    n_rows = dataset.rows.total
    n_leaves = round(_clip(math.sqrt(n_rows) / 3, 8, 255))
    # A model that is continued has something to lose, so its new rounds are always checked.
    if problem.validation is None and not problem.earlier:
        if n_rows < FEWEST_ROWS_TO_HOLD_OUT:
            return {"n_estimators": 100, "max_leaf_nodes": 4}
        fewest = FEWEST_QUERIES if problem.objective.loss.needs_queries else FEWEST_GROUPS
        if dataset.group is not None and problem.units().count(dataset) < fewest:
            return {"n_estimators": 100, "max_leaf_nodes": min(n_leaves, 31)}
    rate = 0.15 if _is_large(problem) else 0.1 if _is_medium(problem) else 0.08
    if _has_many_classes(given, problem):
        rate = 0.15 if n_rows > SMALL_ROWS else 0.1
    rate = rate if given.learning_rate == "auto" else given.learning_rate
    distance: float = STOPPED_DISTANCE if given.early_stopping else UNCHECKED_DISTANCE
    if problem.earlier and problem.validation is None:
        distance = min(distance, n_rows / ROWS_PER_CONTINUED_DISTANCE)
    patience = LONG_PATIENCE if is_rough or n_rows > SMALL_ROWS else SHORT_PATIENCE
    leaf_rows = min(20, n_rows // 20 + 1) if is_rough else round(n_rows**0.25 / 3 + 0.5)
    column_share = _clip(math.sqrt(n_rows) / 500, 0.3, 0.8)
    if problem.validation is None and problem.units().are_runs:
        column_share = 0.8  # Left out, a true cause is replaced by whatever drifts along with it.
    n_folds = _count_folds(given, problem)
    share = min(0.15, MOST_HELD_OUT_ROWS / n_rows)
    choices = {
        "n_estimators": math.ceil(min(distance / rate, MOST_ROUNDS)),
        "learning_rate": rate,
        "max_leaf_nodes": n_leaves,
        "min_samples_leaf": leaf_rows,
        "min_split_significance": 3.0 if is_rough else 12.0,
        "l2_regularization": unit * (1 if problem.classes is None else 2),
        # Sampling trades bias for variance, which pays less the more rows there are.
        "subsample": 0.8 if n_rows <= SMALL_ROWS else 1.0,
        "max_features": min(1.0, max(column_share, 3 / problem.schema.n_columns)),
        "target_statistics": problem.objective.n_outputs <= MOST_SCORED_OUTPUTS,
        "column_pairs": _pairs_may_pay(given, problem),
        "early_stopping": True,
        "n_folds": n_folds,
        "validation_fraction": share if n_folds == 1 else _share_of_all_folds(given) / n_folds,
        "n_iter_no_change": math.ceil(_clip(patience / rate, 10, 500)),
    }
    if _is_large(problem):
        return choices | _large_choices(given, problem, unit, rate)
    return choices | _medium_choices(problem) if _is_medium(problem) else choices


def _is_medium(problem: Problem) -> bool:
    """Whether exact search on all rows would take more than a few seconds."""
    n_rows, table = problem.dataset.rows.total, problem.dataset.table
    is_dense = not isinstance(table, SparseTable)
    return is_dense and n_rows > SMALL_ROWS and n_rows * table.n_columns >= MEDIUM_VALUES


def _medium_choices(problem: Problem) -> dict[str, Any]:
    choices = {"gradient_precision": "low", "sampling": "gradient", "subsample": 0.4}
    if _share_of_continuous_columns(problem) > 0.5:
        choices |= {"split_search": "refined", "max_leaf_nodes": 31}
    return choices


def _has_many_classes(given: Parameters, problem: Problem) -> bool:
    """Whether one tree a round should serve them all."""
    return (
        problem.objective.link == "softmax"
        and problem.objective.n_outputs >= FEWEST_CLASSES_IN_ONE_TREE
        and problem.dataset.rows.total >= FEWEST_ROWS_TO_HOLD_OUT
        and given.multi_strategy != "one_output_per_tree"
    )


def _refits_one_fold(given: Parameters, problem: Problem) -> bool:
    """Folds of many classes take many seconds, and a refit on all rows is nearly as good."""
    return (
        _has_many_classes(given, problem)
        and problem.dataset.rows.total * problem.objective.n_outputs >= MOST_FOLDED_CLASS_ROWS
        and given.n_folds == "auto"
        and bool(given.early_stopping)
        and problem.validation is None
        and not problem.earlier
    )


def _many_class_choices(given: Parameters, problem: Problem, unit: float) -> dict[str, Any]:
    n_rows = problem.dataset.rows.total
    choices: dict[str, Any] = {"multi_strategy": "multi_output_tree"}
    if _is_large(problem):
        return choices
    if _refits_one_fold(given, problem):
        choices["refit"] = True
    return {
        **choices,
        **({} if _is_medium(problem) else {"subsample": 1.0}),  # The sketch is random enough.
        "l2_regularization": 0.2 * unit,  # Most classes have little hessian in any one leaf.
        "min_samples_leaf": int(_clip(n_rows // 100, 1, 8)),
        "max_leaf_nodes": round(_clip(math.sqrt(n_rows) / 2, 8, 255)),
    }


def _pairs_may_pay(given: Parameters, problem: Problem) -> bool:
    """Whoever asks for stumps wants a model in which no columns interact."""
    has_stumps = given.max_depth == 1 or given.max_leaf_nodes == 2
    return problem.objective.n_outputs <= MOST_SCORED_OUTPUTS and not (
        has_stumps or _is_large(problem)
    )


def _is_large(problem: Problem) -> bool:
    n_rows, table = problem.dataset.rows.total, problem.dataset.table
    n_columns = 1 if isinstance(table, SparseTable) else table.n_columns
    return n_rows >= min(LARGE_ROWS, max(FEWEST_LARGE_ROWS, LARGE_VALUES / n_columns))


def _large_choices(given: Parameters, problem: Problem, unit: float, rate: float) -> dict[str, Any]:
    """With rows to spare, a tree needs only those that the model gets most wrong, and roughly."""
    size = problem.dataset.rows.total / 300_000
    # Levels and counts act through many small cells, which take more leaves and more rows.
    is_smooth = _share_of_continuous_columns(problem) > 0.5
    choices = {
        "split_search": "refined",
        "max_bins": 255,
        "gradient_precision": "low",
        "sampling": "gradient",
        "subsample": round(_clip((0.25 if is_smooth else 0.4) / math.sqrt(size), 0.03, 0.5), 3),
        "max_leaf_nodes": round(min((24 if is_smooth else 127) * size ** (1 / 3), 255)),
        "min_samples_leaf": 10,
        "l2_regularization": 10 * unit,
        "max_features": 1.0,
        "n_iter_no_change": math.ceil(_clip(LONG_PATIENCE / rate, 10, 500)),
    }
    if given.early_stopping and not problem.earlier:
        choices["n_estimators"] = math.ceil(min(LARGE_DISTANCE / rate, MOST_ROUNDS))
    if given.n_folds in ("auto", 1):
        choices["validation_fraction"] = min(0.1, MOST_HELD_OUT_ROWS / problem.dataset.rows.total)
    return choices


def _share_of_continuous_columns(problem: Problem) -> float:
    dataset = problem.dataset
    if isinstance(dataset.table, SparseTable):
        return 0
    kept = dataset.rows.spread(PROBED_ROWS)
    sample = dataset.rows.take(kept).collect(as_matrix(dataset.table.take(kept)))
    n_distinct = (np.diff(np.sort(sample, axis=0), axis=0) > 0).sum(axis=0)
    n_distinct[list(problem.schema.encoded_levels)] = 0
    return float(np.mean(n_distinct > PROBED_ROWS / 2))


def _count_folds(given: Parameters, problem: Problem) -> int:
    """Averaging folds pays most on small data, where it also costs least."""
    if given.n_folds != "auto":
        return given.n_folds
    size = problem.dataset.rows.total * max(1, problem.objective.n_outputs // 4)
    is_free = problem.validation is None and given.validation_fraction == "auto"
    if not (is_free and given.early_stopping) or size >= MOST_FOLDED_ROWS or _is_large(problem):
        return 1
    if _refits_one_fold(given, problem) and given.refit:
        return 1
    if given.time_column is not None:
        return N_TIME_FOLDS if given.refit else 1
    return min(6 if size < SMALL_ROWS else 4, problem.units().count(problem.dataset))


def _share_of_all_folds(given: Parameters) -> float:
    return 1 if given.time_column is None else LATEST_SHARE


def _clip(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, int):
        return random_state
    source = np.random.default_rng() if random_state is None else random_state
    return int.from_bytes(source.bytes(4))


def _hessian_unit(given: Parameters, problem: Problem, context: Context) -> float:
    """Follows the scale of the weights, yet is 1 for weights that count a few repeats."""
    dataset, objective, unit = problem.dataset, problem.objective, problem.dataset.weight_scale
    if given.criterion == "newton":
        # With several targets the smallest decides, so that none is regularised out of the fit.
        rows = Leaves(dataset.n_rows, dataset.weight, context)
        unit *= min(objective.loss.hessian_unit(y, rows) for y in objective.targets(dataset))
    return unit * dataset.typical_weight()
