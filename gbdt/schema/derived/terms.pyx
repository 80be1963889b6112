"""Find the terms of documents, and sum values over those that a vocabulary has.

A *token* is a run of letters and digits, or one other character that is no space. A *term* is one
token, two in a row, or three in a row of a script without spaces. Its *key* is a 64-bit hash.

Documents arrive as valid UTF-8, one after another in `text`. Document i is
`text[bounds[i]:bounds[i + 1]]`.
"""

from libc.math cimport NAN, sqrt
from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from gbdt.runtime.buffers cimport address_of, prefetch
from gbdt.runtime.sorting cimport scramble

import numpy as np

cdef object empty = np.empty, float32 = np.dtype(np.float32)


cdef enum Role:
    SPACE
    LETTER
    SYMBOL
    SPACELESS


cdef inline Role role_of(uint32_t c) noexcept nogil:
    # Fixed ranges, so that a saved model reads alike under every version of Unicode.
    if c < 0xC0:
        if 0x61 <= c | 0x20 <= 0x7A or 0x30 <= c <= 0x39:
            return LETTER
        return SPACE if c <= 0x20 or 0x7F <= c <= 0xA0 else SYMBOL
    if (0xE00 <= c < 0x10A0 or 0x1780 <= c < 0x1800 or 0x3001 <= c < 0xA4D0
            or 0xAC00 <= c < 0xD800 or 0xF900 <= c < 0xFB00 or 0x20000 <= c < 0x40000):
        return SPACELESS
    if c in (0x1680, 0x200B, 0x2028, 0x2029, 0xFE0F, 0xFEFF):
        return SPACE
    if (0x200E <= c < 0x2C00 or 0x1F000 <= c < 0x1FB00
            or c in (0x60C, 0x61B, 0x61F, 0x6D4, 0x964, 0x965)):
        return SYMBOL
    return LETTER


cdef inline Py_ssize_t decode(const uint8_t* text, uint32_t* code) noexcept nogil:
    # Stores the first character, and returns how many bytes it takes.
    if text[0] < 0x80:
        code[0] = text[0]
        return 1
    cdef Py_ssize_t i, size = 2 + (text[0] >= 0xE0) + (text[0] >= 0xF0)
    code[0] = text[0] & (0x7F >> size)
    for i in range(1, size):
        code[0] = code[0] << 6 | text[i] & 0x3F
    return size


cdef struct Term:
    uint64_t key  # Never 0, which marks an empty slot.
    int64_t start, end


cdef inline Term joined(Term first, Term last) noexcept nogil:
    return Term(scramble(3 * first.key + scramble(last.key)) | 1, first.start, last.end)


cdef inline uint64_t home_of(uint64_t key, uint64_t mask) noexcept nogil:
    return key >> 16 & mask


cdef inline uint64_t slot_of(const uint64_t* slots, uint64_t mask, uint64_t key) noexcept nogil:
    # Where the key is, or else belongs. Requires an empty slot.
    cdef uint64_t slot = home_of(key, mask)
    while slots[slot] != key and slots[slot] != 0:
        slot = slot + 1 & mask
    return slot


cdef inline uint64_t mask_for(Py_ssize_t n_keys) noexcept nogil:
    # One less than a number of slots that these keys fill at most by half.
    cdef uint64_t n_slots = 2
    while n_slots < 2 * <uint64_t>n_keys:
        n_slots *= 2
    return n_slots - 1


