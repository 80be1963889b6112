"""Boosting in which every tree reads one column, or one of a few pairs of columns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt._tree import Grower
from gbdt.binning.binning import bin_table, lay_out
from gbdt.binning.layout import Layout
from gbdt.fit.boosting import Booster, Round
from gbdt.fit.prepared import Fold, Prepared
from gbdt.fit.settings import Settings
from gbdt.learner.router import Router
from gbdt.learner.spec import TreeSpec
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.context import Context
from gbdt.table.table import DenseTable
from gbdt.trees import Tree

RANDOM_STUMPS, TABLE_TREES = 3, 4  # In a round.


class Tool(NamedTuple):
    """What grows one kind of tree. The grower reads ``allowed`` anew for each."""

    grower: Grower
    router: Router
    allowed: NDArray[np.uint8]


class AdditiveBooster(Booster):
    """A round takes several steps, each with a tree for each output.

    Stumps at random cuts make the curves smooth. The best stump then finds the column with the
    sharpest step, and a larger tree follows that column closely. Last come trees for the tables,
    on coarse bins: one table has its turn, and the others are those that gained most.
    """

    def __init__(
        self, prepared: Prepared, fold: Fold, raw: Doubles, settings: Settings, context: Context
    ) -> None:
        stumps = replace(settings, max_leaf_nodes=2)
        super().__init__(prepared, fold, raw, stumps, context)
        self.given, self.router = settings, self.routers[0]
        spec = settings.tree_spec(prepared.problem, fold.learned, 4 * len(prepared.by_fold))
        self.best = Tool(self.growers[0], self.router, np.empty(0, np.uint8))
        self.random = self._tool(fold.layout, spec._replace(max_leaves=2), self.router)
        n_leaves = spec.max_leaves and spec.max_leaves // 2 + 1  # A curve needs fewer than a table.
        self.curve = self._tool(fold.layout, spec._replace(max_leaves=n_leaves), self.router)
        self.table_gains, self.n_table_rounds = np.full(len(settings.tables), np.inf), 0
        self.edges = {j: edges for each in settings.tables for j, edges in each.edges.items()}
        self.columns = sorted(self.edges)  # Of the coarse table.
        self.table = self._table_tool(prepared, spec) if settings.tables else self.curve
        self.paced = [
            replace(settings, learning_rate=each.pace * settings.learning_rate)
            for each in settings.tables
        ]
        self.masks = [np.isin(self.columns, [*each.edges]) for each in settings.tables]
        self.sharpest: list[int] = []  # By output, the column of the best stump.

    def grow_round(self) -> list[Tree]:
        trees = [tree for _ in range(RANDOM_STUMPS) for tree in self._step(self.random)]
        stumps = self._step(self.best)
        self.sharpest = [stump.nodes["column"][0] for stump in stumps]
        trees += stumps + self._step(self.curve)
        for k in (turns := self._next_tables()):
            self.table.allowed[:] = self.masks[k]
            trees += map(self._uncoded, self._step(self.table, self.paced[k]))
        self._note_gains(turns, trees)
        return trees

    def add_round(self, trees: list[Tree]) -> None:
        self.routers, width = [self.router], len(self.raw)
        for first in range(0, len(trees), width):
            super().add_round(trees[first : first + width])
        self._note_gains(self._next_tables(), trees)

    def _shares_one_tree(self, layout: Layout) -> bool:
        return True

    def _tool(self, layout: Layout, spec: TreeSpec, router: Router) -> Tool:
        groups = np.ones((1, len(spec.directions)), np.uint8)
        grower = Grower(layout, spec._replace(is_random=True, groups=groups), self.context)
        return Tool(grower, router, groups[0])

    def _table_tool(self, prepared: Prepared, spec: TreeSpec) -> Tool:
        """Its trees read each number's coarse bin, so that they cut nowhere else."""
        dataset, levels = self.dataset, prepared.problem.schema.encoded_levels
        codes, n_levels = [], {}
        for k, j in enumerate(self.columns):
            values = dataset.table.column(j)
            if j in levels:
                n_levels[k] = len(levels[j])
            else:
                values = np.where(np.isnan(values), np.nan, self.edges[j].searchsorted(values))
            codes.append(values.astype(np.float32))
        table, bins = DenseTable(codes, dataset.n_rows), prepared.binned.spec
        bins = bins._replace(search="histogram", max_bins=255)
        binned = bin_table(table, dataset.rows, bins, self.context, n_levels)
        layout = lay_out(binned, bins, table, self.context)
        spec = spec._replace(directions=spec.directions[self.columns], max_features=1.0)
        return self._tool(layout, spec, Router(table, self.context.threads, [], layout))

    def _step(self, tool: Tool, settings: Settings | None = None) -> list[Tree]:
        self.growers, self.routers = [tool.grower], [tool.router]
        self.settings = settings or self.given
        return super().grow_round()

    def _boost(self, this: Round, output: int, thread: int) -> Tree:
        if self.growers[0] is self.curve.grower:
            self.curve.allowed[:] = 0  # A stump that did not split names the last column.
            self.curve.allowed[self.sharpest[output]] = 1
        return super()._boost(this, output, thread)

    def _uncoded(self, tree: Tree) -> Tree:
        """A tree of the coarse table, made to read the real one."""
        columns, thresholds = tree.nodes["column"], tree.nodes["threshold"]
        for node, (k, cut) in enumerate(zip(columns.tolist(), thresholds.tolist(), strict=True)):
            if k >= 0:
                columns[node] = j = self.columns[k]
                if len(edges := self.edges[j]) and cut >= 0:
                    thresholds[node] = edges[int(min(cut, len(edges) - 1))]
        return tree

    def _next_tables(self) -> list[int]:
        if not (n_tables := len(self.table_gains)):
            return []
        in_turn = (self.n_table_rounds + self.given.random_state) % n_tables
        best: list[int] = np.argsort(-self.table_gains, kind="stable")[: TABLE_TREES - 1].tolist()
        return best if in_turn in best else [*best, in_turn]

    def _note_gains(self, turns: list[int], trees: list[Tree]) -> None:
        """The round's last ``trees`` were grown for those tables. Random cuts make gains vary."""
        gains = np.reshape([tree.nodes["gain"].sum() for tree in trees], (-1, len(self.raw)))
        latest, before = gains[len(gains) - len(turns) :].sum(axis=1), self.table_gains[turns]
        self.table_gains[turns] = np.where(np.isinf(before), latest, (before + latest) / 2)
        self.n_table_rounds += 1
