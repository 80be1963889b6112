"""Turn ``cv`` into the training and test rows of each fold."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from gbdt.dataset.dataset import Dataset
from gbdt.fit.folds import hold_out_latest
from gbdt.fit.units import Units
from gbdt.runtime.arrays import Doubles, Indices

Split: TypeAlias = tuple[Indices, Indices]  # Training rows and test rows, both ascending.


def deal_splits(
    dataset: Dataset, units: Units, n_folds: int, seed: int, has_classes: bool
) -> list[Split]:
    """Test every row once, along with the rest of its unit."""
    if (n_units := units.count(dataset)) < n_folds:
        raise ValueError(
            f"cv={n_folds} needs as many sets of rows, but there are {n_units} ({units.name}). "
            "Lower cv, or pass a splitter."
        )
    of_row = units.deal(dataset, 1 / n_folds, seed, has_classes, spares_lone=False)
    return [(np.flatnonzero(of_row != k), np.flatnonzero(of_row == k)) for k in range(n_folds)]


def time_splits(dataset: Dataset, times: Doubles, n_folds: int) -> list[Split]:
    """Cut time into a period more than there are folds. Test each on all that came before it."""
    folds = hold_out_latest(dataset, times, n_folds, 1 / (n_folds + 1))
    if folds.n_folds < n_folds:
        raise ValueError(
            f"Rows of one time or group stay together, which leaves {folds.n_folds} period(s) to "
            f"test on and not cv={n_folds}. Lower cv, or pass a splitter."
        )
    return list(zip(map(np.flatnonzero, folds.trains), folds.tests, strict=True))


def read_splits(cv: Any, X: Any, dataset: Dataset, has_classes: bool) -> list[Split]:
    """``cv`` is a scikit-learn splitter, or holds pairs of row positions."""
    pairs = cv
    if hasattr(cv, "split") and not isinstance(cv, str | bytes):
        y = dataset.y[0] if len(dataset.y) == 1 else dataset.y.T
        X = X if hasattr(X, "shape") else np.zeros((dataset.n_rows, 1))
        pairs = cv.split(X, y.astype(np.intp) if has_classes else y, dataset.group)
    if not isinstance(pairs, Iterable) or isinstance(pairs, str | bytes):
        raise TypeError(
            "cv must be a whole number from 2 up, a scikit-learn splitter, or pairs of training "
            f"and test rows, but it is {cv!r}."
        )
    splits = [_read_split(pair, dataset.n_rows, f"Fold {k} of cv") for k, pair in enumerate(pairs)]
    if not splits:
        raise ValueError("cv holds no folds. If it is a generator that was used, make it a list.")
    return splits


def _read_split(pair: Any, n_rows: int, name: str) -> Split:
    sides = list(map(np.asarray, pair)) if isinstance(pair, Iterable) else []
    if len(sides) != 2 or any(side.ndim != 1 for side in sides):
        raise TypeError(f"{name} must be a pair: the positions of training rows and of test rows.")
    training, test = (_read_rows(side, n_rows, name) for side in sides)
    counts = np.bincount(np.append(training, test))
    if counts.max() > 1:
        raise ValueError(
            f"{name} lists row {counts.argmax()} more than once. A row is either trained on or "
            "tested; to repeat one, use sample_weight."
        )
    return training, test


def _read_rows(side: Any, n_rows: int, name: str) -> Indices:
    rows = np.flatnonzero(side) if side.dtype == bool and len(side) == n_rows else side
    if not len(rows):
        raise ValueError(f"{name} needs both training rows and test rows, but lacks one kind.")
    if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_rows:
        raise ValueError(
            f"{name} must hold positions from 0 to {n_rows - 1:,}, or masks of all rows. "
            "The labels of a frame's index will not do."
        )
    return np.sort(rows.astype(np.intp))
