"""Cox and accelerated failure time, against brute force, SciPy and XGBoost."""

import json
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from problems import reviews
from scipy import optimize, special, stats

import gbdt
from gbdt.losses import AFT, Cox
from gbdt.losses.lifetimes import Lifetimes

QUICK = {"n_estimators": 10, "max_leaf_nodes": 4, "n_jobs": 1}
TIMES = [0.2, 0.5, 1, 2]
each_loss = pytest.mark.parametrize("loss", ["cox", "aft"])


def follow(loss, effect, rng):
    """Censored times that the loss describes, and each row's true survival at `TIMES`."""
    law = stats.expon if loss == "cox" else stats.fisk(2)
    pace = np.exp(effect)
    end, stop = law.rvs(size=len(pace), random_state=rng) / pace, rng.exponential(3, len(pace))
    return np.column_stack([np.minimum(end, stop), end <= stop]), law.sf(np.outer(pace, TIMES))


def patients(loss, n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, *follow(loss, (X[:, 0] > 0) - 0.5 * (X[:, 1] > 0), rng)


def tied_rows(seed, spread=1.0):
    rng = np.random.default_rng(seed)
    y = np.array([rng.integers(1, 8, 30), rng.random(30) < 0.6], float)
    return y, spread * rng.normal(size=30), rng.uniform(0.1, 3, 30) * (rng.random(30) < 0.8)


def partial_likelihood(y, raw, weight):
    """Negated, and relative to equal scores."""
    time, event = y
    return sum(
        weight[i] * (special.logsumexp(raw[later], b=weight[later] / weight[later].sum()) - raw[i])
        for i in np.flatnonzero(event * weight)
        for later in [(time >= time[i]) & (weight > 0)]
    )


def concordance(y, risk, weight):
    (time, event), right, total = y, 0, 0
    for i, j in product(np.flatnonzero(event), range(len(time))):
        if time[j] > time[i] or (time[j] == time[i] and not event[j]):
            right += weight[i] * weight[j] * (1 + np.sign(risk[i] - risk[j])) / 2
            total += weight[i] * weight[j]
    return right / total


def log_logistic_losses(y, raw, scale):
    law = stats.logistic(raw, scale)
    return -np.where(y[1], law.logpdf(np.log(y[0])), law.logsf(np.log(y[0])))


@pytest.mark.parametrize("spread", [1, 2000])
@pytest.mark.parametrize("seed", range(3))
def test_cox_matches_the_partial_likelihood(seed, spread):
    y, raw, weight = tied_rows(seed, spread)
    lifetimes, cost = Lifetimes(y), partial_likelihood(y, raw, weight)
    assert weight @ (lifetimes.cox_losses(raw, weight) - y[1]) == pytest.approx(cost)
    up, down = (
        np.array([partial_likelihood(y, raw + step, weight) for step in size * np.eye(30)])
        for size in (1e-3, -1e-3)
    )
    expected = lifetimes.expected_events(raw, weight)
    assert_allclose(weight * (expected - y[1]), (up - down) / 2e-3, atol=1e-5)
    assert (weight * expected >= (up + down - 2 * cost) / 1e-6 - 1e-3).all()


def test_cox_ignores_a_shift_of_all_scores():
    (y, raw, _), (near, far) = tied_rows(0), np.empty((2, 2, 30))
    Cox().derivatives(y, raw, *near)
    Cox().derivatives(y, raw + 1e6, *far)
    assert_allclose(far, near, atol=1e-8)
    assert_allclose(Cox().value(y, raw - 1e6), Cox().value(y, raw), atol=1e-8)


@pytest.mark.parametrize("scale", [0.05, 1.0, 3.0])
def test_aft_matches_the_likelihood(scale):
    (y, raw, _), (grad, hess) = tied_rows(0), np.empty((2, 30))
    down, cost, up = (log_logistic_losses(y, raw + step, scale) for step in (-1e-4, 0, 1e-4))
    AFT(scale).derivatives(y, raw, grad, hess)
    assert_allclose(AFT(scale).value(y, raw), cost, atol=1e-10)
    assert_allclose(grad, (up - down) / 2e-4, atol=1e-4)
    assert_allclose(hess, (up + down - 2 * cost) / 1e-8, atol=1e-3)


def test_aft_starts_from_the_likeliest_median_and_scale():
    _, y, _ = patients("aft")
    model = gbdt.train(np.zeros((len(y), 1)), y, loss="aft", n_estimators=1)
    best = optimize.minimize(
        lambda p: log_logistic_losses(y.T, *p).mean(), [0, 1], bounds=[(-5, 5), (0.1, 5)]
    )
    assert_allclose([model.baseline[0], model.survival.scale], best.x, atol=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_concordance_matches_a_count_of_pairs(seed):
    y, raw, weight = tied_rows(seed)
    risk = raw.round()
    assert Lifetimes(y).concordance(risk, weight) == pytest.approx(concordance(y, risk, weight))


def test_cox_leaves_match_xgboost():
    X, y, _ = patients("cox")  # Without ties, where XGBoost's gradient follows the rows' order.
    X = X > 0
    shared = {"n_estimators": 60, "learning_rate": 0.5, "max_depth": 1, "n_jobs": 1}
    ours = gbdt.train(X, y, loss="cox", **shared).predict_raw(X)
    peer = xgboost.XGBRegressor(objective="survival:cox", **shared)
    theirs = np.log(peer.fit(X, y[:, 0] * (2 * y[:, 1] - 1)).predict(X))
    assert_allclose(ours - ours.mean(), theirs - theirs.mean(), atol=0.01)


def test_aft_leaves_match_xgboost():
    X, y, _ = patients("aft")
    X, shared = X > 0, {"learning_rate": 0.5, "max_depth": 1, "n_jobs": 1}
    ours = gbdt.train(X, y, loss=AFT(0.5), n_estimators=60, **shared).predict(X)
    upper = np.where(y[:, 1], y[:, 0], np.inf)
    data = xgboost.DMatrix(X, label_lower_bound=y[:, 0], label_upper_bound=upper)
    noise = {"aft_loss_distribution": "logistic", "aft_loss_distribution_scale": 0.5}
    peer = xgboost.train({"objective": "survival:aft", **noise, **shared}, data, 60)
    assert_allclose(ours, peer.predict(data), rtol=0.01)


@each_loss
def test_held_out_rows_stay_out_of_training(loss):
    X, y, _ = patients(loss)
    X = np.column_stack([X > 0, np.arange(400) >= 300]).astype(float)
    settings = {"loss": loss, "min_samples_leaf": 5, **QUICK}
    settings |= {"subsample": 1.0, "min_split_significance": 0, "column_pairs": False}
    settings["max_features"] = 1.0
    masked = gbdt.train(
        X, y, time_column=3, validation_fraction=0.25, n_folds=1, refit=False, **settings
    )
    apart = gbdt.train(
        X[:300], y[:300], eval_set=(X[300:], y[300:]), early_stopping=True, **settings
    )
    assert_allclose(masked.history["validation_loss"], apart.history["validation_loss"], 1e-6)


@each_loss
def test_whole_weights_repeat_rows(loss):
    X, y, _ = patients(loss)
    weight = np.random.default_rng(0).integers(4, size=400)
    settings = {"loss": loss, "min_samples_leaf": 1, **QUICK}
    weighted = gbdt.train(X, y, sample_weight=weight, **settings)
    repeated = gbdt.train(X.repeat(weight, 0), y.repeat(weight, 0), **settings)
    assert_allclose(*(m.predict_survival(X, TIMES) for m in (weighted, repeated)), atol=1e-6)


@each_loss
def test_default_curves_are_near_the_truth_in_any_unit(loss):
    (X, y, _), (X_new, _, truth) = patients(loss, 3000), patients(loss, seed=1)
    curves = gbdt.train(X, y, loss=loss).predict_survival(X_new, TIMES)
    assert np.abs(curves - truth).mean() < 0.025
    scaled = gbdt.train(X, y * [1e9, 1], loss=loss)
    assert_allclose(scaled.predict_survival(X_new, np.multiply(TIMES, 1e9)), curves, atol=0.01)


def test_equal_scores_give_the_kaplan_meier_curve():
    y, _, _ = tied_rows(0)
    model = gbdt.train(np.zeros((30, 1)), y.T, loss="cox", n_estimators=1)
    curve = stats.ecdf(stats.CensoredData.right_censored(y[0], y[1] == 0)).sf
    times = np.arange(0, 9, 0.5)
    assert_allclose(model.predict_survival([[0]], times)[0], curve.evaluate(times), atol=1e-9)


def test_curves_come_from_the_validation_rows():
    (X, y, _), (X_new, y_new, _) = patients("cox"), patients("cox", seed=1)
    model = gbdt.train(X, y, loss="cox", eval_set=(X_new, y_new), **QUICK)
    assert model.survival.times == sorted(y_new[y_new[:, 1] == 1, 0])
    overfit = {"loss": "aft", "n_estimators": 100, "min_samples_leaf": 1}
    assert gbdt.train(X, y, eval_set=(X_new, y_new), **overfit).survival.scale > 0.7


@each_loss
def test_every_form_of_y_gives_one_model(loss):
    X, y, _ = patients(loss)
    frame = pd.DataFrame(X, columns=list("abc")).assign(days=y[:, 0], died=y[:, 1] == 1)
    structured = np.array([(event, time) for time, event in y], [("status", "?"), ("t", "f8")])
    expected = gbdt.train(frame, ["days", "died"], loss=loss, **QUICK).predict(frame)
    for form in (y, y.tolist(), frame[["days", "died"]], structured):
        assert_array_equal(gbdt.train(X, form, loss=loss, **QUICK).predict(X), expected)


@each_loss
def test_text_tells_the_risk(loss):
    texts, signal = reviews(1500)
    y, _ = follow(loss, signal / 2, np.random.default_rng(0))
    X = pd.DataFrame({"note": texts})
    assert gbdt.GBDTRegressor(loss=loss).fit(X[:1200], y[:1200]).score(X[1200:], y[1200:]) > 0.65


@each_loss
def test_score_and_metrics_are_the_concordance(loss):
    (X, y, _), (X_new, y_new, _) = patients(loss), patients(loss, 80, seed=1)
    weight, sign = np.linspace(1, 2, 80), 1 if loss == "cox" else -1

    def own(y, prediction, sample_weight=None):
        return concordance(y.T, sign * prediction, sample_weight)

    eval_set = {"X": X_new, "y": y_new, "sample_weight": weight}
    built_in, function = (
        gbdt.GBDTRegressor(loss=loss, eval_metric=metric, early_stopping=True, **QUICK).fit(
            X, y, eval_set=eval_set
        )
        for metric in ("concordance", own)
    )
    best = own(y_new, built_in.predict(X_new), weight)
    assert best > 0.55
    assert built_in.score(X_new, y_new, weight) == pytest.approx(best)
    assert max(built_in.history["validation_concordance"]) == pytest.approx(best)
    assert function.score(X_new, y_new, weight) == pytest.approx(best)


@each_loss
def test_cross_validation_scores_each_fold(loss):
    X, y, _ = patients(loss, 120)
    result = gbdt.cross_validate(X, y, cv=2, loss=loss, eval_metric="concordance", **QUICK)
    risk = result.predictions * (1 if loss == "cox" else -1)
    expected = [concordance(y[test].T, risk[test], np.ones(120)) for _, test in result.splits]
    assert_allclose(result.scores["concordance"], expected)


@each_loss
def test_curves_survive_saving_and_continuing(loss, tmp_path):
    X, y, _ = patients(loss)
    model = gbdt.train(X, y, loss=loss, **QUICK)
    model.save(tmp_path / "model.json")
    for copy in (gbdt.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_survival(X, TIMES), model.predict_survival(X, TIMES))
    continued = gbdt.train(X, y, loss=loss, init=model, **QUICK)
    whole = gbdt.train(X, y, loss=loss, **QUICK | {"n_estimators": 20})
    assert_allclose(continued.predict_survival(X, TIMES), whole.predict_survival(X, TIMES))
    with pytest.raises(ValueError, match=f"init was fitted with loss='{loss}'"):
        gbdt.train(X, y, loss="aft" if loss == "cox" else "cox", init=model)


@pytest.mark.parametrize(
    "survival",
    [
        {"loss": "cox", "times": [2, 1], "log_hazards": [0, 1]},
        {"loss": "cox", "times": [1, 2], "log_hazards": [1, 0]},
        {"loss": "cox", "times": [1, 2], "log_hazards": [0]},
        {"loss": "cox", "times": [1], "log_hazards": ["nan"]},
        {"loss": "aft", "scale": 0},
        {"loss": "aft"},
    ],
)
def test_damaged_curves_are_refused(survival, tmp_path):
    path = tmp_path / "model.json"
    gbdt.train(*patients("cox")[:2], loss="cox", **QUICK).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"survival": survival}))
    with pytest.raises(ValueError, match=r"model\.json: .*survival"):
        gbdt.load(path)


