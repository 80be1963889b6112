"""Draw the rows for one round of boosting."""

from collections.abc import Iterator

import numpy as np

from gbdt.runtime.arrays import Doubles
from gbdt.runtime.draws import bernoulli, chance_factors, draw_by_gradient, probe_sizes
from gbdt.runtime.rows import Rows
from gbdt.runtime.thread_pool import ThreadPool

PROBE_ROWS = 1024
LEAST_CHANCE = 0.03  # Times the share. It bounds the weight of a drawn row.
HESSIAN_PULL = 0.3  # A row without gradient counts as if it had this share of a typical one.


class UniformSampler:
    """Draws a ``share`` of the rows, which keep their ``weight``."""

    def __init__(
        self, rows: Rows, weight: Doubles | None, share: float, threads: ThreadPool
    ) -> None:
        self.rows, self.weight, self.share, self.threads = rows, weight, share, threads
        self.drawn = np.empty(sum(size for _, size in rows.spans()))

    def draw(self, seed: int, grad: Doubles, hess: Doubles | None) -> Doubles:
        """Return each row's weight in this round, which is valid until the next."""
        for first, held, weight in self._spans():
            bernoulli(seed, self.share, first, weight, self.drawn[held], self.threads)
        return self.drawn

    def _spans(self) -> Iterator[tuple[int, slice, Doubles | None]]:
        end = 0
        for first, size in self.rows.spans():
            held, end = slice(end, end + size), end + size
            yield first, held, None if self.weight is None else self.weight[held]


class GradientSampler(UniformSampler):
    """Minimal variance sampling: rows with large derivatives are likelier, and weigh less for it.

    Every sum over rows keeps its mean. A chance never exceeds 1, so a few huge gradients take no
    more than their own places.
    """

    def __init__(
        self, rows: Rows, weight: Doubles | None, share: float, threads: ThreadPool
    ) -> None:
        super().__init__(rows, weight, share, threads)
        self.probe = rows.spread(PROBE_ROWS)
        if weight is not None:
            self.probe = self.probe[weight[self.probe] > 0]
        self.probe_rows = rows.take(self.probe)

    def draw(self, seed: int, grad: Doubles, hess: Doubles | None) -> Doubles:
        sizes = self.probe_rows.collect(probe_sizes(self.probe, self.weight, grad, hess))
        factors = chance_factors(sizes.reshape(-1, 2 * len(grad)), self.share, HESSIAN_PULL)
        factors, least = factors.reshape(-1, 2), LEAST_CHANCE * self.share
        for first, held, weight in self._spans():
            derivatives = (grad[:, held], None if hess is None else hess[:, held], factors)
            draw_by_gradient(
                seed, least, first, weight, self.drawn[held], self.threads, *derivatives
            )
        return self.drawn
