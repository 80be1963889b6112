"""CatBoost models, and every library's saved files, are compared with the library itself."""

import catboost as cb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from peer_models import FRAME, FRAME_Y, TARGETS, X, Y, edge_rows, extreme, light

import gbdt

POLICIES = ["SymmetricTree", "Depthwise", "Lossguide"]
rng = np.random.default_rng(0)
SHOPS = pd.DataFrame(
    {
        "city": rng.choice(["z", "é", "", "7"], 400),
        "the size": X[:, 0],
        "shop": rng.choice([70, -5, 9], 400),
        "open": rng.random(400) < 0.5,
        "kind": pd.Categorical(rng.choice([*"ab"], 400), [*"qba"]),
    }
)
SALES = Y + 3 * SHOPS["city"].isin(["é", ""]) + 2 * (SHOPS["shop"] == -5) + 2 * SHOPS["open"]
CATEGORIES = ["city", "shop", "open", "kind"]


def cat(kind="Regressor", **settings):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return getattr(cb, f"CatBoost{kind}")(**{"iterations": 6, "depth": 4} | quiet | settings)


def assert_same_shap(model, other, rows, **pool):
    if other.get_all_params()["grow_policy"] != "SymmetricTree":
        return  # CatBoost's values for these trees need not add up to its own predictions.
    theirs = other.get_feature_importance(cb.Pool(rows, **pool), type="ShapValues", thread_count=1)
    theirs = np.moveaxis(theirs, -1, 1)
    assert_allclose(model.shap_values(rows), theirs[:, :-1], atol=1e-9)
    assert_allclose(model.expected_value, theirs[0, -1], atol=1e-9)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("nan_mode", ["Min", "Max"])
@pytest.mark.parametrize("target", ["real", "pair"])
def test_thresholds_missing_values_and_shap(policy, nan_mode, target):
    loss = "RMSE" if target == "real" else "MultiRMSE"
    other = cat(grow_policy=policy, nan_mode=nan_mode, loss_function=loss)
    other.fit(X, TARGETS[target], sample_weight=np.linspace(1, 3, 400))
    model = gbdt.convert(other)
    rows = np.vstack([edge_rows(model, True), np.full((2, 4), [[np.inf], [-np.inf]])])
    assert_allclose(model.predict(rows), other.predict(rows), atol=1e-12)
    assert_same_shap(model, other, rows[-200:])


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        ("Poisson", "positive"),
        ("Tweedie:variance_power=1.5", "positive"),
        ("MAE", "real"),
        ("MultiQuantile:alpha=0.2,0.8", "real"),
    ],
)
def test_regression_losses(loss, target):
    other = cat(loss_function=loss).fit(X, TARGETS[target])
    # CatBoost's exponential is an approximation.
    assert_allclose(gbdt.convert(other).predict(X), other.predict(X), rtol=1e-6)


@pytest.mark.parametrize("labels", ["two", "three", "yes_no", "words", "flags"])
def test_classifiers(labels, tmp_path):
    other = cat("Classifier").fit(X, (TARGETS | {"flags": Y > 0})[labels])
    gbdt.convert(other).save(tmp_path / "model.json")
    model = gbdt.load(tmp_path / "model.json")
    assert_array_equal(model.predict(X), other.predict(X).ravel())
    assert_allclose(model.predict_proba(X), other.predict_proba(X), atol=1e-9)
    assert_same_shap(model, other, X[:50])


