"""Presort a table's columns on several threads, and lay out their histograms."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.binning.layout import Layout
from gbdt.binning.presort import BinnedColumns, Presorter
from gbdt.data.table import SparseTable, Table
from gbdt.runtime.context import Context
from gbdt.runtime.rows import Rows

if TYPE_CHECKING:
    from gbdt.training.tree_limits import TreeLimits

# In exact search, more bins make histograms dearer and scans rarer. The model is the same.
BINS_PER_ROOT = 2.2  # For trees of 31 leaves. Larger trees have more histograms to pay for.
MOST_EXACT_BINS = 1400  # Up to a million rows. Beyond, scans cost more than leaving the cache does.
NARROW_COLUMNS = 12  # Fewer leave room in the cache for more bins each.
MOST_BINS = 65_000  # What 16-bit codes can tell apart, with room for zeros and missing values.
VALUES_BETWEEN_SIGNALS = 2**23


class BinRules(NamedTuple):
    exact: bool
    bins_per_root: float  # A column of m non-zero values gets this many bins times sqrt(m).
    max_bins: int
    most_codes: int  # A category column of more levels is stored as a sparse one.
    min_rows: int  # Columns that cannot put this many on each side are left out.
    min_level_rows: int


def bin_table(
    table: Table,
    rows: Rows,
    limits: "TreeLimits",
    context: Context,
    *,
    n_levels: Mapping[int, int],
    left_out: Sequence[int] = (),
    first_position: int = 0,
    base: Layout | None = None,
) -> Layout:
    """``n_levels`` has the category columns. These come after the columns of any ``base``."""
    threads = context.in_step().threads
    if isinstance(table, SparseTable):
        columns, entry_rows, values = _by_column(table)
        chosen = np.setdiff1d(columns[np.diff(columns, prepend=-1) > 0], left_out).astype(np.int64)
        starts, ends = columns.searchsorted(chosen), columns.searchsorted(chosen, "right")
    else:
        chosen = np.setdiff1d(np.arange(table.n_columns), left_out).astype(np.int64)
    positions = first_position + chosen
    levels = np.array([n_levels.get(j, 0) for j in chosen.tolist()], np.int64)
    rules = _bin_rules(table, limits, context)
    idle = [
        Presorter(table.n_rows, len(chosen), context.communicator, rows.total, rules)
        for _ in range(min(threads.size, len(chosen)))
    ]
    n_values = len(values) if isinstance(table, SparseTable) else table.n_rows * len(chosen)
    n_spans = min(len(chosen), 4 * context.threads.size + n_values // VALUES_BETWEEN_SIGNALS)

    def add(index: int, _thread: int) -> None:
        span = slice(len(chosen) * index // n_spans, len(chosen) * (index + 1) // n_spans)
        presorter = idle.pop()
        if isinstance(table, SparseTable):
            presorter.add_sparse(
                positions[span], starts[span], ends[span], entry_rows, values, levels[span]
            )
        else:
            presorter.add_dense(positions[span], [*map(table.column, chosen[span])], levels[span])
        idle.append(presorter)

    threads.map(add, n_spans)
    binned = BinnedColumns(table.n_rows, rows, idle)
    idle.clear()  # Frees the scratch space before the layout takes its own.
    return Layout(binned, context, base)


def _bin_rules(table: Table, limits: "TreeLimits", context: Context) -> BinRules:
    plan, bounds = limits.plan, (MOST_BINS, limits.min_rows, limits.min_level_rows)
    if plan.split_search == "histogram":
        return BinRules(False, np.inf, plan.max_bins, *bounds)
    n_leaves = min(plan.max_leaf_nodes or 500, 2 ** min(plan.max_depth or 9, 9), 500)
    room = max(1, NARROW_COLUMNS / table.n_columns) ** (1 / 3)
    # Where every histogram must travel, more bins never pay.
    growth = max(1, table.n_rows / 1e6) ** 0.5 if context.is_alone else 1
    bins_per_root = room * BINS_PER_ROOT * (31 / max(n_leaves, 15)) ** (1 / 3)
    return BinRules(True, bins_per_root, int(room * MOST_EXACT_BINS * growth), *bounds)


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
    return keys >> entry_bits, rows[order], table.values[order]
