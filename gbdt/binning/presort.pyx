"""Sort each column once, and cut it into bins."""

cimport cython
from libc.math cimport INFINITY, NAN, sqrt
from libc.string cimport memcpy, memset

from gbdt.runtime.buffers cimport view_of
from gbdt.runtime.context cimport Context

import numpy as np

cdef enum:
    SPARSE_BELOW_ONE_IN = 8
    SHORT_COLUMN = 1000  # Entries of a sparse one.
    ORDER_PADDING = 32  # Bytes. A scan reads eight ranks at a time.


cdef inline double boundary_at(int step, int n_steps, Py_ssize_t n_present) noexcept nogil:
    # The rank at which a bin should end. Bins narrow toward both ends of a column, where a few
    # rows move the gain most.
    cdef double share = <double>step / n_steps
    return n_present * share * share * (3 - 2 * share)


cdef class ColumnList:
    """Binned columns, and the owners of their memory."""

    def __init__(self, Py_ssize_t room):
        self.arena = Arena()
        self.owners = [self.arena]
        self.columns = <Column*>self.arena.take(room, sizeof(Column))

    cdef int allocate_bins(self, Column* column) except -1 nogil:
        column.low = <double*>self.arena.take(2 * (column.n_bins + 1), sizeof(double))
        column.high = column.low + column.n_bins + 1
        column.low[0] = column.high[0] = NAN
        return 0


