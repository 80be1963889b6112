"""The run behind docs/benchmarks.md, in order of importance: `python bench/run.py --published`."""

import shlex
from itertools import takewhile
from typing import NamedTuple

CPU_LEVEL = "v3"  # AVX2, which most machines have. It binds gbdt alone.
QUICK_PEERS = "--only gbdt,lightgbm,hessboost,bonsai"
# All of them would take an hour.
REGRET_TABLES = "untuned txhousing savings milk births contraception movie_ratings card_ drift"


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
    Step(150, f"tables --repeats 3 {QUICK_PEERS}"),
    Step(170, "held-out --repeats 1"),
    Step(140, "effort --repeats 1"),
    Step(55, f"continuous/20k continuous/150k --repeats 3 {QUICK_PEERS}"),
    Step(95, f"continuous/1m --repeats 2 {QUICK_PEERS}"),
    Step(45, "depth5 --repeats 3 --only gbdt,xgboost"),
    Step(50, "hard --repeats 2"),
    Step(90, "memory --repeats 1"),
    Step(
        25,
        "serving/batch serving/row serving/shap serving/interactions "
        "serving/catboost-batch serving/catboost-row serving/tree-table --repeats 3",
    ),
    Step(100, "served-json served-pandas served-polars/c* served-arrow/c* --repeats 3"),
    Step(400, "threads --repeats 2"),
    Step(100, "dask/histogram-2m dask/exact-* --repeats 1 --only gbdt,lightgbm"),
    Step(120, "large --repeats 1"),
    Step(120, "additive --repeats 1"),
    Step(15, "exports --repeats 1"),
    Step(95, "raw --repeats 1 --only gbdt,expert"),
    Step(45, "raw-exports/sql --repeats 1"),
    Step(110, "frames dependent messy --repeats 1"),
    Step(50, "toolkit intervals busy cv/20k survival/*-10k labels/*-10k --repeats 2"),
    Step(105, "shapes sparse forests survival/real --repeats 1"),
    Step(50, "explaining reading --repeats 1"),
    Step(30, "streamed/3m --repeats 1"),
    Step(85, "dask/defaults-2m --repeats 1"),
    Step(220, " ".join(f"regret/*{name}*" for name in REGRET_TABLES.split()) + " --seed 2"),
]
