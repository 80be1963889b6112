"""What each "auto" becomes.

Every fit starts from the textbook's choices, of which a forest changes a few. Boosting that stops
early is *tuned* instead. Its trees follow how much the rows can tell, and the work that goes into
them follows the `budget`. Both change gradually with the size of the table.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from gbdt.auto.parameters import Parameters, is_tuned, stopping_options
from gbdt.fit.copies import count_nonzero
from gbdt.fit.problem import Problem
from gbdt.fit.units import TINY
from gbdt.review.profile import PROBED_ROWS
from gbdt.table.table import StreamedTable, as_matrix

Choices: TypeAlias = dict[str, Any]

TEXTBOOK_ROUNDS, TEXTBOOK_LEAVES = 100, 31
AMPLE_WORK = 250_000  # Values that one round may visit before the budget begins to shrink.
ROW_WORK = 8  # What a row costs a round besides its values, in values.
RATE, ADDITIVE_RATE, FOLDS = 0.08, 0.2, 6  # At a budget of 1.
DISTANCE = 160  # Rounds times the learning rate that a fit may go, at a budget of 1.
PRICE = 3e-4  # The share of the loss that a further fold's round must save, at a rate of 1.
FEWEST_UNITS = 4  # Of groups, to hold some out. Rows are weaker evidence, and queries weaker yet.
HELD_OUT_SHARE = 0.15  # By a single fold.
N_TIME_FOLDS = 3
MANY_CLASSES = 8  # From here on, one tree for all is as good as one for each.


def choose(given: Parameters, problem: Problem, unit: float) -> Choices:
    """What to take in place of "auto". ``unit`` is the hessian of one typical row."""
    choices = _textbook(given, problem, unit)
    if given.ensemble == "forest":
        choices |= _forest(given, problem)
    elif is_tuned(given):
        choices |= _tuned(given, problem, unit)
    if given.ensemble == "additive":
        choices |= _additive(given, problem, unit, choices)
    if isinstance(problem.dataset.table, StreamedTable):  # Exact search would hold every value.
        choices["split_search"] = "refined"
    return choices


def _textbook(given: Parameters, problem: Problem, unit: float) -> Choices:
    n_rows = problem.dataset.rows.total
    may_hold_out = bool(given.early_stopping) and not problem.earlier
    may_calibrate = problem.validation is not None or may_hold_out
    return {
        "budget": 1.0,
        "n_estimators": TEXTBOOK_ROUNDS,
        "learning_rate": 0.1,
        "multi_strategy": "one_output_per_tree",
        "split_search": "exact" if given.max_bins == "auto" else "refined",
        "gradient_precision": "full",
        "max_bins": round(_clip(math.sqrt(n_rows) / 4, 64, 255)),
        "max_leaf_nodes": TEXTBOOK_LEAVES,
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
        "early_stopping": bool(stopping_options(given)),
        "validation_fraction": _fold_share(given, 1 if given.n_folds == "auto" else given.n_folds),
        "n_iter_no_change": 20,
        "calibrate": problem.objective.link == "sorted" and may_calibrate and n_rows >= 20,
    }


def _textbook_leaf_rows(n_rows: int) -> int:
    return int(_clip(n_rows // 50, 1, 20))


def _forest(given: Parameters, problem: Problem) -> Choices:
    is_quantile = problem.objective.loss.predicts_quantile
    n_rounds = TEXTBOOK_ROUNDS if given.n_estimators == "auto" else given.n_estimators
    return {
        "learning_rate": 1 / n_rounds,
        "max_leaf_nodes": None,
        "min_samples_leaf": _textbook_leaf_rows(problem.dataset.rows.total) if is_quantile else 1,
        "min_child_weight": 0.0,
        "l2_regularization": 0.0,
        "max_features": 0.5 if problem.classes is None else problem.schema.n_columns**-0.5,
    }


def _additive(given: Parameters, problem: Problem, unit: float, tuned: Choices) -> Choices:
    """Small trees cannot fit much noise, so they need neither samples nor a bar to their gains."""
    choices: Choices = {
        "learning_rate": ADDITIVE_RATE,
        "split_search": "histogram",
        "max_bins": 255,
        "max_leaf_nodes": round(_clip(math.sqrt(problem.dataset.rows.total) / 10, 7, 31)),
        "min_split_significance": 0.0,
        "multi_strategy": "one_output_per_tree",
        "subsample": 1.0,
        "sampling": "uniform",
        "gradient_precision": "full",
        "max_features": 1.0,
        "l2_regularization": unit * (1 if problem.classes is None else 2),
        "trend": False,
    }
    if not is_tuned(given) or not _can_validate(problem) or problem.dataset.rows.total < TINY:
        return choices
    budget = max(tuned["budget"], 0.5 * min(given.effort, 1))  # Bands need a few folds.
    stopping = _stopping(given, problem, budget, ADDITIVE_RATE)
    stopping["n_iter_no_change"] *= 2
    stopping["n_estimators"] *= 2 if given.early_stopping else 1
    return choices | stopping | {"budget": budget}


def _tuned(given: Parameters, problem: Problem, unit: float) -> Choices:
    objective, n_rows = problem.objective, problem.dataset.rows.total
    has_vectors = objective.link == "softmax" and objective.n_outputs >= MANY_CLASSES
    has_vectors &= given.multi_strategy != "one_output_per_tree" and given.ensemble == "boosting"
    if not _can_validate(problem):
        n_leaves = 4 if n_rows < TINY else min(count_leaves(problem), TEXTBOOK_LEAVES)
        return {"max_leaf_nodes": round(n_leaves)}
    if n_rows < TINY and not (problem.earlier or problem.validation):
        # No row can be spared, not even from one fold or one tree.
        return _stopping(given, problem, 1) | {
            "max_leaf_nodes": 4,
            "refit": bool(given.early_stopping),
        }
    n_values, continuous_share, rare_share = _probe(problem)
    # A tree for all outputs searches once, but still passes over the rows for each.
    n_trees, n_passes = (1, objective.n_outputs / 4) if has_vectors else (objective.n_outputs, 1)
    work = n_rows * math.sqrt(n_trees) * (n_values + ROW_WORK * n_passes)
    thrift = min(1, math.sqrt(AMPLE_WORK / work))
    budget = given.effort * thrift
    choices = _trees(given, problem, unit, has_vectors)
    # Continuous columns make large trees dear, and need them less than levels and counts do.
    # Rare columns leave so few rows to a branch that further splits fit noise.
    n_leaves = choices["max_leaf_nodes"] * thrift ** (0.9 * continuous_share + 1.5 * rare_share)
    choices |= {"budget": budget, "max_leaf_nodes": round(_clip(n_leaves, 6, 255))}
    if (share := 120 * math.sqrt(given.effort / n_rows)) < 0.7 and budget < 1:
        # With rows to spare, a tree needs only those that the model gets most wrong, and roughly.
        share = max(share * (1.6 - 0.6 * continuous_share), 0.03)
        choices |= {"sampling": "gradient", "gradient_precision": "low"}
        choices |= {"subsample": round(min(share, 0.7), 3)}
        choices["l2_regularization"] /= choices["subsample"]
    if budget < 0.5 * continuous_share or budget < 0.25:
        choices |= {"split_search": "refined", "max_bins": round(_clip(n_rows**0.5, 64, 255))}
    choices |= _stopping(given, problem, budget)
    is_open = (
        given.n_folds == given.refit == "auto" and problem.times is None and not problem.earlier
    )
    if has_vectors and is_open and 1 < choices["n_folds"] < FOLDS:
        # A class has few rows, so one model of them all beats the mean of a few folds.
        choices |= {"n_folds": 1, "validation_fraction": HELD_OUT_SHARE, "refit": True}
    return choices


def _trees(given: Parameters, problem: Problem, unit: float, has_vectors: bool) -> Choices:
    """What suits these rows, whatever the budget."""
    n_rows, is_rough = problem.dataset.rows.total, problem.objective.loss.is_rough
    # Whoever asks for stumps wants a model in which no columns interact.
    has_stumps = given.max_depth == 1 or given.max_leaf_nodes == 2
    leaf_rows = min(20, n_rows // 20 + 1) if is_rough else round(n_rows**0.25 / 3 + 0.5)
    choices = {
        "max_leaf_nodes": count_leaves(problem),
        "min_samples_leaf": leaf_rows,
        "min_split_significance": 3.0 if is_rough else 12.0,
        "l2_regularization": unit * (1 if problem.classes is None else 2),
        # Sampling trades bias for variance, which pays less the more rows there are.
        "subsample": round(_clip(0.8 + (n_rows - 10_000) / 50_000, 0.8, 1), 1),
        "max_features": _clip(max(math.sqrt(n_rows) / 390, 3 / problem.schema.n_columns), 0.3, 1),
        "target_statistics": True,
        "column_pairs": given.effort >= 0.5 and not (has_stumps or why_no_pairs(given, problem)),
    }
    if has_vectors:  # The sketch is random enough, and a class has little hessian in any one leaf.
        choices |= {"multi_strategy": "multi_output_tree", "subsample": 1.0}
        choices |= {"l2_regularization": 0.2 * unit, "max_leaf_nodes": 1.5 * count_leaves(problem)}
        choices["min_samples_leaf"] = int(_clip(n_rows // 100, 1, 8))
    return choices


def count_leaves(problem: Problem) -> float:
    """Rows of a class that nearly all rows have tell little, so they count for less."""
    dataset, n_rows = problem.dataset, float(problem.dataset.rows.total)
    if problem.classes is not None:
        counts = np.bincount(dataset.y[0].astype(np.intp), minlength=len(problem.classes))
        shares = dataset.rows.communicator.sum(counts) / n_rows
        n_rows *= min(1, 2 * (1 - np.square(shares).sum()))
    return max(math.sqrt(n_rows) / 3, 8)


def why_no_pairs(given: Parameters, problem: Problem) -> str:
    """What rules out the search for pair columns, if anything does."""
    reasons = {
        "a continued model keeps the columns that it has": problem.earlier,
        "an additive model has tables instead, see n_interactions": given.ensemble == "additive",
        "a pair column would combine columns that interaction_cst parts": given.interaction_cst,
        "ranking has no pair columns": problem.objective.loss.needs_queries,
        f"it takes {TINY} rows to test a pair column": problem.dataset.rows.total < TINY,
    }
    return next((reason for reason, applies in reasons.items() if applies), "")


def _probe(problem: Problem) -> tuple[float, float, float]:
    """The values in a row that are not 0. Of those, the share that seldom repeat, and the share
    in columns that are nearly all 0."""
    dataset = problem.dataset
    kept = dataset.rows.spread(PROBED_ROWS)
    rows, table = dataset.rows.take(kept), dataset.table.take(kept)
    counts = rows.communicator.sum(count_nonzero(table))
    filled = np.setdiff1d(np.flatnonzero(counts > rows.total / 2), [*problem.schema.encoded_levels])
    ascending = np.sort(rows.collect(as_matrix(table.select(filled))), axis=0)
    n_distinct = (ascending[1:] > ascending[:-1]).sum(axis=0)
    n_values = max(float(counts.sum()) / rows.total, 1)
    n_continuous = int(np.count_nonzero(n_distinct > rows.total / 2))
    n_rare = float(counts[counts < rows.total / 50].sum()) / rows.total
    return n_values, min(n_continuous / n_values, 1), n_rare / n_values


def _can_validate(problem: Problem) -> bool:
    """A model that is continued has something to lose, so its new rounds are always checked."""
    dataset = problem.dataset
    if problem.validation is not None or problem.earlier:
        return True
    weakness = 4 if problem.objective.loss.needs_queries else 2 if dataset.group is None else 1
    return problem.units().count(dataset) >= FEWEST_UNITS * weakness


def _stopping(given: Parameters, problem: Problem, budget: float, usual: float = RATE) -> Choices:
    """How fast and how far to go, and on which rows to tell when to stop."""
    n_rows, rate = problem.dataset.rows.total, given.learning_rate
    if rate == "auto":
        rate = round(min(usual * budget ** (-0.4 if budget < 1 else -0.2), 2 * usual), 3)
    distance = DISTANCE * max(1, n_rows / 100_000) ** 0.5 if given.early_stopping else DISTANCE / 10
    if problem.earlier and problem.validation is None:
        # A lucky batch of few rows must not move a good model far.
        distance = min(distance, n_rows / 32)
    patience = 2.5 if problem.objective.loss.is_rough else _clip(n_rows**0.5 / 60, 1.6, 2.5)
    n_folds = _count_folds(given, problem, budget)
    # Beyond some thousands, more held-out rows add little to what they can tell.
    most_held = round(55 / math.sqrt(n_rows), 4) if given.n_folds == "auto" else 1
    return {
        "early_stopping": True,
        "learning_rate": rate,
        "n_estimators": math.ceil(min(distance / rate, 20_000)),
        "n_iter_no_change": math.ceil(_clip(patience / rate, 10, 500)),
        "n_folds": n_folds,
        "validation_fraction": min(_fold_share(given, n_folds), most_held),
    }


def round_price(chosen: Choices, problem: Problem) -> float:
    """Further folds make each round dearer, unless the table is so small that none is dear."""
    size = min(problem.dataset.rows.total / 15_000, 1)
    steps = (chosen["n_folds"] - 1) * chosen["learning_rate"] * chosen["early_stopping"]
    steps /= 10 if chosen["ensemble"] == "additive" else 1  # Its rounds are many, and cheap.
    return float(PRICE * size * steps / chosen["effort"])


def count_folds(budget: float) -> int:
    """Averaging folds pays most on small data, where it also costs least."""
    return max(1, round(FOLDS * budget ** (1 if budget < 1 else 0.12)))


def _count_folds(given: Parameters, problem: Problem, budget: float) -> int:
    if given.n_folds != "auto":
        return given.n_folds
    if problem.validation or given.validation_fraction != "auto" or not given.early_stopping:
        return 1
    if given.time_column is not None:
        return min(N_TIME_FOLDS, count_folds(budget)) if given.refit else 1
    return min(count_folds(budget), problem.units().count(problem.dataset))


def _fold_share(given: Parameters, n_folds: int) -> float:
    """The share of the rows that each fold holds out."""
    if given.time_column is not None or n_folds == 1:
        return min(HELD_OUT_SHARE, N_TIME_FOLDS * HELD_OUT_SHARE / n_folds)
    return 1 / n_folds if given.n_folds != "auto" else min(1 / n_folds, 1 / FOLDS)


def _clip(value: float, least: float, most: float) -> float:
    return float(min(max(value, least), most))
