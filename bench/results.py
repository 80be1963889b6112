"""What a run found, and the file that keeps it."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import median
from typing import Any

PUBLISHED = Path(__file__).with_name("results.json")
EVERYONE = "every contender"


@dataclass(frozen=True)
class Result:
    """One contender on one case. Times and losses are means over the folds."""

    contender: str
    ours: bool
    repeats: list[float]  # Seconds.
    loss: float | None
    figures: dict[str, float] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return median(self.repeats)


@dataclass(frozen=True)
class Record:
    """One run of one case. A later run replaces it whole, so peers are always of the same run."""

    results: list[Result] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # Reasons, by contender.
    shape: tuple[int, ...] = ()
    machine: dict[str, Any] = field(default_factory=dict)

    def named(self, pattern: str) -> list[Result]:
        return [each for each in self.results if fnmatchcase(each.contender, pattern)]

    @property
    def peers(self) -> list[Result]:
        return [each for each in self.results if not each.ours]


Records = dict[str, Record]


def fastest(results: list[Result]) -> Result | None:
    return min(results, key=lambda each: each.seconds, default=None)


def matches(case: str, pattern: str) -> bool:
    """A pattern names cases, or a suite or group that holds them."""
    return fnmatchcase(case, pattern) or fnmatchcase(case, f"{pattern}/*")


def load(path: Path) -> Records:
    saved = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {"cases": {}}
    return {
        name: Record(
            [Result(**each) for each in case["results"]],
            case["failures"],
            tuple(case["shape"]),
            saved["machines"][case["machine"]],
        )
        for name, case in saved["cases"].items()
    }


def save(records: Records, path: Path) -> None:
    """A line for each machine and each case, with numbers of six digits."""
    machines: list[dict[str, Any]] = []

    def lines() -> Iterator[str]:
        for name, record in records.items():
            if record.machine not in machines:
                machines.append(record.machine)
            text = json.dumps(asdict(record) | {"machine": machines.index(record.machine)})
            rounded = json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}"))
            yield f"{json.dumps(name)}:{json.dumps(rounded, separators=(',', ':'))}"

    cases = ",\n".join(lines())
    described = ",\n".join(map(json.dumps, machines))
    draft = path.with_suffix(".part")  # So that an interrupted run leaves a whole file.
    draft.write_text(f'{{"machines":[\n{described}\n],"cases":{{\n{cases}\n}}}}\n', "utf-8")
    draft.replace(path)
