cimport cython
from cpython.pythread cimport PyThread_type_lock

from gbdt.runtime.arena cimport Arena


cdef extern from "<stdatomic.h>" nogil:
    ctypedef long long atomic_llong
    long long atomic_load(atomic_llong*)
    void atomic_store(atomic_llong*, long long)
    long long atomic_exchange(atomic_llong*, long long)
    long long atomic_fetch_add(atomic_llong*, long long)


# `thread` is below the pool's size, and no two running tasks share it: it indexes scratch space.
ctypedef void (*Task)(void* job, Py_ssize_t index, int thread) noexcept nogil


cdef struct TaskQueue:
    atomic_llong ticket  # The queue's end in the high half, its next task in the low half.
    atomic_llong asleep
    PyThread_type_lock alarm
    char own_cache_lines[104]


@cython.final
cdef class ThreadPool:
    cdef readonly int size
    cdef Arena arena
    cdef list threads
    cdef list errors  # Of the `map` in progress. Pools from `single` share it.
    cdef TaskQueue* queues
    cdef Task task
    cdef void* job
    cdef atomic_llong* n_unfinished
    cdef atomic_llong* closing

    cdef void run(self, Task task, void* job, Py_ssize_t n_tasks, double nanoseconds) noexcept nogil
    cdef void release_and_run(
        self, Task task, void* job, Py_ssize_t n_tasks, double nanoseconds
    ) noexcept
    cdef int check_interrupt(self) except -1 nogil
    cdef void post(self, Task task, void* job, Py_ssize_t n_tasks) noexcept nogil
    cdef void work(self, int thread) noexcept nogil
    cdef void wake(self, int thread) noexcept nogil
    cdef bint await_work(self, int thread) noexcept nogil


cdef enum:
    CHUNK_ROWS = 4096  # Row-wise kernels make a task of each chunk.


cdef inline Py_ssize_t count_chunks(Py_ssize_t n_rows) noexcept nogil:
    return (n_rows + CHUNK_ROWS - 1) // CHUNK_ROWS


cdef inline Py_ssize_t chunk_size(Py_ssize_t chunk, Py_ssize_t n_rows) noexcept nogil:
    return min(<Py_ssize_t>CHUNK_ROWS, n_rows - chunk * CHUNK_ROWS)
