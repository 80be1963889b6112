# Raw access to arrays. A typed memoryview would cost a good part of the time to predict one row.

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer


# The last axis of an array of floats, valid for as long as the array lives.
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
