"""Exact path-dependent TreeSHAP, by quadrature, for many rows at once.

Take a leaf, and a column on its path. Let ``cover`` be the share of the training weight that the
path's splits on that column let through, and ``follows`` be 1 if they let the row through, else 0.
If each column is known with probability ``t``, the row reaches the leaf with probability

    reach(t) = the product over those columns of  t * follows + (1 - t) * cover.

Let ``slope(t)`` be ``follows - cover`` divided by that column's factor. The leaf adds to the
column's Shapley value the integral of ``value * reach * slope`` from 0 to 1, and to a pair's
interaction the same with both slopes. The integrands are polynomials of a degree below the number
of distinct columns on the path, so Gauss-Legendre quadrature with half as many points is exact.

A column's slope at a leaf is the sum of its changes along the path, so one depth-first tour is
enough. Take a split that sends a share ``p`` of the weight left, with its column's ``cover`` and
``factor`` so far. Let ``lean`` be 0 for a row that no longer follows, and else 1 or 0, as it goes
left or not, less ``p``. The row goes left with probability ``p + lean * t / factor``, and the
changes of slope at the split credit its column with the integral of

    reach * lean * cover / factor^2 * (the mean value on the left - that on the right).

Every reach is a probability, which keeps rounding errors small at any depth.

With vector leaves those means would be vectors. So there each leaf takes its own integrals, which
all outputs share, and credits them times its vector.

An input column and those derived from it are known or unknown together, so they count as one.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t

from gbdt.inference.bitsets cimport CategoryBitsets, fetch
from gbdt.nodes cimport Node
from gbdt.explain.routing cimport route
from gbdt.runtime.buffers cimport OwnDoubles

from functools import cache

import numpy as np

cdef enum:
    LANES = 32  # Rows that tour a tree together. No lane affects another.

BLOCK_ROWS = LANES


# A node's quantities at one quadrature point.
cdef struct Point:
    double reach[LANES]
    double means[2][LANES]  # Of each side of its split. A leaf's is at the first point only.
    double slope[LANES]  # Of its edge's column. Kept only for interactions and vector leaves.
    double term[LANES]  # Of the integral that was last credited here.
    double pull, weight  # Of its split: t / factor, and the point's weight * cover / factor^2.
    double padding[6]  # To a whole cache line.


# A node on the current path, and the edge that leads to it. The root's stands for a column that
# no split has tested: its cover and follows are 1.
cdef struct Edge:
    const Node* node
    Point* points
    Py_ssize_t column
    bint is_latest  # No edge below it on the path has the same column.
    double cover
    double follows[LANES]
    # Of the node's own split:
    Edge* earlier  # The last edge so far on its column, or else the root's.
    const Node* children
    int n_entered
    double shares[2]
    double left[LANES]  # 1 for the rows that it sends left.
    double lean[LANES]


cdef struct Tour:
    Edge* path
    Py_ssize_t n_points
    const double* t
    const double* weights
    const double* x  # Slot s of lane r is at [s * pitch + r].
    Py_ssize_t pitch
    Py_ssize_t n_rows  # The lanes in use.
    bint wants_pairs
    const double* vectors  # NULL in a tree with scalar leaves.
    Py_ssize_t n_outputs
    double* out  # Columns i and j of lane r are at [r * row_step + i * i_step + j * j_step].
    Py_ssize_t row_step, i_step, j_step


@cache
def quadrature(n_points):
    """Gauss-Legendre points strictly between 0 and 1, above their weights."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return np.array([(points + 1) / 2, weights / 2])


