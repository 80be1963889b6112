"""What the pictures say is compared with what the model predicts."""

import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import gbdt

matplotlib.use("agg")

# As formulas, these would fail to draw.
PRICE, CITY, LEVELS = r"$\price_$", r"$city^$", [r"$\a$", "b", "c"]
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        PRICE: rng.choice([1, 2, 3, 4, np.nan], 300),
        CITY: rng.choice(LEVELS, 300),
        "day": pd.to_datetime(rng.integers(19000, 19400, 300), unit="D"),
    }
)
Y = FRAME[PRICE].fillna(0) + 9 * (FRAME[CITY] == LEVELS[0]) + (FRAME["day"] > "2022-06-01")
SETTINGS = {"n_estimators": 5, "n_jobs": 1, "max_features": 1.0, "subsample": 1.0}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def model():
    return gbdt.train(FRAME, Y, eval_set=(FRAME, Y), **SETTINGS)


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_picture_of_a_classifier_keeps_text_as_text(n_classes):
    labels = np.array([r"$\x$", r"$\y$", r"_$\z$"])[Y.astype(int) % n_classes]
    estimator = gbdt.GBDTClassifier(**SETTINGS).fit(FRAME, labels, eval_set=(FRAME, labels))
    for ax in [
        gbdt.plot.tree(estimator),
        gbdt.plot.importance(estimator, "split"),
        gbdt.plot.history(estimator),
        gbdt.plot.shap(estimator, FRAME, output=0),
        *(gbdt.plot.partial_dependence(estimator, FRAME, column) for column in FRAME),
    ]:
        ax.figure.draw_without_rendering()


def test_the_answers_of_a_tree_lead_to_the_right_leaves():
    for level in LEVELS:
        y = 1.0 * (FRAME[CITY] == level)
        stump = gbdt.train(FRAME[[CITY]], y, max_depth=1, **SETTINGS)
        question, yes, no = (text for text in gbdt.plot.tree(stump).texts if text.get_bbox_patch())
        named = question.get_text().removeprefix(f"{CITY} is ").split(", ")
        assert (yes if level in named else no).get_text().startswith("+")
        assert yes.get_position()[1] < no.get_position()[1]


def test_importance_and_history_show_the_models_numbers(model):
    ax = gbdt.plot.importance(model, max_columns=2)
    assert row_names(ax) == [CITY, PRICE]
    assert_allclose(
        [bar.get_width() for bar in ax.patches], 100 * model.feature_importances()[1::-1]
    )
    name, given = next(iter(model.history)), pyplot.subplots()[1]
    assert gbdt.plot.history(model, name, ax=given) is given
    assert_allclose(given.lines[0].get_ydata(), model.history[name])


def test_partial_dependence_is_the_mean_prediction():
    offset = np.linspace(0, 1, len(Y))
    model = gbdt.train(FRAME, Y, offset=offset, **SETTINGS)

    def mean(column, value):
        return model.predict(FRAME.assign(**{column: value}), offset=offset).mean()

    x, y = gbdt.plot.partial_dependence(model, FRAME, PRICE, offset=offset).lines[0].get_data()
    assert_allclose(y, [mean(PRICE, value) for value in x])
    ax = gbdt.plot.partial_dependence(model, FRAME, CITY, offset=offset)
    assert_allclose(ax.lines[0].get_xdata(), [mean(CITY, level) for level in row_names(ax)])
    gbdt.plot.shap(model, FRAME)  # SHAP values do not depend on the offset.


def test_partial_dependence_reads_the_numbers_in_levels():
    rooms = np.random.default_rng(0).integers(1, 200, 1500)
    X = pd.DataFrame({"size": [f"{n} rooms" for n in rooms]})
    model = gbdt.train(X, rooms / 10, **SETTINGS)
    assert "number" in [each.kind for each in model.schema.derived]
    ax = gbdt.plot.partial_dependence(model, X, "size")
    assert_allclose(ax.lines[0].get_xdata(), model.predict({"size": row_names(ax)}))


