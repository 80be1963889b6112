"""The training parameters, each declared once for every interface. See `defaults` for "auto"."""

import math
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np

from gbdt.auto.hints import hint
from gbdt.auto.rules import (
    AUTO,
    FLAG,
    LIST,
    NDCG,
    NONE,
    NOT_NEGATIVE,
    PROPER_SHARE,
    SHARE,
    Rule,
    instance,
    is_list,
    number,
    one_of,
    or_list,
    whole,
)
from gbdt.binning.binning import MOST_BINS
from gbdt.losses import BY_NAME, Loss
from gbdt.losses.metrics import METRICS
from gbdt.losses.naming import choose_loss, describe_loss, parse_loss
from gbdt.model.model import Model

Auto: TypeAlias = Literal["auto"]
ColumnKey: TypeAlias = str | int


def parameter(default: Any, rule: Rule, meaning: str) -> Any:
    return field(default=default, metadata={"rule": rule, "meaning": meaning})


@dataclass(kw_only=True, repr=False, eq=False)
class Parameters:
    loss: str | Loss = parameter(
        "squared_error",
        one_of(*BY_NAME) | instance("a gbdt.losses.Loss instance", Loss),
        "What training minimises. 'cox' and 'aft' take two columns as ``y``, the time and the "
        "event. 'cross_entropy' takes probabilities, and 'log_loss' labels or 0/1 columns.",
    )
    quantile: float | Sequence[float] | None = parameter(
        None,
        or_list(PROPER_SHARE) | NONE,
        'The level for ``loss="quantile"``, or several levels for one joint model.',
    )
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = parameter(
        None,
        instance("a dict", Mapping) | one_of("balanced") | NONE,
        "Multiplies each row's weight, in ``eval_set`` too. A dict maps labels to factors, which "
        'default to 1. "balanced" gives every class the same total weight.',
    )
    n_estimators: int | Auto = parameter(
        "auto",
        whole(1) | AUTO,
        "Rounds of boosting. With early stopping, a number is only a cap. Without, it runs the "
        'textbook algorithm, and every aid to accuracy that is left at "auto" is off.',
    )
    effort: float = parameter(
        1.0,
        number("a number from 0.01 to 100", lambda v: 0.01 <= v <= 100),
        "How much work a fit that stops early may spend, as a factor. 0.2 gives one quick, small "
        "ensemble, and 10 blends several unlike ones.",
    )
    learning_rate: float | Auto = parameter(
        "auto",
        number("a finite number above 0", lambda v: 0 < v < math.inf) | AUTO,
        'Shrinks each tree. A model\'s ``parameters`` shows what this and every "auto" became.',
    )
    criterion: Literal["newton", "gradient"] = parameter(
        "newton",
        one_of("newton", "gradient"),
        "Split on the second-order gain, or fit a least-squares tree to the negative gradient.",
    )
    split_search: Literal["exact", "histogram", "refined", "random", "auto"] = parameter(
        "auto",
        one_of("exact", "histogram", "refined", "random", "auto"),
        'Try every threshold, or only those between bins. "refined" is exact in the columns where '
        'the target jumps, and goes by bins in the others. "random" tries one in each column.',
    )
    max_bins: int | Auto = parameter(
        "auto",
        whole(2, MOST_BINS) | AUTO,
        "Bins per column unless the search is exact. Zero and missing values add their own.",
    )
    gradient_precision: Literal["full", "low", "auto"] = parameter(
        "auto",
        one_of("full", "low", "auto"),
        '"low" rounds gradients to a few steps for the search, at random and without bias. Leaf '
        "values come from the true gradients.",
    )
    init: Literal["auto", "zero"] | Model = parameter(
        "auto",
        one_of("auto", "zero") | instance("a gbdt.Model", Model),
        "Start from the best constant, from zero, or from a model to continue.",
    )
    ensemble: Literal["boosting", "forest", "additive"] = parameter(
        "boosting",
        one_of("boosting", "forest", "additive"),
        "A forest averages deep trees, each grown on a bootstrap sample. An additive model is a "
        "sum of one curve for each column and a few tables of two, which `Model.terms` shows.",
    )
    n_interactions: int | Auto = parameter(
        "auto",
        whole(0) | AUTO,
        'The most tables of two columns in an additive model. "auto" takes those that explain '
        "more than luck would.",
    )
    multi_strategy: Literal["one_output_per_tree", "multi_output_tree", "auto"] = parameter(
        "auto",
        one_of("one_output_per_tree", "multi_output_tree", "auto"),
        "With several classes, targets or quantiles, a round grows a tree for each, or one tree "
        "whose leaves hold a value for each.",
    )
    max_leaf_nodes: int | Auto | None = parameter(
        "auto",
        whole(2) | NONE | AUTO,
        "Leaves per tree, grown best first. None lifts the limit.",
    )
    max_depth: int | None = parameter(
        None, whole(1) | NONE, "Depth 1 is a stump. None lifts the limit."
    )
    min_samples_leaf: int | Auto = parameter(
        "auto",
        whole(1) | AUTO,
        "Rows that each side of a split needs, whatever their weights.",
    )
    min_child_weight: float | Auto = parameter(
        "auto",
        NOT_NEGATIVE | AUTO,
        "The weighted hessian sum that each side of a split needs.",
    )
    min_split_gain: float = parameter(
        0.0,
        NOT_NEGATIVE,
        "A split must gain more than this. A leaf scores ``gradient**2 / (hessian + l2)``.",
    )
    min_split_significance: float | Auto = parameter(
        "auto",
        NOT_NEGATIVE | AUTO,
        "Past its first few splits, a tree takes only those that gain this many times what a "
        "random split would. So trees stay small where there is little but noise left to fit.",
    )
    l1_regularization: float = parameter(
        0.0,
        NOT_NEGATIVE,
        "Shrinks each leaf's gradient sum toward zero by this much.",
    )
    l2_regularization: float | Auto = parameter(
        "auto",
        NOT_NEGATIVE | AUTO,
        "Is added to each leaf's hessian sum.",
    )
    subsample: float | Auto = parameter(
        "auto", SHARE | AUTO, "The share of rows drawn for each tree."
    )
    sampling: Literal["uniform", "gradient", "auto"] = parameter(
        "auto",
        one_of("uniform", "gradient", "auto"),
        'How ``subsample`` draws. "gradient" favours rows with large derivatives, and weighs them '
        "down to match.",
    )
    max_features: float | Auto = parameter(
        "auto",
        SHARE | AUTO,
        "The share of columns drawn for each split: 1.0 is all. An integer is refused.",
    )
    monotonic_cst: Mapping[Any, int] | Sequence[int] | None = parameter(
        None,
        instance("a dict", Mapping) | LIST | NONE,
        "By column name or position: 1 if predictions must not fall as it rises, -1 for the "
        "reverse.",
    )
    interaction_cst: Sequence[Iterable[ColumnKey]] | None = parameter(
        None,
        LIST | NONE,
        "Groups of columns. A branch uses one group only; unnamed columns form one more.",
    )
    categorical_features: Sequence[ColumnKey] | None = parameter(
        None,
        LIST | NONE,
        "Columns of numbers to treat as categories. Labels and category columns always are.",
    )
    column_kinds: Mapping[Any, str] | None = parameter(
        None,
        instance("a dict", Mapping) | NONE,
        """Overrides how columns are read, by name or position: "number", "category", "text",
        "datetime", "duration", "ignore", or a format such as "%d/%m/%Y", "day first" or
        "1.234,5".""",
    )
    target_statistics: bool | Auto = parameter(
        "auto",
        FLAG | AUTO,
        "Split a column of many categories by each level's mean effect, learned out of fold.",
    )
    column_pairs: bool | Auto = parameter(
        "auto",
        FLAG | AUTO,
        "Look for sums, products, ratios and crosses of columns, and for whole numbers that are "
        "ids. They become columns if they lower a pilot model's validation loss.",
    )
    early_stopping: bool | Auto = parameter(
        "auto",
        FLAG | AUTO,
        "Stop when the validation score stops improving, and cut the model at its best round. "
        '"auto" is on for boosting with automatic ``n_estimators``, or if ``n_iter_no_change``, '
        "``validation_fraction``, ``refit`` or several ``n_folds`` are set.",
    )
    validation_fraction: float | Auto = parameter(
        "auto",
        PROPER_SHARE | AUTO,
        "The share of rows held out for early stopping when there is no ``eval_set``.",
    )
    n_folds: int | Auto = parameter(
        "auto",
        whole(1, 100) | AUTO,
        "Average this many models, each holding out different rows, so that every row is used.",
    )
    time_column: ColumnKey | None = parameter(
        None,
        instance("a column's name", str) | whole(0) | NONE,
        "The column that orders rows in time. Validation then uses the latest rows.",
    )
    trend: bool | Auto = parameter(
        "auto",
        FLAG | AUTO,
        "With a ``time_column``, whether the model carries a trend past the last period. "
        '"auto" keeps one that the latest rows confirm.',
    )
    refit: bool | Auto = parameter(
        "auto",
        FLAG | AUTO,
        "Once early stopping has chosen the rounds, train on the validation rows too. "
        '"auto" is on with a ``time_column`` or a tiny table, unless there is an ``eval_set``.',
    )
    n_iter_no_change: int | Auto = parameter(
        "auto",
        whole(1) | AUTO,
        "Rounds without improvement before stopping.",
    )
    eval_metric: str | Callable[..., float] | Sequence[str | Callable[..., float]] | None = (
        parameter(
            None,
            or_list(one_of("loss", *METRICS, *BY_NAME) | NDCG | Rule("a function", callable))
            | NONE,
            "The default is the loss, or 'ndcg@10' for ranking. The first decides early stopping. "
            "A function takes ``(y, prediction)`` and, if the rows have weights, "
            "``sample_weight``. A trial on made-up predictions shows whether it wants "
            "probabilities or labels, and whether higher is better; its attribute "
            "``greater_is_better`` overrides that.",
        )
    )
    train_metrics: bool = parameter(
        False,
        FLAG,
        "Also score the training rows after each round, as ``train_loss`` and so on in the "
        "history.",
    )
    calibrate: bool | Auto = parameter(
        "auto",
        FLAG | AUTO,
        'Learn from held-out rows how wide `predict_interval` must be. "auto" is on for several '
        "quantiles, unless ``early_stopping=False`` and there is no ``eval_set``.",
    )
    random_state: int | np.random.RandomState | np.random.Generator | None = parameter(
        0,
        whole(0) | instance("a NumPy generator", np.random.RandomState, np.random.Generator) | NONE,
        "Seeds all sampling.",
    )
    n_jobs: int | None = parameter(
        None,
        number("a whole number other than 0", bool, Integral) | NONE,
        "Threads. The default is the CPUs that this process may use. It never changes the model.",
    )
    verbose: bool | Auto = parameter(
        "auto",
        FLAG | AUTO,
        'Show a progress bar. "auto" shows one on a long fit in a terminal or notebook.',
    )


