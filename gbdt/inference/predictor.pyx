"""Find the leaf that each row reaches in each tree.

Rows are copied a block at a time into a buffer with one *slot* for each column that the trees
use, followed by the codes of those with category splits. Dense and sparse tables differ only in
that copy. Then a tree is evaluated in one of three ways:

* A *walk* follows rows from the root to a leaf. It suits large trees, and many columns.
* A *sweep* (see `sweep`) applies every split to the whole block, in vector instructions.
* A *sieve* (see `sieve`) applies every tree to one row, in vector instructions.

All reach the same leaves and add a row's values in tree order, so they give the same bits.
"""

cimport cython
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from gbdt.inference.bitsets cimport CategoryBitsets, fetch, lowest_bit, to_code
from gbdt.nodes cimport Node
from gbdt.inference.permutes cimport MAX_PERMUTED_LEAVES, add_small_tree
from gbdt.inference.sieve cimport Sieve
from gbdt.inference.sweep cimport BLOCK, Sweeper, first_tag
from gbdt.runtime.arena cimport Arena
from gbdt.runtime.buffers cimport Strided, View, address_of, read, round_up, view_of
from gbdt.table.strided cimport copy_rows

import numpy as np

from gbdt.table.table import SparseTable

cdef enum:
    MIN_SWEPT_ROWS = 20  # A sweep costs the same however full the block is.
    MIN_SWEPT_WORK = 4096  # Fewer rows times trees are walked before a sweep is even prepared.
    LANES = 64  # Walks that advance together.
    GROUP = 8  # Swept trees whose values are added in one pass.
    CACHE_LINE = 64

BLOCK_ROWS = BLOCK

cdef object empty = np.empty


cdef union Test:
    double threshold
    # The place of the split's table, then a byte each for its mask and bound. Or else ~(its test).
    int64_t membership
    double value  # Of a leaf, which saves a cache miss.
    const double* vector  # Of a vector leaf.


# A node, prepared for walks.
cdef struct Step:
    Test test
    uint32_t source  # Twice the slot, plus 1 if missing values go right.
    uint32_t to_left  # From this step. 0 in leaves.


# One call's input and output. It fills either `raw` or `leaves`; the other is NULL.
cdef struct Call:
    Strided* columns  # Of a dense table, by slot. NULL for a sparse one.
    const int64_t* row_starts
    const int32_t* entry_columns
    Strided entry_values
    const int32_t* slot_after  # By column: its slot plus one, or 0 if no tree uses it.
    Py_ssize_t last_column  # The last one that a tree uses.
    double* block
    Py_ssize_t pitch  # The block holds slot s of row r at [s * pitch + r].
    int8_t* pages  # For sweeps, or NULL to walk every tree.
    uint32_t* alive  # For the sieve, or NULL.
    double* raw
    Py_ssize_t n_outputs
    int32_t* leaves


