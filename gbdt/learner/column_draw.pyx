"""Draw the columns that a leaf may be split on.

Each column in turn is drawn with the chance that leaves exactly the wanted number in the end.
"""

from libc.stdint cimport UINT64_MAX, uint32_t

from gbdt.runtime.sorting cimport scramble

cdef enum:
    BATCH = 64  # Of lots that are cast at once.
    BATCHES_AHEAD = 32  # Are sifted at once.


cdef inline uint32_t cast_lot(uint64_t bits, uint32_t n_left) noexcept nogil:
    return (bits >> 32) * n_left >> 32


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
            allowed[index] = cast_lot(scramble(seed + place), n_left) < n_wanted
            n_wanted -= allowed[index]
            n_left -= 1


cdef void draw_among_all(
    uint8_t* allowed, const Py_ssize_t* as_given, Py_ssize_t n_columns, double share, uint64_t seed
) noexcept nogil:
    # Here no lot depends on those before, so they vectorise. A batch is hopeful if its least lot
    # could be drawn. Listing those first saves a mispredicted branch for each.
    cdef Py_ssize_t[BATCHES_AHEAD] hopeful
    cdef uint32_t n_wanted = count_wanted(n_columns, share)
    cdef Py_ssize_t i, n, first, start = 0
    while start + BATCH <= n_columns:
        n = 0
        for _ in range(min(BATCHES_AHEAD, (n_columns - start) // BATCH)):
            hopeful[n] = start
            n += cast_lot(least_bits(seed + start), n_columns - start - BATCH) < n_wanted
            start += BATCH
        for first in hopeful[:n]:
            n_wanted = draw_batch(allowed, as_given, first, seed, n_columns - first, n_wanted)
    for i in range(start, n_columns):
        allowed[as_given[i]] = cast_lot(scramble(seed + i), n_columns - i) < n_wanted
        n_wanted -= allowed[as_given[i]]


cdef inline uint64_t least_bits(uint64_t seed) noexcept nogil:
    cdef uint64_t least = UINT64_MAX
    cdef Py_ssize_t i
    for i in range(BATCH):
        least = min(least, scramble(seed + i))
    return least


cdef inline uint32_t draw_batch(
    uint8_t* allowed, const Py_ssize_t* as_given, Py_ssize_t start, uint64_t seed,
    uint32_t n_left, uint32_t n_wanted,
) noexcept nogil:
    # Returns how many are still wanted.
    cdef const Py_ssize_t* indices = as_given + start
    cdef uint32_t[BATCH] lots
    cdef uint32_t n_drawn = 0, n_sure = 0
    cdef Py_ssize_t i, is_shuffled = 0
    for i in range(BATCH):
        lots[i] = cast_lot(scramble(seed + start + i), n_left - i)
    for i in range(BATCH):
        n_drawn += lots[i] < n_wanted
    for i in range(BATCH):
        n_sure += lots[i] + n_drawn <= n_wanted  # Whichever others are drawn before it.
    for i in range(BATCH):
        is_shuffled |= indices[i] ^ (start + i)
    if (n_sure == n_drawn or not n_drawn) and not is_shuffled:
        for i in range(BATCH):
            allowed[start + i] = lots[i] < n_wanted
        return n_wanted - n_drawn
    for i in range(BATCH):
        allowed[indices[i]] = lots[i] < n_wanted
        n_wanted -= lots[i] < n_wanted
    return n_wanted
