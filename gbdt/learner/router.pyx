"""Apply each new tree to the rows that it was not grown on.

The predictor prepares trees for many uses. Here a tree is used once, so rows are simply passed
down it, a chunk at a time. Binned rows go by their codes, which is several times quicker.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

from gbdt.binning.layout cimport Layout
from gbdt.binning.presort cimport Column, bin_of
from gbdt.nodes cimport Node, level_goes_left, number_goes_left
from gbdt.learner.leaves cimport Leaves
from gbdt.learner.partition cimport (
    LeafIds,
    LevelSide,
    Move,
    Route,
    Sides,
    divide,
    set_leaf,
    sweep_moves,
    tabulate_sides,
)
from gbdt.runtime.arena cimport Arena
from gbdt.runtime.buffers cimport Strided, address_of, doubles, read, view_of, writable_doubles
from gbdt.runtime.compress cimport Masks, store_places, tabulate
from gbdt.runtime.sorting cimport last_at_most
from gbdt.runtime.thread_pool cimport CHUNK_ROWS, ThreadPool, chunk_size, count_chunks

from gbdt.table.table import SparseTable, StreamedTable
from gbdt.trees import ALL_OUTPUTS

cdef enum:
    MOST_MOVES = 254
    TABLE_BYTES_PER_ROW = 16  # For a tree's look-up tables. Beyond this, levels are searched for.


cdef struct Visit:
    int32_t node
    int32_t start
    int32_t end


cdef void route_task(void* router, Py_ssize_t chunk, int thread) noexcept nogil:
    (<Router>router).route(chunk)


cdef void sweep_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    sweep_moves(
        (<Router>data).moves, (<Router>data).n_moves, (<Router>data).root, chunk * CHUNK_ROWS,
        chunk_size(chunk, (<Router>data).n_rows), (<Router>data).leaf_ids.narrow,
    )


@cython.final
cdef class Router:
    """Routes the rows of ``table``, whose columns are followed by the ``added`` vectors.

    ``layout`` has those same rows binned. No value of a column that it codes is read, unless a
    threshold lies inside a bin.
    """

    cdef object owners
    cdef Arena arena, tree_arena
    cdef ThreadPool threads
    cdef Py_ssize_t n_rows
    cdef Py_ssize_t n_sparse  # The columns of a sparse table. Dense ones follow.
    cdef Strided* columns
    cdef const int64_t[::1] row_starts
    cdef const int32_t[::1] entry_columns
    cdef Strided entries
    cdef Layout layout
    cdef dict coded  # The layout's dense columns by position.
    cdef Masks* masks
    cdef bint holds_values
    # The tree in hand.
    cdef Sides* sides  # By node. Without `codes`, it goes by values.
    cdef const Node* nodes
    cdef const int32_t* levels
    cdef uint8_t** is_listed  # By node, then by level up to the last listed, then one False.
    cdef const double* skipped
    cdef double* raw  # NULL to fill `leaf_ids`.
    cdef const double* vectors  # NULL if each leaf has a single value.
    cdef Py_ssize_t width  # Values in a leaf.
    cdef LeafIds leaf_ids
    cdef Move[MOST_MOVES] moves
    cdef Py_ssize_t n_moves
    cdef uint8_t root

    def __init__(self, table, ThreadPool threads, added=(), Layout layout=None):
        self.holds_values = not isinstance(table, StreamedTable)
        if not self.holds_values:
            uncoded = [
                layout.columns[<int>j].position
                for j in range(layout.n_columns) if not layout.columns[<int>j].codes
            ]
            table = table.holding(tuple(sorted([j for j in uncoded if j < table.n_columns])))
        self.owners, self.n_rows, self.threads = (table, added), table.n_rows, threads
        self.arena, self.tree_arena = Arena(), Arena()
        self.masks, self.layout = <Masks*>self.arena.take(1, sizeof(Masks)), layout
        tabulate(self.masks)
        self.coded = {
            layout.columns[<int>j].position: j
            for j in range(layout.n_columns if layout else 0) if layout.columns[<int>j].codes
        }
        if isinstance(table, SparseTable):
            self.row_starts, self.entry_columns = table.row_starts, table.columns
            self.entries, self.n_sparse = view_of(table.values).last_axis, table.n_columns
        vectors = [*(() if self.n_sparse else table.columns), *added]
        self.columns = <Strided*>self.arena.take(len(vectors), sizeof(Strided))
        for index, vector in enumerate(vectors):
            self.columns[index] = view_of(vector).last_axis

    def add(self, tree, raw):
        """Add the tree's values to `raw`, which is shaped ``(n_outputs, n_rows)``."""
        self.skipped, self.vectors, self.width = NULL, NULL, 1
        if tree.output == ALL_OUTPUTS:
            self.vectors = doubles(tree.vectors, tree.vectors.size)
            self.width = tree.vectors.shape[1]
        self.raw = writable_doubles(
            raw if self.vectors else raw[tree.output], self.width * self.n_rows
        )
        self.run(tree)

    def place(self, tree, Leaves leaves):
        """Put the rows that ``leaves`` lacks in them. The tree's values are its leaves' numbers."""
        self.raw, self.skipped, self.leaf_ids = NULL, leaves.weight_data, leaves.partition.leaf_ids
        cdef Py_ssize_t leaf, n_left_out = self.n_rows, n_moves = leaves.n_leaves - 1
        for leaf in range(leaves.n_leaves):
            n_left_out -= leaves.partition.count(leaf)
        # A sweep takes all rows through all splits, but does this many in the time of one descent.
        if self.leaf_ids.narrow and n_moves * self.n_rows < 256 * n_left_out and self.plan(tree):
            self.threads.release_and_run(
                sweep_task, <void*>self, count_chunks(self.n_rows), 0.03 * n_moves * self.n_rows
            )
        else:
            self.run(tree)

    cdef bint plan(self, tree) except -1:
        # Writes the splits as `moves`, if each takes a range of codes. A node's rows have the
        # number of its leftmost leaf.
        cdef const Node* nodes = <const Node*>address_of(tree.nodes)
        cdef uint8_t[2 * MOST_MOVES + 1] numbers
        cdef Py_ssize_t index, place, bin, n_nodes = len(tree.nodes)
        cdef const Column* column
        numbers[0] = 0
        for index in reversed(range(n_nodes)):
            node = &nodes[index]
            numbers[index] = <uint8_t>node.value if node.column < 0 else numbers[node.left]
        self.root, self.n_moves = numbers[0], 0
        for index in range(n_nodes):
            node = &nodes[index]
            if node.column >= 0:
                place = self.coded.get(node.column, -1)
                if place < 0 or self.layout.columns[place].is_categorical:
                    return False
                column = &self.layout.columns[place]
                bin = bin_of(column, node.threshold)
                if column.code_shift or not column.high[bin] <= node.threshold:
                    return False
                self.moves[self.n_moves] = Move(
                    column, not node.missing_left, bin, numbers[index], numbers[node.left + 1]
                )
                self.n_moves += 1
        return True

    cdef int run(self, tree) except -1:
        cdef Py_ssize_t index, place, n_nodes = len(tree.nodes)
        self.nodes = <const Node*>address_of(tree.nodes)
        self.levels = <const int32_t*>address_of(tree.levels)
        self.tree_arena.clear()
        self.is_listed = <uint8_t**>self.tree_arena.take(n_nodes, sizeof(uint8_t*))
        self.sides = <Sides*>self.tree_arena.take(n_nodes, sizeof(Sides))
        # Tables for every node of a deep tree would take time in proportion to nodes times levels.
        cdef Py_ssize_t widest = max(256, TABLE_BYTES_PER_ROW * self.n_rows // n_nodes)
        for index in range(n_nodes):
            self.sides[index].codes, self.is_listed[index] = NULL, NULL
            if self.nodes[index].n_levels and self.past_listed(&self.nodes[index]) <= widest:
                self.mark_levels(index)
            place = self.coded.get(self.nodes[index].column, -1)
            if place >= 0 and not (
                self.holds_values and self.layout.columns[place].is_categorical
                and self.layout.columns[place].n_bins > widest
            ):
                self.find_sides(index, &self.layout.columns[place])
        cdef double work = (2 if self.skipped else 6) * self.n_rows
        self.threads.release_and_run(route_task, <void*>self, count_chunks(self.n_rows), work)
        return 0

    cdef inline int32_t past_listed(self, const Node* node) noexcept nogil:
        return self.levels[node.first_level + node.n_levels - 1] + 1

    cdef int mark_levels(self, Py_ssize_t index) except -1 nogil:
        cdef const Node* node = &self.nodes[index]
        cdef Py_ssize_t place, size = self.past_listed(node) + 1
        self.is_listed[index] = <uint8_t*>self.tree_arena.zeros(size, 1)
        for place in range(node.first_level, node.first_level + node.n_levels):
            self.is_listed[index][self.levels[place]] = True
        return 0

    cdef inline bint takes_level(self, Py_ssize_t index, double level) noexcept nogil:
        # Whether it goes left at a category split. NaN is past all that are listed.
        cdef const Node* node = &self.nodes[index]
        cdef double past_listed = self.past_listed(node)
        cdef int place = <int>(level if level < past_listed else past_listed)
        if self.is_listed[index]:
            return level_goes_left(self.is_listed[index][place], node.missing_left)
        cdef const int32_t* found = self.levels + node.first_level
        found += last_at_most[int32_t](found, node.n_levels, place, 1)
        return level_goes_left(found[0] == place, node.missing_left)

    cdef int find_sides(self, Py_ssize_t index, const Column* column) except -1 nogil:
        cdef const Node* node = &self.nodes[index]
        cdef uint16_t* table = <uint16_t*>self.tree_arena.take(column.n_bins + 1, sizeof(uint16_t))
        cdef LevelSide* levels = NULL
        cdef int bin = 0, n = column.n_bins + 1
        if column.is_categorical:
            levels = <LevelSide*>self.tree_arena.take(n, sizeof(LevelSide))
            for bin in range(n):
                levels[bin] = LevelSide(bin, node.missing_left)
                if node.n_levels:
                    levels[bin].goes_left = self.takes_level(index, column.low[bin])
        else:
            bin = bin_of(column, node.threshold)
        cdef Route route = Route(column, node.missing_left, bin, node.threshold, levels, n)
        self.sides[index] = tabulate_sides(&route, False, table)
        return 0

    cdef Py_ssize_t list_rows(self, Py_ssize_t chunk, uint32_t* rows) noexcept nogil:
        cdef Py_ssize_t lane, n = 0, row = chunk * CHUNK_ROWS
        cdef Py_ssize_t end = row + chunk_size(chunk, self.n_rows)
        cdef const double* skipped = self.skipped
        cdef uint32_t mask
        while skipped and row + 8 <= end:
            mask = 0
            for lane in reversed(range(8)):
                mask = 2 * mask + (skipped[row + lane] <= 0)
            n += store_places(self.masks, mask, row, rows + n)
            row += 8
        for row in range(row, end):
            rows[n] = row
            n += skipped == NULL or skipped[row] <= 0
        return n

    cdef void route(self, Py_ssize_t chunk) noexcept nogil:
        cdef uint32_t[CHUNK_ROWS] rows, moved
        cdef Visit[CHUNK_ROWS + 1] waiting  # Each has rows of its own.
        cdef Py_ssize_t n, middle, n_waiting = 1
        cdef const Node* node
        cdef Visit visit
        waiting[0] = Visit(0, 0, self.list_rows(chunk, rows))
        while n_waiting:
            n_waiting -= 1
            visit = waiting[n_waiting]
            node = &self.nodes[visit.node]
            if node.column < 0:
                self.arrive(&rows[visit.start], visit.end - visit.start, node)
                continue
            n = visit.end - visit.start
            middle = visit.start + (
                divide(&rows[visit.start], n, moved, self.sides[visit.node], self.masks)
                if self.sides[visit.node].codes
                else self.divide_by_values(visit.node, &rows[visit.start], n)
            )
            waiting[n_waiting] = Visit(node.left, visit.start, middle)
            n_waiting += visit.start < middle
            waiting[n_waiting] = Visit(node.left + 1, middle, visit.end)
            n_waiting += middle < visit.end

    cdef inline void arrive(
        self, const uint32_t* rows, Py_ssize_t n, const Node* leaf
    ) noexcept nogil:
        cdef LeafIds leaf_ids = self.leaf_ids
        cdef double value = leaf.value
        cdef double* raw
        cdef Py_ssize_t i, output
        for i in range(0 if self.raw else n):
            set_leaf(leaf_ids, rows[i], <uint32_t>value)
        for output in range(self.width if self.raw else 0):
            raw = self.raw + output * self.n_rows
            if self.vectors:
                value = self.vectors[leaf.left * self.width + output]
            for i in range(n):
                raw[rows[i]] += value

    cdef Py_ssize_t divide_by_values(
        self, Py_ssize_t index, uint32_t* rows, Py_ssize_t n
    ) noexcept nogil:
        # Moves the rows that go left to the front, and counts them.
        cdef Node node = self.nodes[index]
        cdef double[CHUNK_ROWS] values
        cdef uint32_t[CHUNK_ROWS] right
        cdef Py_ssize_t i, n_left = 0
        cdef bint goes_left
        for i in range(n):
            values[i] = (
                self.sparse_value(rows[i], node.column) if node.column < self.n_sparse
                else read(self.columns[node.column - self.n_sparse], rows[i])
            )
        for i in range(n):
            if node.n_levels:
                goes_left = self.takes_level(index, values[i])
            else:
                goes_left = number_goes_left(values[i], node.threshold, node.missing_left)
            right[i - n_left] = rows[n_left] = rows[i]
            n_left += goes_left
        memcpy(rows + n_left, right, (n - n_left) * sizeof(uint32_t))
        return n_left

    cdef inline double sparse_value(self, Py_ssize_t row, int32_t column) noexcept nogil:
        cdef Py_ssize_t place = self.row_starts[row], n = self.row_starts[row + 1] - place
        if n:
            place += last_at_most[int32_t](&self.entry_columns[place], n, column, 1)
        return read(self.entries, place) if n and self.entry_columns[place] == column else 0