@cython.final
cdef class Explainer:
    """Valid trees, prepared for explanation. Any number of threads may share one."""

    cdef readonly object columns  # The columns that the trees use, by slot.
    cdef readonly object means  # By output: the trees' sum when no column is known.
    cdef const double[:, ::1] vectors
    cdef const Node[::1] nodes
    cdef const int32_t[::1] outputs
    cdef CategoryBitsets bitsets
    cdef const int64_t[::1] starts
    cdef const Py_ssize_t[::1] slots  # By node.
    cdef Py_ssize_t[::1] n_points  # By tree.
    cdef const double[:, :, ::1] rules  # `quadrature` for each number of points in use.
    cdef Py_ssize_t max_depth, max_points

    def __cinit__(self, trees, sources, n_outputs):
        self.starts, self.outputs, self.vectors = trees.starts, trees.outputs, trees.vectors
        node_columns = trees.nodes["column"]
        self.columns = np.unique(node_columns[node_columns >= 0])
        self.slots = self.columns.searchsorted(node_columns)
        # A split reads the value in its slot, but its `column` is the input that it counts as.
        nodes = trees.nodes.copy()
        nodes["column"] = np.where(node_columns < 0, -1, sources[node_columns])
        self.nodes, self.bitsets = nodes, CategoryBitsets(trees, np.asarray(self.slots))
        self.n_points = np.empty(len(trees), np.intp)
        self.means = np.zeros(n_outputs)
        for tree in range(len(trees)):
            self.survey(tree, self.means)
        self.max_points = max(self.n_points, default=1)
        rules = np.zeros((self.max_points + 1, 2, self.max_points))
        for n_points in set(self.n_points):
            rules[n_points, :, :n_points] = quadrature(n_points)
        self.rules = rules

    cdef int survey(self, Py_ssize_t tree, double[::1] means) except -1:
        # Records how much room and how many points the tree needs, and adds its mean.
        cdef const Node* nodes = &self.nodes[self.starts[tree]]
        cdef Py_ssize_t i, k, above, child, size = self.starts[tree + 1] - self.starts[tree]
        cdef Py_ssize_t[::1] parent, depth, n_columns
        parent, depth, n_columns = np.zeros((3, size), np.intp)
        cdef double[::1] reach = np.ones(size)
        cdef Py_ssize_t most_columns = 1
        parent[0] = -1
        for i in range(size):
            if nodes[i].column < 0:
                if self.outputs[tree] >= 0:
                    means[self.outputs[tree]] += reach[i] * nodes[i].value
                else:
                    for k in range(means.shape[0]):
                        means[k] += reach[i] * self.vectors[nodes[i].left, k]
                self.max_depth = max(self.max_depth, depth[i])
                most_columns = max(most_columns, n_columns[i])
                continue
            above = parent[i]
            while above >= 0 and nodes[above].column != nodes[i].column:
                above = parent[above]
            for child in range(nodes[i].left, nodes[i].left + 2):
                parent[child], depth[child] = i, depth[i] + 1
                n_columns[child] = n_columns[i] + (above < 0)
                reach[child] = reach[i] * share_of(&nodes[nodes[i].left], child - nodes[i].left)
        self.n_points[tree] = (most_columns + 1) // 2
        return 0

    def add(self, const double[:, ::1] x, double[:, :, :, ::1] out, bint wants_pairs):
        """Add the rows' explanations to ``out``, shaped ``(rows, columns, columns, outputs)``.

        Unless ``wants_pairs``, its third axis has length 1. ``x`` holds ``self.columns``, shaped
        ``(slots, rows)`` and padded to whole blocks.
        """
        cdef Py_ssize_t depth, tree, i, first = 0, n_levels = self.max_depth + 1
        cdef char[::1] edges = np.empty(n_levels * sizeof(Edge), np.byte)
        cdef char[::1] points = np.empty(n_levels * self.max_points * sizeof(Point) + 64, np.byte)
        cdef Point* aligned = <Point*>&points[-<size_t>&points[0] % 64]
        cdef Tour tour
        tour.path, tour.pitch, tour.wants_pairs = <Edge*>&edges[0], x.shape[1], wants_pairs
        tour.n_outputs = out.shape[3]
        tour.j_step = out.shape[3] if wants_pairs else 0
        tour.i_step = out.shape[2] * out.shape[3]
        tour.row_step = out.shape[1] * tour.i_step
        with nogil:
            for depth in range(n_levels):
                tour.path[depth].points = aligned + depth * self.max_points
            start_path(tour.path, self.max_points)
            while first < out.shape[0]:
                tour.x = &x[0, first] if x.shape[0] else NULL
                tour.n_rows = min(<Py_ssize_t>LANES, out.shape[0] - first)
                for tree in range(self.outputs.shape[0]):
                    tour.out = &out[first, 0, 0, max(self.outputs[tree], 0)]
                    tour.vectors = &self.vectors[0, 0] if self.outputs[tree] < 0 else NULL
                    tour.n_points = self.n_points[tree]
                    tour.t = &self.rules[tour.n_points, 0, 0]
                    tour.weights = &self.rules[tour.n_points, 1, 0]
                    # A tour would wait for each node in turn, once a model outgrows the cache.
                    for i in range(self.starts[tree], self.starts[tree + 1]):
                        fetch(&self.nodes[i])
                    self.visit(&tour, &self.nodes[self.starts[tree]])
                first += LANES

    cdef void visit(self, const Tour* tour, const Node* root) noexcept nogil:
        cdef Edge* here = tour.path
        here.node, here.n_entered = root, 0
        while True:
            node = here.node
            if node.column >= 0 and here.n_entered == 0:
                split = node - &self.nodes[0]
                x = tour.x + self.slots[split] * tour.pitch
                route(self.bitsets, &self.nodes[0], split, x, LANES, here.left)
                open_split(tour, here, root + node.left)
            if node.column >= 0 and here.n_entered < 2:
                here.n_entered += 1
                here += enter(tour, here, here.n_entered - 1)
                continue
            if node.column >= 0:
                if tour.vectors == NULL:
                    credit_split(tour, here)
                here.earlier.is_latest = True
            elif tour.vectors != NULL:
                credit_vector(tour, here)
            if here == tour.path:
                return
            here -= 1


