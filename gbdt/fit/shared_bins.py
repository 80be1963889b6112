"""Bin a problem's table once, for all its fold models."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gbdt.binning.binning import bin_table
from gbdt.binning.jumps import Jumps
from gbdt.binning.layout import Layout
from gbdt.fit.learned.level_scores import choose_columns
from gbdt.fit.problem import Problem
from gbdt.fit.tree_limits import TreeLimits
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.context import Context


class SharedBins(NamedTuple):
    layout: Layout
    limits: TreeLimits
    scored: dict[int, int]  # The columns that get target statistics, with their level counts.


def bin_problem(
    problem: Problem, baseline: Doubles, limits: TreeLimits, context: Context
) -> SharedBins:
    """The first round's derivatives decide which columns are scored, and which hold jumps."""
    dataset, plan = problem.dataset, limits.plan
    n_levels = {j: len(levels) for j, levels in problem.schema.encoded_levels.items()}
    has_scores, is_refined = n_levels and plan.target_statistics, plan.split_search == "refined"
    scored, unsearched, jumps = list[int](), list[int](), None
    if has_scores or is_refined:
        raw = problem.starting_raw(dataset, baseline, context.threads.size)
        grad, hess = problem.derivatives(dataset.weight, raw, context)
        if has_scores:
            scored, unsearched = choose_columns(dataset, n_levels, grad, hess)
            # Sets of a cross's many small cells would fit noise.
            unsearched = sorted({*unsearched, *(problem.schema.pairs.keys() & scored)})
        if is_refined:
            jumps = Jumps(grad, dataset.weight, dataset.rows)
        del raw, grad, hess  # Binning needs the room.
    table, rows = dataset.table, dataset.rows
    layout = bin_table(
        table, rows, limits, context, n_levels=n_levels, left_out=unsearched, jumps=jumps
    )
    if jumps:
        limits = replace(limits, sure_rows=np.flatnonzero(jumps.is_near))
    return SharedBins(layout, limits, {j: n_levels[j] for j in scored})
