cimport cython
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t

from gbdt.binning.presort cimport Column
from gbdt.runtime.arena cimport Arena

cdef enum:
    ROW_ROOM = 32  # A row of any block can be read as this many bundles, and so can its offsets.


# One cell for each row to add to: a bin of one column, or a combination of several columns' bins.
cdef struct Bundle:
    Py_ssize_t first_cell
    Py_ssize_t n_cells
    Py_ssize_t n_columns
    Py_ssize_t* columns  # From one cell to the next, the first one's bin changes fastest.


# A few bundles, or many sparse columns, stored row by row as cells counted from `first_cell`.
cdef struct Block:
    Py_ssize_t first_column, end_column
    Py_ssize_t first_cell
    Bundle* bundles  # NULL in a sparse block.
    Py_ssize_t width  # Bundles.
    Py_ssize_t pitch  # Bytes from one row's `dense_cells` to the next's.
    uint8_t* dense_cells  # Of 16 bits each, or of 8 if there are `offsets`.
    Py_ssize_t first_byte  # Where `dense_cells` would begin, if all blocks' were end to end.
    uint16_t* offsets  # What to add to each bundle's 8 bits.
    int64_t* row_starts  # The rest is for sparse blocks.
    uint32_t* sparse_cells


cdef enum:
    PACKED_TOGETHER = 1024  # Rows. Their cells stay in cache from one column to the next.


@cython.final
cdef class Layout:
    cdef Py_ssize_t n_rows  # Those held here.
    cdef object rows
    cdef Column* columns  # In the order of their cells.
    cdef Py_ssize_t n_columns
    cdef Py_ssize_t* as_given  # Their indices in an order that does not depend on the threads.
    cdef Py_ssize_t n_cells  # Of the columns.
    cdef Py_ssize_t histogram_size  # With the combinations' cells.
    cdef Py_ssize_t n_sparse_entries
    cdef object sparse_rows  # `SparseRows`, once a small leaf has needed them.
    cdef readonly double cells_per_row
    cdef readonly bint has_rows  # Otherwise dense blocks lack `dense_cells`: see `sample.pyx`.
    cdef Py_ssize_t n_dense_bytes
    cdef Block* blocks
    cdef Py_ssize_t n_blocks, n_inherited_blocks
    cdef Block* slices  # The blocks, cut lengthwise as finely as the threads may need.
    cdef Py_ssize_t n_slices
    cdef Arena arena
    cdef tuple owners

    cdef Py_ssize_t cut_blocks(self, Py_ssize_t n_wanted, Block* slices) noexcept nogil
    cdef int inherit(self, Layout base) except -1
    cdef Py_ssize_t add_column(self, const Column* column) except -1
    cdef Py_ssize_t take_cells(self, Py_ssize_t n_cells) except -1
    cdef int make_bundle(self, Bundle* bundle, list columns) except -1
    cdef int add_dense_block(self, list slices, const Column* given, Py_ssize_t* places) except -1
    cdef int allocate_rows(self, Block* block, Block* slices, Py_ssize_t n_slices) except -1
    cdef int add_sparse_block(self, const Column* given, Py_ssize_t n, Py_ssize_t* places) except -1
    cdef void pack_dense(self, Py_ssize_t start) noexcept nogil
    cdef void pack_rows(
        self, const Block* block, const uint32_t* rows, Py_ssize_t n, uint8_t* out
    ) noexcept nogil
    cdef void pack_sparse(self, Block* block) noexcept nogil
