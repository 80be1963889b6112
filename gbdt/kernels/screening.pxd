# Vector loops that score cumulative cells against the screen's bar: see `Screen` for the terms.

from libc.stdint cimport int64_t

from gbdt.kernels.cells cimport Cell, bits_of, from_bits
from gbdt.kernels.cuts cimport Search, needed_sign
from gbdt.kernels.gain cimport reach_of, squared_with_margin, worst_deviation


cdef extern from *:
    """
    typedef double* __restrict OwnDoubles;
    """
    ctypedef double* OwnDoubles  # Overlaps no other array, so loops over it vectorise.


cdef struct Edges:  # Scratch space, by cell.
    double* score
    double* deviation  # D
    double* reach  # How far D can have climbed in all, over the rows so far.
    double* steepness  # 1 / (A * B)
    double* count


cdef inline double score_edges(
    const Search* search, const Cell* cells, Py_ssize_t n, Cell shift, bint for_bins,
    OwnDoubles score, OwnDoubles deviation, OwnDoubles reach, OwnDoubles steepness,
    OwnDoubles count,
) noexcept nogil:
    # Scores the cut that has `cells[i] - shift` on its left, and returns the top score.
    # Only `score_bins` needs the last four arrays.
    cdef double l2 = search.rules.l2, ratio = search.screen.ratio, min_rows = search.rules.min_rows
    cdef double all_hess = search.fit.total.hess, all_rows = search.fit.total.count
    cdef double hess, n_rows, d, inverse, value
    cdef int64_t top = 0  # Positive doubles order as their bits do, and those vectorise.
    cdef Py_ssize_t i
    cdef int sign = needed_sign(search)
    for i in range(n):
        hess, n_rows = cells[i].hess - shift.hess, cells[i].count - shift.count
        d = cells[i].grad - shift.grad - (hess + l2) * ratio
        inverse = 1 / ((hess + l2) * (all_hess - hess + l2) + 1e-200)
        value = squared_with_margin(worst_deviation(d, d, 0, sign)) * inverse
        value = value if min(n_rows, all_rows - n_rows) >= min_rows else -1e300
        score[i] = value
        top = max(top, bits_of(value))
        if for_bins:
            deviation[i], reach[i] = d, reach_of(cells[i], ratio)
            steepness[i], count[i] = inverse, n_rows
    return from_bits(top)


cdef inline double score_bins(
    const Search* search, Edges edges, Py_ssize_t n, OwnDoubles score
) noexcept nogil:
    # Scores each bin with a ceiling on the cuts inside it, and returns the top score.
    cdef double min_rows = search.rules.min_rows, most_rows = search.fit.total.count - min_rows
    cdef double worst, value
    cdef int64_t top = 0
    cdef Py_ssize_t i
    cdef int sign = needed_sign(search)
    score[0] = -1e300
    for i in range(1, n):
        worst = worst_deviation(
            edges.deviation[i - 1], edges.deviation[i], edges.reach[i] - edges.reach[i - 1], sign
        )
        value = squared_with_margin(worst) * max(edges.steepness[i - 1], edges.steepness[i])
        if min(edges.count[i] - 1, most_rows) < max(edges.count[i - 1] + 1, min_rows):
            value = -1e300  # No cut inside leaves enough rows on both sides.
        score[i] = value
        top = max(top, bits_of(value))
    return from_bits(top)


cdef inline Py_ssize_t next_at_least(
    const double* scores, Py_ssize_t start, Py_ssize_t n, double bar
) noexcept nogil:
    # Returns `n` if there is none.
    cdef Py_ssize_t i, n_found
    while start + 32 <= n and scores[start] < bar:
        n_found = 0
        for i in range(32):
            n_found += scores[start + i] >= bar
        if n_found:
            break
        start += 32
    while start < n and scores[start] < bar:
        start += 1
    return start
