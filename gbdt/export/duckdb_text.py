"""The operations of `gbdt.schema.derived.readers` in DuckDB, which has lists and Unicode's NFC.

Each takes a column as text, a list for its doubts, and the operation's constants.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any
from unicodedata import normalize

from numpy.typing import NDArray

from gbdt.export.dialects import DUCKDB
from gbdt.export.levels import ALPHABETS, SPACES, is_among, trim
from gbdt.export.values import MISSING, Operand, Value, apply, character_class, where
from gbdt.schema.derived import documents, fields
from gbdt.schema.derived.readers import TextReader
from gbdt.table.levels import GAPS

_NUMBER = r"(?i)[-+]?(?:(?:\d{1,99}(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?)"
# The regular expressions here cannot look around, so `_fields` first marks what they would see.
_END, _AFTER_POINT, _MINUS, _POINT = _MARKS = "\x01\x02\x03\x04"


def _sql(template: str, *operands: Operand) -> Value:
    return apply("sql", *operands, constant=template)


def _scores(
    text: Value, doubts: list[Value], terms: tuple[str, ...], table: NDArray[Any]
) -> list[Value]:
    text = _sql(f"left({{0}}, {documents.MOST_CHARACTERS})", text)
    tokens = _sql("regexp_extract_all({0}, {1})", _folded(text, doubts, is_full=False), _token())
    count = _sql("CAST(nullif(len({0}), 0) AS DOUBLE)", tokens)
    parts = [re.findall(_token(), term) for term in terms]
    phrases = [
        "list_transform(range(1, len({0}) + 1), lambda i: "
        + " || ' ' || ".join(f"{{0}}[i + {k}]" for k in range(size))
        + ")"
        for size in sorted(set(map(len, parts)))
    ]
    if not terms:
        return [count, *(count * 0 for _ in table.T[1:])]
    codes = {" ".join(each): k for k, each in enumerate(parts, 1)}
    found = _sql(f"list_distinct({DUCKDB.hashed(' || '.join(phrases), codes)})", tokens)
    norm = _sum_at(found, table[:, 0].astype(int) ** 2)
    sums = [_sum_at(found, coefficients) for coefficients in table.T[1:]]
    score = "CAST(CAST({0} / sqrt({1}) AS FLOAT) AS DOUBLE)"
    return [count, *(where(norm > 0, _sql(score, x, norm), count * 0) for x in sums)]


def _sum_at(positions: Value, items: NDArray[Any]) -> Value:
    chosen = f"list_select({DUCKDB.numbers(items.tolist())}, {{0}})"
    return _sql(f"CAST(list_sum({chosen}) AS DOUBLE)", positions)


def _words(text: Value, doubts: list[Value], **constants: Any) -> list[Value]:
    return _scores(_spell(text), doubts, **constants)


def _number(
    text: Value, doubts: list[Value], point: str, place: int | None, units: Any, **_: bool
) -> list[Value]:
    numbers, pieces = _fields(_spell(text), doubts, point)
    if units is None:
        factors = _sql("list_transform({0}, lambda x: 1)", numbers)
    else:
        unit = "if(k = 1, {1}[1], '') || '#' || {1}[k + 1]"
        cases = " ".join(f"WHEN {{{2 * k + 2}}} THEN {{{2 * k + 3}}}" for k in range(len(units)))
        template = f"list_transform({{0}}, lambda x, k: CASE {unit} {cases} END)"
        factors = _sql(template, numbers, pieces, *(x for pair in units.items() for x in pair))
    terms = _sql("list_transform({0}, lambda x, k: x * {1}[k])", numbers, factors)
    total = _sql("list_sum({0})" if place is None else f"({{0}})[{place + 1}]", terms)
    return [apply("defined", total)]


def _piece(
    text: Value, doubts: list[Value], point: str, part: str | int, levels: NDArray[Any], **_: bool
) -> list[Value]:
    if part == fields.LABEL:
        piece = _folded(_spell(text), doubts)
    else:
        chosen = f"({{0}})[{part + 1}]" if isinstance(part, int) else "array_to_string({0}, '#')"
        piece = _sql(chosen, _fields(_spell(text), doubts, point)[1])
    return [piece.look_up({level: k for k, level in enumerate(levels)})]


def _tokens(
    text: Value, doubts: list[Value], separators: str, tokens: tuple[str, ...]
) -> list[Value]:
    text = _sql(f"left({{0}}, {fields.MOST_CHARACTERS})", _spell(text).fill(""))
    gaps = "|".join(f"\\x{{{ord(c):x}}}" for c in separators)
    parts = _sql("regexp_split_to_array({0}, {1})", _folded(text, doubts), gaps)
    template = "list_distinct(list_transform({0}, lambda x: nullif(trim(x, {1}), '')))"
    found = _sql(template, parts, " \t\r\n[]{}()'\"")
    has = [_sql("CAST(list_contains({0}, {1}) AS DOUBLE)", found, token) for token in tokens]
    return [_sql("CAST(len({0}) AS DOUBLE)", found), *has]


def _spell(text: Value) -> Value:
    """As `fields.spell`, except for the case of a boolean, which every reader folds."""
    bare = trim(text)
    number = _sql("TRY_CAST({0} AS DOUBLE)", bare)
    whole = r"regexp_replace(regexp_replace({0}, '^\+?(-?)0*(\d)', '\1\2'), '^-0$', '0')"
    template = (
        rf"CASE WHEN regexp_full_match({{0}}, '[-+]?\d{{{{1,99}}}}') THEN {whole} "
        "WHEN isfinite({1}) AND {1} = floor({1}) THEN printf('%.0f', {1} + 0e0) "
        "ELSE CAST({1} AS VARCHAR) END"
    )
    is_number = _sql("regexp_full_match({0}, {1})", bare, _NUMBER)
    spelled = where(is_number, _sql(template, bare, number), text)
    return where(is_among(bare, GAPS), MISSING, spelled)


def _fields(text: Value, doubts: list[Value], point: str) -> tuple[Value, Value]:
    """The lists of a value's numbers and of its folded pieces, as `fields.NUMBERS` splits it."""
    text = _sql(f"left({{0}}, {fields.MOST_CHARACTERS})", text)
    doubts.append(_sql("regexp_matches({0}, {1})", text, rf"[{_MARKS}]|[^\P{{Nd}}0-9]"))
    word, dot = rf"\pL\pN_{_END}", re.escape(point)
    marks = [
        (r"(\d+)", rf"\1{_END}"),
        (rf"({_END}[.,])(\d)", rf"\1{_AFTER_POINT}\2"),
        (rf"(^|[^{word})%])[-\x{{2212}}]({dot and dot + '?'}\d)", rf"\1{_MINUS}\2"),
        *[(rf"(^|[^{word}.,]){dot}(\d)", rf"\1{_POINT}\2")] * bool(point),
    ]
    marked = text
    for pattern, replacement in marks:
        marked = _sql("regexp_replace({0}, {1}, {2}, 'g')", marked, pattern, replacement)
    digits, gaps = rf"{_AFTER_POINT}?\d+{_END}", ".,".replace(point, "") + " \xa0\u202f"
    if point:
        grouped = rf"[1-9]\d{{0,2}}{_END}(?:[{gaps}]{_AFTER_POINT}?\d{{3}}{_END})+"
        digits = rf"(?:{grouped}|{digits})(?:{dot}{digits})?|{_POINT}{digits}"
    pattern = f"{_MINUS}?(?:{digits})"
    signs = _MINUS + _POINT + point
    plain = ("-.."[: len(signs)], signs + gaps + _END + _AFTER_POINT)
    to_number = "CAST(translate(x, {3}, {2}) AS DOUBLE)"
    template = f"list_transform(regexp_extract_all({{0}}, {{1}}), lambda x: {to_number})"
    pieces = _sql("regexp_split_to_array({0}, {1})", marked, pattern)
    each = "list_transform({{0}}, lambda piece: {})"
    return _sql(template, marked, pattern, *plain), _folded(pieces, doubts, "piece", each=each)


