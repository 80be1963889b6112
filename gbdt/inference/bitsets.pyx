"""Whether a split lists a level, in one look-up however many levels it lists.

The levels of a column that any split lists get *codes* from 1 up; all others, and missing values,
get 0. A *table* has a byte for each code. Seven sets of levels on a column share a table, with a
bit each. Nested sets, as target statistics make, share one by the hundred: its byte counts the sets
that hold the level. So the size follows the levels in use, and one look-up serves many splits.
"""

cimport cython
from libc.stdint cimport int64_t

import numpy as np

cdef enum:
    # A table's bytes must not be negative.
    BITS_PER_TABLE = 7
    NESTED_PER_TABLE = 127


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
        for i in range(edges.shape[0] - 1):
            assign_tables(self, self.tests + edges[i], edges[i + 1] - edges[i])
        assign_codes(self, trees.levels, firsts, sizes, edges)
        fill_tables(self, trees.levels, firsts, sizes)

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


cdef int assign_codes(CategoryBitsets self, const int32_t[::1] levels, const int64_t[::1] firsts,
                      const int64_t[::1] sizes, const Py_ssize_t[::1] edges) except -1:
    # The set before each later edge is a whole list.
    cdef Py_ssize_t i, k, whole, size = 0
    cdef Category* category
    for i in range(1, edges.shape[0]):
        whole = edges[i] - 1
        category = &self.categories[self.tests[whole].category]
        for k in range(firsts[whole], firsts[whole] + sizes[whole]):
            category.n_levels = max(category.n_levels, <Py_ssize_t>levels[k] + 1)
    for category in self.categories[:self.n_categories]:
        category.first_level, category.n_codes = size, 1
        size += category.n_levels
    self.codes = np.zeros(size, np.int32)
    for i in range(1, edges.shape[0]):
        whole = edges[i] - 1
        category = &self.categories[self.tests[whole].category]
        codes = &self.codes[category.first_level]
        for k in range(firsts[whole], firsts[whole] + sizes[whole]):
            if codes[levels[k]] == 0:
                codes[levels[k]] = category.n_codes
                category.n_codes += 1
    return 0


cdef int fill_tables(CategoryBitsets self, const int32_t[::1] levels, const int64_t[::1] firsts,
                     const int64_t[::1] sizes) except -1:
    cdef Py_ssize_t i, k, n_done, size = 0
    cdef Category* category
    cdef int8_t* byte
    for category in self.categories[:self.n_categories]:
        category.first_table = size
        size += category.n_tables * category.n_codes
    self.tables = np.zeros(size, np.int8)
    for i in range(sizes.shape[0]):
        test = &self.tests[i]
        codes = &self.codes[self.categories[test.category].first_level]
        table = &self.tables[self.table_start(test)]
        n_done = 0
        if i and test.mask == NESTED_PER_TABLE:
            if self.table_start(test - 1) == self.table_start(test):
                n_done = sizes[i - 1]  # The smaller set gave these levels a higher count.
        for k in range(firsts[i] + n_done, firsts[i] + sizes[i]):
            byte = &table[codes[levels[k]]]
            if test.mask == NESTED_PER_TABLE:
                byte[0] = max(byte[0], <int8_t>(test.bound + 1))
            else:
                byte[0] |= test.mask
    return 0
