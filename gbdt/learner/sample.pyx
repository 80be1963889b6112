"""A copy, row by row, of the few rows that one tree sees. It spares a copy of the whole table."""

cimport cython

from gbdt.binning.layout cimport PACKED_TOGETHER, Block
from gbdt.learner.cells cimport Pair


cdef void gather_task(void* sample, Py_ssize_t index, int thread) noexcept nogil:
    (<Sample>sample).gather_from(index * PACKED_TOGETHER)


@cython.final
cdef class Sample:
    def __init__(self, Layout layout, Partition partition, Gradients gradients):
        # There is room for every row, but only what is written takes memory.
        self.layout, self.partition, self.gradients = layout, partition, gradients
        self.arena = Arena()
        self.dense_cells = <uint8_t*>self.arena.take(layout.n_dense_bytes, 1)
        self.pairs.full = <Pair*>self.arena.take(layout.n_rows, sizeof(Pair))
        self.steps = <uint8_t*>self.arena.take(layout.n_rows, 1)
        self.first_places = <uint32_t*>self.arena.take(layout.n_rows // 256 + 1, sizeof(uint32_t))
        self.low_bits = <uint8_t*>self.arena.take(layout.n_rows, 1)

    cdef int gather(self) except -1 nogil:
        # Copies the root's rows, once their gradients are loaded.
        self.n_rows = self.partition.count(0)
        self.pairs.steps = self.steps if self.gradients.pairs.steps else NULL
        self.partition.threads.run(
            gather_task, <void*>self, (self.n_rows + PACKED_TOGETHER - 1) // PACKED_TOGETHER,
            self.n_rows * self.layout.cells_per_row,
        )
        return 0

    cdef void gather_from(self, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t place, row, n = min(<Py_ssize_t>PACKED_TOGETHER, self.n_rows - start)
        cdef const Block* block
        cdef uint8_t* cells
        cdef uint32_t[PACKED_TOGETHER] room
        cdef Py_ssize_t last = self.partition.list_rows(0, start - 1, 1, room)[0] if start else 0
        cdef const uint32_t* rows = self.partition.list_rows(0, start, n, room)
        for place in range(start, start + n):
            row = rows[place - start]
            self.low_bits[row] = place & 255
            if place == 0 or last >> 8 != row >> 8:
                self.first_places[row >> 8] = place
            last = row
            if self.pairs.steps:
                self.pairs.steps[place] = self.gradients.pairs.steps[row]
            else:
                self.pairs.full[place] = self.gradients.pairs.full[row]
        for block in self.layout.blocks[:self.layout.n_blocks]:
            cells = self.dense_cells + block.first_byte + start * block.pitch
            self.layout.pack_rows(block, rows, n, cells)

    cdef void find_places(
        self, const uint32_t* rows, Py_ssize_t n, uint32_t* places
    ) noexcept nogil:
        cdef Py_ssize_t i
        cdef uint32_t first
        for i in range(n):
            first = self.first_places[rows[i] >> 8]
            places[i] = first + (self.low_bits[rows[i]] - first & 255)
