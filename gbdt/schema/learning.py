"""Read a training table's columns, given what the user has declared about them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gbdt._warnings import warn
from gbdt.runtime.communicator import Communicator
from gbdt.schema.columns import Column, blank
from gbdt.schema.dates import check_format
from gbdt.schema.kinds import Contents, Learned, Survey, read_exactly
from gbdt.schema.spelling import FORMATS, kind_of_format
from gbdt.table.names import Header, check_distinct
from gbdt.table.sources import Source
from gbdt.table.vectors import Coded, Vector

COLUMN_ERRORS = (TypeError, ValueError, OverflowError)
DECLARED_KINDS = ("number", "category", "text", "datetime", "duration", "ignore")
ALONE = Communicator()  # Of a table in one part.

_NUMBERS, _NUMBER_COLUMN = Contents(), Column("number")


def read_header(source: Source, communicator: Communicator) -> Header:
    shape = (source.n_rows, source.n_columns)
    if 0 in shape:
        what = "feature" if source.n_columns == 0 else "sample"
        raise ValueError(f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")
    check_distinct(source.names or ())
    if len(communicator.reduce({(source.n_columns, source.names)}, lambda a, b: a | b)) > 1:
        raise ValueError("Every partition of X must have the same columns in the same order.")
    return Header(source.n_columns, source.names)


def read_declared(
    header: Header,
    categorical_features: Iterable[str | int] | None,
    column_kinds: Mapping[Any, str] | None,
) -> dict[int, str]:
    """Each declared column's kind or format, by position."""
    listed = () if categorical_features is None else categorical_features
    declared = dict.fromkeys(header.positions(listed, "categorical_features"), "category")
    for key, kind in (column_kinds or {}).items():
        [position] = header.positions([key], "column_kinds")
        if not isinstance(kind, str) or (kind not in DECLARED_KINDS and not kind_of_format(kind)):
            formats = [*FORMATS["number"][1:], *FORMATS["datetime"][1:]]
            raise ValueError(
                f"column_kinds[{key!r}] must be one of {list(DECLARED_KINDS)}, one of the formats "
                f"{formats}, or a format of strptime, but it is {kind!r}."
            )
        if "%" in kind:
            check_format(kind)
        if declared.setdefault(position, kind) != kind:
            raise ValueError(
                f"The column {header.key(position)!r} is declared both as {declared[position]!r} "
                f"and as {kind!r}. Remove one from column_kinds or categorical_features."
            )
    return declared


def learn_columns(
    header: Header,
    source: Source,
    positions: Iterable[int],
    declared: dict[int, str],
    communicator: Communicator,
) -> dict[int, Learned]:
    """Learn the columns at ``positions``, and any that hold more than numbers in another part."""
    learned: dict[int, Learned] = {}
    waiting: dict[int, Vector] = {}
    contents: dict[int, Contents] = {}
    position = 0
    try:
        for position in positions:
            if declared.get(position) == "ignore":
                learned[position] = Learned(Column("ignore"), blank(source.n_rows))
                continue
            vector = source.read(position)
            if (found := Contents.of(vector)) == _NUMBERS and position not in declared:
                learned[position] = Learned(_NUMBER_COLUMN, read_exactly(vector))
                continue
            if isinstance(vector, Coded):  # So that it waits in no more memory than its result.
                vector.codes = vector.codes.astype(np.int32)
            waiting[position], contents[position] = vector, found
        for position, found in sorted(communicator.reduce(contents, _merge_contents).items()):
            vector = waiting.pop(position) if position in waiting else source.read(position)
            name, kind = header.key(position), declared.get(position)
            learned[position] = Survey(position, name, vector, found, kind, communicator).learn()
    except COLUMN_ERRORS as error:
        raise header.blame(position, error) from None
    return dict(sorted(learned.items()))


def warn_of_header(source: Source, learned: dict[int, Learned]) -> None:
    """A label may be its column's name by chance, but not in all columns, nor among numbers."""
    kinds = {j: each.column.kind for j, each in learned.items()}
    named = [j for j, each in learned.items() if each.has_name]
    are_all = 1 < len(named) == source.n_columns - [*kinds.values()].count("ignore")
    if source.names and (odd := [j for j in named if are_all or kinds[j] in FORMATS]):
        warn(
            f"The column {source.names[odd[0]]!r} holds its own name, as when joining files "
            "repeats their header line. That line counts as a row, in y too. Drop it."
        )


def _merge_contents(ours: dict[int, Contents], theirs: dict[int, Contents]) -> dict[int, Contents]:
    return {j: ours.get(j, _NUMBERS).merge(theirs.get(j, _NUMBERS)) for j in ours.keys() | theirs}
