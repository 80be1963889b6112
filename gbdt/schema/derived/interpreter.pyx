"""Run an expression's arithmetic, on a table's columns or on one row.

An expression arrives in postfix order. Each step replaces its operands, which are the topmost
slots of a stack, by its results. A slot holds one block of rows, and a row is a block of one.
NaN is missing, and stays so in every step but `SUM`.
"""

from libc.math cimport NAN, fabs, floor
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc

from gbdt.runtime.buffers cimport Strided, address_of, view_of
from gbdt.table.strided cimport copy_rows

import numpy as np

from gbdt.table.vectors import to_floats
from gbdt.table.zones import offset_at

cdef enum Op:
    INPUT, CLIP, CENTRE, BUCKET, SUM, PRODUCT, RATIO, CROSS, CALENDAR

cdef enum:
    BLOCK = 256
    DAY = 86400

OPS = ("input", "clip", "centre", "bucket", "sum", "product", "ratio", "cross", "calendar")

cdef double FARTHEST = 9e18  # Seconds that int64 holds, with room for a zone's offset.


cdef struct Step:
    int64_t op
    int64_t slot  # Of the first operand, and of the first result.
    int64_t n_operands
    int64_t first  # Where its constants start among the program's.
    int64_t n_constants


cdef class Program:
    """``steps`` has ``(op, n_operands, n_results, constants)`` for each operation.

    The kth input step reads the kth of ``sources``. With a ``zone``, inputs are instants, and are
    read as its clocks show them.
    """

    cdef const int64_t[:, ::1] steps
    cdef const double[::1] constants
    cdef tuple sources
    cdef object zone
    cdef bint has_zone
    cdef Py_ssize_t n_sources, n_slots, n_results

    def __init__(self, steps, tuple sources, zone):
        rows, first = [], 0
        for op, n_operands, n_results, constants in steps:
            slot = self.n_results - n_operands
            rows.append((OPS.index(op), slot, n_operands, first, len(constants)))
            first += len(constants)
            self.n_results = slot + n_results
            self.n_slots = max(self.n_slots, self.n_results)
        self.steps = np.array(rows, np.int64)
        self.constants = np.concatenate([*[step[3] for step in steps], [0.0]])
        self.sources, self.n_sources = sources, len(sources)
        self.zone, self.has_zone = zone, zone != 0

    def run(self, given, dtype):
        """A column for each result, from one of numbers for each source."""
        cdef list columns = [to_floats(column) for column in given]
        if len(columns) != self.n_sources or len({len(column) for column in columns}) > 1:
            raise ValueError("An expression needs a column for each source, all of one length.")
        cdef Py_ssize_t n_rows = len(columns[0]), start = 0, n, k
        results = np.empty((self.n_results, n_rows), dtype)
        cdef Strided out = view_of(results).last_axis
        cdef double* stack = self.allocate(BLOCK)
        cdef double* inputs = stack + self.n_slots * BLOCK
        cdef Strided* views = <Strided*>(inputs + self.n_sources * BLOCK)
        cdef dict midnights = {}
        try:
            for k in range(self.n_sources):
                views[k] = view_of(columns[k]).last_axis
            with nogil:
                while start < n_rows:
                    n = min(<Py_ssize_t>BLOCK, n_rows - start)
                    for k in range(self.n_sources):
                        copy_rows(views[k], start, n, inputs + k * n)
                    self.evaluate(inputs, stack, n, midnights)
                    for k in range(self.n_results):
                        store(stack + k * n, n, out, k * n_rows + start)
                    start += n
        finally:
            free(stack)
        return [results[k] for k in range(self.n_results)]

    def extend(self, encoded, Py_ssize_t end):
        """Write the results from ``end`` on in a contiguous float64 row, and return the new end."""
        cdef double* row = <double*>address_of(encoded)
        cdef double* stack = self.allocate(1)
        cdef Py_ssize_t k
        try:
            for k in range(self.n_sources):
                stack[self.n_slots + k] = row[<Py_ssize_t>self.sources[k]]
            self.evaluate(stack + self.n_slots, stack, 1, None)
            for k in range(self.n_results):
                row[end + k] = stack[k]
        finally:
            free(stack)
        return end + self.n_results

    cdef double* allocate(self, Py_ssize_t n) except NULL:
        # The stack, then n rows of each source, then a view of each source.
        cdef Py_ssize_t n_bytes = (self.n_slots + self.n_sources) * n * sizeof(double)
        cdef double* stack = <double*>malloc(n_bytes + self.n_sources * sizeof(Strided))
        if stack == NULL:
            raise MemoryError()
        return stack

    cdef int evaluate(self, double* inputs, double* stack, Py_ssize_t n, midnights) except -1 nogil:
        cdef Py_ssize_t k
        cdef const Step* step
        if self.has_zone:
            with gil:
                to_local(self.zone, inputs, n, midnights)
        for k in range(self.steps.shape[0]):
            step = <const Step*>&self.steps[k, 0]
            apply(step, &self.constants[step.first], inputs, stack + step.slot * n, n)
            inputs += n * (step.op == INPUT)
        return 0


