"""Models as JSON files. docs/model-format.md specifies the format.

This module checks a file's types and lengths; `Model` checks what the numbers mean.
"""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gbdt.inference.checks import check_sizes
from gbdt.losses.curves import curve_from_json, curve_to_json
from gbdt.model.labels_json import labels_from_json, labels_to_json
from gbdt.model.migrations import from_version_1, from_version_2
from gbdt.model.model import Model
from gbdt.model.packing import as_text, pack, unpack
from gbdt.model.peer_files import peer_format
from gbdt.review.profile import profile_from_json, profile_to_json
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.files import File, name_of, read_content, write_atomically, write_stream
from gbdt.schema.schema import Schema
from gbdt.trees import NODE, Trees

FORMAT = "gbdt"
VERSION = 3
MOST_NESTING = 100  # Well within what copying and pickling can recurse through.

_MEMBERS: dict[str, tuple[type, ...]] = {
    "format": (str,),
    "version": (int,),
    "link": (str,),
    "baseline": (list,),
    "trees_per_round": (list,),
    "n_averaged_rounds": (int,),
    "needs_offset": (bool,),
    "classes": (dict, type(None)),
    "threshold": (float, type(None)),
    "schema": (dict,),
    "parameters": (dict,),
    "metadata": (dict,),
    "history": (dict,),
    "validation": (dict,),
    "margins": (list,),
    "survival": (dict, type(None)),
    "profile": (dict, type(None)),
    "leaf_errors": (list, dict),
    "trees": (dict,),
}

# Each node field is one list across all trees, and skips the nodes where it means nothing.
_NODE_FIELDS = {
    "column": "node",
    "weight": "node",
    "left": "split",
    "threshold": "split",
    "missing_left": "split",
    "n_levels": "split",
    "first_level": "category split",
    "gain": "split",
    "value": "scalar leaf",
}
_LISTS = ("sizes", "outputs", *_NODE_FIELDS, "vectors", "levels")
_LISTS_OF_FLOATS = ("weight", "threshold", "gain", "value", "vectors", "leaf_errors")

# JSON has no numbers for these, so they are written as text.
_NOT_FINITE = ("inf", "-inf", "nan")


