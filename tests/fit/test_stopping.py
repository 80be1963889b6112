"""Early stopping and calibration follow the fit, and not an outlier, a unit or a plateau."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gbdt

QUANTILES = {"loss": "quantile", "quantile": [0.05, 0.5, 0.95]}


def curve(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, 2 * X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * rng.normal(size=n_rows)


@pytest.mark.parametrize("outlier", [1e9, 1e12, 1e30])
@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
def test_an_outlier_does_not_stop_a_robust_loss(loss, outlier):
    (X, y), (Z, z) = curve(600), curve(2000, seed=1)
    y[0] = outlier
    assert np.mean((gbdt.train(X, y, loss=loss).predict(Z) - z) ** 2) < 0.06 * z.var()


def test_one_targets_units_do_not_change_another_targets_fit():
    (X, y), noise = curve(600), np.random.default_rng(1).normal(size=600)
    fits = [gbdt.train(X, np.c_[scale * noise, y]).predict(X)[:, 1] for scale in (1, 1024)]
    assert_allclose(*fits)
    assert np.mean((fits[0] - y) ** 2) < 0.06 * y.var()


@pytest.mark.parametrize("metric", ["auc", "error"])
def test_the_loss_breaks_a_metrics_ties(metric):
    X, _ = curve(600)
    y = X[:, 0] > 1.7
    X[:] = y[:, None]  # The first tree already ranks the rows perfectly.
    assert gbdt.train(X, y, loss="log_loss", eval_metric=metric).predict(X)[y].mean() > 0.9


@pytest.mark.parametrize("scale", [1e160, 1e-170])
def test_a_loss_that_float64_cannot_hold_is_refused(scale):
    X, y = curve(100)
    with pytest.raises(ValueError, match="Rescale y"):
        gbdt.train(X, y * scale)


def test_a_continued_model_calibrates_only_on_an_eval_set():
    (X, y), (Z, z) = curve(600), curve(2000, seed=1)
    first = gbdt.train(X, y, **QUANTILES)
    assert not gbdt.train(X, y, init=first, **QUANTILES).margins
    with pytest.raises(ValueError, match="has not seen"):
        gbdt.train(X, y, init=first, calibrate=True, **QUANTILES)
    model = gbdt.train(X, y, init=first, eval_set=curve(1000, seed=2), **QUANTILES)
    low, high = model.predict_interval(Z).T
    assert 0.87 < np.mean((low <= z) & (z <= high)) < 0.93


def test_an_interrupted_fit_keeps_calibrated_intervals():
    def interrupt(progress):
        if progress.round == 20:
            raise KeyboardInterrupt

    (X, y), (Z, z) = curve(600), curve(2000, seed=1)
    with pytest.raises(KeyboardInterrupt) as caught:
        gbdt.train(X, y, callbacks=[interrupt], **QUANTILES)
    low, high = caught.value.model.predict_interval(Z).T
    assert 0.86 < np.mean((low <= z) & (z <= high)) < 0.94


def test_one_fold_does_not_turn_early_stopping_on():
    assert gbdt.train(*curve(200), n_estimators=300, n_folds=1).n_rounds == 300
