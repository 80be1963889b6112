"""Sums over risk sets: the rows that were still followed at a time.

Rows come in order of time, and ``starts`` bounds each stretch of equal times.
"""

from libc.math cimport INFINITY

from gbdt.losses.elementary cimport exp, log

import numpy as np


def logarithms(const double[::1] values):
    result = np.empty(len(values))
    cdef double[::1] out = result
    cdef Py_ssize_t i
    for i in range(len(values)):
        out[i] = log(values[i])
    return result


def expect_events(
    const Py_ssize_t[::1] starts,
    const double[::1] event,
    const double[::1] weight,
    const double[::1] raw,
    bint with_losses,
):
    """Each row's hazard up to its time, by Breslow's estimate; or its loss. Weight 0 gives 0."""
    cdef Py_ssize_t i, k, n_times = len(starts) - 1
    result = np.zeros(len(raw))
    cdef double[::1] out = result, tops = np.empty(n_times), risks = np.empty(n_times)
    cdef double[::1] sizes = np.empty(n_times)
    # `risk` is in units of exp(top) and `hazard` of exp(-top), where `top` is the risk set's
    # highest score. So neither overflows or vanishes, however far the scores lie apart.
    cdef double top = -INFINITY, risk = 0, size = 0, hazard = 0, n_events, log_mean
    with nogil:
        for k in reversed(range(n_times)):
            for i in range(starts[k], starts[k + 1]):
                if weight[i] > 0:
                    if raw[i] > top:
                        risk, top = risk * exp(top - raw[i]), raw[i]
                    risk += weight[i] * exp(raw[i] - top)
                    size += weight[i]
            tops[k], risks[k], sizes[k] = top, risk, size
        for k in range(n_times):
            if sizes[k] == 0:
                break
            if tops[k] < top:
                hazard, top = hazard * exp(tops[k] - top), tops[k]
            n_events = 0
            for i in range(starts[k], starts[k + 1]):
                n_events += weight[i] * event[i]
            hazard += n_events / risks[k]
            log_mean = log(risks[k] / sizes[k]) if with_losses and n_events else 0
            for i in range(starts[k], starts[k + 1]):
                if weight[i] > 0:
                    out[i] = hazard * exp(raw[i] - top)
                    if with_losses:
                        out[i] += event[i] * (log_mean + (top - raw[i]))
    return result


cdef inline void add(double[::1] tree, Py_ssize_t rank, double weight) noexcept nogil:
    rank += 1
    while rank < tree.shape[0]:
        tree[rank] += weight
        rank += rank & -rank


cdef inline double weight_below(const double[::1] tree, Py_ssize_t rank) noexcept nogil:
    cdef double total = 0
    while rank:
        total += tree[rank]
        rank -= rank & -rank
    return total


def count_pairs(
    const Py_ssize_t[::1] starts,
    const double[::1] event,
    const double[::1] weight,
    const Py_ssize_t[::1] rank,
):
    """Weigh the pairs of an event and a row that outlived it: those in order, and all.

    A pair is in order if the event has the higher ``rank``, and half so if the ranks are equal.
    """
    cdef double[::1] tree = np.zeros(len(rank) + 1)  # Fenwick's, of the weight of those rows.
    cdef double concordant = 0, comparable = 0, outliving = 0, lower
    cdef Py_ssize_t i, k
    with nogil:
        for k in reversed(range(starts.shape[0] - 1)):
            for i in range(starts[k], starts[k + 1]):
                if not event[i]:
                    add(tree, rank[i], weight[i])
                    outliving += weight[i]
            for i in range(starts[k], starts[k + 1]):
                if event[i]:
                    lower = (weight_below(tree, rank[i]) + weight_below(tree, rank[i] + 1)) / 2
                    concordant += weight[i] * lower
                    comparable += weight[i] * outliving
            for i in range(starts[k], starts[k + 1]):
                if event[i]:
                    add(tree, rank[i], weight[i])
                    outliving += weight[i]
    return concordant, comparable
