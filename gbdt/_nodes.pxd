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


cdef inline bint is_listed(const Node* node, const int32_t* levels, double x) noexcept nogil:
    # A binary search without branches. NaN equals no level.
    cdef const int32_t* level = levels + node.first_level
    cdef Py_ssize_t half, n_left = node.n_levels
    while n_left > 1:
        half = n_left >> 1
        level += half * (level[half] <= x)
        n_left -= half
    return level[0] == x


cdef inline bint goes_left(const Node* node, const int32_t* levels, double x) noexcept nogil:
    if node.n_levels > 0:
        return is_listed(node, levels, x) != node.missing_left
    return not x > node.threshold if node.missing_left else x <= node.threshold
