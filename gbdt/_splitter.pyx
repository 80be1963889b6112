"""Find a leaf's best cut over every threshold, mostly from its histogram alone.

`search` scores the cuts between bins, and puts a ceiling on the cuts inside each bin. A bin whose
ceiling reaches the best gain is a suspect, which `settle` scans row by row in presorted order.
"""

cimport cython
from libc.math cimport sqrt

from gbdt.binning.layout cimport Block
from gbdt.binning.presort cimport LONG_COLUMN, end_cell, is_plain
from gbdt.learner.cells cimport bin_sum, minus
from gbdt.learner.split.cuts cimport aim, is_better, offer, start_search
from gbdt.learner.split.gain cimport ceiling_of, least_gain
from gbdt.learner.split.levels cimport describe_levels, search_levels
from gbdt.learner.split.screening cimport (
    LANES,
    PADDING,
    cell_at,
    count_edges_with_gaps,
    gather,
    has_gaps,
    corner_ceiling_of_gap,
    left_of,
    next_at_least,
    open_gap,
    score_edges,
    score_gaps,
)
from gbdt.runtime.buffers cimport round_up
from gbdt.runtime.sorting cimport scramble

cdef enum:
    CELLS_PER_RUN = 4096
    FEWEST_STRIDES = 8


cdef void search_task(void* splitter, Py_ssize_t index, int thread) noexcept nogil:
    (<Splitter>splitter).search_slice(index, &(<Splitter>splitter).scratches[thread])


