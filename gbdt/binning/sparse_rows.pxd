cimport cython
from libc.stdint cimport int64_t, uint32_t

from gbdt.binning.presort cimport Column
from gbdt.runtime.arena cimport Arena
from gbdt.runtime.sorting cimport last_at_most


cdef struct Entry:
    uint32_t column  # Its index in the layout.
    uint32_t rank  # In that column's order.


@cython.final
cdef class SparseRows:
    cdef Arena arena
    cdef const Column* columns
    cdef int64_t* starts  # Row r has entries[starts[r]:starts[r + 1]], by ascending column.
    cdef Entry* entries

    cdef Py_ssize_t find(self, Py_ssize_t row, const Column* column) noexcept nogil


cdef inline Py_ssize_t count_listed(const Column* column) noexcept nogil:
    return column.starts[column.n_bins + 1]


cdef inline int bin_at(const Column* column, Py_ssize_t rank) noexcept nogil:
    # The last bin that starts at or before this rank, and so not an empty one.
    return last_at_most[uint32_t](column.starts, column.n_bins + 1, rank, 1)
