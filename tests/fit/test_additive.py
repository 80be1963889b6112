"""Whatever it is fitted with, an additive model is the sum of its terms."""

import numpy as np
import pandas as pd
import pytest
from additive_oracle import assert_adds_up, flats
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gbdt
from gbdt.auto.parameters import read_parameters
from gbdt.auto.train import fit as fit_on
from gbdt.distributed.cluster import Cluster
from gbdt.fit.run import Run
from gbdt.inference.predict import add_trees
from gbdt.runtime.communicator import Communicator

X, Y = flats()
NEW, NEW_Y = flats(300, seed=1)
RNG = np.random.default_rng(0)
WEIGHT, GROUP = RNG.exponential(size=len(Y)), np.arange(len(Y)) // 10
LIFETIMES = np.column_stack([np.exp(Y / 3), RNG.random(len(Y)) < 0.8])
GRADES = np.digitize(Y, [5, 7])


def fit(X=X, y=Y, **options):
    return gbdt.train(X, y, **{"ensemble": "additive", "n_jobs": 1} | options)


def tables(model):
    return {term.name for term in model.terms() if len(term.axes) == 2}


def strong_tables(model):
    """Chance can give a pair a table, but it then moves predictions by far less than the noise."""
    terms = [term for term in model.terms() if len(term.axes) == 2]
    return {t.name for t in terms if np.average(t.values**2, weights=t.weights) > 0.06**2}


def error(model):
    return np.sqrt(np.mean((model.predict(NEW) - NEW_Y) ** 2))


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y > 6, {"loss": "log_loss"}),
        (GRADES, {"loss": "log_loss"}),
        (np.column_stack([Y > 5, Y > 7]), {"loss": "log_loss"}),
        (np.column_stack([Y, 1e6 * Y**2]), {}),
        (Y, {"loss": "quantile", "quantile": [0.1, 0.9]}),
        (Y, {"loss": "absolute_error"}),
        (Y, {"loss": "huber", "criterion": "gradient"}),
        (Y.clip(0), {"loss": "poisson", "offset": WEIGHT / 9}),
        (np.exp(Y / 3), {"loss": "gamma"}),
        ((Y - 5).clip(0), {"loss": "tweedie"}),
        (1 / (1 + np.exp(6 - Y)), {"loss": "cross_entropy"}),
        (Y > 6, {"loss": "exponential", "class_weight": "balanced"}),
        (LIFETIMES, {"loss": "cox"}),
        (LIFETIMES, {"loss": "aft"}),
        (GRADES, {"loss": "lambdarank", "group": GROUP}),
        (Y, {"sample_weight": WEIGHT, "group": GROUP}),
        (Y, {"time_column": "listed"}),
        (Y, {"eval_set": (NEW, NEW_Y), "refit": True}),
        (Y, {"early_stopping": False, "max_bins": 4}),
        (Y, {"split_search": "exact", "subsample": 0.5, "max_features": 0.5, "effort": 10}),
    ],
)
def test_the_terms_sum_to_the_mean_of_the_trees_that_were_grown(y, options, monkeypatch):
    runs, grow = [], Run.trees
    monkeypatch.setattr(Run, "trees", lambda *given: runs.append(given) or grow(*given))
    options = {"n_estimators": 5, "early_stopping": True, "n_interactions": 2} | options
    model = fit(y=y, **options)
    offset = np.zeros(len(NEW)) if "offset" in options else None
    assert len(tables(model)) == 2
    assert_adds_up(model, NEW, offset)

    run, rounds = [given for given in runs if given[0].settings.tables][-1]
    forests, grown = grow(run, rounds), np.zeros((len(NEW), model.n_outputs))
    for trees in forests:
        add_trees(trees, run.prepared.binned.schema.encode(NEW), grown, 1)
    shift = model.predict_raw(NEW, offset=offset).reshape(grown.shape) - grown / len(forests)
    assert (np.ptp(shift, axis=0) < 1e-9 * np.ptp(grown, axis=0)).all()


