"""Terms, TF-IDF and ridge scores, against regular expressions and scikit-learn."""

import json
import re
import unicodedata
from types import SimpleNamespace

import numpy as np
import pytest
from problems import reviews
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge as ReferenceRidge
from sklearn.preprocessing import normalize

from gbdt.dataset.dataset import Dataset
from gbdt.fit.learned import OUTSIDE, corpus
from gbdt.fit.learned import text as text_fitting
from gbdt.fit.learned.corpus import read_corpus
from gbdt.fit.learned.ridge import Ridge
from gbdt.runtime.context import Context
from gbdt.runtime.rows import Rows
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.schema.derived import documents
from gbdt.schema.derived.documents import normalise
from gbdt.schema.derived.readers import TextReader
from gbdt.schema.schema import Schema
from gbdt.table.table import DenseTable
from gbdt.table.vectors import read_objects

SPACELESS = "\u0e00-\u0e7f\u3001-\u9fff"
TOKEN = re.compile(rf"(?:[^\W_{SPACELESS}]|[\u0900-\u0963])+|\S")
PIECES = ["a", "B", "é", "e\u0301", "ß", "7", "\uff21", "я", "हिं", "好", "吃", "の", "ก", "😀"]
PIECES += [" ", " ", "\t", "\u3000", "\xa0", ".", "_", "\u2019", "।"]


def terms_of(document):
    tokens = TOKEN.findall(unicodedata.normalize("NFKC", document).casefold())
    runs = [tuple(tokens[i : i + n]) for n in (1, 2, 3) for i in range(len(tokens) - n + 1)]
    return [run for run in runs if len(run) < 3 or re.fullmatch(f"[{SPACELESS}]+", "".join(run))]


def reference_matrix(texts, found):
    """scikit-learn's TF-IDF, with a column for each of our terms, and its weights in our units."""
    vectorizer = TfidfVectorizer(analyzer=terms_of, min_df=2, binary=True, norm=None)
    present = vectorizer.fit_transform(texts) > 0
    ours = [tuple(TOKEN.findall(term)) for term in found.terms]
    assert sorted(ours) == sorted(vectorizer.vocabulary_)
    order = [vectorizer.vocabulary_[term] for term in ours]
    weight = np.round(vectorizer.idf_[order] * [10 if len(term) == 1 else 6 for term in ours])
    return normalize(present[:, order] @ sparse.diags(weight)), weight


def fit(texts, y, weight=1.0, n_threads=1, is_held=False):
    """The function that a model saves, and one fold's columns; or None."""
    grad, inner = np.atleast_2d(y.mean(axis=-1, keepdims=True) - y), np.arange(len(texts)) % 5
    table, documents = DenseTable([], len(texts)), {0: read_objects(list(texts)).coded()}
    dataset = Dataset(table, grad, None, 1.0, None, None, Rows(len(texts)), documents.get)
    with ThreadPool(n_threads) as threads:
        per_row = grad * weight, np.ones_like(grad) * weight, inner
        if learner := text_fitting.choose_text_scores(0, dataset, *per_row, threads, 0):
            fold = np.where(is_held, OUTSIDE, inner)
            (columns,) = learner.learn(SimpleNamespace(dataset=dataset), [fold], Context(threads))
            values = np.array([column.by_row for column in columns])
            return SimpleNamespace(function=learner.functions[0], out_of_fold=values)


def apply(fitted, texts):
    return TextReader(**fitted.function.constants).score(map(normalise, texts))


def correlation(a, b):
    return np.corrcoef(a, b)[0, 1]


@pytest.mark.parametrize("batch_bytes", [50, 2**20])
def test_scores_are_products_with_tf_idf(batch_bytes, monkeypatch):
    monkeypatch.setattr(documents, "BATCH_BYTES", batch_bytes)
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(PIECES, rng.integers(30))) for _ in range(400)]
    found = read_corpus(list(map(normalise, texts)), ThreadPool(1))
    matrix, weight = reference_matrix(texts, found)
    np.testing.assert_array_equal(found.weight, weight)

    coefficients = rng.integers(-9999, 9999, len(weight), np.int16)
    function = TextReader(found.terms, np.column_stack([found.weight, coefficients]))
    lengths, scores = function.score(map(normalise, texts))
    n_tokens = np.array([sum(len(term) == 1 for term in terms_of(text)) for text in texts])
    np.testing.assert_array_equal(lengths, np.where(n_tokens, n_tokens, np.nan))
    expected = np.where(n_tokens, matrix @ (coefficients / weight), np.nan)
    np.testing.assert_allclose(scores, expected, rtol=1e-6, atol=1e-9)
    by_row = [function([text], [np.nan])[:, 0] for text in texts]
    np.testing.assert_array_equal(by_row, np.column_stack([lengths, scores]))