@each_loss
@pytest.mark.parametrize(
    "y", [[[5, 1]] * 60, [[1, 1]] + [[2, 0]] * 59, [[1, 0]] * 59 + [[2, 1]], [[3, 1]]], ids=len
)
def test_barely_informative_targets_give_curves(loss, y):
    X = np.random.default_rng(0).normal(size=(len(y), 2))
    curves = gbdt.train(X, y, loss=loss).predict_survival(X, [0, 1, 2, 9])
    assert (curves[:, 0] == 1).all()
    assert (np.diff(curves) <= 0).all()


@pytest.mark.parametrize(
    ("y", "arguments", "message"),
    [
        ([1, 2, 3], {}, "needs two columns"),
        ([[1, 4], [0, 5], [1, 6]], {}, "swapped"),
        ([[4, 1], [5, 2], [6, 1]], {}, "must be 0 or 1, but in row 1 it is 2"),
        ([[4, 1], [-5, 0], [6, 1]], {}, "negative, but in row 1"),
        ([[4, 1], [np.nan, 0], [6, 1]], {}, "NaN or missing"),
        ([[4, "dead"], [5, "alive"], [6, "dead"]], {}, "the event as 0 or 1"),
        ([[4, 0], [5, 0], [6, 0]], {}, "has no event"),
        ([[4, 1], [5, 0], [6, 0]], {"sample_weight": [0, 1, 1]}, "weight to some event"),
        ([[4, 1], [0, 1], [6, 1]], {"loss": "aft"}, "times above 0"),
        ([[4, 1], [5, 1], [6, 1]], {"eval_metric": "rmse"}, "concordance"),
        ([[4, 0], [5, 0], [6, 1]], {"eval_metric": "concordance"}, "another row outlived"),
    ],
)
def test_bad_targets_are_refused(y, arguments, message):
    with pytest.raises(ValueError, match=message):
        gbdt.train(np.eye(3), y, **{"loss": "cox"} | arguments)


def test_a_structured_array_points_to_the_survival_losses():
    with pytest.raises(TypeError, match="loss='cox' or 'aft'"):
        gbdt.train(np.eye(3), np.ones(3, [("status", "?"), ("time", "f8")]))


def test_curves_need_a_survival_model_and_times():
    X, y, _ = patients("cox")
    with pytest.raises(ValueError, match="loss='cox' or 'aft'"):
        gbdt.train(X, y, **QUICK).predict_survival(X, 1)
    with pytest.raises(ValueError, match="none below 0"):
        gbdt.train(X, y, loss="cox", **QUICK).predict_survival(X, -1)
