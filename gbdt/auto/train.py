"""The entry point of training."""

from collections.abc import Sequence
from typing import Any

from gbdt._warnings import warn
from gbdt.auto.additive import with_tables
from gbdt.auto.dependence import find_dependence
from gbdt.auto.evidence import sure_gain
from gbdt.auto.fitting import AT_THE_CAP, BY_A_CALLBACK, Fitting
from gbdt.auto.inputs import Inputs, make_problem, read_rows
from gbdt.auto.keys import MATTERS, Key
from gbdt.auto.leaks import find_leak
from gbdt.auto.pairs import with_pairs
from gbdt.auto.parameters import Parameters, model_to_continue, read_parameters
from gbdt.auto.plan import Plan, report, resolve
from gbdt.auto.readings import with_readings
from gbdt.dataset.dataset import unpack_eval_set
from gbdt.explain.summary import best_round
from gbdt.fit.folds import Folds, hold_out_latest
from gbdt.fit.monitor import Callback, Stopwatch, check_callbacks
from gbdt.fit.prepared import bin_problem
from gbdt.fit.problem import Problem
from gbdt.fit.run import Run
from gbdt.model.model import Model
from gbdt.review.profile import make_profile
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

    On Ctrl-C, the ``KeyboardInterrupt`` carries the best model so far as its ``model``. Before
    training starts, that is the ``init`` model or None.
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
    stopwatch, fitting = Stopwatch(), None
    try:
        with stopwatch.phase("prepare the table"):
            inputs = data if isinstance(data, Inputs) else read_rows(given, data, communicator)
            problem, left_out = make_problem(given, inputs, eval_set), inputs.warning
            del inputs  # The problem may hold a tidied copy.
        with ThreadPool(thread_count(given.n_jobs)) as threads:
            context = Context(threads, communicator)
            with stopwatch.phase("choose folds"):
                plan = resolve(given, problem, context)
                folds = _choose_folds(problem, plan)
            with stopwatch.phase("presort"):
                binned = bin_problem(problem, plan.settings, context)
            if problem.dataset.given:
                with stopwatch.phase("read text"):
                    binned = with_readings(binned, given, plan.settings, context)
            if plan.column_pairs and not problem.earlier:
                with stopwatch.phase("pair columns"):
                    binned = with_pairs(binned, plan.settings, plan.effort, context)
            if given.ensemble == "additive":
                with stopwatch.phase("pair columns"):
                    plan = with_tables(plan, binned, context)
            fitting = Fitting(plan, report(given, plan, problem), context, stopwatch)
            judge = fitting.run(binned, folds, callbacks)
            model, keys = fitting.model(), []
            with stopwatch.phase("check the validation"):
                gains = model.feature_importances()
                if _is_unhinted(problem, plan) and model.validation["ending"] != BY_A_CALLBACK:
                    keys = fitting.serve_both_futures(gains)
                    model = fitting.model() if fitting.new_entities or fitting.later_rows else model
                leak = find_leak(given, problem.dataset, judge.prepared.problem, gains)
                doubts = left_out, leak, _doubt(given, judge, model, keys)
                if warning := " ".join(filter(None, doubts)):
                    model.validation["warning"] = warning
                levels = problem.schema.levels, judge.prepared.level_counts
                new = fitting.new_entities
                key = new.schema.inputs_of(new.gate.column)[0] if new else None
                model.profile = make_profile(model.schema, gains, problem.dataset, *levels, key)
    except KeyboardInterrupt as interrupt:
        so_far = fitting.model_so_far() if fitting and fitting.judge else model_to_continue(given)
        interrupt.model = so_far  # type: ignore[attr-defined]
        interrupt.add_note("Any rounds done so far are in this exception's .model.")
        raise
    model.timings = dict(stopwatch.seconds)
    return model


def warn_of_fits(models: Sequence[Model]) -> None:
    """Give one warning, however many fits there were and wherever they ran."""
    if doubted := [model for model in models if "warning" in model.validation]:
        warn(doubted[0].validation["warning"])


def _doubt(given: Parameters, judge: Run, model: Model, keys: list[Key]) -> str:
    """What a user should know before trusting the model, if anything."""
    problem, ending = judge.prepared.problem, model.validation["ending"]
    if problem.earlier:
        return _doubt_of_seen_rows(problem.earlier, judge) if judge.prepared.folds else ""
    if ending == BY_A_CALLBACK:
        return ""
    distance = model.n_rounds * judge.settings.learning_rate
    if judge.has_stalled() and given.ensemble == "boosting" and distance < LEAST_DISTANCE:
        return (
            f"The fit kept only {model.n_rounds} round(s), so the model is nearly a constant: no "
            f"more helped on the validation rows ({model.validation['scheme']}). Either the "
            "columns tell little about y, or those rows are unlike the others."
        )
    if keys and (found := find_dependence(judge, keys, bool(model.margins))):
        return found
    if given.n_estimators == "auto" and AT_THE_CAP in ending:
        return f"The fit {ending}. Raise learning_rate to get further."
    return ""


def _doubt_of_seen_rows(earlier: Model, judge: Run) -> str:
    """Held-out rows pass as new if the earlier model does no better on them than it validated."""
    best = best_round(earlier)
    validated = earlier.history.get("validation_loss", [])[best - 1 : best]
    board, weight = judge.scoreboard, judge.scoreboard.judged.row_weights()
    losses = board.row_losses(board.start).mean(axis=0)
    losses /= board.dataset.rows.communicator.mean(weight)
    if validated and sure_gain((1 - MATTERS) * validated[0] - losses) <= 0:
        return ""
    return (
        "The init model may have been fitted on the rows that are now held out. Their scores in "
        "history would then be too good, and would stop the fit too soon. To be sure, pass rows "
        "that it has not seen as eval_set."
    )


def _is_unhinted(problem: Problem, plan: Plan) -> bool:
    has_hint = problem.times is not None or problem.dataset.group is not None
    return _holds_out(problem, plan) and not (has_hint or problem.earlier)


def _holds_out(problem: Problem, plan: Plan) -> bool:
    return problem.validation is None and bool(plan.settings.early_stopping or plan.calibrate)


def _choose_folds(problem: Problem, plan: Plan) -> Folds | None:
    if not _holds_out(problem, plan):
        return None
    dataset, sizes = problem.dataset, (plan.n_folds, plan.validation_fraction)
    if problem.times is not None:
        return hold_out_latest(dataset, problem.times, *sizes)
    return problem.hold_out(*sizes, plan.settings.random_state)
