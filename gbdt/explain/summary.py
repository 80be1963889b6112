"""What a model read and learned, for a terminal or a notebook."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gbdt.runtime.arrays import Doubles
from gbdt.schema.schema import Schema

if TYPE_CHECKING:
    from gbdt.explain.explained import Explained

MOST_SHOWN_COLUMNS = 60
NO_FORMULAS = "tex2jax_ignore mathjax_ignore"  # In a notebook, these classes keep $ as text.
_SHOWN_LEVELS, _LONGEST_TEXT = 3, 40
_HEADINGS = ("column", "kind", "importance", "reading")
_FIXED_READINGS = {
    "text": "left out, as no reading of it helps",
    "id": "most values do not repeat, so only its presence counts",
    "ignore": "not read",
    "empty": "all missing at fit",
}


class ColumnSummary(NamedTuple):
    name: str
    kind: str
    importance: float  # Its share of the gain.
    reading: str


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """Print it, or show it in a notebook. Of a wide table, only the most important columns show.

    ``facts`` describes the fit.
    """

    facts: dict[str, str]
    _schema: Schema
    _importances: Doubles

    @property
    def columns(self) -> list[ColumnSummary]:
        """Every input column, in order."""
        return list(map(self._column, range(self._schema.n_columns)))

    def __repr__(self) -> str:
        rows, rest = self._shown()
        facts = align([(f"{name}:", fact) for name, fact in self.facts.items()])
        return "\n".join([*facts, "", *align([_HEADINGS, *rows]), *rest])

    def _repr_html_(self) -> str:
        rows, rest = self._shown()
        facts = "".join(_html_row(pair, "td") for pair in self.facts.items())
        columns = _html_row(_HEADINGS, "th") + "".join(_html_row(row, "td") for row in rows)
        notes = "".join(f"<p>{note}</p>" for note in rest)
        tables = f"<table>{facts}</table><table>{columns}</table>"
        return f'<div class="{NO_FORMULAS}">{tables}{notes}</div>'

    def _column(self, position: int) -> ColumnSummary:
        schema, importance = self._schema, float(self._importances[position])
        said = (each.describe() for each in schema.derived_from(position).values())
        derived = list(map(in_full, dict.fromkeys(said)))
        if pairs := [j for j, pair in schema.pairs.items() if position in pair.sources]:
            more = f" and {len(pairs) - 1} more" * (len(pairs) > 1)
            label = printable(schema.encoded_label(pairs[0]))
            derived.append(f"in the pair column '{label}'{more}")
        reading = "; ".join(_readings(schema, position) + derived)
        return ColumnSummary(schema.label(position), schema.kinds[position], importance, reading)

    def _shown(self) -> tuple[list[tuple[str, ...]], list[str]]:
        """The rows of the table, and a note on any that are left out."""
        order = np.argsort(-self._importances, kind="stable")
        shown = map(self._column, sorted(order[:MOST_SHOWN_COLUMNS].tolist()))
        rows: list[tuple[str, ...]] = [
            (printable(name), kind, f"{importance:6.1%}", reading)
            for name, kind, importance, reading in shown
        ]
        n_left = len(order) - len(rows)
        return rows, [f"... and {n_left:,} less important columns"] if n_left else []


def summarise(model: "Explained") -> Summary:
    facts = _model_facts(model) | _fit_facts(model)
    return Summary(facts, model.schema, model.feature_importances())


def _model_facts(model: "Explained") -> dict[str, str]:
    facts = {"loss": printable(model.parameters.get("loss", f"with the link {model.link}"))}
    if model.classes is not None:
        facts["classes"] = _some(model.classes.tolist())
    elif model.n_outputs > 1:
        facts["outputs"] = str(model.n_outputs)
    n_trees = len(model.trees)
    n_leaves = (len(model.trees.nodes) + n_trees) // 2
    facts["size"] = f"{model.n_rounds:,} rounds, {n_trees:,} trees, {n_leaves:,} leaves"
    return facts | ({"offset": "needed to predict"} if model.needs_offset else {})


def _fit_facts(model: "Explained") -> dict[str, str]:
    """How the fit was validated, and how it ended."""
    facts = {
        "validation" if key == "scheme" else printable(key): in_full(words)
        for key, words in model.validation.items()
    }
    best = best_round(model)
    scores = {name: each[best - 1] for name, each in model.history.items() if 0 < best <= len(each)}
    facts |= {printable(name): f"{score:.6g}" for name, score in scores.items()}
    if model.parameters.get("loss") == "squared_error":
        for name in sorted(scores.keys() & {"train_loss", "validation_loss"}):
            rmse = abs(2 * scores[name]) ** 0.5
            facts[f"{name} is"] = f"half the mean squared error, so the RMSE is {rmse:.6g}"
    return facts


def best_round(model: "Explained") -> int:
    """The round whose scores describe the model. A refit or a blend has rounds of its own."""
    if (saved := model.validation.get("best round", "")).isdecimal():
        return int(saved)
    if not model.parameters.get("refit"):
        return model.n_rounds
    losses = np.nan_to_num(model.history.get("validation_loss", []), nan=np.inf)
    return int(losses.argmin()) + 1 if len(losses) else 0


def _readings(schema: Schema, position: int) -> list[str]:
    column = schema.column(position)
    if column.kind in _FIXED_READINGS:
        return [] if schema.derived_from(position) else [_FIXED_READINGS[column.kind]]
    if column.levels is not None:
        order = "in order" if column.reading.is_ordered else "kept"
        levels = column.levels.tolist()
        return [f"levels {order}: {_some(levels)}" if levels else "no split needs its levels"]
    reading = column.reading
    notes = {
        f"from text, in the format {reading.format!r}": reading.format,
        "that format is a guess": reading.is_guess,
        "other text is no error": reading.is_lenient,
    }
    return [note for note, applies in notes.items() if applies]


def _some(values: list[object]) -> str:
    listed, n_left = ", ".join(map(printable, values[:_SHOWN_LEVELS])), len(values) - _SHOWN_LEVELS
    return f"{listed} and {n_left:,} more" if n_left > 0 else listed


def shorten(name: object) -> str:
    text = str(name)
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def printable(value: object) -> str:
    """One short line, with nothing that a terminal would act on."""
    text = shorten(value)
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def in_full(text: str) -> str:
    """As `printable`, but never shortened."""
    return text if text.isprintable() else ascii(text)


def align(rows: Sequence[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def escape(text: str) -> str:
    # A dollar sign in an element of its own starts no formula, even where the classes are ignored.
    return html.escape(text).replace("$", "<span>$</span>")


def _html_row(cells: tuple[str, ...], tag: str) -> str:
    row = "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
    return f"<tr>{row}</tr>"
