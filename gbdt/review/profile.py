"""What a model keeps of its training rows, so that later rows can be compared with them.

It holds shares, round numbers and the positions of levels that the schema has anyway.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset
from gbdt.explain.summary import printable
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.schema.columns import Column
from gbdt.schema.schema import Schema
from gbdt.table.table import DenseTable, as_matrix
from gbdt.table.vectors import Vector

PROBED_ROWS = 1000  # A streamed table notes these rows as it is read, so they cost no other pass.
MOST_COLUMNS, MOST_BINS = 200, 10
ROWS_PER_BIN = 10  # At the least, so that no edge stands for one row.
HUGE = 1e300  # Stands in for anything larger, and for infinity.
_POWERS = np.array([float(f"1e{k}") for k in range(-300, 301)])  # No CPU rounds these otherwise.


class ColumnProfile(NamedTuple):
    """``marks`` are the codes of the commonest levels, or else the ascending edges of bins.

    Each has its share of the values. A bin ends with its edge, and no value is below the first.
    """

    position: int
    missing: float  # A share of the rows.
    unknown: (
        float  # The share of values whose level was forgotten, or had a single row. 1 in a key.
    )
    marks: list[float]
    shares: list[float]


class Profile(NamedTuple):
    n_rows: int  # The independent rows behind the shares.
    columns: list[ColumnProfile]  # The most important first.


def leading_columns(importances: NDArray[Any], most: int, above: float = 0) -> Indices:
    """The positions of the largest, in descending order."""
    used = np.flatnonzero(importances > above)
    return used[np.argsort(-importances[used], kind="stable")[:most]]


def sample_columns(dataset: Dataset, positions: Indices, n_rows: int) -> Doubles:
    """The columns at these ascending positions, for so many of all processes' rows."""
    kept, table = dataset.rows.spread(n_rows), dataset.table
    is_dense = isinstance(table, DenseTable)
    some = table.select(positions).take(kept) if is_dense else table.take(kept).select(positions)
    return dataset.rows.take(kept).collect(as_matrix(some)).T.copy()


def make_profile(
    schema: Schema,
    importances: Doubles,
    dataset: Dataset,
    levels: Mapping[int, NDArray[Any]],
    level_counts: Mapping[int, Indices],
    key: int | None = None,
) -> Profile | None:
    """``schema`` is the model's. ``levels`` are all that ``dataset`` has, as they were counted.

    New values are expected of the ``key`` that a gate reads, so only its gaps are noted.
    """
    total, leading = dataset.rows.total, leading_columns(importances, MOST_COLUMNS)
    if total < 2 * ROWS_PER_BIN:
        return None
    kept, positions = dataset.rows.spread(PROBED_ROWS), np.sort(leading)
    rows, found = dataset.rows.take(kept), {}
    sample = sample_columns(dataset, positions, PROBED_ROWS)
    for values, j in zip(sample, positions.tolist(), strict=True):
        if schema.other_kinds.get(j) == "text":
            values[:] = rows.collect(presence(dataset.as_given(j))[kept])
        elif j in level_counts:
            found[j] = _of_levels(j, schema.levels[j], levels[j], level_counts[j], total)
        elif j in levels:  # An order of levels has not been counted.
            counts = np.bincount(values[values >= 0].astype(np.intp), minlength=len(levels[j]))
            found[j] = _of_levels(j, schema.levels[j], levels[j], counts, len(values))
    ascending = np.sort(sample.clip(-HUGE, HUGE))
    for j, values, edges in zip(positions.tolist(), ascending, round_edges(ascending), strict=True):
        if j not in found:
            n_values = int(values.searchsorted(np.inf))
            ends = values.searchsorted(edges, "right").tolist()
            shares = [round((b - a) / n_values, 4) for a, b in zip([0, *ends], ends, strict=False)]
            found[j] = ColumnProfile(j, round(1 - n_values / len(values), 4), 0.0, edges, shares)
    if key is not None and key in found:
        found[key] = ColumnProfile(key, found[key].missing, 1.0, [], [])
    groups = None if dataset.group is None else rows.communicator.union(dataset.group[kept])
    return Profile(rows.total if groups is None else len(groups), [found[j] for j in leading])


def presence(text: Vector) -> Floats:
    """All that is compared of free text is whether it is there."""
    return np.where(text.missing(), np.nan, 1.0)


