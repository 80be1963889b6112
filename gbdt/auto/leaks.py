"""Find the columns that predict the training rows, and would not predict new ones.

A saved index is no input. Nor, in a default fit, is a row number in whose order the target is
exactly sorted. Any other row number may be a time, and any other leak may be real, so those only
get a warning. Each check reads a sample, and only a suspect is read in full.
"""

import operator
import re
from collections.abc import Container, Mapping

import numpy as np

from gbdt.auto.evidence import sure_gain
from gbdt.auto.keys import MATTERS
from gbdt.auto.parameters import Parameters
from gbdt.dataset.dataset import Dataset
from gbdt.fit.problem import Problem
from gbdt.review.profile import PROBED_ROWS, leading_columns, sample_columns
from gbdt.review.scores import enough_rows
from gbdt.runtime.arrays import Doubles, Floats, Indices, is_whole
from gbdt.runtime.communicator import Communicator
from gbdt.schema.schema import Schema
from gbdt.table.names import Header
from gbdt.table.sources import Source
from gbdt.table.table import SparseTable, renumber

# What pandas and polars call the column that a CSV file's header leaves blank.
SAVED_INDEX = re.compile(r"(Unnamed: 0(\.\d+)*)?")
N_SUSPECTS, LEAST_GAIN = 5, 0.1  # A share of the model's. A leak takes twice as much.
MOST_LEFT = {True: 0.1, False: 0.03}  # What a leak leaves unexplained: of classes, of numbers.
FEWEST_ROWS = 10  # Off the commonest target. Fewer may be in order by luck.
SPARSEST_COUNTER = 20  # The rows may be a sample of those that were numbered.
STEADY = 0.35  # Two steps' difference over their sum. For sorted draws, its mean is 0.5 or more.
MOST_REPEATED, FEWEST_REPEATS = 50, 5
COARSE_BINS, WITNESS_ROWS = 8, 20_000


def saved_indexes(source: Source, given: Parameters, communicator: Communicator) -> list[str]:
    """The unnamed columns of whole numbers. Dates or names in their place are inputs."""
    names, found = source.names or (), set()
    for j in [j for j, name in enumerate(names) if SAVED_INDEX.fullmatch(name)]:
        if j not in _mentioned(given, Header(len(names), names)):
            vector = source.read(j)
            if vector.kinds <= {"number"} and is_whole(vector.floats()).all():
                found.add(names[j])
    return sorted(communicator.reduce(found, operator.and_))


def sorting_counters(
    given: Parameters, schema: Schema, dataset: Dataset, has_classes: bool
) -> list[int]:
    """The row numbers that sort the target, if some other column shows what it does depend on."""
    if isinstance(dataset.table, SparseTable) or given.time_column is not None:
        return []
    few = np.sort(sample_columns(dataset, np.arange(schema.n_columns), FEWEST_ROWS))
    may_count = is_whole(few).all(axis=1) & (few[:, 1:] > few[:, :-1]).all(axis=1)
    total, mentioned, counters = dataset.rows.total, _mentioned(given, schema), []
    for j in np.flatnonzero(may_count).tolist():
        if j not in mentioned and schema.column(j).kind == "number":
            values, y = _sample(dataset, j, PROBED_ROWS)
            is_suspect = _is_counter(values, total) and sorts_the_target(values, y, has_classes, 0)
            if is_suspect and sorts_the_target(*_sample(dataset, j, total), has_classes):
                counters.append(j)
    others = np.flatnonzero(~np.isin(schema.sources, counters)).tolist() if counters else []
    samples = (_sample(dataset, j, WITNESS_ROWS) for j in others)
    return counters if any(_tells(*each, 0, len(others)) for each in samples) else []


def sorts_the_target(
    values: Floats, y: Doubles, has_classes: bool, fewest: int = FEWEST_ROWS
) -> bool:
    """Whether no value repeats, and in their order some target looks as if it had been sorted."""
    order = np.argsort(values)
    if not (values[order[1:]] > values[order[:-1]]).all():
        return False
    for target in y[:, order]:
        steps, counts = np.diff(target), np.unique(target, return_counts=True)[1]
        if has_classes:  # Each is one run of rows.
            is_sorted = np.count_nonzero(steps) < len(counts) <= len(target) / 4
        else:
            is_sorted = bool((steps >= 0).all() or (steps <= 0).all()) and not _is_steady(steps)
        if is_sorted and len(target) - counts.max() >= fewest:
            return True
    return False


def _is_steady(steps: Doubles) -> bool:
    """A quantity that grows with time takes like steps in a row. Sorted draws do not."""
    sums, differences = np.abs(steps[1:] + steps[:-1]), np.abs(np.diff(steps))
    return bool((differences[sums > 0] / sums[sums > 0] - STEADY).sum() < 0)


def describe_left_out(name: str | int) -> str:
    return (
        f"The column {name!r} is left out: it numbers the rows, and y is sorted by it, so it would "
        f"give y away. If new rows follow that order too, pass column_kinds={{{name!r}: 'number'}}."
    )


