"""What an XGBoost model means, beyond its trees."""

import json
from itertools import pairwise
from typing import Any

import numpy as np

from gbdt._warnings import warn
from gbdt.exchange.foreign import check_one_kind, float32_below, pandas_levels, refusal
from gbdt.exchange.from_treelite import ViaTreelite, features_with_thresholds, listed_codes
from gbdt.runtime.arrays import Doubles
from gbdt.table.sources import open_table
from gbdt.table.sparse import is_sparse

_CLASSIFIERS = {
    "binary:logistic": "logistic",
    "multi:softprob": "softmax",
    "multi:softmax": "softmax",
}
_LINKS = {
    **_CLASSIFIERS,
    **dict.fromkeys(["reg:squarederror", "reg:squaredlogerror", "reg:absoluteerror"], "identity"),
    **dict.fromkeys(["reg:pseudohubererror", "reg:quantileerror", "binary:logitraw"], "identity"),
    **dict.fromkeys(["rank:pairwise", "rank:ndcg", "rank:map"], "identity"),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], "exp"),
    **dict.fromkeys(["survival:cox", "survival:aft"], "exp"),
    "reg:logistic": "logistic",
    "reg:expectileerror": "identity",
}


def read_xgboost(other: Any, X: Any) -> ViaTreelite:
    import xgboost

    booster: Any = other if isinstance(other, xgboost.Booster) else other.get_booster()
    document = json.loads(booster.save_raw("json"))
    _check_supported(other, document["learner"], X)
    # After early stopping, an estimator predicts with the best round, but a Booster with all.
    if other is not booster and booster.attr("best_iteration") is not None:
        booster = booster[: booster.best_iteration + 1]
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
        document["learner"]["gradient_booster"] = trees
    learner = document["learner"]
    ensemble, weights, saved = _read_ensemble(document)

    def predict_raw(rows: Doubles) -> Any:
        return booster.inplace_predict(rows, predict_type="margin", validate_features=False)

    link, classes = _link_and_classes(other, learner)
    if learner["objective"]["name"] == "reg:quantileerror" and _sorts_outputs(booster, learner):
        link = "sorted"
    return ViaTreelite(
        ensemble=ensemble,
        n_rounds=booster.num_boosted_rounds(),
        link=link,
        classes=classes,
        names=booster.feature_names,
        levels=_levels(booster, ensemble, saved, X),
        thresholds=float32_below,
        predict_raw=predict_raw,
        takes_sparse=False,
        cover="sum_hess",
        leaf_scale=weights or 1.0,
        baseline=_baseline(booster),
    )


def _read_ensemble(document: dict[str, Any]) -> tuple[Any, list[float] | None, Any]:
    """The bare trees; and dropout's weights and the saved levels, if there are any.

    treelite gets the trees alone. It refuses saved levels and newer objectives, and leaves the
    weights out of vector leaves.
    """
    import treelite

    outer = document["learner"]["gradient_booster"]
    plain = outer.get("gbtree", outer)  # Before XGBoost 3.4, dart wraps a plain booster.
    weights = plain["model"].pop("weight_drop", outer.get("weight_drop"))
    saved = plain["model"].pop("cats", {}).get("enc")
    bare = {"gradient_booster": plain, "objective": {"name": "reg:squarederror"}}
    text = json.dumps(document | {"learner": document["learner"] | bare})
    return treelite.frontend.from_xgboost_json(text), weights, saved


def _baseline(booster: Any) -> Doubles:
    """The margin of no trees. XGBoost clips ``base_score``, and takes its link in float32."""
    import xgboost

    row = xgboost.DMatrix(np.full((1, booster.num_features()), np.nan))
    end = booster.num_boosted_rounds()
    margin = booster.predict(
        row, output_margin=True, iteration_range=(end, end), validate_features=False
    )
    return np.ravel(margin).astype(np.float64)


