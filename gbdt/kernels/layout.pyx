"""Where each column's cells lie in a histogram, and which of them each row adds to."""

cimport cython
from libc.stdint cimport UINT16_MAX, UINT32_MAX
from libc.string cimport memcpy, memset

from gbdt.kernels.presort cimport Column, is_plain
from gbdt.kernels.team cimport CHUNK_ROWS, Team, chunk_size, count_chunks

from gbdt.kernels.grouping import WIDEST_BLOCK, group_columns
from gbdt.peers.group import current_peers


cdef inline Py_ssize_t count_codes(const Column* column) noexcept nogil:
    return column.n_bins + column.has_missing


cdef void pack_dense_task(void* layout, Py_ssize_t chunk, int thread) noexcept nogil:
    (<Layout>layout).pack_dense(chunk)


cdef void pack_sparse_task(void* layout, Py_ssize_t block, int thread) noexcept nogil:
    if not (<Layout>layout).blocks[block].slots:
        (<Layout>layout).pack_sparse(&(<Layout>layout).blocks[block])


@cython.final
cdef class Layout:
    def __init__(self, Columns columns, Team team):
        cdef Py_ssize_t index, n_columns = columns.n_columns
        cdef const Column* given = columns.columns
        self.columns, self.arena = columns, Arena()
        n_codes = [count_codes(&given[index]) for index in range(columns.n_dense)]
        n_threads = team.size if current_peers().size == 1 else 1  # Peers must share a layout.
        n_sparse_cells = sum([given[i].n_bins + 1 for i in range(columns.n_dense, n_columns)])
        blocks = group_columns(n_codes, n_sparse_cells, columns.spread.total_rows, n_threads)
        order = []
        for block in blocks:
            for strip in block:
                members = [index for slot in strip for index in slot]
                order += sorted([(is_plain(&given[index]), index) for index in members])
        self.reorder([index for _, index in order] + list(range(columns.n_dense, n_columns)))
        self.blocks = <Block*>self.arena.take(n_columns, sizeof(Block))
        self.strips = <Block*>self.arena.take(n_columns, sizeof(Block))
        for block in blocks:
            self.add_dense_block(block)
        self.add_sparse_blocks(team.size)
        if self.histogram_size > UINT32_MAX:
            raise ValueError(
                f"A histogram holds up to {UINT32_MAX:,} bins in all, but these columns need "
                f"{self.histogram_size:,}. Drop some, or use split_search='histogram'."
            )
        cdef double work = self.cells_per_row * columns.n_rows
        with nogil:
            team.run(pack_dense_task, <void*>self, count_chunks(columns.n_rows), work)
            team.run(pack_sparse_task, <void*>self, self.n_blocks, work)

    cdef int reorder(self, list order) except -1:
        cdef Py_ssize_t index, old, n_columns = len(order)
        cdef Column* columns = <Column*>self.arena.take(n_columns, sizeof(Column))
        self.as_given = <Py_ssize_t*>self.arena.take(n_columns, sizeof(Py_ssize_t))
        self.first_cell = <Py_ssize_t*>self.arena.take(n_columns + 1, sizeof(Py_ssize_t))
        for index, old in enumerate(order):
            columns[index], self.as_given[old] = self.columns.columns[old], index
            self.first_cell[index] = self.n_cells
            self.n_cells += columns[index].n_bins + 1
        memcpy(self.columns.columns, columns, n_columns * sizeof(Column))
        self.first_cell[n_columns] = self.histogram_size = self.n_cells
        return 0

    cdef int make_slot(self, Slot* slot, list columns) except -1:
        cdef Py_ssize_t cell, member, rest, index = columns[0], n = len(columns)
        cdef const Column* column
        slot.n_columns = n
        slot.columns = <Py_ssize_t*>self.arena.take(n, sizeof(Py_ssize_t))
        for member in range(n):
            slot.columns[member] = columns[member]
        if n == 1:
            slot.first_cell = self.first_cell[index]
            slot.n_cells = self.first_cell[index + 1] - slot.first_cell
            return 0
        slot.first_cell, slot.n_cells = self.histogram_size, 1
        for index in columns:
            slot.n_cells *= count_codes(&self.columns.columns[index])
        self.histogram_size += slot.n_cells
        slot.parts = <uint32_t*>self.arena.take(slot.n_cells * n, sizeof(uint32_t))
        for cell in range(slot.n_cells):
            rest = cell
            for member in range(n):
                column = &self.columns.columns[slot.columns[member]]
                slot.parts[cell * n + member] = (
                    self.first_cell[slot.columns[member]]
                    + (not column.has_missing) + rest % count_codes(column)
                )
                rest //= count_codes(column)
        return 0

    cdef int add_dense_block(self, list strips) except -1:
        cdef Py_ssize_t index, place = 0, width = sum(map(len, strips))
        cdef Block* block = &self.blocks[self.n_blocks]
        cdef Block* strip
        cdef Slot* slot
        block.first_column = self.blocks[self.n_blocks - 1].end_column if self.n_blocks else 0
        block.end_column, block.width, block.pitch = block.first_column, width, width
        block.slots = <Slot*>self.arena.take(width, sizeof(Slot))
        block.dense_cells = <uint16_t*>self.arena.take(self.columns.n_rows, 2 * width)
        block.first_cell = self.histogram_size
        for index, columns in enumerate([each for slots in strips for each in slots]):
            self.make_slot(&block.slots[index], [self.as_given[old] for old in columns])
            block.first_cell = min(block.first_cell, block.slots[index].first_cell)
        for slot in block.slots[:width]:
            if slot.first_cell + slot.n_cells - block.first_cell > UINT16_MAX + 1:
                raise OverflowError("A block's cells must lie within 16 bits of its first.")
        if width > WIDEST_BLOCK:
            raise OverflowError(f"A block holds at most {WIDEST_BLOCK} slots.")
        for slots in strips:
            strip = &self.strips[self.n_strips]
            strip[0] = block[0]
            strip.first_column = block.end_column
            strip.end_column = block.end_column = block.end_column + sum(map(len, slots))
            strip.slots, strip.dense_cells = block.slots + place, block.dense_cells + place
            strip.width = len(slots)
            place += strip.width
            self.n_strips += 1
        self.n_blocks += 1
        self.cells_per_row += width + 4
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
            self.blocks[self.n_blocks] = self.strips[self.n_strips] = Block(
                start, end, self.first_cell[start], NULL, 0, 0, NULL,
                <int64_t*>self.arena.take(self.columns.n_rows + 2, sizeof(int64_t)),
                <uint32_t*>self.arena.take(n_entries, sizeof(uint32_t)),
            )
            self.n_blocks, self.n_strips = self.n_blocks + 1, self.n_strips + 1
            self.cells_per_row += 4 + <double>n_entries / max(self.columns.n_rows, 1)
            start, n_left = end, n_left - 1
        return 0

    cdef void pack_dense(self, Py_ssize_t chunk) noexcept nogil:
        cdef Py_ssize_t start = chunk * CHUNK_ROWS, n = chunk_size(chunk, self.columns.n_rows)
        cdef Py_ssize_t index, place, member, i
        cdef uint16_t[CHUNK_ROWS] cells
        cdef uint16_t step, least_code
        cdef const Column* column
        cdef const Slot* slot
        cdef Block block
        for index in range(self.n_blocks):
            block = self.blocks[index]
            for place in range(block.width):
                slot, step = &block.slots[place], 1
                for i in range(n):
                    cells[i] = slot.first_cell - block.first_cell
                for member in range(slot.n_columns):
                    column = &self.columns.columns[slot.columns[member]]
                    least_code = slot.n_columns > 1 and not column.has_missing
                    for i in range(n):
                        cells[i] += step * (column.codes[start + i] - least_code)
                    step *= count_codes(column)
                for i in range(n):
                    block.dense_cells[(start + i) * block.width + place] = cells[i]

    cdef void pack_sparse(self, Block* block) noexcept nogil:
        # A counting sort by row. Each start begins one place late and ends in its own place.
        cdef const Column* columns = self.columns.columns + block.first_column
        cdef const Py_ssize_t* first_cell = self.first_cell + block.first_column
        cdef int64_t* starts = block.row_starts
        cdef Py_ssize_t row, index, bin, rank
        memset(starts, 0, (self.columns.n_rows + 2) * sizeof(int64_t))
        for index in range(block.end_column - block.first_column):
            for rank in range(columns[index].starts[columns[index].n_bins + 1]):
                starts[columns[index].order[rank] + 2] += 1
        for row in range(self.columns.n_rows):
            starts[row + 2] += starts[row + 1]
        for index in range(block.end_column - block.first_column):
            for bin in range(columns[index].n_bins + 1):
                for rank in range(columns[index].starts[bin], columns[index].starts[bin + 1]):
                    row = columns[index].order[rank]
                    block.sparse_cells[starts[row + 1]] = first_cell[index] - first_cell[0] + bin
                    starts[row + 1] += 1
