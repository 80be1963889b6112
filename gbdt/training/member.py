"""One ensemble in the making, on its own training and validation rows."""

from dataclasses import replace

import numpy as np

from gbdt.data.table import DenseTable, Doubles
from gbdt.kernels.routing import Router
from gbdt.losses import Leaves
from gbdt.model.model import Model
from gbdt.model.predict import add_trees
from gbdt.model.trees import Tree, Trees
from gbdt.peers.group import current_peers
from gbdt.training import level_scores
from gbdt.training.binning import presort
from gbdt.training.boosting import Booster
from gbdt.training.forest import Forest
from gbdt.training.level_scores import LevelScore, Recoding, score_levels
from gbdt.training.plan import Plan, tree_limits
from gbdt.training.problem import Problem
from gbdt.training.samples import Sample


def starting_raw(sample: Sample, baseline: Doubles, plan: Plan) -> Doubles:
    """The raw predictions before the first new round, added up as a model would."""
    raw = np.repeat(baseline[None], sample.n_rows, axis=0)
    if sample.offset is not None:
        raw += sample.offset.T
    if isinstance(plan.init, Model):
        add_trees(plan.init.trees, sample.table, raw, plan.n_jobs)
    return np.ascontiguousarray(raw.T)


class Member:
    """Grows rounds, and keeps ``watched_raw`` up to date for the rows that are being scored."""

    def __init__(
        self, problem: Problem, plan: Plan, baseline: Doubles, watched: Sample | None
    ) -> None:
        sample, raw = problem.sample, starting_raw(problem.sample, baseline, plan)
        n_levels = np.zeros(problem.schema.n_columns, np.int64)
        n_levels[list(problem.schema.levels)] = list(map(len, problem.schema.levels.values()))
        scores = _derive_columns(problem, plan, raw) if plan.target_statistics else []
        self.recoding = Recoding(n_levels, scores, sample.total_rows)
        sample = replace(sample, table=self.recoding.apply(sample.table, is_training=True))
        limits = tree_limits(plan, problem, self.recoding.sources)
        max_bins = plan.max_bins if plan.split_search == "histogram" else None
        layout = presort(sample.table, sample.spread, self.recoding.n_levels, max_bins, limits)
        ensemble = Forest if plan.ensemble == "forest" else Booster
        first_round = plan.init.n_rounds if isinstance(plan.init, Model) else 0
        self._grown = ensemble(sample, raw, problem.objective, layout, limits, plan).rounds(
            first_round
        )
        self.rounds: list[list[Tree]] = []
        self.watched = watched and Router(self.recoding.apply(watched.table, is_training=False))
        self.watched_raw = starting_raw(watched, baseline, plan) if watched else raw[:, :0]

    def grow_round(self) -> None:
        self.rounds.append(next(self._grown))
        if self.watched:
            for tree in self.rounds[-1]:
                self.watched.add(tree, self.watched_raw[tree.output])

    def trees(self, n_rounds: int) -> Trees:
        trees = Trees.join([tree for trees in self.rounds[:n_rounds] for tree in trees])
        return self.recoding.translate(trees)


def _derive_columns(problem: Problem, plan: Plan, raw: Doubles) -> list[LevelScore]:
    sample, table = problem.sample, problem.sample.table
    many_levels = {
        column: len(levels)
        for column, levels in problem.schema.levels.items()
        if len(levels) >= level_scores.FEWEST_LEVELS
    }
    if not (many_levels and isinstance(table, DenseTable)) or len(raw) > level_scores.MOST_OUTPUTS:
        return []
    grad, hess = np.empty_like(raw), np.ones_like(raw)
    objective = problem.objective.adapt(sample, raw, Leaves(sample.n_rows, sample.weight))
    objective.derivatives(sample, raw, grad, hess)
    if objective.loss.unit_hessian:
        hess[:] = 1
    weight = 1 if sample.weight is None else sample.weight
    grad, hess = (_on_grid(values * weight) for values in (grad, np.maximum(hess, 0)))
    usable = current_peers().max(np.array([grad.any(axis=1), hess.any(axis=1)])).all(axis=0)
    draws = sample.spread.uniform(plan.random_state % 2**63 + 1)
    fold = (draws * level_scores.N_FOLDS).astype(np.intp)
    return [
        score
        for column, n in many_levels.items()
        for score in score_levels(
            column, table.columns[column], n, grad[usable], hess[usable], fold
        )
    ]


def _on_grid(values: Doubles) -> Doubles:
    """Whole numbers that do not depend on the values' scale, and sum exactly in any order."""
    largest = current_peers().max(np.abs(values).max(axis=1, keepdims=True, initial=0))
    grid: Doubles = np.round(values / np.where(largest > 0, largest, 1) * 2**22)
    return grid
