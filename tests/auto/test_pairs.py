"""Pair columns: what is found, what it computes, and that the rest of the library follows."""

import pickle

import numpy as np
import pytest
from problems import KINDS, make_task
from problems import paired_model as fitted
from problems import paired_table as table

import gbdt
from gbdt.auto import pairs
from gbdt.schema.schema import Schema

QUICK = {"n_folds": 1, "learning_rate": 0.25, "n_jobs": 1}


def awkward_rows():
    X = table(1, 40)[0].astype({"shop": float})
    X.loc[:5, "u"] = X.loc[4:8, "top"] = X.loc[9, "shop"] = np.nan
    X.loc[10, "bottom"], X.loc[11, "v"], X.loc[12, "shop"] = 0, np.inf, 3.5
    X.loc[13, "a"] = None
    return X


def error(model, X, y):
    return np.mean((model.predict(X) - y) ** 2)


def test_pairs_lower_the_error_and_history_stays_honest():
    model, plain = fitted(), gbdt.train(*table(0), column_pairs=False, **QUICK)
    found = {(pair.kind, pair.sources) for pair in model.schema.pairs.values()}
    assert {("cross", (5,)), ("cross", (6, 7))} <= found
    assert not plain.schema.pairs
    assert error(model, *table(1)) < 0.6 * error(plain, *table(1))
    ratios = [min(m.history["validation_loss"]) / error(m, *table(1)) for m in (model, plain)]
    assert ratios[0] == pytest.approx(ratios[1], rel=0.25)


def test_a_product_is_found_among_many_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 100)) + 5
    y = (X[:, 17] - 5) * (X[:, 60] - 5) + 0.3 * rng.normal(size=4000)
    model = gbdt.train(X[:2000], y[:2000], **QUICK)
    assert error(model, X[2000:], y[2000:]) < 0.2 * y.var()
    assert model.feature_importances()[[17, 60]].min() > 0.4
    for rows in (X[:20], X[:20].astype(np.float32)):
        one_by_one = np.concatenate([model.predict(row[None]) for row in rows])
        np.testing.assert_array_equal(one_by_one, model.predict(rows))
        np.testing.assert_array_equal(one_by_one, model.predict(rows.tolist()))


def test_shap_values_of_a_linear_target_follow_its_terms():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(2000, 6)), np.array([3, -2, 2, 1, -1, 1.0])
    model = gbdt.train(X, X @ weights, **QUICK)
    assert any(len(pair.sources) == 6 for pair in model.schema.pairs.values())
    terms = X[:300] * weights
    assert np.square(model.shap_values(X[:300]) - terms).mean() < 0.2 * terms.var()
    np.testing.assert_allclose(model.feature_importances(), weights**2 / 20, atol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_noise_gets_no_pairs(seed):
    X, _ = table(seed, 1000)
    y = np.random.default_rng(seed + 50).normal(size=1000)
    assert not gbdt.train(X, y, **QUICK).schema.pairs


@pytest.mark.parametrize("seed", range(6))
def test_a_useless_column_is_in_no_pair(seed):
    X, y = table(seed, 2000)
    rng = np.random.default_rng(seed + 70)
    X = X.assign(n=rng.normal(size=2000), p=rng.lognormal(size=2000))
    X = X.assign(i=rng.integers(40, size=2000), c=rng.choice([*"pqrst"], 2000))
    model = gbdt.train(X, y, **QUICK)
    assert max(j for pair in model.schema.pairs.values() for j in pair.sources) < 8
    assert model.feature_importances()[8:].max() < 0.01


def test_a_value_beyond_the_range_predicts_as_the_nearest_within_it():
    model, X, rows = fitted(), table(0)[0], table(1, 50)[0]
    for name in ("shop", "top", "bottom"):
        for edge, beyond in ((X[name].min(), 0), (X[name].max(), X[name].max() + 1)):
            found = model.predict(rows.assign(**{name: beyond}))
            np.testing.assert_array_equal(found, model.predict(rows.assign(**{name: edge})))


def test_a_zero_divisor_that_was_trained_on_is_like_a_small_one():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 100, (3000, 2))
    X[0] = 0
    model = gbdt.train(X, np.minimum(X[:, 0] / (X[:, 1] + 1e-9), 3), **QUICK)
    assert "ratio" in {pair.kind for pair in model.schema.pairs.values()}
    rows = np.array([[50, 0], [50, -0.0], [0, 0]])
    np.testing.assert_array_equal(model.predict(rows), model.predict(np.add(rows, [0, 1e-9])))


