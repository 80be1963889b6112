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


cdef extern from *:
    """
    typedef double* __restrict OwnDoubles;
    #if defined(__GNUC__) || defined(__clang__)
    #define prefetch __builtin_prefetch
    #else
    #define prefetch(address)
    #endif
    """
    void prefetch(const void* address) nogil
    ctypedef double* OwnDoubles  # Overlaps no other array, so loops over it vectorise.


cdef struct Strided:  # Of float32 or float64.
    const char* data
    Py_ssize_t stride  # In bytes.
    bint is_double


cdef struct View:  # Of an array, and valid for as long as that lives.
    Strided last_axis
    Py_ssize_t length  # Of the last axis.
    Py_ssize_t first_stride


cdef inline View view_of(array) except *:
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
    cdef int last = buffer.ndim - 1
    cdef Strided values = Strided(<char*>buffer.buf, buffer.strides[last], buffer.itemsize == 8)
    cdef View view = View(values, buffer.shape[last], buffer.strides[0])
    PyBuffer_Release(&buffer)
    return view


cdef inline void* address_of(array) except? NULL:
    return <void*>view_of(array).last_axis.data


cdef inline double read(Strided values, Py_ssize_t index) noexcept nogil:
    cdef const char* address = values.data + index * values.stride
    return (<const double*>address)[0] if values.is_double else (<const float*>address)[0]


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t power_of_two) noexcept nogil:
    return (n + power_of_two - 1) & -power_of_two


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
