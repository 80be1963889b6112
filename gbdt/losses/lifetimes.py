"""Times to an event, some of which are censored: known only to exceed the time given."""

from functools import cached_property

import numpy as np

from gbdt.dataset.dataset import Dataset
from gbdt.losses.risk_sets import count_pairs, expect_events, logarithms
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.rows import Rows
from gbdt.table.table import renumber


class Lifetimes:
    """``y`` holds the times and then the events. Arguments and results cover the rows held here."""

    def __init__(self, y: Doubles, rows: Rows | None = None) -> None:
        self.time, self.event = np.ascontiguousarray(y, np.float64)
        self.rows = rows or Rows(len(self.time))

    @classmethod
    def of(cls, dataset: Dataset) -> "Lifetimes":
        return cls(dataset.y, dataset.rows)

    @cached_property
    def log_time(self) -> Doubles:
        return logarithms(self.time)

    def expected_events(self, raw: Doubles, weight: Doubles | None) -> Doubles:
        """Each row's cumulative hazard at its own time, under proportional hazards."""
        return self._by_row(expect_events(*self._risk_sets(weight), self._by_time(raw), False))

    def cox_losses(self, raw: Doubles, weight: Doubles | None) -> Doubles:
        return self._by_row(expect_events(*self._risk_sets(weight), self._by_time(raw), True))

    def concordance(self, risk: Doubles, weight: Doubles | None) -> float:
        """Harrell's C. A pair weighs the product of its rows' weights."""
        rank = renumber(self._by_time(risk))
        concordant, comparable = count_pairs(*self._risk_sets(weight), rank)
        if not comparable:
            raise ValueError(
                "Concordance needs an event that another row outlived, but the scored rows have "
                "none. Score more rows."
            )
        return concordant / comparable

    def baseline_hazard(self, raw: Doubles, weight: Doubles | None) -> tuple[Doubles, Doubles]:
        """The times of events, and at each the log of the cumulative hazard where ``raw`` is 0.

        Rows leave the risk set evenly within a tie, so equal scores give Kaplan and Meier's curve.
        """
        starts, event, weight = self._risk_sets(weight)
        firsts, log_risks = starts[:-1], np.log(weight) + self._by_time(raw)
        n_events = np.add.reduceat(weight * event, firsts)
        seen = n_events > 0
        at_risk = np.logaddexp.accumulate(log_risks[::-1])[::-1][firsts[seen]]
        ended = np.logaddexp.reduceat(np.where(event, log_risks, -np.inf), firsts)[seen]
        share = np.exp(ended - at_risk).clip(1e-300, 1 - 1e-12)
        steps = np.log(n_events[seen]) + np.log(-np.log1p(-share) / share) - at_risk
        return self._by_time(self.time)[firsts[seen]], np.logaddexp.accumulate(steps)

    @cached_property
    def _order(self) -> Indices:
        return np.argsort(self.rows.collect(self.time), kind="stable")

    @cached_property
    def _ties(self) -> tuple[Indices, Doubles]:
        starts = np.flatnonzero(np.diff(self._by_time(self.time), prepend=-np.inf, append=np.inf))
        return starts, self._by_time(self.event)

    def _risk_sets(self, weight: Doubles | None) -> tuple[Indices, Doubles, Doubles]:
        return *self._ties, np.ones(self.rows.total) if weight is None else self._by_time(weight)

    def _by_time(self, values: Doubles) -> Doubles:
        return self.rows.collect(np.asarray(values, np.float64)).take(self._order)

    def _by_row(self, values: Doubles) -> Doubles:
        restored = np.empty_like(values)
        restored[self._order] = values
        return self.rows.own(restored)
