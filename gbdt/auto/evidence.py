"""The one test of whether a choice helps: is its gain on held-out rows more than luck?"""

import math

import numpy as np

from gbdt.runtime.arrays import Doubles, Indices

STANDARD_ERRORS = 2


def luck(n_tried: int = 1) -> float:
    """The standard errors that the best of so many useless choices seldom reaches."""
    return math.sqrt(STANDARD_ERRORS**2 + 2 * math.log(max(n_tried, 1)))


def sure_gain(gains: Doubles, blocks: Indices | None = None, n_tried: int = 1) -> float:
    """The mean of rows' paired gains, less what luck could have given.

    Rows that depend on each other share a number in ``blocks``, and count as one.
    """
    if blocks is not None:
        is_present = np.bincount(blocks) > 0
        gains = np.bincount(blocks, gains)[is_present] * is_present.sum() / len(gains)
    if len(gains) < 2:
        return -math.inf
    bar = luck(n_tried)
    bar *= 1 + (bar**2 + 1) / (4 * len(gains) - 4)  # Nearly Student's, for few rows or blocks.
    return float(gains.mean() - bar * gains.std(ddof=1) / math.sqrt(len(gains)))


def shares_gained(before: Doubles, after: Doubles) -> Doubles:
    """By row, of losses shaped ``(n_targets, n_rows)``. No noisy target drowns the others."""
    left = np.abs(before).mean(axis=1, keepdims=True)
    return np.asarray(((before - after) / np.where(left > 0, left, 1)).mean(axis=0))
