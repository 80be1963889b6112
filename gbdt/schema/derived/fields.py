"""Take a value apart: into numbers and the text around them, or into the tokens of a list."""

import math
import re

from gbdt.table.levels import Level, fold, is_gap, number_in

MOST_CHARACTERS = 1000  # The rest of a value has no fields or tokens.
SHAPE, LABEL = "shape", "label"  # Parts of a value, beside the places of its pieces.


def _numbers(point: str, gaps: str) -> re.Pattern[str]:
    grouped = rf"(?<!\d[.,])[1-9]\d{{0,2}}(?:[{gaps} \u00a0\u202f]\d{{3}})+(?!\d)"
    digits = rf"(?:{grouped}|\d+)(?:[{point}]\d+)?|(?<![\w.,])[{point}]\d+" if point else r"\d+"
    # After a letter or a digit, a dash joins two fields.
    return re.compile(rf"(?=[-\u2212.,\d])((?:(?<![\w)%])[-\u2212])?(?:{digits}))")


# By decimal point. Without one, each run of digits is a number, as in a version.
NUMBERS = {".": _numbers(".", ","), ",": _numbers(",", "."), "": _numbers("", "")}
_UNGROUPED = dict.fromkeys("., \u00a0\u202f") | {"\u2212": "-"}
_TO_PLAIN = {point: str.maketrans(_UNGROUPED | {point or ".": "."}) for point in NUMBERS}
_BESIDE_UNIT = re.compile(r"\d[eE][-+]?\d|[\d\s.,'\u2019()+\-\u2212]+")
_BRACKETS = " \t\r\n[]{}()'\""


class Fields:
    """A value as pieces of text with a number between each two. Each is converted when asked for.

    A text that its column has read as an ``amount`` has that number, after its currency if any.
    """

    def __init__(self, text: str, point: str, amount: float = math.nan) -> None:
        self._point, self._amount = point, amount
        if amount == amount:
            has_digits = any(map(str.isdecimal, text))
            self._parts = [_BESIDE_UNIT.sub("", text) * has_digits, text, ""]
        else:
            self._parts = NUMBERS[point].split(text[:MOST_CHARACTERS])
        self.n_numbers = len(self._parts) // 2

    def number(self, k: int) -> float:
        if self._amount == self._amount:
            return self._amount
        return float(self._parts[2 * k + 1].translate(_TO_PLAIN[self._point]))

    def unit(self, k: int) -> str:
        """The text after a number; and for the first, that before it too."""
        return f"{'' if k else fold(self._parts[0])}#{fold(self._parts[2 * k + 2])}"

    def piece(self, part: int | str) -> str | None:
        """The piece at that place, or the `SHAPE`: all pieces, with a sign for each number."""
        if isinstance(part, str):
            return "#".join(map(fold, self._parts[::2]))
        return fold(self._parts[2 * part]) if part <= self.n_numbers else None


def spell(value: Level | None) -> str | None:
    """The same text for a cell, whatever type a CSV reader gave it. None for a gap."""
    if value is None or is_gap(value):
        return None
    number = number_in(value) if isinstance(value, str) else None
    return str(value if number is None else number)


def split_tokens(text: str, separators: str) -> set[str]:
    parts = re.split(f"[{re.escape(separators)}]", fold(text[:MOST_CHARACTERS]))
    return {part.strip(_BRACKETS) for part in parts} - {""}
