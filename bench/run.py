"""Time gbdt beside the installed peers, as in: python bench/run.py tables 'continuous/*k'"""

import argparse
import ast
import os
import subprocess
import sys
import time
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent))  # PYTHONSAFEPATH leaves this folder out.

import plan
import regret
import report
import results
from measure import reason, run_case
from protocol import Case, Contender, Settings
from results import EVERYONE, Record, Records, matches
from suites import all_cases


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="CASE_OR_SUITE", help="names or glob patterns")
    add("--list", action="store_true", help="show the cases and their contenders; run nothing")
    add("--published", action="store_true", help="run plan.py, or its steps that name these suites")
    add("--every", type=positive, default=1, metavar="N", help="take only every Nth case")
    add("--raw", type=Path, metavar="FOLDER", help="the tables of the raw suite, with an index.csv")
    add("--repeats", type=positive, default=3, help="turns per contender (default 3)")
    add("--only", metavar="NAMES", help="contenders, by first word or glob: gbdt,'*col-wise'")
    add("--threads", type=positive, default=2, help="for every contender (default 2)")
    add("--memory", action="store_true", help="also measure peak memory, in fresh processes")
    add("--json", type=Path, metavar="FILE", help="add each case to this file, or replace it")
    add("--resume", action="store_true", help="skip the cases that the file holds in full")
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


def select(names: list[str], patterns: list[str]) -> list[str]:
    found: list[str] = []
    for pattern in patterns:
        found += (matching := [name for name in names if matches(name, pattern)])
        if not matching:
            hint = "give --raw FOLDER" if pattern.startswith("raw") else "--list shows them"
            sys.exit(f"No case or suite matches {pattern!r}; {hint}.")
    return list(dict.fromkeys(found))


def is_wanted(contender: Contender, only: str | None) -> bool:
    names = (contender.name, contender.name.split()[0])
    patterns = (only or "*").split(",")
    return any(fnmatchcase(name, pattern.strip()) for name in names for pattern in patterns)


def configure(case: Case, args: argparse.Namespace) -> Case:
    """Apply the command line to a case."""

    def chosen(contenders: tuple[Contender, ...]) -> tuple[Contender, ...]:
        return tuple(each for each in contenders if is_wanted(each, args.only))

    return replace(
        case,
        ours=chosen(case.ours),
        peers=() if args.profile else chosen(case.peers),
        settings=replace(case.settings, threads=args.threads, overrides=dict(args.set)),
        memory=args.memory or (case.memory and not args.profile),
        phases=args.profile,
    )


def run_one(name: str, case: Case | None, args: argparse.Namespace) -> Record:
    """The `regret` suite has no contenders, and so no `Case`."""
    try:
        if case:
            return run_case(case, args.repeats)
        settings = Settings(threads=args.threads, overrides=dict(args.set))
        return regret.record(name, settings, args.seed)
    except Exception as error:
        return Record(failures={EVERYONE: reason(error)})


def run(names: list[str], cases: dict[str, Case], args: argparse.Namespace) -> None:
    chosen = {name: configure(cases[name], args) for name in names if name in cases}
    modules = {each.module for case in chosen.values() for each in case.ours + case.peers}
    machine = report.describe_machine(modules, args.threads)
    print(", ".join(f"{name} {value}" for name, value in machine.items()))
    kept = results.load(args.json) if args.json else {}
    if args.resume:
        names = [name for name in names if name not in kept or kept[name].failures]
    # If the process dies, these marks keep a part of a suite from passing for the whole.
    kept |= dict.fromkeys(names, Record(failures={EVERYONE: "not reached"}, machine=machine))
    latest: Records = {}
    for name in names:
        if args.json:
            results.save(kept | latest, args.json)
        latest[name] = replace(run_one(name, chosen.get(name), args), machine=machine)
        if name in chosen or latest[name].failures:
            report.print_case(name, latest[name])
    if args.json:
        results.save(kept | latest, args.json)
    report.print_summary(latest)
    regret.print_summary(latest)


def run_published(args: argparse.Namespace) -> None:
    """Each step has a process of its own, so that a crash or a hang ends no other."""
    named = set(args.patterns)
    if unknown := named.difference(*(step.suites for step in plan.STEPS)):
        sys.exit(f"No step of plan.py runs the suite {min(unknown)!r}; add --list to see them.")
    common = ["--json", str(args.json or results.PUBLISHED), "--threads", str(args.threads)]
    common += ["--resume"] * args.resume
    variables = {"GBDT_CPU_LEVEL": plan.CPU_LEVEL} | dict(os.environ)
    start, planned = time.monotonic(), 0
    for step in plan.STEPS:
        is_raw = step.command.startswith("raw")
        if (named and not named & step.suites) or (is_raw and not args.raw and not named):
            continue
        planned += step.seconds
        print(f"\n== {step.command} (about {step.seconds} s)", flush=True)
        if args.list:
            continue
        folder = ["--raw", str(args.raw)] if is_raw and args.raw else []
        command = [sys.executable, __file__, *step.arguments, *common, *folder]
        try:
            subprocess.run(command, env=variables, timeout=step.most_seconds, check=True)
        except subprocess.SubprocessError as error:
            print(f"== FAILED: {error}")
        print(f"== {time.monotonic() - start:.0f} s so far, of {planned} s planned", flush=True)


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    if args.published:
        return run_published(args)
    if not args.patterns and not args.list:
        parser.error("name a case or a suite; --list shows them")
    os.environ["OMP_NUM_THREADS"] = str(args.threads)  # Before any contender is imported.
    cases = all_cases(args.raw)
    names = [*cases, *(f"regret/{name}" for name in regret.tables())]
    names = select(names, args.patterns or ["*"])[:: args.every]
    if not args.list:
        return run(names, cases, args)
    for name in names:
        contenders = (
            (case := configure(cases[name], args)).ours + case.peers if name in cases else ()
        )
        print(f"{name:40}{', '.join(each.name for each in contenders)}")


if __name__ == "__main__":
    main()
