cimport cython
from libc.stdint cimport uint8_t

from gbdt.learner.cells cimport Cell, Pair, Pairs
from gbdt.runtime.arena cimport Arena
from gbdt.runtime.context cimport Context


@cython.final
cdef class Gradients:
    cdef Pairs pairs  # Each row's weighted derivatives times `scale`, as whole numbers.
    cdef Pair scale
    cdef Cell total  # Its count includes rows of weight 0.
    cdef bint may_be_low, is_low  # At low precision: see `Packed`.
    cdef uint8_t* steps  # Room for those of `pairs`.

    cdef Arena arena
    cdef Context context
    cdef Py_ssize_t n_rows
    cdef Cell* chunk_sums
    cdef double* ones
    cdef const uint8_t[::1] dither  # By row.
    cdef uint8_t dither_shift  # By tree.
    cdef const double* grad
    cdef const double* hess
    cdef const double* weight

    cdef int allow_low_precision(self, dither) except -1
    cdef int round_all(self) except -1 nogil
    cdef int measure(
        self, const double* grad, const double* hess, const double* weight
    ) except -1 nogil
    cdef int load_low(
        self, const double* grad, const double* hess, const double* weight, uint8_t shift
    ) except -1 nogil
    cdef int load(
        self, const double* grad, const double* hess, const double* weight
    ) except -1 nogil
    cdef double chance_gain(self, rows, Py_ssize_t total_rows) except -1 nogil
    cdef object take(self, const Py_ssize_t[::1] chosen)
    cdef int add_chunks(self, Cell* total) except -1 nogil
    cdef void measure_chunk(self, Py_ssize_t chunk) noexcept nogil
    cdef void find_largest(self, Py_ssize_t chunk) noexcept nogil
    cdef void round_chunk(self, Py_ssize_t chunk) noexcept nogil

    cdef inline const double* chunk_of(self, const double* values, Py_ssize_t start) noexcept nogil:
        return values + start if values else self.ones
