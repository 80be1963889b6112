"""Pilots, folds, calibration and the refit of a default fit all share one set of bins."""

import inspect

import numpy as np
import pytest
from problems import paired_table, reviews

import gbdt
from gbdt.fit import prepared

QUICK = {"learning_rate": 0.5, "n_jobs": 1}
QUANTILES = {"loss": "quantile", "quantile": [0.1, 0.5, 0.9]}


@pytest.fixture
def binned(monkeypatch):
    """The number of rows and the position of each column that gets binned."""
    seen, bin_table = [], prepared.bin_table

    def watch(*args, **kwargs):
        call = inspect.signature(bin_table).bind(*args, **kwargs)
        call.apply_defaults()
        table, left_out, first = map(call.arguments.get, ["table", "left_out", "first_position"])
        seen.extend((table.n_rows, first + j) for j in range(table.n_columns) if j not in left_out)
        return bin_table(*args, **kwargs)

    monkeypatch.setattr(prepared, "bin_table", watch)
    return seen


def input_columns(binned, X):
    return sorted((n_rows, j) for n_rows, j in binned if j < X.shape[1])


@pytest.mark.filterwarnings("ignore::UserWarning")  # Advice on the fit.
@pytest.mark.parametrize("has_text", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"refit": True},
        {"time_column": "t"},
        QUANTILES,
        QUANTILES | {"refit": True},
        QUANTILES | {"calibrate": True, "early_stopping": False},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_each_input_column_is_binned_once(settings, has_text, binned):
    X, y = paired_table(0, 2000)
    X["t"] = np.arange(len(X))
    if has_text:
        X["review"], tone = reviews(len(X))
        y = y + 2 * tone
    model = gbdt.train(X, y, **settings, **QUICK)

    assert model.schema.pairs
    assert any(each.is_scores for each in model.schema.derived) == has_text
    assert bool(model.margins) == ("quantile" in settings)
    is_refitted = "refitted" in model.validation["scheme"]
    assert is_refitted == ("refit" in settings or "time_column" in settings)
    found = input_columns(binned, X)
    assert len({j for _, j in found}) == len(found)
    assert {(len(X), j) for j in range(9)} <= set(found)


def test_the_pilots_of_a_tall_table_bin_only_a_sample(binned):
    X, y = paired_table(0, 32_000)
    assert gbdt.train(X, y, n_estimators=8, column_pairs=True, **QUICK).schema.pairs
    found = input_columns(binned, X)
    assert [j for n_rows, j in found if n_rows == len(X)] == [*range(8)]
    assert 0 < max(n_rows for n_rows, _ in found if n_rows < len(X)) <= 30_000
    assert len(set(found)) == len(found)
