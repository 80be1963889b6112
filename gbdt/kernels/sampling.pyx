"""Random draws for rows. Each depends only on the seed and the row's number."""

from libc.stdint cimport uint64_t

from gbdt.kernels.sorting cimport scramble

import numpy as np


cdef inline double draw(uint64_t stream, Py_ssize_t row) noexcept nogil:
    return <long long>(scramble(stream + row) >> 11) * 2.0 ** -53


def uniform(uint64_t seed, Py_ssize_t n_rows, Py_ssize_t first_row=0):
    """Return a number in [0, 1) for each row."""
    draws = np.empty(n_rows)
    cdef double[::1] out = draws
    cdef uint64_t stream = scramble(seed) + first_row
    for row in range(n_rows):
        out[row] = draw(stream, row)
    return draws


def bernoulli(uint64_t seed, double share, Py_ssize_t n_rows, Py_ssize_t first_row=0):
    """Return 1 for about that share of the rows, and 0 for the others."""
    draws = np.empty(n_rows)
    cdef double[::1] out = draws
    cdef uint64_t stream = scramble(seed) + first_row
    for row in range(n_rows):
        out[row] = 1.0 if draw(stream, row) < share else 0.0
    return draws
