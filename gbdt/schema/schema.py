"""What a model remembers about its input columns, and the columns that it derives from them."""

import operator
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import count, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt._warnings import warn
from gbdt.runtime.arrays import Doubles, Floats
from gbdt.runtime.communicator import Communicator
from gbdt.schema.columns import AS_IT_IS, FEWEST_UNSEEN_ROWS, NUMBER, Column, Reading, blank
from gbdt.schema.dates import ISO, VERSION_2, plain_format
from gbdt.schema.derived import Derived
from gbdt.schema.derived.builders import with_new_levels
from gbdt.schema.derived.grammar import to_json
from gbdt.schema.kinds import Learned
from gbdt.schema.learning import (
    ALONE,
    COLUMN_ERRORS,
    learn_columns,
    read_declared,
    read_header,
    warn_of_header,
)
from gbdt.schema.row_encoder import RowEncoder
from gbdt.schema.schema_json import column_to_json, read_members, stand_ins_to_json
from gbdt.schema.spelling import kind_of_format
from gbdt.table.blocks import assemble, columns_to_learn, is_block, widen
from gbdt.table.levels import object_array, sort_levels
from gbdt.table.names import Header
from gbdt.table.sources import Source, open_table
from gbdt.table.table import DenseTable, HeldTable, Table
from gbdt.table.vectors import Coded, Plain, Vector, to_floats


