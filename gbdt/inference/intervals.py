"""Conformalised quantile regression: widen or narrow a pair of quantiles to a wanted coverage.

Pair ``p`` is a model's ``p``-th lowest and ``p``-th highest quantile. ``margins[p][k]`` is what
must be added on both sides of it to cover ``k + 1`` in `STEPS` of the rows that the model has not
seen. The lists stop at the highest coverage that the held-out rows can vouch for.
"""

import math

import numpy as np

from gbdt.runtime.arrays import Doubles

STEPS = 1000


def learn_margins(quantiles: Doubles, y: Doubles, weight: Doubles | None) -> list[list[float]]:
    """``quantiles`` is ``(n_rows, n_levels)``, predicted for held-out rows."""
    weight = np.ones(len(y)) if weight is None else weight / weight.mean()
    # A new row is one more among these, and may be the worst.
    needed = np.arange(1, STEPS * len(y) // (len(y) + 1) + 1) / STEPS * (len(y) + 1) - 1e-6
    margins = []
    for pair in range((quantiles.shape[1] + 1) // 2):
        miss = np.maximum(quantiles[:, pair] - y, y - quantiles[:, -1 - pair])
        # Rounding must not leave a bound just short of a target that many rows share.
        miss += 4 * np.spacing(np.maximum(np.abs(y), np.abs(miss)))
        order = np.argsort(miss)
        ranks = np.minimum(weight[order].cumsum().searchsorted(needed), len(y) - 1)
        margins.append(miss[order[ranks]].tolist())
    return margins


def check_margins(margins: list[list[float]], n_outputs: int) -> None:
    lengths = set(map(len, margins))
    if margins and (len(margins) != (n_outputs + 1) // 2 or len(lengths) > 1):
        raise ValueError("margins must hold equally long lists, one for each pair of quantiles.")
    if not np.isfinite(margins).all() or max(lengths, default=0) >= STEPS:
        raise ValueError(f"Each list in margins must hold fewer than {STEPS} finite numbers.")


def interval(quantiles: Doubles, margins: list[list[float]], coverage: float) -> Doubles:
    if not margins:
        raise ValueError(
            "predict_interval needs a quantile model that was calibrated on held-out rows. Train "
            "with loss='quantile', quantile=[0.05, 0.5, 0.95] and calibrate=True."
        )
    most = len(margins[0]) / STEPS
    if not 0 < coverage <= most:
        raise ValueError(
            f"coverage must be above 0 and at most {most}, which is all that the held-out rows "
            f"can vouch for, but it is {coverage!r}."
        )
    step = max(math.ceil(coverage * STEPS - 1e-6), 1) - 1
    pair = min(range(len(margins)), key=lambda pair: abs(margins[pair][step]))
    low, high = quantiles[:, pair], quantiles[:, -1 - pair]
    middle, margin = low / 2 + high / 2, margins[pair][step]
    return np.column_stack([np.minimum(low - margin, middle), np.maximum(high + margin, middle)])
