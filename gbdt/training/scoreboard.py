"""Score each round, and keep track of the best one."""

import math
from collections.abc import Sequence

import numpy as np

from gbdt.data.table import Doubles
from gbdt.peers.group import current_peers
from gbdt.training.metrics import Metric, mean
from gbdt.training.objectives import Objective
from gbdt.training.samples import Sample

TOLERANCE = 1e-7


class Scoreboard:
    """Each metric by round on one sample. The first picks the best round; the loss breaks ties."""

    def __init__(
        self,
        name: str,
        sample: Sample,
        start: Doubles,
        objective: Objective,
        metrics: Sequence[Metric],
    ) -> None:
        self.sample, self.start, self.objective, self.metrics = sample, start, objective, metrics
        self.history: dict[str, list[float]] = {}
        for metric in metrics:
            key = f"{name}_{metric.name}"
            self.history[f"{key}_{len(self.history)}" if key in self.history else key] = []
        with np.errstate(over="ignore"):
            self.first_losses = objective.value(sample, start)
        self.units = list(map(self._unit, self.first_losses, sample.y))
        self.n_rounds, self.best_round, self.best = 0, 0, (math.inf, math.inf)

    def _unit(self, losses: Doubles, y: Doubles) -> float:
        unit = mean(np.abs(losses), self.sample.weight)
        size = current_peers().max(np.abs(y).max(initial=0))
        if math.isinf(unit) or (unit < 1e-290 and 0 < size < 1e-140):
            raise ValueError(
                f"With targets of size {size:g}, the loss is outside the range of float64, so "
                "rounds cannot be scored. Rescale y."
            )
        return unit or 1.0

    def record(self, raw: Doubles, stretch: float) -> dict[str, float]:
        """Score a round's raw predictions, with the trees' part of them times ``stretch``."""
        if stretch != 1:
            raw = self.start + stretch * (raw - self.start)
        sample, first = self.sample, self.metrics[0]
        losses = self.objective.value(sample, raw)
        scores = [
            metric.score(sample, raw) if metric.score else mean(losses.T, sample.weight)
            for metric in self.metrics
        ]
        if math.isnan(scores[0]):
            raise ValueError(f"The metric {first.name!r} gave NaN. Choose another.")
        for history, score in zip(self.history.values(), scores, strict=True):
            history.append(score)
        self.n_rounds += 1
        score = -scores[0] if first.greater_is_better else scores[0]
        self._compare(score if first.score else 0.0, self._change(losses))
        return dict(zip(self.history, scores, strict=True))

    def _change(self, losses: Doubles) -> float:
        """The loss's change since the start, as a share of it: -1 is a perfect fit.

        Taken row by row, an outlier's fixed cost cancels. Each target counts alike, in any units.
        """
        changes = zip(losses - self.first_losses, self.units, strict=True)
        return sum(mean(rows, self.sample.weight) / unit for rows, unit in changes) / len(losses)

    def _compare(self, score: float, change: float) -> None:
        # Near either end, a change that is small beside the whole loss can still be real.
        if (score, change + TOLERANCE * min(abs(change), abs(1 + change))) < self.best or (
            not self.best_round
        ):
            self.best_round, self.best = self.n_rounds, (score, change)
