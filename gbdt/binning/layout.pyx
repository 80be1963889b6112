"""Where each column's cells lie in a histogram, and which of them each row adds to.

    histogram  | dense block                       | dense block | sparse block    | ...
    cells      | a0 a1 a2 a3 | b0 b1 | c0 c1 | b*c |             | s0 s1 | t0 t1 t2 |
    one row          + a2                     + b1c0                        + t1

Column a is a bundle by itself. Columns b and c have few bins and share a bundle: a row adds once,
to the cell of its combination, and the combinations are then summed into the columns' own cells.
A row adds only to those sparse columns where it is not zero.
"""

cimport cython
from libc.stdint cimport UINT16_MAX, UINT32_MAX
from libc.string cimport memcpy, memset

from gbdt.binning.presort cimport BinnedColumns, bin_of_row, count_codes, is_plain
from gbdt.runtime.buffers cimport prefetch
from gbdt.runtime.context cimport Context

from itertools import pairwise

from gbdt.binning.bundles import TALL_ROWS, WIDEST_BLOCK, group_columns

cdef enum:
    FEWEST_SPARSE_COLUMNS = 64  # For each further block.
    CELLS_PER_BLOCK_VISIT = 4  # Fetching a row costs about as much as adding to this many cells.


cdef inline void copy_codes(
    const uint8_t* codes, const uint8_t* next_codes, const uint32_t* rows, Py_ssize_t n,
    uint8_t* out, Py_ssize_t pitch,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        prefetch(next_codes + rows[i])
        out[i * pitch] = codes[rows[i]]


cdef void pack_dense_task(void* layout, Py_ssize_t index, int thread) noexcept nogil:
    (<Layout>layout).pack_dense(index * PACKED_TOGETHER)


cdef void pack_sparse_task(void* layout, Py_ssize_t block, int thread) noexcept nogil:
    if block >= (<Layout>layout).n_inherited_blocks and not (<Layout>layout).blocks[block].bundles:
        (<Layout>layout).pack_sparse(&(<Layout>layout).blocks[block])


@cython.final
cdef class Layout:
    """The ``binned`` columns, after those of ``base``, whose rows are shared and not copied."""

    def __init__(self, BinnedColumns binned, Context context, Layout base, bint has_rows):
        cdef Py_ssize_t n_dense = binned.n_dense, n_sparse = binned.n_columns - n_dense
        cdef Py_ssize_t index, start, end, room = binned.n_columns + (base.n_columns if base else 0)
        self.n_rows, self.rows, self.owners = binned.n_rows, binned.rows, (binned, base)
        self.arena, self.has_rows = Arena(), base.has_rows if base else has_rows
        self.columns = <Column*>self.arena.take(room, sizeof(Column))
        self.as_given = <Py_ssize_t*>self.arena.take(room, sizeof(Py_ssize_t))
        self.blocks = <Block*>self.arena.take(room, sizeof(Block))
        self.slices = <Block*>self.arena.take(room, sizeof(Block))
        if base:
            self.inherit(base)
        cdef Py_ssize_t* places = self.as_given + self.n_columns
        n_codes = [count_codes(&binned.columns[index]) for index in range(n_dense)]
        n_threads = context.in_step().threads.size
        for block in group_columns(n_codes, self.rows.total, n_threads):
            self.add_dense_block(block, binned.columns, places)
        n_blocks = min(n_threads, n_sparse // FEWEST_SPARSE_COLUMNS + 1) if n_sparse else 0
        bounds = [n_dense + n_sparse * index // n_blocks for index in range(n_blocks)]
        for start, end in pairwise([*bounds, binned.n_columns]):
            self.add_sparse_block(binned.columns + start, end - start, places + start)
        cdef double work = self.cells_per_row * self.n_rows
        cdef Py_ssize_t n_tasks = (self.n_rows + PACKED_TOGETHER - 1) // PACKED_TOGETHER
        with nogil:
            if self.has_rows:
                context.threads.run(pack_dense_task, <void*>self, n_tasks, work)
            context.threads.run(pack_sparse_task, <void*>self, self.n_blocks, work)

    cdef Py_ssize_t cut_blocks(self, Py_ssize_t n_wanted, Block* slices) noexcept nogil:
        # Joins neighbouring slices until about `n_wanted` are left, and counts them.
        cdef const Block* finest = self.slices
        cdef const Block* block
        cdef Py_ssize_t index, n_finest, n_kept, n = 0, total_width = 0
        for block in self.blocks[:self.n_blocks]:
            total_width += block.width
        for block in self.blocks[:self.n_blocks]:
            n_finest = 1
            while finest[n_finest - 1].end_column < block.end_column:
                n_finest += 1
            n_kept = (n_wanted * block.width + total_width // 2) // max(total_width, 1)
            for index in range(n_finest):
                if index == 0 or index * n_kept % n_finest < n_kept:
                    slices[n], n = finest[index], n + 1
                else:
                    slices[n - 1].width += finest[index].width
                    slices[n - 1].end_column = finest[index].end_column
            finest += n_finest
        return n

    cdef int inherit(self, Layout base) except -1:
        self.n_columns, self.n_slices = base.n_columns, base.n_slices
        self.n_blocks = self.n_inherited_blocks = base.n_blocks
        self.n_cells, self.histogram_size = base.n_cells, base.histogram_size
        self.cells_per_row, self.n_sparse_entries = base.cells_per_row, base.n_sparse_entries
        self.n_dense_bytes = base.n_dense_bytes
        memcpy(self.columns, base.columns, base.n_columns * sizeof(Column))
        memcpy(self.as_given, base.as_given, base.n_columns * sizeof(Py_ssize_t))
        memcpy(self.blocks, base.blocks, base.n_blocks * sizeof(Block))
        memcpy(self.slices, base.slices, base.n_slices * sizeof(Block))
        return 0

    cdef Py_ssize_t add_column(self, const Column* column) except -1:
        self.columns[self.n_columns] = column[0]
        self.columns[self.n_columns].first_cell = self.take_cells(column.n_bins + 1)
        self.n_cells += column.n_bins + 1
        self.n_columns += 1
        return self.n_columns - 1

    cdef Py_ssize_t take_cells(self, Py_ssize_t n_cells) except -1:
        self.histogram_size += n_cells
        if self.histogram_size > UINT32_MAX:
            raise ValueError(
                f"A histogram holds up to {UINT32_MAX:,} bins in all, but these columns need more. "
                "Drop some, or use split_search='histogram'."
            )
        return self.histogram_size - n_cells

    cdef int make_bundle(self, Bundle* bundle, list columns) except -1:
        cdef Py_ssize_t member, n = len(columns)
        cdef const Column* column = NULL
        bundle.n_columns, bundle.n_cells = n, 1
        bundle.columns = <Py_ssize_t*>self.arena.take(n, sizeof(Py_ssize_t))
        for member in range(n):
            bundle.columns[member] = columns[member]
            column = &self.columns[bundle.columns[member]]
            bundle.n_cells *= count_codes(column)
        if n == 1:
            bundle.first_cell, bundle.n_cells = column.first_cell, column.n_bins + 1
        else:
            bundle.first_cell = self.take_cells(bundle.n_cells)
        return 0

    cdef int add_dense_block(self, list slices, const Column* given, Py_ssize_t* places) except -1:
        # `slices` holds lists of bundles of `given` columns. `places` receives where those land.
        cdef Py_ssize_t index, place = 0, width = sum(map(len, slices))
        cdef Block* block = &self.blocks[self.n_blocks]
        cdef Block* slice
        memset(block, 0, sizeof(Block))
        block.first_column, block.first_cell = self.n_columns, self.histogram_size
        block.bundles, block.width = <Bundle*>self.arena.take(width, sizeof(Bundle)), width
        for bundles in slices:
            slice = &self.slices[self.n_slices]
            slice[0] = block[0]
            slice.bundles = block.bundles + place
            slice.first_column, slice.width = self.n_columns, len(bundles)
            # Plain columns stay together, so that they can be searched as one.
            for _, index in sorted([(is_plain(&given[<int>j]), j) for b in bundles for j in b]):
                places[index] = self.add_column(&given[index])
            slice.end_column = block.end_column = self.n_columns
            place, self.n_slices = place + slice.width, self.n_slices + 1
        for place, members in enumerate([bundle for bundles in slices for bundle in bundles]):
            self.make_bundle(&block.bundles[place], [places[index] for index in members])
        if self.histogram_size - block.first_cell > UINT16_MAX + 1 or width > WIDEST_BLOCK:
            raise OverflowError("A block is too wide, or has more cells than 16 bits can count.")
        self.allocate_rows(block, self.slices + self.n_slices - <int>len(slices), len(slices))
        self.n_blocks += 1
        self.cells_per_row += width + CELLS_PER_BLOCK_VISIT
        return 0

    cdef int allocate_rows(self, Block* block, Block* slices, Py_ssize_t n_slices) except -1:
        # Adding offsets slows the fill a little, so only a tall table saves the memory.
        cdef Py_ssize_t place, item_size = 1 if self.n_rows > TALL_ROWS else 2
        cdef Block* slice
        for place in range(block.width):
            item_size = max(item_size, 1 + (block.bundles[place].n_cells > 256))
        block.pitch = item_size * block.width
        block.first_byte = self.n_dense_bytes
        self.n_dense_bytes += (self.n_rows * block.pitch // ROW_ROOM + 2) * ROW_ROOM
        if self.has_rows:
            block.dense_cells = <uint8_t*>self.arena.take(self.n_dense_bytes - block.first_byte, 1)
        if item_size == 1:
            block.offsets = <uint16_t*>memset(self.arena.take(2 * ROW_ROOM, 2), 0, 4 * ROW_ROOM)
            for place in range(block.width):
                block.offsets[place] = block.bundles[place].first_cell - block.first_cell
        for slice in slices[:n_slices]:
            place = slice.bundles - block.bundles
            slice.pitch, slice.first_byte = block.pitch, block.first_byte + place * item_size
            slice.dense_cells = block.dense_cells + place * item_size if self.has_rows else NULL
            slice.offsets = block.offsets + place if block.offsets else NULL
        return 0

    cdef int add_sparse_block(
        self, const Column* given, Py_ssize_t n, Py_ssize_t* places
    ) except -1:
        cdef Py_ssize_t index, first_cell = self.histogram_size, n_entries = 0
        for index in range(n):
            places[index] = self.add_column(&given[index])
            n_entries += given[index].starts[given[index].n_bins + 1]
        self.blocks[self.n_blocks] = self.slices[self.n_slices] = Block(
            self.n_columns - n, self.n_columns, first_cell, NULL, 0, 0, NULL, 0, NULL,
            <int64_t*>self.arena.take(self.n_rows + 2, sizeof(int64_t)),
            <uint32_t*>self.arena.take(n_entries, sizeof(uint32_t)),
        )
        self.n_blocks, self.n_slices = self.n_blocks + 1, self.n_slices + 1
        self.n_sparse_entries += n_entries
        self.cells_per_row += <int>CELLS_PER_BLOCK_VISIT + <double>n_entries / max(self.n_rows, 1)
        return 0

    cdef void pack_dense(self, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t i, n = min(<Py_ssize_t>PACKED_TOGETHER, self.n_rows - start)
        cdef uint32_t[PACKED_TOGETHER] rows
        cdef const Block* block
        for i in range(n):
            rows[i] = start + i
        for block in self.blocks[self.n_inherited_blocks:self.n_blocks]:
            if block.bundles:
                self.pack_rows(block, rows, n, block.dense_cells + start * block.pitch)

    cdef void pack_rows(
        self, const Block* block, const uint32_t* rows, Py_ssize_t n, uint8_t* out
    ) noexcept nogil:
        # Writes the cells of up to PACKED_TOGETHER rows, end to end.
        cdef Py_ssize_t place, member, i, width = block.width
        cdef uint16_t[PACKED_TOGETHER] cells
        cdef uint16_t step, least_code
        cdef bint is_narrow = block.offsets != NULL
        cdef Column column
        cdef const Bundle* bundle
        cdef const Bundle* following
        for place in range(width):
            bundle, step = &block.bundles[place], 1
            if is_narrow and bundle.n_columns == 1:
                following = &block.bundles[min(place + 1, width - 1)]
                copy_codes(
                    <const uint8_t*>self.columns[bundle.columns[0]].codes,
                    <const uint8_t*>self.columns[following.columns[0]].codes,
                    rows, n, out + place, width,
                )
                continue
            for i in range(n):
                cells[i] = 0 if is_narrow else bundle.first_cell - block.first_cell
            for member in range(bundle.n_columns):
                column = self.columns[bundle.columns[member]]
                least_code = bundle.n_columns > 1 and not column.has_missing
                for i in range(n):
                    cells[i] += step * (bin_of_row(&column, rows[i]) - least_code)
                step *= count_codes(&column)
            for i in range(n):
                if is_narrow:
                    out[i * width + place] = cells[i]
                else:
                    (<uint16_t*>out)[i * width + place] = cells[i]

    cdef void pack_sparse(self, Block* block) noexcept nogil:
        # A counting sort by row. Each start begins one place late and ends in its own place.
        cdef const Column* columns = self.columns + block.first_column
        cdef int64_t* starts = block.row_starts
        cdef Py_ssize_t row, index, bin, rank, first_cell
        memset(starts, 0, (self.n_rows + 2) * sizeof(int64_t))
        for index in range(block.end_column - block.first_column):
            for rank in range(columns[index].starts[columns[index].n_bins + 1]):
                starts[columns[index].order[rank] + 2] += 1
        for row in range(self.n_rows):
            starts[row + 2] += starts[row + 1]
        for index in range(block.end_column - block.first_column):
            first_cell = columns[index].first_cell - block.first_cell
            for bin in range(columns[index].n_bins + 1):
                for rank in range(columns[index].starts[bin], columns[index].starts[bin + 1]):
                    row = columns[index].order[rank]
                    block.sparse_cells[starts[row + 1]] = first_cell + bin
                    starts[row + 1] += 1
