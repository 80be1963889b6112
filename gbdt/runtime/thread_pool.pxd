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


cdef enum Event:
    PYTHON_JOB, KERNEL_JOB  # With its number of threads.
    TASK  # With its index. Tasks of one index run in order.
    END


ctypedef void (*Observer)(Event event, Py_ssize_t number) noexcept nogil
cdef void observe(Observer new) noexcept nogil


cdef struct PoolState:
    atomic_llong is_open
    atomic_llong is_starting
    atomic_llong n_started  # Both count the caller.
    atomic_llong n_wanted  # By the latest job.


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
    cdef list errors  # Of the `map` in progress.
    cdef dict teams  # What `split` gave, by size. They close with this pool.
    cdef ThreadPool parent
    cdef object variables
    cdef TaskQueue* queues
    cdef Task task
    cdef void* job
    cdef atomic_llong* n_unfinished
    cdef PoolState* state

    cdef void run(self, Task task, void* job, Py_ssize_t n_tasks, double nanoseconds) noexcept nogil
    cdef void release_and_run(
        self, Task task, void* job, Py_ssize_t n_tasks, double nanoseconds
    ) noexcept
    cdef int check_interrupt(self) except -1 nogil
    cdef bint can_share(self, Py_ssize_t n_tasks) noexcept nogil
    cdef int check_cancelled(self) except -1
    cdef list close(self)
    cdef void recruit(self) noexcept
    cdef bint lacks_threads(self) noexcept nogil
    cdef void share(self, Task task, void* job, Py_ssize_t n_tasks, int n_threads) noexcept nogil
    cdef void work(self, int thread) noexcept nogil
    cdef void wake(self, int thread) noexcept nogil
    cdef bint await_work(self, int thread) noexcept nogil


cdef enum:
    CHUNK_ROWS = 4096  # Row-wise kernels make a task of each chunk.


cdef inline Py_ssize_t count_chunks(Py_ssize_t n_rows) noexcept nogil:
    return (n_rows + CHUNK_ROWS - 1) // CHUNK_ROWS


cdef inline Py_ssize_t chunk_size(Py_ssize_t chunk, Py_ssize_t n_rows) noexcept nogil:
    return min(<Py_ssize_t>CHUNK_ROWS, n_rows - chunk * CHUNK_ROWS)
