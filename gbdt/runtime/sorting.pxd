# Sorting and searching inside kernels, where NumPy's cannot be called.

from libc.stdint cimport int32_t, uint32_t, uint64_t


cdef struct Keyed:
    double key  # Never NaN.
    Py_ssize_t index


ctypedef fused Key:
    double
    int32_t
    uint32_t
    Py_ssize_t


cdef inline Py_ssize_t last_at_most(
    const Key* keys, Py_ssize_t n, Key key, Py_ssize_t stride
) noexcept nogil:
    # Which of `n` ascending keys, `stride` apart, is the last at or below `key`, or else 0.
    # No branch depends on a key, and the first is never read.
    cdef Py_ssize_t place = 0
    while n > 1:
        place += n // 2 * (keys[(place + n // 2) * stride] <= key)
        n -= n // 2
    return place


cdef inline uint64_t scramble(uint64_t seed) noexcept nogil:
    # The SplitMix64 finaliser: consecutive seeds give independent-looking bits.
    seed = (seed + 1) * 0x9E3779B97F4A7C15ULL
    seed = (seed ^ (seed >> 30)) * 0xBF58476D1CE4E5B9ULL
    seed = (seed ^ (seed >> 27)) * 0x94D049BB133111EBULL
    return seed ^ (seed >> 31)


cdef inline double choose_pivot(const Keyed* items, Py_ssize_t n) noexcept nogil:
    # The median of three scattered keys, so that no natural order is a slow case.
    cdef uint64_t bits = scramble(n)
    cdef double a = items[(<uint32_t>bits * <uint64_t>n) >> 32].key
    cdef double b = items[((bits >> 32) * <uint64_t>n) >> 32].key
    cdef double c = items[n // 2].key
    return max(min(a, b), min(max(a, b), c))


cdef inline Py_ssize_t move_to_front(
    Keyed* items, Py_ssize_t n, double pivot, bint or_equal
) noexcept nogil:
    # Moves the keys below the pivot to the front, without a branch, and counts them.
    cdef Py_ssize_t i, n_front = 0
    cdef Keyed item
    for i in range(n):
        item = items[i]
        items[i] = items[n_front]
        items[n_front] = item
        n_front += item.key <= pivot if or_equal else item.key < pivot
    return n_front


cdef inline void sort_keyed(Keyed* items, Py_ssize_t n) noexcept nogil:
    # Ascending. The order of equal keys depends only on the input.
    cdef Py_ssize_t i, j, n_front
    cdef double pivot
    cdef Keyed item
    while n > 8:
        pivot = choose_pivot(items, n)
        n_front = move_to_front(items, n, pivot, False)
        if n_front == 0:
            n_front = move_to_front(items, n, pivot, True)
        elif 2 * n_front > n:  # Recursing on the shorter part bounds the depth.
            sort_keyed(items + n_front, n - n_front)
            n = n_front
            continue
        else:
            sort_keyed(items, n_front)
        items += n_front
        n -= n_front
    for i in range(1, n):
        item = items[i]
        j = i
        while j and items[j - 1].key > item.key:
            items[j] = items[j - 1]
            j -= 1
        items[j] = item
