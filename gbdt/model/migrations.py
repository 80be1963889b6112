"""Bring what earlier releases saved up to the present format."""

import inspect
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from gbdt.inference.checks import round_ends
from gbdt.model.model import Model
from gbdt.trees import Trees

# The modules that earlier releases' pickles name, and where their classes are now.
MOVED_MODULES = {
    "gbdt.data": "gbdt.schema",
    "gbdt.data.schema": "gbdt.schema.schema",
    "gbdt.model.settings": "gbdt.model.arguments",
    "gbdt.model.trees": "gbdt.trees",
    "gbdt.training": "gbdt.auto",
    "gbdt.training.cross_validation": "gbdt.auto.cross_validation",
}


def from_version_1(document: dict[str, Any]) -> dict[str, Any]:
    """Version 1 gave all rounds one size, and told a forest by its ``parameters``."""
    match document:
        case {"trees_per_round": size, "trees": {"sizes": list(trees)}, "parameters": dict(given)}:
            if type(size) is int and "n_averaged_rounds" not in document:
                n_rounds = len(round_ends(len(trees), size))
                return document | {
                    "trees_per_round": [size] * n_rounds,
                    "validation": {},
                    "parameters": _replayable(given, document.get("schema")),
                    "survival": None,
                    "trees": document["trees"] | {"vectors": []} | _place_lists(document["trees"]),
                    "n_averaged_rounds": _count_averaged(given, n_rounds),
                }
    raise ValueError("Its trees, trees_per_round or parameters are not those of version 1.")


def from_version_2(document: dict[str, Any]) -> dict[str, Any]:
    """Version 2 said ``column_pairs`` even where no search could run, which `train` refuses."""
    match document:
        case {"parameters": {"column_pairs": True} as given, "schema": dict(schema)}:
            derived = listed if type(listed := schema.get("derived")) is list else []
            has_pairs = any(type(each) is dict and "sources" in each for each in derived)
            is_own = given.get("init") in ("auto", "zero")
            return document | {"parameters": given | {"column_pairs": has_pairs and is_own}}
    return document


def from_version_1_pickle(attributes: dict[str, Any]) -> Model:
    """Release 0.1.0 pickled a model's attributes as they were."""
    members = {name.removeprefix("_"): value for name, value in attributes.items()}
    members["trees"] = Trees(**vars(members["trees"]))  # They had no vectors.
    n_rounds = len(members["trees"]) // members["trees_per_round"]
    members["n_averaged_rounds"] = _count_averaged(members["parameters"], n_rounds)
    members["parameters"] = _replayable(members["parameters"], {"names": members["schema"].names})
    arguments = members.keys() & inspect.signature(Model).parameters.keys()
    model = Model(**{name: members.pop(name) for name in arguments})
    vars(model).update(members)  # Its timings, and whatever its owner had attached.
    return model


def _place_lists(trees: dict[str, Any]) -> dict[str, list[int]]:
    """Version 1 put lists of levels end to end. A count of -k meant the kth of them again."""
    counts, levels = trees.get("n_levels"), trees.get("levels")
    if type(counts) is not list or type(levels) is not list or set(map(type, counts)) - {int}:
        raise ValueError("'n_levels' and 'levels' must be lists of whole numbers.")
    sizes = [count for count in counts if count > 0]
    starts = [0, *accumulate(sizes)]
    if len(levels) != starts[-1]:
        raise ValueError("'levels' must have as many items as 'n_levels' adds up to.")
    if min(counts, default=0) < -len(sizes):
        raise ValueError("'n_levels' refers to a list of levels that is not there.")
    own = iter(starts)
    return {
        "n_levels": [sizes[-1 - count] if count < 0 else count for count in counts],
        "first_level": [
            starts[-1 - count] if count < 0 else next(own) for count in counts if count
        ],
    }


def _replayable(parameters: dict[str, Any], schema: Any) -> dict[str, Any]:
    """Version 1 listed even the values that had no effect, which `train` refuses."""
    match parameters.get("monotonic_cst"), schema:
        case dict(directions), {"names": None | [*_] as names}:  # It wrote positions as text.
            labels = [_label(key, names) for key in directions]
            named = dict(zip(labels, directions.values(), strict=True))
            parameters = parameters | {"monotonic_cst": named}
    stops_early = parameters.get("early_stopping")
    has_effect = {
        "max_bins": parameters.get("split_search") != "exact",
        "learning_rate": parameters.get("ensemble") != "forest",
        "n_iter_no_change": stops_early,
        "validation_fraction": stops_early or parameters.get("calibrate"),
    }
    return {name: v if has_effect.get(name, True) else "auto" for name, v in parameters.items()}


def _label(key: str, names: Sequence[Any] | None) -> str:
    if names is None:
        return f"x{key}" if key.isdecimal() else key
    is_position = key.isdecimal() and key not in names and int(key) < len(names)
    return str(names[int(key)]) if is_position else key


def _count_averaged(parameters: dict[str, Any], n_rounds: int) -> int:
    return n_rounds if parameters.get("ensemble") == "forest" else 0
