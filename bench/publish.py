"""Write the figures of docs/benchmarks.md and README.md from a file of results.

Each block replaces the text between `<!--NAME-->` and `<!--/NAME-->`.
"""

import argparse
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))  # PYTHONSAFEPATH leaves this folder out.

import regret
import results
from figures import TABLES, Table
from ratios import Comparison, timing_noise
from results import Records

ROOT = Path(__file__).parents[1]
PAGES = ("docs/benchmarks.md", "README.md")
BLOCK = re.compile(r"<!--([\w-]+)-->\n.*?<!--/\1-->", re.DOTALL)
NOT_RUN = "Not run."


def markdown(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |" for cells in (headings, *rows))
    return "\n".join([first, "|---" * (first.count("|") - 1) + "|", *others])


def write_table(table: Table, records: Records) -> str:
    def cells(each: Comparison) -> list[str]:
        if not each.pairs:
            return [each.row.title, "Not run", *[""] * (len(table.columns) - 1)]
        title = each.row.title + " (incomplete)" * (not each.is_whole)
        return [title, *(cell(each) for cell in table.columns.values())]

    rows = [cells(Comparison(row, records)) for row in table.rows]
    return markdown(["Case", *table.columns], rows)


def write_regret(records: Records) -> str:
    if regret.as_frame(records).empty:
        return NOT_RUN
    found = regret.by_future(records)
    rows = [[name.capitalize(), *(f"{x:.3f}" for x in found[name].values())] for name in found]
    n_tables = regret.as_frame(records).table.nunique()
    return markdown([f"Tested on ({n_tables} tables)", *found["all"]], rows)


def _each(records: Records, key: str) -> str:
    """A step that ran again may have had another commit or machine."""
    return " and ".join(dict.fromkeys(str(record.machine[key]) for record in records.values()))


def write_hardware(records: Records) -> str:
    return (
        f"Every library had {_each(records, 'threads')} threads on {_each(records, 'cpus')} CPUs "
        f"({_each(records, 'cpu')}), and gbdt ran at CPU level `{_each(records, 'level')}`."
    )


def write_run(records: Records) -> str:
    versions = {each for record in records.values() for each in record.machine["versions"].items()}
    failures = [f"`{name}` ({who})" for name, each in records.items() for who in each.failures]
    lines = [
        write_hardware(records),
        f"The code was commit {_each(records, 'commit')}, on {_each(records, 'system')} with "
        f"Python {_each(records, 'python')}.",
        f"The versions were {', '.join(map(' '.join, sorted(versions)))}.",
        f"The run's timing noise was {timing_noise(records):.0%}.",
    ]
    return "\n".join(lines + [f"These failed: {', '.join(failures)}."] * bool(failures))


def write_chart(records: Records) -> str:
    return "![Exact search against the fastest peer on each real table](images/speed.svg)"


WRITERS: dict[str, Callable[[Records], str]] = {
    "hardware": write_hardware,
    "run": write_run,
    "regret": write_regret,
    "chart": write_chart,
}


def rewrite(page: str, records: Records) -> str:
    def block(match: re.Match[str]) -> str:
        name = match[1]
        if not records:
            text = NOT_RUN
        else:
            text = write_table(TABLES[name], records) if name in TABLES else WRITERS[name](records)
        return f"<!--{name}-->\n\n{text}\n\n<!--/{name}-->"

    return BLOCK.sub(block, page)


def main() -> None:
    import chart

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=results.PUBLISHED, metavar="FILE")
    parser.add_argument("--root", type=Path, default=ROOT, metavar="FOLDER", help="of the pages")
    args = parser.parse_args()
    records = results.load(args.json)
    if not records:
        sys.exit(f"{args.json} has no results. Run: python bench/run.py --published")
    for path in (args.root / name for name in PAGES):
        path.write_text(rewrite(path.read_text(encoding="utf-8"), records), encoding="utf-8")
    chart.save_speed(records, args.root / "docs/images/speed.svg")


if __name__ == "__main__":
    main()
