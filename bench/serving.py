"""Prediction and explanation. Each library fits its own model once, off the clock."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import contenders
import raw
from generated import categories, continuous
from protocol import Case, Contender, Fitted, Sample, Settings, Split, settle
from real import read_tables, text_columns

BATCH_ROWS, SINGLE_ROWS, FRAME_ROWS = 100_000, 1_000, 100
Call = Callable[[Any], Any]


def numbers(n_rows: int = BATCH_ROWS, dtype: type = np.float32, missing: float = 0) -> list[Split]:
    """Train on 20,000 rows of `continuous`, and serve ``n_rows`` others."""
    (split,) = continuous(n_rows)
    X, X_test = split.X_test.astype(dtype), split.X.astype(dtype)
    rng = np.random.default_rng(0)
    for rows in (X, X_test):
        rows[rng.random(rows.shape) < missing] = np.nan
    return [Split(X, split.y_test, X_test, split.y, n_classes=2)]


def five_classes(n_rows: int = BATCH_ROWS) -> list[Split]:
    (split,) = numbers(n_rows)

    def labels(X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.digitize(X[:, 6] + X[:, 7] * X[:, 8] + y, [-0.7, 0.1, 0.9, 1.7])

    y, y_test = labels(split.X, split.y), labels(split.X_test, split.y_test)
    return [replace(split, y=y, y_test=y_test, n_classes=5)]


def coded_levels(n_rows: int = BATCH_ROWS) -> list[Split]:
    (split,) = categories(n_rows)
    return [replace(split, X=split.X_test, y=split.y_test, X_test=split.X, y_test=split.y)]


def text_levels() -> list[Split]:
    (split,) = coded_levels(SINGLE_ROWS)

    def frame(X: np.ndarray) -> pd.DataFrame:
        texts = {f"x{j}": [f"level {code:.0f}" for code in X[:, j]] for j in split.categorical}
        return pd.DataFrame(X).add_prefix("x").assign(**texts)

    return [replace(split, X=frame(split.X), X_test=frame(split.X_test), categorical=())]


def serve_gbdt(split: Split, settings: Settings, method: str = "predict_proba") -> Fitted:
    model = contenders.fit_gbdt(split, settings).predict.__self__  # type: ignore[attr-defined]
    return Fitted(getattr(model, method))


def serve_lightgbm(split: Split, settings: Settings, **options: Any) -> Fitted:
    import lightgbm

    parameters = {
        "objective": split.by_task("regression", "binary", "multiclass"),
        "num_class": split.by_task(1, 1, split.n_classes),
        "num_leaves": settings.leaves,
        "lambda_l2": settings.l2,
        "num_threads": settings.threads,
        "verbosity": -1,
    }
    X = contenders.with_categories(split.X)
    data = lightgbm.Dataset(X, split.y, categorical_feature=list(split.categorical) or "auto")
    model = lightgbm.train(parameters, data, settings.trees)
    predict = partial(model.predict, num_threads=settings.threads, **options)
    return Fitted(from_dicts(predict, X))


def serve_xgboost(split: Split, settings: Settings, module: str, **options: Any) -> Fitted:
    """XGBoost, or hessboost, which shares its interface."""
    library = __import__(module)
    X = contenders.with_categories(split.X)
    kinds = ["c" if j in split.categorical else "q" for j in range(X.shape[1])]
    matrix = partial(
        library.DMatrix, feature_types=kinds if split.categorical else None, enable_categorical=True
    )
    parameters = contenders.xgboost_parameters(split, settings) | contenders.leaf_wise(settings)
    parameters["min_child_weight"] /= 10  # Or its trees would stop short of 255 leaves.
    model = library.train(parameters, matrix(X, split.y), settings.trees, verbose_eval=False)
    if options:
        return Fitted(lambda rows: model.predict(matrix(rows), **options))
    if module == "hessboost" and len(split.y_test) == SINGLE_ROWS and isinstance(X, np.ndarray):
        return Fitted(lambda rows: model.predict_row(rows[0]))
    return Fitted(from_dicts(model.inplace_predict if module == "xgboost" else model.predict, X))


def serve_ydf(split: Split, settings: Settings) -> Fitted:
    """It grows level by level, so it gets the depth that allows as many leaves."""
    return contenders.fit_ydf(split, replace(settings, depth=settings.leaves.bit_length()))


def serve_catboost(split: Split, settings: Settings, converted: bool = False) -> Fitted:
    """CatBoost's symmetric trees of depth 6, served by itself or after `gbdt.convert`."""
    import catboost

    import gbdt

    other = catboost.CatBoostClassifier(
        iterations=settings.trees, thread_count=settings.threads, allow_writing_files=False
    )
    other.fit(split.X[:5000], split.y[:5000], verbose=False)  # The rows do not shape its trees.
    if not converted:
        return Fitted(partial(other.predict_proba, thread_count=settings.threads))
    model = gbdt.convert(other)
    model.n_jobs = settings.threads
    return Fitted(model.predict_proba)


