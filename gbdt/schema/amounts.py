"""Numbers written as text. A parser gives NaN for what it cannot read."""

import math
import re
from functools import lru_cache

from gbdt.schema.shapes import NumberPlan, Parser, Plan

# Each format is named by an example. The first refuses what could mean two things: `1,234`, and
# `5%`, which may stand for 5 or for 0.05.
PLAIN, DECIMAL_POINT, DECIMAL_COMMA = FORMATS = ("1234.5", "1,234.5", "1.234,5")

_GAPS = " \u00a0\u202f\u2009'\u2019"  # Spaces and apostrophes, which only ever group digits.
_CURRENCY = (
    r"(?:[$¢£¥\u20a0-\u20bf฿元円]|(?:US|AU|CA|NZ|HK|[ACRS])\$|kr\.?|zł|Kč|Rs\.?"
    r"|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR)"
)
_HALF_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0xFFE5: ord("¥")}
WORDS = {"true": 1.0, "false": 0.0}
WORDS |= {sign + x: float(sign + x) for sign in ("", "+", "-") for x in ("inf", "infinity")}
_SIGNS = {"#": "", "+#": "", "-#": "-", "\u2212#": "-", "#-": "-", "(#)": "-"}
_GRAMMARS = {  # The decimal point, what separates groups, and what may follow the number.
    PLAIN: (".", _GAPS, _CURRENCY),
    DECIMAL_POINT: (".", f",{_GAPS}", f"%|{_CURRENCY}"),
    DECIMAL_COMMA: (",", f".{_GAPS}", f"%|{_CURRENCY}"),
}


@lru_cache(maxsize=64)
def parser(form: str, units: tuple[str, ...] = ()) -> Parser:
    """Given any ``units``, it reads no text that has another currency or a stray percent sign."""
    point, separators, suffix = _GRAMMARS[form]
    # Groups have three digits, or two as in India, and the same separator throughout.
    grouped = rf"0{{1,3}}(?P<gap>[{separators}])(?:0{{2,3}}(?P=gap))*000"
    digits = rf"(?:0++|{grouped})(?:[{point}]0*+)?|[{point}]0++"
    match = re.compile(
        rf"(?P<before>[-+\u2212(])?(?:(?P<prefix>{_CURRENCY})\s?(?P<inner>[-\u2212(])?)?"
        rf"(?P<digits>(?:{digits})(?:[eE][-+]?0{{1,3}})?)"
        rf"(?:\s?(?P<suffix>{suffix}))?(?P<after>[-)])?"
    ).fullmatch

    def plan_of(shape: str) -> Plan | None:
        shape = shape.strip()
        found = match(shape if shape.isascii() else shape.translate(_HALF_WIDTH))
        if found is None:
            return Plan(WORDS.get(shape.lower(), math.nan))
        before, prefix, inner, number, gap, suffix, after = found.groups("")
        sign = _SIGNS.get(f"{before}{inner}#{after}")
        stated = {unit.rstrip(".") for unit in (prefix, suffix) if unit}
        if sign is None or (units and not stated.issubset(units)):
            return None
        if gap:  # A grouped number does not start with 0.
            number = "1" + number[1:].replace(gap, "")
        return NumberPlan(sign + number.replace(point, "."), stated)

    return Parser(plan_of, most_letters=len("infinity"))
