"""The entry point of training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gbdt._warnings import warn
from gbdt.data.dataset import unpack_eval_set
from gbdt.model.model import Model
from gbdt.runtime.communicator import Communicator
from gbdt.runtime.context import Context
from gbdt.runtime.thread_count import thread_count
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.training.monitor import Callback, Stopwatch, check_callbacks
from gbdt.training.pairs import with_pairs
from gbdt.training.parameters import Parameters, model_to_continue, read_parameters
from gbdt.training.plan import Plan, resolve
from gbdt.training.problem import Inputs, Problem, make_problem, read_rows
from gbdt.training.text import with_text_scores
from gbdt.training.trainer import AT_THE_CAP, Trainer
from gbdt.validation.folds import Folds, hold_out, hold_out_latest


def train(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    group: Any = None,
    eval_set: Any = None,
    callbacks: Sequence[Callback] | None = None,
    **parameters: Any,
) -> Model:
    """Fit gradient-boosted trees to a table, and return the model.

    ``X`` is a frame, an array or a sparse matrix; or the path of a Parquet file or folder, an Arrow
    dataset or a polars lazy frame, which are streamed. ``y``, ``sample_weight``, ``offset`` (which
    is added to the raw prediction) and ``group`` (ids of rows that belong together, or queries)
    each have an entry for each row, or name a column. ``eval_set`` is ``(X, y)``, or a dict with
    those keys and any of the other three. After each round, each of ``callbacks`` gets a
    `Progress`, and may return True to stop.

    On Ctrl-C, the ``KeyboardInterrupt`` carries the rounds done so far as its ``model``. While
    the table is still being read, that is the ``init`` model or None.
    """
    given = read_parameters(parameters)
    check_callbacks(callbacks)
    data = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset, "group": group}
    eval_set = None if eval_set is None else unpack_eval_set(eval_set)
    return fit(given, data, eval_set, callbacks or (), Communicator())


train.__doc__ = f"{train.__doc__}{Parameters.__doc__}"


def fit(
    given: Parameters,
    data: dict[str, Any] | Inputs,
    eval_set: dict[str, Any] | None,
    callbacks: Sequence[Callback],
    communicator: Communicator,
) -> Model:
    """``data`` is what `read_rows` takes, or what it gave."""
    stopwatch, stages = Stopwatch(), None
    try:
        with stopwatch.phase("prepare the table"):
            inputs = data if isinstance(data, Inputs) else read_rows(given, data, communicator)
            problem = make_problem(given, inputs, eval_set)
            del inputs  # The problem may hold a tidied copy.
        with ThreadPool(thread_count(given.n_jobs)) as threads:
            context = Context(threads, communicator)
            with stopwatch.phase("choose folds"):
                plan = resolve(given, problem, context)
                folds = _choose_folds(problem, plan)
            if problem.dataset.documents:
                with stopwatch.phase("score text"):
                    problem = with_text_scores(problem, plan.random_state, context)
            if plan.column_pairs:
                with stopwatch.phase("pair columns"):
                    problem = with_pairs(problem, plan, context)
            stages = _Stages(Trainer(problem, folds, plan, context))
            model = stages.run(callbacks, stopwatch)
    except KeyboardInterrupt as interrupt:
        so_far = stages.model_so_far() if stages else model_to_continue(given)
        interrupt.model = so_far  # type: ignore[attr-defined]
        interrupt.add_note("Any rounds done so far are in this exception's .model.")
        raise
    ending = model.validation["ending"]
    if given.n_estimators == "auto" and not problem.earlier and AT_THE_CAP in ending:
        warn(f"The fit {ending}. Raise learning_rate to get further.")
    model.timings = dict(stopwatch.seconds)
    return model


@dataclass
class _Stages:
    """A fit may train once to calibrate intervals, once in earnest, and once more to refit."""

    trainer: Trainer  # Whose trees make the model.
    judge: Trainer | None = None  # After a refit, the trainer that chose the rounds.
    margins: list[list[float]] | None = None

    def run(self, callbacks: Sequence[Callback], stopwatch: Stopwatch) -> Model:
        plan = self.trainer.plan
        if self.trainer.folds and not plan.early_stopping:
            # Rows are held out only to calibrate intervals, so the model can have them all.
            self.trainer.run((), stopwatch)
            self.margins = self.trainer.margins()
            self.trainer = Trainer(self.trainer.problem, None, plan, self.trainer.context)
        self.trainer.run(callbacks, stopwatch)
        self.margins = self.margins or self.trainer.margins()
        if plan.refit:
            refitter = self.trainer.refitter()
            refitter.run((), stopwatch)
            self.judge, self.trainer = self.trainer, refitter
        return self.trainer.model(self.margins, self.judge)

    def model_so_far(self) -> Model:
        if self.trainer.context.is_alone:  # Calibrating takes every process, and some may be gone.
            self.margins = self.margins or self.trainer.margins()
        return self.trainer.model(self.margins, self.judge)


def _choose_folds(problem: Problem, plan: Plan) -> Folds | None:
    if problem.validation is not None or not (plan.early_stopping or plan.calibrate):
        return None
    dataset, sizes = problem.dataset, (plan.n_folds, plan.validation_fraction)
    if problem.times is not None:
        return hold_out_latest(dataset, problem.times, *sizes)
    has_classes = problem.classes is not None
    return hold_out(dataset, problem.units(), *sizes, plan.random_state, has_classes)
