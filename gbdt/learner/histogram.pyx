"""Sum a leaf's rows by column and bin.

A finished histogram is cumulative: a column's cell b sums its bins 0 to b.
"""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from gbdt.binning.layout cimport ROW_ROOM, Bundle
from gbdt.binning.presort cimport Column, bin_of_row, count_codes, end_cell
from gbdt.learner.cells cimport (
    MOST_PACKED_ROWS,
    Pairs,
    add_to,
    cell_of,
    minus,
    pair_at,
    plus,
    unpack,
)
from gbdt.learner.fill cimport ROWS_AHEAD, fill_bytes, fill_dense
from gbdt.runtime.buffers cimport prefetch

import numpy as np

cdef enum:
    ADDS_PER_UNPACKED_CELL = 6  # With fewer, wide cells are quicker. The sums are the same.


cdef void fill_packed(
    Cell* cells, Packed* packed, const Block* block, const uint32_t* rows, Py_ssize_t n,
    Pairs pairs,
) noexcept nogil:
    # For up to MOST_PACKED_ROWS. `packed` is numbered as `cells` are, and is all zeros before and
    # after.
    cdef Py_ssize_t cell, place, first
    cdef Packed[ROW_ROOM * 256] by_byte
    cdef Packed* lanes
    cdef Cell* sums
    if block.offsets:
        memset(by_byte, 0, 256 * block.width * sizeof(Packed))
        fill_bytes(by_byte, block[0], rows, n, pairs)
    else:
        fill_dense(packed, block, rows, n, pairs)
    for place in range(block.width):
        first = block.bundles[place].first_cell - block.first_cell
        sums, lanes = cells + first, &by_byte[256 * place] if block.offsets else packed + first
        for cell in range(block.bundles[place].n_cells):
            sums[cell] = plus(sums[cell], unpack(lanes[cell]))
        if not block.offsets:
            memset(lanes, 0, block.bundles[place].n_cells * sizeof(Packed))


