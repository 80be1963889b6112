"""A fit's parameters once `defaults` has decided each "auto", and as a model reports them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from gbdt.auto.blend import varied_parameters
from gbdt.auto.class_weights import with_text_keys
from gbdt.auto.defaults import choose, round_price, why_no_pairs
from gbdt.auto.parameters import Parameters, describe, is_tuned
from gbdt.auto.trend import why_no_trend
from gbdt.fit.problem import Problem
from gbdt.fit.settings import Settings
from gbdt.learner.leaves import Leaves
from gbdt.runtime.context import Context


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The main run's settings, and the parameters that say which runs there are."""

    settings: Settings
    n_folds: int
    validation_fraction: float
    refit: bool
    calibrate: bool
    column_pairs: bool
    n_interactions: int | Literal["auto"]
    trend: bool | str
    effort: float
    budget: float  # The effort, less what the size of the table takes.
    is_tuned: bool
    free: frozenset[str]  # The parameters that were left at "auto".
    may_gate: bool  # A gate makes every tree deeper, and its column part of every branch.
    shifts_baseline: bool

    @property
    def spare(self) -> float:
        """What is left of the budget after the first ensemble, in multiples of its cost."""
        return 0.0 if self.settings.ensemble == "additive" else float(self.budget**0.7 - 1)


def resolve(given: Parameters, problem: Problem, context: Context) -> Plan:
    choices = choose(given, problem, _hessian_unit(given, problem, context))
    values = choices | {
        name: v for name, v in vars(given).items() if v != "auto" or name not in choices
    }
    if values["refit"] == "auto":
        is_timed = given.time_column is not None and problem.validation is None
        values["refit"] = is_timed and bool(values["early_stopping"])
    if problem.objective.n_outputs == 1:
        values["multi_strategy"] = "one_output_per_tree"
    values["random_state"] = draw_seed(given.random_state)
    if values["trend"] == "auto" and (
        why_no_trend(given, problem) or not (is_tuned(given) and values["refit"])
    ):
        values["trend"] = False
    if problem.earlier and "trend" in problem.earlier.validation:
        values["trend"] = False  # It keeps its trend, so the parameter of its first fit may stay.
    is_limited = given.max_depth or given.max_leaf_nodes == 2 or given.interaction_cst
    is_limited = is_limited or given.ensemble == "additive"
    has_shares = problem.classes is not None and problem.objective.link in ("logistic", "softmax")
    values |= {
        "tables": (),
        "is_tuned": is_tuned(given),
        "free": frozenset(name for name, value in vars(given).items() if value == "auto"),
        "may_gate": is_tuned(given) and bool(values["early_stopping"]) and not is_limited,
        "round_price": round_price(values, problem) if is_tuned(given) else 0.0,
        "shifts_baseline": has_shares and given.init == "auto",
    }
    values["settings"] = Settings(**{each.name: values[each.name] for each in fields(Settings)})
    plan = Plan(**{each.name: values[each.name] for each in fields(Plan)})
    _check_against_data(given, plan, problem)
    return plan


def report(given: Parameters, plan: Plan, problem: Problem) -> dict[str, Any]:
    """A model's ``parameters``, which replay its fit. Those without effect stay "auto"."""
    settings, decided = plan.settings, vars(given) | vars(plan) | vars(plan.settings)
    holds_out = problem.validation is None and (settings.early_stopping or plan.calibrate)
    has_effect = {
        "max_bins": settings.split_search != "exact",
        "learning_rate": settings.ensemble != "forest",
        # A set number of rounds would rule out the effort.
        "n_estimators": settings.early_stopping or plan.effort == 1,
        "n_iter_no_change": settings.early_stopping,
        "sampling": settings.sampling == "uniform" or settings.subsample < 1,
        "validation_fraction": holds_out,
    }
    has_effect |= dict.fromkeys(varied_parameters(plan.settings, plan.spare, plan.free), False)
    values = {name: decided[name] if has_effect.get(name, True) else "auto" for name in vars(given)}
    for name in ("monotonic_cst", "column_kinds"):
        if isinstance(by_column := values[name], Mapping):  # JSON has only text for keys.
            labels = map(problem.schema.label, problem.schema.positions(by_column, name))
            values[name] = dict(zip(labels, by_column.values(), strict=True))
    if isinstance(given.class_weight, Mapping):
        values["class_weight"] = with_text_keys(given.class_weight, problem.classes)
    return {name: describe(value) for name, value in values.items()}


def _check_against_data(given: Parameters, plan: Plan, problem: Problem) -> None:
    for name in ("n_folds", "validation_fraction"):
        if problem.validation is not None and getattr(given, name) not in ("auto", 1):
            raise ValueError(f"{name} has no effect with an eval_set. Remove one of them.")
    if plan.n_folds * plan.validation_fraction > 1 + 1e-9:
        raise ValueError(
            f"{plan.n_folds} folds cannot each hold out a different {plan.validation_fraction} of "
            "the rows. Lower n_folds or validation_fraction."
        )
    # A continued model keeps its pair columns, so there the parameter of its first fit may stay.
    if plan.column_pairs and not problem.earlier and (reason := why_no_pairs(given, problem)):
        raise ValueError(f"column_pairs=True has no effect here: {reason}. Leave it out.")
    if given.sampling == "gradient" and (
        plan.settings.subsample == 1 or given.ensemble == "forest"
    ):
        raise ValueError(
            "sampling='gradient' has no effect on a forest, or with subsample=1. "
            "Leave it out, or boost with a lower subsample."
        )
    if plan.trend and (reason := why_no_trend(given, problem)):
        raise ValueError(f"trend=True has no effect here: {reason}. Leave it out.")
    if plan.trend and not plan.refit:
        raise ValueError(
            "trend=True needs a fit that stops early on the latest rows, and then trains on them "
            "too. Set early_stopping=True and refit=True, or leave trend out."
        )
    is_quantile = problem.objective.loss.predicts_quantile and len(problem.dataset.y) == 1
    if plan.calibrate and not is_quantile:
        raise ValueError("calibrate=True needs loss='quantile' and a single target.")
    if plan.calibrate and problem.earlier and problem.validation is None:
        raise ValueError(
            "calibrate=True needs rows that the init model has not seen. Pass them as eval_set."
        )


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, int):
        return random_state
    source = np.random.default_rng() if random_state is None else random_state
    return int.from_bytes(source.bytes(4))


def _hessian_unit(given: Parameters, problem: Problem, context: Context) -> float:
    """Follows the scale of the weights, yet is 1 for weights that count a few repeats."""
    dataset, objective, unit = problem.dataset, problem.objective, problem.dataset.weight_scale
    if given.criterion == "newton":
        # With several targets the smallest decides, so that none is regularised out of the fit.
        rows = Leaves(dataset.n_rows, dataset.weight, context)
        unit *= min(objective.loss.hessian_unit(y, rows) for y in objective.targets(dataset))
    return unit * dataset.typical_weight()
