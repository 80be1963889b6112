"""Each library under equal conditions, through its quickest interface.

Libraries are imported on first use, so that any of them may be absent.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from protocol import Contender, Fitted, Settings, Split
from real import text_columns

MIN_HESSIAN = 1e-3  # LightGBM's and scikit-learn's default; low enough that row counts decide.


def train_gbdt(split: Split, settings: Settings, train: Any = None, **parameters: Any) -> Fitted:
    import gbdt

    parameters |= {
        "loss": "log_loss" if split.n_classes else "squared_error",
        "n_jobs": settings.threads,
        "verbose": False,
    }
    if split.categorical:
        parameters["categorical_features"] = list(split.categorical)
    model = (train or gbdt.train)(split.X, split.y, **{**parameters, **settings.overrides})
    return Fitted(model.predict_proba if split.n_classes else model.predict, model.timings, model)


def gbdt_parameters(settings: Settings) -> dict[str, Any]:
    return {
        "n_estimators": settings.trees,
        "learning_rate": settings.rate,
        "max_leaf_nodes": settings.leaves,
        "max_depth": settings.depth,
        "min_samples_leaf": settings.min_rows,
        "min_child_weight": MIN_HESSIAN,
        "l2_regularization": settings.l2,
        "subsample": 1.0,
        "max_features": 1.0,
        "early_stopping": False,
    }


def fit_gbdt(split: Split, settings: Settings, **extra: Any) -> Fitted:
    return train_gbdt(split, settings, **gbdt_parameters(settings), **extra)


def fit_lightgbm(
    split: Split, settings: Settings, query_sizes: list[int] | None = None, **extra: Any
) -> Fitted:
    import lightgbm

    parameters = {
        "objective": split.by_task("regression", "binary", "multiclass"),
        "num_class": split.by_task(1, 1, split.n_classes),
        "learning_rate": settings.rate,
        "num_leaves": settings.leaves,
        "max_depth": settings.depth or -1,
        "min_data_in_leaf": settings.min_rows,
        "lambda_l2": settings.l2,
        "num_threads": settings.threads,
        "metric": "None",
        "verbosity": -1,
        **extra,
    }
    X = with_categories(split.X)
    categorical = list(split.categorical) or "auto"
    data = lightgbm.Dataset(X, split.y, group=query_sizes, categorical_feature=categorical)
    # Otherwise `train` ends by writing the model to text and parsing it again.
    model = lightgbm.train(parameters, data, settings.trees, keep_training_booster=True)
    return Fitted(lambda rows: model.predict(with_categories(rows, like=X)))


def with_categories(X: Any, like: Any = None) -> Any:
    """Declare a frame's text columns as categories, with the levels of `like` if given."""
    if not isinstance(X, pd.DataFrame):
        return X
    X = X.copy(deep=False)
    for name in text_columns(X):
        X[name] = X[name].astype("category")
        if like is not None:
            X[name] = X[name].cat.set_categories(like[name].cat.categories)
    return X


def xgboost_parameters(split: Split, settings: Settings) -> dict[str, Any]:
    """XGBoost's names, which hessboost shares.

    Neither counts rows, so a leaf needs the hessian that `min_rows` rows have in the first round.
    """
    row_hessian = 1.0
    if split.n_classes:
        share = np.bincount(split.y) / len(split.y)
        # Their softmax doubles the hessian.
        row_hessian = float(np.mean(share * (1 - share))) * split.by_task(1, 1, 2)
    return {
        "objective": split.by_task("reg:squarederror", "binary:logistic", "multi:softprob"),
        **split.by_task({}, {}, {"num_class": split.n_classes}),
        "eta": settings.rate,
        "max_depth": settings.depth or 0,
        "min_child_weight": settings.min_rows * row_hessian,
        "lambda": settings.l2,
        "nthread": settings.threads,
    }


def leaf_wise(settings: Settings) -> dict[str, Any]:
    return {"tree_method": "hist", "grow_policy": "lossguide", "max_leaves": settings.leaves}


def fit_xgboost_hist(split: Split, settings: Settings) -> Fitted:
    import xgboost

    data = xgboost.QuantileDMatrix(split.X, split.y, nthread=settings.threads)
    parameters = xgboost_parameters(split, settings) | leaf_wise(settings)
    return Fitted(xgboost.train(parameters, data, settings.trees).inplace_predict)


def fit_xgboost_exact(split: Split, settings: Settings) -> Fitted:
    """Grows level by level only, so it needs `settings.depth`."""
    import xgboost

    data = xgboost.DMatrix(split.X, split.y, nthread=settings.threads)
    parameters = xgboost_parameters(split, settings) | {"tree_method": "exact"}
    return Fitted(xgboost.train(parameters, data, settings.trees).inplace_predict)


