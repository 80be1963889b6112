cimport cython
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t

from gbdt.inference.bitsets cimport CategoryBitsets
from gbdt.nodes cimport Node
from gbdt.runtime.arena cimport Arena

cdef enum:
    BLOCK = 256  # Rows in a block.
    MAX_SWEPT_NODES = 511  # 256 leaves, one for each tag.


# Rows with `tag`, whose byte in `page` exceeds `bound` once masked, get the next new tag.
cdef struct Split:
    int32_t page
    int8_t mask, bound
    uint8_t tag


# The distinct thresholds of a slot, and where to start a search among them.
cdef struct Scale:
    Py_ssize_t slot
    const double* thresholds  # Ascending. Infinities follow, at least as many again.
    Py_ssize_t size
    double origin, density  # Of evenly spaced buckets.
    int32_t* first_in_bucket
    int32_t first_step  # A power of two, more than half of what any bucket holds.
    Py_ssize_t[2] first_page  # By `missing_left`; -1 if no split needs those pages.


@cython.final
cdef class Sweeper:
    cdef Arena arena
    cdef CategoryBitsets bitsets
    cdef const int64_t[::1] starts
    cdef const uint8_t[::1] takes  # By tree: whether it is small, and searches no list.
    cdef uint8_t[::1] has_bits  # By tree: whether any split's mask clears bits of its page.
    cdef Py_ssize_t n_slots, n_scales, n_pages
    cdef Scale* scales
    cdef double[::1] thresholds
    cdef int32_t[::1] buckets
    cdef Py_ssize_t[::1] first_pages  # By category. These pages come after the scales'.
    # Tree t's part of each of these begins at its `first_tag`.
    cdef Split* splits
    cdef int32_t[::1] leaves  # By tag.
    cdef double[::1] values  # By tag. A vector leaf has its row of the vectors instead.

    cdef void fill_pages(self, const double* block, int8_t* pages, Py_ssize_t n_rows) noexcept nogil
    cdef void sweep(self, Py_ssize_t tree, const int8_t* pages, uint8_t* tags,
                    Py_ssize_t n_rows) noexcept nogil


cdef inline Py_ssize_t first_tag(Sweeper sweeper, Py_ssize_t tree) noexcept nogil:
    # The count of the earlier trees' leaves.
    return (sweeper.starts[tree] + tree) >> 1
