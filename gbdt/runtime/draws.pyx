"""Random draws for rows. Each depends only on the seed and the row's number."""

from libc.math cimport fabs, sqrt, sqrtf
from libc.stdint cimport int32_t, uint32_t, uint64_t

from gbdt.runtime.buffers cimport View, doubles, view_of, writable_doubles
from gbdt.runtime.sorting cimport scramble
from gbdt.runtime.thread_pool cimport CHUNK_ROWS, ThreadPool, chunk_size, count_chunks

import numpy as np


cdef inline double draw(uint64_t stream, Py_ssize_t row) noexcept nogil:
    return <long long>(scramble(stream + row) >> 11) * 2.0 ** -53


def uniform(uint64_t seed, Py_ssize_t n_rows, Py_ssize_t first_row=0):
    """Return a number in [0, 1) for each row."""
    draws = np.empty(n_rows)
    cdef double[::1] out = draws
    cdef uint64_t stream = scramble(seed) + first_row
    for row in range(n_rows):
        out[row] = draw(stream, row)
    return draws


cdef inline double quick_draw(uint64_t stream, uint32_t row) noexcept nogil:
    # From 0 to 2^31. This runs for every round, so it mixes 32 bits (as MurmurHash3 does), which
    # vectorises.
    cdef uint32_t bits = (<uint32_t>stream + row) * 0x9E3779B9U ^ <uint32_t>(stream >> 32)
    bits = (bits ^ bits >> 16) * 0x85EBCA6BU
    bits = (bits ^ bits >> 13) * 0xC2B2AE35U
    return <int32_t>(bits >> 1)


cdef struct Job:
    double* out
    const double* weight  # NULL stands for all ones, here and in `hess`.
    Py_ssize_t n_rows, first_row
    uint64_t stream
    double share
    # Only for draws by gradient.
    const double* grad
    const double* hess
    Py_ssize_t n_outputs, pitch
    const double* factors  # For each output: of its gradient, and of its hessian.


cdef void bernoulli_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t i, start = chunk * CHUNK_ROWS
    cdef double bar = job.share * 0x7FFFFFFF
    for i in range(start, start + chunk_size(chunk, job.n_rows)):
        job.out[i] = 1 if quick_draw(job.stream, job.first_row + i) <= bar else 0
    for i in range(start, start + chunk_size(chunk, job.n_rows) if job.weight else 0):
        job.out[i] *= job.weight[i]


cdef void gradient_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t i, output, at, start = chunk * CHUNK_ROWS, n = chunk_size(chunk, job.n_rows)
    cdef double[CHUNK_ROWS] squares
    cdef float[CHUNK_ROWS] chances, weights  # Roots and quotients are much quicker in float32.
    cdef double g, h, of_grad, of_hess
    for i in range(n):
        squares[i], weights[i] = 0, job.weight[start + i] if job.weight else 1
    for output in range(job.n_outputs):
        at = output * job.pitch + start
        of_grad, of_hess = job.factors[2 * output], job.factors[2 * output + 1]
        for i in range(n):
            g, h = job.grad[at + i] * of_grad, (job.hess[at + i] if job.hess else 1) * of_hess
            squares[i] += g * g + h * h
    for i in range(n):
        chances[i] = sqrtf(<float>min(squares[i], 1e30)) * weights[i]
        chances[i] = max(min(chances[i], <float>1), <float>job.share)
    for i in range(n):
        job.out[start + i] = (
            weights[i] / chances[i]
            if quick_draw(job.stream, job.first_row + start + i) <= chances[i] * 2.0 ** 31 else 0
        )


cdef inline Job make_job(uint64_t seed, Py_ssize_t first_row, weight, out) except *:
    cdef Job job
    job.n_rows, job.first_row, job.stream = len(out), first_row, scramble(seed)
    job.out, job.weight = writable_doubles(out, job.n_rows), doubles(weight, job.n_rows)
    return job


