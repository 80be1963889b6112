# Sums over rows. Every term is a whole number and every total is below 2^53, so sums are exact:
# they come out the same in any order, and a sibling's follow by subtraction.

from libc.stdint cimport int64_t, uint8_t, uint64_t

from gbdt.runtime.buffers cimport prefetch


cdef extern from * nogil:
    """
    typedef struct { double grad, hess, positive_grad, count; } Cell;
    #if defined(__GNUC__) || defined(__clang__)
    typedef double CellLanes __attribute__((vector_size(32), aligned(8), may_alias));
    #define add_to(to, c) \\
        (*(CellLanes*)(to) += (CellLanes){(c).grad, (c).hess, (c).positive_grad, (c).count})
    #else
    #define add_to(to, c) ((to)->grad += (c).grad, (to)->hess += (c).hess, \\
                           (to)->positive_grad += (c).positive_grad, (to)->count += (c).count)
    #endif
    """
    ctypedef struct Cell:
        double grad
        double hess
        double positive_grad  # The most that any subset of the rows can add up to.
        double count

    void add_to(Cell* to, Cell cell)


cdef struct Pair:
    double grad
    double hess


cdef inline Cell cell_of(Pair row) noexcept nogil:
    return Cell(row.grad, row.hess, row.grad if row.grad > 0 else 0, 1)


cdef inline Cell plus(Cell a, Cell b) noexcept nogil:
    return Cell(
        a.grad + b.grad, a.hess + b.hess, a.positive_grad + b.positive_grad, a.count + b.count
    )


cdef inline Cell minus(Cell a, Cell b) noexcept nogil:
    return Cell(
        a.grad - b.grad, a.hess - b.hess, a.positive_grad - b.positive_grad, a.count - b.count
    )


cdef inline Cell bin_sum(const Cell* cumulative, Py_ssize_t bin) noexcept nogil:
    return minus(cumulative[bin], cumulative[bin - 1]) if bin else cumulative[0]


# At low precision a row's pair is a few whole steps, and a cell fits in four 16-bit lanes: positive
# gradient, negative gradient, hessian and count. Only the fill sees such cells.
ctypedef uint64_t Packed

cdef enum:
    STEP_BITS = 16  # A step is far above the grid's unit, which the search's margins assume.
    MOST_STEPS = 7
    MOST_PACKED_ROWS = 65535 // MOST_STEPS


# Each row's pair. At low precision it takes one byte, and `full` is neither read nor written.
cdef struct Pairs:
    Pair* full
    uint8_t* steps  # NULL at full precision. Bits 0-2: the gradient's size; 3: its sign; 4-6: hess.


cdef inline uint8_t to_byte(int grad_steps, int hess_steps) noexcept nogil:
    return max(grad_steps, -grad_steps) + 8 * (grad_steps < 0) + 16 * hess_steps


cdef inline Packed pack(uint64_t byte) noexcept nogil:
    return ((byte & 7) << 2 * (byte & 8)) + (byte >> 4 << 32) + (1ULL << 48)


cdef inline Pair pair_at(const Pairs* pairs, Py_ssize_t row) noexcept nogil:
    if not pairs.steps:
        return pairs.full[row]
    cdef int byte = pairs.steps[row]
    return Pair((byte & 7) * (1 - (byte >> 2 & 2)) * (1 << STEP_BITS), byte >> 4 << STEP_BITS)


cdef inline void prefetch_pair(const Pairs* pairs, Py_ssize_t row) noexcept nogil:
    prefetch(<void*>(pairs.steps + row) if pairs.steps else <void*>(pairs.full + row))


cdef inline Cell unpack(Packed lanes) noexcept nogil:
    cdef int positive = lanes & 0xFFFF, negative = lanes >> 16 & 0xFFFF
    cdef double step = 1 << STEP_BITS
    return Cell(
        step * (positive - negative), step * <int>(lanes >> 32 & 0xFFFF), step * positive,
        <int>(lanes >> 48),
    )
