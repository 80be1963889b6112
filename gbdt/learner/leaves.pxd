cimport cython

from gbdt.learner.gradients cimport Gradients
from gbdt.learner.partition cimport Partition
from gbdt.runtime.context cimport Context


@cython.final
cdef class Leaves:
    cdef readonly Py_ssize_t n_leaves
    cdef Partition partition
    cdef Gradients gradients
    cdef Context context
    cdef object weight
    cdef const double* weight_data
    cdef object weights  # Of the leaves, once a sum has found them.
    cdef bint counts_rows  # Every row in a leaf has weight 1.

    cdef int set_weight(self, weight, bint is_mask) except -1
    cdef const double[::1] by_row(self, values)
    cdef object sum_pairs(self, const double* grad, const double* hess, const double* weight)
    cdef object select_from_all(self, keys, double level)
    cdef bint is_uniform(self, Py_ssize_t leaf) noexcept nogil
