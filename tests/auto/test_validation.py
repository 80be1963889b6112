"""Rows that depend on each other fool neither early stopping, level statistics nor intervals."""

import re

import numpy as np
import pandas as pd
import pytest
import sklearn
from dependent_rows import independent, people, series
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.signal import lfilter
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, cross_val_score

import gbdt
from gbdt.auto import defaults
from gbdt.fit.units import ascending_order

QUANTILES = {"loss": "quantile", "quantile": [0.05, 0.5, 0.95]}


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def claimed(model):
    return model.history["validation_loss"][model.n_rounds - 1]


def held_out(X, y, **settings):
    """The targets of the validation rows."""
    seen = []

    def spy(y, prediction):
        seen.append(y)
        return 0.0

    gbdt.train(X, y, n_estimators=1, eval_metric=spy, **settings)
    return seen[-1]


@pytest.mark.parametrize(
    "container", [np.asarray, sparse.csr_array, lambda X: np.c_[X, range(len(X))]]
)
@pytest.mark.parametrize("copy", [np.tile, np.repeat])
@pytest.mark.parametrize("n_rows", [800, 4000], ids=["whole probe", "sample"])
def test_copies_are_held_out_together(n_rows, copy, container):
    (X, y), (Z, z) = independent(n_rows), independent(5000, seed=1)
    rows = copy(np.arange(n_rows), 2)
    model = gbdt.train(container(X[rows]), y[rows] > 0, loss="log_loss")
    loss = log_loss(z > 0, model.predict_proba(container(Z)))
    assert loss < 1.04 * log_loss(z > 0, gbdt.train(X, y > 0, loss="log_loss").predict_proba(Z))
    assert_allclose(claimed(model), loss, rtol=0.08)


def test_discrete_rows_are_copies_only_if_the_whole_table_repeats():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(600, 9))
    y = X[:, 0] ^ (rng.random(600) < 0.3)
    assert "copies" not in gbdt.train(X, y).validation["scheme"]
    assert "copies" in gbdt.train(np.r_[X, X], np.r_[y, y]).validation["scheme"]


def test_copies_are_found_among_many_columns():
    X = sparse.random_array((300, 2000), density=0.05, rng=np.random.default_rng(0)).tocsr()
    rows = np.r_[:300, :100]
    model = gbdt.train(X[rows], X.sum(axis=1)[rows], learning_rate=0.5)
    assert "copies" in model.validation["scheme"]


def test_an_oversampled_class_is_not_learned_by_its_ids():
    X, y = independent(6000)
    X, y = pd.DataFrame(X).assign(id=[f"u{i}" for i in range(6000)]), y > 2
    no, yes = np.flatnonzero(~y[:2000]), np.flatnonzero(y[:2000])
    rows = np.r_[no, np.random.default_rng(0).choice(yes, len(no))]
    model = gbdt.train(X.iloc[rows], y[rows], loss="log_loss")
    assert model.predict(X[2000:])[y[2000:]].mean() > 0.45
    assert model.feature_importances()[-1] < 0.02


def test_one_persons_rows_stay_together_by_group():
    (X, y, person), (Z, z, _) = people(600), people(1500, seed=1)
    order = np.random.default_rng(0).permutation(3000)
    model = gbdt.train(X[order], y[order], group=person[order])
    assert rmse(model, Z, z) < 1.04 * np.sqrt(np.pi**2 / 3 + 0.34)
    assert_allclose(np.sqrt(2 * claimed(model)), rmse(model, Z, z), rtol=0.08)
    assert "warning" not in model.validation


