# Cuts of a categorical column: order a leaf's levels by their mean gradient, and cut that order.

from gbdt.learner.cells cimport Cell, bin_sum, minus, plus
from gbdt.learner.partition cimport LevelSide
from gbdt.learner.split.cuts cimport Cut, Search, may_hide_best, offer
from gbdt.runtime.arena cimport Arena
from gbdt.runtime.sorting cimport Keyed, sort_keyed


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


cdef inline void search_levels(
    Search* search, const Cell* cells, int n_bins, Keyed* order
) noexcept nogil:
    cdef Cell rest, left = Cell(0, 0, 0, 0)
    cdef int place
    search.trial.missing_left = False
    cdef Py_ssize_t n = order_levels(search, cells, n_bins, order, &rest)
    search.luck = search.rules.luck_per_level * (n - 2)
    for place in range(n - 1):
        left = plus(left, bin_sum(cells, order[place].index) if order[place].index else rest)
        if may_hide_best(search, left, left):
            offer(search, left, place)


cdef inline int describe_levels(
    const Search* search, Cut* cut, const Cell* cells, int n_bins, Keyed* order, Arena arena
) except -1 nogil:
    # Lists the side of each level that the leaf has, from the cut's place in their order.
    cdef Py_ssize_t bin, place
    cdef Cell rest
    cdef bint rest_goes_left = False
    cdef LevelSide* level
    order_levels(search, cells, n_bins, order, &rest)
    for place in range(cut.bin + 1):
        order[place].key = order[place].index
        rest_goes_left |= order[place].index == 0
    sort_keyed(order, cut.bin + 1)
    cut.levels = <LevelSide*>arena.take(
        min(n_bins + 1, <Py_ssize_t>search.fit.total.count), sizeof(LevelSide)
    )
    cut.n_levels, place = 0, rest_goes_left
    for bin in range(n_bins + 1):
        if bin_sum(cells, bin).count:
            level, cut.n_levels = &cut.levels[cut.n_levels], cut.n_levels + 1
            level[0] = LevelSide(bin, rest_goes_left)
            if bin and bin_sum(cells, bin).count >= search.rules.min_level_rows:
                level.goes_left = place <= cut.bin and order[place].index == bin
                place += level.goes_left
    cut.missing_left, cut.threshold = rest_goes_left and cells[0].count > 0, 0
    return 0
