"""Numbers, dates and labels as people write them."""

import io
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import reduce
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gbdt.schema.schema import Schema
from gbdt.table.table import as_matrix

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan
rng = np.random.default_rng(0)
# More values than are parsed at a time.
AMOUNTS = (rng.choice([-1, 1], 2500) * 10 ** rng.uniform(-1, 7, 2500)).round(2)
TIMES = pd.Timestamp("1999-06-01") + pd.to_timedelta(rng.integers(10**7, size=2500), "min")
SWAPPED = str.maketrans(",.", ".,")


def read(values, kind=None):
    """The schema and the encoded rows, which a saved schema must give too, in bulk and singly."""
    schema, table = Schema.learn({"c": values}, column_kinds=kind and {"c": kind})
    saved = Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False)))
    rows = as_matrix(table)
    for copy in saved, pickle.loads(pickle.dumps(schema)):
        assert_array_equal(as_matrix(copy.encode({"c": values})), rows)
    for value, row in zip(list(values)[:50], rows, strict=False):
        assert_array_equal(as_matrix(saved.encode({"c": value}))[0], row)
    return schema, rows


def later(schema, values):
    return as_matrix(schema.encode({"c": values}))[:, 0]


@pytest.mark.parametrize(
    "write",
    [
        str,
        " {:+.2f} ".format,
        "{:.10e}".format,
        "{:,.2f}".format,
        "${:,.2f}".format,
        "{:.2f}%".format,
        "{:.2f} USD".format,
        lambda x: f"{x:.2f}".replace(".", ","),
        lambda x: f"{x:,.2f} €".translate(SWAPPED),
        lambda x: f"{x:_.2f}".replace("_", "\u202f").replace(".", ",").replace("-", "\u2212"),
        lambda x: f"CHF {x:_.2f}".replace("_", "'"),
        lambda x: f"(£{-x:,.2f})" if x < 0 else f"£{x:,.2f}",
        lambda x: "".join(chr(ord(letter) + 0xFEE0) for letter in str(x)),  # Full-width forms.
        lambda x: f"{-x:.2f}-" if x < 0 else x,
    ],
)
def test_amounts_are_numbers_in_any_spelling(write):
    markers = ["", " ", "?", "n/a", "#N/A", "NULL", "-", None]
    schema, rows = read([*markers, *map(write, AMOUNTS.tolist())])
    assert schema.kinds == ("number",)
    assert_array_equal(rows, np.r_[[NAN] * len(markers), AMOUNTS][:, None])
    assert later(schema, ["29.85", 3]).tolist() == [29.85, 3]
    with pytest.raises(ValueError, match=r"column 'c'.*'many' cannot be read"):
        later(schema, ["1", "many"])


@pytest.mark.parametrize("kind", [None, "number", "1,234.5"])
@pytest.mark.parametrize("other", ["€5", "5 €", "$5 CAD", "5%"])
def test_a_currency_that_the_fit_lacked_is_unreadable(kind, other):
    schema, _ = read([*map("${:,.2f}".format, AMOUNTS.tolist()), "kr. 3"], kind)
    schema = Schema.from_json(schema.to_json())
    assert later(schema, ["5 $", "\uff045", "5", "5 kr"]).tolist() == [5] * 4
    for given in other, ["$1", other]:
        with pytest.raises(ValueError, match=r"column 'c'.* in \$ or kr, but the text"):
            later(schema, given)


def test_among_stray_words_another_currency_is_missing():
    with pytest.warns(UserWarning, match="refused"):
        schema, _ = read([*map("${:.2f}".format, AMOUNTS.tolist()), "refused"])
    assert_array_equal(later(schema, ["$5", "€5"]), [5, NAN])
    assert_array_equal(later(schema, "€5"), [NAN])


