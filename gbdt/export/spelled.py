"""The usual spellings of numbers and times, read by an engine. Any other gives a missing value.

A *layout* has a letter for each digit: Y, M, D; h, m, s, f for the clock; H, N for the zone.
"""

import re
from datetime import UTC, datetime
from itertools import product

from gbdt.export.levels import trim
from gbdt.export.values import MISSING, Operand, Value, apply, where
from gbdt.schema.amounts import DECIMAL_COMMA, PLAIN
from gbdt.schema.columns import Column
from gbdt.table.zones import DAY

SIGNS = "$€£¥%"
_SAMPLE = datetime(2001, 2, 3, 4, 5, 6, tzinfo=UTC)
_DIGITS = {"YYYY": "2001", "YY": "01", "MM": "02", "M": "2", "DD": "03", "D": "3"}
_DAYS = [
    gap.join(fields)
    for gap in ("-", "/", ".", "")
    for year, month, day in product(("YYYY", "YY"), ("MM", "M"), ("DD", "D"))
    for fields in ((year, month, day), (month, day, year), (day, month, year))
    if gap or len(month + day) == 4
] + ["YYYY-MM", "YYYY/MM", "YYYYMM"]
_SECONDS = ["", ":ss", *(":ss." + "f" * n for n in range(1, 10))]
_CLOCKS = [f"{hour}:mm{rest}" for hour in ("h", "hh") for rest in _SECONDS]
_ZONES = ["", "Z", "UTC", "AM", "PM", *map("".join, product("+-", ("HH", "HH:NN", "HHNN")))]
_GROUPED = {s + "0" * n + ",000" * k for s in ("", "-") for n in (1, 2, 3) for k in range(1, 5)}


def read_amount(text: Value, form: str, units: tuple[str, ...]) -> Value:
    """A number that may have groups of three digits and a sign, which must be among any units."""
    signs = [x for x in SIGNS if (x in units or not units) and (x != "%" or form != PLAIN)]
    text = apply("replace", trim(text), "-$", "-") if "$" in signs else trim(text)
    text = apply("trim", text, "".join(signs) + " ")
    if form == PLAIN:
        return apply("decimal", text)
    point, gap = ",." if form == DECIMAL_COMMA else ".,"
    whole, decimals = _split(text, point)
    bare = apply("replace", whole, gap, "")
    shapes = {shape.replace(",", gap): 1.0 for shape in sorted(_GROUPED)}
    has_lead = apply("decimal", apply("substring", apply("trim", whole, "-"), 1, 1)) > 0
    is_sound = bare.equals(whole) | (apply("shape", whole).look_up(shapes).is_given & has_lead)
    number = where(decimals.equals(""), bare, apply("join", apply("join", bare, "."), decimals))
    return where(is_sound, apply("decimal", number), MISSING)


def day_layouts(column: Column) -> list[str]:
    """Those that the column itself reads as they are meant. Empty if its format has another."""
    form, layouts = column.reading.format or "", []
    is_covered = "%" not in form
    for layout in _DAYS:
        day = re.sub("Y+|M+|D+", lambda run: _DIGITS[run[0]], layout)
        midnight = _SAMPLE.replace(day=3 if "D" in layout else 1, hour=0, minute=0, second=0)
        clocks = {"": 0, " 04:05": 14700, " 04:05:06": 14706, "T04:05:06": 14706}
        shifts = {_read(column, day + clock) - seconds for clock, seconds in clocks.items()}
        # A year of two digits may be in another century.
        starts = {midnight.replace(year=year).timestamp() for year in (1901, 2001)}
        if (read := {x for x in shifts if x == x}) and read <= starts:
            layouts.append(layout)
            is_covered |= _SAMPLE.strftime(form) in [day + clock for clock in clocks]
    return layouts if is_covered else []


