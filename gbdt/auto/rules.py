"""What a parameter may be, in words and as a test."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from gbdt.losses import metrics


class Rule(NamedTuple):
    wording: str
    allows: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.wording} or {other.wording}", lambda v: self.allows(v) or other.allows(v)
        )


def one_of(*names: str) -> Rule:
    return Rule(", ".join(map(repr, names)), lambda v: isinstance(v, str) and v in names)


def number(wording: str, allows: Callable[[Any], bool], kind: type = Real) -> Rule:
    return Rule(wording, lambda v: isinstance(v, kind) and not isinstance(v, bool) and allows(v))


def whole(least: int, most: float = math.inf) -> Rule:
    wording = f"a whole number from {least}" + (f" to {most}" if most < math.inf else " up")
    return number(wording, lambda v: least <= v <= most, Integral)


def instance(wording: str, *kinds: Any) -> Rule:
    return Rule(wording, lambda v: isinstance(v, kinds))


def is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def or_list(rule: Rule) -> Rule:
    return rule | Rule(
        "a list of those", lambda v: is_list(v) and len(v) > 0 and all(map(rule.allows, v))
    )


AUTO = one_of("auto")
NONE = instance("None", type(None))
FLAG = Rule("True, False", lambda v: isinstance(v, int | np.integer | np.bool_) and int(v) >= 0)
LIST = Rule("a list", is_list)
NOT_NEGATIVE = number("a finite number from 0 up", lambda v: 0 <= v < math.inf)
SHARE = number("a share above 0 and up to 1", lambda v: 0 < v <= 1)
PROPER_SHARE = number("a number strictly between 0 and 1", lambda v: 0 < v < 1)
NDCG = Rule("'ndcg@10'", lambda v: bool(re.fullmatch(metrics.NDCG, str(v))))
