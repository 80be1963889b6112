"""The readings that apply to some values of a column. Only the target can tell which help."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import median

from gbdt.schema.derived.expression import Derived
from gbdt.schema.derived.fields import LABEL, SHAPE, Fields, split_tokens
from gbdt.schema.derived.readers import MOST_FIELDS, MOST_TOKENS, MOST_UNITS
from gbdt.table.levels import object_array

RARE = 0.01  # A share of the values. So few do not speak for their column.
SEPARATORS = ";|,/+&\n\t\u3001"

# Units that convert to each other. A column takes the first line that has all of its own.
_SCALES: list[dict[str, float]] = [
    {name: scale for names, scale in family.items() for name in names.split("|")}
    for family in (
        {"": 1.0, "k|thousand": 1e3, "m|mn|mm|million": 1e6, "b|bn|billion": 1e9, "t": 1e12}
        | {"lakh": 1e5, "cr|crore": 1e7, "万": 1e4, "亿|億": 1e8},
        {"ms": 1e-3, "s|sec|second": 1.0, "m|min|minute": 60, "h|hr|hour": 3600, "d|day": 86400}
        | {"w|wk|week": 604800, "mo|month": 2629800, "y|yr|year": 31557600},
        {"mm": 1e-3, "cm": 0.01, "m": 1.0, "km": 1e3, "mi|mile": 1609.344}
        | {'in|inch|inches|"': 0.0254, "ft|feet|'": 0.3048},
        {"mg": 1e-3, "g": 1.0, "kg": 1e3, "t": 1e6, "oz": 28.3495, "lb": 453.592, "st": 6350.29},
        {"ml": 1e-3, "cl": 0.01, "l": 1.0},
        {"b": 1.0, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12},
    )
]
# In Thai, Lao, Burmese, Khmer, kana and Chinese, each character counts as a word.
_WORD = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]|[^\W_]+")
_CHAIN = re.compile(r"\d\.\d+\.\d")
_RUN = re.compile(r"\d+(?:[.,]\d+)+")
_WITH_POINT = re.compile(r"\d+\.\d+|\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_WITH_COMMA = re.compile(r"\d+,\d+|\d{1,3}(?:\.\d{3})+(?:,\d+)?")


def offer_fields(source: int, texts: list[str], amounts: list[float] | None) -> list[Derived]:
    """Numbers, and then pieces without their levels. A column of numbers has ``amounts``."""
    point = _find_point(texts)
    given = zip(texts, amounts or [float("nan")] * len(texts), strict=True)
    fields = {text: Fields(text, point, amount) for text, amount in given}
    values = [*map(fields.__getitem__, texts)]
    counts = sorted(each.n_numbers for each in values)
    # Prose has numbers too, but in few of its distinct values, or a great many.
    if amounts is None and not 0 < median(x.n_numbers for x in fields.values()) <= MOST_FIELDS:
        return []
    n_places = min(counts[-1 - int(RARE * len(counts))], MOST_FIELDS)
    common = {"point": point, "has_amounts": amounts is not None}
    numbers = [
        Derived("number", (source,), common | {"place": place, "units": units})
        for place, units in _numbers(values, n_places)
    ]
    # Of parts that divide the values alike, the first is enough.
    parts: list[str | int] = [SHAPE, *range(n_places + 1)]
    alike = {_division([each.piece(part) for each in values]): part for part in reversed(parts)}
    unlike = [part for division, part in alike.items() if any(division)]
    return numbers + [
        piece(source, part, point, amounts is not None) for part in parts if part in unlike
    ]


def piece(
    source: int, part: str | int = LABEL, point: str = "", has_amounts: bool = False
) -> Derived:
    constants = {"point": point, "has_amounts": has_amounts, "part": part}
    return Derived("piece", (source,), constants | {"levels": object_array([])})


def offer_tokens(source: int, texts: list[str]) -> list[Derived]:
    """A list draws on fewer tokens than it has distinct values."""
    distinct = set(texts)
    counts = Counter(token for text in distinct for token in split_tokens(text, SEPARATORS))
    tokens = tuple(x for x in _commonest(counts, MOST_TOKENS) if counts[x] < len(distinct))
    n_found = sum(map(counts.__getitem__, tokens))
    if n_found > counts.total() / 2 and len(tokens) < len(distinct) < counts.total():
        return [Derived("tokens", (source,), {"separators": SEPARATORS, "tokens": tokens})]
    return []


def share_words(texts: list[str]) -> bool:
    """Whether a good part of the distinct values have a word in common with some of the others."""
    values = [set(_WORD.findall(text.lower())) for text in set(texts)]
    counts = Counter(word for words in values for word in words)
    shared = {word for word, count in counts.items() if 1 < count < len(values)}
    return 4 * sum(not shared.isdisjoint(words) for words in values) > len(values)


def _find_point(texts: list[str]) -> str:
    runs = [run for text in texts for run in _RUN.findall(text)]
    points, commas = (sum(bool(f.fullmatch(x)) for x in runs) for f in (_WITH_POINT, _WITH_COMMA))
    if commas > max(points, (1 - 10 * RARE) * len(runs)):
        return ","
    return "" if sum(bool(_CHAIN.search(run)) for run in runs) > RARE * len(texts) else "."


def _numbers(
    values: list[Fields], n_places: int
) -> Iterator[tuple[int | None, dict[str, float] | None]]:
    """The place and the units of each column of numbers."""
    units = [[*map(each.unit, range(each.n_numbers))] for each in values]
    everywhere = _usual(unit for own in units for unit in own)
    if scales := _scales(everywhere):
        yield None, scales
        if all(len({scales.get(unit) for unit in own}) == len(own) for own in units if own):
            return  # Each value is one quantity, and no range.
    is_mixed = False
    for k in range(n_places):
        usual = _usual(own[k] for own in units if k < len(own))
        is_mixed |= len(usual) > 1
        if len({each.number(k) for each in values if k < each.n_numbers}) > 1:
            # A bare number can only be in the column's one unit.
            yield k, dict.fromkeys([*usual, *["#"] * (len(usual) == 1)], 1.0) or None
    if is_mixed and len(everywhere) <= MOST_FIELDS:
        yield from ((None, {unit: 1.0}) for unit in everywhere)


def _usual(units: Iterable[str]) -> list[str]:
    """The units that repeat, unless new values would often have others."""
    counts = Counter(units)
    usual = _commonest(counts, MOST_UNITS)
    return usual if sum(map(counts.__getitem__, usual)) >= (1 - RARE) * counts.total() else []


def _scales(units: list[str]) -> dict[str, float] | None:
    """What converts several units to one, if they are known to measure the same thing."""
    names = [unit.partition("#")[2].strip(" .,:-+/()$€£¥") for unit in units]
    for family in _SCALES:
        scales = [
            family.get(name) or family.get(name.removesuffix("s") or "s", 0) for name in names
        ]
        if all(scales) and len(set(scales)) > 1:
            return dict(zip(units, map(float, scales), strict=True))
    return None


def _commonest(counts: Counter[str], most: int) -> list[str]:
    """No model keeps a text that only one value had."""
    return sorted((x for x in counts if counts[x] > 1), key=lambda x: (-counts[x], x))[:most]


def _division(labels: list[str | None]) -> tuple[int, ...]:
    """Each label's number, by first appearance. Those that do not repeat have one together."""
    counts, numbers = Counter(labels), dict[str | None, int]()
    return tuple(numbers.setdefault(x if counts[x] > 1 else None, len(numbers)) for x in labels)
