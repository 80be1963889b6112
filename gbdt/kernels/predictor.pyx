"""Find the leaf that each row reaches in each tree.

Rows are copied a block at a time into a buffer with one *slot* for each column that the trees
use. Dense and sparse tables differ only in that copy. Then a tree is evaluated in one of two ways:

* A *walk* follows rows from the root to a leaf. Its cost grows with the tree's depth.
* A *sweep* applies every split to the whole block, in vector instructions. Each row carries a
  one-byte *label*, 0 at the root. A split hands its own label to the child that takes missing
  values, and a new label to the other. So a split only has to relabel the rows that have its
  label and pass one comparison, and at the end each label stands for one leaf.

Both reach the same leaves and add a row's values in tree order, so they give the same bits.
"""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cython cimport floating
from libc.math cimport INFINITY, nextafterf
from libc.stdint cimport int32_t, int64_t, uint8_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from gbdt._nodes cimport Node

import numpy as np

from gbdt.data.table import SparseTable

cdef enum:
    BLOCK = 256  # Rows in a block.
    LANES = 16  # Walks that advance together, so that their loads overlap.
    MIN_SWEPT_ROWS = 20  # A sweep costs the same however full the block is.
    MAX_SWEPT_NODES = 511  # 256 leaves, one for each label.
    MAX_SWEPT_LEVELS = 48  # A split with more levels is searched row by row.
    CACHE_LINE = 64

BLOCK_ROWS = BLOCK


# A node, prepared for walks. A leaf leads to itself.
cdef struct Step:
    const Step* after[3]  # For a value that is missing; above the threshold or listed; neither.
    double threshold  # A leaf keeps its value here, which saves a cache miss.
    int32_t slot
    bint is_category


# A split, prepared for sweeps.
cdef struct Split:
    const Node* node
    double threshold
    float threshold32  # Rounded down: a float32 compares with it as with `threshold`.
    int32_t slot
    uint8_t missing_left
    uint8_t is_category
    uint8_t label
    uint8_t new_label


cdef struct Column:
    const char* data
    Py_ssize_t stride  # In bytes.
    bint is_double


# One call's input and output. It fills either `raw` or `leaves`; the other is NULL.
cdef struct Job:
    Column* columns  # Of a dense table, by slot. NULL for a sparse one.
    const int64_t* row_starts
    const int32_t* entry_columns
    Column entry_values
    const int32_t* slot_after  # By column: its slot plus one, or 0 if no tree uses it.
    Py_ssize_t last_column  # The last one that a tree uses.
    bint is_double
    Py_ssize_t pitch  # The block holds slot s of row r at [s * pitch + r].
    double* raw
    Py_ssize_t n_outputs
    int32_t* leaves


