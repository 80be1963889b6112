"""Choose an additive model's tables: the pairs of columns that explain what curves leave over.

Every process searches the same sample by itself, and so comes to the same tables.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import chain, combinations

import numpy as np

from gbdt.auto.evidence import luck
from gbdt.auto.pilot import quick, take_sample
from gbdt.auto.plan import Plan
from gbdt.explain.terms import split_terms
from gbdt.fit.constraints import read_interactions
from gbdt.fit.prepared import Binned, prepare
from gbdt.fit.problem import Problem
from gbdt.fit.run import Run
from gbdt.fit.settings import PairTable
from gbdt.model.model import Model
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.context import Context

MOST_ROWS, MOST_COLUMNS, MOST_LEVELS = 20_000, 40, 64  # That are searched.
RATE, ROUNDS = 0.5, 10  # Of the pilot. With more, its curves would learn the pairs' rows by heart.
SIDE = 9  # Of the grid that pairs are scored on: eight bins, and the missing values.
PRIOR_ROWS = 5
MOST_TABLES, FEWEST_BINS, MOST_BINS = 20, 8, 48
HALF_PACE_SCORE = 40  # A table with less to show is mostly noise, and so learns more slowly.
INHERITED_PACE = 0.5
BAR = 0.7  # Times the score that luck gives. Scores are low, as cells are shrunk and centred.


def with_tables(plan: Plan, binned: Binned, context: Context) -> Plan:
    problem, settings = binned.problem, plan.settings
    if plan.n_interactions == 0:
        return plan
    if problem.earlier:
        return replace(plan, settings=replace(settings, tables=_inherit(problem.earlier)))
    kept = problem.dataset.rows.spread(MOST_ROWS)
    sample, alone = take_sample(binned, kept, settings, context), Context(context.threads)
    curves = replace(quick(settings, problem), ensemble="additive", early_stopping=False)
    curves = replace(curves, learning_rate=RATE, n_estimators=ROUNDS, split_search="histogram")
    # What a monotone curve cannot fit would pass for an interaction with every other column.
    sample = replace(sample, problem=replace(sample.problem, monotonic_cst=None))
    pilot = Run(prepare(sample, None, alone), curves, alone).advance()
    scores = _score_pairs(pilot, _candidates(problem, pilot.gains()))
    ranked = sorted(scores, key=lambda pair: -scores[pair])
    if plan.n_interactions == "auto":
        bar = BAR * luck(len(scores)) ** 2
        ranked = [pair for pair in ranked[:MOST_TABLES] if scores[pair] > bar]
    else:
        ranked = ranked[: plan.n_interactions]
    edges, tables = dict[int, Doubles](), []
    for pair in ranked:  # A column's strongest table decides how fine its bins are.
        score = max(scores[pair], 1.0)
        n_bins = min(int(np.clip(3 * score**0.5, FEWEST_BINS, MOST_BINS)), settings.max_bins)
        for j in set(pair) - edges.keys():
            is_number = j not in problem.schema.encoded_levels
            values = sample.problem.dataset.table.column(j)
            edges[j] = _edges(values, n_bins) if is_number else np.empty(0)
        tables.append(PairTable({j: edges[j] for j in pair}, score / (score + HALF_PACE_SCORE)))
    return replace(plan, settings=replace(settings, tables=tuple(tables)))


def _inherit(earlier: Model) -> tuple[PairTable, ...]:
    """A continued model keeps its tables, and their cells."""
    tables = [axes for _, axes in split_terms(earlier) if len(axes) == 2]
    edges = defaultdict[int, Doubles](lambda: np.empty(0))  # A column's tables share its bins.
    for axis in chain(*tables):
        if not axis.are_levels:
            edges[axis.column] = np.union1d(edges[axis.column], axis.points)
    return tuple(PairTable({j: edges[j] for j, _, _ in axes}, INHERITED_PACE) for axes in tables)


def _candidates(problem: Problem, gains: Doubles) -> list[tuple[int, int]]:
    """A table of many levels would be unreadable."""
    schema = problem.schema
    is_free = np.full(schema.n_encoded, True)
    for j, levels in (schema.levels | schema.encoded_levels).items():
        is_free[j] &= len(levels) <= MOST_LEVELS
    order = np.argsort(-gains[: schema.n_encoded], kind="stable")
    groups = read_interactions(problem.interaction_cst or [[]], schema)[:, schema.sources]
    pairs = combinations(sorted(order[is_free[order]][:MOST_COLUMNS].tolist()), 2)
    return [(a, b) for a, b in pairs if (groups[:, a] & groups[:, b]).any()]


def _score_pairs(pilot: Run, pairs: list[tuple[int, int]]) -> dict[tuple[int, int], float]:
    """What a coarse table would gain beyond chance, in multiples of a random split's gain."""
    problem, (raw,) = pilot.prepared.problem, pilot.training_raws()
    grad, hess = np.array(problem.derivatives(pilot.context, raw)) * problem.dataset.row_weights()
    # In these units a row's hessian is 1 on average, and so is the square of its gradient.
    grad /= np.sqrt(np.square(grad).mean(axis=1, keepdims=True)).clip(1e-300)
    hess = hess.clip(0) / hess.clip(0).mean(axis=1, keepdims=True).clip(1e-300)
    bins = {j: _bins(problem, j, raw[0]) for j in {j for pair in pairs for j in pair}}
    scores = {}
    for a, b in pairs:
        if np.ptp(bins[a]) and np.ptp(bins[b]):
            cells = bins[a] * SIDE + bins[b]
            sums = [np.bincount(cells, each, SIDE**2) for each in (*grad, *hess)]
            G, H = np.array(sums, np.float64).reshape(2, -1, SIDE, SIDE)
            for axis in (1, 2, 1, 2):  # What the pilot left of the curves is no interaction.
                G -= H * G.sum(axis, keepdims=True) / H.sum(axis, keepdims=True).clip(1e-300)
            by_cell = ((G**2 - H) / (H + PRIOR_ROWS)).sum()
            # Four quadrants show a weak, smooth interaction better than many cells do.
            gains = (_quadrants(G) ** 2 / (_quadrants(H) + PRIOR_ROWS)).sum(axis=0)
            scores[a, b] = float(max(by_cell, (gains.max(axis=(1, 2)) - 3).sum()))
    return scores


