"""The chart of the benchmarks page."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from ratios import Comparison, Row, times
from results import Records, matches


def save_speed(records: Records, path: Path) -> None:
    """One bar for each real table: our speed relative to its fastest peer."""
    bars = sorted(
        (peer.seconds / ours.seconds, name.rpartition("/")[2], peer.contender)
        for name in records
        if matches(name, "tables")
        for ours, peer in Comparison(Row("", name), records).pairs
    )
    figure = Figure(figsize=(8, 1.2 + 0.26 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for ratio, table, peer in bars:
        axes.barh(table, ratio - 1, left=1, color="C0")
        axes.annotate(f" {times(ratio)} {peer}", (max(ratio, 1), table), va="center", fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    ratios = [1, *(ratio for ratio, _, _ in bars)]
    axes.set_xlim(min(ratios) / 1.1, max(ratios) * 1.6)  # Room for the labels.
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("Speed of 100 exact trees, relative to the fastest peer (right is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.hashsalt": "gbdt", "svg.fonttype": "none"}):  # The same file each time.
        figure.savefig(path, metadata={"Date": None})
