"""An additive model's terms are compared with its training rows, predictions and SHAP values."""

import io
import pickle

import numpy as np
import pytest
from additive_oracle import assert_adds_up, by_hand, cells_of, flats
from numpy.testing import assert_allclose, assert_array_equal

import gbdt
from gbdt.explain.terms import Axis

X, Y = flats()
WEIGHT = np.random.default_rng(0).integers(1, 4, len(Y))


@pytest.fixture(scope="module")
def model():
    return gbdt.train(X, Y, sample_weight=WEIGHT, ensemble="additive", n_interactions=1, n_jobs=1)


def test_terms_are_in_the_users_names_levels_and_units(model):
    axes = {term.name: term.axes[0] for term in model.terms()}
    assert axes["town"].labels == ["Lima", "Oslo", "Pune", "missing or other"]
    assert list(axes["grade"].levels) == ["c", "b", "a"]
    assert axes["floor"].labels[:2] == ["<= 0.5", "(0.5, 1.5]"]
    assert X["listed"].min() < axes["listed"].edges[0] < X["listed"].max()
    assert X["wait"].min() < axes["wait"].edges[0] < X["wait"].max()
    (weekday,) = (term for term in model.terms() if term.name == "listed (weekday)")
    assert weekday.axes[0].levels[weekday.values[:-1].argmax()] == "Sat"
    assert "listed (day of month)" in axes
    assert all(
        len(axis.labels) == len(term.values) for term in model.terms() for axis in term.axes[:1]
    )


def test_labels_are_short_but_tell_all_cells_apart():
    def labels(*edges):
        return Axis("x", 0, None, np.array(edges)).labels

    assert labels(np.float32(0.15).item(), 2e6)[:2] == ["<= 0.15", "(0.15, 2000000]"]
    assert labels(1.7e12, 1.7e12 + 1)[1] == "(1700000000000, 1700000000001]"


def test_unseen_levels_gaps_and_values_on_an_edge_have_their_cells(model):
    (edges,) = (term.axes[0].edges for term in model.terms() if term.name == "area")
    odd = X[:60].assign(area=[*edges[:57], np.nan, np.inf, -np.inf], floor=-np.inf)
    odd.loc[::20, "town"], odd.loc[1, "listed"], odd.loc[2, "grade"] = "Rome", None, None
    assert_adds_up(model, odd)


def test_terms_are_centred_and_tables_hold_nothing_of_one_column_alone(model):
    for term in model.terms():
        counted = np.zeros(term.weights.shape)
        np.add.at(counted, tuple(cells_of(axis, model, X) for axis in term.axes), WEIGHT)
        assert_array_equal(term.weights, counted)
        for axis in range(len(term.axes)):
            assert_allclose((term.values * counted).sum(axis=axis), 0, atol=1e-6)
    assert model.expected_value == pytest.approx(model.baseline[0])


def test_shap_values_are_the_terms(model):
    values, shap = by_hand(model, X), model.shap_values(X)
    for columns in (["area", "town"], ["floor"], ["grade"], ["listed"], ["wait"]):
        own = [
            v for v, t in zip(values, model.terms(), strict=True) if t.name.split()[0] in columns
        ]
        assert_allclose(shap[:, X.columns.isin(columns)].sum(axis=1), sum(own), atol=1e-10)


def test_each_class_has_its_own_reasons():
    model = gbdt.train(
        X, np.digitize(Y, [5, 7]), loss="log_loss", ensemble="additive", n_interactions=0, n_folds=2
    )
    expected = np.zeros((len(X), X.shape[1], 3))
    for values, term in zip(by_hand(model, X), model.terms(), strict=True):
        expected[:, X.columns.get_loc(term.name.split()[0])] += values
    assert_allclose(model.shap_values(X), expected, atol=1e-10)


def test_each_stage_adds_a_term_in_a_balanced_tree_the_largest_first(model):
    values, table = np.array(by_hand(model, X)), model.tree_table()
    assert_allclose([*model.staged_predict(X)], model.baseline + values.cumsum(axis=0))
    assert (np.diff(np.abs(values) @ WEIGHT) <= 0).all()
    for k, term in enumerate(model.terms()):
        assert table["depth"][table["tree"] == k].max() <= np.log2(term.values.size) + 2
        assert np.nansum(table["gain"][table["tree"] == k]) == pytest.approx(
            values[k] ** 2 @ WEIGHT
        )


def test_errors_are_near_the_textbooks_for_the_means_of_levels():
    rng = np.random.default_rng(0)
    level = rng.integers(12, size=(1200, 1))
    options = {"ensemble": "additive", "categorical_features": [0], "n_jobs": 1}
    (term,) = gbdt.train(level, level[:, 0] + rng.normal(size=1200), **options).terms()
    assert np.mean(term.errors[:-1] * np.sqrt(term.weights[:-1])) == pytest.approx(1, abs=0.3)
    assert gbdt.train(level, level[:, 0], n_estimators=2, **options).terms()[0].errors is None


def test_terms_survive_a_file_and_a_pickle(model):
    model.save(file := io.BytesIO())
    for copy in (gbdt.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))):
        for ours, expected in zip(copy.terms(), model.terms(), strict=True):
            assert [a.labels for a in ours.axes] == [a.labels for a in expected.axes]
            assert_array_equal([ours.values, ours.errors], [expected.values, expected.errors])


def test_other_models_have_no_terms():
    model = gbdt.train(X, Y, n_estimators=2)
    with pytest.raises(ValueError, match="ensemble='additive'"):
        model.terms()
    model.parameters["ensemble"] = "additive"
    with pytest.raises(ValueError, match="no curve or table"):
        model.terms()
