"""Memory for kernels that is freed with its owner."""

cimport cython
from libc.string cimport memset

from gbdt.runtime.buffers cimport round_up

import numpy as np

cdef enum:
    CACHE_LINE = 64
    HUGE_PAGE = 1 << 21
    SMALLEST_CHUNK = 1 << 16
    LARGEST_SPARE = 1 << 26


@cython.final
cdef class Arena:
    """Hands out cache-line-aligned memory, to one thread at a time.

    The chunks come from NumPy, which raises MemoryError.
    """

    def __cinit__(self):
        self.chunks = []

    cdef void* take(self, Py_ssize_t count, Py_ssize_t item_size) except NULL nogil:
        cdef Py_ssize_t n_bytes = (count * item_size // CACHE_LINE + 1) * CACHE_LINE
        if n_bytes > self.n_free:
            with gil:
                doubled = 2 * len(self.chunks[len(self.chunks) - 1]) if self.chunks else 0
                self.add_chunk(max(n_bytes, SMALLEST_CHUNK, min(doubled, LARGEST_SPARE)))
        self.cursor += n_bytes
        self.n_free -= n_bytes
        return self.cursor - n_bytes

    cdef void* zeros(self, Py_ssize_t count, Py_ssize_t item_size) except NULL nogil:
        return memset(self.take(count, item_size), 0, count * item_size)

    cdef int add_chunk(self, Py_ssize_t n_bytes) except -1:
        # Kernels jump about in their memory, which is quicker on huge pages. NumPy asks for them
        # if an array could hold two, and gets those that lie wholly inside it: most of a large one.
        cdef bint is_padded = HUGE_PAGE // 2 <= n_bytes <= 2 * HUGE_PAGE
        cdef Py_ssize_t alignment = HUGE_PAGE if is_padded else CACHE_LINE
        n_bytes = round_up(n_bytes, alignment)
        chunk = np.empty(n_bytes + alignment, np.uint8)
        cdef Py_ssize_t address = chunk.__array_interface__["data"][0]
        cdef Py_ssize_t start = round_up(address, alignment) - address
        self.chunks.append(chunk[start:start + n_bytes])
        self.cursor, self.n_free = <char*>address + start, n_bytes
        return 0

    cdef int clear(self) except -1:
        # Invalidates all that was taken. The last chunk stays, to be used again.
        cdef Py_ssize_t n_taken
        if self.chunks:
            del self.chunks[:len(self.chunks) - 1]
            n_taken = len(self.chunks[0]) - self.n_free
            self.cursor -= n_taken
            self.n_free += n_taken
        return 0
