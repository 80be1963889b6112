"""Tables that are read from disk a piece at a time, against the same rows in memory."""

import gc
import tempfile
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import gbdt
from gbdt.schema import streaming
from gbdt.table import sources, stored
from gbdt.table.table import StreamedTable, as_matrix

N_ROWS = 3000
QUICK = {"n_estimators": 4, "split_search": "histogram", "random_state": 0}
OPENERS = {
    "path": str,
    "dataset": ds.dataset,
    "lazy frame": lambda folder: pl.scan_parquet(folder / "*.parquet"),
}


@pytest.fixture(autouse=True)
def _small_tables_stream(monkeypatch):
    monkeypatch.setattr(stored, "MOST_HELD_VALUES", 100)
    monkeypatch.setattr(sources, "BATCH_VALUES", 1)
    monkeypatch.setattr(sources, "FEWEST_BATCH_ROWS", 700)


def make_frame(n_rows=N_ROWS):
    rng = np.random.default_rng(0)
    late, town = np.arange(n_rows) >= 0.7 * n_rows, rng.integers(40, size=n_rows)
    hours = rng.integers(9000, size=n_rows)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n_rows).astype(np.float32),
            "late": np.where(late, rng.normal(size=n_rows), np.nan),
            "rare": rng.normal(size=n_rows) * (rng.random(n_rows) < 0.05),
            "wide": rng.integers(9, size=n_rows) + late * 2**40,  # Float32 holds the first rows.
            "town": [f"town {code}" for code in town + 5 * late],
            "size": pd.Categorical(rng.choice(list("SML"), n_rows), list("SML"), ordered=True),
            "price": [f"{price:.2f}" for price in rng.random(n_rows)],
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, "h"),
            "user": [f"user {k}" for k in range(n_rows)],
            "nothing": np.nan,
        }
    )
    effects = frame.x + frame.late.fillna(1) + 5 * frame.rare + frame.wide % 2 + np.sin(town)
    return frame.assign(label=effects + (hours % 24 > 11) + rng.normal(size=n_rows))


def write(frame, folder, bounds=(0, 1, 1, 1900)):
    folder.mkdir(exist_ok=True)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    for k, (start, end) in enumerate(zip(bounds, [*bounds[1:], len(frame)], strict=True)):
        pq.write_table(table[start:end], folder / f"{k}.parquet", row_group_size=450)
    return folder


def assert_same(ours, expected):
    assert ours.schema.to_json() == expected.schema.to_json()
    assert_array_equal(ours.trees.nodes, expected.trees.nodes)
    assert_array_equal(ours.trees.levels, expected.trees.levels)
    assert (ours.history, ours.parameters) == (expected.history, expected.parameters)


def check(frame, folder, **arguments):
    model = gbdt.train(write(frame, folder), "label", **arguments)
    assert_same(model, gbdt.train(frame, "label", **arguments))
    return model


@pytest.mark.parametrize(("most_held", "batch_values"), [(100, 1), (100, 10_000), (10**6, 1)])
@pytest.mark.parametrize("opener", OPENERS)
def test_each_source_gives_the_model_and_predictions_of_its_rows(
    opener, most_held, batch_values, tmp_path, monkeypatch
):
    monkeypatch.setattr(stored, "MOST_HELD_VALUES", most_held)
    monkeypatch.setattr(sources, "BATCH_VALUES", batch_values)
    frame = make_frame()
    if opener == "lazy frame":  # polars 1.20 cannot join the categories of several files.
        frame = frame.astype({"size": str})
    source = OPENERS[opener](write(frame, tmp_path))
    rows = source.collect() if opener == "lazy frame" else frame
    model = gbdt.train(source, "label", **QUICK)
    assert_same(model, gbdt.train(rows, "label", **QUICK))
    for method in (model.predict, model.apply, model.encode, model.shap_values):
        assert_array_equal(method(source), method(rows))
    assert_array_equal(list(model.staged_predict(source)), list(model.staged_predict(rows)))


@pytest.mark.parametrize(
    "changes",
    [
        {"n_estimators": "auto", "learning_rate": 0.5},
        {"split_search": "exact", "subsample": 0.5},
        {"early_stopping": True, "time_column": "when"},
        {"ensemble": "forest"},
        {"gradient_precision": "low", "sampling": "gradient", "subsample": 0.3},
        {"column_kinds": {"town": "ignore", "wide": "category"}, "monotonic_cst": {"when": 1}},
    ],
    ids=str,
)
def test_settings(changes, tmp_path):
    check(make_frame(), tmp_path, **QUICK | changes)


