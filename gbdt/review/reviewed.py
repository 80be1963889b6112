"""The methods by which a model is judged."""

from dataclasses import replace
from typing import Any

import numpy as np

from gbdt._warnings import warn
from gbdt.dataset.dataset import Dataset, check_size, read_dataset, tidy
from gbdt.explain.explained import Explained
from gbdt.explain.judged import Judged, own_loss, stand_in_loss
from gbdt.explain.permutation import shuffle_columns
from gbdt.losses import Loss
from gbdt.losses.reading import open_data, read_data
from gbdt.review.errors import calibrate, confuse, trade_thresholds, worst_segments
from gbdt.review.evaluation import Evaluation
from gbdt.review.findings import compare, lost_values
from gbdt.review.page import AT_FIT
from gbdt.review.profile import MOST_COLUMNS, Profile, leading_columns
from gbdt.review.scores import Units, enough_rows, intervals, metric_names, naive_scores, score
from gbdt.runtime.arrays import Indices
from gbdt.runtime.rows import Rows
from gbdt.schema.streaming import stream_table
from gbdt.table.sources import is_streamed, open_once
from gbdt.table.table import DenseTable, StreamedTable, Table, as_matrix

SAMPLED_ROWS, SAMPLED_VALUES = 100_000, 2**24  # For all but the metrics.
RANKED_COLUMNS = 20  # So many are shuffled, and searched for segments.
SHUFFLED_WORK = 10**7  # Rows times trees, for each column.
WATCHED_ROWS = 100  # Fewer are a request, for which a look at the columns would be a real delay.


