"""Permutation importance: how much worse a model scores once an input column is shuffled."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset, tidy
from gbdt.inference.ensemble import Ensemble
from gbdt.inference.predict import add_trees, run_in_chunks
from gbdt.inference.predictor import Predictor
from gbdt.learner.leaves import Leaves
from gbdt.losses import BY_NAME, Exponential, LambdaRank, LogLoss, Loss, Poisson, SquaredError
from gbdt.losses.metrics import make_metric
from gbdt.losses.naming import choose_loss, parse_loss
from gbdt.losses.reading import open_data, read_data
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.context import Context
from gbdt.runtime.thread_count import thread_count
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.schema.schema import Schema
from gbdt.table.table import DenseTable, Table

# Rows times trees times repeats. Up to this, about 0.1 s, a thread takes a whole column. Beyond it
# threads share the rows, so that Ctrl-C is noticed and only one column's copies are held.
_MOST_COLUMN_WORK = 1 << 27


class _Use(NamedTuple):
    """An input column, the encoded columns in use that depend on it, and their trees."""

    column: int
    encoded: Indices
    trees: NDArray[np.intp]


@dataclass(frozen=True)
class PermutationImportance:
    """``importances`` is shaped ``(n_columns, n_repeats)``, and is positive where shuffling harms.

    ``score`` is the ``metric`` with nothing shuffled.
    """

    columns: list[str]
    importances: Doubles
    metric: str
    score: float

    @property
    def importances_mean(self) -> Doubles:
        return np.asarray(self.importances.mean(axis=1))

    @property
    def importances_std(self) -> Doubles:
        return np.asarray(self.importances.std(axis=1))


def permutation_importance(
    model: Ensemble, data: dict[str, Any], metric: Any, n_repeats: int, random_state: Any
) -> PermutationImportance:
    """``data`` has ``X`` and the per-row arguments."""
    if not isinstance(n_repeats, int | np.integer) or n_repeats < 1:
        raise ValueError(f"n_repeats must be a whole number from 1 up, but it is {n_repeats!r}.")
    if isinstance(metric, list | tuple):
        raise TypeError("eval_metric must be one name or function here. Make a call for each.")
    loss = _find_loss(model, metric, data["group"] is not None)
    X, opened = open_data(data, loss)
    table, start = model._start(X, opened["offset"])
    opened["offset"] = start - model.baseline if model.needs_offset else None
    dataset = tidy(read_data(table, opened, loss, model._labels)[1], loss.needs_queries)
    start = dataset.start_from(model.baseline)
    table, raw = _by_columns(dataset.table), start.copy()
    add_trees(model.trees, table, raw, model.n_jobs)
    rng = np.random.default_rng(random_state)
    orders = [rng.permutation(dataset.n_rows) for _ in range(n_repeats)]

    name, sign, score = _make_score(model, loss, dataset, raw, metric)
    unshuffled, uses = score(raw), list(_find_uses(model))
    importances, scoring = np.zeros((model.schema.n_columns, n_repeats)), Lock()
    n_threads = thread_count(model.n_jobs)
    by_columns = dataset.n_rows * len(model.trees) * n_repeats <= _MOST_COLUMN_WORK

    def measure(task: int, _thread: int) -> None:
        use, n_jobs = uses[task], 1 if by_columns else n_threads
        for repeat, each in enumerate(_predict_shuffled(model, table, start, use, orders, n_jobs)):
            with scoring:  # The user's function need not be safe for threads.
                importances[use.column, repeat] = sign * (score(each) - unshuffled)

    with ThreadPool(n_threads if by_columns else 1) as threads:
        threads.map(measure, len(uses))
    labels = list(map(model.schema.label, range(model.schema.n_columns)))
    return PermutationImportance(labels, importances, name, unshuffled)


def _find_loss(model: Ensemble, metric: Any, has_groups: bool) -> Loss:
    """The model's own. A converted model has none, and a file cannot hold the user's."""
    saved = model.parameters.get("loss")
    built_in = {*BY_NAME, *(loss.__name__ for loss in BY_NAME.values())}
    if isinstance(saved, str) and saved.partition("(")[0] in built_in:
        return choose_loss(parse_loss(saved), model.parameters.get("quantile"))
    if metric in (None, "loss"):
        raise ValueError(
            "This model does not hold its loss, since it was converted or fitted with a custom "
            "one. Pass eval_metric, such as 'rmse', 'auc' or a function."
        )
    # The stand-in reads the targets. Its link is the model's, since the metric may be its name.
    if model.classes is not None:
        return Exponential() if model.link == "half_logistic" else LogLoss()
    if model.link == "exp":
        return Poisson()
    return LambdaRank() if has_groups and str(metric).startswith("ndcg") else SquaredError()


def _make_score(
    model: Ensemble, loss: Loss, dataset: Dataset, raw: Doubles, choice: Any
) -> tuple[str, int, Callable[[Doubles], float]]:
    """The metric's name, -1 if greater is better or else 1, and its function of raw rows."""
    make = loss.make_forest_objective if model.link == "shares" else loss.make_objective
    classes = model._labels
    objective = copy.copy(make(dataset, 0 if classes is None else len(classes)))
    if objective.n_outputs != model.n_outputs and classes is None:
        raise ValueError(
            f"y has {len(dataset.y)} column(s), but the model has {model.n_outputs} output(s). "
            "Pass the targets as at fit."
        )
    objective.link = model.link
    rows = Leaves(dataset.n_rows, dataset.weight, Context())
    objective = objective.adapt(dataset, raw.T.copy(), rows)
    choice = loss.default_metric if choice is None else choice
    metric = make_metric(choice, dataset, objective, classes, Context())
    score = metric.score or (lambda by_output: dataset.mean(objective.value(dataset, by_output)))
    sign = -1 if metric.greater_is_better else 1
    return metric.name, sign, lambda raw: score(np.ascontiguousarray(raw.T))


