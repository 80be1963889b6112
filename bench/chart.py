"""The two charts of the benchmarks page."""

from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from results import Record, fastest


def draw_speed(records: dict[str, Record]) -> Figure:
    """One bar for each case: our speed relative to its fastest peer."""
    figure = Figure(figsize=(8, 1.2 + 0.26 * len(records)), layout="constrained")
    axes = figure.subplots()
    for row, record in enumerate(records.values()):
        peer = fastest(record.peers)
        ratio = peer.seconds / record.named("gbdt*")[0].seconds
        axes.barh(row, ratio - 1, left=1, color="C0")
        label = f" {ratio:.1f}x {peer.contender}"
        axes.annotate(label, (max(ratio, 1), row), va="center", fontsize=8)
    axes.set_yticks(range(len(records)), [name.rpartition("/")[2] for name in records])
    axes.set_ylim(len(records) - 0.4, -0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    _ratio_axis(axes, "Fit speed relative to the fastest peer (right is faster)")
    axes.set_xlim(right=axes.get_xlim()[1] * 1.6)  # Room for the labels.
    return figure


def draw_accuracy(records: dict[str, Record]) -> Figure:
    """One point for each contender: geometric means of time and loss relative to our defaults."""
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes, pairs = figure.subplots(), {}
    for record in records.values():
        for result in record.results:
            pairs.setdefault(result.contender, []).append((result, *record.named("gbdt defaults")))
    for name, runs in pairs.items():
        time = geometric_mean(each.seconds / base.seconds for each, base in runs)
        loss = geometric_mean(each.loss / base.loss for each, base in runs)
        axes.scatter(time, loss, color="C0" if runs[0][0].ours else "grey")
        axes.annotate(name, (time, loss), xytext=(5, 5), textcoords="offset points")
    _ratio_axis(axes, "Fit time relative to gbdt's defaults (left is faster)")
    axes.set_ylabel("Test loss relative to gbdt's defaults (lower is better)")
    axes.margins(0.15)
    return figure


def _ratio_axis(axes: Axes, label: str) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel(label)
    axes.spines[["top", "right"]].set_visible(False)
