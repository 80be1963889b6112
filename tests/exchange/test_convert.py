"""A converted model is compared with the library that it came from."""

import copy
import subprocess
import sys

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from peer_models import FRAME, FRAME_Y, FULL, TARGETS, X, Y, edge_rows, extreme, light
from scipy import sparse
from sklearn import ensemble
from sklearn.linear_model import LinearRegression
from threadpoolctl import threadpool_limits

import gbdt
from gbdt.exchange.foreign import float32_at_most, float32_below

XGBOOST = tuple(map(int, xgb.__version__.split(".")[:2]))
GARBLES_LEVELS = XGBOOST < (3, 4)  # All but ASCII ones.


def scikit(name, **settings):
    rounds = "max_iter" if name.startswith("Hist") else "n_estimators"
    return getattr(ensemble, name)(**{rounds: 6, "random_state": 0} | settings)


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    with threadpool_limits(1):
        yield


def assert_same(model, other, rows):
    tolerance = 1e-5 if isinstance(other, xgb.XGBModel) else 1e-11
    if model.classes is None:
        assert_allclose(model.predict(rows), other.predict(rows), tolerance, tolerance)
    else:
        assert_allclose(model.predict_proba(rows), other.predict_proba(rows), atol=tolerance)
        assert_array_equal(model.predict(rows), other.predict(rows))


CASES = [
    (light(), "real"),
    (light(objective="poisson"), "positive"),
    (light(objective="cross_entropy"), "two"),
    (light(objective=lambda y, raw: (raw - y, np.ones(len(y)))), "real"),
    (light(boosting_type="dart"), "real"),
    (light(use_missing=False), "real"),
    (light(min_child_samples=400), "real"),
    (light(boosting_type="rf", subsample=0.5, subsample_freq=1), "real"),
    (light("Classifier", boosting_type="rf", subsample=0.5, subsample_freq=1), "words"),
    (light("Classifier", sigmoid=0.7), "yes_no"),
    (light("Classifier"), "words"),
    (extreme(), "real"),
    (extreme(tree_method="exact", gamma=5), "real"),
    (extreme(booster="dart", rate_drop=0.5), "real"),
    (extreme(objective="reg:gamma"), "positive"),
    (extreme(objective="reg:tweedie"), "positive"),
    (extreme(objective="count:poisson"), "positive"),
    (extreme(objective="survival:cox"), "positive"),
    (extreme(objective="reg:logistic"), "two"),
    (extreme(objective="binary:logitraw"), "two"),
    (extreme(objective="reg:absoluteerror"), "real"),
    (extreme(objective="reg:quantileerror", quantile_alpha=[0.45, 0.5, 0.55]), "real"),
    (extreme(), "pair"),
    (extreme(multi_strategy="multi_output_tree"), "pair"),
    (extreme("Classifier"), "two"),
    (extreme("Classifier", base_score=1e-7), "two"),
    (extreme("Classifier", base_score=1 - 1e-7), "two"),
    (extreme("Classifier", booster="dart", rate_drop=0.5, one_drop=True), "three"),
    (extreme(n_estimators=0, base_score=2), "real"),
    (extreme("Classifier", num_parallel_tree=2, subsample=0.5), "three"),
    (extreme("Classifier", objective="multi:softmax"), "three"),
    (extreme("Classifier", multi_strategy="multi_output_tree"), "three"),
    (extreme("RFRegressor"), "real"),
    (scikit("GradientBoostingRegressor", n_estimators=200, n_iter_no_change=1), "real"),
    (scikit("GradientBoostingClassifier"), "words"),
    (scikit("GradientBoostingClassifier", init="zero"), "two"),
    (scikit("GradientBoostingClassifier", loss="exponential"), "yes_no"),
    (scikit("HistGradientBoostingRegressor", loss="gamma"), "positive"),
    (scikit("HistGradientBoostingRegressor", max_iter=99, early_stopping=True), "real"),
    (scikit("HistGradientBoostingClassifier"), "yes_no"),
    (scikit("HistGradientBoostingClassifier"), "words"),
    (scikit("RandomForestRegressor"), "pair"),
    (scikit("RandomForestClassifier", n_estimators=20), "yes_no"),
    (scikit("ExtraTreesRegressor"), "real"),
    (scikit("ExtraTreesClassifier"), "words"),
]


