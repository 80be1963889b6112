"""Run TreeSHAP over an encoded table, a chunk of rows to a thread."""

from typing import TYPE_CHECKING

import numpy as np

from gbdt.data.table import Doubles, Indices, SparseTable, Table
from gbdt.inference.shap import BLOCK_ROWS, Explainer
from gbdt.model.predict import share_rows
from gbdt.model.trees import Trees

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
    return int(steps.max())


def explain(model: "Model", explainer: Explainer, table: Table, *, pairs: bool) -> Doubles:
    """Shapley values, or with ``pairs`` their interactions. Several outputs make a last axis."""
    n_rows, n_columns = table.n_rows, model.schema.n_columns
    out = np.zeros((n_rows, n_columns, n_columns if pairs else 1, model.n_outputs))
    size = BLOCK_ROWS * (1 + _CHUNK_WORK // (BLOCK_ROWS * (len(model.trees.nodes) + 1)))

    def explain_chunk(start: int, stop: int) -> None:
        explainer.add(_gather(table, explainer.columns, start, stop), out[start:stop], pairs)

    share_rows(explain_chunk, n_rows, size, model.n_jobs)
    values = out if pairs else out[:, :, 0]
    return values if model.n_outputs > 1 else values[..., 0]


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
