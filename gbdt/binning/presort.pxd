cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from gbdt.runtime.arena cimport Arena
from gbdt.runtime.buffers cimport Strided, read
from gbdt.runtime.grid cimport bits_of
from gbdt.runtime.sorting cimport last_at_most


# Bin 0 holds the missing values. Bins 1 to n_bins ascend, and never part equal values.
cdef struct Column:
    int32_t position  # In the encoded table.
    int32_t n_bins
    uint32_t first_cell  # In a histogram: see `layout.pyx`.
    int32_t zero_bin  # Holds the zeros alone, and lists no rows. 0 if there are no zeros.
    bint is_categorical  # Then a bin is one level, and rare levels count as missing.
    bint has_missing
    bint has_inner_cuts  # Whether a split may fall inside a bin.
    uint8_t rank_bytes  # Of each item of `order`: 4 in a sparse column. See `row_at`.
    uint8_t code_shift  # If not 0, `codes` are coarse: see `code_of`.
    double* low  # Each bin's least and greatest value.
    double* high
    # Sparse columns, and those with inner cuts, list bin b in order[starts[b]:starts[b + 1]].
    uint32_t* starts
    uint32_t* order
    # A dense column has each row's code and value. A sparse one has only the values of `order`.
    void* codes  # Of 8 bits where those suffice, else 16.
    Strided values


cdef enum:
    LONG_COLUMN = 40  # With this many bins, a search first tries every few.


ctypedef fused Code:
    uint8_t
    uint16_t


cdef inline int code_of(const Column* column, int bin) noexcept nogil:
    # Neighbouring bins share a coarse code, and values tell them apart. Only bin 0 has code 0.
    return (bin + (1 << column.code_shift) - 1) >> column.code_shift


cdef inline bint has_narrow_codes(const Column* column) noexcept nogil:
    return column.n_bins < 256 or column.code_shift


cdef inline int bin_of_row(const Column* column, Py_ssize_t row) noexcept nogil:
    if not has_narrow_codes(column):
        return (<const uint16_t*>column.codes)[row]
    cdef int code = (<const uint8_t*>column.codes)[row]
    if not (column.code_shift and code):
        return code
    cdef int first = min((code - 1 << column.code_shift), column.n_bins - (1 << column.code_shift))
    return first + 1 + last_at_most[double](
        column.low + first + 1, 1 << column.code_shift, read(column.values, row), 1
    )


cdef inline void set_code(const Column* column, Py_ssize_t row, int code) noexcept nogil:
    if has_narrow_codes(column):
        (<uint8_t*>column.codes)[row] = code
    else:
        (<uint16_t*>column.codes)[row] = code


cdef inline int bin_of(const Column* column, double value) noexcept nogil:
    # The last bin of a numeric column that starts at or below the value, or else 0.
    return last_at_most[double](column.low, column.n_bins + 1, value, 1)


cdef inline bint is_plain(const Column* column) noexcept nogil:
    # Each of its few cumulative cells is the left side of a cut, and there are no other cuts.
    return column.n_bins < LONG_COLUMN and not (
        column.is_categorical or column.has_inner_cuts or column.has_missing
    )


cdef inline Py_ssize_t count_codes(const Column* column) noexcept nogil:
    return column.n_bins + column.has_missing


cdef inline Py_ssize_t end_cell(const Column* column) noexcept nogil:
    return column.first_cell + column.n_bins + 1


cdef inline uint32_t row_at(const Column* column, Py_ssize_t rank) noexcept nogil:
    cdef uint32_t word
    memcpy(&word, <const uint8_t*>column.order + rank * column.rank_bytes, sizeof(word))
    return word & 0xFFFFFFFFU >> 32 - 8 * column.rank_bytes


cdef inline double value_at(const Column* column, Py_ssize_t rank) noexcept nogil:
    return read(column.values, row_at(column, rank) if column.codes else rank)


cdef inline uint64_t sort_key(double value) noexcept nogil:
    # Unsigned keys that ascend with the values. NaN comes first.
    cdef int64_t bits = bits_of(value)
    return <uint64_t>bits ^ (<uint64_t>(bits >> 63) | 1ULL << 63) if value == value else 0


cdef class ColumnList:
    cdef Arena arena
    cdef list owners
    cdef Column* columns
    cdef Py_ssize_t n_columns  # Only those that can be split.

    cdef int allocate_bins(self, Column* column) except -1 nogil


@cython.final
cdef class BinnedColumns(ColumnList):
    cdef Py_ssize_t n_rows  # Those held here. Bins describe all `rows`.
    cdef object rows
    cdef Py_ssize_t n_dense  # These come first.
