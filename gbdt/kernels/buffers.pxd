# Raw access to arrays. A typed memoryview would cost a good part of the time to predict one row,
# or to grow a small tree.

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS,
    PyBUF_FORMAT,
    PyBUF_STRIDES,
    PyBUF_WRITABLE,
    PyBuffer_Release,
    PyObject_GetBuffer,
)


# The last axis of an array, valid for as long as the array lives.
cdef struct Column:
    char* data
    Py_ssize_t stride  # In bytes.
    Py_ssize_t length
    Py_ssize_t first_stride  # Of the first axis.
    bint is_double


cdef inline Column column_of(array) except *:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef int last = view.ndim - 1
    cdef Column column = Column(
        <char*>view.buf, view.strides[last], view.shape[last], view.strides[0], view.itemsize == 8
    )
    PyBuffer_Release(&view)
    return column


cdef inline double read(Column column, Py_ssize_t row) noexcept nogil:
    cdef const char* item = column.data + row * column.stride
    return (<const double*>item)[0] if column.is_double else (<const float*>item)[0]


cdef inline double* doubles(array, Py_ssize_t size, int flags=0) except? NULL:
    # The items of a contiguous float64 array, or NULL for None. Valid as long as the array lives.
    cdef Py_buffer view
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | flags)
    cdef bint fits = view.format[0] == b"d" and view.len == size * <Py_ssize_t>sizeof(double)
    cdef double* items = <double*>view.buf
    PyBuffer_Release(&view)
    if not fits:
        raise ValueError(f"Expected {size} float64 values, not {array.shape} of {array.dtype}.")
    return items


cdef inline double* writable_doubles(array, Py_ssize_t size) except? NULL:
    return doubles(array, size, PyBUF_WRITABLE)
