"""Timestamps and durations as programs write them, and readings that the column must decide."""

import json
import math
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from fuzzing import each_seed, garble
from numpy.testing import assert_array_equal

from gbdt.model.migrations import from_version_2
from gbdt.schema.schema import Schema
from gbdt.schema.spelling import FORMATS, parse_all, parser
from gbdt.table.table import as_matrix

pytestmark = pytest.mark.filterwarnings("error")
TIMES = pd.Timestamp("2022-01-01") + pd.to_timedelta(np.arange(400) * 150_001, "s")


def read(values, kind=None):
    """The saved schema and the encoded rows, which it must give too, in bulk and singly."""
    values = values if isinstance(values, pd.Series) else list(values)
    schema, table = Schema.learn({"c": values}, column_kinds=kind and {"c": kind})
    saved, rows = Schema.from_json(json.loads(json.dumps(schema.to_json()))), as_matrix(table)
    assert_array_equal(as_matrix(saved.encode({"c": values})), rows)
    for value, row in zip(values[:20], rows, strict=False):
        assert_array_equal(as_matrix(saved.encode({"c": value}))[0], row)
    return saved, rows


def seconds(times):
    return [time.timestamp() for time in times]


@pytest.mark.parametrize(
    ("form", "hours"),
    [
        ("%Y%m%dT%H%M%S", 0),
        ("%Y%m%dT%H%M%S.%fZ", 0),
        ("%Y%m%dT%H%M%S-0330", -3.5),
        ("%Y%m%d_%H%M%S", 0),
        ("%Y%m%d-%H:%M:%S", 0),
        ("%Y%m%d%H%M%SZ", 0),
        ("%Y-%m-%d_%H-%M-%S", 0),
        ("%Y-%m-%d-%H.%M.%S.%f", 0),
        ("%Y:%m:%d %H:%M:%S", 0),
        ("%Y-%m-%d %H:%M:%S,000", 0),
        ("%Y-%m-%d %H:%M:%S:000", 0),
        ("%d/%b/%Y:%H:%M:%S +0000", 0),
        ("[%d/%b/%Y:%H:%M:%S -0700]", -7),
        ("%d%b%Y:%H:%M:%S", 0),
        ("%d%b%y:%H:%M:%S", 0),
        ("%d-%b-%y %I.%M.%S.%f %p", 0),
        ("%a %b %d %H:%M:%S %Y", 0),
        ("%a %b %d %H:%M:%S PST %Y", -8),
        ("%a %b %d %H:%M:%S +0200 %Y", 2),
        ("%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)", 1),
        ("%Y-%m-%d %H:%M:%S CET", 1),
        ("%Y-%m-%d %H:%M:%S +0900 JST", 9),
        ("%Y/%m/%d %I:%M:%S %p GMT+1", 1),
        ("%m/%d/%Y %I:%M:%S %p UTC-5:30", -5.5),
        ("%Y-%m-%d %H:%M:%S Asia/Tokyo", 9),
        ("%Y-%m-%dT%H:%M:%S+09:00[Asia/Tokyo]", 9),
        ("%H:%M:%S %d/%m/%Y", 0),
        ("%I:%M:%S %p, %B %d, %Y", 0),
    ],
)
def test_timestamps_equal_parsed_ones(form, hours):
    expected = pd.Series(TIMES.tz_localize(timezone(timedelta(hours=hours))))
    assert_array_equal(read(TIMES.strftime(form))[1], read(expected)[1])


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Chicago", "Australia/Sydney"])
def test_summer_time_follows_from_a_name(zone):
    times = pd.Series(TIMES.tz_localize("UTC").tz_convert(zone))
    for form in "%Y-%m-%d %H:%M:%S %Z", f"%Y-%m-%d %H:%M:%S {zone}":
        assert_array_equal(read(times.dt.strftime(form))[1], read(times)[1])


def test_an_abbreviation_of_several_zones_is_named():
    with pytest.warns(UserWarning, match=r"'c' has times in IST.*UTC\+5.5"):
        read(TIMES.strftime("%Y-%m-%d %H:%M IST"))


def test_a_zone_without_a_name_gets_one_with_its_clocks():
    times = [
        time.replace(tzinfo=tz.tzstr("EST5EDT,M3.2.0,M11.1.0")) for time in TIMES.to_pydatetime()
    ]
    assert read(times)[1][:, 1].tolist() == [time.hour for time in times]


def test_a_zone_on_only_one_side_warns():
    local, plain = pd.Series(TIMES.tz_localize("Asia/Tokyo")), pd.Series(TIMES)
    for fit, later, now in (local, plain, "no"), (plain, local, "a"):
        for schema, _ in read(fit), read(fit.astype(str)):
            for given in later, list(later), later.astype(str), later[0], str(later[0]):
                with pytest.warns(UserWarning, match=f"'c', timestamps have {now} time zone"):
                    schema.encode({"c": given})
            for given in local.dt.tz_convert("UTC"), "2024-03-01T10:00Z", None, pd.NaT, ["n/a"]:
                schema.encode({"c": given})


@pytest.mark.parametrize("form", ["%y/%m/%d", "%y.%m.%d", "%y-%m-%d", "%d/%m/%y", "%d.%m.%y"])
def test_the_column_tells_years_from_days(form):
    assert read(TIMES.strftime(form))[1][:, 0].tolist() == seconds(TIMES.normalize())
    with pytest.warns(UserWarning, match="'day first', but could be 'year first'"):
        read([datetime(2023, 3, 15).strftime(form)])


