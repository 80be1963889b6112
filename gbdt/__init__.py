"""Gradient-boosted decision trees with exact splits at histogram speed."""

from gbdt import _dispatch  # noqa: F401  (must run before anything imports a kernel)

# isort: split
from gbdt import losses
from gbdt.model.file import load
from gbdt.model.model import Model
from gbdt.training.train import train

__all__ = ["Model", "load", "losses", "train"]
