"""Run TreeSHAP over an encoded table, a chunk of rows to a thread."""

from typing import TYPE_CHECKING

import numpy as np

from gbdt.data.schema import Schema
from gbdt.data.table import Doubles, Indices, SparseTable, Table
from gbdt.features.pairs import Pair, Sum
from gbdt.inference.interventional import BackgroundExplainer
from gbdt.inference.shap import BLOCK_ROWS, Explainer
from gbdt.model.predict import add_trees, share_rows
from gbdt.model.trees import Trees
from gbdt.runtime.thread_count import thread_count

if TYPE_CHECKING:
    from gbdt.model.model import Model

# Rows times nodes in one kernel call: a few milliseconds.
_CHUNK_WORK = 1 << 20

# A tree's depth times the distinct columns that a path could hold. Scratch space grows with it.
MOST_PATH_CELLS = 1_000_000


def make_explainer(model: "Model") -> Explainer:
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
    return Explainer(trees, model.schema.sources, model.n_outputs)


def against_background(model: "Model", table: Table) -> tuple[BackgroundExplainer, Doubles]:
    """An explainer that starts from the rows of ``table``, and their mean raw prediction."""
    if not table.n_rows:
        raise ValueError("background has no rows. Pass a sample, such as 100 training rows.")
    trees, columns = model.trees, model._explainer.columns
    rows = _gather(table, columns, 0, table.n_rows)[:, : table.n_rows].copy()
    sums = np.zeros((table.n_rows, model.n_outputs))
    add_trees(trees, table, sums, model.n_jobs)
    depth = _greatest_depth(trees)
    explainer = BackgroundExplainer(trees, model.schema.sources, depth, columns, rows)
    return explainer, model.baseline + sums.mean(axis=0)


def _greatest_depth(trees: Trees) -> int:
    splits = np.flatnonzero(trees.nodes["column"] >= 0)
    roots = np.repeat(trees.starts[:-1], np.diff(trees.starts))
    left = (roots + trees.nodes["left"])[splits]
    above = roots.copy()
    above[left] = above[left + 1] = splits
    # Each node is `steps` below `above`, and each pass doubles that until it reaches the root.
    steps = (above != np.arange(len(above))).astype(np.int64)
    while (above != roots).any():
        steps, above = steps + steps[above], above[above]
    return int(steps.max(initial=0))


def explain(
    model: "Model", explainer: Explainer | BackgroundExplainer, table: Table, *, pairs: bool
) -> Doubles:
    """Shapley values, or with ``pairs`` their interactions. Several outputs make a last axis."""
    n_rows, n_columns = table.n_rows, model.schema.n_columns
    n_players = n_columns + len(model.schema.pairs)
    out = np.zeros((n_rows, n_columns, n_columns if pairs else 1, model.n_outputs))
    size = BLOCK_ROWS * (1 + _CHUNK_WORK // (BLOCK_ROWS * (len(model.trees.nodes) + 1)))
    if isinstance(explainer, BackgroundExplainer):
        # Rows of a chunk share work, so it is as long as leaves some for every thread.
        per_thread = -(-n_rows // thread_count(model.n_jobs))
        size = max(1, min(explainer.chunk_rows, per_thread, 16 * size))

    def explain_chunk(start: int, stop: int) -> None:
        x, part = _gather(table, explainer.columns, start, stop), out[start:stop]
        if n_players == n_columns:
            explainer.add(x, part, pairs)
            return
        wide = np.zeros((stop - start, n_players, n_players if pairs else 1, model.n_outputs))
        explainer.add(x, wide, pairs)
        rows = table.take(np.arange(start, stop))
        for player, pair in enumerate(model.schema.pairs.values(), n_columns):
            _hand_over(wide, player, pair, pair.row_shares([*map(rows.column, pair.sources)]))
        part[:] = wide[:, :n_columns, :n_columns]

    share_rows(explain_chunk, n_rows, size, model.n_jobs)
    values = out if pairs else out[:, :, 0]
    return values if model.n_outputs > 1 else values[..., 0]


def _hand_over(values: Doubles, player: int, pair: Pair, shares: Doubles) -> None:
    """Share a pair column's values among its sources, in place."""
    sources, has_interactions = list(pair.sources), values.shape[2] > 1
    if has_interactions and isinstance(pair, Sum):  # Its terms do not interact.
        values[:, sources, sources] += shares[:, :, None] * values[:, None, player, player]
        values[:, player, player] = 0
    values[:, sources] += shares[:, :, None, None] * values[:, None, player]
    values[:, player] = 0
    if has_interactions:
        values[:, :, sources] += shares[:, None, :, None] * values[:, :, None, player]
        values[:, :, player] = 0


def by_input(schema: Schema, columns: Indices, amounts: Doubles | None) -> Doubles:
    """Total, by input column, amounts (or counts) that belong to encoded columns."""
    n_players = schema.n_columns + len(schema.pairs)
    totals = np.bincount(schema.sources[columns], amounts, n_players).astype(np.float64)
    for player, pair in enumerate(schema.pairs.values(), schema.n_columns):
        totals[list(pair.sources)] += totals[player] * pair.shares
    return totals[: schema.n_columns]


def _gather(table: Table, columns: Indices, start: int, stop: int) -> Doubles:
    """The given ascending columns of some rows, transposed and padded to whole blocks."""
    n_rows = stop - start
    x = np.zeros((len(columns), n_rows + -n_rows % BLOCK_ROWS))
    if isinstance(table, SparseTable):
        chunk = table.take(np.arange(start, stop))
        rows = np.repeat(np.arange(n_rows), np.diff(chunk.row_starts))
        used = np.isin(chunk.columns, columns)
        x[columns.searchsorted(chunk.columns[used]), rows[used]] = chunk.values[used]
    else:
        for slot, column in enumerate(columns.tolist()):
            x[slot, :n_rows] = table.column(column)[start:stop]
    return x
