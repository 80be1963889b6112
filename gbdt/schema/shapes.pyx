"""Read numbers and times from text, by its shape.

A text's *shape* is the text with 0 for each digit. A column has few shapes however many values it
has, so the grammar stays in Python: it turns each shape into a *plan*, which says what the digits
mean. This module finds a text's plan, and applies it to the text's digits.
"""

from cpython.conversion cimport PyOS_string_to_double
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport NAN
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcmp

import numpy as np

from gbdt.table.zones import offset_on_clocks


cdef extern from "Python.h":
    uint32_t* PyUnicode_AsUCS4(object text, uint32_t* out, Py_ssize_t n, int ends) except NULL


cdef enum:
    SHORT = 128  # Longer texts are copied to the heap, and their plans are not kept.
    MOST_PLANS = 8192
    MOST_FIELDS = 16

cdef enum Role:
    YEAR, SHORT_YEAR, MONTH, DAY, SECONDS, HOUR_OF_12, FRACTION, OFFSET, N_ROLES

ROLES = ("year", "short year", "month", "day", "seconds", "hour of 12", "fraction", "offset")


cdef struct Field:
    int64_t role, start, n_digits, scale, low, high


cdef class Notes:
    """What texts state besides their numbers."""

    cdef readonly set zones, short_years, units
    cdef Plan plan  # With `offset` and `has_year`, what the sets are known to have.
    cdef int64_t offset
    cdef bint[100] has_year

    def __init__(self):
        self.zones, self.short_years, self.units = set(), set(), set()


cdef class Plan:
    """Gives one value, whatever the digits."""

    cdef bytes shape
    cdef double value

    def __init__(self, double value=NAN):
        self.value = value

    cdef double apply(self, const char* digits, char* scratch, Notes notes) except? -1:
        return self.value


cdef class NumberPlan(Plan):
    """``template`` is a float as Python spells it, with 0 for each digit, or 1 if it may not be 0.

    It has as many digits as the shape, and at most one character more.
    """

    cdef bytes template
    cdef set units

    def __init__(self, str template, set units):
        self.template, self.units = template.encode(), units

    cdef double apply(self, const char* digits, char* scratch, Notes notes) except? -1:
        cdef const char* template = self.template
        cdef Py_ssize_t i
        for i in range(len(self.template) + 1):
            scratch[i] = template[i]
            if template[i] == c"0" or template[i] == c"1":
                if digits[0] < template[i]:
                    return NAN
                scratch[i] = digits[0]
                digits += 1
        if notes is not None and notes.plan is not self:
            notes.plan = self
            notes.units |= self.units
        return PyOS_string_to_double(scratch, NULL, NULL)


cdef class TimePlan(Plan):
    """Each of ``fields`` is ``(role, start, n_digits, scale, low, high)``.

    A field's number is spelled by at most 9 of the text's digits, and is 1 if it has none. It must
    be from ``low`` to ``high``, and adds ``scale`` times itself to its role. A fraction counts
    nanoseconds. A short year is the first with those digits from its ``scale`` on.
    ``zones`` has what the text states besides an offset. A ``place`` is a zone to look one up in.
    """

    cdef Field[MOST_FIELDS] fields
    cdef Py_ssize_t n_fields
    cdef tuple zones
    cdef object place
    cdef bint has_offset

    def __init__(self, fields, tuple zones=(), place=None):
        if len(fields) > MOST_FIELDS:
            raise ValueError(f"A plan takes at most {MOST_FIELDS} fields.")
        for role, start, n_digits, scale, low, high in fields:
            self.fields[self.n_fields] = Field(ROLES.index(role), start, n_digits, scale, low, high)
            self.n_fields += 1
            self.has_offset |= role == "offset"
        self.zones, self.place = zones, place

    cdef double apply(self, const char* digits, char* scratch, Notes notes) except? -1:
        cdef int64_t[<int>N_ROLES] sums = [0, 0, 0, 0, 0, 0, 0, 0]
        cdef int64_t i, k, number, whole, short_year = -1
        cdef const Field* field
        for k in range(self.n_fields):
            field = &self.fields[k]
            number = field.n_digits == 0
            for i in range(field.start, field.start + field.n_digits):
                number = 10 * number + digits[i] - c"0"
            if not field.low <= number <= field.high:
                return NAN
            if field.role == SHORT_YEAR:
                short_year = number
                sums[<int>YEAR] = field.scale + (number + 100 - field.scale % 100) % 100
            else:
                number = 0 if field.role == HOUR_OF_12 and number == 12 else number
                sums[field.role] += field.scale * number
        whole = sums[<int>SECONDS] + sums[<int>HOUR_OF_12] - sums[<int>OFFSET]
        if sums[<int>YEAR]:
            if sums[<int>DAY] > days_in(sums[<int>YEAR], sums[<int>MONTH]):
                return NAN
            whole += 86400 * days_since_1970(sums[<int>YEAR], sums[<int>MONTH], sums[<int>DAY])
        if self.place is not None:
            whole -= offset_on_clocks(self.place, whole)
        if notes is not None:
            self.note(notes, sums[<int>OFFSET], short_year)
        return whole + sums[<int>FRACTION] / 1e9  # Rounds exactly as a column of timestamps does.

    cdef int note(self, Notes notes, int64_t offset, int64_t short_year) except -1:
        if notes.plan is not self or notes.offset != offset:
            notes.plan, notes.offset = self, offset
            for zone in self.zones:
                notes.zones.add(zone)
            if self.has_offset:
                notes.zones.add(offset)
        if short_year >= 0 and not notes.has_year[short_year]:
            notes.has_year[short_year] = True
            notes.short_years.add(short_year)
        return 0