def _quadrants(cells: Doubles) -> Doubles:
    """The four sums around each corner of the last two axes."""
    below = cells.cumsum(axis=1).cumsum(axis=2)
    rows, columns, total = below[:, :, -1:], below[:, -1:], below[:, -1:, -1:]
    return np.array([below, rows - below, columns - below, total - rows - columns + below])


def _bins(problem: Problem, column: int, raw: Doubles) -> Indices:
    """Levels are put in the order of their mean prediction."""
    values = problem.dataset.table.column(column)
    if column in problem.schema.encoded_levels:
        codes = np.nan_to_num(values + 1).astype(np.intp)
        values = (np.bincount(codes, raw) / np.bincount(codes).clip(1))[codes]
    bins: Indices = _edges(values, SIDE - 1).searchsorted(values)
    return bins


def _edges(values: Floats, n_bins: int) -> Doubles:
    """The upper ends of bins of about equal counts, or of single values if there are few."""
    ascending = np.sort(values[~np.isnan(values)]).astype(np.float64)
    distinct = np.unique(ascending)
    ends = np.arange(len(distinct) - 1)
    if len(distinct) > n_bins:
        quantiles = ascending[np.arange(1, n_bins) * len(ascending) // n_bins]
        ends = np.unique(distinct.searchsorted(quantiles).clip(max=len(distinct) - 2))
    low, high = distinct[ends], distinct[ends + 1]
    with np.errstate(invalid="ignore"):
        return np.append(np.where(low / 2 + high / 2 < high, low / 2 + high / 2, low), np.inf)
