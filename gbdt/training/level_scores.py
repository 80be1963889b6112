"""Target statistics: a column of many levels is searched as a number, each level's mean effect.

A training row's score comes from other rows only, so its own target cannot leak into it. The
finished trees are translated back to splits on sets of levels, so a model knows nothing of this.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles, Floats, Indices, Table
from gbdt.losses import Leaves
from gbdt.model.trees import Trees
from gbdt.peers.group import current_peers
from gbdt.training.plan import Plan
from gbdt.training.problem import Problem

FEWEST_LEVELS = 16
# A score cannot tell apart levels that only differ in interactions, so up to this many levels the
# column is also searched as it is.
MOST_SEARCHED_LEVELS = 256
ROWS_PER_SEARCHED_LEVEL = 200  # Levels this large are searched however many there are.
MOST_SINGLE_ROW_LEVELS = 8192  # Splits list levels, so beyond this such levels count as missing.
N_FOLDS = 8
STEPS_PER_SPREAD = 4  # Finer scores would only tell the folds apart.


@dataclass(frozen=True)
class LevelScore:
    """A derived column."""

    source: int
    by_level: Floats  # The last entry is for missing and unseen levels.
    out_of_fold: Floats  # For each training row.


def _derive_columns(
    problem: Problem, columns: list[int], raw: Doubles, seed: int
) -> list[LevelScore]:
    sample, levels = problem.sample, problem.schema.levels
    grad, hess = np.empty_like(raw), np.ones_like(raw)
    objective = problem.objective.adapt(sample, raw, Leaves(sample.n_rows, sample.weight))
    objective.derivatives(sample, raw, grad, hess)
    if objective.loss.unit_hessian:
        hess[:] = 1
    weight = 1 if sample.weight is None else sample.weight
    grad, hess = (_on_grid(values * weight) for values in (grad, np.maximum(hess, 0)))
    usable = current_peers().max(np.array([grad.any(axis=1), hess.any(axis=1)])).all(axis=0)
    fold = (sample.spread.uniform(seed % 2**63 + 1) * N_FOLDS).astype(np.intp)
    return [
        score
        for j in columns
        for score in _score_levels(
            j, sample.table.column(j), len(levels[j]), grad[usable], hess[usable], fold
        )
    ]


def _on_grid(values: Doubles) -> Doubles:
    """Whole numbers that do not depend on the values' scale, and sum exactly in any order."""
    largest = current_peers().max(np.abs(values).max(axis=1, keepdims=True, initial=0))
    grid: Doubles = np.round(values / np.where(largest > 0, largest, 1) * 2**22)
    return grid


def _score_levels(
    source: int, values: Floats, n_levels: int, grad: Doubles, hess: Doubles, fold: Indices
) -> list[LevelScore]:
    """Derive a column's level counts, and for each output its levels' shrunk Newton steps."""
    peers, codes = current_peers(), _codes(values, n_levels)
    counts = _count_rows(codes, n_levels)
    too_rare = int(np.count_nonzero(counts == 1) > MOST_SINGLE_ROW_LEVELS)
    slot = np.where(counts > too_rare, np.arange(n_levels + 1), n_levels)
    codes, shape = slot[codes], (n_levels + 1, N_FOLDS)
    counts[-1] = 0
    by_level = np.round(4 * np.log1p(counts[slot])).astype(np.float32)
    scores = [LevelScore(source, by_level, by_level[codes])]
    for g, h in zip(grad, hess, strict=True):
        G, H = (
            peers.sum(np.bincount(codes * N_FOLDS + fold, w, np.prod(shape)).reshape(shape))
            for w in (g, h)
        )
        all_g, all_h = G.sum(axis=1, keepdims=True), H.sum(axis=1, keepdims=True)
        # Levels differ by chance too. What is left over is the variance of their true effects.
        noise, seen = peers.mean(np.square(g)) / peers.mean(h), all_h > 0
        excess = (all_g[seen] ** 2 / all_h[seen]).sum() - noise * seen.sum()
        variance = max(excess, noise * np.sqrt(seen.sum())) / all_h.sum()
        step = np.sqrt(variance) / STEPS_PER_SPREAD
        full, others = (
            np.round(-a / (b + noise / variance) / step).astype(np.float32)
            for a, b in ((all_g, all_h), (all_g - G, all_h - H))
        )
        scores.append(LevelScore(source, full[slot, 0], others[codes, fold]))
    return scores


def _codes(values: Floats, n_levels: int) -> NDArray[np.intp]:
    return np.where(np.isnan(values), n_levels, values).astype(np.intp)


def _count_rows(codes: Indices, n_levels: int) -> NDArray[np.intp]:
    return current_peers().sum(np.bincount(codes, minlength=n_levels + 1))


class Recoding:
    """The columns that trees are grown on: those that are kept, then the derived ones."""

    def __init__(self, problem: Problem, plan: Plan, raw: Doubles) -> None:
        sample, levels = problem.sample, problem.schema.levels
        # The schema may list levels that none of these rows has.
        n_present = {
            j: np.count_nonzero(_count_rows(_codes(sample.table.column(j), n), n)[:-1])
            for j in levels
            if plan.target_statistics and (n := len(levels[j])) >= FEWEST_LEVELS
        }
        scored = [j for j, n in n_present.items() if n >= FEWEST_LEVELS]
        self.scores = _derive_columns(problem, scored, raw, plan.random_state) if scored else []
        most_levels = max(MOST_SEARCHED_LEVELS, sample.total_rows // ROWS_PER_SEARCHED_LEVEL)
        columns = range(problem.schema.n_columns)
        self.kept = [j for j in columns if n_present.get(j, 0) <= most_levels]
        self.sources = np.array([*self.kept, *(score.source for score in self.scores)], np.int32)
        n_levels = [len(levels.get(j, ())) for j in self.kept]
        self.n_levels = np.array(n_levels + [0] * len(self.scores), np.int64)

    def apply(self, table: Table, *, is_training: bool) -> Table:
        if not self.scores:
            return table
        derived = [
            score.out_of_fold
            if is_training
            else score.by_level[_codes(table.column(score.source), len(score.by_level) - 1)]
            for score in self.scores
        ]
        return table.with_columns(self.kept, derived)

    def translate(self, trees: Trees) -> Trees:
        """Return the same trees as splits of the user's columns."""
        if not self.scores:
            return trees
        nodes, levels, n_listed = trees.nodes.copy(), [trees.levels], len(trees.levels)
        for column, score in enumerate(self.scores, len(self.kept)):
            splits = np.flatnonzero(nodes["column"] == column)
            # Splits with one threshold share one list.
            thresholds, which = np.unique(nodes["threshold"][splits], return_inverse=True)
            goes_left = score.by_level <= thresholds[:, None]
            is_listed = goes_left[:, :-1] != goes_left[:, -1:]
            sizes, missing_left = is_listed.sum(axis=1), goes_left[which, -1]
            nodes["missing_left"][splits], nodes["n_levels"][splits] = missing_left, sizes[which]
            nodes["first_level"][splits] = n_listed + (sizes.cumsum() - sizes)[which]
            # With nothing to list, every row goes the way of the missing values.
            one_way = np.where(missing_left, np.inf, -np.inf)
            nodes["threshold"][splits] = np.where(sizes[which], 0, one_way)
            levels.append(np.nonzero(is_listed)[1].astype(np.int32))
            n_listed += len(levels[-1])
        nodes["column"] = np.where(nodes["column"] < 0, -1, self.sources[nodes["column"]])
        return Trees(nodes, np.concatenate(levels), trees.starts, trees.outputs)
