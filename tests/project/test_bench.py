"""The published figures follow from the file of results, and the runner keeps that file whole."""

import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "bench"))

import figures  # noqa: E402
import measure  # noqa: E402
import plan  # noqa: E402
import publish  # noqa: E402
import results  # noqa: E402
import run  # noqa: E402
from generated import continuous  # noqa: E402
from protocol import Case, Contender, Fitted  # noqa: E402
from ratios import Comparison, Row  # noqa: E402
from results import Record, Result  # noqa: E402


@pytest.mark.parametrize("page", publish.PAGES)
def test_the_pages_agree_with_the_results(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    assert publish.BLOCK.search(text)
    assert publish.rewrite(text, results.load(results.PUBLISHED)) == text, "Run bench/publish.py"


def test_every_suite_is_planned_and_published(tmp_path):
    (tmp_path / "index.csv").write_text("name,task,target,kind\nsales,binary,sold,classic\n")
    (tmp_path / "sales.csv").touch()
    names = [*run.all_cases(tmp_path), *(f"regret/{name}" for name in run.regret.tables())]
    planned = []
    for step in plan.STEPS:
        args = run.make_parser().parse_args(step.arguments)
        planned += run.select(names, args.patterns)[:: args.every]
    assert {name.split("/")[0] for name in names} == {name.split("/")[0] for name in planned}
    text = "".join((ROOT / page).read_text(encoding="utf-8") for page in publish.PAGES)
    assert set(publish.BLOCK.findall(text)) == {*figures.TABLES, *publish.WRITERS}
    rows = [row for table in figures.TABLES.values() for row in table.rows]
    assert [row for row in rows if not any(map(row.covers, planned))] == []
    hidden = [name for name in planned if not any(row.covers(name) for row in rows)]
    assert {name.split("/")[0] for name in hidden} == {"regret"}  # It has a writer of its own.


def record(ours, peer, loss=1.0, **failures):
    timed = [Result("gbdt", True, ours, loss), Result("peer", False, peer, 1.0)]
    return Record([*timed, Result("slower peer", False, [1000.0], 2.0)], failures)


@pytest.mark.parametrize(
    ("records", "cell"),
    [
        ({"a/1": record([1], [2])}, "2.00x"),
        ({"a/1": record([2], [1])}, "**0.50x**"),
        ({"a/1": record([1], [1.04])}, "1.04x tie"),
        ({"a/1": record([1, 1], [1.1, 1.1])}, "1.10x"),
        ({"a/1": record([0.8, 1.2], [1.1, 1.1])}, "1.10x tie"),
        ({"a/1": record([1], [1.1]), "b/1": record([1, 1.2], [1, 1.2])}, "1.10x tie"),
        ({"a/1": record([1], [8]), "a/2": record([2], [1])}, "2.00x (0.50x)"),
    ],
)
def test_a_speed_is_a_win_a_defeat_or_within_the_noise(records, cell):
    assert Comparison(Row("", "a"), records).speed() == cell


@pytest.mark.parametrize(
    ("losses", "cell"),
    [
        ([0.99], "0.990"),
        ([1.004], "1.004 tie"),
        ([1.02, 1.02], "**1.020** (1.020)"),
        ([0.9, 1.05], "0.972 tie (1.050)"),
        ([0.5, 1.28], "0.800 (1.280)"),
    ],
)
def test_a_loss_is_judged_by_its_error_over_the_cases(losses, cell):
    records = {f"a/{k}": record([1], [1], loss) for k, loss in enumerate(losses)}
    assert Comparison(Row("", "a"), records).loss() == cell


def test_a_row_says_when_a_failure_leaves_it_short():
    table = figures.Table({"Speed": Comparison.speed}, [Row("A", "a"), Row("B", "b")])
    written = publish.write_table(table, {"a/1": record([1], [2], quickest="crashed")})
    assert written.splitlines()[2:] == ["| A (incomplete) | 2.00x |", "| B | Not run |"]


def test_a_failing_contender_stops_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(measure.gc, "freeze", lambda: None)
    monkeypatch.setattr("protocol.settle", lambda: None)
    coin = Contender("coin", "numpy", lambda *_: Fitted(lambda X: [0.5] * len(X)))
    broken = Contender("broken", "numpy", lambda *_: 1 / 0)
    found = measure.run_case(Case("a/1", lambda: continuous(50), (coin,), (broken,)), repeats=2)
    results.save({"a/1": found}, tmp_path / "results.json")
    (kept,) = results.load(tmp_path / "results.json").values()
    assert kept.failures == {"broken": "ZeroDivisionError: division by zero"}
    assert [(each.contender, len(each.repeats)) for each in kept.results] == [("coin", 2)]
    assert kept.results[0].loss == pytest.approx(0.693147)
