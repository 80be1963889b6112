"""The checked rows, targets and objective of one fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset
from gbdt.fit.folds import Folds, hold_out
from gbdt.fit.units import Units, find_units
from gbdt.inference.predict import add_trees
from gbdt.learner.leaves import Leaves
from gbdt.losses.objectives import Objective
from gbdt.model.model import Model
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.context import Context
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.schema.derived import Derived
from gbdt.schema.schema import Schema
from gbdt.table.table import StreamedTable, renumber


@dataclass(frozen=True)
class Problem:
    schema: Schema
    classes: NDArray[Any] | None
    objective: Objective
    dataset: Dataset
    validation: Dataset | None
    earlier: Model | None  # The model to continue.
    times: Doubles | None  # Of the data set's rows.
    units: Callable[[], Units]  # Found at the first call, since a plain fit needs none.
    starts_from_zero: bool
    monotonic_cst: Any
    interaction_cst: Any
    time_column: str | int | None
    barred: int | None = None  # A category whose levels no split may read. Its text's parts it may.

    @property
    def time_positions(self) -> list[int]:
        """That of `time_column`, if there is one."""
        named = [] if self.time_column is None else [self.time_column]
        return [*self.schema.positions(named, "time_column")]

    def with_validation_rows(self) -> "Problem":
        """The problem of training on the rows of ``eval_set`` too."""
        assert self.validation
        dataset = self.dataset.chain(self.validation)
        units = cache(partial(find_units, dataset, self.schema))
        return replace(self, dataset=dataset, validation=None, times=None, units=units)

    def with_columns(self, functions: list[Derived], columns: list[Floats]) -> "Problem":
        """With further derived columns, of which the training rows' values are given."""
        if validation := self.validation:
            validation = validation.widened([c for f in functions for c in derive(f, validation)])
        schema, dataset = self.schema.with_derived(functions), self.dataset.widened(columns)
        return replace(self, schema=schema, dataset=dataset, validation=validation)

    def with_pairs(self, pairs: list[Derived], context: Context) -> "Problem":
        """With further pair columns. A streamed table does not hold their values."""
        if not isinstance(table := self.dataset.table, StreamedTable):
            values = context.threads.map(lambda k, _: derive(pairs[k], self.dataset)[0], len(pairs))
            return self.with_columns(pairs, values)
        for pair in pairs:
            table = table.with_computed(pair.compute, pair.sources)
        return replace(self.with_columns(pairs, []), dataset=replace(self.dataset, table=table))

    def hold_out(self, n_folds: int, share: float, seed: int) -> Folds:
        return hold_out(self.dataset, self.units(), n_folds, share, seed, self.classes is not None)

    def column_threads(self, context: Context) -> ThreadPool:
        """For tasks that each read whole columns, of which a streamed table has room for few."""
        is_streamed = isinstance(self.dataset.table, StreamedTable)
        return (context.single() if is_streamed else context.in_step()).threads

    def sample(self, kept: Indices) -> "Problem":
        """The problem of some rows, all of which every process then holds."""
        part, units = self.dataset.take(kept), self.units()
        if units.of_row is not None:
            of_row = units.of_row[part.rows.collect(self.dataset.rows.numbers()[kept])]
            units = replace(units, of_row=renumber(of_row))
        times = None if self.times is None else part.rows.collect(self.times[kept])
        return replace(
            self, dataset=part.gathered(), validation=None, times=times, units=lambda: units
        )

    def baseline(self, weight: Doubles | None, context: Context) -> Doubles:
        """The raw prediction that a fit on the rows of positive ``weight`` starts from."""
        dataset, zeros = self.dataset, np.zeros(self.objective.n_outputs)
        if self.earlier or self.starts_from_zero:
            return self.earlier.baseline if self.earlier else zeros
        rows = Leaves(dataset.n_rows, weight, context)
        return self.objective.baseline(dataset, self.starting_raw(dataset, zeros, 1), rows)

    def starting_raw(
        self, dataset: Dataset, baseline: Doubles, n_jobs: int, n_rounds: int | None = None
    ) -> Doubles:
        """The raw predictions after the earlier model's rounds, or its first ``n_rounds``."""
        raw = dataset.start_from(baseline)
        if self.earlier:
            n_trees = self.earlier.round_ends[:n_rounds].max(initial=0)
            add_trees(self.earlier.trees.between(0, n_trees), dataset.table, raw, n_jobs)
        return np.ascontiguousarray(raw.T)

    def derivatives(self, context: Context, raw: Doubles | None = None) -> tuple[Doubles, Doubles]:
        """The gradients and hessians at ``raw``, or else before the first round. Unweighted."""
        dataset = self.dataset
        if raw is None:
            baseline = self.baseline(dataset.weight, context)
            raw = self.starting_raw(dataset, baseline, context.threads.size)
        grad, hess = np.empty_like(raw), np.empty_like(raw)
        rows = Leaves(dataset.n_rows, dataset.weight, context)
        objective = self.objective.with_threads(context.threads).adapt(dataset, raw, rows)
        objective.derivatives(dataset, raw, grad, hess)
        return grad, np.ones_like(raw) if objective.loss.unit_hessian else hess


def derive(function: Derived, dataset: Dataset) -> list[Floats]:
    """The columns of a function of the text or of the encoded inputs."""
    if function.is_pair:
        return function.evaluate([*map(dataset.table.column, function.sources)])
    (source,) = function.sources
    return function.evaluate([dataset.table.column(source)], dataset.as_given(source))
