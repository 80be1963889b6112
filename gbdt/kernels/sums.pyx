"""A mean that does not depend on the order of its terms, nor on which peer holds them."""

from libc.math cimport isfinite
from libc.stdint cimport int64_t

from gbdt.kernels.buffers cimport doubles
from gbdt.kernels.cells cimport bits_of, grid_scale

import numpy as np

cdef enum:
    FINER = 1 << 20  # What rounding to the grid leaves is summed on one this much finer.


def exact_mean(values, peers):
    values = np.ravel(values, "K").astype(np.float64, copy=False)
    cdef Py_ssize_t i, n = len(values)
    cdef const double* terms = doubles(values, n)
    cdef double magnitude = sum_magnitudes(terms, NULL, n), count = n
    if peers.size > 1:
        magnitude, count = peers.sum(np.array([magnitude, count]))
    if not isfinite(magnitude):
        return float(peers.sum(values.sum()))
    # Adding `shift` rounds a number below 2^51 to a whole one, held in the sum's low bits.
    cdef double term, scale = grid_scale(magnitude), shift = 1.5 * (1LL << 52)
    cdef int64_t whole = 0, rest = 0, zero = bits_of(shift)
    for i in range(n):
        term = terms[i] * scale
        whole += bits_of(term + shift) - zero
        rest += bits_of((term - (term + shift - shift)) * FINER + shift) - zero
    if peers.size > 1:
        whole, rest = peers.sum(np.array([whole, rest]))
    return (whole + <double>rest / FINER) / scale / count
