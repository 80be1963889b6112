"""What a model remembers about its input columns."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.data.levels import (
    LevelCodes,
    canonical,
    kind_of,
    kinds_of,
    level_from_json,
    level_to_json,
    object_array,
    sort_key,
    sort_levels,
)
from gbdt.data.names import check_distinct, suggest
from gbdt.data.sources import Source, open_table
from gbdt.data.sparse import sparse_table
from gbdt.data.table import DenseTable, Floats, Table
from gbdt.data.vectors import (
    FLOAT32_EXACT,
    FLOAT64_EXACT,
    Coded,
    Plain,
    Vector,
    are_within,
    to_floats,
)

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_COLUMN_ERRORS = (TypeError, ValueError, OverflowError)
_FEWEST_TIME_STEPS = 2**16  # Of float64: about 16 ms for present-day timestamps.


@dataclass(frozen=True, eq=False)
class Schema:
    """Column names, kinds and levels: learned at fit, applied to every later table.

    A column is a ``"category"`` if ``levels`` has its position; a ``"datetime"``, a ``"duration"``
    or ``"empty"`` (all missing at fit) if ``other_kinds`` says so; and otherwise a ``"number"``.
    ``takes_sparse`` is false for trees that were grown to read an absent entry as missing, not 0.
    """

    n_columns: int
    names: tuple[str, ...] | None
    levels: dict[int, NDArray[Any]]
    other_kinds: dict[int, str] = field(default_factory=dict)
    takes_sparse: bool = True
    has_text_names: bool = True

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        kinds = self.other_kinds | dict.fromkeys(self.levels, "category")
        return tuple(map(kinds.get, range(self.n_columns), repeat("number")))

    @classmethod
    def learn(
        cls, X: Any, categorical_features: Iterable[str | int] | None = None
    ) -> tuple["Schema", Table]:
        """Return the schema of a training table, and that table encoded."""
        source = open_table(X)
        _check_not_empty(source)
        check_distinct(source.names or ())
        header = cls(source.n_columns, source.names, {})
        wanted = () if categorical_features is None else categorical_features
        declared = set(header.positions(wanted, "categorical_features"))

        levels, other_kinds, encoded = {}, {}, {}
        for position in _columns_to_learn(source, declared):
            try:
                kind, found, encoded[position] = _learn(source.read(position), position in declared)
            except _COLUMN_ERRORS as error:
                raise header._blame(position, error) from None
            if found is not None:
                levels[position] = found
            elif kind != "number":
                other_kinds[position] = kind
        schema = cls(
            source.n_columns, source.names, levels, other_kinds, True, source.has_text_names
        )
        return schema, _assemble(source, {j: encoded[j] for j in schema._recoded(source, encoded)})

    def merge(self, other: "Schema") -> "Schema":
        """Return the schema that the rows behind both would have given together."""
        if (self.n_columns, self.names) != (other.n_columns, other.names):
            raise ValueError("Every partition of X must have the same columns in the same order.")
        levels, other_kinds = {}, {}
        for position, pair in enumerate(zip(self.kinds, other.kinds, strict=True)):
            kind, *rest = sorted(set(pair) - {"empty"}) or ["empty"]
            if rest:
                problem = f"It is a {kind} in one partition and a {rest[0]} in another. Convert it."
                raise self._blame(position, ValueError(problem))
            if kind == "category":
                found = [*self.levels.get(position, ()), *other.levels.get(position, ())]
                levels[position] = sort_levels(found)
            elif kind != "number":
                other_kinds[position] = kind
        return replace(self, levels=levels, other_kinds=other_kinds)

    def survey(self, X: Any, declared: Sequence[int]) -> "Schema":
        """What a table that `encode` accepts holds in the category and empty columns."""
        source = open_table(X, keep=self.names or ())
        found_at = self._match(source)
        levels, other_kinds = {}, {}
        for position, known in enumerate(self.kinds):
            if known in ("category", "empty"):
                is_category = known == "category" or position in declared
                try:
                    kind, found, _ = _learn(source.read(found_at[position]), is_category)
                except _COLUMN_ERRORS as error:
                    raise self._blame(position, error) from None
                if found is not None:
                    levels[position] = found
                elif kind != "number":
                    other_kinds[position] = kind
        return replace(self, levels=levels, other_kinds=other_kinds)

    def extended(self, survey: "Schema") -> "Schema":
        """Add a survey's new levels after the known ones, and give empty columns its kinds.

        Known levels keep their codes, and a split sends a code it does not list with missing
        values. So trees that were grown under this schema still treat the new levels as unseen.
        """
        levels = dict(self.levels)
        for position, found in survey.levels.items():
            known = self._code_of.get(position, LevelCodes())
            unseen = [level for level in found if math.isnan(known[level])]
            levels[position] = object_array([*levels.get(position, ()), *unseen])
        kinds = {j: survey.kinds[j] if k == "empty" else k for j, k in self.other_kinds.items()}
        other_kinds = {j: kind for j, kind in kinds.items() if kind not in ("number", "category")}
        return replace(self, levels=levels, other_kinds=other_kinds)

    def encode(self, X: Any) -> Table:
        """Convert a later table. Columns match by name when both sides have names."""
        if (
            type(X) is np.ndarray
            and X.dtype in _FLOATS
            and X.shape[1:] == self._plain_row_shape
            and X.flags.aligned
        ):
            return DenseTable(X.T, len(X))
        is_whole_row = type(X) is dict and len(X) >= self.n_columns
        if is_whole_row and (row := self._encode_row(X)) is not None:
            return DenseTable(np.array(row, np.float64)[:, None], 1)

        source = open_table(X, keep=self.names or ())
        if source.sparse is not None and not self.takes_sparse:
            raise ValueError(
                "A model converted from XGBoost takes no sparse input: an absent entry is missing "
                "to XGBoost, but 0 to gbdt. Pass dense rows with NaN in those places."
            )
        found_at = self._match(source)
        encoded = {}
        for position in self._recoded(source, range(self.n_columns)):
            try:
                encoded[position] = self._encode_column(position, source.read(found_at[position]))
            except _COLUMN_ERRORS as error:
                raise self._blame(position, error) from None
        return _assemble(source, encoded)

    def positions(self, columns: Iterable[str | int], parameter: str) -> list[int]:
        """Resolve the column names or positions that the user gave for ``parameter``."""
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            raise TypeError(f"{parameter} must be a list of columns, such as [{columns!r}].")
        return [self._position(column, parameter) for column in columns]

    def label(self, position: int) -> str:
        return f"x{position}" if self.names is None else self.names[position]

    def to_json(self) -> dict[str, Any]:
        """Describe the schema in strict JSON. Number columns need no entry."""
        columns: list[dict[str, Any]] = []
        for position in sorted(self.levels.keys() | self.other_kinds.keys()):
            kind = "category" if position in self.levels else self.other_kinds[position]
            columns.append({"position": int(position), "kind": kind})
            if position in self.levels:
                columns[-1]["levels"] = list(map(level_to_json, self.levels[position].tolist()))
        names = None if self.names is None else list(self.names)
        data = {"n_columns": self.n_columns, "names": names, "columns": columns}
        return data if self.takes_sparse else data | {"takes_sparse": False}

    @classmethod
    def from_json(cls, data: Any) -> "Schema":
        """Invert `to_json`, raising ValueError for anything that it could not have written."""
        n_columns, names, columns = _read_header(data)
        levels: dict[int, NDArray[Any]] = {}
        other_kinds: dict[int, str] = {}
        unused = range(n_columns)
        for column in columns:
            position = column.get("position") if isinstance(column, dict) else None
            if type(position) is not int or position not in unused:
                raise ValueError("The schema's column positions must ascend and be in range.")
            unused = range(position + 1, n_columns)
            match column:
                case {"kind": "category", "levels": list(saved)}:
                    levels[position] = object_array(list(map(level_from_json, saved)))
                    if len(set(levels[position])) != len(saved):
                        raise ValueError(f"The schema's column {position} repeats a level.")
                case {"kind": "datetime" | "duration" | "empty" as kind} if len(column) == 2:
                    other_kinds[position] = kind
                case _:
                    raise ValueError(f"The schema's column {position} has no valid kind.")
        takes_sparse = data.get("takes_sparse", True)
        if type(takes_sparse) is not bool:
            raise ValueError("The schema's takes_sparse must be true or false.")
        if unknown := sorted(data.keys() - {"n_columns", "names", "columns", "takes_sparse"}):
            raise ValueError(f"The schema's {unknown[0]!r} is not part of the format.")
        return cls(n_columns, names, levels, other_kinds, takes_sparse)

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out the cached look-up tables.
        return type(self), tuple(getattr(self, member.name) for member in fields(self))

    @cached_property
    def _plain_row_shape(self) -> tuple[int] | None:
        """The shape of a row of floats, if such a row needs no conversion."""
        return None if self._not_numbers else (self.n_columns,)

    @cached_property
    def _not_numbers(self) -> list[int]:
        times = [position for position, kind in self.other_kinds.items() if kind != "empty"]
        return sorted([*self.levels, *times])

    @cached_property
    def _position_of(self) -> dict[str, int]:
        return {self.label(position): position for position in range(self.n_columns)}

    @cached_property
    def _code_of(self) -> dict[int, LevelCodes]:
        return {position: _number(levels) for position, levels in self.levels.items()}

    @cached_property
    def _accepted(self) -> list[set[str]]:
        """The kinds of value that each column may hold."""
        return [
            kinds_of(self.levels[position].tolist()) if kind == "category" else {kind}
            for position, kind in enumerate(self.kinds)
        ]

    def _recoded(self, source: Source, positions: Iterable[int]) -> Iterable[int]:
        """The columns to convert one by one; the numbers of a block are converted together."""
        return self._not_numbers if _is_block(source) else positions

    def _position(self, column: Any, parameter: str) -> int:
        if isinstance(column, str):
            if column in self._position_of:
                return self._position_of[column]
            remedy = "X has no column names, so use positions."
            if self.names is not None:
                remedy = suggest(column, self.names) or "Check it against the columns of X."
            raise ValueError(f"{parameter} names the unknown column {column!r}. {remedy}")
        if isinstance(column, bool) or not isinstance(column, int | np.integer):
            raise TypeError(f"{parameter} takes column names or positions, but got {column!r}.")
        if self._position_of.get(str(column), column) != column:
            other = f", or {self.label(int(column))!r}" if 0 <= column < self.n_columns else ""
            raise ValueError(
                f"{parameter} holds {column}, which is read as a position, but is also the label "
                f"of the column at position {self._position_of[str(column)]}. Give the label of "
                f"the column that you mean as text: '{column}'{other}."
            )
        if not 0 <= column < self.n_columns:
            raise ValueError(
                f"{parameter} holds position {column}, but the columns of X run from 0 to "
                f"{self.n_columns - 1}."
            )
        return int(column)

    def _match(self, source: Source) -> Sequence[int]:
        """Find where ``source`` keeps each of the schema's columns."""
        # Making up names for more columns than X has could take far more memory than X does.
        is_narrow = source.n_columns < self.n_columns
        if source.names is None or (self.names is None and (is_narrow or not source.is_dict)):
            if source.n_columns != self.n_columns:
                raise ValueError(
                    f"X has {source.n_columns} features, but the model is expecting "
                    f"{self.n_columns} features as input. Pass the columns that it was fitted on."
                )
            return range(self.n_columns)
        check_distinct(source.names)
        found_at = {name: position for position, name in enumerate(source.names)}
        if absent := [name for name in self._position_of if name not in found_at]:
            extra = [name for name in found_at if name not in self._position_of]
            listed = ", ".join(map(repr, absent[:5])) + (", ..." if len(absent) > 5 else "")
            remedy = suggest(absent[0], extra) or "Add them, with nulls where values are unknown."
            if absent[0] in (name.replace(" ", "_") for name in extra):
                remedy += (
                    " LightGBM replaces the spaces in names: if this model came from there, "
                    "gbdt.convert(other, X) restores them."
                )
            elif " " in absent[0] and any(name.startswith("(") for name in extra):
                remedy += (
                    " XGBoost joins the parts of a MultiIndex's names: if this model came from "
                    "there, gbdt.convert(other, X) restores them."
                )
            raise ValueError(f"X is missing columns that were present at fit: {listed}. {remedy}")
        return [found_at[name] for name in self._position_of]

    def _encode_column(self, position: int, vector: Vector) -> Floats:
        kinds, accepted = vector.kinds, self._accepted[position]
        if not kinds or (self.kinds[position] == "empty" and kinds != {"number"}):
            return np.full(len(vector), np.nan, np.float32)
        if not kinds <= accepted and self.kinds[position] != "empty":
            raise ValueError(
                f"It held {' and '.join(sorted(accepted))} values at fit, but now holds "
                f"{' and '.join(sorted(kinds - accepted))} values. Pass the same kind of values "
                "as at fit, and a category's levels rather than their codes."
            )
        if position in self.levels:
            return _look_up(vector.coded(), self._code_of[position])
        return vector.floats()

    def _encode_row(self, row: dict[Any, Any]) -> list[float] | None:
        """Encode a dict of single values, or return None to leave it to the general path."""
        encoded = []
        try:
            for name, position in self._position_of.items():
                value, codes = row.get(name, row), self._code_of.get(position)
                level = value if type(value) is float else canonical(value)
                if level is None or level != level:
                    encoded.append(math.nan)
                elif isinstance(value, tuple) or kind_of(level) not in self._accepted[position]:
                    return None
                else:
                    encoded.append(float(level) if codes is None else codes[level])
        except _COLUMN_ERRORS:  # An absent name lands here too: a dict is not a value.
            return None
        return encoded

    def _blame(self, position: int, error: Exception) -> Exception:
        name = position if self.names is None else self.names[position]
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        return error_type(f"Cannot read column {name!r} of X. {error}")


