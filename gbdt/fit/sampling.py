"""Draw the rows for one round of boosting."""

from collections.abc import Iterator

import numpy as np

from gbdt.runtime.arrays import Doubles
from gbdt.runtime.draws import bernoulli, draw_by_gradient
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
        self.probe = rows.spread(min(PROBE_ROWS, rows.total))
        if weight is not None:
            self.probe = self.probe[weight[self.probe] > 0]
        self.probe_rows = rows.take(self.probe)

    def draw(self, seed: int, grad: Doubles, hess: Doubles | None) -> Doubles:
        factors, least = self._factors(grad, hess), LEAST_CHANCE * self.share
        for first, held, weight in self._spans():
            derivatives = (grad[:, held], None if hess is None else hess[:, held], factors)
            draw_by_gradient(
                seed, least, first, weight, self.drawn[held], self.threads, *derivatives
            )
        return self.drawn

    def _factors(self, grad: Doubles, hess: Doubles | None) -> Doubles:
        """For each output, what turns its derivatives into chances that add up to the share."""
        own = np.ones((2, len(grad), len(self.probe)))
        own[0] = grad.take(self.probe, axis=1)
        if hess is not None:
            own[1] = hess.take(self.probe, axis=1)
        if self.weight is not None:
            own *= self.weight[self.probe]
        sizes = np.abs(self.probe_rows.collect(own.T).T, order="C")
        # Typical sizes ignore the largest few, and put the outputs on one scale.
        n_typical = max(1, int(0.99 * sizes.shape[2]))
        typical = np.sort(sizes)[..., :n_typical].sum(axis=2) / n_typical
        factors = np.array([[1], [HESSIAN_PULL]]) / np.where(typical > 1e-150, typical, 1)
        scaled = np.minimum(sizes * factors[..., None], 1e15)
        lengths = np.sort(np.sqrt(np.square(scaled).sum(axis=(0, 1))))
        # With the k longest drawn for sure, the others' chances are their lengths times a rate.
        n_wanted = self.share * len(lengths) - np.arange(len(lengths))[::-1]
        rate = np.max(n_wanted / np.maximum(lengths.cumsum(), 1e-9), initial=1e-9)
        return np.ascontiguousarray(rate * factors.T)
