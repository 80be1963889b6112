"""Random draws for rows. Each depends only on the seed and the row's number."""

from libc.stdint cimport uint64_t

from gbdt.kernels.sorting cimport scramble

import numpy as np


def uniform(uint64_t seed, Py_ssize_t n_rows, Py_ssize_t first_row=0):
    """Return a number in [0, 1) for each row."""
    draws = np.empty(n_rows)
    cdef double[::1] out = draws
    cdef Py_ssize_t row
    seed = scramble(seed) + first_row
    with nogil:
        for row in range(n_rows):
            out[row] = <long long>(scramble(seed + row) >> 11) * 2.0 ** -53
    return draws
