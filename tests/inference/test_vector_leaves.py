"""Trees whose leaves add to every output, against the same trees with one output each."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_trees import find_leaves, model_of, random_rows, random_tree, sum_trees
from runtimes import open_onnx, run_treelite

import gbdt
from gbdt.model.packing import pack
from gbdt.trees import ALL_OUTPUTS, Tree, Trees


def vector_tree(rng, n_leaves, n_outputs):
    nodes, levels, *_ = random_tree(rng, n_leaves)
    nodes["left"][nodes["column"] < 0], nodes["value"] = rng.permutation(n_leaves), 0
    return Tree(nodes, levels, ALL_OUTPUTS, rng.normal(size=(n_leaves, n_outputs)))


def unroll(tree):
    if tree.output != ALL_OUTPUTS:
        yield tree
    for output, values in enumerate(tree.vectors.T):
        nodes, is_leaf = tree.nodes.copy(), tree.nodes["column"] < 0
        nodes["value"][is_leaf] = values[nodes["left"][is_leaf]]
        yield Tree(nodes, tree.levels, output)


def make(n_outputs=3):
    """Vector trees in long and short runs, some too large to sweep, among scalar ones."""
    rng = np.random.default_rng(n_outputs)
    trees = [
        random_tree(rng, 6, t % n_outputs) if size is None else vector_tree(rng, size, n_outputs)
        for t, size in enumerate([None, None, 1, 2, 9, 30, 5, 7, 300, None, 4, None, None, 8, 3])
    ]
    scalars = [each for tree in trees for each in unroll(tree)]
    return model(trees, n_outputs), model(scalars, n_outputs), trees, scalars


def model(trees, n_outputs):
    schema = model_of([], categories=[2]).schema
    return gbdt.Model(
        schema=schema,
        trees=Trees.chain([Trees.join(trees[:4]), Trees.join([]), Trees.join(trees[4:])]),
        baseline=np.arange(n_outputs),
        link="identity",
        trees_per_round=1,
        parameters={},
        history={},
    )


def rows(n_rows):
    return random_rows(np.random.default_rng(0), n_rows)


@pytest.mark.parametrize("n_outputs", [1, 3, 11])
@pytest.mark.parametrize("n_rows", [1, 5, 70, 530])
def test_predictions_are_the_sums_in_order(n_outputs, n_rows):
    vector, _, trees, scalars = make(n_outputs)
    X = rows(n_rows)
    expected = sum_trees(scalars, X, vector.baseline)
    assert_array_equal(vector.predict(X).reshape(n_rows, -1), expected)
    assert_array_equal(list(vector.staged_predict(X))[-1].reshape(n_rows, -1), expected)
    assert_array_equal(vector.apply(X).T, [find_leaves(tree, X) for tree in trees])


@pytest.mark.parametrize("method", ["shap_values", "shap_interaction_values"])
def test_explanations_are_those_of_scalar_trees(method):
    vector, scalar, *_ = make()
    X = rows(40)
    assert_allclose(getattr(vector, method)(X), getattr(scalar, method)(X), atol=1e-12)
    assert_allclose(vector.expected_value, scalar.expected_value)


def test_files_pickles_and_exports_predict_the_same(tmp_path):
    vector, X = make()[0], rows(200)
    expected = vector.predict(X)
    vector.save(tmp_path / "model.json")
    assert_array_equal(gbdt.load(tmp_path / "model.json").predict(X), expected)
    assert_array_equal(pickle.loads(pickle.dumps(vector)).predict(X), expected)
    (raw,) = open_onnx(vector, tmp_path).run(["raw"], {"X": vector.encode(X)})
    assert_allclose(raw, expected, atol=1e-12)
    assert_allclose(run_treelite(vector, X).reshape(expected.shape), expected, atol=1e-12)


def test_a_plot_names_the_outputs_that_a_leaf_moves_most():
    vector, _, trees, _ = make()
    text = gbdt.plot.tree(vector, 2).texts[0].get_text()
    shown = [f"{value:+.3g}" in text for value in sorted(trees[2].vectors[0], key=abs)]
    assert shown == [False, True, True]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda vectors: vectors[:, :2], "a value for each"),
        (lambda vectors: vectors[:-1], "has no vector"),
        (lambda vectors: vectors * np.inf, "not finite"),
    ],
)
def test_bad_vectors_are_refused(spoil, message):
    vector = make()[0]
    vector._trees = replace(vector.trees, vectors=spoil(vector.trees.vectors))
    with pytest.raises(ValueError, match=message):
        vector._check()


def test_rounded_vectors_are_the_nearest_with_13_bits_and_pack_small():
    trees = Trees.join([vector_tree(np.random.default_rng(0), 300, 26)])
    fractions, exponents = np.frexp(trees.vectors)
    trees.round_vectors()
    assert_array_equal(trees.vectors, np.ldexp(np.round(fractions * 2**13), exponents - 13))
    assert len(pack(trees.vectors.ravel())["data"]) < 3 * trees.vectors.size
