"""Find the columns in which the target jumps, as it does at a rule like ``amount > 9999.99``.

Elsewhere a bin's edge is as good a threshold as any near it. At a jump, every row counts.
"""

from collections.abc import Iterator

import numpy as np

from gbdt.runtime.arrays import Doubles, Floats, Indices, sort_by_high_bits
from gbdt.runtime.rows import Rows

SAMPLED_BITS = 15
SAMPLED_ROWS = 2**SAMPLED_BITS
WINDOWS = (8, 64, 512, 2048)  # Rows of the sample. Small ones find rare rules, large ones faint.
PLACES_PER_WINDOW = 4
SIGNIFICANCE = 5.5  # Standard errors. Chance reaches it in one column in a thousand.
JUMPS_PER_WINDOW = 4
# The means of four neighbouring windows, times these, give a step's height and ignore a parabola.
THIRD_DIFFERENCE = np.array([0.5, -1.5, 1.5, -0.5])


class Jumps:
    """Searches columns for jumps in the first round's ``grad``, and marks the rows beside them."""

    def __init__(self, grad: Doubles, weight: Doubles | None, rows: Rows) -> None:
        self.kept = rows.spread(SAMPLED_ROWS)
        self.sample = rows.take(self.kept)
        own = grad.take(self.kept, axis=1) * (1 if weight is None else weight[self.kept])
        by_output = self.sample.collect(own.T).T
        # Outputs weigh differently, since the gradients of classes add up to nothing.
        mixed = sum(g / (np.abs(g).max() or 1) * (k + 1) for k, g in enumerate(by_output))
        self.grad = np.clip(mixed, *np.quantile(mixed, [1e-4, 1 - 1e-4]))
        self.grad = (self.grad - self.grad.mean()) / (self.grad.std() or 1)
        self.is_near = np.zeros(grad.shape[1], bool)

    def search(self, column: Floats, n_bins: int) -> bool:
        """Whether a column needs more than its bins."""
        values = self.sample.collect(column[self.kept])
        order = _nearly_sorted(values)
        values = values[order]
        if np.count_nonzero(values[1:] != values[:-1]) < n_bins:
            return False
        spans = list(_find_steps(self.grad[order]))
        for first, last in spans:
            self.is_near[(values[first] < column) & (column < values[last])] = True
        return bool(spans)


def _nearly_sorted(values: Floats) -> Indices:
    """The order of the values that are present, by all but their last bits."""
    places = np.flatnonzero(values == values)
    bits = values[places].astype(np.float64).view(np.int64)
    return places[sort_by_high_bits(bits ^ (bits >> 63 & 2**63 - 1), SAMPLED_BITS)[1]]


def _find_steps(series: Doubles) -> Iterator[tuple[int, int]]:
    """The first and last places of stretches that hold a step. The series has a variance of 1."""
    sums = np.append(0, series.cumsum())
    for width in WINDOWS:
        stride, lag = width // PLACES_PER_WINDOW, PLACES_PER_WINDOW
        if len(series) < 4 * width + stride:
            break
        means = (sums[width::stride] - sums[:-width:stride]) / width
        n = len(means) - 3 * lag
        heights = np.abs(sum(c * means[k * lag :][:n] for k, c in enumerate(THIRD_DIFFERENCE)))
        for _ in range(JUMPS_PER_WINDOW):
            place = int(heights.argmax())
            around = series[place * stride :][: 4 * width]
            variance = max(1, around.reshape(4, width).var(axis=1).mean())
            if heights[place] ** 2 * width < 5 * variance * SIGNIFICANCE**2:
                break
            step = place * stride + int(np.abs((around - around.mean()).cumsum()).argmax())
            doubt = min(width, 3 + int(8 * variance / heights[place] ** 2))
            yield max(step - doubt, 0), min(step + doubt, len(series) - 1)
            heights[max(0, place - 2 * lag) : place + 2 * lag + 1] = 0
