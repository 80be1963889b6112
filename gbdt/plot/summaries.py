"""Pictures of what training recorded."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gbdt.explain.summary import best_round
from gbdt.plot.common import VERBATIM, axes, axes_with_rows, check_count, legend, model_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def importance(
    model: Any,
    kind: Literal["gain", "split"] = "gain",
    *,
    max_columns: int = 15,
    ax: "Axes | None" = None,
) -> "Axes":
    """Bars for the columns with the largest `Model.feature_importances`."""
    model = model_of(model)
    check_count(max_columns, "max_columns")
    percents = 100 * model.feature_importances(kind)
    shown = np.argsort(-percents, kind="stable")[:max_columns]
    ax = axes_with_rows(ax, map(model.schema.label, shown.tolist()))
    ax.bar_label(ax.barh(range(len(shown)), percents[shown], height=0.7), fmt="%.1f", padding=3)
    ax.set_xlim(0, 1.12 * percents.max() or 1)
    ax.set_xlabel("Share of the gain (%)" if kind == "gain" else "Share of the splits (%)")
    return ax


def history(model: Any, metric: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Learning curves: all of `Model.history`, or only the curves of one ``metric``."""
    model = model_of(model)
    if not model.history:
        raise ValueError("This model has no history. Fit it with eval_set or early_stopping=True.")
    curves = {
        name: scores
        for name, scores in model.history.items()
        if metric is None or metric in (name, name.partition("_")[2])
    }
    if not curves:
        raise ValueError(f"The history has no metric {metric!r}, only {list(model.history)}.")
    ax, names = axes(ax), list(curves)
    lines = [
        ax.plot(range(1, len(scores) + 1), scores, marker="o" if len(scores) == 1 else "")[0]
        for scores in curves.values()
    ]
    kept = best_round(model) if model.parameters.get("ensemble") == "additive" else model.n_rounds
    if kept < max(map(len, curves.values())):
        lines.append(ax.axvline(kept, color="gray", linestyle=":"))
        names.append(f"{kept} rounds kept")
    legend(ax, lines, names)
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("Round")
    ax.set_ylabel(metric or "Score", **VERBATIM)
    return ax
