"""Random draws for rows. Each depends only on the seed and the row's number."""

from libc.stdint cimport int32_t, uint32_t, uint64_t

from gbdt.runtime.buffers cimport writable_doubles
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


cdef struct Job:
    double* out
    Py_ssize_t n_rows, first_row
    uint64_t stream
    int32_t bar


cdef void bernoulli_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    # This runs for every round, so it mixes 32 bits (as MurmurHash3 does), which vectorises.
    cdef Job job = (<Job*>data)[0]
    cdef double* out = job.out + chunk * CHUNK_ROWS
    cdef uint32_t bits, first = job.stream + job.first_row + chunk * CHUNK_ROWS
    cdef uint32_t salt = job.stream >> 32
    cdef int i
    for i in range(<int>chunk_size(chunk, job.n_rows)):
        bits = (first + i) * 0x9E3779B9U ^ salt
        bits = (bits ^ bits >> 16) * 0x85EBCA6BU
        bits = (bits ^ bits >> 13) * 0xC2B2AE35U
        out[i] = <int32_t>(<int32_t>(bits >> 1) <= job.bar)


def bernoulli(
    uint64_t seed, double share, Py_ssize_t n_rows, Py_ssize_t first_row, ThreadPool threads
):
    """Return 1 for about that share of the rows, and 0 for the others."""
    draws = np.empty(n_rows)
    cdef Job job = Job(
        writable_doubles(draws, n_rows), n_rows, first_row, scramble(seed),
        <int32_t>(share * 0x7FFFFFFF),
    )
    threads.release_and_run(bernoulli_task, &job, count_chunks(n_rows), 0.4 * n_rows)
    return draws
