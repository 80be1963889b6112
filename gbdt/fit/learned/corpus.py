"""The documents that text scores are fitted on: a bounded sample, with its terms and weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Indices
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.schema.derived.documents import batches, pack
from gbdt.schema.derived.readers import MOST_TERMS
from gbdt.schema.derived.terms import Vocabulary, distinct_keys, whole_keys

WORD_WEIGHT, PHRASE_WEIGHT = 10, 6  # Per unit of inverse document frequency.

Found = TypeVar("Found")


@dataclass(frozen=True)
class Corpus:
    """Which of the commonest terms each document has. No term is in only one document."""

    vocabulary: Vocabulary
    terms: tuple[str, ...]
    weight: NDArray[np.int16]
    is_marginal: NDArray[np.bool_]  # Whether a term would be unknown with one document fewer.
    starts: Indices  # Document i has the terms `entries[starts[i]:starts[i + 1]]`.
    entries: NDArray[np.int32]


def read_corpus(documents: list[bytes], threads: ThreadPool) -> Corpus:
    keys, counts = _repeated_keys(documents, threads)
    too_few = np.sort(counts)[-MOST_TERMS - 1] if len(counts) > MOST_TERMS else 1
    keys, counts = keys[counts > too_few], counts[counts > too_few]
    vocabulary, spellings = Vocabulary(keys), [b""] * len(keys)
    is_spelled, lengths, entries = np.zeros(len(keys), bool), [], bytearray()
    for text, (starts, found, spans) in by_batch(vocabulary.find, documents, threads):
        lengths.append(np.diff(starts))
        entries += found.data
        new = np.flatnonzero((spans[:, 1] > 0) & ~is_spelled)
        is_spelled[new] = True
        for term, (start, end) in zip(new.tolist(), spans[new].tolist(), strict=True):
            spellings[term] = b" ".join(text[start:end].split())
    rarity = 1 + np.log((1 + len(documents)) / (1 + counts))
    weight = rarity * np.where(whole_keys(*pack(spellings))[1] == 1, WORD_WEIGHT, PHRASE_WEIGHT)
    return Corpus(
        vocabulary,
        terms=tuple(spelling.decode() for spelling in spellings),
        weight=np.round(weight).astype(np.int16),
        is_marginal=counts == too_few + 1,
        starts=np.concatenate([[0], *lengths]).cumsum(),
        entries=np.frombuffer(entries, np.int32),
    )


def by_batch(
    kernel: Callable[[bytes, NDArray[np.int64]], Found], documents: list[bytes], threads: ThreadPool
) -> Iterator[tuple[bytes, Found]]:
    """Each batch's text, and what the kernel finds there. Each thread holds one batch at a time."""
    waiting = batches(documents)
    while some := [*islice(waiting, threads.size)]:
        yield from threads.map(lambda k, _: (some[k][0], kernel(*some[k])), len(some))


def _repeated_keys(
    documents: list[bytes], threads: ThreadPool
) -> tuple[NDArray[np.uint64], Indices]:
    """The keys of the terms that several documents have, and how many documents that is."""
    buffer = bytearray()  # Grows in place, where joining arrays would need twice the memory.
    for _, found in by_batch(distinct_keys, documents, threads):
        buffer += found.data
    keys = np.frombuffer(buffer, np.uint64)
    keys.sort()
    is_repeat = np.concatenate([[False], keys[1:] == keys[:-1], [False]])
    first, last = np.flatnonzero(is_repeat[1:] != is_repeat[:-1]).reshape(-1, 2).T
    return keys[first], last - first + 1
