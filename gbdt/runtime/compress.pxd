# Pick rows eight at a time by a mask, without branches.

from libc.stdint cimport uint8_t, uint32_t


cdef extern from * nogil:
    """
    #if defined(__AVX2__) && (defined(__GNUC__) || defined(__clang__))
    #ifdef __clang__
    #define shuffle_lanes __builtin_shufflevector
    #else
    #define shuffle_lanes __builtin_shuffle
    #endif
    typedef uint32_t RowLanes __attribute__((vector_size(32), aligned(4), may_alias));
    #define store_shuffled(to, from, order) \\
        (*(RowLanes*)(to) = shuffle_lanes(*(RowLanes*)(from), *(RowLanes*)(order)))
    #else
    #define store_shuffled(to, from, order) for (int k = 0; k < 8; k++) (to)[k] = (from)[(order)[k]]
    #endif
    """
    void store_shuffled(uint32_t* to, const uint32_t* source, const uint32_t* order)


cdef struct Masks:
    uint32_t places[256][8]  # Of each mask's set bits, ascending, then anything below 8.
    uint8_t count[256]


cdef inline void tabulate(Masks* masks) noexcept nogil:
    cdef int mask, bit
    for mask in range(256):
        masks.count[mask] = 0
        for bit in range(8):
            masks.places[mask][bit] = 0
            masks.places[mask][masks.count[mask]] = bit
            masks.count[mask] += mask >> bit & 1


cdef inline Py_ssize_t store_places(
    const Masks* masks, uint32_t mask, uint32_t first, uint32_t* to
) noexcept nogil:
    # Stores `first` plus the place of each set bit, and counts them. Writes eight items.
    cdef uint32_t[8] places
    cdef int i
    for i in range(8):
        places[i] = first + masks.places[mask][i]
    for i in range(8):
        to[i] = places[i]
    return masks.count[mask]
