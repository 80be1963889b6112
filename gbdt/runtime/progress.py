"""Progress bars."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

QUIET_SECONDS = 2.0
LOGGED_SECONDS = 10.0  # A log keeps every state of a bar.

Item = TypeVar("Item")


class ProgressBar:
    """Appears at once if ``verbose``, or for "auto" once a watched fit has proved long."""

    def __init__(
        self, verbose: bool | str, n_steps: int, title: str | None = None, unit: str = " rounds"
    ) -> None:
        is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        delay = 0.0 if verbose else math.inf
        if verbose == "auto":
            delay = QUIET_SECONDS if is_watched else math.inf
        self.due = time.monotonic() + delay
        self.options: dict[str, Any] = {"total": n_steps, "desc": title, "unit": unit}
        self.options |= {} if is_watched else {"mininterval": LOGGED_SECONDS}
        self.bar: Any = None

    def show(self, n_done: int, metrics: dict[str, float]) -> None:
        if self.bar is None and time.monotonic() >= self.due:
            from tqdm import tqdm  # Slow to import, and most fits never need it.

            self.bar = tqdm(initial=n_done - 1, **self.options)
        if self.bar is not None:
            self.bar.set_postfix({key: f"{v:.5g}" for key, v in metrics.items()}, refresh=False)
            self.bar.update()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def track(items: Sequence[Item], verbose: bool | str, title: str, unit: str) -> Iterator[Item]:
    with closing(ProgressBar(verbose, len(items), title, unit)) as bar:
        for n_done, item in enumerate(items, 1):
            yield item
            bar.show(n_done, {})
