"""Whether the residuals of rows that share a cell agree more than they would by luck."""

from libc.math cimport sqrt

import numpy as np


def standard_errors(const Py_ssize_t[::1] cells, const double[:, :, ::1] powers, double shrinkage):
    """``powers`` has, by output and row, the gradient, its square and fourth power, and hessian.

    The products of different rows' gradients in a cell have mean 0, and a variance that these give.
    """
    cdef double[:, ::1] sums = np.empty((np.max(cells, initial=0) + 1, 4))
    cdef double agreement = 0, variance = 0, hess
    cdef Py_ssize_t output, row, cell, k
    with nogil:
        for output in range(powers.shape[0]):
            sums[:] = 0
            for row in range(cells.shape[0]):
                for k in range(4):
                    sums[cells[row], k] += powers[output, row, k]
            for cell in range(sums.shape[0]):
                hess = sums[cell, 3] + shrinkage
                agreement += (sums[cell, 0] * sums[cell, 0] - sums[cell, 1]) / hess
                variance += 2 * (sums[cell, 1] * sums[cell, 1] - sums[cell, 2]) / (hess * hess)
    return agreement / sqrt(variance) if variance > 0 else 0.0
