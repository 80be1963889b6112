"""A problem made ready for runs: binned once, and then given each fold's learned columns."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gbdt.binning.binning import BinSpec, bin_table, lay_out
from gbdt.binning.jumps import Jumps
from gbdt.binning.layout import Layout
from gbdt.binning.presort import BinnedColumns
from gbdt.fit.folds import Folds
from gbdt.fit.learned import N_INNER, OUTSIDE, LearnedColumn, Learner
from gbdt.fit.learned.level_scores import LevelScores, choose_columns
from gbdt.fit.problem import Problem
from gbdt.fit.pruning import count_levels
from gbdt.fit.settings import Settings
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.context import Context
from gbdt.schema.derived import Derived
from gbdt.schema.schema import Schema
from gbdt.table.table import DenseTable


@dataclass(frozen=True)
class Binned:
    """A problem and its bins, which every run of a fit shares."""

    problem: Problem
    spec: BinSpec
    columns: BinnedColumns
    scored: dict[int, int] | None  # The columns with target statistics, and their level counts.
    sure_rows: Indices | None  # Every sample of rows has these, which lie beside a sharp rule.
    seed: int  # Of the inner folds.
    learners: tuple[Learner, ...] = ()

    @property
    def schema(self) -> Schema:
        """That of the model, which has the learned columns too."""
        return self.problem.schema.with_derived(f for each in self.learners for f in each.functions)

    def with_learners(self, *learners: Learner) -> "Binned":
        return replace(self, learners=self.learners + learners)

    def with_columns(
        self, functions: list[Derived], values: list[Floats], context: Context
    ) -> "Binned":
        return self.widen_to(self.problem.with_columns(functions, values), context)

    def widen_to(self, problem: Problem, context: Context) -> "Binned":
        """``problem`` has further derived columns. Only those are binned."""
        if problem.schema.n_encoded == (n_before := self.problem.schema.n_encoded):
            return self
        added = _bin(problem, self.spec, self.scored is not None, self.seed, n_before, context)
        dataset, sure = problem.dataset, [each.sure_rows for each in (self, added)]
        return replace(
            self,
            problem=problem,
            columns=BinnedColumns(dataset.n_rows, dataset.rows, [self.columns, added.columns]),
            scored=None if self.scored is None else self.scored | (added.scored or {}),
            sure_rows=None if sure[0] is None or sure[1] is None else np.union1d(sure[0], sure[1]),
        )

    def inner_folds(self) -> Indices:
        folds = self.problem.units().inner_folds(self.problem.dataset, N_INNER, self.seed)
        return folds.astype(np.int8)

    def cross_fitted(self, context: Context) -> tuple[list[Derived], list[Floats]]:
        """The learners' functions, and their columns in a fit that holds no row out."""
        inner = [self.inner_folds()] if self.learners else []
        learned = [each.learn(self.problem, inner, context)[0] for each in self.learners]
        functions = [function for each in self.learners for function in each.functions]
        return functions, [column.by_row for part in learned for column in part]


def bin_problem(problem: Problem, settings: Settings, context: Context) -> Binned:
    spec = settings.bin_spec(problem.dataset.rows.total)
    return _bin(problem, spec, settings.target_statistics, settings.random_state, 0, context)


def _bin(
    problem: Problem, spec: BinSpec, scores: bool, seed: int, first: int, context: Context
) -> Binned:
    """Bin the columns from ``first`` on. The first derivatives decide how each is searched."""
    dataset, levels = problem.dataset, problem.schema.encoded_levels
    n_levels = {j: len(each) for j, each in levels.items() if j >= first}
    scored, unsearched, jumps = list[int](), list[int](), None
    if (scores and n_levels) or spec.search == "refined":
        grad, hess = problem.derivatives(context)
        if scores and n_levels:
            scored, unsearched = choose_columns(dataset, n_levels, grad, hess)
            # Sets of a cross's many small cells would fit noise.
            unsearched += problem.schema.pairs.keys() & scored
        if spec.search == "refined":
            jumps = Jumps(grad, dataset.weight, dataset.rows)
        del grad, hess  # Binning needs the room.
    left_out = [*range(first), *unsearched]
    columns = bin_table(dataset.table, dataset.rows, spec, context, n_levels, left_out, jumps)
    sure_rows = np.flatnonzero(jumps.is_near) if jumps else None
    scored_levels = {j: n_levels[j] for j in scored} if scores else None
    return Binned(problem, spec, columns, scored_levels, sure_rows, seed)


class Fold(NamedTuple):
    """What one fold's ensemble trains on. ``layout`` has the table's columns, then ``learned``."""

    weight: Doubles | None  # 0 for the rows that it does not train on.
    learned: list[LearnedColumn]
    layout: Layout


@dataclass(frozen=True)
class Prepared:
    """All that runs on the same folds have in common. Nothing changes it."""

    binned: Binned
    folds: Folds | None  # None trains one ensemble on all rows.
    baseline: Doubles
    by_fold: list[Fold]
    level_counts: dict[int, Indices]  # Counted now, since an interrupted cluster no longer can.

    @property
    def problem(self) -> Problem:
        return self.binned.problem


def prepare(binned: Binned, folds: Folds | None, context: Context) -> Prepared:
    problem, dataset = binned.problem, binned.problem.dataset
    weights = [*map(folds.training_weight, range(folds.n_folds))] if folds else [dataset.weight]
    # A single fold's held-out rows must not shape even the baseline.
    baseline = problem.baseline(weights[0] if len(weights) == 1 else dataset.weight, context)
    learned = _learn(binned, folds, context)
    shared = lay_out(binned.columns, binned.spec, dataset.table, context)
    threads, teams = context.share_out(len(weights))

    def make(fold: int, _thread: int) -> Fold:
        if not (own := [column.by_row for column in learned[fold]]):
            return Fold(weights[fold], [], shared)
        table, first = DenseTable(own, dataset.n_rows), dataset.table.n_columns
        columns = bin_table(table, dataset.rows, binned.spec, teams[fold], first_position=first)
        return Fold(weights[fold], learned[fold], Layout(columns, teams[fold], shared, True))

    by_fold = threads.map(make, len(weights))
    return Prepared(binned, folds, baseline, by_fold, count_levels(problem.schema, dataset))


def _learn(binned: Binned, folds: Folds | None, context: Context) -> list[list[LearnedColumn]]:
    """Each fold's learned columns. Those that a model saves come first, as in its schema."""
    learners = [*binned.learners, *([LevelScores(binned.scored)] if binned.scored else [])]
    if not learners:
        return [[]] * (folds.n_folds if folds else 1)
    inner = binned.inner_folds()
    by_fold = [np.where(trains, inner, OUTSIDE) for trains in folds.trains] if folds else [inner]
    found = [learner.learn(binned.problem, by_fold, context) for learner in learners]
    return [[column for part in parts for column in part] for parts in zip(*found, strict=True)]
