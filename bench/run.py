"""Time gbdt beside the installed peers, as in: python bench/run.py tables 'continuous/*k'"""

import argparse
import ast
import json
import os
import sys
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent))  # PYTHONSAFEPATH leaves this folder out.

import regret
import report
from measure import Result, run_case
from protocol import Case, Contender, Settings
from suites import all_cases


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="CASE_OR_SUITE", help="names or glob patterns")
    add("--list", action="store_true", help="show the cases and their contenders; run nothing")
    add("--raw", type=Path, metavar="FOLDER", help="the tables of the raw suite, with an index.csv")
    add("--repeats", type=positive, default=3, help="turns per contender (default 3)")
    add("--only", metavar="NAMES", help="contenders, by first word or glob: gbdt,'*col-wise'")
    add("--threads", type=positive, default=2, help="for every contender (default 2)")
    add("--memory", action="store_true", help="also measure peak memory, in fresh processes")
    add("--json", type=Path, metavar="FILE", help="save the results after each case")
    add(
        "--set",
        type=assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="override a gbdt parameter; may be repeated",
    )
    add("--seed", type=int, default=0, help="draws the rows and changes of the regret suite")
    add("--profile", action="store_true", help="run gbdt alone and show its time by phase")
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def find_cases(patterns: list[str], raw_folder: Path | None) -> list[Case]:
    cases = all_cases(raw_folder)
    found: dict[str, Case] = {}
    for pattern in patterns:
        if pattern.partition("/")[0] == "raw" and raw_folder is None:
            print(f"No --raw FOLDER, so skipped: {pattern}")
            continue
        matches = {
            name: case
            for name, case in cases.items()
            if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")
        }
        if not matches:
            sys.exit(f"No case or suite matches {pattern!r}; --list shows them.")
        found |= matches
    return list(found.values())


def is_wanted(contender: Contender, only: str | None) -> bool:
    names = (contender.name, contender.name.split()[0])
    patterns = (only or "*").split(",")
    return any(fnmatchcase(name, pattern.strip()) for name in names for pattern in patterns)


def configure(case: Case, args: argparse.Namespace) -> Case:
    """Apply the command line to a case."""

    def chosen(contenders: tuple[Contender, ...]) -> tuple[Contender, ...]:
        return tuple(each for each in contenders if is_wanted(each, args.only) and each.installed)

    return replace(
        case,
        ours=chosen(case.ours),
        peers=() if args.profile else chosen(case.peers),
        settings=replace(case.settings, threads=args.threads, overrides=dict(args.set)),
        memory=args.memory or (case.memory and not args.profile),
        phases=args.profile or case.phases,
    )


def run(cases: list[Case], args: argparse.Namespace) -> None:
    modules = {each.module for case in cases for each in case.ours + case.peers}
    machine = report.describe_machine(modules, args.threads)
    print(", ".join(f"{name} {value}" for name, value in machine.items()))
    results: list[Result] = []
    for case in cases:
        latest, refusals = run_case(case, args.repeats)
        results += latest
        if latest:
            report.print_case(latest)
        for name, reason in refusals.items():
            print(f"  {name} refused {case.name}: {reason}")
        for result in latest:
            if case.phases and result.ours:
                report.print_phases(result)
        if args.json:
            saved = {"command": sys.argv, "machine": machine, "results": list(map(asdict, results))}
            args.json.write_text(json.dumps(saved, indent=1) + "\n")
    report.print_summary(results)


def run_regret(args: argparse.Namespace) -> None:
    """This suite times nothing, and has a report of its own."""
    outcomes, settings = [], Settings(threads=args.threads, overrides=dict(args.set))
    for outcome in regret.run(args.patterns, settings, args.seed):
        regret.print_outcome(outcome)
        outcomes.append(outcome)
    if not outcomes:
        sys.exit(f"No table of the regret suite matches {args.patterns}; --list shows them.")
    if args.json:
        args.json.write_text(json.dumps(list(map(asdict, outcomes)), indent=1) + "\n")
    regret.print_summary(outcomes)


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    is_regret = [pattern.partition("/")[0] == "regret" for pattern in args.patterns]
    if any(is_regret) and not all(is_regret):
        parser.error("run the regret suite by itself")
    if args.list:
        if all(is_regret):
            print(*(f"regret/{name}" for name in regret.tables()), sep="\n")
        for case in [] if any(is_regret) else find_cases(args.patterns or ["*"], args.raw):
            print(f"{case.name:32}{', '.join(each.name for each in case.ours + case.peers)}")
        return
    if not args.patterns:
        parser.error("name a case or a suite; --list shows them")
    os.environ["OMP_NUM_THREADS"] = str(args.threads)  # Before any contender is imported.
    if any(is_regret):
        return run_regret(args)
    cases = find_cases(args.patterns, args.raw)
    if not cases:
        return
    wanted = [each for case in cases for each in case.ours + case.peers]
    if absent := {c.module for c in wanted if is_wanted(c, args.only) and not c.installed}:
        print(f"Not installed, so skipped: {', '.join(sorted(absent))}")
    cases = [configure(case, args) for case in cases]
    cases = [case for case in cases if case.ours or case.peers]
    if not cases:
        parser.error("no contender is left to run; --list shows each case's contenders")
    run(cases, args)


if __name__ == "__main__":
    main()
