"""Ridge regression on TF-IDF rows, by coordinate descent in the dual.

Row i has the value `scale[i] * weight[j]` for each of its terms j, and so unit length. A model
minimises `sum(grad * p + hess * p**2 / 2) + penalty * |w|**2 / 2`, where p is a row's product with
w. Eight models share each pass over the rows: model k leaves out the rows of fold k.
"""

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t

import numpy as np

cdef enum:
    WIDTH = 8


cdef class Ridge:
    """`coefficients` holds `weight * w` for each term and model, so no product needs `weight`."""

    cdef readonly object coefficients
    cdef const int64_t[::1] starts, fold
    cdef const int32_t[::1] terms
    cdef const double[::1] grad, hess
    cdef float[::1] squares, scale
    cdef float[:, ::1] sums, dual  # w is the sum of the rows, each times its `dual`.

    def __init__(self, starts, terms, weight, fold, grad, hess):
        """``starts`` and ``terms`` are a CSR pattern."""
        if not len(starts) - 1 == len(fold) == len(grad) == len(hess):
            raise ValueError("Each row needs a fold, a gradient and a hessian.")
        self.starts, self.terms, self.fold = starts, terms, fold
        self.grad, self.hess = grad, hess
        self.squares = np.square(weight, dtype=np.float32)
        self.sums = self.coefficients = np.zeros((len(weight), WIDTH), np.float32)
        self.dual = np.zeros((len(fold), WIDTH), np.float32)
        self.scale = np.zeros(len(fold), np.float32)
        cdef Py_ssize_t row, i
        cdef double total
        with nogil:
            for row in range(self.scale.shape[0]):
                total = 0
                for i in range(self.starts[row], self.starts[row + 1]):
                    total += self.squares[self.terms[i]]
                self.scale[row] = 1 / sqrt(total) if total > 0 else 0

    cdef inline void predict(self, Py_ssize_t row, float* out) noexcept nogil:
        cdef float[WIDTH] total
        cdef const float* term
        cdef Py_ssize_t i, k
        for k in range(WIDTH):
            total[k] = 0
        for i in range(self.starts[row], self.starts[row + 1]):
            term = &self.sums[0, 0] + WIDTH * self.terms[i]
            for k in range(WIDTH):
                total[k] += term[k]
        for k in range(WIDTH):
            out[k] = total[k] * self.scale[row]

    def sweep(self, const int64_t[::1] order, double penalty):
        """Solve for each row in turn. Return the gain in the dual, as a mean over models."""
        cdef float[WIDTH] predicted, step
        cdef float* term
        cdef float square
        cdef double slope, total = 0
        cdef Py_ssize_t turn, row, i, k
        with nogil:
            for turn in range(order.shape[0]):
                row = order[turn]
                if self.scale[row] == 0:
                    continue
                self.predict(row, predicted)
                for k in range(WIDTH):
                    slope = self.grad[row] + self.hess[row] * predicted[k]
                    slope = (slope + penalty * self.dual[row, k]) * (k != self.fold[row])
                    step[k] = -slope / (self.hess[row] + penalty)
                    total -= slope * step[k]
                    self.dual[row, k] += step[k]
                    step[k] *= self.scale[row]
                for i in range(self.starts[row], self.starts[row + 1]):
                    term = &self.sums[0, 0] + WIDTH * self.terms[i]
                    square = self.squares[self.terms[i]]
                    for k in range(WIDTH):
                        term[k] += step[k] * square
        return total / WIDTH

    def out_of_fold(self):
        """Return each row's prediction by the model that leaves it out. Folds must be below 8."""
        predictions = np.empty(self.scale.shape[0])
        cdef double[::1] out = predictions
        cdef float[WIDTH] predicted
        cdef Py_ssize_t row
        with nogil:
            for row in range(out.shape[0]):
                self.predict(row, predicted)
                out[row] = predicted[self.fold[row]]
        return predictions
