"""Quick runs on a sample, whose held-out rows answer "does this help?"."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product, starmap

import numpy as np

from gbdt.auto.defaults import count_leaves
from gbdt.fit.folds import Folds
from gbdt.fit.prepared import Binned, bin_problem, prepare
from gbdt.fit.problem import Problem
from gbdt.fit.run import Run
from gbdt.fit.settings import Settings
from gbdt.fit.units import ascending_order
from gbdt.inference.predictor import Predictor
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.context import Context
from gbdt.runtime.draws import uniform
from gbdt.table.table import DenseTable, StreamedTable, Table

RATE, ROUNDS, PATIENCE, SAMPLE_BINS = 0.3, 80, 4, 64
N_ORDERS = 2

Shuffle = Callable[[list[Floats], Indices], list[Floats]]  # Puts some of the columns in that order.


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
    if is_whole and context.is_alone and not isinstance(problem.dataset.table, StreamedTable):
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
    def _predictors(self) -> list[Predictor]:
        return [*map(Predictor, self.run.trees(self.run.kept_rounds))]

    def predict(self, rows: Sequence[Indices]) -> Doubles:
        """Raw predictions of all rows, each by the fold that lists it, or else the baseline."""
        raw = self.sample.problem.dataset.start_from(self.run.prepared.baseline)
        for k, own in enumerate(rows):
            raw[own] = self._add_trees(k, self.run.table(k, own), raw[own])
        return np.ascontiguousarray(raw.T)

    def losses_with(self, shuffles: Sequence[Shuffle]) -> list[Doubles]:
        """What `losses` becomes under each shuffle, as the mean of a few random orders."""
        board, places = self.run.scoreboard, self.folds.places
        jobs = [*product(shuffles, range(N_ORDERS), range(len(places)))]
        tests, _ = self._tests, self._predictors  # Made before the threads need them.

        def predict(number: int, _thread: int) -> Doubles:
            shuffle, order, k = jobs[number]
            columns, orders = tests[k]
            table = DenseTable(shuffle(columns, orders[order]), len(places[k]))
            return self._add_trees(k, table, board.start.T.take(places[k], axis=0)).T

        raws = self.run.context.threads.map(predict, len(jobs))
        pooled = (raws[k : k + len(places)] for k in range(0, len(raws), len(places)))
        losses = [board.row_losses(self.folds.out_of_fold(each)) for each in pooled]
        return [np.mean(losses[k : k + N_ORDERS], axis=0) for k in range(0, len(losses), N_ORDERS)]

    def _add_trees(self, fold: int, table: Table, raw: Doubles) -> Doubles:
        self._predictors[fold].add(table, raw, 0, len(raw))
        return raw

    @cached_property
    def _tests(self) -> list[tuple[list[Floats], list[Indices]]]:
        """For each fold, the columns of the rows that it holds out, and some orders of those."""
        return [
            (
                [*map(table.column, range(table.n_columns))],
                [ascending_order(uniform(seed, table.n_rows)) for seed in range(N_ORDERS)],
            )
            for table in starmap(self.run.table, enumerate(self.folds.tests))
        ]