cdef class Reader:
    """Scratch space for the terms of one document. Each byte gives at most two."""

    cdef Term* terms
    cdef uint64_t* slots
    cdef Py_ssize_t n_tokens  # Of the document last read.

    def __cinit__(self, uint32_t most_bytes):
        self.terms = <Term*>malloc((2 * <size_t>most_bytes + 1) * sizeof(Term))
        self.slots = <uint64_t*>malloc((mask_for(2LL * most_bytes) + 1) * sizeof(uint64_t))
        if not self.terms or not self.slots:
            raise MemoryError

    def __dealloc__(self):
        free(self.terms)
        free(self.slots)

    cdef Py_ssize_t read(self, const uint8_t* text, int64_t at, int64_t end) noexcept nogil:
        # Lists the distinct terms by where they first end, shorter first, and returns their count.
        cdef Py_ssize_t i, n_distinct = 0, n = self.read_all(text, at, end)
        cdef uint64_t slot, mask = mask_for(n)
        memset(self.slots, 0, (mask + 1) * sizeof(uint64_t))
        for i in range(n):
            slot = slot_of(self.slots, mask, self.terms[i].key)
            self.terms[n_distinct] = self.terms[i]
            n_distinct += self.slots[slot] == 0
            self.slots[slot] = self.terms[i].key
        return n_distinct

    cdef Py_ssize_t read_all(self, const uint8_t* text, int64_t at, int64_t end) noexcept nogil:
        cdef Term token, previous = Term(0, 0, 0), pair = Term(0, 0, 0)
        cdef Py_ssize_t size, n = 0, spaceless_run = 0
        cdef uint32_t code
        cdef Role role
        self.n_tokens = 0
        while at < end:
            token.start = at
            at += decode(text + at, &code)
            role = role_of(code)
            if role == SPACE:
                continue
            token.key = scramble(code)
            while role == LETTER and at < end:
                size = decode(text + at, &code)
                if role_of(code) != LETTER:
                    break
                token.key = (token.key ^ token.key >> 29 ^ code) * 0x9E3779B97F4A7C15ULL
                at += size
            token.key, token.end = scramble(token.key) | 1, at
            self.terms[n] = token
            n += 1
            self.n_tokens += 1
            spaceless_run = spaceless_run + 1 if role == SPACELESS else 0
            if previous.key:
                self.terms[n] = joined(previous, token)
                if spaceless_run >= 3:
                    self.terms[n + 1] = joined(pair, token)
                pair = self.terms[n]
                n += 1 + (spaceless_run >= 3)
            previous = token
        return n


cdef Reader reader_for(const int64_t[::1] bounds):
    cdef int64_t row, longest = 0
    for row in range(bounds.shape[0] - 1):
        longest = max(longest, bounds[row + 1] - bounds[row])
    return Reader(longest)


def distinct_keys(bytes text, const int64_t[::1] bounds):
    """Return the keys of each document's distinct terms, one document after another."""
    keys = np.empty(2 * len(text), np.uint64)
    cdef uint64_t[::1] out = keys
    cdef const uint8_t* data = text
    cdef Reader reader = reader_for(bounds)
    cdef Py_ssize_t row, i, n = 0
    with nogil:
        for row in range(bounds.shape[0] - 1):
            for i in range(reader.read(data, bounds[row], bounds[row + 1])):
                out[n] = reader.terms[i].key
                n += 1
    return keys[:n].copy()


def whole_keys(bytes text, const int64_t[::1] bounds):
    """Return each document's key if it is exactly one term, else 0; and its count of tokens."""
    found = np.zeros(bounds.shape[0] - 1, np.uint64), np.zeros(bounds.shape[0] - 1, np.int64)
    cdef uint64_t[::1] keys = found[0]
    cdef int64_t[::1] n_tokens = found[1]
    cdef Reader reader = reader_for(bounds)
    cdef Py_ssize_t row, i
    for row in range(keys.shape[0]):
        for i in range(reader.read(text, bounds[row], bounds[row + 1])):
            if reader.terms[i].start == bounds[row] and reader.terms[i].end == bounds[row + 1]:
                keys[row] = reader.terms[i].key
        n_tokens[row] = reader.n_tokens
    return found


