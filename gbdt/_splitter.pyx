"""Find a leaf's best cut, over every threshold, by branch and bound.

`search` scores cuts between bins and rules out whole stretches of a column from the cumulative
histogram alone. The bins that it cannot rule out are suspects, which `settle` scans row by row.
"""

cimport cython
from libc.math cimport INFINITY, NAN, fabs, sqrt
from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memset

from gbdt.kernels.cells cimport cell_of, minus, plus
from gbdt.kernels.gain cimport (
    least_gain,
    make_screen,
    raise_bar,
    split_gain,
    squared_with_margin,
)
from gbdt.kernels.presort cimport NEW_VALUE, row_at, value_at
from gbdt.kernels.sorting cimport sort_keyed
from gbdt.kernels.team cimport atomic_fetch_add, atomic_load, atomic_store

import os
cdef double STRIDE = float(os.environ.get("T_STRIDE", 1.5))
cdef int CELLS_PER_TASK = int(os.environ.get("T_TASK", 4096))
cdef enum:
    MOST_WAITING_SUSPECTS = 2048


cdef inline bint is_better(const Cut* cut, const Cut* other) noexcept nogil:
    # Ties go to the lowest column, then the lowest threshold, then missing values on the right.
    if cut.gain != other.gain or other.column == NULL or cut.column == NULL:
        return cut.gain > other.gain
    if cut.column != other.column:
        return cut.column.position < other.column.position
    cdef double n_below = cut.left.count - cut.missing_left * cut.n_missing
    cdef double other_below = other.left.count - other.missing_left * other.n_missing
    return n_below < other_below or (n_below == other_below and cut.missing_left < other.missing_left)


cdef bint offer(Search* search, const Cell* left, int bin) noexcept nogil:
    search.trial.gain = split_gain(&search.rules, &search.fit, left[0], search.direction)
    if search.trial.gain < search.best.gain:
        return False
    if search.trial.missing_left and left.count == search.trial.n_missing:
        return False  # Missing values against the rest has one form: all numbers go left.
    search.trial.left, search.trial.bin = left[0], bin
    if not is_better(&search.trial, &search.best):
        return False
    search.best = search.trial
    raise_bar(&search.screen, search.best.gain)
    return True


cdef struct Point:  # A cut, as the screen sees it.
    double deviation
    double a_times_b


cdef inline Point locate(const Search* search, Cell left) noexcept nogil:
    cdef double a = left.hess + search.rules.l2
    cdef double b = search.fit.total.hess - left.hess + search.rules.l2
    return Point(left.grad - a * search.screen.ratio, a * b)


cdef inline bint consider(Search* search, Cell left, int bin) noexcept nogil:
    # Returns whether this cut is the new best.
    cdef Point point = locate(search, left)
    if squared_with_margin(fabs(point.deviation)) < search.screen.bar * point.a_times_b:
        return False
    return offer(search, &left, bin)


cdef inline Cell left_of(const Search* search, int bin) noexcept nogil:
    return minus(search.cells[bin], search.shift)


cdef inline Point worst_case(const Search* search, Cell start, Cell end) noexcept nogil:
    # No cut between `start` and `end` has a larger |D| or a smaller A * B. From row to row D moves
    # by grad - ratio * hess, so it can climb by `reach` at most; and A * B is concave.
    cdef Point first = locate(search, start), last = locate(search, end)
    cdef double reach = (
        end.rise - start.rise + max(-search.screen.ratio, 0.0) * (end.hess - start.hess)
    )
    return Point(
        reach + max(first.deviation, -last.deviation), min(first.a_times_b, last.a_times_b)
    )


cdef inline bint may_hide_best(const Search* search, Cell start, Cell end) noexcept nogil:
    cdef Point worst = worst_case(search, start, end)
    return (
        (squared_with_margin(worst.deviation) >= search.screen.bar * worst.a_times_b)
        & (end.count > start.count + 1)
        & (end.count > search.rules.min_rows)
        & (search.fit.total.count - start.count > search.rules.min_rows)
    )


cdef void note_suspect(Search* search, int bin) noexcept nogil:
    cdef Cell before = left_of(search, bin - 1)
    cdef Point worst = worst_case(search, before, left_of(search, bin))
    cdef double ceiling = INFINITY
    if worst.a_times_b > 0:
        ceiling = search.screen.offset + (1 + 1e-9) * search.screen.a_plus_b * (
            squared_with_margin(worst.deviation) / worst.a_times_b
        )
    search.suspects[atomic_fetch_add(search.n_suspects, 1)] = Suspect(
        ceiling, search.trial.column, before, search.trial.n_missing, bin,
        search.trial.missing_left,
    )


