from libc.string cimport memcpy

from gbdt.runtime.buffers cimport Strided, read


cdef inline void copy_rows(Strided column, Py_ssize_t start, Py_ssize_t n_rows,
                           double* out) noexcept nogil:
    # A frame's columns are contiguous, and then the copy takes vector instructions.
    cdef Py_ssize_t row
    if column.is_double and column.stride == sizeof(double):
        memcpy(out, <const double*>column.data + start, n_rows * sizeof(double))
    elif column.stride == sizeof(float) and not column.is_double:
        for row in range(n_rows):
            out[row] = (<const float*>column.data)[start + row]
    else:
        for row in range(n_rows):
            out[row] = read(column, start + row)
