"""Threads that share microsecond-sized tasks for the length of one call.

The caller does every task that no other thread has claimed, so a thread that is asleep or
descheduled delays nothing. No thread outlives its `with` block, which makes forking safe.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
)

import time
from _thread import start_new_thread
from concurrent.futures import CancelledError
from contextvars import copy_context
from threading import Thread


cdef extern from * nogil:
    """
    #ifdef _WIN32
    #include <windows.h>
    #define sched_yield SwitchToThread
    #else
    #include <sched.h>
    #endif
    #ifdef __x86_64__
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

cdef double NAP_SECONDS = 2e-4


cdef inline bint has_task(long long ticket) noexcept nogil:
    return (ticket & 0xFFFFFFFFLL) < (ticket >> 32)


cdef inline void spin(long long n_spins) noexcept nogil:
    # Yielding lets a thread that we wait for, or another process, have this CPU.
    if n_spins % SPINS_PER_YIELD:
        spin_hint()
    else:
        sched_yield()


cdef inline void await_zero(atomic_llong* counter) noexcept nogil:
    cdef long long n_spins = 0
    while atomic_load(counter):
        n_spins += 1
        spin(n_spins)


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
cdef class ThreadPool:
    """The calling thread and, inside a `with` block, `size - 1` more."""

    def __cinit__(self, int size):
        self.arena, self.threads, self.errors = Arena(), [], []
        self.n_unfinished = <atomic_llong*>self.arena.take(1, sizeof(atomic_llong))
        self.closing = <atomic_llong*>self.arena.take(1, sizeof(atomic_llong))
        self.queues = <TaskQueue*>self.arena.zeros(size, sizeof(TaskQueue))
        self.size = size

    def __enter__(self):
        if self.size == 1:
            return self
        atomic_store(self.closing, False)
        # The copied context carries settings such as `np.errstate`.
        self.threads = [
            Thread(None, copy_context().run, "gbdt", (self._serve, index), daemon=True)
            for index in range(1, self.size)
        ]
        # Ctrl-C inside `Thread.start` can strand the new thread on a lock for ever. So they are
        # started by a bare thread, which hears no signals, while this one runs no Python code.
        atomic_store(self.n_unfinished, 1)
        try:
            start_new_thread(self._start_threads, ())
        except RuntimeError:
            return self
        with nogil:
            await_zero(self.n_unfinished)
        return self

    def _start_threads(self):
        try:
            for thread in self.threads:
                thread.start()
        except RuntimeError:  # The system allows no more threads; the others do the work.
            pass
        finally:
            atomic_store(self.n_unfinished, 0)

    def __exit__(self, *_error):
        # No Python code runs, so no Ctrl-C can arrive, before every thread is told to end.
        atomic_store(self.closing, True)
        for index in range(1, self.size):
            self.wake(index)
        while self.threads:
            thread = self.threads.pop()
            if thread.is_alive():
                thread.join()

    def single(self):
        """A pool of one thread, for use inside this pool's `map`, whose errors interrupt it."""
        cdef ThreadPool pool = ThreadPool(1)
        pool.errors = self.errors
        return pool

    def map(self, function, Py_ssize_t n):
        """Return `[function(index, thread) for index in range(n)]`, shared among the threads.

        `function` should soon release the GIL, and must not use this pool. After an error or
        Ctrl-C no further call starts, and it is raised once the running ones end.
        """
        cdef long long n_spins = 0
        if self.size == 1 or n <= 1:
            return [function(index, 0) for index in range(n)]
        results = [None] * n
        job = (function, results, self.errors)
        with nogil:
            self.post(call_task, <void*>job, n)
            self.work(0)
            while atomic_load(self.n_unfinished) and n_spins < SPINS_BEFORE_SLEEP:
                n_spins += 1
                spin(n_spins)
        while atomic_load(self.n_unfinished):  # Only this thread may be able to hear Ctrl-C.
            try:
                time.sleep(NAP_SECONDS)
                PyErr_CheckSignals()
            except BaseException as error:
                self.errors.append(error)
        try:
            if self.errors:
                raise self.errors[0]
        finally:
            self.errors.clear()
        return results

    def _serve(self, int thread):
        cdef PyThread_type_lock alarm = PyThread_allocate_lock()
        if alarm == NULL:
            return
        self.queues[thread].alarm = alarm
        with nogil:
            PyThread_acquire_lock(alarm, WAIT_LOCK)
            while self.await_work(thread):
                self.work(thread)
        PyThread_free_lock(alarm)

    cdef int check_interrupt(self) except -1 nogil:
        # For long kernels. Raises after Ctrl-C, or once another call of the `map` has failed.
        with gil:
            PyErr_CheckSignals()
            if self.errors:
                raise CancelledError
        return 0

    cdef void run(
        self, Task task, void* job, Py_ssize_t n_tasks, double nanoseconds
    ) noexcept nogil:
        # Calls `task` for each index below `n_tasks`. `nanoseconds` guesses their total time.
        cdef long long index
        if self.size == 1 or n_tasks <= 1 or nanoseconds < WORTH_SHARING_NANOSECONDS:
            for index in range(n_tasks):
                task(job, index, 0)
            return
        self.post(task, job, n_tasks)
        self.work(0)
        await_zero(self.n_unfinished)

    cdef inline void post(self, Task task, void* job, Py_ssize_t n_tasks) noexcept nogil:
        # A thread gets the same stretch of tasks each time, whose data is still in its cache.
        cdef long long start, end
        cdef int thread
        self.task, self.job = task, job
        atomic_store(self.n_unfinished, n_tasks)
        for thread in reversed(range(self.size)):
            start = (n_tasks * thread + self.size - 1) // self.size
            end = (n_tasks * (thread + 1) + self.size - 1) // self.size
            if start < end:
                atomic_store(&self.queues[thread].ticket, end << 32 | start)
                self.wake(thread)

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
        # Empties the thread's own queue, then the others. The job is read only after a task is
        # claimed, and cannot change until that task is reported.
        cdef long long ticket, n_done = 0
        cdef TaskQueue* queue
        cdef int step
        for step in range(self.size):
            queue = &self.queues[(thread + step) % self.size]
            while has_task(atomic_load(&queue.ticket)):
                ticket = atomic_fetch_add(&queue.ticket, 1)
                if has_task(ticket):
                    self.task(self.job, ticket & 0xFFFFFFFFLL, thread)
                    n_done += 1
        if n_done:
            atomic_fetch_add(self.n_unfinished, -n_done)

    cdef void wake(self, int thread) noexcept nogil:
        cdef TaskQueue* queue = &self.queues[thread]
        if atomic_load(&queue.asleep) and atomic_exchange(&queue.asleep, False):
            PyThread_release_lock(queue.alarm)

    cdef bint await_work(self, int thread) noexcept nogil:
        # Returns False when the pool closes.
        cdef TaskQueue* queue = &self.queues[thread]
        cdef long long n_spins = 0
        cdef bint has_news
        while not has_task(atomic_load(&queue.ticket)):
            if atomic_load(self.closing):
                return False
            n_spins += 1
            spin(n_spins)
            if n_spins % SPINS_BEFORE_SLEEP == 0:
                # Looks again after saying so: `wake` has either seen the flag, or left its news.
                atomic_store(&queue.asleep, True)
                has_news = atomic_load(self.closing) or has_task(atomic_load(&queue.ticket))
                if not (has_news and atomic_exchange(&queue.asleep, False)):
                    PyThread_acquire_lock(queue.alarm, WAIT_LOCK)
        return True
