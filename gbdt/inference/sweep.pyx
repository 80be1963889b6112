"""Apply every split of a small tree to a whole block of rows, a byte per row.

Each row carries a *tag*, 0 at the root. A split hands its own tag to the child that takes
missing values, and a new tag to the other. So a split only has to retag the rows that have its
tag and pass one test, and at the end each tag stands for one leaf.

The tests read *pages*, which hold a byte for each row and are filled once for all trees. A category
page is a look-up in one table of `bitsets`. A number is replaced by its rank among the column's
thresholds, which decides every comparison exactly, and each page covers 255 of those thresholds.
Ranks ascend for the splits that send missing values left and descend for the others, so that a
missing value can always rank lowest.
"""

cimport cython
from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from gbdt.inference.permutes cimport MAX_PERMUTED_LEAVES

import numpy as np

cdef enum:
    PAGE_SPAN = 255
    LOWEST = -128  # Bytes are signed, since that is what AVX2 compares.
    BUCKETS_PER_THRESHOLD = 8
    MAX_COUNTED = 16  # Up to this many thresholds, comparing with all is quicker than a search.


@cython.final
cdef class Sweeper:
    def __cinit__(self, trees, slots, Py_ssize_t n_slots, CategoryBitsets bitsets):
        self.starts, self.n_slots, self.bitsets = trees.starts, n_slots, bitsets
        self.leaves = np.empty(first_tag(self, len(trees)), np.int32)
        self.values = np.zeros(len(self.leaves) + MAX_PERMUTED_LEAVES)
        self.has_bits = np.zeros(len(trees), np.uint8)
        self.arena = Arena()
        self.scales = <Scale*>self.arena.zeros(n_slots, sizeof(Scale))
        self.splits = <Split*>self.arena.zeros(len(slots), sizeof(Split))
        nodes, sizes = trees.nodes, trees.starts[1:] - trees.starts[:len(trees)]
        cdef const Node[::1] node_view = nodes
        cdef const int32_t[::1] outputs = trees.outputs
        self.takes = takes = sizes <= MAX_SWEPT_NODES
        cdef Py_ssize_t tree, i
        for tree in range(len(trees) if bitsets.searches else 0):
            for i in range(self.starts[tree], self.starts[tree + 1]):
                if node_view[i].n_levels and bitsets.tests[bitsets.test_of[i]].table < 0:
                    takes[tree] = False
        is_swept = takes.repeat(sizes)
        numeric = (is_swept & (nodes["column"] >= 0) & (nodes["n_levels"] == 0)).nonzero()[0]
        order = numeric[np.lexsort((nodes["threshold"][numeric], slots[numeric]))]
        rank_thresholds(self, &node_view[0], slots, order)
        test_categories(self, &node_view[0], len(nodes))
        for tree in range(len(trees)):
            if self.takes[tree]:
                assign_tags(self, &node_view[0], tree, outputs[tree] < 0)

    cdef void fill_pages(self, const double* block, int8_t* pages,
                         Py_ssize_t n_rows) noexcept nogil:
        # `block` holds the slots, then each category's codes.
        cdef int32_t[BLOCK] ranks
        cdef Py_ssize_t i, table, row
        cdef Py_ssize_t n = BLOCK if n_rows > BLOCK // 2 else BLOCK // 2
        for i in range(self.n_scales):
            find_ranks(&self.scales[i], block + self.scales[i].slot * BLOCK, n, ranks)
            write_ranks(&self.scales[i], block + self.scales[i].slot * BLOCK, n, ranks, pages)
        for i in range(self.bitsets.n_categories):
            category = &self.bitsets.categories[i]
            for row in range(n_rows):
                ranks[row] = <int32_t>block[(self.n_slots + i) * BLOCK + row]
            for table in range(category.n_tables):
                listed = &self.bitsets.tables[category.first_table + table * category.n_codes]
                page = pages + (self.first_pages[i] + table) * BLOCK
                for row in range(n_rows):
                    page[row] = listed[ranks[row]]

    cdef void sweep(self, Py_ssize_t tree, const int8_t* pages, uint8_t* tags,
                    Py_ssize_t n_rows) noexcept nogil:
        cdef Py_ssize_t n_splits = (self.starts[tree + 1] - self.starts[tree]) >> 1
        cdef const Split* splits = self.splits + first_tag(self, tree)
        if n_splits == 0:
            memset(tags, 0, BLOCK)
        elif n_rows > BLOCK // 2 and self.has_bits[tree]:
            retag(splits, n_splits, pages, tags, BLOCK, True)
        elif n_rows > BLOCK // 2:
            retag(splits, n_splits, pages, tags, BLOCK, False)
        elif self.has_bits[tree]:
            retag(splits, n_splits, pages, tags, BLOCK // 2, True)
        else:
            retag(splits, n_splits, pages, tags, BLOCK // 2, False)


cdef inline void retag(const Split* splits, Py_ssize_t n_splits, const int8_t* pages,
                       uint8_t* tags, Py_ssize_t n_rows, bint has_bits) noexcept nogil:
    cdef uint8_t[BLOCK] held  # Local, so that given a constant count it can stay in registers.
    cdef Py_ssize_t i, row
    cdef uint8_t old, new, tested
    cdef int8_t mask, bound
    # The root is apart because zeroing `held` would take as long as several splits.
    page, mask, bound = pages + <Py_ssize_t>splits.page * BLOCK, splits.mask, splits.bound
    for row in range(n_rows):
        held[row] = <int8_t>(page[row] & mask) > bound
    for i in range(1, n_splits):
        page, new = pages + <Py_ssize_t>splits[i].page * BLOCK, i + 1
        old, mask, bound = splits[i].tag, splits[i].mask if has_bits else -1, splits[i].bound
        for row in range(n_rows):
            # The test does not read `held`, so it need not wait for the previous split.
            tested = new if <int8_t>(page[row] & mask) > bound else old
            held[row] = tested if held[row] == old else held[row]
    memcpy(tags, held, n_rows)


cdef int rank_thresholds(Sweeper self, const Node* nodes, const Py_ssize_t[::1] slots,
                         const Py_ssize_t[::1] order) except -1:
    # Requires `order` to list the numeric splits by slot, then by threshold. Leaves each one's
    # test at its node's place in `splits`.
    cdef Py_ssize_t i, rank, start = 0, stop = 0, n = order.shape[0]
    cdef int32_t[::1] ranks = np.empty(n, np.int32)
    self.thresholds = np.full(3 * n, INFINITY)
    self.buckets = np.zeros(n * BUCKETS_PER_THRESHOLD, np.int32)
    while start < n:
        scale, thresholds = &self.scales[self.n_scales], &self.thresholds[3 * start]
        scale.slot, scale.thresholds = slots[order[start]], thresholds
        scale.first_page[0] = scale.first_page[1] = -1
        while stop < n and slots[order[stop]] == scale.slot:
            if stop == start or nodes[order[stop]].threshold != thresholds[scale.size - 1]:
                thresholds[scale.size] = nodes[order[stop]].threshold
                scale.size += 1
            ranks[stop] = scale.size - 1
            stop += 1
        for i in range(start, stop):
            side, split = nodes[order[i]].missing_left, &self.splits[order[i]]
            if scale.first_page[side] < 0:
                scale.first_page[side] = self.n_pages
                self.n_pages += (scale.size - 1) // PAGE_SPAN + 1
            rank = ranks[i] if side else scale.size - 1 - ranks[i]
            split.page = scale.first_page[side] + rank // PAGE_SPAN
            split.mask, split.bound = -1, LOWEST + rank % PAGE_SPAN
        lay_buckets(scale, &self.buckets[start * BUCKETS_PER_THRESHOLD])
        self.n_scales += 1
        start = stop
    return 0


cdef void lay_buckets(Scale* scale, int32_t* buckets) noexcept nogil:
    # Requires zeros. The ends are left out of the range, as they may be far out or infinite.
    cdef Py_ssize_t i, n_buckets = scale.size * BUCKETS_PER_THRESHOLD
    cdef int32_t count, total = 0
    if scale.size <= MAX_COUNTED:
        return
    scale.origin, scale.first_in_bucket, scale.first_step = scale.thresholds[1], buckets, 1
    scale.density = (n_buckets - 2) / (scale.thresholds[scale.size - 2] - scale.origin)
    for i in range(scale.size):
        buckets[bucket_of(scale, scale.thresholds[i])] += 1
    for i in range(n_buckets):
        count, buckets[i] = buckets[i], total
        total += count
        while 2 * scale.first_step <= count:
            scale.first_step *= 2


cdef inline int32_t bucket_of(const Scale* scale, double x) noexcept nogil:
    # All that ranks rely on is that this never falls as x rises. That holds under rounding, and
    # for a density of infinity. A density of 0 would give NaN for a large x: hence the floor.
    cdef double place = (x - scale.origin) * max(scale.density, 1e-300) + 1
    cdef double last = <double>(scale.size * BUCKETS_PER_THRESHOLD - 1)
    place = place if place > 0 else 0
    return <int32_t>(place if place < last else last)


cdef int test_categories(Sweeper self, const Node* nodes, Py_ssize_t n_nodes) except -1:
    cdef Py_ssize_t i
    self.first_pages = np.empty(self.bitsets.n_categories, np.intp)
    for i in range(self.bitsets.n_categories):
        self.first_pages[i] = self.n_pages
        self.n_pages += self.bitsets.categories[i].n_tables
    for i in range(n_nodes):
        if nodes[i].n_levels > 0:
            test, split = &self.bitsets.tests[self.bitsets.test_of[i]], &self.splits[i]
            split.page = self.first_pages[test.category] + test.table
            split.mask, split.bound = test.mask, test.bound
    return 0


cdef void assign_tags(Sweeper self, const Node* nodes, Py_ssize_t tree,
                      bint has_vectors) noexcept nogil:
    # Also moves the tree's splits down from their nodes' places to its part. Parents come before
    # their children, so a node has its tag by the time we reach it.
    cdef uint8_t[MAX_SWEPT_NODES] tags
    cdef Py_ssize_t i, n_splits = 0, root = self.starts[tree], first = first_tag(self, tree)
    tags[0] = 0
    for i in range(self.starts[tree + 1] - root):
        node = &nodes[root + i]
        if node.column < 0:
            self.leaves[first + tags[i]] = i
            self.values[first + tags[i]] = node.left if has_vectors else node.value
            continue
        self.splits[first + n_splits] = self.splits[root + i]
        self.splits[first + n_splits].tag = tags[node.left + 1 - node.missing_left] = tags[i]
        self.has_bits[tree] |= self.splits[first + n_splits].mask & 127 != 127
        n_splits += 1
        tags[node.left + node.missing_left] = n_splits


cdef inline void find_ranks(const Scale* given, const double* x, Py_ssize_t n_rows,
                            int32_t* ranks) noexcept nogil:
    # Counts the thresholds below each x.
    cdef Scale scale = given[0]
    cdef Py_ssize_t i, row
    cdef int32_t step = scale.first_step
    if scale.size <= MAX_COUNTED:
        for row in range(n_rows):
            ranks[row] = x[row] > scale.thresholds[0]
        for i in range(1, scale.size):
            for row in range(n_rows):
                ranks[row] += x[row] > scale.thresholds[i]
        return
    for row in range(n_rows):
        ranks[row] = bucket_of(&scale, x[row])
    for row in range(n_rows):
        ranks[row] = scale.first_in_bucket[ranks[row]]
    while step:
        probes = scale.thresholds + step - 1
        for row in range(n_rows):
            ranks[row] += step & -<int32_t>(x[row] > probes[ranks[row]])
        step >>= 1


cdef inline void write_ranks(const Scale* scale, const double* x, Py_ssize_t n_rows,
                             const int32_t* ranks, int8_t* pages) noexcept nogil:
    cdef int32_t[BLOCK] counted
    cdef int32_t first, size = scale.size, above
    cdef Py_ssize_t row, side
    for side in range(2):
        if scale.first_page[side] < 0:
            continue
        for row in range(n_rows):
            counted[row] = ranks[row] if side else (size - ranks[row]) * (x[row] == x[row])
        page = pages + scale.first_page[side] * BLOCK
        first = 0
        while first < size:
            for row in range(n_rows):
                above = max(counted[row] - first, 0)
                page[row] = LOWEST + min(above, <int32_t>PAGE_SPAN)
            page, first = page + BLOCK, first + PAGE_SPAN
