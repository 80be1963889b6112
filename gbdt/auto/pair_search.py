"""Propose the pair columns that best explain what a pilot model still gets wrong on a sample.

Every matrix product here is of whole numbers, and so is exact in whatever order it is summed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from gbdt.auto.agreement import standard_errors
from gbdt.auto.evidence import luck
from gbdt.fit.learned import heaviest
from gbdt.fit.learned.linear import GRID, LinearScore, Regression, Scale, on_grid
from gbdt.runtime.arrays import Doubles, Floats, Indices, dots, is_whole
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.schema.derived import Derived, builders
from gbdt.table.table import renumber

SHRINKAGE = 4  # A cell's effect is shrunk as if by this many more average rows.
N_LEADING_NUMBERS, N_LEADING_LEVELS = 7, 10  # All pairs of this many important columns are tried.
N_INTERACTING = 3  # And so are this many pairs of any numbers, if they clearly interact.
MOST_ADDED = 8  # Of each kind, in one trial.
MOST_SUMMED, ROWS_PER_SUMMED = 32, 25  # The columns of a linear score, and the rows for each.
FEWEST_IDS = 16  # Distinct values.
MOST_PLAIN_VALUES = 32  # Whole numbers with no more are crossed as they are, and not by bins.
MOST_ID_SHARE = 0.75  # Distinct values for each row. Ids that seldom repeat tell nothing.
LEAST_CELL_GROWTH = 1.2  # A cross needs this many times the cells of either source.
N_BINS, N_CROSSED_BINS = 16, 8
QUANTILED_ROWS = 1024
HUGE = 1e100  # Formulas read only columns whose spread is between this and its inverse.


@dataclass(frozen=True)
class Residuals:
    """Weighted derivatives at out-of-fold predictions, shaped ``(n_outputs, n_rows)``."""

    grad: Doubles
    hess: Doubles

    def significance(self, cells: Indices) -> float:
        """By how many standard errors the residuals of rows in one cell agree."""
        return standard_errors(cells, self._powers, SHRINKAGE)

    def without(self, cells: Indices) -> "Residuals":
        """What is left once each cell's effect is known."""
        left = self.grad.copy()
        for grad, hess in zip(left, self.hess, strict=True):
            if hess.any():
                totals = np.bincount(cells, hess) + SHRINKAGE * hess.mean()
                grad -= hess * (np.bincount(cells, grad) / totals)[cells]
        return Residuals(left, self.hess)

    @cached_property
    def _powers(self) -> Doubles:
        powers = []
        for grad, hess in zip(self.grad, self.hess, strict=True):
            grad = grad - grad.mean()
            if grad.any() and hess.any():
                grad = grad / np.abs(grad).mean()
                powers.append(np.c_[grad, grad * grad, np.square(grad * grad), hess / hess.mean()])
        return np.reshape(powers, (-1, self.grad.shape[1], 4))


def _find_scale(values: Floats) -> Scale:
    low, centre, high = _quantiles(values, [0.005, 0.5, 0.995]).tolist() or [0.0] * 3
    if max(-low, high) > HUGE:
        return Scale(low, centre, high, 0.0)
    clipped = values[np.isfinite(values)].astype(np.float64).clip(low, high)
    return Scale(low, centre, high, float(clipped.std()) if high - low > 1 / HUGE else 0.0)


