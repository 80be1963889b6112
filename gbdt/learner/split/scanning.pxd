# Go through a leaf's rows of one bin in presorted order, to try the cuts between them.

from libc.math cimport INFINITY
from libc.stdint cimport uint8_t, uint32_t

from gbdt.binning.presort cimport Column, row_at, value_at
from gbdt.learner.cells cimport Cell, Pairs, cell_of, pair_at, plus
from gbdt.learner.partition cimport LeafIds, leaf_of
from gbdt.learner.split.cuts cimport Search, may_hide_best, midpoint, offer
from gbdt.runtime.compress cimport Masks, store_places

cdef enum:
    ROWS_PER_CEILING = 16


# A bin that may hide a better cut than any known, with missing values on the given side.
cdef struct Suspect:
    double ceiling
    const Column* column
    Cell before  # All that a cut in this bin has on its left, short of the bin itself.
    Cell through  # The same with the bin.
    double n_missing
    int bin
    bint missing_left


cdef inline Py_ssize_t pick_ranks(
    const Column* column, Py_ssize_t rank, Py_ssize_t end, LeafIds leaf_ids, uint32_t leaf,
    const Masks* masks, uint32_t* ranks,
) noexcept nogil:
    # Lists those from `rank` to `end` that the leaf's rows have in the column's order.
    cdef Column own = column[0]
    cdef Py_ssize_t lane, n = 0
    cdef uint32_t mask
    while rank < end:  # The order is padded, so that eight can always be read.
        mask = 0
        if leaf_ids.narrow:
            for lane in reversed(range(8)):
                mask = 2 * mask + (leaf_ids.narrow[row_at(&own, rank + lane)] == <uint8_t>leaf)
        else:
            for lane in reversed(range(8)):
                mask = 2 * mask + (leaf_ids.wide[row_at(&own, rank + lane)] == leaf)
        mask &= 255 >> max(rank + 8 - end, 0)
        n += store_places(masks, mask, rank, ranks + n)
        rank += 8
    return n


cdef inline Cell sum_rows(
    const Pairs* pairs, const Column* column, const uint32_t* ranks, Py_ssize_t n
) noexcept nogil:
    cdef Cell total = Cell(0, 0, 0, 0)
    cdef Py_ssize_t i
    for i in range(n):
        total = plus(total, cell_of(pair_at(pairs, row_at(column, ranks[i]))))
    total.count = n
    return total


cdef inline Cell scan_rows(
    Search* search, int bin, Cell before, const Column* rows, const Pairs* pairs,
    const uint32_t* ranks, Py_ssize_t n,
) noexcept nogil:
    # Tries the cuts among rows of one bin, which have these ranks in the order of `rows`.
    # Returns the left side of the last cut.
    cdef Py_ssize_t i, start, stop = 0
    cdef Cell left, end = before
    cdef double low, high
    while stop < n - 1:
        left, start, stop = end, stop, min(stop + ROWS_PER_CEILING, n - 1)
        end = plus(left, sum_rows(pairs, rows, ranks + start, stop - start))
        if not may_hide_best(search, left, end):
            continue
        for i in range(start, stop):
            left = plus(left, cell_of(pair_at(pairs, row_at(rows, ranks[i]))))
            if may_hide_best(search, left, left):
                low, high = value_at(rows, ranks[i]), value_at(rows, ranks[i + 1])
                if low < high and offer(search, left, bin):
                    search.best.threshold = midpoint(low, high)
    return end


cdef inline double outermost(
    const Column* column, int bin, LeafIds leaf_ids, uint32_t leaf, int side
) noexcept nogil:
    # The leaf's greatest (side 1) or least (side -1) value in a bin, if any of them are held here.
    cdef Py_ssize_t i, rank, start = column.starts[bin], end = column.starts[bin + 1]
    for i in range(end - start):
        rank = end - 1 - i if side > 0 else start + i
        if leaf_of(leaf_ids, row_at(column, rank)) == leaf:
            return value_at(column, rank)
    return -side * INFINITY