@pytest.mark.parametrize(("other", "target"), CASES)
def test_predicts_as_the_original_at_thresholds(other, target, tmp_path):
    with_nan = not type(other).__name__.startswith("GradientBoosting")
    model = gbdt.convert(other.fit(X if with_nan else FULL, TARGETS[target]))
    model.save(tmp_path / "model.json")
    assert_same(gbdt.load(tmp_path / "model.json"), other, edge_rows(model, with_nan))


def test_float32_thresholds_are_the_last_value_that_goes_left():
    top = float(np.finfo(np.float32).max)
    cuts = np.array([0, 1e-45, 0.1, 1, 1 + 2**-23, -3.3, top, -top], np.float32).astype(float)
    for move, goes_left in [(float32_at_most, np.less_equal), (float32_below, np.less)]:
        with np.errstate(over="ignore"):
            assert goes_left(move(cuts).astype(np.float32), cuts).all()
            assert not goes_left(np.nextafter(move(cuts), np.inf).astype(np.float32), cuts).any()


def test_early_stopping_follows_each_original():
    stop = {"eval_set": [(X[300:], Y[300:])]}
    other = extreme(n_estimators=99, early_stopping_rounds=3)
    booster = other.fit(X[:300], Y[:300], verbose=False, **stop).get_booster()
    assert_same(gbdt.convert(other), other, X)
    assert gbdt.convert(other).n_rounds < gbdt.convert(booster).n_rounds
    assert_allclose(gbdt.convert(booster).predict(X), booster.inplace_predict(X), atol=1e-5)

    settings = {"verbose": -1, "early_stopping_round": 3, "num_threads": 1}
    data, valid = lgb.Dataset(X[:300], Y[:300]), lgb.Dataset(X[300:], Y[300:])
    booster = lgb.train(settings, data, valid_sets=[valid], keep_training_booster=True)
    assert gbdt.convert(booster).n_rounds == booster.best_iteration < booster.current_iteration()
    assert_same(gbdt.convert(booster), booster, X)


def test_a_booster_with_a_class_objective_is_a_classifier():
    booster = light("Classifier").fit(X, TARGETS["three"]).booster_
    assert_allclose(gbdt.convert(booster).predict_proba(X), booster.predict(X))
    booster = extreme("Classifier").fit(X, TARGETS["two"]).get_booster()
    assert_allclose(gbdt.convert(booster).predict_proba(X)[:, 1], booster.inplace_predict(X), 1e-5)


@pytest.mark.parametrize(
    "other",
    [
        light(min_data_per_group=5),
        extreme(enable_categorical=True),
        extreme(enable_categorical=True, max_cat_to_onehot=9),
        extreme(enable_categorical=True, n_estimators=50, early_stopping_rounds=2),
        scikit("HistGradientBoostingRegressor"),
    ],
)
def test_levels_and_columns_match_by_name(other, tmp_path):
    stops = getattr(other, "early_stopping_rounds", None)
    other.fit(FRAME, FRAME_Y, **{"eval_set": [(FRAME, Y)], "verbose": False} if stops else {})
    needs_frame = GARBLES_LEVELS and isinstance(other, xgb.XGBModel)
    gbdt.convert(other, FRAME if needs_frame else None).save(tmp_path / "model.json")
    model = gbdt.load(tmp_path / "model.json")
    plain = FRAME.astype({"city": object, "shop": int})[["shop", "size", "city"]]
    assert_allclose(model.predict(plain), other.predict(FRAME), atol=1e-5)
    if not isinstance(other, xgb.XGBModel):  # XGBoost refuses unseen levels.
        assert_same(model, other, FRAME.assign(city=pd.Categorical(["q", "new"] * 200)))


@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]"])
def test_xgboost_levels_in_any_script(dtype):
    levels = pd.Index(["é", "東京", "ab", "z"], dtype=dtype)
    frame = pd.DataFrame({"city": pd.Categorical.from_codes(np.arange(400) % 4, levels)})
    other = extreme(enable_categorical=True).fit(frame, np.arange(400) % 4)
    if GARBLES_LEVELS:
        with pytest.raises(ValueError, match="did not keep"):
            gbdt.convert(other)
        assert_same(gbdt.convert(other, frame), other, frame)
    else:
        assert_same(gbdt.convert(other), other, frame)


