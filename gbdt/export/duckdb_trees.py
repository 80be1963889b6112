"""Trees as tables of bit masks. DuckDB plans a large ``CASE`` slowly, with a buffer for each node.

Each leaf is a bit of a *word*, and `_WORDS` words make a *block*. A value of one column rules some
leaves out, so a row looks up a list of masks for each column and block, and the bits that no mask
has are its leaves: one of each tree. Values between the same two thresholds of a block share their
masks, and are one *cell*.

    value -> rank among all thresholds -> cell in the block -> a mask for each word
"""

import struct
from base64 import b64encode
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.export.compiler import Columns, features
from gbdt.export.dialects import Dialect
from gbdt.export.sql_trees import item, verbatim
from gbdt.export.values import Value, apply
from gbdt.inference.ensemble import Ensemble
from gbdt.runtime.arrays import Doubles
from gbdt.trees import ALL_OUTPUTS, Trees

_WORDS, _BITS = 64, 63  # The sign bit stays clear, and its place has the value 0.
_FULL, _MOST_TREES_IN_WORD = 2**_BITS - 1, 12
_FEWEST_RANKED_LEVELS = 256  # A rank is one more column for every word.
_RUN = "list_transform(range(run[2]), lambda i: run[1])"  # Far quicker than `repeat`.
_EXPAND = f"flatten(list_transform(CAST({{}} AS BIGINT[][]), lambda run: {_RUN}))"
_DOUBLE = "if(x = '', 0, CAST(CAST(from_base64(x || '=') AS BIT) AS DOUBLE))"
_DOUBLES = f"list_transform(string_split(word, ','), lambda x: {_DOUBLE})"
_DECODE = f"list_transform(string_split({{}}, ';'), lambda word: {_DOUBLES})"

Integers = NDArray[np.int64]


class _Branches(NamedTuple):
    """An item for each word that has leaves under a child of a split."""

    word: Integers
    mask: Integers
    split: Integers
    is_left: NDArray[np.bool_]

    def where(self, is_kept: NDArray[np.bool_]) -> "_Branches":
        return _Branches._make(each[is_kept] for each in self)


