"""Give a problem its text scores: out of fold in the training table, and saved in the schema."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gbdt.auto.parameters import Parameters
from gbdt.auto.plan import resolve
from gbdt.dataset.dataset import Dataset
from gbdt.fit.learned.text import N_FOLDS, FittedText, fit_text_scores
from gbdt.fit.monitor import Stopwatch
from gbdt.fit.problem import Problem
from gbdt.fit.trainer import Trainer
from gbdt.runtime.arrays import Doubles, Floats
from gbdt.runtime.context import Context
from gbdt.runtime.rows import Rows
from gbdt.table.levels import object_array
from gbdt.table.table import DenseTable

MOST_PILOTED_OUTPUTS = 8  # A pilot doubles the number of scores.
ALIKE = 0.93  # Columns with this correlation tell much the same.


def with_text_scores(problem: Problem, seed: int, context: Context) -> Problem:
    dataset, rows = problem.dataset, problem.dataset.rows
    grad, hess = _targets(problem, seed, context)
    fold = rows.own(problem.units().deal(dataset, 1 / N_FOLDS, seed, problem.classes is not None))
    for source, texts in dataset.documents.items():
        documents = object_array([*texts.levels, None])[texts.codes]
        # The sample must not follow the folds' draws.
        own_seed, threads = seed % 2**63 + 2, context.threads
        if fitted := fit_text_scores(source, documents, grad, hess, fold, rows, threads, own_seed):
            problem = _add(problem, fitted)
    return problem


def _targets(problem: Problem, seed: int, context: Context) -> tuple[Doubles, Doubles]:
    """The weighted derivatives at the baseline, and after a pilot model of the other columns.

    The first give all that text tells. The second give what it adds, which strong columns would
    otherwise drown.
    """
    dataset = problem.dataset
    schema, table = problem.schema.without_derived(dataset.documents, dataset.table)
    dataset = replace(dataset, table=table)
    problem = replace(problem, schema=schema, dataset=dataset, validation=None, earlier=None)
    given = Parameters(
        n_estimators=30,
        learning_rate=0.3,
        max_leaf_nodes=8,
        split_search="histogram",  # Left to "auto", it would differ for a streamed table.
        random_state=seed,
        verbose=False,
    )
    pilot = Trainer(problem, None, resolve(given, problem, context), context)
    start = problem.starting_raw(dataset, pilot.baseline, context.threads.size)
    grad, hess = problem.derivatives(dataset.weight, start, context)
    if len(grad) <= MOST_PILOTED_OUTPUTS:
        pilot.run((), Stopwatch())
        left = problem.derivatives(dataset.weight, pilot.fold_models[0].booster.raw, context)
        is_new = [
            _regress(*pair, dataset.rows)[0] < ALIKE for pair in zip(grad, left[0], strict=True)
        ]
        grad, hess = np.vstack([grad, left[0][is_new]]), np.vstack([hess, left[1][is_new]])
    weight = 1 if dataset.weight is None else dataset.weight
    return grad * weight, np.maximum(hess, 0) * weight


def _add(problem: Problem, fitted: FittedText) -> Problem:
    dataset, validation = problem.dataset, problem.validation
    function, is_new = fitted.function, np.ones(len(fitted.out_of_fold), bool)
    if problem.earlier:
        dataset, is_new = _stand_in(problem, fitted)
        if not is_new.any():
            return replace(problem, dataset=dataset)
    is_new[0] = True  # Every function has the length.
    function = function.narrowed(is_new)
    if validation:
        added = function.compute(validation.documents[function.source], np.empty(0))
        validation = validation.widened(added)
    dataset = dataset.widened(list(fitted.out_of_fold[is_new]))
    schema = problem.schema.with_derived([function])
    return replace(problem, schema=schema, dataset=dataset, validation=validation)


def _stand_in(problem: Problem, fitted: FittedText) -> tuple[Dataset, NDArray[np.bool_]]:
    """Return the data set for a continued fit, and which fitted columns the earlier model lacks.

    An earlier score is too good on rows that it was fitted on. It then resembles a score fitted
    on them now, whose out-of-fold values take its place.
    """
    dataset, schema, source = problem.dataset, problem.schema, fitted.function.source
    columns = [dataset.table.column(j) for j in range(schema.n_encoded)]
    in_sample = fitted.function.compute(dataset.documents[source], columns[source])
    is_new = np.ones(len(in_sample), bool)
    for j in np.flatnonzero(schema.sources == source)[1:]:
        lines = [_regress(values, columns[j], dataset.rows) for values in in_sample]
        k = int(np.argmax([correlation for correlation, _, _ in lines]))
        correlation, slope, intercept = lines[k]
        if correlation >= ALIKE:
            columns[j], is_new[k] = slope * fitted.out_of_fold[k] + intercept, False
    return replace(dataset, table=DenseTable(columns, dataset.n_rows)), is_new


def _regress(x: Floats, y: Floats, rows: Rows) -> tuple[float, float, float]:
    """The correlation of ``x`` and ``y``, and the slope and intercept of ``y`` on ``x``."""
    x, y = (values[~np.isnan(x)].astype(np.float64) for values in (x, y))
    mean_x, mean_y = rows.mean(x), rows.mean(y)
    x, y = x - mean_x, y - mean_y
    xx, xy, yy = rows.mean(x * x), rows.mean(x * y), rows.mean(y * y)
    if not (xx > 0 and yy > 0):
        return 0.0, 0.0, mean_y
    return xy / np.sqrt(xx) / np.sqrt(yy), xy / xx, mean_y - xy / xx * mean_x