@pytest.mark.parametrize(
    "labels",
    [
        ["1.2.10", "1.3.11", "2.1.12"],
        ["10.0.0.1", "10.0.0.2"],
        ["1", "2-3", "4+"],
        ["1-5", "6-10", "11-20"],
        ["2019-20", "2020-21"],
        ["jan", "may", "mon"],
        ["none", "unknown"],
        ["(1", "2)", "--3"],
        ["007", "07", "7"],
        ["12345678901234567890", "12345678901234567891"],
        ["North East Coast Region", "South West Coast Region"],
    ],
)
def test_labels_stay_categories(labels):
    schema, _ = read(labels * 40)
    assert schema.levels[0].tolist() == sorted(labels)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %H:%M",
        "%m/%d/%Y",
        "%m/%d/%y %I:%M %p",
        "%d/%m/%Y %H:%M:%S",
        " %d.%m.%Y, %H:%M ",
        "%d-%b-%y",
        "%d %B %Y",
        "%B %d, %Y at %I:%M%p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y年%m月%d日",
        "%Y-%m",
        "%b %Y",
    ],
)
def test_dates_as_text_equal_parsed_dates(form):
    texts = [time.strftime(form) for time in TIMES]
    schema, rows = read(["n/a", *texts])
    expected_schema, expected = read([None, *(datetime.strptime(text, form) for text in texts)])
    assert schema.kinds == ("datetime",)
    assert schema.derived[0].names == expected_schema.derived[0].names
    assert_array_equal(rows, expected)
    assert later(schema, ["1970-01-02T00:00:01Z"]).tolist() == [86401]


def test_durations_and_times_of_day_as_text():
    spans = pd.Series(pd.to_timedelta([-1.5, 0.25, 90061], "s"))
    for texts in spans.astype(str), [str(span.to_pytimedelta()) for span in spans]:
        assert read(texts)[1][:, 0].tolist() == [-1.5, 0.25, 90061]
    schema, rows = read(["12:05 AM", "9:30", "1:00:01 pm"])
    assert (schema.kinds, rows[:, 0].tolist()) == (("duration",), [300, 34200, 46801])


@pytest.mark.parametrize(
    ("text", "guess", "kind", "meant"),
    [
        ("1,234", 1234, "1.234,5", 1.234),
        ("1.234", 1.234, "1.234,5", 1234),
        ("01/02/1970", 86400, "day first", 31 * 86400),
        ("01/02/1970", 86400, "%d/%m/%Y", 31 * 86400),
        ("01.02.1970", 31 * 86400, "month first", 86400),
    ],
)
def test_an_ambiguous_column_warns_until_it_is_declared(text, guess, kind, meant):
    with pytest.warns(UserWarning, match=rf"'c' is ambiguous, as in '{text}'.*column_kinds"):
        assert read([text])[1][0, 0] == guess
    assert read([text], kind)[1][0, 0] == meant


def test_the_reading_is_decided_once():
    assert later(read(["13/01/1970"])[0], ["01/02/1970"]).tolist() == [31 * 86400]
    assert later(read(["1,5"])[0], ["1,234", "1.234"]).tolist() == [1.234, 1234]
    for values, text in [([1.5], "1,234"), ([0.5], "5%"), ([datetime(2020, 1, 1)], "01/02/2020")]:
        with pytest.raises(ValueError, match="cannot be read"):
            later(read(values)[0], [text])


def test_a_few_words_among_numbers_or_dates_are_missing_there():
    with pytest.warns(UserWarning, match="2 of its distinct values are not, such as '<5'"):
        _, rows = read(["refused", "<5", "?", *map(str, AMOUNTS)])
    assert_array_equal(rows[:4], [[NAN], [NAN], [NAN], [AMOUNTS[0]]])
    with pytest.warns(UserWarning, match="'0000-00-00'"):
        assert np.isnan(read(["0000-00-00", *TIMES.astype(str)])[1][0]).all()
    with pytest.warns(UserWarning, match="mixes formats"):
        read([*TIMES[:999].strftime("%d/%m/%Y"), *TIMES[999:].strftime("%m/%d/%Y")])


