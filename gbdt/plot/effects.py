"""Pictures of how columns move the predictions for given rows."""

import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.roles import split_roles
from gbdt.dataset.targets import read_numbers
from gbdt.explain.explanation import name_levels, output_names
from gbdt.explain.summary import shorten
from gbdt.explain.values import explain, make_explainer
from gbdt.model.model import Model
from gbdt.plot.common import (
    VERBATIM,
    axes,
    axes_with_rows,
    check_count,
    choose_output,
    legend,
    model_of,
    name_raw,
)
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.extras import require
from gbdt.schema.schema import Schema
from gbdt.table.levels import object_array
from gbdt.table.sources import open_once
from gbdt.table.table import as_matrix
from gbdt.table.vectors import Coded, Plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID_POINTS, _MOST_LEVELS = 100, 20
# Neither red nor blue, which stand for high and low.
_LEVEL_COLOURS = ("#1b7837", "#d97700", "#762a83", "#008b8b", "#8c510a", "#c51b8a")


class _Swarm(NamedTuple):
    """A row of dots, coloured by the ranks of ``numbers`` or else by ``colours``."""

    name: str
    values: Doubles
    numbers: Floats | None
    colours: Any = None


def partial_dependence(
    model: Any,
    X: Any,
    column: str | int,
    *,
    offset: Any = None,
    max_rows: int = 2000,
    ax: "Axes | None" = None,
) -> "Axes":
    """The mean prediction for ``X`` as ``column`` is set to one value after another.

    The values are the column's quantiles in ``X``, or its 20 most frequent levels. A classifier
    shows probabilities. A longer ``X`` is sampled down to ``max_rows``, the same way each time.
    """
    model = model_of(model)
    [position] = model.schema.positions([column], "column")
    if (kind := model.schema.kinds[position]) in ("text", "id", "ignore"):
        raise ValueError(
            f"The column {column!r} is of the kind {kind!r}, which has no values to plot."
        )
    X, per_row = split_roles(open_once(X, model.schema.names or ()), {"offset": offset})
    schema = model.schema.extended(X)  # The model itself keeps only the levels that it needs.
    rows, offset = _sample(schema, X, per_row["offset"], max_rows)
    name, levels = shorten(schema.label(position)), schema.levels.get(position)
    present = rows[np.isfinite(rows[:, position]), position]
    if not len(present):
        raise ValueError(f"X has no known, finite value in the column {name!r} to plot.")
    grid = _grid(present, levels is not None)
    means = _mean_predictions(model, schema, rows, offset, position, grid)

    outputs, measure = list(map(shorten, output_names(model))), "Mean prediction"
    if model.classes is not None:
        measure = "Mean probability" + (f" of {outputs[0]}" if len(outputs) == 1 else "")
    if levels is None:
        ax = axes(ax)
        lines = _draw_curves(ax, kind, grid, means, present)
    else:
        is_ordered = schema.column(position).reading.is_ordered
        order = np.argsort(grid if is_ordered else -means[:, 0], kind="stable")
        ax = axes_with_rows(ax, levels[grid[order].astype(int)])
        lines = ax.plot(means[order], range(len(order)), "o")
        ax.grid(axis="y", alpha=0.3)
    name += " (seconds)" if kind == "duration" else ""
    ax.set_xlabel(name if levels is None else measure, **VERBATIM)
    ax.set_ylabel(measure if levels is None else name, **VERBATIM)
    if len(outputs) > 1:
        legend(ax, lines, outputs)
    return ax


def shap(
    model: Any,
    X: Any,
    *,
    output: int | None = None,
    max_columns: int = 15,
    max_rows: int = 2000,
    ax: "Axes | None" = None,
) -> "Axes":
    """A dot for each row's SHAP value in each column, coloured by the rank of the row's value.

    Below a category, the levels that push most get a line each. A model with several outputs needs
    ``output``, a position. A longer ``X`` is sampled down to ``max_rows``, the same way each time.
    """
    model = model_of(model)
    check_count(max_columns, "max_columns")
    output = choose_output(model, output)
    X = open_once(X, model.schema.names or ())  # A query may order its rows anew at each run.
    schema, table = model.schema, model.schema.encode(X)
    chosen = _choose_rows(table.n_rows, max_rows)
    values = explain(model, make_explainer(model), table.take(chosen), pairs=False)
    values = values.reshape(len(chosen), schema.n_columns, -1)[:, :, output]

    shown = np.argsort(-np.abs(values).mean(axis=0), kind="stable")[:max_columns].tolist()
    coded = schema.coded(X, [j for j in shown if j in schema.encoded_levels])
    swarms = []
    for j in shown:
        if j in coded:
            names, codes = name_levels(schema.column(j), coded[j], table.column(j))
            swarms += _level_swarms(schema.label(j), values[:, j], names, codes[chosen])
        else:
            swarms.append(_Swarm(schema.label(j), values[:, j], table.column(j)[chosen]))
    ax = _draw_swarms(ax, swarms, np.ptp(values[:, shown]))
    ax.set_xlabel(f"SHAP value: effect on {name_raw(model, output)}", **VERBATIM)
    return ax


def _level_swarms(name: str, values: Doubles, levels: list[str], codes: Indices) -> list[_Swarm]:
    """The whole category, and then the levels that push most in total, the highest mean first."""
    totals, counts = np.bincount(codes, values), np.bincount(codes)
    present = np.flatnonzero(counts)
    strongest = present[np.argsort(-np.abs(totals[present]), kind="stable")[: len(_LEVEL_COLOURS)]]
    strongest = strongest[np.argsort(-totals[strongest] / counts[strongest], kind="stable")]
    colours, swarms = np.full(len(codes), "gray", object), []
    for code, colour in zip(strongest, _LEVEL_COLOURS, strict=False):
        colours[codes == code] = colour
        swarms.append(_Swarm(f"= {levels[code]}", values[codes == code], None, colour))
    return [_Swarm(name, values, None, colours.tolist()), *swarms]


