"""Running a case: contenders take turns on the same data, and memory is measured apart."""

import ctypes
import multiprocessing
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, median

import pandas as pd

from generated import continuous
from protocol import Case, Contender, Refused, Sample, Settings, Split
from suites import all_cases

# Says when it has started, and stops by itself if the benchmark is killed.
BUSY_LOOP = """
import os
parent = os.getppid()
print(flush=True)
while os.getppid() == parent:
    sum(range(100_000))
"""


@dataclass(frozen=True)
class Result:
    """One contender on one case. Times and losses are means over the folds."""

    case: str
    contender: str
    ours: bool
    rows: int
    columns: int
    seconds: float  # The median of `repeats`.
    repeats: list[float]
    loss: float
    phases: dict[str, float]
    peak_mb: float | None
    predict_seconds: float | None = None  # For the test rows.
    model_mb: float | None = None
    figures: dict[str, float] = field(default_factory=dict)

    @property
    def suite(self) -> str:
        return self.case.partition("/")[0]


def run_case(case: Case, repeats: int) -> tuple[list[Result], dict[str, str]]:
    """Return the results, and the reason of each contender that refused the case."""
    splits = case.load()
    contenders = case.ours + case.peers
    for contender in contenders:
        warm_up(contender, splits[0], case.settings)
    turns: dict[str, list[Sample]] = {contender.name: [] for contender in contenders}
    refusals: dict[str, str] = {}
    for repeat in range(repeats):
        first = repeat % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            if contender.name in refusals:
                continue
            try:
                turns[contender.name].append(take_turn(case, contender, splits))
            except Refused as error:
                refusals[contender.name] = str(error)
    shape = splits[0].X.shape
    del splits  # The memory runs load their own copy.
    finished = [each for each in contenders if each.name not in refusals]
    return [summarise(case, each, turns[each.name], shape) for each in finished], refusals


def take_turn(case: Case, contender: Contender, splits: list[Split]) -> Sample:
    with busy_process() if contender.beside_busy_process else nullcontext():
        return average([case.measure(contender, split, case.settings) for split in splits])


def summarise(
    case: Case, contender: Contender, turns: list[Sample], shape: tuple[int, int]
) -> Result:
    mean = average(turns)
    times = [turn.seconds for turn in turns]
    return Result(
        case=case.name,
        contender=contender.name,
        ours=contender in case.ours,
        rows=shape[0],
        columns=shape[1],
        seconds=median(times),
        repeats=times,
        loss=mean.loss,
        phases=dict(mean.phases),
        peak_mb=peak_memory(case, contender) if case.memory else None,
        predict_seconds=mean.predict_seconds,
        model_mb=mean.model_mb,
        figures=dict(mean.figures),
    )


def average(samples: list[Sample]) -> Sample:
    names = dict.fromkeys(name for sample in samples for name in sample.phases)
    return Sample(
        seconds=fmean(sample.seconds for sample in samples),
        loss=fmean(sample.loss for sample in samples),
        phases={name: fmean(sample.phases.get(name, 0) for sample in samples) for name in names},
        predict_seconds=_mean_if_measured([sample.predict_seconds for sample in samples]),
        model_mb=_mean_if_measured([sample.model_mb for sample in samples]),
        figures={name: fmean(s.figures[name] for s in samples) for name in samples[0].figures},
    )


def _mean_if_measured(values: list[float | None]) -> float | None:
    return None if None in values else fmean(values)


_warm: set[str] = set()


def warm_up(contender: Contender, like: Split, settings: Settings) -> None:
    """Keep imports, compilation and thread start-up off the clock, with one tiny fit."""
    if contender.name in _warm:
        return
    _warm.add(contender.name)
    (tiny,) = continuous(200)
    if isinstance(like.X, pd.DataFrame):
        tiny = replace(tiny, X=pd.DataFrame(tiny.X).add_prefix("x"))
    # Overrides may name columns or a loss that only the real data has.
    contender.fit(tiny, replace(settings, trees=3, overrides={}))


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", BUSY_LOOP], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            process.stdout.readline()
            yield
        finally:
            process.kill()


def peak_memory(case: Case, contender: Contender) -> float | None:
    """Peak resident megabytes that one fit adds to a fresh process holding the data (Linux)."""
    if sys.platform != "linux":
        return None
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        job = (case.folder, case.name, contender.name, case.settings)
        return pool.submit(_fit_and_watch_memory, *job).result()


def _fit_and_watch_memory(
    folder: Path | None, case_name: str, contender_name: str, settings: Settings
) -> float:
    case = all_cases(folder)[case_name]
    (contender,) = (each for each in case.ours + case.peers if each.name == contender_name)
    split = case.load()[0]
    warm_up(contender, split, settings)
    # Freed pages that the allocator still holds would hide part of the fit's needs.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
    before = _peak_mb()
    contender.fit(split, settings)
    return _peak_mb() - before


def _peak_mb() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
