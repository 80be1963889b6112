"""The `raw` suite: a folder of CSV files, each used just as `pandas.read_csv` returns it."""

import csv
import pickle
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import defaults
from expert import EXPERT, parse_dates
from protocol import Case, Contender, Sample, Settings, Split, fit_and_score, settle
from real import folds

TASKS = ("regression", "binary", "multiclass")
PEERS = (EXPERT, defaults.LIGHTGBM, defaults.CATBOOST, defaults.CHIMERABOOST)


@dataclass(frozen=True)
class RawTable:
    """One line of the folder's `index.csv`."""

    path: Path
    task: str
    target: str
    time_column: str

    def load(self) -> list[Split]:
        frame = pd.read_csv(self.path, low_memory=False)
        for name in filter(None, (self.target, self.time_column)):
            if name not in frame:
                raise SystemExit(f"index.csv names the column {name!r}, which {self.path} lacks.")
        frame = frame.dropna(subset=[self.target])
        target = frame.pop(self.target)
        if self.task == "regression":
            y, n_classes = target.to_numpy(float), 0
        else:
            y, classes = pd.factorize(target, sort=True)
            n_classes = len(classes)
        return [
            Split(frame.iloc[train], y[train], frame.iloc[test], y[test], n_classes)
            for train, test in self._folds(frame)
        ]

    def _folds(self, frame: pd.DataFrame) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A time series tests on its last quarter."""
        if not self.time_column:
            yield from folds(len(frame))
            return
        when = frame[self.time_column]
        when = when if pd.api.types.is_numeric_dtype(when) else parse_dates(when)
        is_late = (when > when.quantile(0.75)).to_numpy()
        yield np.flatnonzero(~is_late), np.flatnonzero(is_late)


def time_fit_and_use(contender: Contender, split: Split, settings: Settings) -> Sample:
    """Also weighs the pickled model, and times a second prediction of the test frame."""
    fitted, sample = fit_and_score(contender, split, settings)
    settle()
    start = time.perf_counter()
    fitted.predict(split.X_test)
    seconds = time.perf_counter() - start
    figures = {"predict s": seconds, "model MB": len(pickle.dumps(fitted.model)) / 1e6}
    return replace(sample, figures=figures)


def cases(folder: Path) -> Iterator[Case]:
    """Cases are named `raw/KIND/NAME`, or `raw/NAME` where the index gives no kind."""
    index = folder / "index.csv"
    if not index.is_file():
        raise SystemExit(f"{index} is missing. It lists each table's name, task and target.")
    with index.open(encoding="utf-8-sig", newline="") as file:
        lines = list(csv.DictReader(file))
    for number, line in enumerate(lines, start=2):
        name, task, target = (line.get(key) for key in ("name", "task", "target"))
        if not name or not target or task not in TASKS:
            raise SystemExit(f"Line {number} of {index} needs a name, a target and a task {TASKS}.")
        paths = sorted(path for path in folder.iterdir() if path.name.startswith(f"{name}.csv"))
        if not paths:
            raise SystemExit(f"{folder} has no {name}.csv, plain or compressed.")
        table = RawTable(paths[0], task, target, line.get("time_column") or "")
        title = "/".join(filter(None, ("raw", line.get("kind"), name)))
        yield Case(
            title, table.load, (defaults.OURS,), PEERS, measure=time_fit_and_use, folder=folder
        )
