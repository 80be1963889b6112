"""Losses by name, and as the text that a model's parameters hold."""

import ast
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np

from gbdt.losses import BY_NAME, Loss
from gbdt.losses.regression import Quantile, Quantiles


def choose_loss(loss: str | Loss, quantile: Any) -> Loss:
    if quantile is not None:
        levels = np.atleast_1d(quantile).tolist()
        return Quantile(*levels) if len(levels) == 1 else Quantiles(levels=tuple(levels))
    return BY_NAME[loss]() if isinstance(loss, str) else loss


def describe_loss(loss: Any) -> str:
    """A built-in loss with its settings, as it would be constructed."""
    settings = {each.name: getattr(loss, each.name) for each in fields(loss) if each.init}
    listed = (f"{name}={np.asarray(value).tolist()!r}" for name, value in settings.items())
    return f"{type(loss).__name__}({', '.join(listed)})"


def parse_loss(text: str) -> str | Loss:
    """Invert `describe_loss`, and leave any other text as it is."""
    name, _, settings = text.removesuffix(")").partition("(")
    for loss in BY_NAME.values():
        if name == loss.__name__ and text.endswith(")"):
            pairs = [setting.partition("=") for setting in settings.split(",") if setting]
            with suppress(SyntaxError, TypeError, ValueError):
                return loss(**{key.strip(): _literal(entry) for key, _, entry in pairs})
    return text


def _literal(text: str) -> Any:
    return np.inf if text == "inf" else ast.literal_eval(text)