def test_digits_that_may_be_codes_are_read_both_ways():
    schema, rows = read(["02134", "90210", "10001", "?"] * 2)
    assert_array_equal(rows[:4], [[2134, 0], [90210, 2], [10001, 1], [NAN, NAN]])
    assert_array_equal(as_matrix(schema.encode({"c": [2134, 5]})), [[2134, 0], [5, NAN]])
    assert np.isnan(later(schema, ["K1A 0B1"])).all()
    assert read(["7", "35", "?", "120"] * 2)[0].derived == ()  # Only the marker made these text.


@pytest.mark.parametrize("zone", [None, "America/New_York", "Australia/Lord_Howe", "+05:30"])
def test_the_calendar_is_that_of_the_columns_own_zone(zone):
    around_changes = pd.date_range("2023-10-01", "2023-11-06", freq="29min")
    times = pd.Series(TIMES.append([around_changes, pd.DatetimeIndex(["1903-12-31 23:59:59.5"])]))
    times = times.dt.tz_localize("UTC").dt.tz_convert(zone)[::-1]
    schema, rows = read(times)
    parts = ["hour", "day_of_week", "day", "month", "day_of_year"]
    assert_array_equal(rows[:, 1:].T, [getattr(times.dt, part) for part in parts])
    frame = times.to_frame("c")
    for X in frame.astype(object), pa.table(frame):
        assert Schema.learn(X)[0].to_json() == schema.to_json()
    in_utc = pd.to_datetime(times, utc=True)
    assert_array_equal(as_matrix(schema.encode({"c": in_utc})), rows)


def test_zones_of_polars_and_of_text():
    times = [datetime(2024, 1, 1, hour, tzinfo=ZoneInfo("Asia/Tokyo")) for hour in (3, 20)]
    for values in pl.Series(times), list(map(str, times)):
        assert read(values)[1][:, 1:].tolist() == [[3], [20]]  # Only the hour varies.


def test_column_kinds_override_what_is_inferred():
    assert read(["1.5", "2"], "category")[0].kinds == ("category",)
    assert read(["a", "b"], "text")[0].kinds == ("text",)
    assert read(pd.Categorical(["3", "20", "100"]), "number")[1].tolist() == [[3], [20], [100]]
    assert read([19700102, None], "%Y%m%d")[1][0, 0] == 86400
    assert read(TIMES, "number")[0].derived == ()
    schema, _ = Schema.learn({"a": [1], "c": [[1, 2]]}, column_kinds={"c": "ignore"})
    for X in {"a": 2}, {"a": [2]}, {"a": [2], "c": [object()]}:
        assert_array_equal(as_matrix(schema.encode(X)), [[2, NAN]])


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ({"c": "date"}, r"column_kinds\['c'\] must be one of"),
        ({"c": float}, "must be one of"),
        ({"c": "%Q"}, "not a format"),
        ({"d": "text"}, "unknown column 'd'"),
        ({"c": "number"}, "'c'.*'low' cannot be read"),
        ({"n": "datetime"}, "'n'.*holds number values.*%Y%m%d"),
        ({"c": "text", 0: "ignore"}, "declared both"),
    ],
)
def test_bad_column_kinds(kinds, message):
    with pytest.raises(ValueError, match=message):
        Schema.learn({"c": ["1", "low"], "n": [1, 2]}, column_kinds=kinds)


def test_free_text_and_ids_are_told_from_labels():
    words, letters = [f"w{k}" for k in range(50)], list("我们喜欢这个产品质量很好不错")
    columns = {
        "sentences": [" ".join(rng.choice(words, 12)) for _ in range(600)],
        "titles": [" ".join(rng.choice(words, 3)) for _ in range(600)],
        "chinese": ["".join(rng.choice(letters, 12)) for _ in range(600)],
        "divisions": [" ".join(rng.choice(words, 4)) for _ in range(60)] * 10,
        "emails": [f"user{k}@example.org" for k in range(599)] + [None],
        "tickets": [f"{k:07}" for k in range(600)],
    }
    schema, table = Schema.learn(columns)
    assert schema.kinds == ("text", "text", "text", "category", "id", "id")
    assert_array_equal(table.column(4), [1] * 599 + [NAN])


