# cython: language_level=3, boundscheck=False, wraparound=False
"""Record a job on one real thread, divided as it would be for many. `scaling.py` replays it.

Preloaded into the process, this module stands between every extension and the four functions by
which they drop and take the GIL. gbdt's thread pool reports its jobs and tasks.
"""

from libc.stdlib cimport realloc
from posix.dlfcn cimport dlsym
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from gbdt.runtime.thread_pool cimport CEDE, CLAIM, END, KERNEL_JOB, PYTHON_JOB, TASK, Event, observe


cdef extern from "Python.h" nogil:
    ctypedef struct PyThreadState
    ctypedef enum PyGILState_STATE:
        pass
    bint PyGILState_Check()
    unsigned long PyThread_get_thread_ident()
    void* RTLD_NEXT


cdef enum:
    HELD = END + 1  # A stretch of time with the GIL,
    FREE  # and one without.
    MOST_THREADS = 1024

KINDS = {PYTHON_JOB: "job", TASK: "task", END: "end", HELD: "held", FREE: "free"}
KINDS |= {CEDE: "cede", CLAIM: "claim"}


cdef struct Entry:
    int kind
    double size  # Seconds for a stretch, and otherwise the event's number.
    double time


cdef:
    Entry* entries = NULL
    Py_ssize_t n_entries = 0
    unsigned long recorded_thread = 0
    double last, overhead, job_cost, thread_cost
    bint holds
    int n_busy = 0  # The threads of the kernel job in progress. Each is free again at its `ends`.
    double[MOST_THREADS] ends


cdef double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef double lap() noexcept nogil:
    global last
    cdef double before = last
    last = now()
    return max(last - before - overhead, 0)


cdef void add(int kind, double size) noexcept nogil:
    global entries, n_entries
    if kind >= HELD and n_entries and entries[n_entries - 1].kind == kind:
        entries[n_entries - 1] = Entry(kind, entries[n_entries - 1].size + size, last)
        return
    if n_entries & (n_entries - 1) == 0:
        entries = <Entry*>realloc(entries, (2 * n_entries + 1) * sizeof(Entry))
    entries[n_entries] = Entry(kind, size, last)
    n_entries += 1


cdef void note(Event event, Py_ssize_t number) noexcept nogil:
    # A kernel's tasks need no GIL and are many, so its job is replayed at once into one stretch.
    global n_busy
    cdef int thread, chosen = 0
    if not n_busy:
        add(HELD if holds else FREE, lap())
        if event != KERNEL_JOB:
            add(event, number)
            return
        n_busy = min(number, <Py_ssize_t>MOST_THREADS)
        for thread in range(n_busy):
            ends[thread] = 0
        return
    for thread in range(n_busy):
        chosen = thread if ends[thread] < ends[chosen] else chosen
    ends[chosen] += lap()
    if event == END:
        for thread in range(n_busy):
            chosen = thread if ends[thread] > ends[chosen] else chosen
        add(HELD if holds else FREE, ends[chosen] + job_cost + thread_cost * n_busy)
        n_busy = 0


cdef void note_gil() noexcept nogil:
    global holds
    cdef bint is_recorded = PyThread_get_thread_ident() == recorded_thread and not n_busy
    if is_recorded and holds != PyGILState_Check():
        add(HELD if holds else FREE, lap())
        holds = not holds


ctypedef void* (*Original)(size_t) noexcept nogil  # Each takes and returns a word at most.
cdef Original[4] originals


cdef void* call(int index, const char* name, size_t argument) noexcept nogil:
    originals[index] = originals[index] or <Original>dlsym(RTLD_NEXT, name)
    cdef void* result = originals[index](argument)
    note_gil()
    return result


cdef public PyThreadState* save "PyEval_SaveThread"() noexcept nogil:
    return <PyThreadState*>call(0, "PyEval_SaveThread", 0)


cdef public void restore "PyEval_RestoreThread"(PyThreadState* state) noexcept nogil:
    call(1, "PyEval_RestoreThread", <size_t>state)


cdef public PyGILState_STATE ensure "PyGILState_Ensure"() noexcept nogil:
    return <PyGILState_STATE><size_t>call(2, "PyGILState_Ensure", 0)


cdef public void release "PyGILState_Release"(PyGILState_STATE state) noexcept nogil:
    call(3, "PyGILState_Release", state)


def record(function, double job_seconds, double thread_seconds):
    """Call ``function``. Return each entry's kind, its size and when it ended."""
    global recorded_thread, holds, last, overhead, n_entries, job_cost, thread_cost
    job_cost, thread_cost, n_entries, holds, last = job_seconds, thread_seconds, 0, True, now()
    overhead = min([-now() + now() for _ in range(1000)])
    recorded_thread = PyThread_get_thread_ident()
    observe(note)
    try:
        function()
    finally:
        observe(NULL)
        recorded_thread = 0
    add(HELD, lap())
    return [(KINDS[each.kind], each.size, each.time) for each in entries[:n_entries]]
