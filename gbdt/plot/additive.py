"""A picture of a whole additive model."""

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from gbdt.explain.summary import shorten
from gbdt.explain.terms import Axis, Term, spell_edges
from gbdt.plot.common import (
    VERBATIM,
    axes_with_rows,
    check_count,
    choose_output,
    model_of,
    name_raw,
)
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PER_ROW, _MOST_LEVELS, _MOST_TICKS = 3, 15, 5
_UNITS = {"days": np.timedelta64(1, "D"), "hours": np.timedelta64(1, "h")}
_UNITS |= {"minutes": np.timedelta64(1, "m"), "seconds": np.timedelta64(1, "s")}


def terms(
    model: Any,
    names: Sequence[str] | None = None,
    *,
    output: int | None = None,
    max_terms: int = 30,
) -> list["Axes"]:
    """A panel for each of the largest `Model.terms`, or for those named, on a new figure.

    Bands reach two standard errors each way. A category shows its 15 commonest levels. A table's
    cells without training rows are grey. A model with several outputs needs ``output``.
    """
    model = model_of(model)
    check_count(max_terms, "max_terms")
    output, found = choose_output(model, output), model.terms()
    known = {term.name: term for term in found}
    if unknown := [name for name in names or () if name not in known]:
        raise ValueError(f"The model has no term {unknown[0]!r}, only {list(known)[:20]}.")
    if not (shown := [known[name] for name in names] if names else found[:max_terms]):
        raise ValueError("This model is a constant, so it has no terms to plot.")
    width, height = min(len(shown), _PER_ROW), -(-len(shown) // _PER_ROW)
    pyplot = require("matplotlib.pyplot", "gbdt.plot")
    figure = pyplot.figure(figsize=(3.6 * width, 2.7 * height + 0.5), layout="constrained")
    start = f"from a baseline of {model.baseline[output]:.4g}"
    start += f" ({len(shown)} of {len(found):,} terms)" * (len(shown) < len(found))
    figure.suptitle(f"What each term adds to {name_raw(model, output)},\n{start}", **VERBATIM)
    panels = [figure.add_subplot(height, width, k + 1) for k in range(len(shown))]
    for ax, term in zip(panels, shown, strict=True):
        errors = np.zeros_like(term.values) if term.errors is None else 2 * term.errors
        values, bands = (
            each.reshape(*term.weights.shape, -1)[..., output] for each in (term.values, errors)
        )
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_title(" & ".join(shorten(axis.name) for axis in term.axes), size=10, **VERBATIM)
        if len(term.axes) == 2:
            _draw_table(ax, term, values)
        elif (edges := term.axes[0].edges) is not None and np.isfinite(edges).sum() > 1:
            _draw_curve(ax, term, edges, values, bands)
        else:
            cells = _shown_cells(term.axes[0], term.weights)
            axes_with_rows(ax, np.array(term.axes[0].labels, object)[cells])
            ax.set_xlabel(_what_is_shown(term.axes[0], term.weights))
            ax.axvline(0, color="lightgray")
            ax.errorbar(values[cells], range(len(cells)), xerr=bands[cells], fmt="o")
    return panels


def _shown_cells(axis: Axis, weights: Doubles) -> Indices:
    cells = np.flatnonzero(weights)
    commonest = np.argsort(-weights[cells], kind="stable")[:_MOST_LEVELS]
    return cells if axis.levels is None else cells[np.sort(commonest)]


def _what_is_shown(axis: Axis, weights: Doubles) -> str:
    n_cells = np.count_nonzero(weights)
    is_cut = axis.levels is not None and n_cells > _MOST_LEVELS
    return f"{_MOST_LEVELS} commonest of {n_cells:,} levels" if is_cut else ""


def _draw_curve(ax: "Axes", term: Term, edges: Any, values: Doubles, bands: Doubles) -> None:
    finite = np.flatnonzero(np.isfinite(edges))
    if edges.dtype.kind == "m":
        is_long = (abs(edges).max() >= 3 * unit for unit in _UNITS.values())
        name = next(compress(_UNITS, is_long), "seconds")
        edges = edges / _UNITS[name]
        ax.set_xlabel(name)
    x, cells = edges[finite], np.append(finite, [finite[-1] + 1] * 2)
    margin = (x[-1] - x[0]) / min(len(x) - 1, 20)
    x, y, band = np.concatenate([[x[0] - margin], x, [x[-1] + margin]]), values[cells], bands[cells]
    ax.axhline(0, color="lightgray")
    ax.fill_between(x, y - band, y + band, step="post", alpha=0.25, linewidth=0)
    ax.step(x, y, where="post")
    if edges.dtype.kind == "M":
        dates = require("matplotlib.dates", "gbdt.plot")
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=6))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        ax.locator_params(axis="x", nbins=_MOST_TICKS)
    if term.weights[-1]:
        ax.errorbar(aside := x[-1] + 2 * margin, values[-1], bands[-1], fmt="o", color="gray")
        style: dict[str, Any] = {"rotation": 90, "va": "center", "size": "small"}
        ax.annotate("missing", (aside, values[-1]), (6, 0), textcoords="offset points", **style)


def _draw_table(ax: "Axes", term: Term, values: Doubles) -> None:
    """Cells are drawn alike in size, so an axis of numbers is stretched where rows are dense."""
    margins = term.weights.sum(axis=1), term.weights.sum(axis=0)
    shown = [*map(_shown_cells, term.axes, margins)]
    image = np.where(term.weights > 0, values, np.nan)[np.ix_(*shown)].T
    reach = np.nanmax(np.abs(image), initial=0) or 1.0
    ax.set_facecolor("gainsboro")
    drawn = ax.imshow(image, "RdBu_r", aspect="auto", origin="lower", vmin=-reach, vmax=reach)
    ax.figure.colorbar(drawn, ax=ax)
    for k, (axis, side) in enumerate(zip(term.axes, (ax.xaxis, ax.yaxis), strict=True)):
        at, labels = _ticks(axis, shown[k])
        side.set_ticks(at, [*map(shorten, labels)], size="small", **VERBATIM)
        name = f"{shorten(axis.name)}\n{_what_is_shown(axis, margins[k])}"
        side.set_label_text(name.strip(), **VERBATIM)
    for label in ax.get_xticklabels():
        label.set(rotation=30, ha="right", rotation_mode="anchor")


def _ticks(axis: Axis, cells: Indices) -> tuple[list[float], list[str]]:
    """A level is named at its middle. Ranges are marked at a few of the edges between them."""
    if axis.edges is None or len(cells) <= _MOST_TICKS:
        return [*range(len(cells))], np.array(axis.labels, object)[cells].tolist()
    bounded = np.flatnonzero(cells < len(axis.edges))
    at = bounded[np.unique(np.linspace(0, len(bounded) - 1, _MOST_TICKS).round().astype(int))]
    ticks, labels = (at + 0.5).tolist(), spell_edges(axis.edges[cells[at]], 4)
    if cells[-1] > len(axis.edges):
        return [*ticks[:-1], len(cells) - 1], [*labels[:-1], "missing"]
    return ticks, labels
