from libc.stdint cimport int8_t, int32_t

from gbdt.learner.cells cimport Pair
from gbdt.learner.split.cuts cimport Cut


cdef struct GrownNode:  # A node of the tree being grown. Children come after their parent.
    int32_t parent
    int32_t left  # 0 in a leaf. The right child is next to it.
    int32_t leaf
    Cut cut


cdef int order_values(
    const GrownNode* grown, Py_ssize_t n_nodes, const int8_t[::1] directions,
    const double[::1] weights, double[::1] values,
) except -1

cdef tuple export_nodes(
    const GrownNode* grown, Py_ssize_t n_nodes, const double* weights, Pair scale,
    double weight_scale,
)
