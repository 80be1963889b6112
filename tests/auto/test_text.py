"""Free text in whole fits: every loss and kind of ensemble, and what the model keeps of it."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import reviews

import gbdt

QUICK = {"n_estimators": 30, "learning_rate": 0.2, "max_leaf_nodes": 8, "n_jobs": 1}


def make_table(n_rows):
    texts, signal = reviews(n_rows)
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"review": texts, "x": rng.normal(size=n_rows)})
    frame.loc[::50, "review"], signal[::50] = None, 0
    return frame, signal + frame.x.to_numpy() + rng.normal(size=n_rows) / 2


TABLE, TARGET = make_table(3000)
X, Y, LATER, LATER_Y = TABLE[:2000], TARGET[:2000], TABLE[2000:], TARGET[2000:]


@pytest.fixture(scope="module")
def model():
    return gbdt.train(X, Y, n_jobs=1)


def rmse(model, frame=LATER, y=LATER_Y):
    return np.sqrt(np.mean((model.predict(frame) - y) ** 2))


def test_text_is_learned_and_validated_honestly(model):
    assert rmse(model) < 1  # Without the text, 2.06.
    validated = np.sqrt(2 * model.history["validation_loss"][model.n_rounds - 1])
    assert validated == pytest.approx(rmse(model), rel=0.1)


@pytest.mark.parametrize(
    ("y", "arguments"),
    [
        (Y, {"loss": "absolute_error"}),
        (Y, {"loss": "huber"}),
        (Y, {"loss": "quantile", "quantile": [0.2, 0.8]}),
        (np.round(np.exp(Y / 3)), {"loss": "poisson"}),
        (np.exp(Y / 3), {"loss": "gamma"}),
        (Y > 0, {"loss": "log_loss"}),
        (np.digitize(Y, [-1, 1]), {"loss": "log_loss"}),
        (np.column_stack([X.x, Y]), {}),
        (np.digitize(Y, [-2, 0, 2]), {"loss": "lambdarank", "group": np.arange(2000) % 100}),
        (Y, {"sample_weight": np.arange(2000) % 3}),
        (Y * 1e30, {"sample_weight": np.linspace(1e-10, 2e-10, 2000)}),
        (Y, {"ensemble": "forest", "learning_rate": "auto"}),
        (Y > 0, {"ensemble": "forest", "learning_rate": "auto", "loss": "log_loss"}),
    ],
)
def test_every_kind_of_fit_uses_text(y, arguments):
    fitted = gbdt.train(X, y, **QUICK | arguments)
    predict = fitted.predict if fitted.classes is None else fitted.predict_proba
    predicted = predict(LATER).reshape(len(LATER), -1)[:, -1]
    assert np.corrcoef(predicted, LATER_Y)[0, 1] > 0.72  # Without the text, 0.44.


@pytest.mark.parametrize("as_offset", [False, True])
def test_a_far_stronger_input_does_not_drown_the_text(as_offset):
    strong = 30.0 * (np.arange(3000) % 2)
    frame = TABLE if as_offset else TABLE.assign(strong=strong)
    known, later = ({"offset": part} if as_offset else {} for part in np.split(strong, [2000]))
    fitted = gbdt.train(frame[:2000], Y + strong[:2000], **known, n_jobs=1)
    assert np.std(fitted.predict(frame[2000:], **later) - strong[2000:] - LATER_Y) < 1.05


def test_text_without_spaces_is_learned():
    rng = np.random.default_rng(0)
    # Both classes have the same characters, in another order.
    y, filler = rng.integers(2, size=800), rng.integers(0x4E00, 0x4E40, (800, 2, 10))
    halves = [["".join(map(chr, half)) for half in row] for row in filler]
    frame = pd.DataFrame(
        {"评论": [("好吃", "吃好")[k].join(h) for k, h in zip(y, halves, strict=True)]}
    )
    fitted = gbdt.train(frame[:600], y[:600], loss="log_loss", n_jobs=1)
    assert np.mean(fitted.predict(frame[600:]) == y[600:]) > 0.97


def test_copies_of_a_document_do_not_mislead_the_trees():
    rows = np.arange(500).repeat(4)
    copies = X.iloc[rows].assign(other=np.random.default_rng(0).normal(size=2000))
    fitted, once = gbdt.train(copies, Y[rows], **QUICK), gbdt.train(X[:500], Y[:500], **QUICK)
    assert rmse(fitted, LATER.assign(other=0.0)) < 1.06 * rmse(once)


def test_eval_set_is_scored_as_it_is_predicted():
    fitted = gbdt.train(X, Y, eval_set=(LATER, LATER_Y), eval_metric="rmse", **QUICK)
    assert fitted.history["validation_rmse"][-1] == pytest.approx(rmse(fitted), rel=1e-12)


def test_continuing_on_the_same_rows_is_one_longer_fit():
    half = QUICK | {"n_estimators": 15}
    continued = gbdt.train(X, Y, init=gbdt.train(X, Y, **half), **half)
    assert_allclose(continued.predict(LATER), gbdt.train(X, Y, **QUICK).predict(LATER))


def test_a_continued_fit_learns_new_words():
    first = gbdt.train(X, Y, **QUICK)
    is_recalled = np.arange(1000) % 2 == 1
    batch = LATER.assign(review=LATER.review + np.where(is_recalled, " recalled", ""))
    y = LATER_Y - 10 * is_recalled
    continued = gbdt.train(batch[:700], y[:700], init=first, **QUICK)
    assert_array_equal(list(continued.staged_predict(X))[29], first.predict(X))
    assert rmse(continued, batch[700:], y[700:]) < 2 < 6 < rmse(first, batch[700:], y[700:])


def test_threads_and_containers_change_nothing(model):
    other = gbdt.train(pl.from_pandas(X), Y, n_jobs=3)
    assert other.schema.to_json() == model.schema.to_json()
    assert_array_equal(other.predict(LATER), model.predict(LATER))


def test_requests_and_saved_models_predict_alike(model, tmp_path):
    model.save(path := tmp_path / "model.json")
    expected = model.predict(LATER[:60])
    requests = json.loads(LATER[:60].to_json(orient="records"))
    for copy in model, gbdt.load(path), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict(LATER[:60]), expected)
        assert_array_equal([copy.predict(request)[0] for request in requests], expected)
    assert_array_equal(model.predict(LATER[:1].assign(review=np.nan)), expected[:1])
    assert model.predict(LATER[:0]).shape == (0,)


def test_explanations_speak_of_the_text_column(model):
    assert model.feature_importances()[0] > 0.6
    values = model.shap_values(LATER)
    assert values.shape == (1000, 2)
    assert np.corrcoef(values[:, 0], LATER_Y - LATER.x)[0, 1] > 0.85


def test_words_are_kept_only_for_scores_that_trees_use():
    signed = X.assign(review=X.review + [f" signed name{row}" for row in range(2000)])
    kept = json.dumps(gbdt.train(signed, Y, **QUICK).schema.to_json())
    assert "signed" in kept
    assert "name1" not in kept
    stump = gbdt.train(X, Y + 9 * X.x, **QUICK | {"n_estimators": 1, "max_leaf_nodes": 2})
    assert stump.schema.derived == ()


def test_dropping_unused_scores_changes_no_prediction():
    frame = TABLE.assign(title=np.roll(TABLE.review, 1), day=pd.date_range("2020", periods=3000))
    y = TARGET + np.roll(TARGET, 1)
    widths = set()
    for n_rounds in 1, 2, 30:
        watched = {"eval_set": (frame[2000:], y[2000:]), "eval_metric": "rmse"}
        settings = QUICK | {"n_estimators": n_rounds, "max_leaf_nodes": 3}
        fitted = gbdt.train(frame[:2000], y[:2000], **watched, **settings)
        expected = fitted.history["validation_rmse"][-1]
        assert rmse(fitted, frame[2000:], y[2000:]) == pytest.approx(expected, rel=1e-12)
        widths.add(fitted.schema.n_encoded)
    assert len(widths) > 1


def test_a_few_rows_with_a_clear_word_are_enough():
    y = np.arange(40) % 2
    notes = [f"{text} {('fine', 'broken')[k]}" for text, k in zip(X.review[1:41], y, strict=True)]
    fitted = gbdt.train({"note": notes}, y, loss="log_loss", n_jobs=1)
    assert fitted.predict({"note": ["it was fine", "it was broken"]}).tolist() == [0, 1]
