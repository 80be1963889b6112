# Score cumulative cells against the screen's bar: see `Screen` for the terms. Cells of many
# columns are gathered first, so that a few long vector loops serve them all.

from libc.stdint cimport int64_t

from gbdt.binning.presort cimport Column
from gbdt.learner.cells cimport Cell, minus
from gbdt.learner.split.cuts cimport Search, needed_sign
from gbdt.learner.split.gain cimport (
    corner_ceiling,
    larger,
    reach_of,
    squared_with_margin,
    worst_deviation,
)
from gbdt.runtime.buffers cimport OwnDoubles, round_up
from gbdt.runtime.grid cimport bits_of


cdef enum:
    LANES = 8  # Doubles in the widest vector, and in a cache line.
    PADDING = 16  # Edges without rows follow the true ones, so that loops need no scalar end.


# Cells `first`, `first + stride` and so on, then `last`. Several plain columns count as one.
cdef struct Stretch:
    const Column* column
    const Cell* cells
    int first, last, stride
    bint missing_left
    Py_ssize_t start, end  # Among the gathered edges.


cdef struct Edges:  # Gathered as sums, which `score_edges` turns into these.
    double* deviation  # D
    double* steepness  # 1 / (A * B)
    double* reach  # How far D can have climbed in all, over the rows so far.
    double* count
    double* score


cdef inline bint has_gaps(const Stretch* stretch) noexcept nogil:
    # Whether there can be cuts between its edges.
    return stretch.stride > 1 or stretch.column.has_inner_cuts


cdef inline int cell_at(const Stretch* stretch, Py_ssize_t edge) noexcept nogil:
    return min(stretch.first + (edge - stretch.start) * stretch.stride, <Py_ssize_t>stretch.last)


cdef inline Cell left_of(const Stretch* stretch, int cell) noexcept nogil:
    if stretch.missing_left:
        return stretch.cells[cell]
    return minus(stretch.cells[cell], stretch.cells[0])


cdef inline Py_ssize_t count_edges_with_gaps(const Stretch* stretches, Py_ssize_t n) noexcept nogil:
    # Up to the end of the last stretch that has any.
    while n and not has_gaps(&stretches[n - 1]):
        n -= 1
    return stretches[n - 1].end if n else 0


cdef inline double corner_ceiling_of_gap(
    const Search* search, const Stretch* stretch, Py_ssize_t edge
) noexcept nogil:
    cdef Cell before = left_of(stretch, cell_at(stretch, edge - 1))
    cdef Cell after = left_of(stretch, cell_at(stretch, edge))
    return corner_ceiling(&search.rules, &search.fit, before, after)


cdef inline void open_gap(
    Stretch* opened, const Stretch* stretch, Py_ssize_t edge, bint extends
) noexcept nogil:
    # Makes `opened` hold each cell of the gap before `edge`, or extends it through them.
    if not extends:
        opened[0] = stretch[0]
        opened.first, opened.stride = cell_at(stretch, edge - 1), 1
    opened.last = cell_at(stretch, edge)


cdef inline void put_edge(Edges edges, Py_ssize_t edge, Cell left) noexcept nogil:
    edges.deviation[edge], edges.steepness[edge] = left.grad, left.hess
    edges.reach[edge], edges.count[edge] = left.positive_grad, left.count


cdef inline void put_four(
    Edges edges, Py_ssize_t edge, const Stretch* stretch, Py_ssize_t cell, Cell shift
) noexcept nogil:
    # All are read before any is written, so that each array takes one vector.
    cdef Cell[4] lefts
    cdef Py_ssize_t lane
    for lane in range(4):
        lefts[lane] = stretch.cells[min(cell + lane * stretch.stride, <Py_ssize_t>stretch.last)]
    for lane in range(4):
        edges.deviation[edge + lane] = lefts[lane].grad - shift.grad
    for lane in range(4):
        edges.steepness[edge + lane] = lefts[lane].hess - shift.hess
    for lane in range(4):
        edges.reach[edge + lane] = lefts[lane].positive_grad - shift.positive_grad
    for lane in range(4):
        edges.count[edge + lane] = lefts[lane].count - shift.count


