"""Exports that read a table's own columns, run in ONNX Runtime, DuckDB, PostgreSQL and SQLite."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import sqlglot
from numpy.testing import assert_allclose, assert_array_equal
from random_trees import CATEGORY_COLUMN, N_COLUMNS, N_LEVELS, random_rows, random_tree
from runtimes import (
    DIALECTS,
    check,
    check_reading,
    fetch,
    in_duckdb,
    in_sql,
    model_with,
    revealing,
    store,
)

import gbdt
from gbdt.losses.links import LINKS, class_count
from gbdt.schema.derived import Derived, builders
from gbdt.schema.schema import Schema
from gbdt.table.levels import object_array
from gbdt.trees import ALL_OUTPUTS, Tree, Trees

ROWS = pd.DataFrame(random_rows(np.random.default_rng(0), 200)).add_prefix("x")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def random_model(link="identity", n_outputs=1, sizes=(1, 2, 3, 4, 12), n_vectors=0, **settings):
    rng = np.random.default_rng(len(sizes))
    trees = [random_tree(rng, size, k) for size in sizes for k in range(n_outputs)]
    for nodes, levels, *_ in [random_tree(rng, 9) for _ in range(n_vectors)]:
        nodes["left"][nodes["column"] < 0] = range(9)
        trees.append(Tree(nodes, levels, ALL_OUTPUTS, rng.normal(size=(9, n_outputs))))
    schema = Schema(N_COLUMNS, None, {CATEGORY_COLUMN: object_array(range(N_LEVELS))})
    n_classes = class_count(link, n_outputs)
    settings = {"classes": n_classes and 10 * np.arange(n_classes)} | settings
    return model_with(schema, Trees.join(trees), link, n_outputs, **settings)


@pytest.mark.parametrize("link", LINKS)
def test_each_link(engine, link):
    for n_outputs in (1, 5) if link != "softmax" else (2, 5):
        model = random_model(link, n_outputs, sizes=(1, 2, 5))
        if model.threshold:
            model.threshold = 0.7
        check(engine, model, ROWS[:50], ROWS[:50].to_numpy())


@pytest.mark.parametrize(
    ("n_outputs", "sizes", "n_vectors"),
    [
        (1, (), 0),
        (1, (1,), 0),
        (1, (2, 3, 3, 4) * 20, 0),
        (1, (1, 2, 62, 63, 64, 700, *[3] * 200, *[30] * 110), 0),
        (3, (2, 70, 150), 0),
        (3, (), 2),
        (3, (1, 5), 40),
    ],
)
def test_trees_of_any_shape_with_values_at_thresholds(engine, n_outputs, sizes, n_vectors):
    model = random_model("identity", n_outputs, sizes, n_vectors)
    check(engine, model, ROWS, ROWS.to_numpy())


def test_no_rows_and_an_offset(engine):
    model, frame = (
        random_model("exp", needs_offset=True),
        ROWS.assign(offset=np.linspace(-2, 2, 200)),
    )
    check(engine, model, frame, ROWS.to_numpy(), offset=frame["offset"])
    assert not len(engine.run(model, frame[:0])["raw"])


def test_raw_predictions_far_in_the_tails(engine):
    offset = np.linspace(-900, 900, 200)
    model = random_model("logistic", needs_offset=True)
    check(engine, model, ROWS.assign(offset=offset), ROWS.to_numpy(), offset=offset)


def test_fitted_and_converted_models(engine):
    rng = np.random.default_rng(0)
    shops, sizes = rng.integers(300, size=3000), rng.normal(size=3000)
    frame = pd.DataFrame(
        {"shop": pd.Categorical(shops.astype(str)), "size": sizes, "open": sizes > 1}
    )
    frame["shop"] = frame["shop"].cat.rename_categories("s{}".format)
    y = rng.normal(size=300)[shops] + sizes + 3 * frame["open"]
    other = lightgbm.LGBMRegressor(n_estimators=9, n_jobs=1, verbose=-1).fit(frame, y)
    own = gbdt.GBDTClassifier(n_estimators=40, early_stopping=True, n_jobs=1)
    for model in gbdt.convert(other), own.fit(frame, np.where(y > 0, "it's", "no")).model_:
        check(engine, model, frame[:200])


def test_pair_columns(engine):
    values = [-np.inf, -7.0, -1.0, 0.0, 0.3, 2.0, 5.0, np.inf, np.nan]
    frame = pd.DataFrame({"a": np.repeat(values, 9), "b": values * 9, "c": list("pqr") * 27})
    pairs = [builders.ratio((0, 1)), builders.product((0, 1), [0.3, 1])]
    pairs += [builders.weighted_sum((0, 1), [0.7, -0.1], [2, 0.5], [1, 1])]
    pairs += [builders.within(pair, [-6, 0], [4.5, 3]) for pair in pairs]
    cells = np.array([[0.0, 1], [1, 0], [1, 2], [3, 2]])
    pairs += [builders.cross((0, 2), [[-1, 0.3, 4], []], cells)]
    pairs += [builders.cross((1,), [[]], np.array([[-7.0], [5]]))]
    check_reading(engine, frame, derived=pairs)


@pytest.mark.parametrize("zone", [None, "Asia/Kathmandu", "America/New_York", "Etc/GMT+3"])
def test_the_calendar_in_its_zone(engine, zone):
    days = ["1900-02-28", "1969-12-31", "2000-02-29", "2024-03-10", "2024-11-03", "2731-03-08"]
    clocks = ["05:59:59.5", "06:00:00", "06:59:59.999", "07:00:00", "23:59:59"]
    times = pd.DatetimeIndex(
        np.array([f"{d} {c}" for d in days for c in clocks] + [None], "M8[us]")
    )
    times = times.tz_localize("UTC").tz_convert(zone) if zone else times
    times = times[5:] if engine.name == "sqlite" and zone else times  # Its offset had seconds.
    times = times[times.microsecond % 500_000 == 0] if engine.name == "onnx" else times
    check_reading(engine, pd.DataFrame({"x": times}))


def test_durations_booleans_ids_and_ordered_levels(engine):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "wait": pd.to_timedelta(rng.integers(-(10**6), 10**6, 60) / 4, unit="s"),
            "paid": rng.random(60) < 0.5,
            "id": [None, "NA", *(f"u{k}" for k in range(58))],
            "grade": pd.Categorical(rng.choice(list("abcdefghijklmnopqrst"), 60), ordered=True),
        }
    )
    check_reading(engine, frame)


LEVELS = ["Oslo", 'O\'Brien \\ "x" {0} %s --', "école", "Straße", "Москва", "İzmir", "a\nb", "東京"]
LEVELS += ["none", "twin", "TWIN", "new york"]


@pytest.mark.parametrize("n_more", [0, 30, 1200])
def test_levels_match_loosely(engine, n_more):
    levels = LEVELS + [f"shop no. {k}" for k in range(n_more)]
    later = [*levels[:40], *(x.upper() for x in levels[-20:] + LEVELS), " oslo\t", "\u3000Oslo\xa0"]
    later += [None, "", "None", "NONE", "Twin", "unseen", "Écully", "Казань", "大阪", "Hauptstraße"]
    check_reading(engine, levels * 2, [*later, "new\xa0york", "izmir", "\uff2fslo"], x="category")


def test_what_only_full_folding_matches_is_refused_and_never_misread(engine):
    later = ["\uff2fslo", "e\u0301cole", "o\u017flo", "Lima", "Zürich", "Oslo"]
    model = check_reading(engine, ["Oslo", "école"] * 5)
    assert_array_equal(engine.refuses(model, pd.DataFrame({"x": later})), [1, 1, 1, 0, 0, 0])


@pytest.mark.parametrize(
    ("levels", "later"),
    [
        ([3, 10, 2**60 + 1], [3, 4, 2**60, 2**60 + 1]),
        ([0.1, 0.5, 7.0], [0.1, float(np.float32(0.1)), 0.5 + 1e-9, 0.5001, 7.0, 1e30, None]),
        ([True, False], [False, True]),
        ([3, 10], ["3", " 10.0", "n/a", None, "4"]),
        (list(pd.to_datetime(["2020-01-01", "2021-05-05"])), pd.to_datetime(["2021-05-05", None])),
    ],
)
def test_levels_that_are_not_text(engine, levels, later):
    check_reading(engine, levels * 3, later, x="category")


def test_onnx_runtime_loads_levels_without_a_warning(tmp_path, capfd):
    frame = pd.DataFrame({"x": LEVELS * 2})
    model = revealing(Schema.learn(frame, column_kinds={"x": "category"})[0], frame)
    model.to_onnx(tmp_path / "model.onnx", inputs="columns")
    onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert capfd.readouterr() == ("", "")


@in_sql
@pytest.mark.parametrize(
    ("form", "later", "unreadable"),
    [
        ("1234.5", ["29.85", " -1e3 ", ".5", "$7", "N/A", " ", None, "TRUE", "-inf"], ["1,5", "x"]),
        ("1,234.5", ["1,234.56", "-$12,345,678", "5%", "0.1"], ["1,23", "0,123", "(5)"]),
        ("1.234,5", ["1.234", "-1.234,56 €", "0,1"], ["1,2,3"]),
        ("1.234,5", [1.234, 5.0, None], []),
        (
            "iso",
            ["2024-02-29", "2024/3/1 7:05", "1999-12", "20240131", "-"],
            ["2023-02-29", "1/2/2020"],
        ),
        (
            "iso",
            ["2024-03-01T10:20:30.123456789Z", "0001-01-01 00:00:00-0330"],
            ["2024-03-01 25:00"],
        ),
        ("iso", pd.to_datetime(["2024-03-01 10:20:30.25", None]), []),
        ("month first", ["1/2/2020", "12/31/68 12:15 AM", "03-04-69 1:00:01 PM"], ["13/1/2020"]),
        ("day first, years from 1930", ["1.2.2020", "01/02/30", "2020-01-02"], ["5 May 2020"]),
        ("year first", ["24-03-01", "24/3/1"], ["24-13-01"]),
        ("%d%m%Y", ["01022024", "2024-02-01"], ["32012024"]),
        ("h:mm:ss", ["1:30", "25:00:01.5", None], ["1:75"]),
        ("m:ss", ["59:30.25", "1:00:00"], ["soon"]),
    ],
)
def test_numbers_and_times_kept_as_text(engine, form, later, unreadable):
    model = check_reading(engine, [str(later[0])] * 3, later, x=form)
    if unreadable:
        assert engine.refuses(model, pd.DataFrame({"x": unreadable})).all()


TEXTS = [
    *(
        "The dress… is ½ SIZE too big!",
        "Straße ﬁne \uff21\uff22\uff23 İ e\u0301 ΟΔΟΣ",
        "東京都に住む 😀😀",
        " ",
        "NA",
    ),
    *(
        "1,234.50 kg -3 lb",
        "a-1 (2)-3 .5 ..5 x.5 -.5",
        "1.2.345,678 12 345 1 2345",
        "\u22127 KG",
        None,
    ),
    *(
        "007",
        "1.50",
        "-0",
        "1e3",
        "1e-7",
        "-0.0",
        "1e22",
        "TRUE",
        "Infinity",
        "[a; 'B'|a ]",
        "it's {0}",
    ),
]


@in_duckdb
@pytest.mark.parametrize("point", [".", ",", ""])
def test_words_fields_and_tokens(engine, point):
    rng = np.random.default_rng(0)
    signs = [*"0123456789" * 2, *".,- ;a%)é", "000", " kg"]
    texts = TEXTS + ["".join(rng.choice(signs, 9)) for _ in range(60)]
    terms = (
        "the dress",
        "...",
        ". .",
        "strasse",
        "fine",
        "abc",
        "東京都",
        "京",
        "😀",
        "7",
        "1000",
        "'",
        "{",
    )
    terms = tuple(term for term in terms if term != "...")
    scores = {"terms": terms, "table": rng.integers(1, 999, (len(terms), 3), np.int16)}
    own = {"point": point, "has_amounts": False}
    pieces = object_array(
        ["", "kg", "a-", "#kg#lb", "#", "7", ";", "1e-07", "1.5", "0", "inf", "1e+22"]
    )
    constants = [("words", scores), ("text", scores)]
    constants += [("tokens", {"separators": ";|", "tokens": ("a", "b", "true")})]
    constants += [("number", own | {"place": place, "units": None}) for place in (0, 1, 3)]
    constants += [("number", own | {"place": None, "units": {"#kg": 1.0, "#lb": 0.45}})]
    constants += [("piece", own | {"part": x, "levels": pieces}) for x in (0, 1, "shape", "label")]
    derived = [Derived(kind, (0,), each) for kind, each in constants]
    check_reading(engine, texts, derived=derived, x="text")


@pytest.mark.parametrize("engine", ["onnx", "postgres", "sqlite"], indirect=True)
def test_other_engines_refuse_words_by_name(engine):
    with pytest.raises(ValueError, match=r"'x' is read by its words.*duckdb.*column_kinds"):
        check_reading(engine, TEXTS, derived=[builders.text_scores(0)], x="text")


@in_sql
@pytest.mark.parametrize("table", ["step_1", 'a "table"; --'])
def test_names_and_labels_stay_text(engine, table):
    names = ['a"b', "it's \\ {0}", "v_1", "select", "raw", "é" * 40, "t"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 7)), columns=names)
    model = revealing(Schema.learn(frame)[0], frame)
    classes = np.array(["'); DROP TABLE t; --\\\n", "'); drop table t; --\\\n"])
    model = model_with(model.schema, model.trees, "logistic", classes=classes)
    store(engine.connection, frame, table)
    path = ("public" if engine.name == "postgres" else "main") + "." + table
    found = fetch(engine.connection, model.to_sql(path, dialect=engine.name, keep=names[:2]))
    assert list(found)[:4] == [*names[:2], "prediction", "raw"]
    assert_array_equal(found["prediction"], model.predict(frame))
    assert_allclose(found.iloc[:, 4:], model.predict_proba(frame))
    with pytest.raises(ValueError, match="'raw' are one name"):
        model.to_sql(table, dialect=engine.name, keep=["raw"])


def test_bad_requests_are_refused(tmp_path):
    frame = pd.DataFrame({"raw": [1.0, 2], "RAW": [1.0, 2]})
    model = revealing(Schema.learn(frame)[0], frame)
    for call, message in [
        (lambda: model.to_sql("t"), "'RAW' and 'raw' are one name"),
        (lambda: model.to_sql("t", dialect="excel"), "dialect must be"),
        (lambda: model.to_sql("t", keep="id"), "keep a list"),
        (lambda: model.to_sql("", dialect="postgres"), "the name ''"),
        (lambda: model.to_sql("t", offset="years"), "without an offset"),
        (lambda: model.to_onnx(tmp_path / "m", inputs="columns"), "named 'raw'"),
        (lambda: model.to_onnx(tmp_path / "m", inputs="frame"), "inputs must be"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize("dialect", ["postgres", "sqlite"])
def test_a_query_too_wide_for_its_engine_is_refused(dialect):
    frame = pd.DataFrame(np.zeros((1, 2001))).add_prefix("x")
    with pytest.raises(ValueError, match=f"columns, and {dialect} allows"):
        revealing(Schema.learn(frame)[0], frame).to_sql("t", dialect=dialect)


@pytest.mark.parametrize(
    ("link", "names"),
    [
        ("sorted", "prediction_0 prediction_1 raw_0 raw_1"),
        ("softmax", "prediction raw_0 raw_1 probability_0 probability_10"),
    ],
)
def test_outputs_have_the_command_lines_names(databases, link, names):
    store(connection := databases("sqlite").connection, ROWS)
    query = random_model(link, 2).to_sql("t", dialect="sqlite")
    assert list(fetch(connection, query)) == names.split()


def test_postgres_does_not_compile_a_large_model(databases):
    store(connection := databases("postgres").connection, ROWS)
    connection.execute("UPDATE pg_class SET reltuples = 1e9, relpages = 1 WHERE relname = 't'")
    query = random_model(sizes=[30] * 40).to_sql("t", dialect="postgres")
    plan = connection.execute(f"EXPLAIN (FORMAT JSON) {query}").fetchone()[0][0]["Plan"]
    assert plan["Total Cost"] < float(connection.execute("SHOW jit_above_cost").fetchone()[0])


def test_sqlite_gives_null_for_text_among_numbers(databases):
    frame = pd.DataFrame({"x": [0.0, 1.0]})
    model = revealing(Schema.learn(frame)[0], frame)
    assert databases("sqlite").refuses(model, pd.DataFrame({"x": ["", "1"]})).all()


@pytest.mark.parametrize("n_classes", [0, 3])
def test_an_additive_model_reads_as_a_scorecard(engine, n_classes):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"Age": rng.integers(9, size=600), "home town": ["Lima", "Oslo", None] * 200}
    )
    y = frame["Age"] // 3 + (frame["home town"] == "Oslo") * (frame["Age"] // 3 + 1)
    settings = {"ensemble": "additive", "n_interactions": 1, "effort": 0.2, "n_jobs": 1}
    y, loss = (y % 3, "log_loss") if n_classes else (y, "squared_error")
    model = gbdt.train(frame, y, loss=loss, **settings)
    check(engine, model, frame[:60].assign(Age=[np.nan, np.inf, 2.5] * 20))
    check(engine, model, frame[:60])
    if engine.name in DIALECTS:
        query = model.to_sql("people", dialect=engine.name)
        assert query.count("CASE\n") == len(model.terms()) * model.n_outputs
        assert '\n        WHEN "Age" <= 2.5' in query
        assert """WHEN "home town" = 'Oslo' THEN""" in query


NAMES = [
    "x",
    "key",
    "totals",
    "output",
    "w0",
    "v_1",
    "V_2",
    "true",
    "rowid",
    "step_1",
    "t",
    "column1",
]


def random_table(rng, n_rows):
    """Columns of many types under awkward names, and a target that depends on each."""
    sizes, days = rng.normal(size=n_rows), rng.integers(-400, 400, n_rows)
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(days * 86_999, unit="s")
    columns = [
        sizes,
        np.exp(9 * rng.normal(size=n_rows)).astype(np.float32),
        rng.integers(-3, 3, n_rows) + 2**40,
        rng.random(n_rows) < 0.5,
        pd.array(rng.integers(5, size=n_rows), "Int64"),
        rng.choice(["a", "B", " c", "d ", "None", "1", "ß", "it's"], n_rows),
        pd.Categorical(rng.choice([1, 20, 300], n_rows)),
        pd.Categorical(rng.choice(["low", "high"], n_rows), ["low", "high"], ordered=True),
        times.tz_convert(rng.choice(["Australia/Lord_Howe", "Europe/Dublin"])),
        pd.to_timedelta(days * 1001, unit="ms"),
    ]
    frame = pd.DataFrame(dict(zip(rng.permutation(NAMES).tolist(), columns, strict=False)))
    y = sum(column.rank() for _, column in frame.items()) / n_rows + sizes / 9
    return frame.apply(
        lambda x: x if x.dtype in (bool, int) else x.mask(rng.random(n_rows) < 0.1)
    ), y


@pytest.mark.parametrize("seed", range(int(os.environ.get("GBDT_FUZZ_SEEDS", 3))))
def test_random_raw_tables(engine, seed):
    frame, y = random_table(np.random.default_rng(seed), 400)
    settings = [
        {"n_estimators": 40, "loss": "gamma"},
        {"n_estimators": 4, "loss": "quantile", "quantile": [0.1, 0.9]},
        {"n_estimators": 9, "ensemble": "forest", "loss": "log_loss"},
    ][seed % 3]
    y = y.round() if seed % 3 == 2 else y
    model = gbdt.train(frame, y, min_samples_leaf=5, n_jobs=1, **settings)
    later = frame[:120].copy()
    later.iloc[:7, 5] = ["A ", "b", "C", "", "none", "SS", "unseen"]
    later.iloc[:3, 0] = [np.inf, -np.inf, -0.0]
    check(engine, model, later)


def test_onnx_in_node(tmp_path):
    """NODE_PATH must lead to the package onnxruntime-web."""
    probe = ["node", "-e", "require.resolve('onnxruntime-web')"]
    if not shutil.which("node") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("Node and onnxruntime-web are not installed.")
    times = pd.date_range("2024-03-09", periods=13, freq="7h", tz="America/New_York")
    frame = pd.DataFrame({"city": [*LEVELS, None], "when": times, "size": [None, *range(12)]})
    model = revealing(Schema.learn(frame, column_kinds={"city": "category"})[0], frame)
    model = model_with(model.schema, model.trees, "logistic", classes=np.array(["no", "yes"]))
    model.threshold, frame.loc[0, "city"] = 0.7, " OSLO"
    model.to_onnx(tmp_path / "model.onnx", inputs="columns")
    columns = frame.assign(when=[x.timestamp() for x in times]).astype(object)
    (tmp_path / "rows").write_text(json.dumps(columns.where(frame.notna(), None).to_dict("list")))
    command = ["node", Path(__file__).with_name("score.cjs"), "./model.onnx", "rows"]
    labels, shares = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert labels == model.predict(frame).tolist()
    assert_allclose(shares, model.predict_proba(frame).ravel(), rtol=1e-11)


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "redshift", "databricks", "trino"])
def test_warehouse_dialects_parse_and_keep_text(dialect):
    times = pd.date_range("2020-01-01", periods=12, freq="31h")
    frame = pd.DataFrame({"it's `x`": LEVELS, "when": times, "size": range(12)})
    query = revealing(Schema.learn(frame)[0], frame).to_sql("shop.orders", dialect=dialect)
    parsed = sqlglot.parse_one(query, dialect)
    assert LEVELS[1] in {each.this for each in parsed.find_all(sqlglot.exp.Literal)}
    assert set(frame) <= {each.name for each in parsed.find_all(sqlglot.exp.Column)}