def _draw_swarms(ax: "Axes | None", swarms: list[_Swarm], span: float) -> "Axes":
    ax = axes_with_rows(ax, [swarm.name for swarm in swarms])
    ax.axvline(0, color="lightgray", zorder=0)
    scale = require("matplotlib.cm", "gbdt.plot").ScalarMappable(cmap="coolwarm")
    scale.set_clim(0, 1)
    for height, (label, swarm) in enumerate(zip(ax.get_yticklabels(), swarms, strict=True)):
        x, colours = swarm.values, swarm.colours
        if swarm.numbers is not None:
            ranked, colours = ~np.isnan(swarm.numbers), np.tile([0.5, 0.5, 0.5, 1], (len(x), 1))
            colours[ranked] = scale.to_rgba(_ranks(swarm.numbers[ranked]))
        elif isinstance(colours, str):
            label.set(color=colours, fontsize="small")
        ax.scatter(x, height + _jitter(x, span), s=7, c=colours, linewidths=0)
    bar = ax.figure.colorbar(scale, ax=ax, aspect=30, label="Value (grey: missing or other)")
    bar.set_ticks([0, 1], labels=["low", "high"])
    return ax


def _choose_rows(n_rows: int, max_rows: int) -> Indices:
    check_count(max_rows, "max_rows")
    if not n_rows:
        raise ValueError("X has no rows to plot.")
    return np.random.default_rng(0).choice(n_rows, min(max_rows, n_rows), False)


def _sample(schema: Schema, X: Any, offset: Any, max_rows: int) -> tuple[Doubles, Doubles | None]:
    """Up to ``max_rows`` encoded rows, and their offsets."""
    table = schema.encode(X)
    chosen = _choose_rows(table.n_rows, max_rows)
    if offset is not None:
        offset = read_numbers(offset, "offset", table.n_rows)[chosen]
    return as_matrix(table.take(chosen)), offset


def _taking_codes(model: Model, schema: Schema) -> Model:
    """The same model, for rows that ``schema`` has encoded."""
    codes = {j: object_array(range(len(levels))) for j, levels in schema.encoded_levels.items()}
    twin = copy.copy(model)
    twin.schema, twin.profile = Schema(schema.n_encoded, None, codes), None
    return copy.copy(twin)  # A copy prepares its predictor anew, and so forgets the old levels.


def _grid(present: Doubles, are_levels: bool) -> Doubles:
    distinct, counts = np.unique(present, return_counts=True)
    if are_levels:
        return distinct[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]
    if len(distinct) <= _GRID_POINTS:
        return distinct
    # The extremes are left out, since one outlier would squeeze all the rest.
    return np.unique(np.quantile(present, np.linspace(0.01, 0.99, _GRID_POINTS), method="nearest"))


def _mean_predictions(
    model: Model, schema: Schema, rows: Doubles, offset: Any, column: int, grid: Doubles
) -> Doubles:
    """Shaped ``(len(grid), n_outputs)``. Overwrites in ``rows`` what comes from ``column``."""
    twin, means = _taking_codes(model, schema), []
    predict = twin.predict if model.classes is None else twin.predict_proba
    levels = schema.levels.get(column)
    for value in grid:
        one = np.array([value])
        # Derived columns read a level itself, and not its code.
        given = Plain(one) if levels is None else Coded([levels[int(value)]], np.zeros(1, np.intp))
        derived = [each.evaluate([one], given) for each in schema.derived_from(column).values()]
        rows[:, schema.sources == column] = np.concatenate([[one], *derived]).ravel()
        for position, pair in schema.pairs.items():
            rows[:, position] = pair.compute([rows[:, j] for j in pair.sources])
        means.append(predict(rows, offset=offset).reshape(len(rows), -1).mean(axis=0))
    return np.array(means)[:, -model.n_outputs :]


def _draw_curves(ax: "Axes", kind: str, grid: Doubles, means: Doubles, present: Doubles) -> Any:
    """A step curve for each output, above a tick for each decile of the data."""
    deciles = np.quantile(present, np.linspace(0.1, 0.9, 9), method="nearest")
    if kind == "datetime":
        from matplotlib.dates import ConciseDateFormatter

        grid, deciles = ((1e6 * seconds).astype("datetime64[us]") for seconds in (grid, deciles))
    lines = ax.plot(grid, means, drawstyle="steps-mid", marker="o" if len(grid) < 10 else "")
    ax.plot(deciles, np.full(9, 0.015), "|", color="gray", transform=ax.get_xaxis_transform())
    if kind == "datetime":
        locator = ax.xaxis.get_major_locator()
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return lines


def _jitter(values: Doubles, span: float) -> Doubles:
    """Vertical shifts that spread the dots most where they are densest."""
    bins = ((values - values.min()) / (span or 1.0) * 100).astype(int)
    counts = np.bincount(bins)
    noise = np.random.default_rng(0).uniform(-0.38, 0.38, len(values))
    shifts: Doubles = noise * (counts[bins] - 1) / counts.max()
    return shifts


def _ranks(values: Floats) -> NDArray[Any]:
    """From 0 for the least value to 1 for the greatest. Equal values share their mean rank."""
    ordered = np.sort(values)
    ranks = ordered.searchsorted(values) + ordered.searchsorted(values, "right")
    if not len(ranks) or not np.ptp(ranks):
        return np.full(len(ranks), 0.5)
    return np.asarray((ranks - ranks.min()) / np.ptp(ranks))