def test_soft_labels_several_labels_and_ranking():
    soft = cat("Classifier", loss_function="CrossEntropy").fit(X, 1 / (1 + np.exp(-Y)))
    assert_allclose(gbdt.convert(soft).predict_proba(X), soft.predict_proba(X), atol=1e-9)
    several = cat("Classifier", loss_function="MultiLogloss").fit(X, 1 * (TARGETS["pair"] > 0))
    assert_allclose(gbdt.convert(several).predict(X), several.predict_proba(X), atol=1e-9)
    ranker = cat("Ranker").fit(X, TARGETS["three"], group_id=np.arange(400) // 20)
    assert_allclose(gbdt.convert(ranker).predict(X), ranker.predict(X), atol=1e-12)


def test_scale_bias_sums_and_a_model_without_splits():
    other = cat(nan_mode="Forbidden").fit(np.nan_to_num(X), Y)
    other.set_scale_and_bias(-2.5, [7.0])
    summed = cb.sum_models([cat().fit(X, Y), cat(depth=2).fit(X, -Y)], [0.3, 2])
    for each in (other, summed, cat(depth=0).fit(X, Y)):
        assert_allclose(gbdt.convert(each).predict(X), each.predict(X), atol=1e-12)


@pytest.mark.parametrize("policy", POLICIES)
def test_nodes_weigh_the_training_rows_that_reach_them(policy):
    """With the right predictions, this is all that SHAP values depend on."""
    weights = rng.integers(1, 5, 400)
    model = gbdt.convert(cat(grow_policy=policy).fit(X, Y, sample_weight=weights))
    for k, leaves in enumerate(model.apply(X).T):
        nodes = model.trees.between(k, k + 1).nodes
        reached = np.bincount(leaves, weights, len(nodes))
        for node in np.flatnonzero(nodes["column"] >= 0)[::-1]:
            reached[node] = reached[nodes["left"][node] :][:2].sum()
        assert_array_equal(nodes["weight"], reached)


@pytest.mark.parametrize("policy", POLICIES)
def test_gains_add_up_to_the_variance_of_a_tree(policy):
    other = cat(iterations=1, grow_policy=policy).fit(X, Y)
    gains = gbdt.convert(other).trees.nodes["gain"]
    assert gains.sum() == pytest.approx(400 * other.predict(X).var())


@pytest.mark.parametrize("policy", POLICIES)
def test_one_hot_splits(policy):
    other = cat(iterations=20, grow_policy=policy, cat_features=CATEGORIES, one_hot_max_size=9)
    model = gbdt.convert(other.fit(SHOPS, SALES), SHOPS)
    assert (model.feature_importances()[:4] > 0).all()
    assert_allclose(model.predict(pl.from_pandas(SHOPS)[:, ::-1]), other.predict(SHOPS), atol=1e-12)
    assert_same_shap(model, other, SHOPS, cat_features=CATEGORIES)
    rows = SHOPS.assign(city=SHOPS["city"].replace("z", "unseen"))
    assert_allclose(model.predict(rows), other.predict(rows), atol=1e-12)

    with pytest.raises(ValueError, match=r"only hashes.*convert\(model, X\)"):
        gbdt.convert(other)
    with pytest.raises(ValueError, match=r"lacks 1 level.*'shop'"):
        gbdt.convert(other, SHOPS[SHOPS["shop"] != -5])
    with pytest.raises(ValueError, match="order of training"):
        gbdt.convert(other, SHOPS.iloc[:, ::-1])


def test_refusals_name_the_setting():
    moved = cat("Classifier").fit(X, TARGETS["two"])
    moved.set_probability_threshold(0.3)
    vectors = pd.DataFrame({"size": X[:, 0], "vector": list(X[:, 2:])})
    notes = pd.DataFrame({"size": X[:, 0], "note": np.where(Y > 0, "a b c", "d e f g")})
    for words, other in {
        "text_features.*'note'": cat("Classifier", text_features=["note"]).fit(notes, Y > 1),
        "not fitted": cat(),
        "CTRs.*one_hot_max_size": cat(cat_features=CATEGORIES).fit(SHOPS, SALES),
        "embedding_features.*'vector'": cat(embedding_features=["vector"]).fit(vectors, Y),
        "RMSEWithUncertainty": cat(loss_function="RMSEWithUncertainty").fit(X, Y),
        "OneVsAll": cat("Classifier", objective="MultiClassOneVsAll").fit(X, TARGETS["three"]),
        "classes_count": cat("Classifier", classes_count=5).fit(X, TARGETS["three"]),
        "threshold of 0.3": moved,
    }.items():
        with pytest.raises(ValueError, match=words):
            gbdt.convert(other)


def saved(form, folder):
    """A classifier, its table, and its file under a name that does not tell the format."""
    path, labels = folder / f"model.{form.split()[1]}", np.digitize(FRAME_Y, [0, 2])
    if form.startswith("CatBoost"):
        other, table = cat("Classifier", cat_features=CATEGORIES, one_hot_max_size=9), SHOPS
        other.fit(table, TARGETS["words"]).save_model(path, format=path.suffix[1:])
    elif form.startswith("LightGBM"):
        other, table = light("Classifier").fit(FRAME, labels), FRAME
        other.booster_.save_model(path)
    else:
        other = extreme("Classifier", enable_categorical=True, early_stopping_rounds=2)
        other.fit(table := FRAME, labels, eval_set=[(FRAME, labels[::-1])], verbose=False)
        assert other.best_iteration + 1 < other.get_booster().num_boosted_rounds()
        other.save_model(path)
    return other, table, path.rename(folder / "módel")


@pytest.mark.parametrize(
    "form", ["LightGBM txt", "XGBoost json", "XGBoost ubj", "CatBoost cbm", "CatBoost json"]
)
def test_saved_files(form, tmp_path):
    other, table, path = saved(form, tmp_path)
    for model in (gbdt.convert(path, table), gbdt.convert(str(path), table)):
        assert_allclose(model.predict_proba(table), other.predict_proba(table), atol=1e-6)
        assert_array_equal(model.predict(table), other.predict(table).ravel())
    with pytest.raises(ValueError, match=rf"{form.split()[0]}.*gbdt\.convert"):
        gbdt.load(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=f"{form.split()[0]} cannot read it"):
        gbdt.convert(path, table)


class OwnLoss:
    def calc_ders_range(self, raws, targets, weights):
        chances = 1 / (1 + np.exp(-np.array(raws)))
        return list(zip(np.array(targets) - chances, chances * (chances - 1), strict=True))


@pytest.mark.filterwarnings("ignore:Failed to (optimize|import)")
@pytest.mark.parametrize("form", ["cbm", "json"])
@pytest.mark.parametrize(
    ("labels", "losses"),
    [
        ("yes_no", ["Logloss"]),
        ("two", ["CrossEntropy"]),
        ("yes_no", ["MultiClass"]),
        ("yes_no", [OwnLoss()]),
        ("yes_no", ["Logloss", "Logloss"]),
        ("two", ["Logloss", "Focal:focal_alpha=0.5;focal_gamma=2"]),
        ("words", ["MultiClass", "MultiClass"]),
    ],
)
def test_saved_classifiers_and_their_sums(labels, losses, form, tmp_path):
    settings = [{"loss_function": loss, "eval_metric": "Accuracy"} for loss in losses]
    parts = [cat("Classifier", **each).fit(X, TARGETS[labels]) for each in settings]
    other = cb.to_classifier(cb.sum_models(parts)) if parts[1:] else parts[0]
    other.save_model(path := tmp_path / "model", format=form)
    for model in (gbdt.convert(path), gbdt.convert(other)):
        assert_array_equal(model.predict(X), other.predict(X).ravel())
        assert_allclose(model.predict_proba(X), other.predict_proba(X), atol=1e-6)


@pytest.mark.filterwarnings("ignore:Failed to (optimize|import)")
def test_saved_regressors_stay_regressors(tmp_path):
    counts = cat(loss_function="Poisson").fit(X, TARGETS["positive"])
    own = cat(loss_function=OwnLoss(), eval_metric="RMSE").fit(X, TARGETS["two"])
    for other in (counts, cb.to_regressor(cb.sum_models([counts, counts])), own):
        other.save_model(path := tmp_path / "model")
        assert_allclose(gbdt.convert(path).predict(X), other.predict(X), rtol=1e-6)


def test_a_file_keeps_what_is_refused(tmp_path):
    moved = cat("Classifier").fit(X, TARGETS["two"])
    moved.set_probability_threshold(0.3)
    rivals = cat("Classifier", objective="MultiClassOneVsAll").fit(X, TARGETS["three"])
    for words, other in {"of 0.3": moved, "OneVsAll": cb.sum_models([rivals, rivals])}.items():
        other.save_model(path := tmp_path / "model")
        with pytest.raises(ValueError, match=words):
            gbdt.convert(path)


@pytest.mark.parametrize("has_names", [False, True])
@pytest.mark.parametrize("used", [["the size", "shop"], ["the size"], ["kind"]])
def test_dropped_features_keep_their_places(used, has_names):
    frame = SHOPS.assign(first=1.0)[["first", *SHOPS]]
    table = frame if has_names else frame.to_numpy()
    unused = [j for j, name in enumerate(frame) if name not in used]
    other = cat(cat_features=[1, 3, 4, 5], ignored_features=unused, one_hot_max_size=9)
    expected = other.fit(table, SALES).predict(table)
    other.drop_unused_features()
    assert_allclose(gbdt.convert(other, table).predict(table), expected, atol=1e-12)
    if used == ["the size"]:
        rows = table if has_names else table[:, :3]
        assert_allclose(gbdt.convert(other).predict(rows), expected, atol=1e-12)


def test_a_lightgbm_file_with_windows_line_ends(tmp_path):
    other, table, path = saved("LightGBM txt", tmp_path)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert_allclose(gbdt.convert(path, table).predict_proba(table), other.predict_proba(table))


def test_other_files_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        gbdt.convert(tmp_path / "model")
    gbdt.train(X, Y, n_estimators=1).save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"gbdt\.load"):
        gbdt.convert(tmp_path / "model")