@cython.final
cdef class Presorter(ColumnList):
    """Bins some columns on one thread, by `BinRules`. Bins describe all rows, wherever held."""

    cdef Context context
    cdef Py_ssize_t n_rows, total_rows, min_rows, min_level_rows
    cdef double bins_per_root
    cdef int max_bins, most_codes, row_bits
    cdef bint exact, coarse_codes
    # The column in hand: its entries that are not zero.
    cdef Py_ssize_t n_entries, n_missing
    cdef Py_ssize_t total_entries, total_missing  # Among all rows.
    cdef object key_array
    cdef uint64_t[::1] keys
    cdef double[::1] by_row, ascending
    cdef uint32_t[::1] bin_starts

    def __init__(self, n_rows, n_columns, Context context, total_rows, rules):
        self.context, self.total_rows = context, total_rows
        ColumnList.__init__(self, n_columns)
        self.n_rows, self.row_bits = n_rows, int(n_rows).bit_length()
        self.exact, self.bins_per_root = rules.exact, rules.bins_per_root
        self.coarse_codes = rules.coarse_codes
        self.max_bins, self.most_codes = min(rules.max_bins, rules.most_codes), rules.most_codes
        self.min_rows, self.min_level_rows = rules.min_rows, rules.min_level_rows
        self.keys = self.key_array = np.empty(n_rows + 1, np.uint64)
        self.by_row, self.ascending = np.empty(n_rows + 1), np.empty(n_rows)
        self.bin_starts = np.empty(self.max_bins + 8, np.uint32)

    def add_dense(self, const int64_t[::1] positions, list vectors, const int64_t[::1] n_levels):
        """Add neighbouring columns. `n_levels` is 0 for those that hold numbers."""
        cdef Py_ssize_t index, n_columns = len(vectors)
        cdef Strided* values = <Strided*>self.arena.take(n_columns, sizeof(Strided))
        for index in range(n_columns):
            values[index] = view_of(vectors[index]).last_axis
        if self.exact:  # Nothing else reads values again.
            self.owners.append(vectors)
        with nogil:
            for index in range(n_columns):
                self.add(positions[index], values[index], NULL, self.n_rows, n_levels[index])

    def add_sparse(
        self, const int64_t[::1] positions, const int64_t[::1] starts, const int64_t[::1] ends,
        const uint32_t[::1] rows, entries, const int64_t[::1] n_levels,
    ):
        """Add compressed columns, none of them empty."""
        cdef Strided values = view_of(entries).last_axis
        cdef const char* first_value = values.data
        cdef Py_ssize_t index
        with nogil:
            for index in range(n_levels.shape[0]):
                values.data = first_value + starts[index] * values.stride
                self.add(
                    positions[index], values, &rows[starts[index]], ends[index] - starts[index],
                    n_levels[index],
                )

    cdef int add(
        self, int position, Strided values, const uint32_t* rows, Py_ssize_t n_values,
        Py_ssize_t n_levels,
    ) except -1 nogil:
        cdef Column* column = &self.columns[self.n_columns]
        cdef bint can_split
        memset(column, 0, sizeof(Column))
        column.position, column.rank_bytes = position, sizeof(uint32_t)
        column.values = values
        if rows != NULL and (n_levels or n_values * SPARSE_BELOW_ONE_IN >= self.n_rows):
            column.values = Strided(<char*>self.densify(values, rows, n_values), 8, True)
        if n_levels:
            can_split = self.bin_levels(column, n_levels)
        else:
            self.load(values, rows, n_values)
            self.sort()
            self.count_entries()
            can_split = self.total_entries >= self.min_rows and self.bin_numbers(column)
        self.n_columns += can_split
        return 0

    cdef double* densify(
        self, Strided values, const uint32_t* rows, Py_ssize_t n
    ) except NULL nogil:
        cdef double* dense = <double*>self.arena.zeros(self.n_rows, sizeof(double))
        cdef Py_ssize_t i
        for i in range(n):
            dense[rows[i]] = read(values, i)
        return dense

    cdef void load(self, Strided values, const uint32_t* rows, Py_ssize_t n) noexcept nogil:
        # Zeros stay out of the sort, so that dense and sparse input take one path from here.
        cdef uint64_t* keys = &self.keys[0]
        cdef double* by_row = &self.by_row[0]
        cdef Py_ssize_t i, row, n_entries = 0
        for i in range(n):
            row = rows[i] if rows else i
            by_row[row] = read(values, i)
            keys[n_entries] = row
            n_entries += by_row[row] != 0
        self.n_entries = n_entries

    cdef int sort_keys(self, Py_ssize_t start, Py_ssize_t end) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(start + 1, end):
            if self.keys[i] < self.keys[i - 1]:
                with gil:
                    self.key_array[start:end].sort()
                break
        return 0

    cdef int sort(self) except -1 nogil:
        # Leaves the entries' rows in `keys` and their values in `ascending`. A key is a value's
        # high bits above its row; values that differ only in the low bits are sorted again.
        cdef uint64_t* keys = &self.keys[0]
        cdef uint64_t key, low_bits = 0, row_mask = (1ULL << self.row_bits) - 1
        cdef Py_ssize_t i, end, start = 0, n = self.n_entries, n_missing = 0
        for i in range(n):
            key = sort_key(self.by_row[keys[i]])
            keys[i] |= key & ~row_mask
            low_bits |= (key ^ ((key >> 63) - 1)) & row_mask if key else 0
            n_missing += key == 0
        self.sort_keys(0, n)
        while low_bits and start < n:
            end = start + 1
            while end < n and keys[end] ^ keys[start] <= row_mask:
                end += 1
            if end > start + 1:
                for i in range(start, end):
                    keys[i] &= row_mask
                    keys[i] |= (sort_key(self.by_row[keys[i]]) & row_mask) << self.row_bits
                self.sort_keys(start, end)
            start = end
        for i in range(n):
            keys[i] &= row_mask
            self.ascending[i] = self.by_row[keys[i]]
        self.n_missing = n_missing
        return 0

    cdef int count_entries(self) except -1 nogil:
        cdef double[2] counts = [self.n_entries, self.n_missing]
        self.context.add_up(counts, 2)
        self.total_entries, self.total_missing = <Py_ssize_t>counts[0], <Py_ssize_t>counts[1]
        return 0

    cdef inline int count_steps(self) noexcept nogil:
        cdef Py_ssize_t n_present = self.total_entries - self.total_missing
        cdef double per_root = self.bins_per_root
        cdef double few_entries = min(self.total_rows / <double>SPARSE_BELOW_ONE_IN, SHORT_COLUMN)
        if self.exact and self.total_entries < few_entries:
            per_root = min(per_root, 1.0)  # Most of its cells would be empty in most leaves.
        return <int>min(per_root * sqrt(n_present + 1) + 1, self.max_bins)

    cdef inline int count_cuts(self) noexcept nogil:
        # Zeros take a bin of their own, and may cut another in two.
        return max(self.count_steps() - 2 * (self.total_entries < self.total_rows), 1)

    cdef void choose_bins(
        self, Column* column, const double* values, const int64_t* ranks, Py_ssize_t start,
        Py_ssize_t n,
    ) noexcept nogil:
        # Fills `bin_starts` with places in the ascending values[start:n]. Each of those is one
        # row's or, given `ranks`, stands for the rows from ranks[i] to ranks[i + 1].
        cdef Py_ssize_t i, end, first = start, n_distinct = start < n
        cdef Py_ssize_t n_present = self.total_entries - self.total_missing
        cdef bint zero_is_due = self.total_entries < self.total_rows
        cdef int step = 0, n_bins = 0, n_steps = self.count_cuts()
        cdef double middle, boundary = 0
        for i in range(start + 1, n):
            n_distinct += values[i] != values[i - 1]
        # Never having to scan is worth a few times the bins.
        cdef bint bin_per_value = (
            n_distinct + zero_is_due <= min(3 * self.count_steps(), self.max_bins)
        )
        self.bin_starts[0] = 0
        while start < n or zero_is_due:
            end = start
            if zero_is_due and (start == n or values[start] > 0):
                zero_is_due = False
                column.zero_bin = n_bins + 1
            else:
                while end < n and values[end] == values[start]:
                    end += 1
            middle = 0.5 * (ranks[start] + ranks[end] if ranks else start + end - 2 * first)
            if bin_per_value or start == end or n_bins == column.zero_bin or middle >= boundary:
                n_bins += 1
                self.bin_starts[n_bins] = start
                while step < n_steps and middle >= boundary:
                    step += 1
                    boundary = boundary_at(step, n_steps, n_present)
            start = end
        self.bin_starts[n_bins + 1] = n
        column.n_bins = n_bins

    cdef int choose_shared_bins(self, Column* column) except -1:
        # Chooses bins from an outline of all rows' values, then finds them among those held here.
        cdef Py_ssize_t n_present = self.total_entries - self.total_missing
        cdef int step, n_steps = self.count_cuts()
        own = np.asarray(self.ascending)[self.n_missing:self.n_entries]
        wanted = np.array([boundary_at(step, n_steps, n_present) for step in range(n_steps + 1)])
        runs, sizes = self.context.communicator.outline(own, wanted, n_present, self.max_bins)
        cdef const double[::1] values = runs
        cdef const int64_t[::1] ranks = np.concatenate([[0], sizes.cumsum()])
        self.choose_bins(column, &values[0], &ranks[0], 0, len(runs))
        starts = np.asarray(self.bin_starts)[1:column.n_bins + 2]
        starts[:] = self.n_missing + np.append(own.searchsorted(runs), len(own))[starts]
        return 0

    cdef int measure_bins(self, Column* column) except -1 nogil:
        cdef const uint32_t* starts = &self.bin_starts[0]
        cdef int bin
        self.allocate_bins(column)
        # `low` is negated at first, so that one exchange finds both ends of each bin.
        for bin in range(1, column.n_bins + 1):
            column.low[bin] = column.high[bin] = -INFINITY
            if bin == column.zero_bin:
                column.low[bin], column.high[bin] = -0.0, 0.0
            elif starts[bin] < starts[bin + 1]:
                column.low[bin] = -self.ascending[starts[bin]]
                column.high[bin] = self.ascending[starts[bin + 1] - 1]
        self.context.take_largest(column.low, 2 * (column.n_bins + 1))
        for bin in range(1, column.n_bins + 1):
            column.low[bin] = -column.low[bin]
            column.has_inner_cuts |= self.exact and column.low[bin] < column.high[bin]
        return 0

    cdef bint bin_numbers(self, Column* column) except -1 nogil:
        cdef bint is_sparse = self.total_entries * SPARSE_BELOW_ONE_IN < self.total_rows
        if not self.context.is_alone:
            with gil:
                self.choose_shared_bins(column)
        else:
            self.choose_bins(column, &self.ascending[0], NULL, self.n_missing, self.n_entries)
        self.measure_bins(column)
        column.has_missing = self.total_missing > 0
        if column.n_bins + column.has_missing + column.has_inner_cuts < 2:
            return False
        if not is_sparse:
            column.rank_bytes = max(1, (self.row_bits + 7) // 8)
        if is_sparse or column.has_inner_cuts:
            self.store_order(column)
        if is_sparse:
            column.values = Strided(
                <char*>self.copy(&self.ascending[0], self.n_entries, sizeof(double)),
                sizeof(double), True,
            )
        else:
            self.store_codes(column)
        return True

    cdef void* copy(self, const void* items, Py_ssize_t n, Py_ssize_t size) except NULL nogil:
        return memcpy(self.arena.take(n, size), items, n * size)

    cdef int store_order(self, Column* column) except -1 nogil:
        # Words are little-endian, so each row overwrites only the zeros that end the one before.
        cdef Py_ssize_t i
        column.starts = <uint32_t*>self.copy(&self.bin_starts[0], column.n_bins + 2, 4)
        cdef Py_ssize_t size = column.rank_bytes
        cdef uint8_t* order = <uint8_t*>self.arena.take(self.n_entries * size + ORDER_PADDING, 1)
        for i in range(self.n_entries):
            memcpy(order + i * size, &self.keys[i], sizeof(uint32_t))
        memset(order + self.n_entries * size, 0, ORDER_PADDING)
        column.order = <uint32_t*>order
        return 0

    cdef int store_codes(self, Column* column) except -1 nogil:
        cdef Py_ssize_t i
        cdef int bin
        while self.coarse_codes and column.has_inner_cuts and code_of(column, column.n_bins) > 255:
            column.code_shift += 1
        column.codes = self.arena.take(self.n_rows, 2 - has_narrow_codes(column))
        cdef Column own = column[0]  # No store can change a copy, so its fields stay in registers.
        cdef const uint64_t* rows = &self.keys[0]
        for i in range(self.n_rows if self.n_entries < self.n_rows else 0):
            set_code(&own, i, code_of(&own, own.zero_bin))
        for bin in range(own.n_bins + 1):
            for i in range(self.bin_starts[bin], self.bin_starts[bin + 1]):
                set_code(&own, rows[i], code_of(&own, bin))
        return 0

    cdef bint bin_levels(self, Column* column, Py_ssize_t n_levels) except -1 nogil:
        cdef int64_t[::1] bin_of_level
        cdef Py_ssize_t row, level, n_binned = 0
        cdef double value
        with gil:
            counts = np.zeros(n_levels, np.int64)
            bin_of_level = counts
        for row in range(self.n_rows):
            value = read(column.values, row)
            if value == value:
                bin_of_level[<Py_ssize_t>value] += 1
        with gil:
            counts[:] = self.context.communicator.sum(counts)
            frequent = counts >= self.min_level_rows
            n_binned, column.n_bins = counts[frequent].sum(), frequent.sum()
            counts[:] = frequent.cumsum() * frequent
        column.has_missing = n_binned < self.total_rows
        if column.n_bins + column.has_missing < 2:
            return False
        column.is_categorical = True
        self.allocate_bins(column)
        for level in range(n_levels):
            if bin_of_level[level]:
                column.low[bin_of_level[level]] = column.high[bin_of_level[level]] = level
        for row in range(self.n_rows):
            value = read(column.values, row)
            self.keys[row] = bin_of_level[<Py_ssize_t>value] if value == value else 0
        if column.n_bins > self.most_codes:
            self.list_levels(column)
            return True
        column.codes = self.arena.take(self.n_rows, 2 - has_narrow_codes(column))
        for row in range(self.n_rows):
            set_code(column, row, self.keys[row])
        return True

    cdef int list_levels(self, Column* column) except -1 nogil:
        # Too many levels for 16-bit codes are stored as a sparse column is, whose unlisted rows
        # are the missing ones. `keys` holds each row's bin, by which this is a counting sort.
        cdef uint32_t* starts = <uint32_t*>self.arena.zeros(column.n_bins + 3, sizeof(uint32_t))
        cdef Py_ssize_t row, bin
        for row in range(self.n_rows):
            starts[self.keys[row] + 2] += self.keys[row] > 0
        for bin in range(column.n_bins + 1):
            starts[bin + 2] += starts[bin + 1]
        column.starts = starts
        column.order = <uint32_t*>self.arena.take(self.n_rows, sizeof(uint32_t))
        for row in range(self.n_rows):
            if self.keys[row]:
                column.order[starts[self.keys[row] + 1]] = row
                starts[self.keys[row] + 1] += 1
        return 0


@cython.final
cdef class BinnedColumns(ColumnList):
    """The binned table: the columns of all ``parts``, without their scratch space."""

    def __init__(self, Py_ssize_t n_rows, rows, list parts):
        cdef ColumnList part
        cdef const Column* column
        ColumnList.__init__(self, sum([part.n_columns for part in parts]))
        self.n_rows, self.rows = n_rows, rows
        places = []  # Sorted, so that it does not matter which thread took which column.
        for part in parts:
            self.owners.append(part.owners)
            for index in range(part.n_columns):
                column = &part.columns[index]
                places.append((column.codes == NULL, column.position, <size_t>column))
        for is_sparse, _, address in sorted(places):
            self.columns[self.n_columns] = (<Column*><size_t>address)[0]
            self.n_columns += 1
            self.n_dense += not is_sparse
