"""Each library on a raw frame, with text as categories: untouched, or bagged as gbdt is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from contenders import train_gbdt, with_categories
from protocol import Contender, Fitted, Settings, Split
from real import text_columns

RATE, PATIENCE, MOST_ROUNDS = 0.05, 50, 10_000  # Of the peers that stop early.
Rows = tuple[Any, np.ndarray]


@dataclass(frozen=True)
class FoldedSplit(Split):
    n_folds: int = 1
    held_share: float = 0.1  # Of the rows, for each fold to stop on.


def with_our_folds(load: Callable[[], list[Split]]) -> list[Split]:
    """Ask gbdt how it would fold these rows, by a default fit that stops at once."""
    splits = load()
    chosen = train_gbdt(splits[0], Settings(), callbacks=[lambda _: True]).model.parameters
    folds = {"n_folds": chosen["n_folds"], "held_share": chosen["validation_fraction"]}
    return [FoldedSplit(**vars(split), **folds) for split in splits]


def fit_bagged(
    fit: Callable[..., Fitted], split: Split, settings: Settings, **extra: Any
) -> Fitted:
    """The mean of as many models as gbdt averages, each stopped early on its own fold."""
    if not isinstance(split, FoldedSplit):  # The warm-up.
        split = FoldedSplit(**vars(split))
    X, y = split.X, split.y
    order = np.random.default_rng(0).permutation(len(y))
    if split.n_classes:
        order = order[np.argsort(y[order], kind="stable")]
    fold, members = np.empty_like(order), []
    fold[order] = np.arange(len(y)) % round(1 / split.held_share)
    for held in (fold == k for k in range(split.n_folds)):
        part = replace(split, X=X[~held], y=y[~held])
        members.append(fit(part, settings, (X[held], y[held]), **extra))
    return Fitted(lambda rows: np.mean([each.predict(rows) for each in members], axis=0))


def fit_stopped_lightgbm(split: Split, settings: Settings, eval_set: Rows, **extra: Any) -> Fitted:
    import lightgbm

    parameters = {
        "objective": split.by_task("regression", "binary", "multiclass"),
        "num_class": split.by_task(1, 1, split.n_classes),
        "learning_rate": RATE,
        "early_stopping_round": PATIENCE,
        "num_threads": settings.threads,
        "verbosity": -1,
        **extra,
    }
    X = with_categories(split.X)
    data = lightgbm.Dataset(X, split.y)
    held = data.create_valid(with_categories(eval_set[0], like=X), eval_set[1])
    model = lightgbm.train(parameters, data, MOST_ROUNDS, [held], keep_training_booster=True)
    return Fitted(lambda rows: model.predict(with_categories(rows, like=X)))


def bagged_lightgbm(name: str, **extra: Any) -> Contender:
    return Contender(name, "lightgbm", partial(fit_bagged, fit_stopped_lightgbm, **extra))


def fit_catboost(split: Split, settings: Settings, eval_set: Rows | None = None) -> Fitted:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostClassifier if split.n_classes else CatBoostRegressor
    text = text_columns(split.X)
    model = kind(thread_count=settings.threads, verbose=False, allow_writing_files=False)

    def prepare(X: pd.DataFrame) -> pd.DataFrame:
        return X.astype(dict.fromkeys(text, "string")).fillna(dict.fromkeys(text, "(missing)"))

    stopping = {}
    if eval_set:
        model.set_params(iterations=MOST_ROUNDS, learning_rate=RATE, early_stopping_rounds=PATIENCE)
        stopping = {"eval_set": (prepare(eval_set[0]), eval_set[1])}
    model.fit(prepare(split.X), split.y, cat_features=text, **stopping)
    return _fitted(model, split, prepare)


def fit_chimeraboost(split: Split, settings: Settings) -> Fitted:
    from chimeraboost import ChimeraBoostClassifier, ChimeraBoostRegressor

    _compile_chimeraboost()
    kind = ChimeraBoostClassifier if split.n_classes else ChimeraBoostRegressor
    text = [split.X.columns.get_loc(name) for name in text_columns(split.X)]
    model = kind(thread_count=settings.threads, random_state=0)
    return _fitted(model.fit(split.X, split.y, cat_features=text or None), split, lambda X: X)


@cache
def _compile_chimeraboost() -> None:
    """Compile all its Numba kernels on the first call, which is the untimed warm-up."""
    import chimeraboost

    chimeraboost.warmup()


def fit_lightgbm(split: Split, settings: Settings, **extra: Any) -> Fitted:
    from lightgbm import LGBMClassifier, LGBMRegressor

    kind = LGBMClassifier if split.n_classes else LGBMRegressor
    return _fit_on_categories(kind(n_jobs=settings.threads, verbose=-1, **extra), split)


def fit_xgboost(split: Split, settings: Settings) -> Fitted:
    from xgboost import XGBClassifier, XGBRegressor

    kind = XGBClassifier if split.n_classes else XGBRegressor
    return _fit_on_categories(kind(n_jobs=settings.threads, enable_categorical=True), split)


def _fit_on_categories(model: Any, split: Split) -> Fitted:
    X = with_categories(split.X)
    return _fitted(model.fit(X, split.y), split, lambda rows: with_categories(rows, like=X))


def _fitted(model: Any, split: Split, prepare: Callable[[pd.DataFrame], Any]) -> Fitted:
    predict = model.predict_proba if split.n_classes else model.predict
    return Fitted(lambda rows: predict(prepare(rows)), model=model)


OURS = Contender("gbdt defaults", "gbdt", train_gbdt)
EFFORTS = tuple(
    Contender(f"gbdt effort {each}", "gbdt", partial(train_gbdt, effort=each)) for each in (0.2, 10)
)
BAGGED_CATBOOST = Contender("catboost bagged", "catboost", partial(fit_bagged, fit_catboost))
BAGGED_LIGHTGBM = bagged_lightgbm("lightgbm bagged")
CATBOOST = Contender("catboost", "catboost", fit_catboost)
CHIMERABOOST = Contender("chimeraboost", "chimeraboost", fit_chimeraboost)
LIGHTGBM = Contender("lightgbm", "lightgbm", fit_lightgbm)
PEERS = (CATBOOST, CHIMERABOOST, LIGHTGBM, Contender("xgboost", "xgboost", fit_xgboost))
