"""What the grower obeys: the plan, and what follows from it and the data."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gbdt.auto.plan import Plan
from gbdt.fit.constraints import read_directions, read_interactions
from gbdt.fit.problem import Problem
from gbdt.runtime.arrays import Indices

LEAST_LEVEL_ROWS = 15  # A category with fewer rows in a leaf is pooled with the missing values.
# Splits that gain nothing by themselves are how a tree comes upon interactions.
FEWEST_FREE_LEAVES, MOST_FREE_LEAVES, ROWS_PER_FREE_LEAF = 4, 24, 10_000
HISTOGRAM_BYTES = 2**28  # For a whole fit. Beyond this, waiting leaves give up their histograms.


@dataclass(frozen=True)
class TreeLimits:
    plan: Plan
    weight_scale: float  # The plan's sums are this times those of the data set's weights.
    max_step: float
    min_rows: int
    min_level_rows: int
    free_leaves: int  # `min_split_significance` applies past these.
    histogram_bytes: int
    directions: NDArray[np.int8]  # These two are by column.
    groups: NDArray[np.uint8]
    sure_rows: Indices | None = None  # Every sample has these, which lie beside a sharp rule.

    def shared_by(self, n_growers: int) -> "TreeLimits":
        return replace(self, histogram_bytes=self.histogram_bytes // n_growers)

    def seeded(self, seed: int) -> "TreeLimits":
        return replace(self, plan=self.plan.changed(random_state=seed))

    def with_derived(self, sources: list[int]) -> "TreeLimits":
        """For further columns, each bound by the constraints of its source."""
        return replace(
            self,
            directions=np.append(self.directions, self.directions[sources]),
            groups=np.ascontiguousarray(np.hstack([self.groups, self.groups[:, sources]])),
        )


def tree_limits(plan: Plan, problem: Problem) -> TreeLimits:
    is_multiclass = problem.classes is not None and len(problem.classes) > 2
    schema, n_rows = problem.schema, problem.dataset.rows.total
    # Pair columns have no monotone source, and exist only where all columns may interact.
    n_pairs = len(schema.pairs)
    directions = np.pad(read_directions(plan.monotonic_cst, schema, is_multiclass), (0, n_pairs))
    groups = np.pad(
        read_interactions(plan.interaction_cst, schema), [(0, 0), (0, n_pairs)], constant_values=1
    )
    return TreeLimits(
        plan=plan,
        weight_scale=problem.dataset.weight_scale,
        max_step=problem.objective.loss.max_step,
        min_rows=min(plan.min_samples_leaf, n_rows),
        min_level_rows=min(LEAST_LEVEL_ROWS, plan.min_samples_leaf),
        free_leaves=max(FEWEST_FREE_LEAVES, min(n_rows // ROWS_PER_FREE_LEAF, MOST_FREE_LEAVES)),
        histogram_bytes=HISTOGRAM_BYTES,
        directions=directions[schema.sources],
        groups=np.ascontiguousarray(groups[:, schema.sources]),
    )
