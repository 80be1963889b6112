# What a cut gains, and a cheap ceiling on that. Everything is in the units of the gradient grid.

from libc.math cimport INFINITY, copysign, fabs

from gbdt.learner.cells cimport Cell, minus


cdef struct Rules:
    double l1
    double l2
    double min_rows
    double min_hess
    double min_gain
    double min_level_rows
    double level_smoothing  # The hessian of a prior that draws a level toward its leaf.
    double luck_per_level  # The gain that each further level to choose from brings by chance.


cdef struct LeafFit:
    Cell total  # Over a leaf's rows.
    double value
    double lower  # Bounds on `value`, which the leaf's children inherit.
    double upper


# With A and B the two sides' hessians plus l2, and D = left.grad - A * ratio, a cut gains at most
# offset + (A + B) * D^2 / (A * B), and exactly that without l1 and bounds on the values.
cdef struct Screen:
    double ratio
    double offset
    double a_plus_b
    double bar  # A cut whose score, D^2 / (A * B), is lower cannot reach the best gain so far.


cdef inline LeafFit fit_leaf(
    const Rules* rules, Cell total, double lower, double upper
) noexcept nogil:
    cdef double value = 0, shrunk = max(fabs(total.grad) - rules.l1, 0.0)
    if total.hess + rules.l2 > 0:
        value = -copysign(shrunk, total.grad) / (total.hess + rules.l2)
    return LeafFit(total, min(max(value, lower), upper), lower, upper)


cdef inline double saving(const Rules* rules, Cell rows, double old, double new) noexcept nogil:
    # The fall in 2 G v + (H + l2) v^2 + 2 l1 |v| as v moves, factored so that nothing cancels.
    return (
        (old - new) * (2 * rows.grad + (rows.hess + rules.l2) * (old + new))
        + 2 * rules.l1 * (fabs(old) - fabs(new))
    )


cdef inline double penalty(const Rules* rules, double value) noexcept nogil:
    return rules.l2 * value * value + 2 * rules.l1 * fabs(value)


cdef inline double split_gain(
    const Rules* rules, const LeafFit* parent, Cell left, int direction
) noexcept nogil:
    # -1 if the rules, or a monotone `direction`, forbid the cut. Swapping sides changes no bit.
    cdef Cell right = minus(parent.total, left)
    cdef double least_hess = min(left.hess, right.hess)
    if min(left.count, right.count) < rules.min_rows:
        return -1
    if least_hess < rules.min_hess or least_hess + rules.l2 <= 0:
        return -1
    cdef double left_value = fit_leaf(rules, left, parent.lower, parent.upper).value
    cdef double right_value = fit_leaf(rules, right, parent.lower, parent.upper).value
    if direction * (right_value - left_value) < 0:
        return -1
    return (
        saving(rules, left, parent.value, left_value)
        + saving(rules, right, parent.value, right_value)
    ) - penalty(rules, parent.value)


cdef inline double least_gain(const Rules* rules, const LeafFit* parent) noexcept nogil:
    # A split must gain more than rounding each row to the grid could make it seem to.
    cdef double rounding = parent.total.count * (1 + fabs(parent.value))
    return max(rules.min_gain, rounding * rounding / (parent.total.hess + rules.l2))


cdef inline Screen make_screen(const Rules* rules, const LeafFit* parent) noexcept nogil:
    cdef Cell total = parent.total
    cdef double curvature = total.hess + rules.l2, a_plus_b = curvature + rules.l2
    cdef double free_value = -total.grad / curvature, ratio = total.grad / a_plus_b
    cdef double held_back = (
        curvature * (parent.value - free_value) * (parent.value - free_value)
        + 2 * rules.l1 * fabs(parent.value)
    )
    # The children's mean value wants to be -ratio. Bounds that keep it from there cost them too.
    cdef double overshoot = max(-ratio - parent.upper, parent.lower + ratio, 0.0)
    cdef double lost = a_plus_b * overshoot * overshoot - ratio * free_value * rules.l2
    # The factors lean toward a higher ceiling by far more than rounding can lower it.
    cdef double offset = held_back * (1 + 1e-9) - lost * (1 - 1e-9)
    return Screen(ratio, offset, a_plus_b, 0)


cdef inline void raise_bar(Screen* screen, double gain) noexcept nogil:
    screen.bar = (gain * (1 - 1e-9) - screen.offset) / screen.a_plus_b


cdef inline double ceiling_of(const Screen* screen, double score) noexcept nogil:
    return screen.offset + (1 + 1e-9) * screen.a_plus_b * score


cdef inline double reach_of(Cell rows, double ratio) noexcept nogil:
    # Each row moves D by grad - ratio * hess, so no part of `rows` raises it by more than this.
    return rows.positive_grad + max(-ratio, 0.0) * rows.hess


cdef inline double larger(double a, double b) noexcept nogil:
    return a if a > b else b


cdef inline double worst_deviation(
    double first, double last, double reach, int sign
) noexcept nogil:
    # Along a stretch of rows, D stays below `first + reach` and above `last - reach`. A * B is
    # concave, so it is least at one end; together they put a ceiling on the score.
    # `sign` is the one that D must have, or 0 for either.
    return larger((reach + first) * (sign >= 0), (reach - last) * (sign <= 0))


cdef inline double squared_with_margin(double deviation) noexcept nogil:
    # Sums are below 2^52, so a few operations on them are off by less than 16.
    return (deviation + 16) * (deviation + 16)


cdef inline double most_saving(
    const Rules* rules, const LeafFit* parent, double grad, double hess
) noexcept nogil:
    # Of a child with these sums, from a value of 0. It leans high by far more than rounding.
    cdef Cell rows = Cell(grad, hess + 1e-200, 0, 0)
    cdef double value = fit_leaf(rules, rows, parent.lower, parent.upper).value
    return saving(rules, rows, 0, value) + 1e-9 * fabs(value) * (
        2 * fabs(grad) + (rows.hess + rules.l2) * fabs(value)
    )


cdef inline double corner_ceiling(
    const Rules* rules, const LeafFit* parent, Cell first, Cell last
) noexcept nogil:
    # The screen is blind to what l1, or a monotone bound, costs each child. This is not, for the
    # cuts from the left side `first` to `last`: their gain is convex, so it peaks at a corner.
    if rules.l1 == 0 and parent.lower == -parent.upper:
        return INFINITY
    cdef Cell total = parent.total
    cdef double grad, hess, most = -INFINITY
    cdef double positive_grad = last.positive_grad - first.positive_grad
    cdef int corner
    for corner in range(4):
        grad = first.grad + positive_grad if corner & 1 else last.grad - positive_grad
        hess = first.hess if corner & 2 else last.hess
        most = max(
            most,
            most_saving(rules, parent, grad, hess)
            + most_saving(rules, parent, total.grad - grad, total.hess - hess),
        )
    cdef double own = saving(rules, total, 0, parent.value)
    return most - own + 1e-9 * fabs(own)
