"""Columns that are learned from the target: level scores, text scores and linear scores.

All are cross-fitted inside each fold, so that no row's value rests on its own target, and none on
a target that the fold holds out. A fold's training rows are dealt into *inner folds*. Each of them
gets the values learned from the others, and all remaining rows get those learned from them all.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gbdt.fit.problem import Problem
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.context import Context
from gbdt.schema.derived import Derived

N_INNER = 7  # With the model of all training rows, these fill the eight lanes of a vector.
OUTSIDE = N_INNER  # The inner fold of a row that is not trained on.
MOST_OUTPUTS = 16


class LearnedColumn(NamedTuple):
    source: int  # The encoded column whose constraints bind this one.
    by_row: Floats
    by_level: Floats | None = None  # Set for a level score, whose splits become sets of levels.


class Learner(Protocol):
    @property
    def functions(self) -> Sequence[Derived]:
        """What a model saves in place of the folds' columns: the same, learned from all rows."""

    def learn(
        self, problem: Problem, folds: list[Indices], context: Context
    ) -> list[list[LearnedColumn]]:
        """Each fold's columns, given each row's inner fold there."""


def heaviest(hessians: Doubles) -> list[int]:
    """The outputs that get a learned column each, given the sum of each one's hessians."""
    return sorted(np.argsort(-hessians, kind="stable")[:MOST_OUTPUTS].tolist())
