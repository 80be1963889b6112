"""Read the targets and the other per-row arguments of a table, as a loss needs them."""

from typing import Any

from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset, check_size, read_dataset
from gbdt.dataset.roles import split_roles
from gbdt.losses.base import Loss
from gbdt.losses.objectives import Objective
from gbdt.runtime.rows import Rows
from gbdt.table.sources import open_once
from gbdt.table.table import Table


def open_data(data: dict[str, Any], loss: Loss, where: str = "") -> tuple[Any, dict[str, Any]]:
    """Return the input columns of ``data["X"]``, and the other entries with their values.

    ``data`` has ``rows`` too if they are not all here. ``where`` prefixes names in errors.
    """
    per_row = {name: values for name, values in data.items() if name not in ("X", "rows")}
    X, per_row = split_roles(data["X"], per_row, has_classes=loss.has_classes, where=where)
    return open_once(X), per_row | {"rows": data.get("rows")}


def read_data(
    table: Table, opened: dict[str, Any], loss: Loss, classes: NDArray[Any] | None, where: str = ""
) -> tuple[NDArray[Any] | None, Dataset]:
    """Join an encoded table with what `open_data` gave. ``classes`` may be known already."""
    rows = opened["rows"] or Rows(table.n_rows)
    check_size(table, rows, where)
    classes, y = loss.read_target(opened["y"], f"{where}y", table.n_rows, rows, classes)
    weight, offset, group = map(opened.get, ("sample_weight", "offset", "group"))
    dataset = read_dataset(table, rows, y, weight, offset, group, where)
    for target in Objective([loss], loss.link).targets(dataset):
        loss.check(target)
    if loss.needs_queries and dataset.group is None:
        raise ValueError(f"loss={loss.name!r} needs {where}group, with a query id for each row.")
    return classes, dataset
