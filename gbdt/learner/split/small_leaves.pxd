cimport cython
from libc.stdint cimport uint8_t, uint32_t

from gbdt.binning.layout cimport Layout
from gbdt.binning.presort cimport Column
from gbdt.binning.sparse_rows cimport Entry
from gbdt.learner.cells cimport Cell, Pairs
from gbdt.learner.partition cimport Partition
from gbdt.learner.split.cuts cimport Search
from gbdt.runtime.arena cimport Arena
from gbdt.runtime.sorting cimport Keyed


@cython.final
cdef class SmallLeaves:
    cdef Layout layout
    cdef Partition partition
    cdef const Pairs* pairs
    cdef Arena arena, tree_arena, entry_arena
    cdef Py_ssize_t n_sparse, n_dense_cells
    cdef Keyed* items  # One column's rows.
    cdef uint32_t* bins  # A category's levels that the leaf has.
    cdef uint32_t* ends  # By column, in `by_column`. All zeros between searches.
    cdef uint32_t* touched  # The columns that have any.
    cdef Entry* by_row
    cdef Keyed* by_column
    cdef Py_ssize_t entry_room
    # The leaf in hand.
    cdef Search* search
    cdef Cell* histogram
    cdef uint32_t leaf
    cdef const uint32_t* rows
    cdef uint32_t* room  # For those, if several shards have them.
    cdef Py_ssize_t n_rows

    cdef double cost(self, double n_rows, double share) noexcept nogil
    cdef double cost_by_rows(self, double n_rows, double share) noexcept nogil
    cdef double cost_by_columns(self, double share) noexcept nogil
    cdef void start(self, Search* search, uint32_t leaf, Cell* histogram) noexcept nogil
    cdef bint sorts(self, const Column* column) noexcept nogil
    cdef int search_dense(self, const Column* column) except -1 nogil
    cdef int search_sparse(self, const uint8_t* allowed, double share) except -1 nogil
    cdef Py_ssize_t list_allowed(self, const uint8_t* allowed) noexcept nogil
    cdef int search_by_columns(self, const uint8_t* allowed) except -1 nogil
    cdef int search_by_rows(self, const uint8_t* allowed) except -1 nogil
    cdef int make_room(self) except -1 nogil
    cdef Py_ssize_t sort_by_column(self, const uint8_t* allowed) noexcept nogil
    cdef int search_column(self, const Column* column, Keyed* items, Py_ssize_t n) except -1 nogil
    cdef int search_category(self, const Column* column, Keyed* items, Py_ssize_t n) except -1 nogil
