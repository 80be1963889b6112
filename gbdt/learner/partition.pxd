cimport cython
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t

from gbdt.binning.presort cimport Column
from gbdt.binning.sparse_rows cimport SparseRows
from gbdt.runtime.arena cimport Arena
from gbdt.runtime.buffers cimport Strided
from gbdt.runtime.compress cimport Masks
from gbdt.runtime.thread_pool cimport ThreadPool


cdef struct Span:
    uint32_t start
    uint32_t end


# Each row's leaf. One byte, where that is enough, keeps them in cache for the scans.
cdef struct LeafIds:
    uint8_t* narrow
    uint32_t* wide


cdef inline uint32_t leaf_of(LeafIds leaf_ids, Py_ssize_t row) noexcept nogil:
    return leaf_ids.narrow[row] if leaf_ids.narrow else leaf_ids.wide[row]


cdef inline void set_leaf(LeafIds leaf_ids, Py_ssize_t row, uint32_t leaf) noexcept nogil:
    if leaf_ids.narrow:
        leaf_ids.narrow[row] = leaf
    else:
        leaf_ids.wide[row] = leaf


cdef struct LevelSide:
    int32_t bin
    bint goes_left


# Where a split sends each row.
cdef struct Route:
    const Column* column
    bint missing_left
    int bin  # Numbers: lower bins go left, higher ones right, and this one by `threshold`.
    double threshold
    const LevelSide* levels  # Categories: at least those that the rows have.
    int n_levels


cdef struct Sides:
    const void* codes  # By row.
    bint is_narrow
    const uint16_t* stays  # By code: 0, 1 or BY_VALUE.
    Strided values
    double threshold
    bint left_moves


cdef Sides tabulate_sides(const Route* route, bint left_moves, uint16_t* stays) noexcept nogil
cdef Py_ssize_t divide(
    uint32_t* rows, Py_ssize_t n, uint32_t* moved, Sides sides, const Masks* masks
) noexcept nogil


# Rows of `leaf` go to `new_leaf`, unless their code is from `first` to `last`.
cdef struct Move:
    const Column* column
    uint16_t first, last
    uint8_t leaf, new_leaf


cdef void sweep_moves(
    const Move* moves, Py_ssize_t n_moves, uint8_t root, Py_ssize_t start, Py_ssize_t n,
    uint8_t* ids,
) noexcept nogil


@cython.final
cdef class Partition:
    # Each thread keeps a shard of the rows. Within it, a leaf's rows are one ascending span.
    cdef int n_shards
    cdef uint32_t* rows
    cdef Span* spans  # spans[shard * max_leaves + leaf]
    cdef LeafIds leaf_ids  # All ones, which no leaf has, for rows that this tree does not see.

    cdef SparseRows sparse_rows  # None until a leaf is small enough to need them.

    cdef Arena arena
    cdef ThreadPool threads
    cdef Py_ssize_t n_rows, max_leaves
    cdef uint32_t* spare
    cdef Masks* masks
    cdef uint16_t* tables
    cdef uint16_t* row_goes_left
    cdef const double* weight
    cdef Route route
    cdef int leaf, new_leaf
    cdef bint new_is_left

    cdef void reset(self, const double* weight) noexcept nogil
    cdef Py_ssize_t count(self, Py_ssize_t leaf) noexcept nogil
    cdef const uint32_t* list_rows(
        self, Py_ssize_t leaf, Py_ssize_t start, Py_ssize_t n, uint32_t* room
    ) noexcept nogil
    cdef void split(
        self, int leaf, double n_rows, Route route, int new_leaf, bint new_is_left
    ) noexcept nogil
    cdef void reset_shard(self, Py_ssize_t shard) noexcept nogil
    cdef void mark_sparse(self, Span span) noexcept nogil
    cdef void split_shard(self, Py_ssize_t shard) noexcept nogil

    cdef inline Span span(self, Py_ssize_t leaf, Py_ssize_t shard) noexcept nogil:
        return self.spans[shard * self.max_leaves + leaf]
