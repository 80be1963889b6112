"""Exact interventional TreeSHAP: an unknown column takes its value from a background row.

A row *fails* a column at a node if some split on that column, on the way there, sends it the other
way. Take a leaf, a row that fails ``r`` columns there, and a background row that fails ``b``. If
they fail the same column, no mixture of the two reaches the leaf. Otherwise a mixture does exactly
when the ``b`` columns are known and the ``r`` are not, so the leaf's value is credited

    to each of the b columns, times  (b - 1)! r! / (b + r)!
    to each of the r columns, times  -b! (r - 1)! / (b + r)!

Rows that have failed at the same edges form a *group*, and so do background rows. A depth-first
tour refines the groups edge by edge, and keeps the *matches*: the pairs of a group of each kind
with no failed column in common. So the work for a pair of rows is done once for a pair of groups.

A group's matches come in an order that depends only on the background, so no row affects another.
"""

cimport cython
from libc.stdint cimport int16_t, int32_t, int64_t
from libc.string cimport memset

from gbdt.inference.bitsets cimport CategoryBitsets
from gbdt.nodes cimport Node
from gbdt.explain.routing cimport route

import numpy as np

cdef enum:
    MOST_ROWS = 1024  # Of either kind, in one tour.
    MOST_MATCHES = 1 << 25  # On a whole path, which bounds the scratch space.


cdef struct Group:
    Group* last_failure  # This group or the ancestor that failed a new column last; or NULL.
    Group* failure_before  # The parent's `last_failure`.
    int32_t place  # Of its edge's column.
    int32_t n_failed, size
    int16_t[2] children  # At the edge below: the rows that fail nothing new, and the rest; or -1.
    bint fails  # Its edge's column, here or above.
    bint is_matched


cdef struct Member:
    int16_t row, group


cdef struct Match:
    int16_t rows, background


# The rows of one kind at a node. Those whose group had no match at the parent are left out.
cdef struct Side:
    Py_ssize_t n_members, n_groups
    Member[MOST_ROWS] members
    Group[MOST_ROWS] groups
    char[MOST_ROWS] fails  # By row: as `Group.fails`. At the root, all 0.
    double[MOST_ROWS] left  # By row: 1 if the node's own split sends it left.


# A node on the current path, and the edge that leads to it.
cdef struct Edge:
    const Node* node
    int n_entered  # Of the node's children.
    int32_t column, place  # A column's place counts the distinct columns before it on the path.
    int32_t n_places
    Side rows, background
    Match* matches  # They follow the parent's.
    Py_ssize_t n_matches


cdef struct Tour:
    Edge* path
    const double* x  # Slot s of row r is at [s * pitch + r].
    const double* background
    Py_ssize_t pitch, n_rows, n_background
    int32_t* columns  # By place.
    double* credits  # By group and place.
    double* out  # Column j of row r is at [r * row_step + j * n_outputs].
    Py_ssize_t row_step, n_outputs
    bint has_vectors


def shapley_weights(size):
    """``i! j! / (i + j + 1)!`` for ``i`` and ``j`` below ``size``."""
    i, j = np.ogrid[:size, :size]
    return np.cumprod(np.maximum(j, 1) / (i + j + 1), axis=1)


