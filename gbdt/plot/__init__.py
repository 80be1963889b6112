"""Pictures of a model or a fitted estimator, drawn with Matplotlib.

Each function draws on ``ax``, or on a new pyplot figure of a fitting size, and returns the axes.
Only `terms` has several panels, and so always makes a figure.
"""

from gbdt.plot.additive import terms
from gbdt.plot.effects import partial_dependence, shap
from gbdt.plot.summaries import history, importance
from gbdt.plot.trees import tree

__all__ = ["history", "importance", "partial_dependence", "shap", "terms", "tree"]
