# Cuts of a categorical column: order a leaf's levels by their mean gradient, and cut that order.

from libc.stdint cimport uint8_t
from libc.string cimport memset

from gbdt.learner.cells cimport Cell, bin_sum, minus, plus
from gbdt.learner.split.cuts cimport Search, may_hide_best, offer
from gbdt.runtime.sorting cimport Keyed, sort_keyed


cdef enum:
    ABSENT = 2  # In `bin_goes_left`, for a level that the leaf has no rows of.


cdef inline Py_ssize_t order_levels(
    const Search* search, const Cell* cells, int n_bins, Keyed* order, Cell* rest
) noexcept nogil:
    # Missing values and the levels with too few rows are pooled in `rest`, listed as bin 0.
    cdef Py_ssize_t bin, n = 0
    cdef Cell level, pool = search.fit.total
    cdef double value = search.fit.value, smoothing = search.rules.level_smoothing + 1
    for bin in reversed(range(n_bins + 1)):
        level = bin_sum(cells, bin) if bin else pool
        if level.count >= (search.rules.min_level_rows if bin else 1):
            order[n] = Keyed((level.grad + value * level.hess) / (level.hess + smoothing), bin)
            n += 1
            if bin:
                pool = minus(pool, level)
    sort_keyed(order, n)
    rest[0] = pool
    return n


cdef inline void search_levels(Search* search, const Cell* cells, Keyed* order) noexcept nogil:
    cdef Cell rest, left = Cell(0, 0, 0, 0)
    cdef int place
    search.trial.missing_left = False
    cdef Py_ssize_t n = order_levels(search, cells, search.trial.column.n_bins, order, &rest)
    search.luck = search.rules.luck_per_level * (n - 2)
    for place in range(n - 1):
        left = plus(left, bin_sum(cells, order[place].index) if order[place].index else rest)
        if may_hide_best(search, left, left):
            offer(search, left, place)


cdef inline void side_of_levels(
    const Search* search, const Cell* cells, int n_bins, int last_left, Keyed* order,
    uint8_t* goes_left,
) noexcept nogil:
    cdef Py_ssize_t bin, place
    cdef Cell rest
    cdef double n_rows
    order_levels(search, cells, n_bins, order, &rest)
    memset(goes_left, False, n_bins + 1)
    for place in range(last_left + 1):
        goes_left[order[place].index] = True
    for bin in reversed(range(n_bins + 1)):
        n_rows = bin_sum(cells, bin).count
        if n_rows < search.rules.min_level_rows:
            goes_left[bin] = goes_left[0] if n_rows else ABSENT
