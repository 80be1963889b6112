"""The part of split search that reads single rows: scan the suspects, and place the threshold."""

from libc.math cimport INFINITY, sqrt

from gbdt.binning.presort cimport row_at
from gbdt.learner.cells cimport Cell, prefetch_pair
from gbdt.learner.histogram cimport Histograms
from gbdt.learner.split.cuts cimport aim, between_bins, is_better, may_hide_best, midpoint
from gbdt.learner.split.scanning cimport outermost, pick_ranks, scan_rows
from gbdt.runtime.buffers cimport prefetch, round_up

cdef enum:
    SPARE_RANKS = 32  # Ranks are written eight at a time, and threads share no cache line.
    STEPS_PER_BIN = 8
    FEWEST_STEP_RANKS = 48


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
        self.searches = <Search*>self.arena.zeros(n_threads, sizeof(Search))

    cdef int settle(
        self, Search* search, int leaf, Suspect* suspects, Py_ssize_t n
    ) except -1 nogil:
        # Afterwards `search.best` is the leaf's best cut of all.
        cdef Search* own
        self.given, self.leaf, self.suspects = search, leaf, suspects
        self.context.threads.run(scan_task, <void*>self, n, n * sqrt(self.partition.n_rows))
        for own in self.searches[:self.context.threads.size]:
            if own.directions:
                own.directions = NULL
                if is_better(&own.best, &search.best):
                    search.best = own.best
        return 0

    cdef Py_ssize_t pick(
        self, const Column* column, Py_ssize_t start, Py_ssize_t end, uint32_t* ranks
    ) noexcept nogil:
        return pick_ranks(
            column, start, end, self.partition.leaf_ids, self.leaf, self.partition.masks, ranks
        )

    cdef void scan(self, const Suspect* suspect, int thread) noexcept nogil:
        # Each step lowers the ceiling on the rest of the bin, so most scans end early.
        cdef Search* search = &self.searches[thread]
        if not search.directions:
            search[0] = self.given[0]
        if suspect.ceiling < search.best.gain:
            return
        cdef const Column* column = suspect.column
        cdef uint32_t* ranks = self.ranks + thread * self.most_rows
        cdef Py_ssize_t start = column.starts[suspect.bin], end = column.starts[suspect.bin + 1]
        cdef Py_ssize_t step = round_up(max((end - start) // STEPS_PER_BIN, FEWEST_STEP_RANKS), 8)
        cdef Py_ssize_t i, n = 0
        cdef Cell left = suspect.before
        aim(search, column, suspect.n_missing, suspect.missing_left)
        while start < end and left.count + 1 < suspect.through.count:
            for i in range(0, 2 * step * column.rank_bytes, 64):
                prefetch(<const char*>column.order + start * column.rank_bytes + i)
            n += self.pick(column, start, min(start + step, end), ranks + n)
            start += step
            if n > 1:
                for i in range(n):
                    prefetch_pair(self.pairs, row_at(column, ranks[i]))
                left = scan_rows(search, suspect.bin, left, column, self.pairs, ranks, n)
                if start < end and not may_hide_best(search, left, suspect.through):
                    return
                ranks[0], n = ranks[n - 1], 1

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
