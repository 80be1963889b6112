"""Five-fold cross-validation beside `lightgbm.cv`, on the same folds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from contenders import gbdt_parameters
from generated import continuous
from protocol import Case, Contender, Fitted, Sample, Settings, Split, time_fit

N_FOLDS = 5


def make_folds(split: Split) -> list[tuple[np.ndarray, np.ndarray]]:
    fold = np.arange(len(split.y)) % N_FOLDS
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(N_FOLDS)]


def fit_ours(split: Split, settings: Settings, **extra: Any) -> Fitted:
    import gbdt

    result = gbdt.cross_validate(
        split.X,
        split.y,
        cv=make_folds(split),
        loss="log_loss",
        n_jobs=settings.threads,
        verbose=False,
        **{**gbdt_parameters(settings), **extra, **settings.overrides},
    )
    return Fitted(lambda _: result.predictions)


def fit_theirs(split: Split, settings: Settings, **extra: Any) -> Fitted:
    """It scores the folds, but leaves the predictions to the user. Those are made off the clock."""
    import lightgbm

    parameters = {
        "objective": "binary",
        "learning_rate": settings.rate,
        "num_leaves": settings.leaves,
        "min_data_in_leaf": settings.min_rows,
        "lambda_l2": settings.l2,
        "num_threads": settings.threads,
        "verbosity": -1,
        **extra,
    }
    data, folds = lightgbm.Dataset(split.X, split.y), make_folds(split)
    result = lightgbm.cv(parameters, data, settings.trees, folds, return_cvbooster=True)

    def predict(X: np.ndarray) -> np.ndarray:
        predictions = np.empty(len(X))
        for booster, (_, test) in zip(result["cvbooster"].boosters, folds, strict=True):
            predictions[test] = booster.predict(X[test])
        return predictions

    return Fitted(predict)


def measure(contender: Contender, split: Split, settings: Settings) -> Sample:
    """The loss is that of the out-of-fold predictions."""
    return time_fit(contender, replace(split, X_test=split.X, y_test=split.y), settings)


def cases() -> Iterator[Case]:
    ours = tuple(
        Contender(f"gbdt {search}", "gbdt", partial(fit_ours, split_search=search))
        for search in ("exact", "histogram")
    )
    peers = tuple(
        Contender(
            f"lightgbm {way}-wise", "lightgbm", partial(fit_theirs, **{f"force_{way}_wise": True})
        )
        for way in ("col", "row")
    )
    for name, n_rows in [("20k", 20_000), ("100k", 100_000)]:
        yield Case(f"cv/{name}", partial(continuous, n_rows), ours, peers, measure=measure)