def from_dicts(predict: Call, like: Any) -> Call:
    """Let a peer that was fitted on a frame take one row as a dict. It recodes levels itself."""
    if not isinstance(like, pd.DataFrame):
        return predict
    types = like.dtypes.to_dict()

    def column(name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return np.array([value], types[name])
        return pd.Categorical(
            [value if value in types[name].categories else None], dtype=types[name]
        )

    return lambda row: predict(pd.DataFrame({name: column(name, row[name]) for name in row}))


@dataclass(frozen=True)
class Served(Fitted):
    """A model, and the test rows as it is to be sent them."""

    requests: tuple[Any, ...] = ()


def in_frames(X: pd.DataFrame) -> tuple[pd.DataFrame, ...]:
    return tuple(X.iloc[start : start + FRAME_ROWS] for start in range(0, len(X), FRAME_ROWS))


def serve_default(split: Split, settings: Settings, container: str) -> Served:
    """A default model, which is sent raw rows."""
    import polars
    import pyarrow

    import gbdt

    estimator = gbdt.GBDTClassifier if split.n_classes else gbdt.GBDTRegressor
    model = estimator(n_jobs=settings.threads).fit(split.X, split.y).model_
    predict = model.predict_proba if split.n_classes else model.predict
    X_test = pd.DataFrame(split.X_test)
    if container == "json":
        rows = json.loads(X_test.to_json(orient="records", double_precision=15))
        return Served(predict, requests=tuple(rows))
    convert = {"pandas": pd.DataFrame, "polars": polars.from_pandas, "arrow": pyarrow.table}
    return Served(predict, requests=tuple(map(convert[container], in_frames(X_test))))


def serve_prepared(split: Split, settings: Settings, container: str) -> Served:
    """LightGBM's 100 trees, which are sent rows whose text is coded off the clock."""
    import lightgbm

    names = [f"x{j}" for j in range(split.X.shape[1])]  # It refuses some characters.
    X, X_test = (pd.DataFrame(rows).set_axis(names, axis=1) for rows in (split.X, split.X_test))
    X = contenders.with_categories(X)
    X_test = contenders.with_categories(X_test, like=X)
    estimator = lightgbm.LGBMClassifier if split.n_classes else lightgbm.LGBMRegressor
    booster = estimator(n_jobs=settings.threads, verbose=-1).fit(X, split.y).booster_
    if container != "json":
        predict = partial(booster.predict, num_threads=settings.threads)
        return Served(predict, requests=in_frames(X_test))
    codes = {name: X_test[name].cat.codes for name in text_columns(X_test)}
    rows = np.ascontiguousarray(X_test.assign(**codes).to_numpy(np.float64))
    return Served(partial(booster.predict, num_threads=1), requests=tuple(rows[:, None]))


class Timer:
    """A case's `measure`. It keeps the fitted models from one turn to the next."""

    def __init__(self, *, singly: bool = False, scored: bool = True) -> None:
        self.singly, self.scored = singly, scored
        self.models: dict[str, Fitted] = {}

    def __call__(self, contender: Contender, split: Split, settings: Settings) -> Sample:
        is_new = contender.name not in self.models
        if is_new:
            self.models[contender.name] = contender.fit(split, settings)
        fitted, X = self.models[contender.name], split.X_test
        if isinstance(fitted, Served):
            requests = list(fitted.requests)
        elif isinstance(X, pd.DataFrame):
            requests = X.to_dict("records")
        else:
            requests = list(X[:, None]) if self.singly else [X]
        predict = fitted.predict
        if is_new:
            predict(requests[0])
        settle()
        start = time.perf_counter()
        answers = [predict(request) for request in requests]
        seconds = time.perf_counter() - start
        return Sample(seconds, split.loss(np.concatenate(answers)) if self.scored else np.nan, {})


OURS = (Contender("gbdt serving", "gbdt", serve_gbdt),)
PEERS = (
    Contender("lightgbm serving", "lightgbm", serve_lightgbm),
    Contender("xgboost serving", "xgboost", partial(serve_xgboost, module="xgboost")),
    Contender("hessboost serving", "hessboost", partial(serve_xgboost, module="hessboost")),
)
WITH_YDF = (*PEERS, Contender("ydf serving", "ydf", serve_ydf))


def predictions() -> Iterator[Case]:
    variants: list[tuple[str, Callable[..., list[Split]], Settings]] = [
        ("", numbers, Settings()),
        ("-1000-trees", numbers, Settings(trees=1000)),
        ("-255-leaves", numbers, Settings(leaves=255)),
        ("-multiclass", five_classes, Settings()),
        ("-categories", coded_levels, Settings()),
        ("-nan", partial(numbers, missing=0.1), Settings()),
        ("-float64", partial(numbers, dtype=np.float64), Settings()),
    ]
    for suffix, load, settings in variants:
        peers = PEERS if load is coded_levels else WITH_YDF
        yield Case(f"serving/batch{suffix}", load, OURS, peers, settings, Timer())
        few = partial(load, SINGLE_ROWS)
        yield Case(f"serving/row{suffix}", few, OURS, PEERS, settings, Timer(singly=True))
    yield Case("serving/dict", text_levels, OURS, PEERS, measure=Timer(singly=True))


def first_rows(load: Callable[[], list[Split]], n_rows: int = SINGLE_ROWS) -> list[Split]:
    """The first split, with only so many test rows."""
    split = load()[0]
    return [replace(split, X_test=split.X_test.iloc[:n_rows], y_test=split.y_test[:n_rows])]


def default_models(raw_folder: Path | None) -> Iterator[Case]:
    """Single JSON rows, and frames of 100 rows, of the real tables and of those in the folder."""
    loads: dict[str, tuple[Callable[[], list[Split]], Path | None]]
    loads = {table.name: (table.as_frames, None) for table in read_tables("tables.csv")}
    for case in raw.cases(raw_folder) if raw_folder else ():
        loads[case.name] = case.load, raw_folder
    for container in ("json", "pandas", "polars", "arrow"):
        ours = Contender("gbdt defaults", "gbdt", partial(serve_default, container=container))
        peer = Contender(
            "lightgbm prepared", "lightgbm", partial(serve_prepared, container=container)
        )
        for name, (load, folder) in loads.items():
            title, few = f"served-{container}/{name}", partial(first_rows, load)
            yield Case(title, few, (ours,), (peer,), measure=Timer(), folder=folder)


def conversions() -> Iterator[Case]:
    ours = (Contender("gbdt converted", "gbdt", partial(serve_catboost, converted=True)),)
    peers = (Contender("catboost serving", "catboost", serve_catboost),)
    for suffix, settings in [("", Settings()), ("-1000-trees", Settings(trees=1000))]:
        yield Case(f"serving/catboost-batch{suffix}", numbers, ours, peers, settings, Timer())
        few, timer = partial(numbers, SINGLE_ROWS), Timer(singly=True)
        yield Case(f"serving/catboost-row{suffix}", few, ours, peers, settings, timer)


def list_nodes(split: Split, settings: Settings, converted: bool = False) -> Fitted:
    """One LightGBM model as a frame of nodes, by its own method or by `tree_table`."""
    import lightgbm

    import gbdt

    parameters = {"num_threads": settings.threads, "verbosity": -1}
    booster = lightgbm.train(
        parameters, lightgbm.Dataset(split.X[:5000], split.y[:5000]), settings.trees
    )
    if not converted:
        return Fitted(lambda _: booster.trees_to_dataframe())
    model = gbdt.convert(booster)
    return Fitted(lambda _: pd.DataFrame(model.tree_table()))


def tree_tables() -> Iterator[Case]:
    ours = (Contender("gbdt tree_table", "gbdt", partial(list_nodes, converted=True)),)
    peers = (Contender("lightgbm dataframe", "lightgbm", list_nodes),)
    for suffix, settings in [("", Settings()), ("-1000-trees", Settings(trees=1000))]:
        load, timer = partial(numbers, SINGLE_ROWS), Timer(scored=False)
        yield Case(f"serving/tree-table{suffix}", load, ours, peers, settings, timer)


def explanations() -> Iterator[Case]:
    for name, n_rows, method, option in [
        ("shap", 5_000, "shap_values", "pred_contribs"),
        ("interactions", 1_000, "shap_interaction_values", "pred_interactions"),
    ]:
        ours = (Contender(f"gbdt {name}", "gbdt", partial(serve_gbdt, method=method)),)
        peers = tuple(
            Contender(f"{peer} {name}", peer, partial(serve_xgboost, module=peer, **{option: True}))
            for peer in ("xgboost", "hessboost")
        )
        if name == "shap":
            lightgbm = partial(serve_lightgbm, pred_contrib=True)
            peers += (Contender("lightgbm shap", "lightgbm", lightgbm),)
        load = partial(numbers, n_rows)
        yield Case(f"serving/{name}", load, ours, peers, measure=Timer(scored=False))
