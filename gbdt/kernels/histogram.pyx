"""Sum a leaf's rows by column and bin.

A finished histogram is cumulative: a column's cell b sums its bins 0 to b.
"""

cimport cython
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from gbdt.kernels.cells cimport add_to, cell_of, minus, plus, prefetch
from gbdt.kernels.gradients cimport Gradients
from gbdt.kernels.partition cimport Span
from gbdt.kernels.presort cimport Column

import os
cdef int BLOCK_COLUMNS = int(os.environ.get("T_BLOCK", 16))
cdef double PART_RATIO = float(os.environ.get("T_PART", 8))
cdef enum:
    BLOCK_CELLS = 1 << 16
cdef int ROWS_AHEAD = int(os.environ.get("T_AHEAD", 16))
cdef int PAD = int(os.environ.get("T_PAD", 1))
cdef int ROUND = int(os.environ.get("T_ROUND", 1))
cdef int BURST = int(os.environ.get("T_BURST", 1))


cdef inline void add_to_four(Cell* cells, uint64_t targets, Cell cell) noexcept nogil:
    add_to(cells + (targets & 0xFFFF), cell)
    add_to(cells + (targets >> 16 & 0xFFFF), cell)
    add_to(cells + (targets >> 32 & 0xFFFF), cell)
    add_to(cells + (targets >> 48), cell)


cdef inline void fill_words(
    Cell* cells, const Block* block, const uint32_t* rows, Py_ssize_t n, const Pair* pairs,
    int n_words,
) noexcept nogil:
    # The innermost loop of training. A word holds four columns' cells.
    cdef Py_ssize_t i, slot, ahead, width = block.stride, n_odd = block.n_columns & 3, n_ahead = ROWS_AHEAD
    cdef const uint16_t* dense_cells = block.dense_cells
    cdef const uint16_t* targets
    cdef uint64_t[4] words
    cdef Cell cell
    for i in range(min(n, n_ahead * BURST)):
        prefetch(dense_cells + rows[i] * width)
        prefetch(pairs + rows[i])
    for i in range(n):
        ahead = rows[min(i + n_ahead, n - 1)]
        prefetch(dense_cells + ahead * width)
        prefetch(dense_cells + ahead * width + width - 1)
        prefetch(pairs + ahead)
        targets = dense_cells + rows[i] * width
        cell = cell_of(pairs[rows[i]])
        for slot in range(n_words):
            memcpy(&words[slot], targets + 4 * slot, 8)
        for slot in range(n_words):
            add_to_four(cells, words[slot], cell)
        for slot in range(n_odd):
            add_to(cells + targets[4 * n_words + slot], cell)


cdef void fill_dense(
    Cell* cells, const Block* block, const uint32_t* rows, Py_ssize_t n, const Pair* pairs
) noexcept nogil:
    # A constant count of words lets the compiler unroll each copy.
    if block.n_columns >= 16:
        fill_words(cells, block, rows, n, pairs, 4)
    elif block.n_columns >= 12:
        fill_words(cells, block, rows, n, pairs, 3)
    elif block.n_columns >= 8:
        fill_words(cells, block, rows, n, pairs, 2)
    elif block.n_columns >= 4:
        fill_words(cells, block, rows, n, pairs, 1)
    else:
        fill_words(cells, block, rows, n, pairs, 0)