@dataclass(frozen=True, eq=False)
class Schema(Header):
    """Column names, kinds and levels: learned at fit, applied to every later table.

    A column is a ``"category"`` if ``levels`` has its position; a ``"datetime"``, ``"duration"``,
    ``"text"``, ``"id"``, ``"ignore"`` or ``"empty"`` (all missing at fit) if ``other_kinds`` says
    so; and otherwise a ``"number"``. An *encoded* table, which is what trees see, has these columns
    and then those of each of ``derived``.

    ``takes_sparse`` is false for trees that were grown to read an absent entry as missing, not 0.
    ``stand_ins`` are synthetic rows, by encoded column, that pair columns are explained against.
    """

    levels: dict[int, NDArray[Any]]
    other_kinds: dict[int, str] = field(default_factory=dict)
    takes_sparse: bool = True
    has_text_names: bool = True
    readings: dict[int, Reading] = field(default_factory=dict)
    derived: tuple[Derived, ...] = ()
    stand_ins: dict[int, Doubles] = field(default_factory=dict)

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        kinds = self.other_kinds | dict.fromkeys(self.levels, "category")
        return tuple(map(kinds.get, range(self.n_columns), repeat("number")))

    def column(self, position: int) -> Column:
        return self._columns.get(position, NUMBER)

    @cached_property
    def n_encoded(self) -> int:
        return self.n_columns + len(self._derived_columns)

    @cached_property
    def sources(self) -> NDArray[np.int32]:
        """The input column behind each encoded column. The kth of `pairs` has n_columns + k."""
        sources, places = np.arange(self.n_encoded, dtype=np.int32), count(self.n_columns)
        sources[self.n_columns :] = [
            next(places) if each.is_pair else each.sources[0] for each, _ in self._derived_columns
        ]
        return sources

    @cached_property
    def pairs(self) -> dict[int, Derived]:
        """The pair columns, by encoded position."""
        columns = enumerate(self._derived_columns, self.n_columns)
        return {position: each for position, (each, _) in columns if each.is_pair}

    def inputs_of(self, position: int) -> tuple[int, ...]:
        """The input columns behind an encoded one."""
        if position < self.n_columns:
            return (position,)
        return self._derived_columns[position - self.n_columns][0].sources

    def derived_from(self, position: int) -> dict[int, Derived]:
        """The functions of that input column alone, by their places in ``derived``."""
        return self._derived_by_source.get(position, {})

    @cached_property
    def encoded_levels(self) -> dict[int, NDArray[Any]]:
        """The levels of the encoded columns that trees split as sets, and not by thresholds."""
        found = {j: v for j, v in self.levels.items() if not self.column(j).reading.is_ordered}
        for position, (derived, _) in enumerate(self._derived_columns, self.n_columns):
            if derived.levels is not None:
                found[position] = derived.levels
        return found

    def encoded_label(self, position: int) -> str:
        if position < self.n_columns:
            return self.label(position)
        derived, name = self._derived_columns[position - self.n_columns]
        labels = list(map(self.label, derived.sources))
        return derived.label(labels) if derived.is_pair else f"{labels[0]} ({name})"

    @classmethod
    def learn(
        cls,
        X: Any,
        categorical_features: Iterable[str | int] | None = None,
        column_kinds: Mapping[Any, str] | None = None,
        communicator: Communicator = ALONE,
    ) -> tuple["Schema", Table]:
        """Return the schema of a training table, and that table encoded."""
        source = open_table(X)
        header = read_header(source, communicator)
        declared = read_declared(header, categorical_features, column_kinds)
        positions = columns_to_learn(source, set(declared))
        learned = learn_columns(header, source, positions, declared, communicator)
        schema = cls.of(source, learned)
        encoded = {j: learned[j].values for j in schema._recoded(source)}
        derived = [column for each in learned.values() for column in each.derived_values]
        return schema, widen(assemble(source, encoded), derived)

    @classmethod
    def of(cls, source: Source, learned: dict[int, Learned]) -> "Schema":
        """Columns that ``learned`` lacks are plain numbers."""
        warn_of_header(source, learned)
        schema = cls(source.n_columns, source.names, {}, has_text_names=source.has_text_names)
        schema = schema.with_columns({j: each.column for j, each in learned.items()})
        return schema.with_derived(part for each in learned.values() for part in each.derived)

    def extended(
        self,
        X: Any,
        categorical_features: Iterable[str | int] | None = None,
        column_kinds: Mapping[Any, str] | None = None,
        communicator: Communicator = ALONE,
    ) -> "Schema":
        """The schema for a fit that continues on ``X``: with its new levels and filled columns.

        Known levels keep their codes, and a split sends a code it does not list with missing
        values. So trees that were grown under this schema still treat the new levels as unseen.
        """
        declared = read_declared(self, categorical_features, column_kinds)
        self._check_kept(declared)
        source = self._open(X)
        columns, derived = {}, list(self.derived)
        for position in self._not_numbers:
            column, (vector, values) = self.column(position), self._read(source, position)
            if column.levels is not None and not column.reading.is_ordered:
                unseen = sort_levels(
                    communicator.reduce(column.unseen(vector, values), operator.or_)
                )
                columns[position] = replace(column, levels=object_array([*column.levels, *unseen]))
            for k, each in self.derived_from(position).items():
                derived[k] = with_new_levels(each, vector, values, communicator)
        empty = [position for position, kind in self.other_kinds.items() if kind == "empty"]
        for position, learned in learn_columns(self, source, empty, declared, communicator).items():
            columns[position] = learned.column
            derived += learned.derived
        return replace(self.with_columns(columns), derived=tuple(derived))

    def with_columns(self, changed: dict[int, Column]) -> "Schema":
        columns = dict(sorted((self._columns | changed).items()))
        others = {j: c.kind for j, c in columns.items() if c.kind not in ("number", "category")}
        return replace(
            self,
            levels={j: c.levels for j, c in columns.items() if c.levels is not None},
            other_kinds=others,
            readings={j: c.reading for j, c in columns.items() if any(c.reading)},
        )

    def with_derived(self, added: Iterable[Derived]) -> "Schema":
        """Add derived columns after all the others."""
        return replace(self, derived=(*self.derived, *added))

    def without_derived(self, sources: Container[int], table: Table) -> tuple["Schema", Table]:
        """Drop what is derived from one of ``sources`` alone, here and in an encoded table."""
        derived = tuple(
            each for each in self.derived if each.is_pair or each.sources[0] not in sources
        )
        if len(derived) == len(self.derived):
            return self, table
        extra = range(self.n_columns, self.n_encoded)
        kept = [*range(self.n_columns), *(j for j in extra if self.sources[j] not in sources)]
        return self.keeping(derived, kept), table.with_columns(kept, [])

    def keeping(self, derived: Iterable[Derived], kept: list[int]) -> "Schema":
        """With fewer ``derived``, which leave the encoded columns at the positions ``kept``."""
        stand_ins = {k: self.stand_ins[j] for k, j in enumerate(kept) if j in self.stand_ins}
        return replace(self, derived=tuple(derived), stand_ins=stand_ins)

    def encode(self, X: Any, *, warns: bool = True) -> HeldTable:
        """Convert a later table. Columns match by name when both sides have names."""
        if (row := self.row_encoder.encode(X)) is not None:
            return DenseTable(row.T, 1)
        # So few records are quicker one by one, and could get no warning of unseen values.
        if type(X) is list and 0 < len(X) < FEWEST_UNSEEN_ROWS and self.names:
            rows = [row for row in map(self.row_encoder.encode, X) if row is not None]
            if len(rows) == len(X) and set(map(type, X)) == {dict}:
                return DenseTable(np.concatenate(rows).T, len(X))
        is_matrix = type(X) is np.ndarray and X.shape[1:] == (self.n_columns,)
        if is_matrix and X.dtype.kind == "f" and not (self.derived or self._not_numbers):
            return DenseTable(to_floats(X).T, len(X))
        return self.encode_source(X, set() if warns else set(self._columns))

    def encode_source(self, X: Any, quiet: set[int]) -> HeldTable:
        """Warn of no column in ``quiet``, and add to it those that get a warning."""
        source = self._open(X)
        encoded, derived = {}, [list[Floats]() for _ in self.derived]
        for position in self._recoded(source):
            vector, encoded[position] = self._read(source, position)
            if position not in self._columns and position not in self._derived_by_source:
                continue
            column = self.column(position)
            if position not in quiet and (doubt := column.doubt(vector, encoded[position])):
                quiet.add(position)
                warn(f"In the column {self.key(position)!r}, {doubt}")
            for k, each in self.derived_from(position).items():
                derived[k] = each.evaluate([encoded[position]], vector)
        table = assemble(source, encoded)
        for k, pair in enumerate(self.derived):
            if pair.is_pair:
                derived[k] = pair.evaluate([*map(table.column, pair.sources)])
        return widen(table, [column for part in derived for column in part])

    def encode_column(self, position: int, source: Source) -> Floats:
        """One encoded column, from a ``source`` that has nothing but the input behind it."""
        alone = replace(source, read=lambda _: source.read(0))
        vector, values = self._read(alone, int(self.sources[position]))
        if position < self.n_columns:
            return values
        derived, name = self._derived_columns[position - self.n_columns]
        return derived.evaluate([values], vector)[derived.names.index(name)]

    def given(self, X: Any) -> Callable[[int], Coded] | None:
        """A reader of the columns of a table that `encode` accepts. None if none was text."""
        if not (self.readings or self.other_kinds):
            return None
        source = self._open(X)
        return lambda position: source.read(position).coded()

    def coded(self, X: Any, positions: list[int]) -> dict[int, Coded]:
        """Some columns of a table that `encode` accepts, with the values that it gives them."""
        source = self._open(X) if positions else X
        return {position: source.read(position).coded() for position in positions}

    def to_json(self) -> dict[str, Any]:
        """Describe the schema in strict JSON. Plain number columns need no entry."""
        names = None if self.names is None else list(self.names)
        columns = [column_to_json(position, column) for position, column in self._columns.items()]
        data: dict[str, Any] = {"n_columns": self.n_columns, "names": names, "columns": columns}
        if self.derived:
            data["derived"] = list(map(to_json, self.derived))
        if self.stand_ins:
            data["stand_ins"] = stand_ins_to_json(self.stand_ins)
        flags = {"takes_sparse": self.takes_sparse, "has_text_names": self.has_text_names}
        return data | {name: False for name, flag in flags.items() if not flag}

    @classmethod
    def from_json(cls, data: Any) -> "Schema":
        """Invert `to_json`, raising ValueError for anything that it could not have written."""
        header, columns, derived = read_members(data)
        return cls(**header, levels={}).with_columns(columns).with_derived(derived)

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out the cached look-up tables.
        return type(self), tuple(getattr(self, member.name) for member in fields(self))

    @cached_property
    def row_encoder(self) -> RowEncoder:
        return RowEncoder(self, self._columns, self._not_numbers)

    @cached_property
    def _columns(self) -> dict[int, Column]:
        """All but the plain numbers, of which a sparse table may have millions."""
        kinds = dict.fromkeys(self.readings, "number") | self.other_kinds
        kinds |= dict.fromkeys(self.levels, "category")
        return {
            j: Column(kind, self.levels.get(j), self.readings.get(j, AS_IT_IS))
            for j, kind in sorted(kinds.items())
        }

    @cached_property
    def _derived_columns(self) -> list[tuple[Derived, str]]:
        return [(derived, name) for derived in self.derived for name in derived.names]

    @cached_property
    def _derived_by_source(self) -> dict[int, dict[int, Derived]]:
        found: dict[int, dict[int, Derived]] = {}
        for k, each in enumerate(self.derived):
            if not each.is_pair:
                found.setdefault(each.sources[0], {})[k] = each
        return found

    @cached_property
    def _not_numbers(self) -> list[int]:
        """The columns for which it is not enough to copy numbers."""
        others = {j for j, c in self._columns.items() if c.kind not in ("number", "empty")}
        return sorted(others.union(self._derived_by_source))

    @cached_property
    def ignored(self) -> set[int]:
        return {position for position, kind in self.other_kinds.items() if kind == "ignore"}

    def _recoded(self, source: Source) -> Iterable[int]:
        """The columns to convert one by one; the numbers of a block are converted together."""
        return self._not_numbers if is_block(source) else range(self.n_columns)

    def _check_kept(self, declared: dict[int, str]) -> None:
        for position, given in declared.items():
            column, kind = self.column(position), kind_of_format(given) or given
            form = column.reading.format or given
            is_kept = kind == column.kind and (
                given in (form, plain_format(form)) or form == ISO + VERSION_2
            )
            is_time_as_number = given == "number" and column.kind in ("datetime", "duration")
            if not (is_kept or is_time_as_number or column.kind in (given, "empty")):
                what = "categorical" if given == "category" else f"read as {given!r}"
                raise ValueError(
                    f"The column {self.label(position)!r} is not {what} in the init model. A "
                    "continued model keeps its columns' kinds, so take it out of "
                    "categorical_features and column_kinds."
                )

    def _open(self, X: Any) -> Source:
        """``X`` with its columns in the schema's order."""
        source = open_table(X, keep=self.names or ())
        if source.sparse is not None and not self.takes_sparse:
            raise ValueError(
                "A model converted from XGBoost takes no sparse input: an absent entry is missing "
                "to XGBoost, but 0 to gbdt. Pass dense rows with NaN in those places."
            )
        found_at = self.match(source, self.ignored)
        if found_at == range(source.n_columns) and source.text is None:
            return source
        written = source.as_written()

        def read(position: int) -> Vector:
            reading = self.column(position).reading
            was_text = reading.is_retyped or reading.format
            return (written if was_text else source).read(found_at[position])

        return replace(source, n_columns=self.n_columns, read=read, text=None)

    def _read(self, source: Source, position: int) -> tuple[Vector, Floats]:
        if position in self.ignored:
            return Plain(values := blank(source.n_rows)), values
        try:
            vector = source.read(position)
            return vector, self.column(position).encode(vector)
        except COLUMN_ERRORS as error:
            raise self.blame(position, error) from None
