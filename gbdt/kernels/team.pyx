"""Threads that share microsecond-sized tasks for the length of one fit.

The caller does every task that no other thread has claimed, so a thread that is asleep or
descheduled delays nothing. No thread outlives its `with` block, which makes forking safe.
"""

cimport cython
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
)
from libc.string cimport memset

import threading
from contextvars import ContextVar


cdef extern from * nogil:
    """
    #ifdef _WIN32
    #include <windows.h>
    #define sched_yield SwitchToThread
    #else
    #include <sched.h>
    #endif
    #if defined(__GNUC__) && defined(__x86_64__)
    #define spin_hint __builtin_ia32_pause
    #else
    #define spin_hint()
    #endif
    """
    int sched_yield()
    void spin_hint()


cdef enum:
    WORTH_RELEASING_NANOSECONDS = 8000
    WORTH_SHARING_NANOSECONDS = 4000
    SPINS_PER_YIELD = 128
    SPINS_BEFORE_SLEEP = 128 * SPINS_PER_YIELD

_current = ContextVar("team", default=None)


cpdef Team current_team():
    """Return the team of the enclosing `with` block, or else a team of one."""
    return _current.get() or Team(1)


cdef inline bint has_task(long long ticket) noexcept nogil:
    return (ticket & 0xFFFFFFFFLL) < (ticket >> 32)


cdef inline void spin(long long n_spins) noexcept nogil:
    # Yielding lets a thread that we wait for, or another process, have this CPU.
    if n_spins % SPINS_PER_YIELD:
        spin_hint()
    else:
        sched_yield()


cdef void call_task(void* job, Py_ssize_t index, int thread) noexcept nogil:
    with gil:
        call(<tuple>job, index, thread)


cdef void call(tuple job, Py_ssize_t index, int thread) noexcept:
    function, results, errors = job
    try:
        if not errors:
            results[index] = function(index, thread)
    except BaseException as error:
        errors.append(error)


@cython.final
cdef class Team:
    """The calling thread and, inside a `with` block, `size - 1` more."""

    def __cinit__(self, int size):
        self.arena = Arena()
        self.threads = []
        self.n_unfinished = <atomic_llong*>self.arena.take(1, sizeof(atomic_llong))
        self.closing = <atomic_llong*>self.arena.take(1, sizeof(atomic_llong))
        self.lanes = <Lane*>self.arena.take(size, sizeof(Lane))
        memset(self.lanes, 0, size * sizeof(Lane))
        self.size = size

    def __enter__(self):
        atomic_store(self.closing, False)
        for index in range(1, self.size):
            thread = threading.Thread(target=self._serve, args=(index,), daemon=True)
            try:
                thread.start()
            except RuntimeError:  # The system allows no more threads; the others do the work.
                break
            self.threads.append(thread)
        self.outer_team = _current.set(self)
        return self

    def __exit__(self, *_error):
        _current.reset(self.outer_team)
        atomic_store(self.closing, True)
        for index in range(1, self.size):
            self.wake(index)
        while self.threads:
            self.threads.pop().join()

    def map(self, function, Py_ssize_t n):
        """Return `[function(index, thread) for index in range(n)]`, shared among the threads.

        `function` should soon release the GIL. Its current team is a team of one.
        """
        if self.size == 1:
            return [function(index, 0) for index in range(n)]
        results, errors = [None] * n, []
        job = (function, results, errors)
        outer_team = _current.set(None)
        with nogil:
            self.run(call_task, <void*>job, n, WORTH_SHARING_NANOSECONDS)
        _current.reset(outer_team)
        if errors:
            raise errors[0]
        return results

    def _serve(self, int thread):
        cdef PyThread_type_lock alarm = PyThread_allocate_lock()
        if alarm == NULL:
            return
        self.lanes[thread].alarm = alarm
        with nogil:
            PyThread_acquire_lock(alarm, WAIT_LOCK)
            while self.await_work(thread):
                self.work(thread)
        PyThread_free_lock(alarm)

    cdef void run(
        self, Task task, void* job, Py_ssize_t n_tasks, double nanoseconds
    ) noexcept nogil:
        # Calls `task` for each index below `n_tasks`. `nanoseconds` guesses their total time.
        cdef long long index, start, end, n_spins = 0
        cdef int thread
        if self.size == 1 or n_tasks <= 1 or nanoseconds < WORTH_SHARING_NANOSECONDS:
            for index in range(n_tasks):
                task(job, index, 0)
            return
        self.task, self.job = task, job
        atomic_store(self.n_unfinished, n_tasks)
        # A thread gets the same stretch of tasks each time, whose data is still in its cache.
        for thread in reversed(range(self.size)):
            start = (n_tasks * thread + self.size - 1) // self.size
            end = (n_tasks * (thread + 1) + self.size - 1) // self.size
            if start < end:
                atomic_store(&self.lanes[thread].ticket, end << 32 | start)
                self.wake(thread)
        self.work(0)
        while atomic_load(self.n_unfinished):
            n_spins += 1
            spin(n_spins)

    cdef void release_and_run(
        self, Task task, void* job, Py_ssize_t n_tasks, double nanoseconds
    ) noexcept:
        # For callers that hold the GIL. Getting it back can take longer than a short job does.
        if nanoseconds < WORTH_RELEASING_NANOSECONDS:
            self.run(task, job, n_tasks, nanoseconds)
        else:
            with nogil:
                self.run(task, job, n_tasks, nanoseconds)

    cdef void work(self, int thread) noexcept nogil:
        # Empties the thread's own lane, then the others. The job is read only after a task is
        # claimed, and cannot change until that task is reported.
        cdef long long ticket, n_done = 0
        cdef Lane* lane
        cdef int step
        for step in range(self.size):
            lane = &self.lanes[(thread + step) % self.size]
            while has_task(atomic_load(&lane.ticket)):
                ticket = atomic_fetch_add(&lane.ticket, 1)
                if has_task(ticket):
                    self.task(self.job, ticket & 0xFFFFFFFFLL, thread)
                    n_done += 1
        if n_done:
            atomic_fetch_add(self.n_unfinished, -n_done)

    cdef void wake(self, int thread) noexcept nogil:
        cdef Lane* lane = &self.lanes[thread]
        if atomic_load(&lane.asleep) and atomic_exchange(&lane.asleep, False):
            PyThread_release_lock(lane.alarm)

    cdef bint await_work(self, int thread) noexcept nogil:
        # Returns False when the team closes. Sleeping through a job is harmless.
        cdef Lane* lane = &self.lanes[thread]
        cdef long long n_spins = 0
        while not has_task(atomic_load(&lane.ticket)):
            if atomic_load(self.closing):
                return False
            n_spins += 1
            spin(n_spins)
            if n_spins % SPINS_BEFORE_SLEEP == 0:
                atomic_store(&lane.asleep, True)
                if not (atomic_load(self.closing) and atomic_exchange(&lane.asleep, False)):
                    PyThread_acquire_lock(lane.alarm, WAIT_LOCK)
        return True
