"""Run TreeSHAP over an encoded table, a chunk of rows to a thread."""

from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gbdt.explain.interventional import BackgroundExplainer
from gbdt.explain.mixing import FEWEST_ORDERS, Orders, deal, mixed_pairs, source_shares
from gbdt.explain.mixtures import BACKGROUND_ROWS, MixtureExplainer
from gbdt.explain.shap import BLOCK_ROWS, Explainer
from gbdt.explain.tree_table import parents_and_depths
from gbdt.inference.predict import add_trees, share_rows
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.thread_count import thread_count
from gbdt.schema.derived import Derived
from gbdt.table.table import DenseTable, SparseTable, Table
from gbdt.trees import Trees

if TYPE_CHECKING:
    from gbdt.explain.explained import Explained

# Rows times nodes in one kernel call: a few milliseconds.
_CHUNK_WORK = 1 << 20
_MIXED_ROWS = 8  # In a chunk, where each is mixed with every background row.

# A tree's depth times the distinct columns that a path could hold. Scratch space grows with it.
MOST_PATH_CELLS = 1_000_000


def make_explainer(model: "Explained") -> Explainer:
    trees = model.trees
    most_splits = int(np.diff(trees.starts).max(initial=0)) // 2
    if most_splits**2 > MOST_PATH_CELLS:
        columns = trees.nodes["column"]
        depth, n_columns = _greatest_depth(trees), len(np.unique(columns[columns >= 0]))
        if depth * min(depth, n_columns) > MOST_PATH_CELLS:
            raise ValueError(
                f"SHAP values need depth * min(depth, columns in use) <= {MOST_PATH_CELLS:,}, but "
                f"the depth is {depth:,} with {n_columns:,} columns. Fit with max_depth=1000."
            )
    return Explainer(trees, _players(model), model.n_outputs)


def _players(model: "Explained") -> NDArray[np.int32]:
    """As `Schema.sources`, but a pair column of one source counts as that source."""
    players = model.schema.sources.copy()
    for position, pair in model.schema.pairs.items():
        if len(pair.sources) == 1:
            players[position] = pair.sources[0]
    return players


def _joint_pairs(model: "Explained") -> dict[int, Derived]:
    """The pair columns of several sources that the trees use, by encoded position."""
    pairs = model.schema.pairs.items()
    return {j: pair for j, pair in pairs if len(pair.sources) > 1 and j in model._explainer.columns}


