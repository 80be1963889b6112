"""Where a model errs: its calibration, the trade between thresholds, and its worst segments."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gbdt.explain.judged import Judged
from gbdt.explain.summary import printable
from gbdt.losses.lifetimes import Lifetimes
from gbdt.losses.links import LINKS, probabilities
from gbdt.losses.metrics import TINY
from gbdt.review.profile import HUGE, MOST_BINS, leading_columns, round_edges, show
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.schema.columns import Column
from gbdt.table.table import renumber

FEWEST_ROWS = 20  # In a segment, or behind a point of the calibration.
SEGMENT_BINS, MOST_SEGMENTS, MOST_CONFUSED = 5, 6, 1000
WORSE, STANDARD_ERRORS = 1.1, 3  # A segment's error must be this much above that of all rows.


class Calibration(NamedTuple):
    """For rows with like predictions, what was ``predicted`` and what was ``observed``."""

    of: str  # What those two measure.
    predicted: Doubles
    observed: Doubles


class Confusion(NamedTuple):
    """The share of all rows, by true class and then by predicted class."""

    classes: list[Any]
    shares: Doubles


class Segment(NamedTuple):
    """The ``share`` of rows that have some ``values`` in a column, and their ``score``."""

    column: str
    values: str
    share: float
    metric: str
    score: float
    overall: float  # The score of all rows.


def calibrate(judged: Judged) -> Calibration | None:
    model, loss, raw, y = judged.model, judged.objective.loss, judged.raw, judged.dataset.y
    weight, predicted = judged.dataset.row_weights(), LINKS[model.link](raw)
    if loss.needs_queries:
        return None
    if loss.has_lifetimes:
        return _of_survival(judged)
    if loss.predicts_quantile:
        levels = [each.level for each in judged.objective.losses]  # type: ignore[attr-defined]
        observed = np.average(y <= predicted.T, axis=1, weights=weight)
        return Calibration("share of targets up to each quantile", np.array(levels), observed)
    if model.is_multilabel:
        of, said, seen = "chance of a label", predicted.ravel(), y.T.ravel()
        weight = weight.repeat(len(y))
    elif model.classes is not None and len(model.classes) == 2:
        of = f"chance of '{printable(model.classes[1])}'"
        said, seen = probabilities(model.link, raw)[:, 1], y[0]
    elif model.classes is not None:
        of, said = "chance of the likeliest class", predicted.max(axis=1)
        seen = predicted.argmax(axis=1) == y[0]
    else:
        of, said, seen = f"mean of the {'first ' * (len(y) > 1)}target", predicted[:, 0], y[0]
    bins = _alike(said)
    means = (np.bincount(bins, each * weight) / np.bincount(bins, weight) for each in (said, seen))
    return Calibration(of, *means)


def _alike(predicted: Doubles) -> Indices:
    """Bins of about equal size, which keep equal predictions together."""
    n_bins = min(max(len(predicted) // FEWEST_ROWS, 1), MOST_BINS)
    edges = np.sort(predicted)[np.arange(1, n_bins) * len(predicted) // n_bins]
    return renumber(edges.searchsorted(predicted))


def _of_survival(judged: Judged) -> Calibration | None:
    """Against Kaplan and Meier's estimate, at the median time of the events."""
    y, weight, curve = judged.dataset.y, judged.dataset.row_weights(), judged.model.survival
    if curve is None or not y[1].any():
        return None
    time = np.median(y[0][y[1] > 0])
    said = curve.chances(judged.raw, np.array([time]))[:, 0]
    bins, observed = _alike(said), []
    for k in range(bins.max() + 1):
        own = bins == k
        times, hazards = Lifetimes(y[:, own]).baseline_hazard(np.zeros(own.sum()), weight[own])
        observed.append(math.exp(-np.exp(hazards[times <= time]).max(initial=0)))
    predicted = np.bincount(bins, said * weight) / np.bincount(bins, weight)
    return Calibration(f"chance of outliving the time {time:.4g}", predicted, np.array(observed))


