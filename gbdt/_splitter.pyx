"""Find a leaf's best cut over every threshold, mostly from its histogram alone.

`search` scores the cuts between bins, and puts a ceiling on the cuts inside each bin. A bin whose
ceiling reaches the best gain is a suspect, which `settle` scans row by row in presorted order.
"""

cimport cython
from libc.math cimport INFINITY, NAN, sqrt

from gbdt.kernels.buffers cimport doubles
from gbdt.kernels.cells cimport bin_sum, plus
from gbdt.kernels.cuts cimport is_better, may_hide_best, midpoint, offer
from gbdt.kernels.few_rows cimport search_by_sorting
from gbdt.kernels.gain cimport Screen, ceiling_of, l1_ceiling, least_gain, make_screen, raise_bar
from gbdt.kernels.layout cimport Block
from gbdt.kernels.levels cimport search_levels, side_of_levels
from gbdt.kernels.presort cimport LONG_COLUMN, Strided, is_plain, value_at
from gbdt.kernels.scanning cimport N_SLICES, outermost, pick_ranks, scan_rows, sum_slices
from gbdt.kernels.screening cimport (
    PADDING,
    cell_at,
    gather,
    has_gaps,
    left_of,
    next_at_least,
    score_edges,
    score_gaps,
)

import numpy as np

from gbdt.peers.ranks import merge_sorted

cdef enum:
    CELLS_PER_RUN = 4096
    FEWEST_STRIDES = 8


cdef void search_task(void* splitter, Py_ssize_t strip, int thread) noexcept nogil:
    (<Splitter>splitter).search_strip(strip, &(<Splitter>splitter).workers[thread])


cdef void scan_task(void* splitter, Py_ssize_t index, int thread) noexcept nogil:
    (<Splitter>splitter).scan(
        &(<Splitter>splitter).leaves[0].suspects[index], &(<Splitter>splitter).workers[thread]
    )


