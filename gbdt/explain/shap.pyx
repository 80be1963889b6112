"""Exact path-dependent TreeSHAP, by quadrature, for many rows at once.

Take a leaf, and a column on its path. Let ``cover`` be the share of the training weight that the
path's splits on that column let through, and ``follows`` be 1 if they let the row through, else 0.
If each column is known with probability ``t``, the row reaches the leaf with probability

    reach(t) = the product over those columns of  t * follows + (1 - t) * cover.

Let ``slope(t)`` be ``follows - cover`` divided by that column's factor. The leaf adds to the
column's Shapley value the integral of ``value * reach * slope`` from 0 to 1, and to a pair's
interaction the same with both slopes. The integrands are polynomials of a degree below the number
of distinct columns on the path, so Gauss-Legendre quadrature with half as many points is exact.

A column's slope at a leaf is the sum of its changes along the path. So one depth-first tour is
enough: each edge credits its own change of slope, times the total of ``value * reach`` below it.
Every reach is a probability, which keeps rounding errors small at any depth.

With vector leaves those totals would be vectors. So there each leaf takes its own integrals, which
all outputs share, and credits them times its vector.

An input column and those derived from it are known or unknown together, so they count as one.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t

from gbdt.inference.bitsets cimport CategoryBitsets
from gbdt.nodes cimport Node
from gbdt.explain.routing cimport route

from functools import cache

import numpy as np

cdef enum:
    LANES = 32  # Rows that tour a tree together. No lane affects another.

BLOCK_ROWS = LANES


# A node's quantities at one quadrature point.
cdef struct Point:
    double reach[LANES]
    double slope[LANES]
    double total[LANES]  # Of value * reach, over the leaves below that the tour has visited.


# A node on the current path, and the edge that leads to it. The root's stands for a column that
# no split has tested: its cover and follows are 1, and its slope is 0.
cdef struct Edge:
    const Node* node
    Point* points
    Edge* earlier  # The last edge above on the same column, or else the root's.
    Py_ssize_t column
    int n_entered  # Of the node's children.
    bint is_latest  # No edge below it on the path has the same column.
    double cover
    double follows[LANES]
    double credit[LANES]  # What the first sibling's column is due.
    double left[LANES]  # 1 for the rows that the node's own split sends left.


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
        cdef Py_ssize_t depth, tree, first = 0, n_levels = self.max_depth + 1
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
                    self.visit(&tour, &self.nodes[self.starts[tree]])
                first += LANES

    cdef void visit(self, const Tour* tour, const Node* root) noexcept nogil:
        cdef Edge* here = tour.path
        here.node, here.n_entered = root, 0
        while True:
            node = here.node
            if node.column >= 0 and here.n_entered < 2:
                if here.n_entered == 0:
                    split = node - &self.nodes[0]
                    x = tour.x + self.slots[split] * tour.pitch
                    route(self.bitsets, &self.nodes[0], split, x, LANES, here.left)
                enter(tour, here + 1, root + node.left, here.n_entered)
                here.n_entered += 1
                here += 1
            elif here == tour.path:
                return
            else:
                if tour.vectors == NULL:
                    leave(tour, here)
                elif node.column < 0:
                    credit_vector(tour, here)
                here.earlier.is_latest = True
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
            root.points[q].slope[lane] = root.points[q].total[lane] = 0


cdef void enter(const Tour* tour, Edge* edge, const Node* siblings, int side) noexcept nogil:
    # Extends the path to `edge`. Its column's factor replaces the earlier edge's in `reach`.
    cdef Edge* parent = edge - 1
    cdef Edge* earlier = parent
    cdef double[LANES] follows, followed  # Local, so the compiler knows that no store hits them.
    cdef double t, share = share_of(siblings, side)
    cdef double value = siblings[side].value if siblings[side].column < 0 else 0
    cdef Py_ssize_t q, lane
    edge.node, edge.column, edge.n_entered = &siblings[side], parent.node.column, 0
    while earlier != tour.path and earlier.column != edge.column:
        earlier -= 1
    edge.earlier, edge.cover = earlier, earlier.cover * share
    edge.is_latest, earlier.is_latest = True, False
    for lane in range(LANES):
        followed[lane] = earlier.follows[lane]
        follows[lane] = followed[lane] if parent.left[lane] != side else 0
    edge.follows = follows

    for q in range(tour.n_points):
        # Each divisor is at least t or 1 - t, even where the cover is 0.
        t, point, above = tour.t[q], &edge.points[q], parent.points[q].reach
        unknown = (1 - t) * edge.cover
        undo = 1 / (t + (1 - t) * earlier.cover)
        staying, straying = (t + unknown) * undo, unknown * undo
        slope_on, slope_off = (1 - edge.cover) / (t + unknown), -1 / (1 - t)
        for lane in range(LANES):
            change = staying if follows[lane] != 0 else straying
            reach = above[lane] * (change if followed[lane] != 0 else share)
            point.reach[lane], point.total[lane] = reach, value * reach
            point.slope[lane] = slope_on if follows[lane] != 0 else slope_off


cdef void leave(const Tour* tour, Edge* edge) noexcept nogil:
    # Requires the edge's total to be complete. Hands it to the parent, then overwrites it with
    # the terms of the integral that the edge's column is due.
    # Siblings share their column and their `Edge`, so the second deposits for both.
    cdef double[LANES] credit
    cdef Py_ssize_t q, lane
    cdef bint is_second = (edge - 1).n_entered == 2
    for lane in range(LANES):
        credit[lane] = edge.credit[lane] if is_second else 0
    for q in range(tour.n_points):
        point, weight = &edge.points[q], tour.weights[q]
        above, slope_before = (edge - 1).points[q].total, edge.earlier.points[q].slope
        for lane in range(LANES):
            total = point.total[lane]
            term = weight * total * (point.slope[lane] - slope_before[lane])
            above[lane] += total
            point.total[lane] = term
            credit[lane] += term
    if is_second:
        deposit(tour, edge, edge.column, edge.column, credit, 1)
    else:
        edge.credit = credit
    if tour.wants_pairs:
        credit_pairs(tour, edge, edge)


cdef void credit_vector(const Tour* tour, Edge* leaf) noexcept nogil:
    # Credits each column on the path to `leaf`. Its edge's total gets the terms of its integral.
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
                point.total[lane] = weight * reach[lane] * point.slope[lane]
                credit[lane] += point.total[lane]
        deposit(tour, leaf, edge.column, edge.column, credit, 1)
        if tour.wants_pairs:
            credit_pairs(tour, leaf, edge)


cdef void credit_pairs(const Tour* tour, const Edge* last, const Edge* edge) noexcept nogil:
    # Moves half of each interaction from the two diagonal cells to the two cells of the pair.
    cdef double[LANES] credit
    cdef Py_ssize_t depth, q, lane
    for depth in range(1, edge - tour.path):
        other = &tour.path[depth]
        if not other.is_latest:
            continue
        for lane in range(LANES):
            credit[lane] = 0
        for q in range(tour.n_points):
            for lane in range(LANES):
                credit[lane] += edge.points[q].total[lane] * other.points[q].slope[lane]
        deposit(tour, last, edge.column, other.column, credit, 0.5)
        deposit(tour, last, other.column, edge.column, credit, 0.5)
        deposit(tour, last, edge.column, edge.column, credit, -0.5)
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
