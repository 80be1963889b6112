"""The derived columns of free text: its length, and linear scores of its TF-IDF vector."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Floats
from gbdt.schema.derived.base import Derived
from gbdt.schema.derived.documents import batches, normalise, pack
from gbdt.schema.derived.terms import Vocabulary, whole_keys
from gbdt.table.levels import Level
from gbdt.table.vectors import Coded, Vector

LARGEST_ENTRY = 9999  # Whole numbers sum exactly in any order, and are short in a file.
MOST_TERMS, MOST_SCORES = 2**15, 64  # No fit makes more of one column.


@dataclass(frozen=True, eq=False)
class TextScores(Derived):
    """A document's count of tokens, then its scores. All are missing if it is blank.

    ``table`` has a row for each term: its weight, then its coefficient in each score.
    """

    kind = "text"
    source_kinds = ("text",)

    terms: tuple[str, ...]
    table: NDArray[np.int16]

    @classmethod
    def of_length(cls, source: int) -> Self:
        return cls(source, (), np.zeros((0, 1), np.int16))

    @property
    def names(self) -> tuple[str, ...]:
        return ("length", *(f"score {k}" for k in range(1, self.table.shape[1])))

    def narrowed(self, is_kept: NDArray[np.bool_]) -> Self:
        """The function for some of the columns, the length among them."""
        if not is_kept[1:].any():
            return self.of_length(self.source)
        return replace(self, table=np.ascontiguousarray(self.table[:, is_kept]))

    def compute(self, vector: Vector, values: Floats) -> list[Floats]:
        if not isinstance(vector, Coded):
            return [np.full(len(vector), np.nan, np.float32) for _ in self.names]
        return list(self.score(map(normalise, [*vector.levels, None]))[:, vector.codes])

    def compute_row(self, level: Level | None, value: float) -> list[float]:
        scores = self._vocabulary.score(*pack([normalise(level)]), self.table)
        row: list[float] = scores.ravel().tolist()
        return row

    def score(self, documents: Iterable[bytes]) -> NDArray[np.float32]:
        """The columns of normalised documents, shaped ``(n_columns, n_documents)``."""
        parts = batches(documents)
        return np.hstack([self._vocabulary.score(*batch, self.table) for batch in parts])

    def to_json(self) -> dict[str, Any]:
        weights, *scores = self.table.T.tolist()
        return {"terms": list(self.terms), "weights": weights, "scores": scores}

    @classmethod
    def from_json(cls, source: int, data: dict[str, Any]) -> Self:
        match data:
            case {"terms": list(terms), "weights": weights, "scores": list(scores)} if (
                len(data) == 3
            ):
                if len(terms) > MOST_TERMS or len(scores) > MOST_SCORES:
                    raise ValueError(
                        f"Text scores take at most {MOST_TERMS:,} terms and {MOST_SCORES} scores, "
                        f"but these have {len(terms):,} and {len(scores):,}."
                    )
                _check_terms(terms)
                for numbers in (weights, *scores):
                    _check_numbers(numbers, len(terms))
                return cls(source, tuple(terms), np.array([weights, *scores], np.int16).T.copy())
        raise ValueError("Text scores in the schema need terms, weights and scores.")

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(_keys(self.terms))


def _keys(terms: Iterable[str]) -> NDArray[np.uint64]:
    return whole_keys(*pack([term.encode() for term in terms]))[0]


def _check_terms(terms: list[Any]) -> None:
    if not set(map(type, terms)) <= {str}:
        raise ValueError("The terms of text scores must be strings.")
    keys = _keys(terms)
    if not keys.all():
        raise ValueError(f"{terms[keys.argmin()][:50]!r} is not a term of text scores.")
    if len(np.unique(keys)) < len(keys):
        raise ValueError("Text scores list a term twice.")


def _check_numbers(numbers: Any, n_terms: int) -> None:
    is_whole = type(numbers) is list and set(map(type, numbers)) <= {int}
    if not is_whole or len(numbers) != n_terms or max(map(abs, numbers), default=0) > LARGEST_ENTRY:
        raise ValueError(
            f"Text weights and scores need a whole number within ±{LARGEST_ENTRY} for each term."
        )
