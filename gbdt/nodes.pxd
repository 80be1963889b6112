from libc.stdint cimport int32_t


# Mirrors NODE in trees.py, which documents the fields.
cdef struct Node:
    double threshold
    double value
    double weight
    double gain
    int32_t column
    int32_t left
    int32_t missing_left
    int32_t n_levels
    long long first_level


# The routing rule. `predictor` and `sweep` compile nodes into forms that obey it without a branch.

cdef inline bint number_goes_left(double x, double threshold, bint missing_left) noexcept nogil:
    return (x <= threshold) | (missing_left & (x != x))


cdef inline bint level_goes_left(bint is_listed, bint missing_left) noexcept nogil:
    return is_listed != missing_left
