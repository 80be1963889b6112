# Cuts, the order among them, and one thread's search for the best.

from libc.math cimport NAN
from libc.stdint cimport int8_t

from gbdt.binning.presort cimport Column, bin_of
from gbdt.learner.cells cimport Cell, minus
from gbdt.learner.partition cimport LevelSide
from gbdt.learner.split.gain cimport (
    LeafFit,
    Rules,
    Screen,
    corner_ceiling,
    make_screen,
    raise_bar,
    reach_of,
    split_gain,
    squared_with_margin,
    worst_deviation,
)


cdef struct Cut:
    double gain
    const Column* column  # NULL until a cut is found.
    Cell left
    double n_missing
    bint missing_left
    int bin  # The last with rows on the left. For categories, the last place in their order.
    int next_bin  # The first with rows on the right, while `threshold` is not yet known.
    double threshold  # NaN for a cut between bins, until it is placed.
    LevelSide* levels  # For categories: those that the leaf has, by ascending bin.
    int n_levels


cdef struct Search:
    Rules rules
    LeafFit fit
    Screen screen
    const int8_t* directions  # Monotone constraints by position in the table.
    Cut best
    Cut trial  # The column in hand, and its missing values' side.
    int direction  # The column's monotone constraint.
    double luck  # What its best cut would gain by chance. Larger gains are discounted by that.
    char own_cache_line[64]


cdef inline Search start_search(
    const Rules* rules, const LeafFit* fit, const Cut* best, const int8_t* directions
) noexcept nogil:
    cdef Search search
    search.rules, search.fit, search.best, search.directions = rules[0], fit[0], best[0], directions
    search.screen = make_screen(rules, fit)
    raise_bar(&search.screen, best.gain)
    return search


cdef inline void aim(
    Search* search, const Column* column, double n_missing, bint missing_left
) noexcept nogil:
    search.trial.column, search.trial.threshold = column, NAN
    search.trial.n_missing, search.trial.missing_left = n_missing, missing_left
    search.direction, search.luck = search.directions[column.position], 0


cdef inline bint is_better(const Cut* cut, const Cut* other) noexcept nogil:
    # Ties go to the lowest column, then the lowest threshold, then missing values on the right.
    if cut.gain != other.gain or other.column == NULL or cut.column == NULL:
        return cut.gain > other.gain
    if cut.column != other.column:
        return cut.column.position < other.column.position
    cdef double n_below = cut.left.count - cut.missing_left * cut.n_missing
    cdef double other_below = other.left.count - other.missing_left * other.n_missing
    if n_below != other_below:
        return n_below < other_below
    return cut.missing_left < other.missing_left


cdef inline bint offer(Search* search, Cell left, int bin) noexcept nogil:
    # Returns whether this cut of the trial column is the new best.
    if search.trial.missing_left and left.count == search.trial.n_missing:
        return False  # Missing values against the rest has one form: all numbers go left.
    search.trial.gain = split_gain(&search.rules, &search.fit, left, search.direction)
    if search.luck and search.trial.gain > 0:
        search.trial.gain *= search.trial.gain / (search.trial.gain + search.luck)
    search.trial.left, search.trial.bin = left, bin
    if not is_better(&search.trial, &search.best):
        return False
    search.best = search.trial
    raise_bar(&search.screen, search.best.gain)
    return True


cdef inline int needed_sign(const Search* search) noexcept nogil:
    # D has the sign of the right value minus the left, unless l1 shrinks one past the other.
    return search.direction if search.rules.l1 == 0 else 0


cdef inline bint may_hide_best(const Search* search, Cell first, Cell last) noexcept nogil:
    # Whether any cut from the left side `first` to the left side `last` is worth an offer.
    cdef double l2 = search.rules.l2, ratio = search.screen.ratio, all_hess = search.fit.total.hess
    cdef double worst = worst_deviation(
        first.grad - (first.hess + l2) * ratio, last.grad - (last.hess + l2) * ratio,
        reach_of(minus(last, first), ratio), needed_sign(search),
    )
    return squared_with_margin(worst) >= search.screen.bar * min(
        (first.hess + l2) * (all_hess - first.hess + l2),
        (last.hess + l2) * (all_hess - last.hess + l2),
    ) and corner_ceiling(&search.rules, &search.fit, first, last) >= search.best.gain


cdef inline double midpoint(double low, double high) noexcept nogil:
    cdef double middle = 0.5 * low + 0.5 * high
    return middle if low <= middle < high else low


cdef inline double between_bins(const Column* column, int first, int last) noexcept nogil:
    # Halfway, but inside no bin, so that a row's code is enough to route it.
    cdef double middle = midpoint(column.high[first], column.low[last])
    cdef int bin = bin_of(column, middle)
    return middle if column.high[bin] <= middle else midpoint(column.high[bin], column.low[bin + 1])
