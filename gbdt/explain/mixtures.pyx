"""Exact interventional TreeSHAP for trees whose splits read columns made of one or two inputs.

A *mixture* takes its known inputs from a row, and the others from a background row. A walk goes
down a tree with every input *open*. Where the way depends on an open input, it goes on twice: with
that input known, and with it unknown. A leaf that it reaches with ``k`` inputs known and ``u``
unknown is credited

    to each of the k, times  (k - 1)! u! / (k + u)!
    to each of the u, times  -k! (u - 1)! / (k + u)!

Background rows walk together, a bit each, for as long as they agree. No row affects another.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t

from gbdt.inference.bitsets cimport CategoryBitsets
from gbdt.nodes cimport Node
from gbdt.explain.routing cimport route

import numpy as np

from gbdt.explain.interventional import shapley_weights

cdef enum:
    LANES = 64
    UNKNOWN = 0
    KNOWN = 1
    OPEN = 2

BACKGROUND_ROWS = LANES


cdef struct Split:
    uint64_t[2][2] left  # The lanes that go left, by whether each of the two inputs is known.
    int32_t first, second  # With a single input these are equal, and `left` ignores the second.


# Sums over leaves: what each known input is due, and what each unknown one owes.
cdef struct Dues:
    double known, unknown


cdef struct Walk:
    const Node* nodes
    const Split* splits
    unsigned char* states  # By input.
    const double* weights  # Of k and u at [k * width + u].
    double* out  # Input j is at [j * n_outputs].
    Py_ssize_t width, n_outputs


@cython.final
cdef class MixtureExplainer:
    """Valid trees with scalar leaves. Threads may share one.

    ``columns`` are those that the trees use, by slot, and ``inputs`` has two for each slot.
    """

    cdef const Node[::1] nodes
    cdef const int32_t[::1] outputs
    cdef const int64_t[::1] starts
    cdef const Py_ssize_t[::1] slots, pair_of  # By node; and by slot, its place among the pairs.
    cdef const int32_t[:, ::1] inputs
    cdef const double[:, ::1] weights
    cdef CategoryBitsets bitsets
    cdef Py_ssize_t most_nodes

    def __cinit__(self, trees, depth, columns, inputs):
        self.nodes, self.starts, self.outputs = trees.nodes, trees.starts, trees.outputs
        self.slots, self.inputs = columns.searchsorted(trees.nodes["column"]), inputs
        self.pair_of = np.cumsum(inputs[:, 0] != inputs[:, 1], dtype=np.intp) - 1
        self.bitsets = CategoryBitsets(trees, np.asarray(self.slots))
        self.weights = shapley_weights(min(2 * depth, len(np.unique(inputs))) + 1)
        self.most_nodes = np.diff(trees.starts).max(initial=1)

    def add(self, const double[:, ::1] x, const double[:, ::1] background,
            const double[:, :, :, ::1] mixed, double[:, :, ::1] out):
        """Add the values against each background row to ``out``, ``(rows, inputs, outputs)``.

        ``x`` and ``background`` are shaped ``(slots, rows)``. ``mixed`` has the columns of two
        inputs with only the first known, or only the second: ``(pairs, 2, rows, background)``.
        """
        cdef Py_ssize_t tree, row, i, slot, first, size, n = background.shape[1]
        cdef char[::1] room = np.empty(self.most_nodes * sizeof(Split), np.byte)
        cdef unsigned char[::1] states = np.full(out.shape[1], OPEN, np.uint8)
        cdef Split* splits = <Split*>&room[0]
        cdef uint64_t everyone = ~<uint64_t>0 >> LANES - n
        cdef Walk walk = Walk(
            NULL, splits, &states[0], &self.weights[0, 0], NULL, self.weights.shape[1], out.shape[2]
        )
        with nogil:
            for tree in range(self.outputs.shape[0]):
                first, size = self.starts[tree], self.starts[tree + 1] - self.starts[tree]
                walk.nodes = &self.nodes[first]
                for row in range(out.shape[0]):
                    for i in range(size):
                        if walk.nodes[i].column < 0:
                            continue
                        slot, split = self.slots[first + i], &splits[i]
                        if row == 0:
                            split.first, split.second = self.inputs[slot, 0], self.inputs[slot, 1]
                            split.left[0][0] = self.lanes(first + i, &background[slot, 0], n)
                        split.left[1][1] = everyone * self.lanes(first + i, &x[slot, row], 1)
                        if split.first == split.second:
                            split.left[1][0], split.left[0][1] = split.left[1][1], split.left[0][0]
                        else:
                            slot = self.pair_of[slot]
                            split.left[1][0] = self.lanes(first + i, &mixed[slot, 0, row, 0], n)
                            split.left[0][1] = self.lanes(first + i, &mixed[slot, 1, row, 0], n)
                    walk.out = &out[row, 0, self.outputs[tree]]
                    descend(&walk, 0, everyone, 0, 0)

    cdef uint64_t lanes(self, Py_ssize_t node, const double* x, Py_ssize_t n) noexcept nogil:
        # A bit for each of the values that the node sends left.
        cdef double[LANES] left
        cdef uint64_t bits = 0
        cdef Py_ssize_t lane
        route(self.bitsets, &self.nodes[0], node, x, n, left)
        for lane in range(n):
            bits |= <uint64_t><int>left[lane] << lane
        return bits


cdef Dues descend(const Walk* walk, Py_ssize_t i, uint64_t lanes, Py_ssize_t k,
                  Py_ssize_t u) noexcept nogil:
    # Each nested call has fewer lanes or fewer open inputs, however deep the tree is.
    cdef Dues dues = Dues(0, 0), below
    cdef uint64_t undecided, left
    cdef const uint64_t* least
    cdef const uint64_t* most
    cdef int low, high
    while walk.nodes[i].column >= 0:
        split = &walk.splits[i]
        # The ways with the input at its least known and at its most. They differ only if open.
        least = split.left[walk.states[split.first] == KNOWN]
        most = split.left[walk.states[split.first] != UNKNOWN]
        low, high = walk.states[split.second] == KNOWN, walk.states[split.second] != UNKNOWN
        undecided = lanes & ((least[low] ^ most[low]) | (least[high] ^ most[high]))
        if undecided:
            decide(walk, i, undecided, k, u, split.first, &dues)
            lanes ^= undecided
        undecided = lanes & (least[low] ^ least[high])
        if undecided:
            decide(walk, i, undecided, k, u, split.second, &dues)
            lanes ^= undecided
        if not lanes:
            return dues
        left, i = lanes & least[low], walk.nodes[i].left
        if left and left != lanes:
            below = descend(walk, i, left, k, u)
            dues.known += below.known
            dues.unknown += below.unknown
        if left != lanes:
            i, lanes = i + 1, lanes ^ left
    value = walk.nodes[i].value * count_bits(lanes)
    if k:
        dues.known += value * walk.weights[(k - 1) * walk.width + u]
    if u:
        dues.unknown += value * walk.weights[k * walk.width + u - 1]
    return dues


cdef inline void decide(const Walk* walk, Py_ssize_t i, uint64_t lanes, Py_ssize_t k, Py_ssize_t u,
                        Py_ssize_t column, Dues* dues) noexcept nogil:
    # Takes node i again with the open input `column` each way, and adds to `dues`.
    walk.states[column] = KNOWN
    cdef Dues known = descend(walk, i, lanes, k + 1, u)
    walk.states[column] = UNKNOWN
    cdef Dues unknown = descend(walk, i, lanes, k, u + 1)
    walk.states[column] = OPEN
    walk.out[column * walk.n_outputs] += known.known - unknown.unknown
    dues.known += known.known + unknown.known
    dues.unknown += known.unknown + unknown.unknown


cdef inline int count_bits(uint64_t bits) noexcept nogil:
    bits -= bits >> 1 & 0x5555555555555555ULL
    bits = (bits & 0x3333333333333333ULL) + (bits >> 2 & 0x3333333333333333ULL)
    return ((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL >> 56
