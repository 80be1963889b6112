import copy
import inspect
import json
import pickle
import subprocess
import sys
from dataclasses import fields
from datetime import date
from decimal import Decimal
from importlib import metadata

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import parametrize_with_checks

import gbdt
from gbdt import GBDTClassifier, GBDTRegressor
from gbdt.auto.parameters import Parameters
from gbdt.losses import Huber, LogLoss

QUICK = {"n_estimators": 10, "learning_rate": 0.3, "n_jobs": 1}

rng = np.random.default_rng(0)
X = pd.DataFrame({"size": rng.normal(size=200), "town": rng.choice(["Ayr", "Ely", "Rye"], 200)})
Y = (X["size"] + 2 * (X["town"] == "Ely")).to_numpy()
LABELS = np.where(Y > 1, "high", "low")
WEIGHTS = rng.uniform(0.5, 2, 200)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def bootstrap_failures(estimator):
    forms = ("dense", "sparse") if estimator.ensemble == "forest" else ()
    reason = "A bootstrap draws each repeated row by itself, as in scikit-learn's forests."
    return {f"check_sample_weight_equivalence_on_{form}_data": reason for form in forms}


@parametrize_with_checks(
    [
        cls(n_jobs=1, **settings)
        for cls in (GBDTRegressor, GBDTClassifier)
        for settings in ({}, {"ensemble": "forest", "n_estimators": 20, "min_samples_leaf": 5})
    ],
    expected_failed_checks=bootstrap_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cls", [GBDTRegressor, GBDTClassifier])
def test_parameters_are_visible(cls):
    names = set(cls().get_params())
    assert names == {field.name for field in fields(Parameters)}
    assert names == set(inspect.signature(cls).parameters)
    assert [name for name in names if f"\n{name} : " not in cls.__doc__] == []
    assert repr(cls(max_depth=2)) == f"{cls.__name__}(max_depth=2)"
    with pytest.raises(TypeError, match="Did you mean 'max_leaf_nodes'"):
        cls(num_leaves=3)


def test_every_member_of_the_model_is_offered():
    clf = GBDTClassifier(**QUICK).fit(X, LABELS)
    assert [name for name in dir(clf.model_) if name[0] != "_" and not hasattr(clf, name)] == []
    assert not hasattr(GBDTRegressor(**QUICK).fit(X, Y), "predict_proba")


def test_results_are_those_of_train():
    arguments = {"sample_weight": WEIGHTS, "offset": WEIGHTS}
    clf = GBDTClassifier(**QUICK).fit(X, LABELS, **arguments)
    model = gbdt.train(X, LABELS, loss="log_loss", **arguments, **QUICK)
    assert_array_equal(clf.decision_function(X, offset=Y), model.predict_raw(X, offset=Y))
    assert clf.score(X, LABELS, offset=Y) == np.mean(model.predict(X, offset=Y) == LABELS)
    assert_array_equal(clf.feature_importances_, model.feature_importances())
    assert clf.classes_.tolist() == ["high", "low"]
    assert clf.feature_names_in_.tolist() == ["size", "town"]
    assert (clf.n_features_in_, clf.n_estimators_) == (2, 10)


def test_several_targets():
    targets = np.column_stack([Y, -Y])
    assert GBDTRegressor(**QUICK).fit(X, targets).score(X, targets) > 0.95


def test_n_jobs_can_change_after_the_fit():
    regressor = GBDTRegressor(**QUICK).fit(X, Y).set_params(n_jobs=2)
    regressor.predict(X)
    assert regressor.model_.n_jobs == 2


@pytest.mark.parametrize(
    "estimator",
    [
        GBDTRegressor(loss="log_loss"),
        GBDTRegressor(loss=LogLoss()),
        GBDTClassifier(loss="squared_error"),
        GBDTClassifier(loss=Huber()),
    ],
)
def test_a_loss_of_the_wrong_kind_is_refused(estimator):
    with pytest.raises(ValueError, match="is not a loss for"):
        estimator.fit(X, Y > 1)


def test_model_selection_on_a_raw_frame():
    pipeline = make_pipeline(GBDTClassifier(**QUICK))
    grid = {"gbdtclassifier__max_depth": [1, 3]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc", error_score="raise")
    assert search.fit(X, LABELS).best_score_ > 0.9
    assert cross_val_score(GBDTRegressor(**QUICK), X, Y, cv=2).min() > 0.8
    calibrated = CalibratedClassifierCV(GBDTClassifier(**QUICK), cv=2).fit(X, LABELS)
    assert calibrated.score(X, LABELS) > 0.9


def test_partial_dependence_on_text():
    regressor = GBDTRegressor(**QUICK).fit(X, Y)
    result = partial_dependence(regressor, X, ["town"], categorical_features=["town"])
    assert_allclose(result["average"][0] - result["average"][0, 0], [0, 2, 0], atol=0.3)


def test_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        regressor = GBDTRegressor(**QUICK).set_fit_request(offset=True)
        regressor.set_score_request(offset=True).set_predict_request(offset=True)
        offset = 100 * WEIGHTS
        scores = cross_val_score(regressor, X, Y + offset, cv=KFold(2), params={"offset": offset})
        pipeline = make_pipeline(regressor).fit(X, Y + offset, offset=offset)
        assert np.abs(pipeline.predict(X, offset=offset) - offset - Y).mean() < 0.2
    assert scores.min() > 0.999


@pytest.mark.parametrize("class_weight", ["balanced", {"high": 3}, {"high": 3, "low": 1, "-": 2}])
def test_class_weight_acts_as_sample_weight_in_both_sets(class_weight):
    weights = compute_sample_weight(class_weight, LABELS)
    clf = GBDTClassifier(class_weight=class_weight, **QUICK).fit(X, LABELS, eval_set=(X, LABELS))
    eval_set = {"X": X, "y": LABELS, "sample_weight": weights}
    expected = GBDTClassifier(**QUICK).fit(X, LABELS, weights, eval_set=eval_set)
    assert_allclose(clf.predict_proba(X), expected.predict_proba(X))
    assert_allclose(*clf.history.values(), *expected.history.values())


def test_balanced_classes_count_sample_weights():
    clf = GBDTClassifier(class_weight="balanced", **QUICK).fit(X, LABELS, np.exp(Y))
    assert_allclose(clf.baseline, 0, atol=1e-9)


@pytest.mark.parametrize("class_weight", ["even", [1, 2], {"hihg": 2}, {"low": -1}, {"low": "2"}])
def test_bad_class_weight_is_refused(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        GBDTClassifier(class_weight=class_weight).fit(X, LABELS)


@pytest.mark.parametrize(
    "labels",
    [
        [1, 2],
        [False, True],
        ["1", "é"],
        [b"a", b"b"],
        [Decimal(1), Decimal(2)],
        [date(2020, 1, 1), date(2021, 1, 1)],
        np.array([1, 2], "datetime64[ns]"),
        pd.to_datetime(["2020-01-01", "2021-01-01"]),
    ],
)
def test_a_file_restores_the_classifier(labels, path):
    y = pd.Series(labels).take((Y > 1).astype(int))
    clf = GBDTClassifier(class_weight={labels[1]: np.float32(3)}, **QUICK).fit(X, y)
    clf.metadata["owner"] = "Ada"
    clf.save(path)
    loaded = GBDTClassifier.load(path)
    # Before NumPy 2.2, a time equals its pandas timestamp but hashes differently.
    assert list(loaded.class_weight.items()) == list(clf.class_weight.items())
    assert loaded.get_params() | {"class_weight": clf.class_weight} == clf.get_params()
    assert loaded.metadata == clf.metadata == {"owner": "Ada"}
    assert_array_equal(loaded.predict(X), clf.predict(X))
    for other in (loaded, gbdt.load(path), clone(loaded).fit(X, y)):
        assert_array_equal(other.predict_proba(X), clf.predict_proba(X))


def test_a_file_restores_a_built_in_loss(path):
    regressor = GBDTRegressor(loss=Huber(delta=0.3), eval_metric=("mae", "rmse"), **QUICK)
    regressor.fit(X, Y).save(path)
    assert GBDTRegressor.load(path).get_params() == regressor.get_params()


class MyHuber(Huber):
    pass


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("loss", MyHuber()),
        ("eval_metric", ["mae", lambda y, prediction: 0.0]),
        ("random_state", np.random.default_rng(0)),
    ],
)
def test_what_a_file_cannot_hold_blocks_a_refit(name, value, path):
    regressor = GBDTRegressor(**{name: value}, **QUICK).fit(X, Y)
    regressor.save(path)
    GBDTRegressor.load(path).save(path)
    loaded = GBDTRegressor.load(path)
    assert_array_equal(loaded.predict(X), regressor.predict(X))
    with pytest.raises(ValueError, match=rf"set_params\({name}="):
        clone(loaded).fit(X, Y)
    assert loaded.set_params(**{name: value}).fit(X, Y).score(X, Y) > 0.9


def test_a_plain_model_loads_but_does_not_refit(path):
    model = gbdt.train(X, Y, loss="absolute_error", **QUICK)
    model.save(path)
    assert_array_equal(GBDTRegressor.load(path).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="set_params"):
        GBDTRegressor.load(path).fit(X, Y)


def test_the_wrong_class_is_refused(path):
    regressor = GBDTRegressor(**QUICK).fit(X, Y)
    for saved in (regressor, regressor.model_):
        saved.save(path)
        with pytest.raises(ValueError, match=r"Use GBDTRegressor\.load"):
            GBDTClassifier.load(path)


@pytest.mark.parametrize(
    "settings", [3, {"colour": 1}, {"loss": {"loss": "x", "settings": {}}}, {"init": {"dict": [1]}}]
)
def test_damaged_settings_are_refused(settings, path):
    GBDTRegressor(**QUICK).fit(X, Y).save(path)
    document = json.loads(path.read_text())
    document["metadata"]["estimator"]["settings"] = settings
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="Cannot load"):
        GBDTRegressor.load(path)


