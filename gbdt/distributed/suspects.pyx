"""Scan suspects whose rows lie in several processes, all of which list the same suspects."""

from libc.stdint cimport uint32_t

from gbdt.binning.presort cimport Column, row_at, value_at
from gbdt.learner.cells cimport (
    Cell,
    Pair,
    Pairs,
    add_to,
    cell_of,
    pair_at,
    plus,
    prefetch_pair,
)
from gbdt.learner.split.cuts cimport Search, aim, may_hide_best, midpoint, offer
from gbdt.learner.split.scanner cimport Scanner
from gbdt.learner.split.scanning cimport Suspect, scan_rows
from gbdt.runtime.buffers cimport Strided, doubles, prefetch

import numpy as np

cdef enum:
    N_SEGMENTS = 64


cdef inline void sum_segments(
    const Suspect* suspect, const Pairs* pairs, const uint32_t* ranks, Py_ssize_t n, Cell* segments
) noexcept nogil:
    # Adds rows to equal segments of their bin's range, which are the same for all processes.
    cdef const Column* column = suspect.column
    cdef double place, low = 0.5 * column.low[suspect.bin], high = 0.5 * column.high[suspect.bin]
    cdef Py_ssize_t i, ahead
    for i in range(n):
        ahead = row_at(column, ranks[min(i + 16, n - 1)])
        prefetch_pair(pairs, ahead)
        if column.codes:
            prefetch(column.values.data + ahead * column.values.stride)
        place = (0.5 * value_at(column, ranks[i]) - low) / (high - low) * <int>N_SEGMENTS
        place = min(place, <int>N_SEGMENTS - 1.0) if place > 0 else 0  # Also for NaN.
        add_to(segments + <int>place, cell_of(pair_at(pairs, row_at(column, ranks[i]))))


cdef class SharedScanner(Scanner):
    cdef int settle(
        self, Search* search, int leaf, Suspect* suspects, Py_ssize_t n
    ) except -1 nogil:
        self.leaf = leaf
        with gil:
            n = self.rule_out(search[0], suspects, n)
            return self.scan_pooled(search, suspects, n) if n else 0

    cdef double between(self, double low, double high) except? -1 nogil:
        with gil:
            lows, highs = zip(*self.context.communicator.gather((low, high)))
            return midpoint(max(lows), min(highs))

    cdef Py_ssize_t pick_all(self, const Suspect* suspect) noexcept nogil:
        cdef const uint32_t* starts = suspect.column.starts + suspect.bin
        return self.pick(suspect.column, starts[0], starts[1], self.ranks)

    cdef Py_ssize_t rule_out(self, Search search, Suspect* suspects, Py_ssize_t n) except -1:
        # Rows are dear to send, so sums over segments of each suspect first rule out most of them.
        # Moves the others to the front, and counts them.
        cdef Py_ssize_t index, edge, n_kept = 0
        cdef Suspect* suspect
        cdef Cell* edges
        sums = np.zeros((n, <int>N_SEGMENTS + 1, 4))
        cdef Cell* all_edges = <Cell*>doubles(sums, sums.size)
        for index in range(n):
            suspect, edges = &suspects[index], all_edges + index * (N_SEGMENTS + 1)
            sum_segments(suspect, self.pairs, self.ranks, self.pick_all(suspect), edges + 1)
        self.context.add_up(<double*>all_edges, sums.size)
        for index in range(n):
            suspect, edges = &suspects[index], all_edges + index * (N_SEGMENTS + 1)
            aim(&search, suspect.column, suspect.n_missing, suspect.missing_left)
            edges[0] = suspect.before
            for edge in range(1, N_SEGMENTS + 1):
                edges[edge] = plus(edges[edge - 1], edges[edge])
                offer(&search, edges[edge], suspect.bin)  # Only raises this copy's bar.
        for index in range(n):
            suspect, edges = &suspects[index], all_edges + index * (N_SEGMENTS + 1)
            aim(&search, suspect.column, suspect.n_missing, suspect.missing_left)
            for edge in range(N_SEGMENTS):
                if may_hide_best(&search, edges[edge], edges[edge + 1]):
                    suspects[n_kept] = suspect[0]
                    n_kept += 1
                    break
        return n_kept

    cdef object list_entries(self, const Suspect* suspect):
        # The value, gradient and hessian of each of the leaf's rows in the suspect bin.
        cdef Py_ssize_t i, n = self.pick_all(suspect)
        listed = np.empty((n, 3))
        cdef double[:, ::1] entries = listed
        for i in range(n):
            entries[i, 0] = value_at(suspect.column, self.ranks[i])
            (<Pair*>&entries[i, 1])[0] = pair_at(self.pairs, row_at(suspect.column, self.ranks[i]))
        return listed

    cdef int scan_pooled(self, Search* search, const Suspect* suspects, Py_ssize_t n) except -1:
        cdef const Suspect* suspect
        cdef double[:, ::1] entries, pairs
        cdef uint32_t[::1] ranks
        cdef Py_ssize_t index
        cdef Column pooled
        cdef Pairs pooled_pairs
        own = [self.list_entries(&suspects[index]) for index in range(n)]
        by_suspect = list(zip(*self.context.communicator.gather(own)))
        ceilings = [-suspects[index].ceiling for index in range(n)]
        for index in np.argsort(ceilings, kind="stable"):  # The likeliest may rule out the rest.
            suspect = &suspects[index]
            if suspect.ceiling < search.best.gain:
                break
            merged = np.concatenate(by_suspect[index])
            merged = merged.take(merged[:, 0].argsort(kind="stable"), axis=0)
            entries, pairs = merged, merged[:, 1:].copy()
            ranks = np.arange(len(merged), dtype=np.uint32)
            pooled.order, pooled.rank_bytes, pooled.codes = &ranks[0], sizeof(uint32_t), NULL
            pooled.values = Strided(<char*>&entries[0, 0], entries.strides[0], True)
            aim(search, suspect.column, suspect.n_missing, suspect.missing_left)
            pooled_pairs = Pairs(<Pair*>&pairs[0, 0], NULL)
            scan_rows(
                search, suspect.bin, suspect.before, &pooled, &pooled_pairs, &ranks[0], len(merged)
            )
        return 0
