"""Match text with levels as a loose column does, in engines that cannot normalise Unicode.

An engine trims `SPACES`, lowers the ASCII letters, and replaces a few *variants* by their folded
forms. If that finds no level, and the text has a character by which full folding still might,
the row is in doubt.
"""

import re
from collections.abc import Iterable
from functools import cache
from unicodedata import combining, normalize

from gbdt.export.values import MISSING, Value, apply, where
from gbdt.table.levels import GAPS, Level, fold

SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
_SPACES = apply("same", SPACES).called("spaces")
ALPHABETS = range(0x80, 0x30000)  # No later character has a case or another form.
_TRUTHS = {"true": ("true", "t", "yes", "y", 1), "false": ("false", "f", "no", "n", 0)}


def match_loosely(text: Value, levels: dict[str, int], has_gaps: bool) -> tuple[Value, set[str]]:
    """The code of the one level with the text's folded form, and the characters to doubt."""
    codes: dict[str, float] = {}
    for level, code in levels.items():
        codes[fold(level)] = MISSING if fold(level) in codes else code
    variants, doubtful = _variants(levels)
    found = look_up_loosely(text, {key: k for key, k in codes.items() if k == k}, variants)
    if has_gaps and (gaps := {gap for gap in GAPS if fold(gap) in codes}):
        found = where(is_among(text, gaps), MISSING, found)
    return found, doubtful


def look_up_loosely(text: Value, table: dict[str, float], variants: dict[str, str] | None) -> Value:
    """With None for ``variants``, the text is only trimmed, and keeps its case."""
    for pair in (variants or {}).items():
        text = apply("variant", text, *pair)
    text = trim(text) if variants is None else apply("lower", trim(text))
    return apply("look_up_loosely", text, constant=(table, variants)) if table else text.look_up({})


def trim(text: Value) -> Value:
    """ONNX cannot change text. It leaves trimming, variants and case to the look-up's pattern."""
    return apply("trim", text, _SPACES)


def is_among(text: Value, words: Iterable[str]) -> Value:
    """Whether the text is one of them, but for white space around it."""
    return look_up_loosely(text, dict.fromkeys(sorted(words), 1), None).is_given


def truth_levels(levels: Iterable[Level]) -> dict[str, Level]:
    """For "true" and "false", the one level, if any, of which a loader would make that boolean."""
    forms = {level: fold(str(level)) for level in levels}
    found = {
        truth: [level for level, form in forms.items() if form in spellings or level in spellings]
        for truth, spellings in _TRUTHS.items()
    }
    if not all(found.values()) and len(forms) > 1:  # A lone letter, as F is beside M, says nothing.
        found = {truth: [x for x in own if not _is_letter(x)] for truth, own in found.items()}
    return {truth: own[0] for truth, own in found.items() if len(own) == 1}


def _is_letter(level: Level) -> bool:
    return isinstance(level, str) and len(level.strip()) == 1


def _variants(levels: Iterable[str]) -> tuple[dict[str, str], set[str]]:
    """The characters that engines replace, and the others that could be part of a level."""
    spelled, folded = set("".join(levels)), "\n".join(map(fold, levels))
    alphabet, parts = set(folded), set(normalize("NFD", folded))
    relevant = {c: to for c, to in _changed().items() if parts.issuperset(normalize("NFD", to))}
    apart = normalize("NFD", folded)
    likely = spelled | {"\xa0"}
    if max(alphabet, default="") > "\u3000":  # East Asian text often has full-width Latin letters.
        likely.update(map(chr, range(0xFF01, 0xFF5F)))
    variants = {
        c: to for c, to in relevant.items() if to in alphabet and (c in likely or c == to.upper())
    }
    # These two fold to two characters. In "sss", it would be unclear which two.
    variants |= {c: fold(c) for c in "ßİ" if fold(c) in folded and "sss" not in folded}
    harmless = {
        c for c, to in relevant.items() if to.isascii() and to not in apart and to == to.strip()
    }
    # Marks may join the letter before them, or change places with each other.
    marks = {mark for c in alphabet for mark in normalize("NFD", c)[1:]}
    pairs = re.findall("(?=([^\0-\x7f]{2}))", apart)
    marks.update(*(pair for pair in pairs if all(map(combining, pair))))
    return variants, (relevant.keys() | marks) - harmless - variants.keys()


@cache
def _changed() -> dict[str, str]:
    """What folding makes of each character that it changes, untrimmed."""
    folded = {c: fold(f"|{c}|")[1:-1] for c in map(chr, ALPHABETS)}
    return {c: to for c, to in folded.items() if c != to}