@pytest.mark.parametrize("n_people", [600, 2500], ids=["all rows", "a range of rows"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_people_without_a_hint_get_one_warning_with_true_scores(n_people, is_shuffled):
    (X, y, _), (Z, z, _) = people(n_people), people(1500, seed=1)
    order = np.random.default_rng(0).permutation(len(y)) if is_shuffled else slice(None)
    with pytest.warns(UserWarning, match="pass group=") as said:
        model = gbdt.train(X[order], y[order], learning_rate=0.3)
    (warning,) = said
    known, new = map(
        float, re.search(r"of (\S+) on .* but (\S+) on", str(warning.message)).groups()
    )
    assert known < 0.7 * new
    assert_allclose(new, rmse(model, Z, z), rtol=0.15)  # The trial has half the rows.
    assert str(warning.message) in repr(model.summary())


def test_cross_validation_warns_once():
    X, y, _ = people(600)
    with pytest.warns(UserWarning, match="pass group=") as said:
        gbdt.cross_validate(X, y, cv=3, learning_rate=0.3)
    assert len(said) == 1


def test_a_drift_is_learned_for_known_times_only():
    rng, when = np.random.default_rng(0), pd.date_range("2020", periods=3000, freq="h")
    spells = lfilter([0.3], [1, -0.95], rng.normal(size=(3000, 7)), axis=0)
    X = pd.DataFrame(spells[:, 1:]).assign(when=when).sample(frac=1, random_state=0)
    y, is_past, is_gap = spells[X.index, 0], X.index < 2400, np.arange(3000) % 5 == 0
    model = gbdt.train(X[is_past & ~is_gap], y[is_past & ~is_gap])
    assert "warning" not in model.validation
    assert rmse(model, X[is_past & is_gap], y[is_past & is_gap]) < 0.55 * y.std()
    assert model.predict(X[~is_past]).std() < 0.35 * y.std()  # Nothing tells of later spells.
    with pytest.warns(UserWarning, match="time_column='when'"):
        gbdt.train(X, y, learning_rate=0.3, **QUANTILES)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_ids", [32, 33, 200])
def test_a_table_sorted_by_an_id_is_learned_as_if_shuffled(n_ids):
    rng = np.random.default_rng(0)
    effect, store = rng.normal(size=n_ids), np.sort(rng.integers(n_ids, size=3000))
    X = np.c_[store, rng.normal(size=3000)]
    truth = effect[store] + X[:, 1] / 2
    assert rmse(gbdt.train(X, truth + 0.3 * rng.normal(size=3000)), X, truth) < 0.17


def test_a_fit_of_almost_no_rounds_says_so():
    X, y = independent(600)
    with pytest.warns(UserWarning, match="kept only 1 round"):
        gbdt.train(X, y, eval_set=(X, -y))


@pytest.mark.parametrize("lifespan", [1200, 100, 1], ids=["lasting", "passing", "single rows"])
def test_group_and_time_column_are_both_honoured(lifespan):
    rng, time = np.random.default_rng(0), np.arange(1200)
    person = time // lifespan * 100 + rng.integers(min(lifespan, 30), size=1200)
    hints = {"group": person, "time_column": 0, "n_estimators": 1}
    result = gbdt.cross_validate(time[:, None], rng.normal(size=1200), cv=3, **hints)
    for train, test in result.splits:
        assert not set(person[train]) & set(person[test])
        assert train.max() < test.min()
        assert min(len(train), len(test)) > 80
    model = gbdt.train(time[:, None], time, early_stopping=True, **hints)
    assert "later rows of other groups" in model.validation["scheme"]


def test_one_group_cannot_be_parted_in_time():
    with pytest.raises(ValueError, match="too few groups"):
        gbdt.train(*independent(99), group=np.zeros(99), time_column=0, n_folds=2)


def test_the_summary_of_a_refit_shows_the_best_validation_loss():
    X, y = independent(2000)
    model = gbdt.train(X, y, time_column=5)
    best, facts = min(model.history["validation_loss"]), model.summary().facts
    assert_allclose(float(facts["validation_loss"]), best, rtol=1e-5)
    assert f"RMSE is {np.sqrt(2 * best):.6g}" in facts["validation_loss is"]


def test_intervals_cover_new_people():
    (X, y, person), (Z, z, _) = people(600), people(1500, seed=1)
    low, high = gbdt.train(X, y, group=person, **QUANTILES).predict_interval(Z).T
    assert 0.87 < np.mean((low <= z) & (z <= high)) < 0.93


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("key", ["target", "class", "region", "shop", 0])
def test_a_table_that_is_only_sorted_gets_random_folds_in_silence(key):
    X, y = independent(2000)
    rng = np.random.default_rng(0)
    shop = rng.integers(200, size=2000)
    X, y = pd.DataFrame(X).assign(shop=shop, region=shop // 40), y + rng.normal(size=200)[shop]
    y = y > 0 if key == "class" else y
    order = np.argsort(X.get(key, y), kind="stable")
    settings = {"loss": "log_loss" if key == "class" else "squared_error", "learning_rate": 0.5}
    model = gbdt.train(X.iloc[order], y[order], categorical_features=["shop"], **settings)
    assert model.validation["scheme"] == "6 folds of random rows"


def test_a_series_is_not_memorised():
    order = np.random.default_rng(0).permutation(2400)
    errors = []  # One later period says little, since its drift is a single draw.
    for X, y in map(series, range(6)):
        model = gbdt.train(X[order], y[order], time_column=7)
        plain = gbdt.train(X[:2400], y[:2400], n_estimators=100)
        later = [rmse(each, X[2400:], y[2400:]) for each in (model, plain)]
        errors.append([*later, np.sqrt(2 * claimed(model))])
    ours, plain, claim = np.mean(errors, axis=0)
    assert ours < plain
    assert claim > 0.7 * ours


def test_a_time_column_holds_out_the_latest_days_whole():
    day = np.random.default_rng(0).permutation(np.arange(1000) // 10)
    X = {"day": (np.datetime64("2024-01-01") + day).astype(str)}
    seen = held_out(X, day, time_column="day", validation_fraction=0.205)
    assert_array_equal(np.sort(seen), np.arange(790, 1000) // 10)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["a", "b"] * 50, "times or numbers"),
        ([None, *range(99)], "missing in 1"),
        ([1] * 100, "same time"),
    ],
)
def test_a_time_column_must_order_the_rows(times, message):
    with pytest.raises(ValueError, match=message):
        gbdt.train({"t": times}, np.arange(100), time_column="t")


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_refit_trains_on_an_eval_set_too(container):
    (X, y), weight = independent(900), np.random.default_rng(0).integers(1, 4, 900)
    settings = {"learning_rate": 0.2, "l2_regularization": 1, "min_samples_leaf": 9}
    settings["column_pairs"] = False
    train, held = (
        {"X": container(X[r]), "y": y[r], "sample_weight": weight[r], "offset": X[r, 0]}
        for r in (slice(600), slice(600, None))
    )
    model = gbdt.train(**train, eval_set=held, n_estimators=500, refit=True, **settings)
    best = np.argmin(model.history["validation_loss"]) + 1
    assert model.n_rounds == np.ceil(best * 1.5**0.5)
    grown = ("max_leaf_nodes", "min_split_significance", "subsample", "max_features")
    settings |= {name: model.parameters[name] for name in grown}
    whole = gbdt.train(
        X, y, sample_weight=weight, offset=X[:, 0], n_estimators=model.n_rounds, **settings
    )
    assert_allclose(model.predict(X, offset=0), whole.predict(X, offset=0))


def test_refit_learns_from_the_latest_rows():
    X = np.arange(1000.0)[:, None]
    y = np.sin(X[:, 0] / 7) + X[:, 0] / 100
    with_latest, without = (gbdt.train(X, y, time_column=0, refit=r) for r in ("auto", False))
    assert rmse(with_latest, X[900:], y[900:]) < 0.6 * rmse(without, X[900:], y[900:])
    assert "then refitted" in repr(with_latest.summary())


def test_groups_of_any_type_stay_whole_and_keep_the_row_order():
    group = np.random.default_rng(0).permutation(np.arange(600) // 6)
    X = np.random.default_rng(1).normal(size=(600, 2))
    seen = held_out(X, group, group=[f"g{g}" for g in group], validation_fraction=0.25)
    assert_array_equal(seen, group[np.isin(group, seen)])
    assert len(seen) == 150


def test_estimators_route_groups():
    X, y, person = people(100)
    with sklearn.config_context(enable_metadata_routing=True):
        regressor = gbdt.GBDTRegressor().set_fit_request(group="groups")
        scores = cross_val_score(regressor, X, y, cv=GroupKFold(2), params={"groups": person})
    for score, (train, test) in zip(scores, GroupKFold(2).split(X, y, person), strict=True):
        alone = gbdt.GBDTRegressor().fit(X[train], y[train], group=person[train])
        assert score == alone.score(X[test], y[test])
        assert "groups" in alone.validation["scheme"]


def test_folds_spread_each_class_and_keep_a_lone_row():
    y = np.repeat([0, 1, 2], [160, 39, 1])
    X = np.random.default_rng(0).normal(size=(200, 2))
    assert_array_equal(np.bincount(held_out(X, y, loss="log_loss", n_folds=4)), [160, 39])


def test_reaching_the_cap_is_said(monkeypatch, tmp_path):
    monkeypatch.setattr(defaults, "DISTANCE", 0.8)
    with pytest.warns(UserWarning, match="cap of 10 rounds"):
        gbdt.train(*independent(500)).save(tmp_path / "model.json")
    assert "reached the cap" in repr(gbdt.load(tmp_path / "model.json").summary())


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classes_that_are_cleanly_apart_stop_well_before_the_cap(n_classes):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 2)), rng.integers(n_classes, size=300)
    X[:, 0] += 20 * y
    model = gbdt.train(X, y, loss="log_loss")
    assert model.n_rounds < 500
    assert model.predict_proba(X)[np.arange(300), y].min() > 0.99


def test_two_heavy_rows_do_not_stop_the_fit():
    X, _ = independent(5000)
    y = np.digitize(X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]), [-0.5, 0.5])
    y[:2] = 3
    classifier = gbdt.GBDTClassifier(class_weight="balanced", learning_rate=0.2)
    assert classifier.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.84


