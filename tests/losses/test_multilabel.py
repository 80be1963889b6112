"""Soft labels, and rows with several labels at once."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import treelite
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import metrics

import gbdt

QUICK = {"n_estimators": 8, "max_leaf_nodes": 4, "min_samples_leaf": 1, "n_jobs": 1}

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 3))
CHANCES = expit(3 * X - 1)
FLAGS = (rng.random(X.shape) < CHANCES).astype(int)


def test_a_soft_label_is_a_weighted_row_of_each_class():
    y, settings = CHANCES[:, 0], QUICK | {"l2_regularization": 1, "min_child_weight": 1e-3}
    soft = gbdt.GBDTRegressor(loss="cross_entropy", **settings).fit(X, y)
    both = gbdt.GBDTClassifier(**settings).fit(
        np.vstack([X, X]), np.repeat([1, 0], 400), np.append(y, 1 - y)
    )
    assert_allclose(soft.predict(X), both.predict_proba(X)[:, 1], atol=1e-6)


def test_defaults_learn_soft_labels():
    model = gbdt.train(X[:300], 0.9 * CHANCES[:300] + 0.1 * FLAGS[:300], loss="cross_entropy")
    assert np.abs(model.predict(X[300:]) - CHANCES[300:]).mean() < 0.03


def test_each_label_gets_the_model_it_would_get_alone():
    model = gbdt.train(X, FLAGS, loss="log_loss", **QUICK)
    for k, y in enumerate(FLAGS.T):
        alone = gbdt.train(X, y, loss="log_loss", **QUICK)
        assert_allclose(model.predict_proba(X)[:, k], alone.predict_proba(X)[:, 1])
        assert_array_equal(model.predict(X)[:, k], alone.predict(X))
    assert_array_equal(model.predict(X[:1]), model.predict(X)[:1])


def test_defaults_take_named_columns_and_a_label_that_no_row_has():
    frame = pd.DataFrame(X, columns=list("xyz")).assign(a=FLAGS[:, 0] == 1, b=FLAGS[:, 1], c=0)
    classifier = gbdt.GBDTClassifier(eval_metric=["loss", "auc"]).fit(frame, ["a", "b", "c"])
    assert "no improvement" in classifier.validation["ending"]
    chances, truth = classifier.predict_proba(frame), frame[["a", "b", "c"]].astype(int)
    assert np.abs(chances - CHANCES * [1, 1, 0]).mean() < 0.06
    accuracy = metrics.accuracy_score(truth, classifier.predict(frame))
    assert classifier.score(frame, ["a", "b", "c"]) == accuracy


def test_metrics_match_scikit_learn():
    choices = ["auc", "average_precision", "error", metrics.hamming_loss]
    model = gbdt.train(X, FLAGS, loss="log_loss", eval_metric=choices, **QUICK)
    chances, wrong = model.predict_proba(X), metrics.hamming_loss(FLAGS, model.predict(X))
    areas = [metrics.roc_auc_score(FLAGS, chances), metrics.average_precision_score(FLAGS, chances)]
    assert_allclose([scores[-1] for scores in model.history.values()], [*areas, wrong, wrong])


def test_files_and_exports_predict_alike(tmp_path):
    model = gbdt.train(X, FLAGS, loss="log_loss", **QUICK)
    model.save(tmp_path / "model.json")
    assert_array_equal(gbdt.load(tmp_path / "model.json").predict(X), model.predict(X))
    model.to_onnx(tmp_path / "model.onnx")
    flags, chances, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X})
    assert_array_equal(flags, model.predict(X))
    assert_allclose(chances, model.predict_proba(X))
    assert_allclose(treelite.gtil.predict(model.to_treelite(), X)[:, :, 0], chances)


@pytest.mark.parametrize(
    ("y", "arguments", "message"),
    [
        (100 * CHANCES[:, 0], {"loss": "cross_entropy"}, "0 <= y <= 1"),
        (CHANCES[:, 0], {}, "cross_entropy"),
        (CHANCES, {}, "cross_entropy"),
        (FLAGS, {"ensemble": "forest"}, "single column"),
        (FLAGS, {"class_weight": "balanced"}, "class_weight"),
        (FLAGS, {"loss": "exponential"}, "loss='log_loss'"),
        (FLAGS, {"eval_set": (X, FLAGS[:, 0])}, "3 targets"),
    ],
)
def test_bad_targets_are_refused(y, arguments, message):
    with pytest.raises(ValueError, match=message):
        gbdt.train(X, y, **{"loss": "log_loss"} | arguments)
