# The innermost loop of training: add rows to the cells of a dense block. Packed cells need
# `pairs` of low precision.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from gbdt.binning.layout cimport ROW_ROOM, Block
from gbdt.learner.cells cimport (
    Cell,
    Packed,
    Pairs,
    add_to,
    cell_of,
    pack,
    pair_at,
    prefetch_pair,
)
from gbdt.runtime.buffers cimport prefetch

cdef enum:
    ROWS_AHEAD = 48


ctypedef fused AnyCell:
    Cell
    Packed


cdef inline void add(AnyCell* to, AnyCell cell) noexcept nogil:
    if AnyCell is Cell:
        add_to(to, cell)
    else:
        to[0] += cell


cdef inline void add_to_words(
    AnyCell* cells, const uint16_t* targets, int n_words, AnyCell cell
) noexcept nogil:
    cdef uint64_t[4] words
    cdef int word
    for word in range(n_words):
        memcpy(&words[word], targets + 4 * word, sizeof(uint64_t))
    for word in range(n_words):
        add(cells + (words[word] & 0xFFFF), cell)
        add(cells + (words[word] >> 16 & 0xFFFF), cell)
        add(cells + (words[word] >> 32 & 0xFFFF), cell)
        add(cells + (words[word] >> 48), cell)


cdef inline void prefetch_row(const Block* block, const Pairs* pairs, int64_t row) noexcept nogil:
    prefetch(block.dense_cells + row * block.pitch)
    prefetch(block.dense_cells + row * block.pitch + block.pitch - 1)
    prefetch_pair(pairs, row)


cdef inline void fill_words(
    AnyCell* cells, Block block, const uint32_t* rows, Py_ssize_t n, Pairs pairs,
    bint has_group, int n_words,
) noexcept nogil:
    # A word holds four bundles' cells. A row is perhaps a group of four words, then `n_words`,
    # then up to three single bundles.
    cdef uint16_t[ROW_ROOM] offsets, widened
    cdef Py_ssize_t i, place
    cdef const uint8_t* stored
    cdef const uint16_t* targets
    cdef AnyCell cell
    if block.offsets:
        memcpy(offsets, block.offsets, sizeof(offsets))
    for i in range(min(n, ROWS_AHEAD)):
        prefetch_row(&block, &pairs, rows[i])
    for i in range(n):
        if i < n - ROWS_AHEAD:
            prefetch_row(&block, &pairs, rows[i + ROWS_AHEAD])
        stored = block.dense_cells + rows[i] * block.pitch
        targets = <const uint16_t*>stored
        if block.offsets:
            for place in range(ROW_ROOM if has_group else ROW_ROOM // 2):
                widened[place] = stored[place] + offsets[place]
            targets = widened
        if AnyCell is Cell:
            cell = cell_of(pair_at(&pairs, rows[i]))
        else:
            cell = pack(pairs.steps[rows[i]])
        if has_group:
            add_to_words(cells, targets, 4, cell)
            targets += 16
        add_to_words(cells, targets, n_words, cell)
        for place in range(block.width & 3):
            add(cells + targets[4 * n_words + place], cell)


cdef inline void fill_width(
    AnyCell* cells, Block block, const uint32_t* rows, Py_ssize_t n, Pairs pairs, bint has_group
) noexcept nogil:
    # Constant counts let the compiler unroll each copy.
    if block.width & 12 == 12:
        fill_words(cells, block, rows, n, pairs, has_group, 3)
    elif block.width & 8:
        fill_words(cells, block, rows, n, pairs, has_group, 2)
    elif block.width & 4:
        fill_words(cells, block, rows, n, pairs, has_group, 1)
    else:
        fill_words(cells, block, rows, n, pairs, has_group, 0)


cdef inline void fill_dense(
    AnyCell* cells, const Block* block, const uint32_t* rows, Py_ssize_t n, Pairs pairs
) noexcept nogil:
    cdef Block plain = block[0]
    if block.width >= 16:
        fill_width(cells, block[0], rows, n, pairs, True)
    elif AnyCell is Packed or block.offsets or pairs.steps:
        fill_width(cells, block[0], rows, n, pairs, False)
    else:  # A short row has few adds to hide tests behind, and the compiler drops them from these.
        plain.offsets = NULL
        fill_width(cells, plain, rows, n, Pairs(pairs.full, NULL), False)


cdef inline void add_to_bytes(Packed* cells, const uint8_t* codes, Packed cell) noexcept nogil:
    cdef uint32_t four
    memcpy(&four, codes, sizeof(four))
    cdef int64_t word = four
    cells[word & 255] += cell
    cells[256 + (word >> 8 & 255)] += cell
    cells[512 + (word >> 16 & 255)] += cell
    cells[768 + (word >> 24)] += cell


cdef inline void fill_bytes(
    Packed* cells, Block block, const uint32_t* rows, Py_ssize_t n, Pairs pairs
) noexcept nogil:
    # For a block of 8-bit rows, with 256 cells for each bundle in place of its offsets.
    cdef Py_ssize_t i, word, place, n_words = block.width // 4
    cdef const uint8_t* codes
    cdef Packed cell
    for i in range(min(n, ROWS_AHEAD)):
        prefetch_row(&block, &pairs, rows[i])
    for i in range(n):
        if i < n - ROWS_AHEAD:
            prefetch_row(&block, &pairs, rows[i + ROWS_AHEAD])
        codes, cell = block.dense_cells + rows[i] * block.pitch, pack(pairs.steps[rows[i]])
        for word in range(ROW_ROOM // 4):  # A constant count unrolls.
            if word < n_words:
                add_to_bytes(cells + 1024 * word, codes + 4 * word, cell)
        for place in range(4 * n_words, block.width):
            cells[256 * place + codes[place]] += cell