def _check_supported(other: Any, learner: dict[str, Any], X: Any) -> None:
    if is_sparse(X):
        raise refusal(
            "sparse input",
            "an absent entry is missing to XGBoost, but 0 to gbdt. Here and at prediction, "
            "pass dense rows with NaN in those places.",
        )
    if learner["gradient_booster"]["name"] == "gblinear":
        raise refusal("booster='gblinear'", "it has no trees.")
    if (objective := learner["objective"]["name"]) not in _LINKS:
        raise refusal(f"objective={objective!r}", "gbdt has no link for its predictions.")
    if objective == "reg:expectileerror" and int(learner["learner_model_param"]["num_target"]) > 1:
        raise refusal("several expectile_alpha", "gbdt has no link that keeps them in order.")
    missing = getattr(other, "missing", None)
    if missing is not None and not np.isnan(missing):
        raise refusal(
            f"missing={missing!r}",
            "only NaN is missing to gbdt. Convert model.get_booster(), and pass NaN in its place.",
        )


def _link_and_classes(other: Any, learner: dict[str, Any]) -> tuple[str, Any]:
    import xgboost

    objective, shape = learner["objective"]["name"], learner["learner_model_param"]
    has_targets = int(shape["num_target"]) > 1
    if isinstance(other, xgboost.XGBClassifier):
        if objective not in _CLASSIFIERS:
            raise refusal(f"objective={objective!r}", "it gives a classifier no probabilities.")
        if has_targets:
            raise refusal("several labels per row", "convert model.get_booster() instead.")
        return _LINKS[objective], np.asarray(other.classes_)
    if objective in _CLASSIFIERS and isinstance(other, xgboost.Booster) and not has_targets:
        return _LINKS[objective], np.arange(max(2, int(shape["num_class"])))
    if objective == "multi:softmax":
        raise refusal("objective='multi:softmax' in a regressor", "convert model.get_booster().")
    return _LINKS[objective], None


def _sorts_outputs(booster: Any, learner: dict[str, Any]) -> bool:
    """Whether this release of XGBoost puts crossing quantiles in order."""
    descending = -1e30 * np.arange(int(learner["learner_model_param"]["num_target"]))
    row = np.full((1, booster.num_features()), np.nan)
    found = booster.inplace_predict(row, base_margin=descending[None], validate_features=False)
    return bool(found.flat[0] < found.flat[-1])


def _levels(booster: Any, ensemble: Any, saved: Any, X: Any) -> dict[int, dict[int, Any]]:
    listed = listed_codes(ensemble)
    declared = {j for j, kind in enumerate(booster.feature_types or ()) if kind == "c"}
    columns = declared | listed.keys()
    check_one_kind(columns, features_with_thresholds(ensemble))
    return {
        j: dict(enumerate((saved and _saved_levels(saved[j])) or _levels_in(X, j, listed)))
        for j in sorted(columns)
    }


def _saved_levels(column: dict[str, Any]) -> list[Any] | None:
    import xgboost

    if "offsets" not in column:
        return list(column["values"])
    text = bytes(value % 256 for value in column["values"])  # UTF-8, as signed bytes.
    # Older releases count characters where they store bytes, which garbles all but ASCII.
    if not text.isascii() and tuple(map(int, xgboost.__version__.split(".")[:2])) < (3, 4):
        return None
    return [text[start:stop].decode() for start, stop in pairwise(column["offsets"])]


def _levels_in(X: Any, column: int, listed: dict[int, set[int]]) -> list[Any]:
    if X is None:
        raise refusal(
            "categories whose levels XGBoost did not keep",
            "pass the training table too, as in gbdt.convert(model, X).",
        )
    n_listed = max(listed.get(column, ()), default=-1) + 1
    if (levels := pandas_levels(X).get(column)) is not None:
        if len(levels) < n_listed:
            raise ValueError(
                f"Column {column} of X has {len(levels)} categories, but the model's trees use at "
                f"least {n_listed}. Pass X with the category dtypes of training."
            )
        return levels
    n_given = int(np.nanmax(open_table(X).read(column).floats(), initial=0)) + 1
    if n_given < n_listed:
        # XGBoost tells a code that no split lists from a missing value, but keeps no count.
        warn(
            f"X lacks codes that the model's trees use in column {column}. Codes above "
            f"{n_listed - 1} will be read as missing. If training had any, pass an X that "
            "holds the largest."
        )
    return list(range(max(n_given, n_listed)))
