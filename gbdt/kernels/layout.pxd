cimport cython
from libc.stdint cimport int64_t, uint16_t, uint32_t

from gbdt.kernels.arena cimport Arena
from gbdt.kernels.presort cimport Columns


# One cell for each row to add to: a bin of one column, or a combination of several columns' bins.
cdef struct Slot:
    Py_ssize_t first_cell
    Py_ssize_t n_cells
    Py_ssize_t n_columns
    Py_ssize_t* columns
    uint32_t* parts  # With several columns: each combination's cell in each of them.


# A few slots, or many sparse columns, stored row by row as cells counted from `first_cell`.
cdef struct Block:
    Py_ssize_t first_column, end_column
    Py_ssize_t first_cell
    Slot* slots  # NULL in a sparse block.
    Py_ssize_t width  # Slots.
    Py_ssize_t pitch  # From one row's `dense_cells` to the next's.
    uint16_t* dense_cells
    int64_t* row_starts  # The rest is for sparse blocks.
    uint32_t* sparse_cells


@cython.final
cdef class Layout:
    cdef Columns columns  # Reordered, so that each strip's are together.
    cdef Py_ssize_t* as_given  # Their indices in an order that does not depend on the threads.
    cdef Py_ssize_t* first_cell  # Of each column, then `n_cells`.
    cdef Py_ssize_t n_cells
    cdef Py_ssize_t histogram_size  # The columns' cells, then the combinations'.
    cdef readonly double cells_per_row
    cdef Block* blocks
    cdef Py_ssize_t n_blocks
    cdef Block* strips  # The blocks, cut lengthwise if there are fewer than threads.
    cdef Py_ssize_t n_strips
    cdef Arena arena

    cdef int reorder(self, list order) except -1
    cdef int make_slot(self, Slot* slot, list columns) except -1
    cdef int add_dense_block(self, list strips) except -1
    cdef int add_sparse_blocks(self, int n_threads) except -1
    cdef void pack_dense(self, Py_ssize_t chunk) noexcept nogil
    cdef void pack_sparse(self, Block* block) noexcept nogil
