"""Draw saved results, as in: python bench/chart.py results.json speed.svg"""

import argparse
import json
import sys
from pathlib import Path
from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

sys.path.insert(0, str(Path(__file__).parent))  # PYTHONSAFEPATH leaves this folder out.

from measure import Result
from report import fastest_peer, group


def draw_speed(results: list[Result]) -> Figure:
    """One bar for each of our results: its speed relative to the fastest peer on that case."""
    bars = [
        (result, peer)
        for case in group(results, lambda r: r.case).values()
        if (peer := fastest_peer(case))
        for result in case
        if result.ours
    ]
    if not bars:
        sys.exit("The file has no case with both gbdt and a peer.")
    figure = Figure(figsize=(8, 1.6 + 0.26 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(ours.contender for ours, _ in bars):
        rows = {row: bar for row, bar in enumerate(bars) if bar[0].contender == name}
        ratios = [peer.seconds / ours.seconds for ours, peer in rows.values()]
        drawn = axes.barh(list(rows), [ratio - 1 for ratio in ratios], left=1, label=name)
        for bar, ratio, (_, peer) in zip(drawn, ratios, rows.values(), strict=True):
            place = (max(ratio, 1), bar.get_center()[1])
            axes.annotate(f" {ratio:.1f}x {peer.contender}", place, va="center", fontsize=8)
    axes.set_yticks(range(len(bars)), [ours.case for ours, _ in bars])
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    _ratio_axis(axes, "Fit speed relative to the fastest peer (right is faster)")
    axes.set_xlim(right=axes.get_xlim()[1] * 1.6)  # Room for the labels.
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def draw_accuracy(results: list[Result], reference: str) -> Figure:
    """One point for each contender: geometric means of time and loss relative to `reference`."""
    base = {r.case: r for r in results if r.contender == reference}
    if not base:
        sys.exit(f"The file has no contender named {reference!r}.")
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, runs in group((r for r in results if r.case in base), lambda r: r.contender).items():
        time = geometric_mean(r.seconds / base[r.case].seconds for r in runs)
        loss = geometric_mean(r.loss / base[r.case].loss for r in runs)
        axes.scatter(time, loss, color="C0" if runs[0].ours else "grey")
        axes.annotate(name, (time, loss), xytext=(5, 5), textcoords="offset points")
    _ratio_axis(axes, f"Fit time relative to {reference} (left is faster)")
    axes.set_ylabel(f"Test loss relative to {reference} (lower is better)")
    axes.margins(0.15)
    return figure


def _ratio_axis(axes: Axes, label: str) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel(label)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file written by run.py --json")
    parser.add_argument("image", type=Path, help="the chart to write: .svg, .png or .pdf")
    parser.add_argument("--accuracy", metavar="PEER", help="plot loss against time, relative to it")
    args = parser.parse_args()
    saved = json.loads(args.results.read_text())
    results = [Result(**result) for result in saved["results"]]
    figure = draw_accuracy(results, args.accuracy) if args.accuracy else draw_speed(results)
    figure.suptitle("{cpu}, {threads} threads".format(**saved["machine"]), fontsize=9)
    figure.savefig(args.image)


if __name__ == "__main__":
    main()
