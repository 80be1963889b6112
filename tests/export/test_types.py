"""Exports on columns whose type a loader has changed, and on numbers with words among them."""

from contextlib import suppress

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from runtimes import (
    check,
    check_reading,
    fetch,
    in_duckdb,
    in_sql,
    revealing,
    with_booleans,
)

import gbdt
from gbdt.schema.derived.offers import offer_fields
from gbdt.schema.schema import Schema
from gbdt.table.levels import object_array

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@in_sql
def test_labels_that_a_loader_took_for_numbers(engine):
    model = check_reading(engine, ["007", "1.50", "x", "1", "01"], [7.0, 1.5, 2.0], x="category")
    assert_array_equal(engine.refuses(model, pd.DataFrame({"x": [1, 7]})), [1, 0])


def is_never_scored(engine, model, values):
    try:
        return engine.refuses(model, pd.DataFrame({"x": values})).all()
    except (duckdb.Error, psycopg.Error):
        return True


@with_booleans
@pytest.mark.parametrize(
    ("levels", "meant"),
    [
        (["Yes", "No", "No phone"], ["Yes", "No"]),
        (["y", "n"], ["y", "n"]),
        (["T", "F"], ["T", "F"]),
        (["TRUE", "FALSE", "maybe"], ["TRUE", "FALSE"]),
        (["yes", "no", "1", "0"], ["yes", "no"]),
        ([1, 0, "maybe"], [1, 0]),
        (["Y"], ["Y", None]),
        (["yes", "Yes", "no"], [None, "no"]),
        (["F", "M"], [None, None]),
        (["1", "0", "x"], [None, None]),
    ],
)
def test_levels_that_a_loader_took_for_booleans(engine, levels, meant):
    model = check_reading(engine, levels * 3, [*map(str, levels[-1:]), "true"], x="category")
    found = engine.run(model, pd.DataFrame({"x": pd.array([True, False, None])}))["raw"]
    expected = model.predict_raw(pd.DataFrame({"x": [*meant, None]}))
    expected[:2][pd.isna(meant)] = np.nan
    assert_allclose(found.astype(float), expected)


@in_duckdb
def test_a_file_that_pandas_and_duckdb_read_differently(engine, tmp_path):
    rows = ["Yes,t,007,2024-03-01,10:30:00,1.5", "No,f,12,2023-01-31,07:00:01,", ",t,x,,, "]
    (path := tmp_path / "rows.csv").write_text("\n".join(["a,b,c,d,e,f", *rows * 9]))
    frame = pd.read_csv(path)
    model = revealing(Schema.learn(frame)[0], frame)
    engine.connection.read_csv(path).create_view("loaded")
    found = fetch(engine.connection, model.to_sql("loaded"))
    assert_allclose(found["raw"], model.predict_raw(frame))


DAYS = pd.to_datetime(["2024-01-31", "2024-02-01"])
TYPED = {
    "number": [20240131, 5],
    "boolean": [True, False],
    "datetime": DAYS,
    "duration": pd.to_timedelta([5, 4000], unit="s"),
}


@in_sql
@pytest.mark.parametrize(
    ("training", "kind"),
    [
        *((list(values), None) for values in TYPED.values()),
        *((list(values), "category") for values in TYPED.values()),
        (["Oslo", "Lima"], "category"),
        (["2024-01-31", "2024-02-01"], "category"),
        (["2024-01-31", "2024-02-01"], None),
        (["1:30:00", "0:00:05"], None),
        (["1,234.5", "7"], None),
        (["101", "205", "330", "closed"], None),
    ],
)
def test_a_type_that_predict_refuses_gets_no_score(engine, training, kind):
    model = check_reading(engine, training * 9, **{"x": kind} if kind else {})
    others = dict(TYPED)
    if engine.name == "sqlite":  # Its times are text or numbers.
        is_time = isinstance(training[0], pd.Timestamp | pd.Timedelta) or ":" in str(training[0])
        others = {} if is_time else {"number": TYPED["number"]}
    for name, values in others.items():
        try:
            model.predict(pd.DataFrame({"x": values}))
        except ValueError:
            assert is_never_scored(engine, model, values), name
        else:
            with suppress(psycopg.errors.CannotCoerce):  # It casts no boolean to a float.
                check(engine, model, pd.DataFrame({"x": values}))


