"""Find one row's leaves in all trees at once, a bit per leaf.

Each tree's leaves have bits from left to right. A split that sends the row right clears those of
its left side, whether or not the row reaches the split. Then the row's leaf is the first that is
left in each tree. This is the idea of QuickScorer (Lucchese and others, 2015).

A *mask* holds what all the splits on one column clear for one value, so a row costs one vector AND
for each column. A category has a mask for each code. A number's splits are sorted by threshold and
have a mask at the start of each *stretch*; within the value's stretch they are applied one by one.
A stretch ends with all the splits at its last threshold, so those are never among them.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from gbdt.inference.bitsets cimport CategoryBitsets, fetch, lowest_bit
from gbdt.nodes cimport Node, level_goes_left
from gbdt.runtime.buffers cimport round_up

import numpy as np

cdef enum:
    N_STRETCHES = 256  # Of all columns together.
    GROUP = 4  # Masks that are fetched from memory together.
    BATCH = 64  # Trees whose leaves are fetched from memory together.

# The time to search a column's thresholds and to walk a tree, over that for a word of a mask.
SEARCH_COST, WALK_COST = 400, 150
MOST_MASK_BYTES = 2**26


@cython.final
cdef class Sieve:
    """If it would be slower than walks, or too large, it has no words and must not be used."""

    def __cinit__(self, trees, slots, n_slots, CategoryBitsets bitsets):
        self.first_bytes = first_bytes = np.append(0, (np.diff(trees.starts) // 16 + 1).cumsum())
        # A tree's bits are read eight bytes at a time, and a mask fills whole cache lines.
        n_words = round_up(first_bytes[len(trees)] // 4 + 3, 16)
        n_codes = sum([bitsets.categories[i].n_codes for i in range(bitsets.n_categories)])
        is_quicker = n_slots * (n_words + SEARCH_COST) < WALK_COST * len(trees)
        fits = 4 * n_words * (N_STRETCHES + 2 * n_slots + n_codes) <= MOST_MASK_BYTES
        if not (is_quicker and fits and np.little_endian) or bitsets.searches:
            return
        nodes = trees.nodes
        firsts, cleared = spans = number_leaves(nodes, trees.starts, first_bytes)
        leaves, splits = np.flatnonzero(cleared == 0), np.flatnonzero(cleared)
        n_cuts = ((firsts + cleared - 1) // 32 - firsts // 32 + 1)[splits]
        if n_cuts.sum() > len(nodes):  # Very deep trees would take quadratic room.
            return
        node_of = np.zeros(8 * first_bytes[len(trees)], np.intp)
        node_of[firsts[leaves]] = leaves
        self.values, self.vector_rows = nodes["value"][node_of], nodes["left"][node_of]
        self.outputs, self.vectors = trees.outputs, trees.vectors
        self.arena, self.n_words, self.n_screens = Arena(), n_words, n_slots + bitsets.n_categories
        self.screens = <Screen*>self.arena.zeros(self.n_screens, sizeof(Screen))
        n_cuts *= nodes["n_levels"][splits] == 0
        self.stretch = n_cuts.sum() // N_STRETCHES + 1
        make_room(self, bitsets, np.bincount(slots[splits], n_cuts, n_slots))
        add_splits(self, bitsets, nodes, slots, spans, splits[nodes["threshold"][splits].argsort()])
        cdef Py_ssize_t i
        for i in range(n_slots):
            if self.screens[i].n_cuts:
                lay_stretches(&self.screens[i], self.stretch, n_words)

    cdef void add(self, const double* x, Py_ssize_t pitch, uint32_t* alive, double* raw,
                  Py_ssize_t n_outputs) noexcept nogil:
        # x[s * pitch] is the row's slot s, and `alive` has room for a mask.
        cdef const uint32_t* masks[GROUP]
        cdef Py_ssize_t i, n_masks = 0
        cdef double total = raw[0]
        memset(alive, 255, self.n_words * sizeof(uint32_t))
        for i in range(self.n_screens):
            if self.screens[i].masks != NULL:
                masks[n_masks] = sift(&self.screens[i], x[i * pitch], alive, self.n_words)
                n_masks += 1
            if n_masks == GROUP or (n_masks and i + 1 == self.n_screens):
                keep_common(alive, masks, n_masks, self.n_words)
                n_masks = 0
        if n_outputs > 1 or self.vectors.shape[0]:
            add_to_outputs(self, alive, raw, n_outputs)
            return
        for i in range(self.outputs.shape[0]):
            total += self.values[first_alive(alive, self.first_bytes[i])]
        raw[0] = total


cdef number_leaves(const Node[::1] nodes, const int64_t[::1] starts,
                   const int64_t[::1] first_bytes):
    # By node: the bit of its first leaf, and the count of leaves on its left side.
    spans = np.zeros((3, nodes.shape[0]), np.int64)
    cdef int64_t[::1] firsts = spans[0], cleared = spans[1], sizes = spans[2]
    cdef Py_ssize_t tree, i, left
    for tree in range(starts.shape[0] - 1):
        for i in reversed(range(starts[tree], starts[tree + 1])):
            left, sizes[i] = starts[tree] + nodes[i].left, 1
            if nodes[i].column >= 0:
                cleared[i], sizes[i] = sizes[left], sizes[left] + sizes[left + 1]
        firsts[starts[tree]] = 8 * first_bytes[tree]
        for i in range(starts[tree], starts[tree + 1]):
            if nodes[i].column >= 0:
                left = starts[tree] + nodes[i].left
                firsts[left], firsts[left + 1] = firsts[i], firsts[i] + cleared[i]
    return spans[:2]


cdef int make_room(Sieve self, CategoryBitsets bitsets, n_cuts) except -1:
    cdef Py_ssize_t i, n_masks, n_slots = len(n_cuts)
    for i in range(self.n_screens):
        screen = &self.screens[i]
        if i >= n_slots:
            n_masks = bitsets.categories[i - n_slots].n_codes
        elif n_cuts[i]:
            n_masks = 2 + int(n_cuts[i]) // self.stretch
            screen.stretches = <Stretch*>self.arena.take(n_masks - 1, sizeof(Stretch))
            screen.cuts = <Cut*>self.arena.take(int(n_cuts[i]) + 1, sizeof(Cut))
            screen.cuts[int(n_cuts[i])].threshold = INFINITY
        else:
            continue
        screen.masks = <uint32_t*>self.arena.take(n_masks * self.n_words, sizeof(uint32_t))
        memset(screen.masks, 255, n_masks * self.n_words * sizeof(uint32_t))
    return 0


cdef void add_splits(Sieve self, CategoryBitsets bitsets, const Node[::1] nodes,
                     const Py_ssize_t[::1] slots, const int64_t[:, ::1] spans,
                     const Py_ssize_t[::1] order) noexcept:
    # Requires `order` to list the splits by threshold. Each gives a cut for each word it touches.
    cdef Py_ssize_t k, i, code, bit, n
    cdef Cut cut
    for k in range(order.shape[0]):
        i = order[k]
        node, bit = &nodes[i], spans[0, i]
        while bit < spans[0, i] + spans[1, i]:
            n = min(spans[0, i] + spans[1, i] - bit, 32 - bit % 32)
            cut = Cut(node.threshold, bit // 32, ~(((<uint64_t>1 << n) - 1) << bit % 32))
            bit += n
            if node.n_levels == 0:
                screen = &self.screens[slots[i]]
                screen.cuts[screen.n_cuts] = cut
                screen.n_cuts += 1
                screen.masks[cut.word] &= cut.kept | -<uint32_t>node.missing_left
                continue
            test = &bitsets.tests[bitsets.test_of[i]]
            table = &bitsets.tables[bitsets.table_start(test)]
            screen = &self.screens[self.n_screens - bitsets.n_categories + test.category]
            for code in range(bitsets.categories[test.category].n_codes):
                is_left = level_goes_left((table[code] & test.mask) > test.bound, node.missing_left)
                screen.masks[code * self.n_words + cut.word] &= cut.kept | -<uint32_t>is_left


cdef void lay_stretches(Screen* screen, Py_ssize_t least, Py_ssize_t n_words) noexcept nogil:
    # All but the last have at least so many cuts.
    cdef Stretch* stretch = screen.stretches
    cdef uint32_t* mask = screen.masks + n_words
    cdef Cut* cut
    cdef Cut* applied
    stretch[0] = Stretch(INFINITY, screen.cuts)
    for cut in screen.cuts[:screen.n_cuts]:
        if cut + 1 - stretch.first >= least and cut.threshold < cut[1].threshold:
            mask = <uint32_t*>memcpy(mask + n_words, mask, n_words * sizeof(uint32_t))
            for applied in stretch.first[:cut + 1 - stretch.first]:
                mask[applied.word] &= applied.kept
            stretch.top, stretch[1] = cut.threshold, Stretch(INFINITY, cut + 1)
            stretch += 1


cdef inline const uint32_t* sift(const Screen* screen, double x, uint32_t* alive,
                                 Py_ssize_t n_words) noexcept nogil:
    # Returns the value's mask, after applying the cuts that it lacks.
    cdef Py_ssize_t k = 0
    if screen.cuts == NULL:
        return screen.masks + <Py_ssize_t>x * n_words
    if x != x:
        return screen.masks
    while screen.stretches[k].top < x:
        k += 1
    cdef const Cut* cut = screen.stretches[k].first
    while cut.threshold < x:
        alive[cut.word] &= cut.kept
        cut += 1
    return screen.masks + (k + 1) * n_words


cdef inline void keep_common(uint32_t* alive, const uint32_t** masks, Py_ssize_t n_masks,
                             Py_ssize_t n_words) noexcept nogil:
    cdef Py_ssize_t k, word
    cdef uint32_t kept
    for k in range(n_masks, GROUP):
        masks[k] = masks[0]
    for word in range(n_words):
        kept = alive[word]
        for k in range(GROUP):
            kept &= masks[k][word]
        alive[word] = kept


cdef inline int64_t first_alive(const uint32_t* alive, int64_t byte) noexcept nogil:
    # No split clears a tree's last leaf.
    cdef uint64_t bits = 0
    while True:
        memcpy(&bits, <const char*>alive + byte, sizeof(uint64_t))
        if bits:
            return 8 * byte + lowest_bit(bits)
        byte += sizeof(uint64_t)


cdef void add_to_outputs(Sieve self, const uint32_t* alive, double* raw,
                         Py_ssize_t n_outputs) noexcept nogil:
    cdef const double* found[BATCH]
    cdef Py_ssize_t i, k, n, first = 0
    while first < self.outputs.shape[0]:
        n = min(<Py_ssize_t>BATCH, self.outputs.shape[0] - first)
        for i in range(n):
            bit = first_alive(alive, self.first_bytes[first + i])
            found[i] = &self.values[bit]
            if self.outputs[first + i] < 0:
                found[i] = &self.vectors[self.vector_rows[bit], 0]
                for k in range(0, n_outputs + 7, 8):
                    fetch(found[i] + k)
        for i in range(n):
            if self.outputs[first + i] >= 0:
                raw[self.outputs[first + i]] += found[i][0]
                continue
            for k in range(n_outputs):
                raw[k] += found[i][k]
        first += n
