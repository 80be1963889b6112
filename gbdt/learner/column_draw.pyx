"""Draw the columns that a leaf may be split on.

Each column in turn is drawn with the chance that leaves exactly the wanted number in the end.
"""

from libc.stdint cimport uint32_t

from gbdt.runtime.sorting cimport scramble

cdef enum:
    BATCH = 32  # Of lots that are cast at once.


cdef inline uint32_t cast_lot(uint64_t seed, uint32_t n_left) noexcept nogil:
    return (scramble(seed) >> 32) * n_left >> 32


cdef inline uint32_t count_wanted(Py_ssize_t n_columns, double share) noexcept nogil:
    return max(1, <Py_ssize_t>(min(share, 1.0) * n_columns + 0.5))


cdef void draw_columns(
    uint8_t* allowed, const Py_ssize_t* as_given, Py_ssize_t n_columns, bint among_allowed,
    double share, uint64_t seed,
) noexcept nogil:
    # Unless the draw is `among_allowed`, none may be allowed before it.
    if among_allowed:
        draw_among_allowed(allowed, as_given, n_columns, share, seed)
    else:
        draw_among_all(allowed, as_given, n_columns, share, seed)


cdef void draw_among_allowed(
    uint8_t* allowed, const Py_ssize_t* as_given, Py_ssize_t n_columns, double share, uint64_t seed
) noexcept nogil:
    cdef Py_ssize_t index, place, n_left = 0
    for index in range(n_columns):
        n_left += allowed[index]
    cdef uint32_t n_wanted = count_wanted(n_left, share)
    for place in range(n_columns):
        index = as_given[place]
        if allowed[index]:
            allowed[index] = cast_lot(seed + place, n_left) < n_wanted
            n_wanted -= allowed[index]
            n_left -= 1


cdef void draw_among_all(
    uint8_t* allowed, const Py_ssize_t* as_given, Py_ssize_t n_columns, double share, uint64_t seed
) noexcept nogil:
    # Here no lot depends on those before, so they vectorise, and most batches may be passed over.
    cdef uint32_t[BATCH] lots
    cdef uint32_t n_wanted = count_wanted(n_columns, share)
    cdef Py_ssize_t i, start = 0
    cdef int n_chances
    cdef bint is_drawn
    while start < n_columns:
        n_chances = 0
        for i in range(BATCH):
            lots[i] = cast_lot(seed + start + i, n_columns - start - i)
            n_chances += lots[i] < n_wanted
        for i in range(min(BATCH, n_columns - start) if n_chances else 0):
            is_drawn = lots[i] < n_wanted
            allowed[as_given[start + i]] = is_drawn
            n_wanted -= is_drawn
        start += BATCH