@pytest.mark.parametrize("levels", [[10, 20, 30], [1, 2, 3]])
def test_one_row_with_integer_levels_is_encoded_once(levels):
    X = np.c_[np.resize(levels, 300), np.arange(300) % 2]
    model = gbdt.train(X, X[:, 0] ** 2 + X[:, 1], categorical_features=[0], **SETTINGS)
    for row in X[:3, None]:
        for column in (0, 1):
            x, y = gbdt.plot.partial_dependence(model, row, column).lines[0].get_data()
            assert_allclose(y if column else x, model.predict(row))


def test_shap_has_a_dot_for_each_value(model):
    ax = gbdt.plot.shap(model, FRAME)
    dots = np.concatenate([np.asarray(dots.get_offsets()) for dots in ax.collections])
    for height, name in enumerate(row_names(ax)):
        if name.startswith("= "):
            expected = model.shap_values(FRAME)[FRAME[CITY] == name[2:], 1]
        else:
            expected = model.shap_values(FRAME)[:, FRAME.columns.get_loc(name)]
        assert_allclose(np.sort(dots[dots[:, 1].round() == height, 0]), np.sort(expected))


def test_shap_lists_levels_from_the_highest_push_down(model):
    names = row_names(gbdt.plot.shap(model, FRAME, max_rows=100))
    assert names[:2] == [CITY, f"= {LEVELS[0]}"]
    assert set(names[2:4]) == {"= b", "= c"}


def test_a_constant_model_draws():
    model = gbdt.train(np.ones((1, 1)), [1.0], **SETTINGS)
    assert not any(bar.get_width() for bar in gbdt.plot.importance(model).patches)
    gbdt.plot.shap(model, np.ones((1, 1))).figure.draw_without_rendering()


def test_errors_name_the_remedy(model, monkeypatch):
    with pytest.raises(TypeError, match="Fit it first"):
        gbdt.plot.tree(gbdt.GBDTRegressor())
    with pytest.raises(ValueError, match="from 0 to 4"):
        gbdt.plot.tree(model, 5)
    with pytest.raises(ValueError, match="Did you mean"):
        gbdt.plot.partial_dependence(model, FRAME, "days")
    with pytest.raises(ValueError, match="no metric"):
        gbdt.plot.history(model, "auc")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ModuleNotFoundError, match="pip install matplotlib"):
        gbdt.plot.importance(model)


def test_terms_draws_each_curve_and_table_of_an_additive_model():
    y = Y + FRAME[PRICE].fillna(0) * (FRAME[CITY] == "b")
    model = gbdt.train(FRAME, y, ensemble="additive", n_interactions=1, n_estimators=9, n_folds=3)
    terms = {term.name: term for term in model.terms()}
    panels = {ax.get_title(): ax for ax in gbdt.plot.terms(model)}
    panels[CITY].figure.canvas.draw()
    assert list(panels) == list(terms)
    assert_allclose(panels[PRICE].lines[1].get_ydata()[:-1], terms[PRICE].values[:-1])
    assert_allclose(panels[CITY].lines[1].get_xdata(), terms[CITY].values[:-1])
    table = f"{PRICE} & {CITY}"
    assert_allclose(panels[table].images[0].get_array().T, terms[table].values[:, :-1])
    assert [ax.get_title() for ax in gbdt.plot.terms(model, ["day"])] == ["day"]
    with pytest.raises(ValueError, match="no term 'night'"):
        gbdt.plot.terms(model, ["night"])


def test_terms_says_what_it_leaves_out():
    rng = np.random.default_rng(0)
    shop, days = rng.integers(20, size=600), rng.integers(90, size=600)
    frame = pd.DataFrame({"shop": pd.Categorical(shop), "wait": pd.to_timedelta(days, "D")})
    model = gbdt.train(
        frame, shop + days / 5, ensemble="additive", n_interactions=0, n_estimators=9
    )
    by_shop, by_wait = gbdt.plot.terms(model)
    assert (by_shop.get_xlabel(), by_wait.get_xlabel()) == ("15 commonest of 20 levels", "days")
    assert 60 < by_wait.lines[1].get_xdata().max() < 95
    assert "(1 of 2 terms)" in gbdt.plot.terms(model, max_terms=1)[0].figure.get_suptitle()
