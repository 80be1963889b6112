"""Small models of other libraries, tables to fit them on, and rows that probe their splits."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb

rng = np.random.default_rng(0)
FULL = rng.normal(size=(400, 4)).round(2)
X = np.where(rng.random(FULL.shape) < [0.1, 0.1, 0, 0], np.nan, FULL)
Y = FULL[:, 0] + FULL[:, 1] * FULL[:, 2] + rng.normal(size=400)
TARGETS = {
    "real": Y,
    "positive": np.exp(Y / 2),
    "pair": np.c_[Y, FULL[:, 3]],
    "two": (Y > 0.3).astype(int),
    "three": np.digitize(Y, [-1, 0.5]),
    "yes_no": np.where(Y > 0.3, "yes", "no"),
    "words": np.array(["low", "mid", "high"])[np.digitize(Y, [-1, 0.5])],
}
FRAME = pd.DataFrame(
    {
        "size": X[:, 0],
        "city": pd.Categorical(rng.choice([*"zéab", None], 400), [*"zéqba"]),
        "shop": pd.Categorical(rng.choice([70, 5, 9, 1], 400)),
    }
)
FRAME_Y = Y + 3 * FRAME["city"].isin(["é", "b", np.nan]) + 2 * (FRAME["shop"] == 9)


def light(kind="Regressor", **settings):
    return getattr(lgb, f"LGBM{kind}")(**{"n_estimators": 6, "n_jobs": 1, "verbose": -1} | settings)


def extreme(kind="Regressor", **settings):
    return getattr(xgb, f"XGB{kind}")(**{"n_estimators": 6, "n_jobs": 1} | settings)


def edge_rows(model, with_nan):
    """Rows on and beside the thresholds, in both precisions."""
    rng, nodes, columns = np.random.default_rng(1), model.trees.nodes, []
    for column in range(model.schema.n_columns):
        cuts = nodes["threshold"][nodes["column"] == column]
        cuts = np.append(cuts[np.abs(cuts) < 1e30], [0, 1e-35, -1e-35])
        near = [
            np.nextafter(values, values + values.dtype.type(step))
            for values in (cuts, cuts.astype(np.float32))
            for step in (-1, 0, 1)
        ]
        columns.append(rng.choice(np.concatenate(near), 1500))
    rows = np.column_stack(columns)
    return np.where(with_nan & (rng.random(rows.shape) < 0.1), np.nan, rows)
