"""Monotone and interaction constraints, probed on the fitted function."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import TEXTBOOK, assert_same_trees, goes_left, tree_nodes
from problems import FOREST_KINDS, KINDS, branch_columns, make_task, steps_along

import gbdt
from gbdt.binning import binning

VARIANTS = {
    "exact": {"learning_rate": 0.7},
    "histogram": {"split_search": "histogram", "subsample": 0.7, "l1_regularization": 0.3},
    "gradient": {"criterion": "gradient"},
    "forest": {"ensemble": "forest"},
}
CASES = [
    (kind, variant)
    for variant in VARIANTS
    for kind in (FOREST_KINDS if variant == "forest" else KINDS)
]


def make_data(kind, n=400):
    """The target waves, so a free fit breaks both directions; all its columns interact."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(n, 3)), rng.integers(5, size=n)])
    a, b, c, d = X.T
    task = make_task(kind, a - b + 2 * np.sin(4 * a) + 2 * b * c + a * (d % 2), rng)
    X[rng.random(X.shape) < 0.1] = np.nan
    task |= {"sample_weight": rng.lognormal(size=n), "categorical_features": [3]}
    return X, task | {"n_estimators": 6, "min_samples_leaf": 2}


@pytest.mark.parametrize(("kind", "variant"), [c for c in CASES if c[0] != "three classes"])
def test_monotone_constraints_hold(kind, variant):
    X, task = make_data(kind)
    model = gbdt.train(X, **task, **VARIANTS[variant], monotonic_cst=[1, -1, 0, 0])
    rising, falling, free = (steps_along(model, X[:40], column) for column in range(3))
    assert rising.min() >= 0 < rising.max()
    assert falling.max() <= 0 > falling.min()
    assert free.min() < 0 < free.max()


@pytest.mark.parametrize("seed", range(5))
def test_a_monotone_stump_is_the_best_that_rises(seed):
    rng = np.random.default_rng(seed)
    x = np.arange(900.0)
    y = np.sin(x / 60) - x / 400 + rng.normal(size=900) + 3 * (x > 880)
    rises = np.array([y[n:].mean() - y[:n].mean() for n in range(1, 900)])
    gains = np.where(rises > 0, rises**2 * x[1:] * (900 - x[1:]) / 900, 0)
    rules = TEXTBOOK | {"n_estimators": 1, "max_depth": 1, "monotonic_cst": [1]}
    root = gbdt.train(x[:, None], y, **rules).trees.nodes[0]
    assert (root["threshold"], root["gain"]) == pytest.approx((gains.argmax() + 0.5, gains.max()))


def bounded_step(rows, bounds, rules):
    """The best value within bounds for rows of (gradient, hessian), and twice the loss at it."""
    grad, hess = rows.sum(axis=0) + np.array([0, rules["l2_regularization"]])
    l1 = rules["l1_regularization"]
    value = min(max(-np.sign(grad) * max(abs(grad) - l1, 0) / hess, bounds[0]), bounds[1])
    return value, 2 * grad * value + hess * value**2 + 2 * l1 * abs(value)


def monotone_gain(rows, left, direction, bounds, rules):
    if min(left.sum(), (~left).sum()) < rules["min_samples_leaf"]:
        return -np.inf
    steps = [bounded_step(part, bounds, rules) for part in (rows, rows[left], rows[~left])]
    (_, before), (low, left_loss), (high, right_loss) = steps
    return before - left_loss - right_loss if direction * (high - low) >= 0 else -np.inf


def check_monotone_tree(nodes, X, rows, rules, index=0, bounds=(-np.inf, np.inf), depth=0):
    """Try every cut of every node. Return how many splits had a child held at a bound."""
    node, directions = nodes[index], rules["monotonic_cst"]
    if depth == rules["max_depth"]:
        assert node["column"] == -1
        return 0
    best = max(
        monotone_gain(rows, goes_left(x, threshold, side), direction, bounds, rules)
        for x, direction in zip(X.T, directions, strict=True)
        for threshold in np.unique(x)
        for side in {False, np.isnan(x).any()}
        if not np.isnan(threshold)
    )
    if node["column"] == -1:
        assert best < 1e-8
        return 0
    left = goes_left(X[:, node["column"]], node["threshold"], node["missing_left"])
    direction = directions[node["column"]]
    gain = monotone_gain(rows, left, direction, bounds, rules)
    assert (gain, node["gain"]) == pytest.approx((best, best), abs=1e-8)
    values = [bounded_step(rows[side], bounds, rules)[0] for side in (left, ~left)]
    halves = [(bounds[0], np.mean(values)), (np.mean(values), bounds[1])]
    inherited = halves[::direction] if direction else [bounds, bounds]
    return bool(set(values) & set(bounds)) + sum(
        check_monotone_tree(nodes, X[side], rows[side], rules, child, within, depth + 1)
        for child, (side, within) in enumerate(
            zip((left, ~left), inherited, strict=True), node["left"]
        )
    )


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
@pytest.mark.parametrize(("l1", "l2", "most_bins"), [(0, 0, 256), (0, 3, 8), (0.5, 1, 64)])
def test_every_split_of_a_deep_monotone_tree_is_the_best_allowed(
    loss, l1, l2, most_bins, monkeypatch
):
    monkeypatch.setattr(binning, "MOST_BINS", most_bins)
    rng = np.random.default_rng(l2)
    X = rng.normal(size=(250, 3)).round(2)
    y = X @ [1, -1, 1] + 2 * np.sin(4 * X[:, 0]) + 2 * X[:, 1] * X[:, 2] + rng.normal(size=250)
    y = y > 0 if loss == "log_loss" else y
    X[rng.random(250) < 0.1, 1] = np.nan
    rules = TEXTBOOK | {"max_depth": 5, "max_leaf_nodes": None, "min_samples_leaf": 3}
    rules |= {"l1_regularization": l1, "l2_regularization": l2, "monotonic_cst": [1, -1, 0]}
    model = gbdt.train(X, y, loss=loss, n_estimators=2, **rules)
    raw, n_held = np.full(250, model.baseline[0]), 0
    for nodes, leaves in zip(tree_nodes(model), model.apply(X).T, strict=True):
        mean = 1 / (1 + np.exp(-raw)) if loss == "log_loss" else raw
        hess = mean * (1 - mean) if loss == "log_loss" else np.ones(250)
        n_held += check_monotone_tree(nodes, X, np.column_stack([mean - y, hess]), rules)
        raw = raw + nodes["value"][leaves]
    assert n_held >= 2


