"""Watch a fit: callbacks, the progress bar and the time by phase."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from gbdt.model.model import Model

QUIET_SECONDS = 2.0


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


class ProgressBar:
    """Appears at once if ``verbose``, or for "auto" once a watched fit has proved long."""

    def __init__(self, verbose: bool | str, n_rounds: int | None) -> None:
        is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        delay = 0.0 if verbose else math.inf
        if verbose == "auto":
            delay = QUIET_SECONDS if is_watched else math.inf
        self.due, self.n_rounds = time.monotonic() + delay, n_rounds
        self.bar: Any = None

    def show(self, round_number: int, metrics: dict[str, float]) -> None:
        if self.bar is None and time.monotonic() >= self.due:
            from tqdm import tqdm  # Slow to import, and most fits never need it.

            self.bar = tqdm(total=self.n_rounds, initial=round_number - 1, unit=" rounds")
        if self.bar is not None:
            self.bar.set_postfix({key: f"{v:.5g}" for key, v in metrics.items()}, refresh=False)
            self.bar.update()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
