"""Quick runs on a sample, whose held-out rows answer "does this help?"."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from gbdt.auto.defaults import count_leaves
from gbdt.fit.folds import Folds
from gbdt.fit.prepared import Binned, bin_problem, prepare
from gbdt.fit.run import Run
from gbdt.fit.settings import Settings
from gbdt.inference.predict import add_trees
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.context import Context
from gbdt.table.table import Table
from gbdt.trees import Trees

RATE, ROUNDS, PATIENCE, SAMPLE_BINS = 0.3, 80, 4, 64


def quick(settings: Settings, n_rows: int) -> Settings:
    """Settings like the fit's own, but for a few long steps on that many rows."""
    return replace(
        settings,
        ensemble="boosting",
        n_estimators=ROUNDS,
        learning_rate=RATE,
        max_leaf_nodes=min(settings.max_leaf_nodes or n_rows, count_leaves(n_rows)),
        gradient_precision="full",
        sampling="uniform",
        subsample=1.0 if settings.sampling == "gradient" else settings.subsample,
        early_stopping=True,
        n_iter_no_change=PATIENCE,
        eval_metric=None,
        train_metrics=False,
        verbose=False,
    )


def take_sample(binned: Binned, kept: Indices, settings: Settings, context: Context) -> Binned:
    """Some rows, which every process then holds and so can try things on by itself.

    Text scores are too dear to learn for each trial, so here they are cross-fitted once for all.
    """
    learned, problem, alone = binned.cross_fitted(context), binned.problem, Context(context.threads)
    is_whole = problem.dataset.rows.communicator.sum(len(kept)) == problem.dataset.rows.total
    problem = replace(problem, validation=None)
    if is_whole and context.is_alone:
        return replace(binned, problem=problem, learners=()).with_columns(*learned, context)
    if not is_whole:  # Rounds on a copy cost less than on a mask over many more rows.
        settings = replace(settings, split_search="histogram", max_bins=SAMPLE_BINS)
    return bin_problem(problem.with_columns(*learned).sample(kept), settings, alone)


class Pilot:
    """A finished quick run on a sample."""

    def __init__(self, sample: Binned, folds: Folds, settings: Settings, context: Context) -> None:
        context, self.sample, self.folds = Context(context.threads), sample, folds
        settings = quick(settings, sample.problem.dataset.n_rows)
        self.run = Run(prepare(sample, folds, context), settings, context).advance()
        self.losses = self.row_losses(self.run.held_out())

    def row_losses(self, raw: Doubles) -> Doubles:
        """Each held-out row's weighted loss. Shaped ``(n_targets, n_rows)``."""
        board = self.run.scoreboard
        return board.objective.value(board.dataset, raw) * board.dataset.row_weights()

    @cached_property
    def trees(self) -> list[Trees]:
        return self.run.trees(self.run.kept_rounds)

    @cached_property
    def importances(self) -> Doubles:
        """Each encoded column's share of the gain."""
        nodes = np.concatenate([trees.nodes[["column", "gain"]] for trees in self.trees])
        gains = np.bincount(nodes["column"] + 1, nodes["gain"], self.sample.schema.n_encoded + 1)[
            1:
        ]
        return np.asarray(gains / (gains.sum() or 1))

    def predict(self, rows: Sequence[Indices], tables: list[Table] | None = None) -> Doubles:
        """Raw predictions of all rows, each by the fold that lists it, or else the baseline.

        ``tables`` replace those rows' columns.
        """
        raw = self.sample.problem.dataset.start_from(self.run.prepared.baseline)
        for k, (trees, own) in enumerate(zip(self.trees, rows, strict=True)):
            part = raw[own]
            add_trees(trees, tables[k] if tables else self.run.table(k, own), part, 1)
            raw[own] = part
        return np.ascontiguousarray(raw.T)


def sure_gain(gains: Doubles, standard_errors: float) -> float:
    """The mean of paired gains, less what luck could have given."""
    return float(gains.mean() - standard_errors * gains.std() / np.sqrt(len(gains)))
