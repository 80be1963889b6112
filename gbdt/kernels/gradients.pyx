"""Round a tree's gradients and hessians to a grid on which all their sums are exact."""

cimport cython
from libc.math cimport fabs, isfinite, rint

from gbdt.kernels.cells cimport grid_scale, plus
from gbdt.kernels.team cimport CHUNK_ROWS, chunk_size, count_chunks

cdef enum:
    N_LANES = 16  # Independent running sums, which the compiler turns into vectors.


cdef inline double sum_magnitudes(
    const double* values, const double* weight, Py_ssize_t n
) noexcept nogil:
    cdef double[N_LANES] lanes
    cdef double total = 0
    cdef Py_ssize_t i, lane, n_whole = n // N_LANES
    for lane in range(N_LANES):
        lanes[lane] = 0
    for i in range(n_whole):
        for lane in range(N_LANES):
            lanes[lane] += fabs(values[i * N_LANES + lane]) * (
                weight[i * N_LANES + lane] if weight else 1
            )
    for i in range(n_whole * N_LANES, n):
        total += fabs(values[i]) * (weight[i] if weight else 1)
    for lane in range(N_LANES):
        total += lanes[lane]
    return total


cdef void measure_task(void* gradients, Py_ssize_t chunk, int thread) noexcept nogil:
    (<Gradients>gradients).measure_chunk(chunk)


cdef void round_task(void* gradients, Py_ssize_t chunk, int thread) noexcept nogil:
    (<Gradients>gradients).round_chunk(chunk)


@cython.final
cdef class Gradients:
    def __init__(self, Py_ssize_t n_rows, Team team):
        self.arena, self.team, self.n_rows = Arena(), team, n_rows
        self.pairs = <Pair*>self.arena.take(n_rows, sizeof(Pair))
        self.chunk_sums = <Cell*>self.arena.take(count_chunks(n_rows), sizeof(Cell))

    cdef int load(
        self, const double* grad, const double* hess, const double* weight
    ) except -1 nogil:
        # NULL stands for all ones. A negative hessian counts as 0, which the search's bounds need.
        self.grad, self.hess, self.weight = grad, hess, weight
        self.team.run(measure_task, <void*>self, count_chunks(self.n_rows), 0.3 * self.n_rows)
        cdef Cell magnitude = self.add_chunks()
        if not (isfinite(magnitude.grad) and isfinite(magnitude.hess)):
            with gil:
                raise ValueError(
                    "The loss's derivatives are no longer finite. Lower learning_rate, raise "
                    "l2_regularization, or rescale y."
                )
        self.scale = Pair(grid_scale(magnitude.grad), grid_scale(max(magnitude.hess, 1e-60)))
        self.team.run(round_task, <void*>self, count_chunks(self.n_rows), 0.7 * self.n_rows)
        self.total = self.add_chunks()
        return 0

    cdef Cell add_chunks(self) noexcept nogil:
        cdef Cell total = Cell(0, 0, 0, 0)
        cdef Py_ssize_t chunk
        for chunk in range(count_chunks(self.n_rows)):
            total = plus(total, self.chunk_sums[chunk])
        return total

    cdef void measure_chunk(self, Py_ssize_t chunk) noexcept nogil:
        cdef Py_ssize_t start = chunk * CHUNK_ROWS, n = chunk_size(chunk, self.n_rows)
        cdef const double* weight = self.weight + start if self.weight else NULL
        cdef double hess = n
        if self.hess:
            hess = sum_magnitudes(self.hess + start, weight, n)
        elif weight:
            hess = sum_magnitudes(weight, NULL, n)
        self.chunk_sums[chunk] = Cell(sum_magnitudes(self.grad + start, weight, n), hess, 0, 0)

    cdef void round_chunk(self, Py_ssize_t chunk) noexcept nogil:
        cdef Py_ssize_t i, start = chunk * CHUNK_ROWS, n = chunk_size(chunk, self.n_rows)
        cdef const double* grads = self.grad + start
        cdef const double* hessians = self.hess + start if self.hess else NULL
        cdef const double* weight = self.weight + start if self.weight else NULL
        cdef Pair* pairs = self.pairs + start
        cdef Pair scale = self.scale
        cdef double grad, hess
        cdef long long grad_sum = 0, hess_sum = 0, rise = 0  # Integer sums vectorise.
        for i in range(n):
            grad = rint(grads[i] * scale.grad)
            hess = rint(max(hessians[i], 0.0) * scale.hess) if hessians else scale.hess
            if weight:  # Rounding first makes a whole weight equal to that many copies.
                grad = rint(grad * weight[i]) if weight[i] > 0 else 0
                hess = rint(hess * weight[i]) if weight[i] > 0 else 0
            pairs[i] = Pair(grad, hess)
            grad_sum += <long long>grad
            hess_sum += <long long>hess
            rise += <long long>max(grad, 0.0)
        self.chunk_sums[chunk] = Cell(grad_sum, hess_sum, rise, n)
