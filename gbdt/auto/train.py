"""The entry point of training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gbdt._warnings import warn
from gbdt.auto.dependence import find_dependence
from gbdt.auto.pairs import with_pairs
from gbdt.auto.parameters import Parameters, model_to_continue, read_parameters
from gbdt.auto.plan import Plan, resolve
from gbdt.auto.text import with_text_scores
from gbdt.dataset.dataset import unpack_eval_set
from gbdt.fit.folds import Folds, hold_out, hold_out_latest
from gbdt.fit.monitor import Callback, Stopwatch, check_callbacks
from gbdt.fit.problem import Inputs, Problem, make_problem, read_rows
from gbdt.fit.trainer import AT_THE_CAP, BY_A_CALLBACK, Trainer
from gbdt.model.model import Model
from gbdt.runtime.communicator import Communicator
from gbdt.runtime.context import Context
from gbdt.runtime.thread_count import thread_count
from gbdt.runtime.thread_pool import ThreadPool

LEAST_DISTANCE = 0.25  # Rounds times the learning rate. Less takes a fifth of a step to the target.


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
    model = fit(given, data, eval_set, callbacks or (), Communicator())
    warn_of_fits([model])
    return model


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
            with stopwatch.phase("check the validation"):
                if warning := _doubt(given, stages.judge or stages.trainer, folds, model):
                    model.validation["warning"] = warning
    except KeyboardInterrupt as interrupt:
        so_far = stages.model_so_far() if stages else model_to_continue(given)
        interrupt.model = so_far  # type: ignore[attr-defined]
        interrupt.add_note("Any rounds done so far are in this exception's .model.")
        raise
    model.timings = dict(stopwatch.seconds)
    return model


def warn_of_fits(models: Sequence[Model]) -> None:
    """Give one warning, however many fits there were and wherever they ran."""
    if doubted := [model for model in models if "warning" in model.validation]:
        warn(doubted[0].validation["warning"])


def _doubt(given: Parameters, judge: Trainer, folds: Folds | None, model: Model) -> str:
    """What a user should know before trusting the model, if anything."""
    problem, plan = judge.problem, judge.plan
    if problem.earlier or judge.ending == BY_A_CALLBACK:
        return ""
    distance = judge.n_kept_rounds * plan.learning_rate
    if judge.has_stalled() and plan.ensemble == "boosting" and distance < LEAST_DISTANCE:
        return (
            f"The fit kept only {model.n_rounds} round(s), so the model is nearly a constant: no "
            f"more helped on the validation rows ({model.validation['scheme']}). Either the "
            "columns tell little about y, or those rows are unlike the others."
        )
    is_unhinted = folds and problem.times is None and problem.dataset.group is None
    if is_unhinted and (found := find_dependence(problem, plan, judge.context, model)):
        return found
    if given.n_estimators == "auto" and AT_THE_CAP in judge.ending:
        return f"The fit {judge.ending}. Raise learning_rate to get further."
    return ""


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
