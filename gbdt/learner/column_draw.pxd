"""Draw the columns that a leaf may be split on."""

from libc.stdint cimport uint8_t, uint64_t

from gbdt.runtime.sorting cimport scramble


cdef inline void draw_columns(
    const Py_ssize_t* candidates, Py_ssize_t n, double share, uint64_t seed, uint8_t* drawn
) noexcept nogil:
    # Floyd's sampling, whose time follows the columns that are wanted and not all of them.
    cdef Py_ssize_t last, index, n_wanted = min(n, max(1, <Py_ssize_t>(share * n + 0.5)))
    for last in range(n - n_wanted, n):
        index = candidates[(scramble(seed + last) >> 32) * (last + 1) >> 32]
        drawn[candidates[last] if drawn[index] else index] = True