@cython.final
cdef class BackgroundExplainer:
    """Valid trees and a background, shaped ``(slots, rows)``. Threads may share one."""

    cdef readonly object columns  # The columns that the trees use, by slot.
    cdef readonly Py_ssize_t chunk_rows  # The most that `add` takes.
    cdef const double[:, ::1] vectors, background, weights
    cdef const Node[::1] nodes
    cdef const int32_t[::1] outputs, sources
    cdef const int64_t[::1] starts
    cdef const Py_ssize_t[::1] slots  # By node.
    cdef CategoryBitsets bitsets
    cdef Py_ssize_t n_levels

    def __cinit__(self, trees, sources, depth, columns, background):
        self.nodes, self.starts, self.outputs = trees.nodes, trees.starts, trees.outputs
        self.vectors, self.sources, self.background = trees.vectors, sources, background
        self.columns, self.slots = columns, columns.searchsorted(trees.nodes["column"])
        self.bitsets = CategoryBitsets(trees, np.asarray(self.slots))
        self.weights = shapley_weights(min(depth, len(columns)) + 1) / background.shape[1]
        self.n_levels = depth + 1
        matches_per_row = self.n_levels * min(MOST_ROWS, background.shape[1])
        self.chunk_rows = np.clip(MOST_MATCHES // matches_per_row, 1, MOST_ROWS)

    def add(self, const double[:, ::1] x, double[:, :, :, ::1] out):
        """As `Explainer.add`, but without interactions."""
        cdef Py_ssize_t tree, first = 0, n_background = self.background.shape[1]
        cdef Py_ssize_t most_matches = out.shape[0] * min(<Py_ssize_t>MOST_ROWS, n_background)
        cdef char[::1] edges = np.empty(self.n_levels * sizeof(Edge), np.byte)
        cdef char[::1] matches = np.empty(self.n_levels * most_matches * sizeof(Match), np.byte)
        cdef int32_t[::1] columns = np.empty(self.weights.shape[0], np.int32)
        cdef double[::1] credits = np.empty(out.shape[0] * self.weights.shape[0])
        cdef Tour tour
        if x.shape[0] == 0:  # No tree has a split.
            return
        tour.path, tour.columns, tour.credits = <Edge*>&edges[0], &columns[0], &credits[0]
        tour.x, tour.pitch, tour.n_rows = &x[0, 0], x.shape[1], out.shape[0]
        tour.n_outputs, tour.row_step = out.shape[3], out.shape[1] * out.shape[3]
        with nogil:
            tour.path.matches, tour.path.n_matches, tour.path.n_places = <Match*>&matches[0], 1, 0
            tour.path.matches[0] = Match(0, 0)
            start_side(&tour.path.rows, tour.n_rows)
            while first < n_background:
                tour.background = &self.background[0, first]
                tour.n_background = min(<Py_ssize_t>MOST_ROWS, n_background - first)
                start_side(&tour.path.background, tour.n_background)
                for tree in range(self.outputs.shape[0]):
                    tour.out = &out[0, 0, 0, max(self.outputs[tree], 0)]
                    tour.has_vectors = self.outputs[tree] < 0
                    self.visit(&tour, &self.nodes[self.starts[tree]])
                first += MOST_ROWS

    cdef void visit(self, const Tour* tour, const Node* root) noexcept nogil:
        cdef Edge* here = tour.path
        here.node, here.n_entered = root, 0
        while True:
            node = here.node
            if node.column >= 0 and here.n_entered < 2 and here.n_matches:
                if here.n_entered == 0:
                    self.route_both(tour, here)
                here[1].node, here[1].column = root + node.left, self.sources[node.column]
                enter(tour, here + 1, here.n_entered)
                here.n_entered += 1
                here += 1
            elif here == tour.path:
                return
            else:
                if node.column < 0:
                    credit(tour, here, &self.weights[0, 0], self.weights.shape[1])
                    deposit(tour, here,
                            &self.vectors[node.left, 0] if tour.has_vectors else &node.value)
                here -= 1

    cdef void route_both(self, const Tour* tour, Edge* edge) noexcept nogil:
        cdef const Node* nodes = &self.nodes[0]
        cdef Py_ssize_t split = edge.node - nodes, slot = self.slots[split]
        route(self.bitsets, nodes, split, tour.x + slot * tour.pitch, tour.n_rows, edge.rows.left)
        route(self.bitsets, nodes, split, tour.background + slot * self.background.shape[1],
              tour.n_background, edge.background.left)


cdef void start_side(Side* side, Py_ssize_t n_rows) noexcept nogil:
    cdef Py_ssize_t row
    side.n_members, side.n_groups = n_rows, 1
    memset(side.groups, 0, sizeof(Group))
    side.groups[0].is_matched = True
    for row in range(n_rows):
        side.members[row], side.fails[row] = Member(row, 0), False


cdef void enter(const Tour* tour, Edge* edge, int child) noexcept nogil:
    # Extends the path to `edge`. Requires its column, and the first sibling as its node.
    cdef Edge* parent = edge - 1
    cdef Edge* earlier = parent
    edge.node, edge.n_entered = edge.node + child, 0
    while earlier != tour.path and earlier.column != edge.column:
        earlier -= 1
    edge.place = parent.n_places if earlier == tour.path else earlier.place
    edge.n_places = parent.n_places + (earlier == tour.path)
    tour.columns[edge.place] = edge.column
    refine(&parent.rows, &edge.rows, earlier.rows.fails, child, edge.place)
    refine(&parent.background, &edge.background, earlier.background.fails, child, edge.place)
    match_groups(parent, edge)


cdef void refine(Side* parent, Side* side, const char* failed, int child,
                 int32_t place) noexcept nogil:
    # Divides each matched group by whether the edge is the first on its column that a row fails.
    cdef Py_ssize_t i, n_members = 0
    cdef int is_new
    cdef Group* group
    for group in parent.groups[:parent.n_groups]:
        group.children[0] = group.children[1] = -1
    side.n_groups = 0
    for i in range(parent.n_members):
        row, above = parent.members[i].row, &parent.groups[parent.members[i].group]
        if not above.is_matched:
            continue
        is_new = (parent.left[row] == child) & (failed[row] == 0)
        side.fails[row] = is_new | failed[row]
        if above.children[is_new] < 0:
            above.children[is_new], group = side.n_groups, &side.groups[side.n_groups]
            side.n_groups += 1
            group.failure_before = above.last_failure
            group.last_failure = group if is_new else above.last_failure
            group.place, group.n_failed, group.size = place, above.n_failed + is_new, 0
            group.fails, group.is_matched = side.fails[row], False
        side.groups[above.children[is_new]].size += 1
        side.members[n_members] = Member(row, above.children[is_new])
        n_members += 1
    side.n_members = n_members


cdef void match_groups(const Edge* parent, Edge* edge) noexcept nogil:
    cdef Py_ssize_t m, i, j, n_matches = 0
    cdef int16_t ours, theirs
    edge.matches = parent.matches + parent.n_matches
    for m in range(parent.n_matches):
        for i in range(2):
            ours = parent.rows.groups[parent.matches[m].rows].children[i]
            if ours < 0:
                continue
            group = &edge.rows.groups[ours]
            for j in range(2):
                theirs = parent.background.groups[parent.matches[m].background].children[j]
                if theirs >= 0 and not (group.fails & edge.background.groups[theirs].fails):
                    group.is_matched = edge.background.groups[theirs].is_matched = True
                    edge.matches[n_matches] = Match(ours, theirs)
                    n_matches += 1
    edge.n_matches = n_matches


cdef void credit(const Tour* tour, const Edge* leaf, const double* weights,
                 Py_ssize_t width) noexcept nogil:
    # Finds the multiple of the leaf's value that each group is due in each column of the path.
    cdef double[MOST_ROWS] debits  # By group: the same in all the columns that it fails.
    cdef Py_ssize_t i, r, b, ours
    cdef const Group* theirs
    cdef const Group* failure
    cdef double share
    memset(tour.credits, 0, leaf.rows.n_groups * leaf.n_places * sizeof(double))
    memset(debits, 0, leaf.rows.n_groups * sizeof(double))
    for i in range(leaf.n_matches):
        ours, theirs = leaf.matches[i].rows, &leaf.background.groups[leaf.matches[i].background]
        r, b, failure = leaf.rows.groups[ours].n_failed, theirs.n_failed, theirs.last_failure
        if r:
            debits[ours] += theirs.size * weights[b * width + r - 1]
        share = theirs.size * weights[(b - 1) * width + r] if b else 0.0
        while failure != NULL:
            tour.credits[ours * leaf.n_places + failure.place] += share
            failure = failure.failure_before
    for i in range(leaf.rows.n_groups):
        failure = leaf.rows.groups[i].last_failure
        while failure != NULL:
            tour.credits[i * leaf.n_places + failure.place] = -debits[i]
            failure = failure.failure_before


cdef void deposit(const Tour* tour, const Edge* leaf, const double* values) noexcept nogil:
    cdef Py_ssize_t i, place, k
    cdef double value = values[0]
    for i in range(leaf.rows.n_members):
        out = tour.out + leaf.rows.members[i].row * tour.row_step
        credits = tour.credits + leaf.rows.members[i].group * leaf.n_places
        if not tour.has_vectors:
            for place in range(leaf.n_places):
                out[tour.columns[place] * tour.n_outputs] += credits[place] * value
            continue
        for place in range(leaf.n_places):
            for k in range(tour.n_outputs):
                out[tour.columns[place] * tour.n_outputs + k] += credits[place] * values[k]
