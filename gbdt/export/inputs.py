"""How an export reads the input columns, and which rows it cannot read as the model does."""

import math
from functools import cache

import numpy as np

from gbdt.export import spelled
from gbdt.export.levels import ALPHABETS, is_among, look_up_loosely, match_loosely, truth_levels
from gbdt.export.values import MISSING, Value, apply, combine, where
from gbdt.schema.amounts import PLAIN, WORDS
from gbdt.schema.columns import Column
from gbdt.schema.schema import Schema
from gbdt.schema.spelling import MARKERS
from gbdt.table.levels import GAPS, Level, number_in

RUN_DIALECTS = ("duckdb", "postgres", "sqlite")  # These read numbers and times from text.
_HAVE_BOOLEANS = ("duckdb", "postgres")
_TO_TEXT = "Convert it to text, and fit again."


class Inputs:
    """``target`` is "onnx", whose inputs have fixed types, or a dialect of SQL.

    ``flags`` are the positions of the number columns that may be booleans.
    """

    def __init__(self, schema: Schema, target: str, flags: set[int]) -> None:
        self.schema, self.target, self.flags = schema, target, flags
        self.doubts: list[Value] = []
        self._unmatched: list[Value] = []
        self._doubtful: set[str] = set()
        self.read, self.encoded = cache(self._read), cache(self._encode)
        self.text, self._check_type = cache(self._text), cache(self._doubt_other_types)

    def doubt(self) -> Value | None:
        """Whether a row has a value that the export may not read as the model does."""
        doubts = self.doubts.copy()
        if self._doubtful:
            texts = combine("join", self._unmatched)
            doubts.append(apply("has_any", texts, constant=self._doubtful))
        return combine("or", doubts).called("unreadable") if doubts else None

    def refuse(self, position: int, what: str, remedy: str) -> ValueError:
        return ValueError(
            f"The column {self.schema.label(position)!r} {what}, which an export to {self.target} "
            f"cannot reproduce exactly. {remedy}"
        )

    def _read(self, op: str, position: int) -> Value:
        name = self.schema.label(position)
        return apply(op, Value("column", (), name)).called(name)

    def match(self, text: Value, code: Value, levels: dict[str, int], has_gaps: bool) -> Value:
        """``code`` or, where it is missing, that of the level which the text matches loosely."""
        rest = self._only(text, code.is_missing)
        loose, doubtful = match_loosely(rest, levels, has_gaps)
        code = code.fill(loose)
        if self.target == "onnx":
            self.doubts.append(code.is_missing & apply("has_any", rest, constant=doubtful))
        else:  # One test of all columns keeps a query short.
            self._unmatched.append(where(code.is_missing, text.fill(""), ""))
            self._doubtful |= doubtful
        return code

    def words(self, position: int) -> list[str]:
        """Those among a column's numbers that the model remembers."""
        derived = self.schema.derived_from(position).values()
        levels = [x for each in derived if each.kind == "codes" for x in each.constants["levels"]]
        return [level for level in levels if isinstance(level, str)]

    def _text(self, position: int) -> Value:
        """A column as text. If a loader made booleans of its levels, they are spelled as at fit."""
        column, text = self.schema.column(position), self.read("text", position)
        if column.levels is None or "text" not in column.holds or self.target == "onnx":
            return text
        self._check_type(position)
        if self.target not in _HAVE_BOOLEANS:
            return text
        is_boolean, truths = self.read("is_boolean", position), truth_levels(column.levels.tolist())
        if not truths:
            return text
        level = apply("same", "")
        for truth, spelling in truths.items():
            level = where(text.equals(truth), str(spelling), level)
        if len(truths) == 1:
            self.doubts.append(is_boolean & text.is_given & level.equals(""))
        return where(is_boolean & text.is_given, level, text).called(text.label)

    def _doubt_other_types(self, position: int) -> None:
        """A database casts much that `predict` refuses, such as an interval for a timestamp."""
        if self.target not in RUN_DIALECTS:
            return
        column = self.schema.column(position)
        kinds = set(column.accepted)
        if column.levels is not None and "text" in column.holds:
            kinds |= {"boolean"} if truth_levels(column.levels.tolist()) else set()
        elif "number" in column.holds and not truth_levels(self.words(position)):
            kinds.add("boolean")
        # SQLite has no type for times, and may hold them as seconds.
        is_seconds = "duration" in kinds or ("datetime" in kinds and not column.reading.format)
        if self.target == "sqlite" and is_seconds:
            kinds.add("number")
        self.doubts.append(self._is_other(position, kinds))

    def _is_other(self, position: int, kinds: set[str]) -> Value:
        return apply("is_other", Value("column", (), self.schema.label(position)), constant=kinds)

    def _only(self, text: Value, needed: Value) -> Value:
        """SQL skips the other rows by itself, since `coalesce` is lazy."""
        return apply("only", text, needed) if self.target == "onnx" else text

    def _encode(self, position: int) -> Value:
        column = self.schema.column(position)
        if column.kind == "category":
            value = self._level(position, column)
        elif column.kind == "id":
            text = self.read("text", position).fill("")
            is_gap = is_among(text, GAPS) if column.reading.is_retyped else text.equals("")
            value = where(is_gap, MISSING, 1)
        elif column.kind in ("text", "ignore"):
            value = self.read("text", position).look_up({})
        elif column.kind == "empty" and self.target in RUN_DIALECTS:
            value = self.read("native", position)
        elif column.kind in ("datetime", "duration"):
            value = self._time(position, column, column.kind)
        else:
            value = self._number(position, column)
        return value.called(self.schema.label(position))

    def _number(self, position: int, column: Column) -> Value:
        derived, words = self.schema.derived_from(position).values(), self.words(position)
        needs_text = words or any(each.constants.get("has_amounts") for each in derived)
        if needs_text or (column.reading.format and self.target in RUN_DIALECTS):
            return self._spelled_number(position, column, words)
        if self.target == "sqlite":  # Any of its columns may hold text, which it would take for 0.
            self.doubts.append(self._is_other(position, {"number"}))
        return self.read("flag" if position in self.flags else "number", position)

    def _spelled_number(self, position: int, column: Column, words: list[str]) -> Value:
        text, form = self.read("text", position), column.reading.format or PLAIN
        self._check_type(position)
        if self.target in RUN_DIALECTS:
            number = spelled.read_amount(text, form, column.reading.units)
            number = where(self.read("is_text", position), number, self.read("native", position))
        elif form == PLAIN:
            number = apply("decimal", text)
        else:
            raise self.refuse(position, "has amounts among words", "Export to DuckDB instead.")
        number = number.fill(look_up_loosely(self._only(text, number.is_missing), WORDS, {}))
        return self._parsed(text, number, column, words)

    def _time(self, position: int, column: Column, kind: str) -> Value:
        if self.target == "onnx":
            return self.read("number", position)
        self._check_type(position)
        is_typed = column.reading.format is None and "text" not in column.holds
        if self.target not in RUN_DIALECTS or (is_typed and self.target != "sqlite"):
            return _to_microseconds(self.read(kind, position))
        text = self.read("iso_text", position)
        if kind == "duration":
            native = _to_microseconds(self.read("native_duration", position))
            seconds = native.fill(spelled.read_duration(text, column))
        elif layouts := spelled.day_layouts(Column(kind, None, column.reading)):
            seconds = spelled.read_timestamp(text, column, layouts)
            seconds = self.read("native", position).fill(seconds) if is_typed else seconds
        else:
            what = f"has dates in the format {column.reading.format!r}"
            raise self.refuse(position, what, "Convert it to timestamps, and fit again.")
        return self._parsed(text, seconds, column, [])

    def _parsed(self, text: Value, number: Value, column: Column, words: list[str]) -> Value:
        """Doubt the text that gave no number, unless it gives the model none either."""
        rest = self._only(text.fill(""), number.is_missing)
        known = look_up_loosely(rest, dict.fromkeys(sorted(MARKERS), 1), {})
        known = known.fill(text.look_up(dict.fromkeys(words, 1))) if words else known
        doubt = number.is_missing & known.is_missing
        if column.reading.is_lenient:
            digits = {c for c in map(chr, [*range(0x80), *ALPHABETS]) if c.isdecimal()}
            doubt &= apply("has_any", rest, constant=digits)
        self.doubts.append(doubt)
        return number

    def _level(self, position: int, column: Column) -> Value:
        assert column.levels is not None
        codes = {level: code for code, level in enumerate(column.levels.tolist())}
        if column.holds <= {"text", "number"}:
            texts = {level: k for level, k in codes.items() if isinstance(level, str)}
            others = {level: k for level, k in codes.items() if level not in texts}
            if "text" in column.holds:
                return self._text_level(position, column, texts, others)
            # Long ids keep all their digits as text.
            code = self.read("text", position).look_up({str(x): k for x, k in others.items()})
            return code.fill(_number_level(self._spelled_number(position, column, []), others))
        if column.holds in ({"datetime"}, {"duration"}):
            seconds = self._time(position, column, min(column.holds))
            return seconds.look_up({float(level): code for level, code in codes.items()})
        what = f"has levels that are {' and '.join(sorted(column.holds))} values"
        raise self.refuse(position, what, _TO_TEXT)

    def _text_level(
        self, position: int, column: Column, texts: dict[str, int], numbers: dict[Level, int]
    ) -> Value:
        text, reading = self.text(position), column.reading
        if numbers and self.target not in RUN_DIALECTS:
            raise self.refuse(position, "mixes numbers and text", _TO_TEXT)
        if "" in texts and self.target == "onnx":
            raise self.refuse(position, 'has the level ""', "Rename that level, and fit again.")
        code = text.look_up(dict(texts))
        if reading.is_loose or reading.is_retyped:
            code = self.match(text, code, texts, reading.is_retyped)
            code = code.called(self.schema.label(position))
        if self.target not in ("onnx", *RUN_DIALECTS):  # There is no common way to ask for a type.
            self.doubts.append(code.is_missing & is_among(text, ["true", "false"]))
        if "number" in column.holds and self.target in RUN_DIALECTS:
            return self._retyped_level(position, code, texts, numbers)
        return code

    def _retyped_level(
        self, position: int, code: Value, texts: dict[str, int], numbers: dict[Level, int]
    ) -> Value:
        """``code``, unless a loader has made numbers of the labels."""
        has_booleans = self.target in _HAVE_BOOLEANS
        spellings: dict[Level, int] = {}  # -1 is for a number that several levels spell.
        for level, k in texts.items():
            number = number_in(level)
            if number is not None and not (has_booleans and isinstance(number, bool)):
                spellings[number] = -1 if number in spellings else k
        spellings |= numbers
        native = self.read("native", position)
        if has_booleans:  # `text` has found the text levels, and only a number can equal a boolean.
            is_found = self.read("is_boolean", position) & code.is_given
            native = apply("unless", is_found, native)
        by_number = _number_level(native, spellings)
        self.doubts.append(by_number < 0)
        is_long = (native >= 2.0**53) | (native <= -(2.0**53))
        return where(native.is_missing | is_long, code, where(by_number < 0, MISSING, by_number))


def _number_level(number: Value, levels: dict[Level, int]) -> Value:
    """As `LevelCodes` has it: a fractional number also matches its own float32 rounding."""
    codes = {
        float(x): float(k)
        for x, k in levels.items()
        if abs(float(x)) < 2**53 or math.isinf(float(x))
    }
    singles: dict[float, float] = {}
    for level, code in codes.items():
        if 1e-37 < abs(level) < 2**24 and not (single := float(np.float32(level))).is_integer():
            singles[single] = MISSING if single in singles else code
    found = number.look_up({x: k for x, k in singles.items() if k == k} | codes)
    if exact := {x: codes[x] for x in singles if x in codes}:
        near = number.clip(-(2.0**24), 2.0**24)
        scaled = near * (2.0**29 + 1)  # Veltkamp's splitting rounds to 24 bits.
        found = found.fill((scaled - (scaled - near)).look_up(exact))
    return found


def _to_microseconds(seconds: Value) -> Value:
    """Round as a column of times does, which adds the fraction to the whole seconds."""
    whole = apply("floor", seconds)
    return whole + apply("floor", (seconds - whole) * 1e6 + 0.5) / 1e6
