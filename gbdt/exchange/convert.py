"""Turn another library's fitted ensemble into a `Model`, and check that it predicts the same."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gbdt.exchange.foreign import Foreign, open_training_table, refusal
from gbdt.exchange.from_catboost import read_catboost
from gbdt.exchange.from_lightgbm import read_lightgbm
from gbdt.exchange.from_sklearn import read_sklearn
from gbdt.exchange.from_xgboost import read_xgboost
from gbdt.model.model import Model
from gbdt.model.peer_files import load_peer
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.extras import require
from gbdt.schema.schema import Schema
from gbdt.table.frames import is_a
from gbdt.table.levels import canonical, object_array

_PROBE_ROWS = 256
_SKLEARN_CLASSES = [
    family + task
    for family in ("GradientBoosting", "HistGradientBoosting", "RandomForest", "ExtraTrees")
    for task in ("Classifier", "Regressor")
]
_READERS = {
    "lightgbm": (["Booster", "LGBMModel"], read_lightgbm),
    "xgboost": (["Booster", "XGBModel"], read_xgboost),
    "catboost": (["CatBoost"], read_catboost),
    "sklearn.ensemble": (_SKLEARN_CLASSES, read_sklearn),
}


def convert(other: Any, X: Any = None) -> Model:
    """Return a fitted LightGBM, XGBoost, CatBoost or scikit-learn tree ensemble as a `Model`.

    ``other`` may also be the path of a file from the ``save_model`` of the first three, which
    that library then reads.

    Every row reaches the same leaves as in ``other``. What cannot be carried over faithfully
    raises a ``ValueError`` that names it.

    ``X`` is the training table. It supplies what some models do not record: column names with
    spaces or several parts, which levels belong to which column, and CatBoost's levels. An error
    says when it is needed.
    """
    if isinstance(other, str | os.PathLike):
        other = load_peer(Path(other))
    foreign = _read(other, X)
    trees, baseline = foreign.read_trees()

    def build(schema: Schema) -> Model:
        return Model(
            schema=schema,
            trees=trees,
            baseline=baseline,
            link=foreign.link,
            trees_per_round=max(1, len(trees) // max(1, foreign.n_rounds)),
            n_averaged_rounds=min(foreign.n_rounds, len(trees)) * foreign.is_forest,
            classes=None if foreign.classes is None else np.array(foreign.classes),
            parameters={"ensemble": "forest"} if foreign.is_forest else {},
            history={},
            metadata={"converted_from": f"{_library(type(other))}.{type(other).__name__}"},
        )

    codes = {j: object_array(list(found)) for j, found in foreign.levels.items()}
    _check_agreement(build(Schema(foreign.n_columns, None, codes)), foreign)
    levels = {
        j: object_array(list(map(canonical, found.values()))) for j, found in foreign.levels.items()
    }
    kinds = dict.fromkeys(foreign.ignored, "ignore")
    return build(Schema(foreign.n_columns, _names(foreign, X), levels, kinds, foreign.takes_sparse))


def _read(other: Any, X: Any) -> Foreign:
    read = _reader(other)
    if read is read_catboost:
        return read(other, X)
    treelite = require("treelite", "gbdt.convert")
    try:
        return read(other, X)
    except treelite.TreeliteError as error:
        raise ValueError(f"Cannot convert this model: treelite cannot read it. {error}") from error


def _library(definition: Any) -> str:
    return str(definition.__module__).partition(".")[0]


def _reader(other: Any) -> Callable[[Any, Any], Foreign]:
    for module, (classes, read) in _READERS.items():
        if is_a(other, module, *classes):
            for method in ("predict", "predict_proba"):
                own = getattr(type(other), method, None)
                if own is not None and _library(own) != module.partition(".")[0]:
                    raise refusal(f"its own {method} method", "only the trees would carry over.")
            return read
    raise TypeError(
        f"Cannot convert a {type(other).__name__}. Pass a fitted LightGBM or XGBoost estimator or "
        "Booster, a CatBoost model, the path of a file that one of these saved, or scikit-learn's "
        "gradient boosting, random forest or extra trees. From a pipeline or a search, take out "
        "the final estimator."
    )


def _names(foreign: Foreign, X: Any) -> tuple[str, ...] | None:
    names = None if foreign.names is None else tuple(map(str, foreign.names))
    if X is None:
        return names
    return open_training_table(X, foreign.n_columns, names).names or names


def _check_agreement(model: Model, foreign: Foreign) -> None:
    """Catch a setting or a release that changes predictions in a way unknown to the readers."""
    rows = _probe_rows(model, foreign.takes_nan)
    ours = model.predict_raw(rows).reshape(len(rows), -1)
    theirs = np.reshape(foreign.predict_raw(rows), (len(rows), -1))
    # XGBoost adds in float32, so each tree may cost a rounding error the size of the sum.
    size = max(np.abs(ours).max(), np.abs(model.trees.nodes["value"]).max(initial=0))
    rounding = np.finfo(theirs.dtype).eps * (len(model.trees) + 8) + 1e-9
    if ours.shape != theirs.shape or not (np.abs(ours - theirs) <= rounding * size).all():
        raise ValueError(
            "Cannot convert this model: its trees do not add up to its own predictions. It uses "
            "a setting, or comes from a release, that gbdt does not know."
        )


def _probe_rows(model: Model, with_nan: bool) -> Doubles:
    """Rows of codes, and of numbers on either side of the model's thresholds."""
    rng, nodes = np.random.default_rng(0), model.trees.nodes
    n_rows = max(8, min(_PROBE_ROWS, 2**22 // model.schema.n_columns))
    rows = np.zeros((n_rows, model.schema.n_columns))
    for column in np.unique(nodes["column"][nodes["column"] >= 0]).tolist():
        cuts = np.clip(nodes["threshold"][nodes["column"] == column], -1e38, 1e38)
        values = model.schema.levels.get(column, np.append(cuts, np.nextafter(cuts, np.inf)))
        rows[:, column] = rng.choice(values, n_rows)
    if with_nan:
        rows[rng.random(rows.shape) < 0.1] = np.nan
    return rows
