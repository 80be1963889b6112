cimport cython
from libc.stdint cimport uint32_t

from gbdt.binning.layout cimport Block, Layout
from gbdt.learner.cells cimport Cell, Packed, Pairs
from gbdt.learner.gradients cimport Gradients
from gbdt.learner.partition cimport Partition
from gbdt.learner.sample cimport Sample
from gbdt.runtime.arena cimport Arena
from gbdt.runtime.context cimport Context


@cython.final
cdef class Histograms:
    cdef Layout layout
    cdef Partition partition
    cdef Context context
    cdef Arena arena
    cdef Gradients gradients
    cdef Sample sample  # None if the layout has its rows.
    cdef const Pairs* pairs
    cdef Packed* packed  # A histogram's worth for each part.
    cdef Block* slices  # Each is searched by one thread.
    cdef Block* part_slices  # Fewer, since each is filled for every part.
    cdef Py_ssize_t n_slices, n_part_slices
    cdef Cell** parts  # parts[0] is the histogram being filled; the others add to it.
    cdef int n_parts, max_parts
    cdef int leaf
    cdef bint is_filled  # Otherwise each slice is filled by the thread that searches it.

    cdef int start_tree(self) except -1 nogil
    cdef double start(self, int leaf, double n_rows, Cell* histogram) except -1 nogil
    cdef void fill_slice(self, const Block* slice) noexcept nogil
    cdef void merge_parts(self, Py_ssize_t start, Py_ssize_t end) noexcept nogil
    cdef int add_up(self) except -1
    cdef void fill_column(
        self, const uint32_t* rows, Cell total, Py_ssize_t index, Cell* histogram
    ) noexcept nogil
    cdef void fill_part(self, const Block* block, int part) noexcept nogil
    cdef void fill_rows(
        self, const Block* block, int part, const uint32_t* rows, Py_ssize_t n, Pairs pairs
    ) noexcept nogil
    cdef void finish(
        self, Py_ssize_t first_column, Py_ssize_t end_column, Cell total, Cell* parent
    ) noexcept nogil
