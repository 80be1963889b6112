"""Pair a table with its per-row arguments: targets, weights, offsets and groups."""

from typing import Any

from gbdt._warnings import warn
from gbdt.table.frames import row_labels
from gbdt.table.names import check_distinct, suggest
from gbdt.table.sources import Source, is_column, open_table
from gbdt.table.stored import check_positions


def split_roles(
    X: Any, per_row: dict[str, Any], *, has_classes: bool = False, where: str = ""
) -> tuple[Any, dict[str, Any]]:
    """Return ``X`` without the columns that ``per_row`` names, and ``per_row`` with their values.

    Nothing is copied or read yet. ``where`` prefixes the argument names in messages.
    """
    for argument, values in per_row.items():
        _check_same_order(X, values, where, argument)
    named = {
        argument: [values] if isinstance(values, str) else list(values)
        for argument, values in per_row.items()
        if isinstance(values, str) or (argument in ("y", "offset") and _is_list_of_text(values))
    }
    if named:
        source = open_table(X, keep={name for names in named.values() for name in names})
    for argument, names in list(named.items()):
        may_be_labels = has_classes and argument == "y" and len(names) == source.n_rows
        is_list = not isinstance(per_row[argument], str)
        if is_list and (may_be_labels or set(names).isdisjoint(source.names or ())):
            del named[argument]
    if apart := [name for name in per_row if name not in named and is_column(per_row[name])]:
        check_positions(X.origin if isinstance(X, Source) else X, where, apart[0])
    if not named:
        return X, per_row
    found = {argument: _find(source, names, where, argument) for argument, names in named.items()}
    taken = {position for positions in found.values() for position in positions}
    inputs = source.select([j for j in range(source.n_columns) if j not in taken])
    return inputs, per_row | {argument: source.select(found[argument]) for argument in found}


def _is_list_of_text(values: Any) -> bool:
    is_list = isinstance(values, list | tuple) and len(values) > 0
    return is_list and all(isinstance(value, str) for value in values)


def _find(source: Source, names: list[str], where: str, argument: str) -> list[int]:
    if source.names is None:
        raise ValueError(
            f"{where}{argument} names the column {names[0]!r}, but {where}X has no column names. "
            "Pass the values themselves."
        )
    check_distinct(source.names)
    for name in names:
        if name not in source.names:
            remedy = suggest(name, source.names) or f"Check it against the columns of {where}X."
            raise ValueError(f"{where}{argument} names the unknown column {name!r}. {remedy}")
    return list(map(source.names.index, names))


def _check_same_order(X: Any, values: Any, where: str, argument: str) -> None:
    ours, theirs = row_labels(X), row_labels(values)
    if ours is None or theirs is None or len(ours) != len(theirs) or ours.equals(theirs):
        return
    if ours.nlevels == theirs.nlevels and ours.isin(theirs).all() and theirs.isin(ours).all():
        warn(
            f"{where}X and {argument} have the same pandas index labels in different orders, and "
            f"rows are paired by position. Pass {argument}.loc[X.index] to pair them by label, or "
            f"{argument}.to_numpy() if the positions are right."
        )
