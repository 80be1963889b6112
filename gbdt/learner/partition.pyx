"""Which rows are in which leaf."""

cimport cython
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from gbdt.binning.presort cimport Code, code_of, has_narrow_codes
from gbdt.binning.sparse_rows cimport bin_at, count_listed
from gbdt.runtime.buffers cimport prefetch, read
from gbdt.runtime.compress cimport store_places, store_shuffled, tabulate
from gbdt.runtime.grid cimport bits_of
from gbdt.runtime.sorting cimport last_at_most

cdef enum:
    BY_VALUE = 256  # In a table of sides: this bin is cut. Too large to hide in a mask.
    RANKS_PER_LOOK_UP = 16  # Reading these costs as much as finding one row's.
    GROUPS_PER_BATCH = 512  # Of eight rows.


cdef inline uint32_t stays(const Sides* sides, const Code* codes, uint32_t row) noexcept nogil:
    cdef uint32_t side = sides.stays[codes[row]]
    if side == BY_VALUE:
        return (read(sides.values, row) <= sides.threshold) ^ sides.left_moves
    return side


cdef inline void mask_groups(
    const Code* codes, const uint32_t* rows, Py_ssize_t n_groups, const Sides* sides, uint8_t* out
) noexcept nogil:
    # Marks the rows that stay, eight to a byte. Values are far away in memory, so those that are
    # needed are sent for at once, and read at the end.
    cdef uint16_t[GROUPS_PER_BATCH] undecided
    cdef const uint16_t* table = sides.stays
    cdef Py_ssize_t group, lane, n_undecided = 0
    cdef uint32_t mask
    for group in range(n_groups):
        mask = 0
        for lane in reversed(range(8)):
            mask = 2 * mask + table[codes[rows[8 * group + lane]]]
        out[group] = mask
        if mask >= BY_VALUE:
            lane = (bits_of(mask >> 8) >> 52) - 1023
            prefetch(sides.values.data + rows[8 * group + lane] * sides.values.stride)
            undecided[n_undecided], n_undecided = group, n_undecided + 1
    while n_undecided:
        n_undecided -= 1
        group = undecided[n_undecided]
        for lane in range(8):
            out[group] |= stays(sides, codes, rows[8 * group + lane]) << lane


