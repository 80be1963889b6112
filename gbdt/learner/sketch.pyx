"""Reduce the derivatives of several outputs to one pair a row, on which a tree can be grown."""

from libc.string cimport memset

from gbdt.runtime.buffers cimport doubles, writable_doubles
from gbdt.runtime.thread_pool cimport CHUNK_ROWS, ThreadPool, chunk_size, count_chunks


cdef struct Job:
    Py_ssize_t n_rows
    Py_ssize_t n_outputs
    const double* direction
    const double* values
    double* out


cdef void project_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t i, output, start = chunk * CHUNK_ROWS, n = chunk_size(chunk, job.n_rows)
    cdef const double* values
    cdef double* out = job.out + start
    cdef double factor
    memset(out, 0, n * sizeof(double))
    for output in range(job.n_outputs):
        factor, values = job.direction[output], job.values + output * job.n_rows + start
        for i in range(n):
            out[i] += factor * values[i]


def project(direction, values, out, ThreadPool threads):
    """Set `out` to ``direction @ values``. Unlike BLAS, this adds in the same order everywhere."""
    cdef Py_ssize_t n_outputs = len(direction), n_rows = len(out)
    cdef Job job = Job(
        n_rows, n_outputs, doubles(direction, n_outputs), doubles(values, n_outputs * n_rows),
        writable_doubles(out, n_rows),
    )
    threads.release_and_run(project_task, &job, count_chunks(n_rows), 0.3 * n_outputs * n_rows)