def test_every_way_to_predict_agrees(tmp_path):
    model, X = fitted(), awkward_rows()
    expected = model.predict(X)
    model.save(tmp_path / "model.json")
    X.to_parquet(tmp_path / "rows.parquet")
    for found in (
        np.concatenate([model.predict(row) for row in X.to_dict("records")]),
        gbdt.load(tmp_path / "model.json").predict(X),
        pickle.loads(pickle.dumps(model)).predict(X),
        model.predict(tmp_path / "rows.parquet"),
    ):
        np.testing.assert_array_equal(found, expected)
    gtil = pytest.importorskip("treelite.gtil")
    exported = model.to_treelite(encoded=True)
    np.testing.assert_allclose(gtil.predict(exported, model.encode(X)).ravel(), expected)


def test_explanations_speak_of_input_columns_and_add_up():
    model, X = fitted(), awkward_rows()
    values, interactions = model.shap_values(X), model.shap_interaction_values(X)
    assert values.shape == X.shape
    np.testing.assert_allclose(values.sum(axis=1) + model.expected_value, model.predict(X))
    np.testing.assert_allclose(interactions.sum(axis=2), values, atol=1e-9)
    np.testing.assert_allclose(interactions, interactions.swapaxes(1, 2), atol=1e-9)
    assert model.feature_importances("split").shape == (8,)
    assert "a & b" in str(model.summary())


def test_stand_ins_are_saved_and_hold_no_training_row():
    model, X = fitted(), awkward_rows()
    twin = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(twin.shap_values(X), model.shap_values(X))
    made = set(zip(*(model.schema.stand_ins[j] for j in range(3)), strict=True))
    assert not made & set(map(tuple, table(0)[0].to_numpy()[:, :3]))


def test_plots_follow_pair_columns():
    pytest.importorskip("matplotlib").use("Agg")
    model, X = fitted(), table(1, 100)[0]
    grid, means = gbdt.plot.partial_dependence(model, X, "u").lines[0].get_data()
    assert means[3] == pytest.approx(model.predict(X.assign(u=grid[3])).mean())
    nodes = model.tree_table()
    crossed = int(nodes["tree"][nodes["feature"] == "a & b"][0])
    texts = gbdt.plot.tree(model, crossed, max_depth=30).texts
    assert any(text.get_text().startswith("a & b is a") for text in texts)


def test_pruning_keeps_only_what_trees_use_and_changes_no_prediction(monkeypatch):
    X, y = table(0)
    X.loc[:30, "a"] = [f"a{k}!" for k in range(31)]
    model = gbdt.train(X, y, **QUICK)
    assert model.schema.pairs.keys() <= set(model.trees.nodes["column"].tolist())
    for name in ("prune_levels", "prune_derived"):
        monkeypatch.setattr(f"gbdt.fit.assemble.{name}", lambda *given: given[:2])
    whole = gbdt.train(X, y, **QUICK)
    np.testing.assert_array_equal(model.predict(X), whole.predict(X))


def test_constraints_hold():
    X, y = table(0)
    model = gbdt.train(X, y, monotonic_cst={"u": 1}, **QUICK)
    assert model.schema.pairs
    assert all(0 not in pair.sources for pair in model.schema.pairs.values())
    for limit in ({"interaction_cst": [["u"]]}, {"max_depth": 1}, {"n_estimators": 5}):
        assert not gbdt.train(X, y, **QUICK | limit).schema.pairs


