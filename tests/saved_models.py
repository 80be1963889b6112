"""A small model of each kind as format version 1 wrote it. Never write these files again."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "version_1"
PATHS = sorted(FOLDER.glob("*.json"))


def make_table(n_rows):
    row = np.arange(n_rows)
    return {
        "size": np.where(row % 7 == 3, np.nan, row * 37 % 101 / 25 - 2),
        "city": np.array(["Lima", "Oslo", "京都"])[row % 3],
        "day": np.datetime64("2020-01-01") + (row * 29 % 97).astype("m8[D]"),
    }


def results(model):
    table = make_table(6)
    X = table if model.schema.names else table["size"][:, None]
    offset = np.arange(6.0) if model.needs_offset else None
    found = {"predict_raw": model.predict_raw(X, offset=offset)}
    if model.classes is None:
        found["predict"] = model.predict(X, offset=offset)
    else:
        found |= {"labels": model.predict(X), "predict_proba": model.predict_proba(X)}
    if model.margins:
        found["predict_interval"] = model.predict_interval(X, 0.8)
    return {name: values.tolist() for name, values in found.items()}
