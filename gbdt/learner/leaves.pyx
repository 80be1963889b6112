"""Weighted statistics of each leaf's rows, from which a loss works out the leaf values."""

cimport cython
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from gbdt.learner.cells cimport pair_at
from gbdt.learner.partition cimport LeafIds, Span, leaf_of
from gbdt.runtime.arena cimport Arena
from gbdt.runtime.buffers cimport address_of, doubles, writable_doubles
from gbdt.runtime.grid cimport rounded, rounded_to_integer
from gbdt.runtime.sorting cimport Keyed, choose_pivot, move_to_front
from gbdt.runtime.thread_pool cimport CHUNK_ROWS, cede_gil, claim_gil, chunk_size, count_chunks

import numpy as np

cdef enum:
    SUM_LANES = 4  # Neighbouring rows of one leaf need not wait for each other's sums.


cdef struct Job:
    void* partition
    const double* values
    const Pair* pairs
    double* out
    double level
    Keyed** scratch
    Py_ssize_t n_leaves


cdef inline Py_ssize_t total_weight(const Keyed* items, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, total = 0
    for i in range(n):
        total += items[i].index
    return total


cdef inline double weight_needed(double level, double total) noexcept nogil:
    return max(level * total * (1 - 1e-12), 0.5)


cdef double weighted_select(Keyed* items, Py_ssize_t n, double level) noexcept nogil:
    # The least key with that share of the weight at or below it. An item's index is its weight.
    cdef double pivot, needed = weight_needed(level, total_weight(items, n))
    cdef Py_ssize_t n_front, front_weight
    cdef bint front_is_pivot
    while n:
        pivot = choose_pivot(items, n)
        n_front = move_to_front(items, n, pivot, False)
        front_is_pivot = n_front == 0
        if front_is_pivot:
            n_front = move_to_front(items, n, pivot, True)
        front_weight = total_weight(items, n_front)
        if front_weight < needed:
            items, n, needed = items + n_front, n - n_front, needed - front_weight
        elif front_is_pivot:
            return pivot
        else:
            n = n_front
    return 0


cdef void quantile_task(void* data, Py_ssize_t leaf, int thread) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef const uint32_t* rows = (<Partition>job.partition).rows
    cdef Keyed* items = job.scratch[leaf]
    cdef Py_ssize_t shard, i, n = 0
    cdef Span span
    for shard in range((<Partition>job.partition).n_shards):
        span = (<Partition>job.partition).span(leaf, shard)
        for i in range(span.start, span.end):
            items[n].key = job.values[rows[i]]
            items[n].index = <Py_ssize_t>job.pairs[rows[i]].hess if job.pairs else 1
            n += 1
    job.out[leaf] = weighted_select(items, n, job.level)


cdef void sum_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef SumJob job = (<SumJob*>data)[0]
    cdef Py_ssize_t i, at, start = chunk * CHUNK_ROWS
    cdef Py_ssize_t n = chunk_size(chunk, (<Partition>job.partition).n_rows)
    cdef LeafIds leaf_ids = (<Partition>job.partition).leaf_ids
    cdef int64_t* sums = job.sums + 2 * SUM_LANES * job.pitch * thread
    cdef int64_t[CHUNK_ROWS] grad, hess
    cdef uint32_t no_leaf = job.pitch - 1
    cdef double weight
    for i in range(n):
        weight = job.weight[start + i] if job.weight else 1
        grad[i] = rounded_to_integer(rounded(job.grad[start + i] * job.scale.grad) * weight)
        hess[i] = rounded_to_integer(
            rounded((job.hess[start + i] if job.hess else 1) * job.scale.hess) * weight
        )
    for i in range(n):
        at = 2 * (min(leaf_of(leaf_ids, start + i), no_leaf) + (i & SUM_LANES - 1) * job.pitch)
        sums[at] += grad[i]
        sums[at + 1] += hess[i]


cdef void weight_task(void* data, Py_ssize_t index, int thread) noexcept nogil:
    # Visits only the rows that the tree was grown on, which may be few.
    cdef SumJob job = (<SumJob*>data)[0]
    cdef const uint32_t* rows = (<Partition>job.partition).rows
    cdef Span span = (<Partition>job.partition).span(index % job.pitch, index // job.pitch)
    cdef int64_t total = 0
    cdef Py_ssize_t i
    for i in range(span.start, span.end):
        total += rounded_to_integer(job.scale.hess * job.weight[rows[i]])
    job.sums[index] = total


cdef void add_task(void* data, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef LeafIds leaf_ids = (<Partition>job.partition).leaf_ids
    cdef double* out = job.out
    cdef Py_ssize_t row, start = chunk * CHUNK_ROWS
    cdef Py_ssize_t end = start + chunk_size(chunk, (<Partition>job.partition).n_rows)
    cdef double[256] by_id
    if leaf_ids.narrow:  # Without a branch, which row sampling would make unpredictable.
        memcpy(by_id, job.values, job.n_leaves * sizeof(double))
        by_id[255] = -0.0
        for row in range(start, end):
            out[row] += by_id[leaf_ids.narrow[row]]
    else:
        for row in range(start, end):
            if leaf_ids.wide[row] < job.n_leaves:
                out[row] += job.values[leaf_ids.wide[row]]


cdef inline Job make_job(Leaves leaves, const double* values, double* out) noexcept:
    return Job(<void*>leaves.partition, values, NULL, out, 0, NULL, leaves.n_leaves)


@cython.final
cdef class Leaves:
    """The rows of a tree's leaves, with their weights. It starts as one leaf of all rows.

    Arguments hold a float64 for each row, and results one for each leaf. On a cluster, the
    arguments cover the rows held here, and the results all rows.
    """

    def __init__(self, Py_ssize_t n_rows, weight, Context context=None, Py_ssize_t max_leaves=1):
        self.context = context or Context()
        self.partition = Partition(n_rows, max_leaves, self.context.threads)
        self.gradients = Gradients(n_rows, self.context)
        self.n_leaves = 1
        self.set_weight(weight, False)
        if max_leaves == 1:  # A tree lists its own rows, which may be few.
            self.partition.reset(self.weight_data)

    cdef int set_weight(self, weight, bint is_mask) except -1:
        self.weight, self.weight_data = weight, doubles(weight, self.partition.n_rows)
        self.counts_rows, self.weights = weight is None or is_mask, None
        return 0

    cdef const double[::1] by_row(self, values):
        values = np.ascontiguousarray(values, np.float64)
        if values.shape != (self.partition.n_rows,):
            raise ValueError(
                f"Expected a value for each of {self.partition.n_rows} rows, not {values.shape}."
            )
        return values

    cdef bint is_uniform(self, Py_ssize_t leaf) noexcept nogil:
        # Whether all the leaf's rows call for the same step, so that no split can gain.
        cdef Pair row, last = Pair(0, 0)
        cdef Py_ssize_t shard, i
        cdef Span span
        for shard in range(self.partition.n_shards):
            span = self.partition.span(leaf, shard)
            for i in range(span.start, span.end):
                row = pair_at(&self.gradients.pairs, self.partition.rows[i])
                if row.hess == 0 or row.grad * last.hess != last.grad * row.hess:
                    return False
                last = row
        return True

    cdef object sum_pairs(
        self, const double* grad, const double* hess, const double* weight, Py_ssize_t n_outputs
    ):
        # The weighted sums of both, shaped (2, n_outputs, n_leaves).
        cdef Py_ssize_t k, n_rows = self.partition.n_rows, pitch = self.n_leaves + 1
        parts = np.zeros((n_outputs, self.context.threads.size * SUM_LANES, pitch, 2), np.int64)
        cdef Py_ssize_t stride = parts.size // n_outputs
        cdef double[:, :, ::1] scales = np.empty((n_outputs, 1, 2))
        cdef SumJob job = SumJob(
            <void*>self.partition, grad, hess, weight, Pair(0, 0),
            <int64_t*>address_of(parts), pitch,
        )
        with nogil:
            cede_gil()
            for k in range(n_outputs):
                job.grad, job.hess = grad + k * n_rows, hess + k * n_rows if hess else NULL
                self.gradients.measure(job.grad, job.hess, weight)
                job.scale = self.gradients.scale
                scales[k, 0, 0], scales[k, 0, 1] = job.scale.grad, job.scale.hess
                self.context.threads.run(sum_task, &job, count_chunks(n_rows), n_rows)
                job.sums += stride
            claim_gil()
        sums = self.context.communicator.sum(parts[:, :, :self.n_leaves].sum(axis=1))
        return np.ascontiguousarray((sums / np.asarray(scales)).transpose(2, 0, 1))

    cdef object sum_weights(self):
        parts = np.empty((self.partition.n_shards, self.n_leaves), np.int64)
        with nogil:
            cede_gil()
            self.gradients.measure(NULL, NULL, self.weight_data)
            claim_gil()
        cdef SumJob job = SumJob(
            <void*>self.partition, NULL, NULL, self.weight_data, self.gradients.scale,
            <int64_t*>address_of(parts), self.n_leaves,
        )
        self.context.threads.release_and_run(weight_task, &job, parts.size, self.partition.n_rows)
        return self.context.communicator.sum(parts.sum(axis=0)) / job.scale.hess

    def sum(self, values):
        """Return the weighted sums."""
        cdef const double[::1] terms = self.by_row(values)
        return self.sum_pairs(&terms[0], NULL, self.weight_data, 1)[0, 0]

    def row_weights(self):
        """One for each row held here, or None if all are 1. Never write to them."""
        return self.weight

    def total_weight(self):
        """Return each leaf's weight, or its row count if there are no weights."""
        if not self.counts_rows:
            if self.weights is None:
                self.weights = self.sum_weights()
            return self.weights.copy()
        totals = np.empty(self.n_leaves)
        cdef double* out = writable_doubles(totals, self.n_leaves)
        for leaf in range(self.n_leaves):
            out[leaf] = self.partition.count(leaf)
        self.context.add_up(out, self.n_leaves)
        return totals

    def mean(self, values):
        """Return the weighted means, which are 0 for a leaf without rows."""
        return self.sum(values) / np.maximum(self.total_weight(), 1e-300)

    def quantile(self, values, double level):
        """Return the least value with at least `level` of the leaf's weight at or below it."""
        cdef const double[::1] keys = self.by_row(values)
        if not self.context.is_alone:
            return self.select_from_all(np.asarray(keys), level)
        cdef Arena arena = Arena()
        cdef Py_ssize_t leaf
        quantiles = np.empty(self.n_leaves)
        cdef double[::1] out = quantiles
        cdef Job job = make_job(self, &keys[0], &out[0])
        job.level = level
        job.scratch = <Keyed**>arena.take(self.n_leaves + 1, sizeof(Keyed*))
        job.scratch[0] = <Keyed*>arena.take(self.partition.n_rows, sizeof(Keyed))
        with nogil:
            # Also refuses NaN, on which the selection would never end.
            self.gradients.load(&keys[0], NULL, self.weight_data)
            if self.weight_data:
                job.pairs = self.gradients.pairs.full
            for leaf in range(self.n_leaves):
                job.scratch[leaf + 1] = job.scratch[leaf] + self.partition.count(leaf)
            self.context.threads.run(quantile_task, &job, self.n_leaves, 4 * self.partition.n_rows)
        return quantiles

    cdef object select_from_all(self, keys, double level):
        cdef Py_ssize_t n_rows = self.partition.n_rows
        cdef uint32_t[::1] room = np.empty(n_rows, np.uint32)
        cdef const uint32_t* rows
        cdef Py_ssize_t[::1] places
        self.gradients.load(&self.by_row(keys)[0], NULL, self.weight_data)
        groups = []
        for leaf in range(self.n_leaves):
            places = own = np.empty(self.partition.count(leaf), np.intp)
            rows = self.partition.list_rows(leaf, 0, len(own), &room[0])
            for i in range(places.shape[0]):
                places[i] = rows[i]
            whole = self.gradients.take(own)[:, 1] if self.weight_data else np.ones(len(own))
            groups.append((keys[own], whole.astype(np.int64)))
        totals = self.context.communicator.sum(np.array([group[1].sum() for group in groups]))
        needed = np.array([weight_needed(level, total) for total in totals])
        return self.context.communicator.select(groups, needed)

    def add(self, leaf_values, out):
        """Add each leaf's value to its rows of `out`. Both may have a first axis of outputs."""
        cdef Py_ssize_t n_rows = self.partition.n_rows, n_outputs = count_outputs(out)
        cdef Job job = make_job(
            self, doubles(leaf_values, n_outputs * self.n_leaves),
            writable_doubles(out, n_outputs * n_rows),
        )
        if job.values == NULL or job.out == NULL:
            raise TypeError("leaf_values and out must be arrays.")
        with nogil:
            cede_gil()
            for _ in range(n_outputs):
                self.context.threads.run(add_task, &job, count_chunks(n_rows), 0.7 * n_rows)
                job.values, job.out = job.values + job.n_leaves, job.out + n_rows
            claim_gil()
