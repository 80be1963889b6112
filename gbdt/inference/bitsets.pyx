"""Whether a split lists a level, in one look-up however many levels it lists.

The levels of a column that any split lists get *codes* from 1 up; all others, and missing values,
get 0. A *table* has a byte for each code. Seven sets of levels on a column share a table, with a
bit each. Nested sets, as target statistics make, share one by the hundred: its byte counts the sets
that hold the level. So one look-up serves many splits.

Tables take room for sets times codes. The sets that would take them past a budget, which follows
the size of the trees, get none: a level is searched for among the places where it is listed.
"""

cimport cython
from libc.stdint cimport int64_t

from gbdt.runtime.sorting cimport last_at_most

from bisect import bisect_right

import numpy as np

cdef enum:
    # A table's bytes must not be negative.
    BITS_PER_TABLE = 7
    NESTED_PER_TABLE = 127

# The budget: so many bytes for any model, and so many more for each node and each listed level.
TABLE_ALLOWANCE, TABLE_BYTES_PER_ITEM = 2**24, 64


@cython.final
cdef class CategoryBitsets:
    def __cinit__(self, trees, slots):
        lists = trees.level_lists()
        if len(lists.splits) == 0:
            return
        # The distinct sets, list by list, and each list's from the smallest up.
        keys = lists.used.astype(np.int64) << 32 | trees.nodes["n_levels"][lists.splits]
        keys, first, which = np.unique(keys, True, True)
        test_of = np.zeros(len(slots), np.int32)
        test_of[lists.splits] = which
        self.test_of = test_of
        category_slots, categories = np.unique(slots[lists.splits[first]], return_inverse=True)
        cdef const Py_ssize_t[::1] category_of = categories
        cdef const int64_t[::1] firsts = lists.firsts[keys >> 32], sizes = keys & 0xFFFFFFFF
        cdef const Py_ssize_t[::1] edges = (keys >> 32).searchsorted(range(len(lists.sizes) + 1))
        self.n_categories = len(category_slots)
        self.arena = Arena()
        self.categories = <Category*>self.arena.zeros(self.n_categories, sizeof(Category))
        self.tests = <Membership*>self.arena.zeros(len(keys), sizeof(Membership))
        cdef Py_ssize_t i
        for i in range(self.n_categories):
            self.categories[i].slot = category_slots[i]
        for i in range(category_of.shape[0]):
            self.tests[i].category = category_of[i]
            self.tests[i].first, self.tests[i].stop = firsts[i], firsts[i] + sizes[i]
        for i in range(edges.shape[0] - 1):
            assign_tables(self, self.tests + edges[i], edges[i + 1] - edges[i])
        assign_codes(self, trees.levels, edges)
        budget = TABLE_ALLOWANCE + TABLE_BYTES_PER_ITEM * (len(slots) + len(trees.levels))
        fill_tables(self, trees.levels, len(keys), count_affordable(self, budget))
        if self.searches:
            self.places = places = trees.levels.argsort(kind="stable")
            n_levels = max([self.categories[i].n_levels for i in range(self.n_categories)])
            self.edges = trees.levels[places].searchsorted(np.arange(n_levels + 1))

    cdef bint search(self, const Membership* test, double x) noexcept nogil:
        # Whether the set holds `x`, which is a level and not its code.
        if not 0 <= x < self.categories[test.category].n_levels:
            return False
        cdef Py_ssize_t at = self.edges[<Py_ssize_t>x], n = self.edges[<Py_ssize_t>x + 1] - at
        if n == 0:
            return False
        at += last_at_most[Py_ssize_t](&self.places[at], n, test.stop - 1, 1)
        return test.first <= self.places[at] < test.stop

    cdef Py_ssize_t table_start(self, const Membership* test) noexcept nogil:
        cdef const Category* category = &self.categories[test.category]
        return category.first_table + test.table * category.n_codes

    cdef void encode(self, Py_ssize_t category, const double* x, Py_ssize_t n_rows,
                     double* out) noexcept nogil:
        cdef const int32_t* codes = &self.codes[self.categories[category].first_level]
        cdef double n_levels = self.categories[category].n_levels
        cdef Py_ssize_t row
        for row in range(n_rows):
            out[row] = codes[<Py_ssize_t>x[row]] if 0 <= x[row] < n_levels else 0


