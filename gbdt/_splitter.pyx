"""Find a leaf's best cut over every threshold, mostly from its histogram alone.

`search` scores the cuts between bins, and puts a ceiling on the cuts inside each bin. A bin whose
ceiling reaches the best gain is a suspect, which `settle` scans row by row in presorted order.
"""

cimport cython
from libc.math cimport INFINITY, NAN, sqrt

from gbdt.kernels.cells cimport bin_sum, cell_of, minus, plus
from gbdt.kernels.compress cimport store_places
from gbdt.kernels.cuts cimport is_better, midpoint, may_hide_best, offer
from gbdt.kernels.few_rows cimport search_by_sorting
from gbdt.kernels.gain cimport Screen, ceiling_of, least_gain, make_screen, raise_bar
from gbdt.kernels.levels cimport search_levels, side_of_levels
from gbdt.kernels.partition cimport leaf_of
from gbdt.kernels.presort cimport Strided, value_at
from gbdt.kernels.screening cimport next_at_least, score_bins, score_edges

import numpy as np

from gbdt.peers.ranks import merge_sorted

cdef enum:
    CELLS_PER_TASK = 8192
    CELLS_PER_RUN = 256
    STRETCH_ROWS = 16


cdef inline bint is_plain(const Column* column) noexcept nogil:
    # Each cumulative cell of such a column is the left side of a cut, and there are no others.
    return not (column.is_categorical or column.has_inner_cuts or column.has_missing)


cdef inline Py_ssize_t pick_ranks(
    const Column* column, int bin, Labels labels, uint32_t leaf, const Masks* masks, uint32_t* ranks
) noexcept nogil:
    # Lists where in the column's order the leaf's rows of this bin are.
    cdef const uint32_t* order = column.order
    cdef Py_ssize_t lane, n = 0, rank = column.starts[bin], end = column.starts[bin + 1]
    cdef uint32_t mask
    while rank < end:  # The order is padded, so that eight can always be read.
        mask = 0
        if labels.narrow:
            for lane in reversed(range(8)):
                mask = 2 * mask + (labels.narrow[order[rank + lane]] == <uint8_t>leaf)
        else:
            for lane in reversed(range(8)):
                mask = 2 * mask + (labels.wide[order[rank + lane]] == leaf)
        mask &= 255 >> max(rank + 8 - end, 0)
        n += store_places(masks, mask, rank, ranks + n)
        rank += 8
    return n


cdef inline Cell sum_rows(
    const Pair* pairs, const uint32_t* order, const uint32_t* ranks, Py_ssize_t n
) noexcept nogil:
    cdef Cell total = Cell(0, 0, 0, 0)
    cdef Py_ssize_t i
    for i in range(n):
        total = plus(total, cell_of(pairs[order[ranks[i]]]))
    total.count = n
    return total


cdef inline void scan_rows(
    Search* search, const Suspect* suspect, const Column* rows, const Pair* pairs,
    const uint32_t* ranks, Py_ssize_t n,
) noexcept nogil:
    # Tries the cuts among a suspect's rows, which have these ranks in the order of `rows`.
    cdef Py_ssize_t i, start, stop = 0
    cdef Cell left, end = suspect.before
    cdef double low, high
    while stop < n - 1:
        left, start, stop = end, stop, min(stop + STRETCH_ROWS, n - 1)
        end = plus(left, sum_rows(pairs, rows.order, ranks + start, stop - start))
        if not may_hide_best(search, left, end):
            continue
        for i in range(start, stop):
            left = plus(left, cell_of(pairs[rows.order[ranks[i]]]))
            if may_hide_best(search, left, left):
                low, high = value_at(rows, ranks[i]), value_at(rows, ranks[i + 1])
                if low < high and offer(search, left, suspect.bin):
                    search.best.threshold = midpoint(low, high)


cdef inline double outermost(
    const Column* column, int bin, Labels labels, uint32_t leaf, int side
) noexcept nogil:
    # The leaf's greatest (side 1) or least (side -1) value in a bin, if any of them are held here.
    cdef Py_ssize_t i, rank, start = column.starts[bin], end = column.starts[bin + 1]
    for i in range(end - start):
        rank = end - 1 - i if side > 0 else start + i
        if leaf_of(labels, column.order[rank]) == leaf:
            return value_at(column, rank)
    return -side * INFINITY


