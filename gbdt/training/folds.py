"""Set training rows aside for validation. Classes are spread evenly, and queries stay whole."""

import numpy as np
from numpy.typing import NDArray

from gbdt.data.dataset import Dataset
from gbdt.data.table import Doubles
from gbdt.runtime.draws import uniform
from gbdt.training.problem import Problem


class Folds:
    """Row masks over one data set. Fold ``k`` holds out the rows where ``of_row`` is ``k``."""

    def __init__(self, dataset: Dataset, of_row: NDArray[np.intp], n_folds: int) -> None:
        held = np.flatnonzero((of_row >= 0) & (of_row < n_folds))
        self.dataset, self.of_row, self.n_folds, self.held = dataset, of_row, n_folds, held
        self.validation = dataset.take(held, with_table=False)
        self._places = [np.flatnonzero(of_row[held] == fold) for fold in range(n_folds)]
        self._rows = [held[places] for places in self._places]

    def training_weight(self, fold: int) -> Doubles:
        weight = self.dataset.weight
        return np.where(self.of_row == fold, 0.0, 1.0 if weight is None else weight)

    def out_of_fold(self, raws: list[Doubles]) -> Doubles:
        """The `validation` rows' predictions, each by the model that did not train on it."""
        pooled = np.empty((len(raws[0]), len(self.held)))
        for raw, places, rows in zip(raws, self._places, self._rows, strict=True):
            pooled[:, places] = raw.take(rows, axis=1)
        return pooled


def hold_out(problem: Problem, n_folds: int, share: float, seed: int) -> Folds:
    """Return folds that each validate on that share of the rows, and never on the same row."""
    dataset, rows, dealt = problem.dataset, problem.dataset.rows, deal_rows(problem, share, seed)
    if not all(0 < np.count_nonzero(dealt == fold) < len(dealt) for fold in range(n_folds)):
        raise ValueError(
            f"These {rows.total} samples are too few to hold some out for validation. "
            "Pass an eval_set, or set early_stopping=False."
        )
    return Folds(dataset, rows.own(dealt), n_folds)


def deal_rows(problem: Problem, share: float, seed: int) -> NDArray[np.intp]:
    """The fold of every row, wherever it is held. Each fold has about that share of them."""
    dataset, rows = problem.dataset, problem.dataset.rows
    if dataset.group is not None:
        query = rows.collect(np.diff(dataset.group, prepend=-1) > 0).cumsum() - 1
        by_row: NDArray[np.intp] = _deal(np.zeros(query[-1] + 1), share, seed)[query]
        return by_row
    if problem.classes is not None:
        return _deal(rows.collect(dataset.y[0]), share, seed)
    return _deal(np.zeros(rows.total), share, seed)


def _deal(strata: Doubles, share: float, seed: int) -> NDArray[np.intp]:
    """Deal each stratum's shuffled rows to folds of that share. A stratum of one row gets -1."""
    order = np.argsort(strata + uniform(seed % 2**63, len(strata)))
    fold = np.empty(len(strata), np.intp)
    fold[order] = (np.arange(len(strata)) + 0.5) * share % 1 / share
    sizes = np.bincount(strata.astype(np.intp))
    return np.where(sizes[strata.astype(np.intp)] > 1, fold, -1)