def bernoulli(uint64_t seed, double share, Py_ssize_t first_row, weight, out, ThreadPool threads):
    """Give about that share of the rows their ``weight`` in ``out``, and the others 0."""
    cdef Job job = make_job(seed, first_row, weight, out)
    job.share = share
    threads.release_and_run(bernoulli_task, &job, count_chunks(job.n_rows), 0.4 * job.n_rows)


def probe_sizes(const Py_ssize_t[::1] probe, weight, const double[:, ::1] grad, hess):
    """Some rows' weighted derivatives without their signs, shaped ``(n_rows, n_outputs, 2)``."""
    cdef Py_ssize_t i, k, row, n_outputs = grad.shape[0], n_rows = grad.shape[1]
    cdef const double* weights = doubles(weight, n_rows)
    cdef const double* hessians = doubles(hess, n_outputs * n_rows)
    found = np.empty((len(probe), n_outputs, 2))
    cdef double[:, :, ::1] sizes = found
    cdef double scale
    for i in range(len(probe)):
        row = probe[i]
        scale = weights[row] if weights else 1
        for k in range(n_outputs):
            sizes[i, k, 0] = fabs(grad[k, row] * scale)
            sizes[i, k, 1] = fabs((hessians[k * n_rows + row] if hessians else 1) * scale)
    return found


def chance_factors(const double[:, ::1] sizes, double share, double hessian_pull):
    """For each column of `probe_sizes`, what turns it into chances that add up to the share."""
    cdef Py_ssize_t i, k, n = sizes.shape[0], n_sure
    found = np.empty(sizes.shape[1])
    cdef double[::1] factors = found, lengths = np.zeros(n), largest = np.empty(n // 100 + 1)
    cdef double typical, others, rate = 1e-9
    with nogil:
        for k in range(sizes.shape[1]):  # Typical sizes put the outputs on one scale.
            typical = trimmed_mean(sizes[:, k], largest)
            factors[k] = (hessian_pull if k % 2 else 1) / (typical if typical > 1e-150 else 1)
            for i in range(n):
                lengths[i] += min(sizes[i, k] * factors[k], 1e15) ** 2
        for i in range(n):
            lengths[i] = sqrt(lengths[i])
        # Some rows are drawn for sure, and the others' chances are their lengths times the rate.
        # It rises with each guess at the sure ones, until no more join them.
        while True:
            n_sure, others = 0, 0
            for i in range(n):
                n_sure += lengths[i] * rate >= 1
                others += lengths[i] if lengths[i] * rate < 1 else 0
            if not (share * n - n_sure) / max(others, 1e-9) > rate:
                break
            rate = (share * n - n_sure) / max(others, 1e-9)
        for k in range(sizes.shape[1]):
            factors[k] *= rate
    return found


cdef double trimmed_mean(const double[:] values, double[::1] largest) noexcept nogil:
    # Of all but the largest few, which are kept in ascending order meanwhile.
    cdef Py_ssize_t i, place, n_kept = min(len(largest), len(values) - 1)
    cdef double total = 0, value
    largest[:] = 0
    for i in range(len(values)):
        value = values[i]
        if n_kept > 0 and value > largest[0]:
            total, place = total + largest[0], 0
            while place + 1 < n_kept and largest[place + 1] < value:
                largest[place] = largest[place + 1]
                place += 1
            largest[place] = value
        else:
            total += value
    return total / max(len(values) - n_kept, 1)


def draw_by_gradient(
    uint64_t seed, double least_chance, Py_ssize_t first_row, weight, out, ThreadPool threads,
    grad, hess, const double[:, ::1] factors,
):
    """A row's chance is the length of its weighted derivatives times ``factors``, up to 1.

    If it is drawn, its ``weight`` over that chance goes into ``out``.
    """
    cdef Job job = make_job(seed, first_row, weight, out)
    cdef View view = view_of(grad)
    job.grad, job.hess = <double*>view.last_axis.data, NULL
    if hess is not None:
        job.hess = <double*>view_of(hess).last_axis.data
    job.n_outputs, job.pitch = factors.shape[0], view.first_stride // sizeof(double)
    job.factors, job.share = &factors[0, 0], least_chance
    threads.release_and_run(gradient_task, &job, count_chunks(job.n_rows), job.n_rows)