cdef Py_ssize_t divide_by(
    const Code* codes, uint32_t* rows, Py_ssize_t n, uint32_t* moved, Sides sides,
    const Masks* masks,
) noexcept nogil:
    cdef uint8_t[GROUPS_PER_BATCH] staying
    cdef Py_ssize_t group, n_groups, mask, i = 0, n_kept = 0
    while i + 8 <= n:
        n_groups = min((n - i) // 8, <Py_ssize_t>GROUPS_PER_BATCH)
        mask_groups(codes, rows + i, n_groups, &sides, staying)
        for group in range(n_groups):
            mask = staying[group]
            store_shuffled(moved + i - n_kept, rows + i, masks.places[255 - mask])
            store_shuffled(rows + n_kept, rows + i, masks.places[mask])
            n_kept += masks.count[mask]
            i += 8
    for i in range(i, n):
        moved[i - n_kept] = rows[n_kept] = rows[i]
        n_kept += stays(&sides, codes, rows[i])
    memcpy(rows + n_kept, moved, (n - n_kept) * sizeof(uint32_t))
    return n_kept


cdef Py_ssize_t divide(
    uint32_t* rows, Py_ssize_t n, uint32_t* moved, Sides sides, const Masks* masks
) noexcept nogil:
    # Puts the rows that stay before the others, both in order, and counts them.
    if sides.is_narrow:
        return divide_by(<const uint8_t*>sides.codes, rows, n, moved, sides, masks)
    return divide_by(<const uint16_t*>sides.codes, rows, n, moved, sides, masks)


cdef Sides tabulate_sides(const Route* route, bint left_moves, uint16_t* stays) noexcept nogil:
    # For a dense column. `stays` has room for each of its codes.
    cdef const Column* column = route.column
    cdef Sides sides = Sides(
        column.codes, has_narrow_codes(column), stays, column.values, route.threshold, left_moves
    )
    cdef Py_ssize_t code
    cdef uint16_t last_left = code_of(column, route.bin)
    cdef const LevelSide* level
    if route.column.is_categorical:
        for level in route.levels[:route.n_levels]:
            stays[level.bin] = level.goes_left ^ left_moves
        return sides
    for code in range(code_of(column, column.n_bins) + 1):
        stays[code] = (<uint16_t>code <= last_left) ^ left_moves
    stays[0] = route.missing_left ^ left_moves
    if column.high[route.bin] > route.threshold or column.code_shift and route.bin:
        stays[last_left] = BY_VALUE
    return sides


cdef inline bint rank_goes_left(const Route* route, Py_ssize_t rank) noexcept nogil:
    # For a sparse column. A level must be one that the route lists.
    if not route.column.is_categorical:
        if rank < route.column.starts[1]:
            return route.missing_left
        return read(route.column.values, rank) <= route.threshold
    cdef int32_t bin = bin_at(route.column, rank)
    return route.levels[last_at_most[int32_t](&route.levels.bin, route.n_levels, bin, 2)].goes_left


cdef inline void move_rows(Move move, const Code* codes, Py_ssize_t n, uint8_t* ids) noexcept nogil:
    cdef Code first = move.first, width = move.last - move.first
    cdef Py_ssize_t i
    for i in range(n):
        ids[i] = (
            move.new_leaf if (ids[i] == move.leaf) & (<Code>(codes[i] - first) > width) else ids[i]
        )


cdef void sweep_moves(
    const Move* moves, Py_ssize_t n_moves, uint8_t root, Py_ssize_t start, Py_ssize_t n,
    uint8_t* ids,
) noexcept nogil:
    # Finds the leaves of `n` rows by applying each split to them all, in vector instructions.
    cdef const Move* move
    memset(ids + start, root, n)
    for move in moves[:n_moves]:
        if has_narrow_codes(move.column):
            move_rows(move[0], <const uint8_t*>move.column.codes + start, n, ids + start)
        else:
            move_rows(move[0], <const uint16_t*>move.column.codes + start, n, ids + start)


cdef void reset_task(void* partition, Py_ssize_t shard, int thread) noexcept nogil:
    (<Partition>partition).reset_shard(shard)


cdef void split_task(void* partition, Py_ssize_t shard, int thread) noexcept nogil:
    (<Partition>partition).split_shard(shard)


@cython.final
cdef class Partition:
    def __init__(self, Py_ssize_t n_rows, Py_ssize_t max_leaves, ThreadPool threads):
        self.arena, self.threads = Arena(), threads
        self.n_rows, self.max_leaves = n_rows, max_leaves + 8  # Shards share no cache line.
        self.n_shards = max(1, min(threads.size, n_rows // 2000))
        self.rows = <uint32_t*>self.arena.take(n_rows, sizeof(uint32_t))
        self.spare = <uint32_t*>self.arena.take(n_rows, sizeof(uint32_t))
        self.row_goes_left = <uint16_t*>self.arena.take(n_rows, sizeof(uint16_t))
        self.masks = <Masks*>self.arena.take(1, sizeof(Masks))
        tabulate(self.masks)
        self.tables = <uint16_t*>self.arena.take(self.n_shards << 16, sizeof(uint16_t))
        self.spans = <Span*>self.arena.take(self.max_leaves * self.n_shards, sizeof(Span))
        if max_leaves < 256:
            self.leaf_ids.narrow = <uint8_t*>self.arena.take(n_rows, sizeof(uint8_t))
        else:
            self.leaf_ids.wide = <uint32_t*>self.arena.take(n_rows, sizeof(uint32_t))

    cdef void reset(self, const double* weight) noexcept nogil:
        # Puts the rows of positive weight, or all rows if NULL, in leaf 0.
        self.weight = weight
        self.threads.run(reset_task, <void*>self, self.n_shards, 0.5 * self.n_rows)

    cdef Py_ssize_t count(self, Py_ssize_t leaf) noexcept nogil:
        cdef Py_ssize_t shard, n_rows = 0
        for shard in range(self.n_shards):
            n_rows += self.span(leaf, shard).end - self.span(leaf, shard).start
        return n_rows

    cdef const uint32_t* list_rows(
        self, Py_ssize_t leaf, Py_ssize_t start, Py_ssize_t n, uint32_t* room
    ) noexcept nogil:
        # `n` of the leaf's rows from `start` on. They are copied to `room` unless a shard has all.
        cdef Py_ssize_t shard, n_here, n_listed = 0
        cdef Span span
        for shard in range(self.n_shards):
            span = self.span(leaf, shard)
            n_here = min(<Py_ssize_t>(span.end - span.start) - start, n - n_listed)
            if n_here == n:
                return self.rows + span.start + start
            if n_here > 0:
                memcpy(room + n_listed, self.rows + span.start + start, n_here * sizeof(uint32_t))
                n_listed += n_here
            start = max(start - <Py_ssize_t>(span.end - span.start), 0)
        return room

    cdef void reset_shard(self, Py_ssize_t shard) noexcept nogil:
        cdef Py_ssize_t row, lane, start = self.n_rows * shard // self.n_shards
        cdef Py_ssize_t stop = self.n_rows * (shard + 1) // self.n_shards, end = start
        cdef const double* weight = self.weight
        cdef uint32_t* rows = self.rows
        cdef LeafIds leaf_ids = self.leaf_ids
        cdef uint32_t mask
        if weight:
            row = start
            while row + 8 <= stop:
                mask = 0
                for lane in reversed(range(8)):
                    mask = 2 * mask + (weight[row + lane] > 0)
                end += store_places(self.masks, mask, row, rows + end)
                row += 8
            for row in range(row, stop):
                rows[end] = row
                end += weight[row] > 0
            for row in range(start, stop):
                set_leaf(leaf_ids, row, (weight[row] > 0) - 1)
        else:
            for row in range(start, stop):
                rows[row] = row
                set_leaf(leaf_ids, row, 0)
            end = stop
        self.spans[shard * self.max_leaves] = Span(start, end)

    cdef void split(
        self, int leaf, double n_rows, Route route, int new_leaf, bint new_is_left
    ) noexcept nogil:
        # One side becomes `new_leaf` and the other keeps its number. Only the new is relabelled.
        self.leaf, self.route, self.new_leaf, self.new_is_left = leaf, route, new_leaf, new_is_left
        self.threads.run(split_task, <void*>self, self.n_shards, 1.2 * n_rows)

    cdef void mark_sparse(self, Span span) noexcept nogil:
        # Writes only between the span's first and last row, which no other shard has.
        cdef const Column* column = self.route.column
        cdef uint32_t row, first = self.rows[span.start], last = self.rows[span.end - 1]
        cdef uint16_t* goes_left = self.row_goes_left
        cdef uint16_t rest_go_left = (
            self.route.missing_left if column.is_categorical else 0 <= self.route.threshold
        )
        cdef const uint32_t* rows = self.rows + span.start
        cdef const LevelSide* level
        cdef Py_ssize_t rank, n = span.end - span.start
        for row in rows[:n]:
            goes_left[row] = rest_go_left
        if self.sparse_rows is not None and RANKS_PER_LOOK_UP * n < count_listed(column):
            for row in rows[:n]:
                rank = self.sparse_rows.find(row, column)
                if rank >= 0:
                    goes_left[row] = rank_goes_left(&self.route, rank)
        elif column.is_categorical:
            for level in self.route.levels[:self.route.n_levels]:
                for rank in range(column.starts[level.bin], column.starts[level.bin + 1]):
                    if first <= column.order[rank] <= last:
                        goes_left[column.order[rank]] = level.goes_left
        else:
            for rank in range(count_listed(column)):
                if first <= column.order[rank] <= last:
                    goes_left[column.order[rank]] = rank_goes_left(&self.route, rank)

    cdef void split_shard(self, Py_ssize_t shard) noexcept nogil:
        cdef Span span = self.span(self.leaf, shard)
        cdef uint32_t* rows = self.rows + span.start
        cdef uint32_t* moved = self.spare + self.n_rows * shard // self.n_shards
        cdef Py_ssize_t i, n_kept, n = span.end - span.start
        cdef const Column* column = self.route.column
        cdef uint16_t* table = self.tables + (shard << 16)
        cdef bint left_moves = self.new_is_left
        cdef Sides sides = Sides(self.row_goes_left, False, table, column.values, 0, left_moves)
        if column.codes:
            sides = tabulate_sides(&self.route, left_moves, table)
        elif n:
            self.mark_sparse(span)
            table[0], table[1] = left_moves, not left_moves
        n_kept = divide(rows, n, moved, sides, self.masks)
        self.spans[shard * self.max_leaves + self.leaf].end = span.start + n_kept
        self.spans[shard * self.max_leaves + self.new_leaf] = Span(span.start + n_kept, span.end)
        cdef LeafIds leaf_ids = self.leaf_ids
        cdef uint32_t new_leaf = self.new_leaf
        for i in range(n - n_kept):
            set_leaf(leaf_ids, moved[i], new_leaf)
