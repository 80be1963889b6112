"""Metrics, baselines, intervals and the rest agree with independent calculations."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from saved_models import FOLDER_2, PATHS, table_for
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier

import gbdt

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
X, NEW = (pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc")) for _ in range(2))
Y, Y_NEW = ((T.a + 0.6 * T.b).to_numpy() + 0.7 * rng.normal(size=600) for T in (X, NEW))
WEIGHT = rng.uniform(0, 2, 600) * (rng.random(600) < 0.9)
RECORDED = json.loads((FOLDER_2.parent / "version_2_results.json").read_text())
either_weight = pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])


def fit(y, **settings):
    return gbdt.train(X, y, n_estimators=25, max_leaf_nodes=4, n_jobs=1, **settings)


def check(evaluation, expected):
    assert evaluation.metrics == pytest.approx(expected)
    assert list(evaluation.baselines) == list(evaluation.intervals) == list(evaluation.metrics)
    for name, (low, high) in evaluation.intervals.items():
        assert low < evaluation.metrics[name] < high
        assert name in repr(evaluation)
        assert name in evaluation._repr_html_()
    assert next(iter(evaluation.importances)) == "a"
    assert evaluation.findings == []


def of_numbers(y, predicted, weight):
    scores = {
        "rmse": lambda *a, **k: metrics.mean_squared_error(*a, **k) ** 0.5,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
        "mape": metrics.mean_absolute_percentage_error,
    }
    return {name: score(y, predicted, sample_weight=weight) for name, score in scores.items()}


def of_classes(y, shares, labels, weight):
    flags, weights = np.eye(shares.shape[1])[y], {"sample_weight": weight}
    ranked = (y, shares[:, 1]) if shares.shape[1] == 2 else (flags, shares)
    average = "binary" if shares.shape[1] == 2 else "macro"
    return {
        "accuracy": metrics.accuracy_score(y, labels, **weights),
        "f1": metrics.f1_score(y, labels, average=average, **weights),
        "auc": metrics.roc_auc_score(*ranked, **weights),
        "average_precision": metrics.average_precision_score(*ranked, **weights),
        "log_loss": metrics.log_loss(y, shares, **weights),
    }


@either_weight
@pytest.mark.parametrize("shape", [lambda y: y, lambda y: np.c_[y, np.exp(y / 3)]])
def test_numbers(shape, weight):
    model, y = fit(shape(Y)), shape(Y_NEW)
    evaluation = model.evaluate(NEW, y, sample_weight=weight)
    check(evaluation, of_numbers(y, model.predict(NEW), weight))
    mean = np.average(y, axis=0, weights=weight) + 0 * y
    assert evaluation.baselines == pytest.approx(of_numbers(y, mean, weight))


@either_weight
@pytest.mark.parametrize("ensemble", ["boosting", "forest"])
@pytest.mark.parametrize(("edges", "threshold"), [([1], None), ([1], 0.2), ([-1, 0.5], None)])
def test_classes(edges, threshold, ensemble, weight):
    y, y_new = np.digitize([Y, Y_NEW], edges)
    model = fit(y, loss="log_loss", ensemble=ensemble)
    model.threshold = threshold
    evaluation = model.evaluate(NEW, y_new, sample_weight=weight)
    check(evaluation, of_classes(y_new, model.predict_proba(NEW), model.predict(NEW), weight))
    prior = np.bincount(y_new, weight) / np.bincount(y_new, weight).sum()
    naive = of_classes(y_new, np.tile(prior, (600, 1)), np.full(600, prior.argmax()), weight)
    assert evaluation.baselines == pytest.approx(naive)
    counts = metrics.confusion_matrix(y_new, model.predict(NEW), sample_weight=weight)
    assert_allclose(evaluation.confusion.shares, counts / counts.sum())


def test_each_threshold_gives_what_setting_it_would():
    model, y = fit(Y > 0.5, loss="log_loss"), Y_NEW > 0.5
    table = pd.DataFrame(model.evaluate(NEW, y, sample_weight=WEIGHT).thresholds)
    assert len(table) > 50
    for model.threshold, *scores, flagged in table.to_numpy()[::9]:
        said = model.predict(NEW)
        expected = metrics.precision_recall_fscore_support(
            y, said, average="binary", sample_weight=WEIGHT
        )
        assert_allclose(scores, expected[:3])
        assert_allclose(flagged, np.average(said, weights=WEIGHT))


def test_several_labels():
    y, y_new = (np.c_[each > 0, each > 1] for each in (Y, Y_NEW))
    model = fit(y, loss="log_loss")
    shares, said = model.predict_proba(NEW), model.predict(NEW)
    expected = {
        "accuracy": 1 - metrics.hamming_loss(y_new, said),
        "f1": metrics.f1_score(y_new, said, average="macro"),
        "auc": metrics.roc_auc_score(y_new, shares),
        "average_precision": metrics.average_precision_score(y_new, shares),
        "log_loss": metrics.log_loss(y_new.ravel(), shares.ravel()),
    }
    check(model.evaluate(NEW, y_new), expected)


def test_counts_with_an_offset_and_all_by_name():
    exposure = np.random.default_rng(1).uniform(1, 5, 600)
    y, y_new = (np.floor(exposure * np.exp(each / 2)) for each in (Y, Y_NEW))
    model = fit(y, loss="poisson", offset=np.log(exposure))
    table = NEW.assign(n=y_new, log=np.log(exposure), w=WEIGHT)
    evaluation = model.evaluate(table, "n", offset="log", sample_weight="w")
    predicted = model.predict(NEW, offset=table.log)
    expected = of_numbers(y_new, predicted, WEIGHT)
    del expected["mape"]
    deviance = metrics.mean_poisson_deviance(y_new, predicted, sample_weight=WEIGHT)
    check(evaluation, expected | {"poisson": deviance / 2})
    rate = WEIGHT @ y_new / (WEIGHT @ exposure)
    assert_allclose(evaluation.baselines["mae"], of_numbers(y_new, rate * exposure, WEIGHT)["mae"])
    assert "no mape, since some of y is 0" in repr(evaluation)
    assert model.evaluate(NEW).metrics == {}
    with pytest.raises(ValueError, match="needs offset="):
        model.evaluate(NEW, y_new)


@pytest.mark.parametrize("levels", [[0.8], [0.1, 0.5, 0.9]])
def test_quantiles(levels):
    model = fit(Y, loss="quantile", quantile=levels)
    bounds, evaluation = model.predict(NEW).reshape(600, -1).T, model.evaluate(NEW, Y_NEW)
    pinball = [
        metrics.mean_pinball_loss(Y_NEW, bound, alpha=level)
        for level, bound in zip(levels, bounds, strict=True)
    ]
    is_inside = (bounds[-1] >= Y_NEW) & ((bounds[0] <= Y_NEW) | (len(levels) == 1))
    check(evaluation, {"quantile": np.mean(pinball), "coverage": is_inside.mean()})
    assert_allclose(evaluation.calibration[1:], [levels, (bounds >= Y_NEW).mean(axis=1)])


def test_ranking_with_queries_in_any_order():
    (y, y_new), query = np.digitize([Y, Y_NEW], [-1, 0, 1]), np.arange(600) % 40
    model = fit(y, loss="lambdarank", group=query)
    gains, scores = (each.reshape(15, 40).T for each in (2.0**y_new - 1, model.predict(NEW)))
    expected = {f"ndcg@{k}": metrics.ndcg_score(gains, scores, k=k) for k in (10, 5, 1)}
    evaluation = model.evaluate(NEW, y_new, group=query)
    check(evaluation, expected)
    assert_allclose(evaluation.baselines["ndcg@10"], metrics.ndcg_score(gains, 0 * scores, k=10))


@pytest.mark.parametrize("loss", ["cox", "aft"])
def test_survival(loss):
    y, y_new = (np.c_[np.exp(-each).clip(max=4), np.exp(-each) < 4] for each in (Y, Y_NEW))
    model = fit(y, loss=loss)
    evaluation = model.evaluate(NEW, y_new)
    risk, (time, event) = model.predict(NEW) * (1 if loss == "cox" else -1), y_new.T
    pairs = (time[:, None] < time) & (event[:, None] > 0)
    concordance = (1 + np.sign(risk[:, None] - risk)[pairs].mean()) / 2
    check(evaluation, evaluation.metrics | {"concordance": concordance})
    assert evaluation.baselines["concordance"] == 0.5
    assert evaluation.baselines[loss] > evaluation.metrics[loss]
    when = np.median(time[event > 0])  # No row is censored before it, so shares can be counted.
    said = pd.Series(model.predict_survival(NEW, when)[:, 0])
    bins = np.sort(said)[60::60].searchsorted(said)
    assert_allclose(evaluation.calibration.predicted, said.groupby(bins).mean())
    assert_allclose(evaluation.calibration.observed, pd.Series(time > when).groupby(bins).mean())


@pytest.mark.parametrize("path", [*PATHS, *sorted(FOLDER_2.glob("*.json"))], ids=lambda x: x.stem)
def test_the_files_of_earlier_releases_evaluate(path):
    model = gbdt.load(path)
    rows = RECORDED[path.stem]["rows"] if path.parent == FOLDER_2 else table_for(model, 6)
    given = {"offset": 0} if model.needs_offset else {}
    y = model.predict(rows, **given)
    if model.survival:
        y = np.column_stack([y, np.ones(len(y))])
    elif model.parameters.get("loss", "").startswith("quantile"):
        y = y.reshape(len(y), -1)[:, 0]
    elif model.parameters.get("loss", "").startswith("lambdarank"):
        y, given = np.arange(len(y)) % 3, {"group": np.zeros(len(y), int)}
    evaluation = model.evaluate(rows, y, **given)
    assert "cannot be compared" in evaluation._repr_html_()
    assert evaluation.metrics
    assert evaluation.metrics.get("rmse", 0) == pytest.approx(0, abs=1e-9)
    assert evaluation.metrics.get("accuracy", 1) == 1


def test_many_classes_show_their_commonest_mistakes_and_get_intervals_of_the_right_width():
    y = np.arange(3000) % 40
    model = gbdt.train({"x": y}, y, loss="log_loss", n_estimators=10, n_jobs=1)
    evaluation = model.evaluate({"x": np.where(y < 10, 39, y)}, y)
    assert evaluation.confusion.shares[3, 39] == pytest.approx(1 / 40)
    assert "3 → 39" in evaluation._repr_html_()
    low, high = evaluation.intervals["accuracy"]
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(0.75 * 0.25 / 3000), rel=0.3)


def test_models_from_elsewhere_say_what_cannot_be_compared():
    forest = RandomForestClassifier(10, max_depth=3, random_state=0).fit(X, Y > 0)
    evaluation, y = gbdt.convert(forest).evaluate(NEW, Y_NEW > 0), (Y_NEW > 0) * 1
    check(evaluation, of_classes(y, forest.predict_proba(NEW), forest.predict(NEW), None))
    assert "cannot be compared" in evaluation.notes[0]
    boosted = HistGradientBoostingRegressor(max_iter=5).fit(X, Y)
    check(gbdt.convert(boosted).evaluate(NEW, Y_NEW), of_numbers(Y_NEW, boosted.predict(NEW), None))
    assert "latest fit" in fit(Y, init=fit(Y)).evaluate(NEW).notes[0]


@pytest.mark.parametrize("n_units", [1000, 20_000])
@pytest.mark.parametrize("n_copies", [1, 3])
def test_an_interval_is_as_wide_as_the_independent_rows_make_it(n_units, n_copies):
    model, draw = fit(Y), np.random.default_rng(2)
    rows, noise = draw.normal(size=(n_units, 3)), draw.normal(size=n_units)
    unit = draw.permutation(np.arange(n_units).repeat(n_copies))
    y = model.predict(rows) + noise
    low, high = model.evaluate(rows[unit], y[unit], group=unit).intervals["mae"]
    assert high - low == pytest.approx(2 * 1.96 * np.abs(noise).std() / n_units**0.5, rel=0.2)


def test_calibration_shows_a_bias_and_segments_show_where_it_lies():
    model = fit(Y)
    evaluation = model.evaluate(NEW, model.predict(NEW) + 2)
    assert_allclose(evaluation.calibration.observed, evaluation.calibration.predicted + 2)
    assert evaluation.segments == []
    table = NEW.assign(b=NEW.b.mask(NEW.c > 1))
    y = model.predict(table.to_numpy()) + np.where(table.b.isna(), 5, 1)
    worst = model.evaluate(table, y).segments[0]
    assert worst[:2] == ("b", "missing")
    assert_allclose([worst.share, worst.score], [np.mean(NEW.c > 1), 5])


@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_a_few_rows_of_one_class(n_rows):
    evaluation = fit(Y > 0, loss="log_loss").evaluate(NEW[:n_rows], [False] * n_rows)
    assert list(evaluation.metrics) == ["accuracy", "f1", "log_loss"]
    assert "no auc or average_precision" in evaluation._repr_html_()
    assert np.isnan(evaluation.intervals["accuracy"]).all() == (n_rows == 1)


def test_two_classes_with_an_output_each():
    xgboost, y = pytest.importorskip("xgboost"), (Y_NEW > 0) * 1
    settings = {"objective": "multi:softprob", "num_class": 2, "max_depth": 2, "nthread": 1}
    model = gbdt.convert(xgboost.train(settings, xgboost.DMatrix(X, Y > 0), 4))
    model.threshold = 0.3
    check(model.evaluate(NEW, y), of_classes(y, model.predict_proba(NEW), model.predict(NEW), None))


def test_counts_that_are_all_zero_have_no_baseline():
    model = fit(np.exp(Y), loss="poisson")
    evaluation = model.evaluate(NEW, 0 * Y)
    assert_allclose(evaluation.metrics["mae"], model.predict(NEW).mean())
    assert np.isnan(evaluation.baselines["mae"])


def test_a_model_that_is_worse_than_a_constant_is_called_so():
    model = fit(Y)
    assert "rmse is clearly worse than a constant" in model.evaluate(NEW, -Y_NEW).notes[0]
    assert not any("worse" in note for note in model.evaluate(NEW, Y_NEW).notes)


def test_bad_input_is_refused():
    model = fit(Y > 0, loss="log_loss")
    for arguments, words in [
        ((NEW[:0],), "from 1 to"),
        ((NEW[["a", "b"]],), "missing columns"),
        ((NEW, "ill"), "unknown column"),
        ((NEW, Y_NEW[:9] > 0), "600"),
        ((NEW, ["maybe"] * 600), "maybe"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.evaluate(*arguments)


def test_an_estimator_evaluates_and_the_result_pickles():
    estimator = gbdt.GBDTRegressor(n_estimators=5).fit(X, Y)
    evaluation = pickle.loads(pickle.dumps(estimator.evaluate(NEW, Y_NEW)))
    assert evaluation.metrics["r2"] == pytest.approx(estimator.score(NEW, Y_NEW))