def _of_levels(
    position: int, kept: NDArray[Any], levels: NDArray[Any], counts: Indices, total: int
) -> ColumnProfile:
    n_values, is_kept = int(counts.sum()), np.ones(len(levels), bool)
    if len(kept) < len(levels):
        is_kept = np.fromiter(map(set(kept).__contains__, levels), bool, len(levels))
    unknown = counts[~is_kept | (counts == 1)].sum() / max(n_values, 1)
    commonest = leading_columns(counts[is_kept], MOST_BINS, above=1)
    shares = (counts[is_kept][commonest] / max(n_values, 1)).round(4).tolist()
    missing = round(1 - n_values / total, 4)
    return ColumnProfile(position, missing, float(f"{unknown:.3g}"), commonest.tolist(), shares)


def round_edges(ascending: Doubles, most_bins: int = MOST_BINS) -> list[list[float]]:
    """For each sorted row, the edges of bins of about equal size that cover it, if it is long.

    A quantile keeps only the digits that part it from the next. So it is exact only if a whole
    bin shares it, or if it is a round number.
    """
    n_values = np.count_nonzero(ascending == ascending, axis=1)[:, None]
    n_bins = (n_values // ROWS_PER_BIN).clip(1, most_bins)
    steps = np.arange(most_bins + 1)
    ranks = np.minimum(steps, n_bins) * (n_values - 1) // n_bins
    quantiles = np.take_along_axis(ascending, ranks, axis=1)
    gaps = np.full((len(ascending), most_bins + 2), np.inf)
    gaps[:, 1:-1] = np.where(steps[1:] <= n_bins, quantiles[:, 1:] - quantiles[:, :-1], np.inf)
    nearest = np.minimum(gaps[:, :-1], gaps[:, 1:])
    unit = _POWERS[_POWERS.searchsorted(nearest, "right") - 1]
    unit /= np.where((steps == 0) | (steps >= n_bins), 10, 1)  # The ends are quoted as the range.
    outward = np.where(steps, 1, -1)
    rounded = outward * np.maximum(np.ceil(outward * quantiles / unit) * unit, outward * quantiles)
    edges = np.where(nearest < _POWERS[0], quantiles, rounded.clip(-HUGE, HUGE)) + 0.0
    listed = zip(edges.tolist(), n_bins.ravel().tolist(), strict=True)
    return [sorted(set(own[: n + 1])) if n > 1 else [] for own, n in listed]


def show(column: Column, marks: list[float]) -> list[str]:
    """Edges or codes, in the user's own terms."""
    if column.levels is not None:
        return [f"'{printable(column.levels[int(code)])}'" for code in marks]
    if column.kind == "datetime":
        unit: Any = "D" if np.diff(marks).min(initial=np.inf) >= 86400 else "s"
        times = np.clip(marks, -1e15, 1e15).astype("datetime64[s]")
        return [text.replace("T", " ") for text in np.datetime_as_string(times, unit)]
    marks = [mark * np.inf if abs(mark) == HUGE else mark for mark in marks]
    texts = (f"{mark:.{7 if abs(mark) < 1e5 else 12}g}" for mark in marks)
    return [text + " s" * (column.kind == "duration") for text in texts]


def profile_to_json(profile: Profile | None) -> dict[str, Any] | None:
    if profile is None:
        return None
    return {"n_rows": profile.n_rows, "columns": list(map(list, profile.columns))}


def profile_from_json(data: Any, schema: Schema) -> Profile | None:
    match data:
        case None:
            return None
        case {"n_rows": int(n_rows), "columns": list(entries)} if len(data) == 2:
            columns = [_column_from_json(entry, schema) for entry in entries]
            if 0 < n_rows < 2**53 and len({each.position for each in columns}) == len(columns):
                return Profile(n_rows, columns)
    raise ValueError("'profile' needs just a positive n_rows, and columns that do not repeat.")


def _column_from_json(entry: Any, schema: Schema) -> ColumnProfile:
    match entry:
        case [int(position), missing, unknown, list(marks), list(shares)] if (
            type(position) is int
            and 0 <= position < schema.n_columns
            and len(marks) == len(shares) <= MOST_BINS + 1
            and all(type(x) in (int, float) and 0 <= x <= 1 for x in (missing, unknown, *shares))
            and all(type(x) in (int, float) and abs(x) <= HUGE for x in marks)
        ):
            if (levels := schema.levels.get(position)) is None:
                marks = list(map(float, marks))
                is_sound = marks == sorted(set(marks))
            else:
                is_sound = all(type(code) is int and 0 <= code < len(levels) for code in marks)
            if is_sound:
                return ColumnProfile(position, missing, unknown, marks, shares)
    raise ValueError("A column of 'profile' does not match the schema, or its shares are none.")