@pytest.mark.parametrize("penalty", [0.3, 10])
def test_ridge_matches_scikit_learn_in_every_fold(penalty):
    texts, y = reviews(300)
    rng, found = np.random.default_rng(0), read_corpus(list(map(normalise, texts)), ThreadPool(1))
    matrix, weight = reference_matrix(texts, found)
    fold, hess = rng.integers(4, size=300), rng.uniform(0.2, 2, 300)
    ridge = Ridge(found.starts, found.entries, found.weight, fold, -y * hess, hess)
    for _ in range(150):
        ridge.sweep(rng.permutation(300), penalty)
    for k in (0, 1, 2, 3, 7):
        reference = ReferenceRidge(penalty, fit_intercept=False, solver="cholesky")
        reference.fit(matrix[fold != k].toarray(), y[fold != k], hess[fold != k])
        np.testing.assert_allclose(ridge.coefficients[:, k] / weight, reference.coef_, atol=1e-3)
        expected = matrix[fold == k] @ reference.coef_
        np.testing.assert_allclose(ridge.out_of_fold()[fold == k], expected, atol=1e-3)


@pytest.mark.parametrize("noise", [0, 4])
def test_the_chosen_penalty_is_nearly_the_best(noise):
    texts, signal = reviews(3000)
    y = signal + noise * np.random.default_rng(1).normal(size=3000)
    vectorizer = TfidfVectorizer(analyzer=terms_of, min_df=2, binary=True)
    X, X_new = vectorizer.fit_transform(texts[:2000]), vectorizer.transform(texts[2000:])
    fits = [ReferenceRidge(alpha).fit(X, y[:2000]) for alpha in (0.03, 0.3, 3, 30)]
    best = max(correlation(each.predict(X_new), signal[2000:]) for each in fits)
    scores = apply(fit(texts[:2000], y[:2000]), texts[2000:])[1]
    assert correlation(scores, signal[2000:]) > best - 0.02


@pytest.mark.parametrize("most_rows", [2**18, 1500])
@pytest.mark.parametrize("n_copies", [1, 3, 12])
def test_training_rows_score_no_better_than_new_ones(n_copies, most_rows, monkeypatch):
    monkeypatch.setattr(text_fitting, "MOST_ROWS", most_rows)
    texts, signal = reviews(4000)
    y = signal + 2 * np.random.default_rng(1).normal(size=4000)
    rows = np.arange(1000).repeat(n_copies)  # Neighbours fall in different folds.
    fitted = fit(texts[rows], y[rows])
    on_new_rows = correlation(apply(fitted, texts[1000:])[1], y[1000:])
    assert on_new_rows > 0.3
    assert correlation(fitted.out_of_fold[1], y[rows]) == pytest.approx(on_new_rows, abs=0.08)


def test_a_folds_scores_do_not_follow_its_held_out_targets(monkeypatch):
    monkeypatch.setattr(text_fitting, "PENALTIES", (3,))  # That choice alone sees all rows.
    (texts, y), is_held = reviews(3000), np.arange(3000) >= 2400
    one, other = (fit(texts, np.where(is_held, k * y, y), is_held=is_held) for k in (1, -1))
    assert correlation(one.out_of_fold[1], other.out_of_fold[1]) > 0.9999
    assert correlation(other.out_of_fold[1, is_held], y[is_held]) > 0.8


def test_the_sample_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(text_fitting, "MOST_BYTES", 20_000)
    texts, _ = reviews(3000)
    drawn = text_fitting._draw_examples(
        np.array([*map(normalise, texts)], object), np.zeros(3000), Rows(3000), 0
    )
    assert sum(map(len, drawn.documents)) == pytest.approx(20_000, rel=0.2)


