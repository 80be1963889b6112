"""Class probabilities in one pass, since each NumPy call costs as much as predicting a row."""

from libc.math cimport exp, fabs

from gbdt.runtime.buffers cimport View, address_of, view_of

import numpy as np

cdef object empty = np.empty, as_doubles = np.ascontiguousarray, float64 = np.dtype(np.float64)


def class_shares(raw):
    """Softmax of each row of a matrix. A single column holds the log-odds of a second class."""
    raw = as_doubles(raw, float64)
    cdef View given = view_of(raw)
    cdef Py_ssize_t row, n_rows = len(raw), width = given.length
    shares = empty((n_rows, max(width, 2)))
    cdef double* source = <double*>given.last_axis.data
    cdef double* out = <double*>address_of(shares)
    with nogil:
        for row in range(n_rows):
            if width == 1:
                share_two(source[row], out + 2 * row)
            else:
                share_many(source + width * row, width, out + width * row)
    return shares


cdef inline void share_two(double log_odds, double* out) noexcept nogil:
    # Unlike 1 - p, this keeps the digits of a tiny probability.
    cdef double odds = exp(-fabs(log_odds))
    out[log_odds >= 0] = 1 / (1 + odds)
    out[not log_odds >= 0] = odds / (1 + odds)


cdef inline void share_many(const double* raw, Py_ssize_t n, double* out) noexcept nogil:
    cdef double highest = raw[0], total = 0
    cdef Py_ssize_t k
    for k in range(n):
        highest = max(highest, raw[k])
    for k in range(n):
        out[k] = exp(raw[k] - highest)
        total += out[k]
    for k in range(n):
        out[k] /= total
