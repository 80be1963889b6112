"""SHAP values with the names and values that the plots of `shap` print beside them."""

import re
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gbdt.explain.summary import shorten
from gbdt.inference.ensemble import Ensemble
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.extras import require
from gbdt.schema.columns import Column
from gbdt.table.levels import object_array, sort_levels
from gbdt.table.table import Table
from gbdt.table.vectors import Coded

_JOINER = "\N{WORD JOINER}"  # Invisible.
_SECONDS_IN_YEAR = 365.2425 * 86400


class Verbatim(str):
    """Text that stays text in shap's plots.

    They paste it into Matplotlib labels, where a pair of ``$`` makes a formula, and write it as
    JSON into a script, which ``</`` or ``<!--`` could end. So ``$`` is escaped on pasting, which
    leaves JSON and look-ups by name alone, and an invisible word joiner follows such a ``<``.
    """

    def __new__(cls, text: str) -> Self:
        return super().__new__(cls, re.sub("<(?=[/!])", "<" + _JOINER, text))

    def __str__(self) -> str:
        return self.replace("$", r"\$")

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __add__(self, other: str) -> str:
        return str(self) + str(other)

    def __radd__(self, other: str) -> str:
        # The bar plot has by now made a plain string of the level that it puts before a name.
        return re.sub(r"(?<!\\)\$", r"\\$", str(other)) + str(self)

    def split(self, *arguments: Any, **keywords: Any) -> list[str]:
        return str(self).split(*arguments, **keywords)


class Year(float):
    """A time as a fractional year, which suits an axis. It prints as a date."""

    seconds: float

    def __str__(self) -> str:
        return str(np.datetime64(round(self.seconds), "s")).removesuffix("T00:00:00")


def make_explanation(model: Ensemble, X: Any, table: Table, values: Doubles, base: Doubles) -> Any:
    """``table`` is ``X`` encoded, and ``base`` is shaped ``(n_rows, n_outputs)``."""
    shap, schema = require("shap", "explain"), model.schema
    named = [j for j, kind in enumerate(schema.kinds) if kind in ("category", "text", "id")]
    coded = schema.coded(X, named)
    data = np.empty((table.n_rows, schema.n_columns))
    display = np.empty(data.shape, object)
    for j, kind in enumerate(schema.kinds):
        if j in coded:
            names, codes = name_levels(schema.column(j), coded[j], table.column(j))
            data[:, j] = codes
            display[:, j] = object_array(list(map(_show_level, names)))[codes]
        else:
            data[:, j], display[:, j] = _show_numbers(table.column(j).astype(np.float64), kind)
    has_outputs = model.n_outputs > 1
    return shap.Explanation(
        values,
        base_values=base if has_outputs else base[:, 0],
        data=data,
        display_data=display,
        feature_names=[Verbatim(schema.label(j)) for j in range(schema.n_columns)],
        output_names=list(map(Verbatim, output_names(model))) if has_outputs else None,
    )


def name_levels(column: Column, coded: Coded, encoded: Floats) -> tuple[list[str], Indices]:
    """The names of the levels present, in order and with "missing" last, and each row's position.

    The model keeps only the levels that it needs, so the others take their names from the rows.
    """
    levels, known = object_array(coded.levels), ~np.isnan(encoded)
    if column.levels is not None:
        levels[coded.codes[known]] = column.levels[encoded[known].astype(np.intp)]
    order = sort_levels(levels).tolist()
    if column.levels is not None and column.reading.is_ordered:
        ranks = {level: rank for rank, level in enumerate(column.levels)}
        order.sort(key=lambda level: ranks.get(level, len(ranks)))
    position = {level: k for k, level in enumerate(order)}
    codes = np.array([*map(position.get, levels), len(order)])[coded.codes]
    return [*map(str, order), "missing"], codes


def output_names(model: Ensemble) -> list[str]:
    """What each output stands for. A classifier's only output is about its second class."""
    if model.classes is None:
        return [f"output {k}" for k in range(model.n_outputs)]
    return list(map(str, model.classes[-model.n_outputs :]))


def _show_level(name: str) -> Verbatim:
    """The bar plot strips trailing zeros from any value, so a word joiner shields them."""
    text = shorten(name)
    return Verbatim(text + _JOINER if text.endswith("0") else text)


def _show_numbers(values: Doubles, kind: str) -> tuple[Doubles, NDArray[Any]]:
    """The numbers that place and colour the dots, and those to print. No axis holds infinity."""
    is_finite = np.isfinite(values)
    if kind != "datetime":
        finite = values[is_finite] if is_finite.any() else np.zeros(1)
        return values.clip(finite.min(), finite.max()), object_array(values)
    years = np.where(is_finite, 1970 + values / _SECONDS_IN_YEAR, np.nan)
    shown = object_array(years)
    for row in np.flatnonzero(is_finite):
        shown[row] = Year(years[row])
        shown[row].seconds = values[row]
    return years, shown
