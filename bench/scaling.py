"""The `threads` suite: fits on one real thread and on all, and simulated on 1, 2, 16 and 64.

A simulation records a fit on one thread, divided as it would be for many, and replays the tasks
on as many ideal cores that share one GIL. It knows nothing of shared caches or memory bandwidth,
so real machines gain less. It needs Linux, a C compiler and a Python that is a shared library.
"""

import heapq
import itertools
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from shutil import copy
from typing import Any, NamedTuple
from unittest.mock import patch

from contenders import EXACT, HISTOGRAM_LOW, on_one_thread
from defaults import OURS
from generated import continuous
from protocol import Case, Contender, Sample, Settings, Split, time_fit
from real import Table

# What sharing a job costs, and each of its threads; and how long a thread that sleeps until the
# GIL is free takes to wake, and to be woken.
JOB_SECONDS, THREAD_SECONDS, WAKING_SECONDS, SIGNAL_SECONDS = 1e-6, 2e-7, 3e-5, 5e-6
SPINNING_SECONDS = 1e-4  # The longest that a thread spins for the GIL.
# Real tables of 20,000 to 100,000 training rows.
MID_SIZED = ("diamonds", "gss_wages", "vietnam_pharmacy", "vote2016", "chem97")

Entry = tuple[str, float, float]


class Job(NamedTuple):
    """``turns`` has each task's steps. Only a job of `take_turns` has several for a task."""

    n_threads: int
    turns: dict[float, deque[list["Entry | Job"]]]
    time: float


def parse(entries: Iterator[Entry]) -> tuple[list[Entry | Job], Entry]:
    """The stretches and jobs of one step, and the entry that ends it."""
    step: list[Entry | Job] = []
    for entry in entries:
        if entry[0] in ("task", "end"):
            return step, entry
        if entry[0] != "job":
            step.append(entry)
            continue
        turns, (_, last) = defaultdict(deque), parse(entries)
        while last[0] == "task":
            index, (turn, last) = last[1], parse(entries)
            turns[index].append(turn)
        step.append(Job(int(entry[1]), turns, last[2]))
    return step, ("end", 0, 0)


Process = Generator[float | None, None, None]  # Yields seconds to wait, or None to be resumed.


class Machine:
    """Has a core for every thread."""

    def __init__(self) -> None:
        self.now, self.is_locked, self.is_claimed = 0.0, False, False
        self.due: list[tuple[float, int, Process]] = []
        self.sleepers, self.order = deque[Process](), itertools.count()

    def replay(self, step: list[Entry | Job]) -> float:
        self.resume(self.perform(step))
        while self.due:
            self.now, _, self.current = heapq.heappop(self.due)
            if (seconds := next(self.current, None)) is not None:
                self.resume(self.current, seconds)
        return self.now

    def resume(self, process: Process, after: float = 0) -> None:
        heapq.heappush(self.due, (self.now + after, next(self.order), process))

    def perform(self, step: list[Entry | Job]) -> Process:
        for each in step:
            if isinstance(each, Job):
                yield from self.share(each)
            elif each[0] == "held":
                yield from self.hold(each[1])
            elif each[0] == "free":
                yield each[1]
            else:
                until = self.now + SPINNING_SECONDS
                while each[0] == "claim" and self.is_claimed and self.now < until:
                    yield JOB_SECONDS
                self.is_claimed = each[0] == "claim"

    def hold(self, seconds: float) -> Process:
        """As in CPython, a thread that wakes may find that another has taken the GIL first."""
        while self.is_locked:
            self.sleepers.append(self.current)
            yield None
        self.is_locked = True
        yield seconds + SIGNAL_SECONDS * bool(self.sleepers)
        self.is_locked = False
        if self.sleepers:
            self.resume(self.sleepers.popleft(), WAKING_SECONDS)

    def share(self, job: Job) -> Process:
        waiting, caller, n_busy = deque(job.turns.values()), self.current, job.n_threads

        def work() -> Process:
            nonlocal n_busy
            while waiting:
                turns = waiting.popleft()
                yield from self.perform(turns.popleft())
                waiting.extend([turns] if turns else [])
            if not (n_busy := n_busy - 1):
                self.resume(caller)

        for _ in range(job.n_threads):
            self.resume(work(), JOB_SECONDS + THREAD_SECONDS * job.n_threads)
        yield None


@cache
def build_recorder() -> tuple[Path, Any]:
    """The compiled module, and the folder that lasts for as long as it is held."""
    import gbdt

    folder = tempfile.TemporaryDirectory()
    source = copy(Path(__file__).with_name("recorder.pyx"), folder.name)
    variables = os.environ | {"PYTHONPATH": str(Path(gbdt.__file__).parents[1])}
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-iq", source]
    subprocess.run(command, check=True, env=variables, stdout=subprocess.DEVNULL)
    return next(Path(folder.name).glob("recorder*.so")), folder


def record(function: Callable[[], Any]) -> list[Entry]:
    """In a process that has the recorder preloaded."""
    sys.path.append(str(Path(os.environ["LD_PRELOAD"]).parent))
    import recorder

    with patch("gbdt.runtime.thread_count.usable_cpus", lambda: 64):
        entries: list[Entry] = recorder.record(function, JOB_SECONDS, THREAD_SECONDS)
    if len(entries) < 2:
        raise RuntimeError("The simulation needs a Python that was built with --enable-shared.")
    return entries


def _simulate(contender: Contender, split: Split, settings: Settings) -> Sample:
    contender.fit(continuous(200)[0], replace(settings, threads=1))
    fits = []
    entries = record(lambda: fits.append(contender.fit(split, settings)))
    seconds = Machine().replay(parse(iter(entries))[0])
    held = sum(size for kind, size, _ in entries if kind == "held")
    loss = split.loss(fits[0].predict(split.X_test))
    return Sample(seconds, loss, {}, figures={"GIL held, s": held})


def measure(real: Contender, contender: Contender, split: Split, settings: Settings) -> Sample:
    if "simulated" not in contender.name:
        # A run simulates once, but one short fit is too noisy a yardstick for it.
        n_turns = 5 if len(split.y) <= 100_000 else 1
        turns = [time_fit(contender, split, settings) for _ in range(n_turns)]
        return sorted(turns, key=lambda each: each.seconds)[n_turns // 2]
    settings = replace(settings, threads=int(contender.name.split()[-1]))
    with (
        patch.dict(os.environ, LD_PRELOAD=str(build_recorder()[0])),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(_simulate, real, split, settings).result()


def on_threads(name: str, load: Callable[[], list[Split]], real: Contender = OURS) -> Case:
    simulated = (replace(real, name=f"{real.name} simulated {n}") for n in (1, 2, 16, 64))
    ours, peers = (real, *simulated), (on_one_thread(real),)
    return Case(f"threads/{name}", lambda: load()[:1], ours, peers, measure=partial(measure, real))


def cases(tables: list[Table]) -> Iterator[Case]:
    for table in tables:
        if table.name in MID_SIZED:
            yield on_threads(f"real/{table.name}", table.as_frames)
    million = partial(continuous, 1_000_000)
    yield on_threads("1m/defaults", million)
    yield on_threads("1m/exact", million, EXACT)
    yield on_threads("1m/histogram", million, HISTOGRAM_LOW)
    yield on_threads("small/500", partial(continuous, 500))
    yield on_threads("small/2000-exact", partial(continuous, 2000), EXACT)