cdef class Vocabulary:
    """Terms, known by their distinct keys and numbered in that order."""

    cdef uint64_t[::1] slots
    cdef int32_t[::1] numbers  # -1 in an empty slot.
    cdef uint64_t mask
    cdef Py_ssize_t n_terms

    def __init__(self, const uint64_t[::1] keys):
        self.n_terms = keys.shape[0]
        self.mask = mask_for(2 * self.n_terms)
        self.slots = np.zeros(self.mask + 1, np.uint64)
        self.numbers = np.full(self.mask + 1, -1, np.int32)
        cdef Py_ssize_t i
        for i in range(self.n_terms):
            slot = slot_of(&self.slots[0], self.mask, keys[i])
            self.slots[slot], self.numbers[slot] = keys[i], i

    cdef inline int32_t number(self, uint64_t key) noexcept nogil:
        return self.numbers[slot_of(&self.slots[0], self.mask, key)]

    def find(self, bytes text, const int64_t[::1] bounds):
        """Return the documents' known terms as a CSR pattern, and a span of text for each term."""
        found = (
            np.zeros(bounds.shape[0], np.int64),
            np.empty(2 * len(text) + 1, np.int32),
            np.zeros((self.n_terms, 2), np.int64),
        )
        cdef int64_t[::1] starts = found[0]
        cdef int32_t[::1] terms = found[1]
        cdef int64_t[:, ::1] spans = found[2]
        cdef const uint8_t* data = text
        cdef Reader reader = reader_for(bounds)
        cdef Py_ssize_t row, i, term, n = 0
        with nogil:
            for row in range(bounds.shape[0] - 1):
                for i in range(reader.read(data, bounds[row], bounds[row + 1])):
                    term = self.number(reader.terms[i].key)
                    if term >= 0:
                        spans[term, 0], spans[term, 1] = reader.terms[i].start, reader.terms[i].end
                        terms[n] = term
                        n += 1
                starts[row + 1] = n
        return found[0], found[1][:n].copy(), found[2]

    def score(self, bytes text, const int64_t[::1] bounds, const int16_t[:, ::1] table):
        """Return a column for each document: its count of tokens, then its scores. NaN if blank.

        ``table`` has a row for each term: its weight, then its coefficient in each score. A score
        is the sum of the coefficients over the Euclidean norm of the weights, or 0 without terms.
        """
        return self.score_spans(text, &bounds[0], bounds.shape[0] - 1, reader_for(bounds), table)

    def score_one(self, bytes document, const int16_t[:, ::1] table):
        """As `score`. Packing a short document would take longer than reading it."""
        cdef int64_t[2] bounds = [0, len(document)]
        return self.score_spans(document, bounds, 1, Reader.__new__(Reader, len(document)), table)

    cdef score_spans(self, const uint8_t* text, const int64_t* bounds, Py_ssize_t n_rows,
                     Reader reader, const int16_t[:, ::1] table):
        if table.shape[0] != self.n_terms or table.shape[1] < 1:
            raise ValueError("The table needs a weight for each term.")
        cdef Py_ssize_t row, k, n_terms, width = table.shape[1]
        columns = empty((width, n_rows), float32)
        cdef const int16_t* entries = &table[0, 0] if self.n_terms else NULL
        cdef float* out = <float*>address_of(columns)
        cdef int64_t* sums = <int64_t*>malloc(width * sizeof(int64_t))
        if sums == NULL:
            raise MemoryError
        with nogil:
            for row in range(n_rows):
                n_terms = reader.read(text, bounds[row], bounds[row + 1])
                self.sum_terms(reader.terms, n_terms, entries, width, sums)
                out[row] = reader.n_tokens if reader.n_tokens else NAN
                for k in range(1, width):
                    score = sums[k] / sqrt(sums[0]) if sums[0] else 0
                    out[k * n_rows + row] = score if reader.n_tokens else NAN
            free(sums)
        return columns

    cdef void sum_terms(self, const Term* terms, Py_ssize_t n_terms, const int16_t* table,
                        Py_ssize_t width, int64_t* sums) noexcept nogil:
        # The known terms' squared weights, and then their coefficients in each score.
        cdef Py_ssize_t i, k, term
        for i in range(n_terms):
            prefetch(&self.slots[home_of(terms[i].key, self.mask)])
            prefetch(&self.numbers[home_of(terms[i].key, self.mask)])
        memset(sums, 0, width * sizeof(int64_t))
        for i in range(n_terms):
            term = self.number(terms[i].key)
            if term >= 0:
                sums[0] += table[term * width] * table[term * width]
                for k in range(1, width):
                    sums[k] += table[term * width + k]
