"""Rounds that grow ahead of their scores, and teams of threads, never change a model."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gbdt
from gbdt.fit.boosting import Booster


def make_data(n_rows):
    rng = np.random.default_rng(0)
    X = {f"x{j}": rng.normal(size=n_rows) for j in range(5)}
    X["level"] = rng.integers(40, size=n_rows).astype(str)
    return X, X["x0"] * X["x1"] + X["x2"] + (X["level"] < "2") + rng.normal(size=n_rows)


@pytest.mark.parametrize("given", [{}, {"effort": 3}, {"n_folds": 1}, {"eval_metric": "mae"}])
def test_a_run_grows_just_the_rounds_of_one_that_is_watched(given, monkeypatch):
    def counted(self, grow_round=Booster.grow_round):
        grown.append(self)
        return grow_round(self)

    X, y = make_data(8000)
    monkeypatch.setattr(Booster, "grow_round", counted)
    models, counts = [], []
    for callbacks in (None, [lambda progress: False]):
        grown = []
        models.append(gbdt.train(X, y, callbacks=callbacks, **given))
        counts.append(len(grown))
    assert counts[0] == counts[1]
    assert models[0].history == models[1].history
    assert_array_equal(models[0].predict(X), models[1].predict(X))


@pytest.mark.parametrize(("n_rows", "effort"), [(70_000, 0.5), (12_000, 3)])
def test_teams_of_any_size_fit_the_same_model(n_rows, effort, monkeypatch):
    monkeypatch.setattr("gbdt.runtime.thread_count.usable_cpus", lambda: 64)
    X, y = make_data(n_rows)
    given = {"effort": effort, "n_folds": 3, "n_estimators": 12, "early_stopping": True}
    one, *others = (gbdt.train(X, y, n_jobs=n, **given).predict(X) for n in (1, 2, 7, 30))
    for other in others:
        assert_array_equal(other, one)
