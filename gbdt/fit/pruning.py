"""Forget the levels and words that no tree needs, so that a model carries little of its data.

A split sends a level that it does not list with the missing values, just as it does an unseen one.
So forgetting a level that no split lists changes no prediction.
"""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset
from gbdt.runtime.arrays import Indices
from gbdt.schema.columns import Column
from gbdt.schema.derived import Derived
from gbdt.schema.derived.readers import NO_TERMS
from gbdt.schema.schema import Schema
from gbdt.trees import Trees

# In a column that trees use, a level this common is kept even if unlisted, as it is the other side
# of a split. Otherwise a batch of that level alone would look misspelled.
COMMON_SHARE = 0.01
_ALWAYS_KEPT = ("calendar", "codes")  # Only a first fit makes these, and a later one may need them.


def count_levels(schema: Schema, dataset: Dataset) -> dict[int, Indices]:
    """The rows of each of ``schema.encoded_levels``."""
    counts: dict[int, Indices] = {}
    for position, levels in schema.encoded_levels.items():
        codes = dataset.table.column(position)
        counts[position] = dataset.rows.communicator.sum(
            np.bincount(codes[codes >= 0].astype(np.intp), minlength=len(levels))
        )
    return counts


def prune_levels(schema: Schema, trees: Trees, counts: dict[int, Indices]) -> tuple[Schema, Trees]:
    """``counts`` are those of `count_levels` for the training rows."""
    if not counts:
        return schema, trees
    trees, owners = _with_own_lists(trees)
    nodes = trees.nodes
    # Converted trees may compare a level's position with a threshold.
    is_threshold = (nodes["n_levels"] == 0) & np.isfinite(nodes["threshold"])
    columns, derived = {}, list(schema.derived)
    stand_ins = dict(schema.stand_ins)
    starts = schema.n_columns + np.cumsum([0, *(len(each.names) for each in derived)])
    # Crosses come first, since their cells need their sources' levels.
    for position in sorted(counts.keys() - set(nodes["column"][is_threshold].tolist()))[::-1]:
        start, stop = owners.searchsorted([position, position + 1])
        listed, rows = trees.levels[start:stop], counts[position]
        is_kept = np.zeros(len(rows), bool)
        is_kept[listed] = True
        if position < schema.n_columns:
            crosses = {
                k: (each, each.sources.index(position))
                for k, each in enumerate(derived)
                if each.kind == "cross" and position in each.sources
            }
            for cross, axis in crosses.values():
                is_kept[cross.constants["levels"][:, axis].astype(np.intp)] = True
            if is_kept.any():
                is_kept |= rows >= max(2, COMMON_SHARE * rows.sum())
            columns[position] = _keep(schema.column(position), is_kept, rows)
            for k, (cross, axis) in crosses.items():
                cells = cross.constants["levels"].copy()
                cells[:, axis] = (is_kept.cumsum() - 1)[cells[:, axis].astype(np.intp)]
                derived[k] = cross.having(levels=cells)
        else:
            k = int(starts.searchsorted(position))
            levels = schema.encoded_levels[position]
            if derived[k].kind == "codes":  # An export can tell "5+" from an amount only by a list.
                has_digit = [isinstance(x, str) and any(map(str.isdecimal, x)) for x in levels]
                is_kept |= np.array(has_digit, bool) & (rows > 1)
            derived[k] = derived[k].having(levels=levels[is_kept])
        listed[:] = (is_kept.cumsum() - 1)[listed]
        if position in stand_ins:
            codes = np.append(np.where(is_kept, is_kept.cumsum() - 1, np.nan), np.nan)
            before = np.nan_to_num(stand_ins[position], nan=-1).clip(-1, len(is_kept))
            stand_ins[position] = codes[before.astype(np.intp)]
    schema = replace(schema.with_columns(columns), derived=tuple(derived), stand_ins=stand_ins)
    return schema, trees


def prune_derived(schema: Schema, trees: Trees) -> tuple[Schema, Trees]:
    """Drop the pair columns and readings of text that no split uses, and so the text in them.

    Stand-ins stay only for the columns that are read, and only while a pair has several sources.
    """
    if all(each.kind in _ALWAYS_KEPT for each in schema.derived):
        return schema, trees
    nodes = trees.nodes.copy()
    is_split = nodes["column"] >= 0
    is_used = np.bincount(nodes["column"][is_split], minlength=schema.n_encoded) > 0
    is_kept, stop = np.ones(schema.n_encoded, bool), schema.n_columns
    derived: list[Derived] = []
    for each in schema.derived:
        start, stop = stop, stop + len(each.names)
        if each.kind in _ALWAYS_KEPT:
            derived.append(each)
            continue
        is_kept[start:stop] = is_used[start:stop]
        if is_used[start:stop].any():
            is_kept[start] = True
            derived.append(_narrowed(each, is_kept[start:stop]))
    nodes["column"][is_split] = (is_kept.cumsum() - 1)[nodes["column"][is_split]]
    pairs = [each.sources for each in derived if each.is_pair]
    is_used[[j for sources in pairs for j in sources]] = True
    is_used &= any(len(sources) > 1 for sources in pairs)
    schema = replace(schema, stand_ins={j: v for j, v in schema.stand_ins.items() if is_used[j]})
    return schema.keeping(derived, np.flatnonzero(is_kept).tolist()), replace(trees, nodes=nodes)


def _narrowed(each: Derived, is_kept: NDArray[np.bool_]) -> Derived:
    """Some of its columns, the first among them. With a text's last score go its terms."""
    if each.kind == "tokens":
        return each.having(tokens=tuple(compress(each.constants["tokens"], is_kept[1:])))
    if not each.is_scores:
        return each
    if not is_kept[1:].any():
        return each.having(terms=(), table=NO_TERMS)
    return each.having(table=np.ascontiguousarray(each.constants["table"][:, is_kept]))


def _keep(column: Column, is_kept: NDArray[np.bool_], rows: Indices) -> Column:
    """Also marks in ``is_kept`` the levels that would otherwise be mistaken for a kept one."""
    assert column.levels is not None
    reading = column.reading._replace(holds=tuple(sorted(column.holds)))
    if is_kept.any():
        matches = Column("category", column.levels[is_kept], reading).resembles
        dropped: list[Any] = column.levels[~is_kept].tolist()
        is_kept[~is_kept] = list(map(matches, dropped))
    # A level of a single row stands for those that later rows will bring.
    is_open = reading.is_open or 2 * rows[is_kept & (rows > 1)].sum() <= rows.sum()
    return Column("category", column.levels[is_kept], reading._replace(is_open=bool(is_open)))


def _with_own_lists(trees: Trees) -> tuple[Trees, Indices]:
    """Copy the trees with each list in use once, sorted by column, and give each entry's column."""
    lists, starts, n_listed = trees.level_lists(), [], 0
    kept: dict[tuple[int, bytes], int] = {}
    for column, first, size in np.column_stack(lists[:3]).tolist():
        starts.append(kept.setdefault((column, trees.levels[first:][:size].tobytes()), n_listed))
        n_listed += size * (starts[-1] == n_listed)
    nodes = trees.nodes.copy()
    nodes["first_level"] = 0
    nodes["first_level"][lists.splits] = np.array(starts, np.int64)[lists.used]
    levels = np.frombuffer(bytearray().join(listed for _, listed in kept), np.int32)
    columns = np.array([column for column, _ in kept], np.intp)
    owners = np.repeat(columns, np.diff([*kept.values(), n_listed]))
    return replace(trees, nodes=nodes, levels=levels), owners
