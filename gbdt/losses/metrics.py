"""Scores of a model's predictions, for its history and for early stopping."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset
from gbdt.learner.leaves import Leaves
from gbdt.losses import BY_NAME, Loss
from gbdt.losses.lifetimes import Lifetimes
from gbdt.losses.links import LINKS, probabilities
from gbdt.losses.objectives import Objective
from gbdt.losses.queries import Queries
from gbdt.losses.user_metrics import study
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.context import Context
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.table.table import renumber

TINY = 1e-15  # Stands in for a prediction that has no logarithm.
NDCG = r"ndcg(@[1-9]\d{0,8})?"

Score = Callable[[Dataset, Doubles], float]


class Metric(NamedTuple):
    name: str
    # Of raw predictions, (n_outputs, n_rows). None for the loss, which the scoreboard has anyway.
    score: Callable[[Doubles], float] | None
    greater_is_better: bool = False


def name_metrics(metrics: Sequence[Metric], prefix: str) -> list[str]:
    """A name that is taken gets the metric's position."""
    names: list[str] = []
    for metric in metrics:
        name = prefix + metric.name
        names.append(f"{name}_{len(names)}" if name in names else name)
    return names


def rmse(dataset: Dataset, prediction: Doubles) -> float:
    return float(np.sqrt(dataset.mean(np.square(dataset.y - prediction.T))))


def mae(dataset: Dataset, prediction: Doubles) -> float:
    return dataset.mean(np.abs(dataset.y - prediction.T))


def mape(dataset: Dataset, prediction: Doubles) -> float:
    if dataset.rows.communicator.max((dataset.y == 0).any()):
        raise ValueError("The metric 'mape' divides by y, and some of y is 0. Use 'mae'.")
    return dataset.mean(np.abs((dataset.y - prediction.T) / dataset.y))


def r2(dataset: Dataset, prediction: Doubles) -> float:
    """The mean over outputs. A constant target scores 1 if it is hit exactly, and otherwise 0."""
    scores = []
    for y, predicted in zip(*np.broadcast_arrays(dataset.y, prediction.T), strict=True):
        centred = y - dataset.rows.communicator.max(y.max(initial=-np.inf))  # Exact, if constant.
        whole = dataset.mean(np.square(centred - dataset.mean(centred)))
        left = dataset.mean(np.square(y - predicted))
        scores.append(1 - left / whole if whole else float(left == 0))
    return float(np.mean(scores))


def error(dataset: Dataset, shares: Doubles) -> float:
    return dataset.mean(shares.argmax(axis=1) != dataset.y[0])


def accuracy(dataset: Dataset, shares: Doubles) -> float:
    return dataset.mean(shares.argmax(axis=1) == dataset.y[0])


def f1(dataset: Dataset, shares: Doubles) -> float:
    """Of two classes, the second's. Of more, the mean over those that occur or are predicted."""
    said, y, weight = dataset.collect(shares.argmax(axis=1))
    said, true, n_classes = said.astype(np.intp), y[:, 0].astype(np.intp), shares.shape[1]
    weight = np.ones(len(y)) if weight is None else weight
    hits = np.bincount(true, weight * (said == true), n_classes)
    sizes = np.bincount(true, weight, n_classes) + np.bincount(said, weight, n_classes)
    scores = 2 * hits / np.where(sizes > 0, sizes, 1)
    return float(scores[1] if n_classes == 2 else scores[sizes > 0].mean())


def auc(dataset: Dataset, shares: Doubles) -> float:
    areas = [
        (hits * (misses.cumsum() - misses / 2)).sum() / hits.sum() / misses.sum()
        for hits, misses in _weights_by_score(dataset, shares, "auc")
    ]
    return float(np.mean(areas))


def average_precision(dataset: Dataset, shares: Doubles) -> float:
    precisions = [
        (hits * hits.cumsum() / (hits + misses).cumsum()).sum() / hits.sum()
        for hits, misses in _weights_by_score(dataset, -shares, "average_precision")
    ]
    return float(np.mean(precisions))


def _weights_by_score(dataset: Dataset, scores: Doubles, name: str) -> list[list[NDArray[Any]]]:
    """The weight of a class's rows, and of the others, at each distinct score in ascending order.

    Of two classes only the second counts; of more, each one that is present.
    """
    scores, y, weight = dataset.collect(scores)
    present = np.unique(y).astype(int)
    if len(present) < 2:
        raise ValueError(f"eval_metric={name!r} needs validation rows of at least two classes.")
    by_class = []
    for label in present[1:] if scores.shape[1] == 2 else present:
        rank, is_hit = renumber(scores[:, label]), y[:, 0] == label
        sides = [side if weight is None else side * weight for side in (is_hit, ~is_hit)]
        by_class.append([np.bincount(rank, side) for side in sides])
    return by_class


def ndcg(dataset: Dataset, raw: Doubles, top: int, threads: ThreadPool) -> float:
    """The mean over queries, each weighted by the mean weight of its rows."""
    queries = dataset.cached(Queries.of)
    scores, starts = queries.ndcg(raw[0], top, threads), queries.starts
    if dataset.weight is None:
        return dataset.rows.communicator.mean(scores)
    weight = np.add.reduceat(dataset.weight, starts[:-1]) / np.diff(starts)
    return dataset.rows.communicator.mean(scores * weight) / dataset.rows.communicator.mean(weight)