@cython.final
cdef class Predictor:
    """Valid trees, prepared for prediction. Any number of threads may share one."""

    cdef object trees, slots
    cdef const int64_t[::1] starts
    cdef const int32_t[::1] outputs
    cdef const Py_ssize_t[::1] by_output  # The trees, each output's still in order.
    cdef const double[:, ::1] vectors
    cdef const int32_t[::1] columns  # By slot, ascending.
    cdef Py_ssize_t n_trees, n_slots
    cdef Arena arena
    cdef Step* steps  # By node.
    cdef CategoryBitsets bitsets
    # Made on demand, and then never replaced, since another thread may be reading them.
    cdef Sweeper sweeper
    cdef Sieve sieve
    cdef object slot_after

    def __cinit__(self, trees):
        self.trees, self.starts, self.outputs = trees, trees.starts, trees.outputs
        self.by_output = np.lexsort((trees.outputs, (trees.outputs < 0).cumsum()))
        self.vectors = trees.vectors
        node_columns = trees.nodes["column"]
        columns = np.unique(node_columns[node_columns >= 0])
        self.columns, self.slots = columns, columns.searchsorted(node_columns)
        self.n_trees, self.n_slots = len(trees), len(columns)
        self.bitsets = CategoryBitsets(trees, self.slots)
        self.arena = Arena()
        self.steps = <Step*>self.arena.zeros(len(node_columns), sizeof(Step))
        self.prepare_steps(trees.nodes, self.slots)

    def add(self, table, raw, Py_ssize_t start, Py_ssize_t stop):
        """Add the trees to ``raw[start:stop]``: float64, C-ordered, one column per output."""
        cdef Call call
        cdef View output = view_of(raw)
        call.raw, call.leaves, call.n_outputs = <double*>output.last_axis.data, NULL, output.length
        self.run(&call, table, start, stop)

    def apply(self, table, leaves, Py_ssize_t start, Py_ssize_t stop):
        """Overwrite ``leaves[start:stop]``: int32, C-ordered, one column per tree."""
        cdef Call call
        call.raw, call.leaves = NULL, <int32_t*>address_of(leaves)
        self.run(&call, table, start, stop)

    def predict_row(self, encoded, baseline):
        """``baseline`` plus the trees, for a matrix of one row of aligned floats."""
        cdef View start = view_of(baseline)
        cdef Strided row = view_of(encoded).last_axis
        raw = empty((1, start.length))
        cdef Call call
        cdef Py_ssize_t i
        call.raw, call.leaves, call.n_outputs = <double*>address_of(raw), NULL, start.length
        for i in range(start.length):
            call.raw[i] = read(start.last_axis, i)
        cdef void* scratch = self.allocate(&call, 0, 1)
        with nogil:
            for i in range(self.n_slots):
                call.block[i] = read(row, self.columns[i])
            run_block(self, &call, 0, 1)
            free(scratch)
        return raw

    cdef void prepare_steps(self, const Node[::1] nodes, const Py_ssize_t[::1] slots) noexcept:
        cdef Py_ssize_t tree, i, slot
        for tree in range(self.n_trees):
            for i in range(self.starts[tree], self.starts[tree + 1]):
                node, step, slot = &nodes[i], &self.steps[i], slots[i]
                if node.column < 0:
                    if self.outputs[tree] < 0:
                        step.test.vector = &self.vectors[node.left, 0]
                    else:
                        step.test.value = node.value
                    continue
                step.test.threshold = node.threshold
                if node.n_levels > 0:
                    test = &self.bitsets.tests[self.bitsets.test_of[i]]
                    slot, table = self.n_slots + test.category, self.bitsets.table_start(test)
                    step.test.membership = <int64_t>table << 16 | test.mask << 8 | test.bound
                    if test.table < 0:
                        step.test.membership = ~self.bitsets.test_of[i]
                step.source = 2 * slot + 1 - node.missing_left
                step.to_left = self.starts[tree] + node.left - i

    cdef int run(self, Call* call, table, Py_ssize_t start, Py_ssize_t stop) except -1:
        cdef void* scratch = self.allocate(call, start, stop)
        call.columns = NULL
        try:
            if isinstance(table, SparseTable):
                self.read_sparse(call, table)
            else:
                self.read_dense(call, table.columns)
            with nogil:
                run_blocks(self, call, start, stop)
        finally:
            free(scratch)
            free(call.columns)
        return 0

    cdef void* allocate(self, Call* call, Py_ssize_t start, Py_ssize_t stop) except NULL:
        # Chooses the ways for these rows, and returns their scratch space, with a block of zeros.
        cdef bint sweeps = self.should_sweep(stop - start)
        cdef bint sifts = stop < MIN_SWEPT_ROWS and call.raw != NULL and self.should_sift()
        call.pitch = BLOCK if sweeps else min(stop - start, <Py_ssize_t>BLOCK)
        cdef Py_ssize_t n_values = (self.n_slots + self.bitsets.n_categories) * call.pitch
        cdef Py_ssize_t n_bytes = self.sweeper.n_pages * BLOCK if sweeps else 0
        if sifts:
            n_values, n_bytes = round_up(n_values, 8), self.sieve.n_words * sizeof(uint32_t)
        cdef char* scratch = <char*>checked(malloc(8 * n_values + n_bytes + CACHE_LINE))
        call.block = <double*>memset(scratch + -<uintptr_t>scratch % CACHE_LINE, 0, 8 * n_values)
        call.pages = <int8_t*>(call.block + n_values) if sweeps else NULL
        call.alive = <uint32_t*>(call.block + n_values) if sifts else NULL
        return scratch

    cdef bint should_sift(self) except -1:
        if self.sieve is None:
            sieve = Sieve(self.trees, self.slots, self.n_slots, self.bitsets)
            with cython.critical_section(self):
                if self.sieve is None:
                    self.sieve = sieve
        return self.sieve.n_words > 0

    cdef bint should_sweep(self, Py_ssize_t n_rows) except -1:
        if n_rows < MIN_SWEPT_ROWS or n_rows * self.n_trees < MIN_SWEPT_WORK:
            return False
        if self.sweeper is None:
            sweeper = Sweeper(self.trees, self.slots, self.n_slots, self.bitsets)
            with cython.critical_section(self):
                if self.sweeper is None:
                    self.sweeper = sweeper
        return True

    cdef int read_dense(self, Call* call, columns) except -1:
        cdef Py_ssize_t slot
        cdef View matrix
        cdef bint is_list = isinstance(columns, list)
        if not is_list:
            matrix = view_of(columns)
        call.columns = <Strided*>checked(malloc((self.n_slots + 1) * sizeof(Strided)))
        for slot in range(self.n_slots):
            if is_list:
                call.columns[slot] = view_of(columns[self.columns[slot]]).last_axis
            else:
                call.columns[slot] = matrix.last_axis
                call.columns[slot].data += self.columns[slot] * matrix.first_stride
        return 0

    cdef int read_sparse(self, Call* call, table) except -1:
        call.last_column = self.columns[self.n_slots - 1] if self.n_slots else -1
        if self.slot_after is None:
            slot_after = np.zeros(call.last_column + 1, np.int32)
            slot_after[np.asarray(self.columns)] = np.arange(1, self.n_slots + 1)
            with cython.critical_section(self):
                if self.slot_after is None:
                    self.slot_after = slot_after
        cdef const int64_t[::1] row_starts = table.row_starts
        cdef const int32_t[::1] entry_columns = table.columns
        call.slot_after, call.row_starts = <int32_t*>address_of(self.slot_after), &row_starts[0]
        call.entry_columns = &entry_columns[0] if entry_columns.shape[0] else NULL
        call.entry_values = view_of(table.values).last_axis
        return 0


