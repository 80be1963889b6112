"""Add rounds to an earlier model."""

import math
from typing import Any

import numpy as np

from gbdt._warnings import warn
from gbdt.fit.scoreboard import Scoreboard
from gbdt.model.model import Model
from gbdt.trees import Trees

SEEN = 0.95  # A loss below this share of the validated one is more than averaging folds explains.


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


def warn_of_seen_rows(earlier: Model, scoreboard: Scoreboard) -> None:
    """Held-out rows pass as new if the earlier model does no better on them than it validated."""
    validated = earlier.history.get("validation_loss", [])[earlier.n_rounds - 1 : earlier.n_rounds]
    if not validated or scoreboard.is_surely_below(scoreboard.first_losses, SEEN * validated[0]):
        warn(
            "The init model may have been fitted on the rows that are now held out. Their scores "
            "in history would then be too good, and would stop the fit too soon. To be sure, pass "
            "rows that it has not seen as eval_set."
        )