class Reviewed(Explained):
    profile: Profile | None = None  # Of the training rows. Only a finished fit makes one.

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        group: Any = None,
    ) -> Evaluation:
        """How well the model does on rows that it has not seen, and how they differ from its own.

        The arguments are `gbdt.train`'s. Without ``y``, the rows are only compared.
        """
        is_ranking = group is not None and "Ranker" in str(self.metadata.get("converted_from"))
        loss = own_loss(self) or stand_in_loss(self, is_ranking)
        data = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset, "group": group}
        X, opened = open_data(data, loss)
        table, dataset = _read(self, X, opened, loss)
        places, units = dataset.table.column(0).astype(np.intp), Units(dataset)
        width = table.n_columns if isinstance(table, DenseTable | StreamedTable) else 1
        kept = units.sample(min(SAMPLED_ROWS, max(SAMPLED_VALUES // width, 1000)))
        sample, source = _hold(table.take(places[kept])), self.schema._open(X)
        n_units = len(kept) if dataset.group is None else len(np.unique(dataset.group[kept]))
        findings = compare(
            self.schema, self.profile, sample, lambda j: source.read(j).take(places[kept]), n_units
        )
        gains, notes = self.feature_importances(), _notes(self, len(kept), dataset.n_rows)
        # Some converted models have no gains.
        uses = gains if gains.any() else self.feature_importances("split")
        leading = leading_columns(uses, RANKED_COLUMNS)
        importances = {self.schema.label(j): float(gains[j]) for j in leading.tolist() if gains[j]}
        evaluation = Evaluation(dataset.n_rows, findings, notes, importances)
        if y is None:
            return evaluation
        is_whole = np.array_equal(places, np.arange(table.n_rows))
        dataset = replace(dataset, table=table if is_whole else table.take(places))
        judged = Judged.of(self, loss, dataset)
        return _with_targets(evaluation, judged, units, judged.take(kept, table=sample), leading)

    def _encode(self, X: Any, streams: bool) -> Table:
        """Warn of lost values. An array is predicted too quickly to be looked at."""
        if self.profile is None or isinstance(X, np.ndarray):
            return super()._encode(X, streams)
        table = super()._encode(X := open_once(X, self.schema.names or ()), streams)
        if isinstance(table, DenseTable) and table.n_rows >= WATCHED_ROWS:
            schema = self.schema
            for doubt in lost_values(
                schema, self.profile, table, lambda j: schema._open(X).read(j)
            ):
                warn(doubt)
        return table


def _read(model: Reviewed, X: Any, opened: dict[str, Any], loss: Loss) -> tuple[Table, Dataset]:
    """The encoded rows; and their tidy data set, whose only column is their places in those."""
    table: Table
    if is_streamed(X):
        table = stream_table(model.schema, X, warns=False)
    else:
        table = model.schema.encode(X, warns=False)
    places, offset = DenseTable([np.arange(float(table.n_rows))], table.n_rows), opened["offset"]
    if offset is not None:
        opened = opened | {"offset": model._read_offset(offset, table.n_rows)}
    if opened["y"] is None:
        check_size(places, rows := Rows(table.n_rows), "")
        weight, group = opened["sample_weight"], opened["group"]
        return table, tidy(read_dataset(places, rows, places.column(0), weight, None, group), False)
    if offset is None and model.needs_offset:
        raise ValueError("This model was fitted with an offset, so it needs offset= beside y.")
    return table, tidy(read_data(places, opened, loss, model._labels)[1], loss.needs_queries)


def _hold(table: Table) -> Table:
    if not isinstance(table, StreamedTable):
        return table
    columns = np.empty((table.n_columns, table.n_rows))
    for numbers, batch in table.batches():
        columns[:, numbers] = as_matrix(batch).T
    return DenseTable(columns, table.n_rows)


def _notes(model: Reviewed, n_sampled: int, n_rows: int) -> list[str]:
    """What a reader should know of the fit, and of what could not be compared."""
    notes = [AT_FIT + model.validation["warning"]] if "warning" in model.validation else []
    if model.profile is None:
        notes.append(
            "This model has no profile of its training rows, so drift, gaps and ranges cannot be "
            "compared. It was converted, saved by an earlier release, cut short, or fitted on a "
            "handful of rows."
        )
    elif n_left := model.schema.n_columns - len(model.profile.columns):
        why = "use" if len(model.profile.columns) < MOST_COLUMNS else "depend on much"
        notes.append(f"Columns that the model does not {why} ({n_left:,}) are not compared.")
    if model.profile and model.parameters.get("init") not in (None, "auto", "zero"):
        notes.append("This model was continued, and knows only the rows of its latest fit.")
    if n_sampled < n_rows:
        notes.append(f"Findings and segments rest on a sample of {n_sampled:,} rows.")
    return notes


def _with_targets(
    evaluation: Evaluation, judged: Judged, units: Units, sample: Judged, leading: Indices
) -> Evaluation:
    names, model = metric_names(judged), judged.model
    metrics, notes, in_sample = score(judged, names), evaluation.notes, Units(sample.dataset)
    if undefined := [name for name in names if name not in metrics]:
        why = "some of y is 0" if "mape" in undefined else "the targets are too much alike"
        notes = [*notes, f"There is no {' or '.join(undefined)}, since {why}."]
    n_rows = min(max(SHUFFLED_WORK // max(len(model.trees), 1), 1000), 10_000)
    rows = in_sample.sample(enough_rows(sample.dataset, n_rows))
    some, rng = sample.take(rows, table=sample.dataset.table.take(rows)), np.random.default_rng(0)
    orders = [rng.permutation(len(rows)) for _ in range(min(max(n_rows // len(rows), 1), 5))]
    metric = next(x for x in ("log_loss", judged.objective.loss.name, names[0]) if x in names)
    shuffled = shuffle_columns(some, metric, orders, set(leading.tolist())).importances_mean
    baselines, ranges = naive_scores(judged, list(metrics)), intervals(judged, metrics, units)
    is_loss = metric in metrics and not judged.objective.loss.needs_queries
    if is_loss and ranges[metric][0] > baselines[metric]:
        notes = [f"On these rows, the model's {metric} is clearly worse than a constant's.", *notes]
    return replace(
        evaluation,
        notes=notes,
        metrics=metrics,
        baselines=baselines,
        intervals=ranges,
        importances={
            model.schema.label(j): float(shuffled[j])
            for j in sorted(leading.tolist(), key=lambda j: -shuffled[j])
        },
        importance_metric=metric,
        calibration=calibrate(judged),
        confusion=confuse(judged),
        thresholds=trade_thresholds(judged),
        threshold=model.threshold,
        segments=worst_segments(sample, leading, in_sample.count),
    )
