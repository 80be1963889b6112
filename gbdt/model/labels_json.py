"""Class labels as strict JSON, with their types. docs/model-format.md specifies them."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from gbdt.table.levels import canonical, level_from_json, level_to_json, object_array

MOST_PADDING = 2**20  # NumPy pads all text to the longest label, which could outgrow the file.
# Labels that JSON lacks are saved as text: tag, exact type, writer and reader.
_TEXT_FORMS: list[tuple[str, type, Callable[[Any], str], Callable[[str], Any]]] = [
    ("decimal", Decimal, str, Decimal),
    ("uuid", UUID, str, UUID),
    ("iso_date", date, date.isoformat, date.fromisoformat),
    ("iso_time", time, time.isoformat, time.fromisoformat),
    ("iso_datetime", datetime, datetime.isoformat, datetime.fromisoformat),
    (
        "microseconds",
        timedelta,
        lambda span: str(span // timedelta.resolution),
        lambda text: timedelta(microseconds=int(text)),
    ),
]


def labels_to_json(classes: NDArray[Any]) -> dict[str, Any]:
    """Describe the classes in strict JSON, keeping their values and types."""
    values = classes.astype(np.int64) if classes.dtype.kind in "mM" else classes
    if classes.dtype.kind == "f":
        values = classes.astype(np.float64)  # A long double has no Python type.
    return {"dtype": classes.dtype.str, "values": list(map(label_to_json, values.tolist()))}


def labels_from_json(data: Any) -> NDArray[Any]:
    """Invert `labels_to_json`, raising ValueError for anything that it could not have written."""
    try:
        dtype, values = np.dtype(data["dtype"]), list(map(label_from_json, data["values"]))
        if dtype.kind in "US":
            dtype = np.dtype(dtype.kind)  # The width follows from the labels.
            if max(map(len, values)) * len(values) > MOST_PADDING + 8 * sum(map(len, values)):
                dtype = np.dtype(object)
        if dtype.kind not in "biufmMUSO":
            raise ValueError(f"{dtype} is not a type of label")
        classes = object_array(values).astype(dtype)
        if labels_to_json(classes)["values"] != data["values"]:
            raise ValueError(f"they are not of type {dtype}")
        if len(set(map(canonical, classes)) - {None}) != len(classes) or len(classes) < 2:
            raise ValueError("there must be two or more, all different")
    except (ArithmeticError, LookupError, SyntaxError, TypeError, ValueError) as error:
        raise ValueError(f"The saved class labels are not valid: {error}.") from None
    return classes


def label_to_json(label: Any) -> Any:
    if type(label) in (str, bytes, bool, int, float):
        return level_to_json(label)
    for tag, label_type, write, _ in _TEXT_FORMS:
        if type(label) is label_type:
            return {tag: write(label)}
    raise TypeError(
        f"The class label {label!r} cannot be saved, since JSON cannot restore its type. "
        "Fit with text or numbers as labels, or use pickle."
    )


def label_from_json(data: Any) -> Any:
    for tag, _, _, read in _TEXT_FORMS:
        if isinstance(data, dict) and isinstance(data.get(tag), str):
            return read(data[tag])
    return level_from_json(data)
