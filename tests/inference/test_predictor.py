import numpy as np
import pytest
from numpy.testing import assert_array_equal
from random_trees import N_COLUMNS, find_leaves, random_model, random_rows, random_tree, sum_trees

from gbdt.inference import sieve
from gbdt.inference.predictor import Predictor
from gbdt.learner.router import Router
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.schema.schema import Schema
from gbdt.table.table import DenseTable, SparseTable
from gbdt.trees import ALL_OUTPUTS, NODE, Tree, Trees


def sparse(X):
    rows, columns = np.nonzero(X)
    starts = np.searchsorted(rows, np.arange(len(X) + 1)).astype(np.int64)
    return SparseTable(starts, columns.astype(np.int32), X[rows, columns], X.shape[1])


def mixed(X):
    columns = [x.astype(np.float64) if j % 2 else x for j, x in enumerate(X.T)]
    return DenseTable(columns, len(X))


LAYOUTS = {
    "by row": lambda X: DenseTable(X.T, len(X)),
    "by column": lambda X: DenseTable(X.T.copy(), len(X)),
    "backwards": lambda X: DenseTable(X[::-1, ::-1].copy()[::-1, ::-1].T, len(X)),
    "list": lambda X: DenseTable(list(X.T), len(X)),
    "mixed": mixed,
    "sparse": sparse,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [0, 1, 19, 20, 70, 259, 300, 384, 385])
def test_every_path_matches_a_plain_walk(layout, dtype, n_rows):
    rng = np.random.default_rng(n_rows)
    sizes = [1, 2, 31, 256, 257, 5, 31, 31, 400, 3] + [9] * 10  # A sweep handles up to 256 leaves.
    trees = [random_tree(rng, size, output=rng.integers(3)) for size in sizes]
    X = random_rows(rng, n_rows, dtype)
    X.flags.writeable = False
    predictor, table = Predictor(Trees.join(trees)), LAYOUTS[layout](X)
    raw, leaves = rng.normal(size=(n_rows, 3)), np.empty((n_rows, len(trees)), np.int32)
    expected = sum_trees(trees, X, raw)

    predictor.add(table, raw, 0, n_rows)
    predictor.apply(table, leaves, 0, n_rows)

    assert_array_equal(raw, expected)
    assert_array_equal(leaves.T, [find_leaves(tree, X) for tree in trees])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("categories", [False, True])
def test_one_row_at_a_time_matches_a_plain_walk(dtype, categories):
    rng = np.random.default_rng(2)
    trees = [random_tree(rng, 12, categories=categories) for _ in range(70)]
    X, raw = random_rows(rng, 100, dtype), np.zeros((100, 1))
    predictor = Predictor(Trees.join(trees))
    for row in range(len(X)):
        predictor.add(DenseTable(X.T, len(X)), raw, row, row + 1)
    assert_array_equal(raw, sum_trees(trees, X, [0]))


@pytest.mark.parametrize("walk_cost", [0, 10**9], ids=["walk", "sieve"])
@pytest.mark.parametrize("outputs", [[0], [0, 2], [1, ALL_OUTPUTS]])
@pytest.mark.parametrize("sizes", [[1], [2, 3], [1, 7, 8, 9, 31, 32, 33, 64, 65, 200] * 7])
def test_single_rows_match_a_plain_walk(walk_cost, outputs, sizes, monkeypatch):
    monkeypatch.setattr(sieve, "WALK_COST", walk_cost)
    rng, n_outputs = np.random.default_rng(len(sizes)), 1 if outputs == [0] else 3
    trees = [random_tree(rng, size, rng.choice(outputs)) for size in sizes]
    X, baseline = random_rows(rng, 60), rng.normal(size=n_outputs)
    expected = np.tile(baseline, (len(X), 1))
    for k, tree in enumerate(trees):
        if tree.output == ALL_OUTPUTS:
            is_leaf = tree.nodes["column"] < 0
            tree.nodes["left"][is_leaf] = range(is_leaf.sum())
            trees[k] = tree._replace(vectors=rng.normal(size=(is_leaf.sum(), 3)))
            expected += trees[k].vectors[tree.nodes["left"][find_leaves(tree, X)]]
        else:
            expected[:, tree.output] += tree.nodes["value"][find_leaves(tree, X)]
    predictor, few = Predictor(Trees.join(trees)), np.tile(baseline, (19, 1))

    predictor.add(sparse(X), few, 0, len(few))

    assert_array_equal(few, expected[:19])
    assert_array_equal([predictor.predict_row(row, baseline)[0] for row in X[:, None]], expected)


