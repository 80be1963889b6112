"""Spend a budget above 1 on unlike ensembles, and weigh them by their out-of-fold loss."""

from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any

import numpy as np

from gbdt.fit.run import Run
from gbdt.fit.settings import Settings
from gbdt.runtime.arrays import Doubles

RANDOM = {"split_search": "random"}
DEEP = {"min_split_significance": 0.0, "max_leaf_nodes": 64, "min_samples_leaf": 1}
# What each costs beside the first ensemble, and how it differs. The best value comes first.
MEMBERS: dict[str, tuple[float, dict[str, Any]]] = {
    "random cuts": (0.8, RANDOM | {"min_split_significance": 4.0, "max_features": 0.6}),
    "deep trees": (1.3, DEEP),
    "few columns": (0.9, {"min_split_significance": 5.0, "max_features": 0.12}),
    "small trees": (0.6, {"max_leaf_nodes": 4}),
    "deep random cuts": (1.4, RANDOM | DEEP | {"max_leaf_nodes": 255, "max_features": 0.6}),
}
N_PICKS = 12


def other_members(first: Settings, spare: float, free: Set[str]) -> Iterator[tuple[str, Settings]]:
    """Those that the ``spare`` budget pays for. They differ only in the ``free`` parameters."""
    for number, (name, (cost, changes)) in enumerate(MEMBERS.items(), 1):
        changes = {name: value for name, value in changes.items() if name in free}
        if changes and cost <= spare:
            spare -= cost
            seed = first.random_state + number
            yield name, replace(first, random_state=seed, train_metrics=False, **changes)


def varied_parameters(first: Settings, spare: float, free: Set[str]) -> Set[str]:
    names = {name for _, changes in MEMBERS.values() for name in changes}
    return names & free if any(other_members(first, spare, free)) else set()


def weigh(runs: list[Run]) -> Doubles:
    """Pick, again and again, the run that most helps the mean of those picked so far."""
    board, raws = runs[0].scoreboard, [run.held_out() for run in runs]
    total, counts = np.zeros_like(raws[0]), np.zeros(len(runs))
    for n_picked in range(1, N_PICKS + 1):
        best = int(np.argmin([board.change((total + raw) / n_picked) for raw in raws]))
        total += raws[best]
        counts[best] += 1
    return counts / N_PICKS
