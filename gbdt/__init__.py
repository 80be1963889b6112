"""Gradient-boosted decision trees with exact splits at histogram speed."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from gbdt.runtime import dispatch as _dispatch  # noqa: F401  (must run before anything imports a kernel)

# isort: split
from gbdt import losses, plot
from gbdt.auto.cross_validation import CrossValidation, cross_validate
from gbdt.auto.train import train
from gbdt.exchange.convert import convert
from gbdt.model.file import load
from gbdt.model.migrations import MOVED_MODULES
from gbdt.model.model import Model
from gbdt.review.evaluation import Evaluation

sys.modules.update({old: import_module(new) for old, new in MOVED_MODULES.items()})
__version__ = Path(__file__).with_name("VERSION").read_text().strip()

# The estimators stay out of `__all__`, so that `from gbdt import *` needs no scikit-learn.
__all__ = [
    "CrossValidation",
    "Evaluation",
    "Model",
    "convert",
    "cross_validate",
    "load",
    "losses",
    "plot",
    "train",
]
_ESTIMATORS = ("GBDTClassifier", "GBDTRanker", "GBDTRegressor")

if TYPE_CHECKING:
    from gbdt.estimators import GBDTClassifier as GBDTClassifier
    from gbdt.estimators import GBDTRanker as GBDTRanker
    from gbdt.estimators import GBDTRegressor as GBDTRegressor
else:

    def __getattr__(name: str) -> object:
        if name == "dask":
            return import_module("gbdt.dask")
        if name not in _ESTIMATORS:
            raise AttributeError(f"module 'gbdt' has no attribute {name!r}")
        if find_spec("sklearn") is None:
            raise ModuleNotFoundError(
                f"gbdt.{name} needs scikit-learn. Run `pip install scikit-learn`, or use "
                "gbdt.train, which works without it.",
                name="sklearn",
            )
        from gbdt import estimators

        return getattr(estimators, name)

    def __dir__() -> list[str]:
        return [*globals(), *(_ESTIMATORS if find_spec("sklearn") else ())]
