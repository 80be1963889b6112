"""The `text` suite: how a fit's time and memory grow with the rows and length of free text."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from contenders import EXACT
from protocol import Case, Split

N_WORDS, TEST_ROWS = 50_000, 2_000


def documents(n_rows: int, length: int) -> list[Split]:
    """Words with Zipf frequencies, of which a fifth add to the target."""
    rng = np.random.default_rng(0)
    frequency = 1 / np.arange(3, N_WORDS + 3)
    drawn = rng.choice(N_WORDS, (n_rows + TEST_ROWS, length), p=frequency / frequency.sum())
    effect = rng.normal(size=N_WORDS) * (rng.random(N_WORDS) < 0.2)
    words = np.array([f"w{number}" for number in range(N_WORDS)], object)
    X = pd.DataFrame({"text": [" ".join(words[row]) for row in drawn]})
    y = effect[drawn].sum(axis=1) / np.sqrt(length)
    return [Split(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])]


def cases() -> Iterator[Case]:
    for n_rows, length in [(20_000, 50), (200_000, 50), (20_000, 500)]:
        data = partial(documents, n_rows, length)
        yield Case(f"text/{n_rows // 1000}k-rows-{length}-words", data, (EXACT,), (), memory=True)