def _by_columns(table: Table) -> Table:
    """The same table, laid out for the many passes that each read some of its columns."""
    if not isinstance(table, DenseTable):
        return table
    return DenseTable(list(map(np.ascontiguousarray, table.columns)), table.n_rows)


def _find_uses(model: Ensemble) -> Iterator[_Use]:
    schema, columns = model.schema, model.trees.nodes["column"]
    splits = np.flatnonzero(columns >= 0)
    split_columns, trees = columns[splits], model.trees.starts.searchsorted(splits, "right") - 1
    dependents: dict[int, list[int]] = {}
    for j in np.unique(split_columns).tolist():
        for source in schema.inputs_of(j):
            dependents.setdefault(source, []).append(j)
    for source, encoded in dependents.items():
        yield _Use(source, np.array(encoded), np.unique(trees[np.isin(split_columns, encoded)]))


def _predict_shuffled(
    model: Ensemble, table: Table, start: Doubles, use: _Use, orders: Sequence[Indices], n_jobs: int
) -> Iterator[Doubles]:
    """The raw predictions for each order of a column. Only the trees that use it are run again.

    The other trees are summed afresh, since subtracting would round tied rows apart.
    """
    (column, encoded, users), rest = use, start.copy()
    others = np.setdiff1d(np.arange(len(model.trees)), users)
    add_trees(model.trees.take(others), table, rest, n_jobs)
    # The shuffled columns go after the table's own, which suits sparse tables too.
    trees = model.trees.take(users)
    columns = trees.nodes["column"]
    moved = np.isin(columns, encoded)
    columns[moved] = table.n_columns + encoded.searchsorted(columns[moved])
    predictor, kept = Predictor(trees), list(range(table.n_columns))
    for order in orders:
        added = [_shuffle(model.schema, table, column, j, order) for j in encoded.tolist()]
        raw = rest.copy()
        run_in_chunks(predictor.add, table.with_columns(kept, added), raw, len(trees), n_jobs)
        yield raw


def _shuffle(schema: Schema, table: Table, column: int, position: int, order: Indices) -> Floats:
    """The encoded column at ``position``, once the input ``column`` is put in that order."""
    if (pair := schema.pairs.get(position)) is None:
        return table.column(position)[order]
    return pair.compute([table.column(j)[order if j == column else ...] for j in pair.sources])
