cimport cython
from libc.stdint cimport uint8_t, uint16_t, uint32_t

from gbdt.kernels.arena cimport Arena
from gbdt.kernels.compress cimport Masks
from gbdt.kernels.presort cimport Column
from gbdt.kernels.team cimport Team


cdef struct Span:
    uint32_t start
    uint32_t end


# Each row's leaf. One byte, where that is enough, keeps them in cache for the scans.
cdef struct Labels:
    uint8_t* narrow
    uint32_t* wide


cdef inline uint32_t leaf_of(Labels labels, Py_ssize_t row) noexcept nogil:
    return labels.narrow[row] if labels.narrow else labels.wide[row]


cdef inline void set_leaf(Labels labels, Py_ssize_t row, uint32_t leaf) noexcept nogil:
    if labels.narrow:
        labels.narrow[row] = leaf
    else:
        labels.wide[row] = leaf


# Where a split sends each row.
cdef struct Route:
    const Column* column
    bint missing_left
    int bin  # Numbers: lower bins go left, higher ones right, and this one by `threshold`.
    double threshold
    const uint8_t* bin_goes_left  # Categories.


@cython.final
cdef class Partition:
    # Each thread keeps a shard of the rows. Within it, a leaf's rows are one ascending span.
    cdef int n_shards
    cdef uint32_t* rows
    cdef Span* spans  # spans[shard * max_leaves + leaf]
    cdef Labels labels  # All ones, which no leaf has, for rows that this tree does not see.

    cdef Arena arena
    cdef Team team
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
    cdef Py_ssize_t gather(self, Py_ssize_t leaf, uint32_t* rows) noexcept nogil
    cdef void split(
        self, int leaf, double n_rows, Route route, int new_leaf, bint new_is_left
    ) noexcept nogil
    cdef void reset_shard(self, Py_ssize_t shard) noexcept nogil
    cdef void mark_sparse(self, Span span) noexcept nogil
    cdef void split_shard(self, Py_ssize_t shard) noexcept nogil

    cdef inline Span span(self, Py_ssize_t leaf, Py_ssize_t shard) noexcept nogil:
        return self.spans[shard * self.max_leaves + leaf]
