"""Several targets, the user's own loss, and continuing from a model."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import KINDS, assert_same_after_loading, make_task

import gbdt


def make_data(kind="squared_error", n=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    X["c"] = rng.choice(["x", "y", "z", None], n)
    return X, make_task(kind, (X["a"] + (X["c"] == "y")).to_numpy(), rng)


def test_a_small_count_target_is_not_regularised_away_by_a_large_one():
    X, task = make_data("gamma")
    Y = np.column_stack([1e6 * task["y"], np.exp(X["b"])])
    both = gbdt.train(X, Y, loss="poisson", n_estimators=5).predict(X)
    assert_allclose(both[:, 1], gbdt.train(X, Y[:, 1], loss="poisson", n_estimators=5).predict(X))


@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile", "gamma"])
def test_several_targets_are_fitted_as_each_alone_whatever_their_scales(loss):
    X, task = make_data("gamma")
    Y = np.column_stack([1e6 * task["y"], np.exp(X["b"])])
    settings = {"loss": loss, "n_estimators": 5, "sample_weight": 1 + np.arange(len(Y)) % 3}
    alone = np.column_stack([gbdt.train(X, y, **settings).predict(X) for y in Y.T])
    assert_allclose(gbdt.train(X, pd.DataFrame(Y), **settings).predict(X), alone)


def test_each_target_has_its_own_offset():
    X, task = make_data("two targets")
    Y, offset = task["y"], X[["a", "b"]].to_numpy()
    model = gbdt.train(X, Y, offset=offset, n_estimators=4)
    expected = gbdt.train(X, Y - offset, n_estimators=4).predict(X) + offset
    assert_allclose(model.predict(X, offset=offset), expected, atol=1e-9)


class Counts(gbdt.losses.Loss):
    link = "exp"

    def value(self, y, raw):
        return np.exp(raw) - y * raw

    def derivatives(self, y, raw, grad, hess):
        grad[:], hess[:] = np.exp(raw) - y, np.exp(raw)


class Logistic(gbdt.losses.Loss):
    link = "logistic"

    def value(self, y, raw):
        return np.logaddexp(0, raw) - y * raw

    def derivatives(self, y, raw, grad, hess):
        share = 1 / (1 + np.exp(-raw))
        grad[:], hess[:] = share - y, share * (1 - share)


@pytest.mark.parametrize(("loss", "kind"), [(Counts(), "poisson"), (Logistic(), "log_loss")])
def test_an_own_loss_matches_the_built_in_one(loss, kind):
    X, task = make_data(kind)
    task |= {"n_estimators": 5, "l2_regularization": 1.0, "sample_weight": np.exp(X["b"])}
    own = gbdt.train(X, **task | {"loss": loss})
    assert_allclose(own.predict_raw(X), gbdt.train(X, **task).predict_raw(X), atol=1e-8)


def test_a_saved_model_predicts_without_its_loss_class(tmp_path):
    X, task = make_data("poisson")
    regressor = gbdt.GBDTRegressor(loss=Counts(), n_estimators=5).fit(X, task["y"])
    regressor.save(tmp_path / "model.json")
    row = {"a": 1.0, "b": 0.0, "c": "y"}
    code = f"import gbdt; print(gbdt.load('model.json').predict({row})[0])"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert float(printed) == np.exp(regressor.predict_raw(row)[0])


@pytest.mark.parametrize(("bad_grad", "bad_hess"), [(np.nan, 1), (np.inf, 1), (0, np.nan)])
def test_derivatives_that_cannot_be_used_are_refused(bad_grad, bad_hess):
    class Broken(Counts):
        def derivatives(self, y, raw, grad, hess):
            super().derivatives(y, raw, grad, hess)
            grad[7], hess[7] = bad_grad, bad_hess

    X, task = make_data("poisson")
    with pytest.raises(ValueError, match="finite"):
        gbdt.train(X, task["y"], loss=Broken(), init="zero", n_estimators=2)


@pytest.mark.parametrize("link", ["softmax", "shares", "sorted", "log"])
def test_a_link_that_one_output_cannot_have_is_refused(link):
    loss = type("Linked", (Counts,), {"link": link})()
    with pytest.raises(ValueError, match="link must be"):
        gbdt.train(np.eye(4), [0, 1, 0, 1], loss=loss)


@pytest.mark.parametrize(
    "sampling", [{}, {"subsample": 0.7, "max_features": 0.7}], ids=["all", "drawn"]
)
@pytest.mark.parametrize("kind", KINDS)
def test_fifty_and_fifty_rounds_equal_a_hundred(kind, sampling, tmp_path):
    X, task = make_data(kind, n=120)
    task |= sampling | {"max_leaf_nodes": 4, "n_jobs": 1}
    gbdt.train(X, **task, n_estimators=50).save(tmp_path / "half.json")
    half = gbdt.load(tmp_path / "half.json")
    whole = gbdt.train(X[["c", "b", "a"]], **task, n_estimators=50, init=half)
    assert_same_after_loading(whole, gbdt.train(X, **task, n_estimators=100))
    assert half.n_rounds == 50


def test_continuing_on_new_rows_keeps_the_earlier_rounds_and_levels():
    X, task = make_data()
    first = gbdt.train(X, **task, n_estimators=3)
    later = X.assign(c=X["c"].replace("x", "new"))
    model = gbdt.train(later, task["y"] + 5, init=first, n_estimators=40)
    assert_array_equal(list(model.staged_predict(X))[2], first.predict(X))
    assert model.predict(later).mean() == pytest.approx(task["y"].mean() + 5, abs=0.2)


@pytest.mark.parametrize("change", [{"loss": "gamma"}, {"offset": np.ones(300)}])
def test_continuing_as_another_kind_of_model_is_refused(change):
    X, task = make_data("gamma")
    with pytest.raises(ValueError, match="init"):
        gbdt.train(X, task["y"], init=gbdt.train(X, task["y"], n_estimators=1), **change)


@pytest.mark.parametrize("known", [[None], ["m", None], ["m", "n"], [*"efghijklmnopqrstuvw", None]])
@pytest.mark.parametrize("rounds", [60, "auto"])
def test_continuing_learns_new_levels(known, rounds, tmp_path):
    codes = np.arange(400) % len(known)
    first = gbdt.train({"c": [known[code] for code in codes]}, codes % 3, n_estimators=rounds)
    later, y = {"c": ["a", "z", known[0], None] * 100}, np.array([5, -5, 0, 0] * 100)
    gbdt.train(later, y, init=first, n_estimators=rounds).save(tmp_path / "model.json")
    model = gbdt.load(tmp_path / "model.json")
    assert_allclose(model.predict(later), y, atol=0.1)
    assert_array_equal(model.apply(later)[:, : len(first.trees)], first.apply(later))