@pytest.mark.parametrize("n_queries", [1, 15, 16, 49])
def test_few_long_queries_get_full_trees(n_queries):
    X, _ = independent(6000)
    y, query = np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [0, 1, 2]), np.arange(3000)
    ranker = gbdt.GBDTRanker().fit(X[:3000], y[:3000], group=query % n_queries)
    assert ranker.parameters["max_leaf_nodes"] > 15
    plain = gbdt.GBDTRanker(n_estimators=100).fit(X[:3000], y[:3000], group=query % n_queries)
    scores = [each.score(X[3000:], y[3000:], group=query % 30) for each in (ranker, plain)]
    assert scores[0] > scores[1] - 0.03


def test_each_target_stops_at_its_own_round():
    X, _ = independent(3000)
    y = 2 * X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * X[:, 5]
    targets = np.c_[y, np.random.default_rng(1).normal(size=(3000, 3))]
    joint, alone = (gbdt.train(X[:1000, :5], t[:1000]) for t in (targets, y))
    errors = np.sqrt(np.mean((joint.predict(X[1000:, :5]) - targets[1000:]) ** 2, axis=0))
    assert errors[0] < 1.03 * rmse(alone, X[1000:, :5], y[1000:])
    assert (errors[1:] < 1.05).all()


@pytest.mark.parametrize("n_levels", [20, 100, 250, 300])
def test_a_noise_category_takes_little_importance(n_levels):
    X, y = independent(3000)
    noise = np.random.default_rng(5).integers(n_levels, size=3000)
    model = gbdt.train(np.c_[X, noise], y > 2, loss="log_loss", categorical_features=[6])
    assert model.feature_importances()[-1] < 0.1


@pytest.mark.parametrize("n_rows", [1, 2, 1024, 5000])
def test_places_that_differ_only_in_their_last_bits_are_dealt_in_order(n_rows):
    rng = np.random.default_rng(0)
    places = rng.integers(3, size=n_rows) + rng.integers(9000, size=n_rows) * 2.0**-51
    places[::3] = rng.random(len(places[::3]))
    assert ascending_order(places).tolist() == sorted(range(n_rows), key=places.__getitem__)


@pytest.mark.filterwarnings("error")
def test_copies_are_found_beside_row_numbers():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(2000, 4)), np.arange(2000)])
    y = X[:, 0] + X[:, 1] + rng.logistic(size=2000) > 2
    rows = np.append(np.flatnonzero(~y), rng.choice(np.flatnonzero(y), 1500))
    model = gbdt.train(X[rows], y[rows], loss="log_loss")
    assert "random rows with their copies" in model.validation["scheme"]
