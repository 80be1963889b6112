"""What a LightGBM model means, beyond its trees."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gbdt.exchange.foreign import check_one_kind, pandas_levels, refusal
from gbdt.exchange.from_treelite import ViaTreelite, features_with_thresholds, listed_codes
from gbdt.runtime.arrays import Doubles

_ZERO = float(np.float32(1e-35))  # LightGBM reads any value up to this size as 0.
_LINKS = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair", "quantile"], "identity"),
    **dict.fromkeys(["mape", "lambdarank", "rank_xendcg", "custom"], "identity"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "exp"),
    **dict.fromkeys(["binary", "cross_entropy"], "logistic"),
    "multiclass": "softmax",
}


def read_lightgbm(other: Any, X: Any) -> ViaTreelite:
    import lightgbm

    booster: Any = other if isinstance(other, lightgbm.Booster) else other.booster_
    text = booster.model_to_string()  # Like `predict`, this stops at the best iteration.
    objective, *settings = (_lines(text, "objective") or ["custom"])[0].split()
    _check_supported(text, objective, settings)
    if other is not booster:
        _check_uses_all_trees(other, objective)

    n_outputs = booster.num_model_per_iteration()
    n_rounds = len(_lines(text, "Tree")) // n_outputs
    classes = getattr(other, "classes_", None)
    if other is booster and objective in ("binary", "multiclass"):
        classes = np.arange(max(2, n_outputs))
    if classes is not None and _LINKS[objective] not in ("logistic", "softmax"):
        raise refusal(f"objective={objective!r}", "it gives a classifier no probabilities.")

    # Our logistic link has no slope, and our trees are never averaged: the leaves take both.
    scale = float(settings[0].removeprefix("sigmoid:")) if objective == "binary" else 1.0
    if is_forest := "\naverage_output\n" in text:
        scale /= n_rounds
    names, ensemble = booster.feature_name(), _read_ensemble(text)
    from_pandas = _saved_levels(text, booster.pandas_categorical or [], X)
    return ViaTreelite(
        ensemble=ensemble,
        n_rounds=n_rounds,
        link=_LINKS[objective],
        classes=classes,
        names=None if names == [f"Column_{j}" for j in range(len(names))] else names,
        levels=from_pandas | _bare_codes(text, ensemble, set(from_pandas)),
        thresholds=_around_zero,
        predict_raw=lambda rows: scale * booster.predict(rows, raw_score=True),
        leaf_scale=scale,
        is_forest=is_forest,
    )


def _up_to_last_tree(text: str) -> str:
    """Drop the split counts that follow, where a column's name can pose as a key: "threshold=9"."""
    return text.partition("\nend of trees")[0]


def _read_ensemble(text: str) -> Any:
    import treelite

    with TemporaryDirectory() as folder:  # treelite takes edited text only from a file.
        path = Path(folder, "model.txt")
        path.write_bytes(_up_to_last_tree(text).encode())
        return treelite.frontend.load_lightgbm_model(path)


def _lines(text: str, key: str) -> list[str]:
    return re.findall(f"^{key}=(.*)$", _up_to_last_tree(text), re.MULTILINE)


def _check_supported(text: str, objective: str, settings: list[str]) -> None:
    if objective not in _LINKS:
        raise refusal(f"objective={objective!r}", "gbdt has no link for its predictions.")
    if "sqrt" in settings:
        raise refusal("reg_sqrt=True", "gbdt has no link that squares predictions.")
    if "1" in _lines(text, "is_linear"):
        raise refusal("linear_tree=True", "gbdt's leaves are constants.")
    # Bit 0 of a decision marks a category split, bit 1 sends missing values left, and bit 2
    # counts zero as missing. That is harmless where zero would have gone the same way anyhow.
    decisions = np.array(" ".join(_lines(text, "decision_type")).split(), int)
    thresholds = np.array(" ".join(_lines(text, "threshold")).split(), float)
    if ((decisions & 0b101 == 0b100) & ((decisions & 0b10 > 0) != (thresholds >= 0))).any():
        raise refusal(
            "zero_as_missing=True",
            "its splits send zero away from the numbers around it, which no threshold can. "
            "Replace zeros with NaN, and refit without zero_as_missing.",
        )


def _check_uses_all_trees(estimator: Any, objective: str) -> None:
    """An estimator hands its parameters to every prediction. A Booster does not."""
    is_on = str(estimator.get_params().get("pred_early_stop")).lower() in ("true", "+")
    if is_on and objective in ("binary", "multiclass", "lambdarank", "rank_xendcg"):
        raise refusal(
            "pred_early_stop=True",
            "it skips the later trees for some rows, and gbdt adds up all. Call "
            "model.set_params(pred_early_stop=False) first.",
        )


def _around_zero(thresholds: Doubles) -> Doubles:
    """Keep together the values that LightGBM reads as 0."""
    edge = np.where(thresholds < 0, np.nextafter(-_ZERO, -np.inf), _ZERO)
    return np.where(np.abs(thresholds) <= _ZERO, edge, thresholds)


def _bare_codes(text: str, ensemble: Any, known: set[int]) -> dict[int, dict[int, Any]]:
    """The category columns that were given as codes, other than the ``known`` ones.

    LightGBM sends every code that a split does not list with missing values, as gbdt does. So
    the listed codes are all that predictions need; the described ones complete the schema.
    """
    codes, as_numbers = listed_codes(ensemble), features_with_thresholds(ensemble)
    check_one_kind(codes.keys() - known, as_numbers)
    # A column is described as "[low:high]", as its codes "-1:2:0", or as "none" if it is unused.
    # That describes only the last data set of a model that was continued or refitted.
    for j, info in enumerate(_lines(text, "feature_infos")[0].split()):
        if info != "none" and not info.startswith("[") and j not in as_numbers:
            codes.setdefault(j, set()).update(map(int, info.split(":")))
    return {
        j: {code: code for code in sorted(codes[j]) if code >= 0}
        for j in sorted(codes.keys() - known)
    }


def _saved_levels(text: str, saved: list[list[Any]], X: Any) -> dict[int, dict[int, Any]]:
    """The category columns that were given as pandas categories."""
    if not saved:
        return {}
    columns = _guess_columns(text, saved) if X is None else list(pandas_levels(X))
    if len(columns) != len(saved):
        raise refusal(
            "these pandas category columns",
            f"LightGBM kept the levels of {len(saved)} column(s), but not which columns they are. "
            "Pass rows of the training frame, with its dtypes: gbdt.convert(model, X).",
        )
    return {j: dict(enumerate(found)) for j, found in zip(columns, saved, strict=True)}


def _guess_columns(text: str, saved: list[list[Any]]) -> list[int]:
    """The columns that pandas' levels belong to, or none if a wrong guess could go unnoticed."""
    declared = re.findall(r"^\[categorical_feature: ([\d,]+)\]$", text, re.MULTILINE)
    columns = sorted(map(int, declared[0].split(","))) if declared else []
    # After a wrong guess, text reaches a column of numbers, which prediction refuses.
    if all(isinstance(level, str) for levels in saved for level in levels):
        return columns
    for j, info in enumerate(_lines(text, "feature_infos")[0].split()):
        span = re.fullmatch(r"\[\d+:(\d+)\]", info)
        could_be_codes = info == "none" or (span and int(span[1]) < max(map(len, saved)))
        if could_be_codes and j not in columns:
            return []
    return columns