def test_the_training_frame_supplies_what_lightgbm_forgets():
    frame = FRAME.assign(shop=FRAME["shop"].cat.as_ordered()).rename(columns={"size": "the size"})
    other = light().fit(frame, FRAME_Y)
    with pytest.raises(ValueError, match=r"gbdt.convert\(model, X\)"):
        gbdt.convert(other)
    with pytest.raises(ValueError, match="order of training"):
        gbdt.convert(other, frame.iloc[:, ::-1])
    assert_same(gbdt.convert(other, frame.head(1)), other, frame)


def test_lightgbm_levels_are_not_given_to_the_wrong_column():
    frame = FRAME[["shop"]].assign(code=np.arange(400) % 4)
    other = light().fit(frame, FRAME_Y + frame["code"], categorical_feature=["code"])
    with pytest.raises(ValueError, match="not which columns"):
        gbdt.convert(other)
    assert_same(gbdt.convert(other, frame), other, frame)


def test_column_names_are_not_read_as_lightgbm_settings():
    frame = pd.DataFrame(X, columns=["threshold", "Tree", "is_linear", "objective"])
    other = light().fit(frame, Y)
    assert_same(gbdt.convert(other), other, frame)


def test_categories_given_as_codes():
    rows = np.c_[FULL[:, 0], np.where(np.isnan(X[:, 1]), np.nan, np.arange(400) % 7 * 3)]
    y = Y + 4 * (rows[:, 1] % 2 != 0)
    other = light(min_data_per_group=5).fit(rows, y, categorical_feature=[1])
    assert_same(gbdt.convert(other), other, np.r_[rows, [[0, -1], [0, 1], [0, 999]]])
    other = extreme(enable_categorical=True, feature_types=["q", "c"]).fit(rows, y)
    with pytest.raises(ValueError, match="did not keep"):
        gbdt.convert(other)
    assert_same(gbdt.convert(other, rows), other, rows)


def batch(codes, are_levels=True):
    """Rows whose second column holds ``codes``, of which 1 and 5 matter."""
    rows = np.c_[FULL[:, 0], np.resize(codes, 400)]
    y = rows[:, 0] + 10 * (rows[:, 1] == 5) + 3 * (rows[:, 1] == 1)
    return {"data": rows, "label": y, "categorical_feature": [1] if are_levels else []}


def continued(*batches):
    settings, booster = {"verbose": -1, "num_threads": 1, "min_data_per_group": 5}, None
    for each in batches:
        booster = lgb.train(settings, lgb.Dataset(**each), 5, init_model=booster)
    return booster


EVERY_CODE = np.c_[FULL[:, 0], np.resize([*range(-1, 12), np.nan], 400)]


@pytest.mark.parametrize("later", [range(5), [0], [7, 8, 9]])
def test_lightgbm_keeps_the_codes_of_earlier_data(later):
    first, second = batch(range(6)), batch(later)
    for booster in (continued(first, second), continued(first).refit(**second)):
        assert_same(gbdt.convert(booster), booster, EVERY_CODE)


def test_lightgbm_columns_have_the_kind_that_their_splits_give_them():
    numbers = batch(range(6), are_levels=False)
    booster = continued(numbers).refit(**batch(range(4)))
    assert_same(gbdt.convert(booster), booster, EVERY_CODE + 0.25)
    with pytest.raises(ValueError, match="column 1 as both"):
        gbdt.convert(continued(numbers, batch(range(6))))


@pytest.mark.parametrize("max_cat_to_onehot", [1, 9])
def test_xgboost_keeps_codes_that_a_sample_lacks(max_cat_to_onehot):
    rows, y, _ = batch(range(6)).values()
    other = extreme(enable_categorical=True, feature_types=["q", "c"], max_depth=2)
    other.set_params(max_cat_to_onehot=max_cat_to_onehot).fit(rows, -y)
    with pytest.warns(UserWarning, match="Codes above 5"):
        assert_same(gbdt.convert(other, rows[:2]), other, rows)
    with pytest.raises(ValueError, match="category dtypes of training"):
        gbdt.convert(other, pd.DataFrame(rows[:2]).astype({1: "category"}))
    other.get_booster().feature_types = None  # The trees still say which columns hold codes.
    assert_same(gbdt.convert(other.get_booster(), rows), other, rows.astype(np.float32))