@cython.final
cdef class Splitter:
    def __init__(self, Histograms histograms, const int8_t[::1] directions):
        self.histograms, self.layout, self.team = histograms, histograms.layout, histograms.team
        self.peers, self.directions = histograms.peers, directions
        if self.peers is not None:
            self.team = Team(1)  # All peers must list the same suspects in the same order.
        self.pairs, self.labels = histograms.pairs, histograms.partition.labels
        self.masks = histograms.partition.masks
        self.arena, self.tree_arena = Arena(), Arena()
        self.plan_runs()
        self.equip_workers()

    cdef int plan_runs(self) except -1:
        # A run's columns are searched together. They share a strip and a monotone direction.
        cdef const Column* columns = self.layout.columns.columns
        cdef const Py_ssize_t* first_cell = self.layout.first_cell
        cdef Py_ssize_t strip, index, start, n_columns = self.layout.columns.n_columns
        self.run_ends = <Py_ssize_t*>self.arena.take(n_columns, sizeof(Py_ssize_t))
        for strip in range(self.histograms.n_strips):
            start = self.histograms.strips[strip].first_column
            for index in range(start, self.histograms.strips[strip].end_column):
                if first_cell[index + 1] - first_cell[start] > CELLS_PER_RUN or (
                    self.directions[columns[index].position]
                    != self.directions[columns[start].position]
                ):
                    start = index
                self.run_ends[start] = index + 1
        return 0

    cdef int equip_workers(self) except -1:
        cdef Py_ssize_t index, bin, thread, n_cells = CELLS_PER_RUN, n_inner_bins = 0
        cdef Py_ssize_t n_items = min(self.layout.n_cells, self.layout.columns.n_rows)  # Few rows.
        cdef const Column* column
        cdef Worker* worker
        cdef double* space
        for index in range(self.layout.columns.n_columns):
            column = &self.layout.columns.columns[index]
            n_cells = max(n_cells, column.n_bins + 1)
            for bin in range(1, column.has_inner_cuts * column.n_bins + 1):
                n_items = max(n_items, column.starts[bin + 1] - column.starts[bin])
                n_inner_bins += 1 + column.has_missing
        # Missing values are tried on both sides. An odd count of cache lines staggers the arrays.
        cdef Py_ssize_t n_edges = 2 * (n_cells + PADDING) & -8 | 8
        self.few_rows = <uint32_t*>self.arena.take(n_items, sizeof(uint32_t))
        self.workers = <Worker*>self.arena.take(self.team.size, sizeof(Worker))
        for thread in range(self.team.size):
            worker = &self.workers[thread]
            worker.items = <Keyed*>self.arena.take(max(n_items, n_cells), sizeof(Keyed))
            space = <double*>self.arena.take(5 * n_edges, sizeof(double))
            worker.edges = Edges(
                space, space + n_edges, space + 2 * n_edges, space + 3 * n_edges,
                space + 4 * n_edges,
            )
            worker.stretches = <Stretch*>self.arena.take(n_edges, sizeof(Stretch))
            for index in range(2):
                worker.suspects[index] = <Suspect*>self.arena.take(n_inner_bins, sizeof(Suspect))
        return 0

    cdef int search(self, Leaf* filled, bint want_filled, Leaf* sibling) except -1 nogil:
        # Fills one leaf's histogram. The sibling, if given, comes with their parent's.
        cdef int slot
        cdef double work = self.histograms.start(
            filled.number, filled.fit.total.count, filled.histogram
        )
        self.leaves[0], self.leaves[1] = filled, sibling
        self.is_wanted[0], self.is_wanted[1] = want_filled, sibling != NULL
        for slot in range(2):
            if self.is_wanted[slot]:
                self.forget_cut(self.leaves[slot])
                self.begin(slot, self.leaves[slot])
        work += 2 * self.layout.n_cells
        self.team.run(search_task, <void*>self, self.histograms.n_strips, work)
        for slot in range(2):
            if self.is_wanted[slot]:
                self.conclude(slot)
        return 0

    cdef int search_few_rows(self, Leaf* leaf) except -1 nogil:
        # Takes the allowed columns one by one, and leaves no usable histogram.
        cdef Worker* worker = &self.workers[0]
        cdef Py_ssize_t index, n = self.histograms.partition.gather(leaf.number, self.few_rows)
        cdef const Column* column
        self.leaves[0] = leaf
        self.forget_cut(leaf)
        self.begin(0, leaf)
        for index in range(self.layout.columns.n_columns):
            column = &self.layout.columns.columns[index]
            if leaf.allowed != NULL and not leaf.allowed[index]:
                continue
            if column.codes != NULL and not column.is_categorical and (
                column.has_inner_cuts or 2 * n < column.n_bins
            ):
                self.aim(&worker.searches[0], column, 0, False)
                search_by_sorting(&worker.searches[0], self.few_rows, n, self.pairs, worker.items)
            else:
                self.histograms.fill_column(
                    leaf.number, self.few_rows, leaf.fit.total, index, leaf.histogram
                )
                self.search_run(worker, 0, index, index + 1)
        return self.conclude(0)

    cdef inline void forget_cut(self, Leaf* leaf) noexcept nogil:
        leaf.cut.gain, leaf.cut.column = max(least_gain(&self.rules, &leaf.fit), self.floor), NULL

    cdef int conclude(self, int slot) except -1 nogil:
        self.take_best(slot, self.leaves[slot])
        self.describe_cut(slot)
        return self.keep_suspects(slot)

    cdef void begin(self, int slot, const Leaf* leaf) noexcept nogil:
        cdef Search* search
        cdef Screen screen = make_screen(&self.rules, &leaf.fit)
        cdef int thread
        raise_bar(&screen, leaf.cut.gain)
        for thread in range(self.team.size):
            search = &self.workers[thread].searches[slot]
            search.rules, search.fit, search.screen = self.rules, leaf.fit, screen
            search.best = leaf.cut
            self.workers[thread].n_suspects[slot] = 0

    cdef void take_best(self, int slot, Leaf* leaf) noexcept nogil:
        cdef int thread
        for thread in range(self.team.size):
            if is_better(&self.workers[thread].searches[slot].best, &leaf.cut):
                leaf.cut = self.workers[thread].searches[slot].best
        leaf.ceiling = leaf.cut.gain

    cdef int describe_cut(self, int slot) except -1 nogil:
        # Notes all that the cut needs from the histogram, which the leaf may lose as it waits.
        cdef Cut* cut = &self.leaves[slot].cut
        if cut.column == NULL or cut.threshold == cut.threshold:
            return 0
        cdef int n_bins = cut.column.n_bins
        cdef const Cell* cells = (
            self.leaves[slot].histogram
            + self.layout.first_cell[cut.column - self.layout.columns.columns]
        )
        if cut.column.is_categorical:
            cut.bin_goes_left = <uint8_t*>self.tree_arena.take(n_bins + 1, sizeof(uint8_t))
            side_of_levels(
                &self.workers[0].searches[slot], cells, n_bins, cut.bin, self.workers[0].items,
                cut.bin_goes_left,
            )
            cut.missing_left = cut.bin_goes_left[0] == 1
            return 0
        cut.next_bin = cut.bin + 1
        while cut.next_bin <= n_bins and not bin_sum(cells, cut.next_bin).count:
            cut.next_bin += 1
        while not bin_sum(cells, cut.bin).count:
            cut.bin -= 1
        return 0

    cdef int keep_suspects(self, int slot) except -1 nogil:
        # Gathers those that still stand, now that the best cut between bins is known.
        cdef Leaf* leaf = self.leaves[slot]
        cdef const Suspect* suspects
        cdef Py_ssize_t thread, index, n_noted = 0
        leaf.n_suspects = 0
        for thread in range(self.team.size):
            n_noted += self.workers[thread].n_suspects[slot]
        if n_noted == 0:
            return 0
        leaf.suspects = <Suspect*>self.tree_arena.take(n_noted, sizeof(Suspect))
        for thread in range(self.team.size):
            suspects = self.workers[thread].suspects[slot]
            for index in range(self.workers[thread].n_suspects[slot]):
                if suspects[index].ceiling >= leaf.cut.gain:
                    leaf.ceiling = max(leaf.ceiling, suspects[index].ceiling)
                    leaf.suspects[leaf.n_suspects] = suspects[index]
                    leaf.n_suspects += 1
        return 0

    cdef void search_strip(self, Py_ssize_t index, Worker* worker) noexcept nogil:
        # One thread takes a strip's cells from zero to their scores, so they stay in its cache.
        cdef const Block* strip = &self.histograms.strips[index]
        cdef Py_ssize_t start, end = strip.first_column
        cdef int slot
        self.histograms.fill_strip(strip)
        while end < strip.end_column:
            start, end = end, self.run_ends[end]
            self.histograms.finish(
                start, end, self.leaves[0].fit.total,
                self.leaves[1].histogram if self.leaves[1] else NULL,
            )
            for slot in range(2):
                if self.is_wanted[slot]:
                    self.search_run(worker, slot, start, end)

    cdef void search_run(
        self, Worker* worker, int slot, Py_ssize_t start, Py_ssize_t end
    ) noexcept nogil:
        # The fewer rows a leaf has, the more bins one ceiling can rule out together. So a first
        # pass strides over the cells, and a second takes those in the gaps that it leaves open.
        cdef const Leaf* leaf = self.leaves[slot]
        cdef Search* search = &worker.searches[slot]
        cdef Stretch* stretches = worker.stretches
        cdef const Column* column
        cdef const Cell* cells
        cdef Py_ssize_t index, side, stride, n = 0
        cdef double step = 1 / (FEWEST_STRIDES + sqrt(leaf.fit.total.count))
        cdef bint follows_plain = False
        for index in range(start, end):
            column = &self.layout.columns.columns[index]
            cells = leaf.histogram + self.layout.first_cell[index]
            if leaf.allowed != NULL and not leaf.allowed[index]:
                follows_plain = False
                continue
            if column.is_categorical:
                self.aim(search, column, cells[0].count, False)
                search_levels(search, cells, worker.items)
            elif follows_plain and is_plain(column):
                stretches[n - 1].last += column.n_bins + 1
            else:
                stride = <Py_ssize_t>(column.n_bins * step) if column.n_bins >= LONG_COLUMN else 1
                for side in range(1 + (cells[0].count > 0)):
                    stretches[n] = Stretch(column, cells, 0, column.n_bins, stride or 1, side, 0, 0)
                    n += 1
            follows_plain = is_plain(column)
        search.direction = self.directions[self.layout.columns.columns[start].position]
        while n:
            self.try_edges(search, stretches, n, worker.edges)
            stretches, n = stretches + n, self.open_gaps(worker, slot, stretches, n)

    cdef inline void try_edges(
        self, Search* search, Stretch* stretches, Py_ssize_t n_stretches, Edges edges
    ) noexcept nogil:
        cdef Py_ssize_t edge, bin, n = gather(stretches, n_stretches, edges)
        cdef const Stretch* stretch
        cdef const Column* column
        cdef double least = score_edges(
            search, n, edges.deviation, edges.steepness, edges.reach, edges.count, edges.score
        )
        # The top score goes first. Unless a constraint rejects it, that rules out all the others.
        for _ in range(2 if least >= search.screen.bar else 0):
            stretch = stretches
            edge = next_at_least(edges.score, 0, n, max(least, search.screen.bar))
            while edge < n:
                while stretch.end <= edge:
                    stretch += 1
                column, bin = stretch.column, cell_at(stretch, edge)
                while bin > column.n_bins:
                    column, bin = column + 1, bin - column.n_bins - 1
                self.aim(search, column, stretch.cells[0].count, stretch.missing_left)
                offer(search, left_of(stretch, cell_at(stretch, edge)), bin)
                edge = next_at_least(edges.score, edge + 1, n, max(least, search.screen.bar))
            least = 0

    cdef inline Py_ssize_t open_gaps(
        self, Worker* worker, int slot, Stretch* stretches, Py_ssize_t n_stretches
    ) noexcept nogil:
        # A gap that may hide a better cut is a suspect if it is one bin. Otherwise it is listed
        # after `stretches` for the next pass, and counted.
        cdef Search* search = &worker.searches[slot]
        cdef Stretch* opened = stretches + n_stretches
        cdef const Stretch* stretch = opened - 1
        cdef double* scores = worker.edges.score
        cdef double ceiling, bar = max(search.screen.bar, 0.0)
        cdef Cell before
        cdef Py_ssize_t edge = 0, n_opened = 0, last_opened = -1
        cdef int bin
        while stretch > stretches and not has_gaps(stretch):
            stretch -= 1
        cdef Py_ssize_t n = stretch.end
        if not has_gaps(stretch) or score_gaps(search, worker.edges, n, scores) < bar:
            return 0
        stretch = stretches
        while True:
            edge = next_at_least(scores, edge + 1, n, bar)
            if edge >= n:
                return n_opened
            while stretch.end <= edge:
                stretch += 1
            bin = cell_at(stretch, edge)
            if not has_gaps(stretch):
                edge = stretch.end - 1
                continue
            if edge == stretch.start:
                continue
            before = left_of(stretch, cell_at(stretch, edge - 1))
            ceiling = l1_ceiling(&search.rules, &search.fit, before, left_of(stretch, bin))
            if ceiling < search.best.gain:
                continue
            if stretch.stride > 1:
                if edge != last_opened + 1:
                    opened[n_opened] = stretch[0]
                    opened[n_opened].first, opened[n_opened].stride = cell_at(stretch, edge - 1), 1
                    n_opened += 1
                opened[n_opened - 1].last, last_opened = bin, edge
            elif stretch.column.low[bin] < stretch.column.high[bin]:
                worker.suspects[slot][worker.n_suspects[slot]] = Suspect(
                    min(ceiling, ceiling_of(&search.screen, scores[edge])), stretch.column,
                    before, stretch.cells[0].count, bin, stretch.missing_left,
                )
                worker.n_suspects[slot] += 1

    cdef inline void aim(
        self, Search* search, const Column* column, double n_missing, bint missing_left
    ) noexcept nogil:
        search.trial.column, search.trial.threshold = column, NAN
        search.trial.n_missing, search.trial.missing_left = n_missing, missing_left
        search.direction, search.luck = self.directions[column.position], 0

    cdef int settle(self, Leaf* leaf) except -1 nogil:
        # Scans the leaf's suspects, after which its cut is the best there is.
        if leaf.n_suspects == 0:
            return 0
        self.leaves[0] = leaf
        self.begin(0, leaf)
        if self.peers is None:
            self.team.run(
                scan_task, <void*>self, leaf.n_suspects,
                leaf.n_suspects * sqrt(self.layout.columns.n_rows),
            )
        else:
            with gil:
                self.clear_among_peers(leaf)
                if leaf.n_suspects:
                    self.scan_among_peers(leaf)
        self.take_best(0, leaf)
        leaf.n_suspects = 0
        return 0

    cdef void scan(self, const Suspect* suspect, Worker* worker) noexcept nogil:
        cdef Search* search = &worker.searches[0]
        if suspect.ceiling < search.best.gain:
            return
        cdef const Column* column = suspect.column
        cdef uint32_t* ranks = <uint32_t*>worker.items
        cdef Py_ssize_t n = pick_ranks(
            column, suspect.bin, self.labels, self.leaves[0].number, self.masks, ranks
        )
        self.aim(search, column, suspect.n_missing, suspect.missing_left)
        scan_rows(search, suspect, column, self.pairs, ranks, n)

    cdef int clear_among_peers(self, Leaf* leaf) except -1:
        # Rows are dear to send, so sums over slices of each suspect first rule out most of them.
        cdef Search search = self.workers[0].searches[0]
        cdef uint32_t* ranks = <uint32_t*>self.workers[0].items
        cdef Py_ssize_t index, edge, n, n_kept = 0
        cdef Suspect* suspect
        cdef Cell* edges
        sums = np.zeros((leaf.n_suspects, <int>N_SLICES + 1, 4))
        cdef Cell* all_edges = <Cell*>doubles(sums, sums.size)
        for index in range(leaf.n_suspects):
            suspect, edges = &leaf.suspects[index], all_edges + index * (N_SLICES + 1)
            n = pick_ranks(suspect.column, suspect.bin, self.labels, leaf.number, self.masks, ranks)
            sum_slices(suspect, self.pairs, ranks, n, edges + 1)
        self.peers.sum_in_place(sums.reshape(-1))
        for index in range(leaf.n_suspects):
            suspect, edges = &leaf.suspects[index], all_edges + index * (N_SLICES + 1)
            self.aim(&search, suspect.column, suspect.n_missing, suspect.missing_left)
            edges[0] = suspect.before
            for edge in range(1, N_SLICES + 1):
                edges[edge] = plus(edges[edge - 1], edges[edge])
                offer(&search, edges[edge], suspect.bin)  # Only raises this copy's bar.
        for index in range(leaf.n_suspects):
            suspect, edges = &leaf.suspects[index], all_edges + index * (N_SLICES + 1)
            self.aim(&search, suspect.column, suspect.n_missing, suspect.missing_left)
            for edge in range(N_SLICES):
                if may_hide_best(&search, edges[edge], edges[edge + 1]):
                    leaf.suspects[n_kept] = suspect[0]
                    n_kept += 1
                    break
        leaf.n_suspects = n_kept
        return 0

    cdef int scan_among_peers(self, const Leaf* leaf) except -1:
        # One exchange pools every suspect's entries: a row's value, gradient and hessian.
        cdef Search* search = &self.workers[0].searches[0]
        cdef uint32_t* ranks = <uint32_t*>self.workers[0].items
        cdef const Suspect* suspect
        cdef double[:, ::1] entries, pairs
        cdef uint32_t[::1] in_order
        cdef Py_ssize_t index, i, n
        cdef Column pooled
        own = []
        for index in range(leaf.n_suspects):
            suspect = &leaf.suspects[index]
            n = pick_ranks(suspect.column, suspect.bin, self.labels, leaf.number, self.masks, ranks)
            own.append(np.empty((n, 3)))
            entries = own[index]
            for i in range(n):
                entries[i, 0] = value_at(suspect.column, ranks[i])
                (<Pair*>&entries[i, 1])[0] = self.pairs[suspect.column.order[ranks[i]]]
        by_suspect = list(zip(*self.peers.gather(own)))
        ceilings = [-leaf.suspects[index].ceiling for index in range(leaf.n_suspects)]
        for index in np.argsort(ceilings, kind="stable"):  # The likeliest may rule out the rest.
            suspect = &leaf.suspects[index]
            if suspect.ceiling < search.best.gain:
                break
            merged = merge_sorted(by_suspect[index])
            n = len(merged)
            entries, pairs, in_order = merged, merged[:, 1:].copy(), np.arange(n, dtype=np.uint32)
            pooled.order, pooled.codes = &in_order[0], NULL
            pooled.values = Strided(<char*>&entries[0, 0], entries.strides[0], True)
            self.aim(search, suspect.column, suspect.n_missing, suspect.missing_left)
            scan_rows(search, suspect, &pooled, <Pair*>&pairs[0, 0], pooled.order, n)
        return 0

    cdef double place_threshold(self, const Leaf* leaf) except? -1 nogil:
        # Halfway between the leaf's two neighbouring values, or the bins' without inner cuts.
        cdef const Cut* cut = &leaf.cut
        cdef const Column* column = cut.column
        if cut.threshold == cut.threshold:
            return cut.threshold
        if cut.next_bin > column.n_bins:
            return INFINITY
        cdef double low = column.high[cut.bin], high = column.low[cut.next_bin]
        if not column.has_inner_cuts:
            return midpoint(low, high)
        if column.low[cut.bin] < low:
            low = outermost(column, cut.bin, self.labels, leaf.number, 1)
        if column.high[cut.next_bin] > high:
            high = outermost(column, cut.next_bin, self.labels, leaf.number, -1)
        if self.peers is not None:
            with gil:
                lows, highs = zip(*self.peers.gather((low, high)))
                low, high = max(lows), min(highs)
        return midpoint(low, high)
