"""Quick runs on a sample, whose held-out rows answer "does this help?"."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from gbdt.auto.defaults import count_leaves
from gbdt.fit.folds import Folds
from gbdt.fit.prepared import Binned, bin_problem, prepare
from gbdt.fit.problem import Problem
from gbdt.fit.run import Run
from gbdt.fit.settings import Settings
from gbdt.inference.predict import add_trees
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.context import Context
from gbdt.table.table import Table
from gbdt.trees import Trees

RATE, ROUNDS, PATIENCE, SAMPLE_BINS = 0.3, 80, 4, 64


def quick(settings: Settings, problem: Problem) -> Settings:
    """Settings like the fit's own, but for a few long steps on a sample."""
    return replace(
        settings,
        ensemble="boosting",
        n_estimators=ROUNDS,
        learning_rate=RATE,
        max_leaf_nodes=round(min(settings.max_leaf_nodes or 255, count_leaves(problem))),
        split_search="coarse",
        gradient_precision="full",
        sampling="uniform",
        subsample=1.0 if settings.sampling == "gradient" else settings.subsample,
        early_stopping=True,
        n_iter_no_change=PATIENCE,
        round_price=0.0,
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
        settings = quick(settings, sample.problem)
        self.run = Run(prepare(sample, folds, context), settings, context).advance()
        self.losses = self.run.scoreboard.row_losses(self.run.held_out())

    @cached_property
    def trees(self) -> list[Trees]:
        return self.run.trees(self.run.kept_rounds)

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
