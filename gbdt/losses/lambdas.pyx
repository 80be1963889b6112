"""LambdaMART's derivatives, and NDCG. Query q is the rows from starts[q] to starts[q + 1]."""

from libc.math cimport exp, fabs, log2
from libc.stdint cimport int64_t

from gbdt.runtime.arena cimport Arena
from gbdt.runtime.buffers cimport OwnDoubles
from gbdt.runtime.sorting cimport Keyed, sort_keyed
from gbdt.runtime.thread_pool cimport ThreadPool

import numpy as np

cdef enum:
    QUERIES_PER_TASK = 16


cdef struct Ranked:  # One query's rows, best score first.
    Keyed* order
    double* gain
    double* score
    double* odds  # exp(score), up to a common factor.
    double* grad
    double* hess


cdef struct Job:
    const int64_t* starts
    Py_ssize_t n_queries
    Py_ssize_t top
    const double* gain  # By row, as a share of the query's best possible DCG.
    const double* raw
    const double* discount
    double* first_out
    double* second_out
    Ranked* scratch


cdef Py_ssize_t rank(const Job* job, Py_ssize_t query, Keyed* order) noexcept nogil:
    cdef Py_ssize_t i, start = job.starts[query], n = job.starts[query + 1] - start
    for i in range(n):
        order[i] = Keyed(-job.raw[start + i], start + i)
    sort_keyed(order, n)
    return n


cdef inline void pull(
    const Ranked* rows, const double* discount, Py_ssize_t other, Py_ssize_t n, double closeness,
    OwnDoubles grad, OwnDoubles hess,
) noexcept nogil:
    # Adds one row's pull on each of the first n: the logistic loss of the pair's order, weighted
    # by what swapping them does to NDCG, and more for pairs whose scores are close.
    cdef double gain = rows.gain[other], odds = rows.odds[other], score = rows.score[other]
    cdef double lead, stake, inverse, wrong, own_discount = discount[other]
    cdef Py_ssize_t i
    for i in range(n):
        lead = rows.gain[i] - gain
        stake = lead * fabs(discount[i] - own_discount) / (closeness + fabs(rows.score[i] - score))
        inverse = 1 / (rows.odds[i] + odds)
        wrong = (odds if lead > 0 else rows.odds[i]) * inverse
        grad[i] -= stake * wrong
        hess[i] += fabs(stake) * wrong * (1 - wrong)


cdef void derive_query(const Job* job, Py_ssize_t query, Ranked* rows) noexcept nogil:
    cdef Py_ssize_t i, n = rank(job, query, rows.order), top = min(job.top, n)
    for i in range(n):
        rows.gain[i], rows.score[i] = job.gain[rows.order[i].index], -rows.order[i].key
        rows.odds[i] = exp(max(rows.score[i] - rows.score[0], -600.0))
        rows.grad[i] = rows.hess[i] = 0
    cdef double total = 0, closeness = 0.01 if rows.score[0] > rows.score[n - 1] else 1
    for i in range(n):  # A pair counts if either row is near the top.
        pull(rows, job.discount, i, n if i < top else top, closeness, rows.grad, rows.hess)
    for i in range(n):
        total += fabs(rows.grad[i])
    # Damping the total keeps long or badly ranked queries from drowning the others.
    cdef double damping = log2(1 + total) / total if total > 0 else 1
    for i in range(n):
        job.first_out[rows.order[i].index] = damping * rows.grad[i]
        job.second_out[rows.order[i].index] = damping * rows.hess[i]


cdef void score_query(const Job* job, Py_ssize_t query, Keyed* order) noexcept nogil:
    # Rows with equal scores share their places, so the order of the input cannot matter.
    cdef Py_ssize_t end, start = 0, n = rank(job, query, order)
    cdef double gains, discounts, total = 0
    while start < min(n, job.top):
        end, gains, discounts = start, 0, 0
        while end < n and order[end].key == order[start].key:
            gains += job.gain[order[end].index]
            discounts += job.discount[end] if end < job.top else 0
            end += 1
        total += gains * discounts / (end - start)
        start = end
    job.first_out[query] = total


cdef void query_task(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Job* job = <Job*>data
    cdef Py_ssize_t query, start = task * QUERIES_PER_TASK
    for query in range(start, min(start + QUERIES_PER_TASK, job.n_queries)):
        if job.second_out:
            derive_query(job, query, &job.scratch[thread])
        else:
            score_query(job, query, job.scratch[thread].order)


cdef int run(
    const int64_t[::1] starts, const double[::1] gain, const double[::1] raw, Py_ssize_t top,
    double* first_out, double* second_out, ThreadPool threads,
) except -1:
    if not np.isfinite(raw).all():
        raise ValueError("The ranking scores are no longer finite. Lower learning_rate.")
    cdef Arena arena = Arena()
    cdef Py_ssize_t thread, n = np.diff(starts).max(initial=0), n_queries = starts.shape[0] - 1
    cdef const double[::1] discount = 1 / np.log2(np.arange(2.0, n + 2))
    cdef Ranked* scratch = <Ranked*>arena.take(threads.size, sizeof(Ranked))
    cdef double* space
    for thread in range(threads.size):
        space = <double*>arena.take(5 * n, sizeof(double))
        scratch[thread] = Ranked(
            <Keyed*>arena.take(n, sizeof(Keyed)),
            space, space + n, space + 2 * n, space + 3 * n, space + 4 * n,
        )
    cdef Job job = Job(
        &starts[0], n_queries, top, &gain[0], &raw[0], &discount[0], first_out, second_out, scratch
    )
    with nogil:
        threads.run(query_task, &job, (n_queries - 1) // QUERIES_PER_TASK + 1, 30 * raw.shape[0])
    return 0


def lambdas(starts, gain, raw, top, double[::1] grad, double[::1] hess, threads):
    run(starts, gain, raw, top, &grad[0], &hess[0], threads)


def dcg(starts, gain, raw, top, threads):
    """Return each query's discounted gain over its first `top` places."""
    totals = np.empty(len(starts) - 1)
    cdef double[::1] out = totals
    run(starts, gain, raw, top, &out[0], NULL, threads)
    return totals