def _learn(vector: Vector, declared: bool) -> tuple[str, NDArray[Any] | None, Floats]:
    """Return a column's kind, its levels if it has any, and its encoded values."""
    kinds = vector.kinds
    if not kinds:
        return "empty", None, np.full(len(vector), np.nan, np.float32)
    declared = declared or (isinstance(vector, Coded) and vector.is_category)
    if declared or kinds in ({"text"}, {"bytes"}):
        coded = vector.coded()
        levels = sort_levels(coded.levels)
        return "category", levels, _look_up(coded, _number(levels))
    if len(kinds) > 1:
        examples = {kind_of(level): level for level in vector.coded().levels}
        found = " and ".join(f"{level!r}" for level in sorted(examples.values(), key=sort_key))
        raise ValueError(
            f"It mixes {' and '.join(sorted(kinds))} values, such as {found}. Convert it to one "
            "kind, or list it in categorical_features to make each value a level."
        )
    floats = vector.floats()
    # Plain integers narrow to float32 only when they are small, so they need no second look.
    are_small = isinstance(vector, Plain) and floats.dtype == np.float32
    for low, high in pairwise(() if are_small else vector.large_integers()):
        if float(low) == float(high):
            raise ValueError(
                f"Numbers compare as float64, which cannot tell {low} from {high}. Subtract a "
                "constant from the column, or list it in categorical_features if it holds ids."
            )
    if kinds != {"number"}:
        _check_resolved(vector, floats)
    return kinds.pop(), None, floats