cdef inline int64_t days_in(int64_t year, int64_t month) noexcept nogil:
    if month == 2:
        return 28 + (year % 4 == 0 and (year % 100 != 0 or year % 400 == 0))
    return 30 + (month + month // 8) % 2


cdef inline int64_t days_since_1970(int64_t year, int64_t month, int64_t day) noexcept nogil:
    # Years start in March here, so that a leap day is the last of its year. Requires year >= 1.
    year -= month < 3
    day += (153 * ((month + 9) % 12) + 2) // 5
    return 365 * year + year // 4 - year // 100 + year // 400 + day - 719469


cdef Plan NO_PLAN = Plan()
cdef str UTF_32 = "utf-32-le" if np.little_endian else "utf-32-be"


cdef class Parser:
    """Gives a text's number, or NaN. ``plan_of`` gives a shape's plan, or None.

    It is not asked about a text with over ``most_letters`` of the letters A to Z.
    """

    cdef object plan_of
    cdef Py_ssize_t most_letters
    cdef dict plans  # By the hash of their shapes.

    def __init__(self, plan_of, Py_ssize_t most_letters):
        self.plan_of, self.most_letters, self.plans = plan_of, most_letters, {}

    def __call__(self, str text not None, Notes notes=None):
        return self.parse(text, notes)

    cdef double parse(self, str text, Notes notes) except? -1:
        # The buffer has the n characters, then n digits, then n + 2 bytes of scratch space.
        cdef uint32_t[2 * SHORT] local
        cdef Py_ssize_t n = len(text)
        cdef uint32_t* buffer = &local[0] if n <= SHORT else <uint32_t*>PyMem_Malloc(8 * n)
        if buffer == NULL:
            raise MemoryError
        try:
            PyUnicode_AsUCS4(text, buffer, n, False)
            return self.split(buffer, n).apply(<char*>(buffer + n), <char*>(buffer + n) + n, notes)
        finally:
            if n > SHORT:
                PyMem_Free(buffer)

    cdef Plan split(self, uint32_t* text, Py_ssize_t n):
        # Leaves the shape in place of the text and the digits after it, and returns the plan.
        cdef char* digits = <char*>(text + n)
        cdef Py_ssize_t i, n_letters = 0
        cdef uint64_t code = 0
        cdef uint32_t c
        for i in range(n):
            c = text[i]
            if c >= 0x660 and not 0x2000 <= c < 0xA620:  # Where other scripts have digits.
                character = chr(c)
                c = 0x30 + int(character) if character.isdecimal() else c
            if 0x30 <= c <= 0x39:
                digits[0] = <char>c
                digits += 1
                text[i] = 0x30
            elif 0x61 <= c | 0x20 <= 0x7A:
                n_letters += 1
                if n_letters > self.most_letters:
                    return NO_PLAN
            code = 33 * code + text[i]
        key = code
        cdef Plan plan = self.plans.get(key)
        if plan is None or len(plan.shape) != 4 * n or memcmp(<char*>plan.shape, text, 4 * n):
            shape = (<char*>text)[:4 * n]
            plan = self.plan_of(shape.decode(UTF_32, "surrogatepass")) or Plan()
            plan.shape = shape
            if len(self.plans) >= MOST_PLANS:
                self.plans.clear()
            if n <= SHORT:
                self.plans[key] = plan
        return plan


def parse_levels(parse, levels, is_marker, double most_failures, Notes notes):
    """The levels' numbers, and the texts that give none and are no markers.

    ``parse`` is a `Parser`, or any function of a text. Stops after too many failures.
    """
    numbers, failures = np.full(len(levels), np.nan), set()
    cdef double[::1] out = numbers
    cdef Parser parser = parse if isinstance(parse, Parser) else None
    cdef Py_ssize_t i
    for i, level in enumerate(levels):
        if type(level) is not str:
            out[i] = float(level)
            continue
        out[i] = parse(level) if parser is None else parser.parse(level, notes)
        if out[i] != out[i] and not is_marker(level):
            failures.add(level)
            if len(failures) > most_failures:
                break
    return numbers, failures