cdef void explore(Search* search, int start, int end) noexcept nogil:
    # Finds the cuts strictly between the ends of two bins, which may hide the best.
    cdef const Column* column = search.trial.column
    if end == start + 1:
        if column.has_inner_cuts and column.low[end] < column.high[end]:
            note_suspect(search, end)
        return
    cdef int middle = (start + end) // 2
    cdef Cell left = left_of(search, middle)
    consider(search, left, middle)
    if may_hide_best(search, left_of(search, start), left):
        explore(search, start, middle)
    if may_hide_best(search, left, left_of(search, end)):
        explore(search, middle, end)


cdef inline void score_strides(Search* search, int n_bins, int stride) noexcept nogil:
    cdef int bin = stride
    while bin < n_bins:
        consider(search, left_of(search, bin), bin)
        bin += stride
    if search.shift.count:
        consider(search, left_of(search, n_bins), n_bins)  # Missing values against the rest.


cdef inline void explore_strides(Search* search, int n_bins, int stride) noexcept nogil:
    cdef int end, start = 0
    while start < n_bins:
        end = min(start + stride, n_bins)
        if may_hide_best(search, left_of(search, start), left_of(search, end)):
            explore(search, start, end)
        start = end


cdef inline Cell bin_sum(const Cell* cells, Py_ssize_t bin) noexcept nogil:
    return minus(cells[bin], cells[bin - 1]) if bin else cells[0]


cdef Py_ssize_t order_levels(
    const Cell* cells, int n_bins, const Fit* fit, double smoothing, double min_rows,
    Keyed* order, Cell* rest,
) noexcept nogil:
    # Sorts a leaf's levels by their smoothed leaf value. Missing values and the levels with fewer
    # than `min_rows` rows are pooled in `rest`, which is listed as bin 0.
    cdef Py_ssize_t bin, n = 0
    cdef Cell level
    rest[0] = fit.total
    for bin in reversed(range(n_bins + 1)):
        level = bin_sum(cells, bin) if bin else rest[0]
        if level.count >= (min_rows if bin else 1):
            order[n] = Keyed((level.grad + fit.value * level.hess) / (level.hess + smoothing + 1), bin)
            n += 1
            if bin:
                rest[0] = minus(rest[0], level)
    sort_keyed(order, n)
    return n


cdef inline double midpoint(double low, double high) noexcept nogil:
    cdef double middle = 0.5 * low + 0.5 * high
    return middle if low <= middle < high else low


cdef void search_task(void* splitter, Py_ssize_t task, int thread) noexcept nogil:
    (<Splitter>splitter).search_columns(task, thread)


cdef void scan_task(void* splitter, Py_ssize_t index, int thread) noexcept nogil:
    (<Splitter>splitter).scan(&(<Splitter>splitter).leaves[0].suspects[index], thread)


