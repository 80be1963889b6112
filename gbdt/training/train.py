"""The entry point of training."""

from collections.abc import Sequence
from typing import Any

from gbdt._threads import thread_count, usable_cpus
from gbdt.kernels.team import Team
from gbdt.model.model import Model
from gbdt.peers.group import current_peers
from gbdt.training.fitting import Fit, Stopwatch
from gbdt.training.holdout import hold_out
from gbdt.training.monitor import Callback, check_callbacks
from gbdt.training.parameters import Parameters, read_parameters
from gbdt.training.plan import Plan, resolve
from gbdt.training.problem import Problem, read_problem

MOST_THREADS_PER_CPU = 8  # More could only wait for each other, each with its own scratch space.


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

    On Ctrl-C, the ``KeyboardInterrupt`` carries the rounds done so far as its ``model``.
    """
    given, stopwatch = read_parameters(parameters), Stopwatch()
    check_callbacks(callbacks)
    with stopwatch.phase("prepare the table"):
        per_row = {"sample_weight": sample_weight, "offset": offset, "group": group}
        problem = read_problem(given, X, y, eval_set, **per_row)
    with Team(min(thread_count(given.n_jobs), MOST_THREADS_PER_CPU * usable_cpus())):
        model = _fit(problem, resolve(given, problem), callbacks or (), stopwatch)
    model.timings = dict(stopwatch.seconds)
    return model


train.__doc__ = f"{train.__doc__}{Parameters.__doc__}"


def _fit(
    problem: Problem, plan: Plan, callbacks: Sequence[Callback], stopwatch: Stopwatch
) -> Model:
    folds = []
    if problem.validation is None and (plan.early_stopping or plan.calibrate):
        folds = hold_out(problem, plan.n_folds, plan.validation_fraction, plan.random_state)
    fit = Fit(problem, folds, plan, stopwatch)
    if plan.early_stopping or not folds:
        return _run(fit, callbacks)
    # Rows were held out only to calibrate intervals, so the model itself can have them all.
    margins = _run(fit, ()).margins
    model = _run(Fit(problem, [], plan, stopwatch), callbacks)
    model.margins = margins
    return model


def _run(fit: Fit, callbacks: Sequence[Callback]) -> Model:
    try:
        fit.run(callbacks)
    except KeyboardInterrupt as interrupt:
        is_alone = current_peers().size == 1  # Calibrating takes all peers, and some may be gone.
        interrupt.model = fit.model(calibrated=is_alone)  # type: ignore[attr-defined]
        interrupt.add_note("The rounds done so far are in this exception's .model.")
        raise
    return fit.model(calibrated=True)