def to_document(model: Model) -> dict[str, Any]:
    """The members of the format. Those that pickle keeps better than JSON are left as objects."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "link": model.link,
        "baseline": model.baseline.tolist(),
        "trees_per_round": np.diff(model.round_ends, prepend=0).tolist(),
        "n_averaged_rounds": model.n_averaged_rounds,
        "needs_offset": model.needs_offset,
        "classes": model.classes,
        "threshold": model.threshold,
        "schema": model.schema.to_json(),
        "parameters": model.parameters,
        "metadata": model.metadata,
        "history": {name: _floats_to_json(values) for name, values in model.history.items()},
        "validation": model.validation,
        "margins": model.margins,
        "survival": curve_to_json(model.survival),
        "profile": profile_to_json(model.profile),
        "leaf_errors": pack(model.leaf_errors),
        "trees": _pack_trees(model.trees),
    }


def unpickle(document: dict[str, Any], n_jobs: int | None, timings: dict[str, float]) -> Model:
    """Pickles name this function, so it must keep its name and place."""
    document = _upgrade(document)
    model = _from_document(document, document["classes"])
    model.n_jobs, model.timings = n_jobs, timings
    return model


def save(model: Model, path: File) -> None:
    """Write ``model`` to an open file, or else to a path all at once or not at all."""
    _check_nesting("parameters", model.parameters)
    _check_nesting("metadata", model.metadata)
    document = to_document(model)
    document["classes"] = None if model.classes is None else labels_to_json(model.classes)
    document["trees"] = {name: as_text(packed) for name, packed in document["trees"].items()}
    document["leaf_errors"] = as_text(document["leaf_errors"])
    lines = [f'"{name}":{_dump(name, member)}' for name, member in document.items()]
    content = ("{\n" + ",\n".join(lines) + "\n}\n").encode("ascii")
    if isinstance(path, str | os.PathLike):
        write_atomically(Path(path), content)
    else:
        write_stream(path, content)


def load(path: File) -> Model:
    """Read a model that `Model.save` wrote. A file is only ever data: nothing in it is run.

    ``path`` may also be an open binary file, which is read to its end and left open.
    Raises ``ValueError`` if the file is damaged, is no model, or has a newer format.
    """
    content, name = read_content(path), name_of(path)
    if peer := peer_format(content):
        raise ValueError(
            f"Cannot load {name}: it was saved by {peer[0]}. Pass its path to gbdt.convert."
        )
    try:
        document = json.loads(content, parse_constant=_refuse_constant, object_pairs_hook=_object)
        return _model_from_json(document)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(
            f"Cannot load {name}: it is cut short, or is not JSON ({error})."
        ) from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"Cannot load {name}: {error}") from error


def _check_nesting(name: str, member: Any, depth: int = 1) -> None:
    if isinstance(member, dict | list | tuple):
        if depth > MOST_NESTING:
            raise ValueError(f"The model's {name} must nest at most {MOST_NESTING} deep.")
        for item in member.values() if isinstance(member, dict) else member:
            _check_nesting(name, item, depth + 1)


def _dump(name: str, member: Any) -> str:
    try:
        return json.dumps(member, allow_nan=False, separators=(",", ":"), default=_from_numpy)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Cannot save the model's {name} as JSON: {error}.") from error


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def _floats_to_json(values: ArrayLike) -> list[float | str]:
    numbers = np.asarray(values, np.float64)
    items: list[float | str] = numbers.tolist()
    for position in np.flatnonzero(~np.isfinite(numbers)):
        items[position] = str(items[position])
    return items


def _holders(trees: Trees, kind: str) -> Any:
    """An index of the nodes of that kind."""
    match kind:
        case "split":
            return trees.nodes["column"] >= 0
        case "category split":
            return trees.nodes["n_levels"] != 0
        case "scalar leaf":
            return (trees.nodes["column"] < 0) & ~trees.has_vector
    return slice(None)


def _pack_trees(trees: Trees) -> dict[str, dict[str, Any]]:
    arrays = {"sizes": np.diff(trees.starts), "outputs": trees.outputs}
    for field, kind in _NODE_FIELDS.items():
        arrays[field] = trees.nodes[field][_holders(trees, kind)]
    arrays["vectors"] = trees.vectors[trees.nodes["left"][trees.has_vector]].ravel()
    return {name: pack(values) for name, values in (arrays | {"levels": trees.levels}).items()}


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not valid JSON.")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("An object names a member twice.")
    return members


def _upgrade(document: Any) -> dict[str, Any]:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("It is not a gbdt model file.")
    if document.get("version") not in (1, 2, VERSION):
        raise ValueError(
            f"It has format version {document.get('version')!r}, and this gbdt reads up to version "
            f"{VERSION}. Upgrade gbdt to load a file from a newer release."
        )
    document = from_version_1(document) if document["version"] == 1 else document
    return from_version_2(document) if document["version"] < VERSION else document


def _model_from_json(document: Any) -> Model:
    document = _upgrade(document)
    _check_members(document, _MEMBERS)
    _check_nesting("parameters", document["parameters"])
    _check_nesting("metadata", document["metadata"])
    classes = document["classes"]
    return _from_document(document, None if classes is None else labels_from_json(classes))


def _from_document(document: dict[str, Any], classes: NDArray[Any] | None) -> Model:
    model = Model(
        schema=Schema.from_json(document["schema"]),
        trees=_read_trees(document["trees"], len(document["baseline"])),
        baseline=_floats(document, "baseline"),
        link=document["link"],
        trees_per_round=_integers(document, "trees_per_round").tolist(),
        n_averaged_rounds=document["n_averaged_rounds"],
        classes=classes,
        threshold=document["threshold"],
        needs_offset=document["needs_offset"],
        parameters=document["parameters"],
        history={name: _floats(document["history"], name).tolist() for name in document["history"]},
        margins=[_floats({"margins": row}, "margins").tolist() for row in document["margins"]],
        survival=curve_from_json(document["survival"]),
        leaf_errors=_read_list(document, "leaf_errors"),
        validation={name: str(words) for name, words in document["validation"].items()},
        metadata=document["metadata"],
    )
    model.profile = profile_from_json(document["profile"], model.schema)
    return model


def _check_members(data: dict[str, Any], members: dict[str, tuple[type, ...]]) -> None:
    for name, types in members.items():
        if name not in data:
            raise ValueError(f"{name!r} is missing.")
        if type(data[name]) not in types:
            raise ValueError(f"{name!r} has the wrong type, {type(data[name]).__name__}.")
    # To skip a member that we do not understand could change predictions without a word.
    if unknown := sorted(data.keys() - members.keys()):
        raise ValueError(f"{unknown[0]!r} is not part of the format.")


def _read_trees(lists: dict[str, Any], n_outputs: int) -> Trees:
    _check_members(lists, dict.fromkeys(_LISTS, (list, dict)))
    arrays = {name: _read_list(lists, name) for name in lists}
    nodes = np.zeros(len(arrays["column"]), NODE)
    starts = np.concatenate([[0], np.cumsum(arrays["sizes"], dtype=np.int64)])
    trees = Trees(nodes, arrays["levels"], starts, arrays["outputs"])
    check_sizes(trees)
    for field, kind in _NODE_FIELDS.items():  # Earlier fields tell which nodes hold later ones.
        holders = _holders(trees, kind)
        if len(arrays[field]) != len(nodes[field][holders]):
            raise ValueError(f"{field!r} must have one item for each {kind}.")
        nodes[field][holders] = arrays[field]
    n_vectors = np.count_nonzero(trees.has_vector)
    if len(arrays["vectors"]) != n_vectors * n_outputs:
        raise ValueError("'vectors' must have one item for each output of each vector leaf.")
    nodes["left"][trees.has_vector] = np.arange(n_vectors)
    return replace(trees, vectors=arrays["vectors"].reshape(n_vectors, n_outputs))


def _read_list(lists: dict[str, Any], name: str) -> NDArray[Any]:
    has_floats = name in _LISTS_OF_FLOATS
    if isinstance(lists[name], list):
        return _floats(lists, name) if has_floats else _integers(lists, name)
    try:
        values = unpack(lists[name])
    except ValueError as error:
        raise ValueError(f"{name!r} cannot be unpacked: {error}.") from None
    if has_floats != (values.dtype.kind == "f"):
        raise ValueError(f"{name!r} has the wrong type, {values.dtype}.")
    return values


def _integers(data: dict[str, Any], name: str) -> NDArray[np.int32]:
    if not set(map(type, data[name])) <= {int}:
        raise ValueError(f"{name!r} must be a list of whole numbers.")
    try:
        return np.array(data[name], np.int32)
    except OverflowError:
        raise ValueError(f"{name!r} holds a number that does not fit 32 bits.") from None


def _floats(data: dict[str, Any], name: str) -> Doubles:
    items = data[name]
    if type(items) is list:
        if set(map(type, items)) <= {int, float}:
            return np.array(items, np.float64)
        if all(type(item) in (int, float) or item in _NOT_FINITE for item in items):
            return np.array([float(item) for item in items])
    raise ValueError(f"{name!r} must be a list of numbers.")