def _check_resolved(times: Vector, seconds: Floats) -> None:
    """Refuse times that float64 mostly merges. In a wide range, only close neighbours merge."""
    low, high = float(np.nanmin(seconds)), float(np.nanmax(seconds))
    step = math.ulp(max(abs(low), abs(high)))
    if high - low < _FEWEST_TIME_STEPS * step:
        n_given, n_kept = len(set(times.coded().levels)), len(np.unique(seconds[seconds >= low]))
        if 2 * n_kept <= n_given:
            raise ValueError(
                f"Times compare as float64 seconds, here in steps of {step:.2g}, which merges its "
                f"{n_given} distinct times into {n_kept}. Subtract a fixed start time from it."
            )


def _number(levels: NDArray[Any]) -> LevelCodes:
    return LevelCodes(zip(levels.tolist(), range(len(levels)), strict=True))


def _look_up(vector: Coded, code_of: LevelCodes) -> Floats:
    return vector.spread(list(map(code_of.__getitem__, vector.levels)))


def _is_block(source: Source) -> bool:
    """Whether the numbers can be converted in one go, without a needless float64 copy."""
    matrix = source.matrix
    if matrix is None:
        return source.sparse is not None
    return matrix.dtype.kind == "f" or are_within(matrix, FLOAT32_EXACT - 1)


