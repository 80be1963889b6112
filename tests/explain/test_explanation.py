"""`Model.explain` in each of shap's plots."""

import copy
import json
import pickle
from functools import cache

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
from matplotlib import pyplot
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gbdt

matplotlib.use("agg")

# As formulas, these would fail to draw.
PRICE, CITY, LEVELS = r"$\price_$", r"city^ $", [r"$\a", "</script><b>", "c"]
rng = np.random.default_rng(0)
WORDS = [f"{a}{b}" for a in ("go", "ba", "fi", "lu") for b in ("od", "re", "ne", "mp", "st")]
FRAME = pd.DataFrame(
    {
        PRICE: rng.choice([1, 2, 3, np.inf, np.nan], 200),
        CITY: rng.choice([*LEVELS, None], 200),
        "day": pd.to_datetime(rng.choice([*range(19000, 19400, 20), np.nan], 200), unit="D"),
        "note": [r"$\b_$ " + " ".join(rng.choice(WORDS, 9)) for _ in range(200)],
        "size": pd.Categorical(rng.choice([*"SML"], 200), [*"SML"], ordered=True),
        "flag": rng.random(200) < 0.5,
    }
)
FRAME.loc[0, [PRICE, CITY, "day"]] = 3, LEVELS[0], pd.Timestamp("2022-09-03")
Y = (FRAME[PRICE] > 2) + 2 * (FRAME[CITY] == LEVELS[0]) + (FRAME["day"] > "2022-06-01")
Y += FRAME["note"].str.contains("good") + 1 * (FRAME[CITY] == LEVELS[1])
SETTINGS = {"n_estimators": 5, "n_jobs": 1, "column_kinds": {"note": "text"}}
ROWS = FRAME[:30]

PLOTS = {
    "bar": lambda e: shap.plots.bar(e, show=False),
    "bar of a row": lambda e: shap.plots.bar(e[0], show=False),
    "beeswarm": lambda e: shap.plots.beeswarm(e, show=False),
    "violin": lambda e: shap.plots.violin(e, show=False),
    "waterfall": lambda e: shap.plots.waterfall(e[0], show=False),
    "heatmap": lambda e: shap.plots.heatmap(e, show=False),
    "force": lambda e: shap.plots.force(e[0], matplotlib=True, show=False),
    "decision": lambda e: shap.plots.decision(
        e.base_values[0], e.values[0], e.display_data[0], e.feature_names, show=False
    ),
    "coloured": lambda e: shap.plots.scatter(e[:, PRICE], color=e[:, CITY], show=False),
    "best colour": lambda e: shap.plots.scatter(e[:, "day"], color=e, show=False),
    **{name: lambda e, name=name: shap.plots.scatter(e[:, name], show=False) for name in FRAME},
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@cache
def explanation(task):
    if task == "classes":
        labels = np.array([r"$\x$", "y", "z"])[Y.clip(1, 3) - 1]
        return gbdt.GBDTClassifier(**SETTINGS).fit(FRAME, labels).explain(ROWS)[:, :, "y"]
    return gbdt.train(FRAME, Y, **SETTINGS).explain(ROWS)


def drawn_texts():
    pyplot.gcf().draw_without_rendering()
    return [text.get_text().replace(r"\$", "$") for text in pyplot.gcf().findobj(Text)]


@pytest.mark.parametrize(
    ("task", "plot"),
    [*(("values", plot) for plot in PLOTS), *(("classes", plot) for plot in list(PLOTS)[:8])],
)
def test_each_plot_draws_the_names(task, plot):
    PLOTS[plot](explanation(task))
    names = [plot] if plot in FRAME else ["day"] if plot == "best colour" else [PRICE, CITY]
    assert any(name in text for text in drawn_texts() for name in names)


def test_a_waterfall_shows_levels_and_dates():
    PLOTS["waterfall"](explanation("values"))
    assert {f"{LEVELS[0]} = {CITY}", "2022-09-03 = day", f"3 = {PRICE}"} <= set(drawn_texts())


def test_a_bar_plot_keeps_the_zeros_of_a_level():
    X = pd.DataFrame({"road": ["A100", "A1"] * 20})
    shap.plots.bar(gbdt.train(X, [0, 1] * 20, n_estimators=2).explain(X)[0], show=False)
    assert any(text.startswith("A100") for text in drawn_texts())


def test_a_scatter_has_levels_in_order():
    ticks = shap.plots.scatter(explanation("values")[:, "size"], show=False).get_xticklabels()
    assert [tick.get_text() for tick in sorted(ticks, key=Text.get_position)] == [*"SML"]


def test_text_cannot_end_the_script_of_a_force_plot():
    row = int(np.argmax(ROWS[CITY] == LEVELS[1]))
    for rows in (explanation("values"), explanation("values")[row]):
        page = shap.plots.force(rows).html()
        assert page.count("</script") == 1
        assert json.dumps(PRICE) in page
        assert "/script><b>" in page


@pytest.mark.parametrize("n_outputs", [1, 2, 6])
@pytest.mark.parametrize("background", [None, FRAME[50:70]])
def test_values_lead_to_the_prediction(n_outputs, background):
    offset, rows = np.linspace(0, 1, 200), FRAME[:6]  # As many rows as columns, and as outputs.
    model = gbdt.train(FRAME, np.outer(Y, range(1, n_outputs + 1)), offset=offset, **SETTINGS)
    found = model.explain(rows[rows.columns[::-1]], offset=offset[:6], background=background)
    raw = model.predict_raw(rows, offset=offset[:6])
    assert_allclose(found.base_values + found.values.sum(axis=1), raw, atol=1e-12)
    one = found[2] if n_outputs == 1 else found[2, :, 1]
    assert list(one.feature_names) == list(FRAME)
    assert one.base_values + one.values.sum() == pytest.approx(
        raw[2] if n_outputs == 1 else raw[2, 1]
    )


def test_other_containers_and_copies():
    model, expected = gbdt.train(FRAME, Y, **SETTINGS), explanation("values")
    for found in (
        model.explain(pl.from_pandas(ROWS)),
        pickle.loads(pickle.dumps(expected)),
        copy.deepcopy(expected),
    ):
        assert found.feature_names == list(FRAME)
        assert_array_equal(found.data, expected.data)
        assert list(map(str, found.display_data.flat)) == list(map(str, expected.display_data.flat))
    assert_array_equal(model.explain(ROWS.iloc[0].to_dict()).values, expected.values[:1])
    X = sparse.csr_array(np.eye(30, 3))
    assert_array_equal(gbdt.train(X, Y[:30], n_estimators=2).explain(X).data, X.toarray())
