"""Trees as ``CASE`` expressions."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gbdt.export.compiler import Columns, features
from gbdt.export.dialects import Dialect
from gbdt.export.inputs import RUN_DIALECTS
from gbdt.export.values import Value, apply
from gbdt.inference.ensemble import Ensemble
from gbdt.trees import ALL_OUTPUTS, Trees

_MOST_SMALL_SPLITS = 500


def verbatim(write: Callable[..., str], *operands: Value) -> Value:
    """What ``write`` makes of the operands' aliases."""
    return apply("verbatim", *operands, constant=write)


def is_small(model: Ensemble) -> bool:
    """Whether its query should be readable rather than quick."""
    n_splits = np.count_nonzero(model.trees.nodes["column"] >= 0)
    size = n_splits * (model.n_outputs if model.trees.vectors.size else 1)
    return bool(size <= _MOST_SMALL_SPLITS or model.parameters.get("ensemble") == "additive")


def sum_trees(model: Ensemble, columns: Columns, dialect: Dialect) -> list[Value]:
    """The sum of each output's trees."""
    is_readable = is_small(model)
    used, trees = features(model, columns.encoded, math.inf if is_readable else 0)
    names = _name_features(model, used, trees) if is_readable else {}
    has_arrays = ALL_OUTPUTS in trees.outputs and dialect.name in RUN_DIALECTS and not is_readable
    trees = trees if has_arrays else trees.unrolled()

    def total(output: int, *aliases: str) -> str:
        chosen = np.flatnonzero(trees.outputs == output).tolist()
        cases = [_Tree(trees, t, aliases, names, dialect).write(is_readable) for t in chosen]
        if output == ALL_OUTPUTS:
            return _sum_arrays(cases, model.n_outputs, dialect)
        return dialect.write("double", dialect.chain("+", [f"\n      {x}" for x in cases] or ["0"]))

    sums = [verbatim(partial(total, k), *used) for k in range(model.n_outputs)]
    if not has_arrays:
        return sums
    arrays = verbatim(partial(total, ALL_OUTPUTS), *used)
    return [x + verbatim(partial(item, dialect, k), arrays) for k, x in enumerate(sums)]


def _name_features(model: Ensemble, used: list[Value], trees: Trees) -> dict[int, Any]:
    """Give the features the user's names and levels, in place. Returns the levels, by feature."""
    names = {}
    for k, value in enumerate(used):
        first = np.argmax(trees.nodes["column"] == k)
        j = int(model.trees.nodes["column"][first])
        levels = model.schema.levels.get(j, ()) if trees.nodes["n_levels"][first] else ()
        if len(levels) and all(isinstance(x, str) and x.isprintable() for x in levels):
            names[k], value = levels, value.take(levels)
        used[k] = apply("named", value).called(model.schema.encoded_label(j))
    return names


def item(dialect: Dialect, k: int, array: str) -> str:
    return dialect.write("item", array, k)


def _sum_arrays(cases: list[str], width: int, dialect: Dialect) -> str:
    sums = [f"sum({item(dialect, k, 'column1')})" for k in range(width)]
    rows = "(VALUES " + ",\n      ".join(f"({case})" for case in cases) + ") AS leaves"
    if dialect.name == "postgres":
        return f"(SELECT ARRAY[{', '.join(sums)}] FROM {rows})"
    joined = dialect.chain("join", [f"printf('%!.17g,', {x})" for x in sums])
    return f"(SELECT '[' || {joined} || '0]' FROM {rows})"


class _Range(NamedTuple):
    """The values of one column that reach a node, less those that an earlier ``WHEN`` took."""

    high: float | None = None
    has_missing: bool = True
    levels: frozenset[int] | None = None
    taken: frozenset[int] = frozenset()