def test_xgboost_refuses_a_column_that_changed_kind():
    rows, y, _ = batch(range(6)).values()
    first = extreme().fit(rows, y).get_booster()
    other = extreme(enable_categorical=True, feature_types=["q", "c"])
    with pytest.raises(ValueError, match="column 1 as both"):
        gbdt.convert(other.fit(rows, -y, xgb_model=first), rows)


def test_pred_early_stop_is_no_obstacle_where_lightgbm_ignores_it():
    settings = {"pred_early_stop": True, "pred_early_stop_margin": 0.1, "pred_early_stop_freq": 1}
    other = light(**settings).fit(X, Y)
    assert_same(gbdt.convert(other), other, X)
    other = light("Classifier", **settings).fit(X, TARGETS["two"])
    assert_allclose(gbdt.convert(other.booster_).predict_proba(X)[:, 1], other.booster_.predict(X))
    assert_same(gbdt.convert(other.set_params(pred_early_stop=False)), other, X)


@pytest.mark.parametrize(("n_rounds", "rate"), [(1, 0.01), (10, 0.001)])
def test_xgboost_margins_near_zero(n_rounds, rate):
    for cut in np.sort(Y)[194:206]:
        other = extreme("Classifier", n_estimators=n_rounds, learning_rate=rate).fit(X, cut < Y)
        margins = other.predict(X, output_margin=True)
        assert_allclose(gbdt.convert(other).predict_raw(X), margins, rtol=0, atol=2e-8)


@pytest.mark.skipif(XGBOOST < (3, 4), reason="Older releases cannot fit these")
def test_xgboost_vector_dropout_and_expectiles():
    other = extreme(rate_drop=0.5, one_drop=True, multi_strategy="multi_output_tree")
    assert_same(gbdt.convert(other.fit(X, TARGETS["pair"])), other, X)
    other = extreme(objective="reg:expectileerror", expectile_alpha=0.3).fit(X, Y)
    assert_same(gbdt.convert(other), other, X)
    with pytest.raises(ValueError, match="several expectile_alpha"):
        gbdt.convert(extreme(objective="reg:expectileerror", expectile_alpha=[0.3, 0.6]).fit(X, Y))


def test_the_training_frame_restores_a_multiindex():
    frame = pd.DataFrame(X, columns=pd.MultiIndex.from_product([["a", "b c"], ["x", 1]]))
    other = extreme().fit(frame, Y)
    with pytest.raises(ValueError, match=r"MultiIndex.*gbdt.convert\(other, X\)"):
        gbdt.convert(other).predict(frame)
    model = gbdt.convert(other, frame)
    assert_allclose(model.predict(frame.iloc[:, ::-1]), other.predict(frame), atol=1e-5)
    with pytest.raises(ValueError, match="order of training"):
        gbdt.convert(other, frame.iloc[:, ::-1])


def test_shap_values_match_the_originals():
    other = light().fit(X, Y, sample_weight=np.exp(FULL[:, 0]))
    theirs = other.predict(X, pred_contrib=True)[:, :-1]
    assert_allclose(gbdt.convert(other).shap_values(X), theirs, atol=1e-9)
    other = extreme("Classifier").fit(X, TARGETS["two"])
    theirs = other.get_booster().predict(xgb.DMatrix(X), pred_contribs=True)[:, :-1]
    assert_allclose(gbdt.convert(other).shap_values(X), theirs, atol=1e-5)


class Doubled(ensemble.RandomForestRegressor):
    def predict(self, X):
        return 2 * super().predict(X)


