cimport cython
from libc.stdint cimport int8_t, int32_t

from gbdt.runtime.arena cimport Arena

cdef enum:
    SPLITS_PER_TABLE = 7  # A bit each, in a byte that must not be negative.


# A slot that has category splits.
cdef struct Category:
    Py_ssize_t slot
    Py_ssize_t first_level, n_levels  # Its part of `codes`: up to the highest listed level.
    Py_ssize_t n_codes
    Py_ssize_t n_splits
    Py_ssize_t first_table, n_tables  # Its tables are end to end from this place in `tables`.


@cython.final
cdef class CategoryBitsets:
    cdef Arena arena
    cdef Py_ssize_t n_categories
    cdef Category* categories
    cdef int32_t[::1] codes
    cdef int8_t[::1] tables
    # By node, for category splits: which category, and which of its splits.
    cdef Py_ssize_t[::1] category_of, place_of

    cdef void encode(self, Py_ssize_t category, const double* x, Py_ssize_t n_rows,
                     double* out) noexcept nogil
