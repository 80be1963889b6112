"""Gradient sampling, low precision and refined search, and the defaults that use them."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gbdt
from gbdt.binning import binning
from gbdt.binning.jumps import Jumps
from gbdt.binning.layout import Layout
from gbdt.fit.sampling import GradientSampler, UniformSampler
from gbdt.runtime.rows import Rows
from gbdt.runtime.thread_pool import ThreadPool

ROUGH = {"gradient_precision": "low", "sampling": "gradient", "subsample": 0.3}


def curves(n_rows, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 6))
    truth = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + np.abs(X[:, 3])
    return X, truth + noise * rng.standard_normal(n_rows), truth


def rmse(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))


class LaterRows(Rows):
    def spans(self):
        return [(7001, 5000)]


def test_row_draws_are_fair_independent_and_keyed_by_row():
    sampler = UniformSampler(Rows(20_000), None, 0.8, ThreadPool(1))
    draws = np.array([sampler.draw(seed, None, None).copy() for seed in range(50)])
    assert_allclose(draws.mean(axis=1), 0.8, atol=0.012)
    neighbours = np.vstack([draws[:, 1:], draws[:1, :-1]])
    assert np.abs(np.corrcoef(neighbours) - np.eye(51)).max() < 0.035
    later = UniformSampler(LaterRows(20_000), None, 0.8, ThreadPool(1))
    assert_array_equal(later.draw(0, None, None), draws[0, 7001:12001])


@pytest.mark.parametrize("share", [0.05, 0.3, 0.9])
def test_gradient_samples_have_their_share_and_keep_each_rows_mean_weight(share):
    rng = np.random.default_rng(0)
    grad, hess = rng.standard_normal((2, 20_000)), rng.uniform(size=(2, 20_000))
    grad[0, :5], weight = 1e9, rng.integers(3, size=20_000) * 1.0
    sampler = GradientSampler(Rows(20_000), weight, share, ThreadPool(1))
    draws = np.array([sampler.draw(seed, grad, hess).copy() for seed in range(200)])
    assert_allclose((draws[:, weight > 0] > 0).mean(), share, rtol=0.1)
    assert (draws[:, :5] == weight[:5]).all()
    assert not draws[:, weight == 0].any()
    for rows in np.array_split(np.argsort(np.abs(grad[0])), 5):
        assert_allclose(draws[:, rows].mean(), weight[rows].mean(), rtol=0.03)


# Rows are swept into few leaves, and descend into many. Tall tables store their cells in bytes.
@pytest.mark.parametrize(("n_rows", "n_leaves"), [(3000, 8), (3000, 200), (70_000, 300)])
@pytest.mark.parametrize("search", ["exact", "histogram"])
@pytest.mark.parametrize("device", [ROUGH, {"gradient_precision": "low"}], ids=["both", "low"])
def test_leaf_values_are_those_of_all_rows(n_rows, n_leaves, search, device):
    X, y, _ = curves(n_rows)
    X[::7, 2], X[:, 3] = np.nan, X[:, 3].round()
    model = gbdt.train(
        X,
        y,
        n_estimators=3,
        max_leaf_nodes=n_leaves,
        min_samples_leaf=2,
        split_search=search,
        **device,
    )
    before = np.full(n_rows, y.mean())
    for leaves, after in zip(model.apply(X).T, model.staged_predict(X), strict=True):
        steps = np.bincount(leaves, y - before) / (np.bincount(leaves) + 1)
        assert_allclose(after - before, 0.1 * steps[leaves], atol=1e-8)
        before = after


@pytest.mark.parametrize("search", ["exact", "histogram", "refined"])
@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "absolute_error"])
def test_rough_trees_are_nearly_as_good_and_the_same_on_any_threads(search, loss):
    X, y, _ = curves(60_000)
    y = np.digitize(y, [0, 1.5]) if loss == "log_loss" else y
    settings = {"loss": loss, "n_estimators": 12, "eval_set": (X[:5000], y[:5000])}
    models = [
        gbdt.train(X[5000:], y[5000:], split_search=search, n_jobs=n, **settings, **ROUGH)
        for n in (1, 3)
    ]
    assert_array_equal(models[0].predict_raw(X), models[1].predict_raw(X))
    plain = gbdt.train(X[5000:], y[5000:], **settings)
    assert models[0].history["validation_loss"][-1] < 1.02 * plain.history["validation_loss"][-1]


@pytest.mark.parametrize("noise", [0.3, 2])
def test_defaults_on_a_large_table_beat_lightgbm_and_replay(noise):
    (X, y, _), (new, _, truth) = curves(150_000, noise), curves(5000, seed=1)
    model = gbdt.train(X, y)
    assert (
        model.parameters | ROUGH | {"subsample": model.parameters["subsample"]} == model.parameters
    )
    peer = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(X, y), 200)
    assert rmse(model.predict(new), truth) < rmse(peer.predict(new), truth)
    assert_array_equal(gbdt.train(X, y, **model.parameters).predict(new), model.predict(new))


def test_a_few_huge_targets_do_not_erase_the_other_rows():
    (X, y, _), (new, _, truth) = curves(150_000), curves(5000, seed=1)
    X[:40, 5], y[:40] = 100, 1e7
    assert rmse(gbdt.train(X, y).predict(new), truth) < 0.25


@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize("median", [400, 10_000])
def test_defaults_on_a_large_table_find_a_sharp_rule_exactly(median, noise):
    X, y, truth = curves(160_000)
    X[:, 5] = (median * np.exp(X[:, 5])).round(2)
    y = 10 * (X[:, 5] > 9999.99) + noise * y
    seen, new = slice(150_000), slice(150_000, None)
    model = gbdt.train(X[seen], y[seen], eval_set=(X[new], y[new]))
    assert model.parameters["split_search"] == "refined"
    assert_array_equal(model.predict(X[seen]) > 5 + noise * truth[seen], X[seen, 5] > 9999.99)


def test_classes_that_are_cleanly_apart_stop_early():
    X = curves(150_000)[0]
    assert gbdt.train(X, X[:, 0] > 0.3, loss="log_loss").n_rounds < 1000


@pytest.mark.parametrize("n_rows", [20, 40, 3000, 50_000])
def test_only_columns_with_a_step_have_jumps(n_rows):
    X, y, _ = curves(n_rows)
    X[::9, 4] = np.nan
    jumps = Jumps((y + 4 * (X[:, 4] > -0.5))[None], None, Rows(n_rows))
    found = [j for j, x in enumerate(X.T) if jumps.search(x, 255)]
    assert found == ([4] if n_rows > 255 else [])
    assert jumps.is_near[np.nanargmin(np.abs(X[:, 4] + 0.5))] == bool(found)
    assert jumps.is_near.mean() < 0.03


@pytest.mark.parametrize("n_values", [10, 10**6])
@pytest.mark.parametrize("shape", [(3000, 80), (12_000, 62), (40_000, 63), (160_000, 5)])
def test_tables_of_each_size_are_learned(shape, n_values):
    X = np.random.default_rng(0).integers(n_values, size=shape) / n_values
    model = gbdt.train(X, X[:, 0], callbacks=[lambda progress: progress.round == 15])
    assert rmse(model.predict(X), X[:, 0]) < 0.6 * X[:, 0].std()


def mixed_columns(n_rows):
    """Plain, gappy, bundled, sparse and category columns, and a jump that is searched exactly."""
    X, y, _ = curves(n_rows)
    rng = np.random.default_rng(1)
    few, rare = rng.integers(3, size=(n_rows, 4)), X[:, 4] * (rng.random(n_rows) < 0.05)
    level = rng.integers(300, size=n_rows)
    y += few[:, 0] * few[:, 1] + 3 * rare + np.sin(level) + 4 * (X[:, 5] > 0.7)
    X[::7, 2] = np.nan
    return np.column_stack([level, X, few, rare, rng.random((n_rows, 30))]), y


# Places are found 9,362 at a time, and a share near 1 fills most of the 256 that a byte counts.
@pytest.mark.parametrize(("n_rows", "share"), [(900, 0.02), (5000, 0.999), (60_000, 0.4)])
@pytest.mark.parametrize("precision", ["low", "full"])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_gathered_rows_give_the_same_trees(monkeypatch, n_rows, share, precision, n_jobs):
    X, y = mixed_columns(n_rows)
    settings = ROUGH | {"subsample": share, "gradient_precision": precision, "n_jobs": n_jobs}
    settings |= {"n_estimators": 3, "split_search": "refined", "min_samples_leaf": 2}
    settings |= {"categorical_features": [0], "target_statistics": True, "random_state": 0}
    expected = gbdt.train(X, y, **settings).predict(X)
    layouts = []

    def watched(*arguments, **named):
        layouts.append(Layout(*arguments, **named))
        return layouts[-1]

    monkeypatch.setattr(binning, "Layout", watched)
    monkeypatch.setattr(binning, "MOST_GATHERED_SHARE", share)
    monkeypatch.setattr(binning, "LARGE_TABLE_VALUES", X.size)
    assert_array_equal(gbdt.train(X, y, **settings).predict(X), expected)
    assert {layout.has_rows for layout in layouts} == {False}