_DECLARED = {each.name: each.metadata for each in fields(Parameters)}
Parameters.__doc__ = "\n    Parameters\n    ----------\n" + "".join(
    f"    {name} : {facts['rule'].wording}\n"
    + textwrap.fill(facts["meaning"], 100, initial_indent=" " * 8, subsequent_indent=" " * 8)
    + "\n"
    for name, facts in _DECLARED.items()
)


def read_parameters(given: Mapping[str, Any]) -> Parameters:
    """Check names, values and combinations. Numbers and lists become Python's own."""
    given = {name: _plain(value, name == "monotonic_cst") for name, value in given.items()}
    if isinstance(given.get("loss"), str):
        given["loss"] = parse_loss(given["loss"])
    for name, value in given.items():
        if name not in _DECLARED:
            raise TypeError(f"There is no parameter {name!r}. {hint(name, _DECLARED)}")
        if not (rule := _DECLARED[name]["rule"]).allows(value):
            raise ValueError(f"{name} must be {rule.wording}, but it is {value!r}.")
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
    return [_plain(item) for item in value] if is_list(value) else value


def _check_effects(p: Parameters) -> None:
    """Refuse a value that another would silently override."""
    if p.quantile is not None and p.loss != "quantile":
        raise ValueError(f"quantile has no effect with loss={p.loss!r}. Set loss='quantile'.")
    is_exact = p.split_search == "exact" or (
        p.split_search == "auto"
        and p.ensemble != "additive"
        and p.n_estimators != "auto"
        and not is_tuned(p)
    )
    if p.max_bins != "auto" and is_exact:
        raise ValueError("max_bins has no effect on exact search. Set split_search='histogram'.")
    if p.ensemble == "forest" and (p.learning_rate != "auto" or isinstance(p.init, Model)):
        raise ValueError("A forest averages its own trees. Remove learning_rate and init.")
    if p.multi_strategy == "multi_output_tree" and (
        p.ensemble != "boosting" or p.monotonic_cst is not None
    ):
        raise ValueError(
            "A forest, an additive model or a model with monotonic_cst needs a tree for each "
            "output. Remove multi_strategy."
        )
    _check_additive(p)
    if p.effort != 1 and not is_tuned(p):
        raise ValueError(
            "effort has no effect on a forest, or on a set number of rounds. Leave it out, leave "
            "out n_estimators, or make that a cap with early_stopping=True."
        )
    if p.trend not in ("auto", False) and p.time_column is None:
        raise ValueError("trend=True needs a time_column. Name one, or leave trend out.")
    if not p.early_stopping and (names := stopping_options(p)):
        raise ValueError(f"{names[0]} has no effect with early_stopping=False. Remove one.")


