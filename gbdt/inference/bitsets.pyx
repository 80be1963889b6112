"""Whether a split lists a level, in one look-up however many levels it lists.

The levels of a column that any split lists get *codes* from 1 up; all others, and missing values,
get 0. Seven splits on a column share a *table*, which has a byte for each code and in it a bit for
each split. So the size follows the levels in use, and one look-up serves seven splits.
"""

cimport cython

from gbdt.inference.nodes cimport Node

import numpy as np


@cython.final
cdef class CategoryBitsets:
    def __cinit__(self, trees, slots):
        cdef const Node[::1] nodes = trees.nodes
        cdef const int32_t[::1] levels = trees.levels
        by_level = trees.nodes["n_levels"].nonzero()[0]
        if len(by_level) == 0:
            return
        # Of the splits on a column that share one list, the first stands for all.
        lists = np.array([slots, trees.nodes["first_level"], trees.nodes["n_levels"]])
        _, first, which = np.unique(lists[:, by_level], True, True, axis=1)
        cdef const Py_ssize_t[::1] splits = by_level[first]
        cdef const Py_ssize_t[::1] category_slots = np.unique(slots[splits])
        self.category_of = np.searchsorted(category_slots, slots)
        self.place_of = np.zeros(len(slots), np.intp)
        self.n_categories = category_slots.shape[0]
        self.arena = Arena()
        self.categories = <Category*>self.arena.zeros(self.n_categories, sizeof(Category))
        cdef Py_ssize_t i
        for i in range(self.n_categories):
            self.categories[i].slot = category_slots[i]
        assign_codes(self, &nodes[0], &levels[0], splits)
        fill_tables(self, &nodes[0], &levels[0], splits)
        places = np.asarray(self.place_of)
        places[by_level] = places[by_level[first[which.ravel()]]]

    cdef void encode(self, Py_ssize_t category, const double* x, Py_ssize_t n_rows,
                     double* out) noexcept nogil:
        cdef const int32_t* codes = &self.codes[self.categories[category].first_level]
        cdef double n_levels = self.categories[category].n_levels
        cdef Py_ssize_t row
        for row in range(n_rows):
            out[row] = codes[<Py_ssize_t>x[row]] if 0 <= x[row] < n_levels else 0


cdef int assign_codes(CategoryBitsets self, const Node* nodes, const int32_t* levels,
                      const Py_ssize_t[::1] splits) except -1:
    cdef Py_ssize_t i, k, size = 0
    cdef Category* category
    for i in range(splits.shape[0]):
        node, category = &nodes[splits[i]], &self.categories[self.category_of[splits[i]]]
        highest = <Py_ssize_t>levels[node.first_level + node.n_levels - 1]
        category.n_levels = max(category.n_levels, highest + 1)
        self.place_of[splits[i]] = category.n_splits
        category.n_splits += 1
    for category in self.categories[:self.n_categories]:
        category.first_level, category.n_codes = size, 1
        size += category.n_levels
    self.codes = np.zeros(size, np.int32)
    for i in range(splits.shape[0]):
        node, category = &nodes[splits[i]], &self.categories[self.category_of[splits[i]]]
        codes = &self.codes[category.first_level]
        for k in range(node.first_level, node.first_level + node.n_levels):
            if codes[levels[k]] == 0:
                codes[levels[k]] = category.n_codes
                category.n_codes += 1
    return 0


cdef int fill_tables(CategoryBitsets self, const Node* nodes, const int32_t* levels,
                     const Py_ssize_t[::1] splits) except -1:
    cdef Py_ssize_t i, k, size = 0
    cdef Category* category
    cdef int8_t* table
    cdef Py_ssize_t place
    for category in self.categories[:self.n_categories]:
        category.first_table = size
        category.n_tables = (category.n_splits - 1) // SPLITS_PER_TABLE + 1
        size += category.n_tables * category.n_codes
    self.tables = np.zeros(size, np.int8)
    for i in range(splits.shape[0]):
        node, category = &nodes[splits[i]], &self.categories[self.category_of[splits[i]]]
        place = self.place_of[splits[i]]
        codes = &self.codes[category.first_level]
        table = &self.tables[category.first_table + place // SPLITS_PER_TABLE * category.n_codes]
        for k in range(node.first_level, node.first_level + node.n_levels):
            table[codes[levels[k]]] |= 1 << place % SPLITS_PER_TABLE
    return 0
