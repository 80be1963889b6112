"""Parameters, sampling, early stopping, metrics, callbacks and the progress bar."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import TEXTBOOK, assert_same_trees, check_model, tree_nodes
from sklearn import metrics

import gbdt
from gbdt.runtime import progress

RNG = np.random.default_rng(0)
X, X_NEW = RNG.normal(size=(2, 400, 4))
Y, Y_NEW = (x[:, 0] + x[:, 1] * x[:, 2] + RNG.normal(size=400) for x in (X, X_NEW))
WEIGHT = RNG.uniform(0.2, 3, 400)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_estimators", value) for value in (0, 2.5, True, "many", None)],
        *[("learning_rate", value) for value in (0, -1, np.nan, np.inf)],
        *[("subsample", value) for value in (0, 1.5)],
        *[("quantile", value) for value in (1.0, [], 0.5, np.array(0.5))],
        *[("max_bins", value) for value in (1, 10**6)],
        *[("eval_metric", value) for value in ("r3", [], "auc")],
        ("loss", "mse"),
        ("loss", gbdt.losses.Huber),
        ("criterion", "gini"),
        ("split_search", "hist"),
        ("init", 0),
        ("max_leaf_nodes", 1),
        ("max_depth", -1),
        ("min_samples_leaf", 0),
        ("min_child_weight", -1),
        ("min_split_gain", np.nan),
        ("l1_regularization", -1),
        ("l2_regularization", np.inf),
        ("max_features", 2),
        ("categorical_features", [9]),
        ("early_stopping", "yes"),
        ("validation_fraction", 1),
        ("n_iter_no_change", 0),
        ("random_state", -1),
        ("n_jobs", 0),
        ("verbose", "loud"),
        ("callbacks", print),
        ("eval_set", [(X, Y)]),
        ("eval_set", {"X": X}),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        gbdt.train(X, Y, **{name: value})


@pytest.mark.parametrize(
    ("name", "meant"), [("num_leaves", "max_leaf_nodes"), ("lerning_rate", "learning_rate")]
)
def test_an_unknown_name_suggests_ours(name, meant):
    with pytest.raises(TypeError, match=meant):
        gbdt.train(X, Y, **{name: 3})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("learning_rate", 0.77),
        ("max_leaf_nodes", np.int64(2)),
        ("max_depth", 1),
        ("min_samples_leaf", 150),
        ("min_child_weight", 150),
        ("min_split_gain", 50),
        ("l1_regularization", 10),
        ("l2_regularization", 77),
    ],
)
def test_each_rule_alone_gives_the_trees_of_brute_force(name, value):
    usual, changed = (gbdt.train(X, Y, n_estimators=2, **given) for given in ({}, {name: value}))
    rules = usual.parameters | {name: value}
    assert_allclose(changed.predict(X), check_model(changed, X, Y, None, rules))
    with pytest.raises(AssertionError):  # So the rule matters on this table.
        check_model(usual, X, Y, None, rules)


def test_init_zero_alone_starts_the_same_search_from_zero():
    model = gbdt.train(X, Y + 3, n_estimators=2, init="zero")
    assert model.baseline == 0
    assert_allclose(model.predict(X), check_model(model, X, Y + 3, None, model.parameters))


def test_histogram_search_finds_the_best_of_few_thresholds():
    model = gbdt.train(X, Y, n_estimators=10, split_search="histogram", max_bins=4)
    nodes = model.trees.nodes
    usable = [np.unique(nodes["threshold"][nodes["column"] == j]) for j in range(4)]
    assert list(map(len, usable)) == [3] * 4
    check_model(model, X, Y, None, model.parameters, usable)


@pytest.mark.parametrize(("name", "n_rows"), [("subsample", 120), ("validation_fraction", 280)])
def test_a_share_alone_sets_the_rows_of_a_tree(name, n_rows):
    trees = tree_nodes(gbdt.train(X, Y, n_estimators=20, **{"subsample": 1.0, name: 0.3}))
    assert np.mean([nodes["weight"][0] for nodes in trees]) == pytest.approx(n_rows, abs=8)


def test_max_features_alone_keeps_the_best_column_from_most_roots():
    for share, n_roots in [(1.0, 60), (0.25, 15)]:
        trees = tree_nodes(gbdt.train(X, Y + 1e4 * X[:, 0], n_estimators=60, max_features=share))
        assert sum(nodes["column"][0] == 0 for nodes in trees) == pytest.approx(n_roots, abs=9)


def test_a_model_as_init_is_continued():
    first = gbdt.train(X, Y, n_estimators=3, **TEXTBOOK)
    continued = gbdt.train(X, Y, n_estimators=2, init=first, **TEXTBOOK)
    assert_allclose(continued.predict(X), gbdt.train(X, Y, n_estimators=5, **TEXTBOOK).predict(X))


@pytest.mark.parametrize("sampling", [{"subsample": 0.5}, {"max_features": 0.5}])
def test_sampling_follows_the_seed(sampling):
    first, again, other = (
        gbdt.train(X, Y, n_estimators=5, n_jobs=1, **sampling, **seed)
        for seed in ({}, {"random_state": 0}, {"random_state": 1})
    )
    assert_same_trees(first, again)
    for ours, theirs in zip(tree_nodes(first), tree_nodes(other), strict=True):
        assert ours[["column", "weight"]].tolist() != theirs[["column", "weight"]].tolist()


def test_each_tree_draws_its_own_rows_yet_updates_all():
    settings = TEXTBOOK | {"subsample": 0.3, "min_samples_leaf": 9}
    model = gbdt.train(X, Y, n_estimators=40, eval_metric="rmse", **settings)
    drawn = [nodes["weight"][0] for nodes in tree_nodes(model)]
    assert np.mean(drawn) == pytest.approx(120, abs=6)
    assert model.trees.nodes["weight"].min() >= 9
    assert len({nodes["gain"][0] for nodes in tree_nodes(model)}) == 40
    expected = metrics.root_mean_squared_error(Y, model.predict(X))
    assert model.history["train_rmse"][-1] == pytest.approx(expected)


def test_a_draw_of_no_rows_adds_nothing():
    model = gbdt.train(X[:3], Y[:3], n_estimators=5, subsample=1e-9)
    assert_allclose(model.predict(X), Y[:3].mean())


def test_each_split_draws_its_own_columns_evenly():
    settings = TEXTBOOK | {"max_features": 0.25, "learning_rate": 0.001}
    trees = tree_nodes(gbdt.train(X, Y, n_estimators=200, **settings))
    assert_allclose(np.bincount([nodes["column"][0] for nodes in trees]), 50, atol=22)
    assert max(len(set(nodes["column"]) - {-1}) for nodes in trees) == 4


@pytest.mark.parametrize(("metric", "best"), [("loss", np.argmin), ("auc", np.argmax)])
def test_early_stopping_cuts_the_model_at_the_best_round(metric, best, tmp_path):
    settings = TEXTBOOK | {
        "loss": "log_loss",
        "l2_regularization": 1.0,
        "min_split_significance": 0,
    }
    settings |= {"subsample": 1.0, "max_features": 1.0, "column_pairs": False}
    stopping = {"early_stopping": True, "n_iter_no_change": 6, "eval_metric": metric}
    watched = settings | stopping | {"eval_set": (X_NEW, Y_NEW > 0)}
    gbdt.train(X, Y > 0, n_estimators=500, **watched).save(tmp_path / "model.json")
    model = gbdt.load(tmp_path / "model.json")
    scores = model.history[f"validation_{metric}"]
    assert model.n_rounds == best(scores) + 1 == len(scores) - 6
    assert_same_trees(model, gbdt.train(X, Y > 0, n_estimators=model.n_rounds, **settings))


def test_eval_set_without_early_stopping_only_watches():
    model = gbdt.train(X, Y, n_estimators=40, eval_set=(X_NEW, Y_NEW), **TEXTBOOK)
    assert len(model.history["validation_loss"]) == 40
    assert_same_trees(model, gbdt.train(X, Y, n_estimators=40, **TEXTBOOK))


def test_the_held_out_rows_are_stratified():
    seen = []

    def spy(y, prediction):
        seen.append(y)
        return 0.0

    y = np.repeat(["a", "b", "c"], [300, 80, 20])
    gbdt.train(X, y, loss="log_loss", n_estimators=1, validation_fraction=0.25, eval_metric=spy)
    assert_array_equal(np.unique(seen[0], return_counts=True)[1], [75, 20, 5])


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["unweighted", "weighted"])
def test_regression_metrics_match_scikit_learn(weight):
    eval_set = {"X": X_NEW, "y": Y_NEW, "sample_weight": weight, "offset": X_NEW[:, 3]}
    choices = ["loss", "rmse", "mae", metrics.r2_score]
    model = gbdt.train(X, Y, offset=X[:, 3], n_estimators=3, eval_set=eval_set, eval_metric=choices)
    for index, stage in enumerate(model.staged_predict(X_NEW, offset=X_NEW[:, 3])):
        squared, absolute, r2 = (
            score(Y_NEW, stage, sample_weight=weight)
            for score in (metrics.mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
        )
        recorded = [scores[index] for scores in model.history.values()]
        assert_allclose(recorded, [squared / 2, squared**0.5, absolute, r2])


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("edges", [[0], [-1, 1]], ids=["two classes", "three classes"])
def test_class_metrics_match_scikit_learn(edges, weight):
    y, y_new = (np.array(["a", "b", "c"])[np.digitize(v, edges)] for v in (Y, Y_NEW))
    eval_set = {"X": X_NEW, "y": y_new, "sample_weight": weight}
    choices = ["loss", "auc", "error", metrics.log_loss]
    model = gbdt.train(
        X, y, loss="log_loss", n_estimators=2, eval_set=eval_set, eval_metric=choices
    )
    shares = model.predict_proba(X_NEW)
    loss = metrics.log_loss(y_new, shares, sample_weight=weight)
    ranking = shares[:, 1] if len(edges) == 1 else shares
    auc = metrics.roc_auc_score(y_new, ranking, sample_weight=weight, multi_class="ovr")
    error = metrics.zero_one_loss(y_new, model.predict(X_NEW), sample_weight=weight)
    assert_allclose([scores[-1] for scores in model.history.values()], [loss, auc, error, loss])


def test_callbacks_see_each_round_and_can_stop():
    seen = []

    def record(progress):
        seen.append((progress.round, progress.metrics["train_mae"], progress.model().n_rounds))

    callbacks = [lambda progress: progress.round == 3, record]
    model = gbdt.train(X, Y, n_estimators=9, eval_metric="mae", callbacks=callbacks)
    assert model.n_rounds == 3
    assert seen == list(zip([1, 2, 3], model.history["train_mae"], [1, 2, 3], strict=True))


@pytest.mark.parametrize(
    ("verbose", "is_terminal", "is_long", "is_shown"),
    [
        (True, False, False, True),
        (False, True, True, False),
        ("auto", True, True, True),
        ("auto", True, False, False),
        ("auto", False, True, False),
    ],
)
def test_progress_bar(verbose, is_terminal, is_long, is_shown, capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0 if is_long else np.inf)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    gbdt.train(X, Y, n_estimators=3, eval_set=(X_NEW, Y_NEW), verbose=verbose)
    out, err = capsys.readouterr()
    assert not out
    assert ("3/3" in err and "validation_loss" in err) if is_shown else not err
