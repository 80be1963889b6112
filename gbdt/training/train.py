"""The entry point of training."""

from collections.abc import Sequence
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
from gbdt.training.parameters import Parameters, read_parameters
from gbdt.training.plan import Plan, resolve
from gbdt.training.problem import Problem, Reading, make_problem, read_rows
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
    data: dict[str, Any] | Reading,
    eval_set: dict[str, Any] | None,
    callbacks: Sequence[Callback],
    communicator: Communicator,
) -> Model:
    """``data`` is what `read_rows` takes, or what it gave."""
    stopwatch, trainer, judge, margins = Stopwatch(), None, None, None
    try:
        with stopwatch.phase("prepare the table"):
            reading = data if isinstance(data, Reading) else read_rows(given, data, communicator)
            problem = make_problem(given, reading, eval_set)
            del reading  # The problem may hold a tidied copy.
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
            trainer = Trainer(problem, folds, plan, context)
            if folds and not plan.early_stopping:
                # Rows are held out only to calibrate intervals, so the model can have them all.
                trainer.run((), stopwatch)
                margins, trainer = trainer.margins(), Trainer(problem, None, plan, context)
            trainer.run(callbacks, stopwatch)
            margins = margins or trainer.margins()
            if plan.refit:
                refitter = trainer.refitter()
                refitter.run((), stopwatch)
                judge, trainer = trainer, refitter
            model = trainer.model(margins, judge)
    except KeyboardInterrupt as interrupt:
        so_far = given.init if isinstance(given.init, Model) else None
        if trainer:  # Calibrating takes every process, and some may be gone.
            so_far = trainer.model(
                margins or (trainer.margins() if context.is_alone else None), judge
            )
        interrupt.model = so_far  # type: ignore[attr-defined]
        interrupt.add_note("Any rounds done so far are in this exception's .model.")
        raise
    if (
        given.n_estimators == "auto"
        and not problem.earlier
        and AT_THE_CAP in model.validation["ending"]
    ):
        warn(f"The fit {model.validation['ending']}. Raise learning_rate to get further.")
    model.timings = dict(stopwatch.seconds)
    return model


def _choose_folds(problem: Problem, plan: Plan) -> Folds | None:
    if problem.validation is not None or not (plan.early_stopping or plan.calibrate):
        return None
    dataset, sizes = problem.dataset, (plan.n_folds, plan.validation_fraction)
    if problem.times is not None:
        return hold_out_latest(dataset, problem.times, *sizes)
    return hold_out(
        dataset, problem.units(), *sizes, plan.random_state, problem.classes is not None
    )
