cimport cython
from libc.stdint cimport int8_t, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from gbdt.runtime.arena cimport Arena


cdef extern from * nogil:
    """
    #if defined(__GNUC__) || defined(__clang__)
    #define lowest_bit __builtin_ctzll
    /* Without the barrier, GCC drops a loop that only prefetches. */
    #define fetch(address) do { __builtin_prefetch(address); __asm__ volatile(""); } while (0)
    #else
    #define fetch(address)
    static int lowest_bit(uint64_t bits) { int i = 0; while (!(bits >> i & 1)) i++; return i; }
    #endif
    """
    int lowest_bit(uint64_t bits)
    void fetch(const void* address)


# A split lists a level if the level's byte in the table, once masked, exceeds the bound.
cdef struct Membership:
    int32_t category
    int32_t table  # Among the category's; or -1 if it has none, and its list is searched.
    int8_t mask, bound
    int64_t first, stop  # Its part of the trees' levels.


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
    # If any set is searched, level k is at places[edges[k]:edges[k + 1]] of the trees' levels.
    cdef bint searches
    cdef const Py_ssize_t[::1] places, edges

    cdef bint search(self, const Membership* test, double x) noexcept nogil
    cdef void encode(self, Py_ssize_t category, const double* x, Py_ssize_t n_rows,
                     double* out) noexcept nogil
    cdef Py_ssize_t table_start(self, const Membership* test) noexcept nogil


cdef inline int64_t to_code(double x) noexcept nogil:
    # Exact for a code, and unlike a cast, defined for every number: adding 2^52 leaves a whole
    # number in the low bits.
    cdef int64_t bits = 0
    x += 4503599627370496.0
    memcpy(&bits, &x, sizeof(double))
    return <uint32_t>bits
