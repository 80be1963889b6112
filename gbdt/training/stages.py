"""The fits that make up one training: a trial on part of the rows, then the final one."""

from collections.abc import Sequence

import numpy as np

from gbdt.model.intervals import learn_margins
from gbdt.model.model import Model
from gbdt.training.fitting import Fit, Stopwatch
from gbdt.training.holdout import hold_out
from gbdt.training.monitor import Callback
from gbdt.training.plan import Plan
from gbdt.training.problem import Problem


def run_stages(
    problem: Problem, plan: Plan, callbacks: Sequence[Callback], stopwatch: Stopwatch
) -> Model:
    folds = []
    if problem.validation is None and (plan.early_stopping or plan.calibrate):
        folds = hold_out(problem, plan.n_folds, plan.validation_fraction, plan.random_state)
    is_final = not folds or plan.early_stopping
    trial = Fit(problem, folds, plan, stopwatch)
    model = _run(trial, callbacks if is_final else ())
    if not is_final:
        model = _run(Fit(problem, [], plan, stopwatch), callbacks)
    if plan.calibrate and (held_out := trial.watched):
        quantiles = np.sort(trial.held_out_raw(), axis=1)
        quantiles, y, weight = held_out.collect(quantiles)
        model.margins = learn_margins(quantiles, y[:, 0], weight)
    return model


def _run(fit: Fit, callbacks: Sequence[Callback]) -> Model:
    try:
        fit.run(callbacks)
    except KeyboardInterrupt as interrupt:
        interrupt.model = fit.model()  # type: ignore[attr-defined]
        interrupt.add_note("The rounds done so far are in this exception's .model.")
        raise
    return fit.model()
