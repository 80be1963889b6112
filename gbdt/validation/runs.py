"""Find out whether neighbouring rows are alike, as one person's or one week's are.

A table that is only sorted, by its target or by a category, has such neighbours too. But its new
rows will come from the same levels, so holding out whole runs would hide what there is to learn.
"""

import numpy as np
from numpy.typing import NDArray

from gbdt.data.dataset import Dataset
from gbdt.data.table import Doubles, Indices
from gbdt.validation.probe import Probe, finite

N_RUNS, FEWEST_RUNS = 60, 12
RUN_MEMORIES = 6  # A run is this many times as long as the target remembers, if it can be.
FORGOTTEN = 0.1  # An autocorrelation.
LEAST_LIKENESS, STANDARD_ERRORS = 0.03, 4.5  # To count as alike at all.
FIXED_LIKENESS = 0.5  # Of a column that hardly changes within a person.
MOST_KEY_VALUES = 32  # A sorted number with more is taken for time.
MOST_PERSON_ROWS = 30  # A sorted key with more rows to a value names no people.
BOUNDARY_COLUMNS = 4  # The columns that show where a run ends.


def find_runs(dataset: Dataset, probe: Probe, kinds: list[str]) -> Indices | None:
    """Number each of all rows by its run, or return None if their order tells nothing."""
    if _is_sorted_target(probe.y):
        return None
    values = np.vstack([probe.X, probe.y])
    overall = _likeness(values, np.zeros(len(probe.y), np.intp))
    alike = np.flatnonzero(overall[:-1])
    # Row numbers alone, with a target that does not follow them, cannot be memorised.
    is_dated = any(kinds[j] == "datetime" for j in alike)
    if not len(alike) or not (len(alike) > 1 or overall[-1] or is_dated):
        return None
    keys = [j for j in alike.tolist() if _is_sort_key(values[j], kinds[j] == "category")]
    keys += [len(probe.X)] * _is_sort_key(probe.y, is_category=True)
    if keys and not is_dated:
        level = np.append(0, np.diff(values[keys]).any(axis=0).cumsum())
        n_fixed = sum(overall[j] > FIXED_LIKENESS for j in alike if kinds[j] != "category")
        are_people = len(level) < MOST_PERSON_ROWS * level[-1] and n_fixed >= 2
        within = _likeness(values, level)  # Here too, row numbers alone tell nothing.
        if not (are_people or within[-1] or np.count_nonzero(within) > 1):
            return None
    telling = np.argsort(-overall[alike], kind="stable")[:BOUNDARY_COLUMNS]
    return _cut(dataset, probe.columns[np.sort(alike[telling])])


def _is_sorted_target(y: Doubles) -> bool:
    steps = np.diff(y)
    return bool(np.mean(steps != 0) > 0.5 and ((steps >= 0).all() or (steps <= 0).all()))


def _is_sort_key(values: Doubles, is_category: bool) -> bool:
    """Whether each value has one stretch of rows to itself."""
    n_stretches = 1 + np.count_nonzero(np.diff(values))
    most = len(values) // 2 if is_category else MOST_KEY_VALUES
    return bool(1 < n_stretches <= most and n_stretches == len(np.unique(values)))


def _likeness(values: Doubles, level: Indices) -> Doubles:
    """For each column, how much more often the next row is nearer than any other of its level.

    That is 1 for a smooth column, and is set to 0 where chance could explain it.
    """
    shuffled = np.argsort(level + np.random.default_rng(0).random(len(level)))
    other = np.empty_like(shuffled)
    other[shuffled] = np.roll(shuffled, 1)
    is_pair = (level[1:] == level[:-1]) & (level[other] == level)[:-1]
    to_next, to_other = np.abs(np.diff(values)), np.abs(values - values[:, other])[:, :-1]
    wins = ((to_next < to_other) & is_pair).sum(axis=1)
    losses = ((to_next > to_other) & is_pair).sum(axis=1)
    likeness, luck = (wins - losses) / max(is_pair.sum(), 1), np.sqrt(wins + losses)
    is_real = (likeness > LEAST_LIKENESS) & (wins - losses > STANDARD_ERRORS * luck)
    return np.where(is_real, likeness, 0.0)


def _memory(dataset: Dataset) -> int:
    """The first lag at which the target's ranks are hardly correlated."""
    y = dataset.rows.collect(dataset.y[0])
    ranks, lag = np.sort(y).searchsorted(y).astype(np.float64), 1
    ranks -= ranks.mean()
    bar = FORGOTTEN * np.square(ranks).sum()
    while lag < len(y) / FEWEST_RUNS and (ranks[lag:] * ranks[:-lag]).sum() > bar:
        lag += 1 + lag // 3
    return lag


def _cut(dataset: Dataset, columns: Indices) -> NDArray[np.intp]:
    """Cut the rows into runs of about equal length, where those columns change the most."""
    n_rows, table = dataset.rows.total, dataset.table.select(columns)
    change = np.zeros(n_rows)
    for j in range(table.n_columns):
        steps = np.abs(np.diff(dataset.rows.collect(finite(table.column(j)))))
        change[1:] += np.minimum(steps / (np.percentile(steps, 99) or 1.0), 1) if steps.any() else 0
    n_runs = min(max(n_rows // (RUN_MEMORIES * _memory(dataset)), FEWEST_RUNS), N_RUNS, n_rows // 2)
    starts = np.zeros(n_rows, np.intp)
    for run in range(1, n_runs):
        first, end = (n_rows * (2 * run + side) // (2 * n_runs) for side in (-1, 1))
        near = np.arange(first, end)
        off_centre = np.abs(near - n_rows * run / n_runs) / len(near)
        starts[near[np.argmax(change[near] * (1 - off_centre) - 1e-3 * off_centre)]] = 1
    starts[0] = 0
    return starts.cumsum()