def test_copies():
    clf = GBDTClassifier(**QUICK).fit(X, LABELS)
    for other in (pickle.loads(pickle.dumps(clf)), copy.deepcopy(clf)):
        assert_array_equal(other.predict_proba(X), clf.predict_proba(X))
    with pytest.raises(NotFittedError):
        clone(clf).predict(X)


def test_ctrl_c_keeps_the_rounds_so_far():
    def interrupt(progress):
        if progress.round == 3:
            raise KeyboardInterrupt

    regressor = GBDTRegressor(**QUICK)
    with pytest.raises(KeyboardInterrupt):
        regressor.fit(X, Y, callbacks=[interrupt])
    assert regressor.n_estimators_ == 3


def test_a_failed_fit_changes_nothing():
    clf = GBDTClassifier(**QUICK).fit(X, LABELS)
    before = dict(vars(clf))
    with pytest.raises(ZeroDivisionError):
        clf.fit(X[["size"]], Y > 0, callbacks=[lambda progress: 1 / 0])
    assert vars(clf) == before


def test_training_needs_no_scikit_learn():
    script = """
import inspect, sys
sys.modules["sklearn"] = None
import gbdt
from gbdt import *
inspect.getmembers(gbdt)
print(train([[0], [1]], [0, 1], n_estimators=2).n_rounds)
gbdt.GBDTRegressor
"""
    result = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "2"
    assert "gbdt.GBDTRegressor needs scikit-learn" in result.stderr


