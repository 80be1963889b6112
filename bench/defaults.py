"""Each library with its default settings on a raw frame, text columns declared as categories."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from contenders import train_gbdt, with_categories
from protocol import Contender, Fitted, Settings, Split
from real import text_columns


def fit_catboost(split: Split, settings: Settings, eval_set: Any = None) -> Fitted:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostClassifier if split.n_classes else CatBoostRegressor
    text = text_columns(split.X)
    model = kind(thread_count=settings.threads, verbose=False, allow_writing_files=False)

    def prepare(X: pd.DataFrame) -> pd.DataFrame:
        return X.astype(dict.fromkeys(text, "string")).fillna(dict.fromkeys(text, "(missing)"))

    stopping = {}
    if eval_set:
        model.set_params(iterations=10_000, learning_rate=0.05)
        stopping = {"eval_set": (prepare(eval_set[0]), eval_set[1]), "early_stopping_rounds": 50}
    model.fit(prepare(split.X), split.y, cat_features=text, **stopping)
    return _fitted(model, split, prepare)


def fit_bagged_catboost(split: Split, settings: Settings) -> Fitted:
    """The mean of eight models, each stopped early on its own fold."""
    X, y = split.X, split.y
    order = np.random.default_rng(0).permutation(len(y))
    if split.n_classes:
        order = order[np.argsort(y[order], kind="stable")]
    fold, members = order.argsort() % 8, []
    for held in (fold == k for k in range(8)):
        part = replace(split, X=X[~held], y=y[~held])
        members.append(fit_catboost(part, settings, (X[held], y[held])))
    return Fitted(lambda rows: np.mean([each.predict(rows) for each in members], axis=0))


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
BAGGED_CATBOOST = Contender("catboost bagged", "catboost", fit_bagged_catboost)
CATBOOST = Contender("catboost", "catboost", fit_catboost)
CHIMERABOOST = Contender("chimeraboost", "chimeraboost", fit_chimeraboost)
LIGHTGBM = Contender("lightgbm", "lightgbm", fit_lightgbm)
PEERS = (CATBOOST, CHIMERABOOST, LIGHTGBM, Contender("xgboost", "xgboost", fit_xgboost))