@pytest.mark.parametrize(("kind", "variant"), CASES)
def test_each_branch_keeps_to_one_group(kind, variant):
    X, task = make_data(kind)
    model = gbdt.train(X, **task, **VARIANTS[variant], interaction_cst=[[0, 1], [1, 2]])
    branches = list(branch_columns(model))
    assert all(used <= {0, 1} or used <= {1, 2} or used == {3} for used in branches)
    assert {0, 1} in branches or {1, 2} in branches


def test_separate_groups_give_an_additive_function():
    X, task = make_data("squared_error")
    model = gbdt.train(X, **task, interaction_cst=[[0, 3]])
    A, B, is_named = X[:200], X[200:], np.array([True, False, False, True])
    swapped = model.predict(np.where(is_named, A, B)) + model.predict(np.where(is_named, B, A))
    assert_allclose(swapped, model.predict(A) + model.predict(B), atol=1e-12)


def test_names_act_as_positions():
    X, task = make_data("huber")
    by_name = {"monotonic_cst": {"b": -1}, "interaction_cst": [("a", "c"), {"b"}]}
    by_position = {"monotonic_cst": [0, -1, 0, 0], "interaction_cst": [[0, 2], [1]]}
    frame = pd.DataFrame(X, columns=list("abcd"))
    assert_same_trees(gbdt.train(frame, **task, **by_name), gbdt.train(X, **task, **by_position))


@pytest.mark.parametrize(
    ("kind", "constraint", "message"),
    [
        ("huber", {"monotonic_cst": [1, 0]}, "2 entries for 4 columns"),
        ("huber", {"monotonic_cst": {0: 2}}, "-1, 0 or 1"),
        ("huber", {"monotonic_cst": {"d": 1}}, "no order"),
        ("huber", {"monotonic_cst": {"e": 1}}, "monotonic_cst"),
        ("huber", {"monotonic_cst": {"a": 1, 0: -1}}, "twice"),
        ("three classes", {"monotonic_cst": {0: 1}}, "two classes"),
        ("huber", {"interaction_cst": [0, 1]}, "lists of columns"),
        ("huber", {"interaction_cst": [[0, 9]]}, "interaction_cst"),
    ],
)
def test_bad_constraints_are_refused(kind, constraint, message):
    X, task = make_data(kind)
    with pytest.raises(ValueError, match=message):
        gbdt.train(pd.DataFrame(X, columns=list("abcd")), **task, **constraint)


def test_an_integer_that_labels_another_column_is_refused():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=[1, 2, 3])
    for setting in (
        {"categorical_features": [1]},
        {"monotonic_cst": {3: 1}},
        {"interaction_cst": [[1]]},
    ):
        with pytest.raises(ValueError, match="also the label"):
            gbdt.train(X, X[1], n_estimators=1, **setting)
    for falls in ({"1": -1}, {0: -1}, [-1, 0, 0]):
        model = gbdt.train(X, X[1], n_estimators=1, monotonic_cst=falls)
        assert model.feature_importances()[0] == 0


@pytest.mark.parametrize(
    ("name", "first", "implied", "stricter"),
    [
        ("monotonic_cst", None, {0: 0}, {0: 1}),
        ("monotonic_cst", {0: 1, "x1": -1}, [1, 0, 0, 0], {1: 1}),
        ("monotonic_cst", [1, 0, 0, 0], {"x0": 1}, {0: 1, 2: 1}),
        ("interaction_cst", None, [[0, 1, 2, 3]], [[0, 1]]),
        ("interaction_cst", [[0], ["x1"]], [[0, 1]], [[0, 1, 2]]),
    ],
)
def test_continuing_takes_only_constraints_that_held_before(name, first, implied, stricter):
    X, task = make_data("squared_error", n=60)
    model = gbdt.train(X, **task, **{name: first})
    for allowed in (first, implied, None):
        gbdt.train(X, **task, init=model, **{name: allowed})
    with pytest.raises(ValueError, match=f"{name} .* init model"):
        gbdt.train(X, **task, init=model, **{name: stricter})
