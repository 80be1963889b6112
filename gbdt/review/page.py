"""An evaluation as HTML. The user's text is always escaped, and never goes into a drawing."""

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gbdt.explain.summary import NO_FORMULAS, escape, printable
from gbdt.losses import BY_NAME
from gbdt.review.findings import percent
from gbdt.review.profile import leading_columns
from gbdt.runtime.arrays import Doubles

if TYPE_CHECKING:
    from gbdt.review.evaluation import Evaluation

MOST_PICTURED, MOST_BARS = 8, 12  # Further columns' findings are only listed.
MOST_CELLS = 10  # Classes along the side of a table. Of more, the commonest mistakes are shown.
LEFT, TOP, WIDTH, HEIGHT = 52, 10, 390, 210  # Of a chart's frame.
AT_FIT = "At fit: "  # Starts the note that repeats the fit's warning.
OURS, OTHER, ALERT = (f"var(--{name})" for name in ("ours", "other", "alert"))


def document(evaluation: "Evaluation") -> str:
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8"><title>Evaluation</title>'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        '<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,"></head>'
        '<body style="max-width:1020px;margin:28px auto;padding:0 16px">'
        f"{fragment(evaluation)}</body></html>\n"
    )


def fragment(evaluation: "Evaluation") -> str:
    style = Path(__file__).with_suffix(".css").read_text(encoding="ascii")
    parts = [_text("title", f"Evaluation of {evaluation.n_rows:,} rows")]
    for note in evaluation.notes:
        parts.append(_text("note r-alert" if note.startswith(AT_FIT) else "note r-faint", note))
    if evaluation.metrics:
        about = "The baseline predicts the one constant that has the lowest loss on these rows."
        if evaluation.threshold is not None:
            about += f" Labels follow the threshold {evaluation.threshold:g}."
        parts += [_text("heading", "Metrics"), _text("faint", about)]
        parts.append(_box("grid r-tiles", (_tile(evaluation, name) for name in evaluation.metrics)))
    parts += [_text("heading", "Differences from the training rows"), *_findings(evaluation)]
    drawings = _calibration, _thresholds, _importances, _segments, _confusion
    cards = [draw(evaluation) for draw in drawings]
    parts += [_text("heading", "How the model behaves"), _box("grid", cards)] * any(cards)
    return f'<div class="gbdt-review {NO_FORMULAS}"><style>{style}</style>{"".join(parts)}</div>'


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def figures(values: Collection[float]) -> list[str]:
    """To the same decimal place, which gives the largest three digits."""
    largest = max(map(abs, values), default=0)
    if not 1e-4 <= largest < 1e9:
        return list(map(figure, values))
    decimals = max(2 - math.floor(math.log10(largest)), 0)
    return [f"{value:z,.{decimals}f}" for value in values]


def worded(metric: str) -> str:
    """Alone, "quantile" or "cox" would not read as a loss."""
    words = metric.replace("_", " ")
    return words + " loss" * (metric in BY_NAME and words == metric)


def _box(kind: str, parts: Iterable[str]) -> str:
    return f'<div class="r-{kind}">{"".join(parts)}</div>'


def _text(kind: str, text: str) -> str:
    return _box(kind, [escape(text)])


def _card(title: str, about: str, *parts: str) -> str:
    return _box("card", [_text("name", title), _text("faint", about), *parts])


def _legend(colours: dict[str, str]) -> str:
    key = '<span class="r-key" style="background:{1}"></span>{0}'
    return _box("faint", (key.format(*entry) for entry in colours.items()))


def _tile(evaluation: "Evaluation", name: str) -> str:
    low, high = map(figure, evaluation.intervals[name])
    parts = [_text("name", name), _text("figure", figure(evaluation.metrics[name]))]
    below = [f"95%: {low} to {high}", f"baseline: {figure(evaluation.baselines[name])}"]
    return _box("card", [*parts, *(_text("faint", text) for text in below)])


