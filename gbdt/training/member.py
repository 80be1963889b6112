"""One ensemble in the making, on its own training and validation rows."""

from dataclasses import replace

import numpy as np

from gbdt.data.table import Doubles
from gbdt.kernels.routing import Router
from gbdt.model.model import Model
from gbdt.model.predict import add_trees
from gbdt.model.trees import Tree, Trees
from gbdt.training.boosting import Booster
from gbdt.training.forest import Forest
from gbdt.training.level_scores import Recoding
from gbdt.training.plan import Plan, tree_limits
from gbdt.training.presorting import presort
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
        self.recoding = Recoding(problem, plan, raw)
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
