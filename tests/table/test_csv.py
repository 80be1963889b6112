"""A CSV path gives what the same table gives as a frame, or an error that names the cause."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gbdt
from gbdt.table.csv import read_csv, typed, write_csv

QUICK = {"n_estimators": 15, "n_jobs": 1}


@pytest.fixture
def save(tmp_path):
    def write(content, name="rows.csv"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def houses(n_rows=240):
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, n_rows), "D")
    table = pd.DataFrame(
        {
            "zip": rng.choice(["007", "07", "7", "90210"], n_rows),
            "version": rng.choice(["1.1", "1.10", "beta", "old", "new"], n_rows),
            "day": days.strftime("%d/%m/%Y"),
            "rooms": rng.integers(1, 6, n_rows),
            "area": np.where(rng.random(n_rows) < 0.1, np.nan, rng.uniform(20, 200, n_rows)),
            "garden": rng.random(n_rows) < 0.5,
        }
    )
    price = table.rooms + 3 * (table.zip == "7") + 3 * (table.version == "1.10") + days.month
    return table.assign(price=price + table.area.fillna(0) / 50 + table.garden)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sep": "\t", "na_rep": "NA"},
        {"sep": ";", "decimal": ",", "lineterminator": "\r\n"},
        {"quoting": csv.QUOTE_ALL},
    ],
)
def test_a_file_gives_the_frames_model(options, save):
    table = houses().assign(weight=np.tile([0.5, 1.25], 120))
    path = save("\ufeff" + table.to_csv(index=False, **options))
    ours, theirs = (
        gbdt.train(X, "price", sample_weight="weight", eval_set=(X, "price"), **QUICK)
        for X in (path, table)
    )
    assert ours.schema.kinds == theirs.schema.kinds
    assert ours.history == theirs.history
    np.testing.assert_array_equal(ours.predict(path), theirs.predict(table))


def test_a_row_alone_is_read_as_in_the_whole_file(save):
    table = houses().assign(rent=np.tile(["1.204", "980,5", "1.050,25"], 80))
    model = gbdt.train(save(table.to_csv(index=False)), "price", **QUICK)
    rows = [model.encode(save(table[k : k + 1].to_csv(index=False))) for k in range(15)]
    np.testing.assert_array_equal(np.vstack(rows), model.encode(table)[:15])
    assert rows[0][0, model.schema.names.index("rent")] == 1204


def test_labels_stay_as_written_in_every_file(save):
    path = save("x,y\n" + "1,01\n2,1\n3,other\n" * 20)
    some = save("x,y\n2,1\n", "some.csv")
    model = gbdt.train(path, "y", loss="log_loss", eval_set=(some, "y"), **QUICK)
    assert model.classes.tolist() == ["01", "1", "other"]
    assert model.predict(some).tolist() == ["1"]


@pytest.mark.parametrize("n_before", [1, 150])
@pytest.mark.parametrize(
    ("usual", "last", "expected"),
    [
        ("1", " -9007199254740993 ", -9007199254740993),
        ("1", "2.5", 2.5),
        ("1", "1E-3", 0.001),
        ("1", "-Inf", -np.inf),
        ("1", "N/A", None),
        ("", "0.125", 0.125),
        ("TRUE", "false", False),
        *(("1", text, text) for text in ["007", "1.234", "1,5", "0x1F", "9" * 19, "true", "1\n2"]),
    ],
)
def test_a_column_is_typed_by_all_its_values(n_before, usual, last, expected):
    found = typed(pa.chunked_array([[usual] * n_before, [last]]))[-1].as_py()
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize("seed", range(8))
def test_cells_come_back_as_pythons_writer_got_them(seed, save):
    rng = np.random.default_rng(seed)
    pieces = ["#", "'", '"', ",", ";", "|", "\n", "\\", " ", "é", "NA", "1", "x"]
    rows = [["".join(rng.choice(pieces, rng.integers(1, 4))) for _ in "abc"] for _ in range(40)]
    writer = csv.writer(text := io.StringIO(), delimiter=",;\t"[seed % 3])
    writer.writerows([["a", "b c", "d"], *rows])
    table = read_csv(str(save(text.getvalue())), ())
    assert table.column_names == ["a", "b c", "d"]
    assert [list(row.values()) for row in table.to_pylist()] == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,y\n1,2\n3,4\n5,6,7\n", "line 4 has more fields"),
        ("a,y\n" + "1,2\n" * 30_000 + "3\n", "line 30002 has fewer fields"),
        ("a,y\n" + "1,2\n" * 30_000 + '"3,4\n5,6\n', "line 30002 has a stray quote"),
        ('a,y\n"3,4\n5,6\n', "quote"),
        ('a,y\n1,2\n3,"4', "close every quote"),
        ('a,"y\nz"\r\n1,2\r\n', "no line break in a column's name"),
        ("Sales\n\na,y\n1,2\n", "delete any title"),
        ("Sales,\n,\na,y\n1,2\n", "delete any title"),
        ("a,y\né,2\n".encode("latin-1"), "line 2 is not UTF-8"),
        ("a,y\n1,2\n".encode("utf-16"), "UTF-8"),
        ("", "is empty"),
        ("a,a,y\n1,2,3\n", "'a' is duplicated"),
        ("a,y\n1,2.5\n2,3.5\n3,refused\n", "'y' must hold numbers, but holds 'refused'"),
        ("a,y\n" + "x,2.5\n" * 10 + "Total,25\n", "is its total"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_faulty_file_is_refused_with_its_cause(content, message, save):
    with pytest.raises(ValueError, match=message):
        gbdt.train(save(content), "y", **QUICK)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1.5,2\n3,4\n", "holds only numbers"),
        ("a,y\n1,2\n,\n\n3,4\n", "1 empty row"),
    ],
)
def test_a_doubtful_line_gets_a_warning(content, message, save):
    with pytest.warns(UserWarning, match=message):
        read_csv(str(save(content)), ())


def test_a_target_that_could_be_thousands_gets_a_warning(save):
    with pytest.warns(UserWarning, match="'y' is read in the format '1234.5', but could be"):
        model = gbdt.train(save("a;y\n1;1.200\n1;1.400\n"), "y", **QUICK)
    assert model.predict({"a": 1}) == pytest.approx(1.3)


def test_names_are_tidied_unless_a_model_has_them(save):
    path = str(save(",a , b,A,\n0,1,2,3,\n"))
    assert read_csv(path, ["a "]).column_names == ["Unnamed: 0", "a ", "b", "A"]


@pytest.mark.parametrize("name", ["it's [a].csv", "?.TSV", "*.txt", "k=1/a.csv", "a.CSV.GZ"])
def test_a_path_names_just_one_file(name, save):
    for decoy in "it's a.csv", "b.TSV", "b.txt":
        save("x\n9\n", decoy)
    path = save(gzip.compress(b"x\n1\n") if name.endswith("GZ") else "x\n1\n", name)
    assert read_csv(str(path), ()).to_pydict() == {"x": ["1"]}


def test_written_text_is_no_formula():
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1", " =1", "-2\n=1"]
    plain = ["-5", "-1,5", "+1.5e-3", "-", "a=b"]
    cells = pa.array(formulas + plain)
    table = pa.table({"=name": cells, "level": cells.dictionary_encode(), "-1": [-1.5] * 12})
    write_csv(table, file := io.BytesIO())
    header, *rows = csv.reader(io.StringIO(file.getvalue().decode()))
    assert header == ["'=name", "level", "-1"]
    assert rows == [[text, text, "-1.5"] for text in [*(f"'{x}" for x in formulas), *plain]]