def _findings(evaluation: "Evaluation") -> list[str]:
    if not evaluation.findings:
        return [_text("faint", "None found.")]
    cards = []
    for k, (column, group) in enumerate(groupby(evaluation.findings, lambda each: each.column)):
        own = list(group)
        tags = "".join(f'<span class="r-tag">{each.kind}</span>' for each in own)
        parts = [_box("name", [escape(printable(column)), tags])]
        parts += [_text("message", each.message) for each in own]
        if k < MOST_PICTURED and own[0].bars:
            rows = [(x, [a, b], f"{percent(a)} → {percent(b)}") for x, a, b in own[0].bars]
            parts.append(_bars(rows, [OTHER, ALERT]))
        cards.append(_box("card", parts))
    return [_legend({"training rows": OTHER, "these rows": ALERT}), _box("grid r-narrow", cards)]


def _importances(evaluation: "Evaluation") -> str:
    values, about = evaluation.importances, "Each column's share of the gain in training."
    remarks = list(map(percent, values.values()))
    if metric := evaluation.importance_metric:
        about = f"How much {worded(metric)} worsens when a column is shuffled."
        remarks = figures(values.values())
    rows = [(printable(name), [values[name]], x) for name, x in zip(values, remarks, strict=True)]
    return _card("Importances", about, _bars(rows[:MOST_BARS], [OURS])) if rows else ""


def _segments(evaluation: "Evaluation") -> str:
    if not (segments := evaluation.segments):
        return ""
    named = [(f"{printable(x.column)}: {x.values} ({percent(x.share)})", x.score) for x in segments]
    rows = [(name, [x], figure(x)) for name, x in [*named, ("all rows", segments[0].overall)]]
    about = f"The {worded(segments[0].metric)} of each, and in brackets its share of the rows."
    return _card("Worst segments", about, _box("segments", [_bars(rows, [ALERT])]))


def _confusion(evaluation: "Evaluation") -> str:
    if not evaluation.confusion:
        return ""
    classes, shares = evaluation.confusion
    if len(classes) > MOST_CELLS:
        return _mistakes(list(map(printable, classes)), shares)
    names = [_text("label", printable(each)) for each in classes]
    cells = [_text("label", ""), *names]
    for name, row in zip(names, shares, strict=True):
        shades = 0.6 * row / (row.sum() or 1)
        cell = '<div style="background:rgb(57 135 229 / {:.2f})">{}</div>'
        texts = (f"{100 * x:.1f}" if x >= 0.0005 else "&lt;0.1" if x else "" for x in row)
        cells += [name, *map(cell.format, shades, texts)]
    grid = f"grid-template-columns:fit-content(25%) repeat({len(classes)},1fr)"
    about = "The percentage of all rows, by true class (down) and predicted class (across)."
    return _card("Confusion", about, f'<div class="r-cells" style="{grid}">{"".join(cells)}</div>')


def _mistakes(names: list[str], shares: Doubles) -> str:
    wrong = shares - np.diag(shares.diagonal())
    pairs = zip(*divmod(leading_columns(wrong.ravel(), MOST_BARS), len(names)), strict=True)
    rows = [(f"{names[a]} → {names[b]}", [wrong[a, b]], percent(wrong[a, b])) for a, b in pairs]
    about = "The true class, the predicted class, and their share of all rows."
    return _card("Commonest mistakes", about, _bars(rows, [ALERT])) if rows else ""


def _bars(rows: Sequence[tuple[str, list[float], str]], colours: list[str]) -> str:
    """Each row has a label, a length for each colour, and a remark."""
    longest, cells = max(max(lengths) for _, lengths, _ in rows), []
    for label, lengths, remark in rows:
        shares = (length / longest if 0 < length <= longest < math.inf else 0 for length in lengths)
        bars = (
            f'<div class="r-bar" style="width:{share:.1%};background:{colour}"></div>'
            for share, colour in zip(shares, colours, strict=True)
        )
        cells += [_text("label", label), _box("track", bars), _text("faint", remark)]
    return _box("bars r-pairs" if len(colours) > 1 else "bars", cells)


