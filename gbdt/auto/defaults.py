"""The rules for each "auto". docs/parameters.md gives their results.

Every fit starts from the textbook's choices. A forest changes a few. Boosting without a number of
rounds is *tuned* instead, in layers, each of which overrides those before it:

    small tables    exact search, on a few folds
    medium tables   rounded gradients, on a sample of the rows
    large tables    bins too, a sample that shrinks with the size, and one fold
    many classes    one tree a round for all
"""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from gbdt.auto.inputs import PROBED_ROWS
from gbdt.auto.parameters import Parameters, stopping_options
from gbdt.fit.problem import Problem
from gbdt.table.table import SparseTable, StreamedTable, as_matrix

Choices: TypeAlias = dict[str, Any]
Size: TypeAlias = Literal["small", "medium", "large"]

# Where the sizes begin. Values are rows times columns, and count only in a dense table.
FEW_ROWS = 10_000  # Up to here a table is small however wide, and noise matters more than time.
MEDIUM_VALUES = 750_000  # Exact search on all rows would take more than a few seconds.
LARGE_ROWS = 150_000
LARGE_VALUES, FEWEST_LARGE_ROWS = 2_500_000, 40_000  # A wide table is large with fewer rows.
MANY_CLASSES = 8
FEWEST_PAIRED_ROWS, MOST_PAIRED_COLUMNS = 500, 300  # Unless `column_pairs` is asked for.

LEARNING_RATES: dict[Size, float] = {"small": 0.08, "medium": 0.1, "large": 0.15}
TEXTBOOK_ROUNDS, TEXTBOOK_LEAVES = 100, 31
FEWEST_LEAVES, MOST_LEAVES = 8, 255
MOST_SCORED_OUTPUTS = 10  # Target statistics and linear scores add a column for each output.

# Rounds times the learning rate: how far a fit may go, and how long it waits for an improvement.
STOPPED_DISTANCE, LARGE_DISTANCE, UNCHECKED_DISTANCE = 160, 450, 16
SHORT_PATIENCE, LONG_PATIENCE = 1.6, 2.5
ROWS_PER_CONTINUED_DISTANCE = 25  # A lucky batch of few rows must not move a good model far.
MOST_ROUNDS = 20_000

# What validation needs, and what it may cost.
FEWEST_ROWS_TO_HOLD_OUT, FEWEST_ROWS_TO_CALIBRATE = 50, 20
FEWEST_GROUPS, FEWEST_QUERIES = 4, 16  # A query gives a single, noisy score.
HELD_OUT_SHARE, LARGE_HELD_OUT_SHARE, MOST_HELD_OUT_ROWS = 0.15, 0.1, 100_000
MOST_FOLDED_ROWS = 400_000  # Times a quarter of the outputs.
MOST_FOLDED_CLASS_ROWS = 350_000  # Rows times classes.
N_TIME_FOLDS, LATEST_SHARE = 3, 0.45  # With a time column: periods, and the rows in all of them.


def choose(given: Parameters, problem: Problem, unit: float) -> Choices:
    """What to take in place of "auto". ``unit`` is the hessian of one typical row."""
    choices = _textbook(given, problem, unit)
    if given.ensemble == "forest":
        choices |= _forest(given, problem)
    elif given.n_estimators == "auto":
        choices |= _tuned(given, problem, unit)
    if isinstance(problem.dataset.table, StreamedTable):  # Exact search would hold every value.
        choices["split_search"] = "refined"
    return choices


def _textbook(given: Parameters, problem: Problem, unit: float) -> Choices:
    n_rows = problem.dataset.rows.total
    n_folds = 1 if given.n_folds == "auto" else given.n_folds
    may_hold_out = bool(given.early_stopping) and not problem.earlier
    may_calibrate = problem.validation is not None or may_hold_out
    has_quantiles = problem.objective.link == "sorted"
    return {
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
        "validation_fraction": HELD_OUT_SHARE if n_folds == 1 else _fold_share(given, n_folds),
        "n_iter_no_change": 20,
        "calibrate": has_quantiles and may_calibrate and n_rows >= FEWEST_ROWS_TO_CALIBRATE,
    }


