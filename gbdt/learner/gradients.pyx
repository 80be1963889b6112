"""Round a tree's gradients and hessians to a grid on which all their sums are exact."""

cimport cython
from libc.math cimport INFINITY, fabs, isfinite
from libc.stdint cimport int64_t

from gbdt.learner.cells cimport MOST_STEPS, STEP_BITS, pair_at, plus, to_byte
from gbdt.runtime.buffers cimport doubles
from gbdt.runtime.grid cimport bits_of, from_bits, grid_scale, rounded, rounded_to_integer
from gbdt.runtime.sums cimport sum_magnitudes
from gbdt.runtime.thread_pool cimport CHUNK_ROWS, chunk_size, count_chunks

import numpy as np

cdef enum:
    CHANCE_ROWS = 2048

cdef double LEAST_MEAN_STEPS = 0.5


cdef Cell round_rows(
    const double* grad, const double* hess, const double* weight, Pair scale, Py_ssize_t n,
    Pair* out,
) noexcept nogil:
    cdef double g, h
    cdef int64_t grad_sum = 0, hess_sum = 0, positive_grad = 0
    cdef Py_ssize_t i
    for i in range(n):
        # Rounding before the weight too makes a whole weight equal to that many copies.
        g = rounded(grad[i] * scale.grad) * weight[i]
        h = rounded(max(hess[i], 0.0) * scale.hess) * weight[i]
        out[i] = Pair(rounded(g), rounded(h))
        grad_sum += rounded_to_integer(g)
        hess_sum += rounded_to_integer(h)
        positive_grad += rounded_to_integer(max(g, 0.0))
    return Cell(grad_sum, hess_sum, positive_grad, n)


cdef Cell dither_rows(
    const double* grad, const double* hess, const double* weight, Pair scale, Py_ssize_t n,
    const uint8_t* dither, uint8_t shift, uint8_t* out,
) noexcept nogil:
    # Rounds up or down to whole steps, with the chances that keep each value's mean.
    cdef double g, h, step = 1 << STEP_BITS
    cdef Pair to_steps = Pair(scale.grad / step, scale.hess / step)
    cdef int noise, grad_steps, hess_steps, grad_sum = 0, hess_sum = 0, positive_grad = 0
    cdef Py_ssize_t i
    for i in range(n):
        noise = dither[i] + shift
        g = grad[i] * weight[i] * to_steps.grad + ((noise & 255) - 127.5) * (1 / 256.0)
        noise *= 97
        h = max(hess[i], 0.0) * weight[i] * to_steps.hess + ((noise & 255) - 127.5) * (1 / 256.0)
        grad_steps, hess_steps = rounded_to_integer(g), rounded_to_integer(h)
        out[i] = to_byte(grad_steps, hess_steps)
        grad_sum += grad_steps
        hess_sum += hess_steps
        positive_grad += max(grad_steps, 0)
    return Cell(step * grad_sum, step * hess_sum, step * positive_grad, n)