cdef inline void fill_sparse(
    Cell* cells, const Block* block, const uint32_t* rows, Py_ssize_t n, const Pair* pairs
) noexcept nogil:
    cdef const int64_t* starts = block.row_starts
    cdef const uint32_t* targets = block.sparse_cells
    cdef Py_ssize_t i, entry
    cdef Cell cell
    for i in range(n):
        prefetch(targets + starts[rows[min(i + ROWS_AHEAD // 2, n - 1)]])
        cell = cell_of(pairs[rows[i]])
        for entry in range(starts[rows[i]], starts[rows[i] + 1]):
            add_to(cells + targets[entry], cell)


cdef void pack_task(void* layout, Py_ssize_t index, int thread) noexcept nogil:
    cdef Block* block = &(<Layout>layout).blocks[index]
    if block.dense_cells:
        (<Layout>layout).pack_dense(block)
    else:
        (<Layout>layout).pack_sparse(block)


@cython.final
cdef class Layout:
    """Where each column's cells lie in a histogram, and which of them each row adds to."""

    def __init__(self, Columns columns, Team team):
        cdef Py_ssize_t index
        self.columns, self.arena = columns, Arena()
        self.first_cell = <Py_ssize_t*>self.arena.take(columns.n_columns + 1, sizeof(Py_ssize_t))
        for index in range(columns.n_columns):
            self.first_cell[index] = self.n_cells
            self.n_cells += columns.columns[index].n_bins + 1
        self.first_cell[columns.n_columns] = self.n_cells
        self.blocks = <Block*>self.arena.take(columns.n_columns, sizeof(Block))
        self.add_dense_blocks(team.size)
        self.add_sparse_blocks(team.size)
        with nogil:
            team.run(pack_task, <void*>self, self.n_blocks, self.cells_per_row * columns.n_rows)

    cdef int add_dense_blocks(self, int n_threads) except -1:
        cdef Py_ssize_t end, start = 0, n_dense = self.columns.n_dense
        cdef Py_ssize_t n_left = (n_dense + BLOCK_COLUMNS - 1) // BLOCK_COLUMNS
        if n_left > 1:
            n_left += (n_threads - n_left % n_threads) % n_threads if n_left > n_threads else 0
        while start < n_dense:
            end = min(start + ROUND * ((n_dense - start + ROUND * n_left - 1) // (ROUND * n_left)), n_dense)
            while self.first_cell[end] - self.first_cell[start] > BLOCK_CELLS:
                end -= 1
            self.blocks[self.n_blocks] = Block(
                start, end - start, (end - start + PAD - 1) // PAD * PAD,
                <uint16_t*>self.arena.take(self.columns.n_rows, (end - start + PAD - 1) // PAD * PAD * sizeof(uint16_t)),
                NULL, NULL,
            )
            self.n_blocks += 1
            start, n_left = end, max(n_left - 1, 1)
        self.cells_per_row += n_dense
        return 0

    cdef int add_sparse_blocks(self, int n_threads) except -1:
        cdef Py_ssize_t index, end, n_entries, start = self.columns.n_dense
        cdef Py_ssize_t n_columns = self.columns.n_columns
        cdef Py_ssize_t n_left = min(n_threads, (n_columns - start) // 64 + 1)
        cdef const Column* columns = self.columns.columns
        while start < n_columns:
            end = start + (n_columns - start + n_left - 1) // n_left
            n_entries = 0
            for index in range(start, end):
                n_entries += columns[index].starts[columns[index].n_bins + 1]
            self.blocks[self.n_blocks] = Block(
                start, end - start, 0, NULL,
                <int64_t*>self.arena.take(self.columns.n_rows + 2, sizeof(int64_t)),
                <uint32_t*>self.arena.take(n_entries, sizeof(uint32_t)),
            )
            self.n_blocks += 1
            self.cells_per_row += 4 + <double>n_entries / self.columns.n_rows
            start, n_left = end, n_left - 1
        return 0

    cdef void pack_dense(self, Block* block) noexcept nogil:
        cdef const Column* columns = self.columns.columns + block.first_column
        cdef const Py_ssize_t* first_cell = self.first_cell + block.first_column
        cdef Py_ssize_t row, slot
        for row in range(self.columns.n_rows):
            for slot in range(block.n_columns):
                block.dense_cells[row * block.stride + slot] = (
                    first_cell[slot] - first_cell[0] + columns[slot].codes[row]
                )

    cdef void pack_sparse(self, Block* block) noexcept nogil:
        # A counting sort by row. Each start begins one place late and ends in its own place.
        cdef const Column* columns = self.columns.columns + block.first_column
        cdef const Py_ssize_t* first_cell = self.first_cell + block.first_column
        cdef int64_t* starts = block.row_starts
        cdef Py_ssize_t row, slot, bin, rank
        memset(starts, 0, (self.columns.n_rows + 2) * sizeof(int64_t))
        for slot in range(block.n_columns):
            for rank in range(columns[slot].starts[columns[slot].n_bins + 1]):
                starts[columns[slot].order[rank] + 2] += 1
        for row in range(self.columns.n_rows):
            starts[row + 2] += starts[row + 1]
        for slot in range(block.n_columns):
            for bin in range(columns[slot].n_bins + 1):
                for rank in range(columns[slot].starts[bin], columns[slot].starts[bin + 1]):
                    row = columns[slot].order[rank]
                    block.sparse_cells[starts[row + 1]] = first_cell[slot] - first_cell[0] + bin
                    starts[row + 1] += 1


cdef void fill_task(void* job, Py_ssize_t index, int thread) noexcept nogil:
    cdef Py_ssize_t n_blocks = (<Histograms>job).layout.n_blocks
    (<Histograms>job).fill_part(
        &(<Histograms>job).layout.blocks[index % n_blocks], index // n_blocks
    )


@cython.final
cdef class Histograms:
    """Fills a histogram by blocks of columns and, on a tall leaf, by parts of its rows too."""

    def __init__(self, Layout layout, Partition partition, Gradients gradients):
        self.layout, self.partition, self.pairs = layout, partition, gradients.pairs
        self.team, self.arena = partition.team, Arena()
        self.max_parts = partition.n_shards if layout.n_blocks < 4 * self.team.size else 1
        self.parts = <Cell**>self.arena.take(self.max_parts, sizeof(Cell*))
        for part in range(1, self.max_parts):
            self.parts[part] = <Cell*>self.arena.take(layout.n_cells, sizeof(Cell))

    cdef void fill(self, int leaf, double n_rows, Cell* histogram) noexcept nogil:
        # Each column must then be finished, before the next fill.
        cdef double n_adds = n_rows * self.layout.cells_per_row
        self.leaf = leaf
        self.parts[0] = histogram
        self.n_parts = <int>min(self.max_parts, 1 + n_adds / (PART_RATIO * self.layout.n_cells + 1))
        self.team.run(
            fill_task, <void*>self, self.layout.n_blocks * self.n_parts,
            0.5 * (n_adds + self.layout.n_cells),
        )

    cdef void fill_part(self, const Block* block, int part) noexcept nogil:
        cdef const Py_ssize_t* first_cell = self.layout.first_cell + block.first_column
        cdef Cell* cells = self.parts[part] + first_cell[0]
        cdef int shard, n_shards = self.partition.n_shards
        cdef const uint32_t* rows
        cdef Span span
        memset(cells, 0, (first_cell[block.n_columns] - first_cell[0]) * sizeof(Cell))
        for shard in range(n_shards * part // self.n_parts, n_shards * (part + 1) // self.n_parts):
            span = self.partition.span(self.leaf, shard)
            rows = self.partition.rows + span.start
            if block.dense_cells:
                fill_dense(cells, block, rows, span.end - span.start, self.pairs)
            else:
                fill_sparse(cells, block, rows, span.end - span.start, self.pairs)

    cdef void finish(
        self, Py_ssize_t first_column, Py_ssize_t end_column, Cell total, Cell* parent
    ) noexcept nogil:
        # Makes these columns cumulative, and turns the parent's, if given, into the sibling's.
        cdef const Py_ssize_t* first_cell = self.layout.first_cell
        cdef Cell* cells = self.parts[0]
        cdef const Cell* other
        cdef const Column* column
        cdef Py_ssize_t index, cell, part
        cdef Cell running
        for part in range(1, self.n_parts):
            other = self.parts[part]
            for cell in range(first_cell[first_column], first_cell[end_column]):
                add_to(cells + cell, other[cell])
        for index in range(first_column, end_column):
            column = &self.layout.columns.columns[index]
            if not column.codes:
                running = total
                for cell in range(first_cell[index], first_cell[index + 1]):
                    running = minus(running, cells[cell])
                cells[first_cell[index] + column.zero_bin] = running
            running = Cell(0, 0, 0, 0)
            for cell in range(first_cell[index], first_cell[index + 1]):
                running = plus(running, cells[cell])
                cells[cell] = running
                if parent:
                    parent[cell] = minus(parent[cell], running)
