cimport cython
from libc.stdint cimport int8_t, int32_t, uint8_t, uint64_t

from gbdt.binning.layout cimport Layout
from gbdt.binning.presort cimport Column
from gbdt.learner.cells cimport Cell
from gbdt.learner.histogram cimport Histograms
from gbdt.learner.split.cuts cimport Cut, Search
from gbdt.learner.split.gain cimport LeafFit, Rules
from gbdt.learner.split.scanner cimport Scanner
from gbdt.learner.split.scanning cimport Suspect
from gbdt.learner.split.screening cimport Edges, Stretch
from gbdt.learner.split.small_leaves cimport SmallLeaves
from gbdt.runtime.arena cimport Arena
from gbdt.runtime.sorting cimport Keyed
from gbdt.runtime.thread_pool cimport ThreadPool


cdef struct Leaf:
    LeafFit fit
    int32_t number  # As in the partition.
    int32_t node
    int32_t depth
    Cell* histogram
    const uint8_t* allowed  # By column; NULL allows all.
    Cut cut
    double ceiling  # No cut gains more. Equals the cut's gain when no suspects remain.
    Suspect* suspects
    Py_ssize_t n_suspects


cdef struct Scratch:  # One thread's state. It searches two siblings at a time.
    Py_ssize_t turn  # The rest is of this turn. A thread that takes no task is left behind.
    Search searches[2]
    Suspect* suspects[2]
    Py_ssize_t n_suspects[2]
    double ceilings[2]  # The highest among the suspects.
    Stretch* stretches
    Edges edges
    Keyed* items
    char own_cache_line[64]


@cython.final
cdef class Splitter:
    cdef Rules rules
    cdef double floor  # No cut that gains this or less is of any use.
    cdef bint is_random  # Each column of numbers then offers one cut, drawn by `seed`.
    cdef uint64_t seed
    cdef bint is_coarse  # Then a search ends with its first pass.
    cdef const int8_t[::1] directions  # Monotone constraints by position in the table.
    cdef Arena tree_arena  # What leaves keep. Cleared for each tree.

    cdef Arena arena
    cdef ThreadPool threads
    cdef Layout layout
    cdef Histograms histograms
    cdef Scanner scanner
    cdef Py_ssize_t* run_ends  # By the first column of each run.
    cdef Scratch* scratches
    cdef SmallLeaves small_leaves
    cdef Leaf* leaves[2]
    cdef bint is_wanted[2]
    cdef Py_ssize_t turn  # Counts the searches.

    cdef int search(self, Leaf* filled, bint want_filled, Leaf* sibling) except -1 nogil
    cdef int search_few_rows(self, Leaf* leaf, double share) except -1 nogil
    cdef int settle(self, Leaf* leaf) except -1 nogil

    cdef int plan_runs(self) except -1
    cdef int allocate_scratch(self) except -1
    cdef void start_turn(self, Leaf* filled, bint want_filled, Leaf* sibling) noexcept nogil
    cdef int conclude(self, int child) except -1 nogil
    cdef void begin(self, Scratch* scratch) noexcept nogil
    cdef int describe_cut(self, int child) except -1 nogil
    cdef Py_ssize_t count_suspects(self, int thread, int child) noexcept nogil
    cdef int keep_suspects(self, int child) except -1 nogil
    cdef void search_slice(self, Py_ssize_t index, Scratch* scratch) noexcept nogil
    cdef void search_run(
        self, Scratch* scratch, int child, Py_ssize_t start, Py_ssize_t end
    ) noexcept nogil
    cdef void try_random_cut(
        self, Search* search, const Leaf* leaf, const Column* column
    ) noexcept nogil
    cdef bint is_too_rare(self, const Leaf* leaf, const Column* column) noexcept nogil
    cdef void try_edges(
        self, Search* search, Stretch* stretches, Py_ssize_t n_stretches, Edges edges
    ) noexcept nogil
    cdef Py_ssize_t open_gaps(
        self, Scratch* scratch, int child, Stretch* stretches, Py_ssize_t n_stretches
    ) noexcept nogil
    cdef void note_suspect(
        self, Scratch* scratch, int child, const Stretch* stretch, Py_ssize_t edge, double ceiling
    ) noexcept nogil
