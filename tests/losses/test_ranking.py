"""LambdaMART against a plain double loop, and NDCG against scikit-learn."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_same_trees
from scipy.special import expit
from sklearn.metrics import ndcg_score

import gbdt
from gbdt.losses import LambdaRank
from gbdt.losses.queries import Queries


def make_data(n=900, seed=0):
    """Queries are interleaved. Each shifts its grades in a way that cannot help to rank it."""
    rng = np.random.default_rng(seed)
    X, group = rng.normal(size=(n, 4)), rng.permutation(np.arange(n) % (n // 15))
    merit = X[:, 0] - np.abs(X[:, 1]) + rng.normal(size=n)[group] + rng.normal(size=n) / 3
    return X, np.digitize(merit, [-1, 0, 1]), group


def plain_ndcg(y, scores, group, top=10):
    """By query. One with nothing relevant counts as perfect."""
    queries = [group == query for query in np.unique(group)]
    return [ndcg_score([2.0 ** y[q] - 1], [scores[q]], k=top) if y[q].any() else 1 for q in queries]


def plain_lambdas(y, raw, top):
    gain, place = 2**y - 1, np.argsort(np.argsort(-raw, kind="stable"))
    discount = 1 / np.log2(place + 2)
    ideal = sum(g / np.log2(i + 2) for i, g in enumerate(sorted(gain, reverse=True)[:top]))
    grad, hess = np.zeros((2, len(y)))
    for high, low in combinations(np.argsort(-y), 2):
        if y[high] == y[low] or min(place[high], place[low]) >= top:
            continue
        stake = (gain[high] - gain[low]) * abs(discount[high] - discount[low]) / ideal
        if np.ptp(raw):
            stake /= 0.01 + abs(raw[high] - raw[low])
        wrong = expit(raw[low] - raw[high])
        grad[[high, low]] += -stake * wrong, stake * wrong
        hess[[high, low]] += stake * wrong * (1 - wrong)
    total = np.abs(grad).sum()
    return np.array([grad, hess]) * (np.log2(1 + total) / total if total else 1)


@pytest.mark.parametrize("spread", [0, 1, 30])
@pytest.mark.parametrize("top", [1, 5, 100])
def test_lambdas_match_a_double_loop(top, spread):
    rng = np.random.default_rng(top)
    # Equal scores take their places in row order only in short queries.
    starts = np.cumsum([0, 3, 1, 2, 45 if spread else 8, *rng.integers(1, 9, 20)])
    y, raw = rng.integers(4, size=starts[-1]) * 1.0, spread * rng.normal(size=starts[-1])
    y[:3] = 0
    ours = np.empty((2, len(y)))
    LambdaRank(top).derivatives(y, raw, *ours, Queries(y, starts))
    pieces = zip(np.split(y, starts[1:-1]), np.split(raw, starts[1:-1]), strict=True)
    assert_allclose(ours, np.hstack([plain_lambdas(*piece, top) for piece in pieces]), atol=1e-12)


def test_ndcg_matches_scikit_learn_with_ties_and_weights():
    X, y, group = make_data(300)
    held = {"X": X, "y": y, "group": group, "sample_weight": 1.0 + group}
    ranker = gbdt.GBDTRanker(n_estimators=2, max_depth=2, eval_metric=["ndcg@3", "ndcg@50"])
    scores = ranker.fit(X, y, group=group, eval_set=held).predict(X)
    for top in (3, 50):
        expected = np.average(plain_ndcg(y, scores, group, top), weights=1 + np.unique(group))
        assert ranker.history[f"validation_ndcg@{top}"][-1] == pytest.approx(expected)
    assert ranker.score(X, y, group=group) == pytest.approx(np.mean(plain_ndcg(y, scores, group)))


@pytest.mark.parametrize("settings", [{}, {"n_estimators": 40, "split_search": "histogram"}])
def test_new_queries_are_ranked_nearly_as_well_as_by_the_true_merit(settings):
    X, y, group = make_data(3000)
    ranker = gbdt.GBDTRanker(**settings).fit(X, y, group=group)
    X, y, group = make_data(seed=1)
    best = np.mean(plain_ndcg(y, X[:, 0] - np.abs(X[:, 1]), group))
    assert ranker.score(X, y, group=group) > best - 0.03


@pytest.mark.parametrize(
    "relabel",
    [
        lambda group: 2**62 - group,
        lambda group: group / 7 - 3,
        lambda group: [f"query {query}" for query in group],
        lambda group: pd.Series(group).astype("category"),
        lambda group: group.astype("datetime64[D]"),
    ],
    ids=["huge", "fractional", "text", "category", "date"],
)
def test_query_ids_may_have_any_type_and_order(relabel):
    X, y, group = make_data()
    rows, settings = np.argsort(group, kind="stable"), {"loss": "lambdarank", "n_estimators": 4}
    expected = gbdt.train(X[rows], y[rows], group=group[rows], **settings)
    assert_allclose(
        gbdt.train(X, y, group=relabel(group), **settings).predict(X), expected.predict(X)
    )


def test_whole_queries_are_held_out():
    X, _, group = make_data()
    seen = []

    def note_rows(y, prediction):
        seen.append(y)
        return 0.0

    # Each row's grade gives away its query.
    settings = {"n_estimators": 1, "validation_fraction": 0.25, "eval_metric": note_rows}
    gbdt.train(X, group + (X[:, 0] > 0) / 2, loss="lambdarank", group=group, **settings)
    assert_array_equal(np.unique(seen[0] // 1, return_counts=True)[1], np.full(60 // 4, 15))


def test_thread_count_never_changes_a_ranker():
    X, y, group = make_data(9000)
    settings = {"loss": "lambdarank", "group": group, "n_estimators": 3}
    assert_same_trees(*(gbdt.train(X, y, n_jobs=n_jobs, **settings) for n_jobs in (1, 3)))


def test_bad_ranking_input_is_refused():
    X, y, group = make_data(60)
    for arguments, message in [
        ({"y": y}, "group"),
        ({"y": y, "group": [15] * 4}, "group"),
        ({"y": y, "group": np.where(group, group, np.nan)}, "group"),
        ({"y": y, "group": group, "eval_set": (X, y)}, "group"),
        ({"y": y - 1, "group": group}, "0 <= y"),
        ({"y": np.column_stack([y, y]), "group": group}, "one grade"),
    ]:
        with pytest.raises(ValueError, match=message):
            gbdt.GBDTRanker().fit(X, **arguments)


@pytest.mark.parametrize("group", [np.arange(60), np.arange(60) % 3], ids=["alone", "equal"])
def test_queries_with_no_pair_to_order_are_refused(group):
    with pytest.raises(ValueError, match="two different grades"):
        gbdt.GBDTRanker().fit(make_data(60)[0], np.arange(60) % 3, group=group)