def _check_additive(p: Parameters) -> None:
    if p.ensemble != "additive":
        if p.n_interactions != "auto":
            raise ValueError("n_interactions needs ensemble='additive'. Set that, or leave it out.")
    elif isinstance(p.init, Model) and p.init.parameters.get("ensemble") != "additive":
        raise ValueError(
            "An additive model can only continue another one. Remove init or ensemble."
        )
    elif p.trend not in ("auto", False):
        raise ValueError("An additive model's curves are flat past the data. Leave trend out.")


def is_tuned(given: Parameters) -> bool:
    """Whether the fit aims for the best model, and not for the textbook's."""
    stops = stopping_options(given) if given.early_stopping == "auto" else given.early_stopping
    return given.ensemble != "forest" and (given.n_estimators == "auto" or bool(stops))


def stopping_options(given: Parameters) -> list[str]:
    """The parameters that were given a value which means nothing without early stopping."""
    is_set = {
        "n_iter_no_change": given.n_iter_no_change != "auto",
        "refit": given.refit not in ("auto", False),
        "n_folds": given.n_folds not in ("auto", 1),
        "validation_fraction": given.validation_fraction != "auto" and given.calibrate is not True,
    }
    return [name for name in is_set if is_set[name]]


def loss_of(given: Parameters) -> Loss:
    return choose_loss(given.loss, given.quantile)


def model_to_continue(given: Parameters) -> Model | None:
    return given.init if isinstance(given.init, Model) else None


def describe(value: Any) -> Any:
    """A parameter as JSON can hold it. `train` takes that back, unless it stands for code."""
    if isinstance(value, list):
        return list(map(describe, value))
    if isinstance(value, Mapping):
        return {key: describe(_plain(entry)) for key, entry in value.items()}
    if type(value) in BY_NAME.values():
        return describe_loss(value)
    if value is None or isinstance(value, str | int | float):
        return value
    return f"<{getattr(value, '__name__', type(value).__name__)}>"
