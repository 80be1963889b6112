"""The entry point of training."""

from collections.abc import Sequence
from typing import Any

from gbdt.data.dataset import unpack_eval_set
from gbdt.model.model import Model
from gbdt.runtime.communicator import Communicator
from gbdt.runtime.context import Context
from gbdt.runtime.thread_count import thread_count
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.training.folds import hold_out
from gbdt.training.monitor import Callback, Stopwatch, check_callbacks
from gbdt.training.parameters import Parameters, read_parameters
from gbdt.training.plan import resolve
from gbdt.training.problem import read_problem
from gbdt.training.text import with_text_scores
from gbdt.training.trainer import Trainer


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

    ``X`` is a frame, an array or a sparse matrix. ``y``, ``sample_weight``, ``offset`` (which
    is added to the raw prediction) and ``group`` (query ids, for ranking) have an entry for each
    row. ``eval_set`` is ``(X, y)``, or a dict with those keys and any of the other three. After
    each round, each of ``callbacks`` gets a `Progress`, and may return True to stop.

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
    data: dict[str, Any],
    eval_set: dict[str, Any] | None,
    callbacks: Sequence[Callback],
    communicator: Communicator,
) -> Model:
    stopwatch, trainer, margins = Stopwatch(), None, None
    try:
        with stopwatch.phase("prepare the table"):
            problem = read_problem(given, data, eval_set, communicator)
        with ThreadPool(thread_count(given.n_jobs)) as threads:
            context = Context(threads, communicator)
            plan, folds = resolve(given, problem, context), None
            if problem.dataset.documents:
                with stopwatch.phase("score text"):
                    problem = with_text_scores(problem, plan.random_state, context)
            if problem.validation is None and (plan.early_stopping or plan.calibrate):
                folds = hold_out(problem, plan.n_folds, plan.validation_fraction, plan.random_state)
            trainer = Trainer(problem, folds, plan, context)
            if folds and not plan.early_stopping:
                # Rows are held out only to calibrate intervals, so the model can have them all.
                trainer.run((), stopwatch)
                margins, trainer = trainer.margins(), Trainer(problem, None, plan, context)
            trainer.run(callbacks, stopwatch)
            model = trainer.model(margins or trainer.margins())
    except KeyboardInterrupt as interrupt:
        so_far = given.init if isinstance(given.init, Model) else None
        if trainer:  # Calibrating takes every process, and some may be gone.
            so_far = trainer.model(margins or (trainer.margins() if context.is_alone else None))
        interrupt.model = so_far  # type: ignore[attr-defined]
        interrupt.add_note("Any rounds done so far are in this exception's .model.")
        raise
    model.timings = dict(stopwatch.seconds)
    return model
