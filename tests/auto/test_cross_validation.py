"""`cross_validate` against a loop over `train`, and against scikit-learn's metrics."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics, model_selection

import gbdt

N = 600
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 4))
Y = X[:, 0] * X[:, 1] + X[:, 2] + RNG.normal(size=N) / 3
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [0, 1.5])]
WEIGHT = RNG.uniform(0.5, 2, N) * (RNG.random(N) > 0.1)
GROUP = RNG.integers(40, size=N)
QUICK = {"n_estimators": 8, "n_jobs": 1}
AUTO = {"learning_rate": 0.5, "n_folds": 2, "n_iter_no_change": 2, "n_jobs": 1}


def raw_frame(n_rows):
    rng = np.random.default_rng(1)
    a, b, shop, mood = *rng.normal(size=(2, n_rows)), *rng.integers([[30], [2]], size=(2, n_rows))
    words = np.array([f"word{chr(97 + k)}{chr(97 + j)}" for k in range(9) for j in range(9)])
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "shop": [f"shop {k}" for k in shop],
            "day": (np.datetime64("2020-01-01") + rng.integers(900, size=n_rows)).astype(str),
            "note": [" ".join([["bad", "good"][k], *rng.choice(words, 8)]) for k in mood],
            "y": 4 * np.sin(2 * (a - b)) + shop % 3 + 2 * mood + rng.normal(size=n_rows) / 9,
            "w": rng.uniform(1, 2, n_rows),
        }
    )


@pytest.mark.parametrize(
    ("y", "per_row", "parameters"),
    [
        (Y, {}, QUICK),
        (Y, {"sample_weight": WEIGHT, "offset": X[:, 3]}, AUTO),
        (np.column_stack([Y, -Y]), {}, QUICK | {"split_search": "histogram"}),
        (Y, {}, QUICK | {"loss": "quantile", "quantile": [0.1, 0.9]}),
        (np.exp(Y / 3), {"offset": X[:, 3] / 9}, QUICK | {"loss": "poisson"}),
        (LABELS, {"group": GROUP}, AUTO | {"loss": "log_loss", "class_weight": "balanced"}),
        (Y > 0, {}, QUICK | {"loss": "log_loss", "ensemble": "forest"}),
        (Y.clip(0, 3) // 1, {"group": GROUP}, QUICK | {"loss": "lambdarank"}),
    ],
)
def test_each_fold_is_the_fit_of_its_training_rows(y, per_row, parameters):
    result = gbdt.cross_validate(X, y, cv=3, **per_row, **parameters)
    assert_array_equal(np.sort(np.concatenate([test for _, test in result.splits])), np.arange(N))
    for (training, test), ours in zip(result.splits, result.models, strict=True):
        own = {name: values[training] for name, values in per_row.items()}
        model = gbdt.train(X[training], y[training], **own, **parameters)
        predict = model.predict if model.classes is None else model.predict_proba
        offset = per_row["offset"][test] if "offset" in per_row else None
        assert_allclose(result.predictions[test], predict(X[test], offset=offset), rtol=1e-12)
        assert (ours.margins, ours.history) == (model.margins, model.history)


@pytest.mark.parametrize("task", ["values", "jumps", "intervals", "classes"])
def test_no_target_of_a_test_row_reaches_its_model(task, tmp_path):
    frame, rows = raw_frame(1500), np.arange(1500)
    splits = [(rows[rows % 4 > 0], test := rows[::4])]
    parameters = (
        AUTO
        | {
            "values": {},
            "jumps": {"split_search": "refined", "max_bins": 16},
            "intervals": {"loss": "quantile", "quantile": [0.1, 0.9], "refit": True},
            "classes": {"loss": "log_loss", "class_weight": "balanced"},
        }[task]
    )
    if task == "classes":
        frame["y"] = frame["y"] > 4
    changed = frame.copy()
    changed.loc[test, "y"] = ~frame["y"] if task == "classes" else 99.0 * (frame["a"] > 0.3)
    first, second = (
        gbdt.cross_validate(each, "y", sample_weight="w", cv=splits, **parameters)
        for each in (frame, changed)
    )
    assert_array_equal(first.predictions, second.predictions)
    assert first.scores["loss"] < second.scores["loss"]
    first.models[0].save(tmp_path / "first.json")
    second.models[0].save(tmp_path / "second.json")
    assert (tmp_path / "first.json").read_text() == (tmp_path / "second.json").read_text()
    model = gbdt.load(tmp_path / "first.json")
    predict = model.predict_proba if task == "classes" else model.predict
    assert_array_equal(first.predictions[test], predict(frame.iloc[test]))
    if task == "values":
        assert model.schema.pairs
        assert model.schema.derived_from(4)  # The text's scores.


def test_scores_are_those_of_the_test_rows():
    y, names = Y > 0, ["auc", "loss"]
    result = gbdt.cross_validate(
        X, y, cv=3, sample_weight=WEIGHT, loss="log_loss", eval_metric=names, **QUICK
    )
    for name, oracle in zip(names, [metrics.roc_auc_score, metrics.log_loss], strict=True):
        expected = [
            oracle(y[test], result.predictions[test, 1], sample_weight=WEIGHT[test])
            for _, test in result.splits
        ]
        assert_allclose(result.scores[name], expected)
    assert f"auc={result.scores['auc'].mean():.4g}" in repr(result)


def test_a_single_count_of_zero_can_be_scored():
    y, cv = np.arange(12) % 3, model_selection.LeaveOneOut()
    for loss in ("poisson", "squared_error"):
        result = gbdt.cross_validate(X[:12], y, cv=cv, loss=loss, eval_metric="poisson", **QUICK)
        assert_allclose(result.scores["poisson"][::3], result.predictions[::3].clip(0), atol=1e-12)
    with pytest.raises(ValueError, match="In fold 0"):
        gbdt.cross_validate(X[:12], np.arange(12) == 0, cv=cv, loss="log_loss", **QUICK)


def test_scattered_queries_are_scored_whole():
    grades = Y.clip(0, 3) // 1
    result = gbdt.cross_validate(X, grades, cv=2, group=GROUP, loss="lambdarank", **QUICK)
    for score, (_, test) in zip(result.scores["ndcg@10"], result.splits, strict=True):
        queries = [np.flatnonzero(each == GROUP) for each in np.unique(GROUP[test])]
        assert sum(map(len, queries)) == len(test)
        by_query = [
            metrics.ndcg_score([2 ** grades[q] - 1], [result.predictions[q]], k=10)
            if grades[q].any()
            else 1
            for q in queries
        ]
        assert score == pytest.approx(np.mean(by_query), abs=0.02)  # Ties are broken otherwise.


def test_a_number_spreads_classes_and_keeps_copies_together():
    result = gbdt.cross_validate(X, LABELS, cv=4, loss="log_loss", **QUICK)
    counts = [np.unique(LABELS[test], return_counts=True)[1] for _, test in result.splits]
    assert np.ptp(counts, axis=0).max() <= 1
    rows = np.random.default_rng(0).permutation(np.arange(N) % 200)
    for training, test in gbdt.cross_validate(X[rows], Y[rows], cv=4, **QUICK).splits:
        assert set(rows[training]).isdisjoint(rows[test])


def test_time_folds_test_on_later_rows_and_never_on_the_first_period():
    result = gbdt.cross_validate(X, Y, cv=3, time_column=3, **QUICK)
    for k, (training, test) in enumerate(result.splits, 1):
        assert X[training, 3].max() < X[test, 3].min()
        assert (len(training), len(test)) == (150 * k, 150)
    assert_array_equal(np.isnan(result.predictions), X[:, 3] < np.quantile(X[:, 3], 0.25))


@pytest.mark.parametrize(
    ("splitter", "group"),
    [
        (model_selection.RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0), None),
        (model_selection.ShuffleSplit(3, test_size=0.4, random_state=0), None),
        (model_selection.GroupKFold(3), GROUP),
    ],
)
def test_a_row_gets_the_mean_of_the_folds_that_test_it(splitter, group):
    result = gbdt.cross_validate(X, LABELS, cv=splitter, group=group, loss="log_loss", **QUICK)
    by_fold = np.ma.masked_all((len(result.models), N, 3))
    for k, (_, test) in enumerate(splitter.split(X, LABELS, group)):
        by_fold[k, test] = result.models[k].predict_proba(X[test])
    assert_allclose(result.predictions, by_fold.mean(axis=0).filled(np.nan))


@pytest.mark.parametrize("ensemble", ["boosting", "forest"])
def test_a_class_that_a_fold_lacks_gets_no_probability(ensemble):
    y = np.where(Y > 0, "c", "a")
    y[7] = "b"
    result = gbdt.cross_validate(X, y, cv=3, loss="log_loss", ensemble=ensemble, **QUICK)
    (k,) = [k for k, (_, test) in enumerate(result.splits) if 7 in test]
    test = result.splits[k][1]
    assert list(result.classes) == ["a", "b", "c"]
    expected = np.insert(result.models[k].predict_proba(X[test]), 1, 0, axis=1)
    assert_allclose(result.predictions[test], expected, atol=1e-12)


def test_containers_and_threads_change_nothing(tmp_path, monkeypatch):
    cv = [(X[:, 3] > 0, X[:, 3] <= 0), (X[:, 3] <= 0, X[:, 3] > 0)]
    settings = {"cv": cv, "n_estimators": 5, "split_search": "exact"}
    expected = gbdt.cross_validate(X, Y, n_jobs=1, **settings).predictions
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame.to_parquet(path := tmp_path / "rows.parquet")
    monkeypatch.setattr("gbdt.table.stored.MOST_HELD_VALUES", 100)
    for table in (sparse.csr_array(X), frame, X.tolist(), path):
        assert_allclose(gbdt.cross_validate(table, Y, n_jobs=2, **settings).predictions, expected)


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (1, "from 2 up"),
        ("5", "from 2 up"),
        (0.2, "from 2 up"),
        (N + 1, "Lower cv"),
        ([], "no folds"),
        ([1, 2], "must be a pair"),
        ([([0, 1], [])], "lacks one kind"),
        ([([0, 1], [1, 2])], "row 1 more than once"),
        ([([0, 1], [N])], "positions from 0 to 599"),
    ],
)
def test_bad_folds_are_refused(cv, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gbdt.cross_validate(X, Y, cv=cv, **QUICK)
