"""The training parameters: declared, documented and validated here, for every interface."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from gbdt.losses import BY_NAME, Loss
from gbdt.model.model import Model
from gbdt.training.metrics import METRICS

Auto: TypeAlias = Literal["auto"]
ColumnKey: TypeAlias = str | int


@dataclass(kw_only=True, repr=False, eq=False)
class Parameters:
    """
    Parameters
    ----------
    loss : str or gbdt.losses.Loss
        "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie",
        "log_loss", "exponential" or "lambdarank".
    quantile : float or list of floats, optional
        The level for ``loss="quantile"``, or several levels for one joint model.
    n_estimators : int or "auto"
        Rounds of boosting. A number also turns off every device that is left at "auto".
    learning_rate : float or "auto"
        Shrinks each tree. A model's ``parameters`` shows what this and every "auto" became.
    criterion : "newton" or "gradient"
        Split on the second-order gain, or fit a least-squares tree to the negative gradient.
    split_search : "exact" or "histogram"
        Try every threshold, or only those between bins.
    max_bins : int or "auto"
        Bins per column for ``split_search="histogram"``. Zero and missing values add their own.
    init : "auto", "zero" or Model
        Start from the best constant, from zero, or from a model to continue.
    ensemble : "boosting" or "forest"
        A forest averages deep trees, each grown on a bootstrap sample.
    max_leaf_nodes : int, None or "auto"
        Leaves per tree, grown best first. None lifts the limit.
    max_depth : int or None
        Depth 1 is a stump. None lifts the limit.
    min_samples_leaf : int or "auto"
        Rows that each side of a split needs, whatever their weights.
    min_child_weight : float or "auto"
        The weighted hessian sum that each side of a split needs.
    min_split_gain : float
        A split must gain more than this. A leaf scores ``gradient**2 / (hessian + l2)``.
    min_split_significance : float or "auto"
        Past its first few splits, a tree takes only those that gain this many times what a
        random split would. So trees stay small where there is little but noise left to fit.
    l1_regularization : float
        Shrinks each leaf's gradient sum toward zero by this much.
    l2_regularization : float or "auto"
        Is added to each leaf's hessian sum.
    subsample : float or "auto"
        The share of rows drawn for each tree.
    max_features : float or "auto"
        The share of columns drawn for each split: 1.0 is all. An integer is refused.
    monotonic_cst : dict or list, optional
        By column name or position: 1 if predictions must not fall as it rises, -1 for the reverse.
    interaction_cst : list of lists, optional
        Groups of columns. A branch uses one group only; unnamed columns form one more.
    categorical_features : list of names or positions, optional
        Columns of numbers to treat as categories. Text and category columns always are.
    target_statistics : bool or "auto"
        Split a column of many categories by each level's mean effect, learned out of fold.
    early_stopping : bool or "auto"
        Stop when the validation score stops improving, and cut the model at its best round.
        "auto" is on if ``n_estimators`` is "auto" or one of the next three is set.
    validation_fraction : float or "auto"
        The share of rows held out for early stopping when there is no ``eval_set``.
    n_folds : int or "auto"
        Average this many models, each holding out different rows, so that every row is used.
    n_iter_no_change : int or "auto"
        Rounds without improvement before stopping.
    eval_metric : str, callable or a list of them, optional
        "loss" (the default), "rmse", "mae", "auc", "error", "ndcg@10" (any depth; the default
        for ranking), or a function of ``(y, prediction)``
        and, if the rows have weights, ``sample_weight``. Lower is better unless it has a true
        attribute ``greater_is_better``. The first one decides early stopping.
    calibrate : bool or "auto"
        Learn from held-out rows how wide `predict_interval` must be. "auto" is on for several
        quantiles, unless ``early_stopping=False`` and there is no ``eval_set``.
    random_state : int
        Seeds all sampling.
    n_jobs : int, optional
        Threads. The default is the CPUs that this process may use. It never changes the model.
    verbose : bool or "auto"
        Show a progress bar. "auto" shows one on a long fit in a terminal or notebook.
    """

    loss: str | Loss = "squared_error"
    quantile: float | Sequence[float] | None = None
    n_estimators: int | Auto = "auto"
    learning_rate: float | Auto = "auto"
    criterion: Literal["newton", "gradient"] = "newton"
    split_search: Literal["exact", "histogram"] = "exact"
    max_bins: int | Auto = "auto"
    init: Literal["auto", "zero"] | Model = "auto"
    ensemble: Literal["boosting", "forest"] = "boosting"
    max_leaf_nodes: int | Auto | None = "auto"
    max_depth: int | None = None
    min_samples_leaf: int | Auto = "auto"
    min_child_weight: float | Auto = "auto"
    min_split_gain: float = 0.0
    min_split_significance: float | Auto = "auto"
    l1_regularization: float = 0.0
    l2_regularization: float | Auto = "auto"
    subsample: float | Auto = "auto"
    max_features: float | Auto = "auto"
    monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None
    interaction_cst: Sequence[Iterable[ColumnKey]] | None = None
    categorical_features: Sequence[ColumnKey] | None = None
    target_statistics: bool | Auto = "auto"
    early_stopping: bool | Auto = "auto"
    validation_fraction: float | Auto = "auto"
    n_folds: int | Auto = "auto"
    n_iter_no_change: int | Auto = "auto"
    eval_metric: str | Callable[..., float] | Sequence[str | Callable[..., float]] | None = None
    calibrate: bool | Auto = "auto"
    random_state: int | np.random.RandomState | np.random.Generator | None = 0
    n_jobs: int | None = None
    verbose: bool | Auto = "auto"


class Rule(NamedTuple):
    wording: str
    allows: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.wording} or {other.wording}", lambda v: self.allows(v) or other.allows(v)
        )


def _one_of(*names: str) -> Rule:
    return Rule(", ".join(map(repr, names)), lambda v: isinstance(v, str) and v in names)


def _number(wording: str, allows: Callable[[Any], bool], kind: type = Real) -> Rule:
    return Rule(wording, lambda v: isinstance(v, kind) and not isinstance(v, bool) and allows(v))


def _whole(least: int, most: float = math.inf) -> Rule:
    wording = f"a whole number from {least}" + (f" to {most}" if most < math.inf else " up")
    return _number(wording, lambda v: least <= v <= most, Integral)


def _instance(wording: str, *kinds: Any) -> Rule:
    return Rule(wording, lambda v: isinstance(v, kinds))


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _or_list(rule: Rule) -> Rule:
    return rule | Rule(
        "a list of those", lambda v: _is_list(v) and len(v) > 0 and all(map(rule.allows, v))
    )


_AUTO = _one_of("auto")
_NONE = _instance("None", type(None))
_FLAG = Rule("True, False", lambda v: isinstance(v, int | np.integer | np.bool_) and int(v) >= 0)
_LIST = Rule("a list", _is_list)
_NOT_NEGATIVE = _number("a finite number from 0 up", lambda v: 0 <= v < math.inf)
_SHARE = _number("a share above 0 and up to 1", lambda v: 0 < v <= 1)
_PROPER_SHARE = _number("a number strictly between 0 and 1", lambda v: 0 < v < 1)
_NDCG = Rule("'ndcg@10'", lambda v: bool(re.fullmatch(r"ndcg(@[1-9]\d{0,8})?", str(v))))

RULES = {
    "loss": _one_of(*BY_NAME) | _instance("a gbdt.losses.Loss instance", Loss),
    "quantile": _or_list(_PROPER_SHARE) | _NONE,
    "n_estimators": _whole(1) | _AUTO,
    "learning_rate": _number("a finite number above 0", lambda v: 0 < v < math.inf) | _AUTO,
    "criterion": _one_of("newton", "gradient"),
    "split_search": _one_of("exact", "histogram"),
    "max_bins": _whole(2, 65000) | _AUTO,
    "init": _one_of("auto", "zero") | _instance("a gbdt.Model", Model),
    "ensemble": _one_of("boosting", "forest"),
    "max_leaf_nodes": _whole(2) | _NONE | _AUTO,
    "max_depth": _whole(1) | _NONE,
    "min_samples_leaf": _whole(1) | _AUTO,
    "min_child_weight": _NOT_NEGATIVE | _AUTO,
    "min_split_gain": _NOT_NEGATIVE,
    "min_split_significance": _NOT_NEGATIVE | _AUTO,
    "l1_regularization": _NOT_NEGATIVE,
    "l2_regularization": _NOT_NEGATIVE | _AUTO,
    "subsample": _SHARE | _AUTO,
    "max_features": _SHARE | _AUTO,
    "monotonic_cst": _instance("a dict", Mapping) | _LIST | _NONE,
    "interaction_cst": _LIST | _NONE,
    "categorical_features": _LIST | _NONE,
    "target_statistics": _FLAG | _AUTO,
    "early_stopping": _FLAG | _AUTO,
    "validation_fraction": _PROPER_SHARE | _AUTO,
    "n_folds": _whole(1, 100) | _AUTO,
    "n_iter_no_change": _whole(1) | _AUTO,
    "eval_metric": _or_list(_one_of("loss", *METRICS) | _NDCG | Rule("a function", callable))
    | _NONE,
    "calibrate": _FLAG | _AUTO,
    "random_state": _whole(0)
    | _instance("a NumPy generator", np.random.RandomState, np.random.Generator)
    | _NONE,
    "n_jobs": _number("a whole number other than 0", bool, Integral) | _NONE,
    "verbose": _FLAG | _AUTO,
}

# What other libraries call our parameters. These are refused, with a pointer.
_ELSEWHERE = {
    "loss": "objective loss_function",
    "quantile": "alpha quantile_alpha",
    "n_estimators": "num_boost_round num_iterations iterations max_iter num_trees",
    "learning_rate": "eta",
    "split_search": "tree_method",
    "max_leaf_nodes": "num_leaves max_leaves",
    "max_depth": "depth",
    "min_samples_leaf": "min_data_in_leaf min_child_samples",
    "min_child_weight": "min_sum_hessian_in_leaf",
    "min_split_gain": "gamma min_gain_to_split",
    "l1_regularization": "reg_alpha lambda_l1",
    "l2_regularization": "reg_lambda lambda lambda_l2 l2_leaf_reg",
    "subsample": "bagging_fraction",
    "max_features": "colsample_bytree colsample_bynode feature_fraction rsm",
    "monotonic_cst": "monotone_constraints",
    "interaction_cst": "interaction_constraints",
    "categorical_features": "cat_features",
    "n_iter_no_change": "early_stopping_rounds",
    "eval_metric": "metric scoring",
    "random_state": "seed random_seed",
    "n_jobs": "num_threads nthread thread_count",
}


def read_parameters(given: Mapping[str, Any]) -> Parameters:
    """Check names, values and combinations. Numbers and lists become Python's own."""
    given = {name: _plain(value, name == "monotonic_cst") for name, value in given.items()}
    for name, value in given.items():
        if name not in RULES:
            meant = [ours for ours, theirs in _ELSEWHERE.items() if name in theirs.split()]
            meant += get_close_matches(name, RULES)
            hint = f"Did you mean {meant[0]!r}?" if meant else f"Choose from {list(RULES)}."
            raise TypeError(f"There is no parameter {name!r}. {hint}")
        if not RULES[name].allows(value):
            raise ValueError(f"{name} must be {RULES[name].wording}, but it is {value!r}.")
    parameters = Parameters(**given)
    if isinstance(parameters.max_features, int):
        raise ValueError(
            "max_features is a share of the columns, but the integer 1 means one column in "
            "scikit-learn. Pass 1.0 for all columns, or 1 / n_columns for one."
        )
    _check_effects(parameters)
    return parameters


