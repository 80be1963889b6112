"""What a fit runs on. The entry point makes one context, and hands it down."""

cimport cython

import numpy as np

from gbdt.runtime.communicator import Communicator


cdef object as_array(double* values, Py_ssize_t n):
    # Without a typed variable, Cython omits to import its shared support for memoryviews.
    cdef double[::1] view = <double[:n]>values
    return np.asarray(view)


@cython.final
cdef class Context:
    """A thread pool and a communicator. By default, one thread of a process on its own."""

    def __init__(self, ThreadPool threads=None, communicator=None):
        self.threads = threads or ThreadPool(1)
        self.communicator = communicator or Communicator()
        self.is_alone = self.communicator.size == 1

    def single(self):
        """The context for work inside a call of `threads.map`."""
        return Context(self.threads.single(), self.communicator)

    def in_step(self):
        """The context for work that all processes must do in the same order."""
        return self if self.is_alone else self.single()

    def share_out(self, n_tasks):
        """The threads that take whole tasks, and the context for the work inside each."""
        if n_tasks > 1 and self.is_alone:
            return self.threads, self.single()
        return self.threads.single(), self

    cdef int add_up(self, double* values, Py_ssize_t n) except -1 nogil:
        # Turns sums over the rows held here into sums over all rows.
        if not self.is_alone:
            with gil:
                self.communicator.sum_in_place(as_array(values, n))
        return 0

    cdef int take_largest(self, double* values, Py_ssize_t n) except -1 nogil:
        if not self.is_alone:
            with gil:
                own = as_array(values, n)
                own[:] = self.communicator.max(own)
        return 0