cdef void assign_tables(CategoryBitsets self, Membership* tests, Py_ssize_t n) noexcept nogil:
    # Requires the tests of one list's sets, smallest first.
    cdef Category* category = &self.categories[tests.category]
    cdef Py_ssize_t i
    if n >= BITS_PER_TABLE:
        for i in range(n):
            tests[n - 1 - i].table = category.n_tables + i // NESTED_PER_TABLE
            tests[n - 1 - i].mask, tests[n - 1 - i].bound = NESTED_PER_TABLE, i % NESTED_PER_TABLE
        category.n_tables = tests.table + 1
        return
    for i in range(n):
        if category.n_bits == 0:
            category.bit_table = category.n_tables
            category.n_tables += 1
        tests[i].table, tests[i].mask = category.bit_table, 1 << category.n_bits
        category.n_bits = (category.n_bits + 1) % BITS_PER_TABLE


cdef int assign_codes(CategoryBitsets self, const int32_t[::1] levels,
                      const Py_ssize_t[::1] edges) except -1:
    # The set before each later edge is a whole list.
    cdef Py_ssize_t i, k, whole, size = 0
    cdef Category* category
    for i in range(1, edges.shape[0]):
        whole = edges[i] - 1
        category = &self.categories[self.tests[whole].category]
        for k in range(self.tests[whole].first, self.tests[whole].stop):
            category.n_levels = max(category.n_levels, <Py_ssize_t>levels[k] + 1)
    for category in self.categories[:self.n_categories]:
        category.first_level, category.n_codes = size, 1
        size += category.n_levels
    self.codes = np.zeros(size, np.int32)
    for i in range(1, edges.shape[0]):
        whole = edges[i] - 1
        category = &self.categories[self.tests[whole].category]
        codes = &self.codes[category.first_level]
        for k in range(self.tests[whole].first, self.tests[whole].stop):
            if codes[levels[k]] == 0:
                codes[levels[k]] = category.n_codes
                category.n_codes += 1
    return 0


cdef Py_ssize_t count_affordable(CategoryBitsets self, int64_t budget) except -1:
    # The most tables that any one category may keep, so that all fit the budget.
    cdef Py_ssize_t i
    n_tables, n_codes = np.array([
        (self.categories[i].n_tables, self.categories[i].n_codes) for i in range(self.n_categories)
    ]).T
    return bisect_right(
        range(1, n_tables.max() + 1), budget, key=lambda most: n_tables.clip(max=most) @ n_codes
    )


cdef int fill_tables(CategoryBitsets self, const int32_t[::1] levels, Py_ssize_t n_tests,
                     Py_ssize_t most_tables) except -1:
    cdef Py_ssize_t i, k, start, size = 0
    cdef Category* category
    cdef int8_t* byte
    for category in self.categories[:self.n_categories]:
        category.first_table, category.n_tables = size, min(category.n_tables, most_tables)
        size += category.n_tables * category.n_codes
    self.tables = np.zeros(size + 1, np.int8)  # Walks read the first byte, even of no table.
    for i in range(n_tests):
        test = &self.tests[i]
        if test.table >= most_tables:
            test.table, self.searches = -1, True
            continue
        codes = &self.codes[self.categories[test.category].first_level]
        table = &self.tables[self.table_start(test)]
        start = test.first
        if i and test.mask == NESTED_PER_TABLE:
            if (test - 1).category == test.category and (test - 1).table == test.table:
                start = (test - 1).stop  # The smaller set gave its levels a higher count.
        for k in range(start, test.stop):
            byte = &table[codes[levels[k]]]
            if test.mask == NESTED_PER_TABLE:
                byte[0] = max(byte[0], <int8_t>(test.bound + 1))
            else:
                byte[0] |= test.mask
    return 0
