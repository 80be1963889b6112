# Scale numbers and round them to whole ones, whose sums are exact in any order.

from libc.math cimport frexp, ldexp
from libc.stdint cimport int64_t
from libc.string cimport memcpy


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


cdef inline double rounded(double value) noexcept nogil:
    # Requires a magnitude below 2^51. The sum has no bits left for a fraction.
    return value + 1.5 * (1LL << 52) - 1.5 * (1LL << 52)


cdef inline int64_t rounded_to_integer(double value) noexcept nogil:
    # That same sum holds the whole number in its low bits. Unlike a cast, this vectorises.
    return bits_of(value + 1.5 * (1LL << 52)) - bits_of(1.5 * (1LL << 52))