@pytest.mark.parametrize("kind", [None, "month first"])
@pytest.mark.parametrize(
    ("first", "last", "is_clear"),
    [
        (1940, 2000, True),
        (1925, 2006, True),
        (1975, 2035, True),
        (1935, 1960, False),
        (2024, 2055, False),
        (1990, 2050, False),
    ],
)
def test_the_column_tells_the_century(first, last, is_clear, kind):
    days = pd.date_range(f"{first}-01-01", f"{last}-01-01", freq="53D")
    if is_clear:
        _, rows = read(days.strftime("%m/%d/%y"), kind)
    else:
        with pytest.warns(UserWarning, match="ambiguous.*'month first, years from 1969'"):
            _, rows = read(days.strftime("%m/%d/%y"), kind)
    assert rows[:, 0].tolist() == seconds(days)
    assert_array_equal(read(days.strftime("%m/%d/%y"), f"month first, years from {first}")[1], rows)


def test_the_column_tells_minutes_from_hours():
    assert read(["59:30", "1:00:30"])[1][:, 0].tolist() == [3570, 3630]
    assert read(["1:23.5", "2:05"])[1][:, 0].tolist() == [83.5, 125]
    assert read(["09:30", "23:59", "17:00:30"])[1][:, 0].tolist() == [34200, 86340, 61230]
    with pytest.warns(UserWarning, match="'m:ss', but could be 'h:mm:ss'"):
        assert read(["59:30", "12:00"])[1][0, 0] == 3570
    assert read(["59:30"], "h:mm:ss")[1][0, 0] == 214_200


def test_iso_durations():
    spans = pd.to_timedelta([-1.5, 0, 0.25, 3600, 90061], "s")
    assert read(span.isoformat() for span in spans)[1][:, 0].tolist() == [*spans.total_seconds()]
    assert read(["PT90M", "P2W", "-PT1.5S"])[1][:, 0].tolist() == [5400, 14 * 86400, -1.5]


def test_seasons_are_not_months():
    assert read(["2009-10", "2010-11", "2011-12"] * 9)[0].kinds != ("datetime",)
    assert read(["2009-10", "2010-11", "2011-11"] * 9)[0].kinds == ("datetime",)


@pytest.mark.parametrize(
    ("form", "text"), [("%d%m%Y", "01022024"), ("%y%m%d", "000311"), ("%H%M", "0130")]
)
def test_digits_are_read_alike_without_their_leading_zeros(form, text):
    expected = datetime.strptime(text, form).replace(tzinfo=UTC).timestamp()
    for value in text, int(text), str(int(text)):
        assert read([value], form)[1][0, 0] == expected


def test_text_that_hardly_repeats_is_read_alike_in_any_container():
    times = pd.date_range("2020-01-01", periods=70_000, freq="61s").astype(str).tolist()
    texts = [None, *times, None, *times[:50]]
    assert_array_equal(read(pd.Series(texts, dtype="string[pyarrow]"))[1], read(texts)[1])


def test_dates_declared_as_numbers_have_no_calendar():
    assert read(TIMES.astype(str), "number")[1].T.tolist() == [seconds(TIMES)]


@pytest.mark.parametrize(
    ("form", "value", "then", "now"),
    [(None, "1970-01-01+01:00", 3600, -3600), ("%H%M", 130, -2208942000, -2208983400)],
)
def test_version_2_reads_as_it_did(form, value, then, now):
    column = {"position": 0, "kind": "datetime"} | ({"format": form} if form else {})
    schema = {"n_columns": 1, "names": ["c"], "columns": [column]}
    for data, expected in (schema, now), (from_version_2({"schema": schema})["schema"], then):
        assert as_matrix(Schema.from_json(data).encode({"c": value}))[0, 0] == expected


@each_seed
def test_any_digits_are_a_date_just_if_strptime_says_so(seed):
    rng = random.Random(seed)
    for _ in range(3000):
        year = rng.choice([0, 1, 1900, 2000, 2100, 9999, rng.randrange(10_000)])
        month, day, minute, second = (rng.randrange(n) for n in (14, 33, 62, 60))
        text = f"{year:04}-{month:02}-{day:02} {rng.randrange(24):02}:{minute:02}:{second:02}"
        zone = rng.choice(["UTC", "Europe/Paris"])
        try:
            moment = datetime.strptime(text, "%Y-%m-%d %H:%M:%S").replace(tzinfo=ZoneInfo(zone))
        except ValueError:
            assert math.isnan(parser("iso")(f"{text} {zone}")), text
        else:
            assert parser("iso")(f"{text} {zone}") == moment.timestamp(), text


@each_seed
def test_numbers_of_any_length_round_as_decimals_do(seed):
    rng = random.Random(seed)
    for n_digits in range(1, 300):
        whole, decimals = rng.randrange(10**n_digits), rng.randrange(10 ** rng.randrange(30))
        exact = float(Decimal(f"-{whole}.{decimals}"))
        for text in f"{whole}.{decimals}-", f"(${whole:,}.{decimals})":
            assert parser("1,234.5")(text) == exact


@each_seed
def test_garbled_logs_are_read_alike_in_bulk(seed):
    rng = random.Random(seed)
    forms = ["[%d/%b/%Y:%H:%M:%S -0700]", "%Y%m%dT%H%M%SZ", "%c Europe/Paris", "P%dDT%HH%M.%SS"]
    texts = [garble(time.strftime(form), rng) for time in TIMES for form in forms]
    for form in *FORMATS["datetime"], *FORMATS["duration"]:
        assert_array_equal(parse_all(texts, form).numbers, list(map(parser(form), texts)))
