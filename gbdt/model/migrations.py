"""Bring what earlier releases saved up to the present format."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from gbdt.inference.checks import round_ends
from gbdt.model.model import Model
from gbdt.schema.columns import Reading
from gbdt.schema.dates import ISO, VERSION_2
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
    """Version 2 had a kind of entry for each kind of derived column, in place of expressions.

    It also said ``column_pairs`` even where no search could run, which `train` refuses.
    """
    entries: list[Any] = []
    document = {"threshold": None, "profile": None, "leaf_errors": []} | document
    match document:
        case {"schema": {"derived": list(entries)} as schema}:
            document = document | {"schema": {**schema, "derived": [*map(_expression, entries)]}}
    match document:
        case {"schema": {"columns": list(columns)} as schema}:
            document = document | {"schema": {**schema, "columns": [*map(_dated, columns)]}}
    match document:
        case {"parameters": {"column_pairs": True} as given}:
            has_pairs = any("sources" in each for each in entries)
            is_own = given.get("init") in ("auto", "zero")
            return document | {"parameters": {**given, "column_pairs": has_pairs and is_own}}
    return document


def _dated(column: Any) -> Any:
    """Text stays the instant that it was when the trees were grown."""
    match column:
        case {"kind": "datetime"} if isinstance(form := column.get("format", ISO), str):
            return column | {"format": form + VERSION_2}
    return column


def _expression(entry: Any) -> dict[Any, Any]:
    """Members that are not moved stay, for the reader of the present format to check."""
    match entry:
        case {"kind": "calendar" | "codes" as op, "source": j, **rest}:
            return {**rest, "op": op, "of": [j]}
        case {"kind": "text", "source": j, "weights": weights, "scores": list(scores), **rest}:
            return {**rest, "op": "text", "of": [j], "table": [weights, *scores]}
        case {"kind": "ratio", "sources": sources, **rest}:
            return {**rest, "op": "ratio", "of": sources, "for_zero": None}
        case {"kind": "product", "sources": sources, "centres": centres, **rest}:
            return {**rest, "op": "product", "of": _each("centre", sources, centre=centres)}
        case {"kind": "sum", "sources": of, "lows": lows, "highs": highs, "centres": at, **rest}:
            clipped = _each("clip", of, low=lows, high=highs)
            return {**rest, "op": "sum", "of": _each("centre", clipped, centre=at)}
        case {"kind": "cross", "sources": sources, "edges": edges, "cells": cells, **rest}:
            buckets = _each("bucket", sources, edges=edges)
            of = [each["of"][0] if each["edges"] == [] else each for each in buckets]
            return {**rest, "op": "cross", "of": of, "levels": cells}
    raise ValueError("A derived column in the schema is of no kind that version 2 had.")


def _each(op: str, operands: Any, **lists: Any) -> list[dict[str, Any]]:
    """The operation on each of ``operands``, with its item of each list as a constant."""
    if any(
        type(each) is not list or len(each) != len(operands) for each in (operands, *lists.values())
    ):
        raise ValueError("A pair column in the schema needs lists with an item for each source.")
    return [
        {"op": op, "of": [operand]} | {name: items[k] for name, items in lists.items()}
        for k, operand in enumerate(operands)
    ]


def from_version_1_pickle(attributes: dict[str, Any]) -> Model:
    """Release 0.1.0 pickled a model's attributes as they were."""
    members = {name.removeprefix("_"): value for name, value in attributes.items()}
    members["trees"] = Trees(**vars(members["trees"]))  # They had no vectors.
    n_rounds = len(members["trees"]) // members["trees_per_round"]
    members["n_averaged_rounds"] = _count_averaged(members["parameters"], n_rounds)
    members["parameters"] = _replayable(members["parameters"], {"names": members["schema"].names})
    dated = [j for j, kind in members["schema"].other_kinds.items() if kind == "datetime"]
    readings = dict.fromkeys(dated, Reading(ISO + VERSION_2))
    members["schema"] = replace(members["schema"], readings=readings)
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
