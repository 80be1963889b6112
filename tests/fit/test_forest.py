"""Forests: each tree against brute force on its own bootstrap sample, and the whole."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import TEXTBOOK, assert_same_trees, best_cuts, check_tree, tree_nodes
from problems import FOREST_KINDS, make_task
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import gbdt
from gbdt.fit.forest import Forest

FULL_TREES = {"ensemble": "forest", "n_estimators": 2, "max_features": 1.0, "n_jobs": 1}
each_storage = pytest.mark.parametrize(
    "store", [np.asarray, sparse.csr_array], ids=["dense", "csr"]
)


@pytest.fixture
def draws(monkeypatch):
    """Collects each tree's row weights."""
    drawn, draw = [], Forest._draw
    monkeypatch.setattr(Forest, "_draw", lambda *args: drawn.append(draw(*args)) or drawn[-1])
    return drawn


def make_data(n, seed=0):
    """Columns: smooth, with gaps, with ties, mostly zero, and with seven levels."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    X[:, 2], X[:, 4] = X[:, 2].round(1), rng.integers(7, size=n)
    X[:, 3] *= rng.random(n) < 0.08
    y = X[:, 0] * X[:, 1] + X[:, 2] + 3 * X[:, 3] + X[:, 4] % 3 + rng.normal(size=n) / 2
    X[:, 1:][rng.random((n, 4)) < [0.2, 0.1, 0.01, 0.1]] = np.nan
    return X, y


@each_storage
@pytest.mark.parametrize(("seed", "min_rows"), [(0, 1), (1, 3)])
def test_each_tree_matches_brute_force(seed, min_rows, store, draws):
    X, y = make_data(160, seed)
    model = gbdt.train(store(X), y, min_samples_leaf=min_rows, **FULL_TREES)
    rules = TEXTBOOK | {
        "max_leaf_nodes": None,
        "min_samples_leaf": min_rows,
        "learning_rate": 1 / 2,
    }
    for nodes, weight in zip(tree_nodes(model), draws, strict=True):
        rows = weight > 0
        check_tree(nodes, X[rows], y.mean() - y[rows], np.ones(rows.sum()), weight[rows], rules)


@each_storage
def test_with_categories_each_split_is_true_and_no_numeric_cut_beats_it(store, draws):
    X, y = make_data(250)
    model = gbdt.train(store(X), y, categorical_features=[4], **FULL_TREES | {"n_estimators": 1})
    nodes, (weight,), leaf_of_row = model.trees.nodes, draws, model.apply(X)[:, 0]
    stats = np.column_stack([weight * y, weight, np.ones(len(y))])

    def check(index):
        """Return the drawn rows that reach a node."""
        node = nodes[index]
        if node["column"] < 0:
            (row,) = np.flatnonzero((leaf_of_row == index) & (weight > 0))
            assert model.baseline[0] + node["value"] == pytest.approx(y[row])
            return [row]
        left, right = check(node["left"]), check(node["left"] + 1)
        rows = left + right
        scores = [stats[r, 0].sum() ** 2 / weight[r].sum() for r in (left, right, rows)]
        assert node["gain"] == pytest.approx(scores[0] + scores[1] - scores[2], abs=1e-9)
        rivals = best_cuts(X[rows, :4], stats[rows], TEXTBOOK, tolerance=0)
        assert all(node["gain"] >= cut.gain - 1e-9 for cut in rivals)
        return rows

    assert len(check(0)) == np.count_nonzero(weight)
    assert (nodes["n_levels"][nodes["weight"] < 15] > 0).any()


@pytest.mark.parametrize("share", [1.0, 0.3])
def test_rows_are_drawn_with_replacement(share, draws):
    gbdt.train(*make_data(20_000), subsample=share, max_depth=1, **FULL_TREES)
    assert_allclose([np.mean(draws), np.var(draws)], share, rtol=0.05)
    assert abs(np.corrcoef(draws)[0, 1]) < 0.03


@pytest.mark.parametrize("kind", FOREST_KINDS)
def test_threads_and_storage_never_change_a_forest(kind):
    X, y = make_data(700)
    task = make_task(kind, y, np.random.default_rng(0))
    task |= {"ensemble": "forest", "n_estimators": 7, "categorical_features": [4]}
    expected = gbdt.train(X, **task, n_jobs=1)
    assert_same_trees(gbdt.train(X, **task, n_jobs=3), expected)
    assert_same_trees(gbdt.train(sparse.csr_array(X), **task, n_jobs=2), expected)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_as_accurate_as_scikit_learn(n_classes):
    X, y = make_data(4000)
    ours, theirs = gbdt.GBDTRegressor, RandomForestRegressor
    if n_classes:
        y = y.argsort().argsort() * n_classes // len(y)
        ours, theirs = gbdt.GBDTClassifier, RandomForestClassifier
    forest = ours(ensemble="forest", n_estimators=40).fit(X[:1000], y[:1000])
    peer = theirs(n_estimators=40, random_state=0).fit(X[:1000], y[:1000])
    assert forest.score(X[1000:], y[1000:]) > peer.score(X[1000:], y[1000:]) - 0.025
    if n_classes:
        assert_allclose(forest.predict_proba(X).sum(axis=1), 1)


def test_a_forest_stopped_early_is_the_smaller_forest():
    X, y = make_data(200)
    stop = [lambda progress: progress.round == 3]
    stopped = gbdt.train(X, y, ensemble="forest", n_estimators=20, callbacks=stop, eval_set=(X, y))
    expected = gbdt.train(X, y, ensemble="forest", n_estimators=3).predict(X)
    assert_allclose(stopped.predict(X), expected, atol=1e-12)
    assert stopped.history["validation_loss"][-1] == pytest.approx(np.mean((y - expected) ** 2) / 2)


@pytest.mark.parametrize("setting", [{"learning_rate": 0.1}, {"loss": "poisson"}])
def test_what_a_forest_cannot_do_is_refused(setting):
    with pytest.raises(ValueError, match="A forest averages"):
        gbdt.train(np.eye(3), [1, 2, 3], ensemble="forest", **setting)


@pytest.mark.parametrize("n_levels", [200, 1500])  # Look-up tables, and a search of each list.
@pytest.mark.parametrize("ensemble", ["forest", "boosting"])
def test_rows_outside_a_deep_tree_of_many_levels_reach_their_leaves(ensemble, n_levels):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(n_levels, size=8000), rng.normal(size=8000)])
    y = rng.normal(size=n_levels)[X[:, 0].astype(int)] + X[:, 1]
    X[::50, 0] = np.nan
    settings = {"max_leaf_nodes": None, "min_samples_leaf": 1, "subsample": 0.7, "n_estimators": 2}
    settings |= {"ensemble": ensemble, "categorical_features": [0], "eval_metric": "rmse"}
    seen, new = (X[:6000], y[:6000]), (X[6000:], y[6000:])
    for eval_set, (rows, targets) in [(None, seen), (new, new)]:
        model = gbdt.train(*seen, eval_set=eval_set, **settings)
        (scores,) = model.history.values()
        assert_allclose(scores[-1], np.sqrt(np.mean((model.predict(rows) - targets) ** 2)))