cdef inline void fill_sparse(
    Cell* cells, const Block* block, const uint32_t* rows, Py_ssize_t n, const Pairs* pairs
) noexcept nogil:
    cdef const int64_t* starts = block.row_starts
    cdef const uint32_t* targets = block.sparse_cells
    cdef Py_ssize_t i, entry
    cdef Cell cell
    for i in range(n):
        prefetch(targets + starts[rows[min(i + ROWS_AHEAD // 8, n - 1)]])
        cell = cell_of(pair_at(pairs, rows[i]))
        for entry in range(starts[rows[i]], starts[rows[i] + 1]):
            add_to(cells + targets[entry], cell)


cdef void clear_block(Cell* histogram, const Block* block, const Column* columns) noexcept nogil:
    cdef Py_ssize_t start = columns[block.first_column].first_cell
    cdef const Bundle* bundle
    memset(histogram + start, 0, (end_cell(&columns[block.end_column - 1]) - start) * sizeof(Cell))
    for bundle in block.bundles[:block.width]:
        if bundle.n_columns > 1:
            memset(histogram + bundle.first_cell, 0, bundle.n_cells * sizeof(Cell))


cdef inline Cell sum_cells(const Cell* cells, Py_ssize_t n) noexcept nogil:
    cdef Cell total = cells[0]
    cdef Py_ssize_t i
    for i in range(1, n):
        add_to(&total, cells[i])
    return total


cdef void take_apart(Cell* histogram, const Bundle* bundle, const Column* columns) noexcept nogil:
    # Each bin of the last column has a run of combinations, whose sum is its cell. Added onto the
    # first, the runs become the combinations of the other columns, and so on.
    cdef Cell* combinations = histogram + bundle.first_cell
    cdef Py_ssize_t member, code, i, n = bundle.n_cells
    cdef const Column* column
    cdef Cell* cells
    for member in reversed(range(bundle.n_columns)):
        column = &columns[bundle.columns[member]]
        cells = histogram + column.first_cell + (not column.has_missing)
        if member == 0:
            memcpy(cells, combinations, n * sizeof(Cell))
            return
        n //= count_codes(column)
        for code in range(count_codes(column)):
            cells[code] = sum_cells(combinations + code * n, n)
            for i in range(n if code else 0):
                add_to(combinations + i, combinations[code * n + i])


cdef void fill_task(void* job, Py_ssize_t index, int thread) noexcept nogil:
    cdef Py_ssize_t n_slices = (<Histograms>job).n_part_slices
    (<Histograms>job).fill_part(&(<Histograms>job).part_slices[index % n_slices], index // n_slices)


@cython.final
cdef class Histograms:
    """Fills a histogram by slices of columns and, for a tall leaf, by parts of its rows."""

    def __init__(self, Layout layout, Partition partition, Gradients gradients):
        self.layout, self.partition, self.pairs = layout, partition, &gradients.pairs
        self.gradients = gradients
        self.sample = None if layout.has_rows else Sample(layout, partition, gradients)
        self.context, self.arena = gradients.context, Arena()
        cdef int n_threads = self.context.threads.size
        self.slices = <Block*>self.arena.take(2 * layout.n_slices, sizeof(Block))
        self.part_slices = self.slices + layout.n_slices
        self.n_slices = layout.cut_blocks(n_threads, self.slices)
        self.max_parts = partition.n_shards if layout.n_blocks < 4 * n_threads else 1
        self.parts = <Cell**>self.arena.take(self.max_parts, sizeof(Cell*))
        for part in range(1, self.max_parts):
            self.parts[part] = <Cell*>self.arena.take(layout.histogram_size, sizeof(Cell))
        if gradients.may_be_low:
            size = self.max_parts * layout.histogram_size * sizeof(Packed)
            self.packed = <Packed*>memset(self.arena.take(size, 1), 0, size)

    cdef int start_tree(self) except -1 nogil:
        return 0 if self.sample is None else self.sample.gather()

    cdef double start(self, int leaf, double n_rows, Cell* histogram) except -1 nogil:
        # Each slice must then be filled, and its columns finished. Returns the nanoseconds of
        # work that are left: only the merging, if the rows were shared out.
        cdef double n_adds = n_rows * self.layout.cells_per_row
        cdef double work = 0.5 * (n_adds + self.layout.histogram_size)
        self.leaf = leaf
        self.parts[0] = histogram
        cdef int n_threads = self.context.threads.size
        # Each part has a histogram to clear and merge, and each slice fetches the rows again.
        # A cell costs about as much as a row, so their sum is least where the two are alike.
        self.n_parts = self.max_parts
        while self.n_parts > 1 and (
            self.n_parts * self.n_parts * self.layout.histogram_size > 2 * n_threads * n_rows
        ):
            self.n_parts //= 2
        self.is_filled = self.n_parts > 1 or not self.context.is_alone
        if not self.is_filled:
            return work
        self.n_part_slices = self.layout.cut_blocks(n_threads // self.n_parts, self.part_slices)
        self.context.threads.run(fill_task, <void*>self, self.n_part_slices * self.n_parts, work)
        if not self.context.is_alone:
            with gil:
                self.add_up()
        return (self.n_parts - 1) * self.layout.n_cells

    cdef int add_up(self) except -1:
        # Over all processes. The combinations' cells are used up, so they need not travel.
        cdef Cell* cells = self.parts[0]
        cdef const Block* block
        spans = []
        for block in self.layout.blocks[:self.layout.n_blocks]:
            spans.append((block.first_cell, end_cell(&self.layout.columns[block.end_column - 1])))
            self.merge_parts(block.first_cell, end_cell(&self.layout.columns[block.end_column - 1]))
        self.n_parts = 1
        histogram = np.asarray(<double[:self.layout.histogram_size, :4]><double*>cells)
        pieces = [histogram[start:end] for start, end in spans]
        self.context.communicator.add_cells(pieces, self.gradients.is_low)
        return 0

    cdef void fill_slice(self, const Block* slice) noexcept nogil:
        if not self.is_filled:
            self.fill_part(slice, 0)

    cdef inline void merge_parts(self, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
        cdef Cell* cells = self.parts[0]
        cdef const Cell* other
        cdef Py_ssize_t part, cell
        for part in range(1, self.n_parts):
            other = self.parts[part]
            for cell in range(start, end):
                add_to(cells + cell, other[cell])

    cdef void fill_column(
        self, const uint32_t* rows, Cell total, Py_ssize_t index, Cell* histogram
    ) noexcept nogil:
        # Fills and finishes a single dense column, for a leaf with these rows.
        cdef const Column* column = &self.layout.columns[index]
        cdef Cell* cells = histogram + column.first_cell
        cdef Py_ssize_t i
        cdef Cell cell
        memset(cells, 0, (column.n_bins + 1) * sizeof(Cell))
        for i in range(<Py_ssize_t>total.count):
            cell = cell_of(pair_at(self.pairs, rows[i]))
            add_to(cells + bin_of_row(column, rows[i]), cell)
        self.parts[0], self.n_parts = histogram, 1
        self.finish(index, index + 1, total, NULL)

    cdef void fill_part(self, const Block* block, int part) noexcept nogil:
        cdef Py_ssize_t n_rows = self.partition.count(self.leaf)
        cdef Py_ssize_t n_each = n_rows // (self.n_parts * MOST_PACKED_ROWS) + 1
        cdef Py_ssize_t batch, start, n, place, n_batches = n_each * self.n_parts
        cdef uint32_t[MOST_PACKED_ROWS] room
        cdef const uint32_t* rows
        cdef Block sampled = block[0]
        clear_block(self.parts[part], block, self.layout.columns)
        for batch in range(n_each * part, n_each * (part + 1)):
            start = n_rows * batch // n_batches
            n = n_rows * (batch + 1) // n_batches - start
            rows = self.partition.list_rows(self.leaf, start, n, room)
            if not block.bundles:
                fill_sparse(self.parts[part] + block.first_cell, block, rows, n, self.pairs)
            elif self.sample is None:
                self.fill_rows(block, part, rows, n, self.pairs[0])
            else:
                sampled.dense_cells = self.sample.dense_cells + block.first_byte
                self.sample.find_places(rows, n, room)
                self.fill_rows(&sampled, part, room, n, self.sample.pairs)
        for place in range(block.width):
            if block.bundles[place].n_columns > 1:
                take_apart(self.parts[part], &block.bundles[place], self.layout.columns)

    cdef void fill_rows(
        self, const Block* block, int part, const uint32_t* rows, Py_ssize_t n, Pairs pairs
    ) noexcept nogil:
        cdef Cell* cells = self.parts[part] + block.first_cell
        cdef Py_ssize_t place, n_cells = 0
        for place in range(block.width):
            n_cells += block.bundles[place].n_cells
        if pairs.steps and n * block.width > ADDS_PER_UNPACKED_CELL * n_cells:
            packed = self.packed + part * self.layout.histogram_size + block.first_cell
            fill_packed(cells, packed, block, rows, n, pairs)
        else:
            fill_dense(cells, block, rows, n, pairs)

    cdef void finish(
        self, Py_ssize_t first_column, Py_ssize_t end_column, Cell total, Cell* parent
    ) noexcept nogil:
        # Makes these columns cumulative, and turns the parent's, if given, into the sibling's.
        cdef const Column* columns = self.layout.columns
        cdef Cell* cells = self.parts[0]
        cdef const Column* column
        cdef Py_ssize_t index, cell
        cdef Cell running
        self.merge_parts(columns[first_column].first_cell, end_cell(&columns[end_column - 1]))
        for index in range(first_column, end_column):
            column = &columns[index]
            if not column.codes:
                running = total
                for cell in range(column.first_cell, end_cell(column)):
                    running = minus(running, cells[cell])
                cells[column.first_cell + column.zero_bin] = running
            running = Cell(0, 0, 0, 0)
            for cell in range(column.first_cell, end_cell(column)):
                running = plus(running, cells[cell])
                cells[cell] = running
                if parent:
                    parent[cell] = minus(parent[cell], running)
