cimport cython
from libc.stdint cimport int64_t

from gbdt.learner.cells cimport Pair
from gbdt.learner.gradients cimport Gradients
from gbdt.learner.partition cimport Partition
from gbdt.runtime.context cimport Context


cdef struct SumJob:
    void* partition
    const double* grad
    const double* hess  # NULL stands for all ones, here and in `weight`.
    const double* weight
    Pair scale
    int64_t* sums  # By thread, by lane and by leaf, in pairs. The last leaf is for rows in none.
    Py_ssize_t pitch


cdef inline Py_ssize_t count_outputs(by_row) except -1:
    return len(by_row) if getattr(by_row, "ndim", 1) == 2 else 1


@cython.final
cdef class Leaves:
    cdef readonly Py_ssize_t n_leaves
    cdef Partition partition
    cdef Gradients gradients
    cdef Context context
    cdef object weight
    cdef const double* weight_data
    cdef object weights  # Of the leaves, once they are asked for.
    cdef bint counts_rows  # Every row in a leaf has weight 1.

    cdef int set_weight(self, weight, bint is_mask) except -1
    cdef const double[::1] by_row(self, values)
    cdef object sum_pairs(
        self, const double* grad, const double* hess, const double* weight, Py_ssize_t n_outputs
    )
    cdef object sum_weights(self)
    cdef object select_from_all(self, keys, double level)
    cdef bint is_uniform(self, Py_ssize_t leaf) noexcept nogil
