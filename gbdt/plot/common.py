"""What all pictures share: their arguments, their axes and their way with text."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from gbdt.explain.explanation import output_names
from gbdt.explain.summary import shorten
from gbdt.model.model import Model
from gbdt.runtime.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# For every text that comes from the user's data, where "$" is a currency and not a formula.
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}


def model_of(fitted: Any) -> Model:
    model = getattr(fitted, "model_", fitted)
    if not isinstance(model, Model):
        raise TypeError(
            f"Plots need a gbdt.Model or a fitted gbdt estimator, but got a "
            f"{type(fitted).__name__}. Fit it first, or use gbdt.convert for another library's."
        )
    return model


def check_count(value: Any, name: str) -> None:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a whole number from 1 up, but it is {value!r}.")


def check_position(value: Any, name: str, count: int) -> None:
    if not isinstance(value, int | np.integer) or not 0 <= value < count:
        raise ValueError(f"{name} must be a position from 0 to {count - 1}, but it is {value!r}.")


def choose_output(model: Model, output: int | None) -> int:
    output = 0 if output is None and model.n_outputs == 1 else output
    if output is None:
        choices = dict(enumerate(output_names(model)))
        raise ValueError(f"This model has several outputs. Choose one with output=: {choices}.")
    check_position(output, "output", model.n_outputs)
    return output


def name_raw(model: Model, output: int) -> str:
    is_plain = model.classes is None and model.n_outputs == 1
    about = "" if is_plain else f" for {shorten(output_names(model)[output])}"
    return f"the raw prediction{about}"


def axes(ax: "Axes | None", width: float = 6.0, height: float = 3.4) -> "Axes":
    """``ax``, or new axes of the given size in inches."""
    if ax is None:
        pyplot = require("matplotlib.pyplot", "gbdt.plot")
        ax = pyplot.figure(figsize=(width, height), layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def axes_with_rows(ax: "Axes | None", names: Iterable[Any]) -> "Axes":
    """Axes whose row ``i`` is at ``y = i``, counted from the top."""
    labels = list(map(shorten, names))
    ax = axes(ax, height=1.2 + 0.32 * len(labels))
    ax.set_yticks(range(len(labels)), labels, **VERBATIM)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return ax


def legend(ax: "Axes", lines: list[Any], names: Iterable[str]) -> None:
    for text in ax.legend(lines, list(names), frameon=False).get_texts():
        text.set(**VERBATIM)
