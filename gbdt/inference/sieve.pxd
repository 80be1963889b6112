cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t

from gbdt.runtime.arena cimport Arena


# A value above the threshold keeps only these bits of that word.
cdef struct Cut:
    double threshold
    uint32_t word, kept


# The cuts from `first` up to the next stretch's, of which the highest threshold is `top`.
cdef struct Stretch:
    double top
    Cut* first


# What a slot of numbers, or of a category's codes, rules out.
cdef struct Screen:
    uint32_t* masks  # One for each code. Or one for a missing number, then one for each stretch.
    Cut* cuts  # Ascending, and then an infinity. NULL for a category.
    Stretch* stretches  # The last one's top is infinite.
    Py_ssize_t n_cuts


@cython.final
cdef class Sieve:
    cdef Arena arena
    cdef Screen* screens
    cdef Py_ssize_t n_screens, n_words, stretch
    cdef const int64_t[::1] first_bytes  # By tree.
    cdef const int32_t[::1] outputs
    cdef const double[:, ::1] vectors
    cdef const double[::1] values  # By bit.
    cdef const int32_t[::1] vector_rows  # By bit.

    cdef void add(self, const double* x, Py_ssize_t pitch, uint32_t* alive, double* raw,
                  Py_ssize_t n_outputs) noexcept nogil
