# Sums over rows. Every term is a whole number and every total is below 2^53, so sums are exact:
# they come out the same in any order, and a sibling's follow by subtraction.

from libc.math cimport frexp, ldexp
from libc.stdint cimport int64_t
from libc.string cimport memcpy


cdef extern from * nogil:
    """
    typedef struct { double grad, hess, rise, count; } Cell;
    #ifdef __GNUC__
    typedef double CellLanes __attribute__((vector_size(32), aligned(8), may_alias));
    #define add_to(to, c) (*(CellLanes*)(to)+=(CellLanes){(c).grad, (c).hess, (c).rise, (c).count})
    #define prefetch __builtin_prefetch
    #else
    #define add_to(to, c) ((to)->grad += (c).grad, (to)->hess += (c).hess, \\
                           (to)->rise += (c).rise, (to)->count += (c).count)
    #define prefetch(address)
    #endif
    """
    ctypedef struct Cell:
        double grad
        double hess
        double rise  # The sum of the positive gradients: the most that any subset can add up to.
        double count

    void add_to(Cell* to, Cell cell)
    void prefetch(const void* address)


cdef struct Pair:
    double grad
    double hess


cdef inline Cell cell_of(Pair row) noexcept nogil:
    return Cell(row.grad, row.hess, row.grad if row.grad > 0 else 0, 1)


cdef inline Cell plus(Cell a, Cell b) noexcept nogil:
    return Cell(a.grad + b.grad, a.hess + b.hess, a.rise + b.rise, a.count + b.count)


cdef inline Cell minus(Cell a, Cell b) noexcept nogil:
    return Cell(a.grad - b.grad, a.hess - b.hess, a.rise - b.rise, a.count - b.count)


cdef inline Cell bin_sum(const Cell* cumulative, Py_ssize_t bin) noexcept nogil:
    return minus(cumulative[bin], cumulative[bin - 1]) if bin else cumulative[0]


cdef inline int64_t bits_of(double value) noexcept nogil:
    cdef int64_t bits
    memcpy(&bits, &value, sizeof(double))
    return bits


cdef inline double from_bits(int64_t bits) noexcept nogil:
    cdef double value
    memcpy(&value, &bits, sizeof(double))
    return value


cdef inline double grid_scale(double magnitude) noexcept nogil:
    # The power of two that brings a sum of magnitudes to just under 2^51. The odd factor keeps
    # round totals away from the step, where their last bit would decide it.
    cdef int exponent
    frexp(magnitude * 0.987654321, &exponent)
    return ldexp(1, min(50 - exponent, 1000))