def _folded(
    text: Value, doubts: list[Value], x: str = "{0}", is_full: bool = True, each: str = "{}"
) -> Value:
    """NFKC and case folding of ``x``, and the rest of `fold` if ``is_full``."""

    def mapped(x: str, keys: str, values: str) -> str:
        new = f"if(c < chr(128), lower(c), coalesce({values}[instr({keys}, c)], c))"
        new = new if keys == "{3}" else new.replace("lower(c)", "c")
        return f"array_to_string(list_transform(string_split({x}, ''), lambda c: {new}), '')"

    wide = mapped(f"nfc_normalize({mapped(x, '{1}', '{2}')})", "{3}", "{4}")
    wide = f"nfc_normalize({mapped(wide, '{1}', '{2}')})" if is_full else wide
    template = f"if(strlen({x}) = length({x}), lower({x}), {wide})"
    # The model normalises a very long run of signs in pieces, which can part a mark from its base.
    run = r"[^\pL\pN_]{255}\pM"
    doubts.append(_sql("regexp_matches(CAST({0} AS VARCHAR), {1})", text, run))
    template = each.format(f"trim({template}, {{5}})" if is_full else template)
    return _sql(template, text, *_tables(), SPACES)


@cache
def _tables() -> list[Value]:
    """The characters that NFKD changes beyond NFD, and their forms; then so for case folding."""
    characters = list(map(chr, ALPHABETS))
    forms = {c: to for c in characters if (to := normalize("NFKD", c)) != normalize("NFD", c)}
    cases = {c: c.casefold() for c in characters if c.casefold() != c}
    gap, parts = "\u4dc0", []  # No form has this sign.
    for table in forms, cases:
        parts.append(_sql("{0}", "".join(table)))
        parts.append(_sql("string_split({0}, {1})", gap.join(table.values()), gap))
    return parts


@cache
def _token() -> str:
    """The pattern of a token. Twice a letter is one token, and twice a space is none."""
    characters = [chr(c) for c in range(0x21, 0x40000) if not 0xD800 <= c < 0xE000]
    counts = TextReader().score((2 * c).encode() for c in characters)[0].tolist()
    pairs = [(c, count) for c, count in zip(characters, counts, strict=True) if c > "~"]
    spaces, signs = [c for c, n in pairs if n != n], [c for c, n in pairs if n == 2]
    blank = rf"\x00-\x20{character_class(spaces)}"
    return rf"[^{blank}!-/:-@\[-`{{-~{character_class(signs)}]+|[^{blank}]"


READERS: dict[str, Callable[..., list[Value]]] = {
    "text": _scores,
    "words": _words,
    "number": _number,
    "piece": _piece,
    "tokens": _tokens,
}