def _calibration(evaluation: "Evaluation") -> str:
    if not evaluation.calibration or not np.isfinite(evaluation.calibration[1:]).all():
        return ""
    of, predicted, observed = evaluation.calibration
    ticks = _ticks(min(*predicted, *observed), max(*predicted, *observed))
    lines = [(ticks, ticks, None), (predicted, observed, OURS)]
    about = f"The {of}, observed against predicted. The dashed line is ideal."
    return _card("Calibration", about, _chart(lines, ticks, ticks, "predicted", "observed"))


def _thresholds(evaluation: "Evaluation") -> str:
    table, own = evaluation.thresholds, evaluation.threshold
    if not (table and len(at := table["threshold"]) and own):
        return ""
    colours, across = {"precision": OURS, "recall": ALERT, "f1": OTHER}, _ticks(0, at[-1])
    lines = [(at, table[name], colour) for name, colour in colours.items()]
    mark = [(np.array([own, own]), np.array([0.0, 1.0]), None)] if own <= across[-1] else []
    best = table["f1"].argmax()
    about = (
        f"The model's is {own:g}. The best f1 here, {table['f1'][best]:.3g}, is at {at[best]:g}."
    )
    chart = _chart([*mark, *lines], across, _ticks(0, 1), "threshold", "")
    return _card("Thresholds", about, chart, _legend(colours))


def _ticks(low: float, high: float) -> Doubles:
    """A few round numbers that span the range."""
    span = max(high - low, 1e-9 * abs(high)) or 1.0
    unit = 10.0 ** math.floor(math.log10(span) - 0.8)
    step = unit * next(factor for factor in (1, 2, 5, 10, 20) if span <= 6 * unit * factor)
    first = math.floor(low / step)
    return np.arange(first, max(math.ceil(high / step), first + 1) + 1, dtype=np.float64) * step


def _chart(
    lines: Sequence[tuple[Doubles, Doubles, str | None]], across: Doubles, up: Doubles, *titles: str
) -> str:
    """A line without a colour is a dashed guide. A short one shows its points."""

    def place(xs: Doubles, ys: Doubles) -> list[tuple[str, str]]:
        xs = LEFT + WIDTH * (xs - across[0]) / (across[-1] - across[0])
        ys = TOP + HEIGHT * (up[-1] - ys) / (up[-1] - up[0])
        return [(f"{x:.1f}", f"{y:.1f}") for x, y in np.broadcast(xs, ys)]

    parts, bottom, grid = [], TOP + HEIGHT, 'style="stroke:var(--line);stroke-width:.6"'
    for tick, (x, _) in zip(across, place(across, up[:1]), strict=True):
        parts.append(f'<path d="M{x} {TOP}V{bottom}" {grid}/>')
        parts.append(f'<text x="{x}" y="{bottom + 15}" text-anchor="middle">{tick:g}</text>')
    for tick, (_, y) in zip(up, place(across[:1], up), strict=True):
        parts.append(f'<path d="M{LEFT} {y}h{WIDTH}" {grid}/>')
        parts.append(f'<text x="{LEFT - 6}" y="{y}" dy="4" text-anchor="end">{tick:g}</text>')
    for xs, ys, colour in lines:
        points, pen = place(xs, ys), "stroke-width:2" if colour else "stroke-dasharray:4 4"
        path = " ".join(map(",".join, points))
        parts.append(
            f'<polyline points="{path}" style="fill:none;stroke:{colour or OTHER};{pen}"/>'
        )
        if colour and len(points) <= MOST_BARS:
            parts += [
                f'<circle cx="{x}" cy="{y}" r="3.5" style="fill:{colour}"/>' for x, y in points
            ]
    parts.append(f'<text x="{LEFT + WIDTH}" y="{bottom + 30}" text-anchor="end">{titles[0]}</text>')
    parts.append(f'<text x="{LEFT + 6}" y="{TOP + 14}">{titles[1]}</text>')
    box = f"0 0 {LEFT + WIDTH + 22} {bottom + 34}"
    return f'<svg viewBox="{box}">{"".join(parts)}</svg>'
