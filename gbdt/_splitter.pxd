cimport cython
from libc.stdint cimport int8_t, int32_t, uint8_t, uint32_t

from gbdt.kernels.arena cimport Arena
from gbdt.kernels.cells cimport Cell, Pair
from gbdt.kernels.compress cimport Masks
from gbdt.kernels.cuts cimport Cut, Search
from gbdt.kernels.gain cimport Fit, Rules
from gbdt.kernels.histogram cimport Histograms
from gbdt.kernels.layout cimport Layout
from gbdt.kernels.partition cimport Labels
from gbdt.kernels.presort cimport Column
from gbdt.kernels.scanning cimport Suspect
from gbdt.kernels.screening cimport Edges, Stretch
from gbdt.kernels.sorting cimport Keyed
from gbdt.kernels.team cimport Team


cdef struct Leaf:
    Fit fit
    int32_t number  # As in the partition.
    int32_t node
    int32_t depth
    Cell* histogram
    const uint8_t* allowed  # By column; NULL allows all.
    Cut cut
    double ceiling  # No cut gains more. Equals the cut's gain when no suspects remain.
    Suspect* suspects
    Py_ssize_t n_suspects


cdef struct Worker:  # One thread's state. It searches two siblings at a time.
    Search searches[2]
    Suspect* suspects[2]
    Py_ssize_t n_suspects[2]
    Stretch* stretches
    Edges edges
    Keyed* items
    char own_cache_line[64]


@cython.final
cdef class Splitter:
    cdef Rules rules
    cdef double floor  # No cut that gains this or less is of any use.
    cdef const int8_t[::1] directions  # Monotone constraints by position in the table.
    cdef Arena tree_arena  # What leaves keep. Cleared for each tree.

    cdef Arena arena
    cdef Team team
    cdef object peers  # None on one machine.
    cdef Layout layout
    cdef Histograms histograms
    cdef const Pair* pairs
    cdef Labels labels
    cdef const Masks* masks
    cdef Py_ssize_t* run_ends  # By the first column of each run.
    cdef Worker* workers
    cdef uint32_t* few_rows
    cdef Leaf* leaves[2]
    cdef bint is_wanted[2]

    cdef int search(self, Leaf* filled, bint want_filled, Leaf* sibling) except -1 nogil
    cdef int search_few_rows(self, Leaf* leaf) except -1 nogil
    cdef int settle(self, Leaf* leaf) except -1 nogil
    cdef double place_threshold(self, const Leaf* leaf) except? -1 nogil

    cdef int plan_runs(self) except -1
    cdef int equip_workers(self) except -1
    cdef void forget_cut(self, Leaf* leaf) noexcept nogil
    cdef int conclude(self, int slot) except -1 nogil
    cdef void begin(self, int slot, const Leaf* leaf) noexcept nogil
    cdef void take_best(self, int slot, Leaf* leaf) noexcept nogil
    cdef int describe_cut(self, int slot) except -1 nogil
    cdef int keep_suspects(self, int slot) except -1 nogil
    cdef void search_strip(self, Py_ssize_t index, Worker* worker) noexcept nogil
    cdef int clear_among_peers(self, Leaf* leaf) except -1
    cdef int scan_among_peers(self, const Leaf* leaf) except -1
    cdef void search_run(
        self, Worker* worker, int slot, Py_ssize_t start, Py_ssize_t end
    ) noexcept nogil
    cdef void try_edges(
        self, Search* search, Stretch* stretches, Py_ssize_t n_stretches, Edges edges
    ) noexcept nogil
    cdef Py_ssize_t open_gaps(
        self, Worker* worker, int slot, Stretch* stretches, Py_ssize_t n_stretches
    ) noexcept nogil
    cdef void aim(
        self, Search* search, const Column* column, double n_missing, bint missing_left
    ) noexcept nogil
    cdef void scan(self, const Suspect* suspect, Worker* worker) noexcept nogil
