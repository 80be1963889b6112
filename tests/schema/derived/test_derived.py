"""A model with derived columns speaks of its input columns, and keeps little of its data."""

import json
import random
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from fuzzing import damage
from numpy.testing import assert_allclose, assert_array_equal

import gbdt

QUICK = {"n_estimators": 12, "learning_rate": 0.5, "min_samples_leaf": 5, "n_jobs": 1}
GRADES = ["low", "mid", "high"]


def make_table(n_rows=1200, seed=0):
    rng = np.random.default_rng(seed)
    when = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(9000, size=n_rows), "h")
    shop, grade = rng.integers(12, size=n_rows), rng.integers(3, size=n_rows)
    amount = rng.uniform(0, 2000, n_rows)
    X = {
        "when": when.strftime("%d/%m/%Y %H:%M"),
        "zip": [f"{7 * k:05}" for k in shop],
        "amount": [f"${x:,.2f}" for x in amount],
        "grade": pd.Categorical.from_codes(grade, GRADES, ordered=True),
    }
    y = (when.hour > 11) * (1 + shop % 2) + (when.day_of_week > 4) + amount / 1000 + grade / 2
    return pd.DataFrame(X), np.asarray(y)


X, Y = make_table()
LATER, LATER_Y = make_table(200, seed=1)


@pytest.fixture(scope="module")
def model():
    return gbdt.train(X, Y, **QUICK)


def inputs_used(model):
    columns = model.trees.nodes["column"]
    return np.where(columns < 0, -1, model.schema.sources[columns])


def test_a_raw_table_is_learned(model):
    assert np.std(model.predict(LATER) - LATER_Y) < 0.15 * np.std(LATER_Y)
    assert model.encode(LATER).shape == (200, 4 + 5 + 1)
    requests = json.loads(LATER.to_json(orient="records"))
    assert [model.predict(request)[0] for request in requests] == model.predict(LATER).tolist()
    gains = [model.trees.nodes["gain"][inputs_used(model) == j].sum() for j in range(4)]
    assert_allclose(model.feature_importances(), gains / np.sum(gains))


def expectation(model, row, known):
    """The mean prediction if only the input columns in ``known`` are."""
    trees = model.trees

    def below(nodes, index):
        node = nodes[index]
        if node["column"] < 0:
            return node["value"]
        sides = node["left"] + np.arange(2)
        if model.schema.sources[node["column"]] not in known:
            return np.average(
                [below(nodes, side) for side in sides], weights=nodes["weight"][sides]
            )
        x, listed = row[node["column"]], trees.levels[node["first_level"] :][: node["n_levels"]]
        is_left = (x in listed) != node["missing_left"] if len(listed) else x <= node["threshold"]
        return below(nodes, sides[int(not is_left)])

    return sum(below(trees.nodes[start:], 0) for start in trees.starts[:-1])


def test_shap_values_are_exact_for_input_columns():
    model = gbdt.train(X, Y, **QUICK | {"n_estimators": 3})
    rows, values = model.encode(LATER[:3]), model.shap_values(LATER[:3])
    sets = [frozenset(known) for size in range(5) for known in combinations(range(4), size)]
    for row, found in zip(rows, values, strict=True):
        worth = {known: expectation(model, row, known) for known in sets}
        expected = [
            sum((worth[s | {j}] - worth[s]) / comb(3, len(s)) / 4 for s in sets if j not in s)
            for j in range(4)
        ]
        assert_allclose(found, expected, atol=1e-12)
    assert_allclose(model.shap_interaction_values(LATER[:3]).sum(axis=2), values, atol=1e-12)


@pytest.mark.parametrize("name", ["when", "zip", "grade"])
def test_monotone_constraints_hold(name):
    model = gbdt.train(X, Y * np.where(X.grade == "mid", 3, 1), monotonic_cst={name: 1}, **QUICK)
    grids = {"when": pd.date_range("2023-03-01", periods=40, freq="5h"), "zip": range(0, 84, 7)}
    curves = [model.predict(LATER.assign(**{name: value})) for value in grids.get(name, GRADES)]
    assert (np.diff(curves, axis=0) >= 0).all()


def test_derived_columns_share_the_interaction_group_of_their_source():
    model = gbdt.train(X, Y, interaction_cst=[["when", "amount"]], **QUICK)
    pairs = np.abs(model.shap_interaction_values(LATER)).max(axis=0)
    assert pairs[np.ix_([0, 2], [1, 3])].max() == 0
    assert model.trees.nodes["column"].max() >= 4


def test_a_continued_fit_keeps_the_readings_and_learns_new_codes(model):
    batch = X.assign(zip=np.where(np.arange(len(X)) % 4, X.zip, "00030"), when="01/02/2023 13:00")
    y = model.predict(batch) + 5 * (batch.zip == "00030")
    continued = gbdt.train(batch, y, init=model, **QUICK)
    assert_array_equal(list(continued.staged_predict(batch))[11], model.predict(batch))
    assert_allclose(continued.predict(batch), y, atol=0.05)
    with pytest.raises(ValueError, match="'when' is not read as 'month first' in the init model"):
        gbdt.train(batch, y, init=model, column_kinds={"when": "month first"}, **QUICK)