cdef inline double share_of(const Node* siblings, Py_ssize_t side) noexcept nogil:
    # Where no training weight arrived, neither side is likelier.
    cdef double both = siblings[0].weight + siblings[1].weight
    return siblings[side].weight / both if both > 0 else 0.5


cdef void start_path(Edge* root, Py_ssize_t n_points) noexcept nogil:
    cdef Py_ssize_t q, lane
    root.cover = 1
    for lane in range(LANES):
        root.follows[lane] = 1
        for q in range(n_points):
            root.points[q].reach[lane] = 1


cdef void open_split(const Tour* tour, Edge* edge, const Node* children) noexcept nogil:
    cdef Edge* earlier = edge
    cdef double[LANES] lean  # Local, so the compiler knows that no store hits its inputs.
    cdef double p_left = share_of(children, 0), p_right = share_of(children, 1)
    cdef Py_ssize_t q, lane
    while earlier != tour.path and earlier.column != edge.node.column:
        earlier -= 1
    earlier.is_latest = False
    for lane in range(LANES):
        lean[lane] = earlier.follows[lane] * (p_right if edge.left[lane] != 0 else -p_left)
    edge.earlier, edge.children, edge.lean = earlier, children, lean
    edge.shares[0], edge.shares[1] = p_left, p_right
    for q in range(tour.n_points):
        inverse = 1 / (tour.t[q] + (1 - tour.t[q]) * earlier.cover)
        edge.points[q].pull = tour.t[q] * inverse
        edge.points[q].weight = tour.weights[q] * earlier.cover * inverse * inverse


cdef bint enter(const Tour* tour, Edge* parent, int side) noexcept nogil:
    # Extends the path to that side, unless it is a scalar leaf. Returns whether it did.
    cdef Edge* edge = parent + 1
    cdef const Node* node = parent.children + side
    cdef double[LANES] follows, lean = parent.lean
    cdef double value = node.value, share = parent.shares[side]
    cdef Py_ssize_t q, lane
    if node.column < 0 and tour.vectors == NULL:
        for lane in range(LANES):
            parent.points[0].means[side][lane] = value
        return False
    edge.node, edge.column, edge.n_entered, edge.is_latest = node, parent.node.column, 0, True
    for lane in range(LANES):
        follows[lane] = parent.earlier.follows[lane] * (parent.left[lane] != side)
    edge.follows, edge.cover = follows, parent.earlier.cover * share
    for q in range(tour.n_points):
        above, reach = parent.points[q].reach, edge.points[q].reach
        pull = (1 - 2 * side) * parent.points[q].pull
        for lane in range(LANES):
            reach[lane] = above[lane] * (share + lean[lane] * pull)
    for q in range(tour.n_points if tour.wants_pairs or tour.vectors != NULL else 0):
        # Each divisor is at least t or 1 - t, even where the cover is 0.
        t, slope = tour.t[q], edge.points[q].slope
        slope_on, slope_off = (1 - edge.cover) / (t + (1 - t) * edge.cover), -1 / (1 - t)
        for lane in range(LANES):
            slope[lane] = slope_on if follows[lane] != 0 else slope_off
    return True