def test_version_is_the_projects():
    installed = next(iter(metadata.distributions(name="gbdt-exact")), None)
    if installed is None:
        pytest.skip("The package was built in place")
    assert gbdt.__version__ == installed.version


@pytest.mark.parametrize(
    "labels", [pd.cut(Y, 2), pd.to_datetime((Y > 1) * 10**9).tz_localize("Asia/Tokyo")]
)
def test_any_labels_are_scored(labels):
    y, codes = pd.Series(labels), pd.factorize(labels, sort=True)[0]
    clf, plain = (GBDTClassifier(**QUICK).fit(X, each) for each in (y, codes))
    expected = np.average(plain.predict(X) == codes[::-1], weights=WEIGHTS)
    assert clf.score(X, y[::-1].reset_index(drop=True), WEIGHTS) == pytest.approx(expected)
    assert cross_val_score(clf, X, y, cv=2, error_score="raise").min() > 0.8
    assert plain.score(X, codes + 2) == 0
    with pytest.raises(ValueError, match="same kind of labels"):
        plain.score(X, LABELS)


def test_a_forest_decides_by_the_sign_of_its_decision_function():
    clf = GBDTClassifier(ensemble="forest", n_estimators=10, n_jobs=1).fit(X, LABELS)
    assert_array_equal(clf.decision_function(X) > 0, clf.predict(X) == clf.classes_[1])


def test_prices_are_no_classes():
    with pytest.raises(ValueError, match=r"200 different numbers in 200 rows.*Fit a regressor"):
        GBDTClassifier().fit(X, np.round(1e7 + 1e6 * Y))


def test_only_text_labels_are_feature_names():
    numbers = np.c_[Y, WEIGHTS]
    regressor = GBDTRegressor(**QUICK)
    assert not hasattr(regressor.fit(pd.DataFrame(numbers), Y), "feature_names_in_")
    regressor.fit(pd.DataFrame(numbers, columns=["0", "1"]), Y)
    assert regressor.feature_names_in_.tolist() == ["0", "1"]


def test_several_quantiles_are_scored_by_their_pinball_loss():
    regressor = GBDTRegressor(loss="quantile", quantile=[0.1, 0.9], **QUICK).fit(X, Y)
    levels = np.array([0.1, 0.9])
    errors = (Y[:, None] - each for each in (regressor.predict(X), np.quantile(Y, levels)))
    ours, constant = (np.maximum(levels * e, (levels - 1) * e).mean(axis=0) for e in errors)
    assert regressor.score(X, Y) == pytest.approx(np.mean(1 - ours / constant), abs=1e-3)


@pytest.mark.parametrize("one", [1, np.int64(1)])
def test_max_features_is_never_a_count(one):
    with pytest.raises(ValueError, match=r"Pass 1\.0 for all"):
        GBDTRegressor(max_features=one).fit(X, Y)


def test_a_metric_must_take_the_weights_that_rows_have():
    clf = GBDTClassifier(eval_metric=lambda y, prediction: 0.0, **QUICK).fit(X, LABELS)
    with pytest.raises(TypeError, match="sample_weight=None"):
        clf.set_params(class_weight={"high": 2}).fit(X, LABELS)
