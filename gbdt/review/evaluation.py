"""What `Model.evaluate` returns, and its plain text."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from gbdt.explain.summary import align, in_full, printable
from gbdt.review.errors import Calibration, Confusion, Segment
from gbdt.review.findings import Finding, percent
from gbdt.review.page import document, figure, figures, fragment, worded
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.files import write_atomically

PRINTED_FINDINGS, PRINTED_COLUMNS = 20, 5


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """Print it, show it in a notebook, or write its page with `to_html`.

    Attributes
    ----------
    n_rows : the rows that have a positive weight.
    findings : how the rows differ from the training rows. Each has a ``column``, a ``kind`` and a
        ``message``. The most important columns come first.
    notes : what could not be measured or compared, and any warning of the fit.
    importances : by how much ``importance_metric`` worsens as each leading column is shuffled.
        Without targets, that metric is None, and these are shares of the gain in training.
    metrics : each metric's value, by name. Without targets, this and all below are empty.
    baselines : the same for the constant prediction with the lowest loss on these rows.
    intervals : the same, as the ends of a 95% interval. NaN if there are too few rows.
    calibration : what was predicted beside what was observed. None for a ranking.
    confusion : for up to 1,000 classes, which are taken for which.
    thresholds : for two classes, equally long columns: each ``"threshold"``, its ``"precision"``,
        ``"recall"`` and ``"f1"``, and the share of rows ``"flagged"``.
    threshold : the model's own, by which labels were scored.
    segments : the kinds of row on which the model is worst.
    """

    n_rows: int
    findings: list[Finding]
    notes: list[str]
    importances: dict[str, float]
    importance_metric: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    calibration: Calibration | None = None
    confusion: Confusion | None = None
    thresholds: dict[str, Doubles] = field(default_factory=dict)
    threshold: float | None = None
    segments: list[Segment] = field(default_factory=list)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page, which has no script and asks for no other file."""
        write_atomically(Path(path), document(self).encode("ascii", "xmlcharrefreplace"))

    def _repr_html_(self) -> str:
        return fragment(self)

    def __repr__(self) -> str:
        metrics = [
            (name, figure(value), " to ".join(map(figure, self.intervals[name])), figure(naive))
            for (name, value), naive in zip(
                self.metrics.items(), self.baselines.values(), strict=True
            )
        ]
        heading = [("", "model", "95% interval", "baseline")] * bool(metrics)
        findings = list(map(str, self.findings[:PRINTED_FINDINGS])) or ["None found."]
        if (n_left := len(self.findings) - PRINTED_FINDINGS) > 0:
            findings.append(f"... and {n_left:,} more")
        segments = [
            f"{printable(each.column)} is {each.values} ({percent(each.share)} of rows): "
            f"{worded(each.metric)} {figure(each.score)}, against {figure(each.overall)} overall"
            for each in self.segments
        ]
        names, metric = map(printable, self.importances), self.importance_metric
        leading = [*zip(names, figures(self.importances.values()), strict=True)]
        measure = f"harm to {worded(metric)} when shuffled" if metric else "share of the gain"
        sections = {
            "Metrics": align([*heading, *metrics]),
            "Differences from the training rows": findings,
            "Worst segments": segments,
            f"Leading columns ({measure})": align(leading[:PRINTED_COLUMNS]),
            "Notes": self.notes,
        }
        lines = [f"Evaluation of {self.n_rows:,} rows"]
        for title, texts in sections.items():
            lines += ["", title, *(f"  {in_full(text)}" for text in texts)] if texts else []
        return "\n".join(lines)
