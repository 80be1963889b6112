from libc.math cimport fabs

cdef enum:
    N_LANES = 16  # Independent running sums, which the compiler turns into vectors.


cdef inline double sum_magnitudes(
    const double* values, const double* weight, Py_ssize_t n
) noexcept nogil:
    # NULL stands for weights of 1.
    cdef double[N_LANES] lanes
    cdef double total = 0
    cdef Py_ssize_t i, lane, at, n_whole = n // N_LANES
    for lane in range(N_LANES):
        lanes[lane] = 0
    for i in range(n_whole):
        for lane in range(N_LANES):
            at = i * N_LANES + lane
            lanes[lane] += fabs(values[at]) * (weight[at] if weight else 1)
    for i in range(n_whole * N_LANES, n):
        total += fabs(values[i]) * (weight[i] if weight else 1)
    for lane in range(N_LANES):
        total += lanes[lane]
    return total
