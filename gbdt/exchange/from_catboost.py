"""A CatBoost model's trees, and what they mean. treelite has no reader for them."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.exchange.foreign import Foreign, float32_at_most, open_training_table, refusal
from gbdt.runtime.arrays import Doubles
from gbdt.table.levels import Level, object_array, sort_levels
from gbdt.table.sources import open_table
from gbdt.trees import ALL_OUTPUTS, NODE, Tree, Trees

# CatBoost predicts the raw sum for every other loss.
_LINKS = {
    **dict.fromkeys(["Logloss", "CrossEntropy", "Focal"], "logistic"),
    **dict.fromkeys(["MultiLogloss", "MultiCrossEntropy"], "logistic"),
    **dict.fromkeys(["Poisson", "Tweedie"], "exp"),
    "MultiClass": "softmax",
}
_UNSEEN = "gbdt: a level that no model has seen"

# For a category column and a hash, the codes of the levels that CatBoost gives that hash.
_Hashes = dict[tuple[int, int], list[int]]


@dataclass(kw_only=True)
class _CatBoostModel(Foreign):
    document: dict[str, Any]  # CatBoost's JSON export.
    hashes: _Hashes

    def read_trees(self) -> tuple[Trees, Doubles]:
        scale, bias = self.document["scale_and_bias"]
        described = self.document.get("oblivious_trees") or self.document["trees"]
        shapes = [_symmetric(tree) if "splits" in tree else _nested(tree) for tree in described]
        splits = [split for shape in shapes for split in shape.splits]
        nodes, levels = _split_nodes(splits, self.document["features_info"], self.hashes)
        own_nodes = np.split(nodes, np.cumsum([len(shape.splits) for shape in shapes]))
        trees = Trees.join(
            [_tree(shape, own, scale) for shape, own in zip(shapes, own_nodes, strict=False)]
        )
        baseline = np.zeros(shapes[0].values.shape[1]) + (bias or 0.0)
        return replace(trees, levels=levels), baseline


def read_catboost(other: Any, X: Any) -> Foreign:
    import catboost

    _check_inputs(other)
    document, categories = _export(other), other.get_cat_feature_indices()
    _check_splits(document["features_info"])
    n_columns, names, dropped = _columns(other, document["features_info"], X)
    levels = {}
    if X is not None:
        table = open_training_table(X, n_columns, names)
        levels = {j: sort_levels(table.read(j).coded().levels) for j in categories}
    elif categories:
        raise refusal(
            "categories, of whose levels CatBoost keeps only hashes",
            "pass the training table too, as in gbdt.convert(model, X).",
        )
    spellings = {j: list(map(_spelling, found)) for j, found in levels.items()}
    if spellings:
        document = _export(other, _every_level(spellings, n_columns))
    link, classes = _link_and_classes(other, document)

    def predict_raw(rows: Doubles) -> Any:
        cells = _spelled(rows, spellings)
        return catboost.CatBoost.predict(other, cells, "RawFormulaVal", thread_count=1)

    return _CatBoostModel(
        n_columns=n_columns,
        n_rounds=other.tree_count_,
        link=link,
        classes=classes,
        names=names,
        levels={j: dict(enumerate(found)) for j, found in levels.items()},
        ignored=dropped,
        predict_raw=predict_raw,
        document=document,
        hashes=_hashes(document["features_info"], spellings),
    )


def _check_inputs(other: Any) -> None:
    if not other.is_fitted():
        raise ValueError("Cannot convert a CatBoost model that is not fitted. Call fit first.")
    for setting, columns in [
        ("text_features", other.get_text_feature_indices()),
        ("embedding_features", other.get_embedding_feature_indices()),
    ]:
        if columns:
            raise refusal(
                f"{setting} (column {other.feature_names_[columns[0]]!r})",
                "its trees split on numbers that only CatBoost computes. Refit without them, or "
                "fit gbdt.train on the table, with an embedding as columns of numbers.",
            )


def _check_splits(features: dict[str, Any]) -> None:
    if features.get("ctrs"):
        raise refusal(
            "target statistics (CTRs) of its categories",
            "only splits on numbers and on single levels carry over. Refit it with "
            "one_hot_max_size at least the most levels in a column, or fit gbdt.train on the "
            "table, which makes its own target statistics.",
        )


def _columns(
    other: Any, features: dict[str, Any], X: Any
) -> tuple[int, list[str] | None, list[int]]:
    """The count and names of the columns, and those that ``drop_unused_features`` took out."""
    described = [*features.get("float_features", ()), *features.get("categorical_features", ())]
    positions = sorted(each["flat_feature_index"] for each in described)
    known = dict(zip(positions, other.feature_names_, strict=True))
    n_columns, given = max(known, default=0) + 1, {}
    if X is not None and len(known) < n_columns:  # Only X tells how many were dropped at the end.
        table = open_table(X)
        n_columns, given = max(n_columns, table.n_columns), dict(enumerate(table.names or ()))
    names = [(known if j in known else given).get(j, f"dropped {j}") for j in range(n_columns)]
    has_names = any(name != str(j) for j, name in known.items())
    return n_columns, names if has_names else None, [j for j in range(n_columns) if j not in known]


def _link_and_classes(other: Any, document: dict[str, Any]) -> tuple[str, Any]:
    import catboost

    info = document["model_info"]
    # A sum of models has no "params". It keeps their loss as text, if they share one.
    summed = json.loads(info.get("loss_function", "{}"))
    loss = info.get("params", {}).get("loss_function", summed).get("type", "")
    if loss in ("MultiClassOneVsAll", "RMSEWithUncertainty"):
        remedy = "MultiClass" if loss == "MultiClassOneVsAll" else "RMSE or MultiQuantile"
        raise refusal(
            f"loss_function={loss!r}", f"gbdt has no link for its predictions. Refit with {remedy}."
        )
    n_outputs = len(other.get_leaf_values()) // int(other.get_tree_leaf_counts().sum())
    link, classes = _LINKS.get(loss, "identity"), np.asarray(other.classes_)
    if link == "exp" and summed:  # CatBoost leaves such a sum's predictions raw.
        link = "identity"
    is_unknown = not loss or "UserDefined" in loss
    if is_unknown and (len(classes) or isinstance(other, catboost.CatBoostClassifier)):
        link = "logistic" if n_outputs == 1 else "softmax"
    if link != ("logistic" if n_outputs == 1 else "softmax"):
        return link, None
    threshold = float(info.get("binclass_probability_threshold", 0.5))
    if n_outputs == 1 and threshold != 0.5:
        raise refusal(
            f"a probability threshold of {threshold:g}",
            "only the trees carry over. Call model.set_probability_threshold(0.5) first, and then "
            "set the converted model's threshold.",
        )
    class_params = info.get("class_params", {})
    if max(len(classes), class_params.get("classes_count", 0)) > max(2, n_outputs):
        raise refusal(
            "classes that its training rows lacked",
            "gbdt has an output for each class. Refit without classes_count and class_names.",
        )
    return link, np.array(classes.tolist()) if len(classes) else np.arange(max(2, n_outputs))


def _spelling(level: Level) -> str:
    """The text that CatBoost hashes. It takes only text and whole numbers, and True is 1."""
    if isinstance(level, bytes):
        return level.decode()
    return str(int(level)) if isinstance(level, int) else str(level)


def _spelled(rows: Doubles, spellings: dict[int, list[str]]) -> NDArray[Any]:
    """Rows of numbers and codes as CatBoost takes them. It has no missing level but the unseen."""
    cells = rows.astype(object if spellings else np.float64)
    for j, texts in spellings.items():
        cells[:, j] = object_array([*texts, _UNSEEN])[np.nan_to_num(rows[:, j], nan=-1).astype(int)]
    return cells


def _every_level(spellings: dict[int, list[str]], n_columns: int) -> Any:
    import catboost

    codes = np.zeros((1 + max(map(len, spellings.values())), n_columns))
    for j, texts in spellings.items():
        codes[: len(texts), j] = np.arange(len(texts))
    return catboost.Pool(_spelled(codes, spellings), cat_features=list(spellings))


def _export(other: Any, pool: Any = None) -> dict[str, Any]:
    """The model as JSON. Given a pool, CatBoost adds the hash of each of its levels."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        other.save_model(str(path), format="json", pool=pool)
        return dict(json.loads(path.read_bytes()))


