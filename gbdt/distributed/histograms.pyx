"""Add up a histogram over processes, in as few bytes as keep its sums exact."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from gbdt.learner.cells cimport STEP_BITS, Cell

import numpy as np

ctypedef fused Lane:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef double STEP = 1 << STEP_BITS


def add_low_cells(cluster, double[:, ::1] sums):
    """Replace low-precision cells by their sums. They travel as whole steps, in narrow lanes."""
    cdef Cell* cells = <Cell*>&sums[0, 0]
    cdef int64_t bits = 0
    cdef Cell steps
    cdef Py_ssize_t i
    for i in range(sums.shape[0]):
        steps = in_steps(cells[i])
        bits |= (
            <int64_t>steps.grad | <int64_t>steps.hess | <int64_t>steps.positive_grad
            | <int64_t>steps.count
        )
    # Each process leaves room for all, and a sum takes the wider type, so none overflows.
    lanes = np.empty((sums.shape[0], 4), np.min_scalar_type(bits * cluster.size))
    _narrow(sums, lanes)
    _widen(cluster.sum(lanes), sums)


cdef inline Cell in_steps(Cell cell) noexcept nogil:
    # With the size of the negative gradients in place of their balance, so no lane is negative.
    return Cell(
        (cell.positive_grad - cell.grad) * (1 / STEP), cell.hess * (1 / STEP),
        cell.positive_grad * (1 / STEP), cell.count,
    )


def _narrow(const double[:, ::1] sums, Lane[:, ::1] lanes):
    cdef const Cell* cells = <const Cell*>&sums[0, 0]
    cdef Cell steps
    cdef Py_ssize_t i
    for i in range(sums.shape[0]):
        steps = in_steps(cells[i])
        lanes[i, 0], lanes[i, 1] = <Lane><int64_t>steps.grad, <Lane><int64_t>steps.hess
        lanes[i, 2], lanes[i, 3] = <Lane><int64_t>steps.positive_grad, <Lane><int64_t>steps.count


def _widen(const Lane[:, ::1] lanes, double[:, ::1] sums):
    cdef Cell* cells = <Cell*>&sums[0, 0]
    cdef double positive
    cdef Py_ssize_t i
    for i in range(sums.shape[0]):
        positive = STEP * lanes[i, 2]
        cells[i] = Cell(positive - STEP * lanes[i, 0], STEP * lanes[i, 1], positive, lanes[i, 3])