def trade_thresholds(judged: Judged) -> dict[str, Doubles]:
    """For two classes, what each threshold would give. Empty if the second class is absent."""
    y, weight = judged.dataset.y[0], judged.dataset.row_weights()
    if judged.model.threshold is None or not y.any():
        return {}
    said = probabilities(judged.model.link, judged.raw)[:, 1]
    scale = 10 ** -math.ceil(math.log10(max(said.max(), TINY)))  # A rare class needs finer steps.
    thresholds = np.arange(1, 100) / (100 * scale)
    reached = thresholds.searchsorted(said, "right")
    flagged, hits = (
        np.bincount(reached, each, 100)[::-1].cumsum()[::-1][1:] for each in (weight, weight * y)
    )
    n_true, is_reached = (weight * y).sum(), flagged > 0
    thresholds, flagged, hits = thresholds[is_reached], flagged[is_reached], hits[is_reached]
    return {
        "threshold": thresholds,
        "precision": hits / flagged,
        "recall": hits / n_true,
        "f1": 2 * hits / (flagged + n_true),
        "flagged": flagged / weight.sum(),
    }


def confuse(judged: Judged) -> Confusion | None:
    classes, weight = judged.model._labels, judged.dataset.row_weights()
    if classes is None or len(classes) > MOST_CONFUSED:
        return None
    n_classes, said = len(classes), judged.raw.argmax(axis=1)
    if n_classes == 2:
        said = judged.model._predictions(judged.raw) == classes[1]
    cells = np.bincount(
        judged.dataset.y[0].astype(np.intp) * n_classes + said, weight, n_classes**2
    )
    return Confusion(classes.tolist(), cells.reshape(n_classes, n_classes) / weight.sum())


def worst_segments(judged: Judged, columns: Indices, n_independent: int) -> list[Segment]:
    """The worst one of each of ``columns``, if it is surely worse than the whole."""
    schema, dataset, found = judged.model.schema, judged.dataset, []
    if judged.objective.loss.has_lifetimes:  # A censored row has no error of its own.
        return []
    metric, errors = _row_errors(judged)
    weight, overall = dataset.row_weights(), dataset.mean(errors)
    weight, dependence = weight / weight.sum(), dataset.n_rows / n_independent
    for j in columns.tolist():
        worst = WORSE * overall
        for values, is_in in _segments(schema.column(j), dataset.table.column(j).astype(float)):
            if np.count_nonzero(is_in) < max(FEWEST_ROWS, len(is_in) / 100):
                continue
            own, share = weight[is_in], float(weight[is_in].sum())
            mean = float((own * errors[is_in]).sum() / share)
            noise = math.sqrt(dependence * np.square(own * (errors[is_in] - mean)).sum()) / share
            if mean > worst and mean - overall > STANDARD_ERRORS * noise:
                worst = mean
                segment = Segment(schema.label(j), values, share, metric, mean, overall)
        found += [segment] if worst > WORSE * overall else []
    return sorted(found, key=lambda segment: -segment.score)[:MOST_SEGMENTS]


def _row_errors(judged: Judged) -> tuple[str, Doubles]:
    model, dataset, loss = judged.model, judged.dataset, judged.objective.loss
    if model._labels is not None:
        shares = probabilities(model.link, judged.raw)
        right = shares[np.arange(len(shares)), dataset.y[0].astype(np.intp)]
        return "log_loss", -np.log(right.clip(TINY))
    if model.is_multilabel or loss.predicts_quantile or loss.needs_queries:
        name = "1 - ndcg" if loss.needs_queries else loss.name
        raw = LINKS[model.link](judged.raw) if loss.predicts_quantile else judged.raw
        return name, judged.objective.value(dataset, raw.T.copy()).mean(axis=0)
    return "mae", np.abs(dataset.y.T - LINKS[model.link](judged.raw)).mean(axis=1)


def _segments(column: Column, values: Doubles) -> Iterator[tuple[str, Any]]:
    """Words for some of a column's values, and which rows have them."""
    is_missing = np.isnan(values)
    if column.levels is not None:
        counts = np.bincount(values[~is_missing].astype(np.intp))
        codes = leading_columns(counts, 2 * MOST_BINS).tolist()
        yield from zip(show(column, codes), (values == code for code in codes), strict=True)
        yield "missing or unseen", is_missing
        return
    (edges,) = round_edges(np.sort(values.clip(-HUGE, HUGE))[None], SEGMENT_BINS)
    if edges and column.kind != "id":
        bins = np.searchsorted(edges, values)
        for k in np.unique(bins[bins < len(edges)]).tolist():
            own = values[is_in := bins == k]
            ends = [own.min(), own.max()]
            is_plain = ends[0] == ends[1] or (own == own.round()).all()
            words = dict.fromkeys(show(column, ends if is_plain else edges[k - 1 : k + 1]))
            yield " to ".join(words), is_in
    yield "missing", is_missing
