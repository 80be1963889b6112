"""Loops over a column's cells. On a short column, the NumPy calls for each cost far more."""

from libc.math cimport INFINITY, fabs

from gbdt.runtime.buffers cimport View, address_of, read, view_of

import numpy as np

cdef object empty = np.empty, intp = np.dtype(np.intp), float32 = np.dtype(np.float32)


def factorize(list values):
    """The distinct values in order of appearance, and each one's place. None and NaN get -1."""
    codes = empty(len(values), intp)
    cdef Py_ssize_t* out = <Py_ssize_t*>address_of(codes)
    cdef dict code_of = {}
    for value in values:
        if value is None or (type(value) is float and value != value):
            out[0] = -1
        else:
            out[0] = code_of.setdefault(value, len(code_of))
        out += 1
    return list(code_of), codes


def narrow(doubles, double limit=INFINITY):
    """A vector of float64 as float32, if that changes no value and none is beyond the limit."""
    cdef View given = view_of(doubles)
    singles = empty(given.length, float32)
    cdef float* out = <float*>address_of(singles)
    cdef Py_ssize_t i
    cdef double x
    for i in range(given.length):
        x = read(given.last_axis, i)
        out[i] = <float>x
        if (out[i] != x and x == x) or fabs(x) > limit:
            return doubles
    return singles