cdef inline Py_ssize_t gather(Stretch* stretches, Py_ssize_t n, Edges edges) noexcept nogil:
    # Returns the number of edges.
    cdef Py_ssize_t index, lane, cell, edge = 0
    cdef Stretch stretch
    cdef Cell shift
    for index in range(n):
        stretches[index].start, stretch = edge, stretches[index]
        cell, shift = stretch.first, minus(stretch.cells[0], left_of(&stretch, 0))
        while cell + 3 * stretch.stride < stretch.last:
            put_four(edges, edge, &stretch, cell, shift)
            cell, edge = cell + 4 * stretch.stride, edge + 4
        put_four(edges, edge, &stretch, cell, shift)
        for lane in range(3):
            edge += cell + lane * stretch.stride < stretch.last
        stretches[index].end = edge = edge + 1
    for index in range(PADDING):
        put_edge(edges, edge + index, Cell(0, 0, 0, 0))
    return edge


cdef inline double top_of(const double* scores, Py_ssize_t n) noexcept nogil:
    # At least 0. Each lane has a top of its own, so that none waits for another.
    cdef double[LANES] tops
    cdef double top = 0
    cdef Py_ssize_t group, lane
    for lane in range(LANES):
        tops[lane] = 0
    for group in range(round_up(n, LANES) // LANES):
        for lane in range(LANES):
            tops[lane] = larger(tops[lane], scores[LANES * group + lane])
    for lane in range(LANES):
        top = larger(top, tops[lane])
    return top


cdef inline double score_edges(
    const Search* search, Py_ssize_t n, OwnDoubles deviation, OwnDoubles steepness,
    OwnDoubles reach, OwnDoubles count, OwnDoubles score,
) noexcept nogil:
    # Scores the cut at each gathered edge, and returns the top score.
    cdef double l2 = search.rules.l2, ratio = search.screen.ratio, min_rows = search.rules.min_rows
    cdef double all_hess = search.fit.total.hess, all_rows = search.fit.total.count
    cdef double d, value
    cdef Cell left
    cdef Py_ssize_t i
    cdef int sign = needed_sign(search)
    for i in range(round_up(n, LANES)):
        left = Cell(deviation[i], steepness[i], reach[i], count[i])
        deviation[i] = d = left.grad - (left.hess + l2) * ratio
        steepness[i] = 1 / ((left.hess + l2) * (all_hess - left.hess + l2) + 1e-200)
        reach[i] = reach_of(left, ratio)
        value = squared_with_margin(worst_deviation(d, d, -0.0, sign)) * steepness[i]
        score[i] = value if min(left.count, all_rows - left.count) >= min_rows else -1e300
    return top_of(score, n)


cdef inline void score_gaps(
    const Search* search, Edges edges, Py_ssize_t n, OwnDoubles score
) noexcept nogil:
    # Puts a ceiling on the cuts between each edge and the one before.
    cdef double min_rows = search.rules.min_rows, most_rows = search.fit.total.count - min_rows
    cdef double worst, value
    cdef Py_ssize_t i
    cdef int sign = needed_sign(search)
    for i in range(1, 1 + round_up(n - 1, LANES)):
        worst = worst_deviation(
            edges.deviation[i - 1], edges.deviation[i], edges.reach[i] - edges.reach[i - 1], sign
        )
        value = squared_with_margin(worst) * max(edges.steepness[i - 1], edges.steepness[i])
        if min(edges.count[i] - 1, most_rows) < max(edges.count[i - 1] + 1, min_rows):
            value = -1e300  # No cut inside leaves enough rows on both sides.
        score[i] = value


cdef inline Py_ssize_t next_at_least(
    const double* scores, Py_ssize_t start, Py_ssize_t n, double bar
) noexcept nogil:
    # Returns `n` if there is none.
    cdef int64_t i, found
    if scores[start] >= bar:
        return min(start, n)
    while start < n:
        found = 0
        for i in range(32):
            found |= <int64_t>(scores[start + i] >= bar) << i
        if found:  # The exponent of its lowest bit is that bit's place.
            return min(start + (bits_of(<double>(found & -found)) >> 52) - 1023, n)
        start += 32
    return n
