"""Trees that are built and not grown: gates and staircases."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_trees import CATEGORY_COLUMN, N_COLUMNS, N_LEVELS, random_rows, random_tree

import gbdt
from gbdt.fit.gates import Gate, staircase
from gbdt.schema.schema import Schema
from gbdt.table.levels import object_array
from gbdt.trees import ALL_OUTPUTS, Trees

ROWS = random_rows(np.random.default_rng(0), 300)
NUMBER_COLUMN = (CATEGORY_COLUMN + 1) % N_COLUMNS
GATES = [Gate(CATEGORY_COLUMN, np.array([0, 2])), Gate(NUMBER_COLUMN, threshold=0.0)]


def as_model(trees, n_outputs=2):
    schema = Schema(N_COLUMNS, None, {CATEGORY_COLUMN: object_array(range(N_LEVELS))})
    facts = {"link": "identity", "trees_per_round": 1, "parameters": {}, "history": {}}
    return gbdt.Model(schema=schema, trees=trees, baseline=np.zeros(n_outputs), **facts)


def mixed_trees():
    """Of one leaf and of many, with scalar and with vector leaves."""
    rng = np.random.default_rng(0)
    trees = [random_tree(rng, size, k % 2) for k, size in enumerate([1, 9, 2, 1, 20])]
    for k in (1, 3):
        leaves = np.flatnonzero(trees[k].nodes["column"] < 0)
        trees[k].nodes["left"][leaves] = np.arange(len(leaves))
        trees[k] = trees[k]._replace(output=ALL_OUTPUTS, vectors=rng.normal(size=(len(leaves), 2)))
    return Trees.join(trees)


@pytest.mark.parametrize("for_known", [True, False])
@pytest.mark.parametrize("gate", GATES, ids=["levels", "threshold"])
def test_guarded_trees_serve_one_kind_of_row(gate, for_known):
    trees, values = mixed_trees(), ROWS[:, gate.column]
    is_known = ~(values > 0) if gate.levels is None else np.isin(values, gate.levels)
    assert 0 < is_known.mean() < 1
    expected = as_model(trees).predict(ROWS) * (is_known == for_known)[:, None]
    assert_array_equal(as_model(gate.guard(trees, for_known=for_known)).predict(ROWS), expected)


@pytest.mark.parametrize("gate", GATES, ids=["levels", "threshold"])
def test_a_gate_does_not_change_how_known_rows_are_explained(gate):
    trees, known = mixed_trees(), ROWS[:20].copy()
    known[:, gate.column] = 0
    plain, guarded = as_model(trees), as_model(gate.guard(trees, for_known=True))
    assert_allclose(guarded.shap_values(known), plain.shap_values(known), atol=1e-12)
    assert_allclose(guarded.expected_value, plain.expected_value)
    assert_array_equal(as_model(gate.guard(trees, for_known=False)).shap_values(known), 0)


@pytest.mark.parametrize("n_steps", [2, 8, 128])
def test_a_staircase_is_a_sorted_search(n_steps):
    rng = np.random.default_rng(0)
    thresholds, values = np.sort(rng.normal(size=n_steps - 1)), rng.normal(size=n_steps)
    X = np.zeros((3 * len(thresholds), N_COLUMNS))
    X[:, NUMBER_COLUMN] = x = np.r_[thresholds - 1e-9, thresholds, thresholds + 1e-9]
    model = as_model(Trees.join([staircase(NUMBER_COLUMN, thresholds, values, 0)]), 1)
    assert_array_equal(model.predict(X), values[thresholds.searchsorted(x)])
