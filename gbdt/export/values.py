"""The operations that both ONNX and SQL are written from. A `Value` is a column of results.

Numbers are float64. A missing one gives a missing result in arithmetic, and fails every comparison.

    column(name)                 an input, which only the next three lines read
    number, flag, text           as a number; the same if it may be a boolean; as text
    is_text, native, ...         what only SQL needs: see `gbdt.export.dialects`
    is_other(x, kinds)           in SQL, whether a column has a value of another kind
    + - * / floor exp min max    the last two take no missing value
    < <= = and or where count    count gives 1 for a comparison that holds, and 0 for one that fails
    missing given nothing        nothing is always missing
    fill(x, y)                   x, or y where x is missing
    defined(x)                   makes infinity less infinity missing, as IEEE 754 has it
    look_up(x, table)            what a dict has for a number or a text, or missing
    look_up_loosely, variant     see `gbdt.export.levels`
    take(x, items)               items[x], for a position or a missing value
    decimal(x)                   the number that a text spells plainly, or missing
    has_any(x, characters)
    only(x, needed)              x, where only some rows need the loose look-up or has_any
"""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Operand: TypeAlias = "Value | float | str"
MISSING = math.nan
DECIMAL = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9][0-9]?)? *$"


def _operator(op: str, *, is_reversed: bool = False) -> Callable[["Value", Operand], "Value"]:
    return lambda x, y: apply(op, y, x) if is_reversed else apply(op, x, y)


@dataclass(eq=False, repr=False)
class Value:
    op: str
    operands: tuple["Value", ...] = ()
    constant: Any = None
    label: str = ""  # What a reader of the export would call it.

    __add__, __sub__, __mul__, __truediv__ = map(_operator, "+-*/")
    __lt__, __le__, equals, __and__, __or__ = map(_operator, ("<", "<=", "=", "and", "or"))
    __gt__, __ge__ = _operator("<", is_reversed=True), _operator("<=", is_reversed=True)

    def __floordiv__(self, divisor: float) -> "Value":
        return apply("floor", self / divisor)

    def __mod__(self, divisor: float) -> "Value":
        return self - self // divisor * divisor

    @property
    def is_missing(self) -> "Value":
        return apply("missing", self)

    @property
    def is_given(self) -> "Value":
        return apply("given", self)

    def fill(self, other: Operand) -> "Value":
        return apply("fill", self, other)

    def look_up(self, table: dict[Any, float]) -> "Value":
        return apply("look_up", self, constant=table) if table else apply("nothing", self)

    def take(self, items: Iterable[Any]) -> "Value":
        return apply("take", self, constant=list(items))

    def bucket(self, edges: Sequence[float]) -> "Value":
        """How many of the ascending edges are below: a binary search, with a table a step."""
        size = 2 ** len(edges).bit_length()
        padded, step = [*edges, *[math.inf] * (size - len(edges))], size // 2
        below = apply("count", self > padded[step - 1])
        while step := step // 2:
            edge = below.take(padded[step - 1 :: 2 * step])
            below = below + below + apply("count", self > edge)
        return where(self.is_missing, MISSING, below)

    def clip(self, low: float, high: float) -> "Value":
        return where(self < low, low, where(self > high, high, self))

    def called(self, label: str) -> "Value":
        self.label = self.label or label
        return self


def apply(op: str, *operands: Operand, constant: Any = None) -> Value:
    values = (x if isinstance(x, Value) else Value("constant", (), x) for x in operands)
    return Value(op, tuple(values), constant)


def where(condition: Value, then: Operand, otherwise: Operand) -> Value:
    return apply("where", condition, then, otherwise)


def combine(op: str, values: Sequence[Value]) -> Value:
    """Apply an associative operation in halves, so that the result stays shallow."""
    half = len(values) // 2
    return apply(op, combine(op, values[:half]), combine(op, values[half:])) if half else values[0]


def in_order(results: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """The results and all that they need, each once and after its operands. Skips the known."""
    done: dict[Value, None] = {}
    waiting = [x for x in results if x not in known][::-1]
    while waiting:
        if needed := [x for x in waiting[-1].operands if x not in done and x not in known]:
            waiting += needed[::-1]
        else:
            done[waiting.pop()] = None
    return list(done)


def character_class(characters: Iterable[str]) -> str:
    """The inside of a class for GLOB or a regular expression. It escapes nothing."""
    runs: list[list[str]] = []
    for character in sorted(characters):
        if runs and ord(runs[-1][-1]) + 1 == ord(character):
            runs[-1][1:] = character
        else:
            runs.append([character])
    return "".join(map("-".join, runs))