class _Tree:
    def __init__(
        self,
        trees: Trees,
        t: int,
        aliases: tuple[str, ...],
        names: dict[int, Any],
        dialect: Dialect,
    ) -> None:
        nodes = trees.nodes[trees.starts[t] : trees.starts[t + 1]]
        self.nodes = {name: nodes[name].tolist() for name in nodes.dtype.names or ()}
        self.trees, self.is_vector = trees, trees.outputs[t] == ALL_OUTPUTS
        self.aliases, self.names, self.dialect = aliases, names, dialect
        self.column, self.left = self.nodes["column"], self.nodes["left"]
        self.sizes = [1] * len(nodes)
        for i in np.flatnonzero(nodes["column"] >= 0)[::-1].tolist():
            self.sizes[i] = self.sizes[self.left[i]] + self.sizes[self.left[i] + 1]

    def write(self, is_readable: bool) -> str:
        if not is_readable or len(set(self.column) - {-1}) > 2:
            return self._nested(0)
        *steps, (_, last) = self._steps()
        whens = "".join(f"\n        WHEN {test} THEN {value}" for test, value in steps)
        return f"CASE{whens}\n        ELSE {last} END" if steps else last

    def _nested(self, i: int) -> str:
        """Only the smaller child nests, so the depth is at most the logarithm of the size."""
        whens = []
        while self.column[i] >= 0:
            left = self.left[i]
            goes_left = self.sizes[left] <= self.sizes[left + 1]
            smaller, larger = (left, left + 1) if goes_left else (left + 1, left)
            whens.append(f"WHEN {self._test(i, goes_left)} THEN {self._nested(smaller)}")
            i = larger
        return f"CASE {' '.join(whens)} ELSE {self._leaf(i)} END" if whens else self._leaf(i)

    def _steps(self) -> Iterator[tuple[str, str]]:
        """A term of one column or two, as a flat list: a test and a value for each leaf."""
        waiting: list[tuple[int, dict[int, _Range]]] = [(0, {})]
        while waiting:
            i, ranges = waiting.pop()
            if (j := self.column[i]) < 0:
                if all(each.levels != frozenset() for each in ranges.values()):
                    tests = (self._within(*pair) for pair in ranges.items())
                    yield " AND ".join(filter(None, tests)), self._leaf(i)
                continue
            own = ranges.get(j, _Range())
            left, missing_left = self.left[i], self.nodes["missing_left"][i]
            if listed := frozenset(self._listed(i)):
                free = listed - own.taken if own.levels is None else listed & own.levels - own.taken
                first, second = own._replace(levels=free), own._replace(taken=own.taken | listed)
                if own.levels is not None:
                    second = second._replace(levels=own.levels - listed)
                children = left + missing_left, left + 1 - missing_left
            else:
                high = min(self.nodes["threshold"][i], math.inf if own.high is None else own.high)
                first = _Range(high, own.has_missing and missing_left)
                second = own._replace(has_missing=own.has_missing and not missing_left)
                children = left, left + 1
            waiting += [(children[1], ranges | {j: second}), (children[0], ranges | {j: first})]

    def _within(self, j: int, own: _Range) -> str:
        if own.levels is not None:
            return self._among(j, sorted(own.levels))
        if own.high is None:
            return ""
        if own.high == math.inf and not own.has_missing:
            return f"{self.aliases[j]} IS NOT NULL"
        test = f"{self.aliases[j]} <= {self.dialect.literal(own.high)}"
        return self._or_missing(j, test, own.has_missing)

    def _test(self, i: int, goes_left: bool) -> str:
        j, has_missing = self.column[i], self.nodes["missing_left"][i] == goes_left
        if listed := self._listed(i):
            test = "NOT " * has_missing + self._among(j, listed)
        else:
            threshold = self.dialect.literal(self.nodes["threshold"][i])
            test = f"{self.aliases[j]} {'<=' if goes_left else '>'} {threshold}"
        return self._or_missing(j, test, has_missing)

    def _or_missing(self, j: int, test: str, has_missing: bool) -> str:
        return f"({test} OR {self.aliases[j]} IS NULL)" if has_missing else test

    def _among(self, j: int, codes: list[int]) -> str:
        levels = self.names.get(j)
        items = [str(k) if levels is None else self.dialect.literal(levels[k]) for k in codes]
        if len(items) == 1:
            return f"{self.aliases[j]} = {items[0]}"
        return self.dialect.write("among", self.aliases[j], ", ".join(items))

    def _listed(self, i: int) -> list[int]:
        first, count = self.nodes["first_level"][i], self.nodes["n_levels"][i]
        return list(self.trees.levels[first : first + count].tolist()) if count else []

    def _leaf(self, i: int) -> str:
        if self.is_vector:
            return self.dialect.numbers(self.trees.vectors[self.left[i]].tolist())
        return self.dialect.literal(self.nodes["value"][i])
