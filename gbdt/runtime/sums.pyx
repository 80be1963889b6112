"""A mean that does not depend on the order of its terms, nor on which process holds them."""

from libc.math cimport isfinite
from libc.stdint cimport int64_t

from gbdt.runtime.buffers cimport doubles
from gbdt.runtime.grid cimport grid_scale, rounded, rounded_to_integer

import numpy as np

cdef enum:
    FINER = 1 << 20  # What rounding to the grid leaves is summed on one this much finer.


def exact_mean(values, communicator):
    values = np.ravel(values, "K").astype(np.float64, copy=False)
    cdef Py_ssize_t i, n = len(values)
    cdef const double* terms = doubles(values, n)
    magnitude, count = communicator.sum(np.array([sum_magnitudes(terms, NULL, n), n])).tolist()
    if not isfinite(magnitude):
        return float(communicator.sum(values.sum()))
    cdef double term, scale = grid_scale(magnitude)
    cdef int64_t whole = 0, rest = 0
    for i in range(n):
        term = terms[i] * scale
        whole += rounded_to_integer(term)
        rest += rounded_to_integer((term - rounded(term)) * FINER)
    whole, rest = communicator.sum(np.array([whole, rest]))
    return (whole + <double>rest / FINER) / scale / count