def sum_trees(model: Ensemble, columns: Columns, dialect: Dialect) -> list[Value]:
    """The sum of each output's trees."""
    used, trees = features(model, columns.encoded, _FEWEST_RANKED_LEVELS)
    width = model.n_outputs if ALL_OUTPUTS in trees.outputs else 1
    outputs = trees.outputs * (width == 1)  # A block of scalar leaves serves one output.
    places, n_slots = _pack((np.diff(trees.starts) + 1) // 2, outputs, len(used), width)
    first, last = _leaf_ranges(trees, places)
    blocks = _blocks(trees, first, width)
    branches, ranks = _branches(trees, first, last), []
    for j, value in enumerate(used):
        splits = trees.nodes[trees.nodes["column"] == j]
        edges = np.unique(splits["threshold"])
        rank = value if splits["n_levels"].any() else value.bucket(edges.tolist())
        ranks.append(apply("sql", rank, constant="coalesce(CAST({0} AS INTEGER) + 2, 1)"))
        own = branches.where(trees.nodes["column"][branches.split] == j)
        for k, (n_words, row) in enumerate(blocks):
            row += _masks(trees, own.where(own.word // _WORDS == k), edges, n_words)
    join = partial(_join, [row for _, row in blocks], n_slots, width, model.n_outputs)
    totals = apply("sums", apply("row"), *ranks, constant=join)
    return [verbatim(partial(item, dialect, k), totals) for k in range(model.n_outputs)]


def _blocks(trees: Trees, first: Integers, width: int) -> list[tuple[int, list[str]]]:
    """Each block's number of words; and its output, the bits in use and the leaves' values."""
    nodes, has_vector = trees.nodes, trees.has_vector
    is_leaf, outputs = nodes["column"] < 0, trees.by_node(trees.outputs)
    (word, bit), is_scalar = np.divmod(first, _BITS), is_leaf & ~has_vector
    live, leaves = np.zeros(word.max() + 1, np.int64), np.zeros((word.max() + 1, _BITS + 1, width))
    np.bitwise_or.at(live, word[is_leaf], 1 << bit[is_leaf])
    scalars = word[is_scalar], bit[is_scalar], outputs[is_scalar] * (width > 1)
    leaves[scalars] = nodes["value"][is_scalar]
    vectors = trees.vectors[nodes["left"][has_vector]]
    leaves[word[has_vector], bit[has_vector]] = vectors.reshape(-1, width)
    owners, blocks = np.zeros(len(live), int), []
    owners[word] = outputs * (width == 1)
    for start in range(0, len(live), _WORDS):
        words = np.trim_zeros(live[start : start + _WORDS], "b")
        values = map(_doubles, leaves[start : start + len(words)].transpose(2, 0, 1))
        blocks.append((len(words), [str(owners[start]), _text(words), *values]))
    return blocks


def _pack(sizes: Integers, outputs: Any, n_columns: int, width: int) -> tuple[Integers, int]:
    """Each tree's first leaf, and the most trees in a word, chosen so that rows are quickest."""
    order = np.lexsort((sizes, outputs))
    # Large and small trees take turns.
    runs = np.split(order, np.flatnonzero(np.diff(outputs[order])) + 1)
    runs = [np.column_stack([run[::-1], run]).ravel()[: len(run)].tolist() for run in runs]
    options, counts = [], sizes.tolist()
    for n_slots in range(1, _MOST_TREES_IN_WORD + 1):
        places, at = np.zeros(len(sizes), np.int64), 0
        for run in runs:
            at, n_trees = _round_up(at, _WORDS * _BITS), 0
            for t in run:
                if n_trees == n_slots:
                    at = _round_up(at, _BITS)
                n_trees = 1 if at % _BITS == 0 or at % _BITS + counts[t] > _BITS else n_trees + 1
                places[t], at = at, at + counts[t]
        # In nanoseconds a word: its masks, its share of the grouping, and each look-up of a leaf.
        options.append((at * (0.8 * n_columns + 8 + n_slots * (3 + 3 * width)), n_slots, places))
    _, n_slots, places = min(options, key=lambda option: option[0])
    return places, n_slots


def _round_up(n: int, step: int) -> int:
    return n + -n % step


def _leaf_ranges(trees: Trees, places: Integers) -> tuple[Integers, Integers]:
    """The first and last leaf under each node, with each tree's leaves in order from its place."""
    left = trees.nodes["left"] + trees.by_node(trees.starts[:-1])
    layers, reached = [], trees.starts[:-1]
    while len(splits := reached[trees.nodes["column"][reached] >= 0]):
        layers.append(splits)
        reached = np.append(left[splits], left[splits] + 1)
    count, first = np.ones(len(left), np.int64), np.zeros(len(left), np.int64)
    for splits in layers[::-1]:
        count[splits] = count[left[splits]] + count[left[splits] + 1]
    first[trees.starts[:-1]] = places
    for splits in layers:
        first[left[splits]] = first[splits]
        first[left[splits] + 1] = first[splits] + count[left[splits]]
    return first, first + count - 1


def _branches(trees: Trees, first: Integers, last: Integers) -> _Branches:
    splits = np.flatnonzero(trees.nodes["column"] >= 0)
    left = (trees.nodes["left"] + trees.by_node(trees.starts[:-1]))[splits]
    first, last = first[np.append(left, left + 1)], last[np.append(left, left + 1)]
    n_words = last // _BITS - first // _BITS + 1
    child = np.repeat(np.arange(len(first)), n_words)
    word = first[child] // _BITS + np.arange(len(child)) - (n_words.cumsum() - n_words)[child]
    low, high = (np.clip(end[child] - word * _BITS, 0, _BITS - 1) for end in (first, last))
    mask = _FULL >> (_BITS - 1 - high) >> low << low
    return _Branches(word, mask, np.tile(splits, 2)[child], child < len(splits))


def _masks(trees: Trees, branches: _Branches, edges: Doubles, n_words: int) -> list[str]:
    """For one column and block: each rank's cell, and each word's masks by cell, both as runs.

    Rank 0 is for missing values. A level's is one more than its code.
    """
    word, mask, split, is_left = branches
    nodes, word = trees.nodes[split], word % _WORDS
    shuns_missing = is_left != nodes["missing_left"]
    if nodes["n_levels"].any():
        spans = nodes[["first_level", "n_levels"]].tolist()
        lists = [trees.levels[at : at + n] + 1 for at, n in spans]
        ruled_out = np.zeros((max(map(np.max, lists)) + 2, n_words), np.int64)
        for k, listed in enumerate(lists):
            is_out = np.full(len(ruled_out), shuns_missing[k])
            is_out[listed] = not shuns_missing[k]
            ruled_out[is_out, word[k]] |= mask[k]
        starts = np.append(0, np.flatnonzero(np.diff(ruled_out, axis=0).any(axis=1)) + 1)
        ruled_out = ruled_out[starts]
    else:
        cuts = edges.searchsorted(nodes["threshold"]) + 2  # The first rank to go right.
        starts = np.union1d([0, 1], cuts)
        above, below = np.zeros((2, len(starts), n_words), np.int64)
        cells = starts.searchsorted(cuts)
        np.bitwise_or.at(above, (cells[is_left], word[is_left]), mask[is_left])
        np.bitwise_or.at(below, (cells[~is_left] - 1, word[~is_left]), mask[~is_left])
        ruled_out = np.bitwise_or.accumulate(above)
        ruled_out |= np.bitwise_or.accumulate(below[::-1])[::-1]
        ruled_out[0] = 0
        np.bitwise_or.at(ruled_out[0], word[shuns_missing], mask[shuns_missing])
    flat = ruled_out.T.ravel()
    changes = np.append(0, np.flatnonzero(np.diff(flat)) + 1)
    cell_runs = _runs(np.arange(len(starts)) + 1, np.diff(starts, append=starts[-1] + 1))
    return [cell_runs, _runs(flat[changes], np.diff(changes, append=len(flat)))]


def _runs(values: Integers, counts: Integers) -> str:
    return _text(np.column_stack([values, counts]))


def _doubles(words: Doubles) -> str:
    """For `_DECODE`. A number's bytes in base 64 take half the room of its digits, and 0 none."""

    def spell(x: float) -> str:
        return b64encode(struct.pack(">d", x)).decode().rstrip("=") if x else ""

    return "'" + ";".join(",".join(map(spell, word)) for word in words.tolist()) + "'"


def _text(array: Integers) -> str:
    """A string, which parses far quicker than a list's items would."""
    return f"'{array.tolist()}'".replace(" ", "")


def _join(
    rows: list[list[str]],
    n_slots: int,
    width: int,
    n_outputs: int,
    source: str,
    row: str,
    *ranks: str,
) -> str:
    """``source``, with the column ``totals``: a list of each output's sum."""
    columns, values = range(len(ranks)), [f"leaves{k}" for k in range(width)]
    names = ["output", "live", *values, *(f"{x}{j}" for j in columns for x in ("cells", "masks"))]
    typed = ", ".join(f"{_DECODE.format(x)} AS {x}" for x in values)
    expanded = ", ".join(f"{_EXPAND.format(x)} AS {x}" for x in names[2 + width :])
    by_cell = ", ".join(
        f"cells{j}, list_transform(range(1, cells{j}[-1] + 1), lambda c: list_select(masks{j}, "
        f"range(c, len(masks{j}) + 1, cells{j}[-1]))) AS masks{j}"
        for j in columns
    )
    masks = " | ".join(
        f"unnest(masks{j}[cells{j}[least({ranks[j]}, len(cells{j}))]])" for j in columns
    )
    # Each word of these lacks the lowest bit of the one before.
    leaves = ", ".join(f"unnest({x}) AS {x}" for x in values)
    found = f"SELECT {row}, output, {leaves}, unnest(live) & ~({masks}) AS w0 FROM {source}, blocks"
    for s in range(n_slots):
        found = f"SELECT *, w{s} - 1 AS m{s}, w{s} & m{s} AS w{s + 1} FROM ({found})"
    bits = [f"bit_count(xor(w{s}, m{s}))" for s in range(n_slots)]
    sums = [f"sum({' + '.join(f'{x}[{bit}]' for bit in bits)})" for x in values]
    summed = f"SELECT {row}, [{', '.join(sums)}] AS totals FROM ({found}) GROUP BY {row}"
    if n_outputs > width:
        totals = (f"coalesce(sum(totals[1]) FILTER (output = {k}), 0)" for k in range(n_outputs))
        summed = f"{summed.replace('SELECT', 'SELECT output,', 1)}, output"
        summed = f"SELECT {row}, [{', '.join(totals)}] AS totals FROM ({summed}) GROUP BY {row}"
    data = ",\n      ".join(f"({', '.join(each)})" for each in rows)
    return f"""{source} JOIN (
    WITH packed({", ".join(names)}) AS (VALUES\n      {data}),
    expanded AS (SELECT output, CAST(live AS BIGINT[]) AS live, {typed}, {expanded} FROM packed),
    blocks AS MATERIALIZED (SELECT output, live, {", ".join(values)}, {by_cell} FROM expanded)
    {summed}
  ) USING ({row}) ORDER BY {row}"""
