"""The run behind docs/benchmarks.md, in order of importance: `python bench/run.py --published`."""

import shlex
from itertools import takewhile
from typing import NamedTuple

CPU_LEVEL = "v3"  # AVX2, which most machines have. It binds gbdt alone.
QUICK_PEERS = "--only gbdt,lightgbm,hessboost,bonsai"


class Step(NamedTuple):
    seconds: int  # A rough estimate, for two CPUs.
    command: str  # The arguments of run.py, patterns first.

    @property
    def most_seconds(self) -> int:
        """After which the step is taken to hang. `--resume` goes on from its last case."""
        return 3 * self.seconds + 120

    @property
    def arguments(self) -> list[str]:
        return shlex.split(self.command)

    @property
    def suites(self) -> set[str]:
        patterns = takewhile(lambda word: not word.startswith("--"), self.arguments)
        return {pattern.partition("/")[0] for pattern in patterns}


STEPS = [
    Step(130, f"tables --repeats 3 {QUICK_PEERS}"),
    Step(160, "held-out --repeats 1"),
    Step(55, f"continuous/20k continuous/150k --repeats 3 {QUICK_PEERS}"),
    Step(85, f"continuous/1m --repeats 2 {QUICK_PEERS}"),
    Step(45, "depth5 --repeats 1"),
    Step(30, "hard --repeats 1"),
    Step(85, "memory --repeats 1"),
    Step(110, "large --repeats 1"),
    Step(25, "serving --repeats 3"),
    Step(55, "served-json served-pandas served-polars/c* served-arrow/c* --repeats 3"),
    Step(240, "threads --repeats 1"),
    Step(130, "effort --repeats 1"),
    Step(80, "dask/histogram-2m dask/exact-* --repeats 1 --only gbdt,lightgbm"),
    Step(130, "regret --every 3 --seed 2"),
    Step(80, "raw --repeats 1 --only gbdt,expert"),
    Step(55, "frames dependent messy --repeats 1"),
    Step(40, "toolkit intervals busy cv/20k survival/*-10k labels/*-10k --repeats 2"),
    Step(70, "shapes sparse forests survival/real --repeats 1"),
    Step(35, "explaining reading --repeats 1"),
    Step(35, "streamed/3m --repeats 1"),
    Step(85, "dask/defaults-2m --repeats 1"),
]
