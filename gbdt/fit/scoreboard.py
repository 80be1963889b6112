"""Score each round, and keep track of the best one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gbdt.dataset.dataset import Dataset
from gbdt.losses.metrics import Metric, name_metrics
from gbdt.losses.objectives import Objective
from gbdt.runtime.arrays import Doubles

TOLERANCE = 1e-7  # A smaller share of the loss is no improvement.
# A classifier with this share of its loss left must gain this much of one row's starting loss.
NEARLY_PERFECT, LEAST_GAIN_IN_ROWS = 0.01, 0.05
SLACK_ROUNDS = 5  # Slack lets a fit run to this many times the round of its lowest loss.


class Measured(NamedTuple):
    """One round's raw predictions, their mean loss, and each verdict's `Scoreboard.change`."""

    raw: Doubles
    loss: float
    changes: list[float]


class Scoreboard:
    """Each metric by round. The first picks the best round; the loss breaks ties.

    If the loss decides ``by_target``, each target has its own best round. No row has more say
    than the weight ``heaviest``. A later round is preferred while its loss is within the share
    ``slack`` of the lowest.
    """

    def __init__(
        self,
        name: str,
        dataset: Dataset,
        start: Doubles,
        objective: Objective,
        metrics: Sequence[Metric],
        heaviest: float,
        by_target: bool,
        slack: float,
    ) -> None:
        self.dataset, self.start, self.objective, self.metrics = dataset, start, objective, metrics
        self.history = {key: list[float]() for key in name_metrics(metrics, f"{name}_")}
        with np.errstate(over="ignore"):
            self.first_losses = objective.value(dataset, start)
        self.units = np.c_[[*map(self._unit, self.first_losses, objective.targets(dataset))]]
        self.judged = (
            dataset
            if dataset.weight is None
            else replace(dataset, weight=dataset.weight.clip(max=heaviest))
        )
        n_verdicts = len(self.units) if by_target and not metrics[0].score else 1
        self.n_rounds, self.best_rounds = 0, np.zeros(n_verdicts, np.intp)
        self.slack, self.lowest_rounds = slack * (not metrics[0].score), [0] * n_verdicts
        self.best = [(math.inf, math.inf)] * n_verdicts
        self.best_raw = self.last_raw = start
        self._lowest: list[float] = []  # By round: the least share of the loss left so far.

    def _unit(self, losses: Doubles, y: Doubles) -> float:
        unit = self.dataset.mean(np.abs(losses))
        size = self.dataset.rows.communicator.max(np.abs(y).max(initial=0))
        if math.isinf(unit) or (unit < 1e-290 and 0 < size < 1e-140):
            raise ValueError(
                f"With targets of size {size:g}, the loss is outside the range of float64, so "
                "rounds cannot be scored. Rescale y."
            )
        return unit or 1.0

    def measure(self, raw: Doubles, stretch: float) -> Measured:
        """With the trees' part times ``stretch``. Several rounds may be measured at once."""
        if stretch != 1:
            raw = self.start + stretch * (raw - self.start)
        losses = self.objective.value(self.dataset, raw)
        changes = np.split(self._changes(losses), len(self.best))
        return Measured(raw, self.dataset.mean(losses), [*map(self.judged.mean, changes)])

    def record(self, measured: Measured) -> dict[str, float]:
        """Score and keep the next round."""
        first, raw = self.metrics[0], measured.raw
        scores = [each.score(raw) if each.score else measured.loss for each in self.metrics]
        if math.isnan(scores[0]):
            raise ValueError(f"The metric {first.name!r} gave NaN. Choose another.")
        for history, score in zip(self.history.values(), scores, strict=True):
            history.append(score)
        self.n_rounds, self.last_raw = self.n_rounds + 1, raw
        score = -scores[0] if first.greater_is_better else scores[0]
        for target, change in enumerate(measured.changes):
            self._compare(target, score if first.score else 0.0, change)
        self._lowest.append(1 + sum(change for _, change in self.best) / len(self.best))
        return dict(zip(self.history, scores, strict=True))

    def gains_less_than(self, price: float, fewest_rounds: int, n_idle: int = 0) -> bool:
        """Whether the last quarter of the rounds each saved less than this share of the loss.

        ``n_idle`` further rounds that gain nothing are counted in.
        """
        n_last = (self.n_rounds + n_idle) // 4
        if n_last < fewest_rounds or self.slack or self.metrics[0].score:
            return False
        before = self._lowest[min(n_idle - n_last - 1, -1)]
        return before - self._lowest[-1] < price * n_last * self._lowest[-1]

    def _changes(self, losses: Doubles) -> Doubles:
        """Each row's change of loss since the start, as a share of the mean: -1 is a perfect fit.

        Taken row by row, an outlier's fixed cost cancels. Each target counts alike, in any units.
        """
        changes: Doubles = losses - self.first_losses
        changes /= self.units
        return changes

    def _compare(self, target: int, score: float, change: float) -> None:
        # Near either end, a change that is small beside the whole loss can still be real.
        margin = TOLERANCE * max(min(abs(change), abs(1 + change)), self.objective.loss.least_loss)
        if self.objective.loss.has_classes and 1 + change < NEARLY_PERFECT:
            margin = LEAST_GAIN_IN_ROWS / self.dataset.rows.total
        if (score, change + margin) < self.best[target] or not self.best_rounds[target]:
            self.best_rounds[target], self.best[target] = self.n_rounds, (score, change)
            self.best_raw, self.lowest_rounds[target] = self.last_raw, self.n_rounds
        elif 1 + change < (1 + self.best[target][1]) * (1 + self.slack) - TOLERANCE and (
            self.slack and self.n_rounds <= SLACK_ROUNDS * self.lowest_rounds[target]
        ):
            self.best_rounds[target], self.best_raw = self.n_rounds, self.last_raw

    def change(self, raw: Doubles) -> float:
        """The mean of `_changes` at any raw predictions."""
        return self.judged.mean(self._changes(self.objective.value(self.dataset, raw)))

    def row_losses(self, raw: Doubles) -> Doubles:
        """The weighted losses of all processes' rows, shaped ``(n_targets, n_rows)``."""
        losses = self.objective.value(self.dataset, raw) * self.judged.row_weights()
        return self.dataset.rows.collect(losses.T).T
