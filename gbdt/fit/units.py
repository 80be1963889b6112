"""The sets of rows that must stay together, lest one of them give away another's target."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset
from gbdt.fit.copies import count_nonzero, find_originals, hash_columns, hash_texts
from gbdt.runtime.arrays import Doubles, Indices, sort_by_high_bits
from gbdt.runtime.draws import uniform
from gbdt.schema.schema import Schema
from gbdt.table.table import renumber

TINY = 50  # Fewer rows show no pattern of copies.
ROWS_PER_EVENT = 10  # A time that more rows share, on average, is a period.


@dataclass(frozen=True)
class Units:
    """``of_row`` numbers the unit of each of all rows, from 0 up. None makes each row its own."""

    name: str
    of_row: Indices | None = None
    are_copies: bool = False

    def count(self, dataset: Dataset) -> int:
        return dataset.rows.total if self.of_row is None else int(self.of_row.max()) + 1

    def slack(self) -> float:
        """The share of the best validation loss that a fit may give up to learn its rows by heart.

        Where some rows have copies, so will some new ones. Where most have, they were multiplied.
        """
        if self.of_row is None or not self.are_copies:
            return 0.0
        share = float(np.mean(np.bincount(self.of_row)[self.of_row] > 1))
        return max(share * (1 - 2 * share), 0) / 4

    def deal(
        self, dataset: Dataset, share: float, seed: int, has_classes: bool, spares_lone: bool = True
    ) -> Indices:
        """Give each of all rows a fold. Each fold gets that share of the units, and of each class.

        With ``spares_lone``, a unit that is alone in its class
        gets -1, which is no fold.
        """
        strata = np.zeros(self.count(dataset), np.intp)
        if has_classes:
            strata = self._rarest_classes(dataset.rows.collect(dataset.y[0]).astype(np.intp))
        order = ascending_order(strata + uniform(seed % 2**63, len(strata)))
        folds = _deal_in_turn(order, share)
        if spares_lone:
            folds[(np.bincount(strata) == 1)[strata]] = -1
        return folds if self.of_row is None else folds[self.of_row]

    def _rarest_classes(self, labels: NDArray[np.intp]) -> NDArray[np.intp]:
        """For each unit, the rarest class among its rows."""
        if self.of_row is None:
            return labels
        rarest_last = np.argsort(-np.bincount(labels)[labels], kind="stable")
        classes = np.zeros(self.of_row.max() + 1, np.intp)
        classes[self.of_row[rarest_last]] = labels[rarest_last]
        return classes

    def inner_folds(self, dataset: Dataset, n_folds: int, seed: int) -> Indices:
        """A fold for each row held here, for statistics that must leave a row's own unit out."""
        if self.of_row is None:
            return (dataset.rows.uniform(seed % 2**63 + 1) * n_folds).astype(np.intp)
        order = ascending_order(uniform(seed % 2**63 + 1, self.count(dataset)))
        return _deal_in_turn(order, 1 / n_folds).take(dataset.rows.own(self.of_row))


def ascending_order(places: Doubles) -> NDArray[np.int64]:
    """A stable `argsort` of numbers from 0 up, but several times quicker."""
    high, order = sort_by_high_bits(places.view(np.int64).copy(), len(places).bit_length())
    is_close = high[1:] == high[:-1]  # These may differ in their low bits.
    close = np.flatnonzero(np.append(is_close, False) | np.append(False, is_close))
    order[close] = order[close][np.argsort(places[order[close]], kind="stable")]
    return order


def _deal_in_turn(order: Indices, share: float) -> NDArray[np.intp]:
    turns = np.arange(0.5, len(order)) * share
    turns -= np.floor(turns)
    turns /= share
    folds = np.empty(len(order), np.intp)
    folds[order] = turns
    return folds


def find_units(dataset: Dataset, schema: Schema, times: Doubles | None = None) -> Units:
    if dataset.group is not None:
        return Units("whole groups", renumber(dataset.rows.collect(dataset.group)))
    if dataset.rows.total < TINY:
        counts = dataset.rows.communicator.sum(count_nonzero(dataset.table))
        # Numbered by their values, so that neither order nor repeats in place of weights matter.
        texts = hash_texts(dataset, schema, ("text", "id"))
        return Units("random rows", renumber(hash_columns(dataset, np.flatnonzero(counts), texts)))
    if times is not None:  # No later row shares an event with a training row.
        instants = renumber(dataset.rows.collect(times))
        if TINY <= instants.max() + 1 < len(instants) <= ROWS_PER_EVENT * (instants.max() + 1):
            return Units("whole instants", instants)
    originals = find_originals(dataset, schema)
    if originals is not None and len(np.unique(originals)) >= TINY // 2:
        return Units("random rows with their copies", renumber(originals), are_copies=True)
    return Units("random rows")
