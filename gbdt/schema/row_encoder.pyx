"""Encode one row by the columns and expressions that encode a table, but without its vectors."""

cimport cython
from libc.math cimport NAN
from libc.stdint cimport uintptr_t

from gbdt.runtime.buffers cimport View, address_of, read, view_of

import numpy as np

from gbdt.schema.columns import NUMBER
from gbdt.schema.dates import zone_doubt
from gbdt.schema.derived.readers import READERS
from gbdt.schema.learning import COLUMN_ERRORS
from gbdt.table.levels import canonical
from gbdt.table.names import Header

cdef object empty = np.empty, ndarray = np.ndarray
cdef object float32 = np.dtype(np.float32), float64 = np.dtype(np.float64)


@cython.final
cdef class RowEncoder:
    """``columns`` are all but the plain numbers. Of a row of floats, ``recoded`` are converted."""

    cdef Py_ssize_t n_columns, n_encoded
    cdef object header, ignored
    cdef dict columns, codes
    cdef list recoded, programs
    cdef list names  # None for an ignored column. Made on demand, since there may be millions.

    def __init__(self, schema, dict columns, list recoded):
        self.n_columns, self.n_encoded = schema.n_columns, schema.n_encoded
        self.header, self.ignored = Header(schema.n_columns, schema.names), schema.ignored
        self.columns, self.recoded = columns, recoded
        self.codes = {j: column.code_of for j, column in columns.items() if j in schema.levels}
        self.programs = [
            (each.reader, each.sources[0]) if each.kind in READERS else (each.program.extend, None)
            for each in schema.derived
        ]

    def encode(self, X):
        """A dict of single values, or a matrix of one row of floats, as ``(1, n_encoded)`` floats.

        Anything else gives None. So does a faulty row, since a table's encoder words the errors.
        """
        try:
            if type(X) is dict:
                return self.from_dict(X) if len(X) + len(self.ignored) >= self.n_columns else None
            if type(X) is ndarray and X.ndim == 2 and len(X) == 1:
                return self.from_floats(X) if X.dtype == float32 or X.dtype == float64 else None
        except COLUMN_ERRORS:
            pass
        return None

    cdef from_dict(self, dict X):
        if self.names is None:
            label, ignored = self.header.label, self.ignored
            self.names = [None if k in ignored else label(k) for k in range(self.n_columns)]
        # An absent name raises below, since a dict is not a value.
        cdef list given = [None if name is None else X.get(name, X) for name in self.names]
        row = empty((1, self.n_encoded))
        cdef double* out = <double*>address_of(row)
        cdef Py_ssize_t j
        for j in range(self.n_columns):
            out[j] = self.convert(j, given[j])
        return self.derive(row, out, given)

    cdef from_floats(self, X):
        cdef View view = view_of(X)
        cdef uintptr_t size = 8 if view.last_axis.is_double else 4
        cdef uintptr_t misaligned = (<uintptr_t>view.last_axis.data | view.last_axis.stride) % size
        if view.length != self.n_columns or misaligned:
            return None
        if not (self.recoded or self.programs):
            return X
        row = empty((1, self.n_encoded))
        cdef double* out = <double*>address_of(row)
        cdef Py_ssize_t j
        cdef dict given = {}
        for j in range(self.n_columns):
            out[j] = read(view.last_axis, j)
        for j in self.recoded:
            given[j] = value = <object>out[j]
            out[j] = NAN if j in self.ignored else self.convert(j, value)
        return self.derive(row, out, given)

    cdef double convert(self, position, value) except? -1:
        column = self.columns.get(position)
        if type(value) is str or type(value) is float or type(value) is int:
            if column is None and type(value) is not str:
                return value
            codes = self.codes.get(position)
            if codes is not None and (code := codes.get(value)) is not None:
                return code
        elif isinstance(value, tuple):
            raise TypeError("It may be a whole column.")
        column = column or NUMBER
        if column.kind == "datetime" and zone_doubt(value, *column.zoning):
            raise ValueError("It needs a warning.")
        level = canonical(value)
        return NAN if level is None else column.encode_value(level)

    cdef derive(self, row, double* out, given):
        cdef Py_ssize_t k, end = self.n_columns
        cdef View found
        for program, source in self.programs:
            if source is None:
                end = program(row, end)
                continue
            results = program([canonical(given[source])], [out[<Py_ssize_t>source]]).ravel()
            found = view_of(results)
            for k in range(found.length):
                out[end + k] = read(found.last_axis, k)
            end += found.length
        return row
