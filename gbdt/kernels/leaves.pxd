cimport cython

from gbdt.kernels.gradients cimport Gradients
from gbdt.kernels.partition cimport Partition


@cython.final
cdef class Leaves:
    cdef readonly Py_ssize_t n_leaves
    cdef Partition partition
    cdef Gradients gradients
    cdef object peers
    cdef object weight
    cdef const double* weight_data

    cdef int reset(self, weight) except -1
    cdef const double[::1] by_row(self, values)
    cdef object select_among_peers(self, keys, double level)
    cdef bint is_uniform(self, Py_ssize_t leaf) noexcept nogil
