"""The entry point of training."""

from collections.abc import Sequence
from typing import Any

from gbdt._threads import thread_count, usable_cpus
from gbdt.kernels.team import Team
from gbdt.model.model import Model
from gbdt.training.fitting import Stopwatch
from gbdt.training.monitor import Callback, check_callbacks
from gbdt.training.parameters import Parameters, read_parameters
from gbdt.training.plan import resolve
from gbdt.training.problem import read_problem
from gbdt.training.stages import run_stages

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
        model = run_stages(problem, resolve(given, problem), callbacks or (), stopwatch)
    model.timings = dict(stopwatch.seconds)
    return model


train.__doc__ = f"{train.__doc__}{Parameters.__doc__}"