def _plain(value: Any, is_by_column: bool = False) -> Any:
    if is_by_column and hasattr(value, "items"):
        return dict(value.items())  # A pandas Series by column name.
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [_plain(item) for item in value] if _is_list(value) else value


def _check_effects(p: Parameters) -> None:
    """Refuse a value that another would silently override."""
    if p.quantile is not None and p.loss != "quantile":
        raise ValueError(f"quantile has no effect with loss={p.loss!r}. Set loss='quantile'.")
    if p.max_bins != "auto" and p.split_search == "exact":
        raise ValueError("max_bins has no effect on exact search. Set split_search='histogram'.")
    if p.ensemble == "forest" and (p.learning_rate != "auto" or isinstance(p.init, Model)):
        raise ValueError("A forest averages its own trees. Remove learning_rate and init.")
    for name in ("n_iter_no_change", "n_folds", "validation_fraction")[
        : 2 if p.calibrate is True else 3
    ]:
        if getattr(p, name) != "auto" and not p.early_stopping:
            raise ValueError(f"{name} has no effect with early_stopping=False. Remove one.")


def describe(parameters: Parameters) -> dict[str, Any]:
    """The parameters as JSON can hold them. Objects are described, and cannot be rebuilt."""

    def item(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(item, value))
        if isinstance(value, Mapping):
            return {str(key): item(_plain(entry)) for key, entry in value.items()}
        if isinstance(value, Loss) and type(value) in BY_NAME.values():
            return repr(value)
        if value is None or isinstance(value, str | int | float):
            return value
        return getattr(value, "__name__", type(value).__name__)

    return {field.name: item(getattr(parameters, field.name)) for field in fields(Parameters)}
