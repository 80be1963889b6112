"""Exponentials and logarithms that give the same bits on every CPU."""

from libc.stdint cimport uint64_t

from gbdt.runtime.grid cimport bits_of, from_bits


cdef inline double exp(double x) noexcept nogil:
    # Relative error under 1e-14. Unlike the C library's it vectorises, and it never overflows.
    x = min(max(x, -700.0), 700.0)
    # Adding 1.5 * 2^52 rounds to a whole number and leaves it in the low bits.
    cdef double shifted = x * 1.4426950408889634 + 6755399441055744.0
    cdef double n_doublings = shifted - 6755399441055744.0
    cdef double r = x - n_doublings * 0.693145751953125 - n_doublings * 1.4286068203094172e-06
    cdef double r2 = r * r, r4 = r2 * r2
    return from_bits(<uint64_t>(bits_of(shifted) + 1023) << 52) * (
        1 + r + r2 * (1 / 2.0 + r * (1 / 6.0))
        + r4 * (
            1 / 24.0 + r * (1 / 120.0) + r2 * (1 / 720.0 + r * (1 / 5040.0))
            + r4 * (
                1 / 40320.0 + r * (1 / 362880.0) + r2 * (1 / 3628800.0 + r * (1 / 39916800.0))
            )
        )
    )


cdef inline double log1p(double x) noexcept nogil:
    # For x >= 0. With 1 + x = power * m, this sums the series of 2 atanh((m - 1) / (m + 1)).
    cdef uint64_t exponent = <uint64_t>bits_of(1 + x) >> 52
    cdef double power = from_bits(exponent << 52), total = 0
    cdef double s = (x - (power - 1)) / (x + (power + 1))
    cdef int term
    for term in reversed(range(15)):
        total = total * (s * s) + 2.0 / (2 * term + 1)
    cdef double n_doublings = from_bits(exponent | 0x433ULL << 52) - (4503599627370496.0 + 1023)
    return n_doublings * 0.6931471805599453 + s * total


cdef inline double log(double x) noexcept nogil:
    return log1p(x - 1) if x >= 1 else -log1p(1 / max(x, 1e-300) - 1)
