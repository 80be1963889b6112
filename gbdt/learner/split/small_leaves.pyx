"""Search a leaf without a whole histogram, in time that follows its rows and the allowed columns.

The leaf's entries in sparse columns come either from its rows, to be sorted, or from the allowed
columns, which are in order already but hold other leaves' rows too.
"""

cimport cython
from libc.string cimport memchr

from gbdt.binning.layout cimport Block
from gbdt.binning.presort cimport bin_of_row
from gbdt.binning.sparse_rows cimport SparseRows, bin_at
from gbdt.learner.cells cimport cell_of, minus, pair_at
from gbdt.learner.histogram cimport Histograms
from gbdt.learner.partition cimport LevelSide
from gbdt.learner.split.cuts cimport aim
from gbdt.learner.split.few_rows cimport search_by_sorting
from gbdt.learner.split.levels cimport describe_levels, search_levels
from gbdt.learner.split.listed cimport pick_listed, search_listed
from gbdt.runtime.buffers cimport prefetch
from gbdt.runtime.sorting cimport sort_keyed

cdef enum:
    COLUMNS_AHEAD = 4

# Costs, as multiples of the time that one cell of a whole histogram takes.
cdef double SORTED_VALUE = 3, SUMMED_VALUE = 0.5
cdef double ROW_ENTRY = 0.3, SORTED_ENTRY = 4, COLUMN_ENTRY = 0.3, COLUMN_VISIT = 2


