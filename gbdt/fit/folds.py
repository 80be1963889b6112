"""Set training rows aside for validation, as masks over one data set."""

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset
from gbdt.fit.units import Units
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.table.table import renumber

LATER_SLACK = 0.04  # A shift between periods can favour an unfinished model by luck.
GROUPS_PER_HELD_GROUP = 3  # At the least, with a time column.


class Folds:
    """Fold ``k`` validates on the rows where ``of_row`` is ``k``.

    It trains on those where ``trains[k]`` is set, which by default are all the others.
    """

    def __init__(
        self,
        dataset: Dataset,
        of_row: Indices,
        n_folds: int,
        name: str,
        trains: list[NDArray[np.bool_]] | None = None,
        slack: float = 0.0,
    ) -> None:
        held = np.flatnonzero((of_row >= 0) & (of_row < n_folds))
        self.dataset, self.n_folds, self.held = dataset, n_folds, held
        self.trains = trains or [of_row != fold for fold in range(n_folds)]
        self.validation = dataset.take(held, with_table=False)
        share = self.validation.rows.total / dataset.rows.total
        self.description = (
            f"{n_folds} folds of {name}" if n_folds > 1 else f"{share:.0%} held out, as {name}"
        )
        self.slack = slack
        self.places = [np.flatnonzero(of_row[held] == fold) for fold in range(n_folds)]
        self.tests = [held[places] for places in self.places]
        self._order = np.empty_like(held)
        self._order[np.concatenate(self.places)] = np.arange(len(held))

    def training_weight(self, fold: int) -> Doubles:
        weight = 1.0 if self.dataset.weight is None else self.dataset.weight
        return np.where(self.trains[fold], weight, 0.0)

    def out_of_fold(self, raws: list[Doubles]) -> Doubles:
        """The `validation` rows' predictions, from each fold model's of its `tests`."""
        return raws[0] if self.n_folds == 1 else np.hstack(raws).take(self._order, axis=1)


def hold_out(
    dataset: Dataset, units: Units, n_folds: int, share: float, seed: int, has_classes: bool
) -> Folds:
    """Return folds that each validate on that share of the units, and never on the same one."""
    for keeps_classes in (has_classes, False):  # Few units may each be alone in their class.
        dealt = units.deal(dataset, share, seed, keeps_classes)
        if all(0 < np.count_nonzero(dealt == fold) < len(dealt) for fold in range(n_folds)):
            return Folds(dataset, dataset.rows.own(dealt), n_folds, units.name, slack=units.slack())
    what = "samples" if dataset.group is None else "groups"
    raise ValueError(
        f"There are too few {what} ({units.count(dataset)}) to hold some out for validation. "
        "Pass an eval_set, or set early_stopping=False."
    )


def hold_out_latest(dataset: Dataset, times: Doubles, n_folds: int, share: float) -> Folds:
    """Return folds that each validate on one of the last periods, with that share of the rows."""
    times = dataset.rows.collect(times)
    ascending = np.sort(times)
    ranks = len(ascending) * (1 - share * np.arange(n_folds, 0, -1))
    # Rows of one time stay together, and the earliest are always trained on.
    second = ascending.searchsorted(ascending[0], "right")
    if second == len(ascending):
        raise ValueError("All rows have the same time, so none is later. Remove time_column.")
    starts = np.unique(
        ascending[np.clip(ranks.round().astype(np.intp), second, len(ascending) - 1)]
    )
    of_row: Indices = starts.searchsorted(times, "right") - 1
    trains, name = [of_row < fold for fold in range(len(starts))], "later rows"
    if dataset.group is not None:
        groups, name = renumber(dataset.rows.collect(dataset.group)), "later rows of other groups"
        of_row, trains = _part_groups(of_row, len(starts), groups)
    own = dataset.rows.own
    return Folds(dataset, own(of_row), len(trains), name, [*map(own, trains)], LATER_SLACK)


def _part_groups(
    period: Indices, n_periods: int, group: Indices
) -> tuple[Indices, list[NDArray[np.bool_]]]:
    """Deal the groups to the folds, and return each row's fold and each fold's training rows.

    A fold validates on its groups from its period on, and trains on the other groups before it.
    """
    last = np.full(group.max() + 1, -1)
    np.maximum.at(last, group, period)
    # The groups that last longest go first, to the latest fold. Each fold leaves most to train on.
    turn = np.argsort(np.argsort(-last, kind="stable")) % max(n_periods, GROUPS_PER_HELD_GROUP)
    of_row, trains = np.full(len(group), -1), list[NDArray[np.bool_]]()
    for first in range(n_periods):
        is_held = ((turn == n_periods - 1 - first) & (last >= first))[group]
        is_trained_on = (period < first) & ~is_held
        if is_held.any() and is_trained_on.any():
            of_row[is_held & (period >= first)] = len(trains)
            trains.append(is_trained_on)
    if not trains:
        raise ValueError(
            "There are too few groups to train on earlier rows of some, and validate on later rows "
            "of others. Remove group or time_column."
        )
    return of_row, trains
