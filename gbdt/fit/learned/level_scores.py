"""Target statistics: a column of many levels is searched as a number, each level's mean effect.

The finished trees are translated back to splits on sets of levels, and a model saves only those.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset
from gbdt.fit.learned import OUTSIDE, LearnedColumn, heaviest
from gbdt.fit.problem import Problem
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.context import Context
from gbdt.runtime.rows import Rows
from gbdt.table.table import Table
from gbdt.trees import Trees

FEWEST_LEVELS = 16
# A score cannot tell apart levels that only differ in interactions, so up to this many levels the
# column is also searched as it is.
MOST_SEARCHED_LEVELS = 256
ROWS_PER_SEARCHED_LEVEL = 200  # Levels this large are searched however many there are.
MOST_SINGLE_ROW_LEVELS = 8192  # Splits list levels, so beyond this such levels count as missing.
CLEAR_EXCESS = 3  # Small levels whose effects stand out less would only be searched for noise.
STEPS_PER_SPREAD = 4  # Finer scores would only tell the folds apart.


class Derivatives(NamedTuple):
    """One output's, weighted, and as whole numbers, which sum exactly."""

    grad: Doubles
    hess: Doubles
    noise: float  # What a level gains by chance.


@dataclass(frozen=True)
class LevelScores:
    n_levels: Mapping[int, int]  # Of the columns to score.
    functions = ()

    def learn(
        self, problem: Problem, folds: list[Indices], context: Context
    ) -> list[list[LearnedColumn]]:
        dataset, derivatives = problem.dataset, problem.derivatives(context)
        threads, rows, scored = context.in_step().threads, dataset.rows, [*self.n_levels.items()]
        codes = {j: _codes(dataset.table.column(j), n) for j, n in scored}
        weights = [dataset.row_weights() * (fold != OUTSIDE) for fold in folds]
        on_grid = threads.map(lambda k, _: _on_grid(*derivatives, weights[k], rows), len(folds))

        def score(index: int, _thread: int) -> list[LearnedColumn]:
            k, (j, n) = index // len(scored), scored[index % len(scored)]
            return _score_levels(j, codes[j], n, on_grid[k], folds[k], rows)

        found = iter(threads.map(score, len(folds) * len(scored)))
        return [[column for part in islice(found, len(scored)) for column in part] for _ in folds]


def look_up(column: LearnedColumn, table: Table) -> Floats:
    """A level score of other rows. Its last entry is for missing and unseen levels."""
    assert column.by_level is not None
    return column.by_level[_codes(table.column(column.source), len(column.by_level) - 1)]


def choose_columns(
    dataset: Dataset, n_levels: Mapping[int, int], grad: Doubles, hess: Doubles
) -> tuple[list[int], list[int]]:
    """Return the category columns to score, and those of them that are searched only by score."""
    rows, scored, unsearched = dataset.rows, [], []
    derivatives = _on_grid(grad, hess, dataset.weight, rows)
    for j, n in n_levels.items():
        codes = _codes(dataset.table.column(j), n)
        # The schema may list levels that none of these rows has.
        n_present = np.count_nonzero(_add_up(codes, n + 1, None, rows)[:-1])
        if n_present >= FEWEST_LEVELS:
            scored.append(j)
            if n_present * ROWS_PER_SEARCHED_LEVEL > rows.total and (
                n_present > MOST_SEARCHED_LEVELS
                or not any(_has_effect(codes, n, each, rows) for each in derivatives)
            ):
                unsearched.append(j)
    return scored, unsearched


def _has_effect(codes: Indices, n_levels: int, derivatives: Derivatives, rows: Rows) -> bool:
    G, H = (_add_up(codes, n_levels + 1, values, rows) for values in derivatives[:2])
    excess, chance = _excess(G, H, derivatives.noise)
    return excess > CLEAR_EXCESS * chance


def _excess(grad: Doubles, hess: Doubles, noise: float) -> tuple[float, float]:
    """How much more the levels' sums gain than chance gives, and the spread of that by chance."""
    seen = hess > 0
    return (grad[seen] ** 2 / hess[seen]).sum() - noise * seen.sum(), noise * np.sqrt(seen.sum())