def _columns_to_learn(source: Source, declared: set[int]) -> Iterable[int]:
    """All columns; or, in a block, just those that might not be ordinary numbers."""
    if not _is_block(source):
        return range(source.n_columns)
    if source.matrix is not None:
        suspects = np.flatnonzero(np.isnan(source.matrix[0]))
    else:
        values = source.sparse.data
        if values.dtype.kind == "f" or are_within(values, FLOAT64_EXACT):
            return sorted(declared)
        suspects = source.sparse.indices[np.abs(values.astype(np.float64)) >= FLOAT64_EXACT]
    return sorted(declared.union(suspects.tolist()))


def _assemble(source: Source, encoded: dict[int, Floats]) -> Table:
    """Join the encoded columns with those of the source's block, if any are left."""
    if source.sparse is not None:
        return sparse_table(source.sparse, encoded)
    if source.matrix is None or len(encoded) == source.n_columns:
        return DenseTable(list(encoded.values()), source.n_rows)
    block = to_floats(source.matrix).T
    if not encoded:
        return DenseTable(block, source.n_rows)
    return DenseTable([encoded.get(j, column) for j, column in enumerate(block)], source.n_rows)


def _check_not_empty(source: Source) -> None:
    shape = (source.n_rows, source.n_columns)
    if 0 in shape:
        what = "feature" if source.n_columns == 0 else "sample"
        raise ValueError(f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")


def _read_header(data: Any) -> tuple[int, tuple[str, ...] | None, list[Any]]:
    match data:
        case {"n_columns": n_columns, "names": None | list() as names, "columns": list(columns)}:
            if type(n_columns) is not int or not 0 < n_columns < 2**31:
                raise ValueError(f"The schema's n_columns must be a count, but is {n_columns!r}.")
            if names is None:
                return n_columns, None, columns
            if set(map(type, names)) != {str} or not len(set(names)) == len(names) == n_columns:
                raise ValueError("The schema must give each column its own name.")
            return n_columns, tuple(names), columns
    raise ValueError("The schema must be an object with n_columns, names and columns.")
