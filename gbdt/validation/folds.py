"""Set training rows aside for validation, as masks over one data set."""

import numpy as np

from gbdt.data.dataset import Dataset
from gbdt.data.table import Doubles, Indices
from gbdt.validation.units import Units

LATER_SLACK = 0.01  # A shift between periods can favour an unfinished model by luck.


class Folds:
    """Fold ``k`` validates on the rows where ``of_row`` is ``k``, and trains on all others.

    If ``past_only``, a fold trains only on rows with a lower number: those that came before.
    """

    def __init__(
        self,
        dataset: Dataset,
        of_row: Indices,
        n_folds: int,
        name: str,
        past_only: bool = False,
        slack: float = 0.0,
    ) -> None:
        held = np.flatnonzero((of_row >= 0) & (of_row < n_folds))
        self.dataset, self.n_folds, self.held = dataset, n_folds, held
        self.of_row = of_row.clip(-1, n_folds).astype(np.min_scalar_type(-n_folds - 1))
        self.validation, self.past_only = dataset.take(held, with_table=False), past_only
        share = self.validation.rows.total / dataset.rows.total
        self.description = (
            f"{n_folds} folds of {name}" if n_folds > 1 else f"{share:.0%} held out, as {name}"
        )
        self.slack = slack
        self.places = [np.flatnonzero(of_row[held] == fold) for fold in range(n_folds)]
        self._rows = [held[places] for places in self.places]

    def training_weight(self, fold: int) -> Doubles:
        weight = 1.0 if self.dataset.weight is None else self.dataset.weight
        is_trained_on = self.of_row < fold if self.past_only else self.of_row != fold
        return np.where(is_trained_on, weight, 0.0)

    def out_of_fold(self, raws: list[Doubles]) -> Doubles:
        """The `validation` rows' predictions, each by the model that did not train on it."""
        if self.n_folds == 1:
            return raws[0].take(self.held, axis=1)
        pooled = np.empty((len(raws[0]), len(self.held)))
        for raw, places, rows in zip(raws, self.places, self._rows, strict=True):
            pooled[:, places] = raw.take(rows, axis=1)
        return pooled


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
    ascending = np.sort(dataset.rows.collect(times))
    ranks = len(ascending) * (1 - share * np.arange(n_folds, 0, -1))
    # Rows of one time stay together, and the earliest are always trained on.
    second = ascending.searchsorted(ascending[0], "right")
    if second == len(ascending):
        raise ValueError("All rows have the same time, so none is later. Remove time_column.")
    starts = np.unique(
        ascending[np.clip(ranks.round().astype(np.intp), second, len(ascending) - 1)]
    )
    of_row = starts.searchsorted(times, "right") - 1
    return Folds(dataset, of_row, len(starts), "later rows", past_only=True, slack=LATER_SLACK)
