"""A schema's members as strict JSON. docs/model-format.md specifies them."""

from typing import Any

import numpy as np

from gbdt.runtime.arrays import Doubles
from gbdt.schema.columns import Column, Reading
from gbdt.schema.dates import check_format
from gbdt.schema.derived import Derived
from gbdt.schema.derived.grammar import from_json
from gbdt.schema.derived.stand_ins import N_STAND_INS
from gbdt.schema.spelling import FORMATS, kind_of_format
from gbdt.table.levels import kinds_of, levels_from_json, levels_to_json

MOST_PAIRS = 256  # SHAP interactions take memory in proportion to its square.

_KINDS = (*FORMATS, "category", "text", "id", "ignore", "empty")
_LEVEL_KINDS = ("bytes", "datetime", "duration", "number", "text")
_FLAGS = ("takes_sparse", "has_text_names")  # Written only if false.
_LISTS = ("holds", "units")  # Of texts, in a column's reading.


def column_to_json(position: int, column: Column) -> dict[str, Any]:
    data: dict[str, Any] = {"position": int(position), "kind": column.kind}
    if column.levels is not None:
        data["levels"] = levels_to_json(column.levels)
    reading = column.reading._asdict()
    reading |= {name: list(reading[name]) for name in _LISTS}
    return data | {name: value for name, value in reading.items() if value}


def stand_ins_to_json(stand_ins: dict[int, Doubles]) -> list[Any]:
    return [
        {"position": j, "values": [x if x == x else None for x in values.tolist()]}
        for j, values in stand_ins.items()
    ]


def read_members(data: Any) -> tuple[dict[str, Any], dict[int, Column], list[Derived]]:
    """The header with its flags, the listed columns, and the derived ones."""
    n_columns, names, entries = _read_header(data)
    known = {"n_columns", "names", "columns", "derived", "stand_ins", *_FLAGS}
    if unknown := sorted(data.keys() - known):
        raise ValueError(f"The schema's {unknown[0]!r} is not part of the format.")
    flags = {name: data.get(name, True) for name in _FLAGS}
    if set(map(type, flags.values())) != {bool}:
        raise ValueError(f"The schema's {' and '.join(_FLAGS)} must be true or false.")
    columns, unused = {}, range(n_columns)
    for entry in entries:
        position = entry.get("position") if isinstance(entry, dict) else None
        if type(position) is not int or position not in unused:
            raise ValueError("The schema's column positions must ascend and be in range.")
        unused, columns[position] = range(position + 1, n_columns), _read_column(position, entry)
    if type(data.get("derived", [])) is not list:
        raise ValueError("The schema's derived columns must be a list.")
    derived = [from_json(entry, n_columns, columns) for entry in data.get("derived", [])]
    if (n_pairs := sum(each.is_pair for each in derived)) > MOST_PAIRS:
        raise ValueError(f"A schema takes at most {MOST_PAIRS} pair columns, but has {n_pairs:,}.")
    n_encoded = n_columns + sum(len(each.names) for each in derived)
    stand_ins = _read_stand_ins(data.get("stand_ins", []), n_encoded)
    header = {"n_columns": n_columns, "names": names, "stand_ins": stand_ins}
    return header | flags, columns, derived


def _read_stand_ins(entries: Any, n_encoded: int) -> dict[int, Doubles]:
    found = {}
    for entry in entries if type(entries) is list else [None]:
        match entry:
            case {"position": int(j), "values": list(values)} if 0 <= j < n_encoded:
                numbers = [x for x in values if x is not None]
                are_finite = all(type(x) in (int, float) and abs(x) <= 1e308 for x in numbers)
                if are_finite and len(values) == N_STAND_INS:
                    found[int(j)] = np.array(values, np.float64)
                    continue
        raise ValueError(
            f"Each of the schema's stand_ins needs a column's position and {N_STAND_INS} values."
        )
    return found


def _read_column(position: int, entry: dict[str, Any]) -> Column:
    kind = entry.get("kind")
    if kind not in _KINDS or (kind == "category") != isinstance(entry.get("levels"), list):
        raise ValueError(f"The schema's column {position} has no valid kind.")
    types: dict[str, type] = (
        {"format": str, "is_lenient": bool, "is_guess": bool} if kind in FORMATS else {}
    )
    if kind == "number":
        types |= {"units": list}
    if kind == "datetime":
        types |= {"is_naive": bool, "is_local": bool}
    if kind == "category":
        types = dict.fromkeys(["is_loose", "is_ordered", "is_open", "has_gaps"], bool)
        types |= {"levels": list, "holds": list}
    if kind in ("category", "text", "id"):
        types |= {"is_retyped": bool}
    members = {name: value for name, value in entry.items() if name not in ("position", "kind")}
    for name, value in members.items():
        is_typed = type(value) is types.get(name)
        if not is_typed or (name == "units" and not set(map(type, value)) <= {str}):
            raise ValueError(f"The schema's column {position} has no valid {name!r}.")
    levels = levels_from_json(members.pop("levels")) if kind == "category" else None
    members |= {name: tuple(members.get(name, ())) for name in _LISTS}
    reading = Reading(**members)
    if reading.format is not None:
        if kind_of_format(reading.format) != kind:
            raise ValueError(f"The schema's column {position} has no valid format.")
        if "%" in reading.format:
            check_format(reading.format)
    if levels is not None and reading.holds:
        are_kinds = all(each in _LEVEL_KINDS for each in reading.holds)
        if not are_kinds or not kinds_of(levels.tolist()) <= set(reading.holds):
            raise ValueError(f"The schema's column {position} holds other kinds than it says.")
    return Column(kind, levels, reading)


def _read_header(data: Any) -> tuple[int, tuple[str, ...] | None, list[Any]]:
    match data:
        case {"n_columns": n_columns, "names": None | list() as names, "columns": list(columns)}:
            if type(n_columns) is not int or not 0 < n_columns < 2**31:
                raise ValueError(f"The schema's n_columns must be a count, but is {n_columns!r}.")
            if names is None:
                return n_columns, None, columns
            if set(map(type, names)) != {str} or not len(set(names)) == len(names) == n_columns:
                raise ValueError("The schema must give each column its own name.")
            return n_columns, tuple(names), columns
    raise ValueError("The schema must be an object with n_columns, names and columns.")