def find_leak(given: Parameters, read: Dataset, problem: Problem, gains: Doubles) -> str:
    """A warning of a column that nearly gives the target, or of a row number that predicts it.

    ``read`` is the data set before ``problem`` gained columns. ``gains`` are the importances.
    """
    schema, has_classes = problem.schema, problem.classes is not None
    suspects = leading_columns(gains, N_SUSPECTS, LEAST_GAIN / len(read.y)).tolist()
    if not suspects or schema.n_columns == 1 or read.rows.total < 2 * FEWEST_ROWS:
        return ""
    n_rows = enough_rows(read, PROBED_ROWS)
    for j in (j for j in suspects if j not in problem.time_positions):
        name, kind = schema.key(j), schema.column(j).kind
        remedy = f"drop it, or pass column_kinds={{{name!r}: 'ignore'}}"
        # An id's number is a derived column.
        is_read = kind in ("id", "text")
        for position in np.flatnonzero(schema.sources == j).tolist() if is_read else [j]:
            dataset = read if position == j else problem.dataset
            values, y = _sample(dataset, position, n_rows)
            is_counter = (is_read or kind == "number") and _is_counter(values, read.rows.total)
            if is_counter and _tells(values, y) and _never_repeats(dataset, position):
                if j not in _mentioned(given, schema):
                    return (
                        f"The column {name!r} numbers the rows, and yet predicts y. If it only "
                        f"shows how they were sorted, the model will fail on new rows: {remedy}. "
                        "If it is a time, pass it as time_column."
                    )
            elif gains[j] * len(y) >= 2 * LEAST_GAIN and _gives_away(values, y, has_classes):
                return (
                    f"The column {name!r} alone nearly gives y, so it may be a leak. Unless it "
                    f"will be known when you predict, {remedy}."
                )
    return ""


def _mentioned(given: Parameters, header: Header) -> Container[int]:
    """The columns that a parameter names, and that are thus meant to be there."""
    named = {
        "column_kinds": given.column_kinds,
        "categorical_features": given.categorical_features,
        "time_column": None if given.time_column is None else [given.time_column],
        "monotonic_cst": given.monotonic_cst if isinstance(given.monotonic_cst, Mapping) else None,
    }
    listed = (header.positions(keys, name) for name, keys in named.items() if keys is not None)
    return {j for positions in listed for j in positions}


def _sample(dataset: Dataset, position: int, n_rows: int) -> tuple[Floats, Doubles]:
    """A column and the targets, of so many of all processes' rows."""
    kept = dataset.rows.spread(n_rows)
    y = dataset.rows.take(kept).collect(dataset.y.T[kept]).T
    return sample_columns(dataset, np.array([position]), n_rows)[0], y


def _is_counter(values: Floats, total: int) -> bool:
    """Whether some of ``total`` rows have whole numbers that are too close to differ by luck."""
    if not is_whole(values).all():
        return False
    span = float(values.max()) - float(values.min())
    is_close = span <= total * min(total / (2 * FEWEST_ROWS), SPARSEST_COUNTER)
    return is_close and len(np.unique(values)) == len(values)


def _never_repeats(dataset: Dataset, position: int) -> bool:
    return (
        len(dataset.rows.communicator.union(dataset.table.column(position))) == dataset.rows.total
    )


def _tells(values: Floats, y: Doubles, share: float = MATTERS, n_tried: int = 1) -> bool:
    """Whether a few ranges of the column surely explain that share of some target's ranks."""
    bins = _bins(values, max(len(values) // COARSE_BINS, 1))
    n_others = np.maximum(np.bincount(bins)[bins] - 1, 1)
    gains = (x * ((np.bincount(bins, x)[bins] - x) / n_others - share * x) for x in map(_ranks, y))
    # Each pair of rows is counted from both ends, so luck goes further than for rows apart.
    return any(sure_gain(each, n_tried=20 * n_tried) > 0 for each in gains)


def _gives_away(values: Floats, y: Doubles, has_classes: bool) -> bool:
    """Whether rows with like values have nearly the same target, on its own scale or by rank."""
    _, firsts, which, counts = np.unique(values, True, True, True)
    if np.count_nonzero(counts > 1) > MOST_REPEATED:
        # Copies of a row, and an entity's rows, share a target that no new value would give.
        is_kept = counts[which] > len(values) / MOST_REPEATED
        is_kept[firsts] = True
        values, y = values[is_kept], y[:, is_kept]
    bins = _bins(values, min(max(len(values) // 30, 3), 10))
    for target in y if has_classes else [*y, *map(_ranks, y)]:
        near, far = _distances(bins, target, has_classes)
        if near.mean() < MOST_LEFT[has_classes] * far.mean() and sure_gain(far / 2 - near) > 0:
            return True
    return False


def _ranks(target: Doubles) -> Doubles:
    """Their mean is 0."""
    _, which, counts = np.unique(target, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - (counts + len(target)) / 2)[which], np.float64)


def _bins(values: Floats, size: int) -> Indices:
    """Ranges of about that many rows. A value that often repeats, or a gap, has a bin to itself."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    is_own = counts >= FEWEST_REPEATS
    ranges = (counts.cumsum() - counts) // size
    return np.asarray(np.where(is_own, ranges[-1] + is_own.cumsum(), ranges)[which])


def _distances(bins: Indices, target: Doubles, has_classes: bool) -> tuple[Doubles, Doubles]:
    """From each row's target, the mean distance to the others in its bin, and to all others.

    Classes are 1 apart, and numbers the square of their difference.
    """
    sizes, n_rows = np.bincount(bins)[bins], len(bins)
    if has_classes:
        codes = target.astype(np.intp)
        cells = renumber(codes * (bins.max() + 1) + bins)
        near, far = sizes - np.bincount(cells)[cells], n_rows - np.bincount(codes)[codes]
    else:
        x = target / (np.abs(target).max() or 1)
        x -= x.mean()
        sums, squares = np.bincount(bins, x)[bins], np.bincount(bins, x * x)
        near, far = (sizes * x - 2 * sums) * x + squares[bins], n_rows * x * x + squares.sum()
    mean = far / (n_rows - 1)
    return np.where(sizes > 1, near / np.maximum(sizes - 1, 1), mean), mean
