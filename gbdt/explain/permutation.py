"""Permutation importance: how much worse a model scores once an input column is shuffled."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import tidy
from gbdt.explain.judged import Judged, own_loss, stand_in_loss
from gbdt.inference.ensemble import Ensemble
from gbdt.inference.predict import add_trees, run_in_chunks
from gbdt.inference.predictor import Predictor
from gbdt.losses.reading import open_data, read_data
from gbdt.runtime.arrays import Doubles, Floats, Indices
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
    if metric in (None, "loss") and not own_loss(model):
        raise ValueError(
            "This model does not hold its loss, since it was converted or fitted with a custom "
            "one. Pass eval_metric, such as 'rmse', 'auc' or a function."
        )
    is_ranking = data["group"] is not None and str(metric).startswith("ndcg")
    loss = own_loss(model) or stand_in_loss(model, is_ranking)
    X, opened = open_data(data, loss)
    table, start = model._start(X, opened["offset"])
    opened["offset"] = start - model.baseline if model.needs_offset else None
    dataset = tidy(read_data(table, opened, loss, model._labels)[1], loss.needs_queries)
    judged = Judged.of(model, loss, dataset)
    rng = np.random.default_rng(random_state)
    orders = [rng.permutation(dataset.n_rows) for _ in range(n_repeats)]
    return shuffle_columns(judged, metric, orders, range(model.schema.n_columns))


def shuffle_columns(
    judged: Judged, metric: Any, orders: Sequence[Indices], columns: Container[int]
) -> PermutationImportance:
    """Put each of ``columns`` in each of the ``orders``. Other columns get 0."""
    model, dataset, n_repeats = judged.model, judged.dataset, len(orders)
    table, start = _by_columns(dataset.table), dataset.start_from(model.baseline)
    name, sign, score = judged.metric(metric)
    unshuffled = score(judged.raw)
    uses = [use for use in _find_uses(model) if use.column in columns]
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
