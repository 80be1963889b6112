"""Numbers written as text. A parser gives NaN for what it cannot read."""

import math
import re
from collections.abc import Callable

# Each format is named by an example. The first refuses what could mean two things: `1,234`, and
# `5%`, which may stand for 5 or for 0.05.
PLAIN, DECIMAL_POINT, DECIMAL_COMMA = FORMATS = ("1234.5", "1,234.5", "1.234,5")

_GAPS = " \u00a0\u202f\u2009'\u2019"  # Spaces and apostrophes, which only ever group digits.
_CURRENCY = (
    r"(?:[$¢£¥\u20a0-\u20bf฿元円]|(?:US|AU|CA|NZ|HK|[ACRS])\$|kr\.?|zł|Kč|Rs\.?"
    r"|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR)"
)
_HALF_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0xFFE5: ord("¥")}
_WORDS = {"true": 1.0, "false": 0.0}
_WORDS |= {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}


def _parser(point: str, separators: str, unit: str) -> Callable[[str], float]:
    # Groups have three digits, or two as in India, and the same separator throughout.
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{separators}])(?:\d{{2,3}}(?P=gap))*\d{{3}}"
    digits = rf"(?:\d++|{grouped})(?:[{point}]\d*+)?|[{point}]\d++"
    match = re.compile(
        rf"(?P<before>[-+\u2212(])?(?:{_CURRENCY}\s?(?P<inner>[-\u2212(])?)?"
        rf"(?P<digits>(?:{digits})(?:[eE][-+]?\d{{1,3}})?)(?:\s?{unit})?(?P<after>[-)])?"
    ).fullmatch

    def parse(text: str) -> float:
        if text.replace(point, "", 1).isdecimal():  # The usual case, several times quicker.
            return float(text.replace(point, "."))
        found = match(text.strip()) or match(text.translate(_HALF_WIDTH).strip())
        if found is None:
            return _WORDS.get(text.strip().lower(), math.nan)
        before, inner, number, gap, after = found.groups()
        value = float((number.replace(gap, "") if gap else number).replace(point, "."))
        if before is inner is after is None:
            return value
        return value * _SIGNS.get(f"{before or ''}{inner or ''}#{after or ''}", math.nan)

    return parse


_SIGNS = {"+#": 1, "-#": -1, "\u2212#": -1, "#-": -1, "(#)": -1}

PARSERS = {
    PLAIN: _parser(".", _GAPS, _CURRENCY),
    DECIMAL_POINT: _parser(".", f",{_GAPS}", f"(?:%|{_CURRENCY})"),
    DECIMAL_COMMA: _parser(",", f".{_GAPS}", f"(?:%|{_CURRENCY})"),
}
