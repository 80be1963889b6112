"""One default model serves entities that it has seen and has not, and times past its last."""

import numpy as np
import pandas as pd
import pytest
from dependent_rows import series, shops, swings
from numpy.testing import assert_allclose, assert_array_equal
from ordinary import TASKS, assert_ordinary, assert_replays, fit, pose, rmse
from scipy import sparse

pytestmark = pytest.mark.filterwarnings("ignore:Rows that")
EITHER_ID = pytest.mark.parametrize("has_labels", [True, False], ids=["labels", "integers"])


@EITHER_ID
def test_known_and_new_entities_are_both_served(has_labels):
    X, y = shops(200, 7, has_labels=has_labels)
    is_test, new = np.arange(len(y)) % 7 == 0, shops(2000, 1, 1000, 1, has_labels)
    model = fit(X[~is_test], y[~is_test])
    assert "warning" not in model.validation
    assert rmse(model, X[is_test], y[is_test]) < 0.7  # Without a shop's effect, 2 is the least.
    best = np.sqrt(np.mean((new[0].x + new[0].trait - new[1]) ** 2))
    assert rmse(model, *new) < 1.1 * best


@EITHER_ID
@pytest.mark.parametrize("task", TASKS)
def test_a_gated_model_is_an_ordinary_model(task, has_labels, tmp_path):
    X, y = shops(100, has_labels=has_labels)
    y, data, settings = pose(task, y)
    model = fit(X, y, n_estimators=20, early_stopping=True, **data, **settings)
    assert "new entities" in model.validation
    rows = shops(5, 1, first=98, has_labels=has_labels)[0]
    assert_ordinary(model, rows.assign(shop=rows.shop.mask(rows.index == 4)), tmp_path)


@EITHER_ID
@pytest.mark.filterwarnings("error")
def test_new_entities_are_no_news_but_a_lost_key_is(has_labels):
    model = fit(*shops(200, 7, has_labels=has_labels))
    new = shops(300, 1, 1000, 1, has_labels)[0]
    assert "new entities" in model.validation
    model.predict(new)
    assert model.evaluate(new).findings == []
    (finding,) = model.evaluate(new.assign(shop=None)).findings
    assert (finding.column, finding.kind) == ("shop", "gaps")


def test_a_gated_blend_is_an_ordinary_model_that_repeats(tmp_path):
    X, y = shops(100)
    model = fit(X, y, effort=4, n_estimators=20, early_stopping=True)
    assert {"blend", "new entities"} <= model.validation.keys()
    assert_ordinary(model, shops(4, 1, first=98)[0], tmp_path)
    assert_replays(model, X, y)


def test_a_missing_label_is_a_new_entity():
    X, y = shops(100)
    X.loc[0, "shop"] = None
    model, rows = fit(X, y), shops(50, 1, first=1000)[0]
    assert "new entities" in model.validation
    assert_array_equal(
        model.predict(rows.assign(shop=None)), model.predict(rows.assign(shop="new"))
    )


@EITHER_ID
def test_what_a_few_missing_ids_tell_is_kept(has_labels):
    X, y = shops(500, has_labels=has_labels)
    is_gap = np.arange(len(y)) % 125 == 0
    X, y = X.assign(shop=X.shop.mask(is_gap)), np.where(is_gap, 10 + X.x, y)
    assert rmse(fit(X, y), X[is_gap], y[is_gap]) < 2


@EITHER_ID
def test_what_many_missing_ids_tell_is_kept(has_labels):
    X, y = shops(100, has_labels=has_labels)
    is_missing = X.index % 10 == 0
    X["shop"] = X.shop.mask(is_missing)
    model = fit(X, y + 10 * is_missing)
    assert np.mean((model.predict(X) - y)[is_missing]) == pytest.approx(10, abs=1)


def test_large_ids_and_sparse_rows_are_gated_alike():
    X, y = shops(100, first=10**12, has_labels=False)
    rows = shops(20, 1, first=10**12 + 90, has_labels=False)[0].to_numpy()
    dense, packed = fit(X.to_numpy(), y), fit(sparse.csr_array(X.to_numpy()), y)
    assert "new entities" in packed.validation
    assert_array_equal(packed.predict(sparse.csr_array(rows)), dense.predict(rows))


@EITHER_ID
def test_a_gated_model_can_be_continued_on_new_entities(has_labels):
    (X, y), (X_new, y_new) = (shops(100, 6, 500 * k, k, has_labels) for k in (0, 1))
    first, both = fit(X, y), pd.concat([X, X_new])
    model = fit(X_new, y_new, init=first, n_estimators=30)
    assert_array_equal(list(model.staged_predict(both))[first.n_rounds - 1], first.predict(both))
    assert rmse(model, X_new, y_new) < 0.5 * rmse(first, X_new, y_new)


@pytest.mark.parametrize("limit", [{"max_depth": 1}, {"interaction_cst": [["shop"], ["x"]]}])
def test_no_gate_joins_columns_that_must_not_interact(limit):
    X, y = shops(100)
    model = fit(X, y, n_estimators=40, early_stopping=True, **limit)
    known, new = (model.predict(X.assign(shop=shop)) for shop in ("s1", "new"))
    assert np.ptp(known - new) < 1e-12


def test_a_gate_keeps_the_monotone_constraints_of_other_columns():
    X, y = shops(100)
    model, rows = fit(X, y, monotonic_cst={"x": 1}), shops(20, 1, first=90)[0]
    assert "new entities" in model.validation
    assert np.diff([model.predict(rows.assign(x=x)) for x in range(-3, 4)], axis=0).min() >= 0


def test_no_gate_breaks_a_monotone_constraint_on_whole_numbers():
    X, y = shops(100, has_labels=False)
    model = fit(X, y + X.shop / 30, monotonic_cst={"shop": 1})
    rows = pd.DataFrame({"shop": np.arange(0, 110, 0.5), "x": 0.0, "trait": 0.0})
    assert np.diff(model.predict(rows)).min() >= 0


def test_no_gate_breaks_a_monotone_constraint_on_the_time():
    for X, y in map(series, range(4), [1000] * 4):
        model = fit(X, y, learning_rate=0.3, monotonic_cst={7: -1})
        last, later = (model.predict(np.c_[X[:, :7], np.full(1000, t)]) for t in (999, 1000))
        assert (later <= last).all()


def test_later_rows_get_only_the_first_rounds(tmp_path):
    X, y = swings()
    model = fit(X, y)
    assert "later rows" in model.validation
    last, later = (np.array([*model.staged_predict(X.assign(time=t))]) for t in (0.999, 1))
    n_rounds = (last == later).all(axis=1).sum()
    assert 0 < n_rounds < model.n_rounds / 2
    assert_allclose(later[-1], last[n_rounds - 1])
    assert_ordinary(model, X[:4].assign(time=[0.1, 0.999, 2, np.nan]), tmp_path)
