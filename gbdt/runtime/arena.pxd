cimport cython


@cython.final
cdef class Arena:
    cdef list chunks
    cdef char* cursor
    cdef Py_ssize_t n_free

    cdef void* take(self, Py_ssize_t count, Py_ssize_t item_size) except NULL nogil
    cdef void* zeros(self, Py_ssize_t count, Py_ssize_t item_size) except NULL nogil
    cdef int add_chunk(self, Py_ssize_t n_bytes) except -1
    cdef int clear(self) except -1
