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
        return Context(self.threads.split(1, 1)[0], self.communicator)

    def in_step(self):
        """The context for work that all processes must do in the same order."""
        return self if self.is_alone else self.single()

    def share_out(self, n_tasks, most_each=2**30):
        """The threads that take whole tasks, and for each task the context of the work inside.

        A task gets its share of the threads, but no more than ``most_each``. On a cluster, the
        tasks take those threads in turn.
        """
        n_at_once = n_tasks if self.is_alone else 1
        each = max(1, min(self.threads.size // n_at_once, most_each))
        if n_at_once > 1:
            teams = self.threads.split(n_tasks, each)
            return self.threads, [Context(team, self.communicator) for team in teams]
        team = self.threads if each == self.threads.size else self.threads.split(1, each)[0]
        return self.single().threads, [Context(team, self.communicator)] * n_tasks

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
