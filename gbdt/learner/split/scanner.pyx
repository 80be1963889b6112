"""The part of split search that reads single rows: scan the suspects, and place the threshold."""

from libc.math cimport INFINITY, sqrt

from gbdt.binning.presort cimport Column
from gbdt.learner.histogram cimport Histograms
from gbdt.learner.split.cuts cimport aim, between_bins, is_better, midpoint
from gbdt.learner.split.scanning cimport outermost, pick_ranks, scan_rows

cdef enum:
    SPARE_RANKS = 32  # Ranks are written eight at a time, and threads share no cache line.


cdef void scan_task(void* scanner, Py_ssize_t index, int thread) noexcept nogil:
    (<Scanner>scanner).scan(&(<Scanner>scanner).suspects[index], thread)


cdef class Scanner:
    def __init__(self, Histograms histograms, Context context):
        cdef const Column* column
        cdef Py_ssize_t bin, n_threads = context.threads.size
        self.context, self.arena = context, Arena()
        self.partition, self.pairs = histograms.partition, histograms.pairs
        for column in histograms.layout.columns[:histograms.layout.n_columns]:
            for bin in range(1, column.has_inner_cuts * column.n_bins + 1):
                self.most_rows = max(self.most_rows, column.starts[bin + 1] - column.starts[bin])
        self.most_rows += SPARE_RANKS
        self.ranks = <uint32_t*>self.arena.take(n_threads * self.most_rows, sizeof(uint32_t))
        self.searches = <Search*>self.arena.take(n_threads, sizeof(Search))

    cdef int settle(
        self, Search* search, int leaf, Suspect* suspects, Py_ssize_t n
    ) except -1 nogil:
        # Afterwards `search.best` is the leaf's best cut of all.
        cdef int thread
        self.leaf, self.suspects = leaf, suspects
        for thread in range(self.context.threads.size):
            self.searches[thread] = search[0]
        self.context.threads.run(scan_task, <void*>self, n, n * sqrt(self.partition.n_rows))
        for thread in range(self.context.threads.size):
            if is_better(&self.searches[thread].best, &search.best):
                search.best = self.searches[thread].best
        return 0

    cdef Py_ssize_t pick(self, const Suspect* suspect, uint32_t* ranks) noexcept nogil:
        return pick_ranks(
            suspect.column, suspect.bin, self.partition.leaf_ids, self.leaf, self.partition.masks,
            ranks,
        )

    cdef void scan(self, const Suspect* suspect, int thread) noexcept nogil:
        cdef Search* search = &self.searches[thread]
        cdef uint32_t* ranks = self.ranks + thread * self.most_rows
        if suspect.ceiling >= search.best.gain:
            aim(search, suspect.column, suspect.n_missing, suspect.missing_left)
            scan_rows(search, suspect, suspect.column, self.pairs, ranks, self.pick(suspect, ranks))

    cdef double place_threshold(self, const Cut* cut, int leaf) except? -1 nogil:
        # Halfway between the leaf's two neighbouring values, or the bins' without inner cuts.
        cdef const Column* column = cut.column
        if cut.threshold == cut.threshold:
            return cut.threshold
        if cut.next_bin > column.n_bins:
            return INFINITY
        cdef double low = column.high[cut.bin], high = column.low[cut.next_bin]
        if not column.has_inner_cuts:
            return between_bins(column, cut.bin, cut.next_bin)
        if column.low[cut.bin] < low:
            low = outermost(column, cut.bin, self.partition.leaf_ids, leaf, 1)
        if column.high[cut.next_bin] > high:
            high = outermost(column, cut.next_bin, self.partition.leaf_ids, leaf, -1)
        return self.between(low, high)

    cdef double between(self, double low, double high) except? -1 nogil:
        return midpoint(low, high)