def test_it_finds_the_one_interaction_and_nears_the_noise():
    model, curves = fit(), fit(n_interactions=0)
    assert strong_tables(model) == {"area & town"}
    assert len(tables(model)) <= 3
    assert not tables(curves)
    assert error(model) < 0.45 < 0.7 < error(curves)
    assert abs(np.mean(model.predict(X) - Y)) < 0.02


def test_a_pair_whose_columns_do_nothing_alone_is_found():
    X = np.random.default_rng(0).normal(size=(1500, 6))
    y = np.sign(X[:, 1] * X[:, 4])
    model = fit(X[:1000], y[:1000], n_estimators=40)
    assert [axis.position for axis in model.terms()[0].axes] == [1, 4]
    assert np.mean(np.sign(model.predict(X[1000:])) == y[1000:]) > 0.95


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_a_monotone_constraint_holds_for_the_whole_model(loss):
    y = Y + np.sin(X["area"] / 4)
    model = fit(y=y, loss=loss, monotonic_cst={"area": 1}, n_interactions=5, n_estimators=20)
    raw = np.array([model.predict(NEW[:40].assign(area=area)) for area in range(10, 130, 2)])
    assert (np.diff(raw, axis=0) >= 0).all()
    assert (raw[-1] > raw[0] + 2).all()
    assert "area & town" in tables(model)


def test_each_curve_and_table_keeps_the_order_of_its_monotone_columns():
    directions = {"area": 1, "grade": -1}
    y = Y + np.sin(X["area"] / 4) - X["grade"].cat.codes * X["area"] / 20
    model = fit(y=y, monotonic_cst=directions, n_interactions=4, n_estimators=20)
    assert tables(model) >= {"area & town", "area & grade"}
    assert_adds_up(model, NEW)
    for term in model.terms():
        for k, axis in enumerate(term.axes):
            steps = np.diff(np.delete(term.values, -1, axis=k), axis=k)
            assert (directions.get(axis.name, 0) * steps >= 0).all()


def test_a_monotone_column_has_the_tables_that_it_needs_and_no_others():
    model = fit(monotonic_cst={"area": 1})
    assert {name for name in tables(model) if "area" in name} == {"area & town"}
    assert error(model) < 0.5


def test_tables_keep_to_the_interaction_groups_and_to_max_bins():
    model = fit(interaction_cst=[["area", "grade"]], n_interactions=30, n_estimators=9, max_bins=5)
    assert {name for name in tables(model) if "area" in name} == {"area & grade"}
    assert max(len(a.edges) for t in model.terms() for a in t.axes if a.name == "area") < 10


def test_threads_and_the_scale_of_weights_and_targets_change_nothing():
    model = fit(n_estimators=6, n_folds=3)
    assert_array_equal(fit(n_estimators=6, n_folds=3, n_jobs=2).predict(NEW), model.predict(NEW))
    scaled = fit(y=Y * 2.0**90, sample_weight=np.full(len(Y), 1e-10), n_estimators=6, n_folds=3)
    assert_allclose(scaled.predict(NEW) / 2.0**90, model.predict(NEW), rtol=1e-6)


def test_a_continued_model_keeps_its_tables_and_moves_its_curves():
    first, (later, y) = fit(n_folds=2), flats(seed=2)
    later.loc[::5, "town"], jump = "Rome", 3 * (later["area"] > 100)
    model = fit(later, y + jump, init=first)
    assert tables(model) == tables(first) != set()
    assert_adds_up(model, later)
    moved = model.predict(NEW) - first.predict(NEW)
    assert moved[NEW["area"] > 102].mean() == pytest.approx(3, abs=0.5)


def test_a_continued_model_moves_its_tables_unless_told_to_have_none():
    def change(rows):
        return (rows["town"] == "Lima") * (rows["area"] - 70) / 20

    first, (later, y) = fit(n_folds=2), flats(seed=2)
    errors = [
        np.std(model.predict(NEW) - NEW_Y - change(NEW))
        for n in ("auto", 0)
        for model in [fit(later, y + change(later), init=first, n_folds=2, n_interactions=n)]
    ]
    assert errors[0] < 0.45 < 0.7 < errors[1]


