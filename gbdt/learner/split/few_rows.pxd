# Search a column for a leaf with fewer rows than the column has bins, by sorting those rows.

from libc.math cimport INFINITY
from libc.stdint cimport uint32_t

from gbdt.binning.presort cimport Column, bin_of_row
from gbdt.learner.cells cimport Cell, Pairs, cell_of, pair_at, plus
from gbdt.learner.split.cuts cimport Search, between_bins, may_hide_best, midpoint, offer
from gbdt.runtime.buffers cimport read
from gbdt.runtime.sorting cimport Keyed, sort_keyed


cdef inline void search_by_sorting(
    Search* search, const uint32_t* rows, Py_ssize_t n_rows, const Pairs* pairs, Keyed* items
) noexcept nogil:
    # The trial column must be dense and numeric.
    cdef const Column* column = search.trial.column
    cdef Cell left, missing = Cell(0, 0, 0, 0)
    cdef Py_ssize_t i, side, n = 0
    cdef int bin
    for i in range(n_rows):
        if column.has_missing and bin_of_row(column, rows[i]) == 0:
            missing = plus(missing, cell_of(pair_at(pairs, rows[i])))
        else:
            if column.has_inner_cuts:
                items[n].key = read(column.values, rows[i])
            else:
                items[n].key = bin_of_row(column, rows[i])
            items[n].index = rows[i]
            n += 1
    sort_keyed(items, n)
    search.trial.n_missing = missing.count
    for side in range(1 + (missing.count > 0)):
        search.trial.missing_left, left = side, Cell(0, 0, 0, 0)
        if side:
            left = missing
        for i in range(n - side if missing.count else n - 1):
            left = plus(left, cell_of(pair_at(pairs, items[i].index)))
            if may_hide_best(search, left, left) and (
                i == n - 1 or items[i].key < items[i + 1].key
            ):
                bin = bin_of_row(column, items[i].index)
                if offer(search, left, bin):
                    search.best.threshold = (
                        INFINITY if i == n - 1
                        else midpoint(items[i].key, items[i + 1].key) if column.has_inner_cuts
                        else between_bins(column, bin, <int>items[i + 1].key)
                    )
