"""Which expressions are valid, and their form in a file. The interpreter trusts what passes."""

import math
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gbdt.schema.columns import Column
from gbdt.schema.derived.expression import PARTS, Derived
from gbdt.schema.derived.fields import LABEL, NUMBERS, SHAPE
from gbdt.schema.derived.readers import (
    LARGEST_ENTRY,
    MOST_FIELDS,
    MOST_SCORES,
    MOST_TERMS,
    MOST_TOKENS,
    MOST_UNITS,
    term_keys,
)
from gbdt.table.levels import levels_from_json, levels_to_json
from gbdt.table.zones import check_zone

MOST_OPERANDS = 1024  # The interpreter holds a block of rows for each.
AMOUNTS = ("number", "duration")


class Operation(NamedTuple):
    # Checks and converts the constants, given the count of operands and then their JSON.
    read: Callable[..., tuple[Any, ...]]
    constants: tuple[str, ...]
    n_operands: Collection[int] = (1,)
    # The operations that may be its operands. None leads back to itself, which bounds the depth.
    takes: tuple[str, ...] = ()
    # The kinds of input column beneath it. Empty for one that only serves as an operand.
    source_kinds: tuple[str, ...] = ()


def to_json(each: Derived) -> dict[str, Any]:
    operands = [to_json(x) if isinstance(x, Derived) else x for x in each.operands]
    return {"op": each.kind, "of": operands} | {k: _write(v) for k, v in each.constants.items()}


def from_json(data: Any, n_columns: int, columns: dict[int, Column]) -> Derived:
    """Invert `to_json`, raising ValueError for anything that it could not have written.

    Input columns that ``columns`` lacks are plain numbers.
    """
    each = _read(data, [op for op, found in OPERATIONS.items() if found.source_kinds])
    kinds, sources = OPERATIONS[each.kind].source_kinds, each.sources
    inputs = {j: columns.get(j, Column("number")) for j in sources}
    do_suit = all(0 <= j < n_columns and inputs[j].kind in kinds for j in sources)
    _require(do_suit and len(inputs) == len(sources), "distinct sources that suit it")
    for k, cells in enumerate(each.constants["levels"].T if each.kind == "cross" else ()):
        levels, edges = inputs[sources[k]].levels, each.along(k).get("edges")
        if levels is not None or edges:
            n_values = len(edges or ()) + 1 if levels is None else 0 if edges else len(levels)
            is_given = (cells >= 0) & (cells < n_values)
            _require(is_given.all(), f"cells that column {sources[k]} can give")
    return each


def _read(data: Any, allowed: Collection[str]) -> Derived:
    op = data.get("op") if type(data) is dict else None
    _require(type(op) is str and op in allowed, f"an op out of {list(allowed)} in that place")
    read, names, n_operands, takes, _ = OPERATIONS[data["op"]]
    _require(data.keys() == {"op", "of", *names}, f"just {['op', 'of', *names]} in a {op}")
    _require(
        type(data["of"]) is list and len(data["of"]) in n_operands, f"operands that suit {op!r}"
    )
    operands = tuple(x if type(x) is int else _read(x, takes) for x in data["of"])
    constants = read(len(operands), *(data[name] for name in names))
    return Derived(data["op"], operands, dict(zip(names, constants, strict=True)))


def _write(constant: Any) -> Any:
    if not isinstance(constant, np.ndarray):
        return list(constant) if isinstance(constant, tuple) else constant
    if constant.dtype == object:
        return levels_to_json(constant)
    return [list(map(int, column)) for column in constant.T.tolist()]


def _require(holds: object, need: str) -> None:
    if not holds:
        raise ValueError(f"A derived column in the schema needs {need}.")


def _numbers(values: Any, length: int | None = None) -> tuple[float, ...]:
    is_list = type(values) is list and length in (None, len(values))
    are_finite = is_list and all(type(x) in (int, float) and abs(x) <= 1e308 for x in values)
    _require(are_finite, "finite numbers, in lists of the right length")
    return tuple(map(float, values))


def _plain(n: int, *numbers: Any) -> tuple[Any, ...]:
    return _numbers(list(numbers))


def _clip(n: int, low: Any, high: Any) -> tuple[Any, ...]:
    low, high = _numbers([low, high])
    _require(low <= high, "a low that is not above its high")
    return low, high


def _ratio(n: int, for_zero: Any) -> tuple[Any, ...]:
    return (None,) if for_zero is None else _numbers([for_zero])


def _bucket(n: int, edges: Any) -> tuple[Any, ...]:
    edges = _numbers(edges)
    _require(edges and all(a < b for a, b in pairwise(edges)), "ascending edges")
    return (edges,)


def _sum(n: int, weights: Any, spreads: Any) -> tuple[Any, ...]:
    weights, spreads = _numbers(weights, n), _numbers(spreads, n)
    sizes = [abs(weight) * spread for weight, spread in zip(weights, spreads, strict=True)]
    _require(min(sizes) >= 0 and 0 < max(sizes) < math.inf, "valid weights and spreads")
    return weights, spreads


