"""The operations that read a value as it was given, and not only its encoded number.

A reader takes some values of one column and their numbers, and returns its columns, shaped
``(n_columns, n_values)``. It is given a table's distinct values, or a row's only one.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Floats
from gbdt.schema.derived.documents import batches, normalise, pack
from gbdt.schema.derived.terms import Vocabulary, whole_keys
from gbdt.table.levels import Level, LevelCodes
from gbdt.table.vectors import Coded, Plain, Vector

LARGEST_ENTRY = 9999  # Whole numbers sum exactly in any order, and are short in a file.
MOST_TERMS, MOST_SCORES = 2**15, 64  # No fit makes more of one column.
NO_TERMS = np.zeros((0, 1), np.int16)

Given = Sequence[Level | None]


def distinct(vector: Vector, values: Floats) -> tuple[Given, list[float], NDArray[Any]]:
    """A column's distinct values, a missing one last; their numbers; and each row's among them."""
    coded = vector if isinstance(vector, Coded) else Plain(values).coded()
    numbers = np.full(len(coded.objects) + 1, np.nan)
    numbers[coded.codes] = values
    given = coded.levels if coded is vector else coded.objects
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
        return self.score(map(normalise, given))


def term_keys(terms: Iterable[str]) -> NDArray[np.uint64]:
    return whole_keys(*pack([term.encode() for term in terms]))[0]


READERS: dict[str, type[CodeReader | TextReader]] = {"codes": CodeReader, "text": TextReader}
