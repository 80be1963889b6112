# Search a sparse numeric column, given those of a leaf's rows that it lists. The rest are zeros.
# Each item has a rank in the column's order as its key, and a row as its index. They ascend.

from libc.math cimport INFINITY
from libc.stdint cimport uint32_t

from gbdt.binning.presort cimport Column, value_at
from gbdt.binning.sparse_rows cimport bin_at, count_listed
from gbdt.learner.cells cimport Cell, Pairs, cell_of, minus, pair_at, plus
from gbdt.learner.partition cimport LeafIds, leaf_of
from gbdt.learner.split.cuts cimport Search, between_bins, may_hide_best, midpoint, offer
from gbdt.runtime.sorting cimport Keyed

cdef enum:  # In place of a rank.
    ZEROS = -1
    NOTHING = -2


cdef inline Py_ssize_t pick_listed(
    const Column* column, LeafIds leaf_ids, uint32_t leaf, Keyed* items
) noexcept nogil:
    cdef const uint32_t* order = column.order
    cdef Py_ssize_t rank, n = 0
    cdef uint32_t row
    for rank in range(count_listed(column)):
        row = order[rank]
        items[n] = Keyed(rank, row)
        n += leaf_of(leaf_ids, row) == leaf
    return n


cdef inline void offer_between(
    Search* search, Cell left, Py_ssize_t below, Py_ssize_t above
) noexcept nogil:
    # Offers the cut between two ranks, unless nothing can part them.
    cdef const Column* column = search.trial.column
    cdef int bin = column.zero_bin if below == ZEROS else bin_at(column, below)
    cdef int next_bin = column.zero_bin if above < 0 else bin_at(column, above)
    cdef double low = 0 if below == ZEROS else value_at(column, below)
    cdef double high = 0 if above < 0 else value_at(column, above)
    if above == NOTHING:
        if offer(search, left, bin):
            search.best.threshold = INFINITY
    elif column.has_inner_cuts:
        if low < high and offer(search, left, bin):
            search.best.threshold = midpoint(low, high)
    elif bin < next_bin and offer(search, left, bin):
        search.best.threshold = between_bins(column, bin, next_bin)


cdef inline void search_listed(
    Search* search, const Keyed* items, Py_ssize_t n, const Pairs* pairs
) noexcept nogil:
    cdef const Column* column = search.trial.column
    cdef Cell left, missing = Cell(0, 0, 0, 0), zeros = search.fit.total
    cdef Py_ssize_t i, side, below, above, first = 0, first_positive
    for i in range(n):
        zeros = minus(zeros, cell_of(pair_at(pairs, items[i].index)))
    while first < n and items[first].key < column.starts[1]:
        missing = plus(missing, cell_of(pair_at(pairs, items[first].index)))
        first += 1
    first_positive = first
    while first_positive < n and items[first_positive].key < column.starts[column.zero_bin]:
        first_positive += 1
    search.trial.n_missing = missing.count
    for side in range(1 + (first > 0)):
        search.trial.missing_left, left, below = side, Cell(0, 0, 0, 0), NOTHING
        if side:
            left = missing
        for i in range(first, n + 1):
            if i == first_positive and zeros.count:
                if below != NOTHING and may_hide_best(search, left, left):
                    offer_between(search, left, below, ZEROS)
                left, below = plus(left, zeros), ZEROS
            above = <Py_ssize_t>items[i].key if i < n else NOTHING
            if i == n and (side or first == 0):
                break
            if below != NOTHING and may_hide_best(search, left, left):
                offer_between(search, left, below, above)
            if i < n:
                left, below = plus(left, cell_of(pair_at(pairs, items[i].index))), above