@pytest.mark.parametrize("n_columns", [1, 4, 5, 9])
def test_a_sieve_takes_thresholds_that_many_splits_share(n_columns, monkeypatch):
    monkeypatch.setattr(sieve, "WALK_COST", 10**9)
    rng = np.random.default_rng(n_columns)
    trees = [random_tree(rng, 12, categories=False) for _ in range(150)]
    common = rng.choice([-np.inf, 0, 1, np.inf], 400)
    thresholds = np.concatenate([common, rng.normal(size=100)])
    for tree in trees:
        splits = np.flatnonzero(tree.nodes["column"] >= 0)
        tree.nodes["column"][splits] = rng.integers(n_columns, size=len(splits))
        tree.nodes["threshold"][splits] = rng.choice(thresholds, len(splits))
    X = rng.choice([*thresholds[300:], np.nan], (100, n_columns))
    predictor = Predictor(Trees.join(trees))
    found = [predictor.predict_row(row, np.zeros(1))[0] for row in X[:, None]]
    assert_array_equal(found, sum_trees(trees, X, [0]))


def test_a_tree_that_is_deep_on_its_left_takes_no_quadratic_room(monkeypatch):
    monkeypatch.setattr(sieve, "WALK_COST", 10**9)
    depth = 400_000  # A sieve would need 40 GB.
    nodes = np.zeros(2 * depth + 1, NODE)
    nodes["column"], nodes["value"] = -1, np.arange(len(nodes))
    chain = [0, *range(1, 2 * depth - 1, 2)]
    nodes["column"][chain], nodes["left"][chain] = 0, range(1, 2 * depth, 2)
    predictor = Predictor(Trees.join([Tree(nodes, np.empty(0, np.int32), 0)]))
    assert predictor.predict_row(np.zeros((1, 1)), np.zeros(1)) == 2 * depth - 1


@pytest.mark.parametrize("layout", ["by row", "sparse"])
@pytest.mark.parametrize(("start", "stop"), [(5, 6), (3, 150), (40, 40)])
def test_only_the_given_rows_change(layout, start, stop):
    rng = np.random.default_rng(0)
    tree, X, raw = random_tree(rng, 20), random_rows(rng, 200), np.zeros((200, 1))
    Predictor(Trees.join([tree])).add(LAYOUTS[layout](X), raw, start, stop)
    assert_array_equal(raw[start:stop], sum_trees([tree], X[start:stop], [0]))
    assert not raw[:start].any()
    assert not raw[stop:].any()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n_leaves", [1, 31])
@pytest.mark.parametrize("n_rows", [0, 2, 150, 4200])
def test_a_router_adds_in_place_to_the_output_of_the_tree(layout, n_leaves, n_rows):
    rng = np.random.default_rng(1)
    tree, X = random_tree(rng, n_leaves, output=1), random_rows(rng, n_rows)
    raw = np.ones((2, n_rows))
    Router(LAYOUTS[layout](X), ThreadPool(1)).add(tree, raw)
    assert_array_equal(raw, [np.ones(n_rows), 1 + tree.nodes["value"][find_leaves(tree, X)]])


@pytest.mark.parametrize("raw", [np.zeros(3), np.zeros(8)[::2], np.zeros(4, np.float32)])
def test_a_router_refuses_a_vector_it_cannot_write(raw):
    tree = random_tree(np.random.default_rng(0), 2)
    with pytest.raises(ValueError, match=r"contiguous|Expected 4 float64"):
        Router(DenseTable(np.zeros((N_COLUMNS, 4)), 4), ThreadPool(1)).add(tree, raw[None])


