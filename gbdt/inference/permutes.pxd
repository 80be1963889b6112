"""Look up the leaves of a small tree in registers, eight rows at a time. It takes AVX-512."""

from libc.stdint cimport uint8_t


cdef extern from * nogil:
    """
    #ifdef __AVX512F__
    #include <immintrin.h>
    #define MAX_PERMUTED_LEAVES 64
    static inline void add_permuted(double* raw, Py_ssize_t n_rows, const double* values,
                                    const uint8_t* tags, int n_pairs) {
        __m512d held[8];  /* A pair of registers holds 16 values. */
        for (int k = 0; k < 2 * n_pairs; k++) held[k] = _mm512_loadu_pd(values + 8 * k);
        Py_ssize_t row = 0;
        for (; row + 8 <= n_rows; row += 8) {
            __m512i tag = _mm512_cvtepu8_epi64(_mm_loadl_epi64((const __m128i*)(tags + row)));
            __m512d value = _mm512_permutex2var_pd(held[0], tag, held[1]);
            for (int k = 1; k < n_pairs; k++)
                value = _mm512_mask_mov_pd(
                    value, _mm512_cmpge_epi64_mask(tag, _mm512_set1_epi64(16 * k)),
                    _mm512_permutex2var_pd(held[2 * k], tag, held[2 * k + 1]));
            _mm512_storeu_pd(raw + row, _mm512_add_pd(_mm512_loadu_pd(raw + row), value));
        }
        for (; row < n_rows; row++) raw[row] += values[tags[row]];
    }
    #else
    #define MAX_PERMUTED_LEAVES 0
    #define add_permuted(...)
    #endif
    """
    const int MAX_PERMUTED_LEAVES
    void add_permuted(double* raw, Py_ssize_t n_rows, const double* values, const uint8_t* tags,
                      int n_pairs)


cdef inline void add_small_tree(double* raw, Py_ssize_t n_rows, const double* values,
                                const uint8_t* tags, Py_ssize_t n_leaves) noexcept nogil:
    # Adds values[tags[row]] to raw[row]. Requires MAX_PERMUTED_LEAVES values to be readable.
    # Given a constant count, the compiler keeps them in registers.
    if n_leaves <= 16:
        add_permuted(raw, n_rows, values, tags, 1)
    elif n_leaves <= 32:
        add_permuted(raw, n_rows, values, tags, 2)
    else:
        add_permuted(raw, n_rows, values, tags, 4)