@cython.final
cdef class Predictor:
    """Valid trees, prepared for prediction. Any number of threads may share one."""

    cdef const Node[::1] nodes
    cdef const int32_t[::1] levels
    cdef const int64_t[::1] starts
    cdef const int32_t[::1] outputs
    cdef const int32_t[::1] columns  # By slot, ascending.
    cdef object slot_after  # Made on demand: only sparse tables need it, and it can be long.
    cdef Py_ssize_t n_trees
    # Tree t's part of each of these begins at starts[t].
    cdef Step* steps
    cdef Split* splits
    cdef int32_t* label_leaves
    cdef double* label_values

    def __cinit__(self, trees):
        self.nodes, self.levels = trees.nodes, trees.levels
        self.starts, self.outputs = trees.starts, trees.outputs
        self.n_trees = self.outputs.shape[0]
        cdef Py_ssize_t tree, n_nodes = self.nodes.shape[0]
        self.steps = <Step*>allocate(n_nodes, sizeof(Step))
        self.splits = <Split*>allocate(n_nodes, sizeof(Split))
        self.label_leaves = <int32_t*>allocate(n_nodes, sizeof(int32_t))
        self.label_values = <double*>allocate(n_nodes, sizeof(double))

        node_columns = trees.nodes["column"]
        columns = np.unique(node_columns[node_columns >= 0])
        self.columns = columns
        cdef const Py_ssize_t[::1] slots = columns.searchsorted(node_columns)
        for tree in range(self.n_trees):
            self.prepare_walk(tree, &slots[0])
            if self.size(tree) <= MAX_SWEPT_NODES:
                self.prepare_sweep(tree)

    def __dealloc__(self):
        free(self.steps)
        free(self.splits)
        free(self.label_leaves)
        free(self.label_values)

    def add(self, table, raw, Py_ssize_t start, Py_ssize_t stop):
        """Add the trees to ``raw[start:stop]``: float64, C-ordered, one column per output."""
        cdef Job job
        cdef Column output = column_of(raw)
        job.raw, job.leaves = <double*>output.data, NULL
        job.n_outputs = raw.shape[1]
        self.run(&job, table, start, stop)

    def apply(self, table, leaves, Py_ssize_t start, Py_ssize_t stop):
        """Overwrite ``leaves[start:stop]``: int32, C-ordered, one column per tree."""
        cdef Job job
        cdef Column output = column_of(leaves)
        job.raw, job.leaves = NULL, <int32_t*>output.data
        self.run(&job, table, start, stop)

    cdef inline Py_ssize_t size(self, Py_ssize_t tree) noexcept nogil:
        return self.starts[tree + 1] - self.starts[tree]

    cdef void prepare_walk(self, Py_ssize_t tree, const Py_ssize_t* slots) noexcept nogil:
        cdef Py_ssize_t i, root = self.starts[tree]
        for i in range(root, root + self.size(tree)):
            node, step = &self.nodes[i], &self.steps[i]
            if node.column < 0:
                step.after[0] = step.after[1] = step.after[2] = step
                step.threshold = node.value
                continue
            step.threshold, step.slot = node.threshold, slots[i]
            step.is_category = node.n_levels > 0
            left = &self.steps[root + node.left]
            step.after[0] = left + 1 - node.missing_left
            step.after[1] = left + node.missing_left if step.is_category else left + 1
            step.after[2] = step.after[0] if step.is_category else left

    cdef void prepare_sweep(self, Py_ssize_t tree) noexcept nogil:
        # Parents come before their children, so a node has its label by the time we reach it.
        cdef uint8_t[MAX_SWEPT_NODES] labels
        cdef Py_ssize_t i, n_splits = 0, root = self.starts[tree]
        labels[0] = 0
        for i in range(self.size(tree)):
            node = &self.nodes[root + i]
            if node.column < 0:
                self.label_leaves[root + labels[i]] = i
                self.label_values[root + labels[i]] = node.value
                continue
            split = &self.splits[root + n_splits]
            n_splits += 1
            split.node, split.slot = node, self.steps[root + i].slot
            split.missing_left, split.is_category = node.missing_left, node.n_levels > 0
            split.label = labels[node.left + 1 - node.missing_left] = labels[i]
            split.new_label = labels[node.left + node.missing_left] = n_splits
            split.threshold, split.threshold32 = node.threshold, <float>node.threshold
            if split.threshold32 > node.threshold:
                split.threshold32 = nextafterf(split.threshold32, -INFINITY)

    cdef int run(self, Job* job, table, Py_ssize_t start, Py_ssize_t stop) except -1:
        cdef Py_ssize_t n_slots = max(self.columns.shape[0], 1)  # Even a leaf reads slot 0.
        cdef char* scratch = NULL
        cdef void* block
        job.columns = NULL
        job.pitch = stop - start if stop - start < MIN_SWEPT_ROWS else BLOCK
        try:
            if isinstance(table, SparseTable):
                self.read_sparse(job, table)
            else:
                self.read_dense(job, table.columns)
            scratch = <char*>allocate(n_slots * job.pitch + CACHE_LINE, 8 if job.is_double else 4)
            block = scratch + -<uintptr_t>scratch % CACHE_LINE
            with nogil:
                if job.is_double:
                    run_blocks(self, job, <double*>block, start, stop)
                else:
                    run_blocks(self, job, <float*>block, start, stop)
        finally:
            free(scratch)
            free(job.columns)
        return 0

    cdef int read_dense(self, Job* job, columns) except -1:
        cdef Py_ssize_t slot, column_stride = 0
        cdef Column matrix
        cdef bint is_list = isinstance(columns, list)
        if not is_list:
            matrix = column_of(columns, &column_stride)
        job.columns = <Column*>allocate(self.columns.shape[0], sizeof(Column))
        job.is_double = False
        for slot in range(self.columns.shape[0]):
            if is_list:
                job.columns[slot] = column_of(columns[self.columns[slot]])
            else:
                job.columns[slot] = matrix
                job.columns[slot].data += self.columns[slot] * column_stride
            job.is_double |= job.columns[slot].is_double
        return 0

    cdef int read_sparse(self, Job* job, table) except -1:
        cdef Py_ssize_t n_slots = self.columns.shape[0]
        job.last_column = self.columns[n_slots - 1] if n_slots else -1
        if self.slot_after is None:
            slot_after = np.zeros(job.last_column + 1, np.int32)
            slot_after[np.asarray(self.columns)] = np.arange(1, n_slots + 1)
            with cython.critical_section(self):
                if self.slot_after is None:  # Never replace one that another thread is reading.
                    self.slot_after = slot_after
        cdef const int32_t[::1] slots = self.slot_after
        cdef const int64_t[::1] row_starts = table.row_starts
        cdef const int32_t[::1] entry_columns = table.columns
        job.slot_after, job.row_starts = &slots[0], &row_starts[0]
        job.entry_columns, job.entry_values = &entry_columns[0], column_of(table.values)
        job.is_double = job.entry_values.is_double
        return 0


