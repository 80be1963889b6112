cimport cython
from libc.stdint cimport uint8_t, uint32_t

from gbdt.binning.layout cimport Layout
from gbdt.learner.cells cimport Pairs
from gbdt.learner.gradients cimport Gradients
from gbdt.learner.partition cimport Partition
from gbdt.runtime.arena cimport Arena


@cython.final
cdef class Sample:
    # Both are by place: a row's rank among those of the tree.
    cdef uint8_t* dense_cells  # Each block's begin at its `first_byte`.
    cdef Pairs pairs

    cdef Layout layout
    cdef Partition partition
    cdef Gradients gradients
    cdef Arena arena
    cdef Py_ssize_t n_rows
    cdef uint8_t* steps  # Room for those of `pairs`.
    cdef uint32_t* first_places  # For each 256 rows of the table.
    cdef uint8_t* low_bits  # Of each row's place.

    cdef int gather(self) except -1 nogil
    cdef void gather_from(self, Py_ssize_t start) noexcept nogil
    cdef void find_places(self, const uint32_t* rows, Py_ssize_t n, uint32_t* places) noexcept nogil
