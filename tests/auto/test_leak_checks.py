"""A column that gives the target away is left out or named, and an honest one is left alone."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import gbdt
from gbdt.table import stored

pytestmark = pytest.mark.filterwarnings("error")


def draw(n_rows=600, edges=(0,), seed=0):
    """Classes, or without ``edges`` numbers."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=list("abc"))
    y = (X.a + X.b).to_numpy() + rng.normal(size=n_rows)
    return X, np.digitize(y, edges) if edges else y


def fit(X, y, **settings):
    loss = "log_loss" if np.asarray(y).dtype.kind in "bi" else "squared_error"
    quick = {} if "n_estimators" in settings else {"effort": 0.2}
    return gbdt.train(X, y, **{"loss": loss, "n_jobs": 1} | quick | settings)


def ranks(y):
    return np.argsort(np.argsort(y, kind="stable"))


def noise(y):
    return np.random.default_rng(9).normal(size=len(y))


@pytest.mark.parametrize("settings", [{}, {"n_estimators": 20}])
@pytest.mark.parametrize(
    ("n_rows", "edges", "leak"),
    [
        (50, (), lambda y: y),
        (600, (), lambda y: -np.exp(3 * y)),
        (600, (), lambda y: y + 0.1 * noise(y)),
        (40, (0,), lambda y: y),
        (600, (0,), lambda y: y + 0.15 * noise(y)),
        (600, (0,), lambda y: np.where(y, np.nan, noise(y))),
        (600, (0,), lambda y: [f"T{hash((k, 1)):x}" if each else None for k, each in enumerate(y)]),
        (600, (-1, 0, 1), lambda y: np.array(list("xzwy"))[y]),
        (20_000, (4.7,), lambda y: y + 0.05 * noise(y)),
    ],
)
def test_a_leak_is_named(n_rows, edges, leak, settings):
    X, y = draw(n_rows, edges)
    with pytest.warns(UserWarning, match="'z' alone nearly gives y"):
        model = fit(X.assign(z=leak(y)), y, **settings)
    assert "'z' alone" in model.evaluate(X.assign(z=leak(y))).notes[0]


@pytest.mark.parametrize("edges", [(), (0,)])
def test_honest_columns_get_no_warning(edges):
    X, y = draw(600, edges)
    tables = [
        (X.assign(strong=y + 0.4 * y.std() * noise(y) * (1 + len(edges))), y),
        (X.assign(row=np.arange(600)), y),
        (X.iloc[np.arange(600) // 6, :2], y[np.arange(600) // 6]),  # Copies of rows.
        (X[["a"]], X.a),  # With one column, there is nothing to leave out.
    ]
    for table, target in tables:
        assert "warning" not in fit(table, target, n_estimators=20).validation


def test_the_time_column_is_no_leak():
    X, y = draw(600, ())
    assert "warning" not in fit(X.assign(time=y), y, time_column="time").validation


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("settings", [{}, {"n_estimators": 20}])
def test_a_saved_index_is_no_input(read, settings):
    X, y = draw()
    model = fit(read(io.StringIO(X.set_axis(ranks(y)).to_csv())), y, **settings)
    assert model.schema.kinds == ("ignore", "number", "number", "number")
    assert np.mean(model.predict(X) == y) > 0.75


def test_an_unnamed_column_stays_if_it_is_meant_or_holds_more_than_whole_numbers():
    X, y = draw(edges=())
    name, index = "Unnamed: 0", np.arange(600)
    for values, settings in [
        (index, {"time_column": name}),
        (index, {"column_kinds": {3: "number"}}),
        (index / 7, {}),
        (pd.to_datetime(index, unit="D"), {}),
    ]:
        model = fit(X.assign(**{name: values}), y, **settings)
        assert model.schema.kinds[3] in ("number", "datetime")


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "edges", "order"),
    [
        (600, (), lambda y: -y),
        (600, (0,), lambda y: y),
        (600, (-1, 1), lambda y: (y + 1) % 3),
        (20_000, (4.7,), lambda y: y),
    ],
)
def test_a_row_number_that_sorts_the_target_is_left_out(
    n_rows, edges, order, is_streamed, tmp_path, monkeypatch
):
    X, y = draw(n_rows, edges)
    table = X.assign(row=1 + 3 * ranks(order(y)))
    if is_streamed:
        monkeypatch.setattr(stored, "MOST_HELD_VALUES", 0)
        table.to_parquet(table := tmp_path / "rows.parquet")
    with pytest.warns(UserWarning, match="'row' is left out"):
        model = fit(table, y)
    clean = fit(table, y, column_kinds={"row": "ignore"})
    assert_array_equal(model.predict_raw(X), clean.predict_raw(X))


def test_cross_validation_leaves_it_out_too():
    X, y = draw()
    with pytest.warns(UserWarning, match="'row' is left out"):
        result = gbdt.cross_validate(X.assign(row=ranks(y)), y, cv=2, loss="log_loss", effort=0.2)
    assert result.scores["loss"].min() > 0.3


def test_the_number_in_ids_that_sort_the_target_is_not_read():
    X, y = draw()
    model = fit(X.assign(id=[f"C{k:05}" for k in ranks(y)]), y)
    assert model.feature_importances()[-1] == 0


def test_a_row_number_that_may_be_a_time_stays_and_is_named():
    X, y = draw(edges=())
    rough = ranks(y + noise(y))
    for table, target, settings in [
        (X.assign(row=rough), y, {}),
        (X.assign(row=[f"C{k:05}" for k in rough]), y, {}),
        (X.assign(row=ranks(y)), y, {"n_estimators": 20}),  # The textbook's fit keeps it.
        (X.assign(row=np.arange(600)), np.arange(600) > 300, {}),  # Nothing else tells of y.
        (
            X.assign(a=X.a + ranks(y) / 200, row=ranks(y)),
            (5 + X.b.abs()).cumsum().to_numpy()[ranks(y)],
            {},
        ),  # Growth.
    ]:
        with pytest.warns(UserWarning, match="'row' numbers the rows"):
            model = fit(table, target, **settings)
        assert model.feature_importances().argmax() == 3
    assert "warning" not in fit(X.assign(row=rough), y, time_column="row").validation
