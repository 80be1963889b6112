"""Round a tree's gradients and hessians to a grid on which all their sums are exact."""

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int64_t

from gbdt.kernels.buffers cimport doubles
from gbdt.kernels.cells cimport bits_of, grid_scale, plus
from gbdt.kernels.sums cimport sum_magnitudes
from gbdt.kernels.team cimport CHUNK_ROWS, chunk_size, count_chunks

import numpy as np

from gbdt.peers.group import other_peers


cdef Cell round_rows(
    const double* grad, const double* hess, const double* weight, Pair scale, Py_ssize_t n,
    Pair* out,
) noexcept nogil:
    # Adding `shift` rounds a number below 2^51 to a whole one, held in the sum's low bits.
    # Summing those bits as integers vectorises on every CPU.
    cdef double g, h, shift = 1.5 * (1LL << 52)
    cdef int64_t grad_sum = 0, hess_sum = 0, rise = 0, zero = bits_of(shift)
    cdef Py_ssize_t i
    for i in range(n):
        # Rounding before the weight too makes a whole weight equal to that many copies.
        g = (grad[i] * scale.grad + shift - shift) * weight[i] + shift
        h = (max(hess[i], 0.0) * scale.hess + shift - shift) * weight[i] + shift
        out[i] = Pair(g - shift, h - shift)
        grad_sum += bits_of(g) - zero
        hess_sum += bits_of(h) - zero
        rise += bits_of(max(g, shift)) - zero
    return Cell(grad_sum, hess_sum, rise, n)


cdef void measure_task(void* gradients, Py_ssize_t chunk, int thread) noexcept nogil:
    (<Gradients>gradients).measure_chunk(chunk)


cdef void round_task(void* gradients, Py_ssize_t chunk, int thread) noexcept nogil:
    (<Gradients>gradients).round_chunk(chunk)


@cython.final
cdef class Gradients:
    def __init__(self, Py_ssize_t n_rows, Team team):
        self.arena, self.team, self.n_rows = Arena(), team, n_rows
        self.peers = other_peers()
        self.pairs = <Pair*>self.arena.take(n_rows, sizeof(Pair))
        self.chunk_sums = <Cell*>self.arena.take(count_chunks(n_rows), sizeof(Cell))
        self.ones = <double*>self.arena.take(CHUNK_ROWS, sizeof(double))
        for row in range(CHUNK_ROWS):
            self.ones[row] = 1

    cdef int load(
        self, const double* grad, const double* hess, const double* weight
    ) except -1 nogil:
        # NULL stands for all ones. A negative hessian counts as 0, which the search's bounds need.
        self.grad, self.hess, self.weight = grad, hess, weight
        self.team.run(measure_task, <void*>self, count_chunks(self.n_rows), 0.3 * self.n_rows)
        cdef Cell magnitude
        self.add_chunks(&magnitude)
        if not (isfinite(magnitude.grad) and isfinite(magnitude.hess)):
            with gil:
                raise ValueError(
                    "The loss's derivatives are no longer finite. Lower learning_rate, raise "
                    "l2_regularization, or rescale y."
                )
        self.scale = Pair(grid_scale(magnitude.grad), grid_scale(max(magnitude.hess, 1e-60)))
        self.team.run(round_task, <void*>self, count_chunks(self.n_rows), 0.7 * self.n_rows)
        return self.add_chunks(&self.total)

    cdef double chance_gain(self, spread, Py_ssize_t total_rows) except -1 nogil:
        # What a split at random gains on average, from a few thousand evenly spaced rows.
        cdef const Pair* pairs = self.pairs
        cdef Py_ssize_t i, n = self.n_rows, step = total_rows // 2048 + 1
        cdef double squares = 0, hess = 1
        if self.peers is not None:
            with gil:
                rows = np.flatnonzero(spread.row_numbers() % step == 0)
                own = np.asarray(<double[:n + 1, :2]><double*>pairs)[rows]
                self.sampled = spread.take(rows).collect(own)
                n, step = len(self.sampled), 1
                pairs = <const Pair*>doubles(self.sampled, 2 * n)
        for i in range((n + step - 1) // step):
            squares += pairs[i * step].grad * pairs[i * step].grad
            hess += pairs[i * step].hess
        return squares / hess

    cdef int add_chunks(self, Cell* total) except -1 nogil:
        cdef Py_ssize_t chunk
        total[0] = Cell(0, 0, 0, 0)
        for chunk in range(count_chunks(self.n_rows)):
            total[0] = plus(total[0], self.chunk_sums[chunk])
        if self.peers is not None:
            with gil:
                self.peers.sum_in_place(np.asarray(<double[:4]><double*>total))
        return 0

    cdef void measure_chunk(self, Py_ssize_t chunk) noexcept nogil:
        cdef Py_ssize_t start = chunk * CHUNK_ROWS, n = chunk_size(chunk, self.n_rows)
        cdef const double* weight = self.chunk_of(self.weight, start)
        self.chunk_sums[chunk] = Cell(
            sum_magnitudes(self.grad + start, weight, n),
            sum_magnitudes(self.chunk_of(self.hess, start), weight, n), 0, 0,
        )

    cdef void round_chunk(self, Py_ssize_t chunk) noexcept nogil:
        cdef Py_ssize_t start = chunk * CHUNK_ROWS, n = chunk_size(chunk, self.n_rows)
        self.chunk_sums[chunk] = round_rows(
            self.grad + start, self.chunk_of(self.hess, start),
            self.chunk_of(self.weight, start), self.scale, n, self.pairs + start,
        )
