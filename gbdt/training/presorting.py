"""Presort a table's columns on several threads, and lay out their histograms."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt._threads import run_in_threads
from gbdt.data.table import SparseTable, Table
from gbdt.kernels.layout import Layout
from gbdt.kernels.presort import Columns, Presorter
from gbdt.kernels.team import current_team
from gbdt.peers.group import current_peers
from gbdt.peers.spread import Spread
from gbdt.training.plan import TreeLimits

# In exact search, more bins make histograms dearer and scans rarer. The model is the same.
BINS_PER_ROOT = 2.2  # For trees of 31 leaves. Larger trees have more histograms to pay for.
MOST_EXACT_BINS = 1400  # Up to a million rows. Beyond, scans cost more than leaving the cache does.
NARROW_COLUMNS = 12  # Fewer leave room in the cache for more bins each.
MOST_BINS = 65_000  # What 16-bit codes can tell apart, with room for zeros and missing values.
VALUES_BETWEEN_SIGNALS = 2**23


def presort(
    table: Table,
    spread: Spread,
    n_levels: NDArray[np.int64],
    max_bins: int | None,
    limits: TreeLimits,
) -> Layout:
    """``n_levels`` is 0 for a numeric column, and ``max_bins`` is None for exact search."""
    team = current_team()
    n_threads = team.size if current_peers().size == 1 else 1  # Peers take the columns in step.
    n_leaves = min(limits.max_leaves or 500, 2 ** min(limits.max_depth or 9, 9), 500)
    room = max(1, NARROW_COLUMNS / table.n_columns) ** (1 / 3)
    bins_per_root = room * BINS_PER_ROOT * (31 / max(n_leaves, 15)) ** (1 / 3)
    most_bins = room * MOST_EXACT_BINS
    if current_peers().size == 1:  # On a cluster every histogram travels, and scans are sliced.
        most_bins *= max(1, table.n_rows / 1e6) ** 0.5
    idle = [
        Presorter(
            table.n_rows,
            table.n_columns,
            total_rows=spread.total_rows,
            exact=max_bins is None,
            bins_per_root=bins_per_root if max_bins is None else np.inf,
            max_bins=max_bins or int(most_bins),
            most_codes=MOST_BINS,
            min_rows=limits.min_rows,
            min_level_rows=limits.min_level_rows,
        )
        for _ in range(min(n_threads, table.n_columns))
    ]
    if isinstance(table, SparseTable):
        starts, rows, values = _by_column(table)
    n_values = len(table.values) if isinstance(table, SparseTable) else table.n_rows * len(n_levels)

    def add(span: tuple[int, int]) -> None:
        start, end = span
        presorter = idle.pop()
        if isinstance(table, SparseTable):
            presorter.add_sparse(start, starts[start : end + 1], rows, values, n_levels[start:end])
        else:
            presorter.add_dense(start, list(table.columns[start:end]), n_levels[start:end])
        idle.append(presorter)

    n_spans = min(table.n_columns, 4 * team.size + n_values // VALUES_BETWEEN_SIGNALS)
    bounds = [table.n_columns * span // n_spans for span in range(n_spans + 1)]
    run_in_threads(add, pairwise(bounds), len(idle))
    columns = Columns(table.n_rows, spread, idle)
    idle.clear()  # Frees the scratch space before the layout takes its own.
    return Layout(columns, team)


def _by_column(table: SparseTable) -> tuple[NDArray[np.int64], NDArray[np.uint32], NDArray[Any]]:
    # NumPy sorts packed integers several times faster than it finds a stable order.
    entry_bits = len(table.values).bit_length()
    if entry_bits + table.n_columns.bit_length() > 63:
        raise ValueError(
            f"A sparse X of {table.n_columns:,} columns can store fewer than "
            f"2**{63 - table.n_columns.bit_length()} values. Drop its empty columns."
        )
    keys = table.columns.astype(np.int64) << entry_bits | np.arange(len(table.values))
    keys.sort()
    order = keys & ((1 << entry_bits) - 1)
    rows = np.repeat(np.arange(table.n_rows, dtype=np.uint32), np.diff(table.row_starts))
    starts = keys.searchsorted(np.arange(table.n_columns + 1) << entry_bits)
    return starts, rows[order], table.values[order]