def test_the_commonest_terms_are_kept(monkeypatch):
    texts = [b"a b c d", b"a c", b"c a", b"b . a"]
    assert set(read_corpus(texts, ThreadPool(1)).terms) == {"a", "b", "c"}
    monkeypatch.setattr(corpus, "MOST_TERMS", 2)
    assert set(read_corpus(texts, ThreadPool(1)).terms) == {"a", "c"}


def test_a_word_of_one_document_is_not_kept_even_if_copied():
    texts, y = reviews(500)
    texts[:3] = "secret good secret"
    assert not any("secret" in term for term in fit(texts, y).function.constants["terms"])


def test_set_phrases_are_told_apart():
    level = np.arange(300) % 3
    phrases = np.array(["late again", "on time", "lost in transit"])
    scores = apply(fit(phrases[level], level**2.0), phrases)[1]
    assert scores[0] < scores[1] < scores[2]


@pytest.mark.parametrize("seed", range(5))
def test_text_that_tells_nothing_gets_no_column(seed):
    assert fit(reviews(600)[0], np.random.default_rng(seed).normal(size=600)) is None


@pytest.mark.parametrize("texts", [["good"], [None] * 40, [" "] * 40, ["same words"] * 40])
def test_degenerate_text_gets_no_column(texts):
    assert fit(texts, np.arange(len(texts)) % 2.0) is None


def test_a_constant_target_gets_no_column():
    assert fit(reviews(300)[0], np.full(300, 0.1), np.linspace(1, 2, 300)) is None


def test_being_blank_can_matter_without_any_word():
    texts, y = reviews(400)[0], np.arange(400) % 2.0
    texts[y > 0] = None
    fitted = fit(texts, y)
    assert fitted.function.constants["terms"] == ()
    np.testing.assert_array_equal(np.isnan(fitted.out_of_fold), [y > 0])


def test_heavy_rows_decide():
    texts, y = reviews(2000)
    is_heavy = np.arange(2000) % 3 == 0
    fitted = fit(texts, np.where(is_heavy, y, -y), np.where(is_heavy, 50, 1))
    assert correlation(fitted.out_of_fold[1], y) > 0.6


def test_many_outputs_share_scores_alike_on_any_threads(monkeypatch):
    monkeypatch.setattr(text_fitting, "MODULI", (3, 4))
    label = np.arange(1200) % 12
    texts = [f"{text} topic{k}" for text, k in zip(reviews(1200)[0], label, strict=True)]
    one, three = (fit(texts, np.eye(12)[label].T, n_threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one.out_of_fold, three.out_of_fold)
    scores = one.out_of_fold[1:]
    assert len(scores) == 7
    is_right = (scores[:3].argmax(axis=0) == label % 3) & (scores[3:].argmax(axis=0) == label % 4)
    assert is_right.mean() > 0.95


def test_long_and_broken_documents_are_cut_and_mended():
    length = TextReader()
    assert length(["." * 300_000], [np.nan]).item() == documents.MOST_CHARACTERS
    assert length(["a\ud800b\0c"], [np.nan]).item() == 4


GOOD = {"terms": ["fit", "good fit", "好吃的"], "table": [[10, 6, 6], [1, -2, 3]]}


def schema_with(members):
    columns, derived = [{"position": 0, "kind": "text"}], [{"op": "text", "of": [0]} | members]
    return {"n_columns": 1, "names": None, "columns": columns, "derived": derived}


def test_json_round_trip():
    data = schema_with(GOOD)
    assert json.loads(json.dumps(Schema.from_json(data).to_json())) == data


@pytest.mark.parametrize(
    "damage",
    [
        *({"terms": ["fit", "good", term]} for term in (1, "", "fit", " a", "a b c", "\ud800")),
        *({"table": [weights]} for weights in (None, [1, 1], [1, 1, 1.5], [1, 1, 10**30])),
        *({"table": table} for table in (None, [], [1, 2, 3], [[1, 2]], [[1, 2, True]])),
        {"other": 0},
    ],
)
def test_damaged_json_is_refused(damage):
    with pytest.raises(ValueError, match=r"(?i)text|surrogate"):
        Schema.from_json(schema_with(GOOD | damage))
