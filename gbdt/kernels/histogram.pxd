cimport cython
from libc.stdint cimport uint32_t

from gbdt.kernels.arena cimport Arena
from gbdt.kernels.cells cimport Cell, Pair
from gbdt.kernels.layout cimport Block, Layout
from gbdt.kernels.partition cimport Partition
from gbdt.kernels.team cimport Team


@cython.final
cdef class Histograms:
    cdef Layout layout
    cdef Partition partition
    cdef Team team
    cdef object peers  # None on one machine.
    cdef Arena arena
    cdef const Pair* pairs
    cdef const Block* strips
    cdef Py_ssize_t n_strips
    cdef Cell** parts  # parts[0] is the histogram being filled; the others add to it.
    cdef int n_parts, max_parts
    cdef int leaf

    cdef double start(self, int leaf, double n_rows, Cell* histogram) except -1 nogil
    cdef void fill_strip(self, const Block* strip) noexcept nogil
    cdef void merge_parts(self, Py_ssize_t first_cell, Py_ssize_t end_cell) noexcept nogil
    cdef void fill_column(
        self, uint32_t leaf, const uint32_t* rows, Cell total, Py_ssize_t index, Cell* histogram
    ) noexcept nogil
    cdef void fill_part(self, const Block* block, int part) noexcept nogil
    cdef void finish(
        self, Py_ssize_t first_column, Py_ssize_t end_column, Cell total, Cell* parent
    ) noexcept nogil
