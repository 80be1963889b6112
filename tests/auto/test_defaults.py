"""What training does when it is given nothing but data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gbdt


def shops(n_rows, n_shops, effect=1.0, seed=0):
    """Rows with a numeric signal, and a category of many levels with effects of that size."""
    rng = np.random.default_rng(seed)
    shop, x = rng.integers(n_shops, size=n_rows), rng.normal(size=n_rows)
    truth = x + effect * np.random.default_rng(99).normal(size=n_shops)[shop]
    frame = pd.DataFrame({"shop": [f"s{s}" for s in shop], "x": x})
    frame.loc[::37, "shop"] = None
    return frame, truth + rng.normal(size=n_rows)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def test_the_model_reports_what_each_auto_became():
    model = gbdt.train(*shops(500, 20))
    left = {name for name, value in model.parameters.items() if value == "auto"}
    assert left == {"init", "verbose", "max_bins", "n_interactions"}
    assert model.n_rounds == np.argmin(model.history["validation_loss"]) + 1


def test_a_number_of_rounds_turns_every_aid_off():
    parameters = gbdt.train(*shops(500, 20), n_estimators=3).parameters
    aids = ("min_split_significance", "target_statistics", "early_stopping", "calibrate")
    assert not any(parameters[name] for name in aids)
    assert parameters["n_folds"] == parameters["subsample"] == parameters["max_features"] == 1


@pytest.mark.parametrize("settings", [{}, {"n_estimators": 50}], ids=["automatic", "plain"])
def test_target_statistics_learn_levels_that_are_too_small_to_split(settings):
    (X, y), test = shops(4000, 800), shops(4000, 800, seed=1)
    on, off = (
        rmse(gbdt.train(X, y, target_statistics=is_on, min_samples_leaf=20, **settings), *test)
        for is_on in (True, False)
    )
    # Knowing the slope and variances, the best guess at a shop is its shrunk mean.
    by_shop = (y - X.x).groupby(X.shop)
    effects = test[0].shop.map(by_shop.sum() / (by_shop.size() + 1)).fillna(0)
    best = np.sqrt(np.mean((test[0].x + effects - test[1]) ** 2))
    assert on - best < 0.4 * (off - best)


@pytest.mark.parametrize("n_shops", [1000, 1_000_000])
def test_an_id_column_of_noise_leaks_nothing(n_shops):
    (X, y), test = shops(3000, n_shops, effect=0), shops(3000, n_shops, effect=0, seed=1)
    model, clean = gbdt.train(X, y), gbdt.train(X[["x"]], y)
    assert rmse(model, *test) < 1.02 * rmse(clean, *test)
    assert min(model.history["validation_loss"]) > 0.98 * min(clean.history["validation_loss"])


def test_very_many_levels_of_equal_size_are_all_learned_and_saved_compactly(tmp_path):
    level = np.repeat(np.arange(12_000), 4)
    X, y = pd.DataFrame({"person": level.astype(str)}), level % 2
    model = gbdt.train(X, y, learning_rate=0.5, n_iter_no_change=2)
    model.save(tmp_path / "model.json")
    assert rmse(model, X, y) < 0.1
    assert_array_equal(gbdt.load(tmp_path / "model.json").predict(X), model.predict(X))
    n_bytes = (tmp_path / "model.json").stat().st_size
    assert n_bytes < 2 * model.trees.nodes["n_levels"].sum()  # Too few to write each list out.


def test_levels_of_rows_without_weight_do_not_count():
    X, y = shops(400, 12)
    X.loc[390:, "shop"] = [f"new {i}" for i in range(10)]
    weighted = gbdt.train(X, y, sample_weight=np.arange(400) < 390)
    assert_array_equal(weighted.predict(X), gbdt.train(X[:390], y[:390]).predict(X))


@pytest.mark.parametrize("n_levels", [40, 400])
def test_target_statistics_are_the_same_for_sparse_input(n_levels):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3)) * (rng.random((2000, 3)) < 0.5)
    X[:, 1] = rng.integers(n_levels, size=2000)
    y = X[:, 2] + np.sin(X[:, 1])
    dense, packed = (gbdt.train(T, y, categorical_features=[1]) for T in (X, sparse.csr_array(X)))
    assert_array_equal(dense.predict(X), packed.predict(X))


def test_splits_on_scores_become_the_same_splits_on_levels():
    # The history comes from splits on scores, and the prediction from splits on levels.
    train, (X, y) = shops(3000, 400), shops(1000, 500, seed=1)
    model = gbdt.train(*train, eval_set=(X, y), n_estimators=20, target_statistics=True)
    assert (model.trees.nodes["column"] == 0).any()
    losses = [np.mean((stage - y) ** 2) / 2 for stage in model.staged_predict(X)]
    assert_allclose(model.history["validation_loss"], losses, rtol=1e-12)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
def test_the_default_model_survives_threads_files_and_shap(loss, tmp_path):
    X, y = shops(7000, 300)
    y = np.digitize(y, [-1, 1]) if loss == "log_loss" else y
    model = gbdt.train(X, y, loss=loss, n_jobs=1)
    gbdt.train(X, y, loss=loss, n_jobs=3).save(tmp_path / "model.json")
    raw = model.predict_raw(X)
    assert_array_equal(gbdt.load(tmp_path / "model.json").predict_raw(X), raw)
    assert_allclose(model.shap_values(X[:50]).sum(axis=1) + model.expected_value, raw[:50])


def test_significance_keeps_trees_small_on_noise():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 5)), rng.normal(size=2000)
    sizes = [
        len(gbdt.train(X, y, n_estimators=10, min_split_significance=level).trees.nodes)
        for level in (0, 30)
    ]
    assert sizes == [10 * 61, 10 * 7]


@pytest.mark.parametrize("n_rows", [20, 60, 300])
@pytest.mark.parametrize(
    "loss", sorted(set(gbdt.losses.BY_NAME) - {"lambdarank", "cox", "aft", "cross_entropy"})
)
def test_defaults_learn_a_clear_signal_at_any_size(loss, n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows + 500, 3))
    y = 1.0 + 4 * (X[:, 0] > 0)
    model = gbdt.train(X[:n_rows], y[:n_rows], loss=loss)
    assert np.mean(np.abs(model.predict(X[n_rows:]) - y[n_rows:]) < 1.5) > 0.8


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_folds": 4, "validation_fraction": 0.5}, "cannot each hold out"),
        ({"n_folds": 3, "early_stopping": False}, "no effect"),
        ({"n_folds": 3, "eval_set": shops(50, 20)}, "no effect"),
    ],
)
def test_folds_that_cannot_work_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        gbdt.train(*shops(200, 20), **parameters)


def test_a_column_of_only_zeros_and_missing_values_is_split():
    model = gbdt.train([[0], [np.nan]] * 20, [0, 1] * 20, split_search="histogram")
    assert_allclose(model.predict([[0], [np.nan]]), [0, 1], atol=0.01)


def test_monotonic_cst_as_a_series_goes_by_its_index():
    X, y = shops(300, 5)
    model = gbdt.train(X, y, n_estimators=2, monotonic_cst=pd.Series({"x": -1, "shop": 0}))
    assert model.parameters["monotonic_cst"] == {"x": -1, "shop": 0}


def test_a_forests_stages_are_smaller_forests():
    X, y = shops(300, 5)
    stages = list(gbdt.train(X, y, ensemble="forest", n_estimators=6).staged_predict(X))
    assert_allclose(stages[1], gbdt.train(X, y, ensemble="forest", n_estimators=2).predict(X))
