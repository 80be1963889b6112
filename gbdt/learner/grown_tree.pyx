"""Finish a grown tree: put its leaf values in order, and write it as a model's nodes."""

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY

from gbdt.nodes cimport Node
from gbdt.learner.partition cimport LevelSide
from gbdt.runtime.buffers cimport address_of

import numpy as np

from gbdt.trees import NODE


cdef int order_values(
    const GrownNode* grown, Py_ssize_t n_nodes, const int8_t[::1] directions,
    const double[::1] weights, double[::1] values,
) except -1:
    # Each constrained split keeps its sides apart at the midpoint of their mean values.
    cdef double[::1] weight, mean, lower, upper
    weight, mean, lower, upper = np.zeros((4, n_nodes))
    cdef Py_ssize_t node, left
    cdef double middle, difference
    cdef int direction
    for node in reversed(range(n_nodes)):
        left = grown[node].left
        if left:
            weight[node] = weight[left] + weight[left + 1] + 1e-300
            difference = mean[left + 1] - mean[left]
            mean[node] = mean[left] + difference * weight[left + 1] / weight[node]
        else:
            weight[node], mean[node] = weights[grown[node].leaf], values[grown[node].leaf]
    lower[0], upper[0] = -INFINITY, INFINITY
    for node in range(n_nodes):
        left = grown[node].left
        if not left:
            values[grown[node].leaf] = min(max(mean[node], lower[node]), upper[node])
            continue
        lower[left] = lower[left + 1] = lower[node]
        upper[left] = upper[left + 1] = upper[node]
        direction = directions[grown[node].cut.column.position]
        if direction:
            middle = min(max(0.5 * (mean[left] + mean[left + 1]), lower[node]), upper[node])
            upper[left + (direction < 0)] = lower[left + (direction > 0)] = middle
    return 0


cdef tuple export_nodes(
    const GrownNode* grown, Py_ssize_t n_nodes, const double* weights, Pair scale,
    double weight_scale,
):
    node_array = np.zeros(n_nodes, NODE)
    cdef Node* nodes = <Node*>address_of(node_array)
    cdef Node* node
    cdef const GrownNode* source
    cdef Py_ssize_t index, n_levels = 0
    for index in reversed(range(n_nodes)):
        source, node = &grown[index], &nodes[index]
        if not source.left:
            node.column, node.value, node.weight = -1, source.leaf, weights[source.leaf]
            continue
        node.column, node.left = source.cut.column.position, source.left
        node.threshold = source.cut.threshold
        node.weight = nodes[node.left].weight + nodes[node.left + 1].weight
        node.gain = min(
            source.cut.gain / scale.grad * scale.hess / scale.grad * weight_scale, DBL_MAX
        )
        node.missing_left = source.cut.missing_left
        if not source.cut.n_missing:
            node.missing_left = nodes[node.left].weight >= nodes[node.left + 1].weight
        if source.cut.column.is_categorical:
            node.n_levels = list_levels(&source.cut, not node.missing_left, NULL)
            n_levels += node.n_levels
    level_array = np.empty(n_levels, np.int32)
    cdef int32_t* levels = <int32_t*>address_of(level_array)
    n_levels = 0
    for index in range(n_nodes):
        node = &nodes[index]
        node.weight = min(node.weight * weight_scale, DBL_MAX)
        if node.n_levels:
            node.first_level = n_levels
            n_levels += list_levels(&grown[index].cut, not node.missing_left, &levels[n_levels])
    return node_array, level_array


cdef int list_levels(const Cut* cut, bint side, int32_t* levels) noexcept nogil:
    # Only counts them if `levels` is NULL.
    cdef int n_levels = 0
    cdef const LevelSide* level
    for level in cut.levels[:cut.n_levels]:
        if level.bin and level.goes_left == side:
            if levels:
                levels[n_levels] = <int32_t>cut.column.low[level.bin]
            n_levels += 1
    return n_levels
