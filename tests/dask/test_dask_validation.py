"""A cluster finds the same units and folds as one machine."""

import numpy as np
import pytest
from dependent_rows import independent, people, sales, series, shops, swings
from numpy.testing import assert_array_equal

import gbdt

dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")


def cases():
    X, y = independent(300)
    yield "copies", np.tile(X, (2, 1)), np.tile(y, 2), {}
    X, y = series(0, 11_000)
    yield "random rows", X, y, {}
    yield "refitted", X[:600], y[:600], {"time_column": "x7"}
    X, y, person = people(120)
    order = np.random.default_rng(0).permutation(600)
    yield "groups", np.c_[X, person][order], y[order], {"group": "x7"}
    yield "other groups", np.c_[X, person][order], y[order], {"group": "x7", "time_column": "x6"}
    yield "eval_set, then refitted", X, y, {"refit": True}


@pytest.mark.parametrize(
    ("scheme", "X", "y", "hints"), [*cases()], ids=[case[0] for case in cases()]
)
def test_the_model_is_that_of_one_machine(client, scheme, X, y, hints):
    def fit(train, wrap):
        eval_set = (wrap(frame[:200]), "y") if "eval_set" in scheme else None
        return train(wrap(frame[200 * bool(eval_set) :]), "y", eval_set=eval_set, **settings)

    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    settings = {"n_estimators": 3, "early_stopping": True, "max_leaf_nodes": 4, **hints}
    ours = fit(lambda *a, **k: gbdt.dask.train(client, *a, **k), lambda f: dd.from_pandas(f, 5))
    assert scheme in ours.validation["scheme"]
    assert_array_equal(ours.predict(frame), fit(gbdt.train, lambda f: f).predict(frame))


def test_class_weights_and_training_scores_are_those_of_one_machine(client):
    X, y = independent(600)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=np.digitize(y, np.quantile(y, [0.6, 0.9])))
    frame = frame.sort_values("y", ignore_index=True)  # Some partitions lack a class.
    settings = {"loss": "log_loss", "class_weight": "balanced", "train_metrics": True}
    settings |= {"n_estimators": 3, "n_folds": 2, "eval_metric": ["loss", "error"]}
    ours = gbdt.dask.train(client, dd.from_pandas(frame, 5), "y", **settings)
    expected = gbdt.train(frame, "y", **settings)
    assert_array_equal(ours.predict_proba(frame), expected.predict_proba(frame))
    assert ours.history == expected.history


@pytest.mark.parametrize(
    ("facts", "rows", "settings"),
    [
        ({"blend"}, independent(200), {"effort": 2.5}),
        ({"new entities"}, shops(100, has_labels=False), {"loss": "log_loss", "n_estimators": 10}),
        ({"trend"}, sales(n_days=20), {"time_column": "day", "trend": True}),
        ({"later rows"}, swings(), {"n_estimators": 20, "learning_rate": 0.6}),
    ],
    ids=["blend", "classes", "trend", "later rows"],
)
def test_blends_gates_and_trends_are_those_of_one_machine(client, facts, rows, settings):
    X, y = pd.DataFrame(rows[0]).rename(columns=str), rows[1]
    frame = X.assign(y=y > 0 if "loss" in settings else y)
    settings = {"n_estimators": 2, "learning_rate": 0.4, "n_folds": 2} | settings
    settings |= {"column_pairs": "new entities" in facts}  # A key of numbers needs them.
    ours = gbdt.dask.train(client, dd.from_pandas(frame, 5), "y", **settings)
    expected = gbdt.train(frame, "y", n_jobs=1, **settings)
    assert facts <= ours.validation.keys()
    assert_array_equal(ours.baseline, expected.baseline)
    for field in ("column", "threshold", "value", "weight"):
        assert_array_equal(ours.trees.nodes[field], expected.trees.nodes[field])
