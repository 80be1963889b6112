"""The metrics that suit a model, those of a naive baseline, and how sure each is."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gbdt.dataset.dataset import Dataset
from gbdt.explain.judged import Judged, own_loss
from gbdt.learner.leaves import Leaves
from gbdt.losses.links import LINKS
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.context import Context
from gbdt.table.table import renumber

N_RESAMPLES, RESAMPLED_ROWS = 200, 3000
FEWEST_RESAMPLES, RESAMPLED_VALUES = 40, 2_000_000  # So few give a width to about a tenth.
ODD_ROWS, MOST_ROWS = 50, 50_000  # A sample should hold so many of a rare target, within reason.


def metric_names(judged: Judged) -> list[str]:
    loss = judged.objective.loss
    if judged.model.classes is not None:
        return ["accuracy", "f1", "auc", "average_precision", "log_loss"]
    if loss.needs_queries:
        return ["ndcg@10", "ndcg@5", "ndcg@1"]
    if loss.has_lifetimes:
        return ["concordance", loss.name]
    if loss.predicts_quantile:
        return [loss.name, "coverage"]
    is_told = loss.name in ("squared_error", "absolute_error") or not own_loss(judged.model)
    return ["rmse", "mae", "r2", "mape", *[loss.name] * (not is_told)]


def score(judged: Judged, names: list[str]) -> dict[str, float]:
    """Leaves out what these rows cannot give, such as an AUC of one class."""
    scores, raw = {}, judged.raw
    if judged.objective.loss.predicts_quantile:
        raw = LINKS[judged.model.link](raw)
    for name in names:
        with suppress(ValueError):
            measure = _coverage(judged, raw) if name == "coverage" else judged.metric(name)[2](raw)
            scores[name] = measure
    return scores


def _coverage(judged: Judged, quantiles: Doubles) -> float:
    """The share of targets between the outer quantiles, or up to the only one."""
    y = judged.dataset.y
    if len(y) == quantiles.shape[1]:
        return judged.dataset.mean(y <= quantiles.T)
    return judged.dataset.mean((quantiles[:, 0] <= y) & (y <= quantiles[:, -1]))


def naive_scores(judged: Judged, names: list[str]) -> dict[str, float]:
    """Those of the constant with the lowest loss on these very rows, beside any offset."""
    dataset, scores = judged.dataset, dict.fromkeys(names, math.nan)
    offset = dataset.start_from(np.zeros(judged.model.n_outputs))
    rows = Leaves(dataset.n_rows, dataset.weight, Context())
    with suppress(ValueError):  # No constant is best for counts that are all 0.
        raw = offset + judged.objective.baseline(dataset, offset.T.copy(), rows)
        scores |= score(replace(judged, raw=raw, has_threshold=False), names)
    # Rounding error would show where the mean scores 0.
    return scores | ({"r2": round(scores["r2"], 9) + 0.0} if "r2" in scores else {})


def enough_rows(dataset: Dataset, least: int) -> int:
    """The size of a sample: ``least``, or more if nearly all rows share one target."""
    some = dataset.rows.spread(least)
    y = np.sort(dataset.rows.take(some).collect(dataset.y.T[some]), axis=0)
    n_odd = np.count_nonzero(y != y[len(y) // 2], axis=0).min()
    return int(min(max(least, len(y) * ODD_ROWS // max(n_odd, 1)), MOST_ROWS, dataset.rows.total))


class Units:
    """The rows that go into a sample together: each group, or else each row alone."""

    def __init__(self, dataset: Dataset) -> None:
        group = np.arange(dataset.n_rows) if dataset.group is None else renumber(dataset.group)
        self.order, self.sizes = np.argsort(group, kind="stable"), np.bincount(group)
        self.starts, self.count = self.sizes.cumsum() - self.sizes, len(self.sizes)

    def count_for(self, n_rows: int) -> int:
        return math.ceil(self.count * min(n_rows / len(self.order), 1))

    def rows(self, units: Indices) -> tuple[Indices, Indices]:
        """Those units' rows, and for each the place of its unit."""
        sizes = self.sizes[units]
        places = np.arange(len(units)).repeat(sizes)
        firsts = self.starts[units] - (sizes.cumsum() - sizes)
        return self.order[firsts[places] + np.arange(len(places))], places

    def sample(self, n_rows: int) -> Indices:
        """About so many rows, in whole units."""
        chosen = np.random.default_rng(0).choice(self.count, self.count_for(n_rows), replace=False)
        return self.rows(np.sort(chosen))[0]


def intervals(
    judged: Judged, scores: dict[str, float], units: Units
) -> dict[str, tuple[float, float]]:
    """95% intervals, by the bootstrap. If that is dear, it draws less, and scales the spread."""
    n_rows = enough_rows(judged.dataset, RESAMPLED_ROWS)
    n_drawn, affordable = units.count_for(n_rows), RESAMPLED_VALUES // n_rows // judged.raw.shape[1]
    n_resamples = min(max(affordable, FEWEST_RESAMPLES), N_RESAMPLES)
    rng, draws = np.random.default_rng(0), []
    for _ in range(n_resamples * (units.count > 1)):
        rows, group = units.rows(rng.integers(units.count, size=n_drawn))
        draws.append(score(judged.take(rows, group=group), list(scores)))
    found = {}
    for name, value in scores.items():
        values = np.array([draw[name] for draw in draws if name in draw])
        if len(values) < n_resamples / 4 or not np.isfinite(values).all():
            low = high = math.nan
        elif (n_drawn, n_resamples) == (units.count, N_RESAMPLES):
            low, high = np.quantile(values, [0.025, 0.975])
        else:
            reach = 1.96 * values.std(ddof=1) * math.sqrt(n_drawn / units.count)
            low, high = np.clip([value - reach, value + reach], values.min(), values.max())
        found[name] = float(min(low, value)), float(max(high, value))
    return found