def _score_levels(
    source: int, codes: Indices, n: int, derivatives: list[Derivatives], fold: Indices, rows: Rows
) -> list[LearnedColumn]:
    """The frequency of each row's level, and then its effect on each output."""
    width = OUTSIDE + 1
    cells = codes * width + fold

    def by_fold(values: Doubles | None) -> Doubles:
        return _add_up(cells, (n + 1) * width, values, rows).reshape(-1, width)

    def pool(sums: Doubles) -> Doubles:
        sums[n] += sums[rare].sum(axis=0)
        sums[rare] = 0
        return sums

    counts = by_fold(None)
    counts[:, OUTSIDE] = 0
    totals = counts.sum(axis=1)
    too_rare = int(np.count_nonzero(totals == 1) > MOST_SINGLE_ROW_LEVELS)
    rare = np.flatnonzero(totals[:n] <= too_rare)
    # Each has a score for each level, without each inner fold and then with all.
    tables = [_frequencies(counts)]
    tables += [_effects(pool(by_fold(g)), pool(by_fold(h)), noise) for g, h, noise in derivatives]
    for table in tables:
        table[rare] = table[n]
    return [LearnedColumn(source, table.take(cells), table[:, OUTSIDE].copy()) for table in tables]


def _add_up(cells: Indices, n_cells: int, values: Doubles | None, rows: Rows) -> Doubles:
    return rows.communicator.sum(np.bincount(cells, values, n_cells).astype(np.float64))


def _frequencies(counts: Doubles) -> Floats:
    """Each level's rows, coarsely. One that only a row's own fold has looks as new as it would."""
    totals = counts.sum(axis=1, keepdims=True)
    frequencies: Floats = np.round(4 * np.log1p(totals * (counts < totals))).astype(np.float32)
    frequencies[-1] = 0
    return frequencies


def _on_grid(grad: Doubles, hess: Doubles, weight: Doubles | None, rows: Rows) -> list[Derivatives]:
    """Those of each output that tells anything."""
    values = np.array([grad, np.maximum(hess, 0)]) * (1 if weight is None else weight)
    largest = rows.communicator.max(np.abs(values).max(axis=2, keepdims=True, initial=0))
    grid = np.round(values / np.where(largest > 0, largest, 1) * 2**22)
    is_telling, scale = largest.all(axis=(0, 2)), largest[1, :, 0]
    totals = rows.communicator.sum(grid[1].sum(axis=1)) * scale * is_telling
    telling, mean = (grid[:, k] for k in heaviest(totals) if is_telling[k]), rows.communicator.mean
    return [Derivatives(g, h, mean(np.square(g)) / mean(h)) for g, h in telling]


def _effects(G: Doubles, H: Doubles, noise: float) -> Floats:
    """Each level's shrunk Newton step without each fold, from its sums by fold."""
    all_g, all_h = G.sum(axis=1, keepdims=True), H.sum(axis=1, keepdims=True)
    # Levels differ by chance too. What is left over is the variance of their true effects.
    variance = max(_excess(all_g, all_h, noise)) / all_h.sum()
    effects = -(all_g - G) / (all_h - H + noise / variance)
    steps: Floats = np.round(effects / (np.sqrt(variance) / STEPS_PER_SPREAD)).astype(np.float32)
    return steps


def _codes(values: Floats, n_levels: int) -> NDArray[np.intp]:
    return np.where(np.isnan(values), n_levels, values).astype(np.intp)


def translate(trees: Trees, learned: list[LearnedColumn], first_position: int) -> Trees:
    """Return the same trees, with each split of a level score as a split of its source."""
    nodes, levels, n_listed = trees.nodes.copy(), [trees.levels], len(trees.levels)
    for column, score in enumerate(learned, first_position):
        if score.by_level is None:
            continue
        splits = np.flatnonzero(nodes["column"] == column)
        thresholds, order = nodes["threshold"][splits], score.by_level[:-1].argsort(kind="stable")
        n_left = score.by_level[order].searchsorted(thresholds, side="right")
        missing_left = score.by_level[-1:] <= thresholds
        sizes = np.where(missing_left, len(order) - n_left, n_left)
        nodes["missing_left"][splits], nodes["n_levels"][splits] = missing_left, sizes
        # A split lists the lowest scores or the highest, so two lists serve all thresholds.
        for uses, ranked in ((~missing_left, order), (missing_left, order[::-1])):
            nodes["first_level"][splits[uses]] = n_listed
            levels.append(ranked[: sizes[uses].max(initial=0)].astype(np.int32))
            n_listed += len(levels[-1])
        # With nothing to list, every row goes the way of the missing values.
        nodes["threshold"][splits] = np.where(sizes, 0, np.where(missing_left, np.inf, -np.inf))
        nodes["column"][splits] = score.source
    return Trees(nodes, np.concatenate(levels), trees.starts, trees.outputs, trees.vectors)
