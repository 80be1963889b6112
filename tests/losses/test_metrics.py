"""Metric functions get what they expect, and stop the fit in the right direction."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import gbdt

rng = np.random.default_rng(0)
X, X_NEW = rng.normal(size=(2, 500, 3))
Y, Y_NEW = (T[:, 0] + T[:, 1] * T[:, 2] + 0.3 * rng.normal(size=500) for T in (X, X_NEW))


def fit(y, y_new, metric, weight=None, **settings):
    eval_set = {"X": X_NEW, "y": y_new, "sample_weight": weight}
    model = gbdt.train(X, y, eval_set=eval_set, eval_metric=metric, **settings)
    (scores,) = model.history.values()
    assert model.n_rounds > 3
    return model, scores


def accuracy(y, prediction):
    return np.mean(y == prediction)


def correlation(y, prediction):
    return np.corrcoef(y, prediction)[0, 1]


@pytest.mark.parametrize(
    ("metric", "best"),
    [(metrics.r2_score, max), (correlation, max), (metrics.mean_pinball_loss, min)],
)
def test_the_direction_of_a_regression_metric_is_found(metric, best):
    model, scores = fit(Y, Y_NEW, metric)
    assert_allclose(metric(Y_NEW, model.predict(X_NEW)), best(scores))


@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes"]])
@pytest.mark.parametrize(
    ("metric", "takes_labels", "best"),
    [
        (metrics.roc_auc_score, False, max),
        (metrics.average_precision_score, False, max),
        (metrics.brier_score_loss, False, min),
        (metrics.log_loss, False, min),
        (metrics.f1_score, True, max),
        (metrics.matthews_corrcoef, True, max),
        (metrics.zero_one_loss, True, min),
        (accuracy, True, max),
    ],
)
def test_a_metric_of_two_classes_gets_probabilities_or_labels(metric, takes_labels, best, labels):
    y, y_new = (np.array(labels)[(values > 0) * 1] for values in (Y, Y_NEW))
    model, scores = fit(y, y_new, metric, loss="log_loss", learning_rate=0.3)
    share = model.predict_proba(X_NEW)[:, 1]
    assert_allclose(metric(Y_NEW > 0, share > 0.5 if takes_labels else share), best(scores))


@pytest.mark.parametrize(
    ("labels", "settings"), [([1, 2], {}), (["no", "yes"], {"pos_label": "no"})]
)
def test_a_metric_gets_the_probability_of_the_class_that_it_calls_positive(labels, settings):
    y, y_new = (np.array(labels)[(values > 0) * 1] for values in (Y, Y_NEW))
    metric = partial(metrics.average_precision_score, **settings)
    model, scores = fit(y, y_new, metric, loss="log_loss", learning_rate=0.3)
    assert_allclose(metric(y_new, model.predict_proba(X_NEW)[:, 0]), max(scores))


def test_a_metric_of_counts_is_never_tried_on_a_prediction_of_zero():
    y, y_new = (np.random.default_rng(0).poisson(np.exp(values / 2)) for values in (Y, Y_NEW))
    model, scores = fit(y, y_new, metrics.mean_poisson_deviance, loss="poisson")
    assert_allclose(metrics.mean_poisson_deviance(y_new, model.predict(X_NEW)), min(scores))


def test_a_metric_that_refuses_every_form_says_why_it_refused_labels():
    with pytest.raises(ValueError, match="average='binary'"):
        gbdt.train(X, np.digitize(Y, [-1, 1]), loss="log_loss", eval_metric=metrics.f1_score)


def test_metrics_of_three_classes():
    y, y_new = np.digitize([Y, Y_NEW], [-1, 1])
    model, scores = fit(y, y_new, metrics.roc_auc_score, loss="log_loss", learning_rate=0.3)
    area = metrics.roc_auc_score(y_new, model.predict_proba(X_NEW), multi_class="ovr")
    assert_allclose(area, max(scores))
    macro_f1 = partial(metrics.f1_score, average="macro")
    model, scores = fit(y, y_new, macro_f1, loss="log_loss", learning_rate=0.3)
    assert_allclose(macro_f1(y_new, model.predict(X_NEW)), max(scores))
    with pytest.raises(ValueError, match=r"functools\.partial"):
        fit(y, y_new, metrics.f1_score, loss="log_loss")


@pytest.mark.parametrize("weight", [None, rng.uniform(0.5, 2, 500)])
@pytest.mark.parametrize("edges", [[1], [-1, 1]])
def test_average_precision_matches_scikit_learn(edges, weight):
    y, y_new = np.digitize([Y, Y_NEW], edges)
    model, scores = fit(y, y_new, "average_precision", weight, loss="log_loss")
    shares = model.predict_proba(X_NEW)
    shares = shares[:, 1] if len(edges) == 1 else shares
    expected = metrics.average_precision_score(y_new, shares, sample_weight=weight)
    assert_allclose(expected, max(scores))


def test_a_declared_direction_wins():
    def error(y, prediction):
        return np.mean((y - prediction) ** 2)

    error.greater_is_better = True
    assert gbdt.train(X, Y, eval_set=(X_NEW, Y_NEW), eval_metric=error).n_rounds == 1


@pytest.mark.parametrize("weight", [None, rng.uniform(0.5, 2, 500)])
@pytest.mark.parametrize(
    ("name", "oracle", "best", "edges"),
    [
        ("r2", metrics.r2_score, max, None),
        ("mape", metrics.mean_absolute_percentage_error, min, None),
        ("accuracy", metrics.accuracy_score, max, [0]),
        ("f1", metrics.f1_score, max, [0]),
        ("f1", partial(metrics.f1_score, average="macro"), max, [-1, 1]),
    ],
)
def test_familiar_metrics_by_name(name, oracle, best, edges, weight):
    y, y_new = np.digitize([Y, Y_NEW], edges) if edges else np.array([Y, Y_NEW]) + 20
    model, scores = fit(y, y_new, name, weight, loss="log_loss" if edges else "squared_error")
    assert_allclose(oracle(y_new, model.predict(X_NEW), sample_weight=weight), best(scores))


def test_mape_refuses_a_target_of_zero():
    with pytest.raises(ValueError, match="some of y is 0"):
        fit(Y, Y_NEW.round(), "mape")
