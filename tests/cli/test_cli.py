"""The commands give what the library gives, and fail with one line."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gbdt
from gbdt.cli import main

QUICK = "--set n_estimators=10 --set n_jobs=1 --set verbose=false"
FIT = f"fit rows.csv --target y --model m.json {QUICK}"


@pytest.fixture
def run(capsys):
    def run(command, status=0):
        assert main(command.split()) == status
        return capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": [f"{k:04}" for k in range(200)], "x": rng.normal(size=200)})
    table["w"], table["shop"] = rng.integers(1, 4, 200), rng.integers(25, size=200)
    table["y"] = np.where(table.x + rng.normal(size=200) > 0, "=yes", "no")
    table.to_csv("rows.csv", index=False)
    table.to_parquet("rows.parquet")
    return table


@pytest.mark.parametrize("data", ["rows.csv", "rows.parquet"])
def test_fit_and_predict_match_the_library(data, table, run):
    said = run(f"{FIT.replace('rows.csv', data)} --weight w --drop id --set max_depth=2")
    assert "classification" in said.err
    assert "log_loss" in said.out
    options = {"loss": "log_loss", "n_estimators": 10, "max_depth": 2}
    model = gbdt.train(table.drop(columns="id"), "y", sample_weight="w", **options)
    expected = table[["id"]].assign(prediction=model.predict(table))
    expected[["probability_=yes", "probability_no"]] = model.predict_proba(table)

    run(f"predict m.json {data} --keep id --out p.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("p.parquet"), expected, check_exact=True)
    printed = run(f"predict m.json {data} --keep id").out
    found = pd.read_csv(io.StringIO(printed), dtype={"id": str})
    pd.testing.assert_frame_equal(found, expected.replace("=yes", "'=yes"))


@pytest.mark.parametrize(
    ("values", "classes", "n_missing"),
    [
        ([0, 1, ""], [0, 1], 20),
        ([1, 2, 3], [1, 2, 3], 0),
        (["None", "mild", "NA"], ["None", "mild"], 20),
        ([f"{k:02}" for k in range(12)], [f"{k:02}" for k in range(12)], 0),
        (range(12), None, 0),
        ([0.5, 1.5], None, 0),
        (["1,5", "1.200,25", "?"], None, 20),
    ],
)
def test_the_task_is_inferred(values, classes, n_missing, run):
    rows = pd.DataFrame({"x": range(len(values)), "y": values})
    pd.concat([rows] * 20).to_csv("rows.csv", index=False)
    said = run(FIT).err
    model = gbdt.load("m.json")
    assert (None if model.classes is None else model.classes.tolist()) == classes
    assert ("classification" if classes else "regression") in said
    assert (f"left out {n_missing} of" in said) == bool(n_missing)


@pytest.mark.parametrize("hint", ["", "--group shop", "--time-column x"])
def test_a_report_judges_unseen_rows_and_the_saved_model_has_them_all(hint, run, monkeypatch):
    seen, train, evaluate = [], gbdt.train, gbdt.Model.evaluate

    def note(rows):
        seen.append(rows.text.to_pandas().astype({"x": float}))
        return rows

    monkeypatch.setattr(gbdt, "train", lambda X, **rest: train(note(X), **rest))
    monkeypatch.setattr(gbdt.Model, "evaluate", lambda m, X, **rest: evaluate(m, note(X), **rest))
    run(f"{FIT} {hint} --report r.html")
    whole, trained, tested = seen
    assert sorted([*trained.id, *tested.id]) == whole.id.tolist()
    assert set(trained.shop).isdisjoint(tested.shop) == ("shop" in hint)
    assert (trained.x.max() < tested.x.min()) == ("time" in hint)
    assert "second model" in Path("r.html").read_text(encoding="utf-8")
    run(f"{FIT} {hint} --model plain.json")
    assert Path("m.json").read_bytes() == Path("plain.json").read_bytes()


def test_evaluate_finds_the_columns_of_the_fit(table, run):
    run(f"{FIT} --weight w")
    model = gbdt.load("m.json")
    table.assign(y=table.y.mask(table.index < 9)).to_csv("some.csv", index=False)
    said = run("evaluate m.json some.csv --report r.html")
    assert said.out == f"{model.evaluate(table[9:], 'y', sample_weight='w')}\n"
    assert "left out 9 of 200" in said.err
    assert Path("r.html").exists()

    table[:1].to_csv("one.csv", index=False)
    assert "log_loss" in run("evaluate m.json one.csv").out

    table.drop(columns=["y", "w"]).to_csv("bare.csv", index=False)
    said = run("evaluate m.json bare.csv")
    assert said.out == f"{model.evaluate(table)}\n"
    assert "without --target" in said.err


def test_warnings_name_options_and_a_respelled_level(table, run):
    table.assign(copy=table.y).to_csv("rows.csv", index=False)
    assert "pass --drop 'copy'" in run(FIT).err
    table.assign(copy=table.y.replace("no", "N")).to_csv("new.csv", index=False)
    assert "unseen (such as 'N')" in run("predict m.json new.csv").err


def test_several_outputs_and_an_offset(table, run):
    run(f"{FIT} --loss quantile --set quantile=[0.1,0.9] --offset w".replace(" y ", " x "))
    run("predict m.json rows.csv --out p.csv")
    found = pd.read_csv("p.csv")
    assert list(found) == ["prediction_0", "prediction_1"]
    np.testing.assert_allclose(found, gbdt.load("m.json").predict(table, offset="w"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (FIT.replace("rows.csv", "absent.csv"), "absent.csv"),
        (FIT.replace(" y ", " shops "), "Did you mean the column 'shop'"),
        (FIT.replace(" y ", " id "), "Cannot infer the task"),
        (f"{FIT} --model ./rows.csv", "would change"),
        (f"{FIT} --report m.json", "would change"),
        (f"{FIT} --model absent/m.json", "a folder that exists"),
        (f"{FIT} --set max_dept=2", "Did you mean 'max_depth'"),
        (f"{FIT} --set max_depth", "NAME=VALUE"),
        (f"{FIT} --loss poisson", "must hold numbers"),
        ("predict rows.csv rows.csv", "not JSON"),
        ("predict m.json rows.csv --out rows.csv", "would change"),
        ("predict m.json . --out p.parquet", "would change"),
        ("predict m.json rows.csv --out p.xlsx", ".csv or a .parquet"),
    ],
)
def test_bad_input_gets_a_message_and_changes_nothing(command, message, run, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    last = run(command, status=1).err.splitlines()[-1]
    assert last.startswith("gbdt: error: ")
    assert message in last
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_ctrl_c_is_quiet(run, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(gbdt, "train", interrupt)
    assert "error" not in run(FIT, status=130).err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe otherwise.")
def test_a_closed_pipe_is_quiet(run):
    run(FIT)
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "gbdt", "predict", "m.json", "rows.csv"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
