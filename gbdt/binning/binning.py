"""Bin a table's columns on several threads, and lay out their histograms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.binning.coder import Coder, sampled_positions
from gbdt.binning.jumps import Jumps
from gbdt.binning.layout import Layout
from gbdt.binning.presort import BinnedColumns, ColumnList, Presorter
from gbdt.runtime.arrays import sort_by_high_bits
from gbdt.runtime.context import Context
from gbdt.runtime.progress import track
from gbdt.runtime.rows import Rows
from gbdt.table.table import DenseTable, HeldTable, SparseTable, StreamedTable, Table

# In exact search, more bins make histograms dearer and scans rarer. The model is the same.
BINS_PER_ROOT = 2.2  # For trees of 31 leaves. Larger trees have more histograms to pay for.
MOST_EXACT_BINS = 1400  # Up to a million rows. Beyond, scans cost more than leaving the cache does.
NARROW_COLUMNS = 12  # Fewer leave room in the cache for more bins each.
MOST_BINS = 65_000  # What 16-bit codes can tell apart, with room for zeros and missing values.
VALUES_BETWEEN_SIGNALS = 2**23
# In histogram search, a tall table's bins are chosen from a sample of its rows.
FEWEST_SAMPLED_ROWS, SAMPLED_ROWS_PER_BIN, ROWS_PER_SAMPLED_ROW = 25_000, 200, 4
CODED_TOGETHER = 32  # Columns.
LARGE_TABLE_VALUES = 2**26  # From here on, memory is worth some time.
# Where trees see a small share of a large table, each gathers its rows, and no copy of all is kept.
MOST_GATHERED_SHARE = 0.1


class BinSpec(NamedTuple):
    """How the columns will be searched, and by what kind of tree."""

    search: Literal["exact", "histogram", "refined"]
    max_bins: int
    n_leaves: int
    min_rows: int
    min_level_rows: int
    row_share: float  # That each tree sees.
    verbose: bool | str


class BinRules(NamedTuple):
    exact: bool
    bins_per_root: float  # A column of m non-zero values gets this many bins times sqrt(m).
    max_bins: int
    most_codes: int  # A category column of more levels is stored as a sparse one.
    min_rows: int  # Columns that cannot put this many on each side are left out.
    min_level_rows: int
    coarse_codes: bool  # Whether a column whose bins can be cut keeps only 8 bits for each row.


def bin_table(
    table: Table,
    rows: Rows,
    spec: BinSpec,
    context: Context,
    n_levels: Mapping[int, int] | None = None,
    left_out: Sequence[int] = (),
    jumps: Jumps | None = None,
    first_position: int = 0,
) -> BinnedColumns:
    """``n_levels`` has the category columns. Those with ``jumps`` are binned for exact search."""
    exact = _exact_rules(table, spec, context)
    rules = exact._replace(exact=False, bins_per_root=np.inf, max_bins=spec.max_bins)
    if spec.search == "exact" or (spec.search == "refined" and isinstance(table, SparseTable)):
        rules, jumps = exact, None
    binner = _Binner(rules, exact, jumps, n_levels or {}, first_position, context)
    if isinstance(table, StreamedTable):
        return binner.stream(table, rows, left_out, spec.verbose)
    return binner.bin(table, rows, left_out)


def lay_out(binned: BinnedColumns, spec: BinSpec, table: Table, context: Context) -> Layout:
    is_gathered = spec.row_share <= MOST_GATHERED_SHARE and _is_large(table)
    return Layout(binned, context, None, not is_gathered)


def _is_large(table: Table) -> bool:
    return table.n_rows * table.n_columns >= LARGE_TABLE_VALUES


@dataclass(frozen=True)
class _Binner:
    rules: BinRules
    exact_rules: BinRules
    jumps: Jumps | None
    n_levels: Mapping[int, int]
    first_position: int
    context: Context

    def stream(
        self, table: StreamedTable, rows: Rows, left_out: Sequence[int], verbose: bool | str
    ) -> BinnedColumns:
        """Hold one column's values at a time."""
        parts: list[ColumnList] = []
        chosen = np.setdiff1d(np.arange(table.n_columns), left_out).tolist()
        for j in track(chosen, verbose, "binning", " columns"):
            n_levels = {0: self.n_levels[j]} if j in self.n_levels else {}
            binner = replace(self, n_levels=n_levels, first_position=self.first_position + j)
            parts.append(binner.bin(DenseTable([table.column(j)], table.n_rows), rows, ()))
        return BinnedColumns(table.n_rows, rows, parts)

    def bin(self, table: HeldTable, rows: Rows, left_out: Sequence[int]) -> BinnedColumns:
        if sharp := self._find_sharp(table, left_out):
            others = np.setdiff1d(np.arange(table.n_columns), sharp).tolist()
            parts: list[ColumnList] = [
                replace(self, rules=self.exact_rules)._sort(table, rows, others),
                self._sample_or_sort(table, rows, [*left_out, *sharp]),
            ]
            return BinnedColumns(table.n_rows, rows, parts)
        return self._sample_or_sort(table, rows, left_out)

    def _find_sharp(self, table: HeldTable, left_out: Sequence[int]) -> list[int]:
        if not (jumps := self.jumps):
            return []
        numeric = np.setdiff1d(np.arange(table.n_columns), [*left_out, *self.n_levels]).tolist()
        found = self.context.in_step().threads.map(
            lambda k, _: jumps.search(table.column(numeric[k]), self.rules.max_bins), len(numeric)
        )
        return list(compress(numeric, found))

    def _sample_or_sort(
        self, table: HeldTable, rows: Rows, left_out: Sequence[int]
    ) -> BinnedColumns:
        """Sort the columns, except where a sample of the rows can give the bins."""
        n_sampled = max(FEWEST_SAMPLED_ROWS, SAMPLED_ROWS_PER_BIN * self.rules.max_bins)
        if self.rules.exact or rows.total < ROWS_PER_SAMPLED_ROW * n_sampled:
            return self._sort(table, rows, left_out)
        kept = rows.spread(n_sampled)
        sample = self._sort(table.take(kept), rows.take(kept), [*left_out, *self.n_levels])
        dense = np.array(sampled_positions(sample), np.int64) - self.first_position
        coded, coders = set(dense.tolist()), []
        for first in range(0, len(dense), CODED_TOGETHER):
            some = table.select(dense[first : first + CODED_TOGETHER])
            vectors = [*map(some.column, range(some.n_columns))]
            coders.append(Coder(sample, first, vectors, self.context))
            coded -= {position - self.first_position for position in coders[-1].misjudged}
        rest = self._sort(table, rows, [*left_out, *coded])
        return BinnedColumns(table.n_rows, rows, [*coders, rest])

    def _sort(self, table: HeldTable, rows: Rows, left_out: Sequence[int]) -> BinnedColumns:
        context, threads = self.context, self.context.in_step().threads
        if isinstance(table, SparseTable):
            columns, entry_rows, values = _by_column(table)
            present = columns[np.diff(columns, prepend=-1) > 0]
            chosen = np.setdiff1d(present, left_out).astype(np.int64)
            starts, ends = columns.searchsorted(chosen), columns.searchsorted(chosen, "right")
        else:
            chosen = np.setdiff1d(np.arange(table.n_columns), left_out).astype(np.int64)
        positions = self.first_position + chosen
        levels = np.array([self.n_levels.get(j, 0) for j in chosen.tolist()], np.int64)
        idle = [
            Presorter(table.n_rows, len(chosen), context, rows.total, self.rules)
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
                vectors = [*map(table.column, chosen[span])]
                presorter.add_dense(positions[span], vectors, levels[span])
            idle.append(presorter)

        threads.map(add, n_spans)
        return BinnedColumns(table.n_rows, rows, [*idle])


def _exact_rules(table: Table, spec: BinSpec, context: Context) -> BinRules:
    bounds, n_leaves = (MOST_BINS, spec.min_rows, spec.min_level_rows), min(spec.n_leaves, 500)
    room = max(1, NARROW_COLUMNS / table.n_columns) ** (1 / 3)
    # Where every histogram must travel, more bins never pay.
    growth = max(1, table.n_rows / 1e6) ** 0.5 if context.is_alone else 1
    bins_per_root = room * BINS_PER_ROOT * (31 / max(n_leaves, 15)) ** (1 / 3)
    # Coarse codes make the bins dear to find, which a tree that gathers its rows does each time.
    is_coarse = _is_large(table) and spec.row_share > MOST_GATHERED_SHARE
    return BinRules(True, bins_per_root, int(room * MOST_EXACT_BINS * growth), *bounds, is_coarse)


def _by_column(table: SparseTable) -> tuple[NDArray[np.int64], NDArray[np.uint32], NDArray[Any]]:
    entry_bits = len(table.values).bit_length()
    if entry_bits + table.n_columns.bit_length() > 63:
        raise ValueError(
            f"A sparse X of {table.n_columns:,} columns can store fewer than "
            f"2**{63 - table.n_columns.bit_length()} values. Drop its empty columns."
        )
    columns, order = sort_by_high_bits(table.columns.astype(np.int64) << entry_bits, entry_bits)
    rows = np.repeat(np.arange(table.n_rows, dtype=np.uint32), np.diff(table.row_starts))
    return columns, rows[order], table.values[order]
