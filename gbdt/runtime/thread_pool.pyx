"""Threads that share microsecond-sized tasks for the length of one call.

The caller does every task that no other thread has claimed, so a thread that is asleep or
descheduled delays nothing. Threads start only once there is work for them, and none outlives its
`with` block, which makes forking safe.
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
from libc.math cimport sqrt

import time
from _thread import start_new_thread
from collections import deque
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
    THREAD_NANOSECONDS = 250  # What each thread adds to a job, in signals and in cache misses.
    SPINS_FOR_GIL = 4000
    SPINS_PER_YIELD = 128
    SPINS_BEFORE_SLEEP = 128 * SPINS_PER_YIELD

cdef double NAP_SECONDS = 2e-4

# With an observer, the caller does each job alone and reports its steps. See bench/recorder.pyx.
cdef Observer observer = NULL


cdef void observe(Observer new) noexcept nogil:
    global observer
    observer = new


# A thread that finds the GIL taken sleeps, for far longer than the Python between two kernels
# takes. So threads first spin until this hint says that it is free. Nothing else rests on it.
cdef atomic_llong gil_is_claimed = 0


cdef void cede_gil() noexcept nogil:
    # The first call of a `nogil` block that runs in every round.
    if observer:
        observer(CEDE, 0)
    atomic_store(&gil_is_claimed, False)


cdef void claim_gil() noexcept nogil:
    # And the last.
    if observer:
        observer(CLAIM, 0)
    for _ in range(SPINS_FOR_GIL):
        if not (atomic_load(&gil_is_claimed) or atomic_exchange(&gil_is_claimed, True)):
            return
        spin_hint()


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
    cede_gil()


cdef void call(tuple job, Py_ssize_t index, int thread) noexcept:
    cdef ThreadPool pool
    function, results, pool = job
    try:
        pool.check_cancelled()
        results[index] = function(index, thread)
    except BaseException as error:
        pool.errors.append(error)


@cython.final
cdef class ThreadPool:
    """The calling thread and, inside a `with` block, up to `size - 1` more."""

    def __cinit__(self, int size):
        self.arena, self.threads, self.errors, self.teams = Arena(), [], [], {}
        self.n_unfinished = <atomic_llong*>self.arena.zeros(1, sizeof(atomic_llong))
        self.state = <PoolState*>self.arena.zeros(1, sizeof(PoolState))
        self.queues = <TaskQueue*>self.arena.zeros(size, sizeof(TaskQueue))
        self.size = size

    def __enter__(self):
        self.variables = copy_context()  # They carry settings such as `np.errstate`.
        atomic_store(&self.state.n_started, 1)
        atomic_store(&self.state.is_open, True)
        return self

    def __exit__(self, *_error):
        # No Python code runs, so no Ctrl-C can arrive, before every thread is told to end.
        for thread in self.close():
            if thread.is_alive():
                thread.join()

    cdef list close(self):
        cdef ThreadPool team
        atomic_store(&self.state.is_open, False)
        if atomic_load(&self.state.is_starting):
            with nogil:
                await_zero(&self.state.is_starting)
        for index in range(1, self.size):
            self.wake(index)
        threads, self.threads = self.threads, []
        for teams in self.teams.values():
            for team in teams:
                team.parent = None
                threads += team.close()
        self.teams.clear()
        return threads

    cdef void recruit(self) noexcept:
        # Ctrl-C inside `Thread.start` can strand the new thread on a lock for ever. So they are
        # started by a bare thread, which hears no signals.
        try:
            start_new_thread(self._start_threads, ())
        except RuntimeError:
            atomic_store(&self.state.n_started, self.size)
            atomic_store(&self.state.is_starting, False)

    def _start_threads(self):
        try:
            while self.lacks_threads():
                task = (self._serve, atomic_fetch_add(&self.state.n_started, 1))
                thread = Thread(None, self.variables.copy().run, "gbdt", task, daemon=True)
                self.threads.append(thread)
                thread.start()
        except RuntimeError:  # The system allows no more threads; the others do the work.
            atomic_store(&self.state.n_started, self.size)
        finally:
            atomic_store(&self.state.is_starting, False)

    cdef inline bint lacks_threads(self) noexcept nogil:
        cdef PoolState* state = self.state
        return atomic_load(&state.n_started) < atomic_load(&state.n_wanted) and atomic_load(
            &state.is_open
        )

    def split(self, Py_ssize_t n, int size):
        """``n`` pools, for calls of this pool's `map` to use at once. Its errors interrupt them."""
        cdef ThreadPool team
        if size > 1 and len(self.teams.get(size, ())) >= n:
            return self.teams[size][:n]
        teams = self.teams.setdefault(size, []) if size > 1 else []
        while len(teams) < n:
            team = ThreadPool(size)
            teams.append(team.__enter__() if atomic_load(&self.state.is_open) else team)
            team.parent = self
        return teams[:]

    def map(self, function, Py_ssize_t n):
        """Return `[function(index, thread) for index in range(n)]`, shared among the threads.

        `function` should soon release the GIL. If it uses this pool, it does that work alone, as
        thread 0. After an error or Ctrl-C no further call starts, and it is raised once the
        running ones end.
        """
        cdef long long n_spins = 0
        if not self.can_share(n):
            return [function(index, 0) for index in range(n)]
        results = [None] * n
        job = (function, results, self)
        with nogil:
            self.share(call_task, <void*>job, n, min(n, <Py_ssize_t>self.size))
            while atomic_load(self.n_unfinished) and n_spins < SPINS_BEFORE_SLEEP:
                n_spins += 1
                spin(n_spins)
        while atomic_load(self.n_unfinished):  # Only this thread may be able to hear Ctrl-C.
            try:
                time.sleep(NAP_SECONDS)
                PyErr_CheckSignals()
            except BaseException as error:
                self.errors.append(error)
        atomic_store(&self.state.n_wanted, 0)
        try:
            if self.errors:
                raise self.errors[0]
        finally:
            self.errors.clear()
        return results

    def take_turns(self, step, Py_ssize_t n, Py_ssize_t n_threads):
        """For each index below ``n``, call ``step(index)`` until it returns False.

        Calls for one index never overlap. They wait only for one of the ``n_threads``.
        """
        waiting, n_threads = deque(range(n)), min(n, n_threads, self.size)
        is_observed = observer != NULL and self.can_share(n_threads)

        def work(_index, _thread):
            while True:
                try:
                    index = waiting.popleft()
                except IndexError:
                    return
                if is_observed:
                    observer(TASK, index)
                self.check_cancelled()
                if step(index):
                    waiting.append(index)

        self.map(work, n_threads)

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

    cdef inline bint can_share(self, Py_ssize_t n_tasks) noexcept nogil:
        return self.size > 1 and n_tasks > 1 and not atomic_load(self.n_unfinished)

    cdef int check_interrupt(self) except -1 nogil:
        # For long kernels. Raises after Ctrl-C, or once another call of the `map` has failed.
        with gil:
            PyErr_CheckSignals()
            return self.check_cancelled()

    cdef int check_cancelled(self) except -1:
        if self.errors:
            raise CancelledError
        return 0 if self.parent is None else self.parent.check_cancelled()

    cdef void run(
        self, Task task, void* job, Py_ssize_t n_tasks, double nanoseconds
    ) noexcept nogil:
        # Calls `task` for each index below `n_tasks`. `nanoseconds` guesses their total time.
        # A job takes that over its threads, plus what each adds. The sum is least at the root.
        cdef double most = min(n_tasks, <Py_ssize_t>self.size)
        cdef int n_threads = <int>min(most, sqrt(nanoseconds / THREAD_NANOSECONDS))
        cdef Py_ssize_t index
        if nanoseconds >= WORTH_SHARING_NANOSECONDS and self.can_share(n_threads):
            self.share(task, job, n_tasks, n_threads)
            await_zero(self.n_unfinished)
            return
        for index in range(n_tasks):
            task(job, index, 0)

    cdef void share(self, Task task, void* job, Py_ssize_t n_tasks, int n_threads) noexcept nogil:
        # A thread gets the same stretch of tasks each time, whose data is still in its cache.
        cdef long long start, end
        cdef int thread
        atomic_store(self.n_unfinished, n_tasks)
        if observer:
            observer(PYTHON_JOB if task == call_task else KERNEL_JOB, n_threads)
            for start in range(n_tasks):
                observer(TASK, start)
                task(job, start, start * n_threads // n_tasks)
            observer(END, 0)
            atomic_store(self.n_unfinished, 0)
            return
        self.task, self.job = task, job
        if atomic_load(&self.state.n_wanted) != n_threads:
            atomic_store(&self.state.n_wanted, n_threads)
        for thread in reversed(range(n_threads)):
            start = (n_tasks * thread + n_threads - 1) // n_threads
            end = (n_tasks * (thread + 1) + n_threads - 1) // n_threads
            atomic_store(&self.queues[thread].ticket, end << 32 | start)
            self.wake(thread)
        if self.lacks_threads() and not atomic_exchange(&self.state.is_starting, True):
            with gil:
                self.recruit()
        self.work(0)

    cdef void release_and_run(
        self, Task task, void* job, Py_ssize_t n_tasks, double nanoseconds
    ) noexcept:
        # For callers that hold the GIL. Getting it back can take longer than a short job does.
        if nanoseconds < WORTH_RELEASING_NANOSECONDS:
            self.run(task, job, n_tasks, nanoseconds)
        else:
            with nogil:
                cede_gil()
                self.run(task, job, n_tasks, nanoseconds)
                claim_gil()

    cdef void work(self, int thread) noexcept nogil:
        # Empties the thread's own queue, then the others. The job is read only after a task is
        # claimed, and cannot change until that task is reported.
        cdef long long ticket, n_done = 0
        cdef TaskQueue* queue
        cdef int step, n_queues = max(atomic_load(&self.state.n_wanted), thread + 1)
        for step in range(n_queues):
            queue = &self.queues[(thread + step) % n_queues]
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
            if not atomic_load(&self.state.is_open):
                return False
            n_spins += 1
            spin(n_spins)
            if n_spins % SPINS_BEFORE_SLEEP == 0:
                # Looks again after saying so: `wake` has either seen the flag, or left its news.
                atomic_store(&queue.asleep, True)
                has_news = has_task(atomic_load(&queue.ticket))
                has_news |= not atomic_load(&self.state.is_open)
                if not (has_news and atomic_exchange(&queue.asleep, False)):
                    PyThread_acquire_lock(queue.alarm, WAIT_LOCK)
        return True