cdef void* checked(void* memory) except NULL:
    if memory == NULL:
        raise MemoryError()
    return memory


cdef void run_blocks(Predictor self, const Call* call, Py_ssize_t start,
                     Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t slot, n_rows
    while start < stop:
        n_rows = min(<Py_ssize_t>BLOCK, stop - start)
        if call.columns != NULL:
            for slot in range(self.n_slots):
                copy_rows(call.columns[slot], start, n_rows, call.block + slot * call.pitch)
        else:
            copy_sparse(call, start, n_rows, False)
        run_block(self, call, start, n_rows)
        if call.columns == NULL:
            copy_sparse(call, start, n_rows, True)
        start += n_rows


cdef void copy_sparse(const Call* call, Py_ssize_t start, Py_ssize_t n_rows,
                      bint erase) noexcept nogil:
    # Requires a block of zeros. Erasing the same entries restores it, however wide it is.
    cdef Py_ssize_t row, entry, slot
    for row in range(n_rows):
        for entry in range(call.row_starts[start + row], call.row_starts[start + row + 1]):
            if call.entry_columns[entry] > call.last_column:
                break
            slot = call.slot_after[call.entry_columns[entry]] - 1
            if slot >= 0:
                call.block[slot * call.pitch + row] = 0 if erase else read(call.entry_values, entry)


cdef inline void run_block(Predictor self, const Call* call, Py_ssize_t start,
                           Py_ssize_t n_rows) noexcept nogil:
    cdef Py_ssize_t i, row
    for i in range(self.bitsets.n_categories):
        x = call.block + self.bitsets.categories[i].slot * call.pitch
        self.bitsets.encode(i, x, n_rows, call.block + (self.n_slots + i) * call.pitch)
    if n_rows >= MIN_SWEPT_ROWS or self.bitsets.searches:
        run_trees(self, call, start, n_rows)
        return
    for row in range(n_rows):
        if call.alive == NULL:
            walk_row(self, call, call.block + row, start + row)
        else:
            raw = call.raw + (start + row) * call.n_outputs
            self.sieve.add(call.block + row, call.pitch, call.alive, raw, call.n_outputs)


cdef void run_trees(Predictor self, const Call* call, Py_ssize_t start,
                    Py_ssize_t n_rows) noexcept nogil:
    # Rows past n_rows hold leftovers. Sweeps may tag them too, but nothing reads those tags.
    cdef uint8_t[GROUP][BLOCK] tags
    cdef const double* values[GROUP]
    cdef Py_ssize_t i, row, tree, following, n_leaves, n_waiting = 0
    cdef const int32_t* leaves
    cdef double* raw
    if call.pages != NULL:
        self.sweeper.fill_pages(call.block, call.pages, n_rows)
    for i in range(self.n_trees):
        tree = self.by_output[i]
        if not is_swept(self, call, tree):
            walk_tree(self, call, tree, start, n_rows)
            continue
        if call.raw != NULL and self.outputs[tree] < 0:
            prefetch_vectors(self, tree)
        self.sweeper.sweep(tree, call.pages, tags[n_waiting], n_rows)
        if call.raw == NULL:
            leaves = &self.sweeper.leaves[first_tag(self.sweeper, tree)]
            for row in range(n_rows):
                call.leaves[(start + row) * self.n_trees + tree] = leaves[tags[0][row]]
            continue
        values[n_waiting] = &self.sweeper.values[first_tag(self.sweeper, tree)]
        n_leaves = (self.starts[tree + 1] - self.starts[tree] + 1) >> 1
        if is_plain(self, call) and n_waiting == 0 and n_leaves <= MAX_PERMUTED_LEAVES:
            add_small_tree(call.raw + start, n_rows, values[0], tags[0], n_leaves)
            continue
        n_waiting += 1
        if n_waiting < GROUP and i + 1 < self.n_trees:
            following = self.by_output[i + 1]
            if is_swept(self, call, following) and self.outputs[following] == self.outputs[tree]:
                continue
        raw = call.raw + start * call.n_outputs + max(self.outputs[tree], 0)
        # Given a constant count, the compiler unrolls the inner loop.
        if self.outputs[tree] < 0 and n_waiting == GROUP:
            add_vectors(self, raw, n_rows, values, tags[0], GROUP)
        elif self.outputs[tree] < 0:
            for row in range(n_waiting):
                add_vectors(self, raw, n_rows, &values[row], tags[row], 1)
        elif n_waiting == GROUP:
            add_values(raw, call.n_outputs, n_rows, values, tags[0], GROUP)
        else:
            add_values(raw, call.n_outputs, n_rows, values, tags[0], n_waiting)
        n_waiting = 0


cdef inline bint is_plain(Predictor self, const Call* call) noexcept nogil:
    # Whether the call sums scalar leaves into one output.
    return call.raw != NULL and call.n_outputs == 1 and self.vectors.shape[0] == 0


cdef inline bint is_swept(Predictor self, const Call* call, Py_ssize_t tree) noexcept nogil:
    return call.pages != NULL and self.sweeper.takes[tree]


cdef inline void add_values(double* raw, Py_ssize_t stride, Py_ssize_t n_rows,
                            const double** values, const uint8_t* tags,
                            Py_ssize_t n_trees) noexcept nogil:
    cdef Py_ssize_t row, k
    for row in range(n_rows):
        total = raw[row * stride]
        for k in range(n_trees):
            total += values[k][tags[k * BLOCK + row]]
        raw[row * stride] = total


cdef inline void prefetch_vectors(Predictor self, Py_ssize_t tree) noexcept nogil:
    # A model's vectors outgrow the cache, and rows would ask for them in no order.
    cdef Py_ssize_t i, line, n_lines = self.vectors.shape[1] * sizeof(double) // CACHE_LINE + 1
    for i in range(self.starts[tree], self.starts[tree + 1]):
        if self.steps[i].to_left == 0:
            for line in range(n_lines):
                fetch(<const char*>self.steps[i].test.vector + line * CACHE_LINE)


cdef inline void add_vectors(Predictor self, double* raw, Py_ssize_t n_rows,
                             const double** values, const uint8_t* tags,
                             Py_ssize_t n_trees) noexcept nogil:
    cdef const double* vectors[GROUP]
    cdef Py_ssize_t row, k, output, n_outputs = self.vectors.shape[1]
    for row in range(n_rows):
        for k in range(n_trees):
            vectors[k] = &self.vectors[<Py_ssize_t>values[k][tags[k * BLOCK + row]], 0]
        for output in range(n_outputs):
            total = raw[output]
            for k in range(n_trees):
                total += vectors[k][output]
            raw[output] = total
        raw += n_outputs


cdef void walk_tree(Predictor self, const Call* call, Py_ssize_t tree, Py_ssize_t start,
                    Py_ssize_t n_rows) noexcept nogil:
    cdef const Step* steps[LANES]
    cdef Py_ssize_t i, n, first = 0
    while first < n_rows:
        n = min(<Py_ssize_t>LANES, n_rows - first)
        for i in range(n):
            steps[i] = &self.steps[self.starts[tree]]
        if self.bitsets.searches:
            descend(self, call.block + first, call.pitch, 1, steps, n, True, True)
        else:
            descend(self, call.block + first, call.pitch, 1, steps, n, self.bitsets.n_categories, 0)
        for i in range(n):
            record(self, call, start + first + i, tree, steps[i])
        first += n


cdef void walk_row(Predictor self, const Call* call, const double* x,
                   Py_ssize_t row) noexcept nogil:
    # Requires that no split searches: code for that here would slow every model's single rows.
    cdef const Step* steps[LANES]
    cdef Py_ssize_t i, n, first = 0
    while first < self.n_trees:
        n = min(<Py_ssize_t>LANES, self.n_trees - first)
        for i in range(n):
            steps[i] = &self.steps[self.starts[first + i]]
        # Given constants, the compiler makes a much shorter loop for the commonest request.
        if call.pitch == 1 and self.bitsets.n_categories == 0:
            descend(self, x, 1, 0, steps, n, False, False)
        else:
            descend(self, x, call.pitch, 0, steps, n, self.bitsets.n_categories, False)
        if is_plain(self, call):
            total = call.raw[row]  # In a register, no addition waits for a store.
            for i in range(n):
                total += steps[i].test.value
            call.raw[row] = total
        else:
            for i in range(n):
                record(self, call, row, first + i, steps[i])
        first += n


cdef inline void record(Predictor self, const Call* call, Py_ssize_t row, Py_ssize_t tree,
                        const Step* leaf) noexcept nogil:
    cdef Py_ssize_t output
    if call.raw == NULL:
        call.leaves[row * self.n_trees + tree] = leaf - self.steps - self.starts[tree]
    elif self.outputs[tree] >= 0:
        call.raw[row * call.n_outputs + self.outputs[tree]] += leaf.test.value
    else:
        raw, vector = call.raw + row * call.n_outputs, leaf.test.vector
        for output in range(call.n_outputs):
            raw[output] += vector[output]


cdef inline void descend(Predictor self, const double* block, Py_ssize_t pitch,
                         Py_ssize_t lane_stride, const Step** steps, Py_ssize_t n_lanes,
                         bint has_categories, bint searches) noexcept nogil:
    # Moves each of `steps` down to a leaf. All advance a level at a time, so that their loads
    # overlap, and no branch depends on the way that a row goes.
    cdef Py_ssize_t lane, n_slots = self.n_slots
    cdef const int8_t* tables = &self.bitsets.tables[0] if has_categories else NULL
    cdef uint64_t due, moving = 0  # A bit for each lane.
    cdef int64_t is_category, place
    cdef uint32_t right, listed
    for lane in range(n_lanes):
        moving |= <uint64_t>(steps[lane].to_left != 0) << lane
    while moving:
        due, moving = moving, 0
        while due:
            lane = lowest_bit(due)
            due &= due - 1
            step = steps[lane]
            x = block[(step.source >> 1) * pitch + lane * lane_stride]
            right = (x > step.test.threshold) | ((x != x) & step.source)
            if has_categories:
                is_category = -<int64_t>(step.source >> 1 >= n_slots)
                if searches and step.test.membership & is_category < 0:
                    test = &self.bitsets.tests[~step.test.membership]
                    place = self.bitsets.categories[test.category].slot * pitch
                    listed = self.bitsets.search(test, block[place + lane * lane_stride])
                else:
                    place = ((step.test.membership >> 16) + to_code(x)) & is_category
                    masked = <int8_t>(tables[place] & step.test.membership >> 8)
                    listed = masked > <int8_t>step.test.membership
                right ^= (right ^ listed ^ step.source) & is_category & 1
            step += step.to_left + right
            steps[lane] = step
            moving |= <uint64_t>(step.to_left != 0) << lane
