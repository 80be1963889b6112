"""Each library with its default settings on a raw frame, text columns declared as categories."""

from collections.abc import Callable
from functools import cache
from typing import Any

import pandas as pd

from contenders import train_gbdt, with_categories
from protocol import Contender, Fitted, Settings, Split
from real import text_columns


def fit_catboost(split: Split, settings: Settings) -> Fitted:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostClassifier if split.n_classes else CatBoostRegressor
    text = text_columns(split.X)
    model = kind(thread_count=settings.threads, verbose=False, allow_writing_files=False)

    def prepare(X: pd.DataFrame) -> pd.DataFrame:
        return X.astype(dict.fromkeys(text, "string")).fillna(dict.fromkeys(text, "(missing)"))

    model.fit(prepare(split.X), split.y, cat_features=text)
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
CATBOOST = Contender("catboost", "catboost", fit_catboost)
CHIMERABOOST = Contender("chimeraboost", "chimeraboost", fit_chimeraboost)
LIGHTGBM = Contender("lightgbm", "lightgbm", fit_lightgbm)
PEERS = (CATBOOST, CHIMERABOOST, LIGHTGBM, Contender("xgboost", "xgboost", fit_xgboost))
