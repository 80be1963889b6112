"""What a scikit-learn ensemble means, beyond its trees."""

# mypy: disable-error-code="import-untyped"

import copy
from typing import Any

import numpy as np

from gbdt.exchange.foreign import float32_at_most, refusal
from gbdt.exchange.from_treelite import ViaTreelite
from gbdt.table.levels import is_missing

_HISTOGRAM_LINKS = {
    "IdentityLink": "identity",
    "LogLink": "exp",
    "LogitLink": "logistic",
    "MultinomialLogit": "softmax",
}


def read_sklearn(other: Any, X: Any) -> ViaTreelite:
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(other)
    # The readers adjust this copy until it takes bare numbers, and treelite reads it rightly.
    bare = copy.copy(other)
    names = vars(bare).pop("feature_names_in_", None)
    foreign = _read_histogram(bare) if hasattr(bare, "_predictors") else _read_classic(bare)
    foreign.names = None if names is None else list(names)
    return foreign


def _read_histogram(model: Any) -> ViaTreelite:
    import treelite.sklearn

    link = _HISTOGRAM_LINKS.get(type(model._loss.link).__name__)
    if link is None:
        raise refusal(f"loss={model.loss!r}", "gbdt has no link for its predictions.")
    columns, levels = np.arange(model.n_features_in_), {}
    if model._preprocessor is not None:
        # The trees see the category columns first, as codes.
        columns = np.argsort(~model.is_categorical_, kind="stable")
        categories = model._preprocessor.named_transformers_["encoder"].categories_
        for column, found in zip(columns.tolist(), categories, strict=False):
            if any(level is None for level in found):
                raise refusal("None as a level", "to gbdt it is missing. Refit with NaN for it.")
            levels[column] = {code: x for code, x in enumerate(found) if not is_missing(x)}
    model._preprocessor = None
    model.loss = "squared_error"  # treelite wants a name that it knows; the link is settled.
    return ViaTreelite(
        ensemble=treelite.sklearn.import_model(model),
        n_rounds=model.n_iter_,
        link=link,
        classes=getattr(model, "classes_", None),
        levels=levels,
        thresholds=lambda thresholds: thresholds,
        predict_raw=lambda rows: model._raw_predict(rows[:, columns]),
        columns=columns,
    )


def _read_classic(model: Any) -> ViaTreelite:
    import treelite.sklearn
    from sklearn.utils import get_tags

    if np.any(getattr(model, "is_categorical_", None)):
        raise refusal("categorical_features", "treelite reads them only from histogram boosting.")
    # Early stopping leaves fewer rounds than the parameter, which is what treelite counts by.
    model.n_estimators = len(model.estimators_)
    is_forest = not hasattr(model, "init_")
    link, scale, predict_raw = _forest(model) if is_forest else _boosting(model)
    return ViaTreelite(
        ensemble=treelite.sklearn.import_model(model),
        n_rounds=model.n_estimators,
        link=link,
        classes=getattr(model, "classes_", None),
        levels={},
        thresholds=float32_at_most,
        predict_raw=predict_raw,
        takes_nan=get_tags(model).input_tags.allow_nan,
        cover="sum_hess",
        leaf_scale=scale,
        is_forest=is_forest,
    )


def _boosting(model: Any) -> tuple[str, float, Any]:
    """The link, the factor for the leaves, and the method that gives raw predictions."""
    if model.init not in (None, "zero"):
        raise refusal(f"init={model.init!r}", "that estimator is not part of its trees.")
    if not hasattr(model, "classes_"):
        return "identity", 1.0, model.predict
    binary = "half_logistic" if model.loss == "exponential" else "logistic"
    return binary if len(model.classes_) == 2 else "softmax", 1.0, model.decision_function


def _forest(model: Any) -> tuple[str, float, Any]:
    """The link, the factor for the leaves, and the method that gives raw predictions."""
    if not hasattr(model, "classes_"):
        return "identity", 1 / model.n_estimators, model.predict
    if model.n_outputs_ > 1:
        raise refusal("several labels per row", "fit a forest for each label.")
    if len(model.classes_) < 2:
        raise refusal("only one class", "a classifier needs two.")
    # Rounded down to a grid on which votes add exactly, so that a tie stays a tie and the first
    # class wins it. Fifty times 0.01 would add up to more than a half.
    vote = 2**52 // model.n_estimators / 2**52
    first = 1 if len(model.classes_) == 2 else 0
    return "shares", vote, lambda rows: model.predict_proba(rows)[:, first:]