def test_a_damaged_schema_is_refused_or_works(model, tmp_path):
    model.save(path := tmp_path / "model.json")
    assert_array_equal(gbdt.load(path).predict(LATER), model.predict(LATER))
    document, rng, n_loaded = json.loads(path.read_text()), random.Random(0), 0
    for _ in range(600):
        text = damage(json.dumps(dict.fromkeys(["trees", "schema"], document["schema"])), rng)
        try:
            edited = [each for each in json.loads(text).values() if each != document["schema"]]
            path.write_text(json.dumps(document | {"schema": (edited or [None])[0]}))
            loaded = gbdt.load(path)
            loaded.predict(LATER[:5])
        except ValueError:
            continue
        n_loaded += 1
        assert loaded.shap_values(LATER[:5]).shape == (5, loaded.schema.n_columns)
    assert 10 < n_loaded < 300


@pytest.mark.parametrize("settings", [QUICK, {"n_jobs": 1}], ids=["textbook", "default"])
def test_a_model_keeps_only_the_levels_that_it_needs(settings, tmp_path):
    rng = np.random.default_rng(0)
    towns = rng.choice(["Ayr", "Ely", "ely", "Rye"], 900, p=[0.5, 0.3, 0.005, 0.195]).tolist()
    frame = pd.DataFrame({"town": towns + [f"hamlet {k}" for k in range(100)], "firm": "Acme"})
    frame["email"] = [f"user{k}@example.org" for k in range(1000)]
    y = 3.0 * (frame.town == "Ely") + (frame.town == "Rye") + rng.normal(size=1000) / 10
    model = gbdt.train(frame, y, **settings)
    model.save(path := tmp_path / "model.json")
    assert "example.org" not in path.read_text()
    assert "Acme" not in path.read_text()
    listed = set(model.schema.levels[0][model.trees.levels])
    assert set(model.schema.levels[0]) - listed <= {"Ayr", "Ely", "ely", "Rye"}
    assert model.feature_importances("split").tolist() == [1, 0, 0]
    assert not model.shap_values(frame)[:, 1:].any()
    assert (
        model.predict(frame.assign(town="ely"))[0] < 1 < model.predict(frame.assign(town="Ely"))[0]
    )


def test_forgetting_levels_changes_no_prediction():
    rng = np.random.default_rng(0)
    codes = rng.zipf(1.3, (2000, 2)) % 300
    frame = pd.DataFrame({"a": [f"a{k}" for k in codes[:, 0]], "b": codes[:, 1].astype(str)})
    y = rng.normal(size=300)[codes].sum(axis=1)
    model = gbdt.train(frame, y, eval_metric="rmse", **QUICK)
    assert len(model.schema.levels[0]) < frame.a.nunique() / 2
    rmse = np.sqrt(np.mean((model.predict(frame) - y) ** 2))
    assert rmse == pytest.approx(next(iter(model.history.values()))[-1], rel=1e-12)


@pytest.mark.filterwarnings("error", "ignore:.*may be a leak")
def test_a_batch_of_one_common_level_gets_no_warning():
    frame = pd.DataFrame({"sex": ["f", "m"] * 50, "unused": "x"})
    model = gbdt.train(frame, np.arange(100) % 2, **QUICK)
    assert model.predict(frame[::2]).max() < 0.1 < 0.9 < model.predict(frame[1::2]).min()


def test_plots_speak_of_input_columns(model):
    pytest.importorskip("matplotlib").use("Agg")
    names = {label.get_text() for label in gbdt.plot.shap(model, LATER).get_yticklabels()}
    assert names == set(X)
    for name in "zip", "when":
        values, means = gbdt.plot.partial_dependence(model, LATER, name).lines[0].get_data()
        expected = [model.predict(LATER.assign(**{name: value})).mean() for value in values[:12]]
        assert_allclose(means[:12], expected)
    ax = gbdt.plot.partial_dependence(model, LATER, "grade")
    assert [label.get_text() for label in ax.get_yticklabels()] == GRADES
    by_grade = gbdt.train(X, X.grade == "high", **QUICK)
    for fitted, question in [(model, "when (hour) ≤ 11.5"), (by_grade, "grade ≤ mid")]:
        assert question in [text.get_text() for text in gbdt.plot.tree(fitted).texts]


def test_the_summary_shows_how_each_column_was_read(model):
    summary = model.summary()
    assert [column.kind for column in summary.columns] == [
        "datetime",
        "number",
        "number",
        "category",
    ]
    assert [column.importance for column in summary.columns] == model.feature_importances().tolist()
    for fact in "'day first'", "hour, weekday", "also as categories", "low, mid, high", "12 rounds":
        assert fact in str(summary)


def test_text_stays_text_in_the_summary():
    odd = "<img src=x>$a$\x1b"
    frame = pd.DataFrame(np.zeros((40, 70))).assign(**{odd: [odd, "b"] * 20})
    model = gbdt.train(frame, frame[odd], loss="log_loss", **QUICK)
    page = model._repr_html_()
    assert page.count("&lt;img src=x&gt;") == 5  # Twice in the warning of a leak.
    assert not any(text in page for text in ("<img", "$a", "\x1b"))
    assert "\x1b" not in str(model.summary())
    assert "11 less important columns" in page
