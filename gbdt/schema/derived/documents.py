"""Documents as the term kernel reads them: cut, normalised, encoded, and packed in batches."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from gbdt.table.levels import nfkc

MOST_CHARACTERS = 100_000  # The rest of a document is ignored.
BATCH_BYTES = 2**20

Batch = tuple[bytes, NDArray[np.int64]]  # The text, and where its documents start and end.


def normalise(document: object) -> bytes:
    """A missing document is blank, and a lone surrogate is a question mark."""
    text = document[:MOST_CHARACTERS] if isinstance(document, str) else ""
    return nfkc(text).casefold().encode(errors="replace")


def pack(documents: list[bytes]) -> Batch:
    return b"".join(documents), np.array([0, *accumulate(map(len, documents))], np.int64)


def batches(documents: Iterable[bytes]) -> Iterator[Batch]:
    """At least one batch. Each is small enough to keep scratch space low and Ctrl-C prompt."""
    waiting: list[bytes] = []
    size = 0
    for document in documents:
        if size >= BATCH_BYTES:
            yield pack(waiting)
            waiting, size = [], 0
        waiting.append(document)
        size += len(document) + 1
    yield pack(waiting)