@cython.final
cdef class Splitter:
    def __init__(self, Histograms histograms, const int8_t[::1] directions):
        context = histograms.context.in_step()  # Threads would list suspects in any order.
        self.histograms, self.layout, self.threads = histograms, histograms.layout, context.threads
        self.directions = directions
        self.scanner = (context.communicator.scanner_type or Scanner)(histograms, context)
        self.arena, self.tree_arena = Arena(), Arena()
        self.small_leaves = SmallLeaves(histograms, self.tree_arena)
        self.plan_runs()
        self.allocate_scratch()

    cdef int plan_runs(self) except -1:
        # A run's columns are searched together. They share a slice and a monotone direction.
        cdef const Column* columns = self.layout.columns
        cdef const Block* slice
        cdef Py_ssize_t index, start, n_columns = self.layout.n_columns
        self.run_ends = <Py_ssize_t*>self.arena.take(n_columns, sizeof(Py_ssize_t))
        for slice in self.histograms.slices[:self.histograms.n_slices]:
            start = slice.first_column
            for index in range(start, slice.end_column):
                if end_cell(&columns[index]) - columns[start].first_cell > CELLS_PER_RUN or (
                    self.directions[columns[index].position]
                    != self.directions[columns[start].position]
                ):
                    start = index
                self.run_ends[start] = index + 1
        return 0

    cdef int allocate_scratch(self) except -1:
        cdef Py_ssize_t index, thread, n_cells = CELLS_PER_RUN, n_inner_bins = 0
        cdef const Column* column
        cdef Scratch* scratch
        cdef double* space
        for column in self.layout.columns[:self.layout.n_columns]:
            n_cells = max(n_cells, column.n_bins + 1)
            n_inner_bins += column.has_inner_cuts * column.n_bins * (1 + column.has_missing)
        # Missing values are tried on both sides. The five arrays each take an odd number of cache
        # lines, so that their items do not compete for the same places in the cache.
        cdef Py_ssize_t n_edges = round_up(2 * (n_cells + PADDING), 2 * LANES) + LANES
        self.scratches = <Scratch*>self.arena.zeros(self.threads.size, sizeof(Scratch))
        for thread in range(self.threads.size):
            scratch = &self.scratches[thread]
            scratch.items = <Keyed*>self.arena.take(n_cells, sizeof(Keyed))
            space = <double*>self.arena.take(5 * n_edges, sizeof(double))
            scratch.edges = Edges(
                space, space + n_edges, space + 2 * n_edges, space + 3 * n_edges,
                space + 4 * n_edges,
            )
            scratch.stretches = <Stretch*>self.arena.take(n_edges, sizeof(Stretch))
            for index in range(2):
                scratch.suspects[index] = <Suspect*>self.arena.take(n_inner_bins, sizeof(Suspect))
        return 0

    cdef int search(self, Leaf* filled, bint want_filled, Leaf* sibling) except -1 nogil:
        # Fills one leaf's histogram. The sibling, if given, comes with their parent's.
        cdef int child
        cdef double work = self.histograms.start(
            filled.number, filled.fit.total.count, filled.histogram
        )
        self.start_turn(filled, want_filled, sibling)
        work += 2 * self.layout.n_cells
        self.threads.run(search_task, <void*>self, self.histograms.n_slices, work)
        for child in range(2):
            if self.is_wanted[child]:
                self.conclude(child)
        return 0

    cdef int search_few_rows(self, Leaf* leaf, double share) except -1 nogil:
        # Takes the allowed `share` of columns one by one, and leaves no usable histogram.
        cdef Scratch* scratch = &self.scratches[0]
        cdef const Block* block
        cdef Py_ssize_t index
        self.start_turn(leaf, True, NULL)
        self.begin(scratch)
        self.small_leaves.start(&scratch.searches[0], leaf.number, leaf.histogram)
        for block in self.layout.blocks[:self.layout.n_blocks]:
            for index in range(block.first_column, block.end_column if block.bundles else 0):
                if leaf.allowed != NULL and not leaf.allowed[index]:
                    continue
                if self.small_leaves.sorts(&self.layout.columns[index]):
                    self.small_leaves.search_dense(&self.layout.columns[index])
                else:
                    self.histograms.fill_column(
                        self.small_leaves.rows, leaf.fit.total, index, leaf.histogram
                    )
                    self.search_run(scratch, 0, index, index + 1)
        self.small_leaves.search_sparse(leaf.allowed, share)
        return self.conclude(0)

    cdef void start_turn(self, Leaf* filled, bint want_filled, Leaf* sibling) noexcept nogil:
        cdef Leaf* leaf
        cdef int child
        self.turn += 1
        self.leaves[0], self.leaves[1] = filled, sibling
        self.is_wanted[0], self.is_wanted[1] = want_filled, sibling != NULL
        for child in range(2):
            if self.is_wanted[child]:
                leaf = self.leaves[child]
                leaf.cut.gain = max(least_gain(&self.rules, &leaf.fit), self.floor)
                leaf.cut.column = NULL

    cdef void begin(self, Scratch* scratch) noexcept nogil:
        cdef const Leaf* leaf
        cdef int child
        scratch.turn = self.turn
        for child in range(2):
            if self.is_wanted[child]:
                leaf = self.leaves[child]
                scratch.searches[child] = start_search(
                    &self.rules, &leaf.fit, &leaf.cut, &self.directions[0]
                )
                scratch.n_suspects[child], scratch.ceilings[child] = 0, 0

    cdef int conclude(self, int child) except -1 nogil:
        cdef Leaf* leaf = self.leaves[child]
        cdef const Scratch* scratch
        for scratch in self.scratches[:self.threads.size]:
            if scratch.turn == self.turn and is_better(&scratch.searches[child].best, &leaf.cut):
                leaf.cut = scratch.searches[child].best
        leaf.ceiling = leaf.cut.gain
        self.describe_cut(child)
        return self.keep_suspects(child)

    cdef int describe_cut(self, int child) except -1 nogil:
        # Notes all that the cut needs from the histogram, which the leaf may lose as it waits.
        cdef Cut* cut = &self.leaves[child].cut
        if cut.column == NULL or cut.threshold == cut.threshold:
            return 0
        cdef int n_bins = cut.column.n_bins
        cdef const Cell* cells = self.leaves[child].histogram + cut.column.first_cell
        cdef Search search
        if cut.column.is_categorical:
            search = start_search(&self.rules, &self.leaves[child].fit, cut, &self.directions[0])
            return describe_levels(
                &search, cut, cells, n_bins, self.scratches[0].items, self.tree_arena
            )
        cut.next_bin = cut.bin + 1
        while cut.next_bin <= n_bins and not bin_sum(cells, cut.next_bin).count:
            cut.next_bin += 1
        while not bin_sum(cells, cut.bin).count:
            cut.bin -= 1
        return 0

    cdef inline Py_ssize_t count_suspects(self, int thread, int child) noexcept nogil:
        # Those of a thread, unless none of them stands.
        cdef const Scratch* scratch = &self.scratches[thread]
        if scratch.turn == self.turn and scratch.ceilings[child] >= self.leaves[child].cut.gain:
            return scratch.n_suspects[child]
        return 0

    cdef int keep_suspects(self, int child) except -1 nogil:
        # Gathers those that still stand, now that the best cut between bins is known.
        cdef Leaf* leaf = self.leaves[child]
        cdef const Suspect* suspects
        cdef Py_ssize_t thread, index, n_noted = 0
        leaf.n_suspects = 0
        for thread in range(self.threads.size):
            n_noted += self.count_suspects(thread, child)
        if n_noted == 0:
            return 0
        leaf.suspects = <Suspect*>self.tree_arena.take(n_noted, sizeof(Suspect))
        for thread in range(self.threads.size):
            suspects = self.scratches[thread].suspects[child]
            for index in range(self.count_suspects(thread, child)):
                if suspects[index].ceiling >= leaf.cut.gain:
                    leaf.ceiling = max(leaf.ceiling, suspects[index].ceiling)
                    leaf.suspects[leaf.n_suspects] = suspects[index]
                    leaf.n_suspects += 1
        return 0

    cdef void search_slice(self, Py_ssize_t index, Scratch* scratch) noexcept nogil:
        # One thread takes a slice's cells from zero to their scores, so they stay in its cache.
        cdef const Block* slice = &self.histograms.slices[index]
        cdef Py_ssize_t start, end = slice.first_column
        cdef int child
        if scratch.turn != self.turn:
            self.begin(scratch)
        self.histograms.fill_slice(slice)
        while end < slice.end_column:
            start, end = end, self.run_ends[end]
            self.histograms.finish(
                start, end, self.leaves[0].fit.total,
                self.leaves[1].histogram if self.leaves[1] else NULL,
            )
            for child in range(2):
                if self.is_wanted[child]:
                    self.search_run(scratch, child, start, end)

    cdef void search_run(
        self, Scratch* scratch, int child, Py_ssize_t start, Py_ssize_t end
    ) noexcept nogil:
        # The fewer rows a leaf has, the more bins one ceiling can rule out together. So a first
        # pass strides over the cells, and a second takes those in the gaps that it leaves open.
        cdef const Leaf* leaf = self.leaves[child]
        cdef Search* search = &scratch.searches[child]
        cdef Stretch* stretches = scratch.stretches
        cdef const Column* column
        cdef const Cell* cells
        cdef Py_ssize_t index, side, stride, n = 0
        cdef double step = 1 / (FEWEST_STRIDES + sqrt(leaf.fit.total.count))
        cdef bint follows_plain = False
        for index in range(start, end):
            column = &self.layout.columns[index]
            cells = leaf.histogram + column.first_cell
            if leaf.allowed != NULL and not leaf.allowed[index] or self.is_too_rare(leaf, column):
                follows_plain = False
                continue
            if column.is_categorical:
                aim(search, column, cells[0].count, False)
                search_levels(search, cells, column.n_bins, scratch.items)
            elif self.is_random:
                self.try_random_cut(search, leaf, column)
            elif follows_plain and is_plain(column):
                stretches[n - 1].last += column.n_bins + 1
            else:
                stride = <Py_ssize_t>(column.n_bins * step) if column.n_bins >= LONG_COLUMN else 1
                for side in range(1 + (cells[0].count > 0)):
                    stretches[n] = Stretch(column, cells, 0, column.n_bins, stride or 1, side, 0, 0)
                    n += 1
            follows_plain = is_plain(column)
        search.direction = self.directions[self.layout.columns[start].position]
        while n:
            self.try_edges(search, stretches, n, scratch.edges)
            if self.is_coarse:
                break
            stretches, n = stretches + n, self.open_gaps(scratch, child, stretches, n)

    cdef void try_random_cut(
        self, Search* search, const Leaf* leaf, const Column* column
    ) noexcept nogil:
        # Cuts after the bin of a random row, or before it if that bin is the leaf's last.
        cdef const Cell* cells = leaf.histogram + column.first_cell
        cdef uint64_t draw = scramble(self.seed + (<uint64_t>leaf.node << 32) + column.position)
        cdef double n_missing = cells[0].count, n_rows = leaf.fit.total.count
        cdef double rank = n_missing + (n_rows - n_missing) * (draw >> 32) / 4294967296.0
        cdef int bin = 1, last = column.n_bins, middle, missing_left
        while bin < last:
            middle = (bin + last) // 2
            if cells[middle].count <= rank:
                bin = middle + 1
            else:
                last = middle
        bin -= cells[bin].count == n_rows and cells[bin - 1].count > n_missing
        for missing_left in range(1 + (n_missing > 0)):
            aim(search, column, n_missing, missing_left)
            offer(search, cells[bin] if missing_left else minus(cells[bin], cells[0]), bin)

    cdef inline bint is_too_rare(self, const Leaf* leaf, const Column* column) noexcept nogil:
        # One side of a cut has no zeros. A plain column is quicker to score than to skip.
        if column.codes or is_plain(column):
            return False
        cdef Cell zeros = bin_sum(leaf.histogram + column.first_cell, column.zero_bin)
        return leaf.fit.total.count - zeros.count < self.rules.min_rows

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
                aim(search, column, stretch.cells[0].count, stretch.missing_left)
                offer(search, left_of(stretch, cell_at(stretch, edge)), bin)
                edge = next_at_least(edges.score, edge + 1, n, max(least, search.screen.bar))
            least = 0

    cdef inline Py_ssize_t open_gaps(
        self, Scratch* scratch, int child, Stretch* stretches, Py_ssize_t n_stretches
    ) noexcept nogil:
        # A gap between two scored edges may hide a better cut. A gap of one bin is then a suspect.
        # A wider one is opened: listed after `stretches` for the next pass, and counted.
        cdef Search* search = &scratch.searches[child]
        cdef Stretch* opened = stretches + n_stretches
        cdef const Stretch* stretch = stretches
        cdef double* scores = scratch.edges.score
        cdef double ceiling, bar = max(search.screen.bar, 0.0)
        cdef Py_ssize_t edge, n_opened = 0, last_opened = -1
        cdef Py_ssize_t n_edges = count_edges_with_gaps(stretches, n_stretches)
        score_gaps(search, scratch.edges, n_edges, scores)
        edge = next_at_least(scores, 1, n_edges, bar)
        while edge < n_edges:
            while stretch.end <= edge:
                stretch += 1
            if not has_gaps(stretch):
                edge = stretch.end - 1
            elif edge > stretch.start:  # The gap before a stretch's first edge is no real one.
                ceiling = corner_ceiling_of_gap(search, stretch, edge)
                if ceiling >= search.best.gain and stretch.stride > 1:
                    n_opened += edge != last_opened + 1  # Neighbouring gaps make one stretch.
                    open_gap(&opened[n_opened - 1], stretch, edge, edge == last_opened + 1)
                    last_opened = edge
                elif ceiling >= search.best.gain:
                    ceiling = min(ceiling, ceiling_of(&search.screen, scores[edge]))
                    self.note_suspect(scratch, child, stretch, edge, ceiling)
            edge = next_at_least(scores, edge + 1, n_edges, bar)
        return n_opened

    cdef inline void note_suspect(
        self, Scratch* scratch, int child, const Stretch* stretch, Py_ssize_t edge, double ceiling
    ) noexcept nogil:
        cdef int bin = cell_at(stretch, edge)
        if stretch.column.low[bin] < stretch.column.high[bin]:
            scratch.suspects[child][scratch.n_suspects[child]] = Suspect(
                ceiling, stretch.column, left_of(stretch, cell_at(stretch, edge - 1)),
                left_of(stretch, bin), stretch.cells[0].count, bin, stretch.missing_left,
            )
            scratch.n_suspects[child] += 1
            scratch.ceilings[child] = max(scratch.ceilings[child], ceiling)

    cdef int settle(self, Leaf* leaf) except -1 nogil:
        # Scans the leaf's suspects, after which its cut is the best there is.
        cdef Search search
        if leaf.n_suspects:
            search = start_search(&self.rules, &leaf.fit, &leaf.cut, &self.directions[0])
            self.scanner.settle(&search, leaf.number, leaf.suspects, leaf.n_suspects)
            leaf.cut, leaf.ceiling, leaf.n_suspects = search.best, search.best.gain, 0
        return 0