cdef inline void store(const double* x, Py_ssize_t n, Strided out, Py_ssize_t at) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if out.is_double:
            (<double*>out.data)[at + i] = x[i]
        else:
            (<float*>out.data)[at + i] = <float>x[i]


cdef void apply(
    const Step* step, const double* c, const double* inputs, double* x, Py_ssize_t n
) noexcept nogil:
    # The kth operand is x[k * n:][:n], and so is the kth result.
    cdef Py_ssize_t i, k, size = step.n_constants, width = step.n_operands
    cdef double value
    cdef bint is_known
    cdef double* last = x + (width - 1) * n
    if step.op == INPUT:
        for i in range(n):
            x[i] = inputs[i]
    elif step.op == CLIP:
        for i in range(n):
            x[i] = c[0] if x[i] < c[0] else c[1] if x[i] > c[1] else x[i]
    elif step.op == CENTRE:
        for i in range(n):
            x[i] -= c[0]
    elif step.op == BUCKET:
        for i in range(n):
            x[i] = count_below(c, size, 1, x[i], x[i]) if x[i] == x[i] else NAN
    elif step.op == SUM:
        for k in range(width):
            for i in range(n):
                value = x[k * n + i] * c[k]
                x[i] = (x[i] if k else 0.0) + (value if value == value else 0.0)
    elif step.op == PRODUCT:
        for i in range(n):
            x[i] *= last[i]
    elif step.op == RATIO:
        for i in range(n):
            x[i] /= last[i] if last[i] != 0 else c[0]
    elif step.op == CROSS:
        size //= width
        for i in range(n):
            k = count_below(c, size, width, x[i], last[i])
            is_known = k < size and c[k * width] == x[i] and c[k * width + width - 1] == last[i]
            x[i] = k if is_known else NAN
    elif step.op == CALENDAR:
        for i in range(n):
            calendar_parts(x[i], c, size, x + i, n)


cdef inline Py_ssize_t count_below(
    const double* cells, Py_ssize_t size, Py_ssize_t width, double first, double last
) noexcept nogil:
    # Cells are `width` numbers each, 1 or 2, in lexical order. No branch depends on the values.
    cdef Py_ssize_t low = 0, half
    cdef const double* cell
    while size:
        half = (size + 1) // 2
        cell = cells + (low + half - 1) * width
        low += half * ((cell[0] < first) | ((cell[0] == first) & (cell[width - 1] < last)))
        size -= half
    return low


cdef inline void calendar_parts(
    double seconds, const double* parts, Py_ssize_t n_parts, double* out, Py_ssize_t stride
) noexcept nogil:
    # The Gregorian calendar repeats every 146,097 days. Years start in March here, so that a leap
    # day is the last of its year.
    cdef bint is_given = fabs(seconds) < FARTHEST
    cdef int64_t instant = <int64_t>floor(seconds) if is_given else 0
    cdef int64_t hour = modulo(instant, DAY) // 3600, days = day_of(instant)
    cdef int64_t of_era = modulo(days + 719468, 146097)
    cdef int64_t year = (of_era - of_era // 1460 + of_era // 36524 - of_era // 146096) // 365
    cdef int64_t day = of_era - (365 * year + year // 4 - year // 100), month = (5 * day + 2) // 153
    cdef bint is_leap = year % 4 == 0 and (year % 100 != 0 or year == 0)
    cdef int64_t[5] found = [
        hour, modulo(days + 3, 7), day - (153 * month + 2) // 5 + 1, (month + 2) % 12 + 1,
        day + 60 + is_leap if month < 10 else day - 305,
    ]
    cdef Py_ssize_t k
    for k in range(n_parts):
        out[k * stride] = found[<int>parts[k]] if is_given else NAN


cdef int to_local(zone, double* x, Py_ssize_t n, dict midnights) except -1:
    # Asking a named zone is slow. With `midnights` to keep its answers in, single instants are
    # asked only on the day of a clock change.
    cdef int64_t instant, day, known_day = 0, offset = 0 if isinstance(zone, str) else zone
    cdef bint is_fixed = offset != 0, is_steady = False
    cdef Py_ssize_t i
    for i in range(n):
        if fabs(x[i]) < FARTHEST:
            instant = <int64_t>floor(x[i])
            day = day_of(instant)
            if not (is_fixed or (is_steady and day == known_day)):
                if midnights is not None:
                    known_day, offset = day, at_midnight(zone, day, midnights)
                    is_steady = offset == at_midnight(zone, day + 1, midnights)
                if not is_steady:
                    offset = offset_at(zone, instant)
            x[i] = instant + offset
    return 0


cdef int64_t at_midnight(zone, day, dict known) except? -1:
    offset = known.get(day)
    if offset is None:
        offset = known[day] = offset_at(zone, day * DAY)
    return offset


cdef inline int64_t day_of(int64_t instant) noexcept nogil:
    return (instant - modulo(instant, DAY)) // DAY


cdef inline int64_t modulo(int64_t a, int64_t b) noexcept nogil:
    return a % b + b * (a % b < 0)
