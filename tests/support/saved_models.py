"""A small model of each kind, as each released format wrote it. Never write these files again."""

import json
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "version_1"
PATHS = sorted(FOLDER.glob("*.json"))
FOLDER_2, FOLDER_3 = FOLDER.with_name("version_2"), FOLDER.with_name("version_3")


def make_table(n_rows):
    row = np.arange(n_rows)
    return {
        "size": np.where(row % 7 == 3, np.nan, row * 37 % 101 / 25 - 2),
        "city": np.array(["Lima", "Oslo", "京都"])[row % 3],
        "day": np.datetime64("2020-01-01") + (row * 29 % 97).astype("m8[D]"),
    }


def table_for(model, n_rows):
    """Rows for a model of version 1. Those of later versions are recorded beside their results."""
    table = make_table(n_rows)
    return table if model.schema.names else table["size"][:, None]


def results(model, X):
    encoded = model.encode(X)
    offset = np.arange(float(len(encoded))) if model.needs_offset else None
    found = {"encode": encoded, "predict_raw": model.predict_raw(X, offset=offset)}
    stages = model.staged_predict if model.classes is None else model.staged_predict_proba
    found["first_stage"] = next(stages(X, offset=offset))[:2]
    found["shap_values"] = model.shap_values(X)[:2]
    found["importances"] = model.feature_importances()
    if model.classes is None:
        found["predict"] = model.predict(X, offset=offset)
    else:
        found |= {"labels": model.predict(X), "predict_proba": model.predict_proba(X)}
    if model.margins:
        found["predict_interval"] = model.predict_interval(X, 0.8)
    if model.survival:
        found["predict_survival"] = model.predict_survival(X, [0.5, 2, 8])
    return json.loads(json.dumps({k: each.tolist() for k, each in found.items()}, default=str))
