"""Where each column's cells lie in a histogram, and which of them each row adds to."""

cimport cython
from libc.string cimport memset

from gbdt.kernels.presort cimport Column
from gbdt.kernels.team cimport CHUNK_ROWS, Team, chunk_size, count_chunks

cdef enum:
    ROWS_PER_COMBINATION = 300
    MOST_COMBINATIONS = 1024
    TALL_ROWS = 50000
    BLOCK_CELLS = 1 << 16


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
        cdef Py_ssize_t index
        self.columns, self.arena = columns, Arena()
        self.first_cell = <Py_ssize_t*>self.arena.take(columns.n_columns + 1, sizeof(Py_ssize_t))
        for index in range(columns.n_columns):
            self.first_cell[index] = self.n_cells
            self.n_cells += columns.columns[index].n_bins + 1
        self.first_cell[columns.n_columns] = self.histogram_size = self.n_cells
        self.blocks = <Block*>self.arena.take(columns.n_columns, sizeof(Block))
        self.add_dense_blocks(team.size)
        self.add_sparse_blocks(team.size)
        cdef double work = self.cells_per_row * columns.n_rows
        with nogil:
            team.run(pack_dense_task, <void*>self, count_chunks(columns.n_rows), work)
            team.run(pack_sparse_task, <void*>self, self.n_blocks, work)

    cdef list choose_slots(self):
        # Columns with few bins share a slot, so that one add serves them all. Every leaf pays to
        # take the combinations apart again, so there must be far fewer of those than rows.
        cdef Py_ssize_t most = min(
            self.columns.spread.total_rows // ROWS_PER_COMBINATION, MOST_COMBINATIONS
        )
        waiting = sorted(
            [(count_codes(&self.columns.columns[i]), i) for i in range(self.columns.n_dense)],
            reverse=True,
        )
        alone, shared = [], []
        for place in range(len(waiting)):
            if place >= len(waiting):
                break
            size, members = waiting[place][0], [waiting[place][1]]
            while place + 1 < len(waiting) and size * waiting[len(waiting) - 1][0] <= most:
                n_codes, index = waiting.pop()
                size *= n_codes
                members.append(index)
            (shared if len(members) > 1 else alone).append(members)
        return sorted(alone) + shared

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

    cdef int add_dense_blocks(self, int n_threads) except -1:
        chosen = self.choose_slots()
        cdef Py_ssize_t end, start = 0, n_slots = len(chosen)
        cdef Slot* slots = <Slot*>self.arena.take(n_slots, sizeof(Slot))
        for end in range(n_slots):
            self.make_slot(&slots[end], chosen[end])
        # A wide block fetches each row from memory once, but its cells must stay in cache.
        cdef bint is_tall = self.columns.n_rows > TALL_ROWS and self.histogram_size < 300 * n_slots
        cdef Py_ssize_t width = 31 if is_tall else 16
        cdef Py_ssize_t n_left = (n_slots + width - 1) // width
        if n_left > n_threads:
            n_left += (n_threads - n_left % n_threads) % n_threads
        while start < n_slots:
            end = start + min((n_slots - start + n_left - 1) // n_left, width)
            while (
                slots[end - 1].first_cell + slots[end - 1].n_cells
                > slots[start].first_cell + BLOCK_CELLS
            ):
                end -= 1
            self.blocks[self.n_blocks] = Block(
                slots[start].first_cell, end - start, slots + start,
                <uint16_t*>self.arena.take(self.columns.n_rows, (end - start) * sizeof(uint16_t)),
                0, NULL, NULL,
            )
            self.n_blocks += 1
            start, n_left = end, max(n_left - 1, 1)
        self.cells_per_row += n_slots + 4 * self.n_blocks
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
                self.first_cell[start], end - start, NULL, NULL, start,
                <int64_t*>self.arena.take(self.columns.n_rows + 2, sizeof(int64_t)),
                <uint32_t*>self.arena.take(n_entries, sizeof(uint32_t)),
            )
            self.n_blocks += 1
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
            for place in range(block.width if block.slots else 0):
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
        for index in range(block.width):
            for rank in range(columns[index].starts[columns[index].n_bins + 1]):
                starts[columns[index].order[rank] + 2] += 1
        for row in range(self.columns.n_rows):
            starts[row + 2] += starts[row + 1]
        for index in range(block.width):
            for bin in range(columns[index].n_bins + 1):
                for rank in range(columns[index].starts[bin], columns[index].starts[bin + 1]):
                    row = columns[index].order[rank]
                    block.sparse_cells[starts[row + 1]] = first_cell[index] - first_cell[0] + bin
                    starts[row + 1] += 1