def test_levels_match_as_people_type_them():
    schema, _ = read(["Café", "us", "US", " pro", "Straße"])
    typed = ["CAFE\u0301 ", "\uff50ro", "STRASSE", "us", "Us", "cafe"]
    expected = [*later(schema, ["Café", " pro", "Straße", "us"]), NAN, NAN]
    assert_array_equal(later(schema, typed), expected)
    assert_array_equal([later(schema, value)[0] for value in typed], expected)
    assert_array_equal(later(read(["02", "2+", "a"])[0], [2, 3]), [0, NAN])


def test_a_batch_of_unseen_levels_warns():
    schema, _ = read(["basic", "pro"])
    later(schema, ["B"] * 19 + [None] * 9)
    later(schema, ["B"] * 30 + ["pro"] * 9)
    with pytest.warns(UserWarning, match="column 'c', 30 of 31 values are unseen.*'B'"):
        later(schema, ["B"] * 30 + ["pro"])


def test_ordered_categories_keep_their_order():
    order, values = ["low", "mid", "high"], ["high", "low", None]
    column = pd.Categorical(values, order, ordered=True)
    for given in column, pa.array(column), pl.Series(values, dtype=pl.Enum(order)):
        schema, table = Schema.learn({"c": given})
        assert_array_equal(as_matrix(table), [[2], [0], [NAN]])
        assert (later(schema, ["mid"]).tolist(), schema.encoded_levels) == ([1], {})
    _, rows = read(pd.Categorical(["q", "a"], list("zyxwvutsrqponmlka"), ordered=True))
    assert rows.tolist() == [[9, 0], [16, 1]]  # So many levels are also split as sets.


def test_requests_from_json():
    day = datetime(2024, 1, 1)
    X = {"price": [29.85, 1], "day": [day, day + timedelta(1)], "ok": [True, False]}
    X |= {"shop": [2**60 + 1, 2**60], "since": X["day"], "flag": X["ok"]}
    schema, table = Schema.learn(X, ["shop", "since", "flag"])
    request = {name: str(values[0]).lower() for name, values in X.items()}
    for given in request, [request]:
        assert_array_equal(as_matrix(schema.encode(given)), as_matrix(table)[:1])
    for name in X:
        with pytest.raises(ValueError, match=f"column '{name}'.*'soon' cannot be read"):
            schema.encode(request | {name: "soon"})


def test_no_division_of_the_rows_changes_the_schema():
    times = TIMES[np.argsort(TIMES.day)]  # Only late rows show that the day comes first.
    frame = pd.DataFrame(
        {
            "amount": ["?", *map(str, AMOUNTS[1:])],
            "day": times.strftime("%d/%m/%Y"),
            "zip": [f"{k // 9:05}" for k in range(2499)] + ["n/a-"],
            "id": [f"u{k}" for k in range(2500)],
            "label": [f"u{k % 1250}" for k in range(2500)],
            "late": [None] * 2000 + ["a few more words " * 3 + str(k) for k in range(500)],
        }
    )
    # Each part is typed by itself, as the files of a data set are.
    parts = [frame[a:b].to_csv(index=False) for a, b in [(0, 1), (1, 900), (900, 2500)]]
    parts = [pd.read_csv(io.StringIO(part), dtype={"zip": str}) for part in parts]
    offered, barrier = [None] * 3, threading.Barrier(3, timeout=20)

    def learn(rank):
        def merged(value, merge):
            offered[rank] = value
            barrier.wait()
            result = reduce(merge, offered)
            barrier.wait()
            return result

        return Schema.learn(parts[rank], communicator=SimpleNamespace(reduce=merged))

    with ThreadPoolExecutor(3) as pool:
        (schema, table), results = Schema.learn(frame), list(pool.map(learn, range(3)))
    assert schema.kinds == ("number", "datetime", "number", "id", "category", "text")
    assert [own.to_json() for own, _ in results] == [schema.to_json()] * 3
    assert_array_equal(np.vstack([as_matrix(own) for _, own in results]), as_matrix(table))