def _cross(n: int, axes: Any) -> tuple[Any, ...]:
    _require(type(axes) is list and len(axes) == n, "a list of cells for each operand")
    cells = np.array([_numbers(axis, len(_numbers(axes[0]))) for axis in axes]).T
    do_ascend = all(a < b for a, b in pairwise(cells.tolist()))
    _require(do_ascend and (cells == cells.round()).all(), "whole, ascending cells")
    return (cells,)


def _calendar(n: int, parts: Any, zone: Any) -> tuple[Any, ...]:
    is_list = type(parts) is list and parts
    _require(is_list and parts == [x for x in PARTS if x in parts], f"parts out of {PARTS}")
    return tuple(parts), check_zone(zone)


def _codes(n: int, levels: Any, has_numbers: Any) -> tuple[Any, ...]:
    _require(type(levels) is list and type(has_numbers) is bool, "levels and has_numbers")
    return levels_from_json(levels), has_numbers


def _fields(point: Any, has_amounts: Any, place: Any, others: tuple[Any, ...]) -> tuple[Any, ...]:
    is_point = type(point) is str and point in NUMBERS
    _require(
        is_point and type(has_amounts) is bool, f"a point out of {[*NUMBERS]}, and has_amounts"
    )
    is_place = type(place) is int and 0 <= place <= MOST_FIELDS
    _require(is_place or place in others, f"a place from 0 to {MOST_FIELDS}, or out of {others}")
    return point, has_amounts, place


def _piece(n: int, point: Any, has_amounts: Any, part: Any, levels: Any) -> tuple[Any, ...]:
    _require(type(levels) is list and set(map(type, levels)) <= {str}, "strings as its levels")
    return *_fields(point, has_amounts, part, (SHAPE, LABEL)), levels_from_json(levels)


def _number(n: int, point: Any, has_amounts: Any, place: Any, units: Any) -> tuple[Any, ...]:
    if units is not None or place is None:
        is_valid = type(units) is dict and 0 < len(units) <= MOST_UNITS
        _require(is_valid and set(map(type, units)) == {str}, f"1 to {MOST_UNITS} units")
        units = dict(zip(units, _numbers([*units.values()]), strict=True))
    return *_fields(point, has_amounts, place, (None,)), units


def _tokens(n: int, separators: Any, tokens: Any) -> tuple[Any, ...]:
    _require(type(separators) is str and 0 < len(separators) <= 32, "1 to 32 separators")
    are_texts = type(tokens) is list and set(map(type, tokens)) <= {str}
    is_valid = are_texts and len(set(tokens)) == len(tokens) <= MOST_TOKENS
    _require(is_valid, f"at most {MOST_TOKENS} distinct strings as its tokens")
    return separators, tuple(tokens)


def _text(n: int, terms: Any, table: Any) -> tuple[Any, ...]:
    _require(type(terms) is type(table) is list and table, "a text's terms and their weights")
    is_small = len(terms) <= MOST_TERMS and len(table) <= 1 + MOST_SCORES
    _require(is_small, f"at most {MOST_TERMS:,} terms and {MOST_SCORES} scores for a text")
    _require(set(map(type, terms)) <= {str}, "strings as a text's terms")
    keys = term_keys(terms)
    if not keys.all():
        raise ValueError(f"{terms[keys.argmin()][:50]!r} is not a term of text scores.")
    _require(len(np.unique(keys)) == len(keys), "each of a text's terms only once")
    for row in table:
        is_whole = type(row) is list and len(row) == len(terms) and set(map(type, row)) <= {int}
        is_valid = is_whole and max(map(abs, row), default=0) <= LARGEST_ENTRY
        _require(is_valid, f"a whole number within ±{LARGEST_ENTRY} for each of a text's terms")
    return tuple(terms), np.array(table, np.int16).T.copy()


_TERMS = ("clip", "centre")
_TEXTS, _FIELDS = ("text", "id", "category", "number"), ("point", "has_amounts")
OPERATIONS = {
    "clip": Operation(_clip, ("low", "high")),
    "centre": Operation(_plain, ("centre",), takes=("clip",)),
    "bucket": Operation(_bucket, ("edges",), takes=("clip",)),
    "sum": Operation(_sum, ("weights", "spreads"), range(1, MOST_OPERANDS + 1), _TERMS, AMOUNTS),
    "product": Operation(_plain, (), (2,), _TERMS, AMOUNTS),
    "ratio": Operation(_ratio, ("for_zero",), (2,), _TERMS, AMOUNTS),
    "cross": Operation(_cross, ("levels",), (1, 2), ("clip", "bucket"), (*AMOUNTS, "category")),
    "calendar": Operation(_calendar, ("parts", "zone"), source_kinds=("datetime",)),
    "codes": Operation(_codes, ("levels", "has_numbers"), source_kinds=("number", "category")),
    "text": Operation(_text, ("terms", "table"), source_kinds=("text",)),
    "words": Operation(_text, ("terms", "table"), source_kinds=_TEXTS),
    "number": Operation(_number, (*_FIELDS, "place", "units"), source_kinds=_TEXTS),
    "piece": Operation(_piece, (*_FIELDS, "part", "levels"), source_kinds=_TEXTS),
    "tokens": Operation(_tokens, ("separators", "tokens"), source_kinds=_TEXTS),
}