def _textbook_leaf_rows(n_rows: int) -> int:
    return int(_clip(n_rows // 50, 1, 20))


def _forest(given: Parameters, problem: Problem) -> Choices:
    n_trees = TEXTBOOK_ROUNDS if given.n_estimators == "auto" else given.n_estimators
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


def _tuned(given: Parameters, problem: Problem, unit: float) -> Choices:
    size, n_rows = _size_of(problem), problem.dataset.rows.total
    if _can_validate(problem):
        choices = _stopping(given, problem, size) | _small_table(given, problem, unit)
        if size == "medium":
            choices |= _medium_table(problem)
        elif size == "large":
            choices |= _large_table(problem, unit)
    else:
        n_leaves = 4 if n_rows < FEWEST_ROWS_TO_HOLD_OUT else count_leaves(n_rows)
        choices = {"n_estimators": TEXTBOOK_ROUNDS}
        choices["max_leaf_nodes"] = min(n_leaves, TEXTBOOK_LEAVES)
    if _has_many_classes(given, problem):
        choices |= _many_classes(n_rows, size, unit)
    return choices


def _size_of(problem: Problem) -> Size:
    n_rows, table = problem.dataset.rows.total, problem.dataset.table
    n_values = 0 if isinstance(table, SparseTable) else n_rows * table.n_columns
    if n_rows >= LARGE_ROWS or (n_rows >= FEWEST_LARGE_ROWS and n_values >= LARGE_VALUES):
        return "large"
    return "medium" if n_rows > FEW_ROWS and n_values >= MEDIUM_VALUES else "small"


def _small_table(given: Parameters, problem: Problem, unit: float) -> Choices:
    n_rows, is_rough = problem.dataset.rows.total, problem.objective.loss.is_rough
    leaf_rows = min(20, n_rows // 20 + 1) if is_rough else round(n_rows**0.25 / 3 + 0.5)
    column_share = _clip(math.sqrt(n_rows) / 500, 0.3, 0.8)
    if problem.validation is None and problem.times is not None:
        column_share = 0.8  # Left out, a true cause is replaced by whatever drifts along with it.
    has_few_outputs = problem.objective.n_outputs <= MOST_SCORED_OUTPUTS
    # Whoever asks for stumps wants a model in which no columns interact.
    has_stumps = given.max_depth == 1 or given.max_leaf_nodes == 2
    return {
        "max_leaf_nodes": count_leaves(n_rows),
        "min_samples_leaf": leaf_rows,
        "min_split_significance": 3.0 if is_rough else 12.0,
        "l2_regularization": unit * (1 if problem.classes is None else 2),
        # Sampling trades bias for variance, which pays less the more rows there are.
        "subsample": 0.8 if n_rows <= FEW_ROWS else 1.0,
        "max_features": min(1.0, max(column_share, 3 / problem.schema.n_columns)),
        "target_statistics": has_few_outputs,
        "column_pairs": has_few_outputs
        and not (has_stumps or why_no_pairs(given, problem))
        and n_rows >= FEWEST_PAIRED_ROWS
        and problem.schema.n_encoded <= MOST_PAIRED_COLUMNS,
    }


def why_no_pairs(given: Parameters, problem: Problem) -> str:
    """What rules out the search for pair columns, if anything does."""
    reasons = {
        "a continued model keeps the columns that it has": problem.earlier,
        "a pair column would combine columns that interaction_cst parts": given.interaction_cst,
        "ranking has no pair columns": problem.objective.loss.needs_queries,
        f"it takes {FEWEST_ROWS_TO_HOLD_OUT} rows to test a pair column": (
            problem.dataset.rows.total < FEWEST_ROWS_TO_HOLD_OUT
        ),
    }
    return next((reason for reason, applies in reasons.items() if applies), "")


def count_leaves(n_rows: int) -> int:
    return round(_clip(math.sqrt(n_rows) / 3, FEWEST_LEAVES, MOST_LEAVES))


def _medium_table(problem: Problem) -> Choices:
    choices = {"gradient_precision": "low", "sampling": "gradient", "subsample": 0.4}
    if _is_mostly_continuous(problem):
        choices |= {"split_search": "refined", "max_leaf_nodes": TEXTBOOK_LEAVES}
    return choices


def _large_table(problem: Problem, unit: float) -> Choices:
    """With rows to spare, a tree needs only those that the model gets most wrong, and roughly."""
    # The values at 300,000 rows. Levels and counts act through many small cells, which take more
    # rows and more leaves.
    share, n_leaves = (0.25, 24) if _is_mostly_continuous(problem) else (0.4, 127)
    growth = problem.dataset.rows.total / 300_000
    return {
        "split_search": "refined",
        "max_bins": 255,
        "gradient_precision": "low",
        "sampling": "gradient",
        "subsample": round(_clip(share / math.sqrt(growth), 0.03, 0.5), 3),
        "max_leaf_nodes": round(min(n_leaves * growth ** (1 / 3), MOST_LEAVES)),
        "min_samples_leaf": 10,
        "l2_regularization": 10 * unit,
        "max_features": 1.0,
        "column_pairs": False,
    }


def _is_mostly_continuous(problem: Problem) -> bool:
    """Whether most columns are numbers that seldom repeat."""
    dataset = problem.dataset
    if isinstance(dataset.table, SparseTable):
        return False
    kept = dataset.rows.spread(PROBED_ROWS)
    sample = dataset.rows.take(kept).collect(as_matrix(dataset.table.take(kept)))
    n_distinct = (np.diff(np.sort(sample, axis=0), axis=0) > 0).sum(axis=0)
    n_distinct[list(problem.schema.encoded_levels)] = 0
    return bool(np.mean(n_distinct > PROBED_ROWS / 2) > 0.5)


def _has_many_classes(given: Parameters, problem: Problem) -> bool:
    return (
        problem.objective.link == "softmax"
        and problem.objective.n_outputs >= MANY_CLASSES
        and problem.dataset.rows.total >= FEWEST_ROWS_TO_HOLD_OUT
        and given.multi_strategy != "one_output_per_tree"
    )


def _many_classes(n_rows: int, size: Size, unit: float) -> Choices:
    choices: Choices = {"multi_strategy": "multi_output_tree"}
    if size == "small":
        choices["subsample"] = 1.0  # The sketch is random enough.
    if size != "large":
        choices |= {
            "l2_regularization": 0.2 * unit,  # Most classes have little hessian in any one leaf.
            "min_samples_leaf": int(_clip(n_rows // 100, 1, 8)),
            "max_leaf_nodes": round(_clip(math.sqrt(n_rows) / 2, FEWEST_LEAVES, MOST_LEAVES)),
        }
    return choices


def _can_validate(problem: Problem) -> bool:
    """A model that is continued has something to lose, so its new rounds are always checked."""
    dataset = problem.dataset
    if problem.validation is not None or problem.earlier:
        return True
    if dataset.rows.total < FEWEST_ROWS_TO_HOLD_OUT:
        return False
    fewest = FEWEST_QUERIES if problem.objective.loss.needs_queries else FEWEST_GROUPS
    return dataset.group is None or problem.units().count(dataset) >= fewest


def _stopping(given: Parameters, problem: Problem, size: Size) -> Choices:
    """How fast and how far to go, and on which rows to tell when to stop."""
    n_rows, rate = problem.dataset.rows.total, _learning_rate(given, problem, size)
    is_patient = problem.objective.loss.is_rough or n_rows > FEW_ROWS
    patience = LONG_PATIENCE if is_patient else SHORT_PATIENCE
    n_folds = _count_folds(given, problem, size)
    share = LARGE_HELD_OUT_SHARE if size == "large" else HELD_OUT_SHARE
    share = min(share, MOST_HELD_OUT_ROWS / n_rows) if n_folds == 1 else _fold_share(given, n_folds)
    choices = {
        "early_stopping": True,
        "learning_rate": rate,
        "n_estimators": math.ceil(min(_distance(given, problem, size) / rate, MOST_ROUNDS)),
        "n_iter_no_change": math.ceil(_clip(patience / rate, 10, 500)),
        "n_folds": n_folds,
        "validation_fraction": share,
    }
    if size != "large" and _refits_one_fold(given, problem):
        choices["refit"] = True
    return choices


def _learning_rate(given: Parameters, problem: Problem, size: Size) -> float:
    if given.learning_rate != "auto":
        return given.learning_rate
    if _has_many_classes(given, problem):
        return 0.15 if problem.dataset.rows.total > FEW_ROWS else 0.1
    return LEARNING_RATES[size]


def _distance(given: Parameters, problem: Problem, size: Size) -> float:
    distance = STOPPED_DISTANCE if given.early_stopping else UNCHECKED_DISTANCE
    if problem.earlier and problem.validation is None:
        return min(distance, problem.dataset.rows.total / ROWS_PER_CONTINUED_DISTANCE)
    if size == "large" and given.early_stopping and not problem.earlier:
        return LARGE_DISTANCE
    return distance


def _count_folds(given: Parameters, problem: Problem, size: Size) -> int:
    """Averaging folds pays most on small data, where it also costs least."""
    if given.n_folds != "auto":
        return given.n_folds
    work = problem.dataset.rows.total * max(1, problem.objective.n_outputs // 4)
    is_free = problem.validation is None and given.validation_fraction == "auto"
    if not (is_free and given.early_stopping) or work >= MOST_FOLDED_ROWS or size == "large":
        return 1
    if _refits_one_fold(given, problem) and given.refit:
        return 1
    if given.time_column is not None:
        return N_TIME_FOLDS if given.refit else 1
    return min(6 if work < FEW_ROWS else 4, problem.units().count(problem.dataset))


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


def _fold_share(given: Parameters, n_folds: int) -> float:
    """The share of the rows that each of several folds holds out."""
    return (1 if given.time_column is None else LATEST_SHARE) / n_folds


def _clip(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)
