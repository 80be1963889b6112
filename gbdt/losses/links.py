"""Links turn raw predictions, shaped ``(n_rows, n_outputs)``, into values of the same shape.

A link never changes its argument, and treats each row on its own.
"""

from collections.abc import Callable

import numpy as np

from gbdt.losses.probabilities import class_shares
from gbdt.runtime.arrays import Doubles

_CERTAIN = 800.0  # Beyond this raw prediction, no link's probability changes.


def identity(raw: Doubles) -> Doubles:
    return raw


def logistic(raw: Doubles) -> Doubles:
    """The probability of the second class, accurate in both tails."""
    odds = np.exp(-np.abs(raw))
    return np.where(raw >= 0, 1.0, odds) / (1.0 + odds)


def half_logistic(raw: Doubles) -> Doubles:
    """Exponential loss is least at half the log-odds."""
    return logistic(2.0 * raw)


def softmax(raw: Doubles) -> Doubles:
    odds: Doubles = np.exp(raw - raw.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def shares(raw: Doubles) -> Doubles:
    """A forest's raw outputs are probabilities already, but for rounding and sampling."""
    clipped = np.clip(raw, 1e-15, 1 - 1e-15)
    return clipped if raw.shape[1] == 1 else clipped / clipped.sum(axis=1, keepdims=True)


def sort_outputs(raw: Doubles) -> Doubles:
    """Quantiles that cross are put in order, which never raises their total loss."""
    return np.sort(raw, axis=1)


LINKS: dict[str, Callable[[Doubles], Doubles]] = {
    "identity": identity,
    "exp": np.exp,
    "logistic": logistic,
    "half_logistic": half_logistic,
    "softmax": softmax,
    "shares": shares,
    "sorted": sort_outputs,
}


def class_count(link: str, n_outputs: int) -> int | None:
    """How many classes or labels the link gives probabilities for, if it gives any."""
    if link in ("logistic", "half_logistic", "shares") and n_outputs == 1:
        return 2
    return n_outputs if link in ("softmax", "shares", "logistic") and n_outputs > 1 else None


def raw_threshold(link: str, threshold: float) -> float:
    """The highest raw prediction that gives the second of two classes less than that probability.

    For two outputs, it is the second less the first. Even odds go to the first class, as in argmax.
    """
    low, high = -_CERTAIN, _CERTAIN
    while threshold != 0.5 and low < (middle := (low + high) / 2) < high:
        raw = np.array([[0.0, middle] if link == "softmax" else [middle]])
        low, high = (middle, high) if probabilities(link, raw)[0, 1] < threshold else (low, middle)
    return low if threshold != 0.5 else 0.5 * (link == "shares")


def probabilities(link: str, raw: Doubles) -> Doubles:
    """One column for each class."""
    if link == ("logistic" if raw.shape[1] == 1 else "softmax"):
        return class_shares(raw)
    if raw.shape[1] == 1:
        # Unlike 1 - p, the mirrored link keeps the digits of a tiny probability.
        raw = np.concatenate([1 - raw if link == "shares" else -raw, raw], axis=1)
    return LINKS[link](raw)
