"""Mix rows with background rows, to explain pair columns by their sources.

Rows here are encoded and transposed: ``(n_encoded, n_rows)``.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from gbdt.inference.predict import add_trees
from gbdt.inference.predictor import Predictor
from gbdt.runtime.arrays import Doubles, Floats
from gbdt.schema.derived import Derived
from gbdt.schema.derived.stand_ins import MIDDLES, N_STAND_INS, NORMAL, shuffled_ranks
from gbdt.schema.schema import Schema
from gbdt.table.table import DenseTable
from gbdt.trees import Trees

if TYPE_CHECKING:
    from gbdt.explain.explained import Explained

FEWEST_ORDERS = 600  # A smaller background is used several times over.
MOST_ORDERED = 32  # Inputs with a step of their own, unless pairs have more sources.
_MOST_VALUES = 1 << 19  # In one table of mixtures.
# The most hands, and how far their sums may differ, as a share of how much the model's does.
MOST_HANDS, MOST_DISAGREEMENT = 8, 0.25
WIDE, FEWEST_SPLITS = 0.25, 8  # Splits that see this share of the rows, and enough for quantiles.


def deal(trees: Trees, rows: Doubles, n_outputs: int) -> list[Trees]:
    """Deal the trees into as many *hands* as still predict ``rows`` alike.

    Boosted trees repeat each other, so each hand needs only its own part of a background: what
    the hands have in common still meets every row.
    """
    place = np.arange(len(trees))
    hand_of = (place + place // MOST_HANDS) % MOST_HANDS  # Not in step with folds or outputs.
    sums = np.zeros((MOST_HANDS, rows.shape[1], n_outputs))
    for k, raw in enumerate(sums):
        add_trees(trees.take(place[hand_of == k]), DenseTable(rows, len(raw)), raw, 1)
    sums -= sums.mean(axis=1, keepdims=True)
    while sums.std(axis=0).mean() > MOST_DISAGREEMENT * np.abs(sums.mean(axis=0)).mean():
        sums = np.add(*np.split(sums, 2))
    return [trees.take(place[hand_of % len(sums) == k]) for k in range(len(sums))]


def mixed_pairs(pairs: Iterable[Derived], x: Doubles, background: Doubles) -> Doubles:
    """Two-source pairs with only the first known, or the second: ``(pairs, 2, x, background)``."""
    return np.array(
        [
            [_grid(pair, x[a], background[b]), _grid(pair, background[a], x[b]).T]
            for pair in pairs
            for a, b in [pair.sources]
        ]
    )


def _grid(pair: Derived, first: Doubles, second: Doubles) -> Doubles:
    values = pair.compute([first.repeat(len(second)), np.tile(second, len(first))])
    return np.asarray(values, np.float64).reshape(len(first), len(second))


class Orders:
    """Estimates Shapley values by turning background rows into a row, an input at a time.

    Each input is credited with the change that it makes, so the values add up. Each order is also
    run backwards, which is exact where inputs interact only in twos. All rows take the same orders.

    Time grows with the steps, so the ``minor`` inputs, which are in no pair, share one.
    """

    def __init__(
        self,
        model: "Explained",
        hands: list[Trees],
        background: Doubles,
        fewest: int,
        gains: Doubles,
    ) -> None:
        schema, used = model.schema, model._explainer.columns.tolist()
        self.predictors, self.n_outputs = list(map(Predictor, hands)), model.n_outputs
        self.pairs = {j: pair for j, pair in schema.pairs.items() if j in used}
        sources = {j for pair in self.pairs.values() for j in pair.sources}
        self.plain = sorted(sources.union(used) - self.pairs.keys())
        inputs = schema.sources[self.plain].tolist()
        ranked = sorted(set(inputs), key=lambda j: (j not in sources, -gains[j], j))
        n_own = max(MOST_ORDERED, len(sources))
        self.inputs, self.minor = ranked[:n_own], ranked[n_own:]
        self.input_of = [min(ranked.index(j), n_own) for j in inputs]
        self.background = background.repeat(-(-fewest // background.shape[1]), axis=1)
        # By order and input, the step that makes it known. Rotations give each input every step.
        n, n_orders = max(self.input_of) + 1, self.background.shape[1]
        self.steps = np.array([(shuffled_ranks(k // n, n) + k) % n for k in range(n_orders)])

    def values(self, x: Doubles) -> Doubles:
        """By row: for each of ``inputs``, and then for any ``minor`` ones together."""
        n_orders, n = self.steps.shape
        totals, each = np.zeros((x.shape[1], n, self.n_outputs)), n_orders // len(self.predictors)
        size = max(1, _MOST_VALUES // (2 * n * max(len(self.plain), self.n_outputs)))
        for first in range(0, n_orders, size):
            steps, rows = self.steps[first:][:size], self.background[:, first:][:, :size]
            # A cycle: all inputs become known in order, and then unknown again in that order.
            since = np.arange(2 * n, dtype=np.int32) - steps.T[..., None].astype(np.int32)
            is_known = ((since > 0) & (since <= n)).reshape(n, -1)
            ends = (np.arange(0, n_orders + 1, each) - first).clip(0, len(steps)) * 2 * n
            columns: list[Floats] = [np.zeros(is_known.shape[1])] * len(x)
            for j in self.plain:
                columns[j] = rows[j].repeat(2 * n)
            for row, total in zip(x.T, totals, strict=True):
                for j, k in zip(self.plain, self.input_of, strict=True):
                    np.copyto(columns[j], row[j], where=is_known[k])
                raw = self._predict(columns, ends.tolist()).reshape(len(steps), 2 * n, -1)
                changes = np.roll(raw, -1, axis=1) - raw
                both_ways = changes[:, :n] - changes[:, n:]
                total += both_ways[np.arange(len(steps))[:, None], steps].sum(axis=0)
        totals /= 2 * each
        return totals

    def _predict(self, columns: list[Floats], ends: list[int]) -> Doubles:
        """Fill in the pair columns, and give each hand the mixtures between two ``ends``."""
        for j, pair in self.pairs.items():
            columns[j] = pair.compute([columns[k] for k in pair.sources])
        raw = np.zeros((len(columns[0]), self.n_outputs))
        for predictor, (start, stop) in zip(self.predictors, pairwise(ends), strict=True):
            if start < stop:
                predictor.add(DenseTable(columns, len(raw)), raw, start, stop)
        return raw


def source_shares(pair: Derived, rows: Doubles) -> Doubles:
    """Each source's part in the variance of a sum's terms, or else of a formula's ranks."""
    sizes = np.ones(len(pair.sources))
    if pair.kind == "sum":
        sizes = np.abs(pair.constants["weights"]) * pair.constants["spreads"]
        sizes = np.square(sizes / sizes.max())
    elif pair.kind != "cross":
        grid = _grid(pair, *rows[list(pair.sources)])
        ranks = np.sort(grid, axis=None).searchsorted(grid)
        if ranks.any():  # What neither source explains alone is shared evenly.
            lead = (ranks.mean(axis=1).var() - ranks.mean(axis=0).var()) / ranks.var()
            sizes = np.array([1 + lead, 1 - lead]).clip(min=0)
    return sizes / float(sizes.sum())


