"""Find copies of a row, as repeated joins and oversampling leave them.

Rows of a few discrete columns also repeat by chance. New rows will repeat them too, so those are
no copies, and holding them out together would hide what there is to learn.
"""

import zlib
from collections.abc import Iterable
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.schema.schema import Schema
from gbdt.table.table import SparseTable, Table, as_matrix

PROBED_ROWS, MOST_COLUMNS = 6000, 128
FIRST_COLUMNS = 3  # Most tables show in these that they have no copies.
FEWEST_COPIES = 0.01  # As a share of the rows. Fewer cannot sway a score.
LARGEST_FAMILY = 0.05  # Likewise. A larger set of equal rows could not fit into one fold.
MOST_CHANCE_TWINS = 0.1  # For each row, if columns were independent.
LEAST_AGREEMENT = 0.8  # Of equal rows' targets, beyond chance.
FEWEST_FAMILIES = 20  # To show that sizes have a common factor.


def find_originals(dataset: Dataset, schema: Schema) -> Indices | None:
    """Return the first copy of each of all rows, or None if there are hardly any."""
    columns, probe = _take_probe(dataset, schema.n_columns)
    texts = hash_texts(dataset, schema, ("text",))
    n_rows, chance = dataset.rows.total, _chance_of_equal(probe)
    # A row number may have been added after the copying.
    order = [j for j in np.argsort(chance, kind="stable") if not _counts_rows(probe[j])]
    if len(order) < 2 and not texts:  # A single column can only be learned by heart.
        return None
    for chosen in (order[:FIRST_COLUMNS], order):
        keys = hash_columns(dataset, np.sort(columns[chosen]), texts)
        if np.mean(np.diff(np.sort(keys)) == 0) < FEWEST_COPIES:
            return None
    targets = _hash_targets(dataset)
    first, family, sizes = _families(keys + targets)
    is_rare = bool(texts) or n_rows * chance[order].prod() < MOST_CHANCE_TWINS
    if is_rare and _agreement(keys, targets) > LEAST_AGREEMENT:
        is_copy = sizes[family] <= max(2, LARGEST_FAMILY * n_rows)
        return np.where(is_copy, first[family], np.arange(n_rows))
    if len(sizes) >= FEWEST_FAMILIES and (factor := np.gcd.reduce(sizes)) > 1:
        # The whole table was repeated, so each family holds that many copies of each of its rows.
        in_order, originals = np.argsort(family, kind="stable"), np.empty(n_rows, np.intp)
        originals[in_order] = in_order[::factor].repeat(factor)
        return originals
    return None


def _take_probe(dataset: Dataset, n_inputs: int) -> tuple[Indices, Doubles]:
    """The positions of the input columns with the fewest zeros, and some rows' values in them."""
    rows, columns = dataset.rows, np.arange(min(n_inputs, MOST_COLUMNS))
    chosen = rows.spread(PROBED_ROWS)
    if n_inputs > MOST_COLUMNS:
        counts = rows.communicator.sum(count_nonzero(dataset.table.take(chosen)))[:n_inputs]
        columns = np.union1d(columns, np.flatnonzero(counts))  # Millions may be empty.
        columns = np.sort(columns[np.argsort(-counts[columns], kind="stable")[:MOST_COLUMNS]])
    values = rows.take(chosen).collect(as_matrix(dataset.table.select(columns).take(chosen)))
    return columns, np.ascontiguousarray(finite(values).T)


def finite(values: Floats) -> Doubles:
    """Missing values become equal to each other, and higher than any other."""
    return np.fmin(values, 1e300, dtype=np.float64).clip(-1e300)


def count_nonzero(table: Table) -> Indices:
    if isinstance(table, SparseTable):
        return np.bincount(table.columns[table.values != 0], minlength=table.n_columns)
    return np.array([np.count_nonzero(table.column(j)) for j in range(table.n_columns)])


def _families(keys: NDArray[np.uint64]) -> tuple[Indices, Indices, Indices]:
    """Of rows with equal keys: each family's first row, each row's family, and their sizes."""
    return np.unique(keys, return_index=True, return_inverse=True, return_counts=True)[1:]


def _chance_of_equal(probe: Doubles) -> Doubles:
    """For each column, that two rows have one value."""
    partner = np.random.default_rng(0).permutation(probe.shape[1])
    chance: Doubles = np.maximum((probe[:, partner] == probe).mean(axis=1), 1 / len(partner))
    return chance


def _counts_rows(values: Floats) -> bool:
    return bool((values == np.rint(values)).all()) and len(np.unique(values)) == len(values)


def _agreement(keys: NDArray[np.uint64], targets: NDArray[np.uint64]) -> float:
    """Cohen's kappa of the targets of rows with equal keys."""
    order = np.argsort(keys, kind="stable")
    observed = np.mean((np.diff(targets[order]) == 0)[np.diff(keys[order]) == 0])
    expected = np.square(np.unique(targets, return_counts=True)[1] / len(targets)).sum()
    return float((observed - expected) / max(1 - expected, 1e-9))


def _hash_targets(dataset: Dataset) -> NDArray[np.uint64]:
    return dataset.rows.collect(_hash(list(dataset.y), dataset.n_rows))


def hash_texts(dataset: Dataset, schema: Schema, kinds: tuple[str, ...]) -> list[Floats]:
    """The columns of those kinds, whose values the table does not hold."""
    positions = [j for j, kind in schema.other_kinds.items() if kind in kinds and dataset.given]
    return [
        texts.spread([zlib.crc32(ascii(text).encode()) for text in texts.objects])
        for texts in map(dataset.as_given, positions)
    ]


def hash_columns(dataset: Dataset, columns: Indices, texts: list[Floats]) -> NDArray[np.uint64]:
    table = dataset.table.select(columns)
    values = chain(map(table.column, range(len(columns))), texts)
    return dataset.rows.collect(_hash(values, dataset.n_rows))


def _hash(columns: Iterable[Floats], n_rows: int) -> NDArray[np.uint64]:
    keys = np.zeros(n_rows, np.uint64)
    for column in columns:
        keys += (finite(column) + 0.0).view(np.uint64)  # Adding 0 drops the sign of a zero.
        for _ in range(2):
            keys ^= keys >> np.uint64(32)
            keys *= np.uint64(0x9E3779B97F4A7C15)
    return keys
