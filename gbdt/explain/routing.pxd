from gbdt.inference.bitsets cimport CategoryBitsets
from gbdt.nodes cimport Node, level_goes_left, number_goes_left


cdef inline void route(CategoryBitsets bitsets, const Node* nodes, Py_ssize_t split,
                       const double* x, Py_ssize_t n_rows, double* left) noexcept nogil:
    # Sets `left` to 1 for the values that nodes[split] sends left, and to 0 for the others.
    cdef double threshold = nodes[split].threshold
    cdef bint is_listed, missing_left = nodes[split].missing_left
    cdef Py_ssize_t row
    if nodes[split].n_levels == 0:
        for row in range(n_rows):
            left[row] = number_goes_left(x[row], threshold, missing_left)
        return
    test = &bitsets.tests[bitsets.test_of[split]]
    if test.table < 0:
        for row in range(n_rows):
            left[row] = level_goes_left(bitsets.search(test, x[row]), missing_left)
        return
    table = &bitsets.tables[bitsets.table_start(test)]
    bitsets.encode(test.category, x, n_rows, left)
    for row in range(n_rows):
        is_listed = (table[<Py_ssize_t>left[row]] & test.mask) > test.bound
        left[row] = level_goes_left(is_listed, missing_left)
