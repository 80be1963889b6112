"""Watch a fit: callbacks, and the time by phase."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from gbdt.model.model import Model


@dataclass(frozen=True)
class Progress:
    """What a callback gets after each round. The callback returns True to stop training."""

    round: int  # Rounds finished in this fit, from 1.
    metrics: dict[str, float]  # This round's entries in the history.
    model: Callable[[], Model]  # Builds the model of the rounds so far.


Callback: TypeAlias = Callable[[Progress], bool | None]


def check_callbacks(callbacks: Any) -> None:
    if not isinstance(callbacks, Sequence | None) or not all(map(callable, callbacks or ())):
        raise TypeError(f"callbacks must be a list of functions, but it is {callbacks!r}.")


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start