cdef void credit_split(const Tour* tour, Edge* edge) noexcept nogil:
    # Requires the means of both sides, and hands their own mean to the parent.
    cdef double[LANES] credit, lean = edge.lean
    cdef double p_left = edge.shares[0], p_right = edge.shares[1]
    cdef Py_ssize_t q, lane
    cdef double* left
    cdef double* right
    cdef double* mean
    cdef Edge* parent = edge + 1 if edge == tour.path else edge - 1  # The root's goes unread.
    cdef int side = edge != tour.path and parent.n_entered == 2
    for lane in range(LANES):
        credit[lane] = 0
    for q in range(tour.n_points):
        point, mean = &edge.points[q], &parent.points[q].means[side][0]
        left = &edge.points[q * (edge.children[0].column >= 0)].means[0][0]
        right = &edge.points[q * (edge.children[1].column >= 0)].means[1][0]
        weigh(point.reach, left, right, lean, point.weight, point.pull, p_left, p_right,
              point.term, credit, mean)
    deposit(tour, edge, edge.node.column, edge.node.column, credit, 1)
    if tour.wants_pairs:
        credit_pairs(tour, edge, edge, edge.node.column)


cdef inline void weigh(OwnDoubles reach, OwnDoubles left, OwnDoubles right, OwnDoubles lean,
                       double weight, double pull, double p_left, double p_right, OwnDoubles term,
                       OwnDoubles credit, OwnDoubles mean) noexcept nogil:
    cdef Py_ssize_t lane
    for lane in range(LANES):
        gap = lean[lane] * (left[lane] - right[lane])
        term[lane] = weight * reach[lane] * gap
        credit[lane] += term[lane]
        mean[lane] = p_left * left[lane] + p_right * right[lane] + pull * gap


cdef void credit_vector(const Tour* tour, Edge* leaf) noexcept nogil:
    # Credits each column on the path to `leaf`.
    cdef double[LANES] credit
    cdef Py_ssize_t depth, q, lane
    for depth in range(1, leaf - tour.path + 1):
        edge = &tour.path[depth]
        if not edge.is_latest:
            continue
        for lane in range(LANES):
            credit[lane] = 0
        for q in range(tour.n_points):
            point, weight, reach = &edge.points[q], tour.weights[q], leaf.points[q].reach
            for lane in range(LANES):
                point.term[lane] = weight * reach[lane] * point.slope[lane]
                credit[lane] += point.term[lane]
        deposit(tour, leaf, edge.column, edge.column, credit, 1)
        if tour.wants_pairs:
            credit_pairs(tour, leaf, edge, edge.column)


cdef void credit_pairs(const Tour* tour, const Edge* last, const Edge* edge,
                       Py_ssize_t column) noexcept nogil:
    # Pairs the terms at `edge`, which are due to `column`, with the other columns down to there.
    # Moves half of each interaction from the two diagonal cells to the two cells of the pair.
    cdef double[LANES] credit
    cdef Py_ssize_t depth, q, lane
    for depth in range(1, edge - tour.path + 1):
        other = &tour.path[depth]
        if not other.is_latest or other.column == column:
            continue
        for lane in range(LANES):
            credit[lane] = 0
        for q in range(tour.n_points):
            for lane in range(LANES):
                credit[lane] += edge.points[q].term[lane] * other.points[q].slope[lane]
        deposit(tour, last, column, other.column, credit, 0.5)
        deposit(tour, last, other.column, column, credit, 0.5)
        deposit(tour, last, column, column, credit, -0.5)
        deposit(tour, last, other.column, other.column, credit, -0.5)


cdef inline void deposit(const Tour* tour, const Edge* last, Py_ssize_t i, Py_ssize_t j,
                         const double* credit, double scale) noexcept nogil:
    # In a tree with vector leaves, requires the path's `last` edge to lead to a leaf.
    cdef double* cell = tour.out + i * tour.i_step + j * tour.j_step
    cdef Py_ssize_t lane, k
    if tour.vectors == NULL:
        for lane in range(tour.n_rows):
            cell[lane * tour.row_step] += scale * credit[lane]
        return
    vector = tour.vectors + last.node.left * tour.n_outputs
    for lane in range(tour.n_rows):
        share = scale * credit[lane]
        for k in range(tour.n_outputs):
            cell[lane * tour.row_step + k] += share * vector[k]