def test_the_default_search_is_refined_and_finds_a_sharp_rule(tmp_path):
    frame = make_frame(40_000)[["x", "rare", "town", "wide"]]
    frame["label"] = (frame.x > 0.123) + 0.1 * frame.rare
    model = gbdt.train(write(frame, tmp_path, (0,)), "label", n_estimators=3)
    assert model.parameters["split_search"] == "refined"
    assert_same(model, gbdt.train(frame, "label", n_estimators=3, split_search="refined"))
    threshold = model.trees.nodes["threshold"][0]
    assert_array_equal(frame.x > threshold, frame.x > 0.123)


@pytest.mark.parametrize("settings", [{}, {"refit": True}, {"subsample": 0.3}], ids=str)
def test_pair_columns_are_computed_as_they_are_read(settings, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(N_ROWS, 5)), columns=list("abcde"))
    frame["shop"] = rng.integers(60, size=N_ROWS)
    label = frame.a * frame.b + frame.c + frame.d - frame.e + rng.normal(size=60)[frame.shop]
    settings = QUICK | settings | {"n_estimators": 20, "early_stopping": True, "n_folds": 2}
    model = check(frame.assign(label=label), tmp_path, **settings)
    assert {pair.kind for pair in model.schema.pairs.values()} >= {"product", "sum"}


def test_weights_offsets_and_queries(tmp_path):
    frame, rng = make_frame(), np.random.default_rng(1)
    frame = frame.assign(w=rng.integers(3, size=N_ROWS), o=rng.normal(size=N_ROWS))
    model = check(frame, tmp_path, sample_weight="w", offset="o", **QUICK)
    assert_array_equal(model.predict(tmp_path, offset="o"), model.predict(frame, offset="o"))
    frame = frame.assign(label=frame.label > 2, query=rng.integers(99, size=N_ROWS))
    ranking = QUICK | {"loss": "lambdarank", "group": "query", "sample_weight": "w"}
    check(frame, tmp_path, init=check(frame, tmp_path, **ranking), **ranking)


def test_a_continued_fit_that_is_refitted_with_its_eval_set(tmp_path):
    frame = make_frame()
    first = gbdt.train(frame[:1000], "label", **QUICK)
    eval_set = (write(frame[-500:], tmp_path / "later", (0,)), "label")
    check(frame[:-500], tmp_path / "rows", init=first, eval_set=eval_set, refit=True, **QUICK)


def test_free_text_and_labels_kept_as_text(tmp_path):
    words = np.random.default_rng(1).integers(60, size=(N_ROWS, 9))
    frame = make_frame().assign(
        note=[" ".join(f"word{k}" for k in row) for row in words],
        label=np.where((words < 4).any(axis=1), "yes", "no"),
    )
    model = check(frame, tmp_path, loss="log_loss", **QUICK)
    assert np.mean(model.predict(tmp_path) == frame.label) > 0.9
    assert_array_equal(model.predict_proba(tmp_path), model.predict_proba(frame))


def test_estimators_take_a_path(tmp_path):
    frame = make_frame()
    frame["label"] = frame.label > 3
    classifier = gbdt.GBDTClassifier(class_weight="balanced", **QUICK)
    score = classifier.fit(write(frame, tmp_path), "label").score(tmp_path, "label")
    assert score == classifier.fit(frame, "label").score(frame, "label")


def test_a_tall_table_is_held_one_column_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "FEWEST_BATCH_ROWS", 30_000)
    X = np.random.default_rng(0).normal(size=(110_000, 6)).round(3)
    X[:, 1] = X[:, 1] > 1.5  # Is sorted, where the others take their bins from a sample.
    frame = pd.DataFrame(X).add_prefix("x").assign(label=X[:, 0] * X[:, 1] + X[:, -1])
    frame.to_parquet(path := tmp_path / "rows.parquet")
    given_out = []

    def watched_table(n_rows, n_columns, column, batches):
        def watched_column(position):
            assert sum(reference() is not None for reference in given_out) <= 1
            given_out.append(weakref.ref(values := column(position)))
            return values

        return StreamedTable(n_rows, n_columns, watched_column, batches)

    monkeypatch.setattr(streaming, "StreamedTable", watched_table)
    arguments = QUICK | {"max_bins": 32, "early_stopping": True}
    assert_same(gbdt.train(path, "label", **arguments), gbdt.train(frame, "label", **arguments))
    assert len(given_out) >= 6