cdef double mean_square(const Pairs* pairs, Py_ssize_t n, Py_ssize_t step) noexcept nogil:
    cdef double squares = 0, hess = 1
    cdef Pair pair
    cdef Py_ssize_t i
    for i in range((n + step - 1) // step):
        pair = pair_at(pairs, i * step)
        squares += pair.grad * pair.grad
        hess += pair.hess
    return squares / hess


cdef void measure_task(void* gradients, Py_ssize_t chunk, int thread) noexcept nogil:
    (<Gradients>gradients).measure_chunk(chunk)


cdef void largest_task(void* gradients, Py_ssize_t chunk, int thread) noexcept nogil:
    (<Gradients>gradients).find_largest(chunk)


cdef void round_task(void* gradients, Py_ssize_t chunk, int thread) noexcept nogil:
    (<Gradients>gradients).round_chunk(chunk)


@cython.final
cdef class Gradients:
    def __init__(self, Py_ssize_t n_rows, Context context):
        self.arena, self.context, self.n_rows = Arena(), context, n_rows
        self.pairs.full = <Pair*>self.arena.take(n_rows, sizeof(Pair))
        self.chunk_sums = <Cell*>self.arena.take(count_chunks(n_rows), sizeof(Cell))
        self.ones = <double*>self.arena.take(CHUNK_ROWS, sizeof(double))
        for row in range(CHUNK_ROWS):
            self.ones[row] = 1

    cdef int allow_low_precision(self, dither) except -1:
        self.may_be_low, self.dither = True, dither
        self.steps = <uint8_t*>self.arena.take(self.n_rows, 1)
        return 0

    cdef int load(
        self, const double* grad, const double* hess, const double* weight
    ) except -1 nogil:
        # NULL stands for all ones. A negative hessian counts as 0, which the search's bounds need.
        self.is_low = False
        self.measure(grad, hess, weight)
        return self.round_all()

    cdef int round_all(self) except -1 nogil:
        cdef Py_ssize_t n_chunks = count_chunks(self.n_rows)
        self.pairs.steps = self.steps if self.is_low else NULL
        self.context.threads.run(round_task, <void*>self, n_chunks, 0.7 * self.n_rows)
        return self.add_chunks(&self.total)

    cdef int load_low(
        self, const double* grad, const double* hess, const double* weight, uint8_t shift
    ) except -1 nogil:
        # Loads at full precision if a few large values would round most others to nothing.
        cdef Py_ssize_t chunk, n_chunks = count_chunks(self.n_rows)
        cdef Pair largest = Pair(1e-200, 1e-200)
        cdef double n_weighted = 0, most = MOST_STEPS << STEP_BITS
        self.grad, self.hess, self.weight, self.dither_shift = grad, hess, weight, shift
        self.context.threads.run(largest_task, <void*>self, n_chunks, 0.3 * self.n_rows)
        for chunk in range(n_chunks):
            largest.grad = max(largest.grad, self.chunk_sums[chunk].grad)
            largest.hess = max(largest.hess, self.chunk_sums[chunk].hess)
            n_weighted += self.chunk_sums[chunk].count
        self.context.take_largest(<double*>&largest, 2)
        self.context.add_up(&n_weighted, 1)
        self.is_low = isfinite(largest.grad) and isfinite(largest.hess)
        if self.is_low:
            self.scale = Pair(most / largest.grad, most / largest.hess)
            self.round_all()
            self.is_low = n_weighted * (1 << STEP_BITS) * LEAST_MEAN_STEPS <= min(
                2 * self.total.positive_grad - self.total.grad, self.total.hess
            )
        return 0 if self.is_low else self.load(grad, hess, weight)

    cdef int measure(
        self, const double* grad, const double* hess, const double* weight
    ) except -1 nogil:
        # Sets `scale` for the finest grid on which these can be summed.
        self.grad, self.hess, self.weight = grad, hess, weight
        cdef Py_ssize_t n_chunks = count_chunks(self.n_rows)
        self.context.threads.run(measure_task, <void*>self, n_chunks, 0.3 * self.n_rows)
        cdef Cell magnitude
        self.add_chunks(&magnitude)
        if not (isfinite(magnitude.grad) and isfinite(magnitude.hess)):
            with gil:
                raise ValueError(
                    "The loss's derivatives are no longer finite. Lower learning_rate, raise "
                    "l2_regularization, or rescale y."
                )
        self.scale = Pair(grid_scale(magnitude.grad), grid_scale(max(magnitude.hess, 1e-60)))
        return 0

    cdef double chance_gain(self, rows, Py_ssize_t total_rows) except -1 nogil:
        # What a split at random gains on average, from a few thousand evenly spaced rows.
        cdef Py_ssize_t step = total_rows // CHANCE_ROWS + 1
        cdef Pairs pooled
        if self.context.is_alone:
            return mean_square(&self.pairs, self.n_rows, step)
        with gil:
            chosen, chosen_rows = rows.every(step)
            pairs = chosen_rows.collect(self.take(chosen))
            pooled = Pairs(<Pair*>doubles(pairs, pairs.size), NULL)
            return mean_square(&pooled, len(pairs), 1)

    cdef object take(self, const Py_ssize_t[::1] chosen):
        pairs = np.empty((len(chosen), 2))
        cdef Pair* out = <Pair*>doubles(pairs, pairs.size)
        for i in range(chosen.shape[0]):
            out[i] = pair_at(&self.pairs, chosen[i])
        return pairs

    cdef int add_chunks(self, Cell* total) except -1 nogil:
        cdef Py_ssize_t chunk
        total[0] = Cell(0, 0, 0, 0)
        for chunk in range(count_chunks(self.n_rows)):
            total[0] = plus(total[0], self.chunk_sums[chunk])
        return self.context.add_up(<double*>total, 4)

    cdef void measure_chunk(self, Py_ssize_t chunk) noexcept nogil:
        cdef Py_ssize_t start = chunk * CHUNK_ROWS, n = chunk_size(chunk, self.n_rows)
        cdef const double* weight = self.chunk_of(self.weight, start)
        self.chunk_sums[chunk] = Cell(
            sum_magnitudes(self.grad + start, weight, n) if self.grad else 0,
            sum_magnitudes(self.chunk_of(self.hess, start), weight, n), 0, 0,
        )

    cdef void find_largest(self, Py_ssize_t chunk) noexcept nogil:
        # Magnitudes order as their bits do, and those vectorise. NaN counts as infinite.
        cdef Py_ssize_t i, start = chunk * CHUNK_ROWS
        cdef const double* weight = self.chunk_of(self.weight, start)
        cdef const double* hess = self.chunk_of(self.hess, start)
        cdef const double* grad = self.grad + start
        cdef int64_t top_grad = 0, top_hess = 0, n_weighted = 0, infinite = bits_of(INFINITY)
        for i in range(chunk_size(chunk, self.n_rows)):
            top_grad = max(top_grad, bits_of(fabs(grad[i] * weight[i])))
            top_hess = max(top_hess, bits_of(fabs(hess[i] * weight[i])))
            n_weighted += weight[i] > 0
        self.chunk_sums[chunk] = Cell(
            from_bits(min(top_grad, infinite)), from_bits(min(top_hess, infinite)), 0, n_weighted
        )

    cdef void round_chunk(self, Py_ssize_t chunk) noexcept nogil:
        cdef Py_ssize_t start = chunk * CHUNK_ROWS, n = chunk_size(chunk, self.n_rows)
        cdef const double* weight = self.chunk_of(self.weight, start)
        cdef const double* hess = self.chunk_of(self.hess, start)
        if self.is_low:
            self.chunk_sums[chunk] = dither_rows(
                self.grad + start, hess, weight, self.scale, n, &self.dither[start],
                self.dither_shift, self.steps + start,
            )
        else:
            self.chunk_sums[chunk] = round_rows(
                self.grad + start, hess, weight, self.scale, n, self.pairs.full + start
            )