cdef void search_task(void* splitter, Py_ssize_t task, int thread) noexcept nogil:
    (<Splitter>splitter).search_runs(task, &(<Splitter>splitter).workers[thread])


cdef void scan_task(void* splitter, Py_ssize_t index, int thread) noexcept nogil:
    (<Splitter>splitter).scan(
        &(<Splitter>splitter).leaves[0].suspects[index], &(<Splitter>splitter).workers[thread]
    )


@cython.final
cdef class Splitter:
    def __init__(self, Histograms histograms):
        self.histograms, self.layout, self.team = histograms, histograms.layout, histograms.team
        self.peers = histograms.peers
        if self.peers is not None:
            self.team = Team(1)  # All peers must list the same suspects in the same order.
        self.pairs, self.labels = histograms.pairs, histograms.partition.labels
        self.masks = histograms.partition.masks
        self.arena, self.tree_arena = Arena(), Arena()
        self.plan_tasks()
        self.equip_workers()

    cdef int plan_tasks(self) except -1:
        # A run is one column, or several short plain ones. Tasks have about equally many cells.
        cdef const Column* columns = self.layout.columns.columns
        cdef const Py_ssize_t* first_cell = self.layout.first_cell
        cdef Py_ssize_t index, run, n_runs = 0, n_columns = self.layout.columns.n_columns
        cdef Py_ssize_t task = 0, n_cells = self.layout.n_cells
        self.run_starts = <Py_ssize_t*>self.arena.take(n_columns + 1, sizeof(Py_ssize_t))
        for index in range(n_columns):
            if not (
                index and is_plain(&columns[index]) and is_plain(&columns[index - 1])
                and first_cell[index + 1] - first_cell[self.run_starts[n_runs - 1]] <= CELLS_PER_RUN
            ):
                self.run_starts[n_runs] = index
                n_runs += 1
        self.run_starts[n_runs] = n_columns
        self.n_tasks = self.team.size * (n_cells // (CELLS_PER_TASK * self.team.size) + 1)
        self.task_starts = <Py_ssize_t*>self.arena.take(self.n_tasks + 1, sizeof(Py_ssize_t))
        for run in range(n_runs):
            middle = (first_cell[self.run_starts[run]] + first_cell[self.run_starts[run + 1]]) // 2
            while task * n_cells <= self.n_tasks * middle:
                self.task_starts[task] = run
                task += 1
        for task in range(task, self.n_tasks + 1):
            self.task_starts[task] = n_runs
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
        n_cells += 8 - n_cells % 8
        self.few_rows = <uint32_t*>self.arena.take(n_items, sizeof(uint32_t))
        self.workers = <Worker*>self.arena.take(self.team.size, sizeof(Worker))
        for thread in range(self.team.size):
            worker = &self.workers[thread]
            worker.items = <Keyed*>self.arena.take(max(n_items, n_cells), sizeof(Keyed))
            space = <double*>self.arena.take(5 * n_cells, sizeof(double))
            worker.edges = Edges(
                space, space + n_cells, space + 2 * n_cells, space + 3 * n_cells,
                space + 4 * n_cells,
            )
            for index in range(2):
                worker.suspects[index] = <Suspect*>self.arena.take(n_inner_bins, sizeof(Suspect))
        return 0

    cdef int search(self, Leaf* filled, bint want_filled, Leaf* sibling) except -1 nogil:
        # Fills one leaf's histogram. The sibling, if given, comes with their parent's.
        cdef int slot
        self.histograms.fill(filled.number, filled.fit.total.count, filled.histogram)
        self.leaves[0], self.leaves[1] = filled, sibling
        self.is_wanted[0], self.is_wanted[1] = want_filled, sibling != NULL
        for slot in range(2):
            if self.is_wanted[slot]:
                self.forget_cut(self.leaves[slot])
                self.begin(slot, self.leaves[slot])
        self.team.run(search_task, <void*>self, self.n_tasks, 4 * self.layout.n_cells)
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
        leaf.cut.gain, leaf.cut.column = least_gain(&self.rules, &leaf.fit), NULL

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

    cdef void search_runs(self, Py_ssize_t task, Worker* worker) noexcept nogil:
        cdef Py_ssize_t run, start, end
        cdef int slot
        for run in range(self.task_starts[task], self.task_starts[task + 1]):
            start, end = self.run_starts[run], self.run_starts[run + 1]
            self.histograms.finish(
                start, end, self.leaves[0].fit.total,
                self.leaves[1].histogram if self.leaves[1] else NULL,
            )
            for slot in range(2):
                if self.is_wanted[slot]:
                    self.search_run(worker, slot, start, end)

    cdef inline void search_run(
        self, Worker* worker, int slot, Py_ssize_t start, Py_ssize_t end
    ) noexcept nogil:
        cdef const Leaf* leaf = self.leaves[slot]
        cdef const Column* column = &self.layout.columns.columns[start]
        cdef const Cell* cells = leaf.histogram + self.layout.first_cell[start]
        if end == start + 1 and leaf.allowed != NULL and not leaf.allowed[start]:
            return
        if column.is_categorical:
            self.aim(&worker.searches[slot], column, cells[0].count, False)
            search_levels(&worker.searches[slot], cells, worker.items)
            return
        self.search_side(worker, slot, start, end, False)
        if cells[0].count:
            self.search_side(worker, slot, start, end, True)

    cdef void search_side(
        self, Worker* worker, int slot, Py_ssize_t start, Py_ssize_t end, bint missing_left
    ) noexcept nogil:
        cdef Search* search = &worker.searches[slot]
        cdef const uint8_t* allowed = self.leaves[slot].allowed
        cdef const Column* column = &self.layout.columns.columns[start]
        cdef const Py_ssize_t* first_cell = self.layout.first_cell
        cdef const Cell* cells = self.leaves[slot].histogram + first_cell[start]
        cdef Py_ssize_t cell, index, n = first_cell[end] - first_cell[start]
        cdef Cell shift = minus(cells[0], cells[0]) if missing_left else cells[0]
        cdef Edges edges = worker.edges
        cdef double least
        search.direction = self.directions[column.position] if end == start + 1 else 0
        if column.has_inner_cuts:
            least = score_edges(
                search, cells, n, shift, True,
                edges.score, edges.deviation, edges.reach, edges.steepness, edges.count,
            )
        else:
            least = score_edges(search, cells, n, shift, False, edges.score, NULL, NULL, NULL, NULL)
        # The top score goes first. Unless a constraint rejects it, that rules out all the others.
        for _ in range(2 if least >= search.screen.bar else 0):
            index, cell = start, next_at_least(edges.score, 0, n, max(least, search.screen.bar))
            while cell < n:
                while first_cell[index + 1] <= first_cell[start] + cell:
                    index += 1
                if allowed == NULL or allowed[index]:
                    self.aim(search, column + (index - start), cells[0].count, missing_left)
                    offer(
                        search, minus(cells[cell], shift),
                        first_cell[start] + cell - first_cell[index],
                    )
                cell = next_at_least(edges.score, cell + 1, n, max(least, search.screen.bar))
            least = 0
        if column.has_inner_cuts and score_bins(search, edges, n, edges.score) >= search.screen.bar:
            cell = next_at_least(edges.score, 1, n, max(search.screen.bar, 0.0))
            while cell < n:
                if column.low[cell] < column.high[cell]:
                    worker.suspects[slot][worker.n_suspects[slot]] = Suspect(
                        ceiling_of(&search.screen, edges.score[cell]), column,
                        minus(cells[cell - 1], shift), cells[0].count, cell, missing_left,
                    )
                    worker.n_suspects[slot] += 1
                cell = next_at_least(edges.score, cell + 1, n, max(search.screen.bar, 0.0))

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
        for index, merged in enumerate(merge_sorted(self.peers, own)):
            suspect, n = &leaf.suspects[index], len(merged)
            if suspect.ceiling < search.best.gain:
                continue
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
