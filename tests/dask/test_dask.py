"""A cluster gives the model that one machine does, bit for bit, however the rows are divided."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from problems import paired_table, reviews

import gbdt

distributed = pytest.importorskip("distributed")
import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402

N_ROWS = 3000
SKEWED = (0, 7, 7, 1200, 1500, 1501, 2600, N_ROWS)  # With an empty partition and a single row.
SMALL = {"n_estimators": 3, "max_leaf_nodes": 8}


def deal(client, rows, bounds=SKEWED):
    """Cut the rows into partitions, and hand those to the workers in turn."""
    workers = sorted(client.nthreads())
    pieces = [getattr(rows, "iloc", rows)[start:end] for start, end in pairwise(bounds)]
    futures = [
        client.scatter([piece], workers=[workers[i % len(workers)]], hash=False)[0]
        for i, piece in enumerate(pieces)
    ]
    if not isinstance(rows, np.ndarray):
        return dd.from_delayed(futures, meta=rows.iloc[:0], verify_meta=False)
    blocks = zip(futures, pieces, strict=True)
    return da.concatenate([da.from_delayed(f, piece.shape, rows.dtype) for f, piece in blocks])


def make_rows(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_ROWS, 8))
    X[:, 0].sort()  # No worker sees this column's whole range.
    X[:, 1] = rng.integers(-2, 4, N_ROWS)
    X[rng.random(N_ROWS) < 0.2, 2] = np.nan
    X[rng.random(N_ROWS) < 0.93, 3] = 0  # Stored as sparse.
    X[200:, 4] = 0  # Sparse in all, though not on every worker.
    X[:, 5] = X[:, 5].round(2)
    X[:5, 6], X[-5:, 6] = np.inf, -np.inf
    X[1200:, 7] = np.nan
    signal = X[:, 0] + X[:, 1] * X[:, 5] + np.nan_to_num(X[:, 2]) + 4 * X[:, 3] + 3 * X[:, 4]
    return X, signal + rng.normal(size=N_ROWS)


def make_frame():
    X, y = make_rows()
    rng = np.random.default_rng(1)
    town = rng.integers(30, size=N_ROWS)
    town[2600:] += 10  # Levels that one worker alone sees.
    frame = pd.DataFrame(X[:, :4], columns=list("abcd"))
    frame["town"] = [f"town {code}" for code in town]
    frame["kind"] = pd.Categorical(rng.choice(list("xyz"), N_ROWS))
    frame["note"] = pd.Series(rng.choice(["p", "q"], N_ROWS)).where(frame.index >= 2600)
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(99, size=N_ROWS), "D")
    return frame, pd.Series(y + 3 * np.sin(town) + (frame["kind"] == "x"))


def listed_levels(trees):
    spans = trees.nodes[["first_level", "n_levels"]].tolist()
    return [trees.levels[first : first + count].tolist() for first, count in spans]


def assert_same(ours, expected):
    assert ours.schema.to_json() == expected.schema.to_json()
    for field in set(expected.trees.nodes.dtype.names) - {"first_level"}:
        np.testing.assert_array_equal(ours.trees.nodes[field], expected.trees.nodes[field], field)
    np.testing.assert_array_equal(
        *(each.trees.unrolled().nodes["value"] for each in (ours, expected))
    )
    assert listed_levels(ours.trees) == listed_levels(expected.trees)
    np.testing.assert_array_equal(ours.baseline, expected.baseline)
    np.testing.assert_array_equal(ours.classes, expected.classes, strict=True)
    assert (ours.history, ours.margins) == (expected.history, expected.margins)
    assert (ours.parameters, ours.survival) == (expected.parameters, expected.survival)


def check(client, X, y, per_row=None, **parameters):
    per_row = per_row or {}
    dealt = {name: deal(client, rows) for name, rows in per_row.items()}
    model = gbdt.dask.train(client, deal(client, X), deal(client, y), **dealt, **parameters)
    assert model.metadata["dask"]["workers"] > 1
    assert_same(model, gbdt.train(X, y, **per_row, **parameters))
    return model


@pytest.mark.parametrize(
    "parameters",
    [
        {"max_leaf_nodes": 31},
        {"split_search": "histogram", "max_leaf_nodes": 31},
        {"split_search": "histogram", "max_bins": 5},
        {"max_depth": 3, "max_leaf_nodes": None, "min_samples_leaf": 1},
        {"subsample": 0.4, "sampling": "gradient", "gradient_precision": "low"},
        {"subsample": 0.6, "max_features": 0.5},
        {"monotonic_cst": {0: 1}, "interaction_cst": [[0, 1], [1, 2, 3, 5]]},
        {"loss": "absolute_error", "monotonic_cst": {0: 1}},
        {"loss": "quantile", "quantile": [0.1, 0.9]},
        {"loss": "huber", "eval_metric": ["loss", "rmse"]},
        {"ensemble": "forest"},
    ],
    ids=str,
)
def test_regression(client, parameters):
    check(client, *make_rows(), **SMALL | parameters)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson"])
def test_weights_and_offsets(client, loss):
    X, y = make_rows()
    rng = np.random.default_rng(2)
    weight = rng.exponential(size=N_ROWS) * 1e5
    weight[1200:2600] = 0
    weight[7:1200] = 0  # Leaves one worker, and maybe two, without rows.
    per_row = {"sample_weight": weight, "offset": rng.normal(size=N_ROWS)}
    check(client, X, np.abs(y), per_row, loss=loss, subsample=0.9, **SMALL)


def test_bins_from_a_sample(client):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(100_000, 4))
    X[:, 0].sort()
    X[:, 1], X[-1, 1], X[-2, 2] = X[:, 1] > 0, 2, np.nan  # Only one worker sees these.
    y = X[:, 0] + X[:, 1] + X[:, 3] ** 2
    parameters = {"n_estimators": 3, "split_search": "histogram", "max_bins": 30}
    bounds = [0, 1, 30_001, 70_000, len(X)]
    model = gbdt.dask.train(client, deal(client, X, bounds), deal(client, y, bounds), **parameters)
    assert_same(model, gbdt.train(X, y, **parameters))


def test_defaults_on_a_large_table_with_a_sharp_rule(client):
    X = np.random.default_rng(3).normal(size=(150_000, 3))
    y, bounds = X[:, 0] ** 2 + 3 * (X[:, 1] > 0.3), [0, 1, 30_001, 70_000, len(X)]
    stop = [lambda progress: progress.round == 3]
    model = gbdt.dask.train(
        client, deal(client, X, bounds), deal(client, y, bounds), callbacks=stop
    )
    assert_same(model, gbdt.train(X, y, callbacks=stop))


def test_columns_kept_as_text(client):
    frame, y = make_frame()
    frame = frame.assign(
        a=[f"{x:.2f}".replace(".", ",") for x in frame.a],
        day=frame.day.dt.strftime("%d/%m/%Y").where(frame.index >= 1200, "01/02/2020"),
        town=[f"{int(town[5:]):05}" for town in frame.town],
        kind=frame.kind.cat.as_ordered(),
        user=[f"user {k}" for k in range(N_ROWS)],
    )
    model = check(client, frame, y, **SMALL)
    assert model.schema.kinds[4:] == ("number", "category", "category", "datetime", "id")
    with pytest.warns(UserWarning, match="'day' is ambiguous"):
        gbdt.dask.train(client, deal(client, frame.assign(day="01/02/2020")), "d", **SMALL)


def test_frame_with_levels_and_a_class_that_one_worker_sees(client):
    frame, y = make_frame()
    labels = pd.Series(np.where(y > 0, "high", "low"))
    labels[7:1200], labels[2900:] = "low", "rare"
    check(client, frame, labels, loss="log_loss", criterion="gradient", **SMALL)


def test_one_tree_for_all_outputs(client):
    X, y = make_rows()
    settings = SMALL | {"multi_strategy": "multi_output_tree", "subsample": 0.7}
    check(client, X, y.clip(-2, 2).round(), loss="log_loss", **settings)
    check(client, X, y, loss="quantile", quantile=[0.2, 0.8], **settings)


def test_default_settings(client):
    frame, y = make_frame()
    stop = [lambda progress: progress.round == 2]  # The whole fit would only take longer.
    check(client, frame, y, callbacks=stop)


def test_early_stopping_on_held_out_rows(client):
    X, y = make_rows()
    settings = {"n_estimators": 20, "learning_rate": 2.0, "n_iter_no_change": 1, "max_depth": 2}
    model = check(client, X, y > 0, loss="log_loss", **settings)
    assert len(model.history["validation_loss"]) < 20


def test_early_stopping_on_an_eval_set_that_one_worker_holds(client):
    (X, y), (X_new, y_new) = make_rows(), make_rows(seed=1)
    settings = SMALL | {"n_estimators": 30, "learning_rate": 1.5, "n_iter_no_change": 2}
    settings |= {"loss": "log_loss", "eval_metric": ["loss", "auc", "error"]}
    held = tuple(deal(client, rows, (0, N_ROWS)) for rows in (X_new, y_new > 0))
    model = gbdt.dask.train(client, deal(client, X), deal(client, y > 0), eval_set=held, **settings)
    assert model.n_rounds < 28
    assert_same(model, gbdt.train(X, y > 0, eval_set=(X_new, y_new > 0), **settings))


def test_ranking(client):
    X, y = make_rows()
    group = np.searchsorted(sorted({*SKEWED, *range(0, N_ROWS, 25)}), np.arange(N_ROWS), "right")
    grades = y.clip(0, 3).round()
    check(client, X, grades, {"group": group}, loss="lambdarank", n_folds=2, **SMALL)
    with pytest.raises(ValueError, match="whole queries"):
        check(client, X, grades, {"group": group % 7}, loss="lambdarank", **SMALL)


def test_continued_training(client):
    X, y = make_rows()
    check(client, X, y, init=gbdt.train(X, y, **SMALL), **SMALL)


def test_callbacks_run_on_the_client_and_stop_every_worker(client):
    X, y = (deal(client, rows) for rows in make_rows())
    seen = []

    def stop_at_two(progress):
        seen.append((progress.round, progress.model().n_rounds))
        return progress.round == 2

    assert gbdt.dask.train(client, X, y, callbacks=[stop_at_two], **SMALL).n_rounds == 2
    assert seen == [(1, 1), (2, 2)]


def test_ordinary_collections_and_prediction(client):
    X, y = make_rows()
    lazy = da.from_array(X, chunks=(700, 3))
    model = gbdt.dask.train(client, lazy, da.from_array(y > 0, 1000), loss="log_loss", **SMALL)
    assert_same(model, gbdt.train(X, y > 0, loss="log_loss", **SMALL))
    for method in ("predict", "predict_proba", "shap_values"):
        result = gbdt.dask.predict(model, lazy, method=method)
        np.testing.assert_array_equal(result.compute(), getattr(model, method)(X), strict=True)

    frame, y = make_frame()
    whole = dd.from_pandas(frame.assign(y=y), npartitions=4)
    model = gbdt.dask.train(client, whole.drop(columns="y"), whole["y"], **SMALL)
    assert_same(model, gbdt.train(frame, y, **SMALL))
    result = gbdt.dask.predict(model, deal(client, frame).persist())
    np.testing.assert_array_equal(result.compute(), model.predict(frame))


def test_bad_input_is_refused(client):
    X, y = make_rows()
    with pytest.raises(TypeError, match="y must be a Dask array"):
        gbdt.dask.train(client, deal(client, X), y)
    with pytest.raises(ValueError, match="partitioned as X"):
        gbdt.dask.train(client, deal(client, X), deal(client, y[:-1], (*SKEWED[:-1], N_ROWS - 1)))
    sparse = da.from_array(X, 1000).map_blocks(pytest.importorskip("scipy.sparse").csr_matrix)
    with pytest.raises(TypeError, match="sparse partitions"):
        gbdt.dask.train(client, sparse, deal(client, y))
    with pytest.raises(ValueError, match="only one class"):
        gbdt.dask.train(client, deal(client, X), deal(client, y * 0), loss="log_loss")
    y[2000] = np.nan  # Only one worker fails, and the others must not wait for it.
    with pytest.raises(ValueError, match="y must be finite"):
        gbdt.dask.train(client, deal(client, X), deal(client, y))


def test_pair_columns_give_the_same_model(client):
    frame, y = paired_table(0, N_ROWS)
    model = check(
        client, frame, pd.Series(y), n_estimators=3, column_pairs=True, target_statistics=True
    )
    assert {"cross", "sum"} <= {pair.kind for pair in model.schema.pairs.values()}


def test_fields_and_tokens_give_the_same_model(client):
    rng = np.random.default_rng(0)
    size, ticks = np.sort(rng.uniform(1, 99, N_ROWS)).round(2), rng.random((N_ROWS, 9)) < 0.3
    frame = pd.DataFrame({"power": [f"{x} hp" if x > 20 else None for x in size]})
    frame["ticks"] = [";".join(np.array([*"abcdefghi"])[row]) for row in ticks]
    frame["dose"] = ["<9" if x < 9 else f"{'$€'[int(x) % 2]}{x}" for x in size[::-1]]
    y = pd.Series(size / 30 + ticks[:, 0] + 2 * (size.astype(int)[::-1] % 2))
    model = check(client, frame, y, n_estimators=9)
    assert {each.kind for each in model.schema.derived} >= {"number", "piece", "tokens"}


def test_free_text_gives_the_same_model(client):
    texts, y = reviews(N_ROWS)
    texts[:300], texts[-200:] = None, texts[400:600]  # A blank partition, and copies far apart.
    frame = pd.DataFrame({"review": pd.array(texts, "str"), "x": make_rows()[0][:, 5]})
    target, weight = pd.Series(y + 3 * frame.x), pd.Series(np.arange(N_ROWS) % 4)
    first = check(client, frame, target, {"sample_weight": weight}, n_estimators=3)
    assert first.schema.derived[0].constants["terms"]
    check(client, frame, target, n_estimators=2, init=first)


@pytest.mark.parametrize("loss", ["cox", "aft", "log_loss"])
def test_lifetimes_and_several_labels(client, loss):
    X, y = make_rows()
    first, metric = (
        (y > 0, "auc") if loss == "log_loss" else (np.ceil(y - y.min() + 1), "concordance")
    )
    y, weight = np.column_stack([first, X[:, 1] > 0]).astype(float), 1.0 + np.arange(N_ROWS) % 3
    settings = {"loss": loss, "n_folds": 2, "eval_metric": metric, **SMALL}
    check(client, X, y, {"sample_weight": weight}, **settings)


def test_lifetimes_as_column_names(client):
    X, y = make_rows()
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"]).assign(days=np.exp(y / 5), died=X[:, 5] > 0)
    arguments = {"y": ["days", "died"], "loss": "cox", **SMALL}
    model = gbdt.dask.train(client, deal(client, frame), **arguments)
    assert_same(model, gbdt.train(frame, **arguments))