@dataclass(frozen=True)
class Search:
    """The encoded ``columns`` of a sample that may be sources, by position."""

    columns: dict[int, Floats]
    categories: list[int]
    numbers: list[int]
    times: list[int]  # Never levels, since no later row would have one of them.
    threads: ThreadPool

    def ids(self, residuals: Residuals) -> list[Derived]:
        """Whole numbers whose values tell more one by one than in their order."""
        crosses = [builders.cross((j,), [()], np.empty((0, 1))) for j in self._ids]
        found = [*zip(map(residuals.significance, self._cells), crosses, strict=True)]
        return _best(found, MOST_ADDED, luck(len(found)))

    def crosses(self, residuals: Residuals, importances: Doubles, ids: list[int]) -> list[Derived]:
        """Pairs with at least one column of levels, which is a category or one of ``ids``."""
        labels = {*self.categories, *ids}
        sources = [j for j in (*self.categories, *self.numbers) if j not in self.times]
        leading = _leading(sources, importances, N_LEADING_LEVELS)
        pairs = [(a, b) for a, b in combinations(leading, 2) if a in labels or b in labels]
        crossed = sorted({j for pair in pairs for j in pair})
        edges = {j: () if j in labels else self._edges(j) for j in crossed}
        codes = self.threads.map(
            lambda k, _: self._codes(crossed[k], edges[crossed[k]]), len(edges)
        )
        found: dict[Derived, Indices] = {}
        for a, b in pairs:
            first, second = codes[crossed.index(a)], codes[crossed.index(b)]
            cells = renumber(first * (second.max() + 1) + second)
            # If one column nearly fixes the other, the pair adds nothing.
            if cells.max() > LEAST_CELL_GROWTH * max(first.max(), second.max()):
                found[builders.cross((a, b), [edges[a], edges[b]], np.empty((0, 2)))] = cells
        chosen: list[Derived] = []
        bar = luck(len(found))
        while len(chosen) < MOST_ADDED:  # Each must explain what those before it left.
            rated = [(residuals.significance(cells), cross) for cross, cells in found.items()]
            if not (hopeful := _best(rated, len(rated), bar)):
                break
            chosen.append(hopeful[0])
            residuals = residuals.without(found[hopeful[0]])
            found = {cross: found[cross] for cross in hopeful[1:]}
        return chosen

    def formulas(self, residuals: Residuals, importances: Doubles, ids: list[int]) -> list[Derived]:
        """Sums, differences, products and ratios: the best two for each pair of columns."""
        numbers = [j for j in self._scales if j not in ids and self._n_values[j] > 2]
        pairs = list(combinations(_leading(numbers, importances, N_LEADING_NUMBERS), 2))
        found = []
        for a, b in dict.fromkeys(pairs + self._interacting(numbers, residuals)):
            tried = [(self.significance(residuals, each), each) for each in self._formulas(a, b)]
            found += sorted(tried, key=lambda each: -each[0])[:2]
        # If one is worth a trial, weaker ones join it: the pilot has learned much of each already.
        return _best(found, MOST_ADDED, luck()) if _best(found, 1, luck(3 * len(found))) else []

    def significance(self, residuals: Residuals, formula: Derived) -> float:
        values = formula.compute([self.columns[j] for j in formula.sources])
        bins = np.isnan(values) * np.uint8(N_BINS)
        for edge in _quantiles(values, np.arange(1, N_BINS) / N_BINS):
            bins += values > edge
        return residuals.significance(bins.astype(np.intp))

    def linear_scores(
        self, start: Residuals, importances: Doubles, ids: list[int]
    ) -> list[LinearScore]:
        """For each output, a ridge regression on the columns whose weights are more than luck."""
        most = min(MOST_SUMMED, start.grad.shape[1] // ROWS_PER_SUMMED)
        sources = _leading([j for j in self._scales if j not in ids], importances, most)
        scores = []
        for output in heaviest(start.hess.sum(axis=1)) if len(sources) > 2 else []:
            steps = [self._steps[j] for j in sources]
            regression = Regression(steps, start.grad[output], start.hess[output])
            kept, weights = regression.clear_terms(luck(4 * len(sources)))
            if len(summed := tuple(sources[k] for k in kept)) > 1:
                scales = tuple(self._scales[j] for j in summed)
                scores.append(LinearScore(summed, scales, output, weights))
        return scores

    def _formulas(self, a: int, b: int) -> Iterator[Derived]:
        first, second = self._scales[a], self._scales[b]
        centres, ratio = (first.centre, second.centre), first.spread / second.spread
        weight = 1.0 if 1 / 3 < ratio < 3 else ratio  # Like spreads suggest like units.
        for sign in (1, -1):
            spreads, weights = (first.spread, second.spread), (1.0, sign * weight)
            yield builders.weighted_sum((a, b), weights, centres, spreads)
        yield builders.product((a, b), centres)
        if any(centres):
            yield builders.product((a, b), (0.0, 0.0))
        if second.low > 0 or second.low == 0 >= first.low:
            yield builders.ratio((a, b))
        elif first.low >= 0:
            yield builders.ratio((b, a))

    def _interacting(self, numbers: list[int], residuals: Residuals) -> list[tuple[int, int]]:
        """The pairs whose product follows the residuals, though neither column need do so."""
        if len(numbers) <= N_LEADING_NUMBERS:
            return []
        x = np.array([self._steps[j] for j in numbers]).clip(-GRID, GRID)
        strength: Doubles = np.zeros((len(x), len(x)))
        for grad in map(on_grid, residuals.grad):
            chance = np.square(x).mean(axis=1)
            variance = np.outer(chance, chance) * np.square(grad).sum()
            strength = np.maximum(strength, np.square(dots(x * grad, x)) / (variance + 1))
        strength = np.triu(strength, 1).ravel()
        best = np.argsort(-strength, kind="stable")[:N_INTERACTING]
        best = best[strength[best] > luck(len(x) ** 2 // 2) ** 2]
        return [(numbers[k // len(x)], numbers[k % len(x)]) for k in best.tolist()]

    def _edges(self, j: int) -> tuple[float, ...]:
        """Of the bins by which a number is crossed."""
        if self._n_values[j] <= MOST_PLAIN_VALUES and _are_whole(self.columns[j]):
            return ()
        cuts = _quantiles(self.columns[j], np.arange(1, N_CROSSED_BINS) / N_CROSSED_BINS)
        return tuple(np.unique(cuts.clip(-HUGE, HUGE)).tolist())

    def _codes(self, j: int, edges: tuple[float, ...]) -> Indices:
        (values,) = _binned(builders.cross((j,), [edges], np.empty((0, 1))), [self.columns[j]])
        return renumber(values)

    @cached_property
    def _cells(self) -> list[Indices]:
        return self.threads.map(lambda k, _: self._codes(self._ids[k], ()), len(self._ids))

    @cached_property
    def _ids(self) -> list[int]:
        return [
            j
            for j in self.numbers
            if FEWEST_IDS <= self._n_values[j] <= MOST_ID_SHARE * len(self.columns[j])
            and j not in self.times
            and _are_whole(self.columns[j])
        ]

    @cached_property
    def _n_values(self) -> dict[int, int]:
        return {j: len(np.unique(self.columns[j])) for j in (*self.numbers, *self.categories)}

    @cached_property
    def _scales(self) -> dict[int, Scale]:
        """Of the numbers that vary."""
        return {j: scale for j in self.numbers if (scale := _find_scale(self.columns[j])).spread}

    @cached_property
    def _steps(self) -> dict[int, Doubles]:
        return {j: scale.steps(self.columns[j]) for j, scale in self._scales.items()}


def find_cells(cross: Derived, columns: Sequence[Floats]) -> Doubles:
    """The distinct cells of these rows, as complex numbers, which sort in lexical order."""
    binned = np.array(_binned(cross, columns), np.float64)
    binned = binned.compress((is_whole(binned) & (np.abs(binned) < HUGE)).all(axis=0), axis=1)
    first, second = renumber(binned[0]), renumber(binned[-1])
    cells = renumber(first * (second.max(initial=0) + 1) + second)
    rows = np.empty(cells.max(initial=-1) + 1, np.intp)
    rows[cells] = np.arange(len(cells))
    return np.asarray(binned[0, rows] + 1j * binned[-1, rows])


def find_range(column: Floats) -> Doubles:
    """The negated least finite value and the greatest, so that maxima merge several parts."""
    values = np.ascontiguousarray(column)
    finite = values if (is_finite := np.isfinite(values)).all() else values[is_finite]
    return np.array([-finite.min(initial=np.inf), finite.max(initial=-np.inf)], np.float64)


def with_ranges(pair: Derived, ranges: Doubles) -> Derived:
    """``ranges`` has each source's `find_range`."""
    lows, highs = np.where(np.isfinite(ranges), ranges, 1e308).clip(-1e308, 1e308).T
    return builders.within(pair, (-lows).tolist(), highs.tolist())


def with_cells(cross: Derived, cells: Doubles) -> Derived:
    """``cells`` are those of `find_cells`."""
    return cross.having(levels=np.column_stack([cells.real, cells.imag][: len(cross.sources)]))


def _binned(cross: Derived, columns: Sequence[Floats]) -> list[Floats]:
    given = zip(cross.operands, columns, strict=True)
    return [x.compute([column]) if isinstance(x, Derived) else column for x, column in given]


def _best(found: Sequence[tuple[float, Derived]], most: int, bar: float) -> list[Derived]:
    ranked = sorted(found, key=lambda each: -each[0])[:most]
    return [pair for significance, pair in ranked if significance > bar]


def _leading(positions: list[int], importances: Doubles, most: int) -> list[int]:
    return sorted(sorted(positions, key=lambda j: -importances[j])[:most])


def _are_whole(values: Floats) -> bool:
    return bool((is_whole(values) | np.isnan(values)).all())


def _quantiles(values: Floats, levels: Sequence[float] | Doubles) -> Doubles:
    """Those of the finite values among some of the rows, or none if there are no such values."""
    some = values[:: max(1, len(values) // QUANTILED_ROWS)]
    ascending = np.sort(some[np.isfinite(some)]).astype(np.float64)
    places = np.multiply(levels, len(ascending)).astype(np.intp)
    return ascending[places] if len(ascending) else ascending
