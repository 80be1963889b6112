"""Grow one regression tree on gradients, best leaf first."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int8_t, uint8_t, uint64_t
from libc.string cimport memset

from gbdt._splitter cimport Leaf, Splitter
from gbdt.binning.layout cimport Layout
from gbdt.learner.cells cimport Cell, Pair, minus
from gbdt.learner.column_draw cimport draw_columns
from gbdt.learner.grown_tree cimport GrownNode, export_nodes, order_values
from gbdt.learner.histogram cimport Histograms
from gbdt.learner.leaves cimport Leaves, count_outputs
from gbdt.learner.partition cimport Route
from gbdt.learner.split.cuts cimport Cut
from gbdt.learner.split.gain cimport LeafFit, Rules, fit_leaf, split_gain
from gbdt.nodes cimport Node
from gbdt.runtime.arena cimport Arena
from gbdt.runtime.buffers cimport address_of, doubles, writable_doubles
from gbdt.runtime.context cimport Context
from gbdt.runtime.sorting cimport scramble
from gbdt.runtime.thread_pool cimport cede_gil, claim_gil

import numpy as np

cdef enum:
    WORK_BETWEEN_SIGNALS = 1 << 24
    MOST_COMPARED = 64  # Waiting leaves, of which one must give up its histogram.

# Guards against categories that fit noise, chosen on the benchmark's tables.
cdef double LEVEL_PRIOR_ROWS = 10, LUCK_PER_LEVEL = 1.5


@cython.final
cdef class Grower:
    """Grows trees on one table, one after another. `spec` is a `TreeSpec`."""

    cdef readonly Leaves leaves
    cdef public object values  # Of the leaves, by number.
    cdef public double significance  # In multiples of what a random split gains.
    cdef Rules given_rules
    cdef Arena arena
    cdef Layout layout
    cdef Splitter splitter
    cdef Pair scale
    cdef Py_ssize_t max_leaves, max_depth, n_columns, n_rows  # All rows, wherever held.
    cdef bint depth_first, is_monotone, steps_by_newton, has_categories
    cdef bint insists  # Draws more columns for a leaf that the first ones cannot split.
    cdef Context context  # Unless it is alone, no shortcut may depend on the rows held here.
    cdef Leaf* open_leaves  # By number.
    cdef GrownNode* grown
    cdef Py_ssize_t n_leaves
    cdef Leaf** queue  # A binary heap of the leaves that may be split.
    cdef Py_ssize_t n_queued
    cdef Cell** spare_histograms
    cdef Py_ssize_t n_spare, n_unallocated
    cdef const int8_t[::1] directions
    cdef const uint8_t[:, ::1] groups  # Interaction groups by position in the table.
    cdef double max_features, max_step, significant_gain
    cdef Py_ssize_t free_leaves  # A tree may have these, however little they gain.
    cdef uint64_t seed
    cdef uint8_t* allowed
    cdef Py_ssize_t* candidates

    def __init__(self, Layout layout, spec, Context context):
        cdef Py_ssize_t n_rows = layout.rows.total
        self.layout, self.context, self.arena = layout, context, Arena()
        self.given_rules = Rules(
            spec.l1, spec.l2, spec.min_rows, spec.min_hess, spec.min_gain, spec.min_level_rows,
            LEVEL_PRIOR_ROWS, LUCK_PER_LEVEL,
        )
        self.n_rows, self.n_columns = n_rows, layout.n_columns
        self.max_depth = min(spec.max_depth or n_rows, n_rows)
        most_leaves = max(1, min(n_rows // spec.min_rows, 2 ** min(spec.max_depth or 32, 32)))
        self.max_leaves = min(spec.max_leaves or most_leaves, most_leaves)
        self.max_features, self.significance = spec.max_features, spec.significance
        self.max_step, self.insists = spec.max_step, spec.insists
        self.free_leaves, self.steps_by_newton = spec.free_leaves, spec.steps_by_newton
        # With room for every leaf, order cannot matter, and this one needs the fewest histograms.
        self.depth_first = self.max_leaves == most_leaves and not self.significance
        self.leaves = Leaves(layout.n_rows, None, context, self.max_leaves)
        self.has_categories = any([layout.columns[j].is_categorical for j in range(self.n_columns)])
        if spec.rounding_seed is not None:
            self.leaves.gradients.allow_low_precision(layout.rows.bytes(spec.rounding_seed))
        histograms = Histograms(layout, self.leaves.partition, self.leaves.gradients)
        self.splitter = Splitter(histograms, spec.directions)
        self.splitter.is_random, self.splitter.is_coarse = spec.is_random, spec.is_coarse
        self.directions, self.groups = spec.directions, spec.groups
        self.is_monotone = spec.directions.any()
        self.allowed = <uint8_t*>self.arena.take(2, self.n_columns)
        self.candidates = <Py_ssize_t*>self.arena.take(self.n_columns, sizeof(Py_ssize_t))
        self.open_leaves = <Leaf*>self.arena.take(self.max_leaves, sizeof(Leaf))
        self.grown = <GrownNode*>self.arena.take(2 * self.max_leaves, sizeof(GrownNode))
        self.queue = <Leaf**>self.arena.take(self.max_leaves, sizeof(Leaf*))
        n_affordable = spec.histogram_bytes // (layout.histogram_size * sizeof(Cell) + 1)
        # Once half the leaves wait, the last of them is past the splits that are left.
        self.n_unallocated = max(4, min(self.max_leaves // 2 + 2, n_affordable))
        self.spare_histograms = <Cell**>self.arena.take(self.n_unallocated, sizeof(Cell*))

    def grow(self, grad, hess, weight, uint64_t seed, bint is_mask=False):
        """Grow a tree, whose `values` are Newton steps. None stands for all ones.

        Rows of weight 0 take no part. `is_mask` promises that all others have weight 1.
        `leaves` describes this tree until the next one.
        """
        cdef const double* grad_data = doubles(grad, self.layout.n_rows)
        cdef const double* hess_data = doubles(hess, self.layout.n_rows)
        self.leaves.set_weight(weight, is_mask)
        cdef const double* weight_data = self.leaves.weight_data
        self.seed = self.splitter.seed = scramble(seed)
        self.splitter.tree_arena.clear()
        with nogil:
            cede_gil()
            self.leaves.partition.reset(weight_data)
            if self.leaves.gradients.may_be_low:
                self.leaves.gradients.load_low(grad_data, hess_data, weight_data, self.seed >> 56)
            else:
                self.leaves.gradients.load(grad_data, hess_data, weight_data)
            self.scale = self.leaves.gradients.scale
            self.splitter.histograms.start_tree()
            self.grow_tree()
            claim_gil()
        self.leaves.n_leaves = self.n_leaves
        self.values = np.empty(self.n_leaves)
        cdef double* out = writable_doubles(self.values, self.n_leaves)
        for leaf in range(self.n_leaves):
            out[leaf] = self.open_leaves[leaf].fit.value * self.scale.hess / self.scale.grad

    @property
    def was_rounded(self):
        """Whether the last tree was grown at low precision, so that its `values` are rough."""
        return self.leaves.gradients.is_low

    def newton_steps(self, row_grad, row_hess, weight):
        """Each leaf's step, from its rows' true derivatives. None stands for all ones.

        If the derivatives have a first axis of outputs, so have the steps.
        """
        cdef Py_ssize_t i, n_rows = self.layout.n_rows, n_outputs = count_outputs(row_grad)
        cdef const double[::1] grad, hess
        grad, hess = self.leaves.sum_pairs(
            doubles(row_grad, n_outputs * n_rows), doubles(row_hess, n_outputs * n_rows),
            doubles(weight, n_rows), n_outputs,
        ).reshape(2, -1)
        steps = np.empty((n_outputs, self.n_leaves))
        cdef double* out = writable_doubles(steps, len(grad))
        cdef double limit = self.max_step
        for i in range(len(grad)):
            out[i] = fit_leaf(&self.given_rules, Cell(grad[i], hess[i], 0, 0), -limit, limit).value
        return steps if row_grad.ndim == 2 else steps[0]

    def set_values(self, values):
        """Replace the leaves' values, pulled together where a monotone constraint needs it."""
        self.values = np.array(values, np.float64).reshape(self.n_leaves)
        if self.is_monotone:
            order_values(
                self.grown, 2 * self.n_leaves - 1, self.directions, self.leaves.total_weight(),
                self.values,
            )

    cdef int fit_root(self, LeafFit* fit) except -1 nogil:
        # Also restates the rules in the units of this tree's grid.
        cdef double grad = self.scale.grad, hess = self.scale.hess, chance_gain = 0
        cdef Cell total = self.leaves.gradients.total
        cdef Rules given = self.given_rules
        total.count = self.leaves.partition.count(0)
        self.context.add_up(&total.count, 1)
        if self.has_categories or self.significance:
            chance_gain = self.leaves.gradients.chance_gain(self.layout.rows, self.n_rows)
        self.significant_gain = self.significance * chance_gain
        self.splitter.rules = Rules(
            min(given.l1 * grad, 1e100), min(given.l2 * hess, 1e100), given.min_rows,
            given.min_hess * hess, given.min_gain * grad / hess * grad, given.min_level_rows,
            given.level_smoothing * total.hess / max(total.count, 1),
            given.luck_per_level * chance_gain,
        )
        cdef double max_step = self.max_step * grad / hess if self.steps_by_newton else INFINITY
        fit[0] = fit_leaf(&self.splitter.rules, total, -max_step, max_step)
        return 0

    cdef int grow_tree(self) except -1 nogil:
        cdef Leaf* leaf = &self.open_leaves[0]
        cdef double work = 0
        cdef LeafFit fit
        self.fit_root(&fit)
        self.n_leaves, self.n_queued = 1, 0
        self.splitter.floor = 0
        self.open(0, 0, -1, 0, fit)
        if self.can_split(leaf):
            self.search(leaf, True, NULL)
        while self.n_queued:
            leaf = self.pop()
            if self.n_leaves == self.max_leaves or (
                self.n_leaves >= self.free_leaves and leaf.ceiling < self.significant_gain
            ):
                self.release_histogram(leaf)
            elif leaf.n_suspects:
                self.splitter.settle(leaf)
                self.push(leaf)
            else:
                work += leaf.fit.total.count * self.layout.cells_per_row + self.layout.n_cells
                work += self.layout.n_sparse_entries
                self.split(leaf)
            if work > WORK_BETWEEN_SIGNALS:
                work = 0
                self.context.threads.check_interrupt()
        return 0

    cdef Leaf* open(self, int number, int node, int parent, int depth, LeafFit fit) noexcept nogil:
        cdef Leaf* leaf = &self.open_leaves[number]
        leaf.number, leaf.node, leaf.depth, leaf.fit = number, node, depth, fit
        leaf.histogram = NULL
        self.grown[node].parent, self.grown[node].leaf = parent, number
        self.grown[node].left = 0
        return leaf

    cdef inline bint can_split(self, const Leaf* leaf) noexcept nogil:
        return (
            self.n_leaves < self.max_leaves and leaf.depth < self.max_depth and self.n_columns
            and leaf.fit.total.count >= 2 * self.splitter.rules.min_rows
            and leaf.fit.total.hess + self.splitter.rules.l2 > 0
            and not (
                self.depth_first and self.context.is_alone and self.leaves.is_uniform(leaf.number)
            )
        )

    cdef inline bint has_few_rows(self, const Leaf* leaf) noexcept nogil:
        # Then taking the columns one by one is quicker than passing over a whole histogram.
        # That finds the same cut only if the search tries them all.
        cdef bint tries_all = not (self.splitter.is_random or self.splitter.is_coarse)
        return self.context.is_alone and tries_all and (
            self.splitter.small_leaves.cost(leaf.fit.total.count, self.max_features)
            * self.splitter.threads.size < self.layout.n_cells
        )

    cdef int split(self, Leaf* leaf) except -1 nogil:
        # The larger child takes over the leaf's number, and its histogram by subtraction.
        cdef Leaf parent = leaf[0]
        cdef Cut* cut = &parent.cut
        cdef LeafFit[2] fits
        cdef int left_node = 2 * self.n_leaves - 1
        cdef int small_side = 2 * cut.left.count > parent.fit.total.count
        if cut.column.is_categorical:
            cut.threshold = cut.bin = 0
            cut.gain = split_gain(&self.splitter.rules, &parent.fit, cut.left, 0)  # Undiscounted.
        else:
            cut.threshold = self.splitter.scanner.place_threshold(cut, parent.number)
        self.grown[parent.node].cut, self.grown[parent.node].left = cut[0], left_node
        self.leaves.partition.split(
            parent.number, parent.fit.total.count,
            Route(cut.column, cut.missing_left, cut.bin, cut.threshold, cut.levels, cut.n_levels),
            self.n_leaves, small_side == 0,
        )
        self.fit_children(&parent, fits)
        cdef Leaf* small = self.open(
            self.n_leaves, left_node + small_side, parent.node, parent.depth + 1, fits[small_side]
        )
        cdef Leaf* large = self.open(
            parent.number, left_node + 1 - small_side, parent.node, parent.depth + 1,
            fits[1 - small_side],
        )
        large.histogram = parent.histogram
        self.n_leaves += 1
        if self.n_leaves == self.free_leaves:
            self.splitter.floor = self.significant_gain
        cdef bint small_can_split = self.can_split(small), large_can_split = self.can_split(large)
        if large_can_split and large.histogram != NULL and not self.has_few_rows(large):
            return self.search(small, small_can_split, large)
        self.release_histogram(large)
        if small_can_split:
            self.search(small, True, NULL)
        if large_can_split:
            self.search(large, True, NULL)
        return 0

    cdef void fit_children(self, const Leaf* parent, LeafFit* fits) noexcept nogil:
        cdef const LeafFit* fit = &parent.fit
        cdef const Rules* rules = &self.splitter.rules
        fits[0] = fit_leaf(rules, parent.cut.left, fit.lower, fit.upper)
        fits[1] = fit_leaf(rules, minus(fit.total, parent.cut.left), fit.lower, fit.upper)
        cdef int direction = self.directions[parent.cut.column.position]
        if direction:
            fits[direction < 0].upper = 0.5 * (fits[0].value + fits[1].value)
            fits[direction > 0].lower = fits[direction < 0].upper

    cdef int search(self, Leaf* filled, bint want_filled, Leaf* sibling) except -1 nogil:
        # A sibling comes with the parent's histogram.
        filled.histogram = self.take_histogram()
        if sibling:
            filled.allowed = self.choose_columns(filled, self.allowed, self.max_features)
            sibling.allowed = self.choose_columns(
                sibling, self.allowed + self.n_columns, self.max_features
            )
            self.splitter.search(filled, want_filled, sibling)
            self.queue_or_close(sibling)
        else:
            self.search_alone(filled, self.max_features)
        if want_filled:
            self.queue_or_close(filled)
        else:
            self.release_histogram(filled)
        return 0

    cdef int search_alone(self, Leaf* leaf, double share) except -1 nogil:
        leaf.allowed = self.choose_columns(leaf, self.allowed, share)
        if self.has_few_rows(leaf):
            return self.splitter.search_few_rows(leaf, min(share, 1.0))
        return self.splitter.search(leaf, True, NULL)

    cdef int queue_or_close(self, Leaf* leaf) except -1 nogil:
        cdef double share = self.max_features
        while self.insists and share < 1:  # Draws more columns until one of them can be split.
            self.splitter.settle(leaf)
            if leaf.cut.column:
                break
            share *= 4
            self.search_alone(leaf, share)
        if self.has_few_rows(leaf) or self.context.is_alone and (
            leaf.fit.total.count * self.layout.cells_per_row < 2 * self.layout.histogram_size
        ):
            self.release_histogram(leaf)  # Filling both children beats fetching this from memory.
        self.push(leaf)
        return 0

    cdef const uint8_t* choose_columns(
        self, const Leaf* leaf, uint8_t* allowed, double share
    ) noexcept nogil:
        cdef const Py_ssize_t* candidates = self.layout.as_given
        cdef Py_ssize_t n = self.n_columns
        if self.groups.shape[0]:
            candidates, n = self.candidates, self.list_candidates(leaf.node, allowed)
        elif share >= 1:
            return NULL
        memset(allowed, False, self.n_columns)
        draw_columns(candidates, n, share, scramble(self.seed + leaf.node), allowed)
        return allowed

    cdef Py_ssize_t list_candidates(self, int node, uint8_t* is_listed) noexcept nogil:
        # Those that share an interaction group with all splits above the node.
        cdef Py_ssize_t index, group, n = 0
        memset(is_listed, False, self.n_columns)
        for group in range(self.groups.shape[0]):
            if self.group_holds_path(group, node):
                for index in range(self.n_columns):
                    is_listed[index] |= self.groups[group, self.layout.columns[index].position]
        for index in self.layout.as_given[:self.n_columns]:
            self.candidates[n] = index
            n += is_listed[index]
        return n

    cdef bint group_holds_path(self, Py_ssize_t group, int node) noexcept nogil:
        while node:
            node = self.grown[node].parent
            if not self.groups[group, self.grown[node].cut.column.position]:
                return False
        return True

    cdef Cell* take_histogram(self) except NULL nogil:
        # When memory is used up, a waiting leaf loses its own; both its children are then filled.
        if self.n_spare == 0 and self.n_unallocated:
            self.n_unallocated -= 1
            return <Cell*>self.arena.take(self.layout.histogram_size, sizeof(Cell))
        if self.n_spare == 0:
            self.release_histogram(self.last_with_histogram())
        self.n_spare -= 1
        return self.spare_histograms[self.n_spare]

    cdef Leaf* last_with_histogram(self) noexcept nogil:
        # The one that would be split last, of those near the heap's end.
        cdef Leaf* last = NULL
        cdef Py_ssize_t place = self.n_queued, n_compared = 0
        while place and n_compared < MOST_COMPARED:
            place -= 1
            if self.queue[place].histogram:
                n_compared += 1
                if last == NULL or self.goes_before(last, self.queue[place]):
                    last = self.queue[place]
        return last

    cdef void release_histogram(self, Leaf* leaf) noexcept nogil:
        if leaf.histogram:
            self.spare_histograms[self.n_spare] = leaf.histogram
            self.n_spare += 1
            leaf.histogram = NULL

    cdef inline bint goes_before(self, const Leaf* leaf, const Leaf* other) noexcept nogil:
        if self.depth_first:
            return leaf.node > other.node
        return leaf.ceiling > other.ceiling or (
            leaf.ceiling == other.ceiling and leaf.node < other.node
        )

    cdef void push(self, Leaf* leaf) noexcept nogil:
        cdef Py_ssize_t place = self.n_queued
        if not (leaf.n_suspects or leaf.cut.column):
            self.release_histogram(leaf)
            return
        self.n_queued += 1
        while place and self.goes_before(leaf, self.queue[(place - 1) // 2]):
            self.queue[place] = self.queue[(place - 1) // 2]
            place = (place - 1) // 2
        self.queue[place] = leaf

    cdef Leaf* pop(self) noexcept nogil:
        self.n_queued -= 1
        cdef Leaf* first = self.queue[0]
        cdef Leaf* last = self.queue[self.n_queued]
        cdef Py_ssize_t place = 0, child = 1
        while child < self.n_queued:
            if child + 1 < self.n_queued:
                child += self.goes_before(self.queue[child + 1], self.queue[child])
            if not self.goes_before(self.queue[child], last):
                break
            self.queue[place] = self.queue[child]
            place, child = child, 2 * child + 1
        self.queue[place] = last
        return first

    def export(self, double weight_scale):
        """Return the last tree's nodes and levels. Weights and gains are times `weight_scale`.

        Each leaf has its number as its value, until `write_values`.
        """
        weights = self.leaves.total_weight()
        return export_nodes(
            self.grown, 2 * self.n_leaves - 1, doubles(weights, self.n_leaves), self.scale,
            weight_scale,
        )

    def write_values(self, exported):
        """Give the last tree's exported nodes their `values`."""
        cdef const double* values = doubles(self.values, self.n_leaves)
        cdef Node* nodes = <Node*>address_of(exported)
        cdef Py_ssize_t leaf
        for leaf in range(self.n_leaves):
            nodes[self.open_leaves[leaf].node].value = values[leaf]
