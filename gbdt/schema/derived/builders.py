"""The expressions that a fit makes."""

import operator
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.runtime.arrays import Doubles, Floats
from gbdt.runtime.communicator import Communicator
from gbdt.schema.derived.expression import PARTS, Derived
from gbdt.schema.derived.readers import NO_TERMS, CodeReader, PieceReader, distinct
from gbdt.schema.spelling import is_marker
from gbdt.table.levels import canonical, object_array, sort_levels
from gbdt.table.vectors import Vector
from gbdt.table.zones import Zone

Numbers = Sequence[float]


def calendar(
    source: int, seconds: Floats, zone: Zone, communicator: Communicator
) -> tuple[Derived, ...]:
    """The parts that vary, if any do."""
    whole = Derived("calendar", (source,), {"parts": PARTS, "zone": zone})
    columns = whole.evaluate([seconds])
    ends = [[np.fmax.reduce(sign * column) for column in columns] for sign in (1, -1)]
    highest, negated_lowest = communicator.reduce(np.array(ends), np.fmax)
    parts = tuple(np.compress(highest > -negated_lowest, PARTS).tolist())
    return (whole.having(parts=parts),) if parts else ()


def codes(source: int, has_numbers: bool) -> Derived:
    """A column of numbers again as categories, since they may be mere codes. It has no levels."""
    return Derived("codes", (source,), {"levels": object_array([]), "has_numbers": has_numbers})


def with_new_levels(
    each: Derived, vector: Vector, values: Floats, communicator: Communicator
) -> Derived:
    """Known levels keep their codes, so that earlier trees still hold.

    A piece of text needs two rows, since one that a single row has can tell nothing of others.
    """
    if each.kind not in ("codes", "piece"):
        return each
    reader = (CodeReader if each.kind == "codes" else PieceReader)(**each.constants)
    given, numbers, which = distinct(vector, values, as_given=each.kind != "codes")
    counts, n_rows = Counter[Any](), np.bincount(which % len(given), minlength=len(given))
    for level, count in zip(reader.levels(given, numbers), n_rows.tolist(), strict=True):
        counts[canonical(level)] += count
    counts = communicator.reduce(counts, operator.add)
    if each.kind == "piece":
        found = {x for x in counts if counts[x] > 1}
    else:  # Among numbers, a marker is no code. Among labels, only its spelling is of interest.
        skips = is_marker if each.constants["has_numbers"] else lambda text: not text.strip()
        found = {x for x in counts if not (isinstance(x, str) and skips(x))}
    unseen = sort_levels(found - {None} - reader.code_of.keys())
    return each.having(levels=object_array([*reader.code_of, *unseen]))


def text_scores(
    source: int, terms: tuple[str, ...] = (), table: NDArray[np.int16] = NO_TERMS
) -> Derived:
    """Without terms, just the length."""
    return Derived("words", (source,), {"terms": terms, "table": table})


def ratio(sources: tuple[int, ...]) -> Derived:
    return Derived("ratio", sources, {"for_zero": None})


def product(sources: tuple[int, ...], centres: Numbers) -> Derived:
    return Derived("product", _centred(sources, centres), {})


def weighted_sum(
    sources: tuple[int, ...], weights: Numbers, centres: Numbers, spreads: Numbers
) -> Derived:
    """A source's spread is its typical distance from its centre."""
    return Derived("sum", _centred(sources, centres), {"weights": weights, "spreads": spreads})


def cross(sources: tuple[int, ...], edges: Sequence[Numbers], cells: Doubles) -> Derived:
    """A category with a level for each of ``cells``, which are distinct and in lexical order.

    A source with ``edges`` counts by its bucket. The cross of a single source reads ids as levels.
    """
    operands = [
        Derived("bucket", (j,), {"edges": cuts}) if cuts else j
        for j, cuts in zip(sources, edges, strict=True)
    ]
    return Derived("cross", tuple(operands), {"levels": cells})


def within(pair: Derived, lows: Numbers, highs: Numbers) -> Derived:
    """Clip each source first, so that a value beyond its range counts as the nearest within it.

    Likewise, a divisor of 0 then counts as the least positive number.
    """
    operands = [
        within(x, [low], [high])
        if isinstance(x, Derived)
        else Derived("clip", (x,), {"low": low, "high": high})
        for x, low, high in zip(pair.operands, lows, highs, strict=True)
    ]
    pair = replace(pair, operands=tuple(operands))
    return pair.having(for_zero=sys.float_info.min) if pair.kind == "ratio" else pair


def _centred(sources: tuple[int, ...], centres: Numbers) -> tuple[Derived, ...]:
    given = zip(sources, centres, strict=True)
    return tuple(Derived("centre", (j,), {"centre": centre}) for j, centre in given)