cdef void* allocate(Py_ssize_t count, size_t size) except NULL:
    cdef void* zeros = calloc(max(count, 1), size)
    if zeros == NULL:
        raise MemoryError()
    return zeros


cdef Column column_of(array, Py_ssize_t* first_stride=NULL) except *:
    # Describes the last axis, for as long as the caller keeps `array` alive. A typed memoryview
    # would cost a good part of the time to predict one row.
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef Column column = Column(<char*>view.buf, view.strides[view.ndim - 1], view.itemsize == 8)
    if first_stride != NULL:
        first_stride[0] = view.strides[0]
    PyBuffer_Release(&view)
    return column


cdef void run_blocks(Predictor self, const Job* job, floating* block,
                     Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t n_rows, tree
    while start < stop:
        n_rows = min(<Py_ssize_t>BLOCK, stop - start)
        if job.columns != NULL:
            copy_dense(job, self.columns.shape[0], block, start, n_rows)
        else:
            copy_sparse(job, block, start, n_rows, False)
        if n_rows < MIN_SWEPT_ROWS:
            walk(self, job, block, start, n_rows, 0, self.n_trees)
        else:
            for tree in range(self.n_trees):
                if self.size(tree) <= MAX_SWEPT_NODES:
                    sweep(self, job, block, start, n_rows, tree)
                else:
                    walk(self, job, block, start, n_rows, tree, tree + 1)
        if job.columns == NULL:
            copy_sparse(job, block, start, n_rows, True)
        start += n_rows


cdef inline double read(Column column, Py_ssize_t row) noexcept nogil:
    cdef const char* item = column.data + row * column.stride
    return (<const double*>item)[0] if column.is_double else (<const float*>item)[0]


cdef void copy_dense(const Job* job, Py_ssize_t n_slots, floating* block,
                     Py_ssize_t start, Py_ssize_t n_rows) noexcept nogil:
    cdef Py_ssize_t slot, row
    for slot in range(n_slots):
        column, x = job.columns[slot], block + slot * job.pitch
        for row in range(n_rows):
            x[row] = <floating>read(column, start + row)


cdef void copy_sparse(const Job* job, floating* block, Py_ssize_t start, Py_ssize_t n_rows,
                      bint erase) noexcept nogil:
    # Requires a block of zeros. Erasing the same entries restores it, however wide it is.
    cdef Py_ssize_t row, entry, slot
    for row in range(n_rows):
        for entry in range(job.row_starts[start + row], job.row_starts[start + row + 1]):
            if job.entry_columns[entry] > job.last_column:
                break
            slot = job.slot_after[job.entry_columns[entry]] - 1
            if slot >= 0:
                block[slot * job.pitch + row] = (
                    0 if erase else <floating>read(job.entry_values, entry)
                )


cdef inline bint is_listed(Predictor self, const Node* node, double x) noexcept nogil:
    # A binary search without branches. NaN equals no level.
    cdef const int32_t* level = &self.levels[node.first_level]
    cdef Py_ssize_t half, n_left = node.n_levels
    while n_left > 1:
        half = n_left >> 1
        level += half * (level[half] <= x)
        n_left -= half
    return level[0] == x


cdef void walk(Predictor self, const Job* job, const floating* block, Py_ssize_t start,
               Py_ssize_t n_rows, Py_ssize_t tree, Py_ssize_t stop_tree) noexcept nogil:
    # Takes the (tree, row) pairs in order, LANES at a time. Spare lanes repeat the first.
    cdef const Step* steps[LANES]
    cdef Py_ssize_t[LANES] rows, trees
    cdef Py_ssize_t lane, n_lanes, row = 0
    while tree < stop_tree:
        n_lanes = 0
        while n_lanes < LANES and tree < stop_tree:
            steps[n_lanes] = &self.steps[self.starts[tree]]
            rows[n_lanes], trees[n_lanes] = row, tree
            n_lanes += 1
            row += 1
            if row == n_rows:
                tree, row = tree + 1, 0
        for lane in range(n_lanes, LANES):
            steps[lane], rows[lane] = steps[0], rows[0]
        # Given constants, the compiler makes a much shorter loop for the commonest request.
        if job.pitch == 1 and self.levels.shape[0] == 0:
            descend(self, block, 1, steps, rows, False)
        else:
            descend(self, block, job.pitch, steps, rows, True)
        for lane in range(n_lanes):
            if job.raw != NULL:
                output = (start + rows[lane]) * job.n_outputs + self.outputs[trees[lane]]
                job.raw[output] += steps[lane].threshold
            else:
                output = (start + rows[lane]) * self.n_trees + trees[lane]
                job.leaves[output] = steps[lane] - self.steps - self.starts[trees[lane]]


cdef inline void descend(Predictor self, const floating* block, Py_ssize_t pitch,
                         const Step** steps, const Py_ssize_t* rows, bint general) noexcept nogil:
    # Moves each of `steps` down to a leaf. No branch depends on the way that a row goes.
    # Unless `general`, requires a block of one row and trees without category splits.
    cdef Py_ssize_t lane, way
    cdef uintptr_t moved = True
    cdef double x
    while moved:
        moved = False
        for lane in range(LANES):
            step = steps[lane]
            x = block[step.slot * pitch + rows[lane]] if general else block[step.slot]
            if general and step.is_category:
                way = is_listed(self, &self.nodes[step - self.steps], x)
            else:
                way = (x > step.threshold) + 2 * (x <= step.threshold)
            steps[lane] = step.after[way]
            moved |= <uintptr_t>step ^ <uintptr_t>steps[lane]


cdef void sweep(Predictor self, const Job* job, const floating* block, Py_ssize_t start,
                Py_ssize_t n_rows, Py_ssize_t tree) noexcept nogil:
    # Rows past n_rows hold leftovers. They get valid labels too, which nothing reads.
    cdef uint8_t[BLOCK] labels
    cdef Py_ssize_t i, row, root = self.starts[tree]
    memset(labels, 0, BLOCK)
    for i in range(root, root + (self.size(tree) >> 1)):
        split = &self.splits[i]
        if split.is_category:
            relabel_levels(self, split, block + <Py_ssize_t>split.slot * BLOCK, labels)
        else:
            relabel_numbers(split, block + <Py_ssize_t>split.slot * BLOCK, labels)

    if job.raw != NULL:
        raw, values = job.raw + start * job.n_outputs + self.outputs[tree], self.label_values + root
        for row in range(n_rows):
            raw[row * job.n_outputs] += values[labels[row]]
    else:
        for row in range(n_rows):
            job.leaves[(start + row) * self.n_trees + tree] = self.label_leaves[root + labels[row]]


cdef inline void relabel_numbers(const Split* split, const floating* x,
                                 uint8_t* labels) noexcept nogil:
    # NaN fails both comparisons, so it keeps its label.
    cdef floating threshold = split.threshold32 if floating is float else split.threshold
    cdef uint8_t old = split.label, new = split.new_label
    cdef Py_ssize_t row
    if split.missing_left:
        for row in range(BLOCK):
            labels[row] = new if (labels[row] == old) & (x[row] > threshold) else labels[row]
    else:
        for row in range(BLOCK):
            labels[row] = new if (labels[row] == old) & (x[row] <= threshold) else labels[row]


cdef inline void relabel_levels(Predictor self, const Split* split, const floating* x,
                                uint8_t* labels) noexcept nogil:
    cdef const Node* node = split.node
    cdef uint8_t old = split.label, new = split.new_label
    cdef Py_ssize_t i, row
    cdef floating level
    if node.n_levels > MAX_SWEPT_LEVELS:
        for row in range(BLOCK):
            if labels[row] == old and is_listed(self, node, x[row]):
                labels[row] = new
        return
    for i in range(node.first_level, node.first_level + node.n_levels):
        level = <floating>self.levels[i]
        if <double>level != self.levels[i]:  # No float32 holds this level.
            continue
        for row in range(BLOCK):
            labels[row] = new if (labels[row] == old) & (x[row] == level) else labels[row]
