"""How one run grows its trees and when it stops, with no "auto" left in it."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from gbdt.binning.binning import BinSpec
from gbdt.fit.constraints import read_directions, read_interactions
from gbdt.fit.learned import LearnedColumn
from gbdt.fit.problem import Problem
from gbdt.learner.spec import TreeSpec
from gbdt.runtime.arrays import Doubles

LEAST_LEVEL_ROWS = 15
# Splits that gain nothing by themselves are how a tree comes upon interactions.
FEWEST_FREE_LEAVES, MOST_FREE_LEAVES, ROWS_PER_FREE_LEAF = 4, 24, 10_000
HISTOGRAM_BYTES = 2**28  # For a whole run.


class PairTable(NamedTuple):
    """Two encoded columns that may share a tree of an additive model."""

    edges: dict[int, Doubles]  # The upper ends of each one's bins. A category has none.
    pace: float  # Its share of the learning rate.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A field with the name of a parameter of `gbdt.train` means what that does.

    The search "coarse" is for pilots. It tries a few of the edges of whatever bins there are.
    """

    n_estimators: int
    learning_rate: float
    ensemble: Literal["boosting", "forest", "additive"]
    criterion: Literal["newton", "gradient"]
    multi_strategy: Literal["one_output_per_tree", "multi_output_tree"]
    split_search: Literal["exact", "histogram", "refined", "random", "coarse"]
    max_bins: int
    gradient_precision: Literal["full", "low"]
    target_statistics: bool
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: int
    min_child_weight: float
    min_split_gain: float
    min_split_significance: float
    l1_regularization: float
    l2_regularization: float
    subsample: float
    sampling: Literal["uniform", "gradient"]
    max_features: float
    early_stopping: bool
    n_iter_no_change: int
    round_price: float  # The share of the held-out loss that a round must save, in the long run.
    eval_metric: Any
    train_metrics: bool
    random_state: int
    verbose: bool | str
    tables: tuple[PairTable, ...]

    def bin_spec(self, n_rows: int) -> BinSpec:
        return BinSpec(
            search="histogram" if self.split_search in ("random", "coarse") else self.split_search,
            max_bins=self.max_bins,
            n_leaves=min(self.max_leaf_nodes or n_rows, 2 ** min(self.max_depth or 32, 32)),
            min_rows=min(self.min_samples_leaf, n_rows),
            min_level_rows=min(LEAST_LEVEL_ROWS, self.min_samples_leaf),
            row_share=1.0 if self.ensemble == "forest" else self.subsample,
            verbose=self.verbose,
        )

    def tree_spec(self, problem: Problem, learned: list[LearnedColumn], n_growers: int) -> TreeSpec:
        """The ``learned`` columns come after the table's own."""
        schema, n_rows = problem.schema, problem.dataset.rows.total
        bins, unit = self.bin_spec(n_rows), problem.dataset.weight_scale
        is_multiclass = problem.classes is not None and len(problem.classes) > 2
        # Pair columns have no monotone source, and exist only where all columns may interact.
        pairs = (0, len(schema.pairs))
        sources = np.append(schema.sources, schema.sources[[each.source for each in learned]])
        directions = np.pad(read_directions(problem.monotonic_cst, schema, is_multiclass), pairs)
        groups = read_interactions(problem.interaction_cst, schema)
        groups = np.pad(groups, [(0, 0), pairs], constant_values=1)[:, sources]
        if (barred := problem.barred) is not None:
            is_barred = np.arange(schema.n_encoded) == barred
            is_barred[[j for j, pair in schema.pairs.items() if barred in pair.sources]] = True
            scores = [each.by_level is not None and is_barred[each.source] for each in learned]
            groups = np.logical_not([[*is_barred, *scores]])
        return TreeSpec(
            max_leaves=self.max_leaf_nodes,
            max_depth=self.max_depth,
            min_rows=bins.min_rows,
            min_level_rows=bins.min_level_rows,
            min_hess=self.min_child_weight / unit,
            min_gain=self.min_split_gain / unit,
            l1=self.l1_regularization / unit,
            l2=self.l2_regularization / unit,
            max_step=problem.objective.loss.max_step,
            steps_by_newton=self.criterion == "newton",
            max_features=self.max_features,
            is_random=self.split_search == "random",
            is_coarse=self.split_search == "coarse",
            insists=self.ensemble == "forest",
            significance=self.min_split_significance,
            free_leaves=max(
                FEWEST_FREE_LEAVES, min(n_rows // ROWS_PER_FREE_LEAF, MOST_FREE_LEAVES)
            ),
            rounding_seed=self.random_state % 2**63 if self.gradient_precision == "low" else None,
            histogram_bytes=HISTOGRAM_BYTES // n_growers,
            directions=directions[sources],
            groups=np.ascontiguousarray(groups, np.uint8),
        )
