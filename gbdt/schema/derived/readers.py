"""The operations that read a value as it was given, and not only its encoded number.

A reader takes some values of one column and their numbers, and returns its columns, shaped
``(n_columns, n_values)``. It is given a table's distinct values, or a row's only one.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Floats
from gbdt.schema.derived.documents import batches, normalise, pack
from gbdt.schema.derived.fields import LABEL, Fields, spell, split_tokens
from gbdt.schema.derived.terms import Vocabulary, whole_keys
from gbdt.schema.spelling import is_marker
from gbdt.table.levels import Level, LevelCodes, fold
from gbdt.table.vectors import Coded, Plain, Vector

LARGEST_ENTRY = 9999  # Whole numbers sum exactly in any order, and are short in a file.
MOST_TERMS, MOST_SCORES = 2**15, 64  # No fit makes more of one column.
MOST_FIELDS, MOST_UNITS, MOST_TOKENS = 8, 32, 100
NO_TERMS = np.zeros((0, 1), np.int16)

Given = Sequence[Level | None]


def distinct(
    vector: Vector, values: Floats, as_given: bool
) -> tuple[Given, list[float], NDArray[Any]]:
    """A column's distinct values, a missing one last; their numbers; and each row's among them."""
    coded = vector.coded() if as_given or isinstance(vector, Coded) else Plain(values).coded()
    numbers = np.full(len(coded.objects) + 1, np.nan)
    numbers[coded.codes] = values
    given = coded.levels if as_given or coded is vector else coded.objects
    return [*given, None], numbers.tolist(), coded.codes


class CodeReader:
    """A value's level is its number or, if it has none, its text.

    Without ``has_numbers``, only the words among the numbers are levels.
    """

    def __init__(self, levels: NDArray[Any], has_numbers: bool) -> None:
        self.code_of: dict[Any, float] = LevelCodes.number(levels)
        self.has_numbers = has_numbers

    def levels(self, given: Given, numbers: list[float]) -> Given:
        return [
            (x if self.has_numbers else None) if x == x else word if isinstance(word, str) else None
            for word, x in zip(given, numbers, strict=True)
        ]

    def __call__(self, given: Given, numbers: list[float]) -> Floats:
        codes = [self.code_of.get(level, math.nan) for level in self.levels(given, numbers)]
        return np.array([codes], np.float64)


class PieceReader(CodeReader):
    """A value's level is one ``part`` of it: the piece at a place, its shape, or all of it."""

    def __init__(
        self, point: str, has_amounts: bool, part: str | int, levels: NDArray[Any]
    ) -> None:
        super().__init__(levels, has_amounts)
        self.point, self.part = point, part

    def levels(self, given: Given, numbers: list[float]) -> Given:
        if self.part == LABEL:
            return [text and fold(text) for text in map(spell, given)]
        values = _split(given, numbers, self.point, self.has_numbers)
        return [each.piece(self.part) if each else None for each in values]


@dataclass
class NumberReader:
    """The number at a ``place`` or, without one, the sum of those whose unit is listed.

    ``units`` gives each unit's factor. None takes any unit as it is.
    """

    point: str
    has_amounts: bool
    place: int | None
    units: dict[str, float] | None

    def __call__(self, given: Given, numbers: list[float]) -> Floats:
        values = _split(given, numbers, self.point, self.has_amounts)
        return np.array([[self._number(each) if each else math.nan for each in values]])

    def _number(self, fields: Fields) -> float:
        if self.place is None:
            places: Iterable[int] = range(fields.n_numbers)
        else:
            places = [self.place] * (self.place < fields.n_numbers)
        total = math.nan
        for k in places:
            if (factor := 1 if self.units is None else self.units.get(fields.unit(k))) is not None:
                total = (total if total == total else 0) + fields.number(k) * factor
        return total


def _split(
    given: Given, numbers: list[float], point: str, has_amounts: bool
) -> Iterator[Fields | None]:
    for text, number in zip(map(spell, given), numbers, strict=True):
        if text is None or (has_amounts and is_marker(text)):
            yield None
        else:
            yield Fields(text, point, number if has_amounts else math.nan)


@dataclass
class TokenReader:
    """A list's count of distinct tokens, and then whether it has each of ``tokens``."""

    separators: str
    tokens: tuple[str, ...]

    def __call__(self, given: Given, numbers: list[float]) -> Floats:
        columns = np.zeros((1 + len(self.tokens), len(given)), np.float32)
        place = {token: k for k, token in enumerate(self.tokens, 1)}
        for row, text in enumerate(map(spell, given)):
            found = split_tokens(text or "", self.separators)  # A gap has nothing ticked.
            columns[0, row] = len(found)
            for token in found & place.keys():
                columns[place[token], row] = 1
        return columns


class TextReader:
    """A document's count of tokens, then linear scores of its TF-IDF vector. Missing if blank.

    ``table`` has a row for each term: its weight, then its coefficient in each score.
    """

    def __init__(self, terms: Iterable[str] = (), table: NDArray[np.int16] = NO_TERMS) -> None:
        self.vocabulary, self.table = Vocabulary(term_keys(terms)), table

    def score(self, documents: Iterable[bytes]) -> NDArray[np.float32]:
        """The columns of normalised documents."""
        parts = [self.vocabulary.score(*batch, self.table) for batch in batches(documents)]
        return np.hstack(parts) if len(parts) > 1 else parts[0]

    def __call__(self, given: Given, numbers: list[float]) -> Floats:
        if len(given) == 1:
            return self.vocabulary.score_one(normalise(given[0]), self.table)
        return self.score(map(normalise, given))


class WordReader(TextReader):
    """The same of a value in whichever type it comes."""

    def __call__(self, given: Given, numbers: list[float]) -> Floats:
        return super().__call__([*map(spell, given)], numbers)


def term_keys(terms: Iterable[str]) -> NDArray[np.uint64]:
    return whole_keys(*pack([term.encode() for term in terms]))[0]


Reader = Callable[[Given, list[float]], Floats]
READERS: dict[str, Callable[..., Reader]] = {
    "codes": CodeReader,
    "piece": PieceReader,
    "number": NumberReader,
    "tokens": TokenReader,
    "text": TextReader,
    "words": WordReader,
}
