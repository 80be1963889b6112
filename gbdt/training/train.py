"""The entry point of training."""

from collections.abc import Sequence
from typing import Any

from gbdt._threads import thread_count, usable_cpus
from gbdt.kernels.team import Team
from gbdt.model.model import Model
from gbdt.training.fitting import Fit, Stopwatch
from gbdt.training.holdout import hold_out
from gbdt.training.monitor import Callback
from gbdt.training.parameters import Parameters, read_parameters
from gbdt.training.plan import resolve
from gbdt.training.problem import read_problem

MOST_THREADS_PER_CPU = 8  # More could only wait for each other, each with its own scratch space.


def train(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    eval_set: Any = None,
    callbacks: Sequence[Callback] | None = None,
    **parameters: Any,
) -> Model:
    """Fit gradient-boosted trees to a table, and return the model.

    ``X`` is a frame, an array or a sparse matrix. ``y``, ``sample_weight`` and ``offset`` (which
    is added to the raw prediction) have an entry for each row. ``eval_set`` is ``(X, y)``, or a
    dict with those keys and any of the other two. After each round, each of ``callbacks`` gets a
    `Progress`, and may return True to stop.

    On Ctrl-C, the ``KeyboardInterrupt`` carries the rounds done so far as its ``model``.
    """
    given, stopwatch = read_parameters(parameters), Stopwatch()
    if not isinstance(callbacks, Sequence | None) or not all(map(callable, callbacks or ())):
        raise TypeError(f"callbacks must be a list of functions, but it is {callbacks!r}.")
    with stopwatch.phase("prepare the table"):
        problem = read_problem(given, X, y, eval_set, sample_weight=sample_weight, offset=offset)
        plan = resolve(given, problem.sample, problem.validation is not None)
        if plan.early_stopping and problem.validation is None:
            problem = hold_out(problem, plan.validation_fraction, plan.random_state)
    with Team(min(thread_count(plan.n_jobs), MOST_THREADS_PER_CPU * usable_cpus())):
        fit = Fit(problem, plan, stopwatch)
        try:
            fit.run(callbacks or ())
        except KeyboardInterrupt as interrupt:
            interrupt.model = fit.model()  # type: ignore[attr-defined]
            interrupt.add_note("The rounds done so far are in this exception's .model.")
            raise
    model = fit.model()
    model.timings = dict(stopwatch.seconds)
    return model


train.__doc__ = f"{train.__doc__}{Parameters.__doc__}"