def test_parameters_replay_on_any_number_of_threads():
    X, y = table(0)
    again = gbdt.train(X, y, **fitted().parameters | {"n_jobs": 2})
    np.testing.assert_array_equal(again.predict(X), fitted().predict(X))


def test_eval_set_refit_streaming_and_continuing(tmp_path, monkeypatch):
    monkeypatch.setattr(pairs, "MOST_ROWS", 2000)
    X, y = table(0)
    model = gbdt.train(X, y, eval_set=table(1), **QUICK)
    ratio = min(*model.history.values()) / error(model, *table(1))
    assert model.schema.pairs
    assert ratio == pytest.approx(1, rel=1e-3) or ratio == pytest.approx(0.5, rel=1e-3)
    bound = 1.1 * error(model, *table(2))
    assert error(gbdt.train(X, y, eval_set=table(1), refit=True, **QUICK), *table(2)) < bound
    X.to_parquet(path := tmp_path / "rows.parquet")
    assert gbdt.train(path, y, **QUICK).schema.pairs
    for rows in (X, path):
        assert error(gbdt.train(rows, y, init=model, n_estimators=2), *table(2)) < bound


@pytest.mark.parametrize(
    "change", [{"position": 99}, {"position": "0"}, {"values": [1]}, {"values": ["1"] * 128}]
)
def test_loading_refuses_invalid_stand_ins(change):
    data = fitted().schema.to_json()
    with pytest.raises(ValueError, match="stand_ins"):
        Schema.from_json(data | {"stand_ins": [data["stand_ins"][0] | change]})


@pytest.mark.parametrize(
    ("n_rows", "settings"),
    [
        (49, {}),
        (600, {"interaction_cst": [[0, 1]]}),
        (600, {"loss": "lambdarank", "group": np.arange(600) // 10}),
    ],
)
def test_a_search_that_cannot_run_is_refused(n_rows, settings):
    X, y = np.random.default_rng(0).normal(size=(n_rows, 3)), np.arange(n_rows) % 3
    assert not gbdt.train(X, y, **settings).parameters["column_pairs"]
    with pytest.raises(ValueError, match="column_pairs=True has no effect"):
        gbdt.train(X, y, column_pairs=True, **settings)


def test_a_search_that_is_asked_for_runs_on_few_rows():
    X = np.random.default_rng(0).normal(size=(300, 3))
    assert gbdt.train(X, np.sin(X[:, 0] - X[:, 1]), column_pairs=True).schema.pairs


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "lambdarank"])
def test_every_loss_searches_awkward_columns(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 9)) * [1, 1, 1, 1e300, 1e-300, 0, np.nan, 1, 1]
    X[:, 7], X[:3, 0], X[3:9, 1] = rng.integers(40, size=600), np.inf, np.nan
    X[:, 8] = np.arange(600)
    signal = np.nan_to_num(X[:, 0] + X[:, 1] - X[:, 2]).clip(-2, 2) + np.sin(5 * X[:, 7])
    task = make_task(kind, signal, rng) | {"n_estimators": 3, "target_statistics": True}
    for extra in ({"sample_weight": rng.random(600)}, {"time_column": 8}):
        model = gbdt.train(X, **task, **extra, column_pairs=True)
        raw = model.predict_raw(X)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_raw(X), raw)
        assert np.abs(np.corrcoef(signal, raw.T)[0, 1:]).max() > 0.5


def test_an_id_is_found_behind_a_stronger_formula():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(1000, 4)), rng.integers(60, size=1000)])
    y = 5 * X[:, :4].sum(axis=1) + rng.normal(size=60)[X[:, 4].astype(int)]
    model = gbdt.train(X, y, n_estimators=30, target_statistics=True, column_pairs=True)
    assert (4,) in [pair.sources for pair in model.schema.pairs.values()]
