cimport cython
from libc.stdint cimport int64_t, uint16_t, uint32_t

from gbdt.kernels.arena cimport Arena
from gbdt.kernels.cells cimport Cell, Pair
from gbdt.kernels.partition cimport Partition
from gbdt.kernels.presort cimport Columns
from gbdt.kernels.team cimport Team


# Neighbouring columns stored row by row, as the cells that each row adds to.
cdef struct Block:
    Py_ssize_t first_column
    Py_ssize_t n_columns
    Py_ssize_t stride
    uint16_t* dense_cells  # n_columns for each row; NULL in a sparse block.
    int64_t* row_starts
    uint32_t* sparse_cells


@cython.final
cdef class Layout:
    cdef Columns columns
    cdef Py_ssize_t* first_cell  # Of each column, then the size of a histogram.
    cdef Py_ssize_t n_cells
    cdef readonly double cells_per_row
    cdef Block* blocks
    cdef Py_ssize_t n_blocks
    cdef Arena arena

    cdef int add_dense_blocks(self, int n_threads) except -1
    cdef int add_sparse_blocks(self, int n_threads) except -1
    cdef void pack_dense(self, Block* block) noexcept nogil
    cdef void pack_sparse(self, Block* block) noexcept nogil


@cython.final
cdef class Histograms:
    cdef Layout layout
    cdef Partition partition
    cdef Team team
    cdef Arena arena
    cdef const Pair* pairs
    cdef Cell** parts  # parts[0] is the histogram being filled; the others add to it.
    cdef int n_parts, max_parts
    cdef int leaf

    cdef void fill(self, int leaf, double n_rows, Cell* histogram) noexcept nogil
    cdef void fill_part(self, const Block* block, int part) noexcept nogil
    cdef void finish(
        self, Py_ssize_t first_column, Py_ssize_t end_column, Cell total, Cell* parent
    ) noexcept nogil