def _hashes(features: dict[str, Any], spellings: dict[int, list[str]]) -> _Hashes:
    hash_of = {each["value"]: each["hash"] for each in features.get("cat_features_hash", ())}
    hashes = defaultdict(list)
    for j, texts in spellings.items():
        for code, text in enumerate(texts):
            hashes[j, hash_of[text]].append(code)
    for feature in features.get("categorical_features", ()):
        j = feature["flat_feature_index"]
        if lacking := sum((j, used % 2**32) not in hashes for used in feature.get("values", ())):
            raise ValueError(
                f"X lacks {lacking} level(s) that the model's trees use in column "
                f"{feature.get('feature_id') or j!r}. Pass rows that hold every level of "
                "training, spelled as they were then."
            )
    return hashes


@dataclass
class _Shape:
    """One tree, breadth first. Rows for which a split's condition holds go right."""

    splits: list[dict[str, Any]]
    split_of: NDArray[np.intp]  # For each node, its place in `splits`, or -1 in a leaf.
    values: Doubles  # (n_leaves, n_outputs)
    weights: Doubles


def _symmetric(tree: dict[str, Any]) -> _Shape:
    """Split ``d`` sets bit ``d`` of a leaf's number. CatBoost's SHAP has the last as root."""
    splits = (tree["splits"] or [])[::-1]
    depths = np.arange(len(splits) + 1)
    split_of = np.repeat(np.append(depths[:-1], -1), 2**depths)
    values = np.array(tree["leaf_values"], np.float64).reshape(2 ** len(splits), -1)
    weights = np.array(tree.get("leaf_weights") or np.ones(len(values)), np.float64)
    return _Shape(splits, split_of, values, weights)


