cimport cython
from libc.stdint cimport int8_t, int32_t, uint8_t

from gbdt.kernels.arena cimport Arena
from gbdt.kernels.cells cimport Cell, Pair
from gbdt.kernels.gain cimport Fit, Rules, Screen
from gbdt.kernels.histogram cimport Histograms, Layout
from gbdt.kernels.presort cimport Column
from gbdt.kernels.sorting cimport Keyed
from gbdt.kernels.team cimport Team, atomic_llong


cdef enum:
    ABSENT = 2  # In `bin_goes_left`, for a level that the leaf has no rows of.


cdef struct Cut:
    double gain
    const Column* column  # NULL until a cut is found.
    Cell left
    double n_missing
    bint missing_left
    int bin  # The last with rows on the left. For categories, the last place in their order.
    int next_bin  # The first with rows on the right, if any, when `threshold` is not yet known.
    double threshold  # NaN for a cut between bins, until it is placed.
    uint8_t* bin_goes_left  # For categories.


# A bin that may hide a better cut than any known, with missing values on the given side.
cdef struct Suspect:
    double ceiling
    const Column* column
    Cell before  # All that a cut in this bin has on its left, short of the bin itself.
    double n_missing
    int bin
    bint missing_left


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


# One thread's view of one leaf.
cdef struct Search:
    Rules rules
    Fit fit
    Screen screen
    Cut best
    Cut trial  # The column in hand, and its missing values' side.
    int direction
    const Cell* cells
    Cell shift  # What to take from a cumulative cell to get a left side.
    Suspect* suspects
    atomic_llong* n_suspects
    char own_cache_line[64]


@cython.final
cdef class Splitter:
    cdef Rules rules
    cdef double smoothing  # The hessian of a prior that draws a level toward its leaf.
    cdef double min_level_rows
    cdef const int8_t* directions  # Monotone constraints by position in the table.
    cdef Arena tree_arena  # What leaves keep. Cleared for each tree.

    cdef Arena arena
    cdef Team team
    cdef Layout layout
    cdef Histograms histograms
    cdef const Pair* pairs
    cdef const int32_t* leaf_of_row
    cdef Py_ssize_t n_tasks
    cdef Py_ssize_t* task_starts
    cdef Search* searches  # Two for each thread.
    cdef Keyed** scratch
    cdef Leaf* leaves[2]
    cdef bint is_wanted[2]
    cdef Suspect* suspects[2]
    cdef atomic_llong* n_suspects[2]

    cdef int search(self, Leaf* filled, bint want_filled, Leaf* sibling) except -1 nogil
    cdef void settle(self, Leaf* leaf) noexcept nogil
    cdef double place_threshold(self, const Leaf* leaf) noexcept nogil

    cdef void begin(self, int slot, const Leaf* leaf) noexcept nogil
    cdef void take_best(self, int slot, Leaf* leaf) noexcept nogil
    cdef int conclude(self, int slot) except -1 nogil
    cdef void search_columns(self, Py_ssize_t task, int thread) noexcept nogil
    cdef void sweep(
        self, Search* search, const Leaf* leaf, Py_ssize_t index, int thread, bint is_first
    ) noexcept nogil
    cdef void scan(self, const Suspect* suspect, int thread) noexcept nogil
    cdef const Cell* cells_of(self, const Leaf* leaf, const Column* column) noexcept nogil
    cdef int list_levels(self, Leaf* leaf) except -1 nogil
