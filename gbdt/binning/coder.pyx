"""Find each row's bin among bins that were chosen from a sample, without sorting."""

cimport cython
from libc.stdint cimport uint64_t

from gbdt.binning.presort cimport (
    BinnedColumns,
    Column,
    ColumnList,
    has_narrow_codes,
    set_code,
    sort_key,
)
from gbdt.runtime.buffers cimport Strided, read, view_of
from gbdt.runtime.context cimport Context

import numpy as np

cdef enum:
    TILE_ROWS = 1024  # Their values stay in cache from one column of a matrix to the next.
    LANES = 8  # Searches that run side by side, since each step waits for the one before.
    NANOSECONDS_PER_VALUE = 4


cdef void code_task(void* coder, Py_ssize_t tile, int thread) noexcept nogil:
    cdef Py_ssize_t index
    for index in range((<Coder>coder).n_columns):
        (<Coder>coder).code_tile(index, tile * TILE_ROWS, thread)


def sampled_positions(BinnedColumns sample):
    """The columns that a `Coder` can take: the sample's dense ones."""
    return [sample.columns[index].position for index in range(sample.n_dense)]


@cython.final
cdef class Coder(ColumnList):
    """The numeric columns of ``sample`` from ``first`` on, for all rows of the ``vectors``.

    A column is left out, and listed in `misjudged`, if all rows deserve other bins than it got.
    """

    cdef readonly list misjudged
    cdef Py_ssize_t n_rows
    # All three hold sort keys. A row's bin is the first whose edge is not below its key.
    cdef uint64_t[:, ::1] edges
    cdef uint64_t[:, :, :, ::1] ends  # By thread, column and bin: the least and the greatest.

    def __init__(self, BinnedColumns sample, Py_ssize_t first, list vectors, Context context):
        cdef Py_ssize_t index, n = len(vectors)
        ColumnList.__init__(self, n)
        self.n_columns, self.n_rows = n, len(vectors[0])
        n_edges = 2 ** max([sample.columns[first + j].n_bins for j in range(n)]).bit_length()
        self.edges = np.full((n, n_edges), 2**64 - 1, np.uint64)
        self.ends = ends = np.zeros((context.threads.size, n, n_edges, 2), np.uint64)
        ends[..., 0] = 2**64 - 1
        for index in range(n):
            self.columns[index] = sample.columns[first + index]
            self.prepare(index, view_of(vectors[index]).last_axis)
        context.threads.release_and_run(
            code_task, <void*>self, (self.n_rows + TILE_ROWS - 1) // TILE_ROWS,
            <double>NANOSECONDS_PER_VALUE * n * self.n_rows,
        )
        least = context.communicator.min(ends[..., 0].min(axis=0))
        greatest = context.communicator.max(ends[..., 1].max(axis=0))
        self.n_columns, self.misjudged = 0, []
        for index in range(n):
            self.finish(&self.columns[index], least[index], greatest[index])

    cdef int prepare(self, Py_ssize_t index, Strided values) except -1:
        # Values between two of the sample's bins keep out of one that had a single value.
        cdef Column* column = &self.columns[index]
        cdef int bin
        column.values = values
        column.codes = self.arena.take(self.n_rows, 2 - has_narrow_codes(column))
        self.edges[index, 0] = 0
        for bin in range(1, column.n_bins):
            if column.low[bin] == column.high[bin] and bin + 1 != column.zero_bin:
                self.edges[index, bin] = sort_key(column.high[bin])
            else:
                self.edges[index, bin] = sort_key(column.low[bin + 1]) - 1
        return 0

    cdef void code_tile(self, Py_ssize_t index, Py_ssize_t start, int thread) noexcept nogil:
        cdef Column column = self.columns[index]
        cdef const uint64_t* edges = &self.edges[index, 0]
        cdef uint64_t* ends = &self.ends[thread, index, 0, 0]
        cdef Py_ssize_t i, lane, step, bin, n = min(<Py_ssize_t>TILE_ROWS, self.n_rows - start)
        cdef uint64_t[TILE_ROWS + LANES] keys
        cdef Py_ssize_t[TILE_ROWS + LANES] bins
        cdef Py_ssize_t[LANES] found
        for i in range(n):
            keys[i] = sort_key(read(column.values, start + i) + 0.0)  # Drops the sign of a zero.
        for i in range(n, n + LANES):
            keys[i] = 0
        i = 0
        while i < n:
            for lane in range(LANES):
                found[lane] = 0
            step = self.edges.shape[1] // 2
            while step:
                for lane in range(LANES):
                    found[lane] += step & -<Py_ssize_t>(
                        edges[found[lane] + step - 1] < keys[i + lane]
                    )
                step >>= 1
            for lane in range(LANES):
                bins[i + lane] = found[lane]
            i += LANES
        for i in range(n):
            bin = bins[i]
            set_code(&column, start + i, bin)
            ends[2 * bin] = min(ends[2 * bin], keys[i])
            ends[2 * bin + 1] = max(ends[2 * bin + 1], keys[i])

    cdef int finish(self, Column* column, least, greatest) except -1:
        # No bin is empty, since each has a row of the sample.
        cdef Py_ssize_t n = column.n_bins + 1
        sampled = np.asarray(<double[:2, :n]>column.low)[:, 1:]
        is_mixed = least[1:n] < greatest[1:n]
        # Zeros keep a bin to themselves, and so does each value of a column that has few.
        if (column.zero_bin and is_mixed[column.zero_bin - 1]) or (
            is_mixed.any() and (sampled[0] == sampled[1]).all()
        ):
            self.misjudged.append(column.position)
            return 0
        self.allocate_bins(column)
        np.asarray(<double[:2, :n]>column.low)[:, 1:] = _values_of([least[1:n], greatest[1:n]])
        column.has_missing, column.values.data = least[0] == 0, NULL
        self.columns[self.n_columns] = column[0]
        self.n_columns += 1
        return 0


def _values_of(keys):
    """Invert `sort_key`."""
    keys, sign = np.array(keys), np.uint64(2**63)
    return np.where(keys >= sign, keys ^ sign, ~keys).view(np.float64)