def _nested(root: dict[str, Any]) -> _Shape:
    order = [root]
    for node in order:
        if "split" in node:
            order += node["left"], node["right"]
    is_split = np.array(["split" in node for node in order])
    leaves = [node for node in order if "split" not in node]
    return _Shape(
        [node["split"] for node in order if "split" in node],
        np.where(is_split, is_split.cumsum() - 1, -1),
        np.array([leaf["value"] for leaf in leaves], np.float64).reshape(len(leaves), -1),
        np.array([leaf.get("weight", 1.0) for leaf in leaves], np.float64),
    )


def _split_nodes(
    splits: list[dict[str, Any]], features: dict[str, Any], hashes: _Hashes
) -> tuple[NDArray[np.void], NDArray[np.int32]]:
    """A node for each split, still without children, and the levels that those nodes list."""
    nodes, borders = np.zeros(len(splits), NODE), np.zeros(len(splits), np.float32)
    levels: list[int] = []
    numbers, categories = (
        {each["feature_index"]: each for each in features.get(kind, ())}
        for kind in ("float_features", "categorical_features")
    )
    for k, split in enumerate(splits):
        node = nodes[k]
        if split["split_type"] == "FloatFeature":
            feature = numbers[split["float_feature_index"]]
            nan_is_highest = feature["has_nans"] and feature["nan_value_treatment"] == "AsTrue"
            borders[k], node["missing_left"] = split["border"], not nan_is_highest
        else:
            feature = categories[split["cat_feature_index"]]
            listed = hashes[feature["flat_feature_index"], split["value"] % 2**32]
            node["first_level"], node["n_levels"] = len(levels), len(listed)
            node["missing_left"] = True
            levels += listed
        node["column"] = feature["flat_feature_index"]
    nodes["threshold"] = np.where(nodes["n_levels"], 0, float32_at_most(borders.astype(np.float64)))
    return nodes, np.array(levels, np.int32)


def _tree(shape: _Shape, split_nodes: NDArray[np.void], scale: float) -> Tree:
    """The tree without its levels, which all trees share."""
    is_split, values = shape.split_of >= 0, scale * shape.values
    nodes = np.zeros(len(is_split), NODE)
    nodes["column"] = -1
    nodes[is_split] = split_nodes[shape.split_of[is_split]]
    nodes["left"][is_split] = 1 + 2 * np.arange(is_split.sum())
    nodes["weight"], nodes["gain"] = _weights_and_gains(is_split, shape.weights, values)
    no_levels = np.empty(0, np.int32)
    if values.shape[1] == 1:
        nodes["value"][~is_split] = values[:, 0]
        return Tree(nodes, no_levels, 0)
    nodes["left"][~is_split] = np.arange(len(values))
    return Tree(nodes, no_levels, ALL_OUTPUTS, values)


def _weights_and_gains(
    is_split: NDArray[np.bool_], leaf_weights: Doubles, values: Doubles
) -> tuple[Doubles, Doubles]:
    """CatBoost keeps no gains. A split gets the part of the leaves' variance that it explains."""
    sums = np.zeros((len(is_split), 1 + values.shape[1]))  # The weight, then the weighted values.
    sums[~is_split] = np.column_stack([leaf_weights, values * leaf_weights[:, None]])
    splits = np.flatnonzero(is_split)
    end = len(splits)
    # Split k has the children 2k + 1 and 2k + 2. Each pass sums the splits whose children all
    # lie after the last split that is not yet summed.
    while end:
        start = (splits[end - 1] + 1) // 2
        children = sums[2 * start + 1 : 2 * end + 1]
        sums[splits[start:end]] = children[::2] + children[1::2]
        end = start
    weights = sums[:, 0]
    scores = (sums[:, 1:] ** 2).sum(axis=1) / np.where(weights > 0, weights, 1)
    gains = np.zeros(len(is_split))
    gains[splits] = np.maximum(scores[1::2] + scores[2::2] - scores[splits], 0)
    return weights, gains
