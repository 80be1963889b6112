cimport cython

from gbdt.runtime.thread_pool cimport ThreadPool


@cython.final
cdef class Context:
    cdef readonly ThreadPool threads
    cdef readonly object communicator
    cdef readonly bint is_alone

    cdef int add_up(self, double* values, Py_ssize_t n) except -1 nogil
    cdef int take_largest(self, double* values, Py_ssize_t n) except -1 nogil
