"""The vocabulary of the benchmark: data, settings, contenders, and how one fit is timed."""

import gc
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True)
class Split:
    """Training and test rows. `X` is an array, a sparse matrix or a pandas frame."""

    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    n_classes: int = 0  # 0 for regression; labels are 0..n_classes-1.
    categorical: tuple[int, ...] = ()  # Columns of an array that hold category codes.

    def __post_init__(self) -> None:
        # No contender can alter the next one's data, and hessboost may borrow it without a copy.
        array = self.X
        while isinstance(array, np.ndarray):
            array.flags.writeable = False
            array = array.base

    def by_task(self, regression: T, binary: T, multiclass: T) -> T:
        return {0: regression, 2: binary}.get(self.n_classes, multiclass)

    def loss(self, predicted: np.ndarray) -> float:
        """Test RMSE, or log loss. For two classes, the second's probability is enough."""
        predicted = np.asarray(predicted, dtype=np.float64)
        if not self.n_classes:
            return float(np.sqrt(np.mean((predicted - self.y_test) ** 2)))
        predicted = predicted.reshape(len(self.y_test), -1)
        if predicted.shape[1] == 1:
            predicted = np.column_stack([1 - predicted, predicted])
        chosen = predicted[np.arange(len(self.y_test)), self.y_test]
        return float(-np.mean(np.log(np.clip(chosen, 1e-15, 1))))


@dataclass(frozen=True)
class Settings:
    """The conditions that every contender translates into its own parameters."""

    trees: int = 100
    leaves: int = 31
    depth: int | None = None
    rate: float = 0.1
    min_rows: int = 20
    l2: float = 1.0
    threads: int = 2
    overrides: Mapping[str, Any] = field(default_factory=dict)  # For gbdt alone.


@dataclass(frozen=True)
class Fitted:
    """A trained model. `predict` gives values for regression, and otherwise probabilities."""

    predict: Callable[[Any], Any]
    phases: Mapping[str, float] = field(default_factory=dict)
    model: Any = None  # What a user would pickle.


@dataclass(frozen=True)
class Contender:
    """One library in one set-up. `fit` does all the work that follows from the user's data."""

    name: str
    module: str
    fit: Callable[[Split, Settings], Fitted]
    beside_busy_process: bool = False


@dataclass(frozen=True)
class Sample:
    """One timed run."""

    seconds: float
    loss: float
    phases: Mapping[str, float]
    figures: Mapping[str, float] = field(default_factory=dict)  # Further columns of the report.


def time_fit(contender: Contender, split: Split, settings: Settings) -> Sample:
    return fit_and_score(contender, split, settings)[1]


def fit_and_score(contender: Contender, split: Split, settings: Settings) -> tuple[Fitted, Sample]:
    """Time the whole fit, preparation included; score it off the clock."""
    settle()
    start = time.perf_counter()
    fitted = contender.fit(split, settings)
    seconds = time.perf_counter() - start
    return fitted, Sample(seconds, split.loss(fitted.predict(split.X_test)), fitted.phases)


def settle(step: float = 0.02, limit: float = 2.0) -> None:
    """Wait until this process is idle.

    Thread pools spin after their last job, LLVM's OpenMP for 200 ms, and would take CPU time
    from the next contender.
    """
    gc.collect()
    for _ in range(round(limit / step)):
        before = time.process_time()
        time.sleep(step)
        if time.process_time() - before < step / 10:
            return


@dataclass(frozen=True)
class Case:
    """A named comparison, `suite/case`. Each of `ours` is held against the fastest of `peers`."""

    name: str
    load: Callable[[], list[Split]]
    ours: tuple[Contender, ...]
    peers: tuple[Contender, ...]
    settings: Settings = field(default_factory=Settings)
    measure: Callable[[Contender, Split, Settings], Sample] = time_fit
    memory: bool = False  # Take each turn in a fresh process, and measure its peak memory.
    phases: bool = False  # Also report where our time goes.
    folder: Path | None = None  # Of the user's tables, if the case is one of them.