def fit_hessboost(split: Split, settings: Settings, **extra: Any) -> Fitted:
    import hessboost

    data = hessboost.DMatrix(split.X, split.y, copy=False)
    parameters = xgboost_parameters(split, settings) | leaf_wise(settings) | extra
    return Fitted(hessboost.train(parameters, data, settings.trees, verbose_eval=False).predict)


def fit_bonsai(split: Split, settings: Settings) -> Fitted:
    import bonsai

    parameters = {
        "dispatch.objective_name": split.by_task("mse", "logloss", "softmax"),
        **split.by_task({}, {}, {"objective.n_classes": split.n_classes}),
        "dispatch.grower_name": "leafwise",
        "booster.n_iters": settings.trees,
        "booster.learning_rate": settings.rate,
        "tree.max_leaves": settings.leaves,
        "tree.max_depth": settings.depth or 255,  # Its own translation of "no limit".
        "tree.min_data_in_leaf": settings.min_rows,
        "tree.min_child_hess": MIN_HESSIAN,
        "tree.lambda_l2": settings.l2,
        "parallel.n_threads": settings.threads,
    }
    model = bonsai.train(parameters, split.X, split.y.astype(np.float32))
    return Fitted(model.predict_proba if split.n_classes > 2 else model.predict)


def fit_sklearn(split: Split, settings: Settings) -> Fitted:
    """Takes its thread count from OMP_NUM_THREADS, which `run.py` sets."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingClassifier if split.n_classes else HistGradientBoostingRegressor
    model = kind(
        max_iter=settings.trees,
        learning_rate=settings.rate,
        max_leaf_nodes=settings.leaves,
        max_depth=settings.depth,
        min_samples_leaf=settings.min_rows,
        l2_regularization=settings.l2,
        early_stopping=False,
        random_state=0,
    ).fit(split.X, split.y)
    return Fitted(model.predict_proba if split.n_classes else model.predict)


def fit_ydf(split: Split, settings: Settings) -> Fitted:
    """Exact splits on presorted columns, level by level, so it needs `settings.depth`."""
    import ydf

    def columns(X: np.ndarray) -> dict[str, np.ndarray]:
        return {f"x{j}": column for j, column in enumerate(X.T)}

    assert settings.depth is not None
    model = ydf.GradientBoostedTreesLearner(
        label="y",
        task=ydf.Task.CLASSIFICATION if split.n_classes else ydf.Task.REGRESSION,
        num_trees=settings.trees,
        shrinkage=settings.rate,
        max_depth=settings.depth + 1,  # It counts the root.
        min_examples=settings.min_rows,
        l2_regularization=settings.l2,
        use_hessian_gain=True,
        early_stopping="NONE",
        validation_ratio=0.0,
        num_threads=settings.threads,
    ).train({**columns(split.X), "y": split.y}, verbose=0)
    return Fitted(lambda rows: model.predict(columns(rows)))


def on_one_thread(contender: Contender) -> Contender:
    def fit(split: Split, settings: Settings) -> Fitted:
        return contender.fit(split, replace(settings, threads=1))

    return replace(contender, name=f"{contender.name} 1 thread", fit=fit)


def beside_busy_process(contender: Contender) -> Contender:
    return replace(contender, name=f"{contender.name} busy", beside_busy_process=True)


EXACT = Contender("gbdt exact", "gbdt", fit_gbdt)
HISTOGRAM = Contender("gbdt histogram", "gbdt", partial(fit_gbdt, split_search="histogram"))
HISTOGRAM_LOW = Contender(
    "gbdt histogram low",
    "gbdt",
    partial(fit_gbdt, split_search="histogram", gradient_precision="low"),
)

# Left alone, LightGBM spends time on trying both layouts, and may pick the slower.
LIGHTGBM = (
    Contender("lightgbm col-wise", "lightgbm", partial(fit_lightgbm, force_col_wise=True)),
    Contender("lightgbm row-wise", "lightgbm", partial(fit_lightgbm, force_row_wise=True)),
)
HISTOGRAM_PEERS = (
    *LIGHTGBM,
    Contender("lightgbm quantized", "lightgbm", partial(fit_lightgbm, use_quantized_grad=True)),
    Contender("xgboost hist", "xgboost", fit_xgboost_hist),
    Contender("scikit-learn", "sklearn", fit_sklearn),
    Contender("hessboost", "hessboost", fit_hessboost),
    Contender("hessboost quantized", "hessboost", partial(fit_hessboost, use_quantized_grad=True)),
    Contender("bonsai", "bonsai", fit_bonsai),
)
XGBOOST_EXACT = Contender("xgboost exact", "xgboost", fit_xgboost_exact)
YDF = Contender("ydf", "ydf", fit_ydf)