def stand_in_rows(schema: Schema, trees: Trees) -> Doubles:
    """The schema's stand-ins. A column that has none gets an independent guess."""
    rows = np.full((schema.n_encoded, N_STAND_INS), np.nan)
    sources = {j for pair in schema.pairs.values() for j in pair.sources}
    for j in sources.union(np.unique(trees.nodes["column"]).tolist()) - {-1, *schema.pairs}:
        if j in schema.stand_ins:
            rows[j] = schema.stand_ins[j]
        else:
            with np.errstate(all="ignore"):
                rows[j] = _guess_quantiles(schema, trees, j)[shuffled_ranks(j)]
    for j, pair in schema.pairs.items():
        rows[j] = pair.compute([rows[k] for k in pair.sources])
    return rows


def _guess_quantiles(schema: Schema, trees: Trees, column: int) -> Doubles:
    """From what else a model records of a column. Format version 2 has nothing better.

    The members of its pairs serve only where few splits read the column.
    """
    if column in schema.encoded_levels:
        return np.asarray(np.floor(MIDDLES * len(schema.encoded_levels[column])), np.float64)
    guess: Doubles = np.ones(N_STAND_INS)
    for pair in schema.pairs.values():
        if column in pair.sources:
            own = pair.along(k := pair.sources.index(column))
            if pair.kind == "sum":
                guess = own.get("centre", 0) + pair.constants["spreads"][k] * NORMAL
                guess = guess.clip(own.get("low", -np.inf), own.get("high", np.inf))
                if len(pair.sources) > 2:
                    break
            elif pair.kind == "product" and np.ptp(guess) == 0:
                guess = own.get("centre", 0) + NORMAL
            elif pair.levels is not None and len(pair.levels) and "edges" not in own:
                return np.asarray(np.quantile(pair.levels[:, k], MIDDLES, method="nearest"))
    nodes = trees.nodes
    splits = np.flatnonzero((nodes["column"] == column) & np.isfinite(nodes["threshold"]))
    roots = trees.starts[trees.starts.searchsorted(splits, "right") - 1]
    weights = nodes["weight"]
    below = weights[roots + nodes["left"][splits]] / weights[splits]
    # A split that most rows reach gives a point on the column's distribution.
    is_wide = (weights[splits] > WIDE * weights[roots]) & np.isfinite(below)
    thresholds = nodes["threshold"][splits]
    cuts = np.sort(thresholds[is_wide])
    if not len(cuts) or (len(np.unique(cuts)) < FEWEST_SPLITS and np.ptp(guess)):
        return guess
    places = np.sort(below[is_wide]).searchsorted(MIDDLES)
    guess = np.append(cuts, np.nextafter(cuts[-1], np.inf))[places]
    # Beyond those, the other splits' thresholds show how far the tails reach.
    for end, tail in ((0, thresholds <= cuts[0]), (len(cuts), thresholds >= cuts[-1])):
        shares = (np.arange(n := (places == end).sum()) + 0.5) / n
        found = np.quantile(thresholds[tail], shares, method="nearest")
        guess[places == end] = np.nextafter(found, np.inf) if end else found
    return guess