@pytest.mark.parametrize(
    ("other", "target", "culprit"),
    [
        (light(zero_as_missing=True), "real", "zero_as_missing"),
        (light(linear_tree=True), "real", "linear_tree"),
        (light(reg_sqrt=True), "real", "reg_sqrt"),
        (light("Classifier", pred_early_stop=True), "two", "pred_early_stop"),
        (light("Classifier", pred_early_stop="true"), "three", "pred_early_stop"),
        (light("Classifier", objective="multiclassova"), "three", "multiclassova"),
        (extreme(booster="gblinear"), "real", "gblinear"),
        (extreme(missing=0), "real", "missing=0"),
        (extreme("Classifier", objective="binary:hinge"), "two", "binary:hinge"),
        (extreme("Classifier", objective="binary:logitraw"), "two", "binary:logitraw"),
        (scikit("GradientBoostingRegressor", init=LinearRegression()), "real", "init="),
        (Doubled(2), "real", "its own predict"),
    ],
)
def test_refuses_by_name(other, target, culprit):
    with pytest.raises(ValueError, match=culprit):
        gbdt.convert(other.fit(FULL, TARGETS[target]))


def test_refuses_other_meanings_of_missing():
    with pytest.raises(ValueError, match="sparse"):
        gbdt.convert(extreme().fit(FULL, Y), sparse.csr_array(FULL))
    frame = pd.DataFrame({"city": pd.Series(["a", None] * 200, dtype=object)})
    other = scikit("HistGradientBoostingRegressor", categorical_features=["city"]).fit(frame, Y)
    with pytest.raises(ValueError, match="None as a level"):
        gbdt.convert(other)


def test_refuses_what_is_no_fitted_ensemble():
    with pytest.raises(TypeError, match="LinearRegression"):
        gbdt.convert(LinearRegression())
    for other in (light(), extreme(), scikit("RandomForestRegressor")):
        with pytest.raises(ValueError, match="fit"):
            gbdt.convert(other)


def test_refuses_a_model_that_its_trees_do_not_explain(monkeypatch):
    booster = light().fit(X, Y).booster_
    monkeypatch.setattr(booster, "predict", lambda rows, raw_score: np.zeros(len(rows)))
    with pytest.raises(ValueError, match="do not add up"):
        gbdt.convert(booster)


def test_extras_are_imported_late_and_named_when_missing(monkeypatch):
    extras = "{'treelite', 'onnx', 'matplotlib', 'lightgbm', 'xgboost', 'sklearn'}"
    code = f"import sys, gbdt; assert not {extras} & set(sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
    monkeypatch.setitem(sys.modules, "treelite", None)
    with pytest.raises(ModuleNotFoundError, match="pip install treelite"):
        gbdt.convert(light().fit(X, Y))


def test_a_model_from_xgboost_refuses_sparse_rows_wherever_it_goes(tmp_path):
    rows = sparse.csr_matrix(np.maximum(FULL, 0))
    original = extreme().fit(rows, Y)
    model = gbdt.convert(original)
    dense = np.where(FULL > 0, FULL, np.nan)
    assert_allclose(model.predict(dense), original.predict(rows), atol=1e-5)
    model.save(tmp_path / "model.json")
    continued = gbdt.train(dense, Y, init=model, n_estimators=1)
    for heir in (model, gbdt.load(tmp_path / "model.json"), copy.deepcopy(model), continued):
        for method in (heir.predict, heir.apply, heir.shap_values, heir.encode):
            with pytest.raises(ValueError, match="XGBoost takes no sparse input"):
                method(rows)


def test_a_forests_stages_average_the_trees_so_far():
    other = scikit("RandomForestRegressor").fit(FULL, Y)
    sums = np.cumsum([tree.predict(FULL) for tree in other.estimators_], axis=0)
    stages = list(gbdt.convert(other).staged_predict(FULL))
    assert_allclose(stages, sums / np.arange(1, 7)[:, None], atol=1e-12)
    other = light(boosting_type="rf", subsample=0.5, subsample_freq=1).fit(X, Y)
    for rounds, stage in enumerate(gbdt.convert(other).staged_predict(X), 1):
        assert_allclose(stage, other.predict(X, num_iteration=rounds), atol=1e-12)


def test_names_that_lightgbm_changed_point_to_the_remedy():
    frame = pd.DataFrame(X, columns=["a b", "c", "d", "e"])
    with pytest.raises(ValueError, match=r"gbdt.convert\(other, X\)"):
        gbdt.convert(light().fit(frame, Y)).predict(frame)
