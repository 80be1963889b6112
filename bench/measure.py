"""Running a case: contenders take turns on the same data."""

import ctypes
import gc
import math
import multiprocessing
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pandas as pd

from generated import continuous
from protocol import Case, Contender, Fitted, Sample, Settings, Split
from results import Record, Result
from suites import all_cases

# Says when it has started, and stops by itself if the benchmark is killed.
BUSY_LOOP = """
import os
parent = os.getppid()
print(flush=True)
while os.getppid() == parent:
    sum(range(100_000))
"""


def run_case(case: Case, repeats: int) -> Record:
    """A contender that fails leaves its reason, and the others run on."""
    watch_memory = case.memory and sys.platform == "linux"
    splits = [] if watch_memory else case.load()  # A fresh process loads its own.
    shape = splits[0].X.shape if splits else ()
    contenders = case.ours + case.peers
    turns: dict[str, list[Sample]] = {contender.name: [] for contender in contenders}
    failures: dict[str, str] = {}
    for repeat in range(repeats):
        first = repeat % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            if contender.name in failures:
                continue
            try:
                if watch_memory:
                    sample, shape = in_fresh_process(case, contender)
                else:
                    sample = take_turn(case, contender, splits)
                turns[contender.name].append(sample)
            except Exception as error:
                failures[contender.name] = reason(error)
    finished = [each for each in contenders if each.name not in failures]
    results = [summarise(each.name, each in case.ours, turns[each.name]) for each in finished]
    return Record(results, failures, shape)


def reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def take_turn(case: Case, contender: Contender, splits: list[Split]) -> Sample:
    warm_up(contender, splits[0], case.settings)
    with busy_process() if contender.beside_busy_process else nullcontext():
        samples = [case.measure(contender, split, case.settings) for split in splits]
    if case.phases:
        samples = [replace(each, figures={**each.figures, **each.phases}) for each in samples]
    return average(samples)


def summarise(name: str, ours: bool, turns: list[Sample]) -> Result:
    mean = average(turns)
    loss = None if math.isnan(mean.loss) else mean.loss
    return Result(name, ours, [turn.seconds for turn in turns], loss, dict(mean.figures))


def average(samples: list[Sample]) -> Sample:
    names = dict.fromkeys(name for sample in samples for name in sample.figures)
    return Sample(
        seconds=fmean(sample.seconds for sample in samples),
        loss=fmean(sample.loss for sample in samples),
        phases={},
        figures={name: fmean(each.figures.get(name, 0) for each in samples) for name in names},
    )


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
    gc.freeze()  # Or the collection before each fit would walk through every library.


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", BUSY_LOOP], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            process.stdout.readline()
            yield
        finally:
            process.kill()


def in_fresh_process(case: Case, contender: Contender) -> tuple[Sample, tuple[int, ...]]:
    """A turn with the peak resident memory that the fit adds, and the shape of its rows."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        job = (case.folder, case.name, contender.name, case.settings)
        return pool.submit(_watch_memory, *job).result()


def _watch_memory(
    folder: Path | None, case_name: str, contender_name: str, settings: Settings
) -> tuple[Sample, tuple[int, ...]]:
    case = replace(all_cases(folder)[case_name], settings=settings)
    (contender,) = (each for each in case.ours + case.peers if each.name == contender_name)
    splits, peaks = case.load()[:1], []

    def fit(split: Split, settings: Settings) -> Fitted:
        fitted = contender.fit(split, settings)
        peaks.append(_peak_mb())  # Before the test rows are scored.
        return fitted

    warm_up(contender, splits[0], settings)
    # Freed pages that the allocator still holds would hide part of the fit's needs.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
    before = _peak_mb()
    sample = take_turn(case, replace(contender, fit=fit), splits)
    figures = {**sample.figures, "peak MB": peaks[0] - before}
    return replace(sample, figures=figures), splits[0].X.shape


def _peak_mb() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