def test_noted_rows_are_taken_without_reading_a_column_again():
    X, read = np.arange(60.0).reshape(3, 20), []
    table = StreamedTable(20, 3, lambda j: read.append(j) or X[j], None).noting(np.array([2, 7]))
    assert_array_equal(table.take(np.array([2, 8])).column(1), X[1, [2, 8]])
    assert_array_equal(as_matrix(table.take(np.array([2, 7]))), X[:, [2, 7]].T)
    assert read == [1, 0, 2]


def test_a_query_runs_once_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    x = np.arange(N_ROWS) % 2 * 1.0
    query = pl.LazyFrame({"x": x, "label": x}).sort(pl.int_range(pl.len()).shuffle())
    model = gbdt.train(query, "label", **QUICK | {"learning_rate": 1.0})
    assert model.predict({"x": [0.0, 1.0]}) == pytest.approx([0, 1], abs=1e-6)
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_folder_names_are_columns_and_a_pandas_index_is_not(tmp_path):
    frame = make_frame()[["x", "town", "label"]].sample(frac=1, random_state=0)
    frame.to_parquet(tmp_path, partition_cols=["town"])
    model = gbdt.train(tmp_path, "label", **QUICK)
    assert model.schema.names == ("x", "town")
    assert_same(model, gbdt.train(pd.read_parquet(tmp_path), "label", **QUICK))


@pytest.mark.parametrize("opener", [str, ds.dataset])
def test_the_first_file_does_not_narrow_the_others(opener, tmp_path):
    x = np.random.default_rng(0).random(200)
    pq.write_table(pa.table({"x": x.astype("f4"), "z": [None] * 200}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"z": x, "x": x}), tmp_path / "1.parquet")
    model = gbdt.train(opener(tmp_path), np.tile(x, 2), **QUICK)
    assert_array_equal(model.encode(opener(tmp_path))[200:], np.column_stack([x, x]))


def test_a_filtered_dataset_gives_its_rows_alone(tmp_path):
    frame = make_frame()
    source = ds.dataset(write(frame, tmp_path)).filter(ds.field("x") > 0)
    assert_same(
        gbdt.train(source, "label", **QUICK), gbdt.train(frame[frame.x > 0], "label", **QUICK)
    )


def test_unseen_levels_get_one_warning(tmp_path):
    frame = make_frame()
    model = gbdt.train(frame, "label", **QUICK)
    with pytest.warns(UserWarning, match="'town'.*unseen") as warnings:
        model.predict(write(frame.assign(town="elsewhere"), tmp_path))
    assert len(warnings) == 1


def test_reading_and_binning_show_progress(tmp_path, capsys):
    gbdt.train(write(make_frame(), tmp_path), "label", verbose=True, **QUICK)
    shown = capsys.readouterr().err
    assert "reading: 100%" in shown
    assert "binning: 100%" in shown


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


def garble(path):
    content = path.read_bytes()
    path.write_bytes(content[:4] + bytes(2000) + content[2004:])


def rewrite(change):
    return lambda path: change(pd.read_parquet(path)).to_parquet(path)


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut_short, "cut short or damaged"),
        (garble, "cut short or damaged"),
        (rewrite(lambda rows: rows.drop(columns="late")), "late"),
        (rewrite(lambda rows: rows.assign(late="soon")), "late"),
    ],
)
def test_a_bad_file_is_refused(opener, damage, message, tmp_path):
    frame = make_frame()
    model = gbdt.train(frame, "label", **QUICK)
    damage(write(frame, tmp_path) / "3.parquet")
    with pytest.raises(ValueError, match=message):
        gbdt.train(OPENERS[opener](tmp_path), "label", **QUICK)
    with pytest.raises(ValueError, match=message):
        model.predict(OPENERS[opener](tmp_path))


def test_paths_without_parquet_are_refused(tmp_path):
    with pytest.raises(ValueError, match="no files"):
        gbdt.train(tmp_path, "label")
    with pytest.raises(FileNotFoundError, match=r"rows\.csv"):
        gbdt.train(tmp_path / "rows.csv", "label")
    make_frame().to_csv(tmp_path / "rows.data")
    with pytest.raises(ValueError, match="must lead to Parquet"):
        gbdt.train(tmp_path / "rows.data", "label")


@pytest.mark.parametrize("n_rows", [N_ROWS - 1, N_ROWS + 1])
def test_a_file_that_changes_is_refused(n_rows, tmp_path):
    make_frame().to_csv(path := tmp_path / "rows.csv")
    source = sources.open_table(ds.dataset(path, format="csv"))
    make_frame(n_rows).to_csv(path)
    for read in (lambda: source.read(1), lambda: list(source.batches())):
        with pytest.raises(ValueError, match="changed while it was being read"):
            read()