@cython.final
cdef class SmallLeaves:
    def __init__(self, Histograms histograms, Arena tree_arena):
        cdef const Column* column
        cdef Py_ssize_t n_levels = 0
        self.layout, self.partition = histograms.layout, histograms.partition
        self.pairs = histograms.pairs
        self.arena, self.tree_arena, self.entry_arena = Arena(), tree_arena, Arena()
        for column in self.layout.columns[:self.layout.n_columns]:
            self.n_sparse += column.codes == NULL
            self.n_dense_cells += (column.codes != NULL) * (column.n_bins + 1)
            n_levels = max(n_levels, column.is_categorical * column.n_bins)
        cdef Py_ssize_t n_rows = self.layout.n_rows, n_columns = self.layout.n_columns
        if not self.n_sparse:
            n_rows = min(n_rows, self.layout.n_cells)
        self.room = <uint32_t*>self.arena.take(n_rows, sizeof(uint32_t))
        self.items = <Keyed*>self.arena.take(n_rows + 1, sizeof(Keyed))
        self.bins = <uint32_t*>self.arena.take(n_levels + 1, sizeof(uint32_t))
        self.ends = <uint32_t*>self.arena.zeros(n_columns, sizeof(uint32_t))
        self.touched = <uint32_t*>self.arena.take(n_columns + 1, sizeof(uint32_t))

    cdef double cost(self, double n_rows, double share) noexcept nogil:
        # Of a search among this share of the columns.
        cdef double n_dense = self.layout.n_columns - self.n_sparse
        cdef double n_values = n_rows * max(min(n_dense, 1.0), n_dense * share)
        return (
            min(SORTED_VALUE * n_values, SUMMED_VALUE * n_values + self.n_dense_cells)
            + min(self.cost_by_rows(n_rows, share), self.cost_by_columns(share))
        )

    cdef inline double cost_by_rows(self, double n_rows, double share) noexcept nogil:
        cdef double n_entries = n_rows * self.layout.n_sparse_entries / self.layout.n_rows
        return n_entries * (ROW_ENTRY + share * SORTED_ENTRY) + n_rows * (self.n_sparse > 0)

    cdef inline double cost_by_columns(self, double share) noexcept nogil:
        return share * (COLUMN_ENTRY * self.layout.n_sparse_entries + COLUMN_VISIT * self.n_sparse)

    cdef void start(self, Search* search, uint32_t leaf, Cell* histogram) noexcept nogil:
        self.search, self.leaf, self.histogram = search, leaf, histogram
        self.n_rows = self.partition.count(leaf)
        self.rows = self.partition.list_rows(leaf, 0, self.n_rows, self.room)

    cdef bint sorts(self, const Column* column) noexcept nogil:
        # Whether that beats filling this dense column's cells.
        if column.is_categorical:
            return 8 * self.n_rows < column.n_bins
        return (0.5 if column.has_inner_cuts else 2) * self.n_rows < column.n_bins

    cdef int search_dense(self, const Column* column) except -1 nogil:
        cdef Py_ssize_t i
        if column.is_categorical:
            for i in range(self.n_rows):
                self.items[i] = Keyed(bin_of_row(column, self.rows[i]), self.rows[i])
            sort_keyed(self.items, self.n_rows)
            return self.search_category(column, self.items, self.n_rows)
        aim(self.search, column, 0, False)
        search_by_sorting(self.search, self.rows, self.n_rows, self.pairs, self.items)
        return 0

    cdef int search_sparse(self, const uint8_t* allowed, double share) except -1 nogil:
        if not self.n_sparse:
            return 0
        if self.cost_by_rows(self.n_rows, share) < self.cost_by_columns(share):
            return self.search_by_rows(allowed)
        return self.search_by_columns(allowed)

    cdef Py_ssize_t list_allowed(self, const uint8_t* allowed) noexcept nogil:
        # Makes the allowed sparse columns the `touched` ones, and counts them.
        cdef const Block* block
        cdef uint32_t* touched = self.touched
        cdef Py_ssize_t start, end, index, n = 0
        cdef const uint8_t* found
        for block in self.layout.blocks[:self.layout.n_blocks]:
            end = block.end_column if block.bundles else block.first_column
            while end < block.end_column:
                start = end
                if allowed:
                    found = <const uint8_t*>memchr(allowed + end, True, block.end_column - end)
                    start = found - allowed if found else block.end_column
                end = min(start + 8, block.end_column)
                for index in range(start, end):
                    touched[n] = index
                    n += allowed[index] if allowed else 1
        return n

    cdef int search_by_columns(self, const uint8_t* allowed) except -1 nogil:
        cdef const Column* columns = self.layout.columns
        cdef const Column* column
        cdef Py_ssize_t i, n, n_touched = self.list_allowed(allowed)
        for i in range(n_touched):
            prefetch(&columns[self.touched[min(i + 2 * COLUMNS_AHEAD, n_touched - 1)]].starts)
            column = &columns[self.touched[min(i + COLUMNS_AHEAD, n_touched - 1)]]
            prefetch(column.starts + column.n_bins + 1)
            prefetch(column.order)
            column = &columns[self.touched[i]]
            n = pick_listed(column, self.partition.leaf_ids, self.leaf, self.items)
            if n >= self.search.rules.min_rows:  # One side has only listed rows.
                self.search_column(column, self.items, n)
        return 0

    cdef int search_by_rows(self, const uint8_t* allowed) except -1 nogil:
        cdef Py_ssize_t place, index, n, start = 0
        self.make_room()
        for place in range(self.sort_by_column(allowed)):
            index = self.touched[place]
            n, self.ends[index] = self.ends[index] - start, 0
            if n >= self.search.rules.min_rows:
                sort_keyed(self.by_column + start, n)
                self.search_column(&self.layout.columns[index], self.by_column + start, n)
            start += n
        return 0

    cdef int make_room(self) except -1 nogil:
        # The rows are listed when a leaf first needs them, once for all trees of the layout.
        if self.partition.sparse_rows is None:
            with gil:
                self.layout.sparse_rows = self.layout.sparse_rows or SparseRows(self.layout)
                self.partition.sparse_rows = self.layout.sparse_rows
        cdef Py_ssize_t row, n = 1
        for row in self.rows[:self.n_rows]:
            n += self.partition.sparse_rows.starts[row + 1] - self.partition.sparse_rows.starts[row]
        if n > self.entry_room:
            with gil:
                self.entry_arena, self.entry_room = Arena(), 2 * n
            self.by_row = <Entry*>self.entry_arena.take(self.entry_room, sizeof(Entry))
            self.by_column = <Keyed*>self.entry_arena.take(self.entry_room, sizeof(Keyed))
        return 0

    cdef Py_ssize_t sort_by_column(self, const uint8_t* allowed) noexcept nogil:
        # A counting sort of the leaf's allowed entries. Returns the number of columns `touched`.
        cdef const Entry* entries = self.partition.sparse_rows.entries
        cdef Entry* by_row = self.by_row
        cdef uint32_t* ends = self.ends
        cdef Py_ssize_t i, row, index, place, start = 0, n = 0, n_touched = 0
        for place in range(self.n_rows):
            row = self.rows[place]
            for i in range(
                self.partition.sparse_rows.starts[row], self.partition.sparse_rows.starts[row + 1]
            ):
                by_row[n] = entries[i]
                n += allowed[entries[i].column] if allowed else 1
            self.items[place].index = n
        for i in range(n):
            self.touched[n_touched] = index = by_row[i].column
            n_touched += ends[index] == 0
            ends[index] += 1
        for index in self.touched[:n_touched]:
            ends[index], start = start, start + ends[index]
        start = 0
        for place in range(self.n_rows):
            for i in range(start, self.items[place].index):
                self.by_column[ends[by_row[i].column]] = Keyed(by_row[i].rank, self.rows[place])
                ends[by_row[i].column] += 1
            start = self.items[place].index
        return n_touched

    cdef inline int search_column(
        self, const Column* column, Keyed* items, Py_ssize_t n
    ) except -1 nogil:
        # The keys are ascending ranks in a sparse column.
        cdef Py_ssize_t i
        if column.is_categorical:
            for i in range(n):
                items[i].key = bin_at(column, <Py_ssize_t>items[i].key)
            return self.search_category(column, items, n)
        aim(self.search, column, 0, False)
        search_listed(self.search, items, n, self.pairs)
        return 0

    cdef int search_category(
        self, const Column* column, Keyed* items, Py_ssize_t n
    ) except -1 nogil:
        # The keys are ascending bins, and rows without an item are missing. The levels that the
        # leaf has are summed side by side, and searched as a column with no others would be.
        cdef Cell* cells = self.histogram + column.first_cell
        cdef Cell through = self.search.fit.total
        cdef Py_ssize_t i, n_levels = 0
        cdef LevelSide* level
        for i in range(n):
            n_levels += items[i].key != (items[i - 1].key if i else 0)
        cdef Py_ssize_t place = n_levels
        for i in reversed(range(n)):
            if items[i].key == 0:
                break
            if i == n - 1 or items[i].key < items[i + 1].key:
                cells[place], self.bins[place] = through, <uint32_t>items[i].key
                place -= 1
            through = minus(through, cell_of(pair_at(self.pairs, items[i].index)))
        cells[0], self.bins[0] = through, 0
        aim(self.search, column, through.count, False)
        search_levels(self.search, cells, n_levels, self.items)
        if self.search.best.column == column:
            describe_levels(
                self.search, &self.search.best, cells, n_levels, self.items, self.tree_arena
            )
            for level in self.search.best.levels[:self.search.best.n_levels]:
                level.bin = self.bins[level.bin]
        return 0
