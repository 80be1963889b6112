"""Scores of a model's predictions, for its history and for early stopping."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles
from gbdt.model.links import LINKS, probabilities
from gbdt.peers.group import current_peers
from gbdt.training.objectives import Objective, Ranking
from gbdt.training.samples import Sample


class Metric(NamedTuple):
    name: str
    # Of raw predictions, (n_outputs, n_rows). None for the loss, which the scoreboard has anyway.
    score: Callable[[Sample, Doubles], float] | None
    greater_is_better: bool = False


def mean(values: NDArray[Any], weight: Doubles | None) -> float:
    """Over rows, which come first, and over any outputs."""
    peers = current_peers()
    if weight is None:
        return peers.mean(values)
    return peers.mean(values.T * weight) / peers.mean(weight)


def rmse(y: Doubles, prediction: Doubles, weight: Doubles | None) -> float:
    return float(np.sqrt(mean(np.square(y - prediction), weight)))


def mae(y: Doubles, prediction: Doubles, weight: Doubles | None) -> float:
    return mean(np.abs(y - prediction), weight)


def error(y: Doubles, shares: Doubles, weight: Doubles | None) -> float:
    return mean(shares.argmax(axis=1) != y[:, 0], weight)


def auc(y: Doubles, shares: Doubles, weight: Doubles | None) -> float:
    """With more than two classes, the mean of each present class against the rest."""
    present = np.unique(y).astype(int)
    if len(present) < 2:
        raise ValueError("eval_metric='auc' needs validation rows of at least two classes.")
    weight = np.ones(len(y)) if weight is None else weight
    areas = []
    for label in present[1:] if shares.shape[1] == 2 else present:
        _, rank = np.unique(shares[:, label], return_inverse=True)
        hits = np.bincount(rank, weight * (y[:, 0] == label))
        misses = np.bincount(rank, weight * (y[:, 0] != label))
        areas.append((hits * (misses.cumsum() - misses / 2)).sum() / hits.sum() / misses.sum())
    return float(np.mean(areas))


def ndcg(sample: Sample, raw: Doubles, top: int) -> float:
    """The mean over queries, each weighted by the mean weight of its rows."""
    starts, weight = sample.queries.starts, sample.weight
    if weight is not None:
        weight = np.add.reduceat(weight, starts[:-1]) / np.diff(starts)
    return mean(sample.queries.ndcg(raw[0], top), weight)


METRICS = {"rmse": rmse, "mae": mae, "auc": auc, "error": error}
_FOR_CLASSES = ("auc", "error")


def make_metric(choice: Any, objective: Objective, classes: NDArray[Any] | None) -> Metric:
    def predict(raw: Doubles) -> Doubles:
        if classes is None:
            return LINKS[objective.link](raw.T)
        return probabilities(objective.link, raw.T)

    def call_users(sample: Sample, raw: Doubles) -> float:
        prediction, y, weight = sample.collect(predict(raw))
        if classes is not None:
            y, prediction = classes[y.astype(np.intp)], prediction[:, int(len(raw) == 1) :]
        arguments = [np.array(a[:, 0] if a.shape[1] == 1 else a) for a in (y, prediction)]
        weights = {} if weight is None else {"sample_weight": weight.copy()}
        if weights and not _takes_weights(choice):
            raise TypeError(
                "The rows have weights, from sample_weight or class_weight, but the eval_metric "
                f"{name!r} takes none. Define it as (y, prediction, sample_weight=None)."
            )
        # Peers must stop at the same round, even if the user's function is not repeatable.
        return current_peers().gather(float(choice(*arguments, **weights)))[0]

    def area(sample: Sample, raw: Doubles) -> float:
        shares, y, weight = sample.collect(predict(raw))
        return auc(y, shares, weight)

    if callable(choice):
        name = getattr(choice, "__name__", type(choice).__name__)
        return Metric(name, call_users, getattr(choice, "greater_is_better", False))
    if choice == "loss":
        return Metric("loss", None)
    if choice.startswith("ndcg"):
        if not isinstance(objective, Ranking):
            raise ValueError(f"eval_metric={choice!r} needs loss='lambdarank' and group.")
        return Metric(choice, partial(ndcg, top=int(choice.partition("@")[2] or 10)), True)
    if (choice in _FOR_CLASSES) != (classes is not None):
        fitting = [name for name in METRICS if (name in _FOR_CLASSES) == (classes is not None)]
        raise ValueError(
            f"eval_metric={choice!r} does not suit loss={objective.loss.name!r}. "
            f"Choose from {['loss', *fitting]}."
        )
    if choice == "auc":
        return Metric(choice, area, True)
    score = METRICS[choice]
    return Metric(choice, lambda s, raw: score(s.y.T, predict(raw), s.weight))


def _takes_weights(function: Callable[..., float]) -> bool:
    try:
        inspect.signature(function).bind_partial(sample_weight=None)
    except TypeError:
        return False
    except ValueError:  # A compiled function may have no signature, so the call must tell.
        pass
    return True
