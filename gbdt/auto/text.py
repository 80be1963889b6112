"""Give a problem the text scores that predict held-out rows."""

from dataclasses import replace

import numpy as np

from gbdt.auto.pilot import quick
from gbdt.fit.learned.text import TextLearner, choose_text_scores
from gbdt.fit.prepared import Binned, bin_problem, prepare
from gbdt.fit.problem import derive
from gbdt.fit.run import Run
from gbdt.fit.settings import Settings
from gbdt.runtime.arrays import Doubles, Floats
from gbdt.runtime.context import Context
from gbdt.runtime.rows import Rows
from gbdt.table.table import DenseTable

MOST_PILOTED_OUTPUTS = 8  # A pilot doubles the number of scores.
PILOT_ROUNDS, PILOT_LEAVES = 30, 8
ALIKE = 0.93  # Columns with this correlation tell much the same.


def find_text_scores(
    binned: Binned, sources: list[int], settings: Settings, context: Context
) -> list[TextLearner]:
    dataset, inner = binned.problem.dataset, binned.inner_folds()
    grad, hess = _targets(binned, sources, settings, context)
    seed = settings.random_state % 2**63 + 2  # The sample must not follow the folds' draws.
    threads, teams = context.share_out(len(sources))

    def choose(k: int, _thread: int) -> TextLearner | None:
        return choose_text_scores(sources[k], dataset, grad, hess, inner, teams[k].threads, seed)

    return [learner for learner in threads.map(choose, len(sources)) if learner]


def with_text_scores(
    binned: Binned, sources: list[int], settings: Settings, context: Context
) -> Binned:
    for learner in find_text_scores(binned, sources, settings, context):
        if binned.problem.earlier:
            binned = _continuing(binned, learner, settings, context)
        else:
            binned = binned.with_learners(learner)
    return binned


def _targets(
    binned: Binned, sources: list[int], settings: Settings, context: Context
) -> tuple[Doubles, Doubles]:
    """The weighted derivatives at the baseline, and after a pilot model of the other columns.

    The first give all that text tells. The second give what it adds, which strong columns would
    otherwise drown.
    """
    problem, dataset = replace(binned.problem, validation=None), binned.problem.dataset
    binned = replace(binned, problem=problem)
    if problem.earlier:  # It has text scores of its own, which this pilot must not see.
        schema, table = problem.schema.without_derived(sources, dataset.table)
        problem = replace(problem, schema=schema, dataset=replace(dataset, table=table))
        binned = bin_problem(problem := replace(problem, earlier=None), settings, context)
    grad, hess = problem.derivatives(context)
    if len(grad) <= MOST_PILOTED_OUTPUTS:
        settings = replace(quick(settings, problem), early_stopping=False)
        settings = replace(settings, max_leaf_nodes=PILOT_LEAVES)
        pilot = Run(prepare(binned, None, context), settings, context).advance(PILOT_ROUNDS)
        left = problem.derivatives(context, pilot.training_raws()[0])
        is_new = [
            _regress(*pair, dataset.rows)[0] < ALIKE for pair in zip(grad, left[0], strict=True)
        ]
        grad, hess = np.vstack([grad, left[0][is_new]]), np.vstack([hess, left[1][is_new]])
    weight = 1 if dataset.weight is None else dataset.weight
    return grad * weight, np.maximum(hess, 0) * weight


def _continuing(
    binned: Binned, learner: TextLearner, settings: Settings, context: Context
) -> Binned:
    """Add the scores that the earlier model lacks, and mend those that it has.

    An earlier score is too good on rows that it was fitted on. It then resembles a score fitted
    on them now, whose cross-fitted values take its place.
    """
    problem, (function,) = binned.problem, learner.functions
    dataset, schema = problem.dataset, problem.schema
    (cross_fitted,) = learner.learn(problem, [binned.inner_folds()], context)
    columns = [dataset.table.column(j) for j in range(schema.n_encoded)]
    in_sample = derive(function, dataset)
    is_new = np.ones(len(in_sample), bool)
    makers = [each for each in schema.derived for _ in each.names]
    for j, maker in enumerate(makers, schema.n_columns):
        if not maker.is_scores or maker.sources != function.sources:
            continue
        lines = [_regress(values, columns[j], dataset.rows) for values in in_sample]
        k = int(np.argmax([correlation for correlation, _, _ in lines]))
        correlation, slope, intercept = lines[k]
        if correlation >= ALIKE:
            columns[j], is_new[k] = slope * cross_fitted[k].by_row + intercept, False
    problem = replace(problem, dataset=replace(dataset, table=DenseTable(columns, dataset.n_rows)))
    mended = replace(bin_problem(problem, settings, context), learners=binned.learners)
    return mended.with_learners(learner.narrowed(is_new[1:])) if is_new.any() else mended


def _regress(x: Floats, y: Floats, rows: Rows) -> tuple[float, float, float]:
    """The correlation of ``x`` and ``y``, and the slope and intercept of ``y`` on ``x``."""
    x, y = (values[~np.isnan(x)].astype(np.float64) for values in (x, y))
    mean_x, mean_y = rows.communicator.mean(x), rows.communicator.mean(y)
    x, y = x - mean_x, y - mean_y
    xx, xy, yy = map(rows.communicator.mean, (x * x, x * y, y * y))
    if not (xx > 0 and yy > 0):
        return 0.0, 0.0, mean_y
    return xy / np.sqrt(xx) / np.sqrt(yy), xy / xx, mean_y - xy / xx * mean_x
