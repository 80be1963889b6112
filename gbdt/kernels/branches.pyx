"""Finish a grown tree: put its leaf values in order, and write it as a model's nodes."""

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY

from gbdt._nodes cimport Node
from gbdt.kernels.buffers cimport column_of

import numpy as np

from gbdt.model.trees import NODE


cdef int order_values(
    const Branch* branches, Py_ssize_t n_nodes, const int8_t[::1] directions,
    const double[::1] weights, double[::1] values,
) except -1:
    # Each constrained split keeps its sides apart at the midpoint of their mean values.
    cdef double[::1] weight, mean, lower, upper
    weight, mean, lower, upper = np.zeros((4, n_nodes))
    cdef Py_ssize_t node, left
    cdef double middle
    cdef int direction
    for node in reversed(range(n_nodes)):
        left = branches[node].left
        if left:
            weight[node] = weight[left] + weight[left + 1] + 1e-300
            mean[node] = mean[left] + (
                mean[left + 1] - mean[left]
            ) * weight[left + 1] / weight[node]
        else:
            weight[node], mean[node] = weights[branches[node].leaf], values[branches[node].leaf]
    lower[0], upper[0] = -INFINITY, INFINITY
    for node in range(n_nodes):
        left = branches[node].left
        if not left:
            values[branches[node].leaf] = min(max(mean[node], lower[node]), upper[node])
            continue
        lower[left] = lower[left + 1] = lower[node]
        upper[left] = upper[left + 1] = upper[node]
        direction = directions[branches[node].cut.column.position]
        if direction:
            middle = min(max(0.5 * (mean[left] + mean[left + 1]), lower[node]), upper[node])
            upper[left + (direction < 0)] = lower[left + (direction > 0)] = middle
    return 0


cdef tuple export_nodes(
    const Branch* branches, Py_ssize_t n_nodes, const double* values, const double* weights,
    Pair scale, double weight_scale,
):
    node_array = np.zeros(n_nodes, NODE)
    cdef Node* nodes = <Node*>column_of(node_array).data
    cdef Node* node
    cdef const Branch* branch
    cdef Py_ssize_t index, n_levels = 0
    for index in reversed(range(n_nodes)):
        branch, node = &branches[index], &nodes[index]
        if not branch.left:
            node.column, node.value, node.weight = -1, values[branch.leaf], weights[branch.leaf]
            continue
        node.column, node.left = branch.cut.column.position, branch.left
        node.threshold = branch.cut.threshold
        node.weight = nodes[node.left].weight + nodes[node.left + 1].weight
        node.gain = min(
            branch.cut.gain / scale.grad * scale.hess / scale.grad * weight_scale, DBL_MAX
        )
        node.missing_left = branch.cut.missing_left
        if not branch.cut.n_missing:
            node.missing_left = nodes[node.left].weight >= nodes[node.left + 1].weight
        if branch.cut.column.is_categorical:
            node.n_levels = list_levels(&branch.cut, not node.missing_left, NULL)
            n_levels += node.n_levels
    level_array = np.empty(n_levels, np.int32)
    cdef int32_t* levels = <int32_t*>column_of(level_array).data
    n_levels = 0
    for index in range(n_nodes):
        node = &nodes[index]
        node.weight = min(node.weight * weight_scale, DBL_MAX)
        if node.n_levels:
            node.first_level = n_levels
            n_levels += list_levels(&branches[index].cut, not node.missing_left, &levels[n_levels])
    return node_array, level_array


cdef int list_levels(const Cut* cut, bint side, int32_t* levels) noexcept nogil:
    # Only counts them if `levels` is NULL.
    cdef int bin, n_levels = 0
    for bin in range(1, cut.column.n_bins + 1):
        if cut.bin_goes_left[bin] == side:
            if levels:
                levels[n_levels] = <int32_t>cut.column.low[bin]
            n_levels += 1
    return n_levels