@pytest.mark.parametrize("n_rows", [1, 5000])
def test_a_level_beyond_float32_is_not_confused_with_its_neighbour(n_rows):
    nodes = np.zeros(3, NODE)
    nodes["column"], nodes["value"] = [0, -1, -1], [0, 1, 2]
    nodes["left"][0] = nodes["n_levels"][0] = 1
    raw, x = np.zeros(n_rows), np.full(n_rows, 2**24, np.float32)
    Router(DenseTable([x], n_rows), ThreadPool(1)).add(
        Tree(nodes, np.array([2**24 + 1], np.int32), 0), raw[None]
    )
    assert (raw == 2).all()


def test_a_very_deep_tree_needs_no_recursion():
    depth = 20_000
    nodes = np.zeros(2 * depth + 1, NODE)
    nodes["column"], nodes["value"] = -1, np.arange(len(nodes))
    chain = nodes[:-1:2]
    chain["column"], chain["threshold"], chain["left"] = 0, range(depth), range(1, 2 * depth, 2)
    raw, x = np.zeros(3), np.array([0, 777, np.inf])
    Router(DenseTable([x], 3), ThreadPool(1)).add(Tree(nodes, np.empty(0, np.int32), 0), raw[None])
    assert_array_equal(raw, [1, 2 * 777 + 1, 2 * depth])


@pytest.mark.parametrize("n_thresholds", [16, 17, 255, 256, 700])
@pytest.mark.parametrize("spread", ["even", "skewed", "tiny", "huge"])
def test_ranks_decide_as_thresholds_do(n_thresholds, spread):
    rng = np.random.default_rng(n_thresholds)
    even = np.linspace(-1, 1, n_thresholds - 2)
    inner = {
        "even": even,
        "skewed": np.exp(40 * even),
        "tiny": np.arange(len(even)) * 5e-324,
        "huge": even * 1.7e308,
    }[spread]
    thresholds = np.concatenate([[-np.inf, np.inf], inner])
    stumps = [random_tree(rng, 2, categories=False) for _ in range(2 * n_thresholds)]
    for i, stump in enumerate(stumps):
        root = stump.nodes[0]
        root["column"], root["threshold"], root["missing_left"] = 0, thresholds[i // 2], i % 2
    beside = [np.nextafter(inner, limit) for limit in (-np.inf, np.inf)]
    x = np.tile(np.concatenate([thresholds, *beside, [np.nan]]), 3)
    leaves = np.empty((len(x), len(stumps)), np.int32)

    Predictor(Trees.join(stumps)).apply(DenseTable([x], len(x)), leaves, 0, len(x))

    assert_array_equal(leaves[:, 0::2], 2 - (x[:, None] <= thresholds))
    assert_array_equal(leaves[:, 1::2], 1 + (x[:, None] > thresholds))
    predictor, raw = Predictor(Trees.join(stumps)), np.zeros((len(x), 1))
    predictor.add(DenseTable([x], len(x)), raw, 0, len(x))
    assert_array_equal(
        [predictor.predict_row(row, np.zeros(1))[0] for row in x[:, None, None]], raw
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_a_single_row_with_numbered_levels_matches_its_batch(dtype, n_outputs):
    rng = np.random.default_rng(3)
    trees = Trees.join([random_tree(rng, 20, t % n_outputs) for t in range(90)])
    seen = np.zeros((120, N_COLUMNS)) + np.arange(120)[:, None] / 2 - 5
    schema = Schema.learn(seen, categorical_features=[2])[0]
    link, classes = ("logistic", [0, 1]) if n_outputs == 1 else ("softmax", [0, 1, 2])
    model, _ = random_model(
        rng, 1, n_outputs, trees=trees, schema=schema, link=link, classes=np.array(classes)
    )
    X = np.asfortranarray(random_rows(rng, 100, dtype))
    singly = [model.predict_proba(row) for row in X[:, None]]
    assert_array_equal(np.concatenate(singly), model.predict_proba(X))


@pytest.mark.parametrize("n_leaves", [2, 16, 17, 32, 33, 64, 65])
def test_one_output_sums_trees_of_every_size_of_look_up(n_leaves):
    rng = np.random.default_rng(n_leaves)
    trees = [random_tree(rng, size, 0, False) for size in [n_leaves, 5] * 8]
    model, X = random_model(rng, trees=Trees.join(trees))[0], random_rows(rng, 256 + 45)
    assert_array_equal(model.predict(X), sum_trees(trees, X, model.baseline)[:, 0])
