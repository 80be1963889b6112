from libc.stdint cimport int32_t


# Mirrors NODE in model/trees.py, which documents the fields.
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