def against_background(
    model: "Explained", table: Table, background: Table
) -> tuple[Doubles, Doubles]:
    """Interventional values, ``(rows, columns, outputs)``, and the trees' background mean."""
    if not background.n_rows:
        raise ValueError("background has no rows. Pass a sample, such as 100 training rows.")
    if _joint_pairs(model):
        rows = _gather(background, np.arange(model.schema.n_encoded), 0, background.n_rows, 1)
        mixer = Mixer(model, [model.trees], rows, FEWEST_ORDERS)
        return mixer.values(table, model.n_jobs), mixer.mean
    explainer = _group_explainer(model, background)
    out = np.zeros((table.n_rows, model.schema.n_columns, model.n_outputs))

    def explain_chunk(start: int, stop: int) -> None:
        explainer.add(_gather(table, explainer.columns, start, stop), out[start:stop, :, None])

    # Rows of a chunk share work, so it is as long as leaves some for every thread.
    per_thread = -(-table.n_rows // thread_count(model.n_jobs))
    size = min(explainer.chunk_rows, 16 * _chunk_rows(model.trees), per_thread)
    share_rows(explain_chunk, table.n_rows, max(1, size), model.n_jobs)
    return out, _mean(model, model.trees, background)


class Mixer:
    """Explains a model with `_joint_pairs`. Each of its ``hands`` meets one part of ``rows``."""

    def __init__(self, model: "Explained", hands: list[Trees], rows: Doubles, n_orders: int):
        self.columns, self.pairs = model._explainer.columns, _joint_pairs(model)
        self.shape, self.gains = (model.schema.n_columns, model.n_outputs), by_input(model, "gain")
        self.parts, self.orders = np.split(rows, len(hands), axis=1), None
        tables = [DenseTable(part, part.shape[1]) for part in self.parts]
        self.mean = np.sum([*map(_mean, repeat(model), hands, tables)], axis=0)
        if any(len(pair.sources) > 2 for pair in self.pairs.values()):
            self.orders = Orders(model, hands, rows, n_orders, self.gains)
            if self.orders.minor:
                self.groups = _group_explainer(model, DenseTable(rows, rows.shape[1]))
            return
        players, depth = _players(model), _greatest_depth(model.trees)
        inputs = [
            self.pairs[j].sources if j in self.pairs else [players[j]] * 2 for j in self.columns
        ]
        arguments = depth, self.columns, np.array(inputs, np.int32)
        self.walkers = [MixtureExplainer(hand.unrolled(), *arguments) for hand in hands]

    def values(self, table: Table, n_jobs: int | None) -> Doubles:
        out, every = np.zeros((table.n_rows, *self.shape)), np.arange(table.n_columns)

        def explain_chunk(start: int, stop: int) -> None:
            x = _gather(table, every, start, stop, 1)
            if self.orders:
                self._by_orders(self.orders, x, out[start:stop])
            else:
                self._by_walks(x, out[start:stop])

        most = self.groups.chunk_rows if self.orders and self.orders.minor else _MIXED_ROWS
        size = min(most, _MIXED_ROWS, max(1, table.n_rows // thread_count(n_jobs)))
        share_rows(explain_chunk, table.n_rows, size, n_jobs)
        return out

    def _by_walks(self, x: Doubles, out: Doubles) -> None:
        for walker, part in zip(self.walkers, self.parts, strict=True):
            for first in range(0, part.shape[1], BACKGROUND_ROWS):
                block = part[:, first : first + BACKGROUND_ROWS]
                mixed = mixed_pairs(self.pairs.values(), x, block)
                walker.add(x[self.columns], block[self.columns], mixed, out)
        out /= self.parts[0].shape[1]

    def _by_orders(self, orders: Orders, x: Doubles, out: Doubles) -> None:
        # Minor inputs divide their joint value as they would if each pair were an input.
        rough, minor = np.zeros((len(out), len(x), 1, self.shape[1])), orders.minor
        if minor:
            self.groups.add(x[self.columns], rough)
        for found, values, parts in zip(orders.values(x), out, rough[:, :, 0], strict=True):
            values[orders.inputs] = found[: len(orders.inputs)]
            if minor:
                values[minor] = parts[minor] + (found[-1] - parts[minor].sum(axis=0)) / len(minor)


def make_mixer(model: "Explained") -> Mixer:
    """Node weights say nothing of a pair with one source known, so rows must stand in for them."""
    rows = model._stand_ins
    return Mixer(model, deal(model.trees, rows, model.n_outputs), rows, rows.shape[1])


def _group_explainer(model: "Explained", background: Table) -> BackgroundExplainer:
    trees, columns = model.trees, model._explainer.columns
    used = _gather(background, columns, 0, background.n_rows, 1)
    return BackgroundExplainer(trees, _players(model), _greatest_depth(trees), columns, used)


def _mean(model: "Explained", trees: Trees, table: Table) -> Doubles:
    add_trees(trees, table, sums := np.zeros((table.n_rows, model.n_outputs)), model.n_jobs)
    mean: Doubles = sums.mean(axis=0)
    return mean


def _greatest_depth(trees: Trees) -> int:
    return int(parents_and_depths(trees)[1].max(initial=0))


def explain(model: "Explained", explainer: Explainer, table: Table, *, pairs: bool) -> Doubles:
    """Shapley values, or with ``pairs`` their interactions. Several outputs make a last axis."""
    if not _joint_pairs(model):
        out = _by_paths(model, explainer, table, pairs)
        out = out if pairs else out[:, :, 0]
    else:
        out, mean = model._mixer.values(table, model.n_jobs), model._mixer.mean
        # The stand-ins' mean is only near the training rows', from which the values must start.
        sizes = np.abs(model._mixer.gains)
        sizes = sizes if 0 < sizes.sum() < np.inf else by_input(model, "split")
        out += np.outer(sizes / sizes.sum(), mean - explainer.means)
        if pairs:
            values, out = out, _by_paths(model, explainer, table, pairs)
            diagonal = np.arange(values.shape[1])
            out[:, diagonal, diagonal] += values - out.sum(axis=2)
    return out if model.n_outputs > 1 else out[..., 0]


def _by_paths(model: "Explained", explainer: Explainer, table: Table, pairs: bool) -> Doubles:
    """Path-dependent values, ``(rows, columns, columns or 1, outputs)``.

    Of a model with `_joint_pairs`, only the interactions off the diagonal are meaningful. Each
    such pair plays as one column, whose interactions are then shared among its sources.
    """
    n_rows, n_columns = table.n_rows, model.schema.n_columns
    shares = {j: source_shares(pair, model._stand_ins) for j, pair in _joint_pairs(model).items()}
    n_players = n_columns + len(model.schema.pairs)
    out = np.zeros((n_rows, n_columns, n_columns if pairs else 1, model.n_outputs))

    def explain_chunk(start: int, stop: int) -> None:
        x, part = _gather(table, explainer.columns, start, stop), out[start:stop]
        if not shares:
            explainer.add(x, part, pairs)
            return
        wide = np.zeros((stop - start, n_players, n_players, model.n_outputs))
        explainer.add(x, wide, pairs)
        for position, share in shares.items():
            pair, player = model.schema.pairs[position], model.schema.sources[position]
            if pair.kind == "sum":  # Its terms do not interact.
                wide[:, player, player] = 0
            wide[:, pair.sources] += share[:, None, None] * wide[:, None, player]
            wide[:, :, pair.sources] += share[:, None] * wide[:, :, None, player]
        part[:] = wide[:, :n_columns, :n_columns]

    share_rows(explain_chunk, n_rows, _chunk_rows(model.trees), model.n_jobs)
    return out


def by_input(model: "Explained", kind: str) -> Doubles:
    """Each input column's total ``"gain"``, or its count of each ``"split"``."""
    schema, nodes = model.schema, model.trees.nodes
    is_split = nodes["column"] >= 0
    amounts = nodes["gain"][is_split] if kind == "gain" else None
    n_players = schema.n_columns + len(schema.pairs)
    players = schema.sources[nodes["column"][is_split]]
    totals = np.bincount(players, amounts, n_players).astype(np.float64)
    rows = model._stand_ins if schema.pairs else np.empty(0)
    for player, pair in enumerate(schema.pairs.values(), schema.n_columns):
        totals[list(pair.sources)] += totals[player] * source_shares(pair, rows)
    return totals[: schema.n_columns]


def _chunk_rows(trees: Trees) -> int:
    return BLOCK_ROWS * (1 + _CHUNK_WORK // (BLOCK_ROWS * (len(trees.nodes) + 1)))


def _gather(
    table: Table, columns: Indices, start: int, stop: int, block: int = BLOCK_ROWS
) -> Doubles:
    """The given ascending columns of some rows, transposed and padded to whole blocks."""
    n_rows = stop - start
    x = np.zeros((len(columns), n_rows + -n_rows % block))
    if isinstance(table, SparseTable):
        chunk = table.take(np.arange(start, stop))
        rows = np.repeat(np.arange(n_rows), np.diff(chunk.row_starts))
        used = np.isin(chunk.columns, columns)
        x[columns.searchsorted(chunk.columns[used]), rows[used]] = chunk.values[used]
    else:
        for slot, column in enumerate(columns.tolist()):
            x[slot, :n_rows] = table.column(column)[start:stop]
    return x
