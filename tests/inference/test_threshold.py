"""The probability from which a classifier of two classes predicts the second."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gbdt

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3))
Y = np.where(X[:, 0] + RNG.normal(size=400) > 0.5, "yes", "no")


@pytest.mark.parametrize("given", [{}, {"loss": "exponential"}, {"ensemble": "forest"}])
def test_labels_follow_the_threshold_even_where_a_probability_equals_it(given, tmp_path):
    model = gbdt.GBDTClassifier(n_estimators=10, **given).fit(X, Y)
    chances = model.predict_proba(X)[:, 1]
    assert model.threshold == 0.5
    for threshold in [0.01, 0.3, *np.unique(chances[(chances != 0.5) & (chances < 0.99)])[::25]]:
        model.threshold = threshold
        expected = np.where(chances >= threshold, "yes", "no")
        model.save(tmp_path / "model.json")
        for each in (model, gbdt.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
            assert_array_equal(each.predict(X), expected)
        assert_array_equal([model.predict(row[None])[0] for row in X[:20]], expected[:20])
        assert_array_equal(model.decision_function(X) > 0, expected == "yes")


@pytest.mark.parametrize("threshold", [0, 1, -0.1, 30, np.nan, "0.3"])
def test_a_threshold_is_a_probability(threshold):
    model = gbdt.train(X, Y, loss="log_loss", n_estimators=2)
    with pytest.raises(ValueError, match="above 0 and below 1"):
        model.threshold = threshold


def test_only_two_classes_have_a_threshold():
    model = gbdt.train(X, np.arange(400) % 3, loss="log_loss", n_estimators=2)
    assert model.threshold is None
    with pytest.raises(ValueError, match="two classes"):
        model.threshold = 0.3
