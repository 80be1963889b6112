cimport cython
from libc.stdint cimport int8_t, int32_t

from gbdt.runtime.arena cimport Arena


# A split lists a level if the level's byte in the table, once masked, exceeds the bound.
cdef struct Membership:
    int32_t category
    int32_t table  # Among the category's.
    int8_t mask, bound


# A slot that has category splits.
cdef struct Category:
    Py_ssize_t slot
    Py_ssize_t first_level, n_levels  # Its part of `codes`: up to the highest listed level.
    Py_ssize_t n_codes
    Py_ssize_t bit_table, n_bits  # The latest table of bits, and how many of them are taken.
    Py_ssize_t first_table, n_tables  # Its tables are end to end from this place in `tables`.


@cython.final
cdef class CategoryBitsets:
    cdef Arena arena
    cdef Py_ssize_t n_categories
    cdef Category* categories
    cdef int32_t[::1] codes
    cdef int8_t[::1] tables
    cdef Membership* tests  # One for each distinct set of levels.
    cdef const int32_t[::1] test_of  # By node, for category splits.

    cdef void encode(self, Py_ssize_t category, const double* x, Py_ssize_t n_rows,
                     double* out) noexcept nogil
    cdef Py_ssize_t table_start(self, const Membership* test) noexcept nogil