def by_label(score: Score, dataset: Dataset, raw: Doubles) -> float:
    """The mean score of a multi-label target's columns. Only those with 0 and 1 can be ranked."""
    is_mixed = np.array([0 < dataset.rows.communicator.mean(y) < 1 for y in dataset.y])
    scores = [
        score(replace(dataset, y=dataset.y[[k]]), probabilities("logistic", raw[k, :, None]))
        for k in np.flatnonzero(is_mixed | (score in OF_LABELS.values()) | ~is_mixed.any())
    ]
    return float(np.mean(scores))


def concordance(dataset: Dataset, risk: Doubles) -> float:
    return dataset.cached(Lifetimes.of).concordance(risk, dataset.weight)


_OF_VALUES: dict[str, Score] = {"rmse": rmse, "mae": mae, "r2": r2, "mape": mape}
OF_LABELS: dict[str, Score] = {"error": error, "accuracy": accuracy, "f1": f1}
_OF_CLASSES: dict[str, Score] = {"auc": auc, "average_precision": average_precision, **OF_LABELS}
_OF_LIFETIMES: dict[str, Score] = {"concordance": concordance}
_GREATER_IS_BETTER = (r2, accuracy, f1, auc, average_precision, concordance)
METRICS = _OF_VALUES | _OF_CLASSES | _OF_LIFETIMES


def make_metric(
    choice: Any,
    dataset: Dataset,
    objective: Objective,
    classes: NDArray[Any] | None,
    context: Context,
) -> Metric:
    def predict(raw: Doubles) -> Doubles:
        if classes is None:
            return LINKS[objective.link](raw.T)
        return probabilities(objective.link, raw.T)

    if callable(choice):
        return _user_metric(choice, predict, dataset, objective, classes)
    if choice in ("loss", objective.loss.name):
        return Metric(choice, None)
    if re.fullmatch(NDCG, str(choice)):
        if not objective.loss.needs_queries:
            raise ValueError(f"eval_metric={choice!r} needs loss='lambdarank' and group.")
        top = int(choice.partition("@")[2] or 10)
        return Metric(choice, lambda raw: ndcg(dataset, raw, top, context.threads), True)
    fitting = _OF_CLASSES if objective.loss.has_classes or classes is not None else _OF_VALUES
    fitting = _OF_LIFETIMES if objective.loss.has_lifetimes else fitting
    losses = _other_losses(objective, classes)
    if choice in losses:
        measure = _loss_metric(BY_NAME[choice](), dataset, classes is not None, context)
        return Metric(choice, lambda raw: measure(predict(raw)))
    if choice not in fitting:
        raise ValueError(
            f"eval_metric={choice!r} does not suit loss={objective.loss.name!r}. "
            f"Choose from {['loss', *fitting, *losses]}."
        )
    score = METRICS[choice]
    rises = score in _GREATER_IS_BETTER
    if objective.loss.has_lifetimes:
        sign = objective.loss.risk_sign
        return Metric(choice, lambda raw: score(dataset, sign * raw[0]), rises)
    if objective.is_multilabel:
        return Metric(choice, lambda raw: by_label(score, dataset, raw), rises)
    return Metric(choice, lambda raw: score(dataset, predict(raw)), rises)


def _user_metric(
    given: Callable[..., float],
    predict: Callable[[Doubles], Doubles],
    dataset: Dataset,
    objective: Objective,
    classes: NDArray[Any] | None,
) -> Metric:
    _, y, weight = dataset.collect(dataset.y.T)
    function, rows = study(given, y, weight, classes, objective), dataset.rows

    def call(raw: Doubles) -> float:
        # One verdict stands for all, even if the user's function is not repeatable.
        return rows.communicator.gather(function(rows.collect(predict(raw)), y, weight))[0]

    return Metric(function.name, call, rows.communicator.gather(function.greater_is_better)[0])


def _other_losses(objective: Objective, classes: NDArray[Any] | None) -> list[str]:
    """The built-in losses that can judge a model which was fitted under another."""
    if classes is not None:
        return ["log_loss", "exponential"] if len(classes) == 2 else ["log_loss"]
    return [
        name
        for name, loss in BY_NAME.items()
        if loss.link in ("identity", "exp")
        and loss.target_width == objective.loss.target_width == 1
        and not loss.needs_queries
    ]


def _loss_metric(
    loss: Loss, dataset: Dataset, has_classes: bool, context: Context
) -> Callable[[Doubles], float]:
    """The mean loss, as a function of predictions or probabilities."""

    def of_shares(shares: Doubles) -> float:
        right = shares[np.arange(len(shares)), dataset.y[0].astype(np.intp)].clip(TINY)
        return dataset.mean(-np.log(right) if loss.name == "log_loss" else np.sqrt(1 / right - 1))

    if has_classes:
        return of_shares
    rows, zeros = Leaves(dataset.n_rows, dataset.weight, context), np.zeros(dataset.n_rows)
    for y in dataset.y:
        try:
            loss.check(y)
        except ValueError as error:
            raise ValueError(f"eval_metric={loss.name!r} does not suit y: {error}") from None
    # A setting that would follow the fit is frozen, so that scores compare across rounds.
    frozen = [loss.adapt(y, zeros + rows.quantile(y, 0.5), rows) for y in dataset.y]

    def of_values(prediction: Doubles) -> float:
        raws = np.log(prediction.clip(TINY)) if loss.link == "exp" else prediction
        n_targets = len(frozen)  # Several quantiles share one.
        values = [
            frozen[k % n_targets].value(dataset.y[k % n_targets], raw)
            for k, raw in enumerate(np.ascontiguousarray(raws.T))
        ]
        return dataset.mean(np.array(values))

    return of_values