def test_rounds_that_are_replayed_after_a_lost_worker_lead_to_the_same_model():
    class Replaying(Cluster):
        scanner_type, reduce, add_cells = None, Communicator.reduce, None

    options = {"n_estimators": 8, "early_stopping": True, "n_folds": 2, "n_interactions": 6}
    given = read_parameters(options | {"ensemble": "additive", "n_jobs": 1})
    data = {"X": X, "y": Y, "sample_weight": None, "offset": None, "group": None}
    whole = fit_on(given, data, None, (), first := Replaying(0, 1, []))
    resumed = fit_on(given, data, None, (), Replaying(0, 1, first.journal[:11]))
    assert len(first.journal) == 16
    assert_array_equal(resumed.predict(NEW), whole.predict(NEW))


def test_a_streamed_file_gives_terms(tmp_path):
    X.assign(y=Y).to_parquet(path := tmp_path / "flats.parquet")
    model = fit(path, "y", n_estimators=20, n_interactions=1)
    assert tables(model) == {"area & town"}
    assert_adds_up(model, NEW)


def test_text_many_levels_and_sparse_columns_make_terms():
    rng = np.random.default_rng(0)
    shop, size = rng.integers(100, size=900), rng.integers(1, 500, 900)
    words = rng.choice(["good", "bad", *(f"word{k}" for k in range(30))], (900, 9))
    frame = pd.DataFrame({"shop": [f"s{k}" for k in shop], "note": [*map(" ".join, words)]})
    frame["size"] = [f"{k} kg" if k % 2 else f"{1000 * k} g" for k in size]
    y = np.sin(shop) + (words == "good").sum(axis=1) + size / 200
    model = fit(frame[:700], y[:700], n_estimators=30, n_folds=2)
    assert {"shop", "note (score 1)", "size (quantity)"} <= {term.name for term in model.terms()}
    assert_adds_up(model, frame[700:])
    assert np.std(model.predict(frame[700:]) - y[700:]) < 0.5 * y.std()
    matrix = sparse.random(300, 50, 0.1, "csr", random_state=0)
    assert_adds_up(fit(matrix, matrix @ np.arange(50), n_estimators=5), matrix)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_rows", [1, 2, 7, 40])
def test_tiny_tables_and_constant_targets(n_rows):
    assert_adds_up(fit(X[:n_rows], Y[:n_rows], n_interactions=3), NEW)
    constant = fit(X[:n_rows], np.full(n_rows, 3.0))
    assert (constant.terms(), constant.predict(NEW[:2]).tolist()) == ([], [3, 3])


def test_callbacks_estimators_and_cross_validation_get_additive_models():
    seen = []
    fit(callbacks=[lambda progress: seen.append(progress.model()) or len(seen) == 2])
    assert_adds_up(seen[0], NEW)
    options = {"ensemble": "additive", "n_estimators": 3, "n_interactions": 1, "n_jobs": 1}
    assert len(tables(gbdt.GBDTClassifier(**options).fit(X, GRADES).model_)) == 1
    for model in gbdt.cross_validate(X, Y, cv=2, **options).models:
        assert tables(model) == {"area & town"}


def test_its_parameters_replay_the_fit():
    model = fit(y=Y > 6, loss="log_loss")
    assert_array_equal(
        gbdt.train(X, Y > 6, **model.parameters).predict_raw(X), model.predict_raw(X)
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"ensemble": "boosting", "n_interactions": 2}, "needs ensemble='additive'"),
        ({"n_interactions": -1}, "n_interactions must be"),
        ({"column_pairs": True}, "tables instead"),
        ({"multi_strategy": "multi_output_tree"}, "Remove multi_strategy"),
        ({"trend": True, "time_column": "listed"}, "Leave trend out"),
        ({"init": gbdt.train(X, Y, n_estimators=1)}, "only continue another"),
    ],
)
def test_what_would_break_the_sum_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        fit(**options)
