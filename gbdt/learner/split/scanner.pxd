from libc.stdint cimport uint32_t

from gbdt.binning.presort cimport Column
from gbdt.learner.cells cimport Pairs
from gbdt.learner.partition cimport Partition
from gbdt.learner.split.cuts cimport Cut, Search
from gbdt.learner.split.scanning cimport Suspect
from gbdt.runtime.arena cimport Arena
from gbdt.runtime.context cimport Context


cdef class Scanner:
    cdef Context context
    cdef Arena arena
    cdef Partition partition
    cdef const Pairs* pairs
    cdef Py_ssize_t most_rows  # In a bin that can be a suspect, with room to write past the end.
    cdef const Search* given
    cdef Search* searches  # By thread: a copy of `given`, or else without `directions`.
    cdef uint32_t* ranks  # `most_rows` for each thread.
    cdef const Suspect* suspects
    cdef uint32_t leaf

    cdef int settle(self, Search* search, int leaf, Suspect* suspects, Py_ssize_t n) except -1 nogil
    cdef double place_threshold(self, const Cut* cut, int leaf) except? -1 nogil
    cdef double between(self, double low, double high) except? -1 nogil
    cdef Py_ssize_t pick(
        self, const Column* column, Py_ssize_t start, Py_ssize_t end, uint32_t* ranks
    ) noexcept nogil
    cdef void scan(self, const Suspect* suspect, int thread) noexcept nogil
