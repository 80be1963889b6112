"""Derivatives of the commonest losses: fused, threaded and the same on every CPU."""

from libc.math cimport fabs
from libc.stdint cimport uint64_t

from gbdt.kernels.cells cimport bits_of, from_bits
from gbdt.kernels.team cimport (
    CHUNK_ROWS,
    Task,
    Team,
    chunk_size,
    count_chunks,
    current_team,
)


cdef struct Job:
    Py_ssize_t n_rows
    Py_ssize_t n_outputs
    const double* y
    const double* raw
    double* grad
    double* hess
    double power


cdef inline double exp(double x) noexcept nogil:
    # Relative error under 1e-14. Unlike the C library's it vectorises, and it never overflows.
    x = min(max(x, -700.0), 700.0)
    # Adding 1.5 * 2^52 rounds to a whole number and leaves it in the low bits.
    cdef double shifted = x * 1.4426950408889634 + 6755399441055744.0
    cdef double n_doublings = shifted - 6755399441055744.0
    cdef double r = x - n_doublings * 0.693145751953125 - n_doublings * 1.4286068203094172e-06
    cdef double r2 = r * r, r4 = r2 * r2
    return from_bits(<uint64_t>(bits_of(shifted) + 1023) << 52) * (
        1 + r + r2 * (1 / 2.0 + r * (1 / 6.0))
        + r4 * (
            1 / 24.0 + r * (1 / 120.0) + r2 * (1 / 720.0 + r * (1 / 5040.0))
            + r4 * (
                1 / 40320.0 + r * (1 / 362880.0) + r2 * (1 / 3628800.0 + r * (1 / 39916800.0))
            )
        )
    )


cdef void squared_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t row, start = chunk * CHUNK_ROWS
    for row in range(start, start + chunk_size(chunk, job.n_rows)):
        job.grad[row] = job.raw[row] - job.y[row]


cdef void logistic_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t row, start = chunk * CHUNK_ROWS
    cdef double odds, likely, unlikely, raw, y
    for row in range(start, start + chunk_size(chunk, job.n_rows)):
        raw, y = job.raw[row], job.y[row]
        odds = exp(-fabs(raw))
        likely = 1 / (1 + odds)
        unlikely = odds * likely
        job.grad[row] = 1 - y - unlikely if raw > 0 else unlikely - y
        job.hess[row] = likely * unlikely


cdef void softmax_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t i, output, at, start = chunk * CHUNK_ROWS, n = chunk_size(chunk, job.n_rows)
    cdef double[CHUNK_ROWS] top, total
    # Friedman's factor allows for all classes stepping at once.
    cdef double share, label, factor = job.n_outputs / (job.n_outputs - 1.0)
    for i in range(n):
        top[i], total[i] = job.raw[start + i], 0
    for output in range(job.n_outputs):
        at = output * job.n_rows + start
        for i in range(n):
            top[i] = max(top[i], job.raw[at + i])
    for output in range(job.n_outputs):
        at = output * job.n_rows + start
        for i in range(n):
            job.grad[at + i] = exp(job.raw[at + i] - top[i])
            total[i] += job.grad[at + i]
    for output in range(job.n_outputs):
        at, label = output * job.n_rows + start, output
        for i in range(n):
            share = job.grad[at + i] / total[i]
            job.grad[at + i] = share - 1 if job.y[start + i] == label else share
            job.hess[at + i] = factor * share * (1 - share)


cdef void tweedie_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t row, start = chunk * CHUNK_ROWS
    cdef double observed, expected
    for row in range(start, start + chunk_size(chunk, job.n_rows)):
        observed = job.y[row] * exp((1 - job.power) * job.raw[row])
        expected = exp((2 - job.power) * job.raw[row])
        job.grad[row] = expected - observed
        job.hess[row] = (2 - job.power) * expected + (job.power - 1) * observed


cdef int run(Task task, const double[::1] y, raw, grad, hess, double power) except -1:
    cdef Team team = current_team()
    cdef const double[::1] raw_items = raw.reshape(-1)
    cdef double[::1] grad_items = grad.reshape(-1), hess_items = hess.reshape(-1)
    cdef Py_ssize_t n_rows = y.shape[0], size = raw_items.shape[0]
    if not raw.shape == grad.shape == hess.shape or raw.shape[raw.ndim - 1] != n_rows:
        raise ValueError("raw, grad and hess must share a shape that ends in the length of y.")
    if size == 0:
        return 0
    cdef Job job = Job(
        n_rows, size // n_rows, &y[0], &raw_items[0], &grad_items[0], &hess_items[0], power
    )
    team.release_and_run(task, &job, count_chunks(n_rows), size)
    return 0


def squared(y, raw, grad, hess):
    run(squared_task, y, raw, grad, hess, 0)


def logistic(y, raw, grad, hess):
    run(logistic_task, y, raw, grad, hess, 0)


def softmax(y, raw, grad, hess):
    run(softmax_task, y, raw, grad, hess, 0)


def tweedie(y, raw, grad, hess, power):
    run(tweedie_task, y, raw, grad, hess, power)
