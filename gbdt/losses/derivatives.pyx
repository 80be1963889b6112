"""Values and derivatives of the commonest losses: fused, threaded and the same on every CPU."""

from libc.math cimport fabs

from gbdt.losses.elementary cimport exp, log1p
from gbdt.runtime.buffers cimport doubles, writable_doubles
from gbdt.runtime.thread_pool cimport CHUNK_ROWS, Task, ThreadPool, chunk_size, count_chunks

import numpy as np


cdef struct Job:
    Py_ssize_t n_rows
    Py_ssize_t n_outputs
    const double* y
    const double* raw
    double* grad
    double* hess
    double power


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


cdef void logistic_loss_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t row, start = chunk * CHUNK_ROWS
    cdef double raw
    for row in range(start, start + chunk_size(chunk, job.n_rows)):
        raw = job.raw[row]
        job.hess[row] = log1p(exp(-fabs(raw))) + (max(raw, 0.0) - job.y[row] * raw)


cdef inline void find_odds(
    Job job, Py_ssize_t start, Py_ssize_t n, double* top, double* total
) noexcept nogil:
    # Leaves each class's odds against the likeliest in `grad`, and sums them.
    cdef Py_ssize_t i, output, at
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


cdef void softmax_loss_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t i, label, start = chunk * CHUNK_ROWS, n = chunk_size(chunk, job.n_rows)
    cdef double[CHUNK_ROWS] top, total
    find_odds(job, start, n, top, total)
    for i in range(n):
        label = <Py_ssize_t>job.y[start + i]
        top[i] -= job.raw[label * job.n_rows + start + i]
    for i in range(n):
        job.hess[start + i] = top[i] + log1p(total[i] - 1)


cdef void softmax_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t i, output, at, start = chunk * CHUNK_ROWS, n = chunk_size(chunk, job.n_rows)
    cdef double[CHUNK_ROWS] top, total
    # Friedman's factor allows for all classes stepping at once.
    cdef double share, label, factor = job.n_outputs / (job.n_outputs - 1.0)
    find_odds(job, start, n, top, total)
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


cdef int run(Task task, y, raw, grad, hess, double power, ThreadPool threads) except -1:
    cdef Py_ssize_t n_rows = len(y), size = raw.size
    if not raw.shape == grad.shape == hess.shape or raw.shape[raw.ndim - 1] != n_rows:
        raise ValueError("raw, grad and hess must share a shape that ends in the length of y.")
    if size == 0:
        return 0
    cdef Job job = Job(
        n_rows, size // n_rows, doubles(y, n_rows), doubles(raw, size),
        writable_doubles(grad, size), writable_doubles(hess, size), power,
    )
    threads.release_and_run(task, &job, count_chunks(n_rows), 2 * size)
    return 0


cdef object losses(Task task, y, raw, threads):
    # The task writes them to the start of `hess`, and may use `grad` as scratch space.
    y, raw = np.ascontiguousarray(y, np.float64), np.ascontiguousarray(raw, np.float64)
    out = np.empty_like(raw)
    run(task, y, raw, out, out, 0, threads)
    return out


def logistic_loss(y, raw, threads):
    return losses(logistic_loss_task, y, raw, threads)


def softmax_loss(y, raw, threads):
    return losses(softmax_loss_task, y, raw, threads)[:1]


def squared(y, raw, grad, hess, threads):
    run(squared_task, y, raw, grad, hess, 0, threads)


def logistic(y, raw, grad, hess, threads):
    run(logistic_task, y, raw, grad, hess, 0, threads)


def softmax(y, raw, grad, hess, threads):
    run(softmax_task, y, raw, grad, hess, 0, threads)


def tweedie(y, raw, grad, hess, power, threads):
    run(tweedie_task, y, raw, grad, hess, power, threads)
