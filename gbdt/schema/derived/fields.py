"""Take a value apart: into numbers and the text around them, or into the tokens of a list."""

import re
from typing import NamedTuple

from gbdt.table.levels import GAPS, Level, fold, number_in

MOST_CHARACTERS = 1000  # The rest of a value has no fields or tokens.
SHAPE, LABEL = "shape", "label"  # Parts of a value, beside the places of its pieces.


def _numbers(point: str, gaps: str) -> re.Pattern[str]:
    grouped = rf"(?<!\d[.,])[1-9]\d{{0,2}}(?:[{gaps} \u00a0\u202f]\d{{3}})+(?!\d)"
    digits = rf"(?:{grouped}|\d+)(?:[{point}]\d+)?|(?<![\w.,])[{point}]\d+" if point else r"\d+"
    # After a letter or a digit, a dash joins two fields.
    return re.compile(rf"((?:(?<![\w)%])[-\u2212])?(?:{digits}))")


# By decimal point. Without one, each run of digits is a number, as in a version.
NUMBERS = {".": _numbers(".", ","), ",": _numbers(",", "."), "": _numbers("", "")}
_UNGROUPED = dict.fromkeys("., \u00a0\u202f") | {"\u2212": "-"}
_TO_PLAIN = {point: str.maketrans(_UNGROUPED | {point or ".": "."}) for point in NUMBERS}
_BESIDE_UNIT = re.compile(r"\d[eE][-+]?\d|[\d\s.,'\u2019()+\-\u2212]+")
_BRACKETS = " \t\r\n[]{}()'\""


class Fields(NamedTuple):
    """A value is ``pieces[0]``, ``numbers[0]``, ``pieces[1]``, and so on to the last piece."""

    numbers: list[float]
    pieces: list[str]

    @property
    def shape(self) -> str:
        return "#".join(self.pieces)

    @property
    def units(self) -> list[str]:
        """For each number, the text after it; and for the first, that before it too."""
        first, *rest = self.pieces
        return [f"{'' if k else first}#{piece}" for k, piece in enumerate(rest)]


def spell(value: Level | None) -> str | None:
    """The same text for a cell, whatever type a CSV reader gave it. None for a gap."""
    if isinstance(value, str):
        if (text := value.strip()) in GAPS:
            return None
        if (value := number_in(text)) is None:
            return text
    return None if value is None else str(value)


def split_fields(text: str, point: str, amount: float = float("nan")) -> Fields:
    """A text that its column has read as an ``amount`` has that number, after its unit if any."""
    if amount == amount:
        has_digits = text[-1].isdecimal() or any(map(str.isdecimal, text))
        return Fields([amount], [fold(_BESIDE_UNIT.sub("", text)) * has_digits, ""])
    parts, to_plain = NUMBERS[point].split(text[:MOST_CHARACTERS]), _TO_PLAIN[point]
    return Fields([float(x.translate(to_plain)) for x in parts[1::2]], [*map(fold, parts[::2])])


def split_tokens(text: str, separators: str) -> set[str]:
    parts = re.split(f"[{re.escape(separators)}]", fold(text[:MOST_CHARACTERS]))
    return {part.strip(_BRACKETS) for part in parts} - {""}
