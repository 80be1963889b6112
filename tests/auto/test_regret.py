"""A quick part of the benchmarks' `regret` suite: no change to a table may ruin the default."""

from pathlib import Path

import pytest

TABLES = ["panel/milk", "series/births", "generated/stores", "generated/fraud"]


@pytest.mark.parametrize("table", TABLES)
def test_the_default_is_never_far_behind(table, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    regret = pytest.importorskip("regret")
    outcomes = list(regret.run([f"regret/{table}"], regret.Settings(threads=1)))
    assert len(outcomes) > 1
    for outcome in outcomes:
        assert max(outcome.regrets.values()) < 1.15, outcome
