"""Read an additive model's terms as a person would, and add them up."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose


def cells_of(axis, model, X):
    """Each row's cell, from the user's own values where the axis is one of their columns."""
    encoded = model.encode(X)[:, axis.position]
    source, _, part = axis.name.rpartition(" (")
    values = pd.Series(encoded)
    if isinstance(X, pd.DataFrame) and axis.name in X:
        values = X[axis.name]
    elif part in ("weekday)", "month)"):
        values = X[source].dt.strftime("%a" if part == "weekday)" else "%b")
    elif axis.levels is not None:
        values = values.map(dict(enumerate(model.schema.encoded_levels[axis.position])))
    if axis.levels is not None:
        levels = list(axis.levels)
        return np.array([levels.index(x) if x in levels else len(levels) for x in values])
    above = (values.to_numpy()[:, None] > axis.edges).sum(axis=1)
    return np.where(values.isna(), len(axis.edges) + 1, above)


def by_hand(model, X):
    """Each term's value for each row."""
    return [
        term.values[tuple(cells_of(axis, model, X) for axis in term.axes)] for term in model.terms()
    ]


def assert_adds_up(model, X, offset=None):
    raw, total = model.predict_raw(X, offset=offset), model.baseline + sum(by_hand(model, X))
    assert_allclose(raw - total, 0 if offset is None else offset, atol=1e-12 * abs(raw).max())


def flats(n_rows=600, seed=0):
    """A frame with each kind of column, and a target in which only area and town interact."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": rng.uniform(20, 120, n_rows),
            "town": rng.choice(["Lima", "Oslo", "Pune"], n_rows),
            "floor": rng.choice([0, 1, 2, 5, np.inf, np.nan], n_rows),
            "grade": pd.Categorical(rng.choice(list("cba"), n_rows), list("cba"), ordered=True),
            "listed": pd.to_datetime(rng.integers(19000, 19700, n_rows), unit="D"),
            "wait": pd.to_timedelta(rng.integers(90, size=n_rows), "D"),
        }
    )
    y = (
        X["area"] / 20
        + (X["town"] == "Oslo") * (X["area"] - 70) / 20
        + 2 * X["floor"].isna()
        + X["grade"].cat.codes
        + 2 * (X["listed"].dt.day_of_week == 5)
        + (X["listed"] > "2023-01-01")
        + X["wait"].dt.days / 60
    )
    return X, y.to_numpy() + rng.normal(0, 0.3, n_rows)