def test_postgres_reads_domains_enums_and_other_types_of_text(databases):
    key = "0f" * 4 + "-0f0f" * 3 + "-" + "0f" * 6
    frame = pd.DataFrame({"a": ["up"], "b": ["up"], "c": [key], "d": ["Yes"], "e": DAYS[:1]})
    model = revealing(Schema.learn(frame, column_kinds=dict.fromkeys("abcd", "category"))[0], frame)
    connection = databases("postgres").connection
    connection.execute(
        "CREATE TYPE way AS ENUM ('up'); CREATE DOMAIN answer AS BOOL; CREATE DOMAIN day AS DATE;"
        "CREATE TABLE typed (a way, b CHAR(5), c UUID, d answer, e day);"
        f"INSERT INTO typed VALUES ('up', 'up', '{key}', TRUE, '2024-01-31')"
    )
    found = fetch(connection, model.to_sql("typed", dialect="postgres"))
    assert_allclose(found["raw"], model.predict_raw(frame))


@in_sql
def test_a_currency_that_the_fit_did_not_see_is_not_read(engine):
    model = check_reading(engine, ["€5", "7.25 €"] * 9, ["€6", "5", "7.25€"])
    assert is_never_scored(engine, model, ["$5", "-$5", "5£", "5%"])


def survey_schema(answers):
    """With every field that a fit might choose."""
    schema, texts = Schema.learn(pd.DataFrame({"x": answers * 40}))[0], answers * 2
    amounts = list(map(schema.column(0).encode_value, texts))
    fields = offer_fields(0, texts, amounts)
    for k, each in enumerate(fields):
        if each.kind == "piece":
            levels = set(each.reader.levels(texts, amounts)) - {None}
            fields[k] = each.having(levels=object_array(sorted(levels)))
    return schema.with_derived(fields)


@pytest.mark.parametrize(
    "answers",
    [
        ["9", "10", "11", "12", "other"],
        ["<1", "1", "2", "3", "4", "5+", "do not watch"],
        ["1", "2", "3", "4", "5 to 9", "10 or more"],
        ["0.5", "1.5", "2.25", "Refused"],
    ],
)
def test_survey_answers_with_words_among_numbers(engine, answers):
    later = [*answers, answers[-1].upper() if answers[-1].isalpha() else "", "unseen", "n/a", None]
    frame = pd.DataFrame({"x": [*later, "7", "2.0", "-0.5", "0", "inf"]})
    check(engine, model := revealing(survey_schema(answers), frame), frame)
    assert engine.refuses(model, pd.DataFrame({"x": ["<2", "6+", "$1", "0.000015"]})).all()


@pytest.mark.parametrize("answers", [["0.5", "1.5", "2.25", "<0.1"], ["$1", "$2", "$3", "free"]])
def test_amounts_in_forms_that_the_model_keeps_no_list_of_are_refused(answers):
    model = revealing(survey_schema(answers), pd.DataFrame({"x": answers}))
    with pytest.raises(ValueError, match="'x' has amounts among words"):
        model.to_sql("t")


@pytest.mark.parametrize("seed", range(3))
def test_a_fitted_survey(engine, seed):
    answers = ["<1", "1", "2", "3", "4", "5+", "do not watch"]
    frame = pd.DataFrame({"x": answers * 40})
    y = [[1, 1, 2, 3, 4, 5, 0], [0, 1, 2, 3, 4, 9, 5], [1, 1, 1, 1, 1, 2, 1]][seed] * 40
    check(engine, gbdt.train(frame, np.array(y, float), effort=0.2, n_jobs=1), frame[:7])


def test_codes_with_words_among_them(engine):
    training = ["101", "205", "330", "closed"] * 30
    check_reading(engine, training, [*training[:4], "205.0", "999", "other", " ", None])
