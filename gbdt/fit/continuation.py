"""Add rounds to an earlier model."""

import math
from typing import Any

import numpy as np

from gbdt.model.model import Model
from gbdt.trees import Trees


def after_earlier(
    earlier: Model,
    trees: Trees,
    trees_per_round: list[int],
    n_averaged_rounds: int,
    history: dict[str, list[float]],
) -> dict[str, Any]:
    """Put new rounds after the earlier ones. A metric is NaN for earlier rounds that lack it."""
    n_rounds = earlier.n_rounds
    joined = {name: scores[:n_rounds] for name, scores in earlier.history.items()}
    for name, scores in history.items():
        joined[name] = [*joined.get(name, []), *[math.nan] * n_rounds][:n_rounds] + scores
    return {
        "trees": Trees.chain([earlier.trees, trees]),
        "trees_per_round": [*np.diff(earlier.round_ends, prepend=0).tolist(), *trees_per_round],
        "n_averaged_rounds": earlier.n_averaged_rounds + n_averaged_rounds,
        "history": joined,
    }