@cython.final
cdef class Splitter:
    def __init__(self, Histograms histograms):
        cdef Py_ssize_t index, bin, slot, task = 0, n_scratch = 0
        cdef const Column* column
        self.histograms, self.layout, self.team = histograms, histograms.layout, histograms.team
        self.pairs, self.leaf_of_row = histograms.pairs, histograms.partition.leaf_of_row
        self.arena, self.tree_arena = Arena(), Arena()
        self.n_tasks = self.team.size * (self.layout.n_cells // (CELLS_PER_TASK * self.team.size) + 1)
        self.task_starts = <Py_ssize_t*>self.arena.take(self.n_tasks + 1, sizeof(Py_ssize_t))
        for index in range(self.layout.columns.n_columns):
            while task * self.layout.n_cells * 2 <= self.n_tasks * (self.layout.first_cell[index] + self.layout.first_cell[index + 1]):
                self.task_starts[task] = index
                task += 1
            column = &self.layout.columns.columns[index]
            n_scratch = max(n_scratch, column.n_bins + 1)
            for bin in range(1, column.has_inner_cuts * column.n_bins + 1):
                n_scratch = max(n_scratch, column.starts[bin + 1] - column.starts[bin])
        for task in range(task, self.n_tasks + 1):
            self.task_starts[task] = self.layout.columns.n_columns
        self.searches = <Search*>self.arena.take(2 * self.team.size, sizeof(Search))
        self.scratch = <Keyed**>self.arena.take(self.team.size, sizeof(Keyed*))
        for index in range(self.team.size):
            self.scratch[index] = <Keyed*>self.arena.take(n_scratch + 1, sizeof(Keyed))
        for slot in range(2):
            self.suspects[slot] = <Suspect*>self.arena.take(2 * self.layout.n_cells, sizeof(Suspect))
            self.n_suspects[slot] = <atomic_llong*>self.arena.take(1, sizeof(atomic_llong))

    cdef int search(self, Leaf* filled, bint want_filled, Leaf* sibling) except -1 nogil:
        # Fills one leaf's histogram. The sibling, if given, comes with their parent's.
        cdef int slot
        self.histograms.fill(filled.number, filled.fit.total.count, filled.histogram)
        self.leaves[0], self.leaves[1] = filled, sibling
        self.is_wanted[0], self.is_wanted[1] = want_filled, sibling != NULL
        for slot in range(2):
            if self.is_wanted[slot]:
                self.leaves[slot].cut.gain = least_gain(&self.rules, &self.leaves[slot].fit)
                self.leaves[slot].cut.column = NULL
                self.begin(slot, self.leaves[slot])
                atomic_store(self.n_suspects[slot], 0)
        self.team.run(search_task, <void*>self, self.n_tasks, 5.0 * self.layout.n_cells)
        for slot in range(2):
            if self.is_wanted[slot]:
                self.conclude(slot)
        if want_filled and filled.n_suspects > MOST_WAITING_SUSPECTS:
            self.settle(filled)
        if sibling and sibling.n_suspects > MOST_WAITING_SUSPECTS:
            self.settle(sibling)
        return 0

    cdef void begin(self, int slot, const Leaf* leaf) noexcept nogil:
        cdef Search* search
        cdef Screen screen = make_screen(&self.rules, &leaf.fit)
        cdef int thread
        raise_bar(&screen, leaf.cut.gain)
        for thread in range(self.team.size):
            search = &self.searches[2 * thread + slot]
            search.rules, search.fit, search.screen = self.rules, leaf.fit, screen
            search.best = leaf.cut
            search.trial.threshold = NAN
            search.suspects, search.n_suspects = self.suspects[slot], self.n_suspects[slot]

    cdef void take_best(self, int slot, Leaf* leaf) noexcept nogil:
        cdef int thread
        for thread in range(self.team.size):
            if is_better(&self.searches[2 * thread + slot].best, &leaf.cut):
                leaf.cut = self.searches[2 * thread + slot].best
        leaf.ceiling = leaf.cut.gain

    cdef int conclude(self, int slot) except -1 nogil:
        # Keeps all that the leaf will need of its histogram, which it may lose while it waits.
        cdef Leaf* leaf = self.leaves[slot]
        cdef Cut* cut = &leaf.cut
        cdef const Cell* cells
        cdef Py_ssize_t index
        self.take_best(slot, leaf)
        if cut.column and cut.column.is_categorical:
            self.list_levels(leaf)
        elif cut.column:
            cells = self.cells_of(leaf, cut.column)
            cut.next_bin = cut.bin + 1
            while cut.next_bin <= cut.column.n_bins and not bin_sum(cells, cut.next_bin).count:
                cut.next_bin += 1
            while not bin_sum(cells, cut.bin).count:
                cut.bin -= 1
        leaf.suspects, leaf.n_suspects = self.suspects[slot], 0
        for index in range(atomic_load(self.n_suspects[slot])):
            if leaf.suspects[index].ceiling >= cut.gain:
                leaf.ceiling = max(leaf.ceiling, leaf.suspects[index].ceiling)
                leaf.suspects[leaf.n_suspects] = leaf.suspects[index]
                leaf.n_suspects += 1
        if 0 < leaf.n_suspects <= MOST_WAITING_SUSPECTS:
            leaf.suspects = <Suspect*>self.tree_arena.take(leaf.n_suspects, sizeof(Suspect))
            memcpy(leaf.suspects, self.suspects[slot], leaf.n_suspects * sizeof(Suspect))
        return 0

    cdef void search_columns(self, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t index, start = self.task_starts[task], end = self.task_starts[task + 1]
        cdef int slot, sweep
        self.histograms.finish(
            start, end, self.leaves[0].fit.total,
            self.leaves[1].histogram if self.leaves[1] else NULL,
        )
        for slot in range(2):
            for sweep in range(2 * self.is_wanted[slot]):
                for index in range(start, end):
                    if not self.leaves[slot].allowed or self.leaves[slot].allowed[index]:
                        self.sweep(
                            &self.searches[2 * thread + slot], self.leaves[slot], index, thread,
                            sweep == 0,
                        )

    cdef inline void sweep(
        self, Search* search, const Leaf* leaf, Py_ssize_t index, int thread, bint is_first
    ) noexcept nogil:
        # The first sweep scores a few cuts of every column, which sets a high bar for the second.
        cdef const Column* column = &self.layout.columns.columns[index]
        cdef const Cell* cells = leaf.histogram + self.layout.first_cell[index]
        cdef Keyed* order = self.scratch[thread]
        cdef Cell rest, left = Cell(0, 0, 0, 0)
        cdef int place, side
        search.cells, search.direction = cells, self.directions[column.position]
        search.trial.column, search.trial.n_missing = column, cells[0].count
        if column.is_categorical:
            search.trial.missing_left = False
            if is_first:
                for place in range(order_levels(
                    cells, column.n_bins, &leaf.fit, self.smoothing, self.min_level_rows, order, &rest
                ) - 1):
                    left = plus(left, bin_sum(cells, order[place].index) if order[place].index else rest)
                    consider(search, left, place)
            return
        # Stretches of about sqrt(rows) rows are the longest that the bound tends to rule out.
        cdef int stride = <int>(1 + STRIDE * column.n_bins / sqrt(leaf.fit.total.count))
        for side in range(1 + (cells[0].count > 0)):
            search.trial.missing_left = side
            search.shift = Cell(0, 0, 0, 0) if side else cells[0]
            if is_first:
                score_strides(search, column.n_bins, stride)
            elif stride > 1 or column.has_inner_cuts:
                explore_strides(search, column.n_bins, stride)

    cdef inline const Cell* cells_of(self, const Leaf* leaf, const Column* column) noexcept nogil:
        return leaf.histogram + self.layout.first_cell[column - self.layout.columns.columns]

    cdef int list_levels(self, Leaf* leaf) except -1 nogil:
        cdef int bin, place, n_bins = leaf.cut.column.n_bins
        cdef const Cell* cells = self.cells_of(leaf, leaf.cut.column)
        cdef uint8_t* goes_left = <uint8_t*>self.tree_arena.take(n_bins + 1, sizeof(uint8_t))
        cdef Cell rest
        cdef double n_rows
        order_levels(cells, n_bins, &leaf.fit, self.smoothing, self.min_level_rows, self.scratch[0], &rest)
        memset(goes_left, False, n_bins + 1)
        for place in range(leaf.cut.bin + 1):
            goes_left[self.scratch[0][place].index] = True
        for bin in reversed(range(n_bins + 1)):
            n_rows = bin_sum(cells, bin).count
            if n_rows < self.min_level_rows:
                goes_left[bin] = goes_left[0] if n_rows else ABSENT
        leaf.cut.bin_goes_left, leaf.cut.missing_left = goes_left, goes_left[0] == True
        return 0

    cdef void settle(self, Leaf* leaf) noexcept nogil:
        # Scans the leaf's suspects, after which its cut is the best there is.
        self.leaves[0] = leaf
        self.begin(0, leaf)
        self.team.run(
            scan_task, <void*>self, leaf.n_suspects,
            leaf.n_suspects * sqrt(self.layout.columns.n_rows),
        )
        self.take_best(0, leaf)
        leaf.n_suspects = 0

    cdef void scan(self, const Suspect* suspect, int thread) noexcept nogil:
        cdef Search* search = &self.searches[2 * thread]
        if suspect.ceiling < search.best.gain:
            return
        cdef const Column* column = suspect.column
        cdef const uint32_t* order = column.order
        cdef const int32_t* leaf_of_row = self.leaf_of_row
        cdef int32_t leaf = self.leaves[0].number
        cdef Keyed* picked = self.scratch[thread]
        cdef Py_ssize_t i, rank, n_picked = 0, n_values = 0
        for rank in range(column.starts[suspect.bin], column.starts[suspect.bin + 1]):
            n_values += order[rank] >= NEW_VALUE
            picked[n_picked] = Keyed(n_values, rank)
            n_picked += leaf_of_row[order[rank] & ~NEW_VALUE] == leaf
        search.trial.column, search.direction = column, self.directions[column.position]
        search.trial.n_missing, search.trial.missing_left = suspect.n_missing, suspect.missing_left
        cdef Cell left = suspect.before
        for i in range(n_picked - 1):
            left = plus(left, cell_of(self.pairs[row_at(column, picked[i].index)]))
            if picked[i].key < picked[i + 1].key and consider(search, left, suspect.bin):
                search.best.threshold = midpoint(
                    value_at(column, picked[i].index), value_at(column, picked[i + 1].index)
                )

    cdef double place_threshold(self, const Leaf* leaf) noexcept nogil:
        # Halfway between the leaf's two neighbouring values, or the bins' without inner cuts.
        cdef const Cut* cut = &leaf.cut
        cdef const Column* column = cut.column
        if cut.threshold == cut.threshold:
            return cut.threshold
        if cut.next_bin > column.n_bins:
            return INFINITY
        cdef double low = column.high[cut.bin], high = column.low[cut.next_bin]
        cdef Py_ssize_t rank
        if column.has_inner_cuts and column.low[cut.bin] < low:
            rank = column.starts[cut.bin + 1] - 1
            while self.leaf_of_row[row_at(column, rank)] != leaf.number:
                rank -= 1
            low = value_at(column, rank)
        if column.has_inner_cuts and column.high[cut.next_bin] > high:
            rank = column.starts[cut.next_bin]
            while self.leaf_of_row[row_at(column, rank)] != leaf.number:
                rank += 1
            high = value_at(column, rank)
        return midpoint(low, high)