def read_timestamp(text: Value, column: Column, layouts: list[str]) -> Value:
    text = apply("replace", apply("replace", trim(text), "UTC", "Z"), "T", " ")
    day, rest = _split(text, " ")
    for sign in "+-Z":
        rest = apply("replace", rest, sign, f" {sign}")
    clock, zone = _split(rest, " ")
    has_day, has_clock = _Fields(day, layouts), _Fields(clock, ["", *_CLOCKS])
    has_zone = _Fields(trim(zone), _ZONES)

    year, month = has_day.number("Y"), has_day.number("M")
    if any("YYYY" not in layout for layout in layouts):
        stated = re.search(r"years from (\d+)", column.reading.format or "")
        first = int(stated[1]) if stated else 1969
        year = where(has_day.count("Y") < 4, (year - first) % 100 + first, year)
    date = where(has_day.count("D") > 0, has_day.number("D"), 1)
    days = _days_before(year, month) + date
    is_sound = (year > 0) & (month > 0) & (month <= 12) & (date > 0)
    is_sound &= days <= _days_before(year, month + 1)
    # Without separators or a day, the column takes other years for mere numbers.
    is_clear = has_day.each([float("D" in x and not x.isalpha()) for x in layouts])
    is_sound &= (is_clear > 0) | ((year >= 1900) & (year < 2100))

    half = has_zone.each([{"AM": 0, "PM": 12}.get(x, -1) for x in _ZONES])
    shown = has_clock.number("h")
    of_24, of_12 = where(shown < 24, shown, MISSING), where(shown <= 12, shown % 12, MISSING)
    hour = where(half < 0, of_24, of_12 + half)
    ahead = has_zone.number("H", 23) * 3600 + has_zone.number("N", 59) * 60
    ahead *= has_zone.each([-1 if "-" in x else 1 for x in _ZONES])
    whole = days * DAY + hour * 3600 + has_clock.past_hour() - ahead
    is_sound &= (has_clock.count("h") > 0) | zone.equals("")
    return where(is_sound, whole + has_clock.fraction(), MISSING)


def read_duration(text: Value, column: Column) -> Value:
    unit = _read(column, "1:00")  # The seconds in the first of only two fields.
    layouts = [x for x in _CLOCKS if "s" in x or unit == 3600]
    if unit == 60:
        layouts += [f"{minutes}{rest}" for minutes in ("m", "mm") for rest in _SECONDS[1:]]
    clock = _Fields(trim(text), layouts)
    return clock.number("h") * 3600 + clock.past_hour() + clock.fraction()


class _Fields:
    """A text in one of several layouts. All is missing if it has none of them."""

    def __init__(self, text: Value, layouts: list[str]) -> None:
        self.text, self.layouts = text, layouts
        shapes = [x if x in _ZONES[:5] else re.sub("[A-Za-z]", "0", x) for x in layouts]
        self.which = apply("shape", text).look_up({shape: k for k, shape in enumerate(shapes)})

    def each(self, numbers: list[float]) -> Value:
        return self.which.take(numbers)

    def count(self, letter: str) -> Value:
        return self.each([layout.count(letter) for layout in self.layouts])

    def number(self, letter: str, most: int | None = None) -> Value:
        """0 if the layout has no such field."""
        start = self.each([max(layout.find(letter), 0) + 1 for layout in self.layouts])
        digits = apply("substring", self.text, start, self.count(letter))
        number = apply("digits", apply("join", "0", digits))
        return number if most is None else where(number <= most, number, MISSING)

    def past_hour(self) -> Value:
        return self.number("m", 59) * 60 + self.number("s", 59)

    def fraction(self) -> Value:
        return self.number("f") / self.each([10.0 ** x.count("f") for x in self.layouts])


def _split(text: Value, separator: Operand) -> tuple[Value, Value]:
    at = apply("find", apply("join", text, separator), separator)
    return apply("substring", text, 1, at - 1), apply("substring", text, at + 1, 1000)


def _days_before(year: Value, month: Value) -> Value:
    """From 1970 to the day before a month's first. Years start in March, after any leap day."""
    year, month = year + (month - 3) // 12, (month + 9) % 12
    return year * 365 + year // 4 - year // 100 + year // 400 + (month * 153 + 2) // 5 - 719469


def _read(column: Column, text: str) -> float:
    try:
        return column.encode_value(text)
    except ValueError:
        return MISSING
