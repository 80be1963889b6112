"""Target statistics: a column of many levels is searched as a number, each level's mean effect.

A training row's score comes from other rows only, so its own target cannot leak into it. The
finished trees are translated back to splits on sets of levels, so a model knows nothing of this.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gbdt.data.dataset import Dataset
from gbdt.data.table import Doubles, Floats, Indices, Table
from gbdt.model.trees import Trees
from gbdt.runtime.rows import Rows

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
    """A derived column that one fold model has for itself."""

    source: int
    by_level: Floats  # The last entry is for missing and unseen levels.
    by_row: Floats  # Out of fold for the rows that it was learned from.

    def apply(self, table: Table) -> Floats:
        return self.by_level[_codes(table.column(self.source), len(self.by_level) - 1)]


def choose_columns(dataset: Dataset, n_levels: Mapping[int, int]) -> tuple[list[int], list[int]]:
    """Return the category columns to score, and those of them that are searched only by score."""
    # The schema may list levels that none of these rows has.
    n_present = {
        j: np.count_nonzero(_count_rows(_codes(dataset.table.column(j), n), n, dataset.rows)[:-1])
        for j, n in n_levels.items()
        if n >= FEWEST_LEVELS
    }
    most_levels = max(MOST_SEARCHED_LEVELS, dataset.rows.total // ROWS_PER_SEARCHED_LEVEL)
    scored = [j for j, n in n_present.items() if n >= FEWEST_LEVELS]
    return scored, [j for j in scored if n_present[j] > most_levels]


def score_levels(
    dataset: Dataset,
    n_levels: Mapping[int, int],
    grad: Doubles,
    hess: Doubles,
    weight: Doubles | None,
    seed: int,
) -> list[LevelScore]:
    """Score the columns in ``n_levels`` by the derivatives of the rows that have ``weight``."""
    rows, weight = dataset.rows, np.ones(dataset.n_rows) if weight is None else weight
    grad, hess = (_on_grid(values * weight, rows) for values in (grad, np.maximum(hess, 0)))
    usable = rows.max(np.array([grad.any(axis=1), hess.any(axis=1)])).all(axis=0)
    # The other rows make a last fold that adds nothing, so they get the scores of all.
    fold = np.where(weight > 0, rows.uniform(seed % 2**63 + 1) * N_FOLDS, N_FOLDS).astype(np.intp)
    scores = []
    for j, n in n_levels.items():
        codes = _codes(dataset.table.column(j), n)
        counts = _count_rows(codes[weight > 0], n, rows)
        too_rare = int(np.count_nonzero(counts == 1) > MOST_SINGLE_ROW_LEVELS)
        pooled = np.where(counts > too_rare, np.arange(n + 1), n)
        codes, counts[-1] = pooled[codes], 0
        frequency = np.round(4 * np.log1p(counts[pooled])).astype(np.float32)
        scores.append(LevelScore(j, frequency, frequency[codes]))
        for g, h in zip(grad[usable], hess[usable], strict=True):
            effects = _effects(codes, n, g, h, fold, rows)
            scores.append(LevelScore(j, effects[pooled, N_FOLDS], effects[codes, fold]))
    return scores


def _on_grid(values: Doubles, rows: Rows) -> Doubles:
    """Whole numbers that do not depend on the values' scale, and sum exactly in any order."""
    largest = rows.max(np.abs(values).max(axis=1, keepdims=True, initial=0))
    grid: Doubles = np.round(values / np.where(largest > 0, largest, 1) * 2**22)
    return grid


def _effects(
    codes: Indices, n_levels: int, grad: Doubles, hess: Doubles, fold: Indices, rows: Rows
) -> Floats:
    """Each level's shrunk Newton step without each fold."""
    cells, shape = codes * (N_FOLDS + 1) + fold, (n_levels + 1, N_FOLDS + 1)
    G, H = (rows.sum(np.bincount(cells, w, np.prod(shape)).reshape(shape)) for w in (grad, hess))
    all_g, all_h = G.sum(axis=1, keepdims=True), H.sum(axis=1, keepdims=True)
    # Levels differ by chance too. What is left over is the variance of their true effects.
    noise, seen = rows.mean(np.square(grad)) / rows.mean(hess), all_h > 0
    excess = (all_g[seen] ** 2 / all_h[seen]).sum() - noise * seen.sum()
    variance = max(excess, noise * np.sqrt(seen.sum())) / all_h.sum()
    effects = -(all_g - G) / (all_h - H + noise / variance)
    steps: Floats = np.round(effects / (np.sqrt(variance) / STEPS_PER_SPREAD)).astype(np.float32)
    return steps


def _codes(values: Floats, n_levels: int) -> NDArray[np.intp]:
    return np.where(np.isnan(values), n_levels, values).astype(np.intp)


def _count_rows(codes: Indices, n_levels: int, rows: Rows) -> NDArray[np.intp]:
    return rows.sum(np.bincount(codes, minlength=n_levels + 1))


def translate(trees: Trees, scores: list[LevelScore], first_position: int) -> Trees:
    """Return the same trees, with each split of a score as a split of its source."""
    nodes, levels, n_listed = trees.nodes.copy(), [trees.levels], len(trees.levels)
    for column, score in enumerate(scores, first_position):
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
        nodes["column"][splits] = score.source
        levels.append(np.nonzero(is_listed)[1].astype(np.int32))
        n_listed += len(levels[-1])
    return Trees(nodes, np.concatenate(levels), trees.starts, trees.outputs)
